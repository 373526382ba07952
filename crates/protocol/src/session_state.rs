//! What a session is doing, or how it has ended, as every list of sessions says it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[cfg(feature = "internal")]
use crate::{ChangeStatus, TurnOutcome, WorktreeChange};

/// What a session is doing, or how it has ended. It joins the session's status, the outcome of its latest turn and
/// the status of its change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum SessionState {
    /// It has had no message yet.
    #[default]
    New,
    Running,
    /// It has asked a person something, or its change cannot continue without a person.
    NeedsYou,
    /// It waits for a child, a command, a provider or a clock.
    Waiting,
    /// Its latest turn has completed.
    Done,
    /// Its latest turn has failed, or the check or review of its change has.
    Failed,
    Interrupted,
    /// Its latest turn has been rewound.
    Undone,
    /// Its change is ready for review.
    Ready,
    /// Its change is in a merge queue.
    Merging,
    /// Its change has an open pull request.
    InReview,
    Merged,
    Discarded,
    /// Its log cannot be replayed.
    SetAside,
    /// From a later release.
    #[cfg(not(feature = "internal"))]
    #[serde(other)]
    Unknown,
}

impl SessionState {
    /// The state for a person to read, as in `needs you`.
    pub fn label(self) -> String {
        self.to_string().replace('_', " ")
    }
}

impl std::fmt::Display for SessionState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[cfg(feature = "internal")]
impl SessionState {
    /// The state of an idle session, going by its latest turn alone.
    pub fn after_turn(outcome: Option<TurnOutcome>, is_rewound: bool) -> Self {
        match outcome {
            _ if is_rewound => Self::Undone,
            None => Self::New,
            Some(TurnOutcome::Completed) => Self::Done,
            Some(TurnOutcome::Interrupted) => Self::Interrupted,
            Some(TurnOutcome::Failed) => Self::Failed,
        }
    }

    /// The state of a session whose agent is not at work, going by its change, and the detail that goes with it. `None`
    /// if the latest turn says more: the change has no files, or has failed only because that turn did not complete.
    pub fn of_change(change: &WorktreeChange, outcome: Option<TurnOutcome>) -> Option<(Self, String)> {
        if let Some(attention) = &change.attention {
            return Some((Self::NeedsYou, attention.text.clone()));
        }
        let mut facts = vec![change.size_text()];
        if change.status.is_open() && !change.checks.is_empty() {
            facts.push(change.checks_text());
        }
        if change.status.is_open() && change.review.as_ref().is_some_and(|review| !review.passed) {
            facts.push("the review has failed".to_owned());
        }
        if let Some(pull_request) = &change.pull_request {
            facts.insert(0, format!("pull request #{}", pull_request.number));
        }
        let has_unfinished_turn = matches!(outcome, Some(TurnOutcome::Failed | TurnOutcome::Interrupted));
        let state = match change.status {
            ChangeStatus::Merged => Self::Merged,
            ChangeStatus::Discarded => return Some((Self::Discarded, String::new())),
            _ if change.merge.is_some() => Self::Merging,
            ChangeStatus::InReview => Self::InReview,
            ChangeStatus::Working => Self::Running,
            ChangeStatus::Failed if has_unfinished_turn => return None,
            ChangeStatus::Failed => Self::Failed,
            ChangeStatus::Ready if change.files == 0 => return None,
            ChangeStatus::Ready => Self::Ready,
        };
        Some((state, facts.join("; ")))
    }
}
