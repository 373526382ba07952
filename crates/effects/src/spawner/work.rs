//! Carries out the calls that hand work on. Each may be made again after a crash, and then does nothing twice.
//!
//! A [`Work`] is the parsed arguments of such a call. A [`SessionAction`] is what the state machine is then asked to
//! do, such as start a child. A `workflow` call with `again` tries an earlier run once more. `Report::Held` says that
//! the turn has reached its limit on children, and must ask a person first.

use drover_accounts::CallerEnv;
use drover_protocol::{CallId, Message, MessageId, NewSchedule, NewSession, SessionId, ToolOutcome};
use drover_requests::{Error, Result, Seed, ids::unique_match};
use drover_session::{ChildTask, Report, SessionAction, ToolResult, max_child_mode};
use drover_tools::{ChildArgs, ScheduleArgs, Work, WorkflowArgs};

use super::Spawner;
use crate::{checks, replay, transcript::head_and_tail};

const MAX_TEXT_BYTES: usize = 44 << 10;

/// The result of carrying out a call.
enum Outcome {
    /// The state machine is to do this.
    Act(SessionAction),
    /// The call has ended, with this output.
    Output(String),
}

impl Spawner {
    /// Carries out a call of the tools `spawn`, `workflow`, `child`, `parent`, `plan` or `schedule`, and gives its report.
    pub async fn delegate(&self, call: CallId, work: Work) -> Report {
        if matches!(work, Work::Spawn(_) | Work::Workflow(WorkflowArgs { again: None, .. })) {
            // The limit is checked before the child's worktree is made.
            let settings = &self.factory.snapshot.settings;
            match self.meter.count_child(settings, &self.factory.session, self.allowance.as_ref(), &call).await {
                Ok(None) => {}
                Ok(Some(held)) => return Report::Held(held),
                Err(error) => {
                    let result = ToolResult::new(ToolOutcome::Error, format!("No child was started: {error}"));
                    return Report::Ran { call, result, warnings: Vec::new() };
                }
            }
        }
        let mut warnings = Vec::new();
        let (outcome, output) = match self.carry_out(&call, work, &mut warnings).await {
            Ok(Outcome::Act(act)) => return Report::Acted { call, act, warnings },
            Ok(Outcome::Output(text)) => (ToolOutcome::Ok, text),
            Err(error) => (ToolOutcome::Error, error.to_string()),
        };
        let masked = self.factory.masker().await.map_or_else(|error| error.to_string(), |masker| masker.mask(&output));
        Report::Ran {
            call,
            result: ToolResult::new(outcome, head_and_tail(&masked, MAX_TEXT_BYTES)),
            warnings: Vec::new(),
        }
    }

    async fn carry_out(&self, call: &CallId, work: Work, warnings: &mut Vec<String>) -> Result<Outcome> {
        Ok(match work {
            Work::Expand(expanded) => {
                warnings.extend(expanded.warnings);
                Outcome::Act(SessionAction::Expand(expanded.expansion))
            }
            Work::Spawn(spawn) => Outcome::Act(SessionAction::Delegate {
                waits: !spawn.background,
                task: self.spawn(call, *spawn).await?,
            }),
            Work::Workflow(WorkflowArgs { again: Some(run), .. })
                if let Some(task) = self.retry_run(call, run.clone()).await =>
            {
                Outcome::Act(SessionAction::Delegate { task, waits: true })
            }
            Work::Workflow(WorkflowArgs { name, inputs, background, .. }) => Outcome::Act(SessionAction::Delegate {
                task: self.start_run(call, &name, inputs).await?,
                waits: !background,
            }),
            Work::Tasks(tasks) => Outcome::Act(SessionAction::Plan(tasks)),
            Work::Parent { text } => {
                drover_requests::limits::check_length("the text", &text, MAX_TEXT_BYTES)?;
                Outcome::Act(SessionAction::Tell(text))
            }
            Work::Child(ChildArgs::Cancel { id }) => Outcome::Act(SessionAction::Cancel(self.own_child(&id)?)),
            Work::Child(ChildArgs::Message { id, text, background }) => Outcome::Act(SessionAction::Delegate {
                task: self.message_to_child(call, &id, text).await?,
                waits: !background,
            }),
            Work::Child(ChildArgs::List {}) => Outcome::Output(self.list_children().await?),
            Work::Child(ChildArgs::Diff { id }) => {
                let diff = self.control.diff(&self.own_child(&id)?).await?;
                let warnings: String = diff.warnings.iter().map(|warning| format!("[{warning}.]\n")).collect();
                Outcome::Output(join_or_say_none(vec![warnings + &diff.patch]))
            }
            Work::Child(ChildArgs::Merge { id }) => Outcome::Output(self.close_worktree(&id, true).await?),
            Work::Child(ChildArgs::Discard { id }) => Outcome::Output(self.close_worktree(&id, false).await?),
            Work::Schedule(arguments) => Outcome::Output(self.schedule(call, arguments).await?),
        })
    }

