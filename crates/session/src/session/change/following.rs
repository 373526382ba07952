//! Following a pull request: what the forge shows, what of that goes back to the agent, and the answers to post.
//!
//! A *view* is the pull request as the forge has last shown it. *Feedback* is a review or a comment by somebody who may
//! write to the repository.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use drover_protocol::{
    ActionOutcome, Attention, AttentionKind, ChangeAction, ChangeEnded, ChangeSentBack, CheckResult, Feedback,
    ForgeCheck, ForgeCheckState, PullRequest, PullRequestObserved, PullRequestState, PullRequestView, UpdateSource,
    WorktreeClosed,
};

use super::{
    ChangeState,
    instructions::{Repair, answer_for},
    next::Next,
};
use crate::session::{DecideResult, Decider, NO_PARTIAL_TEXT};

/// How often a pull request may go back to the agent before a person is asked.
const MAX_ROUNDS: u32 = 5;
/// How much feedback goes to the agent in one round.
const MAX_FEEDBACK_AT_ONCE: usize = 50;
/// How much feedback may wait. The rest is heard at a later poll.
const MAX_WAITING_FEEDBACK: usize = 250;
/// How many names of checks are remembered from one commit to the next.
const MAX_EXPECTED_CHECKS: usize = 200;

/// What has happened to the pull request, and what has been done about that.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Following {
    /// The view since the latest push.
    view: Option<PullRequestView>,
    /// Why the forge cannot be read.
    error: Option<String>,
    /// The ids of all feedback so far.
    heard: BTreeSet<String>,
    /// The feedback that the agent has yet to answer.
    feedback: Vec<Feedback>,
    /// The answers that are to be posted, the oldest first. Each is a [`ChangeAction::Reply`].
    replies: VecDeque<ChangeAction>,
    /// Why the forge has refused an answer, which is not tried again.
    reply_error: Option<String>,
    /// How often the change has gone back to the agent since a person last asked for something.
    rounds: u32,
    /// The checks of the pushed commit that have gone back to the agent.
    sent_checks: BTreeSet<String>,
    /// The checks that the pull request has had. A new commit waits for each, since a busy runner reports nothing.
    expected_checks: BTreeMap<String, ExpectedCheck>,
    /// The checks that a person has been told fail on the base too.
    excused_checks: BTreeSet<String>,
    /// The commit of the base that the pushed commit has been tested against for conflicts, and the one under test.
    tested_base: Option<String>,
    base_under_test: Option<String>,
    /// Whether that test has found a conflict.
    has_conflict: bool,
    /// Why an automatic merge was given up. It is tried again once something has changed.
    pub auto_merge_refusal: Option<String>,
    /// Why a person's merge was given up, while Drover goes on following the pull request.
    pub dropped_merge: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
struct ExpectedCheck {
    /// Whether it has first been seen on a draft. Any other may skip drafts, so a draft does not wait for it.
    runs_on_drafts: bool,
}

impl Following {
    pub fn start_over(&mut self) {
        self.rounds = 0;
        self.sent_checks.clear();
        self.tested_base = None;
        self.has_conflict = false;
        self.auto_merge_refusal = None;
        self.dropped_merge = None;
        self.reply_error = None;
    }

    /// The number of rounds, if no more may follow.
    pub fn used_up_rounds(&self) -> Option<u32> {
        (self.rounds >= MAX_ROUNDS).then_some(self.rounds)
    }

    pub fn count_round(&mut self, sent: &ChangeSentBack) {
        self.rounds += 1;
        self.sent_checks.extend(sent.checks.iter().cloned());
    }

    pub fn has_feedback(&self) -> bool {
        !self.feedback.is_empty()
    }

    pub fn on_pushed(&mut self) {
        // A merge or a close may have been seen while the push was under way.
        self.view.take_if(|view| view.state == PullRequestState::Open);
        self.sent_checks.clear();
        self.tested_base = None;
        self.has_conflict = false;
    }

