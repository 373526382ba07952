//! Checkpoints, rewinds, and the end of a worktree. A turn *stands* until a rewind has undone it.
//!
//! A *checkpoint* records the changes that one turn or rewind has made to one folder. *Format 1* is the older format of
//! logs, in which a checkpoint is a snapshot of the whole folder.
//!
//! A checkpoint with no `id` stands for a folder whose changes could not be recorded. A worktree's `origin` is the
//! user's folder that it was made from.
//!
//! `rewind_history` has one *point* for each turn that stands, with the history as that turn began and the turn's
//! checkpoints, and a record of each rewind that can still be undone. A rewind with no `turn` undoes the latest rewind.

mod past;

use std::{collections::BTreeSet, ops::Range, path::Path};

use drover_protocol::{
    Checkpoint, EventData, FilesRestored, RewindFailed, RewindStarted, SessionCreated, SessionRewound, Status,
    Timestamp, TurnCheckpointed, TurnOutcome, TurnStarted, WorktreeClosed,
};

pub use self::past::{Files, MAX_REWIND, is_format1};
use self::past::{Format1, RemovedTurns, Rewind, RewindHistory};
use super::{DecideResult, Decider, FoldResult, NO_TURN, State, require};
use crate::Refusal;

const NO_REWIND: &str = "no rewind is under way";
const NO_REWIND_TO_UNDO: &str = "there is no rewind to undo";

/// The part of a session's state that rewinds and worktrees need.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Undo {
    /// The rewind that is under way.
    pub restoring: Option<Restoring>,
    /// Once the session's worktree is closed: whether it was merged, rather than discarded.
    pub worktree_merged: Option<bool>,
    /// The path of the worktree that the session began in, until a turn has begun elsewhere.
    last_worktree: Option<String>,
    /// The ids of the latest rewinds, so that a request which is sent again changes nothing.
    rewind_ids: Vec<String>,
    rewind_history: RewindHistory,
}

/// A rewind whose files are on their way back.
#[derive(Clone, Debug, PartialEq)]
pub struct Restoring {
    pub asked: RewindStarted,
    /// The changes that it takes back.
    pub files: Files,
    /// Whether the conversation has gone back already.
    is_rewound: bool,
}

impl Restoring {
    /// The checkpoints that hold what the rewind itself overwrites, one for each folder.
    fn own_checkpoints(&self) -> Vec<Checkpoint> {
        let mut own = Vec::<Checkpoint>::new();
        for Checkpoint { folder, id } in &self.files.checkpoints {
            if id.is_some() && own.iter().all(|known| known.folder != *folder) {
                own.push(Checkpoint { folder: folder.clone(), id: Some(self.asked.checkpoint.clone()) });
            }
        }
        own
    }
}

impl Undo {
    pub(super) fn new(settings: &SessionCreated) -> Self {
        Self { last_worktree: settings.worktree.as_ref().map(|worktree| worktree.path.clone()), ..Self::default() }
    }

    pub(super) fn end_turn(&mut self, outcome: Option<TurnOutcome>, at: Timestamp) {
        if let Some(point) = self.rewind_history.points.last_mut() {
            point.outcome = outcome;
        }
        self.rewind_history.end_work(at);
    }

    /// Notes when work under a checkpoint of format 1 stops for a while, and when it goes on.
    pub(super) fn record_pause(&mut self, at: Timestamp, event: &EventData) {
        let Some(format1) = &mut self.rewind_history.format1 else { return };
        match event {
            EventData::TurnFinished(_) | EventData::InteractionOpened(_) | EventData::FilesRestored(_) => {
                format1.pause(at)
            }
            EventData::TurnStarted(_) | EventData::InteractionResolved(_) | EventData::SessionRewound(_) => {
                format1.resume(at)
            }
            _ => {}
        }
    }

    /// Drops every checkpoint, since the files that they are about are out of reach.
    pub(super) fn forget_checkpoints(&mut self) {
        self.rewind_history.forget_checkpoints();
    }

    /// For a session that has had a worktree: whether a turn has begun elsewhere since.
    pub(super) fn has_worked_outside_worktree(&self) -> bool {
        self.last_worktree.is_none()
    }

    pub(super) fn forget_worktree(&mut self) {
        self.last_worktree = None;
    }
}

impl State {
    /// The turns that can be undone, the oldest first.
    pub fn standing_turns(&self) -> impl DoubleEndedIterator<Item = u32> {
        // Only the points of the latest turns keep their history.
        self.undo.rewind_history.points.iter().filter(|point| point.history.is_some()).map(|point| point.turn)
    }

    /// The latest turn that can be undone, leaving out those that only ran a command.
    pub fn last_turn_to_undo(&self) -> Option<u32> {
        let points = &self.undo.rewind_history.points;
        points.iter().rfind(|point| point.history.is_some() && !point.is_command).map(|point| point.turn)
    }

    pub fn rewound_turns(&self) -> BTreeSet<u32> {
        let stands =
            |turn: &u32| self.undo.rewind_history.points.binary_search_by_key(turn, |point| point.turn).is_ok();
        (1..=self.turns).filter(|turn| !stands(turn)).collect()
    }

