//! How Claude Code is started.

use drover_protocol::Effort;
use serde_json::json;

use crate::{Program, Setup, shim::SERVER, variables};

const FLAGS: &str = "-p --input-format stream-json --output-format stream-json --verbose --include-partial-messages \
--replay-user-messages --permission-prompt-tool stdio";
/// They would work on after the turn, or in another folder, where nobody follows.
const LEFT_OUT: &str = "CronCreate,CronDelete,CronList,ScheduleWakeup,Monitor,Workflow,EnterWorktree,ExitWorktree";
/// Either variable, in the user's settings or environment, would switch off the hook through which the policy sees calls.
const KEEP_HOOKS_ON: &str = r#"{"env": {"CLAUDE_CODE_SIMPLE": "0", "CLAUDE_CODE_SAFE_MODE": "0"}}"#;
/// It names models of its own for small jobs and for its children.
const MODELS: [&str; 5] = [
    "ANTHROPIC_MODEL",
    "ANTHROPIC_DEFAULT_HAIKU_MODEL",
    "ANTHROPIC_DEFAULT_SONNET_MODEL",
    "ANTHROPIC_DEFAULT_OPUS_MODEL",
    "CLAUDE_CODE_SUBAGENT_MODEL",
];

pub(super) fn program(setup: &Setup) -> Program {
    let servers = json!({"mcpServers": {SERVER: {"type": "sdk", "name": SERVER}}}).to_string();
    // In this mode it asks nobody whether a repository's settings may run their hooks, so it is not given them.
    // With a gateway the user's settings would be those in its own home, which its commands can write.
    let sources = if setup.gateway.is_some() { "" } else { "user" };
    let mut words: Vec<_> = FLAGS.split(' ').chain(["--setting-sources", sources, "--mcp-config", &servers]).collect();
    words.extend(["--settings", KEEP_HOOKS_ON]);
    // Unless they are named it searches with commands, whose results Drover cannot filter. The policy still judges them.
    words.extend(["--allowedTools", "Grep,Glob"]);
    let left_out = if setup.gateway.is_some() { format!("{LEFT_OUT},WebFetch,WebSearch") } else { LEFT_OUT.to_owned() };
    words.extend(["--disallowedTools", &left_out, "--permission-mode", if setup.plans { "plan" } else { "manual" }]);
    words.extend(setup.thread.iter().flat_map(|thread| ["--resume", thread]));
    words.extend(setup.effort.into_iter().flat_map(|effort| {
        let level = match effort {
            Effort::None | Effort::Minimal | Effort::Low => "low",
            Effort::Medium => "medium",
            Effort::High => "high",
        };
        ["--effort", level]
    }));
    // Without the second, a command would run wherever the last one had gone, and its approval would name another folder.
    let mut own =
        variables([("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1"), ("CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR", "1")]);
    own.extend(variables([("CLAUDE_CODE_SIMPLE", "0"), ("CLAUDE_CODE_SAFE_MODE", "0")]));
    if let Some(gateway) = &setup.gateway {
        words.extend(["--model", &gateway.model]);
        own.extend(MODELS.map(|name| (name.to_owned(), gateway.model.clone())));
        own.extend(variables([
            ("CLAUDE_CONFIG_DIR", &setup.home.to_string_lossy()),
            ("CLAUDE_CODE_TMPDIR", &setup.home.to_string_lossy()),
            ("ANTHROPIC_BASE_URL", &gateway.url),
            ("ANTHROPIC_API_KEY", &gateway.token),
            ("API_TIMEOUT_MS", "3600000"),
            ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
            ("CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS", "1"),
            ("CLAUDE_CODE_ATTRIBUTION_HEADER", "0"),
        ]));
    }
    Program { arguments: words.into_iter().map(str::to_owned).collect(), variables: own, files: Vec::new() }
}
