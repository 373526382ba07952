//! Hooks of the type `mcp_tool`: a call to one of the session's MCP servers, whose text is the verdict.

use drover_config::{Hook, HookPlacement, McpToolHook};
use drover_mcp::{Calls, Failure, Progress};
use drover_policy::{Action, PolicyContext, judge};
use drover_protocol::{Mode, Verdict};
use serde_json::{Value, json};

use super::{input::sanitize_mcp_name, reply::Reply};
use crate::tools::Tools;

const CALL_ID: &str = "hook";

pub(super) async fn call(tools: &Tools, hook: &Hook, wanted: &McpToolHook, event: &Value) -> Result<Reply, String> {
    // Claude Code calls a plugin's server `plugin:PLUGIN:SERVER`.
    let scoped = sanitize_mcp_name(&wanted.server);
    let server = tools.extras.servers.iter().find(|server| {
        let name = &server.spec().name;
        *name == wanted.server || tools.extras.hooks.scoped_servers.get(name) == Some(&scoped)
    });
    let connection = server.ok_or("the session has no such MCP server")?.connection().await?;
    let offered = connection.tools(/* fresh */ false).await;
    let tool = offered.iter().find(|tool| tool.name_on_server == wanted.tool).ok_or("the server has no such tool")?;
    // No sandbox holds a server, so a hook that would run in one needs the policy's leave.
    if hook.source.placement == HookPlacement::Session {
        let context = PolicyContext { mode: tools.mode().max(Mode::Auto), ..tools.workspace.policy_context.clone() };
        let action = Action::Mcp { tool: tool.name.clone(), read_only: tool.read_only, open_world: tool.open_world };
        if judge(&[Action::Tool(tool.name.clone()), action], &context).verdict != Verdict::Allow {
            return Err(format!("the policy does not allow its tool; see `drover policy allow tool {}`", tool.name));
        }
    }
    let parameters = json!({"name": tool.name_on_server, "arguments": fill_in(&wanted.input.clone().into(), event)});
    // Dropping this cancels the call.
    let calls = Calls::default();
    calls.start(CALL_ID, tools.session.as_str(), connection.clone(), parameters, 0);
    let result = match calls.follow(CALL_ID, 0, None, |_| {}).await {
        Progress::Done(Ok(result)) => result,
        Progress::Done(Err(Failure::Refused(why) | Failure::Unknown(why))) => return Err(why),
        Progress::Asks(_) => return Err("its tool asks a question, which nobody can answer here".to_owned()),
    };
    let blocks = result["content"].as_array().into_iter().flatten();
    let text = blocks.filter_map(|block| block["text"].as_str()).collect::<Vec<_>>().join("\n");
    if result["isError"] == true { Err(text) } else { Ok(Reply::of_text(&text)) }
}

/// Replaces each `${a.b}` in the strings of `template` by that field of the hook's input.
fn fill_in(template: &Value, event: &Value) -> Value {
    match template {
        Value::String(text) => {
            let mut pieces = text.split("${");
            let mut whole = pieces.next().unwrap_or_default().to_owned();
            for piece in pieces {
                let Some((path, rest)) = piece.split_once('}') else {
                    whole.extend(["${", piece]);
                    continue;
                };
                match event.pointer(&format!("/{}", path.trim().replace('.', "/"))) {
                    None | Some(Value::Null) => {}
                    Some(Value::String(value)) => whole += value,
                    Some(value) => whole += &value.to_string(),
                }
                whole += rest;
            }
            whole.into()
        }
        Value::Array(items) => items.iter().map(|item| fill_in(item, event)).collect(),
        Value::Object(fields) => fields.iter().map(|(key, value)| (key.clone(), fill_in(value, event))).collect(),
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_arguments_take_fields_of_the_input_once() {
        let event = json!({"tool_input": {"file_path": "${cwd}", "limit": 3}, "cwd": "/w"});
        let template = json!({"a": ["<${tool_input.file_path}>"], "b": "${tool_input.limit}${none}${", "c": 1});
        assert_eq!(fill_in(&template, &event), json!({"a": ["<${cwd}>"], "b": "3${", "c": 1}));
    }
}
