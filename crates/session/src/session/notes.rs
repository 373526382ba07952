//! Pending notes: text for the model, such as a child's answer, that waits until it can join the history.
//!
//! A turn is *prepared* once its model and tools are known. `require_new_answer` makes the agent reply once more.

use drover_protocol::{Message, MessageId, Role};

use super::State;

/// How many droppable notes may wait. A new one then pushes out the oldest.
const MAX_DROPPABLE: usize = 100;

/// The notes that the model has yet to be shown, the oldest first.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct PendingNotes(Vec<Note>);

#[derive(Clone, Debug, PartialEq)]
struct Note {
    text: String,
    /// Whether it may be dropped to make room for later ones.
    is_droppable: bool,
}

impl PendingNotes {
    /// Adds a note that must reach the model.
    pub fn push(&mut self, text: String) {
        self.0.push(Note { text, is_droppable: false });
    }

    /// Adds a note of a kind that could come without end, such as a child's progress.
    pub fn push_droppable(&mut self, text: String) {
        let is_full = self.0.iter().filter(|note| note.is_droppable).count() >= MAX_DROPPABLE;
        if is_full && let Some(oldest) = self.0.iter().position(|note| note.is_droppable) {
            self.0.remove(oldest);
        }
        self.0.push(Note { text, is_droppable: true });
    }
}

impl State {
    /// Moves the pending notes into the history, unless they would come between a step or a call and its result.
    pub(super) fn deliver_pending_notes(&mut self) {
        let Some(turn) = &mut self.turn else { return };
        let is_between_steps = self.steps.current.is_none() && turn.calls.is_empty();
        // An external agent can be spoken to at any time.
        let can_be_told = is_between_steps || turn.driver.external().is_some();
        let has_agent = turn.driver.only_runs().is_none();
        if !has_agent || !can_be_told || !turn.is_prepared() || turn.is_stopping() {
            return;
        }
        for note in self.pending_notes.0.drain(..) {
            self.history.add_message(&Message::new(MessageId::default(), Role::System, note.text));
            turn.require_new_answer();
        }
    }
}
