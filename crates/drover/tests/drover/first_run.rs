//! The first minute: with no model, Drover says so before any message, and offers what is there.

use drover_testkit::{Drover, Process, Reply, say, until};
use serde_json::json;

use crate::installed;

/// An installation with no settings and no key.
async fn bare() -> Drover {
    let mut drover = installed().await;
    drover.write_settings("");
    drover.env.remove("MODEL_KEY");
    drover
}

/// Types a line once a prompt has been shown for the `nth` time.
async fn answer(process: &mut Process, prompt: &str, nth: usize, typed: &str) {
    until(prompt, || process.written().matches(prompt).count() == nth).await;
    process.send(format!("{typed}\n"));
}

#[tokio::test]
async fn a_script_is_told_the_commands_that_work_here_and_no_session_is_made() {
    let mut drover = bare().await;
    drover.env.insert("ANTHROPIC_BASE_URL".into(), drover.model.url().into());
    drover.start().await;
    let refusal = drover.cli(&["run", "MARK"]).await.exits(2).says("no model was found");
    assert!(!refusal.says("drover secrets set ANTHROPIC_API_KEY < FILE").stderr.contains("--agent"));
    drover.cli(&["setup"]).await.exits(2).says("needs a terminal");
    drover.cli(&["agents", "--default", "codex"]).await.exits(2).says("codex is not installed");
    assert_eq!(drover.get("/sessions").await["items"], json!([]));

    drover.model.on("MARK", [say("hello")]);
    drover.cli_with_input(&["secrets", "set", "ANTHROPIC_API_KEY"], "a-stored-key\n").await.exits(0);
    drover.cli(&["run", "MARK"]).await.exits(0).prints("hello");

    drover.write_settings(format!("[providers.mine]\napi = \"chat\"\nbase_url = \"{}\"", drover.model.base_url()));
    drover.cli(&["run", "MARK"]).await.exits(2).says("drover run --model mine/m TASK");
}

#[tokio::test]
async fn a_pasted_key_is_hidden_tested_and_stored_and_the_task_then_runs() {
    let mut drover = bare().await;
    drover.env.insert("GROQ_BASE_URL".into(), drover.model.base_url());
    drover.start().await;
    drover.model.on("MARK", [say("hello")]);
    drover.model.on_models(Reply::with(|request| match request.header("authorization") {
        Some("Bearer the-right-key") => Reply::status(200, json!({"data": [{"id": "m"}]})),
        _ => Reply::status(401, json!({"error": {"message": "wrong key"}})),
    }));
    let mut run = Process::in_terminal(drover.command(&["run", "MARK"]));
    answer(&mut run, "Type a number [1]:", 1, "").await;
    answer(&mut run, "Type a number [1]:", 2, "groq").await;
    answer(&mut run, "API key for groq:", 1, "the-wrong-key").await;
    run.shows("that key was not stored").await;
    assert_eq!(drover.get("/secrets").await["items"], json!([]));
    assert_eq!(drover.get("/status").await["providers"], json!([]));
    answer(&mut run, "API key for groq:", 2, " the-right-key ").await;
    answer(&mut run, "or a model's name", 1, "m").await;
    let screen = run.finish().await.exits(0).prints("no model was found").prints("hello").stdout;
    assert!(!screen.contains("-key") && !drover.stores("the-right-key"), "{screen}");
    assert_eq!(drover.get("/settings").await, json!({"model": "groq/m"}));

    // A provider that has lost its key is asked for it again, and Ctrl-C there leaves the terminal as it was.
    drover.cli(&["secrets", "clear", "GROQ_API_KEY"]).await.exits(0);
    let mut run = Process::in_terminal(drover.command(&["run", "MARK"]));
    run.shows("1. Paste the API key for groq").await;
    answer(&mut run, "Type a number [1]:", 1, "1").await;
    run.shows("API key for groq:").await;
    run.send("\x03");
    run.finish().await.exits(2).prints("cancelled");
    assert!(run.echoes());
}

#[tokio::test]
async fn the_chat_offers_a_local_server_before_it_opens_and_does_not_ask_again() {
    let mut drover = bare().await;
    drover.start().await;
    drover.model.on("MARK", [say("hello")]);
    let broken = drover_testkit::Model::start().await;
    broken.on_models(Reply::status(404, "no such page"));
    let mut chat = Process::in_terminal(drover.command(&[]));
    for (nth, address) in [(1, broken.url()), (2, drover.model.url().trim_start_matches("http://"))] {
        answer(&mut chat, "Type a number [1]:", nth, "2").await;
        answer(&mut chat, "Address [", nth, address).await;
        answer(&mut chat, "API key (Enter", nth, "").await;
    }
    answer(&mut chat, "or a model's name", 1, "").await;
    chat.shows("────").await;
    // Every key now reaches the chat.
    chat.send("MARK");
    chat.shows("MARK").await;
    chat.send("\r");
    chat.shows("hello").await;
    let provider = json!({"api": "chat", "base_url": drover.model.base_url()});
    assert_eq!(drover.get("/settings").await, json!({"model": "local/m", "providers": {"local": provider}}));

    let again = Process::in_terminal(drover.command(&[]));
    again.shows("────").await;
    assert!(!again.written().contains("Type a number"));
}

#[tokio::test]
async fn the_default_agent_is_not_used_by_a_caller_that_names_a_model() {
    let drover = crate::started().await;
    assert_eq!(drover.attempt("PATCH", "/settings", json!({"agent": {"default": "codex"}})).await.status, 200);
    let cases = [(None, None, "codex"), (None, Some("chat/m"), "native"), (Some("codex"), Some("chat/m"), "codex")];
    for (agent, model, expected) in cases {
        let session = drover.post("/sessions", json!({"cwd": drover.work, "agent": agent, "model": model})).await;
        assert_eq!(session["agent"], expected, "{agent:?} with {model:?}");
    }
    drover.model.on("MARK", [say("hello")]);
    drover.cli(&["run", "--model", "chat/m", "MARK"]).await.exits(0).prints("hello");
    drover.cli(&["models", "default", "chat/m"]).await.exits(0).says("`drover agents --default native`");
}
