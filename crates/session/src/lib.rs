//! The pure state machines of sessions and schedules. They know nothing of tokio, clocks or files.
//!
//! This crate is internal: its API may change in any release.
//!
//! A [`Log`] is the state of a session ([`State`]) or of a schedule ([`schedule::State`]). Each has four functions:
//!
//! - `apply` folds one event into the state. It never decides anything, so replay is a plain loop.
//! - `handle` takes an [`Input`] and decides which events follow, and which messages go to other logs.
//! - `effects` says what work should be under way. The runtime compares that with what *is* under way, so going on
//!   after a crash is the same code as going on after a commit.
//! - `wake_at` says when time alone would make it move.

mod backoff;
mod effect;
mod error;
mod history;
mod input;
mod log;
mod outbox;
mod quote;
mod report;
pub mod schedule;
mod session;
mod text;

pub use effect::{Effect, PollKey};
pub use error::{Inconsistent, MAX_QUEUED, Refusal};
pub use history::{Context, Entry, History, LoadedInstructions};
pub use input::{ChangeCommand, Command, Deadlines, FallbackAgent, HostApproval, Input, World};
pub use log::Log;
pub use outbox::Decision;
pub use quote::{FORGE_QUOTE_NOTICE, as_plain_prompt, quote_as_data, without_prompt};
pub use report::{
    AgentEvent, AnnouncedCall, ChildTask, Ending, Failure, HookOutcome, HookRemarks, Preparation, Reply, Report,
    Review, STOPPED_BY_HOOK, SessionAction, ToolResult,
};
pub use session::{
    Call, ChangeState, ExternalState, Files, HookTrigger, Job, MAX_DEATHS, MAX_REACHED_HOSTS, MAX_REWIND,
    PendingRequest, Phase, Restoring, StartSource, State, clean_title, is_format1, max_child_mode,
};
pub use text::head_and_tail;
