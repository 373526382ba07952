//! `drover run` in a script: with rules, a budget and a step limit of its own, and with nobody to ask.

use drover_testkit::{Drover, Gate, Receiver, Reply, Role, Usage, assert_holds, call, say};
use serde_json::{Value, json};

use crate::{installed, machines::repository, names::with_names, shell, started, text};

const TOLD: &str = "nobody can be asked in this run";
/// A dollar for each thousand tokens of input.
const PRICE: &str = "[models.\"chat/m\"]\ninput_price = 1000\noutput_price = 0";

/// A step that is never the same as an earlier one, and has a thousand tokens of input.
fn costly_step() -> Reply {
    Reply::with(|request| {
        let pattern = format!("*{}", request.history.len());
        call("glob", json!({"pattern": pattern})).usage(Usage { input: 1000, output: 0, ..Usage::default() })
    })
}

fn exists(drover: &Drover, name: &str) -> bool {
    drover.work.join(name).exists()
}

#[tokio::test]
async fn what_would_ask_is_denied_and_named_and_the_run_goes_on() {
    let mut drover = installed().await;
    with_names(&mut drover, &["new.test", "known.test"]);
    drover.start().await;
    repository(&drover);
    let server = Receiver::start().await;
    let curl = |host| shell(&format!("curl -sS {}/{host}", server.url.replace("127.0.0.1", host)));
    let question = call("ask", json!({"question": "Which colour?"}));
    let spawn = call("spawn", json!({"task": "CHILD"}));
    drover.model.on("CHILD", [shell("touch by-child"), say("I could not")]);
    drover.model.on("MARK", [curl("new.test"), curl("known.test"), question, spawn, shell("rm -r ."), say("done")]);

    let flags = ["--deny-asks", "--allow", "host known.test", "--ask", "command touch *", "--deny", "command rm *"];
    let output = drover.cli(&[&["run", "--mode", "auto"], &flags[..], &["MARK"]].concat()).await.exits(0);
    let output = output.prints("done").says("4 actions were denied:").says("--allow 'host new.test'");
    output.says("Which colour?").says(&format!("touch by-child ({TOLD})")).says("the rule `deny command rm *`");
    assert_eq!((server.all("/new.test").len(), server.all("/known.test").len()), (0, 1));
    assert!(!exists(&drover, "by-child"));
    let last = drover.model.last("MARK");
    assert!(last.mentions("A command tried to reach new.test"));
    assert_holds(last.texts(Role::Tool)[2], TOLD);
    assert!(drover.model.last("CHILD").mentions(TOLD));

    // A plan is not approved, and `--json` lists that in its last event.
    drover.model.on("PROPOSE", [call("plan", json!({"plan": "Touch it"})), shell("touch planned"), say("done")]);
    let output = drover.cli(&["run", "--mode", "plan", "--deny-asks", "--json", "PROPOSE"]).await.exits(0);
    let finished: Value = serde_json::from_str(output.stdout.lines().last().unwrap()).unwrap();
    assert_holds(&finished["data"]["denied"][0]["action"], "Touch it");
    assert_eq!(finished["data"]["denied"][0]["reason"], TOLD);
    assert!(!exists(&drover, "planned"));
}

