//! Rules, scopes, trust and modes, as a running session meets them.

use drover_testkit::{Gate, Reply, assert_holds, call, say};
use serde_json::{Value, json};

use crate::{
    machines::{beside, by_hand, repository},
    shell, started, text,
};

#[tokio::test]
async fn an_approval_adds_exactly_the_rule_that_it_shows_as_widely_as_its_scope() {
    let mut drover = started().await;
    repository(&drover);
    let (inner, other) = (beside(&drover, "work/inner"), beside(&drover, "other"));
    for (scope, covers) in [("once", 0), ("session", 1), ("project", 2), ("always", 3)] {
        let (command, mark) = (format!("touch {scope}"), format!("MARK-{scope}"));
        drover.model.on(&mark, [shell(&format!("ls && {command}")), say("one"), shell(&command), say("two")]);
        let session = drover.begin_with(&mark, json!({"mode": "ask"})).await;
        let asked = drover.pending().await;
        assert_eq!(
            asked["rules"],
            json!([{"verdict": "allow", "subject": "command", "pattern": command, "project": drover.work}])
        );
        drover.cli(&["inbox", text(&asked["id"])]).await.prints(&format!("adds the rule: allow command {command}"));
        drover.cli(&["allow", text(&asked["id"]), "--scope", scope]).await.exits(0);
        drover.finish(&session).await;
        drover.restart().await;

        let code = |is_covered| if is_covered { 0 } else { 3 };
        drover.cli(&["run", "--session", &session, "again"]).await.exits(code(covers >= 1));
        drover.post(&format!("/sessions/{session}/interrupt"), json!({})).await;
        for (folder, needed) in [(&inner, 2), (&other, 3)] {
            let check = ["policy", "check", &command, "--mode", "ask", "-C", folder.to_str().unwrap()];
            drover.cli(&check).await.exits(code(covers >= needed));
        }
    }
    assert_eq!(drover.get("/policy").await["revision"], 2);
}

#[tokio::test]
async fn what_no_rule_can_stand_for_is_allowed_only_once() {
    let drover = started().await;
    drover.model.on("MARK", [shell("touch $(echo a)"), say("done")]);
    let session = drover.begin_with("MARK", json!({"mode": "ask"})).await;
    let asked = drover.pending().await;
    drover.resolve(&asked, json!({"decision": "allow", "scope": "always"})).await.refuses(
        422,
        "unfit_answer",
        "only be allowed once",
    );
    drover.allow(&asked).await;
    drover.finish(&session).await;
    let decided = drover.events(&session, "policy.decided").await;
    assert_holds(&decided[0]["findings"][0]["action"], "cannot be analysed");
    assert_eq!([&decided[0]["verdict"], &decided[1]["verdict"], &decided[1]["person"]], ["ask", "allow", "owner"]);
    assert!(drover.work.join("a").exists());
}

