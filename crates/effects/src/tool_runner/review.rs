//! Putting a call to the policy and the hooks, which say whether it runs, asks a person or is refused.
//!
//! A call is native if Drover runs it. It is external if an external agent runs it, or the client that has declared the
//! tool (`CALLER`). A call has a `requested_action` if an external agent asks for permission to run it.

use std::sync::Arc;

use drover_config::AgentKind;
use drover_extensions::{ClaudeCodeUse, ExtensionSet};
use drover_protocol::{CALLER, Finding};
use drover_requests::{Error, Result};
use drover_session::{Call, HookRemarks, Report, Review};
use drover_tools::{ExternalCall, Question, Reviewed, Tools, jobs_with_id_prefix};
use serde_json::{Value, json};

use super::{ToolCache, ToolRunner, check_schema, to_result};
use crate::{agents::external_settings, schema::validator};

/// A review, with its reasons and what the hooks have said.
struct Judgement {
    review: Review,
    findings: Vec<Finding>,
    remarks: HookRemarks,
    /// Whether a hook wants a person to decide, whatever the mode.
    hook_objects: bool,
}

/// The fields of `tool.started`, in case the call may run.
struct Start {
    input: Value,
    /// The incarnation of whatever will run it.
    executor: String,
    environment: String,
}

impl ToolRunner {
    /// Reviews a call. `offered` names the tools that the model was given. If the call must ask and the session has a
    /// pre-reviewer (`screen`), it is judged again in the parent's mode.
    pub(crate) async fn review(mut self, mut call: Call, offered: Vec<String>) -> Result<Report> {
        self.widen_mode_for(&call);
        let Judgement { mut review, findings, remarks, hook_objects } = self.judge(&call, &offered).await?;
        // A reviewer may allow a child's call only if the parent could have made it unasked.
        if let Review::Ask { parent_could, .. } = &mut review
            && !hook_objects
            && self.factory.session_settings.lineage.screen.is_some()
            && let Some(parent_mode) = self.factory.session_settings.lineage.max_mode
        {
            // `self.max_mode` is the widest mode that the turn's messages allow.
            self.factory.session_settings.mode = parent_mode.min(self.max_mode.unwrap_or(parent_mode));
            // The call must not run with the tools that are made for the parent's mode.
            self.cache = ToolCache::default();
            self.runs_hooks = false;
            if let Some(changed) = &remarks.changed {
                call.changed_input = Some(changed.input.clone());
                call.requested_action.clone_from(&changed.requested_action);
            }
            *parent_could = matches!(self.judge(&call, &offered).await?.review, Review::Run { .. });
        }
        Ok(Report::Reviewed { call: call.call.id, review, findings, remarks })
    }

    async fn judge(&self, call: &Call, offered: &[String]) -> Result<Judgement> {
        // Drover makes such a call itself, to start the session of a check or a pre-review. No policy applies.
        if call.starts_reviewer() {
            let review = Review::Run {
                input: json!({}),
                executor: self.incarnation.clone(),
                environment: self.factory.session_settings.environment.clone(),
                sandboxed: false,
            };
            return Ok(Judgement {
                review,
                findings: Vec::new(),
                remarks: HookRemarks::default(),
                hook_objects: false,
            });
        }
        let is_callers_tool = self.factory.session_settings.tools.iter().any(|tool| tool.name == call.call.name);
        if call.requested_action.is_some() || is_callers_tool {
            return self.judge_external(call).await;
        }
        self.judge_native(call, offered).await
    }

    /// Claude Code's hooks are off, so a subagent of its own would lack those of its role. Drover's child has them.
    async fn refuse_unguarded_subagent(&self, extension_set: &ExtensionSet, input: &Value) -> Result<()> {
        if self.factory.claude_code_use() == ClaudeCodeUse::AgentWithUsersPlugins
            && let Some(name) = input["role"].as_str()
            && extension_set.find_role(name).await?.is_some_and(|role| role.hooks.is_some())
        {
            return Err(Error::internal(format!(
                "The role {name} has hooks, which your own subagent would not run. Start it with Drover's tool spawn."
            )));
        }
        Ok(())
    }

    fn for_review(&self, tools: Tools) -> Tools {
        if self.runs_hooks { tools } else { tools.without_hooks() }
    }

    /// Judges a call that Drover will run.
    async fn judge_native(&self, call: &Call, offered: &[String]) -> Result<Judgement> {
        let parsed = self.parse(call, offered)?;
        let job = parsed.job().and_then(|id| jobs_with_id_prefix(&self.factory.jobs, id).pop());
        let named = job.map(|job| job.environment.as_str()).or(parsed.environment());
        let environment = named.unwrap_or(&self.factory.session_settings.environment).to_owned();
        let workspace = self.factory.workspace(&environment).await?;
        let executor = if parsed.runs_in_server() {
            self.incarnation.clone()
        } else {
            workspace.executor.incarnation().await.map_err(|error| workspace.executor_error(error))?
        };
        let make_tools = async || self.factory.tools_at(workspace).await.map(|tools| Arc::new(self.for_review(tools)));
        // `of_decision` holds the main environment's tools for all the reviews that one decision has started.
        let tools = if environment == self.factory.session_settings.environment {
            self.cache.of_decision.get_or_try_init(make_tools).await?.clone()
        } else {
            make_tools().await?
        };
        let reviewed = tools.review(&call.call.id, &parsed, call.approved).await;
        // The run reuses these tools, unless there are hooks: one may take long and change the workspace meanwhile.
        if matches!(reviewed.review, drover_tools::Review::Run { .. }) && !tools.has_hooks() {
            self.cache.by_call.lock().insert(call.call.id.clone(), tools);
        }
        Judgement::new(reviewed, Start { input: parsed.input(), executor, environment })
    }

