//! What the search for instructions has to know: the machines, the workspace and the agent.
//!
//! In the `layout`, `root` is the top of this checkout, and `project` is that of the main one. `origin` is the user's
//! checkout that one of Drover's worktrees was made from, or else `root`. `home` is Drover's home.

use std::path::{Path, PathBuf};

use drover_config::variable;
use drover_exec::{Executor, WorkspaceLayout};
use drover_policy::PolicyContext;
use drover_protocol::{InstructionScope, Variables};
use serde_json::Value;

/// All that decides which instructions a workspace has.
pub struct InstructionSources {
    pub executor: Executor,
    /// The executor's environment, unless that is the server's own machine.
    pub remote_environment: Option<String>,
    pub layout: WorkspaceLayout,
    pub policy_context: PolicyContext,
    /// The user's variables on the workspace's machine, which may name other folders for Claude Code and Codex.
    pub variables: Variables,
    pub server: ServerMachine,
    pub claude_settings: Vec<ClaudeSettingsDocument>,
    pub own_reading: OwnReading,
    /// Whether the session has started in this workspace. If not, the prompt has none of the workspace's files.
    pub is_main: bool,
    /// Whether the session reviews another's work.
    pub is_reviewer: bool,
}

/// The server's own machine. The user's instructions there hold wherever the session works.
pub struct ServerMachine {
    pub executor: Executor,
    /// Drover's home, with links resolved.
    pub home: PathBuf,
    pub variables: Variables,
}

/// One of Claude Code's settings files.
pub struct ClaudeSettingsDocument {
    pub path: PathBuf,
    pub scope: InstructionScope,
    pub document: Value,
}

/// What an external agent reads by itself on the workspace's machine, and so must not be sent.
#[derive(Clone, Copy, Debug, Default)]
pub struct OwnReading {
    /// Whether it is Claude Code, which always reads an administrator's files.
    pub is_claude: bool,
    pub is_codex: bool,
    pub is_opencode: bool,
    /// Whether it runs with the user's own settings, and so reads its own files in the user's home.
    pub has_own_login: bool,
}

/// The folders in one user's home that hold instructions.
pub(super) struct UserFolders {
    pub home: PathBuf,
    pub claude: PathBuf,
    pub codex: PathBuf,
    pub opencode: PathBuf,
}

impl UserFolders {
    fn new(home: &Path, variables: &Variables) -> Self {
        let folder = |name: &str, default: &str| {
            let chosen = Path::new(variable(variables, name).unwrap_or(default));
            home.join(chosen.strip_prefix("~").unwrap_or(chosen))
        };
        Self {
            home: home.to_owned(),
            claude: folder("CLAUDE_CONFIG_DIR", ".claude"),
            codex: folder("CODEX_HOME", ".codex"),
            opencode: folder("XDG_CONFIG_HOME", ".config").join("opencode"),
        }
    }
}

impl InstructionSources {
    pub(super) fn cwd(&self) -> &Path {
        self.policy_context.workspace.first().unwrap_or(&self.layout.root)
    }

    /// The user's folders on the workspace's machine.
    pub(super) fn user_folders(&self) -> UserFolders {
        UserFolders::new(&self.layout.user_home, &self.variables)
    }

    /// The user's folders on the server's machine, if it has a `HOME`.
    pub(super) fn user_folders_on_server(&self) -> Option<UserFolders> {
        let variables = &self.server.variables;
        Some(UserFolders::new(Path::new(variable(variables, "HOME")?), variables))
    }

    /// The folder from which instructions apply to a path: the checkout's top, or a further folder of the workspace.
    pub(super) fn top_of(&self, path: &Path) -> Option<&Path> {
        let mut tops = [&self.layout.root].into_iter().chain(&self.policy_context.workspace);
        tops.find(|top| path.starts_with(top)).map(PathBuf::as_path)
    }

    /// Whether a folder is the working folder or above it, so that its files are read before any call.
    pub(super) fn is_read_at_start(&self, folder: &Path) -> bool {
        self.is_main && self.cwd().starts_with(folder)
    }

    /// The tops of the checkouts that this worktree comes from. There are none for a main checkout.
    pub(super) fn other_checkouts(&self) -> Vec<&Path> {
        let mut tops = vec![self.layout.origin.as_path(), &self.layout.project];
        tops.dedup();
        tops.retain(|top| *top != self.layout.root && !top.starts_with(&self.layout.home));
        tops
    }

    /// A path, and then the same one in the other checkouts, if it lies in this one or in one of those.
    pub(super) fn in_each_checkout(&self, path: &Path) -> Vec<PathBuf> {
        let tops = [vec![self.layout.root.as_path()], self.other_checkouts()].concat();
        let mut paths = vec![path.to_owned()];
        if let Some(below) = tops.iter().find_map(|top| path.strip_prefix(top).ok()) {
            paths.extend(tops.iter().map(|top| top.join(below)).filter(|other| other != path));
        }
        paths
    }

    /// Whether a path lies in a checkout of the repository, where anybody who has worked on that may have written it. A
    /// checkout that holds the whole home does not count.
    pub(super) fn is_in_repository(&self, path: &Path) -> bool {
        let mut tops = self.other_checkouts().into_iter().chain([self.layout.root.as_path()]);
        tops.any(|top| path.starts_with(top) && !self.layout.user_home.starts_with(top))
    }
}
