//! A session's state, and the fold that builds it from the log.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
};

use drover_protocol::{
    CallId, Check, CompactionRequested, Decision, Declaration, EventData, Folder, GuardianJudged, InteractionId,
    InteractionOpened, InteractionResolved, Judgement, Message, MessageId, MessageQueued, Purpose, Remedy, Role,
    RootCatalog, Rule, ScheduleSaved, Scope, SecretId, SessionCreated, SessionId, SessionUpdated, SkillsRequested,
    Status, StepFailed, StepFault, StepStarted, Timestamp, TitleSource, ToolFinished, TurnOutcome, Usage,
};

use crate::{
    Call, Family, History, Outside, Phase, Restoring, limits::Runaway, progress::Progress, repeats::Repeats,
    skills::mentions, turn::Turn, undo::Past,
};

/// An event that cannot follow the ones before it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0} does not fit the events before it")]
pub struct Inconsistent(pub String);

#[derive(Clone, Debug, PartialEq)]
pub struct State {
    /// As created, with every later change made.
    pub settings: SessionCreated,
    pub history: History,
    pub turns: u32,
    pub usage: Usage,
    /// Secret answers, which commands see as variables.
    pub secrets: Vec<SecretId>,
    /// The marks of the spent budgets that a person has let the session go past.
    pub overspend: Vec<String>,
    /// The rules that approvals have added for the session.
    pub(crate) rules: Vec<Rule>,
    /// The tools of the latest turn that are not Drover's own.
    pub declarations: Arc<[Declaration]>,
    /// The first catalog of each root, in the order of their finding.
    pub catalogs: Arc<Vec<RootCatalog>>,
    pub used_skills: crate::used_skills::UsedSkills,
    pub outside: Outside,
    pub family: Family,
    /// If this is a schedule's log.
    pub timetable: ScheduleSaved,
    /// If it is a workflow's run.
    pub(crate) progress: Progress,
    /// How the latest turn has ended.
    pub outcome: Option<TurnOutcome>,
    /// Whether its worktree was merged or discarded, once it is closed.
    pub worktree_merged: Option<bool>,
    pub forked_from: Option<SessionId>,
    /// The worktree that it began in, until a turn has begun elsewhere.
    pub(crate) last_worktree: Option<String>,
    pub restoring: Option<Restoring>,
    pub(crate) past: Past,
    /// The model call in flight.
    pub step: Option<StepStarted>,
    /// A summary that is wanted before the next reply.
    pub compaction: Option<CompactionRequested>,
    /// When the step that failed is tried again.
    pub(crate) retry_at: Option<Timestamp>,
    pub(crate) title: Title,
    pub(crate) turn: Option<Turn>,
    pub(crate) attempts: u32,
    /// Transient faults since the last step that succeeded.
    pub(crate) faults: u32,
    pub(crate) queue: VecDeque<MessageQueued>,
    /// Every message that a user has sent.
    pub(crate) seen: BTreeSet<MessageId>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Title {
    pub current: Option<(String, TitleSource)>,
    pub attempts: u32,
    pub in_flight: bool,
}

impl State {
    pub fn new(settings: SessionCreated) -> Self {
        Self {
            progress: Progress::new(settings.workflow.as_ref()),
            last_worktree: settings.worktree.as_ref().map(|worktree| worktree.path.clone()),
            settings,
            family: Family::default(),
            timetable: ScheduleSaved::default(),
            outcome: None,
            worktree_merged: None,
            history: History::default(),
            turns: 0,
            usage: Usage::default(),
            secrets: Vec::new(),
            overspend: Vec::new(),
            rules: Vec::new(),
            declarations: Arc::default(),
            catalogs: Arc::default(),
            used_skills: Default::default(),
            outside: Outside::default(),
            forked_from: None,
            restoring: None,
            past: Past::default(),
            step: None,
            compaction: None,
            retry_at: None,
            title: Title::default(),
            turn: None,
            attempts: 0,
            faults: 0,
            queue: VecDeque::new(),
            seen: BTreeSet::new(),
        }
    }

    /// Begins a replay with the first event of a log.
    pub fn begin(first: &EventData) -> Result<Self, Inconsistent> {
        match first {
            EventData::SessionCreated(created) => Ok(Self::new(created.clone())),
            other => Err(Inconsistent(other.kind().to_owned())),
        }
    }

