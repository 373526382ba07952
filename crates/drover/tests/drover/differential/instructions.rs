//! Which files of instructions reach the model, and when.

use drover_testkit::say;
use serde_json::json;

use super::{Scene, on_both, scene::marks_in};

/// The marks that each step's request has gained over the one before, joined by spaces.
fn new_marks(scene: &Scene) -> Vec<String> {
    let mut before = Vec::new();
    let mut gained = Vec::new();
    for request in scene.steps() {
        let mut new = marks_in(&request);
        for mark in std::mem::replace(&mut before, new.clone()) {
            new.remove(new.iter().position(|own| *own == mark).expect("the prompt only grows"));
        }
        gained.push(new.join(" "));
    }
    gained
}

fn rule(paths: &str, mark: &str) -> String {
    format!("---\npaths: {paths}\n---\nMARK-{mark}\n")
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn the_same_files_are_there_from_the_start() {
    let both = on_both(async |scene| {
        let main = "---\ntitle: MARK-front\n---\nMARK-main @AGENTS.md @docs/a\\ b.md#part **@bold.md** me@unread.md\n\n\
                    <!-- MARK-comment @unread.md -->\n\nA line <!-- MARK-inline --> `@unread.md` @~/unread.md\n\n\
                    ```\n<!-- MARK-code --> @unread.md\n```\n\n    @unread.md\n";
        let excludes = json!({"claudeMdExcludes": ["**/rules/excluded.md"]}).to_string();
        scene.write(&[
            ("~/.claude/CLAUDE.md", "MARK-user @~/notes.md"),
            ("~/.claude/rules/mine.md", "MARK-user-rule"),
            ("~/notes.md", "MARK-user-import"),
            ("~/unread.md", "MARK-unread"),
            ("../CLAUDE.md", "MARK-above"),
            ("CLAUDE.md", main),
            ("AGENTS.md", "MARK-agents @CLAUDE.md"),
            ("docs/a b.md", "MARK-spaced"),
            ("bold.md", "MARK-bold"),
            ("unread.md", "MARK-unread"),
            ("CLAUDE.local.md", "\u{feff}MARK-local\r\n"),
            (".claude/CLAUDE.md", "MARK-dot-claude"),
            (".claude/settings.json", &excludes),
            (".claude/rules/deep/a.md", "MARK-rule"),
            (".claude/rules/all.md", &rule("\"**\"", "rule-for-all")),
            (".claude/rules/some.md", &rule("\"*.ts\"", "unread")),
            (".claude/rules/excluded.md", "MARK-unread"),
            (".claude/rules/other.txt", "MARK-unread"),
            ("app/CLAUDE.md", "MARK-app"),
            ("app/below/CLAUDE.md", "MARK-unread"),
            ("beside/CLAUDE.md", "MARK-unread"),
        ]);
        scene.drover.model.on("GO", [say("done")]);
        scene.run("GO").await.exits(0);
        scene.marks().join(" ")
    })
    .await;
    both.agree_on(
        "above agents bold code dot-claude inline local main rule rule-for-all spaced user user-import user-rule",
    );
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn a_folders_files_and_rules_with_paths_arrive_with_the_same_calls() {
    let both = on_both(async |scene| {
        let excludes = json!({"claudeMdExcludes": ["**/excluded/**"]}).to_string();
        scene.write(&[
            ("~/.claude/settings.json", &excludes),
            ("~/.claude/rules/mine.md", &rule("src/**", "user-rule")),
            ("CLAUDE.md", "MARK-main"),
            (".claude/rules/bare.md", &rule("**/*.ts", "bare")),
            (".claude/rules/list.md", &rule("\n  - \"lib/**\"\n  - \"src/**/*.{tsx,ts}\"", "list")),
            (".claude/rules/commas.md", &rule("lib/**, NEW/**", "commas")),
            (".claude/rules/never.md", &rule("src/*.ts", "unread")),
            ("src/CLAUDE.md", "MARK-src @more.md"),
            ("src/more.md", "MARK-src-import"),
            ("src/CLAUDE.local.md", "MARK-src-local"),
            ("src/.claude/rules/x.md", &rule("x/*.ts", "src-rule")),
            ("src/x/a.ts", "a"),
            ("src/x/b.ts", "b"),
            ("new/CLAUDE.md", "MARK-written"),
            ("shown/CLAUDE.md", "MARK-shown"),
            ("shown/file", "text"),
            ("searched/CLAUDE.md", "MARK-unread"),
            ("searched/file", "text"),
            ("excluded/CLAUDE.md", "MARK-unread"),
            ("excluded/file", "text"),
            ("itself/CLAUDE.md", "MARK-itself"),
            ("docs/claude.md", "MARK-unread"),
            ("docs/file", "text"),
        ]);
        let read = |path: &str| scene.call("Read", json!({"file_path": path}));
        let replies = [
            read("src/x/a.ts"),
            read("src/x/b.ts"),
            scene.call("Write", json!({"file_path": "new/file", "content": "text"})),
            scene.bash("cat shown/file"),
            scene.call("Grep", json!({"pattern": "text", "path": "searched/file"})),
            read("excluded/file"),
            read("docs/file"),
            read("itself/CLAUDE.md"),
            say("done"),
        ];
        scene.drover.model.on("GO", replies);
        scene.run("GO").await.exits(0);
        new_marks(scene)
    })
    .await;
    let first = "bare list src src-import src-local src-rule user-rule";
    both.agree_on(["main", first, "", "commas written", "shown", "", "", "", "itself"]);
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn instructions_differ_only_as_the_manual_says() {
    let both = on_both(async |scene| {
        let excludes = json!({"claudeMdExcludes": ["**/rules/mine.md"]}).to_string();
        scene.write(&[
            ("~/.codex/AGENTS.md", "MARK-codex-user"),
            ("AGENTS.md", "MARK-codex-project"),
            ("CLAUDE.md", "(@brackets.md) @1.md"),
            ("brackets.md", "MARK-import-brackets"),
            ("1.md", "@2.md"),
            ("2.md", "@3.md"),
            ("3.md", "@4.md"),
            ("4.md", "@5.md"),
            ("5.md", "MARK-import-fifth"),
            (".claude/rules/one.md", "MARK-copy"),
            (".claude/rules/two.md", "MARK-copy"),
            (".claude/rules/some.md", "---\npaths: lib/**\n---\n@../../for-lib.md"),
            ("for-lib.md", "MARK-rule-import"),
            (".claude/settings.json", &excludes),
            ("~/.claude/rules/mine.md", "MARK-excluded"),
            ("../CLAUDE.md", "MARK-shared"),
        ]);
        crate::machines::by_hand(&scene.drover, "chmod o+w ../CLAUDE.md");
        scene.drover.model.on("GO", [say("done")]);
        scene.run("GO").await.exits(0);
        scene.marks()
    })
    .await;
    let about = |start: &str| {
        both.map(|marks| marks.iter().filter(|mark| mark.starts_with(start)).cloned().collect::<Vec<_>>().join(" "))
    };
    about("codex").differ("Codex's files of instructions", "", "codex-project codex-user");
    about("copy").differ("The same instructions in two files", "copy copy", "copy");
    about("import").differ("`@` imports", "", "import-brackets import-fifth");
    about("rule").differ("A rule with `paths`", "rule-import", "");
    about("excluded").differ("`claudeMdExcludes` in a repository", "", "excluded");
    about("shared").differ("Instructions above the repository", "shared", "");
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn a_hook_hears_of_the_same_files() {
    let both = on_both(async |scene| {
        let log = scene.drover.work.join("log");
        let hook = json!({"type": "command", "command": format!("printf '%s\\n' \"$(cat)\" >> {}", log.display())});
        let settings = json!({"hooks": {"InstructionsLoaded": [{"hooks": [hook]}]}}).to_string();
        scene.write(&[
            ("~/.claude/settings.json", &settings),
            ("~/.claude/CLAUDE.md", "text of the user"),
            ("CLAUDE.local.md", "@more.md"),
            ("more.md", "more"),
            (".claude/rules/ts.md", &rule("\"*.ts\"", "ts")),
            ("src/CLAUDE.md", "text of a folder"),
            ("src/a.ts", "a"),
        ]);
        // Neither side waits for these hooks, so the agent does.
        let wait = scene.bash("for try in $(seq 600); do [ $(wc -l < log) -ge 5 ] && break; sleep 0.1; done");
        scene.drover.model.on("GO", [scene.call("Read", json!({"file_path": "src/a.ts"})), wait, say("done")]);
        scene.run("GO").await.exits(0);
        let describe = |line: &str| {
            let input: serde_json::Value = serde_json::from_str(line).expect("JSON");
            let name = |key: &str| input[key].as_str().and_then(|path| path.rsplit('/').next()).unwrap_or("-");
            ["file_path", "memory_type", "load_reason", "trigger_file_path", "parent_file_path"].map(name).join(" ")
        };
        let mut heard: Vec<_> = scene.drover.read("log").lines().map(describe).collect();
        heard.sort();
        heard
    })
    .await;
    both.agree_on([
        "CLAUDE.local.md Local session_start - -",
        "CLAUDE.md Project nested_traversal a.ts -",
        "CLAUDE.md User session_start - -",
        "more.md Local include - CLAUDE.local.md",
        "ts.md Project path_glob_match a.ts -",
    ]);
}
