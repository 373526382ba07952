//! What a session can be rewound to: the conversation and the checkpoints of each turn, and the rewinds made so far.
//!
//! A *checkpoint* records the changes that one turn or rewind has made to one folder. *Format 1* is the older format of
//! logs; see [`Format1`].
//!
//! A checkpoint with no `id` stands for a folder whose changes could not be recorded.

use std::ops::Range;

use drover_protocol::{Checkpoint, Timestamp, TurnOutcome, TurnStarted};

use crate::History;

/// How many of the latest turns can be undone.
pub const MAX_REWIND: usize = 100;

/// How far the times that the kernel gives to files may be behind the clock.
const FILE_CLOCK_LAG_MS: i64 = 20;

/// The turns and the rewinds that can still be undone.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct RewindHistory {
    /// One point for each turn that has not been undone, the oldest first.
    pub points: Vec<RewindPoint>,
    /// The rewinds that have not been undone, the latest last.
    pub rewinds: Vec<Rewind>,
    pub format1: Option<Format1>,
}

/// The start of a turn.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct RewindPoint {
    pub turn: u32,
    /// Whether it only ran a command, with no agent.
    pub is_command: bool,
    /// How that turn ended. One that only ran a command repeats the outcome before it.
    pub outcome: Option<TurnOutcome>,
    /// The history as the turn began. Only the latest turns keep it.
    pub history: Option<History>,
    /// The turn's changes to files.
    pub files: Files,
}

/// What it takes to undo a rewind.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Rewind {
    /// What it took out of the conversation. The next turn drops that.
    pub removed: Option<RemovedTurns>,
    /// Its own changes to files.
    pub files: Files,
}

/// The turns that a rewind has taken out of the conversation.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct RemovedTurns {
    pub points: Vec<RewindPoint>,
    /// The history just before the rewind.
    pub history: History,
}

/// What is kept for a log that has checkpoints of format 1.
///
/// Such a checkpoint is a snapshot of a whole folder, so it takes these facts to tell which changes were the session's.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Format1 {
    /// When the last work under such a checkpoint ended. `None` while it goes on.
    pub ended: Option<Timestamp>,
    /// Every checkpoint of the current format that has been taken since, by turns and by rewinds.
    later: Vec<Checkpoint>,
    /// The times before `ended` in which the session was idle or waited for a person, in milliseconds. A file that
    /// changed in one of them was changed by somebody else.
    pauses: Vec<Range<i64>>,
    /// When the pause that is under way began.
    paused_since: Option<Timestamp>,
}

impl Format1 {
    pub fn pause(&mut self, at: Timestamp) {
        self.paused_since.get_or_insert(at);
    }

    pub fn resume(&mut self, at: Timestamp) {
        if let Some(since) = self.paused_since.take()
            && self.later.is_empty()
        {
            self.pauses.push(since.as_millis() + 1..at.as_millis() - FILE_CLOCK_LAG_MS);
        }
    }

    /// All the times in which no work was done under such a checkpoint.
    pub fn pauses(&self) -> Vec<Range<i64>> {
        let last = self.paused_since.into_iter().chain(self.ended).map(|since| since.as_millis() + 1..i64::MAX);
        self.pauses.iter().cloned().chain(last).collect()
    }
}

/// The checkpoints that hold some of a session's changes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Files {
    /// The oldest first.
    pub checkpoints: Vec<Checkpoint>,
    /// Whether some have gone with a worktree, or have stayed behind in an import.
    pub are_some_forgotten: bool,
}

/// Whether a checkpoint is of format 1, in which its id is a commit's hash.
pub fn is_format1(checkpoint: &Checkpoint) -> bool {
    checkpoint.id.as_ref().is_some_and(|id| !id.contains('-'))
}

impl Files {
    pub(super) fn of(checkpoints: &[Checkpoint]) -> Self {
        Self { checkpoints: checkpoints.to_vec(), are_some_forgotten: false }
    }

    fn forget(&mut self) {
        if !self.checkpoints.is_empty() {
            self.checkpoints.clear();
            self.are_some_forgotten = true;
        }
    }
}

impl RewindHistory {
    /// Records the start of a turn, and drops what is now too old to be undone.
    pub fn add_point(&mut self, started: &TurnStarted, history: &History) {
        for rewind in &mut self.rewinds {
            rewind.removed = None;
        }
        self.rewinds.drain(..self.rewinds.len().saturating_sub(MAX_REWIND));
        if let Some(oldest) = self.points.iter_mut().rev().nth(MAX_REWIND - 1) {
            oldest.history = None;
        }
        self.points.push(RewindPoint {
            turn: started.turn,
            is_command: started.only_runs.is_some(),
            outcome: None,
            history: Some(history.clone()),
            files: Files::default(),
        });
    }

    /// Keeps `format1` up to date with new checkpoints.
    pub fn track_format1(&mut self, checkpoints: &[Checkpoint]) {
        if checkpoints.iter().any(is_format1) {
            let pauses = self.format1.take().map(|earlier| earlier.pauses).unwrap_or_default();
            self.format1 = Some(Format1 { pauses, ..Format1::default() });
        } else if let Some(format1) = &mut self.format1 {
            format1.later.extend(checkpoints.iter().filter(|checkpoint| checkpoint.id.is_some()).cloned());
        }
    }

    /// Records that a turn or a rewind has stopped changing files.
    pub fn end_work(&mut self, at: Timestamp) {
        if let Some(format1) = &mut self.format1 {
            format1.ended.get_or_insert(at);
        }
    }

    pub fn forget_checkpoints(&mut self) {
        self.format1 = None;
        for point in &mut self.points {
            point.files.forget();
        }
        for rewind in &mut self.rewinds {
            rewind.files.forget();
            if let Some(removed) = &mut rewind.removed {
                for point in &mut removed.points {
                    point.files.forget();
                }
            }
        }
    }

    /// Joins the changes of several turns or rewinds. Of format 1, only each folder's first snapshot counts.
    pub fn join<'a>(&self, parts: impl IntoIterator<Item = &'a Files>) -> Files {
        let mut all = Files::default();
        for part in parts {
            all.are_some_forgotten |= part.are_some_forgotten;
            for checkpoint in &part.checkpoints {
                let covers_folder = |known: &Checkpoint| known.folder == checkpoint.folder && known.id.is_some();
                if !is_format1(checkpoint) || !all.checkpoints.iter().any(covers_folder) {
                    all.checkpoints.push(checkpoint.clone());
                }
            }
        }
        if let Some(format1) = &self.format1
            && all.checkpoints.iter().any(is_format1)
        {
            all.checkpoints.retain(|checkpoint| checkpoint.id.is_none() || is_format1(checkpoint));
            all.checkpoints.extend_from_slice(&format1.later);
        }
        all
    }

    pub fn checkpoints(&self) -> impl Iterator<Item = &Checkpoint> {
        let removed = self.rewinds.iter().flat_map(|rewind| &rewind.removed).flat_map(|removed| &removed.points);
        let of_turns = self.points.iter().chain(removed).flat_map(|point| &point.files.checkpoints);
        let of_rewinds = self.rewinds.iter().flat_map(|rewind| &rewind.files.checkpoints);
        let after_format1 = self.format1.iter().flat_map(|format1| &format1.later);
        of_turns.chain(of_rewinds).chain(after_format1)
    }
}
