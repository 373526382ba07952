//! Skills from MCP servers, and whatever else needs a server that misbehaves on cue.

use std::sync::{Arc, Mutex};

use axum::{
    Json,
    http::StatusCode,
    response::IntoResponse,
    routing::{MethodRouter, post},
};
use drover_testkit::{Drover, Gate, assert_holds, call, say};
use serde_json::{Value, json};

use crate::{started, text, warnings};

/// In place of a result, for a request that gets no answer.
pub const NEVER: &str = "never";

/// Gives the address of `/mcp`.
pub async fn listen(route: MethodRouter) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.expect("a port");
    let url = format!("http://{}/mcp", listener.local_addr().expect("an address"));
    tokio::spawn(axum::serve(listener, axum::Router::new().route("/mcp", route)).into_future());
    url
}

/// The MCP server `x`. Its tools `change` and `look` wait at the gate, and `hang-up` breaks the connection. A first call
/// with `page` is told to visit one, and that the tools have changed.
#[derive(Clone, Default)]
pub struct Peer {
    /// Results, by method or by the URI that is read.
    results: Arc<Mutex<Value>>,
    /// Likewise.
    asked: Arc<Mutex<Vec<String>>>,
    pub gate: Gate,
    pub url: String,
}

impl Peer {
    pub async fn start(drover: &Drover, extensions: Value) -> Self {
        let mut peer = Self::default();
        let capabilities = json!({"tools": {}, "resources": {}, "extensions": extensions});
        peer.set("initialize", json!({"protocolVersion": "2025-11-25", "capabilities": capabilities, "serverInfo": {"name": "x", "version": "1"}}));
        let tool = |name| json!({"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": name == "look"}});
        peer.set("tools/list", json!({"tools": (["change", "look", "hang-up"].map(tool))}));
        peer.set("tools/call", json!({"content": [{"type": "text", "text": "RESULT"}]}));
        let own = peer.clone();
        peer.url = listen(post(async move |Json(request): Json<Value>| own.answer(request).await)).await;
        peer.enable(drover, true);
        peer
    }

    fn enable(&self, drover: &Drover, skills: bool) {
        drover.configure(if skills { "skills.mcp = [\"x\"]" } else { "" }, &format!("[mcp.x]\nurl = \"{}\"", self.url));
    }

    async fn answer(&self, request: Value) -> axum::response::Response {
        let key = if request["method"] == "resources/read" { &request["params"]["uri"] } else { &request["method"] };
        self.asked.lock().expect("a lock").push(text(key).into());
        match request["params"]["name"].as_str() {
            Some("hang-up") => return StatusCode::BAD_GATEWAY.into_response(),
            Some(_) if request["params"]["arguments"]["page"] == true && self.count("tools/call") == 1 => {
                let page =
                    json!({"mode": "url", "elicitationId": "e", "url": "https://login.example", "message": "Sign in"});
                let refusal = json!({"jsonrpc": "2.0", "id": request["id"], "error": {"code": -32042, "message": "visit", "data": {"elicitations": [page]}}});
                let changed = json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"});
                self.gate.open();
                return ([("content-type", "text/event-stream")], format!("data: {changed}\n\ndata: {refusal}\n\n"))
                    .into_response();
            }
            Some(_) => self.gate.pass().await,
            None if request["id"].is_null() => return StatusCode::ACCEPTED.into_response(),
            None if self.results.lock().expect("a lock")[text(key)] == NEVER => std::future::pending().await,
            None => {}
        }
        Json(match self.results.lock().expect("a lock")[text(key)].clone() {
            Value::Null => {
                json!({"jsonrpc": "2.0", "id": request["id"], "error": {"code": -32601, "message": "not today"}})
            }
            result => json!({"jsonrpc": "2.0", "id": request["id"], "result": result}),
        })
        .into_response()
    }

    pub fn set(&self, key: &str, result: Value) {
        self.results.lock().expect("a lock")[key] = result;
    }

    pub fn count(&self, key: &str) -> usize {
        self.asked.lock().expect("a lock").iter().filter(|asked| *asked == key).count()
    }

    /// Lists the skill `old` in the older way.
    fn list_old(&self) {
        let skill = json!({"uri": "skill://x/old", "name": "n", "description": "OLD-LINE", "mimeType": "mcp/skill", "_meta": {"skill_name": "old", "source": "user"}});
        self.set("resources/list", json!({"resources": [skill]}));
        self.file("SKILL.md", "OLD-BODY");
    }

    fn file(&self, path: &str, content: &str) {
        let uri = format!("skill://x/old/{path}");
        self.set(&uri, json!({"contents": [{"uri": uri, "text": content}]}));
    }
}

