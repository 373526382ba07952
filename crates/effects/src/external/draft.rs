//! The message that an external agent is writing, from its first piece until it is whole.

use drover_protocol::{DeltaKind, Part};
use drover_session::{AgentEvent, AnnouncedCall};
use serde::{Deserialize, Serialize};

use crate::deltas::DeltaWriter;

/// The reasoning and the text of the message so far.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Draft {
    reasoning: String,
    text: String,
    /// Whether the agent has ended its text. The message then waits for a call that may belong to it.
    is_whole: bool,
    /// Whether the session has been told that the agent is writing.
    has_begun: bool,
}

impl Draft {
    /// Adds a piece of text, or with `is_whole` replaces the pieces so far. `deltas` shows it to readers, and is `None`
    /// until the message's step is committed.
    pub fn write(
        &mut self,
        kind: DeltaKind,
        text: &str,
        is_whole: bool,
        deltas: Option<&DeltaWriter>,
        agent_events: &mut Vec<AgentEvent>,
    ) {
        if text.is_empty() {
            return;
        }
        if self.is_whole {
            self.finish(None, agent_events);
        }
        if !self.has_begun {
            self.has_begun = true;
            agent_events.push(AgentEvent::Writing);
        }
        let kept = if kind == DeltaKind::Text { &mut self.text } else { &mut self.reasoning };
        if is_whole {
            text.clone_into(kept);
            self.is_whole = kind == DeltaKind::Text;
        } else {
            // An event that is not committed yet may end this step, so no text is shown while one waits.
            if agent_events.is_empty()
                && let Some(deltas) = deltas
            {
                deltas.write(kind, kept.len() as u64, text);
            }
            kept.push_str(text);
        }
    }

    /// Shows readers all that has been written so far.
    pub fn show(&self, deltas: &DeltaWriter) {
        deltas.write(DeltaKind::Reasoning, 0, &self.reasoning);
        deltas.write(DeltaKind::Text, 0, &self.text);
    }

    /// Reports the message, with the call that ends it, and begins a new one.
    pub fn finish(&mut self, call: Option<AnnouncedCall>, agent_events: &mut Vec<AgentEvent>) {
        let Self { reasoning, text, .. } = std::mem::take(self);
        let mut parts = Vec::new();
        if !reasoning.is_empty() {
            parts.push(Part::Reasoning { text: reasoning, signature: None, issuer: None });
        }
        if !text.is_empty() {
            parts.push(Part::Text { text });
        }
        agent_events.push(AgentEvent::Said { parts, call });
    }
}
