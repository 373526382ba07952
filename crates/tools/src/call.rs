//! From what a model wrote to a call, or to an error that tells it how to write one.
//!
//! A [`RegisteredTool`] is a built-in tool's entry in the registry, a [`ToolCall`] is that tool with one call's checked
//! arguments, and a [`Target`] is the kind of thing that the tool acts on.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{
    arguments,
    builtin::mcp_call::{self, McpCall},
    file_call::{APPLY_PATCH, EDIT, FileCall},
    hooks::{Change, Changeable},
    output::shorten,
    registered::{RegisteredTool, ToolCall},
    registry::{self, MCP_PREFIX},
    tool::{Target, Tool},
};

/// A call whose arguments fit its tool.
#[derive(Clone)]
pub struct Call {
    registered: &'static RegisteredTool,
    pub(crate) tool: Arc<dyn ToolCall>,
    input: Value,
    /// Whether [`Tool::parse_internal`] has read it. No model reads the output of such a call.
    pub(crate) is_internal: bool,
}

impl Call {
    /// Reads a model's call. `offered` names the tools of this turn, and `environments` those of the session. The error
    /// is for the model.
    pub fn parse(name: &str, arguments: &str, offered: &[String], environments: &[String]) -> Result<Self, String> {
        let is_offered = |name: &str| offered.iter().any(|tool| tool == name);
        if name.starts_with(MCP_PREFIX)
            && (is_offered(name) || is_offered(McpCall::NAME))
            && let Some(registered) = registry::find(McpCall::NAME)
        {
            let input = arguments::parse_object(arguments).map_err(|why| format!("Invalid arguments: {why}."))?;
            let tool = (registered.parse)(&json!({"name": name, "arguments": input}))?;
            return Ok(Self { registered, tool, input: input.into(), is_internal: false });
        }
        let registered = match registry::find(name) {
            // A model may imitate the calls of the session's earlier model. So `edit` is taken wherever `apply_patch`
            // is offered.
            Some(registered) if is_offered(name) || (name == EDIT && is_offered(APPLY_PATCH)) => registered,
            _ => {
                let tools = if offered.is_empty() { "none".to_owned() } else { offered.join(", ") };
                return Err(format!("Unknown tool {:?}. The tools on offer are: {tools}.", shorten(name, 100)));
            }
        };
        let schema = &registered.declaration.for_environments(environments).parameters;
        Self::parse_with_schema(registered, schema, arguments, environments).map_err(|why| {
            let signature = arguments::signature(schema);
            format!("Invalid arguments: {}. Call {name} again with {signature}.", shorten(&why, 400))
        })
    }

    /// Reads a call that Drover makes itself, which may have arguments that no model is offered.
    pub fn parse_internal(name: &str, arguments: &str, environments: &[String]) -> Result<Self, String> {
        if let Some(registered) = registry::find(name)
            && let Ok(input) = arguments::parse_object(arguments).map(Value::Object)
            && let Some(tool) = (registered.parse_internal)(&input)
        {
            return Ok(Self { registered, tool: tool?, input, is_internal: true });
        }
        Self::parse(name, arguments, &[name.to_owned()], environments)
    }

    fn parse_with_schema(
        registered: &'static RegisteredTool,
        schema: &Value,
        arguments: &str,
        environments: &[String],
    ) -> Result<Self, String> {
        let input = Value::Object(arguments::conform(arguments::parse_object(arguments)?, schema)?);
        if registered.target.takes_environment()
            && let Some(named) = input["environment"].as_str()
            && !environments.iter().any(|id| id == named)
        {
            return Err(format!("`environment` must be one of {}", environments.join(", ")));
        }
        Ok(Self { registered, tool: (registered.parse)(&input)?, input, is_internal: false })
    }

    /// The tool's name for rules and hooks. An MCP server's tool has its own, even if it is called through `mcp_call`.
    pub fn name(&self) -> &str {
        self.as_mcp().map_or(self.registered.declaration.name, |call| &call.name)
    }

