//! Leaving a session, which is what ends it for its hooks. The session itself stays, and can be gone on with.

use std::time::Duration;

use drover_effects::replay;
use drover_protocol::{EventData, Left, SessionId, SessionLeft};
use drover_requests::{Result, ids::find_session};
use drover_session::Command;

use super::Sessions;

/// How long the last hooks are waited for. They run on after that, unless the session is deleted.
const HOOKS_TIMEOUT: Duration = Duration::from_mins(1);

impl Sessions {
    /// Takes note that a person is done with a session. Unless it is still at work, this waits for its last hooks.
    pub async fn leave(&self, id: &str, left: SessionLeft) -> Result<Left> {
        let id = find_session(&self.store, id).await?;
        let mut warnings = Vec::new();
        if self.has_lifecycle_hooks(&id).await? {
            let before = self.head(&id).await?;
            self.actors.submit(&id, Command::Leave(left)).await?;
            let waited =
                tokio::time::timeout(HOOKS_TIMEOUT, self.wait_for_last_hooks(&id, before, &mut warnings)).await;
            waited.unwrap_or(Ok(()))?;
        }
        Ok(Left { warnings })
    }

    /// Runs the last hooks of a session that is about to be deleted.
    pub(super) async fn leave_for_good(&self, id: &SessionId) -> Result<()> {
        if self.has_lifecycle_hooks(id).await? {
            // A queued message would begin a new turn after the interrupt, and the session would not end.
            let state = replay::state(&self.store, id).await?;
            let queued: Vec<_> = state.queued_messages().map(|message| message.id.clone()).collect();
            for message in queued {
                drop(self.withdraw(id.as_str(), message).await);
            }
            self.interrupt(id.as_str()).await?;
            self.leave(id.as_str(), SessionLeft::default()).await?;
        }
        Ok(())
    }

    /// Whether the latest turn had any. Most sessions have none, and finding that out needs no replay.
    async fn has_lifecycle_hooks(&self, id: &SessionId) -> Result<bool> {
        let latest = self.store.latest_events(id, &["turn.prepared"], None, 1).await?.items.pop();
        Ok(latest.is_some_and(
            |event| matches!(event.data, EventData::TurnPrepared(prepared) if !prepared.hook_events.is_empty()),
        ))
    }

    /// Waits for the hooks of what has ended, and collects the warnings that follow the position `after`.
    async fn wait_for_last_hooks(&self, id: &SessionId, after: u64, warnings: &mut Vec<String>) -> Result<()> {
        loop {
            let head = self.head(id).await?;
            if !replay::state(&self.store, id).await?.has_last_hooks_due() {
                break;
            }
            let is_progress = |event: &EventData| matches!(event, EventData::HooksRan(_) | EventData::TurnFinished(_));
            self.wait_for_event(id, head, |event| is_progress(&event).then_some(Ok(()))).await?;
        }
        for event in self.store.events(id, after, u32::MAX).await?.items {
            if let EventData::WarningRaised(warning) = event.data {
                warnings.push(warning.text);
            }
        }
        Ok(())
    }
}
