//! The requests that come before Codex's thread. They read the user's own settings, so that the thread can override
//! whatever in them would keep a call from the policy.

use serde_json::{Value, json};

use super::{
    Codex,
    hooks::{self, CommandGate},
    program::unsandboxed,
};
use crate::{Out, Word, rpc, text};

/// The ids of the requests, in their order.
pub(super) const STEPS: [&str; 6] =
    ["initialize", "config/read", "rules", "hooks/list", "thread/start", "thread/resume"];

impl Codex {
    /// Takes the result of one of the [`STEPS`], and makes the next request.
    pub(super) fn go_on_starting(&mut self, step: &str, result: &Value, out: &mut Out) {
        let cwd = self.start["cwd"].clone();
        match step {
            "initialize" => {
                out.send(json!({"method": "initialized"}));
                if self.command_gate == CommandGate::Marker {
                    let print = unsandboxed(r#"cat "$1"/rules/*.rules"#, [text(&result["codexHome"])]);
                    out.send(rpc::request("rules", "command/exec", print));
                } else {
                    out.send(rpc::request("config/read", "config/read", json!({"cwd": cwd})));
                }
            }
            "rules" => {
                if hooks::allows_a_shell(&text(&result["stdout"])) {
                    self.command_gate = CommandGate::Hook;
                }
                out.send(rpc::request("config/read", "config/read", json!({"cwd": cwd})));
            }
            "config/read" => {
                ask_about_tools(&result["config"], &mut self.start["config"]);
                out.send(rpc::request("hooks/list", "hooks/list", json!({"cwds": [cwd]})));
            }
            "hooks/list" => match hooks::state(result, out) {
                Ok(state) => {
                    let mut params = self.start.take();
                    params["config"]["hooks.state"] = state;
                    let method = if params["threadId"].is_null() { "thread/start" } else { "thread/resume" };
                    out.send(rpc::request(method, method, params));
                }
                Err(why) => out.words.push(Word::Broken(why)),
            },
            _ => {
                self.thread = text(&result["thread"]["id"]);
                self.rollout = text(&result["thread"]["path"]);
                out.words.push(Word::Thread(format!("{} {}", self.thread, self.tools)));
                out.words.push(Word::Ready { is_fresh: step == "thread/start" });
            }
        }
    }
}

/// Adds the overrides with which Codex asks about each tool of the user's MCP servers, plugins and apps.
fn ask_about_tools(settings: &Value, overrides: &mut Value) {
    for table in ["mcp_servers", "plugins", "apps"] {
        if let Some(prompting) = prompting(&settings[table]) {
            overrides[table] = prompting;
        }
    }
    for name in settings["mcp_servers"].as_object().into_iter().flat_map(|servers| servers.keys()) {
        overrides["mcp_servers"][name]["default_tools_approval_mode"] = "prompt".into();
    }
}

/// The same tables with nothing but their approval modes, each set to `prompt`. `None` if they have no such mode.
fn prompting(settings: &Value) -> Option<Value> {
    let mut overrides = serde_json::Map::new();
    for (key, value) in settings.as_object()? {
        if value.is_string() && ["approval_mode", "default_tools_approval_mode"].contains(&key.as_str()) {
            overrides.insert(key.clone(), "prompt".into());
        } else if let Some(inner) = prompting(value) {
            overrides.insert(key.clone(), inner);
        }
    }
    (!overrides.is_empty()).then(|| overrides.into())
}
