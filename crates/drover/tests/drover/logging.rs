//! The server's log, and `DROVER_LOG`.

use std::fs;

use drover_testkit::{PROVIDER_KEY, assert_holds, say};
use serde_json::json;

use crate::{installed, shell};

#[tokio::test]
async fn the_fullest_log_has_every_span_and_no_content_or_secret() {
    let mut drover = installed().await;
    drover.env.insert("DROVER_LOG".into(), "trace".into());
    drover.configure("mode = \"full\"", "");
    drover.write("note.txt", "PRIVATE-OUTPUT\n");
    drover.model.on("PRIVATE-PROMPT", [shell("cat note.txt # PRIVATE-COMMAND"), say("PRIVATE-REPLY")]);
    drover.model.otherwise(say("PRIVATE-REPLY"));

    // This starts a server in the background, which must inherit the variable.
    drover.cli(&["run", "PRIVATE-PROMPT"]).await.exits(0).prints("PRIVATE-REPLY");
    let token = drover.token();
    let message = json!({"model": "chat/m", "messages": [{"role": "user", "content": "PRIVATE-QUESTION"}]});
    let completion = drover.request("POST", "/v1/chat/completions").query(&[("key", &token)]).json(&message);
    assert_eq!(drover.send(completion).await.status, 200);
    assert_eq!(drover.send(drover.api("GET", "/sessions/PRIVATE-PATH?q=PRIVATE-QUERY")).await.status, 404);
    // The MCP SDK would log this whole.
    let ping = json!({"jsonrpc": "2.0", "id": "PRIVATE-MCP", "method": "ping"});
    let mcp = drover.request("POST", "/mcp").bearer_auth(&token).json(&ping);
    drover.send(mcp.header("accept", "application/json, text/event-stream")).await;

    let log = fs::read_to_string(drover.home.join("server.log")).unwrap();
    for span in [
        "turn{session=",
        ":step{attempt=",
        ":call{id=",
        "request{method=POST route=/api/v1/sessions/{id}/messages status=202}",
        "request{method=POST route=/v1/chat/completions status=200}",
        "request{method=GET route=/api/v1/sessions/{id} status=404}",
        "request{method=POST route=/mcp status=",
    ] {
        assert_holds(&log, span);
    }
    for private in ["PRIVATE", PROVIDER_KEY, &token] {
        assert!(!log.contains(private), "the log holds {private}:\n{log}");
    }
}

#[tokio::test]
async fn the_default_log_has_no_line_for_a_request() {
    let drover = installed().await;
    drover.cli(&["sessions"]).await.exits(0);
    let log = fs::read_to_string(drover.home.join("server.log")).unwrap();
    assert_holds(&log, "listening on");
    assert!(!log.contains("request{"), "{log}");
}

#[tokio::test]
async fn a_bad_filter_is_refused_by_each_command_that_starts_a_server() {
    let mut drover = installed().await;
    for (filter, words) in [("verbose", "unknown level \"verbose\""), ("hyper=trace", "not a part of Drover")] {
        drover.env.insert("DROVER_LOG".into(), filter.into());
        for arguments in [&["serve", "--listen", "127.0.0.1:0"][..], &["sessions"], &["run", "--no-daemon", "hi"]] {
            drover.cli(arguments).await.exits(2).says("DROVER_LOG").says(words);
        }
    }
}
