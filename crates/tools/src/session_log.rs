//! What tools and hooks need to know of a session's past.

use async_trait::async_trait;
use drover_protocol::Event;

/// Reads a session's log.
#[async_trait]
pub trait SessionLog: Send + Sync {
    /// The session's last `message.added` and `tool.finished` events, the latest first.
    async fn conversation(&self) -> Result<Vec<Event>, String>;

    /// The digest that a file had when one of the session's tools last read or wrote it.
    async fn last_seen(&self, path: &str) -> Result<Option<String>, String>;
}
