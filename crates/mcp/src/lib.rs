//! MCP connections, and Drover as an MCP server. It is the only crate that knows the MCP SDK, `rmcp`, and it knows
//! nothing of the store.
//!
//! This crate is internal: its API may change in any release.

mod calls;
mod connect;
mod connection;
mod dispatcher;
mod failure;
mod headers_helper;
mod http;
mod http_requests;
mod incoming;
mod listings;
mod login;
mod oauth;
mod pipes;
mod repair;
pub mod serve;
mod server;
mod skill_cache;
mod skills;
mod spec;
mod supervise;

pub use calls::{Calls, Progress};
pub use connection::{Connection, LIST_AGAIN_AFTER, Prompt, Tool};
pub use dispatcher::{Answer, Question};
pub use failure::Failure;
pub use oauth::Tokens;
pub use server::Server;
pub use spec::{OAuth, ServerSpec, Transport};
pub use supervise::{ProcessState, Program, Supervisor};

/// The timeout for a listing, and for how long a turn waits for a server that is starting.
pub const READY_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(10);
