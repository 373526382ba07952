//! Carries out the stored jobs in order. One that a crash has cut short is safe to do again.
//!
//! A job comes from an *update*: a user's message or press of a button. A *card* is a message from the bot.
//!
//! A *place* is a chat, or a thread in one. A session's *binding* records which place shows it, and its *publisher* is
//! the task that posts its events there. `declared` is the bot's entry in the settings. `key_scope` names a group of
//! this bot's rows in the store's key-value table.

use std::convert::Infallible;

use drover_protocol::{ChangeStatus, InteractionStatus, NewMessage, NewSession, SessionId, Status};
use drover_runtime::{Error, Refusal, Result, Seed};
use drover_store::KeyValue;
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;

use super::{
    Bot, Content, JOBS, MAX_REPLIES, SessionBinding, Update, asking,
    card::{Card, Style},
    intake::Job,
};
use crate::{change_news, excerpt};

/// How often a reply is tried. It is only a courtesy, so it may be lost.
const REPLY_ATTEMPTS: u32 = 3;
const OUT_OF_DATE: &str = "This is out of date";
/// How much Telegram shows of the reply to the press of a button.
const MAX_PRESS_ANSWER_BYTES: usize = 190;

impl Bot {
    pub(super) async fn run_jobs(&self, replies: &mpsc::Sender<(Update, Card)>) -> Result<Infallible> {
        let store = &self.channels.store;
        let scope = self.key_scope(JOBS);
        loop {
            for (key, (update, job)) in store.key_values::<(Update, Job)>(&scope).await? {
                // Without the box, the futures of the bot and of the runtime nest past the compiler's limit.
                let reply = match Box::pin(self.perform(&update, job)).await {
                    Err(error @ (Error::Store(_) | Error::Stopping | Error::Busy)) => return Err(error),
                    Err(error) => Some(Card::plain(&excerpt(&self.channels.mask(&error.to_string()), 1000))),
                    Ok(reply) => reply,
                };
                store.put_key_values([KeyValue::deletion(&scope, &key)]).await?;
                if let Some(card) = reply {
                    drop(replies.try_send((update, card)));
                }
            }
            self.has_jobs.notified().await;
        }
    }

    /// Sends the worker's replies. It runs apart from the jobs, so that one chat's rate limit holds up no other's
    /// `/stop`.
    pub(super) async fn send_replies(&self, mut replies: mpsc::Receiver<(Update, Card)>) {
        let send = async |(update, card): (Update, Card)| {
            let Content::Press { token, data, message } = &update.content else {
                self.show(&update.place, None, &card, REPLY_ATTEMPTS).await;
                return;
            };
            drop(self.platform.answer_press(&update, token, &excerpt(&card.text(), MAX_PRESS_ANSWER_BYTES)).await);
            // The answer to a press can have no buttons, and shows only the start of a long text.
            if !card.buttons.is_empty() || card.text().len() > MAX_PRESS_ANSWER_BYTES {
                self.show(&update.place, None, &card, REPLY_ATTEMPTS).await;
                return;
            }
            // The pressed card still has its buttons, so its publisher may not know of it, as when it was posted twice.
            let interaction_id = data.split(' ').next().unwrap_or_default();
            if card.text().starts_with(OUT_OF_DATE)
                && let Ok(asked) = self.channels.store.interaction(&interaction_id.into()).await
            {
                let current = asked.map_or(card, |asked| self.interaction_card(&asked));
                let attempts = 1;
                self.show(&update.place, Some(message), &current, attempts).await;
            }
        };
        stream::poll_fn(|context| replies.poll_recv(context)).for_each_concurrent(MAX_REPLIES, send).await;
    }

