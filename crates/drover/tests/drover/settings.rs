//! Settings, as a running server takes them.

use drover_testkit::{Drover, assert_holds, say};
use serde_json::{Value, json};

use crate::{installed, started};

async fn model_used(drover: &Drover) -> Value {
    drover.model.on("MARK", [say("done")]);
    drover.finish(&drover.begin("MARK").await).await;
    drover.model.last("MARK").body["model"].clone()
}

async fn ill_sections(drover: &Drover) -> Vec<Value> {
    let sections = drover.get("/status").await["settings"].as_array().expect("sections").clone();
    sections
        .into_iter()
        .filter(|section| section["errors"] != json!([]))
        .map(|section| section["section"].clone())
        .collect()
}

#[tokio::test]
async fn a_bad_edit_keeps_the_last_good_values_and_a_good_one_applies() {
    let drover = started().await;
    drover.write_settings("model = [broken");
    assert_eq!(model_used(&drover).await, "m");
    assert_eq!(ill_sections(&drover).await, ["file"]);
    drover.cli(&["run", "MARK"]).await.exits(0).says("config.toml:1: not valid TOML");
    drover.configure("model = \"chat/other\"", "[mcp.files]\nargs = 3");
    assert_eq!(model_used(&drover).await, "other");
    assert_eq!(ill_sections(&drover).await, ["mcp"]);
    drover.cli(&["doctor"]).await.exits(1).prints("config.toml:");
}

#[tokio::test]
async fn doctor_fails_if_a_key_command_cannot_start() {
    let drover = started().await;
    let url = drover.model.base_url();
    let own = format!("[providers.own]\napi = 'chat'\nbase_url = '{url}'\napi_key_command = ['no-such-program']");
    drover.configure("model = \"own/m\"", &own);
    let found = drover.cli(&["doctor"]).await.exits(1).prints("own/m, whose provider is not usable");
    found.prints("error   provider  the provider \"own\" has no key").prints("`no-such-program` cannot be started");
}

#[tokio::test]
async fn no_default_stands_in_for_a_limit_that_has_never_been_readable() {
    let drover = started().await;
    drover.configure("mode = \"asc\"", "[retention]\ncheckpoint_days = \"many\"");
    for (route, body) in
        [("/sessions", json!({"cwd": drover.work})), ("/policy/check", json!({"cwd": drover.work, "command": "ls"}))]
    {
        drover.attempt("POST", route, body).await.refuses(422, "bad_settings", "asc");
    }
    drover.cli(&["gc"]).await.says("fix the settings first");
    assert_eq!(model_used(&drover).await, "m", "a session that names its mode needs neither");

    let calls = drover.model.requests().len();
    for section in ["sandbox", "turn_limits", "agent", "children", "deadlines", "budgets"] {
        drover.configure("", &format!("[{section}]\nmisspelt = 1"));
        let finished = drover.event(&drover.begin("MARK").await, "turn.finished", 1).await;
        assert_eq!(finished["outcome"], "failed", "{section}");
        assert_holds(&finished["text"], "misspelt");
    }
    let chat = json!({"model": "chat/m", "messages": [{"role": "user", "content": "MARK"}]});
    let refused =
        drover.send(drover.request("POST", "/v1/chat/completions").bearer_auth(drover.token()).json(&chat)).await;
    assert_holds(&refused.json, "misspelt");
    assert_eq!(drover.model.requests().len(), calls);
}

#[tokio::test]
async fn a_write_through_the_api_keeps_comments_and_a_bad_one_is_refused() {
    let drover = started().await;
    drover.configure("# Mine\nmodel = \"chat/m\" # for now", "");
    assert_eq!(drover.attempt("PATCH", "/settings", json!({"model": "chat/new"})).await.json["model"], "chat/new");
    drover.attempt("PATCH", "/settings", json!({"mode": "wild"})).await.refuses(422, "bad_settings", "wild");
    assert_holds(
        &std::fs::read_to_string(drover.home.join("config.toml")).unwrap(),
        "# Mine\nmodel = \"chat/new\" # for now",
    );
    assert_eq!(model_used(&drover).await, "new");
}

