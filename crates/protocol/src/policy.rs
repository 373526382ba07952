//! The policy's rules, and its decisions.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

use serde::{Deserialize, Serialize, de::IntoDeserializer};
use utoipa::{IntoParams, ToSchema};

use crate::Mode;

/// What the policy says of an action. Of several verdicts, the one that is latest in this list wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Allow,
    Ask,
    Deny,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a rule is about, and so how its pattern is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    /// Running a command. The pattern is its words, and a `*` at the end stands for any more.
    Command,
    /// Running such a command with the network.
    Network,
    /// Running such a command outside the sandbox.
    Outside,
    /// Reading a path or a glob, with all below it.
    Read,
    /// Writing to a path or a glob, with all below it.
    Write,
    /// Fetching from a host. `*.example.com` stands for its subdomains.
    Host,
    /// Calling a tool, by its name.
    Tool,
    /// A value from a later release.
    #[cfg(not(feature = "internal"))]
    #[serde(other)]
    Unknown,
}

/// A rule of the policy. In one line it is written as `allow command cargo test *`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[cfg_attr(feature = "internal", serde(deny_unknown_fields))]
pub struct Rule {
    pub verdict: Verdict,
    pub subject: Subject,
    pub pattern: String,
    /// The only project in which it holds: a repository's root, or else a workspace. On any machine except the
    /// server's, it starts with `ENVIRONMENT:`. `PUT /policy` takes any folder of the project, and stores this form.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    /// Where it comes from, if it is not one of the policy's own: for instance a rule in Claude Code's settings. Such a
    /// rule that asks does so in `full` mode too, and one that allows never widens the sandbox.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
}

impl Rule {
    pub fn new(verdict: Verdict, subject: Subject, pattern: impl Into<String>) -> Self {
        Self { verdict, subject, pattern: pattern.into(), project: None, source: None }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.verdict)?;
        self.subject.serialize(&mut *f)?;
        write!(f, " {}", self.pattern)
    }
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(line: &str) -> Result<Self, String> {
        fn word<T: serde::de::DeserializeOwned>(text: &str) -> Option<(T, &str)> {
            let (word, rest) = text.trim().split_once(char::is_whitespace)?;
            let read: Result<T, serde::de::value::Error> = T::deserialize(word.to_lowercase().into_deserializer());
            Some((read.ok()?, rest.trim()))
        }
        let rule =
            word(line).and_then(|(verdict, rest)| word(rest).map(|(subject, rest)| Self::new(verdict, subject, rest)));
        rule.ok_or_else(|| {
            format!(
                "{line:?} is not a valid rule; write allow, ask or deny, then command, network, outside, read, write, \
                 host or tool, then a pattern"
            )
        })
    }
}

/// `GET /policy`. `PUT` accepts a changed copy, with the revision that was read; a stale one gets 409.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[cfg_attr(feature = "internal", serde(deny_unknown_fields))]
pub struct Policy {
    pub revision: u64,
    pub rules: Vec<Rule>,
    pub trusted: Vec<Trust>,
}

/// A person has read a project's settings, MCP servers, hooks and commands, and trusts them for as long as they have this hash.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[cfg_attr(feature = "internal", serde(deny_unknown_fields))]
pub struct Trust {
    pub project: String,
    pub hash: String,
    /// The rules in the project's settings. Those that ask or deny hold even after the settings have changed, so that
    /// an agent cannot drop them.
    pub rules: Vec<Rule>,
    /// Its hooks, by the path of their file. They keep running even after the settings change.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub hooks: BTreeMap<String, serde_json::Value>,
    /// The trusted hooks of its skills, by the skill's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub skill_hooks: BTreeMap<String, serde_json::Value>,
    /// The hash of the `env` that its Claude Code settings give to hooks and commands, if they have one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub env_hash: Option<String>,
    /// Hashes of further MCP servers: of each `.mcp.json` that is not at its top, by its path, and of each server of the
    /// user's or a plugin's that runs its code, by the server's name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub servers: BTreeMap<String, String>,
    /// The hash of each rule that allows in its Claude Code settings, by the path of their file. Each counts for as long
    /// as it is in that file, whatever else changes.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub allow_rules: BTreeMap<String, BTreeSet<String>>,
}

/// The query of `GET /project`: a folder.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, IntoParams)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[into_params(parameter_in = Query)]
pub struct ProjectQuery {
    pub cwd: String,
    pub environment: Option<String>,
}

/// The project that a folder belongs to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Project {
    pub id: String,
    /// The text that a person should read before trusting it: its settings, MCP servers, hooks and commands, if any.
    pub settings: Option<String>,
    /// What to add to the policy in order to trust that text.
    pub trust: Option<Trust>,
    pub trusted: bool,
    /// The mode of a new session there that names none: the project's if it is trusted, and otherwise the server's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
    /// The model that its trusted settings name. Drover's own agent uses it instead of the server's default model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// Why its settings cannot be read.
    pub error: Option<String>,
    /// The rules that apply there besides the policy's: those of Claude Code's settings. Of the repository's, those
    /// that allow are here only once they are trusted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<Rule>,
    /// Warnings about rules that do not apply there as they are written.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// The body of `POST /policy/check`, which returns an [`Explanation`] and runs nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(deny_unknown_fields)]
pub struct PolicyCheck {
    pub command: String,
    pub cwd: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub environment: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
}

/// The policy's verdict on a command, with the reasons for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Explanation {
    pub verdict: Verdict,
    pub mode: Mode,
    pub sandboxed: bool,
    pub findings: Vec<Finding>,
    /// Warnings about rules that do not apply there as they are written.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// The verdict on one part of an action.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Finding {
    /// Such as `command git push` or `write /etc/hosts`.
    pub action: String,
    pub verdict: Verdict,
    pub reason: String,
    /// The rule that decided, unless the mode did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<Rule>,
}

/// The policy has a new revision. The event belongs to no session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct PolicyChanged {
    pub revision: u64,
}
