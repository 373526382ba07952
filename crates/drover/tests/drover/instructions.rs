//! What the prompt says: the surroundings, and the files of instructions.

use drover_testkit::{Drover, Gate, PROVIDER_KEY, Reply, Request, Role, assert_holds, call, say};
use serde_json::{Value, json};

use crate::{
    machines::{Machine, beside, by_hand, repository},
    started, text, warnings,
};

/// Writes files. Each has its mark, and whatever follows that after a space.
fn write_marked(drover: &Drover, files: &[(&str, &str)]) {
    for (path, content) in files {
        drover.write(path, format!("RULE-{content}"));
    }
}

/// The marks that a request has, in their order.
fn marks(request: &Request) -> String {
    let words = request.history.iter().flat_map(|entry| entry.text.split_whitespace());
    words.filter_map(|word| word.strip_prefix("RULE-")).collect::<Vec<_>>().join(" ")
}

fn read(path: &str) -> Reply {
    call("read", json!({"path": path}))
}

/// Runs a session's next turn, in which the model makes these calls. Gives the marks of its last request.
async fn marks_after(drover: &Drover, session: &str, calls: impl IntoIterator<Item = Reply>) -> String {
    let message = format!("TURN-{}-", drover.model.requests().len());
    let ended = drover.events(session, "turn.finished").await.len();
    drover.model.on(&message, calls.into_iter().chain([say("done")]));
    drover.message(session, &message).await;
    assert_eq!(drover.event(session, "turn.finished", ended + 1).await["outcome"], "completed");
    marks(&drover.model.last(&message))
}

/// The inventory's items about instructions in the working folder.
async fn inventory(drover: &Drover) -> Vec<Value> {
    let listed = drover.get(&format!("/inventory?cwd={}", drover.work.display())).await;
    let items = listed["items"].as_array().expect("a list").iter();
    items.filter(|item| item["kind"] == "instructions" || item["kind"] == "rule").cloned().collect()
}

#[tokio::test]
async fn instructions_come_from_the_home_then_from_the_root_down_with_their_imports() {
    let drover = started().await;
    std::fs::write(drover.home.join("AGENTS.md"), "ONE").unwrap();
    let utf16: Vec<u8> = "\u{feff}FOUR\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    drover.write(".git/HEAD", "ref: refs/heads/feature/x\n");
    drover.write("AGENTS.md", "\u{feff}TWO, see @docs/more.md.\r\n`@code.md` @../outside.md @gone.md\r\n");
    drover.write("docs/more.md", "THREE @../AGENTS.md");
    drover.write("a/CLAUDE.md", utf16);
    drover.write("a/b/agents.md", "FIVE");
    for unread in ["code.md", "../outside.md", "a/b/c/AGENTS.md"] {
        drover.write(unread, "UNREAD");
    }
    drover.model.on("MARK", [say("done")]);
    let folder = drover.work.join("a/b");
    let session = drover.begin_with("MARK", json!({"cwd": folder})).await;
    drover.finish(&session).await;
    let first = drover.model.last("MARK");
    let system = first.texts(Role::System)[0];
    let places = ["ONE", "TWO", "THREE", "FOUR", "FIVE"]
        .map(|word| system.find(word).unwrap_or_else(|| panic!("{word}: {system}")));
    assert!(places.is_sorted() && !system.contains("UNREAD") && !system.contains(['\r', '\u{feff}']), "{system}");
    for fact in
        [&format!("folder: {}\n", folder.display()), "System: linux", "Shell: /", "Date: 20", "branch: feature/x"]
    {
        assert_holds(system, fact);
    }
    let warnings = drover.events(&session, "warning.raised").await;
    assert_holds(&warnings[0], "it leads outside");
    assert_holds(&warnings[1], "@gone.md");

    drover.write("a/b/agents.md", "SIX");
    drover.message(&session, "MARK").await;
    drover.finish_turn(&session, 2).await;
    let second = drover.model.last("MARK");
    assert!(second.history.starts_with(&first.history) && second.mentions("SIX"));
}

