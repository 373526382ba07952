//! The official MCP conformance suite, against the real binary as a client and as a server.

use std::collections::BTreeSet;

use drover_testkit::{Drover, Process, Reply, Request, eventually, http_client, say};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::{installed, machines::node_command, started, text};

/// Extensions for clients that sign in with no person present, or bind tokens to a key. `docs/mcp.md` lists them.
const UNSUPPORTED: [&str; 6] = [
    "auth/client-credentials-basic",
    "auth/client-credentials-jwt",
    "auth/dpop",
    "auth/dpop-nonce",
    "auth/enterprise-managed-authorization",
    "auth/wif-jwt-bearer",
];

/// The others call for tools, prompts and resources of the suite's own naming, or for features that are not offered.
const FOR_THE_SERVER: [&str; 11] = [
    "server-initialize",
    "ping",
    "tools-list",
    "resources-list",
    "sep-2164-resource-not-found",
    "sep-2640-skills-enumeration",
    "sep-2640-skills-manifest",
    "server-stateless",
    "caching",
    "http-header-validation",
    "dns-rebinding-protection",
];

/// The suite starts this as its client. It hands the address to the test, and stays until that is done or its folder is gone.
const BRIDGE: &str = r#"printf '{"url": "%s", "context": %s}' "$1" "${MCP_CONFORMANCE_CONTEXT:-null}" > told; mv told given
while [ -e bridge ] && [ ! -e done ]; do sleep 0.1; done"#;

