//! What a local forge holds, whichever API shows it.
//!
//! A *note* is anything that someone has written on, or done to, a pull or an issue.

use std::collections::HashMap;

use jiff::Timestamp;

use super::repository::Repository;
use crate::forge::{CheckState, Pull, PullState, User};

pub(super) struct Site {
    pub(super) repository: Repository,
    pub(super) issues: Vec<Issue>,
    pub(super) notes: Vec<Note>,
    pub(super) checks: Vec<Check>,
    pulls: Vec<Pull>,
    /// Whether a base and a head merge cleanly, for those that have been asked about.
    mergeable: HashMap<(String, String), bool>,
}

#[derive(Clone)]
pub(super) struct Issue {
    pub(super) number: u64,
    pub(super) author: User,
    pub(super) title: String,
    pub(super) body: String,
    pub(super) created_at: Timestamp,
}

#[derive(Clone)]
pub(super) struct Note {
    pub(super) id: u64,
    /// The number of its pull or issue.
    pub(super) on: u64,
    pub(super) author: User,
    pub(super) kind: NoteKind,
    /// For a label, its name.
    pub(super) text: String,
    pub(super) created_at: Timestamp,
}

#[derive(Clone, PartialEq)]
pub(super) enum NoteKind {
    Comment,
    Review(Verdict),
    Line(Line),
    Label,
    /// The issue's text has been replaced.
    Edit,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    Approves,
    WantsChanges,
    OnlyComments,
}

/// Where a comment on a line is.
#[derive(Clone, PartialEq)]
pub(super) struct Line {
    pub(super) path: String,
    pub(super) number: u64,
    /// The id of the review that it is a part of.
    pub(super) review: u64,
    /// The id of the first comment of its thread, unless it is that one.
    pub(super) answers: Option<u64>,
}

pub(super) struct Check {
    pub(super) id: u64,
    pub(super) commit: String,
    pub(super) name: String,
    pub(super) state: CheckState,
    pub(super) log: String,
}

impl Check {
    /// Whether it is a job of the forge's own CI, with a log. One whose name has a slash, such as `ci/lint`, is a status
    /// that another service has posted, and has only a description.
    pub(super) fn is_job(&self) -> bool {
        !self.name.contains('/')
    }
}

/// What several checks come to together.
pub(super) fn overall_state(checks: &[&Check]) -> CheckState {
    let has = |state: &CheckState| checks.iter().any(|check| check.state == *state);
    [CheckState::Failed, CheckState::Pending].into_iter().find(has).unwrap_or(CheckState::Passed)
}

/// Why a pull was not opened.
pub(super) enum NotOpened {
    NoSuchBranch,
    OpenAlready,
}

/// Why a pull was not merged.
pub(super) enum NotMerged {
    /// It is closed, a draft, or in conflict.
    NotMergeable,
    HeadHasMoved,
}

impl Site {
    pub(super) fn new(repository: Repository) -> Self {
        Self {
            repository,
            issues: Vec::new(),
            notes: Vec::new(),
            checks: Vec::new(),
            pulls: Vec::new(),
            mergeable: HashMap::new(),
        }
    }

    pub(super) fn next_number(&self) -> u64 {
        (self.pulls.len() + self.issues.len()) as u64 + 1
    }

    /// All pulls, the oldest first. An open one follows its branch, and is closed once that has gone.
    pub(super) fn pulls(&mut self) -> &mut [Pull] {
        for pull in self.pulls.iter_mut().filter(|pull| pull.state == PullState::Open) {
            match self.repository.head(&pull.branch) {
                Some(head) => pull.head = head,
                None => pull.state = PullState::Closed,
            }
        }
        &mut self.pulls
    }

    pub(super) fn pull(&mut self, number: u64) -> Option<&mut Pull> {
        self.pulls().iter_mut().find(|pull| pull.number == number)
    }

