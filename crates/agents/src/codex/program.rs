//! How Codex's process is started.
//!
//! `setup.gateway` is `None` if the agent runs under the user's own login. `setup.home` is a folder that Drover keeps
//! for the agent, not Drover's home.

use std::collections::BTreeSet;

use serde_json::json;

use super::hooks;
use crate::setup::{Program, Setup, variables};

const TOKEN_VARIABLE: &str = "DROVER_RUN_TOKEN";
const CONTEXT_IF_UNKNOWN: u64 = 128_000;
const INSTRUCTIONS: &str = "You are a coding agent, and often nobody is watching, so carry the task through to the end \
yourself. Look before you change, edit files with apply_patch, and check your work. End with a short answer: what you did, \
what you saw, and what is left.";

/// Codex's settings when it uses the gateway. Without the [`INSTRUCTIONS`] and with its optional features, the prompt is
/// several times as long. Endless retries are off, since the executor waits for a gateway that is down.
const SETTINGS: &str = r#"model_provider = "drover"
web_search = "disabled"
analytics.enabled = false
agents.enabled = false
skills.bundled.enabled = false
features = { goals = false, plugins = false, apps = false, unbounded_connection_retries = false, omit_skill_descriptions = false }
"#;

pub(super) fn program(setup: &Setup) -> Program {
    let mut program = Program { arguments: vec!["app-server".into()], ..Program::default() };
    for setting in [untrusted_folders_setting(setup)].into_iter().chain(hooks::settings(setup)) {
        program.arguments.extend(["-c".to_owned(), setting]);
    }
    program.files.push((hooks::SCRIPT_FILE.into(), hooks::SCRIPT.into()));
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
        "{SETTINGS}model = {}\nmodel_catalog_json = {}\nshell_environment_policy.exclude = [\"{TOKEN_VARIABLE}\"]\n\
         model_providers.drover = {{ name = \"Drover\", base_url = \"{}/v1\", wire_api = \"responses\", env_key = \"{TOKEN_VARIABLE}\", stream_idle_timeout_ms = 3600000 }}\n",
        json!(gateway.model),
        json!(setup.home.join("models.json")),
        gateway.url,
    );
    program.variables = variables([("CODEX_HOME", &setup.home.to_string_lossy()), (TOKEN_VARIABLE, &gateway.token)]);
    program.files.extend([("config.toml".into(), settings), ("models.json".into(), catalog.to_string())]);
    program
}

/// The setting that keeps Codex from loading any `.codex` folder of the workspace, and from writing trust into the user's
/// settings. Codex looks up each folder on the way down by itself, and the user may have trusted any of them.
fn untrusted_folders_setting(setup: &Setup) -> String {
    let folders: BTreeSet<_> = setup.folders.iter().flat_map(|folder| folder.ancestors()).collect();
    let entries: Vec<_> = folders
        .iter()
        .map(|folder| format!(r#"{}={{trust_level="untrusted"}}"#, json!(folder.to_string_lossy())))
        // TOML, unlike JSON, wants this one character escaped too.
        .map(|entry| entry.replace('\u{7f}', r"\u007f"))
        .collect();
    format!("projects={{{}}}", entries.join(","))
}
