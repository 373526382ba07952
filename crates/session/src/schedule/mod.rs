//! The state machine of a schedule.
//!
//! Each decision ends with a `schedule.saved` that holds all that the schedule must remember. It is committed together
//! with the runs that the decision begins, so each due time fires once.
//!
//! A definition's `overlap` says what becomes of a run that falls due while another is open, and its `missed` what
//! becomes of due times that passed unnoticed. A run's `payload` is the body of the webhook that started it.
//!
//! In [`ScheduleSaved`], `next` is the next due time, `open` lists the open runs, and `runs` counts all runs so far.
//! `Timing::after(moment, anchor)` is the first due time after `moment`, with intervals counted from `anchor`.

mod timing;

use std::time::Duration;

use drover_protocol::{
    ChildAnswered, EventData, MessageSent, Missed, NewSchedule, Overlap, RunStatus, SCHEDULE, ScheduleRun,
    ScheduleSaved, SessionCreated, Signal, Status, Timestamp, TurnOutcome,
};

pub use self::timing::Timing;
use crate::{ChildTask, Command, Decision, Effect, Input, Refusal, Report, World, outbox::Outbox};

/// How many runs may be pending or running.
const MAX_OPEN_RUNS: usize = 100;
/// A due time that is noticed later than this counts as missed, as after a suspend.
const MISSED_AFTER: Duration = Duration::from_secs(60);
/// How much of a run's answer is kept.
const MAX_TEXT_BYTES: usize = 500;

/// All that a schedule's log says. A run is *open* while it is pending or running.
#[derive(Clone, Debug, PartialEq)]
pub struct State {
    /// Where and in which mode its runs work.
    pub settings: Box<SessionCreated>,
    /// What to run, and when.
    pub definition: Box<NewSchedule>,
    /// The latest `schedule.saved`.
    pub saved: ScheduleSaved,
}

impl State {
    pub(crate) fn new(settings: SessionCreated, definition: Box<NewSchedule>) -> Self {
        Self { settings: Box::new(settings), definition, saved: ScheduleSaved::default() }
    }

    /// Folds in the next event. Only `schedule.saved` counts, so a replay may skip to the latest one.
    pub fn apply(&mut self, event: &EventData) {
        if let EventData::ScheduleSaved(saved) = event {
            self.saved = saved.clone();
            if let Some(mut settings) = saved.edited.clone()
                && let Some(definition) = settings.schedule.take()
            {
                self.settings = settings;
                self.definition = definition;
            }
        }
    }

    /// Decides what follows from the input. The events are folded in already.
    pub fn handle(&mut self, input: impl Into<Input>, world: &World) -> Result<Decision, Refusal> {
        let draft = self.saved.clone();
        let mut decider = Decider { state: self, world, draft, events: Vec::new(), outbox: Outbox::new(world.random) };
        decider.handle_input(input.into())?;
        decider.save();
        decider.fire_if_due();
        decider.save();
        Ok(Decision { events: decider.events, outbox_messages: decider.outbox.into_outbox_messages() })
    }

    /// The pending runs that may begin now.
    pub fn effects(&self) -> Vec<Effect> {
        let at_once = if self.definition.overlap == Overlap::Allow { MAX_OPEN_RUNS } else { 1 };
        let oldest = self.saved.open.iter().take(at_once);
        oldest.filter(|run| run.status == RunStatus::Pending).map(|run| Effect::Launch(run.number)).collect()
    }

    /// The next due time.
    pub fn wake_at(&self) -> Option<Timestamp> {
        self.saved.next
    }

    pub fn status(&self) -> Status {
        let may_fire = self.saved.next.is_some() || (self.definition.webhook && !self.saved.paused);
        if may_fire || !self.saved.open.is_empty() { Status::Waiting } else { Status::Idle }
    }
}

/// One decision in the making.
struct Decider<'a> {
    state: &'a mut State,
    world: &'a World,
    /// What the next `schedule.saved` will say.
    draft: ScheduleSaved,
    events: Vec<EventData>,
    outbox: Outbox,
}

