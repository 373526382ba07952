//! Reads what the user has written in a folder's earlier sessions, for Up and Ctrl-R.

use anyhow::Result;
use drover_client::{
    Client,
    protocol::{Message, Role, SessionId, SessionQuery, Update},
};
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};

use super::{attachments::typed_part, commands::INIT_PROMPT};
use crate::transcript::{Item, TranscriptFold};

const MAX_SESSIONS: u32 = 50;

/// The messages of one session after another. Both sessions and messages come latest first.
pub fn earlier_messages(client: Client, cwd: String) -> BoxStream<'static, Result<Vec<String>>> {
    let listing = async move {
        // The parent "none" leaves out child sessions.
        let query = SessionQuery {
            cwd: Some(cwd),
            parent_id: Some("none".into()),
            limit: Some(MAX_SESSIONS),
            ..SessionQuery::default()
        };
        let sessions = client.sessions(&query).await?.items;
        let begun_by_a_person = sessions.into_iter().filter(|session| session.schedule_id.is_none());
        anyhow::Ok(stream::iter(begun_by_a_person).then(move |session| messages_of(client.clone(), session.id)))
    };
    stream::once(listing).try_flatten().boxed()
}

async fn messages_of(client: Client, session: SessionId) -> Result<Vec<String>> {
    let mut fold = TranscriptFold::default();
    let mut messages = Vec::new();
    let mut after = 0;
    loop {
        let events = match client.events(&session, after).await {
            Ok(page) => page.items,
            // The session has been deleted since it was listed.
            Err(error) if error.code() == Some("not_found") => return Ok(Vec::new()),
            Err(error) => return Err(error.into()),
        };
        let Some(last) = events.last() else { break };
        after = last.seq;
        for event in events {
            if let Some(Item::UserMessage(message)) = fold.apply(&Update::Event(event)) {
                messages.extend(typed_text(message).map(str::to_owned));
            }
        }
    }
    messages.reverse();
    Ok(messages)
}

/// What a person has typed to send this message. `None` if a parent, a schedule or a model wrote it.
pub fn typed_text(message: &Message) -> Option<&str> {
    if message.role != Role::User || message.from.is_some() {
        return None;
    }
    let typed = typed_part(&message.text);
    (!typed.trim().is_empty()).then_some(if typed == INIT_PROMPT { "/init" } else { typed })
}
