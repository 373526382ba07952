//! Which MCP servers a session has, and where their programs work.

use drover_testkit::{call, say};
use serde_json::{Value, json};

use super::{Scene, Side, on_both};
use crate::{machines::program, mcp_folders::install_probe};

/// Runs a turn that calls `look` of each server. Gives what they have seen, with the repository's path as `REPO`.
async fn look(scene: &mut Scene, servers: &[&str]) -> Vec<Value> {
    let tools: Vec<_> = servers.iter().map(|name| format!("mcp__{name}__look")).collect();
    match scene.side {
        Side::Claude => scene.arguments.push(format!("--allowedTools={}", tools.join(","))),
        Side::Drover => {
            scene.drover.start().await;
            scene.drover.cli(&["mcp", "import"]).await.exits(0);
        }
    }
    scene.drover.model.on("GO", tools.iter().map(|tool| call(tool, json!({}))).chain([say("done")]));
    scene.run("GO").await.exits(0);
    let repository = scene.drover.work.display().to_string();
    let last = scene.steps().pop().expect("a step");
    let results = last.history.iter().filter_map(|entry| entry.text.lines().find(|line| line.starts_with("{\"cwd\"")));
    results.map(|line| serde_json::from_str(&line.replace(&repository, "REPO")).expect("JSON")).collect()
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn a_subfolder_has_the_same_servers_and_they_work_there() {
    let both = on_both(async |scene| {
        let probe = install_probe(&scene.drover);
        let server = |word: &str| json!({"command": program("python3"), "args": [probe, word]});
        let file = |names: &[&str], word: &str| {
            json!({"mcpServers": names.iter().map(|name| (*name, server(word))).collect::<Value>()})
        };
        let mut users = file(&["user", "over-user", "paused"], "user");
        users["mcpServers"]["module"] = json!({"command": program("python3"), "args": ["-m", "probe"]});
        let mut local = file(&["local"], "local");
        local["disabledMcpServers"] = json!(["paused"]);
        users["projects"] = json!({scene.drover.work.to_string_lossy(): local, "/": file(&["elsewhere"], "local")});
        scene.write(&[
            ("~/.claude.json", &users.to_string()),
            ("~/.claude/settings.json", r#"{"enabledMcpjsonServers": ["top", "off"], "disabledMcpjsonServers": ["off"]}"#),
            ("../.mcp.json", &file(&["above"], "above").to_string()),
            (".mcp.json", &file(&["top", "same", "off", "local", "over-user"], "top").to_string()),
            ("sub/.mcp.json", &file(&["same"], "sub").to_string()),
            ("beside/.mcp.json", &file(&["beside"], "beside").to_string()),
            ("sub/deep/probe.py", crate::mcp_folders::PROBE),
        ]);
        scene.folder = "sub/deep";
        let seen = look(scene, &["user", "over-user", "local", "above", "top", "same", "module"]).await;
        let offered = scene.steps().pop().expect("a step").tools;
        let mut servers: Vec<_> =
            offered.iter().filter_map(|tool| Some(tool.strip_prefix("mcp__")?.strip_suffix("__look")?.to_owned())).collect();
        servers.sort();
        (servers, seen)
    })
    .await;
    both.map(|(servers, _)| servers.clone()).agree_on(["above", "local", "module", "over-user", "same", "top", "user"]);
    let declarations = both.map(|(_, seen)| seen[..6].iter().map(|seen| seen["args"][0].clone()).collect::<Value>());
    declarations.agree_on(json!(["user", "top", "local", "above", "top", "sub"]));
    for index in 0..7 {
        let folders = both.map(|(_, seen)| json!([seen[index]["cwd"], seen[index]["project"], seen[index]["roots"]]));
        folders.agree_on(json!(["REPO/sub/deep", "REPO/sub/deep", ["file://REPO/sub/deep"]]));
    }
    let runs_folders_code = both.map(|(_, seen)| seen[6]["code"] == "REPO/sub/deep/probe.py");
    runs_folders_code.differ("The code of an MCP server's program", true, false);
}
