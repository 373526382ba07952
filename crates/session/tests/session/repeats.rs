//! An agent that repeats itself is told, and then a person is asked or its turn fails.

use drover_protocol::{Decision, Part, Resolution, ToolCall, ToolOutcome};
use drover_session::{Command, Reply, Report, Review, ToolResult};
use serde_json::json;

use crate::Machine;

/// One step: a tool, what it is called with, and what comes of it.
struct Step(&'static str, String, ToolOutcome, String);

fn failing_test(output: String) -> Step {
    Step("shell", "test".into(), ToolOutcome::Error, output)
}

/// Plays steps until the machine asks or fails. Gives the numbers, from 1, of the step after which the model was first
/// told, and of the step that stopped it.
fn play(machine: &mut Machine, step: impl Fn(usize) -> Step) -> (Option<usize>, Option<usize>) {
    let mut told = None;
    for number in 1..=200 {
        let Step(name, command, outcome, output) = step(number);
        let call = ToolCall {
            id: "call".into(),
            upstream_id: "m".into(),
            name: name.into(),
            arguments: json!({"command": command, "description": format!("try {number}")}).to_string(),
            by_agent: false,
        };
        machine.step(Ok(Reply { parts: vec![Part::ToolCall(call)], ..Reply::default() }));
        let review = Review::Finish(ToolResult::new(outcome, output));
        let events = machine.take(Report::Reviewed {
            call: "call".into(),
            review,
            findings: Vec::new(),
            remarks: Default::default(),
        });
        if events.contains("message.added") {
            told.get_or_insert(number);
        }
        if machine.state.steps.current.is_none() {
            return (told, Some(number));
        }
    }
    (told, None)
}

fn answer(machine: &mut Machine, decision: Decision) -> String {
    let id = machine.state.open_interactions().next().unwrap().id.clone();
    machine.take(Command::Resolve { id, resolution: Resolution::new(decision), secret: None, person: "owner".into() })
}

#[test]
fn a_failure_that_differs_only_by_times_and_ids_fails_the_turn() {
    let mut machine = Machine::thinking();
    let step = |number| failing_test(format!("[pid {}] 1 failed in 0.{number}s", 40_000 + number));
    assert_eq!(play(&mut machine, step), (Some(3), Some(5)));
    assert_eq!(machine.state.outcome, Some(drover_protocol::TurnOutcome::Failed));
}

#[test]
fn a_failure_with_any_output_asks_and_an_answer_allows_as_much_again() {
    let mut machine = Machine::thinking();
    let step = |number| failing_test(format!("seed {}", "x".repeat(number)));
    assert_eq!(play(&mut machine, step), (Some(12), Some(24)));
    assert!(machine.state.open_interactions().next().unwrap().request.body.contains("has failed 24 times"));
    assert_eq!(answer(&mut machine, Decision::Allow), "interaction.resolved step.started");
    assert_eq!(play(&mut machine, step), (Some(12), Some(24)));
    assert_eq!(answer(&mut machine, Decision::Deny), "interaction.resolved turn.finished");
}

#[test]
fn reading_other_files_in_between_changes_nothing() {
    let step = |number: usize| match number % 2 {
        1 => failing_test("1 failed".into()),
        _ => Step("read", format!("file {number}"), ToolOutcome::Ok, format!("text {number}")),
    };
    assert_eq!(play(&mut Machine::thinking(), step), (Some(9), Some(19)));
}

#[test]
fn a_long_cycle_of_the_same_edits_asks() {
    let step = |number: usize| match number % 6 {
        0 => failing_test(format!("1 failed in {number} ms")),
        place => Step("edit", format!("edit {place}"), ToolOutcome::Ok, "Done.".into()),
    };
    assert_eq!(play(&mut Machine::thinking(), step), (Some(30), Some(60)));
}

#[test]
fn a_failure_that_a_pipe_hides_asks_too() {
    let step = |number| Step("shell", "test | tail".into(), ToolOutcome::Ok, format!("1 failed in {number}.5s"));
    assert_eq!(play(&mut Machine::thinking(), step), (Some(5), Some(10)));
}

#[test]
fn new_edits_and_a_rising_count_are_progress() {
    let edits = |number: usize| match number % 2 {
        1 => failing_test("1 failed".into()),
        _ => Step("edit", format!("edit {number}"), ToolOutcome::Ok, "Done.".into()),
    };
    assert_eq!(play(&mut Machine::thinking(), edits), (None, None));
    let counts = |number: usize| match number % 2 {
        1 => Step("shell", "next".into(), ToolOutcome::Ok, String::new()),
        _ => Step("shell", "count".into(), ToolOutcome::Ok, (5000 + number).to_string()),
    };
    assert_eq!(play(&mut Machine::thinking(), counts), (None, None));
}
