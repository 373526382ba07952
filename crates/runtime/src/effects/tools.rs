//! A tool call's way from the model's words, past the policy, to the executor and back.

use std::{collections::HashMap, sync::Arc};

use drover_config::{LOCAL, Moment, Placement};
use drover_exec::Effect;
use drover_protocol::{CALLER, CallId, DeltaKind, Finding, Mode, Request, SERVER, ToolOutcome};
use drover_session::{Act, Call, Detached, Input, Remarks, Review, ToolResult};
use drover_store::Memo;
use drover_tools::{Aftermath, Ground, Leg, Output, Permit, Question, Said, Setup, Tools};

use super::Scene;
use crate::{
    Error, Result,
    actors::Pen,
    answers,
    blobs::Shelf,
    claude_permissions::Entry,
    extensions::Kit,
    site::{Site, Surveyed},
};

/// The scope of the memos that hold the rules of Claude Code which a session has seen.
const CLAUDE_RULES: &str = "claude-rules";

/// What opencode runs from a repository.
const OPENCODE_FILES: [&str; 6] = [
    ".opencode/plugin",
    ".opencode/plugins",
    ".opencode/opencode.json",
    ".opencode/opencode.jsonc",
    "opencode.json",
    "opencode.jsonc",
];

/// The tools that have just let a call through. It runs with them, which saves a second survey.
pub(super) type Judged = Arc<parking_lot::Mutex<HashMap<CallId, Arc<Tools>>>>;

/// The tools of the session's own environment, made once for all the calls that one decision has put up for review.
pub(super) type Bench = Arc<tokio::sync::OnceCell<Arc<Tools>>>;

/// A call that the log shows running.
#[derive(Clone)]
pub(super) struct Held {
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

impl Scene {
    pub(crate) async fn site(&self, environment: &str) -> Result<Site> {
        self.around.sites.of(&self.snapshot, &self.session, &self.own, environment).await
    }

    /// A rule of Claude Code's that a session has seen holds for good in it and its children. Where no sandbox guards the
    /// file, an agent could otherwise lift the rule by changing that.
    pub(crate) async fn survey(&self, site: &Site) -> Result<Surveyed> {
        let (store, root) =
            (&self.around.store, self.own.lineage.ancestors.first().map_or(&self.session, |root| &root.id).clone());
        let key = format!("{root} {}", site.environment);
        let remembered: Vec<Entry> = store.memo(CLAUDE_RULES, &key).await?.unwrap_or_default();
        let mut surveyed =
            site.survey_remembering(&store.policy().await?, self.own.mode, &self.rules, &remembered).await?;
        surveyed.ground.bounds.lacks_checkpoint = self.lacks_checkpoint;
        let mut new = surveyed.claude_entries.clone();
        new.retain(|entry| entry.is_well_formed() && !remembered.iter().any(|known| known.says_the_same(entry)));
        if !new.is_empty() {
            let memo_key = key.clone();
            let extend = move |known: Option<Vec<Entry>>, _| {
                let all = [known.unwrap_or_default(), new].concat();
                (Some(Memo::new(CLAUDE_RULES, &memo_key, all).of_session(&root)), ())
            };
            store.revise(CLAUDE_RULES, &key, extend).await?;
        }
        Ok(surveyed)
    }

    pub(crate) async fn kit(&self, place: Option<&Surveyed>) -> Arc<Kit> {
        self.around.extensions.kit(self.snapshot.clone(), place, self.known.clone()).await
    }

    pub(crate) async fn tools_at(&self, site: Site) -> Result<Tools> {
        let surveyed = self.survey(&site).await?;
        let kit = self.kit(Some(&surveyed)).await;
        self.tools(site, surveyed.ground, &kit).await
    }

    /// They can mask and bound an output, and need no survey for that.
    pub(crate) async fn masking_tools(&self) -> Result<Tools> {
        self.tools(self.site(&self.own.environment).await?, Ground::default(), &self.kit(None).await).await
    }

