//! Running hooks, by Claude Code's contract: JSON on stdin; exit code 2 or a JSON verdict to block.
//!
//! Unlike Claude Code's, they fail closed. If one fails before a call, a person is asked. If one fails after it, the
//! output is withheld, since the hook may have been there to redact it.
//!
//! A *moment* is when a hook runs, such as before a call. Claude Code calls it an event. A hook's `program` is an error
//! if its declaration cannot be understood.

mod after;
mod background;
mod before;
mod calls;
mod change;
mod condition;
mod elicitation;
mod env_file;
mod http;
mod input;
mod launch;
mod lifecycle;
mod mcp_tool;
mod prompt;
mod reply;
mod response;
mod results;
mod runner;
mod scripts;
mod transcript;

pub(crate) use self::{
    before::{Changeable, Part, ReviewHooks},
    change::Change,
    results::extend_unique,
};
pub use self::{
    env_file::EnvFile,
    input::sanitize_mcp_name,
    lifecycle::LifecycleResults,
    results::{HookResults, Objection},
};
