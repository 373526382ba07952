//! Children, their roles, and the reviewer that screens their approvals.

use drover_testkit::{Drover, Gate, Reply, Role, assert_holds, call, eventually, is_alive, say};
use serde_json::{Value, json};

use crate::{
    installed,
    machines::{Machine, beside, by_hand, repository},
    shell, started, text,
};

fn spawn(task: &str, mut more: Value) -> Reply {
    more["task"] = task.into();
    call("spawn", more)
}

/// A call about the child that the first result names.
fn about_child(arguments: Value) -> Reply {
    Reply::with(move |request| {
        let mut arguments = arguments.clone();
        arguments["id"] = request.texts(Role::Tool)[0].split_whitespace().nth(2).into();
        call("child", arguments)
    })
}

async fn child(drover: &Drover, parent: &str, number: usize) -> String {
    text(&drover.event(parent, "child.started", number).await["id"]).to_owned()
}

#[tokio::test]
async fn a_childs_approval_shows_its_ancestry_and_its_answer_comes_back_across_a_crash() {
    let mut drover = started().await;
    drover.model.on("TOP", [spawn("MIDDLE", json!({"model": "anthropic/m"})), say("top is done")]);
    drover.model.on("MIDDLE", [spawn("BOTTOM", json!({})), say("FROM-THE-SECOND")]);
    drover.model.on("BOTTOM", [shell("echo $MINE >> ran"), say("FROM-THE-THIRD")]);
    let top = drover.begin_with("TOP", json!({"mode": "ask", "env": {"MINE": "x", "PATH": "/usr/bin:/bin"}})).await;
    let (asked, middle) = (drover.pending().await, child(&drover, &top, 1).await);
    assert_eq!(asked["ancestors"], json!([{"id": top, "title": "test"}, {"id": middle, "title": "MIDDLE"}]));
    assert_eq!(drover.get(&format!("/interactions?session_id={top}")).await["items"][0]["id"], asked["id"]);
    assert_eq!(drover.get(&format!("/sessions?parent_id={top}")).await["items"][0]["status"], "waiting");
    drover.cli(&["attach", &top]).await.exits(3).says("session \"BOTTOM\", started by test › MIDDLE");
    drover
        .attempt("PATCH", &format!("/sessions/{middle}"), json!({"mode": "auto"}))
        .await
        .refuses(409, "too_wide", "ask");

    drover.restart().await;
    let mut stream =
        drover_testkit::Events::open(drover.api("GET", &format!("/sessions/{top}/events?children=true"))).await;
    drover.allow(&asked).await;
    stream.find(|update| update["type"] == "tool.started" && update["session_id"] == asked["session_id"]).await;
    assert_eq!(drover.finish(&top).await, "top is done");
    assert!(
        drover.read("ran") == "x\n"
            && drover.model.last("MIDDLE").mentions("FROM-THE-THIRD")
            && drover.model.last("TOP").mentions("FROM-THE-SECOND")
    );
    assert!(drover.model.last("BOTTOM").path.ends_with("/messages") && !drover.model.last("BOTTOM").mentions("TOP"));
    assert_eq!(drover.get(&format!("/sessions/{top}")).await["usage"]["output_tokens"], 30);

    drover.attempt("PATCH", &format!("/sessions/{top}"), json!({"mode": "read-only"})).await;
    drover.event(text(&asked["session_id"]), "session.updated", 1).await;
    assert_eq!(drover.get(&format!("/sessions/{}", text(&asked["session_id"]))).await["mode"], "read-only");
    let bottom = text(&asked["session_id"]);
    drover.cli(&["sessions", "delete", &top, bottom]).await.exits(0).says(&format!("deleted its child {bottom}"));
    assert_eq!(drover.get("/sessions").await["items"], json!([]));
}

#[tokio::test]
async fn parent_and_child_message_each_other_and_the_parent_lists_and_cancels() {
    let drover = started().await;
    let gate = Gate::new();
    drover.model.on("TOP", [spawn("WORKER", json!({"background": true})), say("waiting")]);
    drover.model.on(
        "WORKER",
        [Reply::new().wait(&gate).call("parent", json!({"text": "HALF-WAY"})), shell("echo $$ > pid; sleep 600")],
    );
    drover.model.on(
        "HALF-WAY",
        [
            call("child", json!({"action": "list"})),
            shell(crate::HOLD),
            about_child(json!({"action": "cancel"})),
            say("waiting"),
        ],
    );
    drover
        .model
        .on("has been interrupted", [about_child(json!({"action": "message", "text": "ONE-MORE"})), say("done")]);
    drover.model.on("ONE-MORE", [say("SECOND-ANSWER")]);
    let top = drover.begin("TOP").await;
    drover.event(&top, "turn.waiting", 1).await;
    assert_eq!(drover.get(&format!("/sessions/{top}")).await["status"], "waiting");
    gate.open();
    let command = drover.pid_in("pid").await;
    drover.write("go", "");
    assert_eq!(drover.finish(&top).await, "done");
    let last = drover.model.last("has been interrupted");
    assert!(
        last.mentions("(running): WORKER") && last.mentions("SECOND-ANSWER") && !is_alive(command),
        "{:?}",
        last.history
    );
}

