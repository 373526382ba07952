//! Requests about what each node has for itself.

use drover_testkit::{Drover, assert_holds, eventually, say};
use serde_json::{Value, json};

use super::{Cluster, LONG_LEASE, far, id_of, settings};
use crate::{shell, text};

async fn listed(node: &Drover, path: &str, count: usize) -> Vec<Value> {
    eventually(path, async || node.get(path).await["items"].as_array().cloned().filter(|all| all.len() == count)).await
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which scripts/test installs"]
async fn any_node_lists_and_ends_every_process_and_forward() {
    let cluster = Cluster::start(LONG_LEASE).await;
    let [one, other] = &cluster.nodes;
    one.model.on("MARK", [shell("sleep 600"), say("done")]);
    let (near, away) = (one.begin("MARK").await, one.begin_with("MARK", far()).await);
    other.post("/environments/box/test", json!({})).await;
    let processes = listed(other, "/processes", 2).await;
    let pinned = processes.iter().find(|process| process["session_id"] == near).unwrap();
    assert_eq!(pinned["node"], id_of(one));
    assert_holds(other.cli(&["ps"]).await.exits(0).stdout.as_str(), &format!("node {}", &id_of(one)[..8]));
    other.cli(&["kill", &text(&pinned["id"])[..8]]).await.exits(0);
    assert_eq!(other.finish(&near).await, "done");
    assert_eq!(listed(one, "/processes", 1).await[0]["session_id"], away);
    other.attempt("DELETE", "/processes/uuuu", json!({})).await.refuses(404, "not_found", "uuuu");

    let forwards = format!("/sessions/{away}/forwards");
    let is_open =
        |forward: &Value| std::net::TcpStream::connect(format!("127.0.0.1:{}", forward["local_port"])).is_ok();
    let (first, second) =
        (one.post(&forwards, json!({"port": 81})).await, one.post(&forwards, json!({"port": 82})).await);
    assert_eq!(listed(other, &forwards, 2).await[0]["node"], id_of(one));
    assert_eq!(other.attempt("DELETE", &format!("{forwards}/81"), json!({})).await.status, 204);
    assert_eq!(listed(one, &forwards, 1).await[0], second);
    assert_eq!(other.attempt("DELETE", &format!("/sessions/{away}"), json!({})).await.status, 204);
    drover_testkit::until("the ports to close", || !is_open(&first) && !is_open(&second)).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which scripts/test installs"]
async fn a_change_to_one_nodes_home_is_made_in_all_or_says_where_it_is_not() {
    let mut cluster = Cluster::start(LONG_LEASE).await;
    let [one, other, late] = &mut cluster.nodes;
    late.terminate().await;
    let patch = json!({"mode": "ask", "server": {"allowed_hosts": ["only.example"]}});
    assert_eq!(one.attempt("PATCH", "/settings", patch).await.status, 200);
    assert_eq!(other.get("/settings").await["mode"], "ask");
    assert!(settings(one).contains("only.example") && !settings(other).contains("only.example"));

    one.write("kit/skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidies\n---\nTidy up.");
    let kit = one.work.join("kit").display().to_string();
    let shown = one.post("/plugins", json!({"source": kit})).await;
    assert_eq!(other.get("/plugins").await["items"], json!([]));
    one.post("/plugins", json!({"source": kit, "approve": shown["hash"]})).await;
    one.cli(&["skills", "add", &kit]).await.exits(0);
    one.post("/environments", json!({"id": "new", "command": ["env"]})).await;
    assert!(other.home.join("skills/tidy/SKILL.md").exists() && settings(other).contains("environments.new"));
    assert_eq!(other.get("/plugins").await["items"][0]["name"], "kit");
    for path in ["/plugins/kit", "/environments/new"] {
        assert_eq!(other.attempt("DELETE", path, json!({})).await.status, 204);
    }
    assert!(one.get("/plugins").await["items"] == json!([]) && !settings(one).contains("environments.new"));

    for round in 0..5 {
        let change = async |node: &Drover, steps: u32| {
            node.attempt("PATCH", "/settings", json!({"agent": {"max_steps": steps}})).await.status
        };
        assert_eq!(tokio::join!(change(one, 10 + round), change(other, 20 + round)), (200, 200));
        assert_eq!(one.get("/settings").await["agent"], other.get("/settings").await["agent"]);
    }

    // A node that has missed an addition can still take its removal.
    one.post("/environments", json!({"id": "missed", "command": ["env"]})).await;
    late.start().await;
    assert_eq!(late.attempt("DELETE", "/environments/missed", json!({})).await.status, 204);
    assert!(!settings(one).contains("missed"));
    late.terminate().await;

    late.env.remove("CLUSTER_KEY");
    late.start().await;
    assert_holds(&one.get("/status").await["settings"], &id_of(late));
    let refused = one.attempt("PATCH", "/settings", json!({"mode": "plan"})).await;
    refused.refuses(409, "nodes_differ", &id_of(late));
    refused.refuses(409, "nodes_differ", "does not have the cluster's secret key");
    assert_eq!(other.get("/settings").await["mode"], "plan");
}

#[tokio::test]
#[ignore = "needs PostgreSQL and the conformance suite"]
async fn a_login_that_one_node_has_begun_is_finished_through_another() {
    let cluster = Cluster::start(LONG_LEASE).await;
    let [one, other] = &cluster.nodes;
    let (_suite, given) = crate::conformance::scenario_for(one, "auth/metadata-default", None).await;
    assert_eq!(one.attempt("PATCH", "/settings", json!({"mcp": {"x": {"url": given["url"]}}})).await.status, 200);
    let page = one.post("/mcp/x/login", json!({"redirect_uri": "http://127.0.0.1:1/back"})).await;
    let browser = reqwest::Client::builder().no_proxy().tls_certs_only([]).redirect(reqwest::redirect::Policy::none());
    let sent_back = browser.build().unwrap().get(text(&page["url"])).send().await.unwrap();
    let callback = json!({"url": sent_back.headers()["location"].to_str().unwrap()});
    assert_eq!(other.post("/mcp/x/callback", callback.clone()).await["status"], "ready");
    other.attempt("POST", "/mcp/x/callback", callback).await.refuses(409, "login_failed", "no login is in progress");
    eventually("the tokens", async || (other.get("/mcp").await["items"][0]["status"] == "ready").then_some(())).await;
}
