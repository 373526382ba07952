//! A tool call's way from the model's words, past the policy, to the executor and back.

use std::{collections::HashMap, sync::Arc};

use drover_exec::Effect;
use drover_protocol::{AgentAttached, CALLER, CallId, DeltaKind, Finding, Mode, Request, SERVER, ToolOutcome};
use drover_requests::{Error, Result};
use drover_session::{Act, Call, Job, Remarks, Report, Review, ToolResult};
use drover_tools::{
    JobChange, McpResume, Notes, Output, Permit, Question, Reviewed, Run, RunResult, Tools, WorkspaceAccess,
};

use crate::{deltas::DeltaWriter, schema::validator, spawner::Spawner, tool_factory::ToolFactory};

/// Tools that have been made already. Each use saves a probe of the workspace.
#[derive(Clone, Default)]
pub(crate) struct ToolCache {
    /// Those that have just let a call through, and that it then runs with.
    by_call: Arc<parking_lot::Mutex<HashMap<CallId, Arc<Tools>>>>,
    /// Those of the session's own environment, for all the calls that one decision has put up for review.
    of_decision: Arc<tokio::sync::OnceCell<Arc<Tools>>>,
}

impl ToolCache {
    pub fn end_decision(&mut self) {
        self.of_decision = Arc::default();
    }

    pub fn end_call(&self, call: &CallId) {
        self.by_call.lock().remove(call);
    }
}

pub(crate) struct ToolRunner {
    pub factory: ToolFactory,
    pub cache: ToolCache,
    /// This server process, which holds the calls to MCP servers as an executor holds commands.
    pub incarnation: String,
    /// The latest turn's number.
    pub turn: u32,
    /// The widest mode that the turn's messages allow.
    pub max_mode: Option<Mode>,
    /// The external agent's process.
    pub process: Option<AgentAttached>,
}

/// A call that the log shows running.
#[derive(Clone)]
pub(crate) struct Held {
    pub environment: String,
    pub effect: Effect,
}

impl Held {
    pub fn new(call: &CallId, environment: &str, executor: &str) -> Self {
        Self {
            environment: environment.to_owned(),
            effect: Effect { id: call.to_string(), incarnation: executor.to_owned() },
        }
    }
    pub fn is_in_executor(&self) -> bool {
        !self.effect.incarnation.starts_with(SERVER)
    }
}

impl ToolRunner {
    fn parse(&self, call: &Call, offered: &[String]) -> Result<drover_tools::Call> {
        let (name, arguments, environments) =
            (&call.call.name, &call.call.arguments, self.factory.own.environment_ids());
        match &call.duty {
            // A workflow is no way around what its run may not use.
            Some(drover_protocol::Duty::Step { .. })
                if !["spawn", "workflow", "child"].contains(&&**name) && !self.factory.allows(name) =>
            {
                Err(format!("The session does not allow the tool {name}."))
            }
            Some(_) => drover_tools::Call::parse_internal(name, arguments, &environments),
            None => drover_tools::Call::parse(name, arguments, offered, &environments),
        }
        .map_err(Error::Internal)
    }

    pub(crate) async fn review(mut self, call: Call, offered: Vec<String>) -> Result<Report> {
        let mut reviewed = self.judge(&call, &offered).await?;
        if let (Review::Ask { parent_could, .. }, Some(_), Some(ceiling)) =
            (&mut reviewed.0, &self.factory.own.lineage.screen, self.factory.own.lineage.ceiling)
        {
            self.factory.own.mode = ceiling.min(self.max_mode.unwrap_or(ceiling));
            // What the parent could do is no ground for the call to run on.
            self.cache = ToolCache::default();
            *parent_could = matches!(self.judge(&call, &offered).await?.0, Review::Run { .. });
        }
        let (review, findings, remarks) = reviewed;
        Ok(Report::Reviewed { call: call.call.id, review, findings, remarks })
    }