    pub fn title(&self) -> Option<&str> {
        self.title.current.as_ref().map(|(title, _)| title.as_str())
    }

    pub fn has_seen(&self, message: &MessageId) -> bool {
        self.seen.contains(message)
    }

    /// The tools on offer in this turn.
    pub fn tools(&self) -> &[String] {
        self.turn.as_ref().and_then(|turn| turn.tools.as_deref()).unwrap_or_default()
    }

    /// What a person has allowed for this session, and for this turn.
    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.rules.iter().chain(self.turn.iter().flat_map(|turn| &turn.grants))
    }

    /// What the model is to be told of skills before its next step.
    pub fn skills_request(&self) -> Option<&SkillsRequested> {
        self.turn.as_ref()?.skills.as_ref()
    }

    /// The roots that the model knows of.
    pub fn shown_roots(&self) -> impl Iterator<Item = &Folder> {
        self.history.told.roots.iter().map(|(root, _)| root)
    }

    /// The latest attempt, if the turn would end with it but for a check.
    pub(crate) fn stop_to_check(&self) -> Option<u32> {
        let is_due = |turn: &Turn| {
            turn.answered
                && (turn.checks_stop || turn.output_schema.is_some())
                && turn.calls.is_empty()
                && !turn.may_stop
                && !self.family.holds()
                && !turn.stopping
                && self.step.is_none()
        };
        self.turn.as_ref().is_some_and(is_due).then_some(self.attempts)
    }

    /// The text of the latest reply, and whether a hook has objected in this turn.
    pub fn stopping_with(&self) -> Option<(&str, bool)> {
        self.turn.as_ref().map(|turn| (turn.text.as_str(), turn.objections > 0))
    }

    /// What the turn's answer must fit.
    pub fn output_schema(&self) -> Option<&serde_json::Value> {
        self.turn.as_ref()?.output_schema.as_ref()
    }

    pub fn calls(&self) -> &[Call] {
        self.turn.as_ref().map_or(&[], |turn| &turn.calls)
    }

    pub fn call(&self, id: &CallId) -> Option<&Call> {
        self.calls().iter().find(|call| call.call.id == *id)
    }

    pub fn pending(&self) -> impl Iterator<Item = &InteractionOpened> {
        self.turn.iter().flat_map(Turn::pending)
    }

    /// The agent has stopped, and what it started has not.
    pub(crate) fn is_waiting(&self) -> bool {
        self.family.holds()
            && self.turn.as_ref().is_some_and(|turn| {
                turn.answered
                    && turn.wait.is_some()
                    && turn.calls.is_empty()
                    && turn.gate.is_none()
                    && turn.skills.is_none()
            })
            && self.compaction.is_none()
    }

    pub fn status(&self) -> Status {
        let is_held = |call: &Call| {
            self.turn.as_ref().is_some_and(|turn| !turn.stopping && turn.limits.holds_call(&call.call.id))
        };
        let is_anothers =
            |call: &Call| call.result().is_none() && (call.is_callers() || call.child.is_some() || is_held(call));
        let working = |call: &Call| {
            matches!((&call.phase, call.approved), (Phase::Running { .. }, _) | (Phase::Ready, true))
                && !is_anothers(call)
        };
        let waits = self.pending().next().is_some()
            || self.calls().iter().any(is_anothers)
            || (self.is_held() && !self.is_stopping())
            || self.is_waiting()
            || self.next_try().is_some();
        if let Some(schedule) = &self.settings.schedule {
            let may_run = self.timetable.next.is_some() || (schedule.webhook && !self.timetable.paused);
            if may_run || !self.timetable.open.is_empty() { Status::Waiting } else { Status::Idle }
        } else if self.turn.is_none() && self.compaction.is_none() && self.restoring.is_none() {
            Status::Idle
        } else if self.retry_at.is_some() || (waits && !self.calls().iter().any(working)) {
            Status::Waiting
        } else {
            Status::Running
        }
    }

    /// Folds in the next event, which happened `at`.
    pub fn apply(&mut self, at: Timestamp, event: &EventData) -> Result<(), Inconsistent> {
        match event {
            EventData::ScheduleSaved(saved) if self.settings.schedule.is_some() => self.timetable = saved.clone(),
            _ if self.settings.schedule.is_some() => {}
            _ => self.fold(at, event).ok_or_else(|| Inconsistent(event.kind().to_owned()))?,
        }
        self.used_skills.apply(event);
        self.tell_news();
        Ok(())
    }

