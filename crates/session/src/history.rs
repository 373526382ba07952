//! What the model is shown. Between compactions it only grows, so that each request extends the one before.

use std::{ops::Range, sync::Arc};

use drover_protocol::{Message, Part, Role, SkillsUpdated, ToolCall, ToolFinished, TurnPrepared};

use crate::skills::Told;

/// The guess for text that no provider has counted yet.
const BYTES_PER_TOKEN: usize = 4;
const TOKENS_PER_IMAGE: usize = 1500;
/// How much of what the user said in this turn is repeated word for word after a summary.
const MAX_REQUEST_BYTES: usize = 8 * 1024;

/// What the model is told besides the conversation.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Context {
    pub facts: String,
    pub instructions: String,
    /// Their catalog.
    pub skills: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    Message(Message),
    /// The results of a reply's calls follow it at once, in the order of the calls.
    Result {
        upstream_id: String,
        result: ToolFinished,
    },
    /// A change of context, or a summary.
    Note(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    /// Counts compactions. Within one generation `opening` stays the same, and `entries` are only appended to.
    pub generation: u32,
    /// Counts the times that refused entries have been left out. That is the one other change to earlier entries.
    pub omissions: u32,
    /// The entries that were new to the model when it refused, if it has given no reply since.
    refused: Range<usize>,
    /// The context that stands in the system prompt. Later changes are notes.
    pub opening: Option<Context>,
    /// Shared, since a copy of the history is kept for each turn that can be rewound.
    pub entries: Vec<Arc<Entry>>,
    pub latest: Context,
    pub(crate) told: Arc<Told>,
    /// Where the entries begin that the model has yet to answer. Compaction leaves their messages as they are.
    unanswered: usize,
    /// What the user has said in this turn, and the model has begun on.
    request: String,
    /// The provider's latest count, plus a guess for what came after.
    pub(crate) tokens: u64,
}

impl History {
    /// The entries that a summary would replace.
    pub fn settled(&self) -> &[Arc<Entry>] {
        &self.entries[..self.unanswered]
    }

    /// Whether there is more to summarise than an earlier summary.
    pub(crate) fn can_compact(&self) -> bool {
        self.unanswered > usize::from(self.generation > 0)
    }

    pub(crate) fn prepare(&mut self, prepared: &TurnPrepared) {
        if let Some(facts) = &prepared.facts {
            self.latest.facts.clone_from(facts);
        }
        if let Some(instructions) = &prepared.instructions {
            self.latest.instructions.clone_from(instructions);
        }
        if let Some(skills) = &prepared.skills {
            self.latest.skills.clone_from(skills);
        }
        if self.opening.is_none() {
            return self.open();
        }
        match prepared.skills.as_deref() {
            Some("") => self.note("The skills that were listed have been removed.".into()),
            Some(text) => self.note(format!("This list replaces the earlier one. {text}")),
            None => {}
        }
        if let Some(facts) = &prepared.facts {
            self.push(Entry::Note(format!("The surroundings are now:\n{facts}")));
        }
        match prepared.instructions.as_deref() {
            Some("") => self.push(Entry::Note("The project's instructions have been removed.".into())),
            Some(text) => self.push(Entry::Note(format!("These instructions replace the earlier ones:\n\n{text}"))),
            None => {}
        }
    }

    pub(crate) fn note(&mut self, text: String) {
        self.push(Entry::Note(text));
    }

    pub(crate) fn tell(&mut self, updated: &SkillsUpdated) {
        Arc::make_mut(&mut self.told).update(updated).into_iter().for_each(|text| self.note(text));
    }

    fn open(&mut self) {
        self.tokens += ((self.latest.facts.len() + self.latest.instructions.len() + self.latest.skills.len())
            / BYTES_PER_TOKEN) as u64;
        self.opening = Some(self.latest.clone());
    }

    pub(crate) fn add(&mut self, message: &Message) {
        if message.role == Role::Assistant {
            self.note_request();
            self.refused = Range::default();
        }
        self.push(Entry::Message(message.clone()));
        if let Some(schema) = &message.output_schema {
            self.note(format!(
                "Your final answer must be nothing but JSON, with no code fence, that fits this schema:\n{schema}"
            ));
        }
        if message.role == Role::Assistant {
            self.unanswered = self.entries.len();
        }
        if let Some(usage) = message.usage.filter(|usage| usage.input_tokens > 0) {
            self.tokens = usage.input_tokens.saturating_add(usage.output_tokens);
        }
    }

