//! `drover diff`.

use std::{
    collections::HashSet,
    io::{self, IsTerminal},
    path::{Component, Path, PathBuf},
};

use anyhow::Result;
use clap::Args;
use drover_client::protocol::{self, DiffQuery, Session};
use globset::Glob;

use super::undo::change_line;
use crate::{
    changes::{self, PAST_VERBS},
    connect,
    exit::{is_usage_error, usage_error},
    flags::folders::SessionChoice,
    pager, patch,
    screen::{self, Format},
};

#[derive(Args)]
#[command(after_help = "\
Examples:
  drover diff              Show what this folder's latest session changed
  drover diff ID --turn 3  Show what that session changed from turn 3 onward
  drover diff -- src/      Show only the changes in src/")]
pub struct Diff {
    #[command(flatten)]
    which: SessionChoice,
    /// Show only these files, folders or patterns
    #[arg(last = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Show the changes from this turn onward [default: the first turn]
    #[arg(long)]
    turn: Option<u32>,
    /// Show only the names of the changed files
    #[arg(long)]
    names: bool,
    /// Show only how many lines changed in each file
    #[arg(long, conflicts_with_all = ["names", "json"])]
    stat: bool,
    /// Do not use a pager, even on a terminal
    #[arg(long)]
    no_pager: bool,
    #[command(flatten)]
    format: Format,
}

impl Diff {
    pub async fn run(self) -> Result<()> {
        let client = connect::client().await?;
        let session = match (self.which.session(&client).await, self.which.as_path()) {
            (Err(error), Some(path)) if is_usage_error(&error) => {
                return Err(usage_error(format!("{error}; for a path, run `drover diff -- {path}`")));
            }
            (found, _) => found?,
        };
        let mut diff = client.diff(&session.id, &DiffQuery { turn: self.turn }).await?;
        if !self.paths.is_empty() {
            let is_local = connect::is_local(&client, Some(&session.environment));
            let current = if is_local { std::env::current_dir().ok() } else { None };
            let wanted: Vec<_> = self.paths.iter().map(|path| in_session(path, current.as_deref(), &session)).collect();
            keep_only(&mut diff, &wanted);
        }
        diff.warnings.iter().for_each(screen::warn);
        if self.format.json {
            return screen::print_json(&diff);
        }
        diff.refs.iter().for_each(|moved| screen::note(changes::ref_line(moved)));
        if diff.changes.is_empty() && diff.warnings.is_empty() {
            screen::note(if self.paths.is_empty() {
                "no file has changed"
            } else {
                "no file has changed in those paths"
            });
        }
        if !self.names {
            changes::ignored_lines(&diff).into_iter().for_each(screen::note);
        }
        let text = self.text(&diff, &session);
        match text.strip_suffix('\n').unwrap_or(&text) {
            "" => Ok(()),
            text if self.no_pager => screen::print(text),
            text => pager::page(text).await,
        }
    }

    /// What goes to stdout. If that is a terminal, it is safe for one.
    fn text(&self, diff: &protocol::Diff, session: &Session) -> String {
        if self.names {
            return diff.changes.iter().map(|change| change_line(change, session, PAST_VERBS) + "\n").collect();
        }
        let files = patch::files(&diff.patch);
        if self.stat && !files.is_empty() {
            patch::stat(&files)
        } else if io::stdout().is_terminal() {
            files.iter().map(patch::FilePatch::coloured).collect()
        } else {
            diff.patch.clone()
        }
    }
}

/// The whole path that a `written` one stands for among the session's files.
///
/// Inside the session's repository it counts from the `current` folder, as it does for git, and then stands for the same
/// file in the session's worktree. Anywhere else it counts from the top of the worktree, or from the session's folder.
fn in_session(written: &Path, current: Option<&Path>, session: &Session) -> PathBuf {
    let users_folder = Path::new(session.worktree.as_ref().map_or(&session.cwd, |worktree| &worktree.origin));
    let users_top = users_folder.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(users_folder);
    let worktree = session.worktree.as_ref().map(|worktree| Path::new(&worktree.path));
    let own_top = worktree.unwrap_or(Path::new(&session.cwd));
    let start = current.filter(|current| current.starts_with(users_top) || current.starts_with(own_top));
    let whole = without_dots(&start.unwrap_or(own_top).join(written));
    match (worktree, whole.strip_prefix(users_top)) {
        (Some(worktree), Ok(within)) if !whole.starts_with(worktree) => worktree.join(within),
        _ => whole,
    }
}

/// Resolves `.` and `..` without looking at the disk, since the file may have been deleted.
fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => drop(plain.pop()),
            other => plain.push(other),
        }
    }
    plain
}

/// Leaves only the files that are among the `wanted` paths, are in one of them, or fit one as a pattern.
fn keep_only(diff: &mut protocol::Diff, wanted: &[PathBuf]) {
    let patterns: Vec<_> =
        wanted.iter().filter_map(|path| Some(Glob::new(path.to_str()?).ok()?.compile_matcher())).collect();
    diff.changes.retain(|change| {
        let path = Path::new(&change.folder.path).join(&change.path);
        wanted.iter().any(|start| path.starts_with(start)) || patterns.iter().any(|pattern| pattern.is_match(&path))
    });
    let names: HashSet<_> = diff.changes.iter().map(|change| &change.path).collect();
    diff.patch =
        patch::files(&diff.patch).iter().filter(|file| names.contains(&file.name)).map(|file| file.text).collect();
    diff.refs.clear();
}
