//! What a hook does when it is due, by its `type`.

use std::fmt;

use drover_protocol::Variables;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use url::Url;

use super::{
    fields::{field, flag, text_field},
    program::HookProgram,
};

#[derive(Clone, Debug, PartialEq)]
pub enum HookHandler {
    Command(HookProgram),
    Http(HttpHook),
    Prompt(PromptHook),
    McpTool(McpToolHook),
}

/// A hook that posts its input to a server.
#[derive(Clone, Debug, PartialEq)]
pub struct HttpHook {
    pub url: Url,
    pub headers: Variables,
    /// The variables that the headers may name, as `$NAME` or `${NAME}`.
    pub allowed_variables: Vec<String>,
}

/// A hook that has a model judge its input.
#[derive(Clone, Debug, PartialEq)]
pub struct PromptHook {
    pub prompt: String,
    pub model: Option<String>,
    /// Whether the turn goes on after the model has objected to a call.
    pub continues_on_block: bool,
    /// Whether the model may read and search files first, as with the type `agent`.
    pub uses_tools: bool,
}

/// A hook that calls a tool of an MCP server.
#[derive(Clone, Debug, PartialEq)]
pub struct McpToolHook {
    pub server: String,
    pub tool: String,
    /// The tool's arguments. A string may name a field of the hook's input, as in `${tool_input.file_path}`.
    pub input: Map<String, Value>,
}

impl HookHandler {
    /// Reads a hook's declaration. `folders` are the placeholders that its source fills in.
    pub(super) fn read(declared: &Value, folders: &Variables) -> Result<Self, String> {
        let required = |key| text_field(declared, key)?.map(str::to_owned).ok_or(format!("it has no `{key}`"));
        let kind = text_field(declared, "type")?.unwrap_or("command").to_lowercase();
        Ok(match kind.as_str() {
            "command" => Self::Command(HookProgram::read(declared, folders)?),
            "http" => Self::Http(HttpHook {
                url: Url::parse(&required("url")?)
                    .ok()
                    .filter(|url| matches!(url.scheme(), "http" | "https"))
                    .ok_or("its `url` must begin with http:// or https://")?,
                headers: typed_field(declared, "headers", "a mapping of strings")?,
                allowed_variables: typed_field(declared, "allowedEnvVars", "a list of strings")?,
            }),
            "prompt" | "agent" => Self::Prompt(PromptHook {
                prompt: required("prompt")?,
                model: text_field(declared, "model")?.map(str::to_owned),
                continues_on_block: kind == "agent" || flag(declared, "continueOnBlock"),
                uses_tools: kind == "agent",
            }),
            "mcp_tool" => Self::McpTool(McpToolHook {
                server: required("server")?,
                tool: required("tool")?,
                input: typed_field(declared, "input", "a mapping")?,
            }),
            _ => return Err(format!("it has the type {kind:?}; use command, http, prompt, agent or mcp_tool")),
        })
    }

    pub fn as_command(&self) -> Option<&HookProgram> {
        if let Self::Command(program) = self { Some(program) } else { None }
    }
}

/// A field of this shape, or its default if the field is missing.
fn typed_field<T: DeserializeOwned + Default>(declared: &Value, key: &str, shape: &str) -> Result<T, String> {
    match field(declared, key) {
        None | Some(Value::Null) => Ok(T::default()),
        Some(value) => T::deserialize(value).map_err(|_| format!("its `{key}` must be {shape}")),
    }
}

/// What a person knows the hook by. An address is shown without its user, password and query, which may be secret.
impl fmt::Display for HookHandler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Command(program) => program.fmt(f),
            Self::Http(HttpHook { url, .. }) => write!(f, "POST {}{}", url.origin().ascii_serialization(), url.path()),
            Self::Prompt(hook) => write!(f, "{} {:?}", if hook.uses_tools { "agent" } else { "prompt" }, hook.prompt),
            Self::McpTool(McpToolHook { server, tool, .. }) => write!(f, "the tool {tool} of the MCP server {server}"),
        }
    }
}
