//! What is new when a change settles. Notifications and chat both follow this, so they say the same, and say it once.
//!
//! A *change* is a session's work in a worktree. It *settles* when Drover has nothing more to do with it for now. The
//! end of a turn that works on a change is not told by itself, but with the `change.settled` that follows it.

use drover_protocol::{
    AttentionKind, Category, ChangeSettled, ChangeStatus, Event, EventData, Session, TurnFinished, TurnOutcome,
    WorktreeChange,
};
use drover_runtime::Result;

use crate::{Channels, excerpt};

/// The events that say what has led to a `change.settled`.
const CAUSES: [&str; 5] = ["change.settled", "change.ended", "change.requested", "change.sent_back", "turn.finished"];
/// How many of them are read.
const MAX_CAUSES: u32 = 100;
/// How much is shown of a task or a warning, of why a change is held up, and of an answer.
const MAX_TASK_BYTES: usize = 160;
const MAX_FACT_BYTES: usize = 400;
const MAX_ANSWER_BYTES: usize = 600;
/// How many warnings are shown, and how many other changes that it conflicts with.
const MAX_WARNINGS: usize = 2;

/// What a person has not yet been told about a change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum News {
    /// Drover cannot go on without a person.
    NeedsPerson,
    /// A turn has ended, or a check has changed the status.
    Finished,
    PullRequestOpened,
    PullRequestReady,
    Merged,
    Discarded,
}

/// What has happened since a change last settled.
#[derive(Default)]
pub(crate) struct Causes {
    previous: Option<ChangeSettled>,
    /// The latest turn of the agent, unless Drover began all those turns itself, to have something mended.
    pub turn: Option<TurnFinished>,
    /// Whether a merge, a check or a pull request was asked for.
    pub has_request: bool,
    has_ended: bool,
}

impl Causes {
    /// Reads events that come the latest first.
    fn of(events: impl IntoIterator<Item = EventData>) -> Self {
        let mut causes = Self::default();
        let mut turns = 0;
        let mut mending_turns = 0;
        for event in events {
            match event {
                EventData::ChangeSettled(previous) => {
                    causes.previous = Some(previous);
                    break;
                }
                EventData::TurnFinished(turn) if turn.only_runs.is_none() => {
                    turns += 1;
                    causes.turn.get_or_insert(turn);
                }
                EventData::ChangeSentBack(_) => mending_turns += 1,
                EventData::ChangeRequested(_) => causes.has_request = true,
                EventData::ChangeEnded(_) => causes.has_ended = true,
                _ => {}
            }
        }
        if turns <= mending_turns {
            causes.turn = None;
        }
        causes
    }

    fn news(&self, now: &ChangeSettled) -> Option<News> {
        let before = self.previous.as_ref();
        let has_new_attention = match (&now.attention, before.and_then(|before| before.attention.as_ref())) {
            // One outage may come with several errors.
            (Some(new), Some(old)) if new.kind == AttentionKind::Unreachable => old.kind != new.kind,
            (Some(new), old) => old != Some(new),
            (None, _) => false,
        };
        if self.has_ended && !has_new_attention && before.is_none_or(|before| before.status.is_open()) {
            return Some(if now.status == ChangeStatus::Merged { News::Merged } else { News::Discarded });
        }
        if has_new_attention {
            return Some(News::NeedsPerson);
        }
        if !now.status.is_open() {
            return None;
        }
        if now.url.is_some() && before.is_none_or(|before| before.url.is_none()) {
            return Some(News::PullRequestOpened);
        }
        if now.url.is_some() && !now.draft && before.is_some_and(|before| before.draft) {
            return Some(News::PullRequestReady);
        }
        let has_finished = match &self.turn {
            Some(turn) => turn.outcome != TurnOutcome::Interrupted,
            None => now.needs_person && before.is_some_and(|before| before.status != now.status),
        };
        has_finished.then_some(if now.attention.is_some() { News::NeedsPerson } else { News::Finished })
    }
}

/// A change that has settled, and what is new about it.
pub(crate) struct Settled {
    /// The change, with the status and the attention that it had then.
    pub change: WorktreeChange,
    pub news: Option<News>,
    pub causes: Causes,
}

