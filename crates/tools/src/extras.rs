//! What a session has besides the built-in tools: MCP servers, hooks, skills and background commands.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use async_trait::async_trait;
use drover_config::Hook;
use drover_exec::Executor;
use drover_mcp::Server;
use drover_protocol::{CommandDetached, Expansion, Invocation};

use crate::file_call::{APPLY_PATCH, EDIT, WRITE};

/// The MCP servers, hooks, skills and background commands of one session, and the limits on its tools.
pub struct SessionExtensions {
    pub servers: Vec<Arc<Server>>,
    pub hooks: SessionHooks,
    pub skills: Arc<dyn Skills>,
    /// The session's `allowed_tools`.
    pub allowed: Option<Vec<String>>,
    /// The tools that its role, or an ancestor's, has taken away.
    pub withheld: Vec<String>,
    /// The commands that run in the background.
    pub jobs: Vec<CommandDetached>,
    /// The executor of the server's own machine.
    pub local: Executor,
}

/// A session's hooks, and what they are told of it.
#[derive(Clone, Debug, Default)]
pub struct SessionHooks {
    pub all: Vec<Hook>,
    /// If the session works in a worktree, the top of the main checkout.
    pub main_checkout: Option<PathBuf>,
    /// Claude Code's name for each MCP server of a plugin, by Drover's.
    pub scoped_servers: BTreeMap<String, String>,
    /// If the session is a child, its role.
    pub agent_type: Option<String>,
}

/// Reads the skills that a session can use.
#[async_trait]
pub trait Skills: Send + Sync {
    /// Reads one file of a skill, from the source that listed the skill. The error is for the model.
    async fn read(&self, name: &str, path: &str) -> Result<Vec<u8>, String>;
    /// Fills in a skill or a command for one use. Its `files` are as yet only the words that follow an `@`.
    async fn expand(&self, invocation: &Invocation) -> Result<Expanded, ExpansionError>;
    /// The names that a skill goes by, given one of them.
    async fn names(&self, name: &str) -> Vec<String>;
}

/// A skill or a command that has been filled in.
#[derive(Clone, Debug)]
pub struct Expanded {
    pub expansion: Box<Expansion>,
    /// What of its front matter has had to be ignored.
    pub warnings: Vec<String>,
}

/// Why a name brings nothing in. Each text is a whole sentence.
pub enum ExpansionError {
    /// No skill or command has the name.
    Unknown(String),
    /// It is broken, turned off, or not for whoever has asked.
    Unusable(String),
}

impl SessionExtensions {
    /// The server of the MCP tool with this full name. A server's name may itself hold `__`, so the longest match wins.
    pub(crate) fn server_of(&self, tool: &str) -> Option<&Arc<Server>> {
        let matching = self.servers.iter().filter(|server| tool.starts_with(&format!("mcp__{}__", server.spec().name)));
        matching.max_by_key(|server| server.spec().name.len())
    }

    pub fn allows(&self, tool: &str) -> bool {
        allows(self.allowed.as_deref(), tool) && !allows(Some(&self.withheld), tool)
    }
}

/// The background commands whose ids begin with `prefix`. An empty one names none.
pub fn jobs_with_id_prefix<'a>(jobs: &'a [CommandDetached], prefix: &str) -> Vec<&'a CommandDetached> {
    jobs.iter().filter(|job| !prefix.is_empty() && job.call_id.as_str().starts_with(prefix)).collect()
}

/// Whether a list of tools covers this one. `None` covers all, and `mcp__SERVER` stands for all of that server's tools.
/// `mcp__*` stands for those of all servers. `apply_patch` stands for `edit` and `write` too, since it can do what both
/// do.
pub fn allows(allowed: Option<&[String]>, tool: &str) -> bool {
    let covers = |name: &String| {
        if name == APPLY_PATCH && [EDIT, WRITE].contains(&tool) {
            return true;
        }
        if name.starts_with("mcp__")
            && let Some(start) = name.strip_suffix('*')
        {
            return tool.starts_with(start);
        }
        let Some(rest) = tool.strip_prefix(name.as_str()) else { return false };
        let is_server = name.matches("__").count() == 1;
        rest.is_empty() || (is_server && rest.starts_with("__"))
    };
    allowed.is_none_or(|allowed| allowed.iter().any(covers))
}
