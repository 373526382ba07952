//! Stored secrets, gateway keys and run tokens.

use drover_testkit::{Process, assert_holds, call, say};
use serde_json::json;

use crate::{complete, installed, new_key, shell, started, text};

#[tokio::test]
async fn a_stored_secret_serves_as_a_key_and_can_be_read_nowhere() {
    let mut drover = installed().await;
    drover.env.remove("MODEL_KEY");
    drover.start().await;
    let secret = "sk-stored-and-unseen";
    drover.cli_with_input(&["secrets", "set", "MODEL_KEY"], format!("\u{feff}{secret}\r\n")).await.exits(0);
    drover.restart().await;
    drover.write("leak", secret);
    drover.model.on("MARK", [shell("cat leak; env"), say("done")]);
    let session = drover.begin("MARK").await;
    drover.finish(&session).await;
    assert_eq!(drover.model.last("MARK").header("authorization").unwrap(), format!("Bearer {secret}"));
    let listed = drover.cli(&["secrets", "list"]).await.exits(0).prints("MODEL_KEY").prints("chat").stdout;
    let misfit = drover.attempt("PUT", "/secrets/x", json!(secret)).await.text;
    let shown =
        [listed, misfit, drover.get("/settings").await.to_string(), json!(drover.log("/feed").await).to_string()];
    assert!(!drover.stores(secret) && !shown.concat().contains(secret));
    assert_eq!(drover.send(drover.api("GET", "/secrets/MODEL_KEY")).await.status, 405);

    let mut typing = Process::in_terminal(drover.command(&["secrets", "set", "MODEL_KEY"]));
    typing.shows("MODEL_KEY:").await;
    typing.send("sk-typed-in\n");
    assert!(!typing.finish().await.exits(0).stdout.contains("sk-typed"));
    complete(&drover, &drover.token(), "chat/m").await;
    assert_eq!(drover.model.requests().pop().unwrap().header("authorization"), Some("Bearer sk-typed-in"));

    drover.cli(&["secrets", "clear", "MODEL_KEY"]).await.exits(0);
    assert_holds(&complete(&drover, &drover.token(), "chat/m").await.text, "has no key");
    assert!(!drover.terminate().await.stderr.contains("sk-"));
}

#[tokio::test]
async fn a_key_opens_its_own_models_in_the_gateway_and_nothing_else_until_it_is_revoked() {
    let drover = started().await;
    let key = new_key(&drover, &["ci", "--model", "chat/*"]).await;
    assert!(!drover.stores(&key));
    assert_eq!(
        [complete(&drover, &key, "chat/m").await.status, complete(&drover, &key, "gemini/m").await.status],
        [200, 403]
    );
    let sideways = json!({"model": "chat/m", "models": ["dear"], "messages": [{"role": "user", "content": "hi"}]});
    assert_eq!(
        drover.send(drover.request("POST", "/v1/chat/completions").bearer_auth(&key).json(&sideways)).await.status,
        403
    );
    for path in ["/api/v1/sessions", "/api/v1/keys", "/metrics"] {
        assert_eq!(drover.send(drover.request("GET", path).bearer_auth(&key)).await.status, 401);
    }
    let listed = drover.send(drover.request("GET", "/v1/models").bearer_auth(&key)).await.json;
    assert_eq!((listed["data"].as_array().unwrap().len(), &listed["data"][0]["price"]), (1, &json!(null)));

    drover.cli(&["keys", "create", "ci"]).await.exits(1).says("already");
    drover.cli(&["keys", "update", "ci", "--model", "gemini/m"]).await.exits(0);
    assert_eq!(
        [complete(&drover, &key, "chat/m").await.status, complete(&drover, &key, "gemini/m").await.status],
        [403, 200]
    );
    drover.cli(&["keys", "revoke", "ci"]).await.exits(0);
    assert_eq!(complete(&drover, &key, "gemini/m").await.status, 401);
    drover.cli(&["keys"]).await.exits(0).prints("revoked").prints("30");
}

#[tokio::test]
async fn a_run_token_spends_as_its_session_survives_a_restart_and_dies_with_its_run() {
    let mut drover = started().await;
    drover.model.on("MARK", [call("ask", json!({"question": "Go on?"})), say("done")]);
    let session = drover.begin("MARK").await;
    let asked = drover.pending().await;
    let new = json!({"name": "run", "session_id": session, "models": ["chat/m"]});
    let token = text(&drover.post("/keys", new.clone()).await["token"]).to_owned();
    drover.terminate().await;
    drover.start().await;
    let said = json!({"model": "chat/m", "input": "zebrafish"});
    assert_eq!(drover.send(drover.request("POST", "/v1/responses").bearer_auth(&token).json(&said)).await.status, 200);
    assert_eq!(drover.get(&format!("/usage?session_id={session}")).await["total"]["calls"], 2);
    drover.resolve(&asked, json!({"decision": "dismiss"})).await;
    drover.finish(&session).await;
    assert_eq!(complete(&drover, &token, "chat/m").await.status, 401);
    drover.attempt("POST", "/keys", new).await.refuses(422, "no_run", "a running turn");
    assert!(drover.stores("zebrafish"));
    drover.cli(&["sessions", "delete", &session]).await.exits(0);
    assert!(!drover.stores("zebrafish"));
}
