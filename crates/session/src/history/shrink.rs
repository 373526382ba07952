//! The two ways to shrink a history, and the sizes that the choice between them needs.
//!
//! *Eliding* cuts old tool output to its first words. In a *compaction* a summary replaces all but the latest steps.
//! A *step* here is one reply of the model, with all that follows it until the next. The events say exactly what goes
//! and what stays; `session/compaction.rs` decides that.
//!
//! [`KeptContext`] is what stays beside a summary: a `note` with the user's words and the session's state, the user's
//! `images`, and the number of latest `steps`, whose outputs are cut to `max_output_bytes`.
//!
//! In a [`History`], `tokens` is the size of the whole prompt. `generation` counts the compactions, and `omissions` the
//! other changes to earlier entries. The `refused` entries are those that were new to the model when it refused, if it
//! has given no reply since.

use std::{collections::BTreeSet, ops::Range, sync::Arc};

use drover_protocol::{Attachment, CallId, KeptContext, Message, MessageId, Part, Role, ToolFinished};

use super::{BYTES_PER_TOKEN, Entry, History};
use crate::text::head_and_tail;

/// How much of an elided output stays.
const ELIDED_HEAD_BYTES: usize = 160;
/// A shorter output is not worth eliding. An elided output is always below this size, so none is elided twice.
const MIN_ELIDABLE_BYTES: usize = 512;
/// The tools whose results are not elided: instructions, the user's answers, and work that is costly to repeat.
const NEVER_ELIDED: [&str; 4] = ["skill", "ask", "spawn", "workflow"];
const IMAGES_INTRODUCTION: &str = "(These images came with my messages in this turn.)";

impl Entry {
    /// A guess at its size, with a reply's reasoning.
    pub(crate) fn size_in_tokens(&self) -> u64 {
        let Self::Message(message) = self else { return self.estimate_tokens() };
        let reasoning_bytes = |part: &Part| if let Part::Reasoning { text, .. } = part { text.len() } else { 0 };
        let reasoning: usize = message.parts.iter().map(reasoning_bytes).sum();
        self.estimate_tokens() + (reasoning / BYTES_PER_TOKEN) as u64
    }

    /// Its size in tokens, converted to bytes. An image thus counts as the text that would cost as much.
    pub(crate) fn size_in_bytes(&self) -> usize {
        self.size_in_tokens() as usize * BYTES_PER_TOKEN
    }

    /// Whether it may be cut: a call's result, or a note such as a child's answer or a job's output.
    pub(crate) fn is_output(&self) -> bool {
        matches!(self, Self::Result { .. } | Self::Message(Message { role: Role::System, .. }))
    }

    fn output_mut(&mut self) -> Option<(&mut String, &mut Vec<Attachment>)> {
        match self {
            Self::Result { result: ToolFinished { output: text, attachments, .. }, .. }
            | Self::Message(Message { role: Role::System, text, attachments, .. }) => Some((text, attachments)),
            _ => None,
        }
    }

    fn elide(&mut self) {
        let Some((text, attachments)) = self.output_mut() else { return };
        let head = &text[..text.floor_char_boundary(ELIDED_HEAD_BYTES)];
        *text = format!("{head}\n[The rest of this output has been removed, to make room in your context.]");
        attachments.retain(|attachment| !attachment.is_image());
    }

    fn cut_to(&mut self, max_bytes: usize) {
        let Some((text, attachments)) = self.output_mut() else { return };
        *text = head_and_tail(text, max_bytes) + "\n[This was too large for your context, and has been cut.]";
        attachments.retain(|attachment| !attachment.is_image());
    }
}

/// The results that could be elided.
#[derive(Default)]
pub(crate) struct Elidable {
    pub calls: Vec<CallId>,
    /// About how many tokens that would free.
    pub tokens: u64,
}

impl History {
    /// A guess at the size of all the entries.
    pub(crate) fn conversation_tokens(&self) -> u64 {
        self.entries.iter().map(|entry| entry.size_in_tokens()).sum()
    }

    /// The part of the prompt that no compaction frees: the system prompt, the instructions and the tools.
    pub(crate) fn fixed_tokens(&self) -> u64 {
        self.tokens.saturating_sub(self.conversation_tokens())
    }