impl Settled {
    pub fn has_turn_failed(&self) -> bool {
        self.causes.turn.as_ref().is_some_and(|turn| turn.outcome == TurnOutcome::Failed)
    }

    pub fn category(&self) -> Category {
        if self.news == Some(News::NeedsPerson) {
            Category::NeedsYou
        } else if self.has_turn_failed() || self.change.status == ChangeStatus::Failed {
            Category::Failed
        } else {
            Category::Finished
        }
    }

    /// The turn that has ended, if that is all the news, since it has changed no file.
    pub fn turn_without_work(&self) -> Option<&TurnFinished> {
        self.causes.turn.as_ref().filter(|_| self.news == Some(News::Finished) && self.change.files == 0)
    }

    pub fn headline(&self) -> &'static str {
        match self.news {
            Some(News::PullRequestOpened) => "Pull request opened",
            Some(News::PullRequestReady) => "Pull request ready",
            Some(News::Merged) => "Merged",
            Some(News::Finished) if self.has_turn_failed() => "Failed",
            _ => standing(&self.change),
        }
    }
}

/// How a change stands, as a headline.
pub(crate) fn standing(change: &WorktreeChange) -> &'static str {
    match change.status {
        _ if change.attention.is_some() => "Needs you",
        ChangeStatus::Working => "Working",
        ChangeStatus::Ready => "Ready for review",
        ChangeStatus::Failed => "Failed",
        ChangeStatus::InReview => "In review",
        ChangeStatus::Merged => "Merged",
        ChangeStatus::Discarded => "Discarded",
    }
}

/// The page of the web app that shows a change.
pub(crate) fn page(change: &WorktreeChange) -> String {
    format!("sessions/{}/review", change.session_id)
}

impl Channels {
    /// Whether the turn that ends with this event has worked on a change, so that a `change.settled` follows.
    pub(crate) async fn is_turn_of_change(&self, event: &Event, session: &Session) -> Result<bool> {
        if session.parent_id.is_some() {
            return Ok(false);
        }
        let end = self.store.latest_events(&session.id, &["change.ended"], None, 1).await?.items.pop();
        Ok(end.map_or(session.worktree.is_some(), |end| end.seq > event.seq))
    }

    /// Reads what has led to a `change.settled`. `None` if its session has been deleted.
    pub(crate) async fn read_settled(&self, event: &Event, now: &ChangeSettled) -> Result<Option<Settled>> {
        let Some(id) = &event.session_id else { return Ok(None) };
        let Some(mut change) = self.store.change(id).await? else { return Ok(None) };
        change.status = now.status;
        change.attention.clone_from(&now.attention);
        let earlier = self.store.latest_events(id, &CAUSES, Some(event.seq.to_string()), MAX_CAUSES).await?.items;
        let causes = Causes::of(earlier.into_iter().map(|event| event.data));
        Ok(Some(Settled { change, news: causes.news(now), causes }))
    }

    /// A change's task, size, checks and last answer, a line each. What matters most comes first, since a notification
    /// is cut at its end. Secrets are masked.
    pub(crate) fn describe_change(&self, change: &WorktreeChange) -> String {
        let line = |text: &str, bytes| excerpt(&self.mask(text), bytes).replace('\n', " ");
        let mut lines = Vec::new();
        lines.extend(change.attention.iter().map(|attention| line(&attention.text, MAX_FACT_BYTES)));
        lines.extend(change.pull_request.iter().map(|pull_request| line(&pull_request.url, MAX_FACT_BYTES)));
        lines.push(format!("{} · {}", change.size_text(), change.checks_text()));
        if change.status != ChangeStatus::Working && !change.blockers.is_empty() {
            lines.push(format!("Blocked: {}", line(&change.blockers.join("; "), MAX_FACT_BYTES)));
        }
        for other in change.overlaps.iter().take(MAX_WARNINGS) {
            let conflict = format!("{} in {}", other.branch, other.paths.join(", "));
            lines.push(format!("Conflicts with {}", line(&conflict, MAX_TASK_BYTES)));
        }
        for warning in change.warnings.iter().take(MAX_WARNINGS) {
            lines.push(format!("Warning: {}", line(&warning.text, MAX_TASK_BYTES)));
        }
        if change.warnings.len() > MAX_WARNINGS {
            lines.push(format!("More warnings: {}", change.warnings.len() - MAX_WARNINGS));
        }
        for (name, text, bytes) in
            [("Task", &change.task, MAX_TASK_BYTES), ("Answer", &change.answer, MAX_ANSWER_BYTES)]
        {
            if !text.trim().is_empty() {
                lines.push(format!("{name}: {}", line(text, bytes)));
            }
        }
        lines.join("\n")
    }
}

