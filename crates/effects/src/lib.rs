//! Carries out what a session's machine decides: model calls, tool calls, children, external agents' processes, and
//! a change's commits, pushes and pull request. It knows nothing of actors.
//!
//! This crate is internal: its API may change in any release.

pub mod agents;
mod blobs;
mod change;
pub mod checks;
mod control;
mod deltas;
mod env_files;
mod external;
mod forge_access;
mod hook_services;
mod instruction_hooks;
mod model;
mod prepare;
pub mod replay;
pub mod run_limits;
mod runner;
mod schema;
mod services;
mod session_builder;
mod session_hooks;
mod spawner;
mod stop_check;
mod tool_factory;
mod tool_runner;
mod transcript;
mod workflow_messages;

pub use blobs::blob;
pub use change::activity;
pub use control::Control;
pub use deltas::{DeltaBuffer, DeltaBuffers, DeltaHandle, DeltaWriter};
pub use external::{AgentCredential, TunnelConnection, TurnLimits};
pub use forge_access::ForgeAccess;
pub use model::failure_before_reply;
pub use runner::{EffectRunner, SessionRunner, deadlines};
pub use schema::validator;
pub use services::Services;
pub use session_builder::SessionBuilder;
pub use workflow_messages::{prepare_workflow_run, retry_message};
