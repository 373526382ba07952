//! Skills of the host and of roots, and slash commands.

use std::{fs, path::Path};

use drover_testkit::{Drover, Gate, Reply, Role, assert_holds, call, say};
use serde_json::{Value, json};

use crate::{
    installed,
    machines::{Line, Machine, beside, by_hand, repository, standing},
    shell, started, text, warnings,
};

pub fn write_skill(folder: &Path, description: &str, body: &str) {
    let name = folder.file_name().expect("a name").display();
    let text = format!("---\nname: {name}\ndescription: {description}\n---\n{body}\n");
    fs::create_dir_all(folder).and_then(|()| fs::write(folder.join("SKILL.md"), text)).expect("a skill");
}

/// Runs one more turn, and gives the whole of its last request.
async fn turn(drover: &Drover, session: &str, message: &str) -> String {
    let number = drover.events(session, "turn.finished").await.len() + 1;
    let mark = format!("TURN-{}-", drover.model.requests().len());
    drover.model.on(&mark, [say("done")]);
    drover.message(session, &format!("{mark} {message}")).await;
    drover.finish_turn(session, number).await;
    drover.model.last(&mark).history.iter().map(|entry| entry.text.clone() + "\n").collect()
}

#[tokio::test]
async fn skills_are_found_everywhere_and_a_clash_leaves_both_reachable() {
    let drover = started().await;
    let session = drover.session(json!({})).await;
    assert!(
        !turn(&drover, &session, "").await.contains("Skills")
            && !drover.model.requests()[0].tools.contains(&"skill".into())
    );
    repository(&drover);
    let places = [
        "sub/.claude/skills/deploy",
        ".agents/skills/group/deploy",
        "../home/.drover/skills/deploy",
        "../home/.claude/skills/deploy",
        "../home/.agents/skills/own",
    ];
    for (number, place) in places.iter().enumerate() {
        write_skill(&drover.work.join(place), &format!("Use when: LINE-{number}"), &format!("BODY-{number}"));
    }
    drover.write(".agents/skills/broken/SKILL.md", "---\nname: a\ndescription: x\nstray words\nb: c\n---");
    let place = json!({"cwd": drover.work.join("sub")});
    let names = ["project:deploy", "project:deploy-2", "drover:deploy", "deploy", "own"];
    let results = drover.calls(place.clone(), &names.map(|name| ("skill", json!({"name": name})))).await;
    let session = drover.session(place).await;
    let prompt = turn(&drover, &session, "").await;
    for (number, name) in names.iter().enumerate() {
        assert_holds(&results[number]["output"], &format!("BODY-{number}"));
        assert_holds(&prompt, &format!("- {name}: Use when: LINE-{number}"));
    }
    assert!(!prompt.contains("BODY-"));
    assert_holds(&warnings(&drover, &session).await, "broken/SKILL.md:4: ");
    write_skill(&drover.work.join(places[4]), "EDITED", "");
    let later = turn(&drover, &session, "").await;
    assert!(later.starts_with(&prompt) && later.contains("- own: EDITED"), "{later}");
}

#[tokio::test]
async fn nothing_is_read_outside_a_package_or_against_the_policy() {
    let drover = started().await;
    write_skill(&drover.work.join(".agents/skills/a"), "A", "BODY");
    write_skill(&drover.work.join("../home/.ssh"), "Hidden", "SECRET");
    drover.write("outside", "SECRET");
    by_hand(
        &drover,
        "cd .agents/skills; ln -s ../../../outside a/link; ln -s ~/.ssh keys; echo SECRET > a/key.pem; mkdir a/refs; echo FINE > a/refs/b.md",
    );
    drover.cli(&["policy", "deny", "read", "**/*.pem"]).await.exits(0);
    let outside = drover.work.join("outside");
    let paths =
        ["../../../outside", "link", outside.to_str().expect("text"), "key.pem", "missing", "refs", "refs/b.md"];
    let calls: Vec<_> = paths
        .iter()
        .map(|path| ("skill", json!({"name": "a", "path": path})))
        .chain([("skill", json!({"name": "ssh"}))])
        .collect();
    let results = drover.calls(json!({"mode": "auto"}), &calls).await;
    for (result, words) in
        results.iter().zip(["outside", "outside", "outside", "policy", "no file", "holds: b.md", "FINE", "no skill"])
    {
        assert_holds(&result["output"], words);
    }
    assert!(!json!(results).to_string().contains("SECRET"));
}

