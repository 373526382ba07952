//! Carries out the calls that hand work on. Each may be made again after a crash, and then does nothing twice.

use drover_accounts::CallerEnv;
use drover_protocol::{CallId, Message, MessageId, NewSchedule, NewSession, Role, SessionId, ToolOutcome};
use drover_requests::{Error, Result, Seed, ids::only};
use drover_session::{Act, ChildTask, Report, ToolResult, max_child_mode};
use drover_tools::{ChildArgs, ScheduleArgs, Work, WorkflowArgs};

use super::Spawner;
use crate::{checks, replay, transcript::ends};

const MAX_TEXT_BYTES: usize = 44 << 10;

/// What has come of such a call.
enum Outcome {
    /// The session is to do this.
    Act(Act),
    /// The call has ended, with this output.
    Output(String),
}

impl Spawner {
    pub async fn hand_on(&self, call: CallId, work: Work) -> Report {
        if matches!(work, Work::Spawn(_) | Work::Workflow(WorkflowArgs { again: None, .. })) {
            // Before the child's worktree is made, which nothing would remove if the answer were no.
            match self
                .meter
                .count_child(&self.factory.snapshot.settings, &self.factory.session, self.allowance.as_ref(), &call)
                .await
            {
                Ok(None) => {}
                Ok(Some(held)) => return Report::Held(held),
                Err(error) => {
                    let result = ToolResult::new(ToolOutcome::Error, format!("No child was started: {error}"));
                    return Report::Ran { call, result, warnings: Vec::new() };
                }
            }
        }
        let (outcome, output) = match self.try_hand_on(&call, work).await {
            Ok(Outcome::Act(act)) => return Report::Acted { call, act, warnings: Vec::new() },
            Ok(Outcome::Output(text)) => (ToolOutcome::Ok, text),
            Err(error) => (ToolOutcome::Error, error.to_string()),
        };
        let masked = self.factory.masker().await.map_or_else(|error| error.to_string(), |masker| masker.mask(&output));
        Report::Ran { call, result: ToolResult::new(outcome, ends(&masked, MAX_TEXT_BYTES)), warnings: Vec::new() }
    }

    async fn try_hand_on(&self, call: &CallId, work: Work) -> Result<Outcome> {
        Ok(match work {
            Work::Spawn(spawn) => {
                Outcome::Act(Act::Delegate { waits: !spawn.background, task: self.spawn(call, *spawn).await? })
            }
            Work::Workflow(WorkflowArgs { again: Some(run), .. })
                if let Some(task) = self.retry_run(call, run.clone()).await =>
            {
                Outcome::Act(Act::Delegate { task, waits: true })
            }
            Work::Workflow(WorkflowArgs { name, inputs, background, .. }) => {
                Outcome::Act(Act::Delegate { task: self.start_run(call, &name, inputs).await?, waits: !background })
            }
            Work::Tasks(tasks) => Outcome::Act(Act::Plan(tasks)),
            Work::Parent { text } => drover_requests::limits::length("the text", &text, MAX_TEXT_BYTES)
                .map(|()| Outcome::Act(Act::Tell(text)))?,
            Work::Child(ChildArgs::Cancel { id }) => Outcome::Act(Act::Cancel(self.own_child(&id)?)),
            Work::Child(ChildArgs::Message { id, text, background }) => {
                checks::content(&drover_protocol::NewMessage::new(&text))?;
                let child = replay::state(&self.factory.store, &self.own_child(&id)?).await?;
                let has = |tool: &String| drover_tools::allows(self.factory.own.allowed_tools.as_deref(), tool);
                if child
                    .settings
                    .allowed_tools
                    .map_or(self.factory.own.allowed_tools.is_some(), |tools| !tools.iter().all(has))
                {
                    return Err(Error::internal(
                        "That child has tools that this session no longer has. Start another.",
                    ));
                }
                let mut message = Message::new(MessageId::from_bits(Seed::of(call.as_str()).0), Role::User, text);
                message.terms.ceiling = Some(max_child_mode(self.factory.own.mode));
                Outcome::Act(Act::Delegate {
                    task: ChildTask { new_child: None, to: self.own_child(&id)?, message }.into(),
                    waits: !background,
                })
            }
            Work::Child(ChildArgs::List {}) => {
                let mut lines = Vec::new();
                for (id, title) in &self.children {
                    let status = self
                        .factory
                        .store
                        .session(id)
                        .await?
                        .map_or("deleted".to_owned(), |(child, _)| child.status.to_string());
                    lines.push(format!("{id} ({status}): {title}"));
                }
                Outcome::Output(or_none(lines))
            }
            Work::Child(ChildArgs::Diff { id }) => {
                let diff = self.control.diff(&self.own_child(&id)?).await?;
                let warnings: String = diff.warnings.iter().map(|warning| format!("[{warning}.]\n")).collect();
                Outcome::Output(or_none(vec![warnings + &diff.patch]))
            }
            Work::Child(ChildArgs::Merge { id }) => Outcome::Output(self.close_worktree(&id, true).await?),
            Work::Child(ChildArgs::Discard { id }) => Outcome::Output(self.close_worktree(&id, false).await?),
            Work::Schedule(order) => Outcome::Output(self.schedule(call, order).await?),
        })
    }

