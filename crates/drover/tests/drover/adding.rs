//! Adding by name never replaces, and a refusal changes nothing.

use drover_testkit::{Drover, Response};
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::{complete, new_key, started};

/// The settings file, and what can be known of the secrets.
async fn state(drover: &Drover) -> (String, Value) {
    (std::fs::read_to_string(drover.home.join("config.toml")).expect("the settings"), drover.get("/secrets").await)
}

/// Adds a provider as the web app does. Its address is that of the scripted model.
async fn add_provider(drover: &Drover, name: &str, api: &str, key: &str) -> Response {
    let base_url = drover.get("/settings").await["providers"]["chat"]["base_url"].take();
    let secret = format!("{name}-key");
    let entry = json!({"api": api, "base_url": base_url, "api_key_secret": secret});
    drover.attempt("POST", "/settings/providers", json!({"name": name, "entry": entry, "secrets": {secret: key}})).await
}

/// The key that the model is sent for a call through this provider.
async fn key_sent_by(drover: &Drover, provider: &str) -> String {
    let token = new_key(drover, &[&format!("to-{provider}")]).await;
    complete(drover, &token, &format!("{provider}/model")).await;
    let request = drover.model.requests().pop().expect("a request");
    request.header("authorization").expect("a key").trim_start_matches("Bearer ").to_owned()
}

#[tokio::test]
async fn of_simultaneous_adds_one_wins_whole() {
    let drover = started().await;
    let keys: Vec<_> = (0..8).map(|number| format!("key-of-tab-{number}")).collect();
    let replies = join_all(keys.iter().map(|key| add_provider(&drover, "team", "chat", key))).await;
    let (won, lost): (Vec<_>, Vec<_>) = keys.iter().zip(replies).partition(|(_, reply)| reply.status == 201);
    for (_, reply) in lost {
        reply.refuses(409, "name_in_use", "choose another name");
    }
    assert_eq!(won.len(), 1);
    assert_eq!(&key_sent_by(&drover, "team").await, won[0].0);
    assert_eq!(drover.get("/secrets").await["items"].as_array().unwrap().len(), 1);

    let add_secret = |key| drover.attempt("POST", "/secrets", json!({"name": "shared", "value": key}));
    let mut statuses: Vec<_> = join_all(keys.iter().map(add_secret)).await.iter().map(|reply| reply.status).collect();
    statuses.sort_unstable();
    assert_eq!(statuses, [201, 409, 409, 409, 409, 409, 409, 409]);
}

#[tokio::test]
async fn a_refused_add_changes_nothing() {
    let drover = started().await;
    let add_box = async |url, token| drover.cli_with_input(&["env", "add", "box", "--url", url], token).await;
    add_provider(&drover, "team", "chat", "the-first-key").await;
    add_box("wss://127.0.0.1:1", "the-first-token").await.exits(0);
    let before = state(&drover).await;

    add_provider(&drover, "team", "chat", "another").await.refuses(409, "name_in_use", "team");
    add_provider(&drover, "TEAM", "chat", "another").await.refuses(409, "name_in_use", "TEAM");
    add_provider(&drover, "new", "no-such-api", "another").await.refuses(422, "bad_settings", "no-such-api");
    add_provider(&drover, "new", "chat", " ").await.refuses(422, "empty_secret", "empty");
    let entry = json!({"command": "x", "args": ["${A}", "${B}"]});
    let half_stored = json!({"name": "new", "entry": entry, "secrets": {"A": "fine", "B": ""}});
    drover.attempt("POST", "/settings/mcp", half_stored).await.refuses(422, "empty_secret", "empty");
    let unnamed = json!({"name": "listen", "entry": {}});
    drover.attempt("POST", "/settings/server", unnamed).await.refuses(422, "bad_settings", "no named entries");

    add_box("wss://127.0.0.1:1", "the-first-token").await.exits(0);
    add_box("wss://127.0.0.1:1", "another").await.exits(1).says("remove it first");
    add_box("wss://127.0.0.1:2", "the-first-token").await.exits(1).says("remove it first");
    let no_token = json!({"id": "new", "url": "wss://127.0.0.1:1", "token": ""});
    drover.attempt("POST", "/environments", no_token).await.refuses(422, "empty_secret", "empty");
    assert_eq!(state(&drover).await, before);
}

#[tokio::test]
async fn a_new_key_overwrites_no_secret_and_reaches_no_other_provider() {
    let drover = started().await;
    add_provider(&drover, "old", "chat", "the-old-key").await;
    let renamed =
        json!({"providers": {"old": {"api_key_secret": "team-key"}, "chat": {"api_key_secret": "team-key_2"}}});
    drover.attempt("PATCH", "/settings", renamed).await;
    drover.cli_with_input(&["secrets", "set", "team-key"], "to-be-replaced").await.exits(0);
    drover.cli_with_input(&["secrets", "set", "team-key"], "the-old-key").await.exits(0);

    assert_eq!(add_provider(&drover, "team", "chat", "the-new-key").await.json["secrets"], json!(["team-key_3"]));
    assert_eq!([key_sent_by(&drover, "old").await, key_sent_by(&drover, "team").await], ["the-old-key", "the-new-key"]);
}

#[tokio::test]
async fn a_broken_entry_and_a_plugin_keep_their_names() {
    let drover = started().await;
    drover.configure(
        "",
        "[mcp.docs]\ncomand = \"x\"\nheaders = { authorization = \"kept\" }\n[environments.box]\nsh = 1",
    );
    let before = state(&drover).await;
    drover.cli(&["mcp", "add", "docs", "--url", "http://127.0.0.1:1"]).await.exits(2).says("already");
    drover.cli(&["env", "add", "box", "--command", "--", "false"]).await.exits(1).says("already");
    assert_eq!(state(&drover).await, before);

    for folder in ["first", "second"] {
        drover.write(&format!("{folder}/plugin.toml"), "name = \"kit\"");
        drover.write(&format!("{folder}/commands/hello.md"), folder);
    }
    drover.cli(&["plugins", "add", "first", "--yes"]).await.exits(0);
    drover.cli(&["plugins", "add", "second", "--yes"]).await.exits(1).says("a plugin named kit is already installed");
    assert_eq!(drover.get("/plugins").await["items"][0]["source"], json!(drover.work.join("first")));
}
