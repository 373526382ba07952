//! Running a call that has passed its review, and ending it.
//!
//! An [`Effect`] is the executor's name for one command or write. A *job* is a command in the background, and
//! `extras.jobs` lists the session's.

use drover_exec::{Effect, Sandbox};
use drover_mcp::Failure;
use drover_policy::Action;
use drover_protocol::CallId;
use serde_json::Value;

use crate::{
    call::Call,
    command::{self, ReadOptions},
    extras::jobs_with_id_prefix,
    hooks::extend_unique,
    mcp,
    outcome::executor_failure,
    output::Output,
    sandbox_hint::sandbox_hint,
    tool::{Run, RunResult},
    tools::Tools,
};

impl Tools {
    /// Runs the call, or resumes the run that its effect already had. Dropping the future only stops the waiting.
    pub async fn run(&self, call: &Call, run: &Run<'_>) -> RunResult {
        let mask_and_shorten = |output: Output| {
            // An internal call is one that Drover has made itself, such as a `verify`.
            if call.is_internal {
                // No model reads it, and the tool has bounded it.
                Output { text: self.mask(&output.text), ..output }
            } else {
                self.mask_and_shorten(output)
            }
        };
        match call.tool.run(self, run).await {
            Ok(RunResult::Output(output)) | Err(output) => RunResult::Output(mask_and_shorten(output)),
            Ok(RunResult::Job(output, change)) => RunResult::Job(mask_and_shorten(output), change),
            Ok(result @ (RunResult::Question(_) | RunResult::Work(_))) => result,
        }
    }

    /// Runs the hooks that follow a call. Gives the output as they have left it, and their warnings.
    pub async fn after_call(&self, id: &CallId, call: &Call, mut output: Output) -> (Output, Vec<String>) {
        // For a call about one job, the hooks see the `shell` command that started the job.
        if let Some([job]) = call.job().map(|job| jobs_with_id_prefix(&self.extras.jobs, job)).as_deref() {
            return self.after_job(id, &job.command, output).await;
        }
        // For a call that changes files, the hooks see one `write` or `edit` for each file.
        let files = call.tool.file_calls();
        if files.is_empty() {
            return self.run_post_tool_hooks(id, call.name(), &call.arguments(), output).await;
        }
        let mut warnings = Vec::new();
        for file in files {
            let (after, more) = self.run_post_tool_hooks(id, file.tool, &call.arguments_for(&file), output).await;
            output = after;
            extend_unique(&mut warnings, more);
        }
        (output, warnings)
    }

    /// Ends the effect's whole process tree. If it had finished already, gives its real result.
    pub async fn cancel(&self, effect: &Effect) -> Output {
        match self.executor.cancel(effect).await {
            Ok(()) => self.result_of(effect).await,
            Err(error) => self.mask_and_shorten(executor_failure(error)),
        }
    }

    /// Waits for an effect to end, and gives its output.
    pub async fn result_of(&self, effect: &Effect) -> Output {
        self.mask_and_shorten(command::read(self, effect, ReadOptions::default(), &|_, _| {}).await.output)
    }

    /// A hint at what the sandbox may have blocked, judged from the output of a job that has ended.
    pub fn sandbox_hint_for_job(&self, script: &str, printed: &str, has_failed: bool) -> Option<String> {
        let sandbox = self.workspace.uses_sandbox().then(|| self.sandbox_of_job(script))?;
        sandbox_hint(self, &sandbox, printed, has_failed)
    }

    /// The sandbox that the present rules give a job. The job has started already, so its command counts as approved.
    pub(crate) fn sandbox_of_job(&self, script: &str) -> Sandbox {
        self.workspace.sandbox(script, &[Action::Command(script.to_owned())])
    }

    /// Whether the call goes to an MCP server's tool that does not say that it only reads.
    pub async fn is_mcp_change(&self, call: &Call) -> bool {
        let Some(call) = call.as_mcp() else { return false };
        mcp::find_tool(self, &call.name).await.is_ok_and(|(_, tool)| !tool.read_only)
    }

    /// The output of an MCP call that has ended with this result.
    pub async fn mcp_output(&self, result: Result<Value, Failure>) -> Output {
        self.mask_and_shorten(mcp::output(self, result).await)
    }
}