    pub fn set_draft(&mut self, draft: bool) {
        if let Some(view) = &mut self.view {
            view.draft = draft;
        }
    }

    /// Stops waiting for the checks that a person has been told have no result.
    pub fn give_up_overdue_checks(&mut self) {
        if self.view.as_ref().is_some_and(|view| view.is_overdue) {
            self.expected_checks.clear();
        }
    }

    fn expect_checks_of(&mut self, view: &PullRequestView) {
        let room = MAX_EXPECTED_CHECKS.saturating_sub(self.expected_checks.len());
        for check in view.checks.iter().take(room) {
            self.expected_checks.entry(check.name.clone()).or_insert(ExpectedCheck { runs_on_drafts: view.draft });
        }
    }

    /// Records that more checks may be about to start.
    pub fn unsettle(&mut self) {
        if let Some(view) = &mut self.view {
            view.has_settled = false;
        }
    }

    pub fn begin_conflict_test(&mut self) {
        self.base_under_test = self.view.as_ref().and_then(|view| view.may_conflict_with.clone());
    }

    pub fn end_conflict_test(&mut self, has_conflict: bool) {
        self.tested_base = self.base_under_test.take();
        self.has_conflict = has_conflict;
    }

    fn failures_of_base(&self) -> impl Iterator<Item = &ForgeCheck> {
        let checks = self.view.iter().flat_map(|view| &view.checks);
        checks.filter(|check| check.state == ForgeCheckState::Failed && check.fails_on_base)
    }

    pub fn excuse_failures_of_base(&mut self) {
        self.excused_checks = self.failures_of_base().map(|check| check.name.clone()).collect();
    }

    /// Turns the agent's answer into one reply for each thread that it was sent.
    pub fn queue_replies(&mut self, sent: &ChangeSentBack, answer: &str, have_checks_passed: bool) {
        let answered: Vec<_> = self.feedback.extract_if(.., |item| sent.feedback.contains(&item.id)).collect();
        let mut threads = Vec::<(Option<String>, Vec<usize>)>::new();
        for (number, item) in (1..).zip(answered) {
            match threads.iter_mut().find(|(thread, _)| *thread == item.thread) {
                Some((_, numbers)) => numbers.push(number),
                None => threads.push((item.thread, vec![number])),
            }
        }
        for (index, (thread, numbers)) in threads.into_iter().enumerate() {
            let mut text = answer_for(answer, &numbers);
            if !have_checks_passed {
                text += "\n\nFrom Drover: the work does not pass its checks.";
            }
            self.replies.push_back(ChangeAction::Reply { key: format!("{}-{index}", sent.message_id), thread, text });
        }
    }

    pub fn next_reply(&self) -> Option<ChangeAction> {
        self.replies.front().cloned()
    }

    pub fn on_reply_done(&mut self, outcome: &ActionOutcome) {
        self.replies.pop_front();
        if let ActionOutcome::Refused { error } = outcome {
            self.reply_error = Some(error.clone());
        }
    }

    /// The commit at which the forge has merged the pull request.
    pub fn merged_commit(&self) -> Option<&String> {
        self.view.as_ref().filter(|view| view.state == PullRequestState::Merged).map(|view| &view.head)
    }
}

impl ChangeState {
    /// Whether this feedback has been taken in already.
    pub fn has_heard(&self, feedback_id: &str) -> bool {
        self.following.heard.contains(feedback_id)
    }

    pub(super) fn on_observed(&mut self, observed: &PullRequestObserved) {
        let following = &mut self.following;
        following.error.clone_from(&observed.error);
        following.heard.extend(observed.feedback.iter().map(|item| item.id.clone()));
        following.feedback.extend(observed.feedback.iter().cloned());
        let Some(view) = &observed.view else { return };
        following.view = Some(view.clone());
        following.expect_checks_of(view);
        following.auto_merge_refusal = None;
        if following.failures_of_base().next().is_none() {
            self.paused.take_if(|paused| paused.kind == AttentionKind::BaseFails);
        }
        self.publishing.observe_head(view);
        if let Some(pull) = &mut self.publishing.pull_request {
            pull.draft = view.draft;
        }
    }