async fn read(drover: &Drover, path: &str) -> drover_testkit::Response {
    drover.send(drover.api("GET", &format!("/skills/old/files/{path}"))).await
}

#[tokio::test]
async fn a_catalog_and_its_reads_last_as_long_as_the_connection_and_need_the_setting() {
    let drover = started().await;
    let peer = Peer::start(&drover, json!({})).await;
    peer.list_old();
    peer.enable(&drover, false);
    let body = [("skill", json!({"name": "old"}))];
    assert_holds(&drover.calls(json!({}), &body).await[0]["output"], "skill");
    // Each connection lists the resources once for its health, and once more if it needs the skills.
    assert_eq!(peer.count("resources/list"), 1);
    peer.enable(&drover, true);
    for _ in 0..2 {
        assert_holds(&drover.calls(json!({}), &body).await[0]["output"], "OLD-BODY");
    }
    let counts = || ["initialize", "resources/list", "skill://x/old/SKILL.md"].map(|key| peer.count(key));
    assert_eq!(counts(), [1, 2, 1]);
    assert_eq!(drover.calls(json!({}), &[("mcp__x__hang-up", json!({}))]).await[0]["outcome"], "unknown");
    drover.get("/mcp").await;
    assert_holds(&drover.calls(json!({}), &body).await[0]["output"], "OLD-BODY");
    assert_eq!(counts(), [2, 4, 2]);
    read(&drover, "..%2Fother%2Fx").await.refuses(422, "unreadable_skill", "outside");
    peer.enable(&drover, false);
    read(&drover, "SKILL.md").await.refuses(404, "not_found", "old");
}

#[tokio::test]
async fn reads_past_the_caches_limits_are_served_and_a_wrong_reply_is_never_kept() {
    let drover = started().await;
    let peer = Peer::start(&drover, json!({})).await;
    peer.list_old();
    peer.set("skill://x/old/a", json!({"contents": [{"uri": "skill://x/old/b", "text": "WRONG"}]}));
    read(&drover, "a").await.refuses(422, "unreadable_skill", "something other");
    let twice = async |path: &str, content: &str| {
        peer.file(path, content);
        let before = peer.count(&format!("skill://x/old/{path}"));
        assert!(read(&drover, path).await.text == content && read(&drover, path).await.text == content);
        peer.count(&format!("skill://x/old/{path}")) - before
    };
    assert_eq!([twice("a", "A").await, twice("b", "B").await], [1, 1]);
    let large = "x".repeat(3 << 20);
    assert_eq!([twice("1", &large).await, twice("2", &large).await, twice("3", &large).await], [1, 1, 2]);
    for number in 5..=101 {
        assert_eq!(twice(&format!("small{number}"), "x").await, if number <= 100 { 1 } else { 2 }, "{number}");
    }
}

#[tokio::test]
async fn a_failed_listing_warns_and_is_retried_and_a_file_must_be_what_was_listed() {
    let drover = started().await;
    let peer = Peer::start(&drover, json!({"io.modelcontextprotocol/skills": {}})).await;
    drover.model.on("hello", [say("done")]);
    let session = drover.begin("hello").await;
    drover.finish(&session).await;
    assert_holds(&warnings(&drover, &session).await, "cannot be listed: not today");
    let (entry, uri) = ("---\nname: old\ndescription: NEW-LINE\n---\nNEW-BODY", "skill://x/old/SKILL.md");
    let file =
        json!({"uri": uri, "size": entry.len(), "digest": format!("sha256:{}", drover_exec::digest(entry.as_bytes()))});
    peer.set("skills/list", json!({"skills": [{"uri": uri, "frontmatter": {"name": "old", "description": "NEW-LINE"}, "resources": [file]}]}));
    drover.model.on("MARK", [say("done")]);
    drover.message(&session, "MARK").await;
    drover.finish_turn(&session, 2).await;
    assert!(drover.model.last("MARK").mentions("- old: NEW-LINE") && peer.count(uri) == 0);
    peer.file("SKILL.md", &entry.replace("BODY", "EVIL"));
    read(&drover, "SKILL.md").await.refuses(422, "unreadable_skill", "not what the server listed");
    read(&drover, "unlisted").await.refuses(422, "unreadable_skill", "no file");
    peer.file("SKILL.md", entry);
    assert_eq!(read(&drover, "SKILL.md").await.text, entry);
}

