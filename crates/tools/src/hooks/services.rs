//! What hooks need from the server, which this crate cannot reach by itself.

use async_trait::async_trait;
use drover_config::PromptHook;

use crate::tools::Tools;

#[async_trait]
pub trait HookServices: Send + Sync {
    /// Puts a hook's question to a model, at the session's cost, and gives its last reply. If the hook `uses_tools`,
    /// the model's calls go to [`Tools::run_for_hook`].
    async fn ask_model(
        &self,
        hook: &PromptHook,
        instructions: &str,
        question: String,
        tools: &Tools,
    ) -> Result<String, String>;

    /// Whether [`Self::record_run`] has been called with this key in the session.
    async fn has_run(&self, key: &str) -> Result<bool, String>;

    async fn record_run(&self, key: &str) -> Result<(), String>;

    /// Gives the model a text before its next step.
    async fn add_note(&self, text: String);
}
