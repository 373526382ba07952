//! A history as plain text, for a model that is to summarise it or to take it over.

use std::sync::Arc;

use drover_protocol::Role;
use drover_session::Entry;

/// The most that is kept of a call's arguments or result.
const MAX_TOOL_BYTES: usize = 2 << 10;

pub(crate) fn transcript(entries: &[Arc<Entry>]) -> String {
    let passage = |entry: &Arc<Entry>| match &**entry {
        Entry::ContextChange(text) | Entry::Instruction(text) | Entry::Summary(text) => format!("[note]\n{text}\n\n"),
        Entry::Result { result, .. } => {
            format!(
                "[result of {}: {}]\n{}\n\n",
                result.name,
                result.outcome,
                head_and_tail(&result.output, MAX_TOOL_BYTES)
            )
        }
        Entry::Message(message) => {
            let speaker = if message.role == Role::Assistant { "agent" } else { "user" };
            let calls = message
                .calls()
                .map(|call| format!("\n[calls {}] {}", call.name, head_and_tail(&call.arguments, MAX_TOOL_BYTES)));
            format!("[{speaker}]\n{}{}\n\n", message.text, calls.collect::<String>())
        }
    };
    entries.iter().map(passage).collect()
}

/// The head and the tail of a text, about `max_bytes` bytes in all.
pub(crate) fn head_and_tail(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    let head = text.floor_char_boundary(max_bytes / 2);
    let tail = text.ceil_char_boundary(text.len() - max_bytes / 2);
    format!("{} […] {}", &text[..head], &text[tail..])
}
