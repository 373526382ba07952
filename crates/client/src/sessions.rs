//! The routes for sessions, their events and their interactions.

use std::convert::identity;

use reqwest::Method;
use reqwest::header::CONTENT_TYPE;
use serde_json::json;

use crate::protocol::{
    Accepted, BlobId, Compaction, Event, ExportFormat, Interaction, InteractionId, InteractionQuery, LeaveReason, Left,
    MessageId, NewMessage, NewSession, Page, Resolution, Session, SessionId, SessionLeft, SessionPatch, SessionQuery,
};
use crate::{Client, Error, Updates};

/// Sessions.
impl Client {
    /// Makes a session. Nothing runs until it is sent a message.
    pub async fn create_session(&self, session: &NewSession) -> Result<Session, Error> {
        self.with_long_timeout()?.post(&["sessions"], session).await
    }

    /// One page of sessions, the most recently used first.
    pub async fn sessions(&self, query: &SessionQuery) -> Result<Page<Session>, Error> {
        self.list(&["sessions"], query).await
    }

    /// One session.
    pub async fn session(&self, id: &SessionId) -> Result<Session, Error> {
        self.get(&["sessions", id.as_str()]).await
    }

    /// Changes a session's title or settings.
    pub async fn update_session(&self, id: &SessionId, patch: &SessionPatch) -> Result<Session, Error> {
        self.patch(&["sessions", id.as_str()], patch).await
    }

    /// Purges a session, for good.
    pub async fn delete_session(&self, id: &SessionId) -> Result<(), Error> {
        self.delete(&["sessions", id.as_str()]).await
    }

    /// Starts a turn, steers the running one, or queues the next.
    pub async fn send_message(&self, id: &SessionId, message: &NewMessage) -> Result<Accepted, Error> {
        self.post(&["sessions", id.as_str(), "messages"], message).await
    }

    /// Takes back a message that is still waiting. If it is too late, the error's code is `not_queued`.
    pub async fn withdraw_message(&self, id: &SessionId, message: &MessageId) -> Result<(), Error> {
        self.delete(&["sessions", id.as_str(), "messages", message.as_str()]).await
    }

    /// Asks the running turn to end. Its `turn.finished` follows.
    pub async fn interrupt(&self, id: &SessionId) -> Result<Session, Error> {
        self.post(&["sessions", id.as_str(), "interrupt"], &json!({})).await
    }

    /// Says that the user is done with the session for now. Unless it is still at work, this waits for its `SessionEnd`
    /// hooks.
    pub async fn leave(&self, id: &SessionId, reason: LeaveReason) -> Result<Left, Error> {
        self.with_long_timeout()?.post(&["sessions", id.as_str(), "leave"], &SessionLeft::new(reason)).await
    }

    /// Asks the model for a new title. A `title.set` follows.
    pub async fn retitle(&self, id: &SessionId) -> Result<Session, Error> {
        self.post(&["sessions", id.as_str(), "title"], &json!({})).await
    }

    /// Asks for the history to be summarised. A `history.compacted` follows, a `step.failed` that is not retried,
    /// or a `hooks.ran` that blocks it.
    pub async fn compact(&self, id: &SessionId, compaction: &Compaction) -> Result<Session, Error> {
        self.post(&["sessions", id.as_str(), "compact"], compaction).await
    }

    /// A whole session as a file, in UTF-8.
    pub async fn export(&self, id: &SessionId, format: ExportFormat) -> Result<Vec<u8>, Error> {
        let path = ["sessions", id.as_str(), "export"];
        Ok(self.request(Method::GET, &path, |request| request.query(&[("format", format)])).await?.bytes)
    }

    /// Makes a new session from a JSONL export.
    pub async fn import(&self, jsonl: &[u8]) -> Result<Session, Error> {
        let fill =
            |request: reqwest::RequestBuilder| request.header(CONTENT_TYPE, "application/jsonl").body(jsonl.to_vec());
        self.request(Method::POST, &["sessions", "import"], fill).await?.parse()
    }

    /// The bytes of an attachment.
    pub async fn blob(&self, id: &SessionId, blob: &BlobId) -> Result<Vec<u8>, Error> {
        Ok(self.request(Method::GET, &["sessions", id.as_str(), "blobs", blob.as_str()], identity).await?.bytes)
    }
}

/// Events. `after` is the `seq` of the last event that the caller has, or 0.
impl Client {
    /// One page of a session's events.
    pub async fn events(&self, id: &SessionId, after: u64) -> Result<Page<Event>, Error> {
        self.list(&["sessions", id.as_str(), "events"], &[("after", after)]).await
    }

    /// One page of all sessions' events.
    pub async fn feed(&self, after: u64) -> Result<Page<Event>, Error> {
        self.list(&["feed"], &[("after", after)]).await
    }

    /// A session's events and deltas, live.
    pub fn follow(&self, id: &SessionId, after: u64) -> Updates {
        Updates::new(self.clone(), Some(id.clone()), false, after)
    }

    /// The same, with the events of all its descendants. Each event names its session.
    pub fn follow_tree(&self, id: &SessionId, after: u64) -> Updates {
        Updates::new(self.clone(), Some(id.clone()), true, after)
    }

    /// All sessions' events, live.
    pub fn follow_feed(&self, after: u64) -> Updates {
        Updates::new(self.clone(), None, false, after)
    }
}

/// Interactions.
impl Client {
    /// One page of interactions, the oldest first.
    pub async fn interactions(&self, query: &InteractionQuery) -> Result<Page<Interaction>, Error> {
        self.list(&["interactions"], query).await
    }

    /// One interaction.
    pub async fn interaction(&self, id: &InteractionId) -> Result<Interaction, Error> {
        self.get(&["interactions", id.as_str()]).await
    }

    /// Answers an interaction. The first answer wins.
    pub async fn resolve(&self, id: &InteractionId, resolution: &Resolution) -> Result<Interaction, Error> {
        self.post(&["interactions", id.as_str(), "resolution"], resolution).await
    }
}