impl Decider<'_> {
    fn handle_input(&mut self, input: Input) -> Result<(), Refusal> {
        match input {
            Input::Command(Command::Pause(true)) => self.pause(),
            Input::Command(Command::Pause(false)) => self.resume(),
            Input::Command(Command::EditSchedule { before, edited }) => self.edit(&before, edited)?,
            Input::Command(Command::Tick) => {}
            Input::Command(_) => {
                return Err(Refusal::Unsupported(SCHEDULE.into(), "take a session's requests".into()));
            }
            Input::Report(Report::Launched { number, result: Ok(task) }) => self.begin_run(number, *task),
            Input::Report(Report::Launched { number, result: Err(why) }) => {
                self.end_pending_run(number, RunStatus::Failed, why);
            }
            Input::Report(Report::LaunchSkipped { number, reason }) => {
                self.end_pending_run(number, RunStatus::Skipped, reason);
            }
            Input::Report(Report::Signal(Signal::Answer(answer))) => self.handle_run_answer(answer),
            Input::Report(Report::Signal(Signal::Trigger { payload, event, request })) => {
                // A skipped time comes again, but a webhook's event does not. So its run waits for its turn.
                let skip_reason = if payload.is_some() { None } else { self.overlap_reason() };
                self.add_run(ScheduleRun { payload, event, request, ..due_at(self.world.now) }, skip_reason);
            }
            Input::Report(Report::Signal(Signal::BackupRestored)) => self.skip_runs_since_backup(),
            Input::Report(_) => {}
        }
        Ok(())
    }

    fn emit(&mut self, event: impl Into<EventData>) {
        let event = event.into();
        self.state.apply(&event);
        self.events.push(event);
    }

    fn save(&mut self) {
        if self.draft != self.state.saved {
            self.emit(self.draft.clone());
        }
    }

    fn timing(&self) -> Timing {
        Timing::of(&self.state.definition).unwrap_or(Timing::Never)
    }

    fn pause(&mut self) {
        let pending: Vec<_> = self.draft.open.extract_if(.., |run| run.status == RunStatus::Pending).collect();
        for run in pending {
            self.emit(ScheduleRun { status: RunStatus::Skipped, text: Some("the schedule was paused".into()), ..run });
        }
        self.draft.next = None;
        self.draft.paused = true;
    }

    /// Sets the next due time. A new schedule begins this way. The times that passed in a pause do not count as missed.
    fn resume(&mut self) {
        let now = self.world.now;
        let is_new = self.draft.runs == 0 && !self.draft.paused;
        self.draft.next = match Timing::of(&self.state.definition) {
            Ok(Timing::At(at)) if is_new => Some(at),
            Ok(timing) => self.draft.next.or(timing.after(now, now)),
            Err(_) => None,
        };
        self.draft.paused = false;
    }

    /// Takes new settings and a new definition. The next due time moves only if the schedule's times have changed.
    fn edit(&mut self, before: &NewSchedule, edited: Box<SessionCreated>) -> Result<(), Refusal> {
        if *self.state.definition != *before {
            return Err(Refusal::ScheduleEdited);
        }
        if let Some(definition) = &edited.schedule
            && !self.draft.paused
            && !Timing::is_same(before, definition)
        {
            self.draft.next = match Timing::of(definition) {
                Ok(Timing::At(at)) => Some(at),
                Ok(timing) => timing.after(self.world.now, self.world.now),
                Err(_) => None,
            };
        }
        self.draft.edited = Some(edited);
        Ok(())
    }

    /// If the next time has come, moves on to the first one after now, and returns the one that has come.
    fn take_due_time(&mut self) -> Option<Timestamp> {
        let due = self.draft.next.filter(|due| *due <= self.world.now)?;
        self.draft.next = self.timing().after(self.world.now, due);
        Some(due)
    }

    fn fire_if_due(&mut self) {
        let Some(due) = self.take_due_time() else { return };
        let now = self.world.now;
        // `up_since` is when this server started.
        let is_missed = due < self.world.up_since || now.since(due) > MISSED_AFTER;
        match self.state.definition.missed {
            Missed::Skip if is_missed => self.add_run(due_at(due), Some("it was missed")),
            Missed::All if is_missed => {
                // One more than there is room for, which then shows as skipped.
                let max_runs = MAX_OPEN_RUNS + 1 - self.draft.open.len();
                let timing = self.timing();
                for at in timing.from(Some(due)).take_while(|at| *at <= now).take(max_runs) {
                    self.add_run(due_at(at), None);
                }
            }
            _ => self.add_run(due_at(due), self.overlap_reason()),
        }
    }

    /// Ends the runs that were open in a backup, and skips those that fell due after it: they may have been made since.
    fn skip_runs_since_backup(&mut self) {
        const WHY: &str = "the store was restored from a backup, and this run may already have happened";
        for run in std::mem::take(&mut self.draft.open) {
            let status = if run.status == RunStatus::Pending { RunStatus::Skipped } else { RunStatus::Failed };
            self.emit(ScheduleRun { status, text: Some(WHY.into()), ..run });
        }
        if let Some(due) = self.take_due_time() {
            self.add_run(due_at(due), Some(WHY));
        }
    }

    /// Why the schedule's `overlap` skips a new run, if it does.
    fn overlap_reason(&self) -> Option<&'static str> {
        let skips = self.state.definition.overlap == Overlap::Skip && !self.draft.open.is_empty();
        skips.then_some("an earlier run was still active")
    }

    /// Numbers a run and adds it: as pending or, with a `skip_reason`, as skipped.
    fn add_run(&mut self, run: ScheduleRun, mut skip_reason: Option<&str>) {
        if skip_reason.is_none() && self.draft.open.len() >= MAX_OPEN_RUNS {
            skip_reason = Some("too many runs are active");
        }
        self.draft.runs += 1;
        let status = if skip_reason.is_some() { RunStatus::Skipped } else { RunStatus::Pending };
        let text = skip_reason.map(str::to_owned);
        let run = ScheduleRun { number: self.draft.runs, status, text, ..run };
        if status == RunStatus::Pending {
            self.draft.open.push(run.clone());
        }
        self.emit(run);
    }

    /// Where a run stands among the open ones, if it is pending.
    fn find_pending_run(&self, number: u32) -> Option<usize> {
        self.draft.open.iter().position(|run| run.number == number && run.status == RunStatus::Pending)
    }

    fn begin_run(&mut self, number: u32, task: ChildTask) {
        let Some(index) = self.find_pending_run(number) else { return };
        let run = &mut self.draft.open[index];
        run.status = RunStatus::Running;
        run.session_id = Some(task.to.clone());
        run.message_id = Some(task.message.id.clone());
        let run = run.clone();
        self.send_task(task);
        self.emit(run);
    }

    fn end_pending_run(&mut self, number: u32, status: RunStatus, reason: String) {
        let Some(index) = self.find_pending_run(number) else { return };
        let run = self.draft.open.remove(index);
        self.emit(ScheduleRun { status, text: Some(reason), ..run });
    }

    fn send_task(&mut self, ChildTask { new_child, to, mut message }: ChildTask) {
        if let Some(child) = new_child {
            self.emit(child);
        }
        message.from = Some(self.world.session.clone());
        // Each run counts its limits by itself.
        message.turn_options.allowance = None;
        // With `queue`, the message waits for the session's running turn to end, and does not steer it.
        let sent = MessageSent { to, message, queue: true, call_id: None };
        self.outbox.send_message(&self.world.session, &sent);
        self.emit(sent);
    }

    fn handle_run_answer(&mut self, ChildAnswered { message_id, outcome, mut text, .. }: ChildAnswered) {
        let is_that_run = |run: &ScheduleRun| run.message_id.as_ref() == Some(&message_id);
        let Some(index) = self.draft.open.iter().position(is_that_run) else { return };
        let run = self.draft.open.remove(index);
        let status = match outcome {
            TurnOutcome::Completed => RunStatus::Completed,
            TurnOutcome::Interrupted => RunStatus::Interrupted,
            TurnOutcome::Failed => RunStatus::Failed,
        };
        text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
        self.emit(ScheduleRun { status, text: Some(text), ..run });
    }
}

fn due_at(due: Timestamp) -> ScheduleRun {
    ScheduleRun { due, ..ScheduleRun::default() }
}
