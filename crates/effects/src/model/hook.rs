//! Asking a model for the verdict of a `prompt` or `agent` hook.

use drover_config::PromptHook;
use drover_models::{Message, Part, Prompt, Raw, Request, Role, Tool, ToolResult};
use drover_protocol::ToolOutcome;
use drover_tools::{HOOK_TOOLS, HookTools};

use super::ModelCaller;

/// How many replies the model of an `agent` hook may give.
const MAX_STEPS: usize = 50;

impl ModelCaller {
    /// Gives the text of the model's last reply. Each call is metered, and counts against the session's budgets.
    pub(crate) async fn ask_for_hook(
        &self,
        hook: &PromptHook,
        instructions: &str,
        question: String,
        tools: &dyn HookTools,
    ) -> Result<String, String> {
        let model = self.model_for(hook)?;
        let mut request = Request { system: vec![instructions.into()], stream: true, ..Request::default() };
        request.messages.push(Message::new(Role::User, vec![Part::Text(question.into())]));
        if hook.uses_tools {
            for tool in drover_tools::declarations().filter(|tool| HOOK_TOOLS.contains(&tool.name)) {
                let schema = Raw::parse(tool.parameters.to_string()).map_err(|error| error.to_string())?;
                request.tools.push(Tool::new(tool.name, tool.description, schema));
            }
        }
        for _ in 0..MAX_STEPS {
            let answer = self.call(model, &mut Prompt::new(request.clone()), &mut drop).await;
            let answer = answer.map_err(|failure| failure.error)?;
            let mut results = Vec::new();
            for part in &answer.reply.parts {
                if let Part::Call(call) = part
                    && hook.uses_tools
                {
                    let output = tools.run_for_hook(&call.name.decode(), &call.arguments.decode()).await;
                    let has_failed = output.outcome != ToolOutcome::Ok;
                    let content = vec![Part::Text(output.text.into())];
                    results.push(Part::Result(ToolResult::new(call.id.clone(), content, has_failed)));
                }
            }
            if results.is_empty() {
                return Ok(answer.text());
            }
            request.messages.push(Message::new(Role::Assistant, answer.reply.parts));
            request.messages.push(Message::new(Role::User, results));
        }
        Err(format!("the model gave no verdict in {MAX_STEPS} steps"))
    }

    /// The hook's own model if the settings know it, and otherwise the fast one. Under an agent's own login the session
    /// has no model, so the default of the settings stands in for that.
    fn model_for<'a>(&'a self, hook: &'a PromptHook) -> Result<&'a str, String> {
        let candidates = [hook.model.as_deref(), Some(self.fast_model()), self.settings.model.as_deref()];
        let mut candidates = candidates.into_iter().flatten();
        let found = candidates.find(|model| self.router.ensure_callable(&self.settings, model).is_ok());
        found.ok_or_else(|| "there is no model to ask; set `fast` or `model` in config.toml".to_owned())
    }
}
