//! Waiting for a session's event, on behalf of a request that answers only once its work has ended.

use drover_protocol::{EventData, SessionId};
use drover_requests::{Error, Result};
use drover_store::Topic;

use super::Sessions;

impl Sessions {
    /// The position of a session's latest event.
    pub(crate) async fn head(&self, id: &SessionId) -> Result<u64> {
        let (_, fence) = self.store.session(id).await?.ok_or_else(|| Error::no_session(id))?;
        Ok(fence.head)
    }

    /// Shows `outcome` each event after that position, until it gives a result. It fails if the session is deleted or
    /// quarantined first, or the server stops.
    pub(crate) async fn wait_for_event<T>(
        &self,
        id: &SessionId,
        mut after: u64,
        mut outcome: impl FnMut(EventData) -> Option<Result<T>>,
    ) -> Result<T> {
        let mut head = self.store.watch_feed_head();
        // A quarantine has no event, but comes with this hint.
        let mut hints = self.store.watch_topic(Topic::Changes);
        loop {
            let page = self.store.events(id, after, u32::MAX).await?;
            for event in page.items {
                after = event.seq;
                if let EventData::EventRemoved(_) = event.data {
                    return Err(Error::no_session(id));
                }
                if let Some(result) = outcome(event.data) {
                    return result;
                }
            }
            if page.next.is_some() {
                continue;
            }
            tokio::select! {
                Ok(()) = head.changed() => {}
                Ok(()) = hints.changed() => {
                    if let Some(reason) = self.get(id.as_str()).await?.error {
                        return Err(Error::Quarantined(reason));
                    }
                }
                () = self.actors.stopped() => return Err(Error::Stopping),
            }
        }
    }
}