    pub(super) fn open_pull(&mut self, branch: &str, base: &str, title: &str) -> Result<&mut Pull, NotOpened> {
        let head = self.repository.head(base).and(self.repository.head(branch)).ok_or(NotOpened::NoSuchBranch)?;
        if self.pulls().iter().any(|pull| pull.state == PullState::Open && pull.branch == branch && pull.base == base) {
            return Err(NotOpened::OpenAlready);
        }
        let pull = Pull {
            number: self.next_number(),
            title: title.into(),
            body: String::new(),
            state: PullState::Open,
            is_draft: false,
            branch: branch.into(),
            base: base.into(),
            head,
        };
        Ok(self.pulls.push_mut(pull))
    }

    /// Whether a pull merges cleanly. The real forges find that out in the background, so the first answer is `None`.
    pub(super) fn is_mergeable(&mut self, pull: &Pull) -> Option<bool> {
        let key = (self.repository.head(&pull.base)?, pull.head.clone());
        let known = self.mergeable.get(&key).copied();
        if known.is_none() {
            let is_clean = self.repository.merged_tree(&key.0, &key.1).is_some();
            self.mergeable.insert(key, is_clean);
        }
        known
    }

    /// Merges a pull if it stands at `head`, and returns the merge commit.
    pub(super) fn merge(&mut self, number: u64, head: Option<&str>) -> Result<String, NotMerged> {
        let repository = self.repository.clone();
        let pull = self.pull(number).filter(|pull| pull.state == PullState::Open && !pull.is_draft);
        let pull = pull.ok_or(NotMerged::NotMergeable)?;
        if head.is_some_and(|head| head != pull.head) {
            return Err(NotMerged::HeadHasMoved);
        }
        let commit = repository.merge(&pull.base, &pull.head).ok_or(NotMerged::NotMergeable)?;
        pull.state = PullState::Merged;
        Ok(commit)
    }

    pub(super) fn add_note(&mut self, on: u64, author: User, kind: NoteKind, text: &str) -> Note {
        let id = self.notes.len() as u64 + 1001;
        self.notes.push_mut(Note { id, on, author, kind, text: text.into(), created_at: Timestamp::now() }).clone()
    }

    /// The notes on a pull or an issue, the oldest first.
    pub(super) fn notes_on(&self, number: u64) -> impl DoubleEndedIterator<Item = &Note> {
        self.notes.iter().filter(move |note| note.on == number)
    }

    pub(super) fn labels(&self, issue: u64) -> Vec<&str> {
        self.notes_on(issue).filter(|note| note.kind == NoteKind::Label).map(|note| note.text.as_str()).collect()
    }

    pub(super) fn updated_at(&self, issue: &Issue) -> Timestamp {
        self.notes_on(issue.number).next_back().map_or(issue.created_at, |note| note.created_at)
    }

    /// The issues that have all of these labels, with commas between them, and have changed since then. The newest is
    /// first.
    pub(super) fn find_issues(&self, labels: Option<&str>, since: Option<Timestamp>) -> Vec<&Issue> {
        let fits = |issue: &&Issue| {
            let mut wanted = labels.into_iter().flat_map(|labels| labels.split(','));
            wanted.all(|label| self.labels(issue.number).contains(&label))
                && since.is_none_or(|since| self.updated_at(issue) >= since)
        };
        self.issues.iter().rev().filter(fits).collect()
    }

    /// The log of the job with this id.
    pub(super) fn log(&self, id: &str) -> Option<String> {
        self.checks.iter().find(|check| check.is_job() && check.id.to_string() == id).map(|check| check.log.clone())
    }

    /// A commit's checks, the oldest first. With `only_latest`, a check that ran again is there once.
    pub(super) fn checks_of(&self, commit: &str, only_latest: bool) -> Vec<&Check> {
        let commit = self.repository.head(commit).unwrap_or_else(|| commit.to_owned());
        let all: Vec<&Check> = self.checks.iter().filter(|check| check.commit == commit).collect();
        let is_latest = |check: &Check| !all.iter().any(|other| other.name == check.name && other.id > check.id);
        all.iter().copied().filter(|check| !only_latest || is_latest(check)).collect()
    }
}
