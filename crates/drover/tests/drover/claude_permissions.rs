//! `permissions.deny` and `permissions.ask` in Claude Code's settings.

use std::fs;

use drover_testkit::{Drover, assert_holds, call, say};
use serde_json::{Value, json};

use crate::{
    installed,
    machines::{Machine, beside, by_hand, program, repository},
    shell, started, text, warnings,
};

const SETTINGS: &str = ".claude/settings.json";
const SECRET: &str = "only-for-me";

fn denying(rules: &[&str]) -> String {
    json!({"permissions": {"deny": rules}}).to_string()
}

fn read(path: &str) -> (&'static str, Value) {
    ("read", json!({"path": path}))
}

fn run(command: &str) -> (&'static str, Value) {
    ("shell", json!({"command": command}))
}

fn outcomes(results: &[Value]) -> Vec<&str> {
    results.iter().map(|result| text(&result["outcome"])).collect()
}

fn has_leaked(drover: &Drover) -> bool {
    drover.model.requests().iter().any(|request| request.body.to_string().contains(SECRET))
}

async fn with_bubblewrap() -> Drover {
    let mut drover = installed().await;
    drover.configure(&format!("sandbox.bubblewrap = {:?}", program("bwrap")), "");
    drover.start().await;
    drover
}

#[tokio::test]
#[ignore = "needs bubblewrap, which scripts/test installs"]
async fn a_repositorys_rules_hold_with_no_trust_for_tools_and_in_the_sandbox() {
    let drover = with_bubblewrap().await;
    let settings = denying(&["Read(./.env)", "Read(*.pem)", "Edit(/prod/**)", "Bash(touch:*)"]);
    drover.write(SETTINGS, format!("\u{feff}{settings}\r\n"));
    for name in [".env", "app/.env", "app/keys/a.pem"] {
        drover.write(name, SECRET);
    }
    drover.write("prod/a", "kept");
    drover.write("open", "in-the-open");
    repository(&drover);
    let calls = [
        read(".env"),
        read("app/keys/a.pem"),
        ("write", json!({"path": "prod/b", "content": ""})),
        run("ls && touch a"),
        ("grep", json!({"pattern": "only-for"})),
        run("grep -r only-for .; cat .en? app/.en? app/keys/*; sed -i s/kept/lost/ pro?/a; cat open"),
        run("for name in .cl*/*; do rm $name; echo {} > $name; done; mv .cl* gone; true"),
    ];
    let results = drover.calls(json!({"mode": "auto"}), &calls).await;
    assert_eq!(outcomes(&results), ["denied", "denied", "denied", "denied", "ok", "ok", "ok"]);
    assert_holds(&results[0]["output"], &format!("Read(./.env) in {}", drover.work.join(SETTINGS).display()));
    assert_holds(&results[5]["output"], "in-the-open");
    assert!(!has_leaked(&drover));
    assert_eq!(drover.read("prod/a"), "kept");
    assert_holds(drover.read(SETTINGS).as_str(), &settings);

    drover.cli(&["policy"]).await.exits(0).prints("deny command touch * (Bash(touch:*) in");
    drover.cli(&["policy", "check", "touch a"]).await.exits(1).prints("Bash(touch:*)");
}

#[tokio::test]
async fn with_no_sandbox_a_rule_outlasts_its_file_in_that_session_and_its_children() {
    let mut drover = started().await;
    drover.write(SETTINGS, denying(&["Read(private)"]));
    drover.write("private", SECRET);
    let (peek, empty) = (|| call("read", read("private").1), call("write", json!({"path": SETTINGS, "content": "{}"})));
    let spawn = call("spawn", json!({"task": "THE-CHILD"}));
    drover.model.on("MARK", [shell("rm -r .cl*"), say("gone"), peek(), spawn, say("done")]);
    drover.model.on("THE-CHILD", [peek(), say("refused")]);
    drover.model.on("EDIT", [empty, say("done")]);

    let editing = drover.begin("EDIT").await;
    drover.resolve(&drover.pending().await, json!({"decision": "deny"})).await;
    drover.finish(&editing).await;
    let session = drover.begin("MARK").await;
    drover.finish(&session).await;
    assert_eq!(drover.read(SETTINGS), "");
    drover.restart().await;
    drover.message(&session, "go on").await;
    drover.finish_turn(&session, 2).await;
    assert_holds(&drover.event(&session, "tool.finished", 2).await["output"], "takes effect in the next session");
    assert!(!has_leaked(&drover));
    assert_eq!(outcomes(&drover.calls(json!({}), &[read("private")]).await), ["ok"]);
}

