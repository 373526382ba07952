//! The items for the events of a change, which is a session's work in a worktree.
//!
//! An *action* is one thing that Drover does with a change, such as a commit or a push.

use drover_client::protocol::{
    ActionOutcome, Attention, CallOrigin, ChangeAction, ChangeEnded, ChangeRequest, ChangeStatus, CheckWarning,
    EventData, MessageId, UpdateSource,
};

use super::{Item, LINE_WIDTH};
use crate::screen::one_line;

/// What a transcript has to remember about its session's change.
#[derive(Default)]
pub(super) struct ChangeFold {
    /// The latest message with which the change has gone back to the agent.
    sent_back: Option<MessageId>,
    /// Why the action under way has failed so far. It is tried again and again, and one warning is enough.
    outage: Option<String>,
    /// The latest warning. The event that says that the change has settled may repeat its reason.
    last_warning: Option<String>,
    /// What the latest look at the worktree has found that weakens its checks.
    check_warnings: Vec<CheckWarning>,
}

impl ChangeFold {
    pub fn is_sent_back(&self, message: &MessageId) -> bool {
        self.sent_back.as_ref() == Some(message)
    }

    pub fn apply<'a>(&mut self, event: &'a EventData) -> Option<Item<'a>> {
        let item = self.item_for(event)?;
        if let Item::Warning(text) = &item {
            self.last_warning = Some(text.clone());
        }
        Some(item)
    }

    fn item_for<'a>(&mut self, event: &'a EventData) -> Option<Item<'a>> {
        let line = match event {
            EventData::CallMade(made) => {
                return Some(Item::CallMade { call: &made.call, purpose: purpose(&made.call_origin)? });
            }
            EventData::ChangeRequested(requested) => {
                self.outage = None;
                self.last_warning = None;
                request_line(&requested.request)?
            }
            EventData::ChangeInspected(inspected) => {
                self.check_warnings.clone_from(&inspected.inspection.as_ref()?.warnings);
                return None;
            }
            EventData::MergeStarted(_) => "it is at the front of the merge queue".to_owned(),
            EventData::ActionStarted(started) if self.outage.is_none() => action_line(&started.action)?.to_owned(),
            EventData::ActionFinished(finished) => return self.finish_action(&finished.outcome),
            EventData::ChangeSentBack(sent) => {
                self.sent_back = Some(sent.message_id.clone());
                format!("sent back to the agent: {}", one_line(&sent.reason, LINE_WIDTH))
            }
            // The session itself raises a warning for each new overlap.
            EventData::ChangeOverlapped(overlapped) if overlapped.overlaps.is_empty() => {
                "it no longer conflicts with another change".to_owned()
            }
            EventData::ChangePaused(paused) => return Some(Item::Warning(paused.attention.text.clone())),
            EventData::MergeStopped(stopped) => return Some(Item::Warning(stopped.reason.clone())),
            EventData::ChangeSettled(settled) => {
                if let Some(Attention { text, .. }) = &settled.attention {
                    let is_shown = self.last_warning.as_ref().is_some_and(|warning| warning.contains(text));
                    return (!is_shown).then(|| Item::Warning(text.clone()));
                }
                let is_finished = matches!(settled.status, ChangeStatus::Ready | ChangeStatus::Failed);
                let waits = Item::ChangeWaits { status: settled.status, warnings: self.check_warnings.clone() };
                return (is_finished && settled.needs_person).then_some(waits);
            }
            EventData::ChangeEnded(ended) => end_line(ended),
            EventData::WorktreeClosed(closed) => {
                format!("the work that was not published is kept on the branch {}", closed.kept_on.as_ref()?)
            }
            _ => return None,
        };
        Some(Item::Change(line))
    }

    fn finish_action(&mut self, outcome: &ActionOutcome) -> Option<Item<'static>> {
        let earlier = self.outage.take();
        match outcome {
            ActionOutcome::Unavailable { error, .. } => {
                self.outage = Some(error.clone());
                (earlier != self.outage).then(|| Item::Warning(error.clone()))
            }
            ActionOutcome::Changed { inspection } => {
                self.check_warnings.clone_from(&inspection.warnings);
                None
            }
            ActionOutcome::Opened { url, .. } => Some(Item::Change(format!("opened the pull request {url}"))),
            _ => None,
        }
    }
}

