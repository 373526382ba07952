//! What the model is shown. Between compactions it only grows, so that each request extends the one before.
//!
//! A *compaction* replaces the entries that the model has answered by a summary, to make room in its context window.
//!
//! A call's `upstream_id` is the id that the model's provider gave it.

mod skills;

use std::{ops::Range, sync::Arc};

use drover_protocol::{Attachment, Folder, Message, Role, SkillsUpdated, ToolCall, ToolFinished, TurnPrepared};
use serde_json::Value;

use self::skills::ShownSkills;

/// The guess for text that no provider has counted yet.
const BYTES_PER_TOKEN: usize = 4;
const TOKENS_PER_IMAGE: usize = 1500;
/// How much of what the user said in this turn is repeated word for word after a summary.
const MAX_REQUEST_BYTES: usize = 8 * 1024;

/// What the model is told besides the conversation.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Context {
    /// Facts about where it works, such as the folder.
    pub facts: String,
    /// The project's instructions.
    pub instructions: String,
    /// The catalog of skills.
    pub skills: String,
}

/// One item of the conversation.
#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    Message(Message),
    /// A call's result. The results of a reply's calls follow it at once, in the order of the calls.
    Result {
        upstream_id: String,
        result: ToolFinished,
    },
    /// A change of the [`Context`] or of the skills. A compaction drops it, and states the whole context afresh.
    ContextChange(String),
    /// Something that the model must act on, such as a hook's objection. A compaction keeps it until the model replies.
    Instruction(String),
    /// What stands for the entries that a compaction has removed.
    Summary(String),
}

impl Entry {
    fn is_reply(&self) -> bool {
        matches!(self, Self::Message(message) if message.role == Role::Assistant)
    }

    fn estimate_tokens(&self) -> u64 {
        let (bytes, attachments): (usize, &[Attachment]) = match self {
            Self::Message(message) => {
                let arguments: usize = message.calls().map(|call| call.arguments.len()).sum();
                (message.text.len() + arguments, &message.attachments)
            }
            Self::Result { result, .. } => (result.output.len(), &result.attachments),
            Self::ContextChange(text) | Self::Instruction(text) | Self::Summary(text) => (text.len(), &[]),
        };
        let images = attachments.iter().filter(|attachment| attachment.is_image()).count();
        (bytes / BYTES_PER_TOKEN + images * TOKENS_PER_IMAGE) as u64
    }
}

/// The conversation and its context, as the next model call will send them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    /// Counts compactions. Within one generation the context in the system prompt stays the same, and `entries` are
    /// only appended to.
    pub generation: u32,
    /// Counts the times that refused entries have been left out. That is the one other change to earlier entries.
    pub omissions: u32,
    /// The entries that were new to the model when it refused, if it has given no reply since.
    refused: Range<usize>,
    /// The context that stands in the system prompt. Later changes are entries.
    pub system_context: Option<Context>,
    /// The conversation. Entries are shared, since a copy of the history is kept for each turn that can be rewound.
    pub entries: Vec<Arc<Entry>>,
    /// The current context: the one in the system prompt, with every later change applied.
    pub latest: Context,
    skills: Arc<ShownSkills>,
    /// The index of the first entry that the model has yet to answer. A summary replaces only those before it.
    first_unanswered: usize,
    /// The text of this turn's user messages that the model has replied to. It is repeated after a summary.
    user_request: String,
    /// The output schema that came with `user_request`.
    request_schema: Option<Value>,
    /// The size of the prompt: the provider's latest count, plus a guess for what came after.
    pub(crate) tokens: u64,
}

impl History {
    /// The entries that the model has answered, which are those that a summary would replace.
    pub fn answered_entries(&self) -> &[Arc<Entry>] {
        &self.entries[..self.first_unanswered]
    }

    /// Whether there is more to summarise than an earlier summary.
    pub(crate) fn can_compact(&self) -> bool {
        self.first_unanswered > usize::from(self.generation > 0)
    }

    /// The skill roots that the model knows of.
    pub(crate) fn shown_roots(&self) -> impl Iterator<Item = &Folder> {
        self.skills.roots()
    }

    /// Takes in the parts of the context that have changed since the last turn.
    pub(crate) fn update_context(&mut self, prepared: &TurnPrepared) {
        if let Some(facts) = &prepared.facts {
            self.latest.facts.clone_from(facts);
        }
        if let Some(instructions) = &prepared.instructions {
            self.latest.instructions.clone_from(instructions);
        }
        if let Some(skills) = &prepared.skills {
            self.latest.skills.clone_from(skills);
        }
        if self.system_context.is_none() {
            self.reset_system_context();
            return;
        }
        match prepared.skills.as_deref() {
            Some("") => self.push(Entry::ContextChange("The skills that were listed have been removed.".into())),
            Some(text) => self.push(Entry::ContextChange(format!("This list replaces the earlier one. {text}"))),
            None => {}
        }
        if let Some(facts) = &prepared.facts {
            self.push(Entry::ContextChange(format!("The surroundings are now:\n{facts}")));
        }
        match prepared.instructions.as_deref() {
            Some("") => self.push(Entry::ContextChange("The project's instructions have been removed.".into())),
            Some(text) => {
                self.push(Entry::ContextChange(format!("These instructions replace the earlier ones:\n\n{text}")))
            }
            None => {}
        }
    }

