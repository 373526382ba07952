//! A made-up repository, its worktrees and its forge.
//!
//! A [`Tree`] is a set of numbered edits, and is also its own commit. So merging is a union, and a commit is an ancestor
//! of those that contain it. Whether the check passes depends on all of a tree's edits together, so two changes that
//! pass alone may fail once they are combined.

use std::collections::{BTreeMap, BTreeSet};

use drover_protocol::{
    Feedback, ForgeCheck, ForgeCheckState, Inspection, PullRequestObserved, PullRequestState, PullRequestView,
    SessionId,
};

/// How many files there are. An edit's number says which of them it is in.
const FILES: u32 = 4;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tree(BTreeSet<u32>);

impl Tree {
    pub fn id(&self) -> String {
        self.0.iter().fold("t".to_owned(), |id, edit| format!("{id}-{edit}"))
    }

    pub fn parse(id: &str) -> Self {
        Self(id.split('-').filter_map(|edit| edit.parse().ok()).collect())
    }

    pub fn passes_check(&self) -> bool {
        self.0.iter().sum::<u32>() % 5 != 3
    }

    pub fn passes_forges_check(&self) -> bool {
        self.0.iter().sum::<u32>() % 4 != 1
    }

    pub fn passes_both_checks(&self) -> bool {
        self.passes_check() && self.passes_forges_check()
    }

    pub fn contains(&self, other: &Self) -> bool {
        self.0.is_superset(&other.0)
    }

    pub fn add(&mut self, edit: u32) {
        self.0.insert(edit);
    }

    pub fn with(&self, other: &Self) -> Self {
        Self(&self.0 | &other.0)
    }

    /// Whether each of the two has an edit, which the other lacks, in the same file.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let mut own = self.0.difference(&other.0);
        own.any(|own| other.0.difference(&self.0).any(|others| own % FILES == others % FILES))
    }
}

#[derive(Default)]
pub struct Repository {
    edits: u32,
    /// The base branch in the user's repository, and on the forge.
    pub base: Tree,
    pub forge_base: Tree,
    pub worktrees: BTreeMap<SessionId, Worktree>,
    pub branches: BTreeMap<SessionId, Branch>,
}

#[derive(Default)]
pub struct Worktree {
    pub files: Tree,
    pub head: Tree,
    pub is_set_up: bool,
    pub is_removed: bool,
}

/// A change's branch on the forge.
#[derive(Default)]
pub struct Branch {
    pub head: Option<Tree>,
    /// What people have committed to it.
    pub others_edits: Tree,
    pub pull: Option<Pull>,
}

#[derive(Default)]
pub struct Pull {
    pub state: PullRequestState,
    pub is_draft: bool,
    pub has_auto_merge: bool,
    pub comments: Vec<Feedback>,
    /// The key and the thread of each of Drover's replies.
    pub replies: Vec<(String, Option<String>)>,
}

impl Repository {
    /// The number of a new edit. The gaps make them fall into files unevenly.
    pub fn new_edit(&mut self, gap: u32) -> u32 {
        self.edits += 1 + gap;
        self.edits
    }

    pub fn inspect(&self, session: &SessionId) -> Inspection {
        let Worktree { files, head, .. } = &self.worktrees[session];
        let size = files.0.len() as u64;
        Inspection { tree: files.id(), head: head.id(), is_committed: files == head, files: size, ..Default::default() }
    }

    /// What a poll of the forge finds.
    pub fn observe(&self, session: &SessionId) -> Option<PullRequestObserved> {
        let branch = self.branches.get(session)?;
        let (pull, head) = (branch.pull.as_ref()?, branch.head.as_ref()?);
        let check = ForgeCheck {
            name: "lint".into(),
            state: if head.passes_forges_check() { ForgeCheckState::Passed } else { ForgeCheckState::Failed },
            fails_on_base: !self.forge_base.passes_forges_check(),
            ..ForgeCheck::default()
        };
        let view = PullRequestView {
            state: pull.state,
            head: head.id(),
            draft: pull.is_draft,
            may_conflict_with: head.conflicts_with(&self.forge_base).then(|| self.forge_base.id()),
            checks: vec![check],
            has_settled: true,
            auto_merge: pull.has_auto_merge,
            ..PullRequestView::default()
        };
        Some(PullRequestObserved { view: Some(view), feedback: pull.comments.clone(), error: None })
    }
}
