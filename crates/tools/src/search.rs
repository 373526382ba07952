//! The search behind `grep` and `glob`.
//!
//! The `root` here is the folder or file that is searched. `private_paths` hold credentials, or are Drover's home.

use std::{fmt::Write, path::Path};

use drover_exec::{Kind, Search, Stat};
use drover_protocol::{Mode, ToolOutcome};

use crate::{
    file_access::missing_path_error,
    output::{Fallible, Output, count_with_noun, shorten},
    tools::Tools,
};

const MAX_LINES: usize = 200;
const MAX_FILES: usize = 500;
const MAX_LINE: usize = 300;

/// Finds the lines that match `regex` below `root`, or without one lists the files. `path` is how the model wrote the
/// root.
pub async fn search(tools: &Tools, path: &str, root: Stat, glob: Option<&str>, regex: Option<&str>) -> Fallible {
    if root.kind == Kind::Missing {
        return Err(missing_path_error(tools, path));
    }
    let mut private_paths =
        if tools.mode() == Mode::Full { Vec::new() } else { tools.workspace.policy_context.private_paths() };
    private_paths.retain(|path| *path != root.path);
    let search = Search {
        glob: glob.filter(|glob| !glob.is_empty()).map(|glob| relative_pattern(&root.path, glob)).transpose()?,
        regex: regex.map(str::to_owned),
        limit: if regex.is_some() { MAX_LINES } else { MAX_FILES },
        private_paths,
        root: root.path.clone(),
    };
    let mut found = tools.executor.search(search).await?;
    let is_open = drover_policy::readable_files_filter(&root.path, &tools.workspace.policy_context);
    found.hits.retain(|hit| is_open(&hit.path));
    drop(is_open);
    let mut text = String::new();
    for hit in &found.hits {
        let name = tools.short_path(&hit.path);
        let _ = match &hit.line {
            Some((number, line)) => writeln!(text, "{name}:{number}:{}", shorten(&tools.mask(line), MAX_LINE)),
            None => writeln!(text, "{name}"),
        };
    }
    if found.has_more {
        text += "[The search stopped here, and there may be more. Narrow the pattern or the path.]\n";
    } else if found.hits.is_empty() {
        text += "[No matches. Ignored files are searched only if `path` names them.]\n";
    }
    if found.unreadable > 0 {
        let _ = writeln!(text, "[{} could not be read.]", count_with_noun(found.unreadable, "path"));
    }
    Ok(tools.masked_output(ToolOutcome::Ok, &text).await)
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
