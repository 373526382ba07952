//! The message that an outside agent is writing, from its first piece until it is whole.

use drover_protocol::{DeltaKind, Part};
use drover_session::{AgentEvent, Announced};
use serde::{Deserialize, Serialize};

use crate::deltas::DeltaWriter;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Draft {
    reasoning: String,
    text: String,
    /// The agent has ended its text. The message waits for a call that may belong to it.
    is_whole: bool,
    has_begun: bool,
}

impl Draft {
    /// With `is_whole`, the text replaces the pieces so far. The pen is for a step that has been committed.
    pub fn write(
        &mut self,
        kind: DeltaKind,
        text: &str,
        is_whole: bool,
        deltas: Option<&DeltaWriter>,
        news: &mut Vec<AgentEvent>,
    ) {
        if text.is_empty() {
            return;
        }
        if self.is_whole {
            self.finish(None, news);
        }
        news.extend((!std::mem::replace(&mut self.has_begun, true)).then_some(AgentEvent::Writing));
        let kept = if kind == DeltaKind::Text { &mut self.text } else { &mut self.reasoning };
        if is_whole {
            (*kept, self.is_whole) = (text.to_owned(), kind == DeltaKind::Text);
        } else {
            deltas.filter(|_| news.is_empty()).inspect(|deltas| deltas.write(kind, kept.len() as u64, text));
            kept.push_str(text);
        }
    }

    pub fn show(&self, deltas: &DeltaWriter) {
        deltas.write(DeltaKind::Reasoning, 0, &self.reasoning);
        deltas.write(DeltaKind::Text, 0, &self.text);
    }

    pub fn finish(&mut self, call: Option<Announced>, news: &mut Vec<AgentEvent>) {
        let Self { reasoning, text, .. } = std::mem::take(self);
        let reasoning =
            (!reasoning.is_empty()).then_some(Part::Reasoning { text: reasoning, signature: None, issuer: None });
        news.push(AgentEvent::Said {
            parts: reasoning.into_iter().chain((!text.is_empty()).then_some(Part::Text { text })).collect(),
            call,
        });
    }
}
