//! Carries out the calls that hand work on. Each may be made again after a crash, and then does nothing twice.

use drover_protocol::{CallId, Message, MessageId, NewSchedule, NewSession, Role, SessionId, ToolOutcome};
use drover_session::{Act, Errand, Input, ToolResult, ceiling_below};
use drover_tools::{ChildOrder, ScheduleOrder, Work};

use super::{Scene, summary::ends};
use crate::{Error, Result, Schedules, Seed, ids::only, sessions::checks, vault::CallerEnv};

const MAX_TEXT_BYTES: usize = 44 << 10;

impl Scene {
    pub(super) async fn hand_on(&self, call: CallId, work: Work) -> Input {
        if matches!(work, Work::Spawn(_) | Work::Workflow { again: None, .. }) {
            // Before the child's worktree is made, which nothing would remove if the answer were no.
            match self.around.meter.count_child(&self.settings, &self.session, self.allowance.as_ref(), &call).await {
                Ok(None) => {}
                Ok(Some(held)) => return Input::Held(held),
                Err(error) => {
                    let result = ToolResult::new(ToolOutcome::Error, format!("No child was started: {error}"));
                    return Input::Ran { call, result, warnings: Vec::new() };
                }
            }
        }
        let (outcome, output) = match self.try_hand_on(&call, work).await {
            Ok(Ok(act)) => return Input::Acted { call, act, warnings: Vec::new() },
            Ok(Err(text)) => (ToolOutcome::Ok, text),
            Err(error) => (ToolOutcome::Error, error.to_string()),
        };
        let masked = self.masking_tools().await.map_or_else(|error| error.to_string(), |tools| tools.mask(&output));
        Input::Ran { call, result: ToolResult::new(outcome, ends(&masked, MAX_TEXT_BYTES)), warnings: Vec::new() }
    }

    /// Gives what the session is to do, or else the call's output.
    async fn try_hand_on(&self, call: &CallId, work: Work) -> Result<Result<Act, String>> {
        let sessions = self.around.sessions.wait().await;
        Ok(match work {
            Work::Spawn(spawn) => {
                Ok(Act::Delegate { waits: !spawn.background, errand: self.spawn(call, *spawn).await? })
            }
            Work::Workflow { again: Some(run), .. } if let Some(errand) = self.retry_run(call, run.clone()).await => {
                Ok(Act::Delegate { errand, waits: true })
            }
            Work::Workflow { name, inputs, background, .. } => {
                Ok(Act::Delegate { errand: self.start_run(call, &name, inputs).await?, waits: !background })
            }
            Work::Tasks(tasks) => Ok(Act::Plan(tasks)),
            Work::Parent { text } => checks::length("the text", &text, MAX_TEXT_BYTES).map(|()| Ok(Act::Tell(text)))?,
            Work::Child(ChildOrder::Cancel { id }) => Ok(Act::Cancel(self.own_child(&id)?)),
            Work::Child(ChildOrder::Message { id, text, background }) => {
                checks::content(&drover_protocol::NewMessage::new(&text))?;
                let (_, child) = sessions.replay(self.own_child(&id)?.as_str()).await?;
                let has = |tool: &String| drover_tools::allows(self.own.allowed_tools.as_deref(), tool);
                if child.settings.allowed_tools.map_or(self.own.allowed_tools.is_some(), |tools| !tools.iter().all(has))
                {
                    return Err(Error::internal(
                        "That child has tools that this session no longer has. Start another.",
                    ));
                }
                let mut message = Message::new(MessageId::from_bits(Seed::of(call.as_str()).0), Role::User, text);
                message.terms.ceiling = Some(ceiling_below(self.own.mode));
                Ok(Act::Delegate {
                    errand: Errand { birth: None, to: self.own_child(&id)?, message }.into(),
                    waits: !background,
                })
            }
            Work::Child(ChildOrder::List {}) => {
                let mut lines = Vec::new();
                for (id, title) in &self.family.children {
                    let status = self
                        .around
                        .store
                        .session(id)
                        .await?
                        .map_or("deleted".to_owned(), |(child, _)| child.status.to_string());
                    lines.push(format!("{id} ({status}): {title}"));
                }
                Err(or_none(lines))
            }
            Work::Child(ChildOrder::Diff { id }) => {
                let diff = sessions.diff(self.own_child(&id)?.as_str(), None).await?;
                let warnings: String = diff.warnings.iter().map(|warning| format!("[{warning}.]\n")).collect();
                Err(or_none(vec![warnings + &diff.patch]))
            }
            Work::Child(ChildOrder::Merge { id }) => Err(self.close_worktree(&id, true).await?),
            Work::Child(ChildOrder::Discard { id }) => Err(self.close_worktree(&id, false).await?),
            Work::Schedule(order) => Err(self.schedule(call, order, Schedules(sessions.clone())).await?),
        })
    }

    fn own_child(&self, prefix: &str) -> Result<SessionId> {
        let found = self.family.children.iter().map(|(id, _)| id).filter(|id| id.as_str().starts_with(prefix.trim()));
        only("child", prefix.trim(), found.cloned().collect())
    }

    async fn close_worktree(&self, id: &str, merges: bool) -> Result<String> {
        let (sessions, id) = (self.around.sessions.wait().await, self.own_child(id)?);
        let (_, state) = sessions.replay(id.as_str()).await?;
        if state.worktree_merged == Some(merges) {
            return Ok(if merges { "Merged." } else { "Discarded." }.to_owned());
        }
        if !merges {
            return sessions.discard(id.as_str()).await.map(|_| "Discarded.".to_owned());
        }
        let above = self.own.lineage.ancestors.iter().map(|ancestor| &ancestor.id);
        let authors = [&self.session].into_iter().chain(above).map(ToString::to_string).collect();
        let (_, closed) = sessions.merge_for(id.as_str(), false, authors).await?;
        let kept = closed.kept_in.map(|folder| format!(" The files that git ignores were moved to {folder}."));
        Ok(format!("Merged.{}", kept.unwrap_or_default()))
    }

    async fn schedule(&self, call: &CallId, order: ScheduleOrder, schedules: Schedules) -> Result<String> {
        let describe = |schedule: &drover_protocol::Schedule| {
            let next = schedule.next.first().map_or("not due again".to_owned(), |at| format!("next at {at}"));
            format!("{} ({next}): {}", schedule.id, schedule.definition.name.as_deref().unwrap_or_default())
        };
        match order {
            ScheduleOrder::List {} => {
                Ok(or_none(schedules.list(None, None).await?.items.iter().map(describe).collect()))
            }
            ScheduleOrder::Remove { id } => match schedules.delete(&id).await {
                Ok(()) => Ok("Removed.".to_owned()),
                Err(Error::NotFound { .. }) => Ok("There is no such schedule.".to_owned()),
                Err(error) => Err(error),
            },
            ScheduleOrder::Add { prompt, every_seconds, cron, at, timezone, here } => {
                let own = self.own.clone();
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
                let session = CallerEnv::given_to(self.callers_variables().await?, session);
                let (session, session_id) =
                    if here { (None, Some(self.session.clone())) } else { (Some(session), None) };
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
                Ok(describe(&schedules.create(new, Seed::of(call.as_str())).await?))
            }
        }
    }
}

fn or_none(lines: Vec<String>) -> String {
    Some(lines.join("\n")).filter(|text| !text.is_empty()).unwrap_or_else(|| "There are none.".to_owned())
}
