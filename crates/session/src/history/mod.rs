//! What the model is shown. It only grows, so that each request extends the one before, until room has to be made.
//!
//! That is done by *eliding* old tool output, or by a *compaction*: a summary replaces all but the latest steps.
//!
//! A call's `upstream_id` is the id that the model's provider gave it.

mod instructions;
mod legacy;
mod shrink;
mod skills;
mod user_words;

use std::{ops::Range, sync::Arc};

use drover_protocol::{
    Attachment, Folder, LoadedSkill, Message, MessageId, Role, SkillsUpdated, Task, ToolCall, ToolFinished,
    TurnPrepared,
};
use serde_json::Value;

pub use self::instructions::LoadedInstructions;
use self::{legacy::LegacyRequest, skills::ShownSkills, user_words::UserWords};

/// The guess for text that no provider has counted yet.
pub(crate) const BYTES_PER_TOKEN: usize = 4;
pub(crate) const TOKENS_PER_IMAGE: usize = 1500;
/// How many compactions may follow each other with no reply between. The second keeps less than the first.
const MAX_COMPACTIONS_IN_A_ROW: u32 = 2;
const NEW_INSTRUCTIONS: &str = "These instructions replace the earlier ones:";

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
    /// A change of the [`Context`], the skills or the instructions. A compaction drops it, and states the whole context afresh.
    ContextChange(String),
    /// Something that the model must act on, such as a hook's objection.
    Instruction(String),
    /// What stands for the entries that a compaction has removed.
    Summary(String),
}

impl Entry {
    pub fn text(&self) -> &str {
        match self {
            Self::Message(message) => &message.text,
            Self::Result { result, .. } => &result.output,
            Self::ContextChange(text) | Self::Instruction(text) | Self::Summary(text) => text,
        }
    }

    fn as_message(&self) -> Option<&Message> {
        if let Self::Message(message) = self { Some(message) } else { None }
    }

    /// Whether it gives a new version of the instructions in the [`Context`].
    pub fn replaces_instructions(&self) -> bool {
        matches!(self, Self::ContextChange(text) if text.starts_with(NEW_INSTRUCTIONS))
    }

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
    /// Counts the other changes to earlier entries: output that was elided, and refused entries that were left out.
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
    /// The files of instructions that have joined the conversation, beside those in the context.
    pub instructions: Arc<LoadedInstructions>,
    /// The index of the first entry that the model has yet to answer. A summary replaces only those before it.
    first_unanswered: usize,
    /// The user's messages that no hook has been asked about, since their turn was not prepared when they came.
    pub(crate) unchecked_prompts: Vec<MessageId>,
    /// What the user has said in this turn, which every compaction repeats.
    pub(crate) user_words: UserWords,
    /// What the user has asked for in this turn. It serves only to replay the compactions of earlier releases.
    legacy_request: LegacyRequest,
    /// The agent's latest list of tasks. It is held here so that a rewind takes it back too.
    pub(crate) tasks: Arc<[Task]>,
    /// How many compactions there have been since the model last replied, or a turn ended.
    pub(crate) compactions_since_reply: u32,
    /// The size of the first prompt after the latest compaction.
    pub(crate) tokens_after_compaction: u64,
    /// The size of the prompt: the provider's latest count, plus a guess for what came after.
    pub(crate) tokens: u64,
}

impl History {
    /// The entries that the model has answered, which are those that a summary is written from.
    pub fn answered_entries(&self) -> &[Arc<Entry>] {
        &self.entries[..self.first_unanswered]
    }

    /// The entries before the first prompt that guards may still block. A title is written from no more than these.
    pub fn checked_entries(&self) -> &[Arc<Entry>] {
        let unchecked = &self.unchecked_prompts;
        let is_unchecked = |entry: &Arc<Entry>| matches!(&**entry, Entry::Message(it) if unchecked.contains(&it.id));
        let first = if unchecked.is_empty() { None } else { self.entries.iter().position(is_unchecked) };
        &self.entries[..first.unwrap_or(self.entries.len())]
    }

    /// Whether there is more to summarise than an earlier summary, and another might help.
    pub(crate) fn can_compact(&self) -> bool {
        self.first_unanswered > usize::from(self.generation > 0)
            && self.compactions_since_reply < MAX_COMPACTIONS_IN_A_ROW
    }

