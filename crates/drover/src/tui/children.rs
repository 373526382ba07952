//! The sessions below the open one, and what each is doing.

use drover_client::protocol::{Event, EventData, SessionId, Spend, TurnOutcome};

use crate::transcript::call_summary;

/// The descendants, each after its parent.
#[derive(Default)]
pub struct Children(Vec<Child>);

pub struct Child {
    pub id: SessionId,
    pub title: String,
    /// 0 for a child of the open session, 1 for a child of that, and so on.
    pub depth: usize,
    /// How its latest turn has ended. `None` while it works.
    pub outcome: Option<TurnOutcome>,
    pub calls: usize,
    /// The call that it is running, on one line.
    pub running_call: Option<String>,
    /// Whether it had ended before the open session's latest turn began.
    is_of_earlier_turn: bool,
    /// The position of its latest event.
    head: u64,
    spending: Option<Spending>,
}

/// What a child had spent when its latest event was the one at `head`.
pub struct Spending {
    pub head: u64,
    pub spend: Spend,
}

impl Children {
    /// Takes in an event of the session `open`, or of a descendant.
    pub fn apply(&mut self, event: &Event, open: &SessionId) {
        let source = event.session_id.as_ref().and_then(|id| self.position(id));
        match &event.data {
            EventData::ChildStarted(started) if self.position(&started.id).is_none() => {
                let depth = source.map_or(0, |parent| self.0[parent].depth + 1);
                let first_sibling = source.map_or(0, |parent| parent + 1);
                let elders = self.0[first_sibling..].iter().take_while(|child| child.depth >= depth).count();
                let child = Child {
                    id: started.id.clone(),
                    title: started.title.clone(),
                    depth,
                    outcome: None,
                    calls: 0,
                    running_call: None,
                    is_of_earlier_turn: false,
                    head: event.seq,
                    spending: None,
                };
                self.0.insert(first_sibling + elders, child);
            }
            // A child that was deleted has no events of its own, but its parent still gets an answer.
            EventData::ChildAnswered(answer) => {
                if let Some(index) = self.position(&answer.id) {
                    self.0[index].outcome = Some(answer.outcome);
                }
            }
            EventData::TurnStarted(_) if event.session_id.as_ref() == Some(open) => {
                for child in &mut self.0 {
                    child.is_of_earlier_turn = child.outcome.is_some();
                }
            }
            _ => {}
        }
        if let Some(index) = source {
            self.0[index].apply_own(event);
        }
    }

    fn position(&self, id: &SessionId) -> Option<usize> {
        self.0.iter().position(|child| child.id == *id)
    }

    /// Those that work, or have worked in the latest turn.
    pub fn recent(&self) -> impl Iterator<Item = &Child> {
        self.0.iter().filter(|child| !child.is_of_earlier_turn)
    }

    pub fn ids(&self) -> Vec<SessionId> {
        self.0.iter().map(|child| child.id.clone()).collect()
    }

    /// Those that may have spent more than is known, each with the position of its latest event.
    pub fn with_stale_spending(&self) -> Vec<(SessionId, u64)> {
        let is_stale = |child: &&Child| child.spending.as_ref().is_none_or(|known| known.head < child.head);
        self.0.iter().filter(is_stale).map(|child| (child.id.clone(), child.head)).collect()
    }

    pub fn set_spending(&mut self, id: &SessionId, spending: Spending) {
        if let Some(index) = self.position(id) {
            self.0[index].spending = Some(spending);
        }
    }

    pub fn total_spend(&self) -> Spend {
        let mut total = Spend::default();
        for spending in self.0.iter().filter_map(|child| child.spending.as_ref()) {
            total += spending.spend;
        }
        total
    }
}

impl Child {
    fn apply_own(&mut self, event: &Event) {
        self.head = event.seq;
        match &event.data {
            EventData::TurnStarted(_) => {
                self.outcome = None;
                self.is_of_earlier_turn = false;
            }
            EventData::ToolStarted(call) => {
                self.calls += 1;
                self.running_call = Some(call_summary(call));
            }
            EventData::ToolFinished(_) => self.running_call = None,
            EventData::TurnFinished(turn) => self.outcome = Some(turn.outcome),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn apply(children: &mut Children, seq: u64, session: &str, kind: &str, data: Value) {
        let event =
            json!({"seq": seq, "session_id": session, "at": "2026-01-02T03:04:05Z", "type": kind, "data": data});
        children.apply(&serde_json::from_str(&event.to_string()).unwrap(), &"top".into());
    }

    #[test]
    fn children_stand_under_their_parents_and_leave_with_the_next_turn() {
        let mut children = Children::default();
        let settings = json!({"cwd": "/", "agent": "native", "environment": "local", "mode": "ask"});
        for (parent, id) in [("top", "a"), ("top", "b"), ("a", "a1"), ("a", "a2")] {
            apply(&mut children, 1, parent, "child.started", json!({"id": id, "title": id, "settings": settings}));
        }
        let shown = |children: &Children| {
            children.recent().map(|child| format!("{}{}", child.depth, child.title)).collect::<Vec<_>>()
        };
        assert_eq!(shown(&children), ["0a", "1a1", "1a2", "0b"]);

        for id in children.ids() {
            children.set_spending(&id, Spending { head: 1, spend: Spend::default() });
        }
        let usage = drover_client::protocol::Usage::default();
        let end = json!({"turn": 1, "outcome": "failed", "text": "", "usage": usage, "duration_ms": 1});
        apply(&mut children, 2, "b", "turn.finished", end);
        assert_eq!(children.recent().last().unwrap().outcome, Some(TurnOutcome::Failed));
        assert_eq!(children.with_stale_spending(), [("b".into(), 2)]);

        apply(&mut children, 3, "top", "turn.started", json!({"turn": 2}));
        assert_eq!(shown(&children), ["0a", "1a1", "1a2"]);
    }
}
