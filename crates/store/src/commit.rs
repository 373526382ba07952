//! What one commit to a session's log consists of.

use drover_protocol::{EventData, OutboxMessage, Rule, Session, Timestamp, WorktreeChange};

use crate::{Blob, Sealed};

/// What a writer believes of a session. The default stands for one that does not exist yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fence {
    /// The `seq` of its last event.
    pub head: u64,
    /// Counts the times that another node has taken the session over.
    pub epoch: u64,
    /// How often the connection to the database had been lost. If it has been lost again since, the commit is refused:
    /// the work that it reports may have failed only because of that.
    pub outages: u64,
}

/// Events of one session, with all that must become durable together with them.
pub struct Commit {
    /// How the session stands after them.
    pub session: Session,
    /// How its change stands after them. With `None`, the list of changes stays as it is.
    pub change: Option<WorktreeChange>,
    /// Whether they are only what Drover does for the change by itself. The session then keeps its place in the list.
    pub is_upkeep: bool,
    pub fence: Fence,
    pub events: Vec<(Timestamp, EventData)>,
    /// When it next needs an actor.
    pub wake_at: Option<Timestamp>,
    pub blobs: Vec<Blob>,
    /// The encrypted variables and answers that the events refer to.
    pub secrets: Vec<Sealed>,
    /// What an approval among the events adds to the policy.
    pub rules: Vec<Rule>,
    /// The first commit of each child that the events start. A child whose `session.created` has the id of this
    /// session's encrypted variables gets a copy of them.
    pub new_children: Vec<Commit>,
    /// The messages that the events send to other sessions.
    pub outbox_messages: Vec<OutboxMessage>,
    /// The keys of the outbox messages to this session that have been dealt with, and are to be removed.
    pub handled_messages: Vec<String>,
}

impl Commit {
    pub fn new(session: Session, fence: Fence, events: Vec<(Timestamp, EventData)>) -> Self {
        Self {
            session,
            change: None,
            is_upkeep: false,
            fence,
            events,
            wake_at: None,
            blobs: Vec::new(),
            secrets: Vec::new(),
            rules: Vec::new(),
            new_children: Vec::new(),
            outbox_messages: Vec::new(),
            handled_messages: Vec::new(),
        }
    }
}
