//! What the model is still shown after a summary.

use drover_protocol::{Message, Part, Role, Usage};
use drover_session::{Command, Entry, Reply, Report};
use serde_json::json;

use crate::{Machine, calls, send};

const WINDOW: u64 = 1000;

/// A reply that brings the context close to its limit.
fn long_reply(parts: Vec<Part>) -> Reply {
    Reply { parts, usage: Usage { input_tokens: WINDOW * 9 / 10, ..Usage::default() }, ..Reply::default() }
}

fn text(text: &str) -> Vec<Part> {
    vec![Part::Text { text: text.into() }]
}

fn send_with_schema(id: &str) -> Command {
    let output_schema = Some(json!({"required": ["the_field"]}));
    Command::Send { message: Message { output_schema, ..Message::new(id.into(), Role::User, id) }, queue: false }
}

impl Machine {
    fn summarise(&mut self) {
        let summary = Reply { parts: text("a summary"), ..Reply::default() };
        assert_eq!(self.step(Ok(summary)), "history.compacted step.started");
    }

    /// How often the history says this, apart from messages and results.
    fn times_told(&self, what: &str) -> usize {
        let count = |entry: &Entry| match entry {
            Entry::ContextChange(text) | Entry::Instruction(text) | Entry::Summary(text) => text.matches(what).count(),
            Entry::Message(_) | Entry::Result { .. } => 0,
        };
        self.state.history.entries.iter().map(|entry| count(entry)).sum()
    }
}

#[test]
fn a_schema_that_the_model_has_not_seen_yet_survives() {
    let mut machine = Machine::thinking();
    machine.world.context_window = Some(WINDOW);
    machine.step(Ok(long_reply(text("done"))));
    machine.take(send_with_schema("second"));
    assert_eq!(machine.prepare(false), "turn.prepared compaction.requested step.started");
    machine.summarise();
    assert_eq!(machine.times_told("the_field"), 1);
}

#[test]
fn a_schema_is_repeated_after_each_summary_of_its_turn_and_of_no_later_one() {
    let mut machine = Machine::thinking_about(send_with_schema("first"), false);
    machine.world.context_window = Some(WINDOW);
    for tool in ["one", "two"] {
        machine.step(Ok(long_reply(calls(&[tool]).unwrap().parts)));
        machine.settle(tool);
        machine.summarise();
        assert_eq!(machine.times_told("the_field"), 1);
    }
    machine.step(Ok(long_reply(text("{}"))));
    machine.take(Command::Interrupt { partial: String::new() });
    machine.take(send("second"));
    machine.prepare(false);
    machine.summarise();
    assert_eq!(machine.times_told("the_field"), 0);
}

#[test]
fn a_stop_hooks_objection_survives() {
    let mut machine = Machine::thinking_about(send("first"), true);
    machine.world.context_window = Some(WINDOW);
    machine.step(Ok(long_reply(text("done"))));
    let objection = Some("run the tests".to_owned());
    let checked = Report::StopChecked { attempt: 1, objection, is_binding: false, warnings: Vec::new() };
    assert_eq!(machine.take(checked), "stop.checked compaction.requested step.started");
    machine.summarise();
    assert_eq!(machine.times_told("run the tests"), 1);
}
