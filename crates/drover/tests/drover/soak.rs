//! Every kind of agent and of waiting, while the server and the executor are killed at random.
//!
//! `DROVER_KILLS` sets how often, and `DROVER_SEED` where; the machine's timing does the rest.

use std::{
    collections::BTreeMap,
    fs,
    sync::atomic::{AtomicUsize, Ordering},
};

use drover_testkit::{Drover, Reply, Signal, call, eventually, is_alive, say, signal, until};
use serde_json::{Value, json};

use crate::{
    agents::{Agent, declared},
    clock::Clock,
    text,
};

const KINDS: [&str; 7] = ["command", "approval", "question", "child", "background", "workflow", "schedule"];
/// One round in this many also starts an external agent, which takes seconds.
const OUTSIDE_EVERY: usize = 12;
static RUNS: AtomicUsize = AtomicUsize::new(0);

/// A command that no other reply has, so that its line in `ran` counts its runs.
fn command() -> String {
    format!("echo run-{}- >> ran; sleep 0.05", RUNS.fetch_add(1, Ordering::Relaxed))
}

fn script(drover: &Drover) {
    let shell = |agent: Agent| Reply::with(move |_| agent.shell(&command()));
    let background = Reply::with(|_| call("shell", json!({"command": command(), "background": true})));
    drover.model.on("DO-command", [shell(Agent::Native), shell(Agent::Native), say("done")]);
    drover.model.on("DO-approval", [shell(Agent::Native), say("done")]);
    drover.model.on("DO-question", [call("ask", json!({"question": "Well?"})), say("done")]);
    drover.model.on("DO-child", [call("spawn", json!({"task": "DO-approval"})), say("done")]);
    drover.model.on("DO-background", [background, say("done")]);
    for agent in [Agent::Codex, Agent::Claude, Agent::Opencode] {
        drover.model.on(&format!("DO-{}", agent.name()), [shell(agent), say("done")]);
    }
    drover.model.otherwise(say("done"));
    drover.write(
        "../home/.drover/workflows/two.yaml",
        "steps: [{id: a, prompt: DO-command}, {id: b, needs: [a], prompt: DO-question}]",
    );
}

/// Gives the session or schedule, which the server has acknowledged.
async fn begin(drover: &Drover, kind: &str) -> String {
    let session = json!({"cwd": drover.work, "mode": "full"});
    let made = match kind {
        "workflow" => drover.post("/workflow-runs", json!({"workflow": "two", "session": session})).await,
        "schedule" => {
            drover
                .post("/schedules", json!({"at": jiff::Timestamp::now(), "prompt": "DO-command", "session": session}))
                .await
        }
        _ => {
            return drover
                .begin_with(
                    &format!("DO-{kind}"),
                    json!({"mode": if kind == "command" || kind == "background" { "auto" } else { "ask" }}),
                )
                .await;
        }
    };
    text(&made["id"]).to_owned()
}

/// Gives the interactions whose answers were acknowledged.
async fn answer_all(drover: &Drover) -> Vec<Value> {
    let mut answered = Vec::new();
    for asked in drover.get("/interactions?status=pending").await["items"].as_array().expect("a page") {
        let answer = if asked["kind"] == "approval" {
            json!({"decision": "allow"})
        } else {
            json!({"decision": "submit", "content": {"answer": "yes"}})
        };
        answered.extend((drover.resolve(asked, answer).await.status == 200).then(|| asked["id"].clone()));
    }
    answered
}

async fn count(drover: &Drover, what: &[&str]) -> u64 {
    let status = drover.get("/status").await;
    what.iter().filter_map(|name| status[name].as_u64()).sum()
}

/// Waits for as long as the feed keeps moving.
async fn settle(drover: &Drover, feed: &mut Vec<Value>) {
    loop {
        let is_done = eventually("the feed to move", async || {
            answer_all(drover).await;
            let is_done = count(drover, &["running", "waiting", "schedules"]).await == 0;
            (read_on(drover, feed).await > 0 || is_done).then_some(is_done)
        });
        if is_done.await {
            return while read_on(drover, feed).await > 0 {};
        }
    }
}

async fn read_on(drover: &Drover, feed: &mut Vec<Value>) -> usize {
    let (before, page) = (feed.len(), drover.get(&format!("/feed?after={}&limit=1000", feed.len())).await);
    feed.extend(page["items"].as_array().expect("a page").iter().cloned());
    feed.len() - before
}

/// Open descriptors, and KiB of memory, of the server and the executor together.
fn holdings(drover: &Drover) -> (usize, usize) {
    let one = |id: u32| {
        let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
        let memory: usize = status.split("RssAnon:").nth(1)?.split_whitespace().next()?.parse().ok()?;
        Some((fs::read_dir(format!("/proc/{id}/fd")).ok()?.count(), memory))
    };
    drover
        .executor_ids()
        .into_iter()
        .chain(drover.server_id())
        .filter_map(one)
        .fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1))
}