    /// The skill roots that the model knows of.
    pub(crate) fn shown_roots(&self) -> impl Iterator<Item = &Folder> {
        self.skills.roots()
    }

    /// The lists of skills and the loaded skills that a compaction repeats.
    pub(crate) fn skill_texts(&self) -> impl Iterator<Item = &String> {
        self.skills.texts_to_keep()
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
            Some(text) => self.push(Entry::ContextChange(format!("{NEW_INSTRUCTIONS}\n\n{text}"))),
            None => {}
        }
    }

    pub(crate) fn update_skills(&mut self, updated: &SkillsUpdated) {
        for note in Arc::make_mut(&mut self.skills).update(updated) {
            self.push(Entry::ContextChange(note));
        }
    }

    pub(crate) fn add_skill(&mut self, skill: LoadedSkill) {
        self.push(Entry::ContextChange(skill.text.clone()));
        Arc::make_mut(&mut self.skills).keep(skill);
    }

    /// Adds images to the user's latest message, which the model has yet to be sent.
    pub(crate) fn attach_to_latest_request(&mut self, images: &[Attachment]) {
        if images.is_empty() {
            return;
        }
        let is_request =
            |entry: &&mut Arc<Entry>| matches!(&***entry, Entry::Message(message) if message.role == Role::User);
        if let Some(Entry::Message(request)) = self.entries.iter_mut().rfind(is_request).map(Arc::make_mut) {
            request.attachments.extend_from_slice(images);
            self.tokens += (images.len() * TOKENS_PER_IMAGE) as u64;
        }
    }

    pub(crate) fn add_instruction(&mut self, text: String) {
        self.push(Entry::Instruction(text));
    }

    pub(crate) fn add_message(&mut self, message: &Message) {
        let is_reply = message.role == Role::Assistant;
        if is_reply {
            self.record_legacy_request();
            self.refused = Range::default();
        }
        let entry = Arc::new(Entry::Message(message.clone()));
        if message.role == Role::User {
            self.user_words.add_message(entry.clone());
        }
        self.push(entry);
        if let Some(schema) = &message.output_schema {
            self.add_instruction(schema_instruction(schema));
        }
        if let Some(usage) = message.usage
            && usage.input_tokens > 0
        {
            self.tokens = usage.input_tokens.saturating_add(usage.output_tokens);
            if self.compactions_since_reply > 0 {
                self.tokens_after_compaction = usage.input_tokens;
            }
        }
        if is_reply {
            self.first_unanswered = self.entries.len();
            self.compactions_since_reply = 0;
        }
    }

    pub(crate) fn message(&self, id: &MessageId) -> Option<&Message> {
        self.entries.iter().rev().find_map(|entry| entry.as_message().filter(|message| message.id == *id))
    }

    /// Removes a user's message that no model has been sent. Returns it, and the places that its entries had.
    pub(crate) fn remove_message(&mut self, id: &MessageId) -> Option<(Message, Range<usize>)> {
        let is_it = |entry: &Arc<Entry>| entry.as_message().is_some_and(|message| message.id == *id);
        let start = self.entries.iter().rposition(is_it)?;
        let message = self.entries[start].as_message()?.clone();
        // The instruction about its schema follows it.
        let end = (start + 1 + usize::from(message.output_schema.is_some())).min(self.entries.len());
        let tokens = self.entries.drain(start..end).map(|entry| entry.estimate_tokens()).sum();
        self.tokens = self.tokens.saturating_sub(tokens);
        self.first_unanswered -= self.first_unanswered.clamp(start, end) - start;
        self.user_words.messages.retain(|entry| !is_it(entry));
        Some((message, start..end))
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
        self.user_words.add_result(call, result);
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
        self.end_turn_of_instructions();
        // A prompt that no guard has seen stays unanswered, so that no summary is written from it.
        self.first_unanswered = self.checked_entries().len();
        self.user_words = UserWords::default();
        self.legacy_request = LegacyRequest::default();
        self.compactions_since_reply = 0;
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

pub(crate) fn schema_instruction(schema: &Value) -> String {
    format!("Your final answer must be nothing but JSON, with no code fence, that fits this schema:\n{schema}")
}