    /// How many of the latest steps fit in so many tokens. What the model has yet to answer is not counted.
    pub(crate) fn steps_that_fit(&self, max_tokens: u64) -> u32 {
        let mut tokens = 0;
        let mut steps = 0;
        for entry in self.answered_entries().iter().rev() {
            tokens += entry.size_in_tokens();
            if tokens > max_tokens {
                break;
            }
            steps += u32::from(entry.is_reply());
        }
        steps
    }

    /// The index of the entry that begins the latest `steps` steps. With none, that of the first unanswered entry.
    pub(crate) fn start_of_latest(&self, steps: u32) -> usize {
        let answered = self.answered_entries();
        let replies = (0..answered.len()).rev().filter(|index| answered[*index].is_reply());
        replies.take(steps as usize).min().unwrap_or(answered.len())
    }

    /// What could be elided if the latest `steps` steps are spared.
    pub(crate) fn elidable(&self, steps: u32) -> Elidable {
        let mut elidable = Elidable::default();
        for entry in &self.entries[..self.start_of_latest(steps)] {
            if let Entry::Result { result, .. } = &**entry
                && entry.size_in_bytes() >= MIN_ELIDABLE_BYTES
                && !NEVER_ELIDED.contains(&result.name.as_str())
            {
                elidable.calls.push(result.call_id.clone());
                elidable.tokens += ((entry.size_in_bytes() - ELIDED_HEAD_BYTES) / BYTES_PER_TOKEN) as u64;
            }
        }
        elidable
    }

    /// Replaces the output of these calls by its first words.
    pub(crate) fn elide(&mut self, calls: &[CallId]) {
        let calls: BTreeSet<_> = calls.iter().collect();
        for entry in &mut self.entries {
            if matches!(&**entry, Entry::Result { result, .. } if calls.contains(&result.call_id)) {
                self.tokens = self.tokens.saturating_sub(entry.estimate_tokens());
                Arc::make_mut(entry).elide();
                self.tokens = self.tokens.saturating_add(entry.estimate_tokens());
            }
        }
        self.omissions += 1;
    }

    /// Replaces the conversation by a summary, and by what is `kept`. The kept steps begin with a reply, so the user
    /// and the model still take turns.
    pub(crate) fn compact(&mut self, summary: &str, kept: &KeptContext) {
        let start = self.start_of_latest(kept.steps);
        let unanswered = self.entries.split_off(self.first_unanswered);
        let steps = self.entries.split_off(start);
        let had_refused_entries = self.has_refused_entries();

        self.restart_from_summary(format!("{summary}\n\n{}", kept.note).trim_end());
        if !kept.images.is_empty() {
            let introduction = Message::new(MessageId::default(), Role::User, IMAGES_INTRODUCTION);
            self.push(Entry::Message(Message { attachments: kept.images.clone(), ..introduction }));
        }
        self.push_kept(steps, kept);
        self.first_unanswered = self.entries.len();
        if had_refused_entries && self.entries.iter().any(|entry| entry.is_reply()) {
            // They follow the latest reply, so they have been kept with it.
            self.mark_refused();
        }
        self.push_kept(unanswered, kept);
        self.compactions_since_reply = self.compactions_since_reply.saturating_add(1);
        self.tokens_after_compaction = self.tokens;
    }

    /// Begins a new generation, whose only entry is the summary.
    pub(super) fn restart_from_summary(&mut self, summary: &str) {
        self.entries.clear();
        let old_tokens = std::mem::take(&mut self.tokens);
        self.generation += 1;
        self.refused = Range::default();
        self.reset_system_context();
        self.push(Entry::Summary(format!("The conversation so far has been replaced by this summary:\n\n{summary}")));
        self.repeat_instructions(old_tokens);
        self.first_unanswered = self.entries.len();
    }

    fn push_kept(&mut self, entries: Vec<Arc<Entry>>, kept: &KeptContext) {
        let max_bytes = kept.max_output_bytes.map_or(usize::MAX, |bytes| bytes as usize);
        for mut entry in entries {
            if entry.is_output() && entry.size_in_bytes() > max_bytes {
                Arc::make_mut(&mut entry).cut_to(max_bytes);
            }
            // The system prompt and the note state the whole context afresh.
            if !matches!(*entry, Entry::ContextChange(_)) {
                self.push(entry);
            }
        }
    }
}