    /// Carries out one job, and gives the reply for the user, if there is one.
    async fn perform(&self, update: &Update, job: Job) -> Result<Option<Card>> {
        let sessions = &self.channels.sessions;
        let current = self.current_session(&update.place).await?;
        Ok(match (job, current) {
            (Job::Reply(text), _) => Some(Card::plain(&text)),
            (Job::Press, _) => Some(Card::plain(&self.resolve_by_button(update).await?)),
            (Job::PressForChange(button), _) => Some(self.press_change_button(button).await?),
            (Job::Answer(id, text), _) => self.answer(update, &id, text).await?,
            // The row in `places` names the session that a place's messages go to.
            (Job::New(text), _) if text.is_empty() => {
                self.channels
                    .store
                    .put_key_values([KeyValue::deletion(&self.key_scope("places"), &update.place.key())])
                    .await?;
                Some(Card::plain("Your next message starts a new session."))
            }
            (Job::New(text), _) | (Job::Send(text), None) => {
                let session = self.start_session(update, &text).await?;
                self.send(update, &session, text).await?;
                None
            }
            (Job::Send(text), Some(mut session)) | (Job::SendTo(mut session, text), _) => {
                // Such a session would go on in the user's own folder, which a bot with worktrees is not to touch.
                if self.declared.worktree && self.has_change_ended(&session).await? {
                    session = self.start_session(update, &text).await?;
                }
                self.send(update, &session, text).await?;
                None
            }
            (Job::Stop | Job::Status, None) => Some(Card::plain("There is no session here yet.")),
            (Job::Stop, Some(session)) => {
                let was_idle = sessions.get(session.as_str()).await?.status == Status::Idle;
                let change = self.channels.store.change(&session).await?;
                let was_merging = change.is_some_and(|change| change.merge.is_some());
                sessions.interrupt(session.as_str()).await?;
                (was_idle && !was_merging).then(|| Card::plain("Nothing is running."))
            }
            (Job::Status, Some(session)) => {
                let change = self.channels.store.change(&session).await?;
                if let Some(change) =
                    change.filter(|change| change.needs_person || change.status == ChangeStatus::InReview)
                {
                    return Ok(Some(self.change_card(change_news::standing(&change), &change)));
                }
                let session = sessions.get(session.as_str()).await?;
                let title = excerpt(&self.channels.mask(session.title.as_deref().unwrap_or("Untitled")), 200);
                let tokens = session.usage.input_tokens + session.usage.output_tokens;
                let facts = format!(
                    "\n{}, in turn {}; {tokens} tokens; mode {}\n",
                    session.status, session.turns, session.mode
                );
                let link = self.channels.web_link(&format!("sessions/{}", session.id));
                Some(Card::default().with(Style::Bold, &title).with(Style::Plain, &facts).with(Style::Link, &link))
            }
        })
    }

    /// Makes a session for a task, and binds it to the chat thread that the update came from.
    async fn start_session(&self, update: &Update, task: &str) -> Result<SessionId> {
        let declared = self.declared.clone();
        let new = NewSession {
            environment: declared.environment,
            agent: declared.agent,
            model: declared.model.as_deref().map(str::to_owned),
            mode: declared.mode,
            worktree: declared.worktree,
            ..NewSession::new(declared.cwd)
        };
        let id = self.channels.sessions.create(new.with_topic(task), self.seed(update)).await?.id;
        let binding = SessionBinding {
            place: update.place.clone(),
            posted_up_to: 0,
            draft_messages: Vec::new(),
            open_cards: Vec::new(),
        };
        // This row is stored only together with a new binding, so a repeated job changes neither.
        let current = KeyValue::new(&self.key_scope("places"), &update.place.key(), &id).of_session(&id);
        self.channels
            .store
            .put_key_value_if_absent::<SessionBinding>(self.binding_row(&id, &binding), Some(current))
            .await?;
        Ok(id)
    }

    /// Sends a message to a session. If its agent cannot be steered, the message waits for the next turn.
    async fn send(&self, update: &Update, session: &SessionId, text: String) -> Result<()> {
        let send = |queue| {
            self.channels.sessions.send(
                session.as_str(),
                NewMessage { queue, ..NewMessage::new(&text) },
                self.seed(update),
            )
        };
        match send(false).await {
            Err(Error::Refused(Refusal::Unsupported(..))) => send(true).await.map(drop),
            sent => sent.map(drop),
        }
    }

    /// Resolves the interaction of a button, and gives what to tell whoever pressed it. The publisher changes the
    /// message itself.
    async fn resolve_by_button(&self, update: &Update) -> Result<String> {
        let Content::Press { data, .. } = &update.content else { return Ok(String::new()) };
        let (id, action) = data.split_once(' ').unwrap_or_default();
        let Some(asked) = self.channels.store.interaction(&id.into()).await? else {
            return Ok(format!("{OUT_OF_DATE}: its session has been deleted."));
        };
        if asked.status != InteractionStatus::Pending {
            return Ok(format!("{OUT_OF_DATE}: it was already {}.", asking::outcome_label(&asked).to_lowercase()));
        }
        let Some(resolution) = asking::resolution_for_button(&asked.request, action) else {
            return Ok("That is not one of the possible answers.".to_owned());
        };
        self.mark_answered_here(&asked.id).await?;
        Ok(asking::outcome_label(&self.channels.inbox.resolve(id, resolution, self.answerer_name(update)).await?)
            .to_owned())
    }

    /// The seed for the ids of what an update makes, so that a repeated job makes nothing twice.
    fn seed(&self, update: &Update) -> Seed {
        Seed::of(&format!("{} {} {}", self.channels.store.id(), self.name, update.id))
    }

    pub(super) fn answerer_name(&self, update: &Update) -> String {
        format!("{} in {}", update.user, self.name)
    }
}
