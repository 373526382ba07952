//! What a session can be rewound to.

use std::{collections::BTreeSet, path::Path};

use drover_protocol::{Checkpoint, RewindStarted, SessionRewound, Timestamp, TurnOutcome};

use crate::{History, Refusal, State};

/// How many of the latest turns can be undone.
pub const MAX_REWIND: usize = 100;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Past {
    /// The turns that stand.
    marks: Vec<Mark>,
    /// The rewinds that stand, the latest last.
    undone: Vec<Undone>,
    /// The ids of the latest rewinds.
    rewinds: Vec<String>,
    format1: Option<Format1>,
}

#[derive(Clone, Debug, PartialEq)]
struct Mark {
    turn: u32,
    outcome: Option<TurnOutcome>,
    /// As the turn began. Only the latest turns keep it.
    history: Option<History>,
    files: Files,
}

#[derive(Clone, Debug, PartialEq)]
struct Undone {
    /// What it took away of the conversation. The next turn drops that.
    conversation: Option<(Vec<Mark>, History)>,
    files: Files,
}

/// A checkpoint of format 1 is a picture of a whole folder. To tell the session's changes from it takes all of this.
#[derive(Clone, Debug, Default, PartialEq)]
struct Format1 {
    /// When the last work under such a checkpoint ended. `None` while it goes on.
    ended: Option<Timestamp>,
    /// Every checkpoint since, of turns and of rewinds.
    later: Vec<Checkpoint>,
}

/// The checkpoints that hold some of a session's changes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Files {
    /// The oldest first.
    pub checkpoints: Vec<Checkpoint>,
    /// Some have gone with a worktree, or have stayed behind in an import.
    pub are_some_forgotten: bool,
}

/// A rewind whose files are on their way back.
#[derive(Clone, Debug, PartialEq)]
pub struct Restoring {
    pub asked: RewindStarted,
    /// What it takes back.
    pub files: Files,
    /// The conversation has gone back already.
    pub(crate) is_rewound: bool,
}

/// Those of format 1 are named by a commit.
pub fn is_format1(checkpoint: &Checkpoint) -> bool {
    checkpoint.id.as_ref().is_some_and(|id| !id.contains('-'))
}

impl Files {
    fn of(checkpoints: &[Checkpoint]) -> Self {
        Self { checkpoints: checkpoints.to_vec(), are_some_forgotten: false }
    }

    fn forget(&mut self) {
        self.are_some_forgotten |= !std::mem::take(&mut self.checkpoints).is_empty();
    }
}

impl Restoring {
    /// The checkpoints of what it overwrites.
    pub(crate) fn made(&self) -> Vec<Checkpoint> {
        let mut made = Vec::<Checkpoint>::new();
        for Checkpoint { folder, id } in &self.files.checkpoints {
            if id.is_some() && made.iter().all(|known| known.folder != *folder) {
                made.push(Checkpoint { folder: folder.clone(), id: Some(self.asked.checkpoint.clone()) });
            }
        }
        made
    }
}

impl Past {
    pub fn mark(&mut self, turn: u32, history: &History) {
        for undone in &mut self.undone {
            undone.conversation = None;
        }
        self.undone.drain(..self.undone.len().saturating_sub(MAX_REWIND));
        if let Some(oldest) = self.marks.iter_mut().rev().nth(MAX_REWIND - 1) {
            oldest.history = None;
        }
        self.marks.push(Mark { turn, outcome: None, history: Some(history.clone()), files: Files::default() });
    }

    pub fn keep(&mut self, checkpoints: &[Checkpoint]) -> Option<()> {
        self.marks.last_mut()?.files = Files::of(checkpoints);
        self.note(checkpoints);
        Some(())
    }

    fn note(&mut self, checkpoints: &[Checkpoint]) {
        if checkpoints.iter().any(is_format1) {
            self.format1 = Some(Format1::default());
        } else if let Some(format1) = &mut self.format1 {
            format1.later.extend(checkpoints.iter().filter(|checkpoint| checkpoint.id.is_some()).cloned());
        }
    }

    pub fn end(&mut self, outcome: TurnOutcome, at: Timestamp) {
        if let Some(mark) = self.marks.last_mut() {
            mark.outcome = Some(outcome);
        }
        self.end_work(at);
    }

    fn end_work(&mut self, at: Timestamp) {
        if let Some(format1) = &mut self.format1 {
            format1.ended.get_or_insert(at);
        }
    }

    pub fn forget_files(&mut self) {
        self.format1 = None;
        self.marks.iter_mut().for_each(|mark| mark.files.forget());
        for undone in &mut self.undone {
            undone.files.forget();
            undone.conversation.iter_mut().flat_map(|(marks, _)| marks).for_each(|mark| mark.files.forget());
        }
    }

