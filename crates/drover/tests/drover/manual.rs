//! The manual's examples, run as they are written, in a repository with a scripted model.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use drover_testkit::{Drover, Process, Receiver, call, say};
use serde_json::json;

use crate::{
    installed,
    machines::{by_hand, repository},
    png, shell,
    skills::write_skill,
    text,
};

/// Lines that take a person, a login or another machine, or that work on Drover's own source. The tests of each feature
/// run such commands against stand-ins.
const LEFT_OUT: [&str; 24] = [
    " --pr",
    "drover pr",
    "--agent ",
    "--review-agent ",
    "--ssh ",
    "-- docker ",
    "-- kubectl ",
    "--url ",
    "--listen ",
    "postgres://",
    "mcp login",
    "gh auth login",
    "drover open",
    "# asks ",
    "--local 3000",
    "api()",
    "api /sessions",
    "claude mcp",
    "scripts/",
    "cargo install",
    "# the tests",
    "cd web",
    "harbor",
    "export ",
];

/// The manual's blocks in one language, each with its page. It fails if there is none.
pub fn examples(language: &str) -> Vec<(String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let pages = fs::read_dir(root.join("docs")).expect("the manual").flatten().map(|page| page.path());
    let mut found = Vec::new();
    for page in pages.chain([root.join("README.md")]).filter(|page| page.extension().is_some_and(|end| end == "md")) {
        let (name, text) = (page.file_name().expect("a name").display(), fs::read_to_string(&page).expect("a page"));
        let opening = format!("```{language}\n");
        let blocks = text.split(&opening).skip(1).filter_map(|rest| rest.split("```").next());
        found.extend(blocks.map(|block| (name.to_string(), block.to_owned())));
    }
    assert!(!found.is_empty(), "the manual has no example in {language}");
    found
}