#[tokio::test]
async fn with_no_usable_provider_the_server_starts_and_a_turn_says_what_to_set() {
    let mut drover = installed().await;
    drover.env.remove("MODEL_KEY");
    // A provider that would do is not taken in place of the one that is named.
    drover.env.insert("DROVER_LOCAL_MODELS".into(), drover.model.base_url());
    drover.start().await;
    let session = drover.begin("MARK").await;
    let finished = drover.event(&session, "turn.finished", 1).await;
    assert_eq!(finished["outcome"], "failed");
    assert_holds(&finished["text"], "set MODEL_KEY");
    assert!(drover.model.requests().is_empty());

    drover.env.insert("MODEL_KEY".into(), "only-the-caller-has-this".into());
    drover.cli(&["run", "MARK"]).await.exits(2).says("MODEL_KEY is set here, but the server was started without it");
}

#[tokio::test]
async fn with_no_settings_a_local_model_is_found_and_named() {
    let mut drover = installed().await;
    std::fs::remove_file(drover.home.join("config.toml")).unwrap();
    drover.cli(&["run", "--no-daemon", "MARK"]).await.exits(2).says("no model was found").says("ANTHROPIC_API_KEY");
    drover.model.on("MARK", [say("hello")]);
    drover.env.insert("DROVER_LOCAL_MODELS".into(), drover.model.base_url());
    drover.cli(&["run", "MARK"]).await.exits(0).says("using local/m because it is served at").prints("hello");

    // A trusted project's model comes first, so the default is not announced.
    drover.write(".drover/config.toml", "model = \"local/own\"\n");
    drover.cli(&["policy", "trust", "--yes"]).await.exits(0);
    let output = drover.cli(&["run", "MARK"]).await.exits(0);
    assert!(!output.stderr.contains("using local/m"), "{}", output.stderr);
    assert_eq!(drover.model.last("MARK").body["model"], "own");
}

#[tokio::test]
async fn with_no_settings_a_standard_key_chooses_its_provider() {
    let mut drover = installed().await;
    std::fs::remove_file(drover.home.join("config.toml")).unwrap();
    drover.env.insert("GROQ_API_KEY".into(), "never-sent".into());
    drover.start().await;
    drover.cli(&["status"]).await.exits(0).prints("using groq/").prints("because GROQ_API_KEY is set");
}

#[tokio::test]
async fn with_no_settings_a_key_goes_to_the_address_beside_it_and_no_command_sees_its_headers() {
    let mut drover = installed().await;
    std::fs::remove_file(drover.home.join("config.toml")).unwrap();
    let address = drover.model.url().to_owned();
    drover.env.insert("ANTHROPIC_AUTH_TOKEN".into(), "the-gateways-token".into());
    drover.env.insert("ANTHROPIC_BASE_URL".into(), address.clone());
    drover.env.insert("ANTHROPIC_CUSTOM_HEADERS".into(), "x-gateway: a-second-secret".into());
    drover.model.on("MARK", [crate::shell("env"), say("hello")]);
    drover.cli(&["run", "MARK"]).await.exits(0).says(&format!("because ANTHROPIC_AUTH_TOKEN is set, for {address}"));
    let request = drover.model.last("MARK");
    assert_eq!(request.header("authorization"), Some("Bearer the-gateways-token"));
    assert_eq!(request.header("x-gateway"), Some("a-second-secret"));
    assert!(request.mentions("PATH=") && !request.mentions("a-second-secret") && !request.mentions("gateways-token"));
}

#[tokio::test]
async fn a_prompt_does_not_go_to_the_public_address_if_the_caller_has_another() {
    let mut drover = crate::installed().await;
    drover.env.insert("GROQ_API_KEY".into(), "a-key".into());
    drover.start().await;
    drover.env.insert("GROQ_BASE_URL".into(), drover.model.url().into());
    for command in [&["run"][..], &["workflow", "run"], &["schedule", "add", "--every", "1h"]] {
        drover.cli(&[command, &["--model", "groq/m", "hi"]].concat()).await.exits(2).says("GROQ_BASE_URL is set here");
    }
}
