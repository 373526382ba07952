//! Checkpoints, rewinds, and the end of a worktree.

use drover_protocol::{
    Checkpoint, FilesRestored, RewindFailed, RewindStarted, SessionRewound, Status, TurnCheckpointed, Warning,
    WorktreeClosed,
};

use super::{Decided, Decider, Refusal};

impl Decider<'_> {
    pub(super) fn checkpointed(&mut self, turn: u32, checkpoints: Vec<Checkpoint>, warnings: Vec<String>) -> Decided {
        if turn != self.state.turns || self.state.turn.as_ref().is_none_or(|turn| turn.checkpointed) {
            return Ok(());
        }
        warnings.into_iter().try_for_each(|text| self.emit(Warning { text }))?;
        self.emit(TurnCheckpointed { checkpoints })
    }

    pub(super) fn rewind(&mut self, asked: RewindStarted, seen: u32) -> Decided {
        if self.state.has_made_rewind(&asked.id) {
            return Ok(());
        }
        self.still_idle(seen)?;
        self.state.files_to_take_back(asked.turn)?;
        self.emit(asked)
    }

    /// The conversation goes back only once the files have.
    pub(super) fn restored(&mut self, result: Result<FilesRestored, String>) -> Decided {
        let Some(restoring) = self.state.restoring.clone() else { return Ok(()) };
        let RewindStarted { turn, id, .. } = restoring.asked.clone();
        match result {
            Ok(restored) => {
                if !restoring.is_rewound && (turn.is_some() || self.state.can_undo_conversation()) {
                    self.emit(SessionRewound { turn, before: restoring.made(), id: Some(id) })?;
                }
                self.emit(restored)
            }
            Err(reason) if restoring.is_rewound => {
                self.emit(FilesRestored { warnings: vec![reason], ..FilesRestored::default() })
            }
            Err(reason) => self.emit(RewindFailed { reason }),
        }
    }

    pub(super) fn close_worktree(&mut self, closed: WorktreeClosed, seen: u32) -> Decided {
        self.still_idle(seen)?;
        if self.state.settings.worktree.is_some() { self.emit(closed) } else { Ok(()) }
    }

    fn still_idle(&self, seen: u32) -> Decided {
        if self.state.status() == Status::Idle && self.state.turns == seen { Ok(()) } else { Err(Refusal::NotIdle) }
    }
}