    /// The arguments that go with [`Self::name`].
    pub(crate) fn arguments(&self) -> Value {
        self.as_mcp().map_or_else(|| self.input(), |call| call.arguments.clone().into())
    }

    /// The arguments of the `write` or `edit` that stands for one of its files.
    pub(crate) fn arguments_for(&self, file: &FileCall) -> Value {
        let mut arguments = file.arguments.clone();
        if let Some(environment) = self.environment() {
            arguments["environment"] = environment.into();
        }
        arguments
    }

    /// The arguments, as they were understood.
    pub fn input(&self) -> Value {
        self.input.clone()
    }

    /// The environment that the call chooses to run in, if it does.
    pub fn environment(&self) -> Option<&str> {
        if self.registered.target.takes_environment() { self.input["environment"].as_str() } else { None }
    }

    /// The id, or the start of the id, of the background command that the call is about, if it is about one.
    pub fn job(&self) -> Option<&str> {
        if self.registered.target == Target::Job { self.input["id"].as_str().map(str::trim) } else { None }
    }

    /// Whether the call belongs to the server's process, as MCP calls and the session's own work do. Otherwise it
    /// belongs to the environment's executor.
    pub fn runs_in_server(&self) -> bool {
        self.tool.runs_in_server()
    }

    /// Whether the call may change files through the executor, which may then have notes about it.
    pub fn may_change_files(&self) -> bool {
        !self.registered.read_only && self.registered.target != Target::NothingInEnvironment
    }

    pub(crate) fn as_mcp(&self) -> Option<&mcp_call::Args> {
        self.tool.args().downcast_ref()
    }
}

impl PartialEq for Call {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name() && self.input == other.input
    }
}

impl Changeable for Call {
    /// Hooks see a patch, or a list of edits, joined into one edit for each file. That cannot be taken apart again.
    fn takes_changes(&self) -> bool {
        let has_list = self.name() == EDIT && self.input["edits"].as_array().is_some_and(|edits| !edits.is_empty());
        self.name() != APPLY_PATCH && !has_list
    }

    fn with_change(&self, change: &Change) -> Result<Self, String> {
        let mut name = self.name();
        let mut input = change.applied_to(name, &self.arguments());
        if self.as_mcp().is_some() && self.input != self.arguments() {
            input = json!({"name": name, "arguments": input});
            name = McpCall::NAME;
        }
        // The environment has been chosen by now, so it is kept out of the hook's reach.
        let environment = self.environment().and_then(|_| input.as_object_mut()?.shift_remove("environment"));
        let mut changed = if self.is_internal {
            Self::parse_internal(name, &input.to_string(), &[])?
        } else {
            Self::parse(name, &input.to_string(), &[name.to_owned()], &[])?
        };
        if let Some(environment) = environment {
            changed.input["environment"] = environment;
        }
        let place =
            |call: &Self| (call.environment().map(str::to_owned), call.job().map(str::to_owned), call.runs_in_server());
        if place(&changed) != place(self) {
            return Err("it would move the call to another environment or process".to_owned());
        }
        Ok(changed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error_of(tool: &str, arguments: &str) -> String {
        Call::parse(tool, arguments, &[tool.to_owned()], &[]).err().unwrap_or_default()
    }

    #[test]
    fn an_empty_task_is_refused_by_name() {
        assert!(error_of("spawn", r#"{"task": " "}"#).contains("`task` is empty"));
        assert_eq!(error_of("spawn", r#"{"task": "Look around"}"#), "");
    }

    #[test]
    fn an_empty_child_id_is_refused_by_name() {
        for action in ["cancel", "diff", "merge", "discard"] {
            let arguments = json!({"action": action, "id": ""}).to_string();
            assert!(error_of("child", &arguments).contains("`id` is empty"), "{action}");
        }
        assert!(error_of("child", r#"{"action": "message", "id": " ", "text": "Hi"}"#).contains("`id` is empty"));
        assert_eq!(error_of("child", r#"{"action": "list"}"#), "");
    }
}