    /// The view, if it is of the commit that Drover has last pushed.
    fn current_view(&self) -> Option<&PullRequestView> {
        self.following.view.as_ref().filter(|view| Some(view.head.as_str()) == self.publishing.pushed_commit())
    }

    fn forge_checks(&self) -> &[ForgeCheck] {
        self.current_view().map_or(&[], |view| &view.checks)
    }

    /// The checks that an earlier commit has had, and that have yet to begin on the pushed one.
    fn missing_checks(&self) -> Vec<&String> {
        let Some(view) = self.current_view() else { return Vec::new() };
        let due = self.following.expected_checks.iter().filter(|(_, check)| check.runs_on_drafts || !view.draft);
        due.map(|(name, _)| name).filter(|name| view.checks.iter().all(|check| check.name != **name)).collect()
    }

    fn failed_forge_checks(&self) -> impl Iterator<Item = &ForgeCheck> {
        self.forge_checks().iter().filter(|check| check.state == ForgeCheckState::Failed)
    }

    /// Whether the forge has had time to start its checks of the pushed commit, and none is still running.
    pub(super) fn have_forge_checks_ended(&self) -> bool {
        self.current_view().is_some_and(|view| view.has_settled)
            && self.forge_checks().iter().all(|check| check.state != ForgeCheckState::Pending)
            && self.missing_checks().is_empty()
    }

    pub(super) fn forge_check_results(&self) -> impl Iterator<Item = CheckResult> {
        let stale = !self.is_tree_pushed();
        let reported = self.forge_checks().iter().map(move |check| CheckResult {
            command: check.name.clone(),
            from_forge: true,
            passed: check.state == ForgeCheckState::Passed,
            pending: check.state == ForgeCheckState::Pending,
            stale,
            output: check.log.clone(),
            url: check.url.clone(),
            ..CheckResult::default()
        });
        let missing = self.missing_checks().into_iter().map(move |name| CheckResult {
            command: name.clone(),
            from_forge: true,
            pending: true,
            stale,
            ..CheckResult::default()
        });
        reported.chain(missing)
    }

    /// What the forge has against a merge.
    pub(super) fn forge_blockers(&self) -> Vec<String> {
        self.failed_forge_checks().map(|check| format!("the forge's check `{}` failed", check.name)).collect()
    }

    /// The end of the change, if its pull request has been merged or closed.
    pub(super) fn end_on_forge(&self) -> Option<ChangeEnded> {
        let closed = match self.following.view.as_ref()?.state {
            PullRequestState::Open => return None,
            PullRequestState::Closed => WorktreeClosed::default(),
            PullRequestState::Merged => {
                WorktreeClosed { merged: true, into: self.worktree.base.clone(), ..WorktreeClosed::default() }
            }
        };
        Some(ChangeEnded { closed, on_forge: true })
    }

    /// The next step that the forge's news call for.
    pub(super) fn next_following_step(&self) -> Option<Next> {
        let following = &self.following;
        let is_unexcused = |check: &&ForgeCheck| check.fails_on_base && !following.excused_checks.contains(&check.name);
        if let Some(check) = self.failed_forge_checks().find(is_unexcused) {
            let text = format!(
                "The check `{}` fails on {} too, so the agent was not asked to fix it. To continue with the remaining \
                 work, run `drover pr`",
                check.name,
                self.base_name()
            );
            return Some(Next::pause(AttentionKind::BaseFails, text));
        }
        let is_new = |check: &&ForgeCheck| !check.fails_on_base && !following.sent_checks.contains(&check.name);
        let checks: Vec<_> = self.failed_forge_checks().filter(is_new).collect();
        let feedback = &following.feedback[..following.feedback.len().min(MAX_FEEDBACK_AT_ONCE)];
        if !checks.is_empty() || !feedback.is_empty() {
            return Some(self.send_back_step(Repair::of_pull_request(feedback, &checks)));
        }
        let base = self.current_view()?.may_conflict_with.as_ref()?;
        let test = ChangeAction::Update { source: UpdateSource::ForgeBaseConflicts };
        (following.tested_base.as_ref() != Some(base)).then_some(Next::Act(test))
    }