    fn fold(&mut self, at: Timestamp, event: &EventData) -> Option<()> {
        if matches!(event, EventData::SessionImported(_) | EventData::SessionForked(_) | EventData::SessionRewound(_)) {
            // An outside agent's own record is of another conversation now, so it begins afresh, from a transcript.
            self.outside = Outside { syncs: self.outside.syncs, ..Outside::default() };
        }
        if matches!(event, EventData::SessionImported(_) | EventData::SessionForked(_)) {
            // A copy is nobody's child, and nobody's parent.
            (self.family, self.settings.lineage) = Default::default();
        }
        match event {
            EventData::AgentAttached(attached) => self.attach(attached)?,
            EventData::ChildStarted(_)
            | EventData::ChildAnswered(_)
            | EventData::ChildStopping(_)
            | EventData::MessageSent(_)
            | EventData::NoteAdded(_)
            | EventData::TurnWaiting(_)
            | EventData::CommandDetached(_)
            | EventData::CommandEnding(_)
            | EventData::CommandFinished(_)
            | EventData::CallMade(_)
            | EventData::CallCancelled(_) => self.fold_family(event)?,
            EventData::GuardianJudged(judged) => self.judge(judged)?,
            EventData::WorkflowStepped(step) => self.progress.step(step),
            EventData::WorkflowTried(tried) => self.progress.tried(tried)?,
            EventData::ScheduleProgressed(_) | EventData::ScheduleSaved(_) => return None,
            EventData::AgentAsked(asked) => self.ask(asked)?,
            EventData::AgentSynced(synced) => self.sync(synced)?,
            EventData::AgentEnded(_) => self.end_process()?,
            EventData::SessionCreated(_) | EventData::EventDamaged(_) | EventData::EventRemoved(_) => return None,
            EventData::SessionUpdated(changes) => {
                changes.ceiling.into_iter().for_each(|_| self.narrow_screens());
                self.update(changes);
                if self.has_left_worktree() {
                    self.past.forget_files();
                }
            }
            EventData::SessionImported(_) => {
                (self.settings.env, self.secrets, self.overspend, self.compaction, self.retry_at) = Default::default();
                (self.rules, self.settings.environments, self.settings.worktree, self.catalogs) = Default::default();
                self.last_worktree = None;
                self.past.forget_files();
            }
            EventData::SessionForked(forked) => {
                (self.usage, self.overspend, self.compaction, self.retry_at) = Default::default();
                self.forked_from = Some(forked.from.clone());
                // It works in the same checkout, which is not its own to merge.
                self.settings.worktree = None;
            }
            EventData::SessionRewound(rewound) => {
                self.rewind(rewound)?;
                // What its steps did has been undone.
                (self.progress.steps, self.outcome) = Default::default();
            }
            EventData::RewindStarted(started) => self.start_rewind(started)?,
            EventData::RewindFailed(_) => self.fail_rewind()?,
            EventData::FilesRestored(_) => self.end_rewind(at)?,
            EventData::WorktreeClosed(closed) => {
                self.worktree_merged = Some(closed.merged);
                self.settings.cwd = self.settings.worktree.take()?.origin;
                self.past.forget_files();
            }
            EventData::TurnCheckpointed(taken) => {
                let turn = self.turn.as_mut()?;
                turn.checkpointed = true;
                turn.lacks_checkpoint = taken.checkpoints.iter().any(|checkpoint| checkpoint.id.is_none());
                self.past.keep(&taken.checkpoints)?;
            }
            EventData::TitleRequested(request) => (self.title.attempts, self.title.in_flight) = (request.attempt, true),
            EventData::TitleSet(set) => {
                (self.title.current, self.title.in_flight) = (Some((set.title.clone(), set.source)), false);
                self.usage += set.usage.unwrap_or_default();
            }
            EventData::MessageQueued(queued) => {
                self.seen.insert(queued.message.id.clone());
                self.queue.push_back(queued.clone());
            }
            EventData::MessageWithdrawn(withdrawn) => self.queue.retain(|queued| queued.message.id != withdrawn.id),
            EventData::MessageAdded(message) => self.add(message)?,
            EventData::TurnStarted(started) => {
                require(self.turn.is_none() && started.turn == self.turns + 1)?;
                self.past.mark(started.turn, &self.history);
                if self.has_left_worktree() {
                    self.last_worktree = None;
                }
                self.progress.reopen();
                (self.turns, self.turn) =
                    (started.turn, Some(Turn { started_at: at, told: self.history.entries.len(), ..Turn::default() }));
            }
            EventData::TurnPrepared(prepared) => {
                require(self.turn.as_mut()?.tools.replace(prepared.tools.clone()).is_none())?;
                let turn = self.turn.as_mut()?;
                turn.checks_stop = prepared.checks_stop;
                turn.limits.allowance = turn.limits.allowance.take().or(prepared.allowance.clone());
                self.declarations =
                    prepared.declarations.as_deref().map_or_else(|| self.declarations.clone(), Arc::from);
                self.history.prepare(prepared);
            }
            EventData::SkillsRequested(requested) => {
                require(self.turn.as_mut()?.skills.replace(requested.clone()).is_none())?
            }
            EventData::SkillsUpdated(updated) => {
                let turn = self.turn.as_mut()?;
                let SkillsRequested { roots, names } = turn.skills.take()?;
                turn.mentions.extend(names.into_iter().map(|name| (name, true)));
                turn.roots = Some(roots);
                Arc::make_mut(&mut self.catalogs).extend(updated.discovered.iter().cloned());
                self.history.tell(updated);
            }
            EventData::StopChecked(checked) => {
                let turn = self.turn.as_mut()?;
                (turn.answered, turn.may_stop) = (checked.objection.is_none(), checked.objection.is_none());
                if let Some(objection) = &checked.objection {
                    turn.objections += 1;
                    self.history.note(format!("You cannot stop yet:\n{objection}"));
                }
            }
            EventData::TurnHeld(held) => self.turn.as_mut()?.limits.holds.push(held.clone()),
            EventData::TurnReleased(released) => {
                let limits = &mut self.turn.as_mut()?.limits;
                limits.allowance = Some(released.allowance.clone());
                limits.holds.clear();
            }
            EventData::TurnStopping(stopping) => {
                let turn = self.turn.as_mut()?;
                (turn.stopping, turn.failure) = (true, stopping.failure.clone());
            }
            EventData::TurnFinished(finished) => {
                self.outcome = Some(finished.outcome);
                self.past.end(finished.outcome, at);
                let turn = self.turn.take()?;
                require(turn.calls.is_empty() && turn.gate.is_none() && self.step.is_none())?;
                (self.compaction, self.retry_at, self.faults, self.outside.owed) = Default::default();
                self.history.end_turn();
            }
            EventData::StepStarted(started) => {
                require(
                    self.step.is_none()
                        && (self.calls().is_empty() || self.is_outside())
                        && Some(started.attempt) == self.attempts.checked_add(1),
                )?;
                (self.step, self.attempts, self.retry_at) = (Some(started.clone()), started.attempt, None);
            }
            EventData::StepFailed(failed) => self.fail_step(failed)?,
            EventData::ToolStarted(started) => {
                let call = self.turn.as_mut()?.call_mut(&started.call_id).filter(|call| call.phase == Phase::Ready)?;
                let (executor, environment) = (started.executor.clone(), started.environment.clone());
                call.phase = Phase::Running { executor, environment, sandboxed: started.sandboxed };
                self.owe_consent(&started.call_id);
            }
            EventData::ToolFinished(finished) => self.finish_call(finished)?,
            EventData::InteractionOpened(opened) => self.open(opened)?,
            EventData::InteractionResolved(resolved) => self.resolve(resolved)?,
            EventData::CompactionRequested(requested) => self.compaction = Some(requested.clone()),
            EventData::HistoryCompacted(compacted) => {
                self.end_step(compacted.attempt, compacted.usage)?;
                self.compaction = None;
                self.history.compact(&compacted.summary);
            }
            EventData::PolicyDecided(decided) => {
                let call = self.turn.as_mut()?.call_mut(&decided.call_id)?;
                call.context = decided.context.clone().or(call.context.take());
            }
            EventData::PolicyChanged(_) | EventData::PlanUpdated(_) | EventData::NoteSent(_) => {}
            EventData::WarningRaised(_)
            | EventData::UsageRecorded(_)
            | EventData::BudgetReached(_)
            | EventData::EnvironmentFailed(_)
            | EventData::Unknown(_) => {}
        }
        Some(())
    }

