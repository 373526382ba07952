//! Tells the editor which slash commands and skills a session has. An editor refuses those that it has not been told of.

use std::{sync::Arc, time::Duration};

use agent_client_protocol_schema::v1::{
    AvailableCommand, AvailableCommandInput, AvailableCommandsUpdate, SessionUpdate, UnstructuredCommandInput,
};
use drover_client::{
    Client,
    protocol::{PlaceQuery, SessionId, SlashCommand},
};
use tokio::{sync::Mutex, task::JoinSet, time::Instant};

use super::editor::Editor;

/// How often the commands of the session that was used last are listed again, since files do not say when they change.
const POLL_INTERVAL: Duration = Duration::from_secs(10);
/// For how long after its last use. A server in the background can exit only once this has ended.
const POLL_FOR: Duration = Duration::from_mins(10);

pub struct Commands {
    editor: Arc<Editor>,
    /// What the editor has last been told, for each session.
    told: Mutex<std::collections::HashMap<SessionId, Vec<SlashCommand>>>,
    /// The task that polls.
    polling: Mutex<JoinSet<()>>,
}

impl Commands {
    pub fn new(editor: Arc<Editor>) -> Arc<Self> {
        Arc::new(Self { editor, told: Mutex::default(), polling: Mutex::default() })
    }

    /// Forgets what the editor has been told of a session, as the editor does when it loads one.
    pub async fn forget(&self, session: &SessionId) {
        self.told.lock().await.remove(session);
    }

    /// Sends the session's commands if they have changed, and then watches them in place of any other session's.
    pub async fn watch(self: &Arc<Self>, client: Client, session: SessionId) {
        self.send_if_changed(&client, &session).await;
        let commands = self.clone();
        let mut task = JoinSet::new();
        task.spawn(async move {
            let end = Instant::now() + POLL_FOR;
            while Instant::now() < end {
                tokio::time::sleep(POLL_INTERVAL).await;
                commands.send_if_changed(&client, &session).await;
            }
        });
        *self.polling.lock().await = task;
    }

    async fn send_if_changed(&self, client: &Client, session: &SessionId) {
        let place = PlaceQuery { session_id: Some(session.to_string()), ..PlaceQuery::default() };
        // The editor keeps its list, and the next poll tries again.
        let Ok(listed) = client.commands(&place).await else { return };
        let mut told = self.told.lock().await;
        if told.get(session) != Some(&listed.items) {
            let available = AvailableCommandsUpdate::new(listed.items.iter().map(available_command).collect());
            self.editor.update(session, SessionUpdate::AvailableCommandsUpdate(available));
            told.insert(session.clone(), listed.items);
        }
    }
}

fn available_command(command: &SlashCommand) -> AvailableCommand {
    let hint = UnstructuredCommandInput::new(&command.arguments);
    let input = (!command.arguments.is_empty()).then_some(AvailableCommandInput::Unstructured(hint));
    AvailableCommand::new(&command.name, &command.description).input(input)
}