#[cfg(test)]
mod tests {
    use drover_protocol::{Attention, ChangeEnded, ChangeSentBack, Usage, WorktreeClosed, WorktreeCommand};

    use super::*;

    fn turn(outcome: &str, only_runs: Option<WorktreeCommand>) -> EventData {
        let turn = serde_json::json!({
            "turn": 1, "outcome": outcome, "text": "", "usage": Usage::default(), "duration_ms": 1, "only_runs": only_runs,
        });
        EventData::TurnFinished(serde_json::from_value(turn).expect("a turn"))
    }

    fn waiting(status: ChangeStatus) -> ChangeSettled {
        ChangeSettled { status, needs_person: true, ..ChangeSettled::default() }
    }

    fn in_review(draft: bool) -> ChangeSettled {
        ChangeSettled { status: ChangeStatus::InReview, url: Some("url".into()), draft, ..ChangeSettled::default() }
    }

    fn held_up(kind: AttentionKind, text: &str) -> ChangeSettled {
        ChangeSettled { attention: Some(Attention { kind, text: text.into() }), ..waiting(ChangeStatus::Ready) }
    }

    /// The news when these events, the earliest first, have led to `now`.
    fn news<const N: usize>(events: [EventData; N], now: &ChangeSettled) -> Option<News> {
        Causes::of(events.into_iter().rev()).news(now)
    }

    #[test]
    fn each_turn_of_a_person_is_news_unless_it_was_interrupted() {
        let ready = waiting(ChangeStatus::Ready);
        assert_eq!(news([turn("completed", None)], &ready), Some(News::Finished));
        assert_eq!(news([ready.clone().into(), turn("completed", None)], &ready), Some(News::Finished));
        assert_eq!(news([ready.into(), turn("interrupted", None)], &waiting(ChangeStatus::Failed)), None);
    }

    #[test]
    fn a_check_is_news_only_if_it_changes_the_status() {
        let ready = waiting(ChangeStatus::Ready);
        let check = |outcome| [ready.clone().into(), turn(outcome, Some(WorktreeCommand::Verify))];
        assert_eq!(news(check("completed"), &ready), None);
        assert_eq!(news(check("failed"), &waiting(ChangeStatus::Failed)), Some(News::Finished));
    }

    #[test]
    fn a_pull_request_is_news_when_it_opens_is_ready_and_is_merged_but_not_while_it_is_mended() {
        assert_eq!(news([turn("completed", None)], &in_review(true)), Some(News::PullRequestOpened));
        let mended = [in_review(true).into(), ChangeSentBack::default().into(), turn("completed", None)];
        assert_eq!(news(mended, &in_review(true)), None);
        assert_eq!(news([in_review(true).into()], &in_review(false)), Some(News::PullRequestReady));
        let merged = ChangeSettled { status: ChangeStatus::Merged, ..in_review(false) };
        let ended =
            ChangeEnded { closed: WorktreeClosed { merged: true, ..WorktreeClosed::default() }, on_forge: true };
        assert_eq!(news([in_review(false).into(), ended.into()], &merged), Some(News::Merged));
        // The session now works in the user's own folder, and its turns are told by themselves.
        assert_eq!(news([merged.clone().into(), turn("completed", None)], &merged), None);
    }

    #[test]
    fn the_same_trouble_is_news_once() {
        let down = held_up(AttentionKind::Unreachable, "it is down");
        let refused = held_up(AttentionKind::Refused, "no");
        assert_eq!(news([turn("completed", None)], &down), Some(News::NeedsPerson));
        assert_eq!(news([down.clone().into()], &held_up(AttentionKind::Unreachable, "it is slow")), None);
        assert_eq!(news([down.into()], &refused), Some(News::NeedsPerson));
        assert_eq!(news([refused.clone().into()], &refused), None);
    }
}
