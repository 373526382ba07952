//! The native agent's built-in tools, and what its prompt says about a folder. All files and commands are reached
//! through an executor. It knows nothing of the store.
//!
//! Each tool is one file in `builtin`, with one `impl` of the trait in `tool.rs`. A model's words become a [`Call`],
//! [`Tools::review`] puts that to the policy and the hooks, and [`Tools::run`] runs it.
//!
//! This crate is internal: its API may change in any release.

mod approval;
mod arguments;
mod builtin;
mod call;
mod change;
mod cluster;
mod command;
mod command_output;
mod declaration;
mod expansion;
mod external;
mod extras;
mod file_access;
mod file_call;
mod git_status;
mod hook_calls;
mod hook_services;
mod hooks;
mod image;
mod instructions;
mod lines;
mod mask;
mod mcp;
mod missing_path;
mod notes;
mod outcome;
mod output;
mod page;
mod private_paths;
mod prompt;
mod registered;
mod registry;
mod replace;
mod review;
mod run;
mod sandbox_hint;
mod search;
mod secrets;
mod session_log;
mod text;
mod tool;
mod tools;
mod variables;
mod work;
mod workspace;

pub use approval::{Permit, Question};
pub use call::Call;
pub use cluster::{Cluster, ClusterArgs};
pub use declaration::Declaration;
pub use external::{ExternalCall, HookFeedback};
pub use extras::{Expanded, ExpansionError, SessionExtensions, SessionHooks, Skills, allows, jobs_with_id_prefix};
pub use hook_calls::HOOK_TOOLS;
pub use hook_services::{HookServices, HookTools};
pub use hooks::{EnvFile, HookResults, LifecycleResults, Objection, sanitize_mcp_name};
pub use image::image_type;
pub use instructions::{
    CallAtWork, ClaudeSettingsDocument, InstructionSources, Instructions, OwnReading, PromptInstructions,
    ServerMachine, is_within_paths,
};
pub use mask::{Masker, MaskingStream};
pub use notes::Notes;
pub use output::{Blobs, LiveOutput, Output};
pub use registry::{declarations, offered_tool_names, reads_only};
pub use review::{Review, Reviewed};
pub use secrets::{CommandEnv, Secrets};
pub use session_log::SessionLog;
pub use tool::{JobChange, McpResume, Run, RunResult, TurnFacts};
pub use tools::{Setup, Tools};
pub use variables::{is_secret, password_in, search_path_without_workspace, secrets_among};
pub use work::{ChildArgs, ScheduleArgs, SpawnArgs, Work, WorkflowArgs};
pub use workspace::{SandboxSettings, WorkspaceAccess};