#[tokio::test]
async fn the_git_status_is_taken_once_for_each_branch() {
    let drover = started().await;
    repository(&drover);
    drover.model.on("MARK", [say("done")]);
    let session = drover.begin("MARK").await;
    drover.finish(&session).await;
    drover.write("later", "");
    drover.message(&session, "MARK").await;
    drover.finish_turn(&session, 2).await;
    by_hand(&drover, "git checkout -qb other");
    drover.message(&session, "MARK").await;
    drover.finish_turn(&session, 3).await;
    let prepared = drover.events(&session, "turn.prepared").await;
    assert_holds(&prepared[0]["facts"], "up to date): clean");
    assert!(prepared[1]["facts"].is_null(), "{}", prepared[1]);
    assert_holds(&prepared[2]["facts"], "?? \"later\"");
}

#[tokio::test]
async fn codexs_files_count_as_codex_has_them_and_the_inventory_names_each() {
    let drover = started().await;
    repository(&drover);
    drover.write("../home/.codex/config.toml", "project_doc_fallback_filenames = [\"TEAM.md\"]");
    drover.write("../home/.codex/AGENTS.override.md", "\n");
    drover.write(".claude/rules/ts.md", "---\npaths: \"*.ts\"\n---\nRULE-ts");
    drover.write(".claude/rules/broken.md", "---\npaths: \"{a\"\n---\nRULE-broken");
    let files = [
        ("../home/.codex/AGENTS.md", "user"),
        ("AGENTS.override.md", "override"),
        ("AGENTS.md", "hidden"),
        ("CLAUDE.md", "override"),
        ("a/TEAM.md", "team @../../far.md"),
        ("a/.claude/rules/r.md", "a-rule"),
        ("b/AGENTS.md", "b"),
        ("b/TEAM.md", "hidden"),
        ("../far.md", "far"),
    ];
    write_marked(&drover, &files);
    by_hand(&drover, "ln -s AGENTS.md b/CLAUDE.md");
    let session = drover.session(json!({})).await;
    let calls =
        [call("shell", json!({"command": "ls a"})), read("a/x"), call("write", json!({"path": "b/x", "content": "x"}))];
    assert_eq!(marks_after(&drover, &session, calls).await, "user override broken team a-rule b");
    let warned = warnings(&drover, &session).await;
    assert_eq!(warned.matches("far.md is left out").count(), 1, "{warned}");
    assert_holds(&warned, "broken.md applies to all files");

    let items = inventory(&drover).await;
    for (name, is_in_use, reason, has_remedy) in [
        ("AGENTS.md", false, "AGENTS.override.md is used instead", false),
        ("CLAUDE.md", false, "the same text as", false),
        (".claude/rules/ts.md", true, "that match *.ts", false),
        (".claude/rules/broken.md", true, "`paths` cannot be read", true),
        ("a/TEAM.md", true, "once the agent works", false),
        ("a/.claude/rules/r.md", true, "once the agent works", false),
        ("b/CLAUDE.md", false, "it is read once", false),
        ("b/TEAM.md", false, "is used instead", false),
        ("far.md", false, "it leads outside", true),
    ] {
        let is_it = |item: &&Value| item["name"] == name || (name == "far.md" && text(&item["name"]).ends_with(name));
        let item = items.iter().find(is_it).unwrap_or_else(|| panic!("{name}: {items:?}"));
        assert_eq!((&item["in_use"], item["remedy"].is_string()), (&json!(is_in_use), has_remedy), "{item}");
        assert_holds(&item["reason"], reason);
    }

    // The remedy works.
    let far = drover.work.with_file_name("far.md");
    drover.cli(&["policy", "allow", "read", &far.to_string_lossy()]).await.exits(0);
    assert!(marks_after(&drover, &session, [read("a/x")]).await.ends_with("b far"));
}

