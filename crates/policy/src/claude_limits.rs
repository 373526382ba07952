//! What a rule that allows does not cover if it comes from Claude Code's settings.
//!
//! Such a rule was written to spare a question there. So it spares the same question here, and never widens the sandbox.

use std::path::Path;

use drover_protocol::{Rule, Subject, Verdict};

use crate::{PolicyContext, shell::program_name};

/// Programs that run other commands, and that Claude Code lets no wildcard allow. The same goes for `find` with one of
/// the [`FIND_ACTIONS`].
const RUNNERS: [&str; 4] = ["watch", "setsid", "ionice", "flock"];
const FIND_ACTIONS: [&str; 5] = ["-exec", "-ok", "-delete", "-fprint", "-fls"];
/// The files that Claude Code protects from its own rules, apart from those whose name begins with a dot.
#[rustfmt::skip]
const PROTECTED_FILES: [&str; 6] = [
    "bunfig.toml", "lefthook.yml", "lefthook.yaml", "gradle-wrapper.properties", "maven-wrapper.properties",
    "pyrightconfig.json",
];

/// Whether a rule allows, and comes from Claude Code's settings. No other rule that allows has a `source`.
pub(crate) fn is_claude_allow(rule: &Rule) -> bool {
    rule.verdict == Verdict::Allow && rule.source.is_some()
}

/// Whether such a rule counts in a session. One for commands needs a sandbox, which is what keeps a command from the
/// credentials, and a mode in which commands may change things.
pub(crate) fn counts_in(rule: &Rule, policy_context: &PolicyContext) -> bool {
    let is_for_commands =
        rule.subject == Subject::Command || (rule.subject == Subject::Tool && rule.pattern == "shell");
    !is_for_commands || (policy_context.has_sandbox && !policy_context.is_read_only())
}

/// Whether only a rule with no wildcard allows this command.
pub(crate) fn needs_exact_rule(words: &[String]) -> bool {
    let program = words.first().map_or("", |word| program_name(word));
    let is_action = |word: &String| FIND_ACTIONS.iter().any(|action| word.starts_with(action));
    RUNNERS.contains(&program) || (program == "find" && words.iter().any(is_action))
}

/// Whether no such rule allows writing to this path. Claude Code protects the settings of shells, editors and other
/// tools. Its list grows with its releases, so every name that begins with a dot counts.
pub(crate) fn is_protected(path: &Path, policy_context: &PolicyContext) -> bool {
    let below = policy_context.workspace.iter().find_map(|root| path.strip_prefix(root).ok()).unwrap_or(path);
    let mut names = below.iter().map(|name| name.to_string_lossy().to_lowercase());
    names.any(|name| name.starts_with('.') || PROTECTED_FILES.contains(&name.as_str()))
}