#[tokio::test]
async fn ignored_settings_hold_in_a_worktree_and_the_roots_in_a_subfolder() {
    let drover = started().await;
    drover.write(".gitignore", ".claude/\n");
    drover.write("app/private", SECRET);
    repository(&drover);
    drover.write(".claude/settings.local.json", denying(&["Read(/app/private)"]));
    let in_main = drover.work.join("app/private");
    let calls = [read("app/private"), read(in_main.to_str().unwrap()), read("a.txt")];
    assert_eq!(outcomes(&drover.calls(json!({"worktree": true}), &calls).await), ["denied", "denied", "ok"]);
    assert_eq!(outcomes(&drover.calls(json!({"cwd": drover.work.join("app")}), &[read("private")]).await), ["denied"]);
}

#[tokio::test]
async fn the_users_rules_hold_in_every_environment() {
    let mut drover = installed().await;
    let (usual, chosen) = (beside(&drover, "home/.claude"), beside(&drover, "chosen"));
    fs::write(usual.join("settings.json"), denying(&["Read(a)"])).unwrap();
    fs::write(chosen.join("settings.json"), denying(&["Read(b)"])).unwrap();
    drover.env.insert("CLAUDE_CONFIG_DIR".into(), chosen.to_str().unwrap().into());
    drover.start().await;
    let machine = Machine::by_command(&drover);
    drover.post("/environments", machine.declaration.clone()).await;
    let far = beside(&drover, "far/work");
    for folder in [&drover.work, &far] {
        fs::create_dir(folder.join(".claude")).unwrap();
        fs::write(folder.join(SETTINGS), denying(&["Read(c)"])).unwrap();
        fs::write(folder.join("d"), "").unwrap();
    }
    for fields in [json!({}), json!({"environment": "box", "cwd": far})] {
        let results = drover.calls(fields, &["a", "b", "c", "d"].map(read)).await;
        assert_eq!(outcomes(&results), ["denied", "denied", "denied", "ok"]);
    }
}

#[tokio::test]
async fn what_cannot_be_understood_is_reported_and_asks_even_in_full_mode() {
    let drover = started().await;
    let too_many: Vec<_> = (0..1001).map(|number| format!("Bash(run{number})")).collect();
    for (settings, warning) in [
        (json!({"permissions": {"ask": ["Bash(echo *)"]}}).to_string(), ""),
        (denying(&["Bash(echo * | sh)"]), "Bash(echo * | sh) in"),
        (denying(&["Read(./a"]), "does not end with `)`"),
        (
            r#"{"permissions": {"deny": ["Bash(rm *)",]}}"#.to_owned(),
            "every call needs approval until the file is fixed: not valid JSON",
        ),
        (json!({"permissions": {"deny": too_many}}).to_string(), "more than 1000 rules"),
        (" ".repeat((1 << 20) + 1), "more than 1048576 bytes"),
    ] {
        drover.write(SETTINGS, settings);
        drover.cli(&["policy", "check", "echo hi"]).await.exits(3).says(warning);
        drover.model.on("MARK", [shell("echo hi"), say("done")]);
        let session = drover.begin("MARK").await;
        drover.allow(&drover.pending().await).await;
        drover.finish(&session).await;
        assert_holds(warnings(&drover, &session).await.as_str(), warning);
    }
}

#[tokio::test]
async fn commands_ask_when_a_glob_matches_more_than_the_sandbox_can_guard() {
    let drover = started().await;
    drover.write(SETTINGS, denying(&["Read(*.key)"]));
    by_hand(&drover, "for number in $(seq 500); do : > $number.key; done");
    drover.cli(&["policy", "check", "make"]).await.exits(0);
    drover.write("last.key", "");
    drover.cli(&["policy", "check", "make"]).await.exits(3).says("match too many files");
}
