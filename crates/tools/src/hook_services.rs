//! What hooks need from the server, which this crate cannot reach by itself.

use async_trait::async_trait;
use drover_config::PromptHook;

use crate::output::Output;

/// The tools of an `agent` hook's model.
#[async_trait]
pub trait HookTools: Sync {
    /// Runs a call of `read`, `grep` or `glob`. One that would ask a person is refused.
    async fn run_for_hook(&self, name: &str, arguments: &str) -> Output;
}

#[async_trait]
pub trait HookServices: Send + Sync {
    /// Puts a hook's question to a model, at the session's cost, and gives its last reply. If the hook `uses_tools`,
    /// the model's calls go to `tools`.
    async fn ask_model(
        &self,
        hook: &PromptHook,
        instructions: &str,
        question: String,
        tools: &dyn HookTools,
    ) -> Result<String, String>;

    /// Whether [`Self::record_run`] has been called with this key in the session.
    async fn has_run(&self, key: &str) -> Result<bool, String>;

    async fn record_run(&self, key: &str) -> Result<(), String>;

    /// Gives the model a text before its next step.
    async fn add_note(&self, text: String);

    /// Shows the person a warning in the session, even if no turn is running.
    async fn warn(&self, text: String);
}