/// Why Drover runs a command itself. `None` for the calls that are shown in another way, such as a workflow's steps.
fn purpose(origin: &CallOrigin) -> Option<&'static str> {
    match origin {
        CallOrigin::Setup => Some("setting up the worktree"),
        CallOrigin::Teardown => Some("tearing down the worktree"),
        CallOrigin::Verify => Some("checking the work"),
        CallOrigin::Expansion | CallOrigin::Review | CallOrigin::Screen { .. } | CallOrigin::Step { .. } => None,
    }
}

fn request_line(request: &ChangeRequest) -> Option<String> {
    match request {
        ChangeRequest::Merge { .. } | ChangeRequest::AutoMerge => Some("waiting in the merge queue".to_owned()),
        ChangeRequest::PullRequest { .. } => Some("asked for a pull request".to_owned()),
        ChangeRequest::Revert { path } => Some(one_line(&format!("reverted changes to {path}"), LINE_WIDTH)),
        ChangeRequest::Check => None,
    }
}

/// A line for the actions that may take a while.
fn action_line(action: &ChangeAction) -> Option<&'static str> {
    match action {
        ChangeAction::Update { source: UpdateSource::LocalBase | UpdateSource::ForgeBase } => {
            Some("bringing it up to date with its base branch")
        }
        ChangeAction::Push { .. } => Some("pushing its branch"),
        ChangeAction::MergePullRequest { .. } => Some("merging its pull request"),
        _ => None,
    }
}

fn end_line(ended: &ChangeEnded) -> String {
    match (ended.closed.merged, &ended.closed.into) {
        (true, Some(branch)) => format!("it was merged into {branch}"),
        (true, None) => "it has landed".to_owned(),
        (false, _) if ended.on_forge => "its pull request has been closed".to_owned(),
        (false, _) => "it has been discarded".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::{TranscriptFold, tests::event};
    use super::*;

    #[test]
    fn a_change_that_is_sent_back_shows_the_reason_and_no_message_of_the_users() {
        let mut fold = TranscriptFold::default();
        let sent = event("change.sent_back", json!({"message_id": "m", "reason": "a.txt\nconflicts"}));
        assert_eq!(fold.apply(&sent), Some(Item::Change("sent back to the agent: a.txt conflicts".into())));
        assert_eq!(fold.apply(&event("message.added", json!({"id": "m", "role": "user", "text": "Mend it"}))), None);
        let check = event("turn.started", json!({"turn": 3, "only_runs": "verify"}));
        assert_eq!(fold.apply(&check), Some(Item::CommandTurnStarted));
    }

    #[test]
    fn why_a_change_needs_a_person_is_shown_once() {
        let mut fold = TranscriptFold::default();
        let attention = |text| json!({"kind": "refused", "text": text});
        let settled = |text| {
            let data = json!({"status": "ready", "needs_person": true, "attention": attention(text), "draft": false});
            event("change.settled", data)
        };
        assert_eq!(fold.apply(&event("change.paused", attention("no push"))), Some(Item::Warning("no push".into())));
        assert_eq!(fold.apply(&settled("no push")), None);
        assert_eq!(fold.apply(&settled("no token")), Some(Item::Warning("no token".into())));
    }

    #[test]
    fn a_forge_that_stays_down_is_named_once() {
        let mut fold = TranscriptFold::default();
        let action = json!({"type": "push", "commit": "c", "replaces": [], "force": false});
        let push = event("change.action_started", json!({"number": 1, "action": action}));
        let outcome = json!({"type": "unavailable", "error": "it is down", "needs_person": false});
        let failed = event("change.action_finished", json!({"outcome": outcome}));
        let shown: Vec<_> = [&push, &failed, &push, &failed].into_iter().filter_map(|it| fold.apply(it)).collect();
        assert_eq!(shown, [Item::Change("pushing its branch".into()), Item::Warning("it is down".into())]);
    }
}
