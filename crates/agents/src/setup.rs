//! What an agent's process is started with.

use std::path::PathBuf;

use drover_protocol::{Declaration, Effort, Variables};

/// How long an agent waits for one of Drover's hooks, which may wait for a person. It is near the most that a JavaScript
/// timer can hold.
pub(crate) const HOOK_TIMEOUT_SECONDS: u32 = 2_000_000;

/// The session's settings, as far as they affect the agent's process.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    pub cwd: String,
    /// A folder for this agent alone.
    pub home: PathBuf,
    /// Two named pipes in `home`, the first from the agent and the second to it. Codex's hook script and an ACP agent's
    /// MCP client talk to Drover over them.
    pub side_channel_pipes: [PathBuf; 2],
    pub user_home: PathBuf,
    /// The files of instructions, for the subagents that Claude Code starts by itself. Drover sends those no message.
    pub subagent_instructions: Option<String>,
    /// The conversation to resume.
    pub thread: Option<String>,
    /// Where the agent sends its model calls. With `None`, it uses the user's own login.
    pub gateway: Option<Gateway>,
    pub effort: Option<Effort>,
    /// The `SKILL.md` of each skill on its machine that Drover provides. The agent must not load those once more.
    pub skills: Vec<String>,
    /// Drover's tools that the agent may call.
    pub tools: Vec<Declaration>,
    /// The limits for an agent that has its own sandbox. With `None`, that sandbox is off.
    pub sandbox: Option<Sandbox>,
    /// How the agent hands its commands to Drover, which gives each a sandbox. With `None`, it runs them itself.
    pub broker: Option<Broker>,
    /// Whether the session is in plan mode: the agent may change nothing until a person approves its plan.
    pub is_plan_mode: bool,
    /// The folders of the workspace, and the roots of its checkouts. The agent must load no settings from them.
    pub folders: Vec<PathBuf>,
    /// Whether the mode, a rule, a hook or a list of tools may stop a call that the sandbox would allow.
    pub is_restricted: bool,
    /// Whether Drover must see each result, for its hooks or to mask it. If so, the driver reports it as
    /// [`Ran`](crate::DriverOutput::Ran).
    pub reports_results: bool,
    /// Whether Drover has hooks for the calls that fail, which the driver then reports in the same way.
    pub reports_failures: bool,
    /// Whether Drover runs the hooks of the user's Claude Code, which must then run none itself.
    pub leaves_hooks_to_drover: bool,
    /// A hash of the variables that settings give to commands. With others, the process is not reused.
    pub settings_env_hash: String,
    /// The event and the command of each hook that Drover runs. The agent must not run a copy of its own.
    pub hook_commands: Vec<(String, String)>,
    /// The MCP servers that are Drover's to start, a plugin's as `plugin:PLUGIN:SERVER`. The agent must not start a copy.
    pub mcp_servers: Vec<String>,
}

/// The ways to have Drover run a command. Each driver uses the one that its agent allows.
#[derive(Clone, Debug)]
pub struct Broker {
    /// The name of an environment variable. It holds a script that is given a command in hexadecimal, and has Drover
    /// run it.
    pub variable: &'static str,
    /// Shell code to put before the command.
    pub prefix: String,
    /// A program that stands in for the shell.
    pub shell: PathBuf,
}

/// How the agent reaches Drover's model gateway.
#[derive(Clone, Debug)]
pub struct Gateway {
    /// The base URL, without `/v1`. It may be used in variables and files, but not in arguments.
    pub url: String,
    pub token: String,
    pub model: String,
    pub context_window: Option<u64>,
}

/// The limits that an agent's own sandbox must enforce.
#[derive(Clone, Debug, Default)]
pub struct Sandbox {
    /// Paths, each with its access: `read`, `write` or `deny`.
    pub path_access: Vec<(PathBuf, &'static str)>,
    pub network: bool,
    /// Whether the agent needs to ask only before it leaves the sandbox. That is so if the sandbox allows no change, or
    /// if the policy allows everything that the sandbox does.
    pub asks_only_to_leave: bool,
    /// The variables that the agent's commands must not get.
    pub withheld: Vec<String>,
}

/// What a driver adds to the agent's command.
#[derive(Debug, Default)]
pub struct Program {
    pub arguments: Vec<String>,
    pub variables: Variables,
    /// Files to write into the agent's home, each a name and its text.
    pub files: Vec<(String, String)>,
}

pub(crate) fn variables<const N: usize>(pairs: [(&str, &str); N]) -> Variables {
    pairs.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}
