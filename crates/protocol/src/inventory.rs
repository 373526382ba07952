//! The inventory: what Drover has found of a person's set-up in one folder, and whether each part is in use.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// One instruction file, rule, hook, skill or other part of a set-up. `GET /inventory` lists them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct InventoryItem {
    pub kind: InventoryKind,
    /// What a person knows it by, such as a skill's name or a hook's event and command.
    pub name: String,
    /// Where it is declared: a path, or the name of a plugin.
    pub source: String,
    pub in_use: bool,
    /// Why it is not in use. If it is in use, any limit on its use, such as the paths that a rule is for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// What to do so that it is used. It is absent if nothing is wrong, for example when the person turned the item
    /// off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum InventoryKind {
    /// A file of instructions, such as `AGENTS.md`, or one that it imports.
    Instructions,
    /// A file in `.claude/rules`.
    Rule,
    /// A rule that allows, asks or denies.
    Permission,
    Hook,
    Skill,
    Command,
    Role,
    Workflow,
    /// An MCP server.
    Server,
    Plugin,
    /// Any other key in the settings of Claude Code or Codex.
    Setting,
    /// A kind from a later release.
    #[serde(other)]
    Unknown,
}

#[cfg(feature = "internal")]
impl InventoryItem {
    pub fn used(kind: InventoryKind, name: impl ToString, source: impl ToString) -> Self {
        Self { kind, name: name.to_string(), source: source.to_string(), in_use: true, reason: None, remedy: None }
    }

    pub fn unused(kind: InventoryKind, name: impl ToString, source: impl ToString, reason: impl ToString) -> Self {
        Self { in_use: false, ..Self::used(kind, name, source).with_reason(reason) }
    }

    pub fn with_reason(self, reason: impl ToString) -> Self {
        Self { reason: Some(reason.to_string()), ..self }
    }

    pub fn with_remedy(self, remedy: impl ToString) -> Self {
        Self { remedy: Some(remedy.to_string()), ..self }
    }
}
