//! Reviews, runs and cancels tool calls. A review puts a call to the policy and the hooks.
//!
//! A call has a `call_origin` if Drover has made it and no model has, as for a workflow's step.

mod review;
mod run;

use std::{collections::HashMap, sync::Arc};

use drover_protocol::{AgentAttached, CallId, CallOrigin, Mode, Request, SERVER};
use drover_requests::{Error, Result};
use drover_session::{Call, ToolResult};
use drover_tools::{Output, Tools};

use crate::{schema::validator, tool_factory::ToolFactory};

/// The tools with which a workflow's run starts its children. No `allowed_tools` takes them away.
const WORKFLOW_TOOLS: [&str; 3] = ["spawn", "workflow", "child"];

/// Reviews one call, runs it or cancels it.
pub(crate) struct ToolRunner {
    pub factory: ToolFactory,
    pub cache: ToolCache,
    /// The incarnation of this server process. A call to an MCP server records it, as a command records its executor's.
    pub incarnation: String,
    /// The latest turn's number.
    pub turn: u32,
    /// The widest mode that the turn's messages allow.
    pub max_mode: Option<Mode>,
    /// The external agent's process.
    pub process: Option<AgentAttached>,
    /// The files of instructions that earlier calls have brought in.
    pub instructions: Arc<drover_session::LoadedInstructions>,
    /// Whether that agent can be told to run the call under review with other arguments.
    pub agent_takes_changes: bool,
    /// False while a call is judged a second time, so that no hook runs twice.
    pub runs_hooks: bool,
}

/// Tools that have been made already. Each use saves a probe of the workspace.
#[derive(Clone, Default)]
pub(crate) struct ToolCache {
    /// The tools that a call was reviewed with, kept so that it runs with the same.
    by_call: Arc<parking_lot::Mutex<HashMap<CallId, Arc<Tools>>>>,
    /// The tools of the session's main environment, shared by all the reviews that one decision of the state machine
    /// has started.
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

/// The environment and the executor of a call that has started.
#[derive(Clone)]
pub(crate) struct RunningCall {
    pub environment: String,
    /// The call, as its executor knows it.
    pub effect: drover_exec::Effect,
}

impl RunningCall {
    pub fn new(call: &CallId, environment: &str, executor: &str) -> Self {
        Self {
            environment: environment.to_owned(),
            effect: drover_exec::Effect { id: call.to_string(), incarnation: executor.to_owned() },
        }
    }

    /// False for a call that runs in the server, as one to an MCP server does.
    pub fn is_in_executor(&self) -> bool {
        // `SERVER` is the prefix of a server process's incarnation.
        !self.effect.incarnation.starts_with(SERVER)
    }
}

impl ToolRunner {
    /// Lets a worktree's `setup` or `teardown` write to the worktree, even if the agent may only read or plan.
    fn widen_mode_for(&mut self, call: &Call) {
        let mode = &mut self.factory.session_settings.mode;
        if matches!(call.call_origin, Some(CallOrigin::Setup | CallOrigin::Teardown)) && *mode < Mode::Ask {
            *mode = Mode::Ask;
            // No other call may get the tools that are made for this mode.
            self.cache = ToolCache::default();
        }
    }

    /// Reads a call's arguments. A model may call only the tools that are `offered`.
    fn parse(&self, call: &Call, offered: &[String]) -> Result<drover_tools::Call> {
        let name = call.call.name.as_str();
        let arguments = &call.arguments();
        let environments = self.factory.session_settings.environment_ids();
        let parsed = match &call.call_origin {
            // A workflow is no way around what its run may not use.
            Some(CallOrigin::Step { .. }) if !WORKFLOW_TOOLS.contains(&name) && !self.factory.allows(name) => {
                Err(format!("The session does not allow the tool {name}."))
            }
            // Nor is a skill.
            Some(CallOrigin::Expansion) if !self.factory.allows(name) => {
                Err(format!("The session does not allow the tool {name}."))
            }
            // Drover's own calls may have arguments that no model is offered.
            Some(_) => drover_tools::Call::parse_internal(name, arguments, &environments),
            None => drover_tools::Call::parse(name, arguments, offered, &environments),
        };
        parsed.map_err(Error::Internal)
    }
}

/// Fails if a request to a person, such as a form, has a JSON Schema that no answer could be checked against.
fn check_schema(request: Request) -> Result<Request> {
    if let Some(schema) = &request.response_schema {
        validator(schema).map_err(Error::Internal)?;
    }
    Ok(request)
}

fn to_result(Output { outcome, text, attachments, files, exit_code, stops_turn }: Output) -> ToolResult {
    let mut files = files.into_iter();
    let file = files.next();
    ToolResult {
        attachments,
        file,
        more_files: files.collect(),
        exit_code,
        stops_turn,
        ..ToolResult::new(outcome, text)
    }
}