    pub(crate) async fn secrets(&self, site: &Site) -> Result<drover_tools::Secrets> {
        let mut secrets = self.around.sites.secrets(&self.settings, site, &self.secrets).await?;
        secrets.keys.extend(self.process.iter().map(|process| self.run_token(&process.process)));
        Ok(secrets)
    }

    /// The user's own hooks, and the ACP agents that trust the project, run files of the workspace with no sandbox.
    pub(crate) async fn guard_what_runs_outside(&self, site: &Site, ground: &mut Ground, kit: &Kit) -> Result<()> {
        if ground.bounds.workspace.is_empty() {
            return Ok(());
        }
        if self.settings.agents().values().any(|agent| !agent.trusted.is_empty()) {
            ground.bounds.guarded.extend(OPENCODE_FILES.map(|name| ground.root.join(name)));
        }
        let own =
            kit.hooks.iter().filter(|hook| hook.source.placement == Placement::Server && site.environment == LOCAL);
        site.guard_scripts(ground, own.filter_map(|hook| Some(hook.program.as_ref().ok()?.to_string())).collect()).await
    }

    pub(super) async fn tools(&self, site: Site, mut ground: Ground, kit: &Arc<Kit>) -> Result<Tools> {
        if self.is_early && kit.hooks.iter().any(|hook| hook.moment == Moment::PreToolUse) {
            return Err(Error::internal("a hook must wait for the commit"));
        }
        self.guard_what_runs_outside(&site, &mut ground, kit).await?;
        let (around, secrets) = (&self.around, self.secrets(&site).await?);
        let shelf = Arc::new(Shelf { store: around.store.clone(), session: self.session.clone() });
        Ok(Tools::new(Setup {
            executor: site.executor,
            elsewhere: Some(site.environment).filter(|id| id != LOCAL),
            session: self.session.clone(),
            ancestors: self.own.lineage.ancestors.iter().map(|ancestor| ancestor.id.clone()).collect(),
            ground,
            working_mode: if self.settings.mode == Mode::Ask { Mode::Ask } else { Mode::Auto },
            variables: site.variables,
            secrets,
            blobs: shelf.clone(),
            log: shelf,
            cluster: around.environments.clone(),
            extras: kit.extras(
                self.own.allowed_tools.clone(),
                self.own.lineage.withheld.clone(),
                self.family.commands.iter().map(|known| known.command.clone()).collect(),
            ),
        }))
    }

    fn parse(&self, call: &Call, offered: &[String]) -> Result<drover_tools::Call> {
        let (name, arguments, environments) = (&call.call.name, &call.call.arguments, self.own.environment_ids());
        match &call.duty {
            // A workflow is no way around what its run may not use.
            Some(drover_protocol::Duty::Step { .. })
                if !["spawn", "workflow", "child"].contains(&&**name) && !self.allows(name) =>
            {
                Err(format!("The session does not allow the tool {name}."))
            }
            Some(_) => drover_tools::Call::own(name, arguments, &environments),
            None => drover_tools::Call::parse(name, arguments, offered, &environments),
        }
        .map_err(Error::Internal)
    }

    pub(super) async fn review(mut self, call: Call, offered: Vec<String>) -> Result<Input> {
        let mut reviewed = self.judge(&call, &offered).await?;
        if let (Review::Ask { parent_could, .. }, Some(_), Some(ceiling)) =
            (&mut reviewed.0, &self.own.lineage.screen, self.own.lineage.ceiling)
        {
            self.own.mode = ceiling.min(self.terms.ceiling.unwrap_or(ceiling));
            // What the parent could do is no ground for the call to run on.
            (self.judged, self.bench) = Default::default();
            *parent_could = matches!(self.judge(&call, &offered).await?.0, Review::Run { .. });
        }
        let (review, findings, remarks) = reviewed;
        Ok(Input::Reviewed { call: call.call.id, review, findings, remarks })
    }

