//! How Claude Code is started.
//!
//! `setup.gateway` is `None` if the agent runs under the user's own login. `setup.home` is a folder that Drover keeps
//! for the agent, not Drover's home. `setup.thread` is the agent's own id for a conversation that it is to resume.

use drover_protocol::Effort;
use serde_json::json;

use crate::{
    mcp::SERVER_NAME,
    setup::{Program, Setup, variables},
};

const FLAGS: &str = "-p --input-format stream-json --output-format stream-json --verbose --include-partial-messages \
--replay-user-messages --permission-prompt-tool stdio";
/// Tools that are turned off, since they would work after the turn or in another folder, where Drover cannot follow.
/// `Skill` would read the files that a skill names with `@` unasked, so skills come from Drover's own tool.
const DISALLOWED_TOOLS: &str =
    "Skill,CronCreate,CronDelete,CronList,ScheduleWakeup,Monitor,Workflow,EnterWorktree,ExitWorktree";
/// The variables that name models. Claude Code would otherwise choose its own for small jobs and for subagents.
const MODEL_VARIABLES: [&str; 5] = [
    "ANTHROPIC_MODEL",
    "ANTHROPIC_DEFAULT_HAIKU_MODEL",
    "ANTHROPIC_DEFAULT_SONNET_MODEL",
    "ANTHROPIC_DEFAULT_OPUS_MODEL",
    "CLAUDE_CODE_SUBAGENT_MODEL",
];

pub(super) fn program(setup: &Setup) -> Program {
    // This declares Drover's own MCP server.
    let servers = json!({"mcpServers": {SERVER_NAME: {"type": "sdk", "name": SERVER_NAME}}}).to_string();
    // With `-p`, Claude Code runs the hooks in a repository's settings without asking, so it must not load those.
    // With a gateway the user's settings would be those in its own home, which its commands can write.
    let sources = if setup.gateway.is_some() { "" } else { "user" };
    let mut arguments: Vec<_> =
        FLAGS.split(' ').chain(["--setting-sources", sources, "--mcp-config", &servers]).collect();
    // Either variable would switch off the hook through which the policy sees calls. `disableAllHooks` leaves that on.
    let mut settings = json!({"env": {"CLAUDE_CODE_SIMPLE": "0", "CLAUDE_CODE_SAFE_MODE": "0"}});
    if setup.leaves_hooks_to_drover {
        settings["disableAllHooks"] = true.into();
    }
    if !setup.mcp_servers.is_empty() {
        settings["deniedMcpServers"] = setup.mcp_servers.iter().map(|name| json!({"serverName": name})).collect();
    }
    let settings = settings.to_string();
    arguments.extend(["--settings", &settings]);
    // Unless these tools are named, it searches with commands, whose results Drover cannot filter. The policy still judges them.
    arguments.extend(["--allowedTools", "Grep,Glob"]);
    let disallowed = if setup.gateway.is_some() {
        format!("{DISALLOWED_TOOLS},WebFetch,WebSearch")
    } else {
        DISALLOWED_TOOLS.to_owned()
    };
    arguments.extend([
        "--disallowedTools",
        &disallowed,
        "--permission-mode",
        if setup.is_plan_mode { "plan" } else { "manual" },
    ]);
    if let Some(thread) = &setup.thread {
        arguments.extend(["--resume", thread.as_str()]);
    }
    if let Some(effort) = setup.effort {
        let level = match effort {
            Effort::None | Effort::Minimal | Effort::Low => "low",
            Effort::Medium => "medium",
            Effort::High => "high",
            Effort::XHigh => "xhigh",
            Effort::Max => "max",
        };
        arguments.extend(["--effort", level]);
    }
    // Without the second, a command would run wherever the last one had gone, and its approval would name another folder.
    let mut env =
        variables([("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1"), ("CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR", "1")]);
    env.extend(variables([("CLAUDE_CODE_SIMPLE", "0"), ("CLAUDE_CODE_SAFE_MODE", "0")]));
    env.extend(variables([("CLAUDE_CODE_ENABLE_APPEND_SUBAGENT_PROMPT", "1")]));
    if let Some(gateway) = &setup.gateway {
        arguments.extend(["--model", &gateway.model]);
        env.extend(MODEL_VARIABLES.map(|name| (name.to_owned(), gateway.model.clone())));
        env.extend(variables([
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
    Program { arguments: arguments.into_iter().map(str::to_owned).collect(), variables: env, files: Vec::new() }
}
