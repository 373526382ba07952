//! A schedule's log. Each decision ends with all that it must remember, in the same commit as the runs that it begins, so
//! each due time fires once.

use std::time::Duration;

use drover_protocol::{
    BlobId, ChildAnswered, Missed, NewSchedule, Overlap, RunStatus, ScheduleRun, ScheduleSaved, Timestamp, TurnOutcome,
};

use super::{Decided, Decider};
use crate::{Errand, State, Timing};

/// Pending or running.
const MAX_OPEN: usize = 100;
/// A time that is met later than this was missed, as in a suspend.
const GRACE: Duration = Duration::from_secs(60);
const MAX_TEXT_BYTES: usize = 500;

impl State {
    /// The runs to begin now.
    pub(crate) fn launches(&self) -> impl Iterator<Item = u32> {
        let allows = self.settings.schedule.as_ref().is_some_and(|schedule| schedule.overlap == Overlap::Allow);
        let turn_has_come = self.timetable.open.iter().take(if allows { MAX_OPEN } else { 1 });
        turn_has_come.filter(|run| run.status == RunStatus::Pending).map(|run| run.number)
    }
}

impl Decider<'_> {
    fn save(&mut self, change: impl FnOnce(&mut Self, &NewSchedule, &mut ScheduleSaved) -> Decided) -> Decided {
        let (Some(schedule), mut saved) = (self.state.settings.schedule.clone(), self.state.timetable.clone()) else {
            return Ok(());
        };
        change(self, &schedule, &mut saved)?;
        if saved == self.state.timetable { Ok(()) } else { self.emit(saved) }
    }

    /// A new schedule begins by being resumed. The times that pass in a pause are not missed, but gone.
    pub(super) fn pause(&mut self, paused: bool) -> Decided {
        let now = self.world.now;
        self.save(|this, schedule, saved| {
            for run in saved.open.extract_if(.., |run| paused && run.status == RunStatus::Pending) {
                this.emit(ScheduleRun {
                    status: RunStatus::Skipped,
                    text: Some("the schedule was paused".into()),
                    ..run
                })?;
            }
            saved.next = match Timing::of(schedule).ok().filter(|_| !paused) {
                Some(Timing::At(at)) if saved.runs == 0 && !saved.paused => Some(at),
                timing => timing.and_then(|timing| saved.next.or(timing.after(now, now))),
            };
            saved.paused = paused;
            Ok(())
        })
    }

    pub(super) fn next_schedule_move(&mut self) -> Decided {
        let now = self.world.now;
        let Some(due) = self.state.timetable.next.filter(|due| *due <= now) else { return Ok(()) };
        self.save(|this, schedule, saved| {
            let timing = Timing::of(schedule).unwrap_or(Timing::Never);
            saved.next = timing.after(now, due);
            let is_missed = due < this.world.up_since || now.since(due) > GRACE;
            match schedule.missed {
                Missed::Skip if is_missed => this.add_run(saved, due, None, Some("it was missed")),
                Missed::All if is_missed => {
                    // One more than there is room for, which then shows as skipped.
                    let times =
                        timing.from(Some(due)).take_while(|at| *at <= now).take(MAX_OPEN + 1 - saved.open.len());
                    times.into_iter().try_for_each(|at| this.add_run(saved, at, None, None))
                }
                _ => this.add_run(saved, due, None, overlap(schedule, saved)),
            }
        })
    }

    /// The runs that were open in a backup, and those that fell due after it, may have been made. Later times stand.
    pub(super) fn skip_runs_since_backup(&mut self) -> Decided {
        const WHY: &str = "the store was restored from a backup, and this run may have been made since";
        let now = self.world.now;
        self.save(|this, schedule, saved| {
            for run in saved.open.drain(..) {
                let status = if run.status == RunStatus::Pending { RunStatus::Skipped } else { RunStatus::Failed };
                this.emit(ScheduleRun { status, text: Some(WHY.into()), ..run })?;
            }
            let Some(due) = saved.next.filter(|due| *due <= now) else { return Ok(()) };
            saved.next = Timing::of(schedule).unwrap_or(Timing::Never).after(now, due);
            this.add_run(saved, due, None, Some(WHY))
        })
    }

    pub(super) fn trigger(&mut self, payload: Option<BlobId>) -> Decided {
        self.save(|this, schedule, saved| this.add_run(saved, this.world.now, payload, overlap(schedule, saved)))
    }

    /// With a reason, it is skipped.
    fn add_run(
        &mut self,
        saved: &mut ScheduleSaved,
        due: Timestamp,
        payload: Option<BlobId>,
        reason: Option<&str>,
    ) -> Decided {
        saved.runs += 1;
        let text = reason.or((saved.open.len() >= MAX_OPEN).then_some("too many runs are open")).map(str::to_owned);
        let status = if text.is_some() { RunStatus::Skipped } else { RunStatus::Pending };
        let run = ScheduleRun { number: saved.runs, due, status, text, payload, ..ScheduleRun::default() };
        saved.open.extend((status == RunStatus::Pending).then(|| run.clone()));
        self.emit(run)
    }

    pub(super) fn launched(&mut self, number: u32, result: Result<Box<Errand>, String>) -> Decided {
        self.save(|this, _, saved| {
            let Some(place) =
                saved.open.iter().position(|run| run.number == number && run.status == RunStatus::Pending)
            else {
                return Ok(());
            };
            match result {
                Ok(errand) => {
                    let run = &mut saved.open[place];
                    (run.status, run.session_id, run.message_id) =
                        (RunStatus::Running, Some(errand.to.clone()), Some(errand.message.id.clone()));
                    this.delegate(errand, true, None)?;
                    this.emit(run.clone())
                }
                Err(why) => {
                    this.emit(ScheduleRun { status: RunStatus::Failed, text: Some(why), ..saved.open.remove(place) })
                }
            }
        })
    }

    pub(super) fn run_ended(&mut self, ChildAnswered { message_id, outcome, mut text, .. }: ChildAnswered) -> Decided {
        text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
        let status = match outcome {
            TurnOutcome::Completed => RunStatus::Completed,
            TurnOutcome::Interrupted => RunStatus::Interrupted,
            TurnOutcome::Failed => RunStatus::Failed,
        };
        self.save(|this, _, saved| {
            let ended = saved.open.extract_if(.., |run| run.message_id.as_ref() == Some(&message_id)).next();
            ended.map_or(Ok(()), |run| this.emit(ScheduleRun { status, text: Some(text), ..run }))
        })
    }
}

fn overlap(schedule: &NewSchedule, saved: &ScheduleSaved) -> Option<&'static str> {
    (schedule.overlap == Overlap::Skip && !saved.open.is_empty()).then_some("an earlier run had not ended")
}
