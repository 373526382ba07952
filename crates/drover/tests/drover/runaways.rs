//! A turn, with its children, asks a person before it spends much or starts many sessions.

use drover_testkit::{Drover, Reply, Role, Usage, assert_holds, call, eventually, say};
use serde_json::{Value, json};

use crate::{shell, started, text};

/// A dollar for each thousand tokens of input.
const PRICE: &str = "[models.\"chat/m\"]\ninput_price = 1000\noutput_price = 0";

/// A step that is never the same as an earlier one, and has this much input.
fn step(input: u64) -> Reply {
    Reply::with(move |request| {
        let pattern = format!("*{}", request.history.len());
        call("glob", json!({"pattern": pattern})).usage(Usage { input, output: 0, ..Usage::default() })
    })
}

fn spawns(task: &str, count: usize) -> Reply {
    let reply = (0..count).fold(Reply::new(), |reply, _| reply.call("spawn", json!({"task": task})));
    reply.usage(Usage { input: 1, ..Usage::default() })
}

async fn deny(drover: &Drover, asked: &Value) {
    assert_eq!(drover.resolve(asked, json!({"decision": "deny"})).await.status, 200);
}

/// Waits until no session is at work, and gives the one question that is then open.
async fn only_question(drover: &Drover) -> Value {
    drover.pending().await;
    let is_still = async || drover.get("/sessions?status=running").await["items"].get(0).is_none().then_some(());
    eventually("every session to wait", is_still).await;
    let mut pending = drover.get("/interactions?status=pending").await["items"].take();
    assert_eq!(pending.as_array().map(Vec::len), Some(1), "{pending}");
    pending[0].take()
}

async fn sessions(drover: &Drover) -> usize {
    drover.get("/sessions").await["items"].as_array().expect("a page").len()
}

#[tokio::test]
async fn by_default_a_turn_asks_after_fifty_dollars_and_the_question_survives_a_restart() {
    let mut drover = started().await;
    drover.configure("", PRICE);
    drover.model.on("MARK", [step(20_000)]);
    let session = drover.begin_with("MARK", json!({"mode": "auto"})).await;
    let asked = drover.pending().await;
    assert_holds(&asked["body"], "has spent $60.00");
    assert_eq!((asked["kind"].as_str(), drover.model.seen("MARK").len()), (Some("approval"), 3));

    drover.terminate().await;
    drover.start().await;
    drover.allow(&asked).await;
    let again = drover.event(&session, "interaction.opened", 2).await;
    assert_eq!(drover.model.seen("MARK").len(), 6);
    deny(&drover, &again).await;
    assert_holds(&drover.event(&session, "turn.finished", 1).await["text"], "turn_limits.usd");

    // The next turn counts from its own start.
    drover.message(&session, "MARK").await;
    drover.event(&session, "interaction.opened", 3).await;
    assert_eq!(drover.model.seen("MARK").len(), 9);
}

#[tokio::test]
async fn tokens_count_only_where_there_is_no_price_and_settings_lift_each_limit() {
    let drover = started().await;
    let model = "context_window = 9000000000";
    drover.configure("", model);
    drover.model.on("MARK", [step(60_000_000), step(60_000_000), say("done")]);
    drover.cli(&["run", "MARK"]).await.exits(3).says("tokens of unknown price");
    for (top, rest) in [
        ("turn_limits.unpriced_tokens = 0", model.to_owned()),
        ("turn_limits.usd = 0", format!("{model}\n{PRICE}")),
        ("turn_limits.usd = 200000", format!("{model}\n{PRICE}")),
    ] {
        drover.configure(top, &rest);
        drover.cli(&["run", "MARK"]).await.exits(0);
    }
}

#[tokio::test]
async fn a_tree_shares_one_limit_and_asks_once_at_its_top() {
    let mut drover = started().await;
    drover.configure("", PRICE);
    drover.model.on("TOP", [spawns("MIDDLE", 2), say("done")]);
    drover.model.on("MIDDLE", [spawns("LEAF", 2), say("done")]);
    drover.model.on("LEAF", [step(5000)]);
    let top = drover.begin("TOP").await;
    let asked = only_question(&drover).await;
    assert_eq!(asked["session_id"], top);
    // Each of the four may have had one call under way.
    let calls = drover.model.seen("LEAF").len();
    assert!((10..14).contains(&calls), "{calls}");

    drover.terminate().await;
    drover.start().await;
    drover.allow(&asked).await;
    drover.event(&top, "interaction.opened", 2).await;
    let asked = only_question(&drover).await;
    let calls = drover.model.seen("LEAF").len();
    assert!((20..28).contains(&calls), "{calls}");
    deny(&drover, &asked).await;
    assert_eq!(drover.event(&top, "turn.finished", 1).await["outcome"], "failed");
    assert_eq!(drover.get("/sessions?status=idle").await["items"].as_array().unwrap().len(), 7);
}

#[tokio::test]
async fn by_default_a_turn_asks_after_fifty_children_at_any_depth() {
    let mut drover = started().await;
    drover.configure("agent.checkpoints = false", "");
    drover.model.on("TOP", [spawns("MIDDLE", 6), say("done")]);
    drover.model.on("MIDDLE", [spawns("LEAF", 9), say("done")]);
    drover.model.on("LEAF", [say("done")]);
    let top = drover.begin("TOP").await;
    let asked = only_question(&drover).await;
    assert_holds(&asked["body"], "has started 50 children");
    assert_eq!(sessions(&drover).await, 51);

    drover.restart().await;
    drover.allow(&asked).await;
    drover.finish(&top).await;
    assert_eq!(sessions(&drover).await, 61);
    assert_eq!(drover.events(&top, "interaction.opened").await.len(), 1);
}

#[tokio::test]
async fn each_answer_allows_as_many_children_again_and_a_workflow_asks_too() {
    let drover = started().await;
    drover.configure("turn_limits.children = 2", "");
    drover.model.on("LEAF", [say("done")]);
    std::fs::create_dir(drover.home.join("workflows")).unwrap();
    let steps = "steps: [{id: a, prompt: LEAF, for_each: '[1, 2, 3, 4, 5, 6]', parallel: 1}]";
    std::fs::write(drover.home.join("workflows/w.yaml"), steps).unwrap();
    let run = drover.post("/workflow-runs", json!({"workflow": "w", "session": {"cwd": drover.work}})).await;
    let run = text(&run["id"]);
    drover.allow(&drover.event(run, "interaction.opened", 1).await).await;
    let again = drover.event(run, "interaction.opened", 2).await;
    assert_eq!(drover.events(run, "child.started").await.len(), 4);
    deny(&drover, &again).await;
    assert_eq!(drover.event(run, "turn.finished", 1).await["outcome"], "failed");

    drover.post(&format!("/workflow-runs/{run}/retry"), json!({})).await;
    drover.finish_turn(run, 2).await;
    assert_eq!(drover.events(run, "child.started").await.len(), 6);
}

#[tokio::test]
async fn a_failing_command_whose_duration_varies_is_stopped() {
    let drover = started().await;
    drover.model.on("MARK", [shell("echo \"1 failed in 0.${RANDOM}s\"; exit 1")]);
    drover.cli(&["run", "--mode", "full", "MARK"]).await.exits(1).says("same calls with the same results 5 times");
    assert_holds(&drover.model.last("MARK").texts(Role::User), "You are repeating");
}
