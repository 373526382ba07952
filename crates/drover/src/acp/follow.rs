//! Shows a session's open turn in the editor, and asks the editor about its interactions.

use std::{collections::HashSet, sync::Arc};

use agent_client_protocol_schema::v1::StopReason;
use anyhow::{Result, anyhow};
use drover_client::{
    Client,
    protocol::{EventData, InteractionId, InteractionOpened, MessageId, SessionId, TurnOutcome, Update},
};
use tokio::task::JoinSet;

use super::{
    editor::Editor,
    files::Folder,
    interactions,
    updates::{Translator, agent_text},
};
use crate::{screen::terminal_safe, watch::ask::pending_interactions};

pub struct Follower {
    editor: Arc<Editor>,
    client: Client,
    session: SessionId,
    folder: Folder,
    /// The interactions that the editor has been asked about.
    asked: HashSet<InteractionId>,
    /// The tasks that wait for its answers. They end with the follower.
    answers: JoinSet<()>,
}

impl Follower {
    pub fn new(editor: Arc<Editor>, client: Client, session: SessionId, folder: Folder) -> Self {
        Self { editor, client, session, folder, asked: HashSet::new(), answers: JoinSet::new() }
    }

    /// Shows the events that come `after` this one, until the turn ends that has taken `message`. With no message, that
    /// is the open turn.
    pub async fn follow(mut self, after: u64, mut message: Option<MessageId>) -> Result<StopReason> {
        let client = self.client.clone();
        let session = self.session.clone();
        let mut updates = client.follow_tree(&session, after);
        let is_prompt = message.is_some();
        let mut translator = Translator::new(self.folder.clone());
        for waiting in pending_interactions(&client, Some(&session)).await? {
            self.ask(InteractionOpened::new(waiting.id, None, waiting.request), waiting.session_id);
        }
        loop {
            let update = updates.next().await?;
            if let Update::Event(event) = &update
                && event.session_id.as_ref() != Some(&session)
            {
                // Of a child, the editor sees only what it must answer.
                if let EventData::InteractionOpened(opened) = &event.data
                    && client.interaction(&opened.id).await?.resolution.is_none()
                {
                    self.ask(InteractionOpened { call_id: None, ..opened.clone() }, event.session_id.clone());
                }
                continue;
            }
            for translated in translator.translate(&update) {
                self.editor.update(&session, translated);
            }
            let Update::Event(event) = update else { continue };
            match event.data {
                EventData::MessageAdded(added) if message.as_ref() == Some(&added.id) => message = None,
                EventData::HooksRan(ran) if message.is_some() && ran.message_id == message => {
                    if let Some(why) = ran.block {
                        return Err(anyhow!("a hook blocked the message: {why}"));
                    }
                }
                EventData::InteractionOpened(opened) => self.ask(opened, None),
                // A turn that has only run a worktree's check is not the turn of a prompt.
                EventData::TurnFinished(turn) if is_prompt && turn.only_runs.is_some() => {}
                EventData::TurnFinished(turn) if message.is_none() => {
                    return match turn.outcome {
                        TurnOutcome::Completed => Ok(StopReason::EndTurn),
                        TurnOutcome::Interrupted => Ok(StopReason::Cancelled),
                        TurnOutcome::Failed => Err(anyhow!(turn.text)),
                    };
                }
                _ => {}
            }
        }
    }

    /// Asks the editor in the background, once for each interaction. `asker` may be a child, which has its own folder.
    fn ask(&mut self, opened: InteractionOpened, asker: Option<SessionId>) {
        if !self.asked.insert(opened.id.clone()) {
            return;
        }
        let editor = self.editor.clone();
        let client = self.client.clone();
        let session = self.session.clone();
        let mut folder = self.folder.clone();
        self.answers.spawn(async move {
            if let Some(child) = asker.filter(|asker| *asker != session && opened.request.diff.is_some())
                && let Ok(child) = client.session(&child).await
            {
                folder = Folder::of(&client, &child);
            }
            let Some(answer) = interactions::ask(&editor, &session, &opened, &folder).await else { return };
            // The editor shows the answer as given, so it must be told if another came first.
            if let Err(error) = client.resolve(&opened.id, &answer).await {
                let notice = format!("\nYour answer to \"{}\" was not used: {error}\n", opened.request.title);
                editor.update(&session, agent_text(&terminal_safe(&notice)));
            }
        });
    }
}
