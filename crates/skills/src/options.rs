//! The fields of front matter that skills and commands share.

use drover_protocol::Effort;

use crate::Document;

/// The role of a skill's child, unless the skill names one.
pub const DEFAULT_ROLE: &str = "general-purpose";

/// How a skill or a command is used.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// A hint at what may follow the name.
    pub hint: String,
    pub argument_names: Vec<String>,
    /// Whether only the user may bring it in.
    pub is_manual: bool,
    /// Whether only the model may bring it in.
    pub is_model_only: bool,
    /// If it runs in a child, that child's role.
    pub fork: Option<String>,
    pub model: Option<String>,
    pub effort: Option<Effort>,
    /// Rules in Claude Code's syntax.
    pub disallowed_tools: Vec<String>,
    pub has_allowed_tools: bool,
    /// The patterns of the files that it is for.
    pub paths: Vec<String>,
    /// Whether its inline commands are for PowerShell.
    pub needs_powershell: bool,
    /// What is wrong with the fields that are ignored.
    pub problems: Vec<String>,
}

impl Options {
    pub fn of(document: &Document) -> Self {
        let is = |key: &str, value: &str| document.text(key).is_some_and(|text| text.eq_ignore_ascii_case(value));
        let role = document.text("agent").unwrap_or_else(|| DEFAULT_ROLE.to_owned());
        let mut argument_names = document.list("arguments");
        argument_names.retain(|name| !name.bytes().all(|byte| byte.is_ascii_digit()));
        let effort = effort_of(document);
        Self {
            hint: document.text("argument-hint").unwrap_or_default(),
            argument_names,
            is_manual: document.flag("disable-model-invocation").unwrap_or(false),
            is_model_only: document.flag("user-invocable") == Some(false),
            fork: is("context", "fork").then_some(role),
            model: model_of(document),
            effort: effort.clone().unwrap_or_default(),
            disallowed_tools: [document.list("disallowed-tools"), document.list("disallowedTools")].concat(),
            has_allowed_tools: !document.list("allowed-tools").is_empty(),
            paths: document.list("paths"),
            needs_powershell: is("shell", "powershell"),
            problems: Vec::from_iter(effort.err()),
        }
    }
}

/// The `model` of a skill, a command or a role, unless that is the session's.
pub fn model_of(document: &Document) -> Option<String> {
    document.text("model").filter(|model| !model.eq_ignore_ascii_case("inherit"))
}

/// The `effort` of a skill, a command or a role.
pub fn effort_of(document: &Document) -> Result<Option<Effort>, String> {
    let Some(level) = document.text("effort") else { return Ok(None) };
    serde_json::from_value(level.to_lowercase().into())
        .map_err(|_| format!("`effort: {level}` is ignored; use low, medium, high, xhigh or max"))
}