    fn update(&mut self, changes: &SessionUpdated) {
        let (changes, settings) = (changes.clone(), &mut self.settings);
        if changes.model.is_some() {
            // The wait was for the other model.
            (self.retry_at, self.faults) = (None, 0);
        }
        self.turn.iter_mut().for_each(|turn| turn.is_stale = true);
        settings.model = changes.model.or(settings.model.take().filter(|_| changes.agent.is_none()));
        settings.agent = changes.agent.unwrap_or(std::mem::take(&mut settings.agent));
        settings.cwd = changes.cwd.unwrap_or(std::mem::take(&mut settings.cwd));
        settings.lineage.ceiling = changes.ceiling.or(settings.lineage.ceiling);
        settings.mode = changes.mode.unwrap_or(settings.mode);
        settings.mode = settings.mode.min(settings.lineage.ceiling.unwrap_or(settings.mode));
        settings.roots = changes.roots.unwrap_or(std::mem::take(&mut settings.roots));
        settings.effort = changes.effort.or(settings.effort);
        settings.allowed_tools = changes.allowed_tools.or(settings.allowed_tools.take());
        settings.add_dirs = changes.add_dirs.unwrap_or(std::mem::take(&mut settings.add_dirs));
    }

    fn add(&mut self, message: &Message) -> Option<()> {
        if message.role == Role::Assistant {
            self.end_step(message.attempt?, message.usage.unwrap_or_default())?;
        }
        // An outside agent speaks, and is spoken to, while its calls run.
        let is_outside = self.is_outside();
        let turn = self.turn.as_mut().filter(|turn| turn.calls.is_empty() || is_outside)?;
        let goes_on = message.role == Role::Assistant && !turn.calls.is_empty();
        match message.role {
            Role::User => {
                turn.take_up(message);
                if self.settings.workflow.is_some() {
                    self.progress.first_terms.get_or_insert_with(|| message.terms.clone());
                }
                self.queue.retain(|queued| queued.message.id != message.id);
                self.seen.insert(message.id.clone());

                for name in mentions(&message.text) {
                    turn.mentions.entry(name).or_default();
                }
                self.settings.env = message.env.clone().or(self.settings.env.take());
            }
            Role::Assistant => {
                turn.calls.extend(message.calls().cloned().map(Call::new));
                turn.go_on();
                turn.answered = turn.calls.is_empty() && !is_outside && message.fault.is_none();
                turn.text = turn.bad_replies.add_reply(message);
                turn.steps += 1;
            }
            Role::System => turn.repeats.warned = true,
        }
        if goes_on {
            self.history.extend_reply(message)
        } else {
            self.history.add(message)
        }
        Some(())
    }

