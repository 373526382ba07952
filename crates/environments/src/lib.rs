//! The machines that sessions work on, and a session's workspace on each: its folders, rules, checkpoints and worktree.
//! It knows nothing of actors.
//!
//! This crate is internal: its API may change in any release.

mod checkpoints;
mod claude_allow;
mod claude_permissions;
mod claude_settings;
mod client_servers;
mod diff_report;
pub mod folders;
mod forwards;
mod keyring;
mod processes;
mod project;
mod registry;
mod rule_projects;
mod settings_inventory;
mod unfollowed_settings;
mod workspace;
mod workspaces;
mod worktree;

pub use checkpoints::Checkpoints;
pub use claude_permissions::Entry as ClaudeRule;
pub use claude_settings::{AgentsSettings, ClaudeSettings, SettingsFile};
pub use client_servers::ClientServers;
pub use diff_report::to_api_change;
pub use forwards::Forwards;
pub use keyring::Keyring;
pub use processes::{Processes, end_session};
pub use project::Project;
pub use registry::{Environments, Snapshot};
pub use rule_projects::ProjectPath;
pub use workspace::{Workspace, WorkspaceInfo};
pub use workspaces::Workspaces;
pub use worktree::{Checkout, NewCheckout, Outgoing, RepositoryFacts, SetupStage, UpdateFrom};
