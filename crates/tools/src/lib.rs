//! The native agent's built-in tools, and what its prompt says about a folder. All files and commands are reached
//! through an executor. It knows nothing of the store.
//!
//! This crate is internal: its API may change in any release.

mod ask;
mod authorship;
mod call;
mod change;
mod cluster;
mod context;
mod declarations;
mod edit;
mod extras;
mod fetch;
mod hooks;
mod instructions;
mod judge;
mod mask;
mod mcp;
mod notes;
mod outcome;
mod output;
mod page;
mod process;
mod read;
mod sandbox;
mod search;
mod secrets;
mod shell;
mod text;
mod theirs;
mod tools;
mod transcript;
mod variables;
mod wish;
mod work;

pub use call::Call;
pub use cluster::{Cluster, Errand};
pub use context::{Context, Server};
pub use declarations::{Declaration, declarations, reads_only};
pub use extras::{Extras, Skills, allows};
pub use hooks::{Log, Objection, Said, SessionHooks, mcp_safe};
pub use judge::{Permit, Question, Review};
pub use mcp::Leg;
pub use notes::Notes;
pub use output::{Blobs, Output};
pub use process::Aftermath;
pub use read::image_type;
pub use sandbox::Ground;
pub use secrets::{Applied, Secrets};
pub use theirs::Feedback;
pub use tools::{Live, Setup, Tools};
pub use variables::outside_workspace;
pub use work::{ChildOrder, ScheduleOrder, Spawn, Work};
