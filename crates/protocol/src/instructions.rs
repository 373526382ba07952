//! Files of instructions that join a conversation in the middle of a turn, as a folder's `AGENTS.md` does.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The agent has started to work where these files apply. The model gets them after its call's result.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct InstructionsLoaded {
    pub files: Vec<InstructionFile>,
}

/// One file of instructions, as a model is given it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct InstructionFile {
    /// With links resolved. On any machine except the server's, it starts with `ENVIRONMENT:`.
    pub path: String,
    /// Changes when the file does, which is then given again.
    pub digest: String,
    pub scope: InstructionScope,
    /// What the model is told, with a line that names the file. It is empty if the file is left out.
    pub text: String,
    /// Whether the agent has read the file itself, so that it need not be told.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_known: bool,
    /// Why the file, or a part of it, is left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// The `paths` of a rule that holds only for some files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub globs: Vec<String>,
    /// The file that has imported this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub imported_by: Option<String>,
    /// The path that the agent has worked on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trigger: Option<String>,
    /// Set if the text is a list of skills and not a file: the folder that they are for, relative to the working
    /// folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skills_of: Option<String>,
}

/// Whose instructions a file holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum InstructionScope {
    /// An administrator's, for all users of a machine.
    Managed,
    /// The user's, for all projects.
    User,
    #[default]
    Project,
    /// The user's, for one project.
    Local,
}