    /// Whether the settings ask for a merge, and all speaks for one.
    pub(super) fn may_auto_merge(&self) -> bool {
        let Some(view) = self.current_view() else { return false };
        view.auto_merge
            && !view.draft
            && !view.changes_requested
            && self.is_tree_pushed()
            && self.should_be_draft() == Some(false)
            && self.check_results().iter().any(|check| check.passed)
            && self.warnings().is_empty()
            && !self.following.has_conflict
            && self.following.auto_merge_refusal.is_none()
    }

    /// What a person should know of the pull request. It holds up nothing, and passes when its cause does.
    pub(super) fn following_attention(&self) -> Option<Attention> {
        self.pull_request()?;
        let following = &self.following;
        if let Some(error) = &following.error {
            return Some(Attention { kind: AttentionKind::Unreachable, text: error.clone() });
        }
        if let Some(reason) = following.dropped_merge.as_ref().or(following.auto_merge_refusal.as_ref()) {
            return Some(Attention { kind: AttentionKind::NotMerged, text: reason.clone() });
        }
        let mut causes = self.own_blockers();
        let unmended = self.failed_forge_checks().filter(|check| following.sent_checks.contains(&check.name));
        causes.extend(unmended.map(|check| format!("the agent did not fix the check `{}`", check.name)));
        if following.has_conflict && self.current_view().is_some_and(|view| view.may_conflict_with.is_some()) {
            causes.push(format!("the agent did not resolve its conflict with {}", self.base_name()));
        }
        if self.current_view().is_some_and(|view| view.is_overdue) {
            let pending = self.forge_checks().iter().filter(|check| check.state == ForgeCheckState::Pending);
            causes.extend(pending.map(|check| format!("the check `{}` has had no result for hours", check.name)));
            for name in self.missing_checks() {
                causes.push(format!(
                    "the check `{name}` has not started for hours (to continue without it, run `drover pr`)"
                ));
            }
        }
        if let Some(error) = &following.reply_error {
            causes
                .push(format!("the answer to a comment could not be posted, and is only in the transcript ({error})"));
        }
        if self.has_unfinished_turn {
            causes.push("the agent's last turn did not complete".to_owned());
        }
        let text = format!("The pull request needs you: {}", causes.join("; "));
        (!causes.is_empty()).then_some(Attention { kind: AttentionKind::NotMended, text })
    }
}

impl Decider<'_> {
    /// Records what is new in a poll. `polled` is the pull request as Drover knew it when the poll began.
    pub(super) fn observe(&mut self, polled: &PullRequest, mut observed: PullRequestObserved) -> DecideResult {
        let Some(change) = self.state.open_change() else { return Ok(()) };
        let Some(pull) = change.pull_request() else { return Ok(()) };
        let following = &change.following;
        let has_ended = observed.view.as_ref().is_some_and(|view| view.state != PullRequestState::Open);
        let is_outdated = pull.commit != polled.commit || pull.pushed_at != polled.pushed_at;
        observed.view.take_if(|view| following.view.as_ref() == Some(view) || (is_outdated && !has_ended));
        observed.feedback.retain(|item| !change.has_heard(&item.id));
        observed.feedback.truncate(MAX_WAITING_FEEDBACK.saturating_sub(following.feedback.len()));
        if observed.view.is_none() && observed.feedback.is_empty() && observed.error == following.error {
            return Ok(());
        }
        let is_mending = change.mending.is_some();
        self.emit(observed)?;
        // There is nothing left to mend. A turn that a person has begun goes on, and its work is kept on a branch.
        if has_ended && is_mending { self.interrupt(NO_PARTIAL_TEXT) } else { Ok(()) }
    }
}
