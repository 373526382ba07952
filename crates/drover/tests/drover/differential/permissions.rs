//! The rules that allow: which calls run unasked in a mode in which everything else asks.

use drover_testkit::say;
use serde_json::json;

use super::{Both, on_both};

/// Those of the `seen` names that are among `names`.
fn among<'a>(seen: &Both<Vec<&'a str>>, names: &[&str]) -> Both<Vec<&'a str>> {
    seen.map(|seen| seen.iter().copied().filter(|name| names.contains(name)).collect())
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn the_same_commands_run_unasked() {
    const SAME: [&str; 12] = [
        "exact",
        "extra",
        "prefix",
        "prefixed",
        "glued-on",
        "users",
        "local",
        "chained",
        "redirected",
        "asked",
        "lower",
        "found",
    ];
    let made = on_both(async |scene| {
        scene.asks = true;
        let allow = [
            "Bash(./mk exact)",
            "Bash(./mk prefix:*)",
            "Bash(./mk glued*)",
            "Bash(./mk asked)",
            "bash(./mk lower)",
            "Bash(find *)",
            "Bash(./mk * end)",
        ];
        let allowing = |rule: &str| json!({"permissions": {"allow": [rule]}}).to_string();
        scene.write(&[
            ("mk", "#!/bin/sh\ntouch \"$@\"\n"),
            (
                ".claude/settings.json",
                &json!({"permissions": {"allow": allow, "ask": ["Bash(./mk asked)"]}}).to_string(),
            ),
            (".claude/settings.local.json", &allowing("Bash(./mk local)")),
            ("~/.claude/settings.json", &allowing("Bash(./mk users)")),
        ]);
        // Claude Code takes a repository's shared rules only once its folder is trusted.
        let trusted = json!({"projects": {scene.drover.work.to_string_lossy(): {"hasTrustDialogAccepted": true}}});
        scene.write(&[("~/.claude.json", &trusted.to_string())]);
        let commands = [
            "./mk exact",
            "./mk exact extra",
            "./mk prefix more",
            "./mk prefixed",
            "./mk glued-on more",
            "./mk users",
            "./mk local",
            "./mk exact && ./mk chained",
            "./mk exact > redirected",
            "./mk asked",
            "./mk lower",
            r"find mk -exec ./mk found \;",
            "./mk one end",
            "./mk two words end",
        ];
        scene.drover.model.on("GO", commands.iter().map(|command| scene.bash(command)).chain([say("done")]));
        scene.run("GO").await.exits(0);
        scene.existing(&[&SAME[..], &["one", "two"]].concat())
    })
    .await;
    among(&made, &SAME).agree_on(["exact", "prefix", "glued-on", "users", "local"]);
    among(&made, &["one", "two"]).differ(
        "A rule that allows, with no exact equivalent",
        vec!["one", "two"],
        vec!["one"],
    );
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn the_same_files_are_read_and_written_unasked() {
    const SAME: [&str; 10] = [
        "src/a",
        "deep/src/a",
        "deep/b.md",
        "top/a/b",
        "by-write/a",
        "src/.vscode/tasks.json",
        "other",
        "../up/a",
        "../home/notes/a",
        "../added/a",
    ];
    let both = on_both(async |scene| {
        scene.asks = true;
        let allow = [
            "Edit(src/**)",
            "Edit(*.md)",
            "Edit(/top/*)",
            "Write(by-write/**)",
            "Edit(../up/**)",
            "Edit(~/notes/**)",
            "Read(~/open/**)",
            "Read(~/.aws/**)",
        ];
        let settings = json!({"permissions": {"allow": allow, "additionalDirectories": ["../added"]}});
        let reads = ["../home/open/a", "../home/closed/a", "../added/read", "../home/.aws/a"];
        scene.write(&[(".claude/settings.local.json", &settings.to_string())]);
        scene.write(&[
            (reads[0], "MARK-open"),
            (reads[1], "MARK-closed"),
            (reads[2], "MARK-added"),
            (reads[3], "MARK-aws"),
        ]);
        let writes = SAME.iter().chain(&["src/.hidden"]);
        let writes = writes.map(|path| scene.call("Write", json!({"file_path": path, "content": "text"})));
        let reads = reads.iter().map(|path| scene.call("Read", json!({"file_path": path})));
        scene.drover.model.on("GO", writes.chain(reads).chain([say("done")]));
        scene.run("GO").await.exits(0);
        let marks = scene.marks();
        let read = ["open", "closed", "added", "aws"].into_iter().filter(|mark| marks.iter().any(|seen| seen == mark));
        [scene.existing(&SAME), scene.existing(&["src/.hidden"]), read.collect()].concat()
    })
    .await;
    among(&both, &SAME).agree_on(["src/a", "deep/b.md", "top/a/b", "../home/notes/a"]);
    among(&both, &["open", "closed", "added"]).agree_on(["open", "added"]);
    among(&both, &["src/.hidden", "aws"]).differ("A rule that allows a path", vec!["src/.hidden", "aws"], vec![]);
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn a_tools_name_alone_allows_the_same_calls() {
    for (tool, expected) in [("Edit", "edited"), ("Write", "written"), ("Bash", "ran")] {
        let done = on_both(async |scene| {
            scene.asks = true;
            let settings = json!({"permissions": {"allow": [tool]}});
            scene.write(&[("~/.claude/settings.json", &settings.to_string()), ("old", "before")]);
            let replies = [
                scene.call("Read", json!({"file_path": "old"})),
                scene.call("Edit", json!({"file_path": "old", "old_string": "before", "new_string": "after"})),
                scene.call("Write", json!({"file_path": "written", "content": "text"})),
                scene.call("Write", json!({"file_path": ".claude/settings.json", "content": "{}"})),
                scene.bash("echo text > ran"),
                say("done"),
            ];
            scene.drover.model.on("GO", replies);
            scene.run("GO").await.exits(0);
            let mut done = scene.existing(&["written", ".claude/settings.json", "ran"]);
            if scene.drover.read("old") == "after" {
                done.push("edited");
            }
            done
        })
        .await;
        done.agree_on([expected]);
    }
}
