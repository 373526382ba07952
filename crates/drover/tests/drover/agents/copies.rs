//! Under its own login an agent has the user's set-up too, and must not use what Drover has taken over.

use drover_testkit::{Drover, say};
use serde_json::{Value, json};

use super::{
    Agent::{Claude, Codex},
    declared,
    logins::{CLAUDE_SETTINGS, CODEX_SETTINGS, Login, install_claudes_plugin, set},
    started,
};
use crate::{machines::program, mcp_folders::PROBE};

/// A server that adds a line to the working folder's file `name` each time it starts.
fn counted(drover: &Drover, name: &str) -> Value {
    let script = drover.work.with_file_name("home").join(format!("{name}.py"));
    let count = format!("with open({:?}, 'a') as file: file.write('started\\n')", drover.work.join(name));
    std::fs::write(&script, format!("{count}\n{PROBE}")).expect("a script");
    json!({"command": program("python3"), "args": [script]})
}

fn starts(drover: &Drover, name: &str) -> usize {
    drover.read(name).lines().count()
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn claude_has_an_imported_server_and_a_plugins_server_once_and_keeps_its_others() {
    let drover = started().await;
    let fields = Claude.sign_in(&drover, Login::Own, "auto");
    drover.write("../market/kit/.mcp.json", json!({"bundled": counted(&drover, "bundled")}).to_string());
    install_claudes_plugin(&drover);
    let users = "../home/.claude.json";
    set(&drover, users, "mcpServers", json!({"imported": counted(&drover, "imported")}));
    drover.cli(&["mcp", "import"]).await.exits(0);
    drover.cli(&["plugins", "add", "../market/kit", "--yes"]).await.exits(0);
    let later = json!({"imported": counted(&drover, "imported"), "later": counted(&drover, "later")});
    set(&drover, users, "mcpServers", later);

    drover.model.on("MARK", [say("done")]);
    drover.finish(&drover.begin_with("MARK", fields).await).await;
    let tools = drover.model.last("MARK").tools;
    for name in ["imported", "bundled", "later"] {
        let offered = tools.iter().filter(|tool| tool.ends_with(&format!("{name}__look"))).count();
        assert_eq!([offered, starts(&drover, name)], [1, 1], "{name}: {tools:?}");
    }
}

#[tokio::test]
#[ignore = "needs Codex, which scripts/test installs"]
async fn codex_has_an_imported_server_once_and_keeps_its_others() {
    let drover = started().await;
    let fields = Codex.sign_in(&drover, Login::Own, "auto");
    let add = |name: &str| {
        let server = counted(&drover, name);
        let table = format!(
            "[mcp_servers.{name}]\ncommand = {}\nargs = {}\nrequired = true\n",
            server["command"], server["args"]
        );
        drover.write(CODEX_SETTINGS, drover.read(CODEX_SETTINGS) + &table);
    };
    add("imported");
    drover.cli(&["mcp", "import"]).await.exits(0);
    add("later");
    drover.model.on("MARK", [say("done")]);
    drover.finish(&drover.begin_with("MARK", fields).await).await;
    assert_eq!([starts(&drover, "imported"), starts(&drover, "later")], [1, 1]);
    assert!(drover.model.last("MARK").body["tools"].to_string().contains("imported__look"));
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn no_hook_runs_twice_if_claude_has_a_folder_of_its_own() {
    let mut drover = declared("").await;
    let folder = drover.work.with_file_name("home").join("second/.claude");
    let settings = std::fs::read_to_string(drover.home.join("config.toml")).expect("the settings");
    drover.write_settings(
        settings.replace("[agents.claude]", &format!("[agents.claude]\nenv.CLAUDE_CONFIG_DIR = {folder:?}")),
    );
    drover.start().await;
    let fields = Claude.sign_in(&drover, Login::Own, "auto");
    let hooks = |names: [&str; 2]| {
        let counters = names.map(|name| json!({"type": "command", "command": format!("echo >> {name}")}));
        json!({"UserPromptSubmit": [{"hooks": counters}]})
    };
    let agents = "../home/second/.claude/settings.json";
    drover.write(agents, drover.read(CLAUDE_SETTINGS));
    set(&drover, agents, "hooks", hooks(["both", "agents"]));
    drover.write(CLAUDE_SETTINGS, json!({"hooks": hooks(["both", "usual"])}).to_string());
    drover.model.on("MARK", [say("done")]);
    assert_eq!(drover.finish(&drover.begin_with("MARK", fields).await).await, "done");
    assert_eq!(["both", "agents", "usual"].map(|name| starts(&drover, name)), [1, 1, 1]);
}
