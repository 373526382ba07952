//! What nodes have in common.

use drover_testkit::{BOT_TOKEN, Chat, Drover, Events, Platform, Receiver, assert_holds, eventually, say, until};
use serde_json::{Value, json};

use super::{Cluster, KEY, LONG_LEASE, far, id_of, settings};
use crate::{
    chat::{declaration, set_secret},
    complete, new_key, shell, text,
};

async fn health(node: &Drover, words: &str) {
    eventually(words, async || node.get("/status").await["settings"].to_string().contains(words).then_some(())).await;
}

async fn pair(node: &Drover, code: &Value) -> drover_testkit::Response {
    node.send(node.request("POST", "/api/v1/pair").json(&json!({"code": code, "name": "phone"}))).await
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which scripts/test installs"]
async fn secrets_keys_budgets_rules_and_continuations_are_shared() {
    let cluster = Cluster::start(LONG_LEASE).await;
    let [one, other] = &cluster.nodes;
    one.model.otherwise(say("hello"));
    assert_eq!(other.send(other.request("GET", "/api/v1/status").bearer_auth(one.token())).await.status, 401);
    let (key, poor) = (new_key(one, &["key"]).await, new_key(one, &["poor", "--tokens", "40"]).await);
    let respond = async |node: &Drover, body: Value| {
        node.send(node.request("POST", "/v1/responses").bearer_auth(&key).json(&body)).await.json
    };
    let first = respond(one, json!({"model": "chat/m", "input": "EARLIER"})).await;
    respond(other, json!({"model": "chat/m", "input": "LATER", "previous_response_id": first["id"]})).await;
    assert!(one.model.requests().last().unwrap().mentions("EARLIER"));
    one.cli(&["keys", "revoke", "key"]).await.exits(0);
    assert_eq!(complete(other, &key, "chat/m").await.status, 401);

    for node in [other, one, one] {
        assert_eq!(complete(node, &poor, "chat/m").await.status, 200);
    }
    eventually("the usage", async || (other.get("/keys/poor").await["spend"]["calls"] == 3).then_some(())).await;
    // A call that is not let through spends nothing, so only the other node's calls can end this.
    let refused = async || complete(other, &poor, "nobody/m").await.status == 429;
    eventually("the budget", async || refused().await.then_some(())).await;

    set_secret(one, "shared", "value-of-the-secret").await;
    one.cli(&["policy", "deny", "command", "forbidden"]).await.exits(0);
    one.model.on("MARK", [shell("forbidden"), shell("echo value-of-the-secret; env"), say("done")]);
    eventually("the secret to be masked", async || {
        let session = other.begin("MARK").await;
        other.finish(&session).await;
        let results = other.events(&session, "tool.finished").await;
        assert!(results[0]["outcome"] == "denied" && !text(&results[1]["output"]).contains(KEY));
        text(&results[1]["output"]).starts_with("[secret]").then_some(())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which scripts/test installs"]
async fn a_node_without_the_key_does_all_but_what_is_encrypted_and_pairing_spans_nodes() {
    let mut cluster = Cluster::prepare(5, |_| String::new()).await;
    let [one, keyless] = &mut cluster.nodes;
    keyless.env.remove("CLUSTER_KEY");
    keyless.start().await;
    one.start().await;
    set_secret(one, "any", "value-of-the-secret").await;
    health(keyless, "this node does not have the cluster's secret key").await;
    health(one, &format!("the node {} (", id_of(keyless))).await;
    keyless.attempt("PUT", "/secrets/any", json!({"value": "x"})).await.refuses(503, "no_secret_key", "store.key_env");
    one.model.on("MARK", [say("done")]);
    keyless.finish(&keyless.begin("MARK").await).await;
    assert!(!one.get("/status").await.to_string().contains("different settings"));
    keyless.write_settings(format!("mode = \"ask\"\n{}", settings(keyless)));
    health(one, "has different settings").await;

    let code = one.post("/pairing-codes", json!({})).await["code"].take();
    let issued = pair(keyless, &code).await.json;
    let mut stream = Events::open(one.request("GET", "/api/v1/feed").bearer_auth(text(&issued["token"]))).await;
    keyless.cli(&["devices", "revoke", text(&issued["device"]["id"])]).await.exits(0);
    while stream.next().await.is_some() {}
    for node in [&*one, keyless, one, keyless, one] {
        assert_eq!(pair(node, &code).await.status, 401);
    }
    assert_eq!(pair(keyless, &code).await.status, 429);
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which scripts/test installs"]
async fn a_node_without_the_key_or_the_environment_leaves_a_session_alone() {
    let mut cluster = Cluster::prepare(LONG_LEASE, |_| String::new()).await;
    let [one, keyless, stranger] = &mut cluster.nodes;
    keyless.env.remove("CLUSTER_KEY");
    stranger.write_settings(settings(one).replace("environments.box", "environments.other"));
    tokio::join!(one.start(), keyless.start(), stranger.start());
    one.model.on("MARK", [shell(&format!("echo x >> ran; {}", crate::HOLD)), say("done")]);
    let session = one.begin_with("MARK", json!({"environment": "box", "env": {"PATH": "/usr/bin:/bin"}})).await;
    until("the command", || one.read("ran") == "x\n").await;
    one.cli(&["stop", "--all"]).await.exits(0);
    super::sees(keyless, &id_of(one), "stopped").await;
    for node in [&*keyless, stranger] {
        node.attempt("POST", &format!("/sessions/{session}/interrupt"), json!({})).await.refuses(
            503,
            "node_lost",
            "could not take the session over",
        );
    }
    one.write("go", "");
    one.start().await;
    assert_eq!(
        (one.finish(&session).await, one.event(&session, "tool.finished", 1).await["outcome"].take()),
        ("done".into(), json!("ok"))
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which scripts/test installs"]
async fn notifications_and_chats_run_once_and_go_on_when_their_node_stops() {
    let (receiver, chat) = (Receiver::start().await, Chat::start(Platform::Telegram).await);
    let hook = format!(
        "[notifications]\nburst_seconds = 0\n[notify.hook]\nkind = \"webhook\"\nurl = \"{}/hook\"",
        receiver.url
    );
    let mut cluster =
        Cluster::prepare(20, |node| format!("{hook}\n{}\nenvironment = \"box\"", declaration(node, &chat, &[1]))).await;
    let [leader, other] = &mut cluster.nodes;
    leader.start().await;
    other.start().await;
    set_secret(other, "bot", BOT_TOKEN).await;
    leader.model.on("MARK", [shell("echo x >> ran"), say("the answer")]);
    leader.model.on("OTHER", [say("elsewhere")]);
    other.begin_with("OTHER", far()).await;
    receiver.nth("/hook", 1).await;
    chat.say(1, None, "MARK");
    let card = chat.shows("echo x >> ran").await;
    eventually("both deliveries", async || {
        (other.get("/deliveries").await.to_string().matches("\"sent\"").count() == 2).then_some(())
    })
    .await;
    assert_eq!(chat.room.lock().connections, 1);

    leader.terminate().await;
    chat.press(1, &card, "Allow");
    chat.shows("the answer").await;
    until("the last notification", || receiver.all("/hook").len() == 3).await;
    assert_holds(&receiver.all("/hook")[2].json["data"]["body"], "the answer");
    assert_eq!(leader.read("ran"), "x\n");
}