    async fn judge(&self, call: &Call, offered: &[String]) -> Result<(Review, Vec<Finding>, Remarks)> {
        if call.is_reviewers() {
            let (executor, environment) = (self.around.incarnation.clone(), self.own.environment.clone());
            return Ok((
                Review::Run { input: serde_json::json!({}), executor, environment, sandboxed: false },
                Vec::new(),
                Remarks::default(),
            ));
        }
        if call.wish.is_some() || self.own.tools.iter().any(|tool| tool.name == call.call.name) {
            return self.review_anothers(call.clone()).await;
        }
        let parsed = self.parse(call, offered)?;
        let process =
            parsed.process().and_then(|id| self.family.command(&id.into())).map(|known| &*known.command.environment);
        let environment = process.or(parsed.environment()).unwrap_or(&self.own.environment).to_owned();
        if self.is_early && environment != LOCAL {
            return Err(Error::internal("another machine's answer would hold the commit up"));
        }
        let site = self.site(&environment).await?;
        let executor = match parsed.is_mcp() || parsed.work().is_some() {
            true => self.around.incarnation.clone(),
            false => site.executor.incarnation().await.map_err(|error| site.failure(error))?,
        };
        let make = async || self.tools_at(site).await.map(Arc::new);
        let tools = match environment == self.own.environment {
            true => self.bench.get_or_try_init(make).await?.clone(),
            false => make().await?,
        };
        let judgement = tools.review(&call.call.id, &parsed, call.approved).await;
        // A hook may take an hour, and change anything meanwhile.
        if matches!(judgement.0, drover_tools::Review::Run { .. }) && !tools.has_hooks() {
            self.judged.lock().insert(call.call.id.clone(), tools);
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
        let (site, process) =
            (self.site(&self.own.environment).await?, self.process.as_ref().filter(|_| wish.is_some()));
        if let Some(tool) = self.own.tools.iter().find(|tool| tool.name == call.name && wish.is_none()) {
            answers::validator(&tool.parameters)
                .map_err(Error::Internal)?
                .validate(&input)
                .map_err(|error| invalid(&error))?;
        }
        let mut surveyed = self.survey(&site).await?;
        // What counts is the sandbox that the process has, whatever the machine could give.
        surveyed.ground.bounds.has_sandbox = process.is_some_and(|process| process.sandboxed);
        let kit = self.kit(Some(&surveyed)).await;
        let review = self
            .tools(site, surveyed.ground, &kit)
            .await?
            .review_wish(&call.id, &call.name, &input, wish.as_ref(), approved)
            .await;
        reviewed(
            review,
            input,
            process.map_or(CALLER, |process| &process.executor).to_owned(),
            self.own.environment.clone(),
        )
    }

    /// After a restart the call may be running there, so it is waited for however long the link is down.
    async fn tools_for(&self, held: &Held) -> Result<Tools> {
        loop {
            let site = self.site(&held.environment).await?;
            let executor = site.executor.clone();
            if held.is_in_executor() {
                executor.reach(&held.effect).await.map_err(|error| site.failure(error))?;
            }
            match self.tools_at(site).await {
                Err(Error::Unreachable(_))
                    if held.is_in_executor() && executor.status() != drover_exec::Status::Ready => {}
                tools => return tools,
            }
        }
    }

    pub(super) async fn run(self, call: Call, held: Held, sandboxed: bool, pen: Pen) -> Result<Input> {
        let (parsed, id) = (self.parse(&call, std::slice::from_ref(&call.call.name))?, call.call.id);
        if let Some(work) = parsed.work() {
            return Ok(self.hand_on(id, work.clone()).await);
        }
        let judged = self.judged.lock().remove(&id);
        let tools = match judged {
            Some(tools) => tools,
            None => Arc::new(self.tools_for(&held).await?),
        };
        let permit = Permit { approved: call.approved, basis: call.basis.clone(), sandboxed };
        let live = |offset, text: &str| pen.write(DeltaKind::Output, offset, text);
        let leg = Leg {
            calls: &self.around.extensions.calls,
            id: id.as_str(),
            is_ours: held.effect.incarnation == self.around.incarnation,
            answered: call.answers.len(),
            answer: call.answers.last(),
        };
        let is_announced = tools.is_mcp_change(&parsed).await;
        if is_announced {
            tools
                .announce(id.as_str(), Some(self.turn))
                .await
                .map_err(|error| Error::of_executor(&held.environment, error))?;
        }
        let mcp_result = tools.run_mcp(&parsed, leg, &live).await;
        if is_announced {
            // If this is lost, it ends with the turn.
            drop(tools.announce(id.as_str(), None).await);
        }
        let (output, aftermath) = match mcp_result {
            Some(Err(request)) => return Ok(Input::Paused { call: id, request: answerable(request)? }),
            Some(Ok(output)) => (output, None),
            None => tools.run(&parsed, &held.effect, &permit, &live).await,
        };
        let (mut output, mut warnings) = match call.duty {
            Some(_) => (output, Vec::new()),
            None => tools.after(&id, &parsed, output).await,
        };
        let may_have_changed = is_announced || matches!(parsed.name(), "shell" | "process" | "write" | "edit");
        if may_have_changed || output.outcome == ToolOutcome::Error {
            let notes = tools.notes().await;
            output.text += &notes.for_model();
            warnings.extend(notes.into_warnings());
        }
        let act = match aftermath {
            Some(Aftermath::Detached { command, service }) => Act::Detach { command, service, result: result(output) },
            Some(Aftermath::Ended(command)) => Act::Outlive { command, result: result(output) },
            None => return Ok(Input::Ran { call: id, result: result(output), warnings }),
        };
        Ok(Input::Acted { call: id, act, warnings })
    }

    /// The last output of a command in the background, as the hooks have left it.
    pub(super) async fn collect(self, held: Held, detached: Detached) -> Result<ToolResult> {
        let mut ended = self.cancel(held.clone(), detached.has_exited).await?;
        if ended.outcome != ToolOutcome::Ok {
            if let Ok(tools) = self.masking_tools().await {
                ended.output += &tools.notes().await.for_model();
            }
            return Ok(ended);
        }
        let tools = self.tools_at(self.site(&held.environment).await?).await?;
        let output = Output { outcome: ended.outcome, text: ended.output, attachments: ended.attachments, file: None };
        let command = detached.command;
        let (output, warnings) = tools.after_background(&command.call_id, &command.command, output).await;
        Ok(noting(output, &warnings))
    }

    /// Of one that has exited, it only fetches the result.
    pub(super) async fn cancel(&self, held: Held, has_exited: bool) -> Result<ToolResult> {
        let ended = self.around.extensions.calls.end(&held.effect.id);
        let tools =
            async { self.tools(self.site(&held.environment).await?, Ground::default(), &self.kit(None).await).await };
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
                if let Ok(executor) = self.snapshot.executor(&held.environment) {
                    drop(executor.cancel(&held.effect).await);
                }
                return Err(error);
            }
        })
    }
}

fn reviewed(
    (review, findings, said): (drover_tools::Review, Vec<Finding>, Said),
    input: serde_json::Value,
    executor: String,
    environment: String,
) -> Result<(Review, Vec<Finding>, Remarks)> {
    let review = match review {
        drover_tools::Review::Run { sandboxed } => Review::Run { input, executor, environment, sandboxed },
        drover_tools::Review::Ask(question) => {
            let Question { request, basis, grants, mode } = *question;
            Review::Ask { request: answerable(request)?, basis, grants, mode, parent_could: false }
        }
        drover_tools::Review::Finish(output) => Review::Finish(result(output)),
    };
    let context = (!said.context.is_empty()).then(|| said.context.join("\n"));
    Ok((review, findings, Remarks { context, warnings: said.warnings }))
}

fn answerable(request: Request) -> Result<Request> {
    request.response_schema.as_ref().map(answers::validator).transpose().map_err(Error::Internal)?;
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
