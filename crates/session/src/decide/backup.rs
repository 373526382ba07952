//! Ends what a log from a backup shows under way. It may have gone on after the backup was taken, so none of it resumes.

use drover_protocol::{AgentEnded, ChildAnswered, NoteAdded, TurnOutcome, Usage};

use super::{Decided, Decider};

const RESTORED: &str = "the store was restored from a backup";
const NOTE: &str = "This session was restored from a backup that was taken during the last turn. That turn may have gone on \
    afterwards. Check what has been done already before you repeat anything.";

impl Decider<'_> {
    pub(super) fn backup_restored(&mut self) -> Decided {
        if self.state.settings.schedule.is_some() {
            return self.skip_runs_since_backup();
        }
        let is_run = self.state.settings.workflow.is_some();
        let next = if is_run { "run `drover workflow retry`" } else { "send a message" };
        let reason = format!(
            "{RESTORED} that was taken during this turn, so the turn was not resumed. Its later steps may have run \
             already: check, and then {next} to go on"
        );
        let had_turn = self.state.turn.is_some();
        self.withdraw_queue()?;
        self.titled(self.state.title.attempts, Err(RESTORED.into()), None)?;
        self.stop(Some(reason.clone()))?;
        // Each child is told of the restore itself.
        while let Some(open) = self.state.family.awaited.first() {
            self.answered(ChildAnswered {
                id: open.child.clone(),
                message_id: open.message.clone(),
                outcome: TurnOutcome::Interrupted,
                text: RESTORED.into(),
                usage: Usage::default(),
                is_repeat: false,
                unmetered_tokens: 0,
            })?;
        }
        self.abandon_running_calls(
            "The store was restored from a backup that was taken while this ran, so its outcome is unknown.",
        )?;
        if self.state.turn.as_ref().is_some_and(|turn| turn.is_attached) {
            self.emit(AgentEnded { reason: RESTORED.into() })?;
        }
        self.restored(Err(format!("the rewind was not finished, since {RESTORED}")))?;
        self.finish_turn(TurnOutcome::Failed, reason)?;
        if had_turn && !is_run { self.emit(NoteAdded { text: NOTE.into() }) } else { Ok(()) }
    }
}
