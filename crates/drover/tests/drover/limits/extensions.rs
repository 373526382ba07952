use std::{fs, path::Path};

use drover_testkit::{assert_holds, say};
use serde_json::json;

use super::{KIB, MIB, many, over};
use crate::{skills::write_skill, started, text};

#[tokio::test]
async fn skills_and_commands_are_bounded() {
    let drover = started().await;
    let skills = drover.work.join(".agents/skills");
    write_skill(&skills.join("wordy"), &over(1536), "");
    write_skill(&skills.join("heavy"), &over(64 * KIB), "");
    write_skill(&skills.join("1/2/3/4/5/6/deep"), "Deep", "");
    drover.write(".agents/skills/wordy/large", over(4 * MIB));
    let path = format!("/skills?cwd={}", drover.work.display());
    let found = drover.get(&path).await;
    assert_eq!((found["items"].as_array().unwrap().len(), text(&found["items"][0]["description"]).len()), (1, 1536));
    assert_holds(&found["warnings"], "heavy");
    let read = drover.calls(json!({}), &[("skill", json!({"name": "wordy", "path": "large"}))]).await;
    assert_holds(&read[0]["output"], "larger than 4194304 bytes");

    drover.write("../home/.drover/commands/long.md", over(256 * KIB));
    let messages = format!("/sessions/{}/messages", drover.session(json!({})).await);
    drover.attempt("POST", &messages, json!({"text": "/long"})).await.refuses(422, "bad_command", "262144");

    drover.write("../home/.drover/commands/busy.md", " !`true`".repeat(33));
    drover.attempt("POST", &messages, json!({"text": "/busy"})).await.refuses(422, "bad_command", "32 inline commands");

    (0..=32).for_each(|number| write_skill(&skills.join(format!("s{number}")), "One", &format!("BODY-{number}.")));
    drover.model.on("MARK", [say("done")]);
    let names: String = (0..=32).map(|number| format!(" $s{number}")).collect();
    drover.finish(&drover.begin(&format!("MARK{names}")).await).await;
    assert!(drover.model.last("MARK").mentions("BODY-31.") && !drover.model.last("MARK").mentions("BODY-32."));

    (33..=5000).for_each(|number| write_skill(&skills.join(format!("s{number}")), "One", ""));
    assert_holds(&drover.get(&path).await["warnings"], "too many skills");
}

/// Links, which are quicker to make than files.
fn fill(folder: &Path, count: usize) {
    fs::create_dir_all(folder).and_then(|()| fs::write(folder.join("0"), "")).expect("a file");
    (1..count).for_each(|number| fs::hard_link(folder.join("0"), folder.join(number.to_string())).expect("a file"));
}

#[tokio::test]
async fn a_search_for_skills_that_stops_says_so() {
    let drover = started().await;
    let [folders, entries, wordy] =
        ["folders", "entries", "wordy"].map(|name| drover.work.join(name).join(".agents/skills"));
    (0..20_000).for_each(|number| fs::create_dir_all(folders.join(format!("{}/{number}", number % 2))).unwrap());
    fill(&entries, 20_001);
    (0..240).for_each(|number| write_skill(&wordy.join(format!("s{number}")), &over(60 * KIB), ""));
    for skills in [folders, entries, wordy] {
        let found = drover.get(&format!("/skills?cwd={}", skills.ancestors().nth(2).unwrap().display())).await;
        assert_holds(&found["warnings"], "too many skills");
    }
}

#[tokio::test]
async fn a_source_that_is_too_large_or_deep_is_not_installed() {
    let drover = started().await;
    write_skill(&drover.work.join("deep"), "Deep", "");
    write_skill(&drover.work.join("large"), "Large", "");
    drover.write(&format!("deep/{}file", "a/".repeat(32)), "");
    fs::File::create(drover.work.join("large/file")).unwrap().set_len(256 * MIB as u64 + 1).unwrap();
    fill(&drover.work.join("many/commands"), 20_001);
    for (route, source) in [("/skills", "deep"), ("/plugins", "large"), ("/plugins", "many")] {
        let refusal = drover.attempt("POST", route, json!({"source": drover.work.join(source)})).await;
        refusal.refuses(422, "bad_source", "20000 files, 256 MiB and 32 levels");
    }
    assert!(!drover.home.join("skills/deep").exists());
}

#[tokio::test]
async fn only_so_many_plugins_are_installed() {
    let drover = started().await;
    let add = async |number: u32| {
        drover.write(&format!("kit-{number}/commands/hello.md"), "Say hello.");
        let source = drover.work.join(format!("kit-{number}"));
        let shown = drover.post("/plugins", json!({"source": source})).await;
        drover.attempt("POST", "/plugins", json!({"source": source, "approve": shown["hash"]})).await
    };
    for number in 0..100 {
        assert!(add(number).await.status < 300);
    }
    add(100).await.refuses(413, "too_large", "100 plugins");
}

#[tokio::test]
async fn a_repositorys_files_and_hooks_are_bounded() {
    let drover = started().await;
    drover.write(".drover/config.toml", format!("# {}", over(256 * KIB)));
    drover.cli(&["policy", "trust", "--yes"]).await.exits(2).says("262144");
    drover.write(".drover/config.toml", "");

    let hook = |number| match number {
        0 => json!({"type": "command", "command": "printf %020000d 0 >&2; exit 2"}),
        _ => json!({"type": "command", "command": format!("touch hook-{number}")}),
    };
    let hooks = json!({"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": many(101, hook)}]}});
    drover.write(".claude/settings.json", hooks.to_string());
    drover.cli(&["policy", "trust", "--yes"]).await.exits(0);
    let denied = drover.calls(json!({}), &[("shell", json!({"command": "true"}))]).await.remove(0);
    assert!((9000..10_200).contains(&text(&denied["output"]).len()) && !drover.work.join("hook-100").exists());
    assert_holds(&drover.log("/feed").await, "only the first 100 hooks");
}

#[tokio::test]
async fn a_workflow_is_bounded_when_it_is_checked_and_when_it_runs() {
    let drover = started().await;
    let write = |name: &str, yaml: String| drover.write(&format!("../home/.drover/workflows/{name}.yaml"), yaml);
    for (step, words) in [
        ("{id: a, for_each: 'range(1001) | list', run: 'true'}", "at most 1000 items"),
        ("{id: a, prompt: '{% for _ in range(2000) %}{{ \"x\" * 1000 }}{% endfor %}'}", "more than 1048576 bytes"),
        ("{id: a, prompt: '{% for _ in range(999) %}{% for _ in range(999) %}{% endfor %}{% endfor %}'}", "fuel"),
    ] {
        write("w", format!("steps: [{step}]"));
        drover.cli(&["workflow", "run", "w"]).await.exits(1).says(words);
    }
    write("large", format!("# {}", over(256 * KIB)));
    write("long", json!({"steps": many(101, |n| json!({"id": format!("s{n}"), "run": "true"}))}).to_string());
    (0..9).for_each(|depth| write(&format!("d{depth}"), format!("steps: [{{id: a, workflow: d{}}}]", depth + 1)));
    write("d9", "steps: [{id: a, run: 'true'}]".into());
    drover.cli(&["workflow", "check"]).await.exits(2).prints("262144").prints("1 to 100 steps").prints("too deeply");

    // The short way to d7 is met first, and must not hide the long one.
    write("both", "steps: [{id: a, workflow: d7}, {id: b, workflow: d3}]".into());
    write("outer", "steps: [{id: a, workflow: both}]".into());
    drover.cli(&["workflow", "run", "outer"]).await.exits(2).says("too deeply");
}
