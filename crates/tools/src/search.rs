//! The search behind `grep` and `glob`.
//!
//! The `root` here is the folder or file that is searched. `private_paths` hold credentials, or are Drover's home.

use std::{fmt::Write, path::Path};

use drover_exec::{Hit, HitLine, Kind, Search, Stat};
use drover_protocol::{Mode, ToolOutcome};

use crate::{
    missing_path::missing_path_error,
    output::{Fallible, Output, count_with_noun, shorten},
    tools::Tools,
};

const MAX_LINES: usize = 200;
const MAX_FILES: usize = 500;
const MAX_LINE: usize = 300;
/// How much of a long line is shown before its match.
const BEFORE_MATCH: usize = 100;
const MAX_CONTEXT: usize = 50;
pub const STOPPED_EARLY: &str = "[The search stopped here, and there may be more. Narrow the pattern or the path.]\n";

/// Which lines to find.
#[derive(Clone, Copy)]
pub struct LineSearch<'a> {
    pub regex: &'a str,
    /// How many lines to show before and after each.
    pub context: usize,
}

/// Finds these `lines` below `root`, or without any lists the files. `path` is how the model wrote the root.
pub async fn search(
    tools: &Tools,
    path: &str,
    root: Stat,
    glob: Option<&str>,
    lines: Option<LineSearch<'_>>,
) -> Fallible {
    if root.kind == Kind::Missing {
        return Err(missing_path_error(tools, path, &root.path).await);
    }
    let mut private_paths =
        if tools.mode() == Mode::Full { Vec::new() } else { tools.workspace.policy_context.private_paths() };
    private_paths.retain(|path| *path != root.path);
    let context = lines.map_or(0, |lines| lines.context.min(MAX_CONTEXT));
    let search = Search {
        glob: glob.filter(|glob| !glob.is_empty()).map(|glob| relative_pattern(&root.path, glob)).transpose()?,
        regex: lines.map(|lines| lines.regex.to_owned()),
        context,
        limit: if lines.is_some() { MAX_LINES } else { MAX_FILES },
        private_paths,
        root: root.path.clone(),
        includes_ignored: false,
    };
    let mut found = tools.executor.search(search).await?;
    let is_open = drover_policy::readable_files_filter(&root.path, &tools.workspace.policy_context);
    found.hits.retain(|hit| is_open(&hit.path));
    drop(is_open);
    let mut text = String::new();
    for (index, hit) in found.hits.iter().enumerate() {
        if context > 0 && index > 0 && !is_next_line(&found.hits[index - 1], hit) {
            text += "--\n";
        }
        let name = tools.short_path(&hit.path);
        let _ = match &hit.line {
            Some(line) => {
                let sign = if line.match_start.is_some() { ':' } else { '-' };
                writeln!(text, "{name}{sign}{}{sign}{}", line.number, excerpt(tools, line))
            }
            None => writeln!(text, "{name}"),
        };
    }
    if found.has_more {
        text += STOPPED_EARLY;
    } else if found.hits.is_empty() {
        text += "[No matches. Ignored files are searched only if `path` names them.]\n";
    }
    if found.unreadable > 0 {
        let _ = writeln!(text, "[{} could not be read.]", count_with_noun(found.unreadable, "path"));
    }
    Ok(tools.masked_output(ToolOutcome::Ok, &text).await)
}

fn is_next_line(earlier: &Hit, hit: &Hit) -> bool {
    let number = |hit: &Hit| hit.line.as_ref().map_or(0, |line| line.number);
    earlier.path == hit.path && number(earlier) + 1 == number(hit)
}

/// The line, or of a long one the part around its match. It is masked before it is cut, since half a secret is not found.
fn excerpt(tools: &Tools, line: &HitLine) -> String {
    let masked = tools.mask(&line.text);
    let before = &line.text[..line.text.floor_char_boundary(line.match_start.unwrap_or(0))];
    let match_start = tools.mask(before).len();
    if masked.len() <= MAX_LINE || match_start <= BEFORE_MATCH {
        return shorten(&masked, MAX_LINE).into_owned();
    }
    format!("…{}", shorten(&masked[masked.floor_char_boundary(match_start - BEFORE_MATCH)..], MAX_LINE))
}

/// Makes a pattern relative to the root. The policy judged only the root, so a pattern may not lead out of it.
fn relative_pattern(root: &Path, glob: &str) -> Fallible<String> {
    match Path::new(glob).strip_prefix(root) {
        Ok(rest) => Ok(format!("./{}", rest.display())),
        Err(_) if glob.starts_with('/') || glob.starts_with("~/") || glob.starts_with("../") => {
            Err(Output::error(format!("The pattern {glob:?} must be relative. Give the folder as `path`.")))
        }
        Err(_) => Ok(glob.to_owned()),
    }
}