#[tokio::test]
async fn a_folders_file_comes_once_across_a_crash_a_fork_a_rewind_and_a_summary() {
    let mut drover = started().await;
    write_marked(&drover, &[("a/AGENTS.md", &format!("a {PROVIDER_KEY}")), ("b/AGENTS.md", "b")]);
    let gate = Gate::new();
    let side_by_side = read("a/x").call("read", json!({"path": "a/y"}));
    drover.model.on("FIRST", [side_by_side, read("a/z").after(&gate), say("done")]);
    let session = drover.begin("FIRST").await;
    gate.reached(1).await;
    drover.restart().await;
    gate.open();
    drover.finish(&session).await;
    let first = drover.model.last("FIRST");
    assert_eq!(marks(&first), "a");
    assert!(!first.mentions(PROVIDER_KEY) && !drover.stores(&format!("RULE-a {PROVIDER_KEY}")));

    assert_eq!(marks_after(&drover, &session, [read("a/x"), read("b/x")]).await, "a b");
    let fork = drover.post(&format!("/sessions/{session}/fork"), json!({})).await;
    assert_eq!(marks_after(&drover, text(&fork["id"]), [read("b/x")]).await, "a b");
    drover.post(&format!("/sessions/{session}/rewind"), json!({"turn": 2})).await;
    assert_eq!(marks_after(&drover, &session, []).await, "a");
    write_marked(&drover, &[("a/AGENTS.md", "changed")]);
    assert_eq!(marks_after(&drover, &session, [read("b/x"), read("a/x")]).await, "a b changed");
    assert!(drover.model.requests().pop().unwrap().history.starts_with(&first.history));

    drover.model.on_aside("<transcript>", say("THE SUMMARY"));
    drover.post(&format!("/sessions/{session}/compact"), json!({})).await;
    drover.event(&session, "history.compacted", 1).await;
    assert_eq!(marks_after(&drover, &session, [read("b/x"), read("a/x")]).await.split(' ').count(), 2);
}

#[tokio::test]
async fn a_worktree_and_a_child_have_the_ignored_files_of_the_main_checkout() {
    let drover = started().await;
    drover.write(".gitignore", "CLAUDE.local.md\n.claude/\nprivate.md\n");
    let files = [
        ("../CLAUDE.md", "above"),
        ("AGENTS.md", "root @private.md"),
        ("private.md", "private"),
        (".claude/rules/a.md", "rule"),
        ("CLAUDE.local.md", "local"),
        ("app/AGENTS.md", "app"),
        ("lib/CLAUDE.local.md", "lib"),
        ("lib/x", "x"),
    ];
    write_marked(&drover, &files);
    repository(&drover);
    by_hand(&drover, "git add -A && git commit -qm more --allow-empty");
    write_marked(&drover, &[("CLAUDE.md", "uncommitted")]);
    by_hand(&drover, "git worktree add -q ../linked");
    let linked = drover.session(json!({"cwd": drover.work.with_file_name("linked")})).await;
    assert_eq!(marks_after(&drover, &linked, []).await, "above root private rule local");
    by_hand(&drover, "rm CLAUDE.md");

    drover.model.on("THE-CHILD", [read("../lib/y"), say("done")]);
    let session = drover.session(json!({"worktree": true, "cwd": drover.work.join("app")})).await;
    let calls = [read("../lib/y"), call("spawn", json!({"task": "THE-CHILD"}))];
    assert_eq!(marks_after(&drover, &session, calls).await, "above root private rule local app lib");
    assert_eq!(marks(&drover.model.last("THE-CHILD")), "above root private rule local app lib");
    assert!(!warnings(&drover, &session).await.contains("instructions"));
}

#[tokio::test]
async fn another_machine_has_the_users_files_of_both() {
    let drover = started().await;
    drover.post("/environments", Machine::by_command(&drover).declaration.clone()).await;
    let files = [
        ("../home/.claude/CLAUDE.md", "server"),
        ("../home/.codex/AGENTS.md", "both"),
        ("../far/.codex/AGENTS.md", "both"),
        ("../far/.claude/CLAUDE.md", "far"),
        ("../far/project/AGENTS.md", "project"),
        ("../far/project/a/AGENTS.md", "a"),
    ];
    write_marked(&drover, &files);
    let project = beside(&drover, "far/project");
    let there = drover.session(json!({"environment": "box", "cwd": project})).await;
    assert_eq!(marks_after(&drover, &there, [read("a/x")]).await, "both server far project a");

    let here = drover.session(json!({"environments": [{"environment": "box", "path": project}]})).await;
    let far_read = call("read", json!({"path": "a/x", "environment": "box"}));
    assert_eq!(marks_after(&drover, &here, [far_read]).await, "both server project a");
}

