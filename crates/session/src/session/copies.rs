//! Logs that are copies: imported, forked, or restored from a backup.
//!
//! The original may have gone on after the copy was taken. So whatever a copy shows under way is ended, never resumed.
//!
//! `grants` are what a person's answers have given the session: rules, secrets and waivers. `settings.env` names the
//! caller's sealed variables. `is_attached` says that the turn has an external agent's process.

use drover_protocol::{
    AgentEnded, Lineage, Mode, NoteAdded, SessionForked, SessionId, SessionImported, SessionUpdated, ToolOutcome,
    TurnOutcome, Usage,
};

use super::{
    Call, DecideResult, Decider, NO_PARTIAL_TEXT, State, children::Children, interactions::Grants, jobs::Jobs,
    notes::PendingNotes,
};
use crate::ToolResult;

const COPIED: &str = "the session was copied";
const RESTORED: &str = "the store was restored from a backup";
const RESTORED_NOTE: &str = "This session was restored from a backup that was taken during the last turn. That turn may \
    have gone on afterwards. Check what has been done already before you repeat anything.";

impl State {
    pub(super) fn on_session_imported(&mut self) {
        self.separate_from_original();
        // An imported file is not trusted, so the permissions that it records are dropped.
        self.grants = Grants::default();
        self.settings.env = None;
        self.settings.environments = Default::default();
        self.skills.catalogs = Default::default();
        self.undo.forget_worktree();
        self.undo.forget_checkpoints();
    }

    pub(super) fn on_session_forked(&mut self, forked: &SessionForked) {
        self.separate_from_original();
        self.usage = Usage::default();
        self.grants.waivers.clear();
        self.forked_from = Some(forked.from.clone());
    }

    /// Drops what belongs to the original alone: its parent, children, jobs, worktree and external agent.
    fn separate_from_original(&mut self) {
        self.settings.lineage = Lineage::default();
        // A fork works in the same checkout, but that is not its own to merge.
        self.settings.worktree = None;
        self.change = None;
        self.children = Children::default();
        self.jobs = Jobs::default();
        self.pending_notes = PendingNotes::default();
        self.external.forget_conversation();
        self.steps.compaction = None;
        self.steps.retry_at = None;
    }
}

impl Decider<'_> {
    pub(super) fn finish_import(&mut self, mode: Mode) -> DecideResult {
        self.end_copied_work()?;
        self.emit(SessionImported {})?;
        // An imported file is not trusted to choose its own mode or further folders.
        self.emit(SessionUpdated {
            mode: Some(mode),
            add_dirs: Some(Vec::new()),
            roots: Some(Vec::new()),
            ..SessionUpdated::default()
        })
    }

    pub(super) fn finish_fork(&mut self, from: SessionId, settings: SessionUpdated) -> DecideResult {
        self.end_copied_work()?;
        self.emit(SessionForked { from })?;
        self.emit(settings)
    }

    fn end_copied_work(&mut self) -> DecideResult {
        self.withdraw_all_messages()?;
        self.abandon_title(COPIED)?;
        self.interrupt(NO_PARTIAL_TEXT)?;
        self.abandon_commands("The session was copied while this call ran, so its outcome is unknown.")?;
        self.finish_rewind(Err(COPIED.into()))?;
        let text = self.state.turn.as_ref().map(|turn| turn.text.clone()).unwrap_or_default();
        self.finish_turn(TurnOutcome::Interrupted, text)
    }

    pub(super) fn end_work_from_backup(&mut self) -> DecideResult {
        let is_run = self.state.is_workflow_run();
        let had_turn = self.state.turn.as_ref().is_some_and(|turn| turn.driver.only_runs().is_none());
        let next = if is_run { "run `drover workflow retry`" } else { "send a message" };
        let reason = format!(
            "{RESTORED} that was taken during this turn, so the turn was not resumed. Its later steps may have run \
             already: check, and then {next} to continue"
        );
        self.withdraw_all_messages()?;
        self.abandon_title(RESTORED)?;
        self.stop_turn(Some(reason.clone()))?;
        // Each child gets its own signal of the restore.
        self.abandon_children(RESTORED)?;
        self.abandon_commands(
            "The store was restored from a backup that was taken while this ran, so its outcome is unknown.",
        )?;
        if self.state.is_attached() {
            self.emit(AgentEnded { reason: RESTORED.into() })?;
        }
        self.finish_rewind(Err(format!("the rewind was not finished because {RESTORED}")))?;
        self.finish_turn(TurnOutcome::Failed, reason)?;
        self.abandon_change(RESTORED)?;
        if had_turn && !is_run {
            self.emit(NoteAdded { text: RESTORED_NOTE.into() })?;
        }
        Ok(())
    }

    /// Gives every background job and running call an unknown outcome.
    fn abandon_commands(&mut self, output: &str) -> DecideResult {
        let unknown = ToolResult::new(ToolOutcome::Unknown, output);
        self.abandon_jobs(&unknown)?;
        self.finish_calls(Call::is_running, &unknown)
    }
}