    async fn judge(&self, call: &Call, offered: &[String]) -> Result<(Review, Vec<Finding>, Remarks)> {
        if call.is_reviewers() {
            let (executor, environment) = (self.incarnation.clone(), self.factory.own.environment.clone());
            return Ok((
                Review::Run { input: serde_json::json!({}), executor, environment, sandboxed: false },
                Vec::new(),
                Remarks::default(),
            ));
        }
        if call.wish.is_some() || self.factory.own.tools.iter().any(|tool| tool.name == call.call.name) {
            return self.review_anothers(call.clone()).await;
        }
        let parsed = self.parse(call, offered)?;
        let job = parsed.job().and_then(|id| self.factory.jobs.iter().find(|job| job.call_id.as_str() == id));
        let process = job.map(|job| &*job.environment);
        let environment = process.or(parsed.environment()).unwrap_or(&self.factory.own.environment).to_owned();
        let workspace = self.factory.workspace(&environment).await?;
        let executor = match parsed.runs_in_server() {
            true => self.incarnation.clone(),
            false => workspace.executor.incarnation().await.map_err(|error| workspace.failure(error))?,
        };
        let make = async || self.factory.tools_at(workspace).await.map(Arc::new);
        let tools = match environment == self.factory.own.environment {
            true => self.cache.of_decision.get_or_try_init(make).await?.clone(),
            false => make().await?,
        };
        let judgement = tools.review(&call.call.id, &parsed, call.approved).await;
        // A hook may take an hour, and change anything meanwhile.
        if matches!(judgement.review, drover_tools::Review::Run { .. }) && !tools.has_hooks() {
            self.cache.by_call.lock().insert(call.call.id.clone(), tools);
        }
        reviewed(judgement, parsed.input(), executor, environment)
    }

    /// A call that an outside agent or the session's caller will run.
    async fn review_anothers(
        &self,
        Call { call, wish, approved, .. }: Call,
    ) -> Result<(Review, Vec<Finding>, Remarks)> {
        let invalid = |why: &dyn std::fmt::Display| Error::internal(format!("Invalid arguments: {why}."));
        let arguments = Some(call.arguments.trim()).filter(|text| !text.is_empty()).unwrap_or("{}");
        let input = serde_json::from_str(arguments).map_err(|error| invalid(&error))?;
        let (workspace, process) = (
            self.factory.workspace(&self.factory.own.environment).await?,
            self.process.as_ref().filter(|_| wish.is_some()),
        );
        if let Some(tool) = self.factory.own.tools.iter().find(|tool| tool.name == call.name && wish.is_none()) {
            validator(&tool.parameters).map_err(Error::Internal)?.validate(&input).map_err(|error| invalid(&error))?;
        }
        let mut info = self.factory.probe(&workspace).await?;
        // What counts is the sandbox that the process has, whatever the machine could give.
        info.ground.bounds.has_sandbox = process.is_some_and(|process| process.sandboxed);
        let extension_set = self.factory.extension_set(Some(&info)).await;
        let review = self
            .factory
            .tools(workspace, info.ground, &extension_set)
            .await?
            .review_external(&call.id, &call.name, &input, wish.as_ref(), approved)
            .await;
        reviewed(
            review,
            input,
            process.map_or(CALLER, |process| &process.executor).to_owned(),
            self.factory.own.environment.clone(),
        )
    }

    /// After a restart the call may be running there, so it is waited for however long the link is down.
    async fn tools_for(&self, held: &Held) -> Result<Tools> {
        loop {
            let workspace = self.factory.workspace(&held.environment).await?;
            let executor = workspace.executor.clone();
            if held.is_in_executor() {
                executor.reach(&held.effect).await.map_err(|error| workspace.failure(error))?;
            }
            match self.factory.tools_at(workspace).await {
                Err(Error::Unreachable(_))
                    if held.is_in_executor() && executor.status() != drover_exec::Status::Ready => {}
                tools => return tools,
            }
        }
    }

    pub(crate) async fn run(
        self,
        spawner: Spawner,
        call: Call,
        held: Held,
        sandboxed: bool,
        deltas: DeltaWriter,
    ) -> Result<Report> {
        let (parsed, id) = (self.parse(&call, std::slice::from_ref(&call.call.name))?, call.call.id);
        let judged = self.cache.by_call.lock().remove(&id);
        let tools = match judged {
            Some(tools) => tools,
            None => Arc::new(self.tools_for(&held).await?),
        };
        let permit = Permit { approved: call.approved, expected_hash: call.expected_hash.clone(), sandboxed };
        let live = |offset, text: &str| deltas.write(DeltaKind::Output, offset, text);
        let mcp = McpResume {
            calls: &self.factory.extensions.calls,
            started_here: held.effect.incarnation == self.incarnation,
            answers: &call.answers,
        };
        let is_announced = tools.is_mcp_change(&parsed).await;
        if is_announced {
            tools
                .announce(id.as_str(), Some(self.turn))
                .await
                .map_err(|error| Error::of_executor(&held.environment, error))?;
        }
        let ran = tools.run(&parsed, &Run { effect: &held.effect, permit: &permit, live: &live, mcp }).await;
        if is_announced {
            // If this is lost, it ends with the turn.
            drop(tools.announce(id.as_str(), None).await);
        }
        let (output, job_change) = match ran {
            RunResult::Output(output) => (output, None),
            RunResult::Job(output, change) => (output, Some(change)),
            RunResult::Question(request) => return Ok(Report::Paused { call: id, request: answerable(request)? }),
            RunResult::Work(work) => return Ok(spawner.hand_on(id, work).await),
        };
        let (mut output, mut warnings) = match call.duty {
            Some(_) => (output, Vec::new()),
            None => tools.after_call(&id, &parsed, output).await,
        };
        let may_have_changed = is_announced || parsed.may_change_files();
        if may_have_changed || output.outcome == ToolOutcome::Error {
            let notes = tools.notes().await;
            output.text += &notes.for_model();
            warnings.extend(notes.into_warnings());
        }
        let act = match job_change {
            Some(JobChange::Started { command, service }) => Act::Detach { command, service, result: result(output) },
            Some(JobChange::Ended(job)) => Act::JobEnded { job, result: result(output) },
            None => return Ok(Report::Ran { call: id, result: result(output), warnings }),
        };
        Ok(Report::Acted { call: id, act, warnings })
    }

