//! Drover as an MCP client, against the reference server.

use drover_testkit::{Drover, Process, assert_holds, call, eventually, is_alive, say, signal, until};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    installed,
    machines::{node_command, node_program, test_path},
    started, text, warnings,
};

/// The reference server on stdio. It leaves a child behind, and writes its variables and both ids to the workspace.
/// On a busy machine it can take longer to start than a turn waits by default.
pub fn everything(drover: &Drover, name: &str) -> Value {
    let script = format!(
        "cd {}; env > {name}.env; sleep 600 >/dev/null 2>&1 & echo $! > {name}.child; echo $$ > {name}.pid; exec {} stdio",
        drover.work.display(),
        node_program("mcp-server-everything")
    );
    json!({"command": "sh", "args": ["-c", script], "env": {"PATH": test_path()}, "startup_timeout_seconds": 120})
}

/// A `.mcp.json` with the reference server as `x`. The time to start has Codex's name there.
pub fn everything_in_file(drover: &Drover) -> String {
    let document = json!({"mcpServers": {"x": everything(drover, "x")}});
    format!("{document:#}").replace("startup_timeout_seconds", "startup_timeout_sec")
}

async fn declare(drover: &Drover, name: &str, server: Value) {
    assert_eq!(drover.attempt("PATCH", "/settings", json!({"mcp": {name: server}})).await.status, 200);
}

async fn exercise(drover: &Drover) {
    let results = drover
        .calls(
            json!({}),
            &[
                ("mcp__x__get-sum", json!({"a": 1200, "b": 34})),
                ("mcp__x__get-tiny-image", json!({})),
                ("mcp__x__get-structured-content", json!({"location": "Chicago"})),
                ("mcp_resource", json!({"server": "x"})),
                ("mcp_resource", json!({"server": "x", "uri": "demo://resource/dynamic/text/1"})),
                ("mcp__x__get-sum", json!({"a": "no"})),
            ],
        )
        .await;
    for (result, words) in
        results.iter().zip(["1234", "An image", "humidity", "demo://resource", "Resource 1", "nvalid"])
    {
        assert_holds(&result["output"], words);
    }
    assert_eq!([&results[1]["attachments"][0]["media_type"], &results[5]["outcome"]], ["image/png", "error"]);

    drover.model.on(
        "FORM",
        [
            call("mcp__x__trigger-long-running-operation", json!({"duration": 1, "steps": 4})),
            call("mcp__x__trigger-elicitation-request", json!({})),
            say("done"),
        ],
    );
    let session = drover.session(json!({})).await;
    let mut stream = drover.follow(&session).await;
    drover.message(&session, "FORM").await;
    stream.find(|update| update["data"]["text"].as_str().is_some_and(|text| text.contains("/4"))).await;
    let form = drover.pending().await;
    assert_eq!(form["kind"], "form");
    assert_eq!(drover.resolve(&form, json!({"decision": "submit", "content": {"name": 5}})).await.status, 422);
    assert_eq!(drover.resolve(&form, json!({"decision": "submit", "content": {"name": "ANSWER"}})).await.status, 200);
    assert_holds(&drover.event(&session, "tool.finished", 2).await["output"], "ANSWER");

    drover.cli(&["commands"]).await.exits(0).prints("/mcp__x__args-prompt city [state]");
    drover.cli(&["run", "/mcp__x__args-prompt"]).await.exits(2).says("it takes city [state]");
    drover.model.on("weather in New York, NY", [say("sunny")]);
    drover.cli(&["run", "/mcp__x__args-prompt \"New York\" NY"]).await.exits(0).prints("sunny");
}

#[tokio::test]
#[ignore = "needs the reference server"]
async fn the_reference_server_works_over_stdio() {
    let drover = started().await;
    declare(&drover, "x", everything(&drover, "x")).await;
    exercise(&drover).await;
}