    pub(crate) fn update_skills(&mut self, updated: &SkillsUpdated) {
        for note in Arc::make_mut(&mut self.skills).update(updated) {
            self.push(Entry::ContextChange(note));
        }
    }

    pub(crate) fn add_instruction(&mut self, text: String) {
        self.push(Entry::Instruction(text));
    }

    pub(crate) fn add_message(&mut self, message: &Message) {
        let is_reply = message.role == Role::Assistant;
        if is_reply {
            self.record_request();
            self.refused = Range::default();
        }
        self.push(Entry::Message(message.clone()));
        if let Some(schema) = &message.output_schema {
            self.add_instruction(schema_instruction(schema));
        }
        if is_reply {
            self.first_unanswered = self.entries.len();
        }
        if let Some(usage) = message.usage
            && usage.input_tokens > 0
        {
            self.tokens = usage.input_tokens.saturating_add(usage.output_tokens);
        }
    }

    /// Adds to the latest reply, whose calls are still open, so that all their results can follow it at once.
    pub(crate) fn extend_reply(&mut self, more: &Message) {
        let latest = self.entries.iter_mut().rfind(|entry| entry.is_reply());
        if let Some(Entry::Message(reply)) = latest.map(Arc::make_mut) {
            reply.text += &more.text;
            reply.parts.extend(more.parts.iter().cloned());
        }
    }

    pub(crate) fn add_result(&mut self, call: &ToolCall, result: &ToolFinished) {
        self.push(Entry::Result { upstream_id: call.upstream_id.clone(), result: result.clone() });
        self.first_unanswered = self.entries.len();
    }

    /// Records that the provider has refused what came after the model's last reply.
    pub(crate) fn mark_refused(&mut self) {
        let start = self.entries.iter().rposition(|entry| entry.is_reply()).map_or(0, |index| index + 1);
        self.refused = start..self.entries.len();
    }

    pub(crate) fn has_refused_entries(&self) -> bool {
        !self.refused.is_empty()
    }

    /// Blanks the refused entries. A provider goes on refusing for as long as it is sent the same content.
    pub(crate) fn leave_out_refused(&mut self) {
        const LEFT_OUT: &str = "(Left out, because the provider refused to answer it.)";
        for entry in self.entries.get_mut(std::mem::take(&mut self.refused)).unwrap_or_default() {
            match Arc::make_mut(entry) {
                Entry::Message(Message { text, attachments, .. })
                | Entry::Result { result: ToolFinished { output: text, attachments, .. }, .. } => {
                    LEFT_OUT.clone_into(text);
                    attachments.clear();
                }
                Entry::ContextChange(_) | Entry::Instruction(_) | Entry::Summary(_) => {}
            }
        }
        self.omissions += 1;
    }

    pub(crate) fn end_turn(&mut self) {
        self.first_unanswered = self.entries.len();
        self.user_request.clear();
        self.request_schema = None;
    }

    /// Replaces the entries that the model has answered by a summary.
    pub(crate) fn compact(&mut self, summary: &str) {
        let unanswered = self.entries.split_off(self.first_unanswered);
        self.entries.clear();
        self.tokens = 0;
        self.generation += 1;
        self.refused = Range::default();
        self.reset_system_context();
        self.push(Entry::Summary(self.summary_text(summary)));
        self.first_unanswered = self.entries.len();
        for entry in unanswered {
            if matches!(*entry, Entry::Message(_) | Entry::Instruction(_)) {
                self.push(entry);
            }
        }
    }

    /// The model's summary, followed by what must survive word for word.
    fn summary_text(&self, summary: &str) -> String {
        let mut text = format!("The conversation so far has been replaced by this summary:\n\n{summary}");
        for skill in self.skills.texts_to_keep() {
            text += &format!("\n\n{skill}");
        }
        if !self.user_request.is_empty() {
            text +=
                &format!("\n\nGo on from where it ends. The user's request, word for word:\n\n{}", self.user_request);
        }
        if let Some(schema) = &self.request_schema {
            text += &format!("\n\n{}", schema_instruction(schema));
        }
        text
    }

    /// Adds the user's messages that the model is now answering to `user_request`.
    fn record_request(&mut self) {
        for entry in &self.entries[self.first_unanswered..] {
            let Entry::Message(Message { role: Role::User, text, output_schema, .. }) = &**entry else { continue };
            let room = MAX_REQUEST_BYTES.saturating_sub(self.user_request.len());
            let kept = &text[..text.floor_char_boundary(room)];
            if !kept.is_empty() {
                self.user_request += kept;
                self.user_request += if kept.len() < text.len() { " […]\n\n" } else { "\n\n" };
            }
            if output_schema.is_some() {
                self.request_schema.clone_from(output_schema);
            }
        }
    }

    fn reset_system_context(&mut self) {
        let Context { facts, instructions, skills } = &self.latest;
        self.tokens += ((facts.len() + instructions.len() + skills.len()) / BYTES_PER_TOKEN) as u64;
        self.system_context = Some(self.latest.clone());
    }

    fn push(&mut self, entry: impl Into<Arc<Entry>>) {
        let entry = entry.into();
        self.tokens = self.tokens.saturating_add(entry.estimate_tokens());
        self.entries.push(entry);
    }
}

fn schema_instruction(schema: &Value) -> String {
    format!("Your final answer must be nothing but JSON, with no code fence, that fits this schema:\n{schema}")
}
