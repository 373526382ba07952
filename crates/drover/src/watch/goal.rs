//! What a command waits for in a session's events, and which event ends that wait.
//!
//! A *change* is a session's work in a worktree. It has *settled* when Drover has nothing more to do with it for now.

use drover_client::protocol::{
    AttentionKind, ChangeSettled, EventData, MessageId, Session, TurnFinished, TurnOutcome, WorktreeClosed,
};

/// What a command follows a session to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Goal {
    /// The end of a turn.
    Turn,
    /// The end of a turn in a worktree, and then its change settling.
    TurnAndChange,
    /// The same, where the change is to have a pull request.
    TurnAndPullRequest,
    /// The change settling, after a request for a check or a pull request.
    Settled,
    /// The removal of the worktree, after a merge or a discard.
    Closed,
}

impl Goal {
    /// What a turn of this session is followed to. A child's worktree is its parent's business.
    pub fn of_turn(session: &Session) -> Self {
        match &session.worktree {
            Some(_) if session.parent_id.is_some() => Self::Turn,
            Some(worktree) if worktree.pull_request => Self::TurnAndPullRequest,
            Some(_) => Self::TurnAndChange,
            None => Self::Turn,
        }
    }
}

/// What one of the session's own events means for the wait.
#[derive(Debug, PartialEq)]
pub enum Step {
    GoOn,
    /// The awaited turn has ended, and its change has yet to settle.
    TurnEnded(TurnFinished),
    End(Ending),
}

/// How a wait has ended.
#[derive(Debug, PartialEq)]
pub enum Ending {
    /// The awaited turn has ended, and nothing more is waited for.
    Turn(TurnFinished),
    /// The change has settled. `None` if the event that says so was not waited for.
    Settled(Option<ChangeSettled>),
    Closed(WorktreeClosed),
    /// The merge has been given up, for this reason.
    Stopped(String),
    /// The change has been merged or discarded, but its worktree cannot be removed yet, for this reason.
    NotRemoved(String),
    /// The forge or the machine cannot be reached, for this reason. The server keeps trying.
    HeldUp(String),
    /// A hook has blocked the command's message, which was to steer somebody else's turn.
    Blocked,
    /// An interaction waits, and nobody here can answer it.
    NeedsAnswer,
    /// The user has pressed Ctrl-C, and the work goes on.
    Left,
}

/// How far a session has come towards a goal.
pub struct Progress {
    goal: Goal,
    /// This command's message, until a turn has taken it. A turn that ends before then is somebody else's.
    untaken_message: Option<MessageId>,
    /// Whether a hook has blocked that message. The reason follows, and then its withdrawal.
    is_blocked: bool,
    /// Whether this command's request has yet to show in the log. What settles before then is about earlier work.
    awaits_request: bool,
    awaits_turn: bool,
    /// Whether the change has been merged or discarded.
    has_ended: bool,
    /// Whether the user has interrupted the turn, so that the end of any turn is the end of the wait.
    pub is_stopping: bool,
}

impl Progress {
    pub fn new(goal: Goal, message: Option<MessageId>, has_requested: bool) -> Self {
        let awaits_turn = !matches!(goal, Goal::Settled | Goal::Closed);
        Self {
            goal,
            untaken_message: message,
            is_blocked: false,
            awaits_request: has_requested,
            awaits_turn,
            has_ended: false,
            is_stopping: false,
        }
    }

    pub fn apply(&mut self, event: &EventData) -> Step {
        match event {
            EventData::MessageAdded(added) if self.untaken_message.as_ref() == Some(&added.id) => {
                self.untaken_message = None
            }
            EventData::HooksRan(ran)
                if ran.block.is_some() && ran.message_id.is_some() && ran.message_id == self.untaken_message =>
            {
                self.is_blocked = true;
            }
            EventData::MessageWithdrawn(_) if self.is_blocked => return Step::End(Ending::Blocked),
            EventData::ChangeRequested(_) => self.awaits_request = false,
            EventData::ChangeEnded(_) => self.has_ended = true,
            EventData::TurnFinished(turn) if self.awaits_turn => return self.finish_turn(turn),
            _ if self.awaits_turn || self.awaits_request => {}
            _ => return self.ending_of(event).map_or(Step::GoOn, Step::End),
        }
        Step::GoOn
    }