#[tokio::test]
async fn an_interrupt_stops_the_tree_and_a_deleted_child_wakes_its_parent() {
    let drover = started().await;
    drover.model.on("TOP", [spawn("MIDDLE", json!({})), say("done")]);
    drover.model.on("MIDDLE", [spawn("BOTTOM", json!({"background": true})), say("waiting")]);
    drover.model.on("BOTTOM", [shell("echo $$ > pid; sleep 600")]);
    let top = drover.begin("TOP").await;
    let command = drover.pid_in("pid").await;
    drover.post(&format!("/sessions/{top}/interrupt"), json!({})).await;
    assert_eq!(drover.event(&top, "turn.finished", 1).await["outcome"], "interrupted");
    assert!(
        !is_alive(command) && drover.get("/sessions?status=idle").await["items"].as_array().map(Vec::len) == Some(3)
    );

    drover.model.on("AGAIN", [spawn("ASKER", json!({})), say("done")]);
    drover.model.on("ASKER", [call("ask", json!({"question": "Well?"}))]);
    drover.message(&top, "AGAIN").await;
    drover.cli(&["sessions", "delete", text(&drover.pending().await["session_id"])]).await.exits(0);
    drover.finish_turn(&top, 2).await;
    assert!(drover.model.last("AGAIN").mentions("was deleted"));
}

#[tokio::test]
async fn depth_and_concurrency_are_bounded_and_a_waiting_parent_holds_no_slot() {
    let mut drover = installed().await;
    drover.configure("children = { depth = 2, at_once = 1 }", "");
    drover.start().await;
    let three = (0..2).fold(spawn("MIDDLE", json!({})), |reply, _| reply.call("spawn", json!({"task": "MIDDLE"})));
    drover.model.on("TOP", [three, say("done")]);
    drover.model.on("MIDDLE", [spawn("BOTTOM", json!({})), say("done")]);
    drover
        .model
        .on("BOTTOM", [shell("mkdir held && sleep 0.1 && rmdir held && echo x >> ran || touch clash"), say("done")]);
    drover.finish(&drover.begin("TOP").await).await;
    assert!(drover.read("ran") == "x\nx\nx\n" && !drover.work.join("clash").exists());
    let offered = |mark: &str, tool: &str| drover.model.last(mark).tools.iter().any(|name| name == tool);
    assert_eq!(
        [
            offered("TOP", "schedule"),
            offered("MIDDLE", "schedule"),
            offered("MIDDLE", "spawn"),
            offered("BOTTOM", "spawn")
        ],
        [true, false, true, false]
    );
}