    async fn message_to_child(&self, call: &CallId, id: &str, text: String) -> Result<Box<ChildTask>> {
        checks::message(&drover_protocol::NewMessage::new(&text))?;
        let to = self.own_child(id)?;
        self.factory.store.session(&to).await?.ok_or_else(|| Error::no_session(&to))?;
        if let Some(parents_tools) = self.factory.session_settings.allowed_tools.as_deref() {
            let childs_tools = replay::state(&self.factory.store, &to).await?.settings.allowed_tools;
            let is_parents = |tool: &String| drover_tools::allows(Some(parents_tools), tool);
            if !childs_tools.is_some_and(|tools| tools.iter().all(is_parents)) {
                return Err(Error::internal("That child has tools that this session no longer has. Start another."));
            }
        }
        let mut message = Message::generated(MessageId::from_bits(Seed::of(call.as_str()).0), text);
        message.turn_options.max_mode = Some(max_child_mode(self.factory.session_settings.mode));
        Ok(ChildTask { new_child: None, to, message }.into())
    }

    async fn list_children(&self) -> Result<String> {
        let mut lines = Vec::new();
        for (id, title) in &self.children {
            let status = match self.factory.store.session(id).await? {
                Some((child, _)) => child.status.to_string(),
                None => "deleted".to_owned(),
            };
            lines.push(format!("{id} ({status}): {title}"));
        }
        Ok(join_or_say_none(lines))
    }

    /// Finds one of this session's children by a prefix of its id. No other session can be named.
    fn own_child(&self, prefix: &str) -> Result<SessionId> {
        let found = self.children.iter().map(|(id, _)| id).filter(|id| id.as_str().starts_with(prefix.trim()));
        unique_match("child", prefix.trim(), found.cloned().collect())
    }

    /// Merges a child's worktree if `merges`, and otherwise discards it.
    async fn close_worktree(&self, id: &str, merges: bool) -> Result<String> {
        let id = self.own_child(id)?;
        let state = replay::state(&self.factory.store, &id).await?;
        // Once the worktree is closed, this says whether it was merged. So a repeated call only gives its answer again.
        if state.undo.worktree_merged == Some(merges) {
            return Ok(if merges { "Merged." } else { "Discarded." }.to_owned());
        }
        if !merges {
            return self.control.discard(&id).await.map(|()| "Discarded.".to_owned());
        }
        let above = self.factory.session_settings.lineage.ancestors.iter().map(|ancestor| &ancestor.id);
        let authors = [&self.factory.session].into_iter().chain(above).map(ToString::to_string).collect();
        let closed = self.control.merge(&id, authors).await?;
        let kept = closed.kept_in.map(|folder| format!(" The files that git ignores were moved to {folder}."));
        Ok(format!("Merged.{}", kept.unwrap_or_default()))
    }

    /// Lists, removes or adds schedules. A new one that is `here` sends its prompt to this session, and any other
    /// starts a session like this one for each run.
    async fn schedule(&self, call: &CallId, arguments: ScheduleArgs) -> Result<String> {
        let describe = |schedule: &drover_protocol::Schedule| {
            let next = schedule.next.first().map_or("not due again".to_owned(), |at| format!("next at {at}"));
            format!("{} ({next}): {}", schedule.id, schedule.definition.name.as_deref().unwrap_or_default())
        };
        match arguments {
            ScheduleArgs::List {} => {
                Ok(join_or_say_none(self.control.schedules().await?.iter().map(describe).collect()))
            }
            ScheduleArgs::Remove { id } => match self.control.delete_schedule(&id).await {
                Ok(()) => Ok("Removed.".to_owned()),
                Err(Error::NotFound { .. }) => Ok("There is no such schedule.".to_owned()),
                Err(error) => Err(error),
            },
            ScheduleArgs::Add { .. } if self.factory.run_limits.is_some() => Err(Error::internal(
                "This run cannot create a schedule, because the schedule would not have the run's rules and limits.",
            )),
            ScheduleArgs::Add { prompt, every_seconds, cron, at, timezone, here } => {
                // A worktree's `origin` is the user's folder that it was made from.
                let own = self.factory.session_settings.clone();
                let session = NewSession {
                    agent: Some(own.workflow.map_or(own.agent, |workflow_snapshot| workflow_snapshot.agent)),
                    model: own.model,
                    mode: Some(own.mode),
                    environment: Some(own.environment),
                    allowed_tools: own.allowed_tools,
                    add_dirs: own.add_dirs,
                    worktree: own.worktree.is_some(),
                    ..NewSession::new(own.worktree.map_or(own.cwd, |worktree| worktree.origin))
                };
                let session = CallerEnv::set_on_request(self.factory.callers_variables().await?, session);
                let new = NewSchedule {
                    prompt: Some(drover_session::as_plain_prompt(&prompt)),
                    every_seconds,
                    cron,
                    at,
                    timezone,
                    session: (!here).then_some(session),
                    session_id: here.then(|| self.factory.session.clone()),
                    ..NewSchedule::default()
                };
                Ok(describe(&self.control.create_schedule(new, Seed::of(call.as_str())).await?))
            }
        }
    }
}

/// Joins lines for a tool's output, or says that there are none.
fn join_or_say_none(lines: Vec<String>) -> String {
    let text = lines.join("\n");
    if text.is_empty() { "There are none.".to_owned() } else { text }
}
