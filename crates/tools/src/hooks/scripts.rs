//! Finding a hook's scripts where a session would not see them: in `~/.claude`, and in a worktree's main checkout.
//!
//! A *guard* here is a hook that can block a call.

use std::{
    ops::Range,
    path::{Path, PathBuf},
};

use drover_config::HookProgram;
use drover_exec::{Kind, is_log};

use super::input::normalize_path;
use crate::tools::Tools;

/// The variable that names a worktree's main checkout.
pub(super) const MAIN_CHECKOUT: &str = "DROVER_MAIN_CHECKOUT";
const PROJECT: &str = "CLAUDE_PROJECT_DIR";

/// A path in a command that leads into the project.
#[derive(Debug, PartialEq)]
struct ProjectPath {
    /// Where it stands in the command.
    span: Range<usize>,
    /// From the top of the checkout.
    path: PathBuf,
    /// The same path in the main checkout, as the command must spell it.
    in_main: String,
}

/// The user's `~/.claude`, which a sandbox hides since it holds credentials.
pub(super) fn claude_folder(tools: &Tools) -> PathBuf {
    tools.workspace.policy_context.user_home.join(".claude")
}

/// What a sandboxed hook may read of `~/.claude`: the folder `hooks`, and each file that the command names, with the
/// subfolder that it is in. Logs are left out, since the hook could not add to a file that is mounted for reading.
pub(super) async fn readable_user_scripts(tools: &Tools, program: &HookProgram) -> Vec<PathBuf> {
    let claude = claude_folder(tools);
    let mut wanted = vec![claude.join("hooks")];
    for text in texts(program) {
        for (_, word) in words(text) {
            let Some(named) = in_claude_folder(&unquoted(word), &claude) else { continue };
            if !named.strip_prefix(&claude).is_ok_and(is_log) && kind_of(tools, &named).await == Some(Kind::File) {
                let subfolder = named.parent().filter(|folder| *folder != claude).map(Path::to_owned);
                wanted.push(subfolder.unwrap_or(named));
            }
        }
    }
    let mut found = Vec::new();
    for path in wanted {
        if let Ok(real) = tools.executor.stat(&path).await
            && real.kind != Kind::Missing
        {
            found.extend([path, real.path]);
        }
    }
    found
}

/// The command, with each file that this worktree lacks taken from the main checkout, where git ignores it or
/// nobody has committed it. `CLAUDE_PROJECT_DIR` stays the worktree, since guards compare paths with it.
pub(super) async fn with_scripts_from_main_checkout(tools: &Tools, main: &Path, program: &HookProgram) -> HookProgram {
    let subfolder = tools.cwd.strip_prefix(&tools.workspace.root).unwrap_or(Path::new(""));
    let mut changed = Vec::new();
    for text in texts(program) {
        let mut text = text.clone();
        let paths = match program {
            HookProgram::Shell(_) => paths_in_script(&text, subfolder),
            HookProgram::Exec(_) => Vec::from_iter(path_in_argument(&text, subfolder)),
        };
        for ProjectPath { span, path, in_main } in paths.into_iter().rev() {
            if kind_of(tools, &tools.workspace.root.join(&path)).await == Some(Kind::Missing)
                && kind_of(tools, &main.join(&path)).await == Some(Kind::File)
            {
                text.replace_range(span, &in_main);
            }
        }
        changed.push(text);
    }
    match program {
        HookProgram::Shell(_) => HookProgram::Shell(changed.concat()),
        HookProgram::Exec(_) => HookProgram::Exec(changed),
    }
}

async fn kind_of(tools: &Tools, path: &Path) -> Option<Kind> {
    tools.executor.stat(path).await.ok().map(|found| found.kind)
}

fn texts(program: &HookProgram) -> &[String] {
    match program {
        HookProgram::Shell(script) => std::slice::from_ref(script),
        HookProgram::Exec(words) => words,
    }
}