#[tokio::test]
async fn a_users_skill_keeps_to_its_file_and_the_rules_and_a_manual_one_to_the_user() {
    let drover = started().await;
    drover.write("../home/notes.md", "---\ndescription: Linked\n---\nLINKED");
    drover.write("../home/diary", "SECRET");
    drover.write(
        "../home/.drover/skills/ship/SKILL.md",
        "---\ndescription: S\ndisable-model-invocation: true\n---\nSHIP-BODY",
    );
    by_hand(&drover, "cd ~/.drover/skills; mkdir linked; ln -s ~/notes.md linked/SKILL.md; echo SECRET > ship/key.pem");
    drover.cli(&["policy", "deny", "read", "/**/*.pem"]).await.exits(0);
    let calls = [("linked", ""), ("linked", "diary"), ("ship", "key.pem"), ("ship", "")];
    let results =
        drover.calls(json!({}), &calls.map(|(name, path)| ("skill", json!({"name": name, "path": path})))).await;
    for (result, words) in results.iter().zip(["LINKED", "no file", "policy", "Only the user"]) {
        assert_holds(&result["output"], words);
    }
    let prompt = turn(&drover, &drover.session(json!({})).await, "$ship to $LINKED/bin").await;
    assert!(prompt.contains("SHIP-BODY") && !prompt.contains("The skill linked"), "{prompt}");
}

#[tokio::test]
async fn the_catalog_keeps_to_its_budget_and_a_mention_survives_compaction() {
    let mut drover = installed().await;
    drover.configure("", "context_window = 20000");
    drover.start().await;
    let write = |numbers: std::ops::Range<u32>| {
        numbers.for_each(|number| {
            write_skill(
                &drover.home.join(format!("skills/skill-{number:03}")),
                &"word ".repeat(40),
                &format!("BODY-{number}."),
            )
        })
    };
    let catalog = async |session| {
        text(&drover.events(session, "turn.prepared").await.pop().expect("a turn")["skills"]).to_owned()
    };
    let session = drover.session(json!({})).await;
    write(0..20);
    turn(&drover, &session, "").await;
    assert!(
        catalog(&session).await.len() <= 1600
            && catalog(&session).await.matches('…').count() == 20
            && warnings(&drover, &session).await.is_empty()
    );
    write(20..200);
    let prompt = turn(&drover, &session, "use $skill-199, and $Skill-199 again, for $5 in $HOME").await;
    assert!(catalog(&session).await.len() <= 1600);
    assert_holds(&warnings(&drover, &session).await, "do not fit");
    assert_eq!(prompt.matches("BODY-").count(), 1);
    drover.post(&format!("/sessions/{session}/compact"), json!({})).await;
    drover.event(&session, "history.compacted", 1).await;
    drover.restart().await;
    let prompt = turn(&drover, &session, "").await;
    assert!(prompt.contains("BODY-199.") && !prompt.contains("again, for"), "{prompt}");
}

#[tokio::test]
async fn a_roots_first_catalog_is_kept_and_availability_decides_only_whether_it_shows() {
    let mut drover = started().await;
    let machine = Machine::by_command(&drover);
    let root = beside(&drover, "far/skills");
    write_skill(&root.join("far"), "FIRST-LINE", "FAR-BODY");
    let gate = Gate::new();
    drover.model.on(
        "MARK",
        [
            Reply::new().wait(&gate).call("glob", json!({"pattern": "*"})),
            call("skill", json!({"name": "far"})),
            say("done"),
        ],
    );
    let session = drover.begin_with("MARK", json!({"roots": [{"environment": "box", "path": "~/skills"}]})).await;
    gate.reached(1).await;
    drover.post("/environments", machine.declaration.clone()).await;
    drover.post("/environments/box/test", json!({})).await;
    gate.open();
    drover.finish(&session).await;
    let requests = drover.model.seen("MARK");
    assert!(!requests[0].mentions("FIRST-LINE") && requests[1].history.starts_with(&requests[0].history));
    assert_holds(&requests[1].texts(Role::User).last(), "- far: FIRST-LINE");
    assert!(requests[2].mentions("FAR-BODY"));

    write_skill(&root.join("far"), "SECOND-LINE", "");
    machine.set(Line::Cut);
    standing(&drover, "failed").await;
    assert_holds(&turn(&drover, &session, "").await, "cannot be read for now");
    drover.restart().await;
    machine.set(Line::Up);
    drover.post("/environments/box/test", json!({})).await;
    let path = format!("/skills?session_id={session}");
    let (prompt, one, other) = tokio::join!(turn(&drover, &session, ""), drover.get(&path), drover.get(&path));
    assert!(prompt.matches("FIRST-LINE").count() == 2 && !prompt.contains("SECOND-LINE"), "{prompt}");
    assert!(
        one == other && one["items"][0]["authority"] == "executor" && one["items"][0]["description"] == "FIRST-LINE"
    );
    let discoveries = drover.events(&session, "skills.updated").await;
    assert_eq!(discoveries.iter().filter(|event| event["discovered"] != json!([])).count(), 1);
}