/// Has all that the examples name.
async fn furnished(receiver: &Receiver) -> Drover {
    let mut drover = installed().await;
    let own = Path::new(env!("CARGO_BIN_EXE_drover")).parent().expect("a folder").display();
    drover.env.insert("PATH".into(), format!("{}/bin:{own}:/usr/bin:/bin", drover.work.display()));
    let settings = format!(
        "[aliases]\nsmart = [\"chat/m\"]\n[environments.box]\ncommand = [\"env\"]\n\
         binary = \"{own}/drover\"\n[notify.phone]\nkind = \"webhook\"\nurl = \"{}\"",
        receiver.url
    );
    drover.configure("mode = \"full\"", &settings);
    for program in ["bin/cargo", "bin/npm", "bin/npx"] {
        drover.write(program, "#!/bin/sh\n");
        fs::set_permissions(drover.work.join(program), fs::Permissions::from_mode(0o755)).expect("a program");
    }
    drover.write("shot.png", png());
    drover.write("key.txt", "a-secret-key\n");
    drover.write("kit/plugin.toml", "name = \"kit\"\nversion = \"1\"\n");
    drover.write("kit/.claude-plugin/marketplace.json", r#"{"plugins": [{"name": "kit", "source": "./"}]}"#);
    drover.write("../home/src/project/README", "");
    drover.write("../home/.cursor/mcp.json", r#"{"mcpServers": {"theirs": {"command": "true", "disabled": true}}}"#);
    write_skill(&drover.work.join("kit/skills/fetched"), "Is added", "");
    write_skill(&drover.work.join(".agents/skills/release"), "Releases", "");
    for (_, workflow) in examples("yaml").into_iter().filter(|(page, _)| page == "workflows.md") {
        drover.write("../home/.drover/workflows/lints.yaml", workflow);
    }
    repository(&drover);
    by_hand(&drover, "git branch release/2");
    drover.model.otherwise(say("done"));
    drover.start().await;
    drover
}

/// Makes something wait in the inbox that `line` can answer.
async fn waiting(drover: &Drover, line: &str) -> String {
    let fields = json!([{"name": "host"}, {"name": "port"}]);
    let asking = match line {
        _ if line.contains("host=") => call("ask", json!({"question": "Where?", "fields": fields})),
        _ if line.contains("answer") => call("ask", json!({"question": "Which?"})),
        _ => shell("touch a"),
    };
    let mark = format!("WAIT-{}-", drover.model.requests().len());
    drover.model.on(&mark, [asking, say("done")]);
    let session = drover.begin_with(&mark, json!({"mode": "ask"})).await;
    text(&drover.event(&session, "interaction.opened", 1).await["id"]).to_owned()
}

/// Makes a change that has passed its check, and gives its session's id.
async fn finished_change(drover: &Drover) -> String {
    let mark = format!("CHANGE-{}-", drover.model.requests().len());
    drover.model.on(&mark, [shell(&format!("touch {mark}")), say("done")]);
    drover.cli(&["run", "--worktree", "--verify", "true", &mark]).await.exits(0);
    text(&drover.get("/changes").await["items"][0]["session_id"]).to_owned()
}

/// Whether a line of the manual works on a change.
fn needs_change(line: &str) -> bool {
    ["changes", "check", "merge", "discard", "diff"]
        .iter()
        .any(|command| line.starts_with(&format!("drover {command}")))
}

async fn run_page(page: &str, lines: Vec<&str>) {
    let receiver = Receiver::start().await;
    let drover = furnished(&receiver).await;
    let session = drover.begin("one").await;
    for turn in 1..=2 {
        drover.finish_turn(&session, turn).await;
        drover.message(&session, "more").await;
    }
    drover.finish_turn(&session, 3).await;
    if page == "usage.md" {
        drover.cli(&["keys", "create", "ci"]).await.exits(0);
    }
    for written in lines {
        // What is in square brackets may be left out.
        let mut line = written.split(" [-").next().unwrap_or_default().replace("[PATH]", "").replace("[FOLDER…]", "");
        let latest = async |list| drover.get(list).await["items"][0]["id"].as_str().unwrap_or_default().to_owned();
        let (id, own) = match page {
            "schedules.md" => (latest("/schedules").await, session.clone()),
            "cli.md" | "changes.md" if needs_change(&line) => {
                let change = finished_change(&drover).await;
                (change.clone(), change)
            }
            "workflows.md" => (String::new(), latest("/sessions").await),
            _ if line.contains("4k7q") || line.split('#').next().is_some_and(|line| line.contains(" ID")) => {
                (waiting(&drover, &line).await, session.clone())
            }
            _ => (String::new(), session.clone()),
        };
        let (name, source) = match page {
            "plugins.md" => ("kit", "kit --yes"),
            "skills.md" if line.contains("remove") => ("fetched", ""),
            _ => (if line.contains("new") { "fresh" } else { "release" }, "kit/skills"),
        };
        for (placeholder, value) in [
            ("4k7q", &*id),
            (" ID", &format!(" {id}")),
            ("9x2m", &own),
            ("NAME", name),
            ("FOLDER-OR-GIT-URL", source),
            ("@MARKETPLACE", "@./kit --yes"),
            ("MARKETPLACE", "./kit"),
            ("other/model", "chat/m"),
            ("create ci", "create another"),
        ] {
            line = line.replace(placeholder, value);
        }
        let mut bash = std::process::Command::new("/bin/bash");
        bash.args(["-c", &line]).env_clear().envs(&drover.env).current_dir(&drover.work);
        let mut shell = Process::piped(bash);
        shell.close_input();
        let ran = shell.finish().await;
        assert_eq!(ran.code, 0, "{page}: {line}\n{}{}", ran.stdout, ran.stderr);
    }
}

#[tokio::test]
async fn each_command_that_needs_only_this_machine_succeeds() {
    let examples = examples("sh");
    let mut pages_run = 0;
    for blocks in examples.chunk_by(|one, other| one.0 == other.0) {
        let is_run = |line: &&str| {
            let is_chat = line.split('#').next().is_some_and(|line| ["drover", ""].contains(&line.trim()));
            !is_chat && !LEFT_OUT.iter().any(|words| line.contains(words))
        };
        let lines: Vec<_> = blocks.iter().flat_map(|(_, block)| block.lines()).filter(is_run).collect();
        if !lines.is_empty() {
            run_page(&blocks[0].0, lines).await;
            pages_run += 1;
        }
    }
    assert!(pages_run > 0, "every example was left out");
}
