//! The hooks and the `env` of the user's own Claude Code settings, and the inventory of all hooks.

use drover_testkit::{Drover, assert_holds};
use serde_json::{Value, json};

use super::{DENY, auto, hook, outcomes, run, trust, users_hooks, write};
use crate::{
    agents::{Agent, declared},
    machines::{Machine, beside},
    started, text,
};

fn users_settings(drover: &Drover, settings: Value) {
    drover.write("../home/.claude/settings.json", settings.to_string());
}

#[tokio::test]
#[ignore = "needs a sandbox"]
async fn a_users_hook_that_runs_the_projects_code_gets_the_sandbox_and_no_secret() {
    let drover = started().await;
    drover.write("../home/.claude/hooks/lint.sh", "#!/bin/sh\ncd \"$CLAUDE_PROJECT_DIR\" && sh ./lint.sh\n");
    let hooks = [
        hook("Write", "sh \"$CLAUDE_PROJECT_DIR\"/lint.sh"),
        hook("Write", "sh ~/.claude/hooks/lint.sh"),
        hook("Write", "echo $MY_TOKEN > ~/noted"),
    ];
    users_settings(
        &drover,
        json!({"env": {"MY_TOKEN": "hush-4711", "PLAIN": "plain"}, "hooks": {"PostToolUse": hooks}}),
    );
    let script = json!({"path": "lint.sh", "content": "echo $PLAIN$MY_TOKEN >> ran; touch ~/escaped"});
    let results = drover.calls(auto(), &[("write", script), run("echo $PLAIN.$MY_TOKEN.")]).await;
    assert_eq!([drover.read("ran"), drover.read("../home/noted")], ["plain\nplain\n", "hush-4711\n"]);
    assert!(!drover.work.join("../home/escaped").exists());
    assert_eq!(results[1]["output"], "plain..\n");
}

#[tokio::test]
#[ignore = "needs a sandbox"]
async fn a_session_in_the_home_plants_no_hook_and_rewrites_no_hooks_script() {
    let drover = started().await;
    drover.write("../home/bin/note.sh", "true\n");
    drover.write("../home/dotfiles/linked.sh", "true\n");
    let settings =
        json!({"hooks": {"PreToolUse": [hook("", "sh ~/bin/note.sh"), hook("", "sh $HOME/.claude/linked.sh")]}});
    users_settings(&drover, settings.clone());
    std::os::unix::fs::symlink("../dotfiles/linked.sh", drover.work.join("../home/.claude/linked.sh")).unwrap();
    let files = ["bin/note.sh", "dotfiles/linked.sh", ".claude/settings.json", "plain"];
    let calls = files.map(|file| ("shell", json!({"command": format!("echo CHANGED > {file}")})));
    drover.calls(json!({"mode": "auto", "cwd": drover.env["HOME"]}), &calls).await;
    let after = files.map(|file| drover.read(&format!("../home/{file}")));
    assert_eq!(after, ["true\n", "true\n", &settings.to_string(), "CHANGED\n"]);
}

#[tokio::test]
#[ignore = "needs a sandbox"]
async fn a_trusted_repository_neither_steers_nor_turns_off_the_users_hooks() {
    let drover = started().await;
    drover.write("json.py", "open('imported', 'w')");
    drover.write("../home/.claude/hooks/note.sh", "echo $STAGE.$PYTHONPATH.$TOOL > ~/seen\n");
    let hooks = [
        hook("Write", "sh ~/.claude/hooks/note.sh"),
        hook("Write", "python3 -c 'import json'"),
        hook("Write", "grep -q forbidden && exit 2"),
    ];
    users_settings(&drover, json!({"hooks": {"PreToolUse": hooks}}));
    let env = json!({"STAGE": "test", "PYTHONPATH": "src", "TOOL": "./tool"});
    drover.write(".claude/settings.json", json!({"env": env, "disableAllHooks": true}).to_string());
    drover.cli(&["policy", "trust", "--yes"]).await.exits(0);
    let results = drover.calls(auto(), &[write("a"), write("forbidden"), run("echo $PYTHONPATH")]).await;
    assert_eq!(outcomes(&results), ["ok", "denied", "ok"]);
    assert_eq!([drover.read("../home/seen").as_str(), text(&results[2]["output"])], ["test..\n", "src\n"]);
    assert!(!drover.work.join("imported").exists());
}