    fn finish_turn(&mut self, turn: &TurnFinished) -> Step {
        let is_awaited = self.untaken_message.is_none() && turn.only_runs.is_none();
        if !is_awaited && !self.is_stopping {
            return Step::GoOn;
        }
        self.awaits_turn = false;
        if self.goal == Goal::Turn || self.is_stopping || turn.outcome == TurnOutcome::Interrupted {
            return Step::End(Ending::Turn(turn.clone()));
        }
        Step::TurnEnded(turn.clone())
    }

    fn ending_of(&self, event: &EventData) -> Option<Ending> {
        Some(match (event, self.goal) {
            (EventData::WorktreeClosed(closed), _) => Ending::Closed(closed.clone()),
            (EventData::MergeStopped(stopped), Goal::Closed) => Ending::Stopped(stopped.reason.clone()),
            (EventData::ChangeSettled(settled), Goal::Closed) if self.has_ended => {
                Ending::NotRemoved(settled.attention.as_ref()?.text.clone())
            }
            (EventData::ChangePaused(paused), Goal::Closed) if !self.has_ended => {
                Ending::Stopped(paused.attention.text.clone())
            }
            (EventData::ChangeSettled(settled), Goal::Closed) => {
                let outage =
                    settled.attention.as_ref().filter(|attention| attention.kind == AttentionKind::Unreachable);
                Ending::HeldUp(outage?.text.clone())
            }
            (EventData::ChangeSettled(settled), _) => Ending::Settled(Some(settled.clone())),
            // Another message has begun a turn, and the change will not settle before that has ended.
            (EventData::TurnStarted(started), Goal::TurnAndChange) if started.only_runs.is_none() => {
                Ending::Settled(None)
            }
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use drover_client::protocol::{Update, Usage};
    use serde_json::{Value, json};

    use super::*;
    use crate::transcript::tests::event;

    fn apply(progress: &mut Progress, kind: &str, data: Value) -> Step {
        let Update::Event(event) = event(kind, data) else { panic!("it is no event") };
        progress.apply(&event.data)
    }

    fn finish(progress: &mut Progress, only_runs: Option<&str>) -> Step {
        let turn = json!({
            "turn": 1, "outcome": "completed", "text": "", "usage": Usage::default(), "duration_ms": 1,
            "only_runs": only_runs,
        });
        apply(progress, "turn.finished", turn)
    }

    fn settle(progress: &mut Progress, attention: Value) -> Step {
        let settled = json!({"status": "ready", "needs_person": true, "attention": attention, "draft": false});
        apply(progress, "change.settled", settled)
    }

    #[test]
    fn only_the_turn_that_has_taken_the_message_counts() {
        let mut progress = Progress::new(Goal::Turn, Some("mine".into()), false);
        apply(&mut progress, "message.added", json!({"id": "sent-back", "role": "user", "text": "Mend it"}));
        assert_eq!(finish(&mut progress, None), Step::GoOn);
        apply(&mut progress, "message.added", json!({"id": "mine", "role": "user", "text": "More"}));
        assert_eq!(finish(&mut progress, Some("verify")), Step::GoOn);
        assert!(matches!(finish(&mut progress, None), Step::End(Ending::Turn(_))));
    }

    #[test]
    fn a_pull_request_is_awaited_past_what_settled_before_its_request() {
        let mut progress = Progress::new(Goal::TurnAndPullRequest, None, true);
        assert_eq!(settle(&mut progress, Value::Null), Step::GoOn);
        assert!(matches!(finish(&mut progress, None), Step::TurnEnded(_)));
        assert_eq!(settle(&mut progress, Value::Null), Step::GoOn);
        apply(&mut progress, "change.requested", json!({"request": {"type": "pull_request", "force": false}}));
        assert_eq!(apply(&mut progress, "turn.started", json!({"turn": 2})), Step::GoOn);
        assert_eq!(finish(&mut progress, None), Step::GoOn);
        assert!(matches!(settle(&mut progress, Value::Null), Step::End(Ending::Settled(Some(_)))));
    }

    #[test]
    fn a_merge_is_awaited_through_its_mending_but_not_through_an_outage() {
        let mut progress = Progress::new(Goal::Closed, None, false);
        assert_eq!(finish(&mut progress, None), Step::GoOn);
        assert_eq!(settle(&mut progress, Value::Null), Step::GoOn);
        let outage = json!({"kind": "unreachable", "text": "down"});
        assert_eq!(settle(&mut progress, outage), Step::End(Ending::HeldUp("down".into())));
    }
}
