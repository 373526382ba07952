//! The calls that the model of an `agent` hook makes. They pass the same review as the session's own.

use async_trait::async_trait;
use drover_protocol::CallId;

use crate::{
    call::Call,
    hook_services::HookTools,
    output::Output,
    review::{Review, Reviewed},
    tool::{McpResume, Run, RunResult},
    tools::Tools,
};

/// The tools that such a model has.
pub const HOOK_TOOLS: [&str; 3] = ["read", "grep", "glob"];

#[async_trait]
impl HookTools for Tools {
    async fn run_for_hook(&self, name: &str, arguments: &str) -> Output {
        let offered = HOOK_TOOLS.map(str::to_owned);
        let parse = |arguments: &str| Call::parse(name, arguments, &offered, &[]).map_err(Output::error);
        let id = CallId::from("hook");
        let run = async {
            let mut call = parse(arguments)?;
            let Reviewed { review, changed, .. } = self.review(&id, &call, /* approved */ false).await;
            match review {
                Review::Run { .. } => {}
                Review::Ask(_) => return Err(Output::error("That would need a person's approval.")),
                Review::Finish(output) => return Err(output),
            }
            if let Some(changed) = changed {
                call = parse(&changed.input.to_string())?;
            }
            // These tools start nothing in the executor, so the effect names nothing.
            let effect = drover_exec::Effect { id: id.to_string(), incarnation: String::new() };
            let mcp = McpResume { calls: &Default::default(), started_by_this_process: true, answers: &[] };
            let run = Run { effect: &effect, permit: &Default::default(), live: &|_, _| {}, mcp };
            match self.run(&call, &run).await {
                RunResult::Output(output) => Ok(self.after_call(&id, &call, output).await.0),
                _ => Err(Output::error("The call gave no output.")),
            }
        };
        run.await.unwrap_or_else(|failure| failure)
    }
}