    /// The last output of a command in the background, as the hooks have left it.
    pub(crate) async fn collect(self, held: Held, detached: Job) -> Result<ToolResult> {
        let mut ended = self.cancel(held.clone(), detached.has_exited).await?;
        if ended.outcome != ToolOutcome::Ok {
            if let Ok(masker) = self.factory.masker().await
                && let Ok(executor) = self.factory.snapshot.executor(&held.environment)
            {
                ended.output += &Notes::take(executor, &self.factory.session, &masker).await.for_model();
            }
            return Ok(ended);
        }
        let tools = self.factory.tools_at(self.factory.workspace(&held.environment).await?).await?;
        let output = Output { outcome: ended.outcome, text: ended.output, attachments: ended.attachments, file: None };
        let command = detached.command;
        let (output, warnings) = tools.after_job(&command.call_id, &command.command, output).await;
        Ok(noting(output, &warnings))
    }

    /// Of one that has exited, it only fetches the result.
    pub(crate) async fn cancel(&self, held: Held, has_exited: bool) -> Result<ToolResult> {
        let ended = self.factory.extensions.calls.end(&held.effect.id);
        let tools = async {
            self.factory
                .tools(
                    self.factory.workspace(&held.environment).await?,
                    WorkspaceAccess::default(),
                    &self.factory.extension_set(None).await,
                )
                .await
        };
        Ok(match (tools.await, ended) {
            (Ok(tools), _) if has_exited => result(tools.result_of(&held.effect).await),
            (Ok(tools), _) if held.is_in_executor() => result(tools.cancel(&held.effect).await),
            (Ok(tools), Some(ended)) => result(tools.mcp_output(ended).await),
            (Ok(_), None) => ToolResult::new(
                ToolOutcome::Interrupted,
                "[Interrupted. The server was told to stop, and may have acted already.]",
            ),
            (Err(error), _) => {
                // Its output cannot be masked, and so not shown; but it can be ended.
                if let Ok(executor) = self.factory.snapshot.executor(&held.environment) {
                    drop(executor.cancel(&held.effect).await);
                }
                return Err(error);
            }
        })
    }
}

fn reviewed(
    Reviewed { review, findings, hooks: said }: Reviewed,
    input: serde_json::Value,
    executor: String,
    environment: String,
) -> Result<(Review, Vec<Finding>, Remarks)> {
    let review = match review {
        drover_tools::Review::Run { sandboxed } => Review::Run { input, executor, environment, sandboxed },
        drover_tools::Review::Ask(question) => {
            let Question { request, expected_hash, grants, mode } = *question;
            Review::Ask { request: answerable(request)?, expected_hash, grants, mode, parent_could: false }
        }
        drover_tools::Review::Finish(output) => Review::Finish(result(output)),
    };
    let context = (!said.context.is_empty()).then(|| said.context.join("\n"));
    Ok((review, findings, Remarks { context, warnings: said.warnings }))
}

fn answerable(request: Request) -> Result<Request> {
    request.response_schema.as_ref().map(validator).transpose().map_err(Error::Internal)?;
    Ok(request)
}

/// The result of a command in the background has no place for the hooks' warnings, so they are logged.
fn noting(output: Output, warnings: &[String]) -> ToolResult {
    for warning in warnings {
        tracing::warn!("{warning}");
    }
    result(output)
}

fn result(Output { outcome, text, attachments, file }: Output) -> ToolResult {
    ToolResult { outcome, output: text, attachments, file }
}
