//! The pure state machine of a session. It knows nothing of tokio, clocks or files.
//!
//! This crate is internal: its API may change in any release.
//!
//! Three functions make up the machine:
//!
//! - [`State::apply`] folds one event into the state. It never decides anything, so replay is a plain loop.
//! - [`State::handle`] takes an [`Input`] and decides which events follow, and which letters to other sessions.
//! - [`State::effects`] says what should be under way. The runtime compares that with what *is* under way, so going on
//!   after a crash is the same code as going on after a commit.

mod decide;
mod effect;
mod family;
mod history;
mod input;
mod limits;
mod outside;
mod progress;
mod repeats;
mod replies;
mod skills;
mod state;
mod text_calls;
mod timing;
mod turn;
mod undo;
mod used_skills;
mod volatile;

pub use decide::{Decision, MAX_DEATHS, MAX_QUEUED, Refusal, ceiling_below, clean_title};
pub use effect::Effect;
pub use family::{Awaited, Detached, Family};
pub use history::{Context, Entry, History};
pub use input::{
    Act, Announced, Deadlines, Ending, Errand, Failure, Input, News, Preparation, Remarks, Reply, Review, ToolResult,
    World,
};
pub use outside::{Outside, Owed};
pub use state::{Inconsistent, State};
pub use text_calls::has_call;
pub use timing::Timing;
pub use turn::{Call, Phase};
pub use undo::{Files, MAX_REWIND, Restoring, is_format1};