    /// Whether the session's agent gives its tools' results to its model with no chance for Drover to mask them. That
    /// is an ACP agent under its own login.
    fn has_unmasked_results(&self) -> Result<bool> {
        let session = &self.factory.session_settings;
        let agent = external_settings(&self.factory.snapshot.settings, &session.agent)?;
        Ok(session.model.is_none() && agent.is_some_and(|agent| agent.kind == AgentKind::Acp))
    }

    /// Judges a call that an external agent or the session's caller will run.
    async fn judge_external(&self, whole: &Call) -> Result<Judgement> {
        let Call { call, requested_action, approved, .. } = whole;
        let invalid = |why: &dyn std::fmt::Display| Error::internal(format!("Invalid arguments: {why}."));
        let input = match whole.arguments().trim() {
            "" => json!({}),
            arguments => serde_json::from_str(arguments).map_err(|error| invalid(&error))?,
        };
        let workspace = self.factory.main_workspace().await?;
        let is_agents_call = requested_action.is_some();
        let declared = self.factory.session_settings.tools.iter().find(|tool| tool.name == call.name);
        let check = |input: &Value| match declared {
            Some(tool) if !is_agents_call => {
                validator(&tool.parameters).map_err(Error::Internal)?.validate(input).map_err(|error| invalid(&error))
            }
            _ => Ok(()),
        };
        check(&input)?;
        let process = if is_agents_call { self.process.as_ref() } else { None };
        let mut info = self.factory.probe(&workspace).await?;
        // What counts is the sandbox that the process has, whatever the machine could give.
        info.access.policy_context.has_sandbox = process.is_some_and(|process| process.sandboxed);
        // The agent opens its files itself, and may find the machine's own `/tmp` there.
        // With no `private_home`, the policy assumes neither a private home nor a private `/tmp`.
        info.access.policy_context.private_home = None;
        let extension_set = self.factory.extension_set(Some(&info)).await;
        if is_agents_call && call.name == "spawn" {
            self.refuse_unguarded_subagent(&extension_set, &input).await?;
        }
        let tools = self.for_review(self.factory.tools(workspace, info.access, &extension_set).await?);
        let asked = ExternalCall {
            name: call.name.clone(),
            input: input.clone(),
            request: requested_action.clone(),
            // The caller takes the arguments from `tool.started`.
            takes_changes: self.agent_takes_changes || !is_agents_call,
        };
        let mut reviewed = tools.review_external(&call.id, asked, *approved).await;
        if let Some(changed) = &reviewed.changed {
            check(&changed.input)?;
        }
        let request = requested_action.as_ref();
        let agent = external_settings(&self.factory.snapshot.settings, &self.factory.session_settings.agent)?;
        if call.name == "read" && agent.is_some_and(|agent| agent.is_opencode()) {
            tools.guard_attached_files(request, &mut reviewed).await;
        }
        if self.has_unmasked_results()? {
            tools.mask_in_agents_place(&call.id, &call.name, &input, request, &mut reviewed).await;
        }
        let executor = process.map_or(CALLER, |process| &process.executor).to_owned();
        Judgement::new(
            reviewed,
            Start { input, executor, environment: self.factory.session_settings.environment.clone() },
        )
    }
}

impl Judgement {
    fn new(Reviewed { review, findings, hooks, changed }: Reviewed, start: Start) -> Result<Self> {
        let Start { input, executor, environment } = start;
        let input = changed.as_ref().map_or(input, |changed| changed.input.clone());
        let hook_objects = !hooks.asks.is_empty() || !hooks.failures.is_empty();
        let review = match review {
            drover_tools::Review::Run { sandboxed } => Review::Run { input, executor, environment, sandboxed },
            drover_tools::Review::Ask(question) => {
                let Question { request, expected_hash, grants, mode } = *question;
                Review::Ask {
                    request: check_schema(request)?,
                    approval_subject: expected_hash,
                    grants,
                    mode,
                    parent_could: false,
                }
            }
            drover_tools::Review::Finish(output) => Review::Finish(to_result(output)),
        };
        let context = (!hooks.context.is_empty()).then(|| hooks.context.join("\n"));
        Ok(Self {
            review,
            findings,
            remarks: HookRemarks { context, changed: changed.map(Box::new), warnings: hooks.warnings },
            hook_objects,
        })
    }
}