    pub fn has_made_rewind(&self, id: &str) -> bool {
        self.undo.rewind_ids.iter().any(|made| made == id)
    }

    /// Whether the latest turn has been undone.
    pub fn is_rewound(&self) -> bool {
        self.undo.rewind_history.points.last().map_or(0, |point| point.turn) != self.turns
    }

    /// How the latest turn has ended, unless it is undone.
    pub fn standing_outcome(&self) -> Option<TurnOutcome> {
        if self.is_rewound() { None } else { self.undo.rewind_history.points.last()?.outcome }
    }

    /// Whether this turn has a folder with no checkpoint, and no person has allowed anything in it yet.
    pub fn lacks_checkpoint(&self) -> bool {
        self.turn.as_ref().is_some_and(|turn| turn.lacks_checkpoint)
    }

    /// The times in which the session did no work under its checkpoints of format 1, in milliseconds.
    pub fn format1_pauses(&self) -> Vec<Range<i64>> {
        self.undo.rewind_history.format1.as_ref().map(Format1::pauses).unwrap_or_default()
    }

    /// The changes of a turn and of all later ones. With `None`, those of all turns.
    pub fn files_since(&self, turn: Option<u32>) -> Result<Files, Refusal> {
        let past = &self.undo.rewind_history;
        let mut from = 0;
        if let Some(turn) = turn {
            let unknown = || Refusal::NothingToUndo(format!("turn {turn} does not exist, or was already undone"));
            from = past.points.iter().position(|point| point.turn == turn).ok_or_else(unknown)?;
        }
        Ok(past.join(past.points[from..].iter().map(|point| &point.files)))
    }

    /// What a rewind to before a turn takes back. With `None`, what the latest rewind has changed.
    pub fn files_to_take_back(&self, turn: Option<u32>) -> Result<Files, Refusal> {
        let Some(turn) = turn else {
            let past = &self.undo.rewind_history;
            let rewind = past.rewinds.last().ok_or_else(|| Refusal::NothingToUndo(NO_REWIND_TO_UNDO.into()))?;
            return Ok(past.join([&rewind.files]));
        };
        let files = self.files_since(Some(turn))?;
        if self.standing_turns().any(|standing| standing == turn) {
            Ok(files)
        } else {
            Err(Refusal::NothingToUndo(format!("turn {turn} is not among the last {MAX_REWIND}")))
        }
    }

    /// Every checkpoint that a diff or a rewind may need.
    pub fn checkpoints(&self) -> impl Iterator<Item = &Checkpoint> {
        self.undo.rewind_history.checkpoints()
    }

    /// Whether undoing the latest rewind brings its conversation back too.
    pub fn can_undo_conversation(&self) -> bool {
        // `removed` holds the turns that the rewind took out. They are dropped when another turn begins.
        self.undo.rewind_history.rewinds.last().is_some_and(|rewind| rewind.removed.is_some())
    }

    /// Whether the session's last turn was in a worktree, and its next will not be.
    pub(super) fn has_left_worktree(&self) -> bool {
        let Some(worktree) = &self.undo.last_worktree else { return false };
        self.settings.worktree.is_none() && !Path::new(&self.settings.cwd).starts_with(worktree)
    }

    /// Remembers the conversation as a turn begins.
    pub(super) fn add_rewind_point(&mut self, started: &TurnStarted) {
        self.undo.rewind_history.add_point(started, &self.history);
        if self.has_left_worktree() {
            self.undo.forget_worktree();
        }
    }

    pub(super) fn on_turn_checkpointed(&mut self, TurnCheckpointed { checkpoints }: &TurnCheckpointed) -> FoldResult {
        let turn = self.turn_mut()?;
        turn.is_checkpointed = true;
        turn.lacks_checkpoint = checkpoints.iter().any(|checkpoint| checkpoint.id.is_none());
        self.undo.rewind_history.points.last_mut().ok_or(NO_TURN)?.files = Files::of(checkpoints);
        // A checkpoint of format 1 is compared with the later ones, so those are noted for it.
        self.undo.rewind_history.track_format1(checkpoints);
        Ok(())
    }

    pub(super) fn on_rewind_started(&mut self, asked: &RewindStarted) -> FoldResult {
        require(self.turn.is_none(), "a turn is under way")?;
        let files = self.files_to_take_back(asked.turn).or(Err("there is no such turn or rewind to undo"))?;
        self.undo.restoring = Some(Restoring { asked: asked.clone(), files, is_rewound: false });
        let ids = &mut self.undo.rewind_ids;
        ids.drain(..ids.len().saturating_sub(MAX_REWIND - 1));
        ids.push(asked.id.clone());
        Ok(())
    }

    pub(super) fn on_rewind_failed(&mut self) -> FoldResult {
        let failed = self.undo.restoring.take().ok_or(NO_REWIND)?;
        self.undo.rewind_ids.retain(|id| *id != failed.asked.id);
        Ok(())
    }

