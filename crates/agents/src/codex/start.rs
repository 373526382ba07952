//! The requests that come before Codex's thread. They read the user's own settings, so that the thread can override
//! whatever in them would keep a call from the policy.
//!
//! A *thread* is Codex's conversation. The `command_gate` is how the policy gets to see a command: with `Marker` a
//! prefix makes Codex ask about it, and with `Hook` Drover's hook waits for the verdict.

use std::collections::BTreeMap;

use drover_protocol::VERSION;
use drover_session::AgentEvent;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    exec,
    gate::{self, CommandGate},
    hooks,
    state::Codex,
};
use crate::{
    driver::{DriverOutput, Out, unreadable_text},
    json::read,
    rpc,
};

pub(super) const ACCOUNT_REQUEST_ID: &str = "account/read";
/// The ids of the requests, in their order.
pub(super) const STARTUP_REQUEST_IDS: [&str; 7] =
    ["initialize", "config/read", "rules", ACCOUNT_REQUEST_ID, "hooks/list", "thread/start", "thread/resume"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct InitializeResult {
    codex_home: String,
}

#[derive(Deserialize)]
struct ConfigResult {
    /// The user's `config.toml`, as JSON.
    config: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AccountResult {
    account: Option<Value>,
    requires_openai_auth: bool,
}

#[derive(Deserialize)]
struct HooksResult {
    data: Vec<FolderHooks>,
}

#[derive(Deserialize)]
struct FolderHooks {
    hooks: Vec<Hook>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Hook {
    key: String,
    event_name: String,
    source: String,
    source_path: String,
    /// `None` for a hook that is no command.
    command: Option<String>,
    current_hash: String,
    enabled: bool,
    is_managed: bool,
}

/// One entry of the setting `hooks.state`.
#[derive(Serialize)]
struct HookState {
    enabled: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    trusted_hash: Option<String>,
}

#[derive(Deserialize)]
struct ThreadResult {
    thread: Thread,
}

#[derive(Deserialize)]
struct Thread {
    id: String,
    path: Option<String>,
}

/// The first request.
pub(super) fn initialize() -> Value {
    let client = json!({
        "clientInfo": {"name": "drover", "version": VERSION},
        "capabilities": {"experimentalApi": true},
    });
    rpc::request("initialize", "initialize", client)
}

impl Codex {
    /// Takes the result of one of the [`STARTUP_REQUEST_IDS`], and makes the next request. An error says why Codex cannot be used.
    pub(super) fn continue_starting(&mut self, step: &str, result: &Value, out: &mut Out) -> Result<(), String> {
        let explain = |error| unreadable_text(&format!("reply to {step}"), error);
        if matches!(step, "thread/start" | "thread/resume") {
            let ThreadResult { thread } = read(result).map_err(explain)?;
            self.thread = thread.id;
            self.rollout_path = thread.path.unwrap_or_default();
            // A thread keeps its tools for life, so it is resumed only while the hash of Drover's tools is the same.
            out.report(DriverOutput::Thread(format!("{} {}", self.thread, self.tools_hash)));
            out.report(DriverOutput::Ready { is_fresh: step == "thread/start" });
            return Ok(());
        }
        let params = self.thread_params.as_mut().ok_or_else(|| format!("Codex replied to {step} out of order"))?;
        let read_config = rpc::request("config/read", "config/read", json!({"cwd": params.cwd}));
        match step {
            "initialize" => {
                out.send(json!({"method": "initialized"}));
                if self.command_gate == CommandGate::Marker {
                    let InitializeResult { codex_home } = read(result).map_err(explain)?;
                    out.send(exec::request("rules", r#"cat "$1"/rules/*.rules"#, [codex_home]));
                } else {
                    out.send(read_config);
                }
            }
            "rules" => {
                let exec::Output { stdout } = read(result).map_err(explain)?;
                // If one of the user's rules allows a shell with any script, no prefix makes Codex ask.
                if gate::allows_a_shell(&stdout) {
                    self.command_gate = CommandGate::Hook;
                }
                out.send(read_config);
            }
            "config/read" => {
                let ConfigResult { config } = read(result).map_err(explain)?;
                ask_about_tools(&config, &mut params.config);
                for name in std::mem::take(&mut self.mcp_servers) {
                    // Codex refuses an override for a server that it does not have.
                    if config["mcp_servers"].get(&name).is_some() {
                        params.config["mcp_servers"][name]["enabled"] = false.into();
                    }
                }
                out.send(rpc::request(ACCOUNT_REQUEST_ID, "account/read", json!({})));
            }
            ACCOUNT_REQUEST_ID => {
                // The turn may work all the same, as behind a proxy that adds the login. But with no network, Codex would
                // try again for ever.
                if let Ok(AccountResult { account: None, requires_openai_auth: true }) = read(result) {
                    self.lacks_login = true;
                    params.config["features.unbounded_connection_retries"] = json!(false);
                }
                out.send(rpc::request("hooks/list", "hooks/list", json!({"cwds": [params.cwd]})));
            }
            _ => {
                // This is the reply to `hooks/list`. `params.config` holds the thread's overrides of the settings.
                params.config["hooks.state"] =
                    json!(hook_states(read(result).map_err(explain)?, &std::mem::take(&mut self.hook_commands), out)?);
                let method = if params.thread_id.is_some() { "thread/resume" } else { "thread/start" };
                out.send(rpc::request(method, method, self.thread_params.take()));
            }
        }
        Ok(())
    }
}

/// The thread's `hooks.state`. It trusts Drover's hooks, and turns off the user's hooks that would answer a request in the
/// policy's place, and those that Drover runs itself.
fn hook_states(
    listed: HooksResult,
    run_by_drover: &[(String, String)],
    out: &mut Out,
) -> Result<BTreeMap<String, HookState>, String> {
    let mut states = BTreeMap::new();
    let mut has_drovers_hook = false;
    for hook in listed.data.into_iter().flat_map(|folder| folder.hooks) {
        let is_copy = run_by_drover.iter().any(|(event, command)| {
            event.eq_ignore_ascii_case(&hook.event_name) && hook.command.as_deref().map(str::trim) == Some(command)
        });
        // `SCRIPT_FILE` is the file name of the script that Drover's own hook runs.
        if hook.source == "sessionFlags" && hook.command.is_some_and(|command| command.contains(hooks::SCRIPT_FILE)) {
            states.insert(hook.key, HookState { enabled: true, trusted_hash: Some(hook.current_hash) });
            has_drovers_hook = true;
        } else if is_copy && !hook.is_managed {
            states.insert(hook.key, HookState { enabled: false, trusted_hash: None });
        } else if hook.event_name == "permissionRequest" && hook.enabled && !hook.is_managed {
            states.insert(hook.key, HookState { enabled: false, trusted_hash: None });
            out.event(AgentEvent::Warning(format!(
                "Codex's PermissionRequest hook in {} is turned off, because Drover's policy answers those \
                     requests",
                hook.source_path
            )));
        }
    }
    if !has_drovers_hook {
        return Err("Codex does not load the hook through which Drover's policy sees its calls; \
                    update Codex, or have its administrator allow hooks"
            .to_owned());
    }
    Ok(states)
}

/// Adds the overrides with which Codex asks about each tool of the user's MCP servers, plugins and apps.
fn ask_about_tools(settings: &Value, overrides: &mut Value) {
    for table in ["mcp_servers", "plugins", "apps"] {
        if let Some(prompting) = prompt_mode_overrides(&settings[table]) {
            overrides[table] = prompting;
        }
    }
    for name in settings["mcp_servers"].as_object().into_iter().flat_map(|servers| servers.keys()) {
        overrides["mcp_servers"][name]["default_tools_approval_mode"] = "prompt".into();
    }
}

/// The same tables with nothing but their approval modes, each set to `prompt`. `None` if they have no such mode.
fn prompt_mode_overrides(settings: &Value) -> Option<Value> {
    let mut overrides = serde_json::Map::new();
    for (key, value) in settings.as_object()? {
        if value.is_string() && ["approval_mode", "default_tools_approval_mode"].contains(&key.as_str()) {
            overrides.insert(key.clone(), "prompt".into());
        } else if let Some(inner) = prompt_mode_overrides(value) {
            overrides.insert(key.clone(), inner);
        }
    }
    (!overrides.is_empty()).then(|| overrides.into())
}
