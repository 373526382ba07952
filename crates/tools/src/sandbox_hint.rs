//! Telling the model that the sandbox may be why a command failed.

use drover_exec::{Access, Sandbox};
use drover_protocol::Mode;

use crate::tools::Tools;

/// What programs say when a sandbox stops them, in lower case.
const FILE_SIGNS: [&str; 6] = [
    "read-only file system",
    "device or resource busy",
    "permission denied",
    "operation not permitted",
    "erofs",
    "eacces",
];
const NETWORK_SIGNS: [&str; 9] = [
    "unreachable",
    "resolve",
    "name resolution",
    "lookup",
    "connection refused",
    "failed to connect",
    "eai_again",
    "enotfound",
    "econnrefused",
];

/// The most closed paths that a hint names.
const MAX_NAMED: usize = 10;

/// Why the command may have been stopped, if what it printed looks like the sandbox's doing.
pub fn sandbox_hint(tools: &Tools, sandbox: &Sandbox, printed: &str, has_failed: bool) -> Option<String> {
    // A pipeline hides a failure, but not the complaint at its end.
    let end = printed.lines().rev().take(if has_failed { 50 } else { 1 }).collect::<Vec<_>>().join("\n").to_lowercase();
    let shows = |signs: &[&str]| signs.iter().any(|sign| end.contains(sign));
    if !(shows(&FILE_SIGNS) || (has_failed && !sandbox.network && shows(&NETWORK_SIGNS))) {
        return None;
    }
    let may_write = sandbox.path_access.get(&tools.cwd) == Some(&Access::Write);
    let writes = if may_write { "the workspace and $TMPDIR, but not git's hooks and config" } else { "$TMPDIR" };
    let network = if sandbox.network { "" } else { " There is no network." };
    let remedy = match tools.mode() {
        Mode::ReadOnly | Mode::Plan => "The session is read-only.",
        _ => "If that is the cause, ask the user: call shell again with `network`, `read`, `write` or `outside`.",
    };
    let closed: Vec<_> =
        tools.workspace.closed_paths().iter().take(MAX_NAMED).map(|path| tools.short_path(path)).collect();
    let rules = if closed.is_empty() { String::new() } else { format!(" Rules close {}.", closed.join(", ")) };
    Some(format!(
        "[The sandbox lets it write only {writes}. It hides credentials and Unix sockets.{rules}{network} {remedy}]"
    ))
}