    pub(super) fn on_session_rewound(&mut self, SessionRewound { turn, before, id }: &SessionRewound) -> FoldResult {
        if self.undo.restoring.is_none() {
            // A log of format 1 has no `rewind.started`, so its rewind begins here.
            let id = id.clone().unwrap_or_default();
            let checkpoint = format!("format1-r{id}");
            self.on_rewind_started(&RewindStarted { turn: *turn, id, checkpoint, force: false, partial: true })?;
        }
        self.undo.restoring.as_mut().ok_or(NO_REWIND)?.is_rewound = true;
        match *turn {
            Some(turn) => self.remove_turns_from(turn, Files::of(before))?,
            None => self.bring_back_removed_turns()?,
        }
        self.undo.rewind_history.track_format1(before);
        self.remove_unchecked_prompts();
        // An external agent's own conversation, and a workflow's finished steps, still have what was undone.
        self.external.forget_conversation();
        self.progress.forget_steps();
        self.outcome = None;
        Ok(())
    }

    /// Takes a turn and all later ones out of the conversation. `files` are the rewind's own changes.
    fn remove_turns_from(&mut self, turn: u32, files: Files) -> FoldResult {
        let past = &mut self.undo.rewind_history;
        let points = past.points.split_off(past.points.partition_point(|point| point.turn < turn));
        let earlier = points.first().and_then(|point| point.history.clone()).ok_or("that turn cannot be undone")?;
        let history = std::mem::replace(&mut self.history, earlier);
        past.rewinds.push(Rewind { removed: Some(RemovedTurns { points, history }), files });
        Ok(())
    }

    fn bring_back_removed_turns(&mut self) -> FoldResult {
        let rewind = self.undo.rewind_history.rewinds.pop().ok_or(NO_REWIND_TO_UNDO)?;
        let removed = rewind.removed.ok_or("a turn has begun since that rewind")?;
        self.history = removed.history;
        self.undo.rewind_history.points.extend(removed.points);
        Ok(())
    }

    pub(super) fn on_files_restored(&mut self, at: Timestamp) -> FoldResult {
        let restoring = self.undo.restoring.take().ok_or(NO_REWIND)?;
        let past = &mut self.undo.rewind_history;
        if !restoring.is_rewound {
            // An earlier rewind's files have come back without its conversation. They count as the latest turn's work.
            let checkpoints = restoring.own_checkpoints();
            past.rewinds.pop().ok_or(NO_REWIND_TO_UNDO)?;
            past.track_format1(&checkpoints);
            if let Some(point) = past.points.last_mut() {
                point.files.checkpoints.extend(checkpoints);
            }
        }
        past.end_work(at);
        Ok(())
    }

    pub(super) fn on_worktree_closed(&mut self, closed: &WorktreeClosed) -> FoldResult {
        self.settings.cwd = self.settings.worktree.take().ok_or("the session has no worktree")?.origin;
        self.undo.worktree_merged = Some(closed.merged);
        self.undo.forget_checkpoints();
        Ok(())
    }
}

impl Decider<'_> {
    pub(super) fn handle_checkpoints(
        &mut self,
        turn: u32,
        checkpoints: Vec<Checkpoint>,
        warnings: Vec<String>,
    ) -> DecideResult {
        if turn != self.state.turns || self.state.turn.as_ref().is_none_or(|turn| turn.is_checkpointed) {
            return Ok(());
        }
        self.warn(warnings)?;
        self.emit(TurnCheckpointed { checkpoints })
    }

    pub(super) fn rewind(&mut self, asked: RewindStarted, seen_turns: u32) -> DecideResult {
        if self.state.has_made_rewind(&asked.id) {
            return Ok(());
        }
        self.require_still_idle(seen_turns)?;
        if self.state.is_worktree_busy() {
            return Err(Refusal::NotIdle);
        }
        self.state.files_to_take_back(asked.turn)?;
        self.cancel_merge("the session was rewound")?;
        self.emit(asked)
    }

    /// Ends the rewind that is under way. The conversation goes back only once the files have.
    pub(super) fn finish_rewind(&mut self, result: Result<FilesRestored, String>) -> DecideResult {
        let Some(restoring) = &self.state.undo.restoring else { return Ok(()) };
        let RewindStarted { turn, id, .. } = restoring.asked.clone();
        match result {
            Ok(restored) => {
                if !restoring.is_rewound && (turn.is_some() || self.state.can_undo_conversation()) {
                    self.emit(SessionRewound { turn, before: restoring.own_checkpoints(), id: Some(id) })?;
                }
                self.emit(restored)
            }
            Err(reason) if restoring.is_rewound => {
                self.emit(FilesRestored { warnings: vec![reason], ..FilesRestored::default() })
            }
            Err(reason) => self.emit(RewindFailed { reason }),
        }
    }

    /// Refuses unless the session is idle, and has had no turn since the caller looked.
    pub(super) fn require_still_idle(&self, seen_turns: u32) -> DecideResult {
        let is_unchanged = self.state.status() == Status::Idle && self.state.turns == seen_turns;
        if is_unchanged { Ok(()) } else { Err(Refusal::NotIdle) }
    }
}
