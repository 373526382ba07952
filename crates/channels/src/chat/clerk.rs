//! Carries out the stored chores in order. One that a crash has cut short is safe to do again.

use std::convert::Infallible;

use drover_protocol::{InteractionStatus, NewMessage, NewSession, SessionId, Status};
use drover_runtime::{Error, Refusal, Result, Seed};
use drover_store::Memo;
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;

use super::{
    Binding, Bot, MAX_REPLIES, Said, Update, asking,
    card::{Card, Style},
    ear::Chore,
};
use crate::excerpt;

/// For a reply that is only a courtesy.
const ATTEMPTS: u32 = 3;
const STALE: &str = "This is out of date";
/// What Telegram shows of the answer to a press.
const MAX_WHISPER_BYTES: usize = 190;

impl Bot {
    pub(super) async fn work(&self, replies: &mpsc::Sender<(Update, Card)>) -> Result<Infallible> {
        let (store, scope) = (&self.channels.store, self.scope("chores"));
        loop {
            for (key, (update, chore)) in store.memos::<(Update, Chore)>(&scope).await? {
                let reply = match self.perform(&update, chore).await {
                    Err(error @ (Error::Store(_) | Error::Stopping | Error::Busy)) => return Err(error),
                    Err(error) => {
                        Some(Card::plain(&excerpt(&self.channels.sessions.mask(&error.to_string(), true), 1000)))
                    }
                    Ok(reply) => reply,
                };
                store.remember([Memo::gone(&scope, &key)]).await?;
                if let Some(card) = reply {
                    drop(replies.try_send((update, card)));
                }
            }
            self.heard.notified().await;
        }
    }

    /// Apart from the chores, so that one chat's rate limit holds up no other's `/stop`.
    pub(super) async fn reply(&self, mut replies: mpsc::Receiver<(Update, Card)>) {
        let send = async |(update, card): (Update, Card)| {
            let Said::Press { token, data, message } = &update.said else {
                return drop(self.show(&update.place, None, &card, ATTEMPTS).await);
            };
            drop(self.platform.whisper(&update, token, &excerpt(&card.text(), MAX_WHISPER_BYTES)).await);
            // Its speaker may not know this message, as when it was posted twice.
            if card.text().starts_with(STALE)
                && let Ok(asked) =
                    self.channels.store.interaction(&data.split(' ').next().unwrap_or_default().into()).await
            {
                self.show(&update.place, Some(message), &asked.map_or(card, |asked| self.card(&asked)), 1).await;
            }
        };
        stream::poll_fn(|context| replies.poll_recv(context)).for_each_concurrent(MAX_REPLIES, send).await;
    }

    async fn perform(&self, update: &Update, chore: Chore) -> Result<Option<Card>> {
        let (sessions, current) = (&self.channels.sessions, self.current(&update.place).await?);
        Ok(match (chore, current) {
            (Chore::Reply(text), _) => Some(Card::plain(&text)),
            (Chore::Press, _) => Some(Card::plain(&self.press(update).await?)),
            (Chore::Answer(id, text), _) => self.answer(update, &id, text).await?,
            (Chore::New(text), _) if text.is_empty() => {
                self.channels.store.remember([Memo::gone(&self.scope("places"), &update.place.key())]).await?;
                Some(Card::plain("Your next message starts a new session."))
            }
            (Chore::New(text), _) | (Chore::Send(text), None) => {
                self.send(update, &self.begin(update).await?, text).await.map(|()| None)?
            }
            (Chore::Send(text), Some(session)) => self.send(update, &session, text).await.map(|()| None)?,
            (Chore::Stop | Chore::Status, None) => Some(Card::plain("There is no session here yet.")),
            (Chore::Stop, Some(session)) => {
                let was_idle = sessions.get(session.as_str()).await?.status == Status::Idle;
                sessions.interrupt(session.as_str()).await?;
                was_idle.then(|| Card::plain("Nothing is running."))
            }
            (Chore::Status, Some(session)) => {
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
        let current = Memo::new(&self.scope("places"), &update.place.key(), &id).of_session(&id);
        self.channels.store.remember_once::<Binding>(self.bind(&id, &binding), Some(current)).await?;
        Ok(id)
    }

    /// For an agent that cannot be steered, it waits for the next turn.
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

    /// Gives what to tell whoever pressed. The speaker changes the message itself.
    async fn press(&self, update: &Update) -> Result<String> {
        let Said::Press { data, .. } = &update.said else { return Ok(String::new()) };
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
