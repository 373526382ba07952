//! Telling the model what the sandbox has stopped, as far as a command's output shows it. The executor tells of the hosts
//! that its proxy has refused.

use std::path::{Path, PathBuf};

use drover_exec::{Access, Sandbox, TEMP_FOLDERS};
use drover_protocol::Mode;

use crate::tools::Tools;

/// What programs say of a write that a mount has stopped, in lower case. Little else makes them say so.
const MOUNT_SIGNS: [&str; 3] = ["read-only file system", "erofs", "device or resource busy"];
/// What they say when Landlock, seccomp or a hidden path stops them, and for many other reasons.
const DENIAL_SIGNS: [&str; 3] = ["permission denied", "operation not permitted", "eacces"];
const MISSING_SIGNS: [&str; 2] = ["no such file", "enoent"];
const NETWORK_SIGNS: [&str; 9] = [
    "network is unreachable",
    "could not resolve host",
    "name resolution",
    "no such host",
    "connection refused",
    "failed to connect",
    "eai_again",
    "enotfound",
    "econnrefused",
];
/// How many of the last lines are searched.
const MAX_LINES: usize = 200;
/// The most paths that a hint names.
const MAX_NAMED: usize = 10;

/// What may have stopped the command, if what it printed looks like the sandbox's doing.
pub fn sandbox_hint(tools: &Tools, sandbox: &Sandbox, printed: &str, has_failed: bool) -> Option<String> {
    let has_private_folders = tools.workspace.policy_context.private_home.is_some();
    let mut findings = Vec::new();
    let mut is_suspect = false;
    for (position, line) in printed.lines().rev().take(MAX_LINES).enumerate() {
        let lower = line.to_lowercase();
        let shows = |signs: &[&str]| signs.iter().any(|sign| lower.contains(sign));
        let is_refused = shows(&MOUNT_SIGNS) || shows(&DENIAL_SIGNS);
        // A pipeline hides a failure, but not the complaint at its end.
        is_suspect |= is_refused && (has_failed || position == 0);
        is_suspect |= has_failed && !sandbox.network && shows(&NETWORK_SIGNS);
        if !is_refused && !shows(&MISSING_SIGNS) {
            continue;
        }
        for path in paths_in(tools, line) {
            let name = tools.short_path(&path);
            let finding = match named_access(sandbox, &path) {
                _ if path.starts_with(&tools.workspace.policy_context.temp) => continue,
                Some(Access::None) if !path.starts_with(&tools.workspace.policy_context.home) || is_refused => {
                    format!("hides {name}")
                }
                Some(Access::Read) | None if shows(&MOUNT_SIGNS) => format!("keeps {name} read-only"),
                None if has_private_folders && has_failed && !is_refused && is_in_temp_folder(&path) => {
                    format!("has a /tmp of its own, so {name} is not the machine's")
                }
                _ => continue,
            };
            if !findings.contains(&finding) && findings.len() < MAX_NAMED {
                findings.push(finding);
            }
        }
    }
    if !findings.is_empty() {
        return Some(format!("[The sandbox {}. {}]", findings.join(", and "), remedy(tools)));
    }
    is_suspect.then(|| general_hint(tools, sandbox, has_private_folders))
}

fn general_hint(tools: &Tools, sandbox: &Sandbox, has_private_folders: bool) -> String {
    let may_write = sandbox.path_access.get(&tools.cwd) == Some(&Access::Write);
    let own = if has_private_folders { "its private /tmp and home" } else { "$TMPDIR" };
    let writes =
        if may_write { format!("{own} and the workspace, but not git's hooks and config") } else { own.to_owned() };
    let network = if sandbox.network { "" } else { " There is no network but a proxy, if $https_proxy names one." };
    let closed: Vec<_> =
        tools.workspace.closed_paths().iter().take(MAX_NAMED).map(|path| tools.short_path(path)).collect();
    let rules = if closed.is_empty() { String::new() } else { format!(" Rules close {}.", closed.join(", ")) };
    let remedy = remedy(tools);
    format!(
        "[The sandbox lets it write only {writes}. It hides credentials and the machine's Unix sockets.{rules}{network} {remedy}]"
    )
}

fn remedy(tools: &Tools) -> &'static str {
    match tools.mode() {
        Mode::ReadOnly | Mode::Plan => "The session is read-only.",
        _ => "If that is the cause, ask the user: call shell again with `network`, `read`, `write` or `outside`.",
    }
}

/// The words of a line that look like paths, made absolute. The first word is left out, since it names the program.
fn paths_in(tools: &Tools, line: &str) -> Vec<PathBuf> {
    let words = line.split(|it: char| it.is_whitespace() || "'\"`‘’:,()".contains(it)).skip(1);
    let paths = words.filter(|word| word.contains('/') || (word.starts_with('.') && word.len() > 2));
    paths.map(|word| tools.absolute_path(word).components().collect()).collect()
}

/// The access that the sandbox names for a path or a folder above it.
fn named_access(sandbox: &Sandbox, path: &Path) -> Option<Access> {
    path.ancestors().find_map(|above| sandbox.path_access.get(above)).copied()
}

fn is_in_temp_folder(path: &Path) -> bool {
    TEMP_FOLDERS.iter().any(|folder| path.parent() == Some(Path::new(folder)))
}