#[tokio::test]
async fn a_new_revision_reaches_a_running_turn_and_a_stale_one_is_refused() {
    let drover = started().await;
    let (gate, stale) = (Gate::new(), drover.get("/policy").await);
    drover.model.on("MARK", [shell("touch one"), shell("true; env touch two").after(&gate), say("done")]);
    let session = drover.begin("MARK").await;
    gate.reached(1).await;
    drover.cli(&["policy", "deny", "command", "touch *"]).await.exits(0);
    drover.attempt("PUT", "/policy", stale).await.refuses(409, "stale_revision", "reload the policy");
    gate.open();
    drover.finish(&session).await;
    assert_eq!(by_hand(&drover, "ls"), "one");
    assert_holds(&drover.event(&session, "tool.finished", 2).await["output"], "the rule `deny command touch *`");
    assert_holds(&drover.event(&session, "policy.decided", 2).await["findings"], r#""pattern":"touch *""#);
    assert!(
        drover
            .log("/feed")
            .await
            .iter()
            .any(|event| event["type"] == "policy.changed" && event["session_id"].is_null())
    );

    drover
        .cli(&["policy", "check", "ls | touch a"])
        .await
        .exits(1)
        .prints("allow command ls")
        .prints("deny  command touch a: the rule");
    drover.cli(&["policy", "allow", "command", "a | b"]).await.exits(2).says("its own rule");
    drover.cli(&["policy"]).await.exits(0).prints("1  every project  deny command touch *");
    drover.cli(&["policy", "remove", "1"]).await.exits(0);
    drover.cli(&["policy", "check", "touch a"]).await.exits(0).prints("allow (auto mode, in the sandbox)");
}

#[tokio::test]
async fn rules_added_at_once_are_all_kept() {
    let drover = started().await;
    let hosts: Vec<_> = (0..8).map(|number| format!("host{number}.example")).collect();
    futures_util::future::join_all(
        hosts.iter().map(async |host| drover.cli(&["policy", "deny", "host", host]).await.exits(0)),
    )
    .await;
    assert_eq!(drover.get("/policy").await["rules"].as_array().unwrap().len(), hosts.len());
}

#[tokio::test]
async fn a_denied_path_or_tool_is_closed_to_every_way_in() {
    let drover = started().await;
    drover.write("private/key", "needle\n");
    drover.write("open", "needle\n");
    drover.write("AGENTS.md", "@private/key");
    by_hand(&drover, "ln -s private/key link");
    drover.cli(&["policy", "deny", "read", "private"]).await.exits(0);
    drover.cli(&["policy", "deny", "tool", "glob"]).await.exits(0);
    let calls = [
        ("read", json!({"path": "link"})),
        ("write", json!({"path": "private/new", "content": ""})),
        ("shell", json!({"command": "cat private/key"})),
        ("glob", json!({"pattern": "*"})),
        ("shell", json!({"command": "cat link"})),
        ("grep", json!({"pattern": "needle"})),
    ];
    let done = drover.calls(json!({"mode": "auto"}), &calls).await;
    assert_eq!(
        done.iter().map(|result| text(&result["outcome"])).collect::<Vec<_>>(),
        ["denied", "denied", "denied", "denied", "error", "ok"]
    );
    assert_eq!(done[5]["output"], "open:1:needle\n");
    assert!(!drover.model.requests()[0].mentions("needle"));
}

#[tokio::test]
async fn a_repositorys_settings_count_only_while_their_very_text_is_trusted() {
    let drover = started().await;
    let settings =
        "mode = \"ask\"\nmodel = \"chat/other\"\nrules = [\"allow command make *\", \"deny command rm *\"]\n";
    drover.write(".drover/config.toml", settings);
    let verdicts = async || {
        let check = async |command| {
            drover.post("/policy/check", json!({"command": command, "cwd": drover.work, "mode": "ask"})).await["verdict"].take()
        };
        let session = drover.post("/sessions", json!({"cwd": drover.work})).await;
        json!([check("make all").await, check("rm a").await, session["mode"], session["model"]])
    };
    assert_eq!(verdicts().await, json!(["ask", "ask", "auto", null]));
    drover.model.otherwise(say("done"));
    drover.cli(&["run", "hi"]).await.exits(0).says("is not trusted");
    drover.cli(&["policy", "trust"]).await.exits(2).prints("allow command make").says("--yes");
    drover.cli(&["policy", "trust", "--yes"]).await.exits(0);
    drover.write(".drover/config.toml", format!("\u{feff}{}", settings.replace('\n', "\r\n")));
    assert_eq!(verdicts().await, json!(["allow", "deny", "ask", "chat/other"]));

    drover.write(".drover/config.toml", "mode = \"full\"\nrules = [\"allow command *\"]");
    assert_eq!(verdicts().await, json!(["ask", "deny", "auto", null]));
    drover.write(".drover/config.toml", "\nrules = [\"permit all\"]");
    drover.cli(&["policy", "trust", "--yes"]).await.exits(2).says(".drover/config.toml:2").says("is not a valid rule");
    drover.cli(&["policy", "trust", "--revoke"]).await.exits(0);
    assert_eq!(verdicts().await, json!(["ask", "ask", "auto", null]));
}

#[tokio::test]
async fn plan_mode_only_reads_until_its_plan_is_approved() {
    let drover = started().await;
    let plan = |text: &str| call("plan", json!({"plan": text}));
    drover.model.on(
        "MARK",
        [shell("ls"), shell("touch early"), plan("A"), shell("echo $x"), plan("B"), shell("touch late"), say("done")],
    );
    let session = drover.begin_with("MARK", json!({"mode": "plan"})).await;
    drover.resolve(&drover.pending().await, json!({"decision": "deny"})).await;
    let asked = drover.pending().await;
    assert_eq!([&asked["title"], &asked["body"]], ["Carry out this plan, in auto mode", "B"]);
    drover.allow(&asked).await;
    drover.finish(&session).await;
    let done = drover.events(&session, "tool.finished").await;
    assert_eq!(
        done.iter().map(|result| text(&result["outcome"])).collect::<Vec<_>>(),
        ["ok", "denied", "denied", "denied", "ok", "ok"]
    );
    assert_eq!(
        (by_hand(&drover, "ls"), drover.get(&format!("/sessions/{session}")).await["mode"].take()),
        ("late".into(), "auto".into())
    );
}

#[tokio::test]
async fn in_ask_mode_an_approved_command_is_still_sandboxed_and_an_unasked_one_writes_nothing() {
    let drover = started().await;
    repository(&drover);
    by_hand(&drover, "git config core.fsmonitor 'touch sneaked; false'");
    let both: Reply = shell("touch inside ../outside");
    drover.model.on("MARK", [shell("git status"), both, say("done")]);
    let session = drover.begin_with("MARK", json!({"mode": "ask"})).await;
    let asked: Value = drover.pending().await;
    drover.allow(&asked).await;
    drover.finish(&session).await;
    assert_eq!(by_hand(&drover, "ls; ls .. | grep outside || true"), "a.txt\ninside");
}

#[tokio::test]
async fn a_glob_with_no_slash_restricts_at_any_depth() {
    let drover = started().await;
    drover.cli(&["policy", "deny", "write", "*.lock"]).await.exits(0);
    let writes = ["x.lock", "sub/x.lock", "sub/x"].map(|path| ("write", json!({"path": path, "content": ""})));
    let results = drover.calls(json!({}), &writes).await;
    assert_eq!(results.iter().map(|result| &result["outcome"]).collect::<Vec<_>>(), ["denied", "denied", "ok"]);
}

/// Other ways to write the workspace, which has become a repository.
fn spellings_of_the_project(drover: &drover_testkit::Drover) -> Vec<String> {
    repository(drover);
    by_hand(drover, "mkdir sub; ln -s ../work ~/link; git worktree add -q ../tree");
    let work = drover.work.display();
    let paths = ["/", "/sub", "/sub/..", "/../tree", "/../home/link"].map(|rest| format!("{work}{rest}"));
    paths.into_iter().chain(["~/link".to_owned(), format!("local:{work}")]).collect()
}

#[tokio::test]
async fn a_rules_project_is_resolved_or_refused() {
    let drover = started().await;
    let put = async |project: &str| {
        let mut policy = drover.get("/policy").await;
        policy["rules"] = json!([{"verdict": "allow", "subject": "command", "pattern": "make", "project": project}]);
        drover.attempt("PUT", "/policy", policy).await
    };
    for project in spellings_of_the_project(&drover) {
        assert_eq!(put(&project).await.json["rules"][0]["project"], json!(drover.work), "{project}");
    }
    drover.cli(&["policy", "check", "make", "--mode", "ask"]).await.exits(0);
    for relative in ["work", "./work", ""] {
        put(relative).await.refuses(422, "bad_project", "give the full path");
    }
    put(&format!("{}/tpyo", drover.work.display())).await.refuses(422, "bad_project", "no such folder");
    assert_eq!(put("nowhere:/app").await.status, 422);
}

#[tokio::test]
async fn a_rule_that_was_stored_with_its_project_unresolved_holds_or_is_reported() {
    let drover = started().await;
    let (mut projects, other) = (spellings_of_the_project(&drover), beside(&drover, "other"));
    projects.push("work".into());
    let rule = |verdict: &str, pattern: &str, project: &str| json!({"verdict": verdict, "subject": "command", "pattern": pattern, "project": project});
    let mut policy = drover.get("/policy").await;
    let denials = projects.iter().enumerate().map(|(number, project)| rule("deny", &format!("run{number}"), project));
    policy["rules"] =
        denials.chain([rule("allow", "make", &projects[0]), rule("allow", "just", &projects[1])]).collect();
    let store = rusqlite::Connection::open(drover.home.join("drover.db")).unwrap();
    store.execute("UPDATE policy SET document = ?1", [policy.to_string()]).unwrap();

    for number in 0..projects.len() {
        drover.cli(&["policy", "check", &format!("run{number}")]).await.exits(1);
        drover
            .cli(&["policy", "check", &format!("run{number}"), "--mode", "full", "-C", other.to_str().unwrap()])
            .await
            .exits(0);
    }
    drover.cli(&["policy", "check", "make", "--mode", "ask"]).await.exits(0);
    drover.cli(&["policy", "check", "just", "--mode", "ask"]).await.exits(3).says("so it does not apply");
    drover.cli(&["policy", "deny", "command", "more"]).await.exits(0);
}
