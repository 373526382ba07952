//! Random children, jobs, checks, schedules and workflows for the simulator, and what must hold for those.
//!
//! [`Outside`] is the simulated store and machine. A *breach* is a broken invariant, and a *situation* is a hard case
//! that some run must meet. `screen` is a pre-review, and `GuardianJudged` is the event with a check's verdict.

use std::{collections::BTreeSet, time::Duration};

use drover_protocol::{
    AfterTry, Ancestor, CallId, CallOrigin, ChildStarted, EventData, Message, MessageId, Missed, OutboxMessage,
    Reviewer, Role, RunStatus, SessionCreated, SessionId, Signal, ToolOutcome, TurnCounters, TurnHeld, TurnOptions,
};
use drover_session::{ChildTask, Log, Report, SessionAction, State, ToolResult};
use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    host::{Outside, Shared},
    user::Server,
};

/// The tools that the model picks from. One that is listed twice is picked twice as often.
pub const TOOLS: [&str; 7] = ["spawn", "spawn", "background", "background", "tell", "cancel", "risky"];
/// The texts of the model's replies. Each is a reviewer's verdict, but for the last.
pub const VERDICTS: [&str; 5] =
    [r#"{"verdict": "pass"}"#, r#"{"verdict": "fail"}"#, r#"{"verdict": "allow"}"#, r#"{"verdict": "deny"}"#, "words"];
/// The interval of the schedule.
const EVERY: Duration = Duration::from_secs(3);

pub fn turn_options(random: &mut Rng, outside: &Shared) -> TurnOptions {
    TurnOptions {
        verify: random.bool().then(|| "check".into()),
        review: (random.u8(..3) == 0).then(Reviewer::default),
        screen: random.bool().then(Reviewer::default),
        rounds: Some(2),
        deadline: (random.u8(..5) == 0).then(|| outside.lock().now() + Duration::from_secs(3)),
        ..TurnOptions::default()
    }
}

/// The settings that make a log a schedule's.
pub fn schedule(random: &mut Rng) -> Value {
    let missed = ["once", "skip", "all"][random.usize(..3)];
    let overlap = ["skip", "queue", "allow"][random.usize(..3)];
    json!({"agent": "schedule", "schedule": {"every_seconds": EVERY.as_secs(), "missed": missed, "overlap": overlap}})
}

/// The settings that make a session a workflow's run.
pub fn workflow() -> Value {
    let steps = json!([
        {"id": "each", "run": "x", "for_each": "[1, 2, 3]", "parallel": 2, "retries": 1},
        {"id": "slow", "run": "x", "timeout_seconds": 1, "may_fail": true},
        {"id": "agent", "prompt": "x", "needs": ["each"], "timeout_seconds": 5, "until": "round == 2", "may_fail": true},
        {"id": "gate", "approval": "x", "needs": ["slow"]},
        {"id": "never", "run": "x", "if": "false", "needs": ["agent", "gate"]},
    ]);
    json!({"agent": "workflow", "workflow": {"name": "w", "definitions": {"w": {"steps": steps}}, "inputs": {}, "agent": "native"}})
}

/// A task for a new native session with these settings.
pub fn child_task(session: &SessionId, settings: &SessionCreated, name: String) -> Box<ChildTask> {
    let id = SessionId::from(format!("{session}/{name}"));
    let settings = SessionCreated { agent: "native".into(), workflow: None, ..settings.clone() };
    let message = Message::new(MessageId::from(name), Role::User, "a task");
    let child = ChildStarted { id: id.clone(), title: "A child".into(), settings: settings.into() };
    Box::new(ChildTask { new_child: Some(child), to: id, message })
}

/// The settings that a session passes on to its children.
fn childs_settings(session: &SessionId, state: &State) -> SessionCreated {
    let mut settings = state.settings.clone();
    settings.lineage.ancestors.push(Ancestor { id: session.clone(), title: None, budget: None });
    settings.lineage.screen = state.turn_options().and_then(|turn_options| turn_options.screen.clone());
    settings
}

/// The report for a call that the session itself carries out, such as `spawn`. `None` for any other call.
pub fn act(random: &mut Rng, session: &SessionId, state: &State, id: &CallId) -> Option<Report> {
    let call = state.call(id)?;
    if call.call.name == "spawn"
        && random.u8(..8) == 0
        && let Some(held) = limit(session, state, Some(id))
    {
        return Some(Report::Held(held));
    }
    let act = match call.call.name.as_str() {
        "spawn" | "review" | "screen" => {
            let task = child_task(session, &childs_settings(session, state), id.to_string());
            SessionAction::Delegate { task, waits: call.call_origin.is_some() || random.bool() }
        }
        "tell" => SessionAction::Tell("news".into()),
        "cancel" => SessionAction::Cancel(state.children.started.last().map(|(id, _)| id.clone()).unwrap_or_default()),
        _ => return None,
    };
    Some(Report::Acted { call: id.clone(), act, warnings: Vec::new() })
}

/// A hold, as if the session had reached one of its turn's limits.
pub fn limit(session: &SessionId, state: &State, call: Option<&CallId>) -> Option<TurnHeld> {
    let allowance = state.allowance()?.clone();
    let next = TurnCounters { children: allowance.from.children + 1, ..allowance.from };
    Some(TurnHeld {
        session_id: session.clone(),
        call_id: call.cloned(),
        allowance,
        next,
        reason: "a limit".into(),
        ends_run: false,
    })
}

/// The report that a call runs on as a job.
pub fn detach(random: &mut Rng, call: CallId) -> Report {
    Report::Acted {
        warnings: Vec::new(),
        call,
        act: SessionAction::Detach {
            command: "x".into(),
            service: random.u8(..4) == 0,
            result: ToolResult::new(ToolOutcome::Ok, ""),
        },
    }
}

/// Signals each job's exit to its session, as the server's exit watcher does. The server that it wakes may have
/// crashed.
pub async fn watch_jobs(outside: &Shared, server: &Server) {
    let mut delivered = BTreeSet::new();
    loop {
        tokio::time::sleep(Duration::from_millis(700)).await;
        let mut world = outside.lock();
        let running = world.sessions.iter().flat_map(|(id, stored)| {
            stored
                .replayed
                .as_session()
                .into_iter()
                .flat_map(|state| state.jobs.iter())
                .map(|job| (id.clone(), job.command.call_id.clone()))
        });
        let ended: Vec<_> = running
            .filter(|(_, call)| {
                world.commands.get(call).is_none_or(|end| *end <= world.now()) && delivered.insert(call.clone())
            })
            .collect();
        for (to, call_id) in ended {
            world.post(OutboxMessage {
                to: to.clone(),
                key: call_id.to_string(),
                signal: Signal::Exited { call_id },
                fallback_for: None,
            });
            server.borrow().wake(&to);
        }
    }
}

/// Nothing is left waiting, and nothing has been done twice.
pub fn breaches(outside: &Outside) -> Vec<String> {
    let mut breaches = Vec::new();
    for (session, stored) in &outside.sessions {
        // The messages and jobs that are awaited, the workflow's items that are done, and the schedule's due times.
        let mut open = BTreeSet::new();
        let mut done = BTreeSet::new();
        let mut times = Vec::new();
        let mut require = |holds: bool, what: &str| breaches.extend((!holds).then(|| format!("{session}: {what}")));
        for event in stored.log.iter().map(|event| &event.data) {
            match event {
                EventData::MessageSent(sent) => {
                    let arrivals = outside.sessions[&sent.to].log.iter().filter(
                        |event| matches!(&event.data, EventData::MessageAdded(added) if added.id == sent.message.id),
                    );
                    require(arrivals.count() == 1, "a message did not arrive exactly once");
                    open.insert(sent.message.id.to_string());
                }
                EventData::ChildAnswered(answer) => {
                    require(open.remove(answer.message_id.as_str()), "an answer came twice")
                }
                EventData::CommandDetached(command) if !command.service => {
                    open.insert(command.call_id.to_string());
                }
                EventData::CommandFinished(finished) => drop(open.remove(finished.call_id.as_str())),
                EventData::TurnFinished(_) => require(open.is_empty(), "a turn ended before its children and commands"),
                EventData::WorkflowTried(tried) if tried.then == AfterTry::Done => {
                    done.insert((tried.step.clone(), tried.item));
                }
                EventData::CallMade(made) if let CallOrigin::Step { step, item } = &made.call_origin => {
                    require(!done.contains(&(step.clone(), *item)), "a finished step ran again")
                }
                EventData::ScheduleProgressed(run) => match run.status {
                    // A pause skips those that have been counted as pending.
                    RunStatus::Skipped if run.text.as_ref().is_some_and(|why| why.contains("paused")) => {}
                    RunStatus::Pending | RunStatus::Skipped => times.push(run.due),
                    RunStatus::Running => {}
                    _ => drop(run.message_id.as_ref().map(|id| open.remove(id.as_str()))),
                },
                _ => {}
            }
        }
        let keeps_all =
            matches!(&stored.replayed, Log::Schedule(schedule) if schedule.definition.missed == Missed::All);
        require(
            times
                .windows(2)
                .all(|pair| if keeps_all { pair[1] == pair[0] + EVERY } else { pair[1] >= pair[0] + EVERY }),
            "a due time was doubled or lost",
        );
        require(open.is_empty() && stored.outbox_messages.is_empty(), "something is still awaited");
    }
    breaches
}

pub const SITUATIONS: [&str; 11] = [
    "a stopped child",
    "a collected command",
    "a note",
    "a failed check",
    "a screened approval",
    "an expired interaction",
    "a cancelled step",
    "a retried step",
    "a skipped run",
    "a completed run",
    "a release from a limit",
];

pub fn situation(event: &EventData) -> Option<&'static str> {
    let place = match event {
        EventData::ChildStopping(_) => 0,
        EventData::CommandFinished(_) => 1,
        EventData::NoteAdded(_) => 2,
        EventData::GuardianJudged(judged) if judged.verdict == drover_protocol::Judgement::Fail => 3,
        EventData::PolicyDecided(decided) if decided.person.as_deref() == Some("reviewer") => 4,
        EventData::ToolFinished(finished) if finished.output.starts_with("Nobody answered") => 5,
        EventData::CallCancelled(_) => 6,
        EventData::WorkflowTried(tried) if matches!(tried.then, AfterTry::RetryAt(_)) => 7,
        EventData::ScheduleProgressed(run) if run.status == RunStatus::Skipped => 8,
        EventData::ScheduleProgressed(run) if run.status == RunStatus::Completed => 9,
        EventData::TurnReleased(_) => 10,
        _ => return None,
    };
    Some(SITUATIONS[place])
}
