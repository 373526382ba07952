//! `permissions.allow` in Claude Code's settings, the trust that it takes, and the inventory of those files.

use std::{fs, os::unix::fs::symlink};

use drover_testkit::{Drover, assert_holds, call, say};
use serde_json::{Value, json};

use crate::{
    installed,
    machines::{Machine, beside, by_hand, repository},
    shell, started, text, warnings,
};

const LOCAL: &str = ".claude/settings.local.json";
const USERS: &str = "../home/.claude/settings.json";

fn allowing(rules: &[&str]) -> String {
    json!({"permissions": {"allow": rules}}).to_string()
}

/// The verdict on each command in `ask` mode, in the folder that `place` names.
async fn verdicts<const N: usize>(drover: &Drover, place: Value, commands: [&str; N]) -> Vec<String> {
    let mut verdicts = Vec::new();
    for command in commands {
        let mut check = json!({"command": command, "mode": "ask", "cwd": drover.work});
        check.as_object_mut().expect("an object").extend(place.as_object().cloned().unwrap_or_default());
        verdicts.push(text(&drover.post("/policy/check", check).await["verdict"]).to_owned());
    }
    verdicts
}

#[tokio::test]
async fn each_rule_counts_while_it_is_trusted_and_in_its_file_and_takes_no_other_trust_away() {
    let drover = started().await;
    let check = async || verdicts(&drover, json!({}), ["own", "one", "two"]).await;
    drover.write(".drover/config.toml", "rules = ['allow command own']");
    drover.cli(&["policy", "trust", "--yes"]).await.exits(0);
    let before = drover.get("/policy").await["trusted"][0].take();

    drover.write(LOCAL, allowing(&["Bash(one:*)", "Bash(login --token SECRET-1)"]));
    assert_eq!(check().await, ["allow", "ask", "ask"]);
    drover.model.otherwise(say("done"));
    let session = drover.begin_with("hi", json!({"mode": "ask"})).await;
    drover.finish(&session).await;
    let said = warnings(&drover, &session).await;
    assert!(said.contains("2 of the allow rules in") && !said.contains("roles and workflows are not used"), "{said}");
    drover.cli(&["policy", "trust"]).await.prints("new Bash(one:*)  ->  allow command one *");
    assert_eq!(check().await, ["allow", "ask", "ask"]);

    drover.cli(&["policy", "trust", "--yes"]).await.exits(0);
    let policy = drover.get("/policy").await;
    assert_eq!(policy["trusted"][0]["hash"], before["hash"]);
    assert!(!format!("{policy}{said}").contains("SECRET-1"));
    let source = format!("Bash(one:*) in {}", drover.work.join(LOCAL).display());
    drover.cli(&["policy"]).await.exits(0).prints(&source);
    drover.cli(&["policy", "check", "--mode", "ask", "one"]).await.exits(0).prints(&source);
    drover.cli(&["policy", "check", "--mode", "read-only", "one"]).await.exits(1);

    // Claude Code's file may grow far beyond the limit of the project's other files.
    drover.write(LOCAL, allowing(&["Bash(one:*)", "Bash(two)"]) + &" ".repeat(300 << 10));
    assert_eq!(check().await, ["allow", "allow", "ask"]);
    drover.write(".drover/config.toml", "rules = ['allow command own'] # changed");
    assert_eq!(check().await, ["ask", "allow", "ask"]);
    drover.write(LOCAL, allowing(&["Bash(two)"]));
    assert_eq!(check().await, ["ask", "ask", "ask"]);
}

#[tokio::test]
async fn an_agent_gains_nothing_by_writing_a_settings_file() {
    let mut drover = installed().await;
    drover.env.insert("CLAUDE_CONFIG_DIR".into(), beside(&drover, "chosen").to_string_lossy().into());
    drover.write("dotfiles/settings.json", "{}");
    symlink(drover.work.join("dotfiles/settings.json"), drover.work.join("../chosen/settings.json")).unwrap();
    drover.write(USERS, allowing(&["Bash(superseded)"]));
    drover.write(LOCAL, allowing(&["Bash(removed)"]));
    drover.start().await;
    drover.cli(&["policy", "trust", "--yes"]).await.exits(0);
    fs::remove_file(drover.work.join(LOCAL)).unwrap();

    drover.write("wanted", allowing(&["Bash(removed)", "Bash(added)"]));
    let copies = [LOCAL, ".claude/settings.json", "dotfiles/settings.json"].map(|path| format!("cp wanted {path}"));
    let write = call("write", json!({"path": LOCAL, "content": drover.read("wanted")}));
    drover.model.on("MARK", [shell(&copies.join("; ")), write, say("done")]);
    let session = drover.begin_with("MARK", json!({"mode": "auto"})).await;
    drover.resolve(&drover.pending().await, json!({"decision": "deny"})).await;
    drover.finish(&session).await;
    assert_eq!(drover.read(".claude/settings.json"), drover.read("wanted"));
    assert_eq!(verdicts(&drover, json!({}), ["removed", "added", "superseded"]).await, ["ask"; 3]);

    drover.write("dotfiles/settings.json", allowing(&["Bash(added)"]));
    assert_eq!(verdicts(&drover, json!({}), ["added"]).await, ["allow"]);
}