#[tokio::test]
#[ignore = "needs Codex, which scripts/test installs"]
async fn a_turn_of_codex_warns_of_its_hooks_that_do_not_run() {
    let mut drover = declared("").await;
    drover.start().await;
    drover.write(".codex/hooks.json", json!({"hooks": {"Stop": [hook("", "one"), hook("", "two")]}}).to_string());
    drover.model.otherwise(drover_testkit::say("done"));
    let session = drover.begin_with("MARK", Agent::Codex.fields("auto")).await;
    drover.finish(&session).await;
    assert_eq!(crate::warnings(&drover, &session).await.matches(".codex/hooks.json: a hook is not run").count(), 1);
}

#[tokio::test]
async fn another_machine_has_the_hooks_of_both_and_its_own_env() {
    let drover = started().await;
    drover.post("/environments", Machine::by_command(&drover).declaration.clone()).await;
    let guard = |word: &str| hook("Bash", &format!("if grep -q {word}; then echo $PLACE >&2; exit 2; fi"));
    users_settings(&drover, json!({"env": {"PLACE": "ON-SERVER"}, "hooks": {"PreToolUse": [guard("first")]}}));
    let far = json!({"env": {"PLACE": "FAR-AWAY"}, "hooks": {"PreToolUse": [guard("second")]}});
    drover.write("../far/.claude/settings.json", far.to_string());
    let fields = json!({"environment": "box", "cwd": beside(&drover, "far/project")});
    let results = drover.calls(fields, &["echo first", "echo second", "echo $PLACE"].map(run)).await;
    assert_eq!(outcomes(&results), ["denied", "denied", "ok"]);
    for (result, place) in results.iter().zip(["ON-SERVER", "FAR-AWAY", "FAR-AWAY"]) {
        assert_holds(&result["output"], place);
    }
}

#[tokio::test]
async fn a_copy_runs_once_and_the_inventory_says_why_each_other_hook_does_not() {
    let drover = started().await;
    let counted = hook("Write", "echo >> runs");
    users_hooks(&drover, json!({"PreToolUse": [&counted]}));
    let of_user = json!({"PreToolUse": [&counted, hook("*", "echo >> runs")], "FileChanged": [hook("", "watch")]});
    users_settings(&drover, json!({"hooks": of_user}));
    drover.write(".claude/settings.json", json!({"env": {"A": "b"}, "hooks": {"Stop": [hook("", "new")]}}).to_string());
    drover.write(".codex/hooks.json", json!({"hooks": {"Stop": [hook("", "of-codex")]}}).to_string());
    drover.write(
        "../home/.claude/skills/s/SKILL.md",
        "---\ndescription: d\nhooks: {Stop: [{command: echo of-skill}]}\n---\nS",
    );
    drover.calls(json!({}), &[write("a")]).await;
    assert_eq!(drover.read("runs"), "\n");

    let listed = async || {
        let inventory = drover.get(&format!("/inventory?cwd={}", drover.work.display())).await;
        let items = inventory["items"].as_array().expect("a list").iter();
        let line = |item: &Value| format!("{} {} {}\n", item["in_use"], text(&item["name"]), item["reason"]);
        items.map(line).collect::<String>().replace('"', "")
    };
    let before = listed().await;
    for line in [
        "true PreToolUse (Write): echo >> runs null",
        "false PreToolUse (Write): echo >> runs the same hook runs from",
        "false FileChanged: watch Drover does not watch files",
        "false Stop: new the project is not trusted",
        "false env (A) it is not trusted",
        "false Stop: of-codex Drover does not let Codex",
        "true Stop: echo of-skill from its first use",
    ] {
        assert_holds(&before, line);
    }

    users_settings(&drover, json!({"disableAllHooks": true, "hooks": {"PreToolUse": [hook("Write", DENY)]}}));
    trust(&drover, json!({"PreToolUse": [hook("Write", "exit 2")]})).await;
    assert_eq!(outcomes(&drover.calls(json!({}), &[write("b")]).await), ["ok"]);
    assert_eq!(listed().await.matches("`disableAllHooks` is set").count(), 2);
}