#[tokio::test]
#[ignore = "needs Codex, Claude Code, opencode and bubblewrap, which scripts/test installs"]
async fn nothing_is_lost_repeated_or_left_behind() {
    let number = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let (kills, mut random) = (number("DROVER_KILLS", 25), fastrand::Rng::with_seed(number("DROVER_SEED", 1) as u64));
    let mut drover = declared("titles = false\nagent.idle_seconds = 0").await;
    drover.start().await;
    script(&drover);
    let (mut feed, mut begun, mut answered) = (Vec::new(), Vec::new(), Vec::new());
    for round in 0..kills {
        begun.push(begin(&drover, KINDS[round % KINDS.len()]).await);
        if round % OUTSIDE_EVERY == 0 {
            let agent = [Agent::Codex, Agent::Claude, Agent::Opencode][round / OUTSIDE_EVERY % 3];
            begun.push(drover.begin_with(&format!("DO-{}", agent.name()), agent.fields("ask")).await);
        }
        if random.bool() {
            answered.extend(answer_all(&drover).await);
        }
        let wanted = feed.len() + random.usize(..40);
        eventually("work to be done", async || {
            read_on(&drover, &mut feed).await;
            (feed.len() >= wanted || count(&drover, &["running"]).await == 0).then_some(())
        })
        .await;
        let victim = random.u8(..10);
        for id in drover.executor_ids().into_iter().filter(|_| victim < 2) {
            signal(id, Signal::KILL);
            until("the executor to be gone", || !is_alive(id)).await;
        }
        if victim > 0 {
            drover.restart().await;
        }
    }
    settle(&drover, &mut feed).await;

    // What was read along the way is still there, and in its place.
    assert!(
        drover.log("/feed").await[..feed.len()] == feed && feed.iter().zip(1..).all(|(event, seq)| event["seq"] == seq)
    );
    let mut by_type = BTreeMap::<&str, Vec<&Value>>::new();
    feed.iter().for_each(|event| by_type.entry(text(&event["type"])).or_default().push(event));
    let all = |kind: &str| by_type.get(kind).into_iter().flatten().copied();
    for id in &begun {
        let ends = all("turn.finished").chain(
            all("schedule.progressed")
                .filter(|run| run["data"]["status"] != "running" && run["data"]["status"] != "pending"),
        );
        assert_eq!(ends.filter(|event| event["session_id"] == **id).count(), 1, "{id}");
    }
    assert_eq!(all("turn.started").count(), all("turn.finished").count());
    assert!(answered.iter().all(|id| {
        all("interaction.resolved").any(|event| event["data"]["id"] == *id && !event["data"]["resolution"].is_null())
    }));
    let (ran, mut runs) = (drover.read("ran"), BTreeMap::<&str, usize>::new());
    ran.lines().for_each(|line| *runs.entry(line).or_default() += 1);
    assert_eq!(Vec::from_iter(runs.iter().filter(|(_, count)| **count > 1)), []);
    for started in all("tool.started").filter(|event| event["data"]["name"] == "shell") {
        let end = if started["data"]["input"]["background"] == true { "command.finished" } else { "tool.finished" };
        let is_ok = all(end)
            .any(|event| event["data"]["call_id"] == started["data"]["call_id"] && event["data"]["outcome"] == "ok");
        let line = text(&started["data"]["input"]["command"])
            .split(' ')
            .find(|word| word.starts_with("run-"))
            .unwrap_or_default();
        assert!(!is_ok || runs.contains_key(line), "{started}");
    }
    let mut outcomes = BTreeMap::<String, usize>::new();
    for event in all("turn.finished").chain(all("tool.finished")) {
        let why = if event["data"]["outcome"] == "failed" { text(&event["data"]["text"]) } else { "" };
        *outcomes
            .entry(format!("{} {} {why:.60}", text(&event["type"]), text(&event["data"]["outcome"])))
            .or_default() += 1;
    }
    println!(
        "{kills} kills, {} events, {} commands run, {} answers\n{outcomes:#?}",
        feed.len(),
        runs.len(),
        answered.len()
    );

    // An external agent dies with the executor. Drover's own has no reason to fail.
    let is_outside = |id: &Value| {
        all("session.created").any(|made| {
            made["session_id"] == *id
                && made["data"]["agent"].as_str().is_some_and(|agent| ["codex", "claude", "opencode"].contains(&agent))
        })
    };
    for ended in all("turn.finished").filter(|event| event["data"]["outcome"] != "completed") {
        assert!(is_outside(&ended["session_id"]), "{ended}");
    }

    let mut calm = async |drover: &Drover| {
        for kind in KINDS.iter().cycle().take(kills.min(140)) {
            begin(drover, kind).await;
        }
        settle(drover, &mut feed).await;
        holdings(drover)
    };
    let (before, after) = (calm(&drover).await, calm(&drover).await);
    println!("descriptors and KiB after the same work once and twice: {before:?}, {after:?}");
    // A pool may have kept a few more connections.
    until("descriptors to be closed", || holdings(&drover).0 <= before.0 + 8).await;
    assert!(after.1 < before.1 + (16 << 10));
    let is_in_workspace =
        |process: fs::DirEntry| fs::read_link(process.path().join("cwd")).is_ok_and(|cwd| cwd == drover.work);
    until("every process to be gone", || !fs::read_dir("/proc").unwrap().flatten().any(is_in_workspace)).await;
}

#[tokio::test]
#[ignore = "needs libfaketime, which scripts/test installs"]
async fn a_clock_that_jumps_either_way_loses_and_repeats_nothing() {
    let mut drover = crate::installed().await;
    let clock = Clock::start(&mut drover, false).await;
    script(&drover);
    let hourly = json!({"every_seconds": 3600, "prompt": "TICK", "session": {"cwd": drover.work}});
    let schedule = format!("/schedules/{}", text(&drover.post("/schedules", hourly.clone()).await["id"]));
    let session = drover.begin_with("DO-question", json!({})).await;
    drover.pending().await;

    clock.set("+30d");
    // Without this the timers would be looked at only within a minute.
    drover.post("/schedules", hourly).await;
    eventually("the missed run", async || (drover.get(&schedule).await["runs"] == 1).then_some(())).await;
    clock.set("-30d");
    answer_all(&drover).await;
    drover.finish(&session).await;
    drover.restart().await;
    drover.finish(&drover.begin("DO-command").await).await;
    assert_eq!((drover.get(&schedule).await["runs"].take(), drover.read("ran").lines().count()), (json!(1), 2));
    drover.cli(&["store", "check"]).await.exits(0);
}