/// The pieces of a script between spaces and operators, each with its offset. Quotes stay in them.
fn words(script: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut offset = 0;
    script.split([' ', '\t', '\n', ';', '&', '|', '(', ')', '<', '>', '=']).map(move |word| {
        let start = offset;
        offset += word.len() + 1;
        (start, word)
    })
}

fn unquoted(word: &str) -> String {
    word.replace(['"', '\''], "")
}

/// The file below `claude` that a word names. Never a hidden one, such as `.credentials.json`.
fn in_claude_folder(word: &str, claude: &Path) -> Option<PathBuf> {
    let literal = format!("{}/", claude.display());
    let starts = ["~/.claude/", "$HOME/.claude/", "${HOME}/.claude/", &literal];
    let rest = starts.iter().find_map(|start| word.strip_prefix(start))?;
    rest.split('/').all(|part| !part.is_empty() && !part.starts_with('.')).then(|| normalize_path(&claude.join(rest)))
}

/// What follows the project's variable and a slash.
fn below_project(word: &str) -> Option<&str> {
    let rest = word.strip_prefix('$')?;
    let braced = || rest.strip_prefix('{')?.split_once('}').filter(|(name, _)| name.starts_with(PROJECT));
    rest.strip_prefix(PROJECT).or_else(|| Some(braced()?.1))?.strip_prefix('/')
}

/// Such as `./guard` or `hooks/guard.py`. A word with no slash is more likely a program on the `PATH`.
fn is_relative_path(word: &str) -> bool {
    word.contains('/') && !word.starts_with(['/', '~', '-']) && !word.contains(['$', '`', '\\'])
}

fn paths_in_script(script: &str, subfolder: &Path) -> Vec<ProjectPath> {
    let mut paths = Vec::new();
    for (start, word) in words(script) {
        let plain = unquoted(word);
        let span = start..start + word.len();
        if let Some(rest) = below_project(&plain) {
            paths.push(ProjectPath { span, path: rest.into(), in_main: word.replacen(PROJECT, MAIN_CHECKOUT, 1) });
        } else if is_relative_path(&plain) {
            // This is no program to run. An `Exec` is displayed with shell quoting, which the folder's name needs.
            let folder = HookProgram::Exec(vec![Path::new(".").join(subfolder).display().to_string()]);
            let in_main = format!("\"${MAIN_CHECKOUT}\"/{folder}/{word}");
            paths.push(ProjectPath { span, path: subfolder.join(plain), in_main });
        }
    }
    paths
}

fn path_in_argument(argument: &str, subfolder: &Path) -> Option<ProjectPath> {
    let relative = || is_relative_path(argument).then(|| subfolder.join(argument));
    let path = below_project(argument).map(PathBuf::from).or_else(relative)?;
    Some(ProjectPath { span: 0..argument.len(), in_main: format!("${{{MAIN_CHECKOUT}}}/{}", path.display()), path })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scripts_paths_into_the_project_are_found() {
        let script = r#"cd /tmp && "$CLAUDE_PROJECT_DIR"/.claude/a.sh|python3 ${CLAUDE_PROJECT_DIR:-.}/b.py ./c ~/d"#;
        let found = paths_in_script(script, Path::new("sub"));
        let found: Vec<_> = found.iter().map(|it| (&script[it.span.clone()], it.path.to_str().unwrap())).collect();
        let first = (r#""$CLAUDE_PROJECT_DIR"/.claude/a.sh"#, ".claude/a.sh");
        assert_eq!(found, [first, ("${CLAUDE_PROJECT_DIR:-.}/b.py", "b.py"), ("./c", "sub/./c")]);
    }

    #[test]
    fn no_command_opens_claude_codes_credentials() {
        let named = |word| in_claude_folder(word, Path::new("/h/.claude"));
        assert_eq!(named("$HOME/.claude/bin/x.py"), Some("/h/.claude/bin/x.py".into()));
        for word in ["~/.claude/.credentials.json", "~/.claude/a/../../.ssh/id", "~/.claude//etc", "~/.claude/"] {
            assert_eq!(named(word), None, "{word}");
        }
    }
}