    /// Adds to the latest reply, whose calls are still open, so that all their results can follow it at once.
    pub(crate) fn extend_reply(&mut self, more: &Message) {
        let is_reply =
            |entry: &&mut Arc<Entry>| matches!(&***entry, Entry::Message(message) if message.role == Role::Assistant);
        if let Some(Entry::Message(reply)) = self.entries.iter_mut().rfind(is_reply).map(Arc::make_mut) {
            reply.text += &more.text;
            reply.parts.extend(more.parts.iter().cloned());
        }
    }

    fn note_request(&mut self) {
        for entry in &self.entries[self.unanswered..] {
            if let Entry::Message(Message { role: Role::User, text, .. }) = &**entry {
                let room = MAX_REQUEST_BYTES.saturating_sub(self.request.len());
                let kept = &text[..text.floor_char_boundary(room)];
                if !kept.is_empty() {
                    self.request.extend([kept, if kept.len() < text.len() { " […]\n\n" } else { "\n\n" }]);
                }
            }
        }
    }

    pub(crate) fn add_result(&mut self, call: &ToolCall, result: &ToolFinished) {
        self.push(Entry::Result { upstream_id: call.upstream_id.clone(), result: result.clone() });
        self.unanswered = self.entries.len();
    }

    /// A turn is failing because the provider has refused what came after the model's last reply.
    pub(crate) fn mark_refused(&mut self) {
        let is_reply =
            |entry: &Arc<Entry>| matches!(&**entry, Entry::Message(message) if message.role == Role::Assistant);
        self.refused = self.entries.iter().rposition(is_reply).map_or(0, |place| place + 1)..self.entries.len();
    }

    pub(crate) fn has_refused_entries(&self) -> bool {
        !self.refused.is_empty()
    }

    /// A provider goes on refusing for as long as it is sent the same content, so that must go if the session is to be used.
    pub(crate) fn leave_out_refused(&mut self) {
        const LEFT_OUT: &str = "(Left out, because the provider refused to answer it.)";
        for entry in self.entries.get_mut(std::mem::take(&mut self.refused)).unwrap_or_default() {
            match Arc::make_mut(entry) {
                Entry::Message(Message { text, attachments, .. })
                | Entry::Result { result: ToolFinished { output: text, attachments, .. }, .. } => {
                    LEFT_OUT.clone_into(text);
                    attachments.clear();
                }
                Entry::Note(_) => {}
            }
        }
        self.omissions += 1;
    }

    pub(crate) fn end_turn(&mut self) {
        self.unanswered = self.entries.len();
        self.request.clear();
    }

    pub(crate) fn compact(&mut self, summary: &str) {
        let mut note = format!("The conversation so far has been replaced by this summary:\n\n{summary}");
        note.extend(self.told.lasting().flat_map(|text| ["\n\n", text]));
        if !self.request.is_empty() {
            note += &format!("\n\nGo on from where it ends. The user's request, word for word:\n\n{}", self.request);
        }
        let kept = self.entries.split_off(self.unanswered);
        (self.entries, self.tokens, self.unanswered) = (Vec::new(), 0, 1);
        self.generation += 1;
        self.refused = Range::default();
        self.open();
        self.push(Entry::Note(note));
        // Notes of changed context are dropped, since the opening now holds it.
        kept.into_iter().filter(|entry| matches!(**entry, Entry::Message(_))).for_each(|entry| self.push(entry));
    }

    fn push(&mut self, entry: impl Into<Arc<Entry>>) {
        let entry = entry.into();
        let (bytes, attachments) = match &*entry {
            Entry::Message(message) => {
                let arguments = |part: &Part| if let Part::ToolCall(call) = part { call.arguments.len() } else { 0 };
                (message.text.len() + message.parts.iter().map(arguments).sum::<usize>(), &message.attachments[..])
            }
            Entry::Result { result, .. } => (result.output.len(), &result.attachments[..]),
            Entry::Note(text) => (text.len(), &[][..]),
        };
        let images = attachments.iter().filter(|attachment| attachment.is_image()).count();
        self.tokens = self.tokens.saturating_add((bytes / BYTES_PER_TOKEN + images * TOKENS_PER_IMAGE) as u64);
        self.entries.push(entry);
    }
}
