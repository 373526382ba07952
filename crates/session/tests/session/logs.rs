//! The two kinds of log, their folds, and the commands that travel between nodes.

use std::time::Duration;

use drover_protocol::{EventData, Status, Timestamp};
use drover_session::{Command, Effect, Log, Refusal, World};
use serde_json::{Value, json};

use crate::{Machine, send};

fn event(kind: &str, data: Value) -> EventData {
    EventData::from_json(kind, &data.to_string()).unwrap()
}

#[test]
fn a_failed_fold_says_what_did_not_hold() {
    let failed_step = json!({"attempt": 7, "cause": "fatal", "error": "", "partial": ""});
    for (kind, data, reason) in [
        ("turn.started", json!({"turn": 2}), "the turn before it has not finished"),
        ("step.failed", failed_step, "another attempt is in flight"),
        ("call.cancelled", json!({"call_id": "nobody"}), "no open call has that id"),
        ("agent.ended", json!({"reason": ""}), "no external agent's turn is under way"),
    ] {
        let error = Machine::thinking().state.apply(Timestamp::default(), &event(kind, data)).unwrap_err();
        assert_eq!(error.to_string(), format!("{kind} does not fit the events before it: {reason}"));
    }
    let error = Log::begin(&event("turn.started", json!({"turn": 1}))).unwrap_err();
    assert!(error.to_string().ends_with("a log begins with session.created"), "{error}");
}

#[test]
fn a_schedule_fires_once_at_each_due_time_and_takes_no_message() {
    let schedule = json!({"every_seconds": 60});
    let created = json!({"cwd": "/", "agent": "schedule", "environment": "local", "mode": "ask", "schedule": schedule});
    let mut log = Log::begin(&event("session.created", created)).unwrap();
    let mut world = World::default();
    log.handle(Command::Pause(false), &world).unwrap();
    world.now = world.now + Duration::from_secs(60);
    assert_eq!(log.wake_at(), Some(world.now));
    assert_eq!(log.status(), Status::Waiting);

    let fired = log.handle(Command::Tick, &world).unwrap().events;
    assert_eq!(fired.iter().map(EventData::kind).collect::<Vec<_>>(), ["schedule.progressed", "schedule.saved"]);
    assert_eq!(log.effects(|_| false), [Effect::Launch(1)]);
    assert_eq!(log.handle(Command::Tick, &world).unwrap().events, []);
    assert!(matches!(log.handle(send("hello"), &world), Err(Refusal::Unsupported(..))));
}

#[test]
fn an_edit_moves_a_schedules_next_time_only_with_its_times_and_outlasts_a_replay() {
    let created = |schedule: &Value| json!({"cwd": "/", "agent": "schedule", "environment": "local", "mode": "ask", "schedule": schedule});
    let edit = |before: &Value, after: &Value| Command::EditSchedule {
        before: serde_json::from_value(before.clone()).unwrap(),
        edited: serde_json::from_value(created(after)).unwrap(),
    };
    let first = json!({"every_seconds": 60, "prompt": "old"});
    let second = json!({"every_seconds": 60, "prompt": "new", "timezone": "Asia/Tokyo"});
    let third = json!({"every_seconds": 600, "prompt": "new"});
    let mut log = Log::begin(&event("session.created", created(&first))).unwrap();
    let mut replayed = log.clone();
    let mut world = World::default();
    log.handle(Command::Pause(false), &world).unwrap();
    let due = log.wake_at();

    world.now = world.now + Duration::from_secs(30);
    log.handle(edit(&first, &second), &world).unwrap();
    assert_eq!(log.wake_at(), due);
    assert!(matches!(log.handle(edit(&first, &third), &world), Err(Refusal::ScheduleEdited)));
    log.handle(edit(&second, &third), &world).unwrap();
    assert_eq!(log.wake_at(), Some(world.now + Duration::from_secs(600)));

    log.handle(Command::Pause(true), &world).unwrap();
    let saved = log.handle(edit(&third, &second), &world).unwrap().events;
    assert_eq!(log.wake_at(), None);
    replayed.apply(world.now, saved.last().unwrap()).unwrap();
    assert_eq!(replayed, log);
}

#[test]
fn commands_keep_the_json_that_other_nodes_read() {
    for sent in [
        json!("Tick"),
        json!("Retitle"),
        json!({"Pause": true}),
        json!({"Withdraw": "m"}),
        json!({"Interrupt": {"partial": "so far"}}),
        json!({"Compact": {"focus": null}}),
        json!({"Update": {"title": "new", "settings": {"mode": "ask"}}}),
        json!({"Overspent": {"message": "spent", "marks": ["day"]}}),
    ] {
        let command: Command = serde_json::from_value(sent.clone()).unwrap();
        assert_eq!(json!(command), sent);
    }
}
