//! Running a call that has passed its review, cancelling it, and fetching its result.
//!
//! The [`Permit`] says what the review has allowed. [`McpResume`] lets a call to an MCP server go on after it has asked
//! a person something. [`Notes`] are what the executor has to report about the files, such as changes that it has
//! reverted. A call has a `call_origin` if Drover has made it and no model has.
//!
//! A [`RunningCall`] `is_in_executor` unless it runs in Drover's server, as a call to an MCP server does.
//! `extensions.calls` holds those MCP calls.

use std::sync::Arc;

use drover_environments::{Checkout, SetupStage};
use drover_protocol::{CallOrigin, DeltaKind, ToolOutcome};
use drover_requests::{Error, Result};
use drover_session::{Call, Job, Report, SessionAction, ToolResult};
use drover_tools::{JobChange, McpResume, Notes, Output, Permit, Run, RunResult, Tools, WorkspaceAccess};

use super::{RunningCall, ToolRunner, check_schema, to_result};
use crate::{deltas::DeltaWriter, spawner::Spawner, tool_factory::ToolFactory};

impl ToolRunner {
    /// Runs a call, and then the hooks that follow it. A call that hands work on, such as `spawn`, goes to `spawner`.
    pub(crate) async fn run(
        mut self,
        spawner: Spawner,
        call: Call,
        running: RunningCall,
        sandboxed: bool,
        deltas: DeltaWriter,
    ) -> Result<Report> {
        self.widen_mode_for(&call);
        let parsed = self.parse(&call, std::slice::from_ref(&call.call.name))?;
        let has_late_hooks = call.has_late_hooks();
        let id = call.call.id;
        // The cache has the tools that the call was reviewed with, so that it runs with the same ones.
        let from_review = self.cache.by_call.lock().remove(&id);
        let tools = match from_review {
            Some(tools) => tools,
            None => Arc::new(self.tools_once_reachable(&running).await?),
        };
        // `approval_subject` is a hash of the paths and contents that the person was shown.
        let permit = Permit { approved: call.approved, expected_hash: call.approval_subject.clone(), sandboxed };
        let live = |offset, text: &str| deltas.write(DeltaKind::Output, offset, text);
        let mcp = McpResume {
            calls: &self.factory.extensions.calls,
            started_by_this_process: running.effect.incarnation == self.incarnation,
            answers: &call.answers,
        };

        // The executor does not run a call to an MCP server, so it has to be told whose the changes to the files are.
        // That is not needed for an MCP tool which declares that it only reads.
        let is_mcp_change = tools.is_mcp_change(&parsed).await;
        if is_mcp_change {
            let announced = tools.report_call_activity(id.as_str(), Some(self.turn)).await;
            announced.map_err(|error| Error::from_executor(&running.environment, error))?;
        }
        let is_setup = call.call_origin == Some(CallOrigin::Setup);
        if is_setup {
            self.note_setup(SetupStage::Beginning).await;
        }
        let ran = tools.run(&parsed, &Run { effect: &running.effect, permit: &permit, live: &live, mcp }).await;
        if is_mcp_change {
            // If this is lost, the executor stops counting at the end of the turn.
            drop(tools.report_call_activity(id.as_str(), None).await);
        }

        let (output, job_change) = match ran {
            RunResult::Output(output) => (output, None),
            RunResult::Job(output, change) => (output, Some(change)),
            RunResult::Question(request) => return Ok(Report::Paused { call: id, request: check_schema(request)? }),
            RunResult::Work(work) => return Ok(spawner.delegate(id, work).await),
        };
        if is_setup && output.outcome == ToolOutcome::Ok {
            self.note_setup(SetupStage::Passed).await;
        }
        let (mut output, mut warnings) = match call.call_origin {
            None if has_late_hooks => (output, Vec::new()),
            // A model reads the output of an expansion's call too.
            None | Some(CallOrigin::Expansion) => tools.after_call(&id, &parsed, output).await,
            Some(_) => (output, Vec::new()),
        };
        if is_mcp_change || parsed.may_change_files() || output.outcome == ToolOutcome::Error {
            let notes = tools.take_notes().await;
            output.text += &notes.for_model();
            warnings.extend(notes.into_warnings());
        }
        let mut result = to_result(output);
        if matches!(call.call_origin, None | Some(CallOrigin::Expansion)) {
            let at_work = drover_tools::CallAtWork { name: parsed.name(), input: &parsed.input(), folder: None };
            result.instructions =
                self.factory.instructions_for_call(&running.environment, at_work, &self.instructions).await;
        }
        let act = match job_change {
            Some(JobChange::Started { command, service }) => SessionAction::Detach { command, service, result },
            Some(JobChange::Ended(job)) => SessionAction::JobEnded { job, result },
            None => return Ok(Report::Ran { call: id, result, warnings }),
        };
        Ok(Report::Acted { call: id, act, warnings })
    }