    fn own_child(&self, prefix: &str) -> Result<SessionId> {
        let found = self.children.iter().map(|(id, _)| id).filter(|id| id.as_str().starts_with(prefix.trim()));
        only("child", prefix.trim(), found.cloned().collect())
    }

    async fn close_worktree(&self, id: &str, merges: bool) -> Result<String> {
        let id = self.own_child(id)?;
        let state = replay::state(&self.factory.store, &id).await?;
        if state.undo.worktree_merged == Some(merges) {
            return Ok(if merges { "Merged." } else { "Discarded." }.to_owned());
        }
        if !merges {
            return self.control.discard(&id).await.map(|()| "Discarded.".to_owned());
        }
        let above = self.factory.own.lineage.ancestors.iter().map(|ancestor| &ancestor.id);
        let authors = [&self.factory.session].into_iter().chain(above).map(ToString::to_string).collect();
        let closed = self.control.merge(&id, authors).await?;
        let kept = closed.kept_in.map(|folder| format!(" The files that git ignores were moved to {folder}."));
        Ok(format!("Merged.{}", kept.unwrap_or_default()))
    }

    async fn schedule(&self, call: &CallId, order: ScheduleArgs) -> Result<String> {
        let describe = |schedule: &drover_protocol::Schedule| {
            let next = schedule.next.first().map_or("not due again".to_owned(), |at| format!("next at {at}"));
            format!("{} ({next}): {}", schedule.id, schedule.definition.name.as_deref().unwrap_or_default())
        };
        match order {
            ScheduleArgs::List {} => Ok(or_none(self.control.schedules().await?.iter().map(describe).collect())),
            ScheduleArgs::Remove { id } => match self.control.delete_schedule(&id).await {
                Ok(()) => Ok("Removed.".to_owned()),
                Err(Error::NotFound { .. }) => Ok("There is no such schedule.".to_owned()),
                Err(error) => Err(error),
            },
            ScheduleArgs::Add { prompt, every_seconds, cron, at, timezone, here } => {
                let own = self.factory.own.clone();
                let session = NewSession {
                    agent: Some(own.workflow.map_or(own.agent, |pinned| pinned.agent)),
                    model: own.model,
                    mode: Some(own.mode),
                    environment: Some(own.environment),
                    allowed_tools: own.allowed_tools,
                    add_dirs: own.add_dirs,
                    worktree: own.worktree.is_some(),
                    ..NewSession::new(own.worktree.map_or(own.cwd, |worktree| worktree.origin))
                };
                let session = CallerEnv::given_to(self.factory.callers_variables().await?, session);
                let (session, session_id) =
                    if here { (None, Some(self.factory.session.clone())) } else { (Some(session), None) };
                let new = NewSchedule {
                    prompt: Some(prompt),
                    every_seconds,
                    cron,
                    at,
                    timezone,
                    session,
                    session_id,
                    ..NewSchedule::default()
                };
                Ok(describe(&self.control.create_schedule(new, Seed::of(call.as_str())).await?))
            }
        }
    }
}

fn or_none(lines: Vec<String>) -> String {
    Some(lines.join("\n")).filter(|text| !text.is_empty()).unwrap_or_else(|| "There are none.".to_owned())
}
