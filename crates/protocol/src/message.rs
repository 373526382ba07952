//! Messages: what users send, and what stands in the conversation.
//!
//! A [`Reviewer`] names the agent and the model that judge some work. A [`SecretId`] names variables that are stored
//! encrypted beside the log. The turn that *takes up* a message is the one in which the model first sees it.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Allowance, BlobId, CallId, MessageExpansion, MessageId, Mode, Reviewer, SecretId, SessionId, Timestamp, Variables,
};

/// The body of `POST /sessions/{id}/messages`, which returns 202 and [`Accepted`]. It starts a turn, or steers the one
/// that is running.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(deny_unknown_fields)]
pub struct NewMessage {
    pub text: String,
    /// Wait for the running turn to end, and start the next.
    #[serde(default)]
    pub queue: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    /// What commands see instead of the server's variables, from this message on. It is stored encrypted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<std::collections::BTreeMap<String, String>>)]
    pub env: Option<Variables>,
    /// Whether `env` is all of the caller's variables, rather than chosen ones. If so, sandboxed commands do not get
    /// the secrets among them.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub env_inherited: bool,
    /// A JSON Schema. The turn completes only with an answer that is JSON and fits it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<serde_json::Value>,
    /// A command. The turn completes only once that passes.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub verify: Option<String>,
    /// The turn completes only once this reviewer has passed its work.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub review: Option<Reviewer>,
    /// How often `verify` and `review` may be tried before the turn fails. The default is 3.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub rounds: Option<u32>,
    /// This reviewer sees the approvals of the turn's children before a person does.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub screen: Option<Reviewer>,
    /// The turn fails if it has not ended this long from now.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub timeout_seconds: Option<u32>,
    /// Rules and limits for the work that this message leads to. With them it never steers a turn, but waits for its own.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub limits: Option<crate::RunLimits>,
}

impl NewMessage {
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }
}

/// A PNG, JPEG, GIF or WebP image; the server tells which.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(deny_unknown_fields)]
pub struct Image {
    /// The file, in base 64.
    pub data: String,
}

impl Image {
    pub fn from_base64(data: impl Into<String>) -> Self {
        Self { data: data.into() }
    }
}

/// The message is durable. The first `turn.finished` after the `message.added` with this id answers it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Accepted {
    pub id: MessageId,
    /// Follow the session's events after this `seq` to see the message and its results.
    pub after: u64,
}

/// A message that has entered the conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Message {
    pub id: MessageId,
    pub role: Role,
    /// All of its text.
    pub text: String,
    /// What a model wrote, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Part>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
    /// The id of the encrypted variables that came with a user's message.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub env: Option<SecretId>,
    /// The JSON Schema that the answer to a user's message must fit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<serde_json::Value>,
    /// The parent or the schedule that sent it, and is told how its turn ends.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub from: Option<SessionId>,
    /// The options for the turn that handles it.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    #[serde(rename = "terms")]
    pub turn_options: Box<TurnOptions>,
    /// What a user's message loads besides its text.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub expansion: Box<MessageExpansion>,
    /// The number of the model call that wrote it. The message replaces the deltas that have this number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u32>,
    /// The `provider/model` that wrote it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// Why this reply cannot be the turn's answer, if it cannot. The model is asked to continue.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<ReplyFault>,
}

/// What is wrong with a reply that stays in the conversation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum ReplyFault {
    /// It stopped before its end. The next reply continues it.
    CutOff,
    /// It has a tool call written as text, which nothing runs.
    CallAsText,
}

#[cfg(feature = "internal")]
impl Message {
    pub fn new(id: MessageId, role: Role, text: impl Into<String>) -> Self {
        Self {
            id,
            role,
            text: text.into(),
            parts: Vec::new(),
            attachments: Vec::new(),
            env: None,
            output_schema: None,
            from: None,
            turn_options: Box::default(),
            expansion: Box::default(),
            attempt: None,
            model: None,
            usage: None,
            fault: None,
        }
    }

    /// A message in the user's place that no person has typed. `$name` and `@file` do nothing in it.
    pub fn generated(id: MessageId, text: impl Into<String>) -> Self {
        let expansion = MessageExpansion { written: Some(String::new()), ..MessageExpansion::default() };
        Self { expansion: expansion.into(), ..Self::new(id, Role::User, text) }
    }
}

impl Message {
    /// The tool calls among its parts.
    pub fn calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.parts.iter().filter_map(|part| if let Part::ToolCall(call) = part { Some(call) } else { None })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    User,
    Assistant,
    /// A note from Drover to the model.
    System,
}

/// One piece of what a model wrote.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Part {
    Text {
        text: String,
    },
    Reasoning {
        text: String,
        /// Opaque data that the provider wants back with this reasoning. It is sent only to `issuer`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        signature: Option<String>,
        /// The provider that wrote it, as `dialect/provider`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        issuer: Option<String>,
    },
    ToolCall(ToolCall),
    /// A type from a later release.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ToolCall {
    pub id: CallId,
    /// The id that the model gave, which goes back to it with the result.
    pub upstream_id: String,
    pub name: String,
    /// The arguments as the model wrote them, which need not be valid JSON.
    pub arguments: String,
    /// Whether an external agent runs it itself.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_agent: bool,
}

/// An image or a long output. `GET /sessions/{id}/blobs/{blob}` returns its bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Attachment {
    pub blob: BlobId,
    pub media_type: String,
    /// In bytes.
    pub size: u64,
}

impl Attachment {
    pub fn is_image(&self) -> bool {
        self.media_type.starts_with("image/")
    }
}

/// A message arrived during a turn. It is added before the next step, or with `queue` starts the next turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct MessageQueued {
    pub message: Message,
    pub queue: bool,
}

/// A queued message will not be added. `DELETE /sessions/{id}/messages/{message}` causes it (204, or 409 if it is late).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct MessageWithdrawn {
    pub id: MessageId,
}

/// Tokens, as providers report them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(default)]
pub struct Usage {
    /// All input, cached or not.
    pub input_tokens: u64,
    /// All output, reasoning included.
    pub output_tokens: u64,
    /// The part of the input that was read from the provider's cache.
    pub cache_read_tokens: u64,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
        self.cache_read_tokens = self.cache_read_tokens.saturating_add(more.cache_read_tokens);
    }
}

/// The options that a message sets for the turn that handles it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct TurnOptions {
    /// A command that must pass before the turn completes.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub verify: Option<String>,
    /// A reviewer that must pass the work before the turn completes.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub review: Option<Reviewer>,
    /// How often `verify` and `review` may be tried before the turn fails.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub rounds: Option<u32>,
    /// A reviewer that sees the approvals of the turn's children before a person does.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub screen: Option<Reviewer>,
    /// When the turn fails, if it has not ended.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub deadline: Option<Timestamp>,
    /// The most permissive mode that the turn can have.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    #[serde(rename = "ceiling")]
    pub max_mode: Option<Mode>,
    /// The turn, at the top of a tree of sessions, whose limits this work counts toward.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub allowance: Option<Allowance>,
    /// The providers and aliases that have answered the sender. If one of them is down, the turn waits for it.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub answered_providers: Vec<String>,
    /// The rules and limits of the run that the turn belongs to.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub limits: Option<crate::RunLimits>,
    /// What that run has used before the turn.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub used: crate::RunUsage,
}