#[tokio::test]
#[ignore = "needs the reference server"]
async fn the_reference_server_works_over_http() {
    let drover = started().await;
    let port =
        std::net::TcpListener::bind("127.0.0.1:0").and_then(|listener| listener.local_addr()).expect("a port").port();
    let start = async || {
        let mut command = node_command(&drover, "mcp-server-everything");
        command.arg("streamableHttp").env("PORT", port.to_string());
        let server = Process::piped(command);
        server.shows("listening").await;
        server
    };
    let server = start().await;
    drover.cli(&["mcp", "add", "x", "--url", &format!("http://127.0.0.1:{port}/mcp")]).await.exits(0);
    exercise(&drover).await;

    drop(server);
    let (server, echo) = (start().await, ("mcp__x__echo", json!({"message": "HELLO"})));
    assert_holds(&drover.calls(json!({}), &[echo.clone(), echo.clone()]).await[1]["output"], "HELLO");
    drop(server);
    assert_ne!(drover.calls(json!({}), &[echo]).await[0]["outcome"], "ok");
}

#[tokio::test]
#[ignore = "needs the reference server"]
async fn servers_are_shared_reconciled_reconnected_and_never_leaked() {
    let mut drover = started().await;
    for name in ["x", "y"] {
        declare(&drover, name, everything(&drover, name)).await;
    }
    let echo = [("mcp__x__echo", json!({"message": "HELLO"}))];
    assert_eq!(drover.read("x.pid"), "");
    drover.calls(json!({}), &echo).await;
    let [x, y, child] = [drover.pid_in("x.pid").await, drover.pid_in("y.pid").await, drover.pid_in("y.child").await];
    assert!(!drover.read("x.env").contains(drover_testkit::PROVIDER_KEY));
    drover.cli(&["mcp", "remove", "y"]).await.exits(0);
    until("the removed one to end", || !is_alive(y) && !is_alive(child)).await;
    assert_holds(&drover.calls(json!({}), &echo).await[0]["output"], "HELLO");
    assert_eq!(drover.pid_in("x.pid").await, x);

    signal(x, Signal::KILL);
    let x = eventually("another start", async || Some(drover.pid_in("x.pid").await).filter(|id| *id != x)).await;
    drover.cli(&["mcp"]).await.exits(0).prints("ready");
    assert_holds(&drover.calls(json!({}), &echo).await[0]["output"], "HELLO");
    drover.cli(&["mcp", "logs", "x"]).await.exits(0).prints("failed: ");
    let child = drover.pid_in("x.child").await;
    drover.crash().await;
    until("the rest to end", || !is_alive(x) && !is_alive(child)).await;
}