#[tokio::test]
async fn ignored_local_settings_keep_a_repository_trusted_in_every_kind_of_worktree() {
    let drover = started().await;
    drover.write(".gitignore", "settings.local.json\n");
    drover.write(".claude/commands/hello.md", "HELLO");
    drover.write("app/a", "");
    repository(&drover);
    let hooks = json!({"Stop": [{"hooks": [{"type": "command", "command": "true"}]}]});
    drover.write(
        LOCAL,
        json!({"hooks": hooks, "permissions": {"allow": ["Bash(touch:*)", "Edit(/src/**)"]}}).to_string(),
    );
    drover.cli(&["policy", "trust", "--yes"]).await.exits(0);
    by_hand(&drover, "git worktree add -q ../linked");

    let linked = drover.work.with_file_name("linked");
    let write = call("write", json!({"path": "src/a", "content": "text"}));
    for place in [&["--worktree"][..], &["--worktree", "-C", "../linked/app"], &["-C", "../linked"]] {
        drover.model.on("HELLO", [shell("touch made"), write.clone(), say("done")]);
        drover.cli(&[&["run", "--mode", "ask", "/hello"], place].concat()).await.exits(0);
        let session = drover.get("/sessions").await["items"][0].take();
        let results = drover.events(text(&session["id"]), "tool.finished").await;
        assert_eq!(Vec::from_iter(results.iter().map(|result| text(&result["outcome"]))), ["ok", "ok"], "{place:?}");
        assert_eq!(warnings(&drover, text(&session["id"])).await, "", "{place:?}");
    }
    assert_eq!(drover.get(&format!("/project?cwd={}", linked.display())).await["trusted"], true);
}

#[tokio::test]
async fn on_another_machine_the_users_rules_count_and_its_repositorys_take_trust() {
    let drover = started().await;
    drover.write(USERS, allowing(&["Bash(users)"]));
    let machine = Machine::by_command(&drover);
    drover.post("/environments", machine.declaration.clone()).await;
    let far = beside(&drover, "far/work");
    drover.write(&format!("../far/work/{LOCAL}"), allowing(&["Bash(far)"]));
    let check = async || verdicts(&drover, json!({"environment": "box", "cwd": far}), ["users", "far"]).await;
    assert_eq!(check().await, ["allow", "ask"]);
    drover.cli(&["policy", "trust", "--yes", "--env", "box", "-C", far.to_str().unwrap()]).await.exits(0);
    assert_eq!(check().await, ["allow", "allow"]);
}

#[tokio::test]
async fn the_inventory_has_each_rule_and_each_setting_that_is_not_followed() {
    let drover = started().await;
    let permissions = json!({
        "allow": ["Bash(make)", "Bash(git * main)", "Write(src/**)", "Skill(deploy)"],
        "deny": ["Read(.env)", "Skill(drop)"],
        "defaultMode": "plan",
    });
    drover.write(
        USERS,
        json!({"permissions": permissions, "apiKeyHelper": "echo SECRET-1", "theme": "dark"}).to_string(),
    );
    drover.write(LOCAL, json!({"permissions": {"allow": ["WebFetch"]}, "outputStyle": "Learning"}).to_string());
    drover.write("../home/.codex/config.toml", "model = 'm'\n[tui]\nanimations = false");
    drover.write("../home/.codex/rules/default.rules", "prefix_rule(pattern=['rm'], decision='forbidden')");
    drover.write(".codex/config.toml", "sandbox_mode = 'read-only'");
    drover.write(".drover/config.toml", "rules = ['deny command rm']");

    let inventory = drover.get(&format!("/inventory?cwd={}", drover.work.display())).await;
    let items = inventory["items"].as_array().expect("a list");
    let items: Vec<_> = items.iter().filter(|item| ["permission", "setting"].contains(&text(&item["kind"]))).collect();
    let expected = [
        ("deny command rm", false, "drover policy trust"),
        ("deny Read(.env)", true, ""),
        ("deny Skill(drop)", false, "Used instead: `ask tool skill`"),
        ("allow Bash(make)", true, ""),
        ("allow Bash(git * main)", true, "narrowed"),
        ("allow Write(src/**)", false, "write it as Edit(path)"),
        ("allow Skill(deploy)", true, "does not ask"),
        ("allow WebFetch", false, "drover policy trust"),
        ("default.rules", false, "drover policy deny"),
        ("permissions.defaultMode", false, "--mode"),
        ("apiKeyHelper", false, "api_key_command"),
        ("outputStyle", false, "AGENTS.md"),
        ("model", false, "--agent codex"),
        ("sandbox_mode", false, "--mode"),
    ];
    assert_eq!(Vec::from_iter(items.iter().map(|item| text(&item["name"]))), expected.map(|(name, ..)| name));
    for (item, (_, in_use, words)) in items.iter().zip(expected) {
        assert_eq!(item["in_use"], in_use, "{item}");
        assert_holds(item.to_string().as_str(), words);
    }
    assert!(!inventory.to_string().contains("SECRET-1"));
}
