//! What one session's hooks get from the server: a model, a record of those with `once`, and a way to leave a note
//! or a warning.

use std::sync::Arc;

use async_trait::async_trait;
use drover_config::PromptHook;
use drover_protocol::{OutboxMessage, Signal};
use drover_requests::ids::random;
use drover_store::KeyValue;
use drover_tools::{HookServices, HookTools};

use crate::{control::Control, model::ModelCaller};

/// The scope of the key-value rows that say which hooks with `once` have run.
const ONCE_SCOPE: &str = "hooks-once";

pub(crate) struct SessionHookServices {
    /// It also has the session's id and the store.
    pub model: ModelCaller,
    pub control: Arc<dyn Control>,
}

impl SessionHookServices {
    fn row_key(&self, key: &str) -> String {
        format!("{} {key}", self.model.session)
    }

    async fn send(&self, signal: Signal) {
        let to = self.model.session.clone();
        let message = OutboxMessage { to, key: format!("hook {:x}", random()), signal, fallback_for: None };
        match self.model.store.deliver(message).await {
            Ok(_) => self.control.wake(&self.model.session),
            Err(error) => tracing::warn!("a message from a hook is lost: {error}"),
        }
    }
}

#[async_trait]
impl HookServices for SessionHookServices {
    async fn ask_model(
        &self,
        hook: &PromptHook,
        instructions: &str,
        question: String,
        tools: &dyn HookTools,
    ) -> Result<String, String> {
        self.model.ask_for_hook(hook, instructions, question, tools).await
    }

    async fn has_run(&self, key: &str) -> Result<bool, String> {
        let row = self.model.store.key_value::<bool>(ONCE_SCOPE, &self.row_key(key)).await;
        row.map(|row| row.is_some()).map_err(|error| error.to_string())
    }

    async fn record_run(&self, key: &str) -> Result<(), String> {
        let row = KeyValue::new(ONCE_SCOPE, &self.row_key(key), true).of_session(&self.model.session);
        self.model.store.put_key_values([row]).await.map_err(|error| error.to_string())
    }

    async fn add_note(&self, text: String) {
        self.send(Signal::Note { text }).await;
    }

    async fn warn(&self, text: String) {
        self.send(Signal::Warning { text }).await;
    }
}