#[tokio::test]
#[ignore = "needs a sandbox"]
async fn a_skills_script_runs_in_the_sandbox() {
    let drover = started().await;
    write_skill(&drover.home.join("skills/tool"), "A", "Run run.sh");
    drover.write("../home/.drover/skills/tool/run.sh", "echo RAN");
    drover.model.on("MARK", [shell("sh ~/.drover/skills/tool/run.sh; cat ~/.drover/token"), say("done")]);
    let session = drover.begin_with("MARK", json!({"mode": "auto"})).await;
    let output = drover.event(&session, "tool.finished", 1).await["output"].take();
    assert!(text(&output).starts_with("RAN\ncat: "), "{output}");
}

#[tokio::test]
async fn skills_are_begun_checked_added_and_shown() {
    let drover = started().await;
    drover.cli(&["skills", "new", "Bad Name"]).await.exits(2);
    drover.cli(&["skills", "new", "mine"]).await.exits(0).prints(".agents/skills/mine/SKILL.md");
    drover.cli(&["skills", "new", "mine"]).await.exits(1).says("exists");
    drover.cli(&["skills", "check"]).await.exits(0);
    write_skill(&drover.work.join("shared/pack/Loose"), "Use when: needed", "FIRST");
    drover.cli(&["skills", "check", "shared"]).await.exits(1).prints("SKILL.md:3: ").prints("lower-case");
    repository(&drover);
    write_skill(&drover.work.join("shared/pack/Loose"), "Newer", "SECOND");
    drover
        .cli(&["skills", "add", &format!("file://{}", drover.work.display()), "--path", "shared"])
        .await
        .exits(0)
        .prints("loose");
    drover.cli(&["skills", "show", "loose"]).await.exits(0).prints("FIRST");
    drover.cli(&["skills", "add", "shared"]).await.exits(1).says("already");
    drover.cli(&["skills", "add", "shared/pack/Loose", "--replace"]).await.exits(0);
    drover.cli(&["skills"]).await.exits(0).prints("loose  drover   Newer").prints("mine   project");
    by_hand(&drover, "ln -s ~/.drover/token shared/pack/Loose/leak");
    drover.cli(&["skills", "add", "shared", "--replace"]).await.exits(2).says("leads outside");
    drover.cli(&["skills", "add", "missing"]).await.exits(2).says("No such file");
    drover.cli(&["skills", "show", "nothing"]).await.exits(2);
}

#[tokio::test]
async fn a_slash_command_becomes_its_text_and_a_projects_takes_trust() {
    let drover = started().await;
    drover.write(
        ".claude/commands/git/Fix.md",
        "\u{feff}---\r\ndescription: Fixes\r\nargument-hint: [issue]\r\n---\r\nFix $0: $ARGUMENTS\r\n",
    );
    drover.write("../home/.claude/commands/own.md", "Own text");
    drover.write("../home/.claude/commands/swap.md", "$ARGUMENTS[1] $0");
    write_skill(&drover.home.join("skills/deploy"), "A", "SKILL-BODY");
    let session = drover.session(json!({})).await;
    drover.model.otherwise(say("done"));
    let send = async |text: &str| {
        drover.attempt("POST", &format!("/sessions/{session}/messages"), json!({"text": text, "queue": true})).await
    };
    send("/git:fix 12").await.refuses(422, "untrusted_command", "policy trust");
    drover.cli(&["policy", "trust", "--yes"]).await.exits(0).prints("Fix $0");
    drover.cli(&["commands"]).await.exits(0).prints("/git:fix [issue]  project  Fixes");
    for text in ["/git:fix 12 now", "/own more", "/deploy it", "/usr/bin is full", "/unknown", "/swap a b"] {
        assert_eq!(send(text).await.status, 202);
    }
    drover.finish_turn(&session, 6).await;
    let messages = drover.events(&session, "message.added").await;
    let sent: Vec<&Value> =
        messages.iter().filter(|message| message["role"] == "user").map(|message| &message["text"]).collect();
    assert_eq!(
        sent,
        ["Fix 12: 12 now", "Own text\n\nARGUMENTS: more", "/deploy it", "/usr/bin is full", "/unknown", "b a"]
    );
    assert!(drover.model.requests().pop().expect("a request").mentions("SKILL-BODY"));
}
