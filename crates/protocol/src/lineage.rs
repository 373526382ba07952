//! A session's place in its tree, and what it inherits from its ancestors.
//!
//! A *role* is a named kind of child, such as a reviewer: a file with instructions, and with the tools and hooks that
//! the child gets. A [`Budget`] limits dollars or tokens.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Budget, Mode, Rule, SessionId};

/// A session's parent, or a session further up its tree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Ancestor {
    pub id: SessionId,
    /// Its title when it started its child.
    pub title: Option<String>,
    /// Its own budget, if it has one.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub budget: Option<Budget>,
}

/// Where a session comes from, and the limits that it inherits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(default)]
pub struct Lineage {
    /// The session at the top of the tree first, and the parent last.
    pub ancestors: Vec<Ancestor>,
    /// The schedule whose run it is, or is part of.
    pub schedule_id: Option<SessionId>,
    /// The most permissive mode that it can have.
    #[serde(rename = "ceiling")]
    pub max_mode: Option<Mode>,
    /// The budget for it and all its descendants.
    pub budget: Option<Budget>,
    /// The instructions of its role.
    pub role: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role_name: Option<String>,
    /// The hooks of its role, after those of its ancestors' roles.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub role_hooks: Vec<RoleHooks>,
    /// The skills that its ancestors had used when they started it. Their hooks apply to it too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skills: Vec<String>,
    /// Which of the tools `schedule`, `workflow` and `cluster` its role grants. A child has these only by such a grant.
    pub granted: Vec<String>,
    /// The tools that its role forbids it to use.
    pub withheld: Vec<String>,
    /// The `disallowed-tools` of the skills under which it was started.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<Rule>,
    /// The most steps that its role allows in one turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_steps: Option<u32>,
    /// The reviewer that sees its approvals before a person does.
    pub screen: Option<Reviewer>,
    /// Whether it reviews its parent's work. A review has a deadline, so it does not wait under the limit on children
    /// at work.
    #[serde(rename = "reviewer")]
    pub is_reviewer: bool,
    /// Whether it may run any command, in a sandbox that writes nothing to the workspace, though it is read-only.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub runs_tests: bool,
}

/// The `hooks` in a role's front matter, as they were when the child was started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct RoleHooks {
    pub role: String,
    /// Where the role comes from: `project`, `drover` or `user`, or the name of a plugin.
    pub source: String,
    pub hooks: serde_json::Value,
}

/// The agent and the model that review a session's work. What is left out is the session's own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(default)]
#[cfg_attr(feature = "internal", serde(deny_unknown_fields))]
pub struct Reviewer {
    pub agent: Option<String>,
    pub model: Option<String>,
}
