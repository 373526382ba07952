//! Hands an issue's session the comments that mention Drover after it has started, each once.
//!
//! A message's id follows from its comment, and a session takes no id twice. So a crash can only repeat a delivery that
//! then does nothing.

use drover_config::Watch;
use drover_forges::Comment;
use drover_protocol::{Message, MessageId, SessionId, Timestamp};
use drover_requests::{Error, Result, Seed};
use drover_session::{ChangeCommand, Command, Refusal};

use super::{Watched, message, record::Heard};
use crate::forges::ForgeMonitor;

/// What has become of an issue's mentions.
pub(super) enum Delivery {
    Done,
    /// The session is at work, so the next poll tries again.
    Busy,
    /// The session cannot take them, for this reason.
    Refused(&'static str),
}

impl ForgeMonitor {
    /// Sends those of an issue's `mentions` that its session has not had, the oldest first.
    pub(super) async fn deliver_mentions(
        &self,
        watched: &Watched,
        watches: &[Watch],
        issue: u64,
        mentions: &[Comment],
    ) -> Result<Delivery> {
        let store = &self.sessions.store;
        let mut heard = Heard::read(store, watched, issue).await?;
        let watch = watches.iter().find(|watch| watch.label == heard.label).or(watches.first());
        let Some(watch) = watch else { return Ok(Delivery::Busy) };
        let session = SessionId::from_bits(watched.seed_of(issue).0);
        for comment in mentions {
            if heard.comments.contains(&comment.id) {
                continue;
            }
            if !store.change(&session).await?.is_some_and(|change| change.status.is_open()) {
                return Ok(Delivery::Refused("its session has ended. Open a new issue"));
            }
            let id = MessageId::from_bits(Seed::of(&format!("mention {session} {}", comment.id)).0);
            let mut message = Message::generated(id, message::mention(issue, comment, &self.masker()));
            message.turn_options.verify.clone_from(&watch.verify);
            message.turn_options.deadline = Some(Timestamp::now() + watch.timeout);
            match self.sessions.actors.submit(&session, Command::Change(ChangeCommand::Mention(message))).await {
                Ok(_) => {}
                Err(Error::Refused(Refusal::ChangeRefused(_))) => {
                    return Ok(Delivery::Refused("its change is waiting for you in the inbox"));
                }
                Err(Error::Refused(Refusal::NotIdle | Refusal::NoChange)) => return Ok(Delivery::Busy),
                Err(error) => return Err(error),
            }
            heard.comments.insert(comment.id.clone());
            heard.save(store, watched, issue).await?;
        }
        Ok(Delivery::Done)
    }
}