#[tokio::test]
async fn rules_hold_across_a_crash_for_their_run_alone_and_never_against_a_stored_denial() {
    let (mut drover, gate) = (started().await, Gate::new());
    drover.cli(&["policy", "deny", "command", "touch never"]).await.exits(0);
    drover.model.on("MARK", [shell("touch mine").after(&gate), shell("touch never"), shell("mkdir asks"), say("done")]);
    let run = ["run", "--mode", "ask", "--detach", "--deny-asks", "--allow", "command touch *", "MARK"];
    let session = drover.cli(&run).await.exits(0).stdout.trim().to_owned();
    drover.model.asked("MARK", 1).await;
    drover.model.on("OTHER", [shell("touch other")]);
    drover.cli(&["run", "--mode", "ask", "OTHER"]).await.exits(3);
    drover.restart().await;
    gate.open();
    drover.cli(&["attach", &session]).await.exits(0).says("2 actions were denied").says("--allow 'command mkdir asks'");
    assert_eq!(["mine", "never", "asks", "other"].map(|name| exists(&drover, name)), [true, false, false, false]);

    drover.model.on("LATER", [shell("touch later")]);
    drover.cli(&["run", "--session", &session, "LATER"]).await.exits(3);
    // Nor do rules join a turn that somebody else has begun.
    let limits = json!({"rules": [{"verdict": "allow", "subject": "command", "pattern": "*"}]});
    drover.post(&format!("/sessions/{session}/messages"), json!({"text": "NEXT", "limits": limits})).await;
    assert_eq!(drover.event(&session, "message.queued", 1).await["queue"], true);
    assert_eq!(drover.get("/policy").await["rules"].as_array().map(Vec::len), Some(1));
}

#[tokio::test]
async fn an_agent_gets_out_of_its_runs_rules_neither_by_a_child_nor_by_a_schedule() {
    let drover = started().await;
    drover.write("private", "the-private-text");
    drover.write("sub/file", "");
    drover.model.on("CHILD", [call("read", json!({"path": "../private"})), say("I could not")]);
    let spawn = call("spawn", json!({"task": "CHILD", "cwd": drover.work.join("sub")}));
    let schedule = call("schedule", json!({"action": "add", "prompt": "Read it", "every_seconds": 3600}));
    drover.model.on("MARK", [spawn, schedule, shell("touch asks")]);
    // A run's rule asks in `full` mode too.
    let run = ["run", "--mode", "full", "--deny", "read ./private", "--ask", "command touch *", "MARK"];
    drover.cli(&run).await.exits(3).says("cannot create a schedule");
    assert_holds(drover.model.last("CHILD").texts(Role::Tool)[0], "given for this run");
    assert_eq!(drover.get("/schedules").await["items"], json!([]));
}

#[tokio::test]
async fn a_spent_budget_or_step_limit_fails_the_run_and_the_next_counts_anew() {
    let drover = started().await;
    drover.cli(&["run", "--budget-usd", "1", "MARK"]).await.exits(2).says("chat/m, whose price is unknown");
    drover.cli(&["run", "--allow", "command a | b", "MARK"]).await.exits(2).says("give each part");
    assert_eq!(drover.get("/sessions").await["items"], json!([]));

    drover.configure("", PRICE);
    // The call that writes the title counts too, and may end at any time, so the exact sums vary.
    let cases = [
        ("DOLLARS", ["--budget-usd", "2"], "the run's budget is spent ($2"),
        ("AGAIN", ["--budget-usd", "2"], "the run's budget is spent ($2"),
        ("TOKENS", ["--budget-tokens", "1500"], "of 1500 tokens)"),
        ("STEPS", ["--max-steps", "2"], "the run has reached its limit of 2 steps"),
    ];
    for (index, (mark, flags, message)) in cases.into_iter().enumerate() {
        drover.model.on(mark, [costly_step()]);
        let command: &[_] = if index == 0 { &["run", mark] } else { &["run", "--continue", mark] };
        drover.cli(&[command, &flags].concat()).await.exits(1).says(message);
        assert_eq!(drover.model.seen(mark).len(), 2);
    }

    // A child spends the same budget. So does one on a model whose cost cannot be counted.
    drover.model.on("CHILD", [costly_step()]);
    for (mark, model, message) in [("PRICED", "chat/m", "budget is spent"), ("FREE", "chat/x", "no known price")] {
        drover.model.on(mark, [call("spawn", json!({"task": "CHILD", "model": model})), say("done")]);
        let limits = json!({"budget": {"usd": 2}});
        let session = drover.session(json!({})).await;
        drover.post(&format!("/sessions/{session}/messages"), json!({"text": mark, "limits": limits})).await;
        let finished = drover.event(&session, "turn.finished", 1).await;
        assert!(finished["outcome"] == "failed" && text(&finished["text"]).contains(message), "{finished}");
    }
}