    /// Of format 1, only each folder's first picture counts.
    fn join<'a>(&self, parts: impl Iterator<Item = &'a Files>) -> Files {
        let mut all = Files::default();
        for part in parts {
            all.are_some_forgotten |= part.are_some_forgotten;
            for checkpoint in &part.checkpoints {
                let has_picture = |known: &Checkpoint| known.folder == checkpoint.folder && known.id.is_some();
                if !is_format1(checkpoint) || !all.checkpoints.iter().any(has_picture) {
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
}

impl State {
    /// The turns that can be undone, the oldest first.
    pub fn standing_turns(&self) -> impl DoubleEndedIterator<Item = u32> {
        self.past.marks.iter().filter(|mark| mark.history.is_some()).map(|mark| mark.turn)
    }

    pub fn rewound_turns(&self) -> BTreeSet<u32> {
        let stands = |turn: &u32| self.past.marks.binary_search_by_key(turn, |mark| mark.turn).is_ok();
        (1..=self.turns).filter(|turn| !stands(turn)).collect()
    }

    pub fn has_made_rewind(&self, id: &str) -> bool {
        self.past.rewinds.iter().any(|made| made == id)
    }

    pub fn is_rewound(&self) -> bool {
        self.past.marks.last().map_or(0, |mark| mark.turn) != self.turns
    }

    /// How the latest turn has ended, unless it is undone.
    pub fn standing_outcome(&self) -> Option<TurnOutcome> {
        self.past.marks.last().filter(|_| !self.is_rewound())?.outcome
    }

    /// This turn has a folder with no checkpoint, and no person has allowed anything in it yet.
    pub fn lacks_checkpoint(&self) -> bool {
        self.turn.as_ref().is_some_and(|turn| turn.lacks_checkpoint)
    }

    /// When the last work under a checkpoint of format 1 ended.
    pub fn format1_ended(&self) -> Option<Timestamp> {
        self.past.format1.as_ref()?.ended
    }

    /// The changes of a turn and of all later. With `None`, of all turns.
    pub fn files_since(&self, turn: Option<u32>) -> Result<Files, Refusal> {
        let from =
            match turn {
                Some(turn) => self.past.marks.iter().position(|mark| mark.turn == turn).ok_or_else(|| {
                    Refusal::NothingToUndo(format!("turn {turn} has not happened, or has been undone"))
                })?,
                None => 0,
            };
        Ok(self.past.join(self.past.marks[from..].iter().map(|mark| &mark.files)))
    }

    /// What a rewind to before a turn takes back. With `None`, what the latest rewind has changed.
    pub fn files_to_take_back(&self, turn: Option<u32>) -> Result<Files, Refusal> {
        let Some(turn) = turn else {
            let none = || Refusal::NothingToUndo("there is no rewind to undo".into());
            return Ok(self.past.join([&self.past.undone.last().ok_or_else(none)?.files].into_iter()));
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
        let taken_away = self.past.undone.iter().flat_map(|undone| &undone.conversation).flat_map(|(marks, _)| marks);
        let of_turns = self.past.marks.iter().chain(taken_away).map(|mark| &mark.files);
        let files = of_turns.chain(self.past.undone.iter().map(|undone| &undone.files));
        files.flat_map(|files| &files.checkpoints).chain(self.past.format1.iter().flat_map(|format1| &format1.later))
    }

    /// Whether undoing the latest rewind brings its conversation back too.
    pub fn can_undo_conversation(&self) -> bool {
        self.past.undone.last().is_some_and(|undone| undone.conversation.is_some())
    }

    /// Its last turn was in a worktree, and its next will not be.
    pub(crate) fn has_left_worktree(&self) -> bool {
        let is_outside = |worktree: &String| !Path::new(&self.settings.cwd).starts_with(worktree);
        self.settings.worktree.is_none() && self.last_worktree.as_ref().is_some_and(is_outside)
    }

    pub(crate) fn start_rewind(&mut self, asked: &RewindStarted) -> Option<()> {
        let files = self.files_to_take_back(asked.turn).ok().filter(|_| self.turn.is_none())?;
        self.restoring = Some(Restoring { asked: asked.clone(), files, is_rewound: false });
        self.past.rewinds.drain(..self.past.rewinds.len().saturating_sub(MAX_REWIND - 1));
        self.past.rewinds.push(asked.id.clone());
        Some(())
    }

    pub(crate) fn fail_rewind(&mut self) -> Option<()> {
        let failed = self.restoring.take()?;
        self.past.rewinds.retain(|id| *id != failed.asked.id);
        Some(())
    }

    pub(crate) fn rewind(&mut self, SessionRewound { turn, before, id }: &SessionRewound) -> Option<()> {
        if self.restoring.is_none() {
            // In format 1 a rewind begins here.
            let id = id.clone().unwrap_or_default();
            let checkpoint = format!("format1-r{id}");
            self.start_rewind(&RewindStarted { turn: *turn, id, checkpoint, force: false, partial: true })?;
        }
        self.restoring.as_mut()?.is_rewound = true;
        if let Some(turn) = *turn {
            let marks = self.past.marks.split_off(self.past.marks.partition_point(|mark| mark.turn < turn));
            let history = std::mem::replace(&mut self.history, marks.first()?.history.clone()?);
            self.past.undone.push(Undone { conversation: Some((marks, history)), files: Files::of(before) });
        } else {
            let (marks, history) = self.past.undone.pop()?.conversation?;
            self.history = history;
            self.past.marks.extend(marks);
        }
        self.past.note(before);
        Some(())
    }

    pub(crate) fn end_rewind(&mut self, at: Timestamp) -> Option<()> {
        let restoring = self.restoring.take()?;
        if !restoring.is_rewound {
            // Only files have come back. They count as the latest turn's work.
            let made = restoring.made();
            self.past.undone.pop()?;
            self.past.note(&made);
            if let Some(mark) = self.past.marks.last_mut() {
                mark.files.checkpoints.extend(made);
            }
        }
        self.past.end_work(at);
        Some(())
    }
}
