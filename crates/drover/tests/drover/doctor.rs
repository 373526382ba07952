//! `drover doctor` in a project, and a turn's warnings there: nothing of a set-up is left out in silence.

use std::collections::BTreeMap;

use drover_testkit::{Drover, assert_holds, say};
use serde_json::{Value, json};

use crate::{machines::repository, shell, started, text, warnings};

/// A repository and a home with something of each kind.
async fn furnished() -> Drover {
    let drover = started().await;
    let settings = json!({
        "outputStyle": "Explanatory",
        "permissions": {"allow": ["Bash(make *)"], "deny": ["Read(./.env)"]},
        "enabledPlugins": {"helper@shop": true},
        "hooks": {
            "SessionStart": [{"hooks": [{"type": "command", "command": "echo hello"}]}],
            "TeammateIdle": [{"hooks": [{"type": "command", "command": "true"}]}],
        },
    });
    for (path, content) in [
        ("../home/.claude/CLAUDE.md", "Be brief."),
        ("../home/.claude.json", r#"{"mcpServers": {"mine": {"command": "true"}}}"#),
        ("CLAUDE.md", "See @missing.md"),
        ("src/AGENTS.md", "Use tabs."),
        (".gitignore", "*.local.md\nnode_modules\n"),
        ("src/CLAUDE.local.md", "Use my database."),
        ("node_modules/left-pad/CLAUDE.md", "Pad on the left."),
        (".claude/skills/flat.md", "Not in a folder."),
        (".claude/skills/README.md", "Our skills."),
        (".claude/skills/misnamed/misnamed.md", "Not named as a skill is."),
        (".claude/skills/ship/notes/ports.md", "A part of a skill."),
        (".claude/rules/tests.md", "---\npaths: [\"tests/**\"]\n---\nNo sleeps."),
        (".claude/settings.json", &settings.to_string()),
        (".claude/skills/ship/SKILL.md", "---\ndescription: Ships\n---\nShip it."),
        (".claude/commands/greet.md", "Say hello."),
        (".claude/agents/critic.md", "---\nname: critic\ndescription: Finds fault\n---\nBe strict."),
        (".mcp.json", r#"{"mcpServers": {"broken": {"command": "false"}}}"#),
    ] {
        drover.write(path, content);
    }
    repository(&drover);
    drover
}

/// Whether each item is in use, by its kind and name. One that is not must say why, and what to do.
async fn in_use(drover: &Drover) -> BTreeMap<String, bool> {
    let printed = drover.cli(&["doctor", "--json"]).await.exits(0).stdout;
    let findings: Vec<Value> = serde_json::from_str(&printed).expect("a list");
    let mut found = BTreeMap::new();
    for finding in findings.iter().filter(|finding| finding["item"].is_object()) {
        let item = &finding["item"];
        let is_explained = item["reason"].is_string() && item["remedy"].is_string() && finding["level"] == "warning";
        assert!(item["in_use"] == true || is_explained, "{finding}");
        found.insert(format!("{} {}", text(&item["kind"]), text(&item["name"])), item["in_use"] == true);
    }
    found
}

#[tokio::test]
async fn it_lists_each_part_and_says_what_to_do_about_those_left_out() {
    let drover = furnished().await;
    let untrusted = in_use(&drover).await;
    let printed = drover.cli(&["doctor"]).await.prints("ok      instructions ~/.claude/CLAUDE.md\n");
    let printed = printed.prints("warning command      /greet (.claude/commands/greet.md)\n");
    printed.prints("In use: 7 of 19. For 5 of the rest, run `drover policy trust`.");
    drover.cli(&["policy", "trust", "--yes"]).await.exits(0);
    let trusted = in_use(&drover).await;

    // Each item, and whether it is in use before the project is trusted and after.
    let expected = [
        ("instructions ~/.claude/CLAUDE.md", true, true),
        ("instructions CLAUDE.md", true, true),
        ("instructions missing.md", false, false),
        ("instructions src/AGENTS.md", true, true),
        ("instructions src/CLAUDE.local.md", true, true),
        ("rule .claude/rules/tests.md", true, true),
        ("permission deny Read(./.env)", true, true),
        ("permission allow Bash(make *)", false, true),
        ("hook SessionStart: echo hello", false, true),
        ("hook TeammateIdle: true", false, false),
        ("skill ship", true, true),
        ("skill flat", false, false),
        ("skill misnamed", false, false),
        ("command /greet", false, true),
        ("role critic", false, true),
        ("server broken", false, false),
        ("server mine", false, false),
        ("plugin helper@shop", false, false),
        ("setting outputStyle", false, false),
    ];
    assert_eq!(untrusted, expected.iter().map(|(item, before, _)| ((*item).to_owned(), *before)).collect());
    assert_eq!(trusted, expected.iter().map(|(item, _, after)| ((*item).to_owned(), *after)).collect());

    drover.cli(&["run", "/helper:tidy now"]).await.exits(2).says("run `drover plugins add helper@");
    let refused = drover.attempt("GET", "/inventory", json!({})).await;
    assert_holds(&refused.json["detail"], "name a folder");
}

#[tokio::test]
async fn a_turn_warns_once_of_what_it_has_left_out() {
    let drover = furnished().await;
    drover.cli(&["policy", "trust", "--yes"]).await.exits(0);
    drover.model.on("MARK", [shell("true"), shell("echo again"), say("done")]);
    let session = drover.begin_with("MARK", json!({"mode": null})).await;
    drover.finish(&session).await;
    let warnings = warnings(&drover, &session).await;
    for left_out in ["missing.md", "TeammateIdle", "broken", "helper@shop"] {
        assert_eq!(warnings.lines().filter(|line| line.contains(left_out)).count(), 1, "{left_out} in:\n{warnings}");
    }
}