#[tokio::test]
async fn a_family_has_one_budget() {
    let mut drover = installed().await;
    drover.configure("budgets.session.tokens = 40", "");
    drover.start().await;
    drover.model.on("TOP", [spawn("WORKER", json!({})), say("done")]);
    drover.model.on("WORKER", [shell("echo >> n; wc -l < n")]);
    let top = drover.begin("TOP").await;
    let asked = drover.pending().await;
    assert!(
        asked["session_id"] == child(&drover, &top, 1).await && text(&asked["body"]).contains("45 of 40"),
        "{asked}"
    );
    drover.resolve(&asked, json!({"decision": "deny"})).await;
    assert_eq!(drover.pending().await["session_id"], top);
    eventually("the report", async || {
        (drover.get(&format!("/usage?session_id={top}")).await["total"]["calls"] == 3).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_role_sets_instructions_tools_and_model_and_a_repositorys_takes_trust() {
    let drover = started().await;
    drover.write(".claude/agents/Scout.md", "\u{feff}---\r\nname: scout\r\ndescription: Use when: looking\r\ntools: Read, Bash, WebFetch(domain:example.com), WebSearch, schedule\r\nmodel: sonnet\r\n---\r\nROLE-TEXT\r\n");
    drover.write(
        "../home/.drover/agents/careful.md",
        "---\nmode: read-only\nmodel: gemini/m\ndisallowedTools: [Grep]\n---\nBe careful.",
    );
    drover.model.on("WORKER", [call("write", json!({"path": "made", "content": ""})), say("done")]);
    let calls = ["scout", "careful"].map(|role| ("spawn", json!({"task": "WORKER", "role": role})));
    assert_holds(&drover.calls(json!({}), &calls).await[0]["output"], "no role \"scout\". The roles are: careful");
    let careful = drover.model.last("WORKER");
    assert!(
        careful.path.contains("models/m:") && careful.mentions("read-only") && !careful.tools.contains(&"grep".into())
    );

    drover.cli(&["policy", "trust", "--yes"]).await.exits(0).prints("ROLE-TEXT");
    drover.calls(json!({}), &calls[..1]).await;
    let scout = drover.model.last("WORKER");
    assert!(
        scout.mentions("ROLE-TEXT")
            && drover.model.requests().pop().expect("a request").mentions("- scout: Use when: looking")
    );
    assert_eq!(scout.tools, ["read", "shell", "process", "parent", "schedule"]);
    assert!(!drover.work.join("made").exists());
}

#[tokio::test]
async fn a_child_works_in_a_worktree_or_on_another_machine() {
    let drover = started().await;
    repository(&drover);
    drover.model.on("WORKER", [shell("echo LINE > made"), say("done")]);
    let script = [
        spawn("WORKER", json!({"worktree": true})),
        shell("test ! -e made"),
        about_child(json!({"action": "diff"})),
        about_child(json!({"action": "merge"})),
        say("done"),
    ];
    drover.model.on("TOP", script);
    let top = drover.begin("TOP").await;
    drover.finish(&top).await;
    assert!(
        drover.events(&top, "tool.finished").await.iter().all(|result| result["outcome"] == "ok")
            && drover.model.last("TOP").mentions("+LINE")
    );
    assert_eq!(by_hand(&drover, "git show HEAD:made"), "LINE");

    drover.post("/environments", Machine::by_command(&drover).declaration.clone()).await;
    let far = beside(&drover, "far/project");
    drover.model.on(
        "AFAR",
        [
            spawn("WORKER", json!({"environment": "box"})),
            spawn("WORKER", json!({"environment": "box", "cwd": far})),
            say("done"),
        ],
    );
    let top = drover.begin_with("AFAR", json!({"mode": "auto"})).await;
    let asked = drover.pending().await;
    assert_holds(&asked["title"], "Start a child in box:");
    drover.allow(&asked).await;
    drover.finish(&top).await;
    assert!(far.join("made").exists() && drover.model.last("AFAR").mentions("give `cwd`"));
}

#[tokio::test]
async fn a_reviewer_denies_or_allows_what_the_parent_could_do_and_the_rest_goes_to_a_person() {
    let drover = started().await;
    let outside = call("shell", json!({"command": "touch WIDE", "outside": true}));
    drover.model.on("TOP", [spawn("WORKER", json!({"mode": "ask"})), say("done")]);
    drover
        .model
        .on("WORKER", [shell("touch FINE"), shell("touch HARMFUL"), outside, shell("touch MUDDLED"), say("done")]);
    let verdict = |word: &str| say(json!({"verdict": word, "reason": "BECAUSE"}).to_string());
    [("touch FINE", "allow"), ("touch HARMFUL", "deny"), ("touch WIDE", "allow")]
        .into_iter()
        .for_each(|(mark, word)| drover.model.on(mark, [verdict(word)]));
    drover.model.on("touch MUDDLED", [Reply::status(400, json!({"error": {"message": "no"}}))]);
    let top = drover.session(json!({"mode": "auto"})).await;
    drover.post(&format!("/sessions/{top}/messages"), json!({"text": "TOP", "screen": {"model": "responses/m"}})).await;
    for body in ["touch WIDE", "touch MUDDLED"] {
        let asked = drover.pending().await;
        assert_eq!(asked["body"], body);
        drover.resolve(&asked, json!({"decision": "deny"})).await;
    }
    drover.finish(&top).await;
    assert_eq!(
        ["FINE", "HARMFUL", "WIDE", "MUDDLED"].map(|name| drover.work.join(name).exists()),
        [true, false, false, false]
    );
    assert!(drover.model.last("WORKER").mentions("A reviewer denied this call.\nTheir reason: BECAUSE"));
}

#[tokio::test]
async fn the_task_list_is_shown() {
    let drover = started().await;
    drover.model.on("MARK", [call("plan", json!({"tasks": ["[x] Look", "- [>] Mend", "Test"]})), say("done")]);
    drover.cli(&["run", "MARK"]).await.exits(0).says("[x] Look\n[>] Mend\n[ ] Test");
}

#[tokio::test]
async fn a_child_that_is_being_made_is_narrowed_with_its_parent_and_reading_makes_no_branch() {
    let drover = started().await;
    repository(&drover);
    by_hand(
        &drover,
        "git config filter.slow.smudge \"touch $PWD/../making; until [ -e $PWD/../go ]; do sleep 0.02; done; cat\"; \
         echo 'slow filter=slow' > .gitattributes; echo x > slow; git add .; git commit -qm slow",
    );
    let errand = || spawn("ERRAND", json!({"worktree": true}));
    drover.model.on("ERRAND", [say("did")]);
    drover.model.on("TOP", [errand(), errand(), say("done")]);
    let top = drover.begin("TOP").await;
    drover_testkit::until("the checkout", || drover.work.join("../making").exists()).await;
    drover.attempt("PATCH", &format!("/sessions/{top}"), json!({"mode": "read-only"})).await;
    drover.write("../go", "");
    drover.finish(&top).await;
    assert_eq!(drover.event(&top, "child.started", 1).await["settings"]["mode"], "read-only");
    assert_eq!(drover.event(&top, "tool.finished", 2).await["outcome"], "denied");
}
