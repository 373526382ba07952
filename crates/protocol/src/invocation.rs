//! How a message or a model asks for a skill or a slash command.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// What a user's message loads besides its text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(default)]
pub struct MessageExpansion {
    /// The slash command that the message started with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<TypedCommand>,
    /// The skills and commands to load before the model sees the message.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub invocations: Vec<Invocation>,
    /// The part of the text that a person has written, if that is not all of it. `$name` and `@file` act only there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub written: Option<String>,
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
    /// A parent session, with the `skills` of a role.
    Parent,
}
