//! Tests of the real binary, each with a home, a workspace and a scripted model of its own.

mod acp;
mod adding;
mod agent;
mod agents;
mod api;
mod api_shape;
mod background;
mod backups;
mod bad_replies;
mod change_commands;
mod changes;
mod chat;
mod checkpoints;
mod children;
mod claude_allow;
mod claude_permissions;
mod cli;
mod clock;
mod cluster;
mod conformance;
mod continuations;
mod crashes;
mod cures;
mod devices;
mod differential;
mod disk;
mod doctor;
mod entries;
mod environments;
mod expansions;
mod fetch;
mod files;
mod first_run;
mod forges;
mod format1;
mod gateway;
mod git_remotes;
mod guardian;
mod harbor;
mod hooks;
mod hosts;
mod inbox;
mod instructions;
mod keys;
mod limits;
mod local_models;
mod logging;
mod machines;
mod manual;
mod marketplace_redirects;
mod marketplaces;
mod mcp;
mod mcp_folders;
mod mcp_serve;
mod model_table;
mod money;
mod names;
mod notify;
mod outages;
mod packages;
mod patches;
mod planted;
mod plugins;
mod policy;
mod promises;
mod providers;
mod ready_worktrees;
mod registries;
mod run_limits;
mod runaways;
mod sandbox;
mod sandbox_inside;
mod schedules;
mod sdks;
mod secrets;
mod served;
mod sessions;
mod settings;
mod shell;
mod skills;
mod soak;
mod terminal;
mod tui;
mod undo;
mod workflows;
mod worktrees;

use drover_testkit::{Drover, Reply, call};
use serde_json::json;

/// One pixel.
const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

fn png() -> Vec<u8> {
    base64::Engine::decode(&base64::prelude::BASE64_STANDARD, PNG).expect("base 64")
}

fn shell(command: &str) -> Reply {
    call("shell", json!({"command": command}))
}

/// Shell code that holds a command until the test writes the file `go`.
const HOLD: &str = "until [ -e go ]; do sleep 0.02; done";

fn text(value: &serde_json::Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

/// The texts of a session's warnings, one a line.
async fn warnings(drover: &Drover, session: &str) -> String {
    drover
        .events(session, "warning.raised")
        .await
        .iter()
        .map(|warning| format!("{}\n", text(&warning["text"])))
        .collect()
}

/// An installation with no server yet.
async fn installed() -> Drover {
    Drover::new(env!("CARGO_BIN_EXE_drover")).await
}

/// An installation whose server is ready.
async fn started() -> Drover {
    let mut drover = installed().await;
    drover.start().await;
    drover
}

/// A Chat request through the gateway.
async fn complete(drover: &Drover, token: &str, model: &str) -> drover_testkit::Response {
    let body = json!({"model": model, "messages": [{"role": "user", "content": "hi"}]});
    drover.send(drover.request("POST", "/v1/chat/completions").bearer_auth(token).json(&body)).await
}

async fn new_key(drover: &Drover, arguments: &[&str]) -> String {
    drover.cli(&[&["keys", "create"], arguments].concat()).await.exits(0).stdout.trim().to_owned()
}
