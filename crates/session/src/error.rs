//! The errors of a state machine: an event that cannot be applied, and an input that is refused.

use drover_protocol::{EventData, Mode};
use serde::{Deserialize, Serialize};

/// How many messages may wait in one session before the next is refused.
pub const MAX_QUEUED: usize = 100;

/// An event that cannot follow the ones before it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{event} does not fit the events before it: {reason}")]
pub struct Inconsistent {
    /// The event's type.
    event: String,
    /// What did not hold.
    reason: &'static str,
}

impl Inconsistent {
    pub(crate) fn new(event: &EventData, reason: &'static str) -> Self {
        Self { event: event.kind().to_owned(), reason }
    }
}

/// Why an input changed nothing. It is sent between nodes as JSON.
#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
pub enum Refusal {
    #[error("the interaction is no longer pending")]
    NotPending,
    #[error("{MAX_QUEUED} messages are already waiting; wait for the turn to end, or interrupt it")]
    QueueFull,
    #[error("the message is no longer queued; the agent may have received it already")]
    NotQueued,
    #[error("the session is busy; wait for its turn to end, or interrupt it")]
    NotIdle,
    #[error("{0}")]
    NothingToUndo(String),
    #[error("the user gave this title, so it is kept; rename the session to change it")]
    TitleGiven,
    /// Holds the verb for what was asked: "name" or "summarise".
    #[error("the session has no conversation to {0} yet")]
    NothingTo(String),
    /// Holds the agent's name, and what it was asked to do.
    #[error("the agent {0} cannot {1}")]
    Unsupported(String, String),
    #[error("the call is not waiting for a result; it may have one already, or its turn may have ended")]
    NotWaiting,
    #[error("a child session's mode cannot allow more than its parent's, which allows {0}")]
    TooWide(Mode),
    /// The session is a workflow's run that has already succeeded.
    #[error("the run has completed; start another")]
    Completed,
    #[error("the session has no open change; it has no worktree, or its worktree was merged or discarded")]
    NoChange,
    /// Says why a request about the session's change cannot be taken, and what to do.
    #[error("{0}")]
    ChangeRefused(String),
    #[error("someone else edited the schedule at the same time; reload it and try again")]
    ScheduleEdited,
    /// A decision made an event that cannot be applied, which is a bug in this crate. The state must then be reloaded.
    /// After any other refusal it is still fit for use.
    #[serde(skip)]
    #[error(transparent)]
    Broken(#[from] Inconsistent),
}