    fn judge(&mut self, GuardianJudged { check, verdict, text }: &GuardianJudged) -> Option<()> {
        let turn = self.turn.as_mut()?;
        turn.rounds += u32::from(*verdict != Judgement::Pass);
        match (verdict, check) {
            (Judgement::Pass, _) => turn.passed.push(*check),
            (Judgement::Fail, Check::Verify) => self.family.hear(format!(
                "You cannot stop yet: `{}` must pass, and it fails.\n{text}",
                turn.terms.verify.as_ref()?
            )),
            (Judgement::Fail, Check::Review) => {
                self.family.hear(format!("You cannot stop yet: a reviewer has found this.\n{text}"))
            }
            (Judgement::Error, _) => {}
        }
        Some(())
    }

    fn end_step(&mut self, attempt: u32, usage: Usage) -> Option<()> {
        require(self.step.take()?.attempt == attempt)?;
        self.faults = 0;
        self.usage += usage;
        if let Some(turn) = &mut self.turn {
            turn.usage += usage;
        }
        Some(())
    }

    fn fail_step(&mut self, failed: &StepFailed) -> Option<()> {
        let step = self.step.take().filter(|step| step.attempt == failed.attempt)?;
        self.retry_at = failed.retry_at;
        self.usage += failed.usage.unwrap_or_default();
        if let Some(turn) = &mut self.turn {
            turn.usage += failed.usage.unwrap_or_default();
            turn.bad_replies.add_failure(failed);
        }
        match (failed.cause, &failed.remedy) {
            (StepFault::Refused, None) => self.history.mark_refused(),
            (_, Some(Remedy::LeaveOutRefused)) => self.history.leave_out_refused(),
            _ => {}
        }
        match (failed.retry_at, failed.cause) {
            (Some(_), cause) => self.faults += u32::from(cause == StepFault::Transient),
            (None, StepFault::Budget) if self.turn.is_some() => {}
            (None, _) if step.purpose == Purpose::Summary => (self.compaction, self.faults) = (None, 0),
            (None, _) => {}
        }
        Some(())
    }

