//! How Codex is started, and how its thread is.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::hooks;
use crate::{Program, Setup, shim, variables};

const TOKEN: &str = "DROVER_RUN_TOKEN";
const CONTEXT_IF_UNKNOWN: u64 = 128_000;
const INSTRUCTIONS: &str = "You are a coding agent, and often nobody is watching, so carry the task through to the end \
yourself. Look before you change, edit files with apply_patch, and check your work. End with a short answer: what you did, \
what you saw, and what is left.";

/// Without the first, the prompt is four times as long. A dead gateway is waited for by the executor, not by endless retries.
const SETTINGS: &str = r#"model_provider = "drover"
web_search = "disabled"
analytics.enabled = false
agents.enabled = false
skills.bundled.enabled = false
features = { goals = false, plugins = false, apps = false, unbounded_connection_retries = false, omit_skill_descriptions = false }
"#;

pub(super) fn program(setup: &Setup) -> Program {
    let mut program = Program { arguments: vec!["app-server".into()], ..Program::default() };
    for setting in [distrust(setup)].into_iter().chain(hooks::settings(setup)) {
        program.arguments.extend(["-c".to_owned(), setting]);
    }
    program.files.push((hooks::FILE.into(), hooks::SCRIPT.into()));
    let Some(gateway) = &setup.gateway else { return program };
    // The model's name would otherwise choose among dialects of tools that only OpenAI's own models know.
    let catalog = json!({"models": [{
        "slug": gateway.model, "display_name": gateway.model, "supported_reasoning_levels": [], "shell_type": "unified_exec",
        "visibility": "list", "supported_in_api": true, "priority": 1, "base_instructions": INSTRUCTIONS, "support_verbosity": false,
        "apply_patch_tool_type": "freeform", "truncation_policy": {"mode": "tokens", "limit": 10_000},
        "context_window": gateway.context_window.unwrap_or(CONTEXT_IF_UNKNOWN), "experimental_supported_tools": [],
    }]});
    // A JSON string is a TOML string too.
    let settings = format!(
        "{SETTINGS}model = {}\nmodel_catalog_json = {}\nshell_environment_policy.exclude = [\"{TOKEN}\"]\n\
         model_providers.drover = {{ name = \"Drover\", base_url = \"{}/v1\", wire_api = \"responses\", env_key = \"{TOKEN}\", stream_idle_timeout_ms = 3600000 }}\n",
        json!(gateway.model),
        json!(setup.home.join("models.json")),
        gateway.url,
    );
    program.variables = variables([("CODEX_HOME", &setup.home.to_string_lossy()), (TOKEN, &gateway.token)]);
    program.files.extend([("config.toml".into(), settings), ("models.json".into(), catalog.to_string())]);
    program
}

/// The setting that keeps Codex from loading any `.codex` folder of the workspace, and from writing trust into the user's
/// settings. Codex looks up each folder on the way down by itself, and the user may have trusted any of them.
fn distrust(setup: &Setup) -> String {
    let folders: BTreeSet<_> = setup.folders.iter().flat_map(|folder| folder.ancestors()).collect();
    let entries: Vec<_> = folders
        .iter()
        .map(|folder| format!(r#"{}={{trust_level="untrusted"}}"#, json!(folder.to_string_lossy())))
        // TOML, unlike JSON, wants this one character escaped too.
        .map(|entry| entry.replace('\u{7f}', r"\u007f"))
        .collect();
    format!("projects={{{}}}", entries.join(","))
}

impl Setup {
    /// OpenAI's own models may call their tools through code. Then every request counts as leaving the sandbox, so it is
    /// better if only those are made.
    pub(super) fn codex_asks_for_all(&self) -> bool {
        self.gateway.is_some() || self.sandbox.as_ref().is_none_or(|sandbox| !sandbox.suffices)
    }
}

/// The parameters of a `command/exec` that runs a script of Drover's beside Codex.
pub(super) fn unsandboxed(script: &str, arguments: impl IntoIterator<Item = String>) -> Value {
    let command: Vec<_> = ["/bin/sh", "-c", script, "-"].map(str::to_owned).into_iter().chain(arguments).collect();
    json!({
        "command": command,
        "cwd": "/",
        "env": {"PATH": "/usr/bin:/bin"},
        "sandboxPolicy": {"type": "dangerFullAccess"},
    })
}

/// The parameters of `thread/start`, or of `thread/resume`.
pub(super) fn thread(setup: &Setup, resumed: Option<&str>) -> Value {
    let mut params = json!({
        "cwd": setup.cwd,
        "approvalPolicy": if setup.codex_asks_for_all() { "untrusted" } else { "on-request" },
        "approvalsReviewer": "user",
        "config": {
            "features.request_permissions_tool": true,
            "features.default_mode_request_user_input": true,
            // A skill in the repository could name an MCP server to install.
            "features.skill_mcp_dependency_install": false,
            "features.write_stdin_approval": true,
        },
    });
    if setup.is_restricted {
        // Nothing tells Drover what is typed into a terminal in the sandbox. Without one, a command's input is closed.
        params["config"]["features.unified_exec_tty"] = false.into();
    }
    match &setup.sandbox {
        // Its usual sandboxes let a command read everything, Drover's home included.
        Some(sandbox) => {
            let places = sandbox.places.iter().map(|(path, access)| (path.display().to_string(), Value::from(*access)));
            let places: Map<_, _> = [("/".to_owned(), "read".into())].into_iter().chain(places).collect();
            params["permissions"] = "drover".into();
            params["config"]["permissions.drover"] =
                json!({"filesystem": places, "network": {"enabled": sandbox.network}});
            if !sandbox.withheld.is_empty() {
                // Emptied, since a list of names to leave out would replace the user's own. A snapshot would bring them back.
                let emptied: Map<_, _> = sandbox.withheld.iter().map(|name| (name.clone(), "".into())).collect();
                params["config"]["shell_environment_policy.set"] = emptied.into();
                params["config"]["features.shell_snapshot"] = false.into();
            }
        }
        None => params["sandbox"] = "danger-full-access".into(),
    }
    if let Some(effort) = setup.effort {
        params["config"]["model_reasoning_effort"] = json!(effort);
    }
    if let Some(gateway) = &setup.gateway {
        params["model"] = json!(gateway.model);
    }
    if let Some(id) = resumed {
        (params["threadId"], params["excludeTurns"]) = (id.into(), true.into());
    } else {
        let declare = |tool| {
            let mut declared = shim::declare(tool);
            declared["type"] = "function".into();
            declared
        };
        params["dynamicTools"] = setup.tools.iter().map(declare).collect();
    }
    params
}