#[tokio::test]
#[ignore = "needs the reference server"]
async fn too_many_schemas_give_way_to_a_search() {
    let mut drover = installed().await;
    drover.configure("", "context_window = 10000");
    drover.start().await;
    declare(&drover, "x", everything(&drover, "x")).await;
    let calls = [
        ("mcp_search", json!({"query": "sum of numbers"})),
        ("mcp_call", json!({"name": "mcp__x__get-sum", "arguments": {"a": 40, "b": 2}})),
    ];
    let results = drover.calls(json!({}), &calls).await;
    assert!(text(&results[0]["output"]).starts_with(r#"{"name":"mcp__x__get-sum""#));
    assert_holds(&results[1]["output"], "42");
    assert!(drover.model.requests().iter().flat_map(|request| &request.tools).all(|tool| !tool.starts_with("mcp__")));
}

#[tokio::test]
#[ignore = "needs the reference server"]
async fn a_projects_servers_run_only_while_it_is_trusted() {
    let drover = started().await;
    drover.write(".mcp.json", format!("\u{feff}{}", everything_in_file(&drover)).replace('\n', "\r\n"));
    let echo = [("mcp__x__echo", json!({"message": "HELLO"}))];
    assert_eq!(drover.calls(json!({}), &echo).await[0]["outcome"], "error");
    assert_eq!(drover.read("x.pid"), "");
    drover.cli(&["policy", "trust", "--yes"]).await.exits(0).prints("mcp-server-everything");
    assert_holds(&drover.calls(json!({}), &echo).await[0]["output"], "HELLO");
    let id = drover.pid_in("x.pid").await;
    drover.cli(&["policy", "trust", "--revoke"]).await.exits(0);
    until("it to end", || !is_alive(id)).await;
    drover.cli(&["mcp"]).await.exits(0).says("is not trusted");

    drover.write(".claude/settings.local.json", r#"{"disabledMcpjsonServers": ["x"]}"#);
    drover.cli(&["policy", "trust", "--yes"]).await.exits(0);
    assert_eq!(drover.calls(json!({}), &echo).await[0]["outcome"], "error");
}

#[tokio::test]
async fn a_turn_goes_on_without_the_servers_that_are_dead_or_slow() {
    let drover = started().await;
    declare(
        &drover,
        "dead",
        json!({"command": "sh", "args": ["-c", "echo no license: $KEY >&2"], "env": {"KEY": "${MODEL_KEY}"}}),
    )
    .await;
    declare(&drover, "slow", json!({"command": "sleep", "args": ["600"]})).await;
    declare(&drover, "unset", json!({"url": "http://127.0.0.1:1/${NOWHERE}"})).await;
    drover.model.on("hello", [say("done")]);
    let session = drover.begin("hello").await;
    drover.finish(&session).await;
    let said = warnings(&drover, &session).await;
    ["no license", "slow is still starting", "NOWHERE is not set"]
        .into_iter()
        .for_each(|words| assert_holds(&said, words));
    assert!(!(said + &drover.get("/mcp/dead/logs").await.to_string()).contains(drover_testkit::PROVIDER_KEY));
}

#[tokio::test]
async fn other_agents_files_are_imported_with_their_keys_hidden() {
    let drover = started().await;
    drover.cli(&["mcp", "import"]).await.exits(2).says("no MCP server");
    let claude = json!({
        "mcpServers": {"web": {"type": "http", "url": "https://mcp.example/a", "headers": {"Authorization": "Bearer very-secret-key"}}, "older": {"type": "sse", "url": "https://mcp.example"}},
        "projects": {drover.work.to_string_lossy(): {"mcpServers": {"here": {"command": "here"}}}},
    });
    drover.write("../home/.claude.json", claude.to_string());
    drover.write(
        "../home/.codex/config.toml",
        "model = \"x\"\r\n[mcp_servers.docs]\r\ncommand = \"docs\"\r\nargs = [\"-v\"]\r\ntool_timeout_sec = 9\r\ndisabled_tools = [\"drop\"]\r\n",
    );
    drover.write(
        "../home/.cursor/mcp.json",
        r#"{"mcpServers": {"My DB": {"command": "db", "env": {"URL": "${env:DB}"}}, "docs": {"command": "other"},
        "keys": {"command": "k", "args": ["--api-key", "very-secret-key", "--token=very-secret-key", "pg://me:very-secret-key@db"], "env": {"GITHUB_PAT": "very-secret-key"}},
        "query": {"url": "https://mcp.example/?api_key=very-secret-key"}}}"#,
    );
    drover.cli(&["mcp", "import"]).await.exits(0).says("older is left out").says("a server named docs already exists");
    let written = std::fs::read(drover.home.join("config.toml")).expect("settings");
    let servers = drover_config::read_document(&written, true).expect("TOML")["mcp"].take();
    assert_eq!(
        [&servers["docs"], &servers["My-DB"], &servers["here"]],
        [
            &json!({"command": "docs", "args": ["-v"], "timeout_seconds": 9, "disabled_tools": ["drop"]}),
            &json!({"command": "db", "env": {"URL": "${DB}"}}),
            &json!({"command": "here", "projects": [drover.work]})
        ]
    );
    assert_holds(&servers["web"]["headers"]["Authorization"], "Bearer ${MCP_WEB_AUTHORIZATION_");
    assert!(!drover.stores("very-secret-key"));
    assert_holds(&servers["keys"]["args"][2], "--token=${MCP_KEYS_");
    drover.cli(&["mcp", "add", "docs", "--", "x"]).await.exits(2).says("already");
    drover.cli(&["mcp", "add", "a__b", "--", "x"]).await.exits(2).says("single underscores");
    drover.cli(&["mcp", "remove", "nobody"]).await.exits(2);
}