    fn finish_call(&mut self, finished: &ToolFinished) -> Option<()> {
        self.owe_result(finished)?;
        let is_outside = self.is_outside();
        let turn = self.turn.as_mut()?;
        let call = turn.call_mut(&finished.call_id).filter(|call| !matches!(call.phase, Phase::Asking(_)))?;
        call.phase = Phase::Done(finished.clone());
        turn.calls.retain(|call| call.duty.is_none() || call.result().is_none());
        if !turn.calls.is_empty() && turn.calls.iter().all(|call| call.result().is_some()) {
            turn.repeats.record(&turn.calls, is_outside);
            for call in turn.calls.drain(..) {
                self.history.add_result(&call.call, call.result()?);
            }
        }
        Some(())
    }

    fn open(&mut self, opened: &InteractionOpened) -> Option<()> {
        let turn = self.turn.as_mut()?;
        match &opened.call_id {
            Some(id) => {
                let call = turn.call_mut(id)?;
                match std::mem::replace(&mut call.phase, Phase::Asking(opened.clone())) {
                    Phase::Ready => call.basis = opened.basis.clone(),
                    running @ Phase::Running { .. } => call.paused = Some(running),
                    _ => return None,
                }
            }
            None => {
                require(turn.gate.replace(opened.clone()).is_none())?;
                // At a turn's limit or a budget, the gateway holds an outside agent's model call. Here nothing does.
                let needs_pause = matches!(Runaway::of(opened), Some(Runaway::UnmeteredTokens | Runaway::Repeats));
                turn.is_pausing |= needs_pause && turn.is_attached;
            }
        }
        Some(())
    }

    fn resolve(&mut self, resolved: &InteractionResolved) -> Option<()> {
        if let Some(call) = self.interaction(&resolved.id)?.call_id.clone() {
            self.owe_resolution(&call, resolved);
        }
        let turn = self.turn.as_mut()?;
        let allowed = resolved.resolution.as_ref().is_some_and(|answer| answer.decision == Decision::Allow);
        if let Some(gate) = turn.gate.take_if(|gate| gate.id == resolved.id) {
            match Runaway::of(&gate) {
                _ if !allowed => {}
                // `turn.released` follows.
                Some(Runaway::TurnLimit) => {}
                Some(Runaway::UnmeteredTokens) => turn.limits.unmetered_tokens = 0,
                Some(Runaway::Repeats) => turn.repeats = Repeats::default(),
                None => self.overspend.extend(gate.basis.unwrap_or_default().split_whitespace().map(str::to_owned)),
            }
        } else {
            let call = turn.asking_mut(&resolved.id)?;
            if let Some(running) = call.paused.take() {
                call.phase = running;
                call.answers.extend(resolved.resolution.clone());
                return Some(());
            }
            call.approved = allowed;
            if let (Phase::Asking(opened), true) = (std::mem::replace(&mut call.phase, Phase::Ready), allowed) {
                turn.lacks_checkpoint = false;
                turn.grants.extend(opened.grants);
                let lasts = resolved.resolution.as_ref().is_some_and(|answer| answer.scope == Some(Scope::Session));
                self.rules.extend(opened.request.rules.into_iter().filter(|_| lasts));
            }
        }
        self.secrets.extend(resolved.secret.clone());
        Some(())
    }

    pub(crate) fn interaction(&self, id: &InteractionId) -> Option<&InteractionOpened> {
        self.pending().find(|opened| opened.id == *id)
    }
}

fn require(holds: bool) -> Option<()> {
    holds.then_some(())
}