#[tokio::test]
#[ignore = "needs the conformance suite"]
async fn every_client_scenario_passes_but_those_listed() {
    let listing =
        Process::piped(with(node_command(&installed().await, "conformance"), &["list", "--client"])).finish().await;
    let mut runs = Vec::new();
    for (name, revisions) in listing.stdout.lines().filter_map(|line| line.trim().strip_prefix("- ")?.split_once(' ')) {
        // The newest revision that has it, and the newest before the handshake went.
        let newest: Vec<_> = ["2025-11-25", "2026-07-28"]
            .into_iter()
            .filter(|revision| revisions.contains(revision))
            .map(Some)
            .collect();
        runs.extend(if newest.is_empty() { vec![None] } else { newest }.into_iter().map(|revision| (name, revision)));
    }
    let names: BTreeSet<_> = runs.iter().map(|(name, _)| *name).collect();
    assert!(names.len() > 40 && UNSUPPORTED.iter().all(|name| names.contains(name)), "{names:?}");
    runs.retain(|(name, _)| !UNSUPPORTED.contains(name));
    let results = stream::iter(runs).map(|(name, revision)| as_client(name, revision)).buffer_unordered(2);
    let failures: Vec<_> = results.filter_map(async |result| result.err()).collect().await;
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

fn with(mut command: std::process::Command, arguments: &[&str]) -> std::process::Command {
    command.args(arguments);
    command
}

/// Starts a client scenario, and gives its server's `url` and its `context`.
pub async fn scenario_for(drover: &Drover, scenario: &str, revision: Option<&str>) -> (Process, Value) {
    drover.write("bridge", BRIDGE);
    let mut command = with(
        node_command(drover, "conformance"),
        &["client", "--command", "sh bridge", "--timeout", "60000", "--scenario", scenario],
    );
    command.args(revision.into_iter().flat_map(|revision| ["--spec-version", revision]));
    let suite = Process::piped(command);
    (suite, eventually("an address", async || serde_json::from_str(&drover.read("given")).ok()).await)
}

async fn as_client(scenario: &str, revision: Option<&str>) -> Result<(), String> {
    let mut drover = started().await;
    // The suite checks that schemas reach the model whole, and has some that real providers refuse.
    drover.model.be_lenient();
    let (mut suite, given) = scenario_for(&drover, scenario, revision).await;
    let (context, reads_skills) = (given["context"].clone(), !scenario.ends_with("no-prefetch"));
    let mut settings = format!(
        "[mcp.x]\nurl = {}\nclient_metadata_url = \"https://conformance-test.local/client-metadata.json\"\n",
        given["url"]
    );
    settings.extend(
        ["client_id", "client_secret"]
            .into_iter()
            .filter(|key| context[key].is_string())
            .map(|key| format!("{key} = {}\n", context[key])),
    );
    drover.configure("skills.mcp = [\"x\"]", &settings);
    drover.model.on("MARK", [Reply::with(move |request| use_everything(request, &context, reads_skills)), say("done")]);
    // As a person would, who signs in when asked to, and gives up after the third time.
    for logins in 0.. {
        let server = drover.get("/mcp").await["items"][0].take();
        if server["status"] == "ready" && (logins > 0 || server["needs_login"] == false) {
            work(&drover).await;
        }
        if logins == 3 || drover.get("/mcp").await["items"][0]["needs_login"] == false || !log_in(&drover).await {
            break;
        }
    }
    let server = drover.get("/mcp").await;
    // The suite waits for open streams.
    drover.terminate().await;
    drover.write("done", "");
    verdict(&mut suite).await.map_err(|said| format!("== {scenario} {revision:?} {server}\n{said}"))
}

async fn verdict(suite: &mut Process) -> Result<(), String> {
    let ended = suite.finish().await;
    let said = ended.stdout + &ended.stderr;
    // It counts a check as failed if the server lacks the suite's own diagnostic tool for it.
    let untestable = said.matches("Error: Not testable: server does not list the diagnostic tool").count();
    let has_passed = (ended.code == 0 || untestable > 0)
        && said.contains(&format!(" {untestable} failed, 0 warnings"))
        && !said.contains("Passed: 0/");
    let faults =
        said.lines().filter(|line| ["FAILURE", "WARNING", "Error", "Passed"].iter().any(|sign| line.contains(sign)));
    has_passed.then_some(()).ok_or_else(|| faults.collect::<Vec<_>>().join("\n"))
}

/// Calls every tool, and may read every skill.
fn use_everything(request: &Request, context: &Value, reads_skills: bool) -> Reply {
    let declared = request.body["tools"].as_array().into_iter().flatten().map(|tool| &tool["function"]);
    let served: Vec<_> = declared.filter(|tool| text(&tool["name"]).starts_with("mcp__")).collect();
    let mut reply = Reply::new().say("using");
    for planned in context["toolCalls"].as_array().into_iter().flatten() {
        reply = reply.call(&format!("mcp__x__{}", text(&planned["name"])), planned["arguments"].clone());
    }
    for tool in served.iter().filter(|_| context["toolCalls"].is_null()) {
        let fields = tool["parameters"]["properties"].as_object().into_iter().flatten();
        let value = |name: &str, field: &Value| match field["type"].as_str() {
            _ if name == "schema" => served[0]["parameters"].clone(),
            Some("number" | "integer") => json!(2),
            Some("boolean") => json!(true),
            _ => json!("text"),
        };
        reply =
            reply.call(text(&tool["name"]), fields.map(|(name, field)| (name.clone(), value(name, field))).collect());
    }
    let skills = request.history[0].text.split_once("before you begin:\n").map_or("", |(_, list)| list).lines();
    for (name, _) in skills.filter_map(|line| line.strip_prefix("- ")?.split_once(':')).filter(|_| reads_skills) {
        reply = reply.call("skill", json!({"name": name}));
    }
    reply
}

/// One turn, in which every form is sent back as it came.
async fn work(drover: &Drover) {
    let commands = drover.get("/commands").await;
    let session = drover.begin("MARK").await;
    eventually("the turn's end", async || {
        if let Some(asked) = drover.get("/interactions?status=pending").await["items"].get(0) {
            drover.resolve(asked, json!({"decision": "submit", "content": {}})).await;
        }
        drover.events(&session, "turn.finished").await.pop()
    })
    .await;
    // The list has skills too, and naming one would read it.
    let listed = commands["items"].as_array().into_iter().flatten();
    for command in listed.filter(|command| text(&command["name"]).starts_with("mcp__")) {
        drover
            .attempt(
                "POST",
                &format!("/sessions/{session}/messages"),
                json!({"text": format!("/{}", text(&command["name"]))}),
            )
            .await;
    }
}

/// Plays the browser, if it is given a page.
async fn log_in(drover: &Drover) -> bool {
    let mut login = Process::piped(drover.command(&["mcp", "login", "x"]));
    let page = eventually("a page", async || {
        let has_ended = !login.is_running();
        let page = login
            .written()
            .split_inclusive('\n')
            .find(|line| line.starts_with("http") && line.ends_with('\n'))
            .map(str::to_owned);
        (has_ended || page.is_some()).then_some(page)
    });
    let Some(page) = page.await else { return false };
    // The program may leave before it has answered the browser.
    drop(http_client().get(page.trim()).send().await);
    login.finish().await;
    true
}

#[tokio::test]
#[ignore = "needs the conformance suite"]
async fn the_server_scenarios_that_apply_pass() {
    let drover = started().await;
    crate::skills::write_skill(&drover.home.join("skills/release"), "Cuts a release", "BODY");
    let url = with_token(&drover).await;
    let mut failures = Vec::new();
    for scenario in FOR_THE_SERVER {
        let command = with(node_command(&drover, "conformance"), &["server", "--url", &url, "--scenario", scenario]);
        failures.extend(verdict(&mut Process::piped(command)).await.err().map(|said| format!("== {scenario}\n{said}")));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// The suite cannot send a token, so this stands before `/mcp` and adds it. It changes nothing else.
async fn with_token(drover: &Drover) -> String {
    let (url, token) = (drover.url() + "/mcp", drover.token());
    let pass = async move |method, headers: axum::http::HeaderMap, body: axum::body::Bytes| {
        let response = http_client()
            .request(method, url)
            .headers(headers)
            .bearer_auth(token)
            .body(body)
            .send()
            .await
            .expect("a response");
        (response.status(), response.headers().clone(), axum::body::Body::from_stream(response.bytes_stream()))
    };
    crate::served::listen(axum::routing::any(pass)).await
}