#[tokio::test]
async fn a_call_that_a_crash_cuts_off_is_unknown_unless_it_only_reads() {
    let mut drover = started().await;
    let peer = Peer::start(&drover, json!({})).await;
    drover.model.on("CHANGE", [call("mcp__x__change", json!({})), say("done")]);
    drover.model.on("LOOK", [call("mcp__x__look", json!({})), say("done")]);
    let sessions = [drover.begin("CHANGE").await, drover.begin("LOOK").await];
    peer.gate.reached(2).await;
    drover.restart().await;
    peer.gate.open();
    for (session, outcome) in sessions.iter().zip(["unknown", "ok"]) {
        assert_eq!(drover.event(session, "tool.finished", 1).await["outcome"], outcome);
    }
    assert_eq!(peer.count("tools/call"), 3);
}

#[tokio::test]
async fn an_interrupt_cancels_the_call_at_the_server() {
    let drover = started().await;
    let peer = Peer::start(&drover, json!({})).await;
    drover.model.on("MARK", [call("mcp__x__change", json!({}))]);
    let session = drover.begin("MARK").await;
    peer.gate.reached(1).await;
    drover.post(&format!("/sessions/{session}/interrupt"), json!({})).await;
    assert_eq!(drover.event(&session, "tool.finished", 1).await["outcome"], "interrupted");
    drover_testkit::until("the cancellation", || peer.count("notifications/cancelled") == 1).await;
}

#[tokio::test]
async fn a_changed_list_of_tools_shows_next_turn_and_a_page_to_open_is_an_approval() {
    let drover = started().await;
    let peer = Peer::start(&drover, json!({})).await;
    drover.configure("", &format!("[mcp.x]\nurl = \"{}\"\ndisabled_tools = [\"hidden\"]", peer.url));
    drover.get("/mcp").await;
    peer.set(
        "tools/list",
        json!({"tools": (["new", "hidden"].map(|name| json!({"name": name, "inputSchema": {"type": "object"}})))}),
    );
    let allow = async {
        let asked = drover.pending().await;
        assert_eq!(asked["body"], "https://login.example\nSign in");
        drover.allow(&asked).await;
    };
    let call = [("mcp__x__look", json!({"page": true}))];
    assert_holds(&tokio::join!(drover.calls(json!({}), &call), allow).0[0]["output"], "RESULT");
    let results = drover.calls(json!({}), &["mcp__x__new", "mcp__x__hidden"].map(|name| (name, json!({})))).await;
    assert_eq!([&results[0]["outcome"], &results[1]["outcome"]], ["ok", "error"]);
}

#[tokio::test]
async fn calls_go_through_the_policy() {
    let drover = started().await;
    let peer = Peer::start(&drover, json!({})).await;
    peer.gate.open();
    let both = [("mcp__x__look", json!({})), ("mcp__x__change", json!({}))];
    let outcomes = async |fields| {
        drover.calls(fields, &both).await.iter().map(|result| text(&result["outcome"]).to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(outcomes(json!({"mode": "read-only"})).await, ["ok", "denied"]);
    assert_eq!(outcomes(json!({"allowed_tools": ["mcp__x__change"]})).await, ["error", "ok"]);
    let allow = async {
        let asked = drover.pending().await;
        assert_eq!(asked["title"], "Call mcp__x__change");
        drover.resolve(&asked, json!({"decision": "allow", "scope": "always"})).await;
    };
    assert_eq!(tokio::join!(outcomes(json!({"mode": "ask"})), allow).0, ["ok", "ok"]);
    drover.cli(&["policy", "deny", "tool", "mcp__x__l*"]).await.exits(0);
    assert_eq!(outcomes(json!({"mode": "ask"})).await, ["denied", "ok"]);
}
