//! Plugins and their services.

use std::fs;

use drover_testkit::{Drover, assert_holds, eventually, is_alive, say, until};
use serde_json::json;

use crate::{
    machines::{by_hand, repository},
    skills::write_skill,
    started, text,
};

/// A plugin `kit` whose service is well for as long as the file `well` is there.
fn write_plugin(drover: &Drover, version: &str) {
    let work = drover.work.display();
    let manifest = format!(
        "name = \"kit\"\nversion = \"{version}\"\n[services.watch]\ncommand = \"sh\"\nargs = [\"${{DROVER_PLUGIN_ROOT}}/run.sh\"]\n\
         health = \"test -e {work}/well\"\nhealth_seconds = 1\n"
    );
    drover.write("kit/plugin.toml", manifest);
    drover.write("kit/run.sh", format!("echo SAID-{version}; touch {work}/well; echo $$ > {work}/pid; exec sleep 600"));
    drover.write("kit/workflows/nightly.yaml", "");
    write_skill(&drover.work.join("kit/skills/deploy"), "Deploys", &format!("BODY-{version}"));
}

async fn next_life(drover: &Drover, last: u32) -> u32 {
    let id = eventually("another start", async || Some(drover.pid_in("pid").await).filter(|id| *id != last)).await;
    until("the last to end", || !is_alive(last)).await;
    id
}

fn folders(drover: &Drover) -> usize {
    fs::read_dir(drover.home.join("plugins/installed")).into_iter().flatten().count()
}

#[tokio::test]
async fn a_plugin_is_shown_pinned_supervised_upgraded_and_removed() {
    let mut drover = started().await;
    write_plugin(&drover, "1");
    repository(&drover);
    let url = format!("file://{}", drover.work.display());
    let add = ["plugins", "add", &url, "--path", "kit", "--yes"];
    drover
        .cli(&add[..5])
        .await
        .exits(2)
        .says("the service watch: sh ${DROVER_PLUGIN_ROOT}/run.sh")
        .says("skill deploy")
        .says("workflow nightly");
    assert!(drover.read("pid").is_empty() && !drover.home.join("plugins").exists());
    drover.cli(&add).await.exits(0);
    let first = drover.pid_in("pid").await;
    let plugin = eventually("health", async || {
        Some(drover.get("/plugins").await["items"][0].take())
            .filter(|plugin| plugin["services"][0]["status"] == "ready")
    })
    .await;
    assert_eq!(text(&plugin["commit"]), by_hand(&drover, "git rev-parse HEAD"));

    fs::remove_file(drover.work.join("well")).expect("a file");
    let second = next_life(&drover, first).await;
    drover
        .cli(&["plugins", "logs", "kit"])
        .await
        .exits(0)
        .prints("watch: SAID-1")
        .prints("health check has not passed");

    write_plugin(&drover, "2");
    by_hand(&drover, "git commit -qam second");
    drover.write("../home/.drover/plugins/installed/kit-left-by-a-crash/plugin.toml", "");
    drover.restart().await;
    let third = next_life(&drover, second).await;
    drover.cli(&["skills", "show", "kit:deploy"]).await.exits(0).prints("BODY-1");
    assert_eq!(folders(&drover), 1);
    let stale = json!({"source": url, "path": "kit", "approve": plugin["hash"]});
    drover.attempt("POST", "/plugins", stale).await.refuses(409, "plugin_changed", "again");
    let upgrade = ["plugins", "upgrade", "kit", "--yes"];
    let (one, other) = tokio::join!(drover.cli(&upgrade), drover.cli(&upgrade));
    drop((one.exits(0), other.exits(0)));
    let fourth = next_life(&drover, third).await;
    assert_holds(&drover.calls(json!({}), &[("skill", json!({"name": "deploy"}))]).await[0]["output"], "BODY-2");
    assert_eq!(folders(&drover), 1);
    drover
        .cli(&[&add[..], &["--revision", &text(&plugin["commit"])[..10]]].concat())
        .await
        .exits(0)
        .says("kit 1, from");
    let fifth = next_life(&drover, fourth).await;

    drover.cli(&["plugins", "remove", "kit"]).await.exits(0);
    assert!(!is_alive(fifth));
    assert_eq!((folders(&drover), drover.get("/skills").await["items"].take()), (0, json!([])));
}

#[tokio::test]
async fn a_broken_upgrade_or_a_damaged_index_loses_nothing() {
    let mut drover = started().await;
    write_plugin(&drover, "1");
    drover.cli(&["plugins", "add", "kit", "--yes"]).await.exits(0);
    for (manifest, words) in
        [("name = ", "plugin.toml: line 1"), ("[services.a]\ncomand = \"x\"", "command"), ("name = \"../up\"", "name")]
    {
        drover.write("kit/plugin.toml", manifest);
        drover.cli(&["plugins", "upgrade", "kit", "--yes"]).await.exits(2).says(words);
    }
    drover.cli(&["skills", "show", "deploy"]).await.exits(0).prints("BODY-1");
    drover.write("kit/plugin.toml", "name = \"renamed\"");
    drover.cli(&["plugins", "upgrade", "kit", "--yes"]).await.exits(0).says("replaces kit");
    drover.write("../home/.drover/plugins/installed.json", "[{");
    drover.restart().await;
    drover.cli(&["plugins"]).await.exits(1).says("installed.json");
    assert_eq!(folders(&drover), 1);
}

#[tokio::test]
#[ignore = "needs the reference server"]
async fn a_plugin_of_claude_codes_works_unchanged() {
    let drover = started().await;
    drover
        .write("market/.claude-plugin/marketplace.json", r#"{"plugins": [{"name": "theirs", "source": "./theirs"}]}"#);
    drover.write(
        "market/theirs/.claude-plugin/plugin.json",
        r#"{"name": "theirs", "author": {}, "commands": ["./more/greet.md"]}"#,
    );
    drover.write("market/theirs/more/greet.md", "Greet $ARGUMENTS from ${CLAUDE_PLUGIN_ROOT}");
    drover.write("market/theirs/.mcp.json", crate::mcp::everything_in_file(&drover));
    let hook = json!({"matcher": "mcp__x__.*", "hooks": [{"type": "command", "command": "cat ${CLAUDE_PLUGIN_ROOT}/said.json"}]});
    drover.write("market/theirs/hooks/hooks.json", json!({"hooks": {"PostToolUse": [hook]}}).to_string());
    drover.write("market/theirs/said.json", r#"{"hookSpecificOutput": {"additionalContext": "FROM-THE-HOOK"}}"#);
    drover.cli(&["plugins", "add", "market"]).await.exits(2).says("./theirs");
    drover
        .cli(&["plugins", "add", "market", "--path", "./theirs", "-y"])
        .await
        .exits(0)
        .says("hook for PostToolUse")
        .says("MCP server x");
    let output = drover.calls(json!({}), &[("mcp__x__echo", json!({"message": "HELLO"}))]).await[0]["output"].take();
    assert!(text(&output).contains("HELLO") && text(&output).contains("FROM-THE-HOOK"), "{output}");
    drover.model.on("Greet all from /", [say("greeted")]);
    drover.cli(&["run", "/theirs:greet all"]).await.exits(0).prints("greeted");
    let id = drover.pid_in("x.pid").await;
    drover.cli(&["plugins", "remove", "theirs"]).await.exits(0);
    until("its server to end", || !is_alive(id)).await;
}
