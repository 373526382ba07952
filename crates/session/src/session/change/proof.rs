//! A change's check and its review. Each result names the git tree that it is about, and is stale for any other.

use drover_protocol::{Check, CheckResult, GuardianJudged, Judgement, ReviewResult};

use super::ChangeState;
use crate::head_and_tail;

const MAX_OUTPUT_BYTES: usize = 8 << 10;
/// How often a stale check is run again with no agent, since a check may itself change the files.
const MAX_RECHECKS: u32 = 2;

/// The latest results of the checks that Drover has run.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Proof {
    /// The latest `verify` command that a message has named, or else the repository's.
    command: Option<String>,
    /// The latest result of that command.
    check: Option<GuardianJudged>,
    review: Option<GuardianJudged>,
    /// Whether the check is to be run, stale or not.
    pub is_check_wanted: bool,
    rechecks_left: u32,
}

/// Where a change's check stands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum CheckState {
    /// The change has no check.
    Missing,
    NeverRun,
    Stale,
    Failed,
    /// It has given no verdict, as when a rule denies its command.
    Broken,
    Passed,
}

impl Proof {
    pub fn new(command: Option<String>) -> Self {
        Self { command, ..Self::default() }
    }

    pub fn set_command(&mut self, command: &str) {
        if self.command.as_deref() != Some(command) {
            self.command = Some(command.to_owned());
            self.check = None;
        }
    }

    pub fn record(&mut self, judged: &GuardianJudged) {
        let judged = GuardianJudged { text: head_and_tail(&judged.text, MAX_OUTPUT_BYTES), ..judged.clone() };
        match judged.check {
            Check::Verify => self.check = Some(judged),
            Check::Review => self.review = Some(judged),
        }
    }

    pub fn allow_rechecks(&mut self) {
        self.rechecks_left = MAX_RECHECKS;
    }

    pub fn count_recheck(&mut self) {
        self.rechecks_left = self.rechecks_left.saturating_sub(1);
    }

    pub fn check_output(&self) -> &str {
        self.check.as_ref().map_or("", |judged| &judged.text)
    }
}

impl ChangeState {
    /// The command that checks the change.
    pub fn check_command(&self) -> Option<&str> {
        self.proof.command.as_deref()
    }

    fn is_stale(&self, judged: &GuardianJudged) -> bool {
        judged.tree.is_none() || judged.tree.as_deref() != self.tree()
    }

    pub(super) fn check_state(&self) -> CheckState {
        match &self.proof.check {
            None if self.proof.command.is_none() => CheckState::Missing,
            None => CheckState::NeverRun,
            Some(judged) if self.is_stale(judged) => CheckState::Stale,
            Some(judged) => match judged.verdict {
                Judgement::Pass => CheckState::Passed,
                Judgement::Fail => CheckState::Failed,
                Judgement::Error => CheckState::Broken,
            },
        }
    }

    /// Whether the check has no result for the present files, and may be run again.
    pub(super) fn may_recheck(&self) -> bool {
        matches!(self.check_state(), CheckState::NeverRun | CheckState::Stale) && self.proof.rechecks_left > 0
    }

    /// Whether the latest check or review has not passed, on whatever tree.
    pub(super) fn has_failed_result(&self) -> bool {
        let has_check_failed = self.proof.check.as_ref().is_some_and(|judged| judged.verdict != Judgement::Pass);
        has_check_failed || self.has_failed_review()
    }

    fn has_failed_review(&self) -> bool {
        self.proof.review.as_ref().is_some_and(|judged| judged.verdict != Judgement::Pass)
    }

    /// What Drover's own check and review have against a merge.
    pub(super) fn own_blockers(&self) -> Vec<String> {
        let command = self.check_command().unwrap_or_default();
        let mut blockers = Vec::new();
        match self.check_state() {
            CheckState::Missing | CheckState::Passed => {}
            CheckState::NeverRun => blockers.push(format!("the check `{command}` has not run")),
            CheckState::Stale => {
                blockers.push(format!("the check `{command}` is stale because the files changed after it ran"));
            }
            CheckState::Failed => blockers.push(format!("the check `{command}` failed")),
            CheckState::Broken => blockers.push(format!("the check `{command}` could not be run")),
        }
        if self.has_failed_review() {
            blockers.push("the reviewer has not approved the work".to_owned());
        }
        blockers
    }

    pub(super) fn own_check_result(&self) -> Option<CheckResult> {
        let command = self.proof.command.clone()?;
        let Some(judged) = &self.proof.check else {
            return Some(CheckResult { command, pending: true, ..CheckResult::default() });
        };
        Some(CheckResult {
            command,
            passed: judged.verdict == Judgement::Pass,
            stale: self.is_stale(judged),
            tree: judged.tree.clone(),
            exit_code: judged.exit_code,
            output: judged.text.clone(),
            ..CheckResult::default()
        })
    }

    pub(super) fn review_result(&self) -> Option<ReviewResult> {
        let judged = self.proof.review.as_ref()?;
        Some(ReviewResult {
            passed: judged.verdict == Judgement::Pass,
            stale: self.is_stale(judged),
            tree: judged.tree.clone(),
            findings: judged.text.clone(),
        })
    }
}