    /// Tells the worktree how far its `setup` is. If that fails, more files than needed are kept when the worktree goes.
    async fn note_setup(&self, stage: SetupStage) {
        let ToolFactory { workspaces, snapshot, session, session_settings, .. } = &self.factory;
        if let Ok(checkout) = Checkout::of(workspaces, snapshot, session, session_settings).await {
            drop(checkout.note_setup(stage).await);
        }
    }

    /// Makes the tools for a call, and waits for its executor however long the link is down. After a restart the call
    /// may still be running there.
    async fn tools_once_reachable(&self, running: &RunningCall) -> Result<Tools> {
        loop {
            let workspace = self.factory.workspace(&running.environment).await?;
            let executor = workspace.executor.clone();
            if running.is_in_executor() {
                executor.wait_for_link(&running.effect).await.map_err(|error| workspace.executor_error(error))?;
            }
            match self.factory.tools_at(workspace).await {
                Err(Error::Unreachable(_))
                    if running.is_in_executor() && executor.status() != drover_exec::Status::Ready => {}
                tools => return tools,
            }
        }
    }

    /// Ends a command that runs in the background, and gives its last output as the hooks have left it, with their warnings.
    pub(crate) async fn collect_job(self, running: RunningCall, job: Job) -> Result<(ToolResult, Vec<String>)> {
        let mut ended = self.cancel(running.clone(), job.has_exited).await?;
        let has_succeeded = ended.outcome == ToolOutcome::Ok;
        let tools = async { self.factory.tools_at(self.factory.workspace(&running.environment).await?).await }.await;
        if let Ok(tools) = &tools
            && let Some(hint) =
                tools.sandbox_hint_for_job(&job.command.command, &ended.output, ended.outcome == ToolOutcome::Error)
        {
            ended.output += &format!("\n{hint}");
        }
        let mut notes = Notes::default();
        if let Ok(masker) = self.factory.masker().await
            && let Ok(executor) = self.factory.snapshot.executor(&running.environment)
        {
            notes = Notes::take(executor, &self.factory.session, &masker).await;
        }
        // A job that was ended, or whose tools cannot be made, has no failure to show to the hooks.
        if !has_succeeded && (ended.outcome != ToolOutcome::Error || tools.is_err()) {
            ended.output += &notes.for_model();
            return Ok((ended, notes.into_warnings()));
        }
        let tools = tools?;
        let ToolResult { outcome, output: text, attachments, exit_code, .. } = ended;
        let output = Output { outcome, text, attachments, files: Vec::new(), exit_code, stops_turn: None };
        let (mut output, mut warnings) = tools.after_job(&job.command.call_id, &job.command.command, output).await;
        output.text += &notes.for_model();
        warnings.extend(notes.into_warnings());
        Ok((to_result(output), warnings))
    }

    /// Ends a call, and gives its result. If the command `has_exited` by itself, there is nothing to end.
    pub(crate) async fn cancel(&self, running: RunningCall, has_exited: bool) -> Result<ToolResult> {
        let mcp_result = self.factory.extensions.calls.end(&running.effect.id);
        let tools = match self.tools_for_output(&running).await {
            Ok(tools) => tools,
            Err(error) => {
                // Without the tools its output cannot be masked, so none is shown. The command is ended all the same.
                if let Ok(executor) = self.factory.snapshot.executor(&running.environment) {
                    drop(executor.cancel(&running.effect).await);
                }
                return Err(error);
            }
        };
        let output = if has_exited {
            tools.result_of(&running.effect).await
        } else if running.is_in_executor() {
            tools.cancel(&running.effect).await
        } else if let Some(mcp_result) = mcp_result {
            tools.mcp_output(mcp_result).await
        } else {
            let text = "[Interrupted. The server was told to stop, and may have acted already.]";
            return Ok(ToolResult::new(ToolOutcome::Interrupted, text));
        };
        Ok(to_result(output))
    }

    /// Tools that only read a result. They need no probe of the workspace, which may be gone.
    async fn tools_for_output(&self, running: &RunningCall) -> Result<Tools> {
        let workspace = self.factory.workspace(&running.environment).await?;
        let extension_set = self.factory.extension_set(None).await;
        self.factory.tools(workspace, WorkspaceAccess::default(), &extension_set).await
    }
}
