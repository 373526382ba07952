//! The variables that an ACP agent is started with. Most are for opencode, and other agents ignore them.
//!
//! `setup.gateway` is `None` if the agent runs under the user's own login. `setup.home` is a folder that Drover keeps
//! for the agent, not Drover's home. `setup.broker.shell` is a program that hands each command to Drover's sandbox.

use serde_json::json;

use crate::{
    hash::hash,
    mcp::SERVER_NAME,
    setup::{Program, Setup, variables},
};

/// opencode's permissions. By default it asks about little. Folders outside the workspace are allowed here, since the call
/// that reaches one is asked about anyway. Subagents are denied, since their requests never come over ACP.
const OPENCODE_PERMISSIONS: &str = r#"{"*": "ask", "todowrite": "allow", "task": "deny", "skill": "allow", "external_directory": "allow", "drover_*": "allow"}"#;

pub(super) fn program(setup: &Setup) -> Program {
    // opencode also serves HTTP, to anyone unless it has a password.
    let password = hash(&format!("{setup:?}"));
    let mut env = variables([
        ("OPENCODE_PERMISSION", OPENCODE_PERMISSIONS),
        ("OPENCODE_DISABLE_PROJECT_CONFIG", "1"),
        // Drover sends each `CLAUDE.md`, the user's included.
        ("OPENCODE_DISABLE_CLAUDE_CODE_PROMPT", "1"),
        // Drover provides the skills in `.claude` and `.agents`.
        ("OPENCODE_DISABLE_EXTERNAL_SKILLS", "1"),
        ("OPENCODE_SERVER_PASSWORD", &password),
    ]);
    // One of Drover's tools may wait for a person, a child or a server.
    let mut opencode = json!({"experimental": {"mcp_timeout": i32::MAX}});
    if let Some(gateway) = &setup.gateway {
        let url = format!("{}/v1", gateway.url);
        let token = gateway.token.as_str();
        let model = gateway.model.as_str();
        let provider = json!({
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": url, "apiKey": token},
            "models": {model: {"modalities": {"input": ["text", "image"], "output": ["text"]}}},
        });
        opencode = json!({
            "model": format!("{SERVER_NAME}/{model}"),
            "enabled_providers": [SERVER_NAME],
            "provider": {SERVER_NAME: provider},
            "snapshot": false,
            "experimental": opencode["experimental"],
        });
        env.extend(variables([
            ("DROVER_GATEWAY_URL", &gateway.url),
            ("DROVER_RUN_TOKEN", token),
            ("DROVER_MODEL", model),
            ("OPENAI_BASE_URL", &url),
            ("OPENAI_API_KEY", token),
            ("ANTHROPIC_BASE_URL", &gateway.url),
            ("ANTHROPIC_API_KEY", token),
            ("OPENCODE_DISABLE_MODELS_FETCH", "1"),
            ("OPENCODE_DISABLE_AUTOUPDATE", "1"),
            ("GIT_CONFIG_GLOBAL", &setup.user_home.join(".gitconfig").to_string_lossy()),
            ("RUSTUP_HOME", &setup.user_home.join(".rustup").to_string_lossy()),
        ]));
        let homes = [
            ("HOME", ""),
            ("XDG_CONFIG_HOME", ".config"),
            ("XDG_DATA_HOME", ".local/share"),
            ("XDG_STATE_HOME", ".local/state"),
            ("XDG_CACHE_HOME", ".cache"),
        ];
        env.extend(homes.map(|(name, below)| (name.to_owned(), setup.home.join(below).display().to_string())));
    }
    // opencode calls a named profile an agent, and applies its permissions last. So a new profile overrides all that
    // the user's settings allow.
    opencode["default_agent"] = SERVER_NAME.into();
    opencode["agent"][SERVER_NAME] = json!({"mode": "primary", "permission": "ASK_ALWAYS"});
    if let Some(broker) = &setup.broker {
        let shell = broker.shell.display().to_string();
        opencode["shell"] = shell.as_str().into();
        env.insert("SHELL".to_owned(), shell);
    }
    // Both would run the repository's own tools and settings after an edit, unasked.
    opencode["formatter"] = false.into();
    opencode["lsp"] = false.into();
    // `ASK_ALWAYS` is only a placeholder. The permissions replace it as text, since the order of their keys counts.
    env.insert("OPENCODE_CONFIG_CONTENT".into(), opencode.to_string().replace(r#""ASK_ALWAYS""#, OPENCODE_PERMISSIONS));
    Program { variables: env, ..Program::default() }
}