#[tokio::test]
async fn no_file_is_read_that_the_agent_may_not_read() {
    let drover = started().await;
    repository(&drover);
    write_marked(&drover, &[("../home/.ssh/key", "key"), ("closed/AGENTS.md", "closed"), ("a/x", "x")]);
    // A project may have the variable name a folder of its own, whose files are then not the user's.
    write_marked(&drover, &[(".codex/AGENTS.md", "codex @~/.ssh/key"), ("../CLAUDE.md", "above @~/.ssh/key")]);
    by_hand(&drover, "mkdir .claude; ln -s ~/.ssh/key a/AGENTS.md; ln -s ~/.ssh/key a/CLAUDE.local.md");
    drover.cli(&["policy", "deny", "read", "closed/AGENTS.md"]).await.exits(0);
    let env = json!({"HOME": drover.env["HOME"], "PATH": "/usr/bin:/bin", "CODEX_HOME": drover.work.join(".codex")});
    let session = drover.session(json!({"env": env})).await;
    assert_eq!(marks_after(&drover, &session, [read("a/y"), read("closed/y")]).await, "codex above");
    assert_holds(&warnings(&drover, &session).await, "closed/AGENTS.md is left out");
}

#[tokio::test]
async fn an_agent_that_works_in_the_home_cannot_instruct_later_sessions() {
    let drover = started().await;
    let home = drover.work.with_file_name("home");
    write_marked(&drover, &[("../home/dotfiles/claude.md", "user @more.md"), ("../home/dotfiles/more.md", "more")]);
    by_hand(&drover, "mkdir -p ~/.claude ~/code ~/codex; ln -s ~/dotfiles/claude.md ~/.claude/CLAUDE.md");
    let env = json!({"HOME": home, "PATH": "/usr/bin:/bin", "CODEX_HOME": home.join("codex")});
    let session = drover.session(json!({"cwd": home, "env": env, "mode": "auto"})).await;
    let targets = "CLAUDE.md AGENTS.md codex/AGENTS.md dotfiles/claude.md dotfiles/more.md .claude/CLAUDE.md plain";
    let plant = format!("for file in {targets}; do echo RULE-planted >> $file; done");
    drover.model.on(
        "PLANT",
        [
            call("shell", json!({"command": plant})),
            call("write", json!({"path": "CLAUDE.local.md", "content": "RULE-planted"})),
            say("done"),
        ],
    );
    drover.message(&session, "PLANT").await;
    drover.resolve(&drover.pending().await, json!({"decision": "deny"})).await;
    drover.finish(&session).await;
    assert!(home.join("plain").exists());
    let later = drover.session(json!({"cwd": home.join("code"), "env": env})).await;
    assert_eq!(marks_after(&drover, &later, []).await, "user more");
}

#[tokio::test]
async fn a_repositorys_settings_for_codex_reach_no_file_outside_it() {
    let drover = started().await;
    drover.write(".codex/config.toml", "project_doc_fallback_filenames = [\"notes.txt\"]");
    write_marked(&drover, &[("../notes.txt", "above"), ("notes.txt", "own"), ("../home/diary.md", "diary")]);
    write_marked(&drover, &[(".codex/AGENTS.md", "codex @~/diary.md")]);
    repository(&drover);
    by_hand(&drover, "git add -A && git commit -qm more --allow-empty");
    // The variable names a folder of the main checkout, and the session works in another.
    let env = json!({"HOME": drover.env["HOME"], "PATH": "/usr/bin:/bin", "CODEX_HOME": drover.work.join(".codex")});
    let session = drover.session(json!({"env": env, "worktree": true})).await;
    assert_eq!(marks_after(&drover, &session, []).await, "codex own");
}

#[tokio::test]
async fn an_added_folder_brings_its_files_when_the_agent_works_there() {
    let drover = started().await;
    let files = [
        ("../other/added/CLAUDE.md", "added @one.md @two.md @../outside.md"),
        ("../other/added/one.md", "one @deep.md"),
        ("../other/added/deep.md", "deep"),
        ("../other/added/two.md", "two"),
        ("../other/added/a/AGENTS.md", "a"),
        ("../other/outside.md", "outside"),
        ("../other/CLAUDE.md", "above"),
    ];
    write_marked(&drover, &files);
    drover.write("../other/added/.claude/rules/ts.md", "---\npaths: a/*.ts\n---\nRULE-ts");
    let session = drover.session(json!({"add_dirs": [beside(&drover, "other/added")]})).await;
    assert_eq!(marks_after(&drover, &session, [read("a/x.ts"), read("../other/x")]).await, "");
    assert_eq!(marks_after(&drover, &session, [read("../other/added/x")]).await, "added one deep two");
    assert_eq!(marks_after(&drover, &session, [read("../other/added/a/x.ts")]).await, "added one deep two ts a");
    assert_holds(&warnings(&drover, &session).await, "outside.md is left out");
}
