//! Carries out the stored jobs in order. One that a crash has cut short is safe to do again.

use std::convert::Infallible;

use drover_protocol::{InteractionStatus, NewMessage, NewSession, SessionId, Status};
use drover_runtime::{Error, Refusal, Result, Seed};
use drover_store::KeyValue;
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;

use super::{
    Binding, Bot, Content, MAX_REPLIES, Update, asking,
    card::{Card, Style},
    intake::Job,
};
use crate::excerpt;

/// How often a reply is tried. It is only a courtesy, so it may be lost.
const ATTEMPTS: u32 = 3;
const STALE: &str = "This is out of date";
/// What Telegram shows of the answer to a press.
const MAX_PRESS_ANSWER_BYTES: usize = 190;

impl Bot {
    pub(super) async fn work(&self, replies: &mpsc::Sender<(Update, Card)>) -> Result<Infallible> {
        let store = &self.channels.store;
        let scope = self.scope("chores");
        loop {
            for (key, (update, job)) in store.key_values::<(Update, Job)>(&scope).await? {
                let reply = match self.perform(&update, job).await {
                    Err(error @ (Error::Store(_) | Error::Stopping | Error::Busy)) => return Err(error),
                    Err(error) => {
                        Some(Card::plain(&excerpt(&self.channels.sessions.mask(&error.to_string(), true), 1000)))
                    }
                    Ok(reply) => reply,
                };
                store.remember([KeyValue::gone(&scope, &key)]).await?;
                if let Some(card) = reply {
                    drop(replies.try_send((update, card)));
                }
            }
            self.has_jobs.notified().await;
        }
    }

    /// Sends the worker's replies. It runs apart from the jobs, so that one chat's rate limit holds up no other's
    /// `/stop`.
    pub(super) async fn reply(&self, mut replies: mpsc::Receiver<(Update, Card)>) {
        let send = async |(update, card): (Update, Card)| {
            let Content::Press { token, data, message } = &update.content else {
                return drop(self.show(&update.place, None, &card, ATTEMPTS).await);
            };
            drop(self.platform.answer_press(&update, token, &excerpt(&card.text(), MAX_PRESS_ANSWER_BYTES)).await);
            // Its publisher may not know this message, as when it was posted twice.
            if card.text().starts_with(STALE)
                && let Ok(asked) =
                    self.channels.store.interaction(&data.split(' ').next().unwrap_or_default().into()).await
            {
                self.show(&update.place, Some(message), &asked.map_or(card, |asked| self.card(&asked)), 1).await;
            }
        };
        stream::poll_fn(|context| replies.poll_recv(context)).for_each_concurrent(MAX_REPLIES, send).await;
    }

    async fn perform(&self, update: &Update, job: Job) -> Result<Option<Card>> {
        let sessions = &self.channels.sessions;
        let current = self.current(&update.place).await?;
        Ok(match (job, current) {
            (Job::Reply(text), _) => Some(Card::plain(&text)),
            (Job::Press, _) => Some(Card::plain(&self.press(update).await?)),
            (Job::Answer(id, text), _) => self.answer(update, &id, text).await?,
            (Job::New(text), _) if text.is_empty() => {
                self.channels.store.remember([KeyValue::gone(&self.scope("places"), &update.place.key())]).await?;
                Some(Card::plain("Your next message starts a new session."))
            }
            (Job::New(text), _) | (Job::Send(text), None) => {
                self.send(update, &self.begin(update).await?, text).await.map(|()| None)?
            }
            (Job::Send(text), Some(session)) => self.send(update, &session, text).await.map(|()| None)?,
            (Job::Stop | Job::Status, None) => Some(Card::plain("There is no session here yet.")),
            (Job::Stop, Some(session)) => {
                let was_idle = sessions.get(session.as_str()).await?.status == Status::Idle;
                sessions.interrupt(session.as_str()).await?;
                was_idle.then(|| Card::plain("Nothing is running."))
            }
            (Job::Status, Some(session)) => {
                let session = sessions.get(session.as_str()).await?;
                let title = excerpt(&sessions.mask(session.title.as_deref().unwrap_or("Untitled"), true), 200);
                let tokens = session.usage.input_tokens + session.usage.output_tokens;
                let facts = format!(
                    "\n{}, in turn {}; {tokens} tokens; mode {}\n",
                    session.status, session.turns, session.mode
                );
                let link = self.channels.link(&format!("sessions/{}", session.id));
                Some(Card::default().with(Style::Bold, &title).with(Style::Plain, &facts).with(Style::Link, &link))
            }
        })
    }

    async fn begin(&self, update: &Update) -> Result<SessionId> {
        let declared = self.declared.clone();
        let new = NewSession {
            environment: declared.environment,
            agent: declared.agent,
            model: declared.model.as_deref().map(str::to_owned),
            mode: declared.mode,
            worktree: declared.worktree,
            ..NewSession::new(declared.cwd)
        };
        let id = self.channels.sessions.create(new, self.seed(update)).await?.id;
        let binding = Binding { place: update.place.clone(), after: 0, draft: Vec::new(), asked: Vec::new() };
        let current = KeyValue::new(&self.scope("places"), &update.place.key(), &id).of_session(&id);
        self.channels.store.remember_once::<Binding>(self.bind(&id, &binding), Some(current)).await?;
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
    async fn press(&self, update: &Update) -> Result<String> {
        let Content::Press { data, .. } = &update.content else { return Ok(String::new()) };
        let (id, action) = data.split_once(' ').unwrap_or_default();
        let Some(asked) = self.channels.store.interaction(&id.into()).await? else {
            return Ok(format!("{STALE}: its session has been deleted."));
        };
        if asked.status != InteractionStatus::Pending {
            return Ok(format!("{STALE}: it was already {}.", asking::outcome(&asked).to_lowercase()));
        }
        let Some(resolution) = asking::resolution(&asked.request, action) else {
            return Ok("That is not one of its answers.".to_owned());
        };
        self.mark_answered_here(&asked.id).await?;
        Ok(asking::outcome(&self.channels.inbox.resolve(id, resolution, self.person(update)).await?).to_owned())
    }

    fn seed(&self, update: &Update) -> Seed {
        Seed::of(&format!("{} {} {}", self.channels.store.id(), self.name, update.id))
    }

    pub(super) fn person(&self, update: &Update) -> String {
        format!("{} in {}", update.user, self.name)
    }
}
