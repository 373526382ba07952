//! Where a session works, and the sandbox that its commands get there.
//!
//! A [`PolicyContext`] holds the mode, the rules and the paths that the policy judges by; `confine` turns those into
//! the paths that a command may use. A session that `runs_tests` is a reviewer, which works on a private copy of the
//! workspace. `guarded` files decide what git or Drover will run, so changes to them are put back.

use std::path::PathBuf;

use drover_exec::{Access, Sandbox, SandboxChoice};
use drover_policy::{Action, HostPolicy, PolicyContext, confine};
use drover_protocol::Mode;

/// What the settings say about every sandbox.
#[derive(Clone, Debug, Default)]
pub struct SandboxSettings {
    /// Which mechanisms may be used.
    pub choice: SandboxChoice,
    /// Whether downloads from package registries need no approval.
    pub allows_registries: bool,
    pub max_memory_bytes: Option<u64>,
}

/// Where a session works in one environment, and what it may do there.
#[derive(Clone, Debug, Default)]
pub struct WorkspaceAccess {
    pub policy_context: PolicyContext,
    /// The project in which the rules that an approval adds will hold.
    pub project: String,
    /// The top of the checkout, or else the working folder.
    pub root: PathBuf,
    /// The top of the main checkout, which differs from `root` in a worktree.
    pub main_root: PathBuf,
    pub settings: SandboxSettings,
    /// The variables that no sandboxed command gets.
    pub withheld: Vec<String>,
}

impl WorkspaceAccess {
    /// The sandbox for a command. `approved` holds what a person has allowed for this very command.
    pub fn sandbox(&self, script: &str, approved: &[Action]) -> Sandbox {
        let confined = confine(script, &self.policy_context, approved);
        let path_access = confined.path_access.into_iter().map(|(path, access)| match access {
            drover_policy::Access::None => (path, Access::None),
            drover_policy::Access::Read => (path, Access::Read),
            drover_policy::Access::Write => (path, Access::Write),
        });
        Sandbox {
            choice: self.settings.choice.clone(),
            hosts: HostPolicy::of(&self.policy_context, self.settings.allows_registries),
            workspace: self.policy_context.workspace.clone(),
            git: self.policy_context.git.clone(),
            has_private_workspace: self.policy_context.runs_tests && self.policy_context.mode == Mode::ReadOnly,
            project: self.main_root.clone(),
            max_memory_bytes: self.settings.max_memory_bytes,
            path_access: path_access.collect(),
            unwritable: confined.unwritable,
            guarded: confined.guarded,
            rule_files: self.policy_context.rule_files.clone(),
            network: confined.network,
            withheld: self.withheld.clone(),
            user_home: self.policy_context.user_home.clone(),
            log_folder: None,
        }
    }

    /// The paths in the workspace that the sandbox hides, or that a rule denies writing to.
    pub fn closed_paths(&self) -> Vec<PathBuf> {
        let Sandbox { path_access, unwritable, .. } = self.sandbox("", &[]);
        let hidden = path_access.into_iter().filter(|(_, access)| *access == Access::None).map(|(path, _)| path);
        let is_in_workspace = |path: &PathBuf| self.policy_context.workspace.iter().any(|root| path.starts_with(root));
        hidden.chain(unwritable).filter(is_in_workspace).collect()
    }

    /// Whether commands run in a sandbox.
    pub fn uses_sandbox(&self) -> bool {
        self.policy_context.has_sandbox && self.policy_context.mode != Mode::Full
    }
}
