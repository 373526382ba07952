//! Skills and slash commands.
//!
//! A skill's *package* is its folder with all its files. The *catalog* is the list of skills' names and descriptions
//! that the model is shown. A [`Folder`] is a path in an environment.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use crate::{Expansion, FileMention, Folder, Invocation};

/// The kind of source that has listed a skill. Its files are read only through that source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum Authority {
    /// The repository, the user's home, Drover's own, or a plugin.
    #[default]
    Host,
    /// One of a session's roots: the further folders that it takes skills from.
    Executor,
    /// An MCP server.
    Orchestrator,
    /// A value from a later release.
    #[cfg(not(feature = "internal"))]
    #[serde(other)]
    Unknown,
}

/// A folder of instructions and files that an agent can load.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Skill {
    /// Unique in its list: where two have one name, the later is `SOURCE:NAME`.
    pub name: String,
    pub description: String,
    pub authority: Authority,
    /// `project`, `drover` or `user`, or the name of a plugin, an environment or an MCP server.
    pub source: String,
    /// The path or the URI of its `SKILL.md`. Its package is the folder that holds that.
    pub entry: String,
    /// Where that path is. Null for a URI.
    pub environment: Option<String>,
    /// Whether it is left out of the list of skills that the model is shown, so that only `$name` in a message loads
    /// it.
    pub manual: bool,
}

/// Names the folder or the session whose extensions a request is about. With neither, the request is about the
/// extensions that every session has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, IntoParams)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[into_params(parameter_in = Query)]
pub struct PlaceQuery {
    pub cwd: Option<String>,
    pub environment: Option<String>,
    /// A session's id, instead of a folder and an environment. It adds the roots that the session has found.
    pub session_id: Option<String>,
    /// For skills: only those of this authority.
    #[param(inline)]
    pub authority: Option<Authority>,
    /// For the list of skills: give their packages too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub packages: bool,
}

/// `GET /skills`, all on one page.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct SkillList {
    pub items: Vec<Skill>,
    pub next: Option<String>,
    /// The skills' packages, if they were asked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<SkillPackage>,
    /// What could not be listed, and why.
    pub warnings: Vec<String>,
}

/// `GET /skills/{name}`. `GET /skills/{name}/files/{path}` returns a file's bytes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct SkillPackage {
    pub skill: Skill,
    pub front_matter: Value,
    /// Empty if its MCP server does not list them.
    pub files: Vec<SkillFile>,
}

/// One file of a skill's package.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct SkillFile {
    /// Its path within the package.
    pub path: String,
    pub size: u64,
    /// `sha256:` and then hexadecimal.
    pub digest: String,
}

/// The body of `POST /skills`, which copies skills into Drover's home and returns a [`SkillList`] of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(default, deny_unknown_fields)]
pub struct NewSkills {
    /// A folder on the server's machine, or a git URL.
    pub source: String,
    /// A branch, a tag or a commit.
    pub revision: Option<String>,
    /// A folder within the source.
    pub path: Option<String>,
    /// Replace those of the same names.
    pub replace: bool,
}

/// Skills are to be looked up. The next step waits for `skills.updated`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct SkillsRequested {
    /// Those of the session's roots (the further folders that it takes skills from) that are ready.
    pub roots: Vec<Folder>,
    /// The names in `invocations`.
    pub names: Vec<String>,
    /// The skills and commands that the turn's new messages ask for. A word after a `$` may name none.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub invocations: Vec<Invocation>,
    /// The words that follow an `@` in those messages.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub files: Vec<FileMention>,
}

/// The skills that have been found or loaded for the next step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct SkillsUpdated {
    /// The roots that have been looked at for the first time. Their catalogs stay for the session's life.
    pub discovered: Vec<RootCatalog>,
    /// The roots that the model knows of from now on.
    pub shown: Vec<ShownRoot>,
    pub loaded: Vec<LoadedSkill>,
    /// The skills and files that need calls before the model can have them. Each ends in `expansion.finished`.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub expansions: Vec<Expansion>,
}

/// The skills in one of a session's roots.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct RootCatalog {
    pub root: Folder,
    pub skills: Vec<Skill>,
}

/// A root whose skills the model knows of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ShownRoot {
    pub root: Folder,
    /// What the model is told of it. Left out if it knows already.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

/// A skill's body, as it enters the conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct LoadedSkill {
    pub name: String,
    pub text: String,
}

/// `GET /commands`. A message that starts with `/NAME` is replaced by the command's text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct SlashCommand {
    pub name: String,
    pub description: String,
    /// What may follow the name.
    pub arguments: String,
    /// `project`, `drover` or `user`, or the name of a plugin or an MCP server.
    pub source: String,
}
