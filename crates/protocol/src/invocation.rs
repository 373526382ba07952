//! How a message or a model asks for a skill or a slash command.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// What a user's message brings in besides its text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(default)]
pub struct MessageExpansion {
    /// The slash command that the message began with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<TypedCommand>,
    /// The skills and commands to load before the model sees the message.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub invocations: Vec<Invocation>,
    pub author: Author,
}

/// Who has written a message, which decides what `$name` and `@file` in it do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum Author {
    #[default]
    User,
    /// A parent's model. It can name only the skills that a model may use.
    Model,
    /// Drover, from texts that have been expanded already: the task of a skill's child, or of a reviewer.
    Drover,
}

/// A slash command, as the user wrote it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct TypedCommand {
    pub name: String,
    pub arguments: String,
    /// `project`, `drover` or `user`, or the name of a plugin, an environment or an MCP server.
    pub source: String,
    /// The whole message.
    pub typed: String,
    pub is_mcp_prompt: bool,
}

/// One use of a skill or a command.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Invocation {
    pub name: String,
    pub arguments: String,
    pub by: Invoker,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum Invoker {
    /// The user, with `/name`.
    Command,
    /// The user, with `$name`.
    Mention,
    Model,
    /// A parent session, with `$name` in its message or with the `skills` of a role.
    Parent,
}
