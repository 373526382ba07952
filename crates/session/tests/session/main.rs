//! The state machine: inputs in, events out. The crash simulator in `testkit` covers their interleavings.

#![allow(clippy::unwrap_used)]

mod changes;
mod child_outages;
mod compaction;
mod external;
mod hooks;
mod hosts;
mod logs;
mod outages;
mod overview;
mod repeats;
mod run_limits;

use std::time::Duration;

use drover_protocol::{EventData, Message, Part, Role, StepFault, ToolCall, ToolOutcome};
use drover_session::{
    Command, Context, Effect, Failure, Input, MAX_QUEUED, Preparation, Refusal, Reply, Report, Review, State,
    ToolResult, World, clean_title,
};

/// A session's state, with the world that its next decision sees.
struct Machine {
    state: State,
    world: World,
}

impl Machine {
    /// With its first step under way.
    fn thinking() -> Self {
        Self::thinking_about(send("first"), false)
    }

    /// With the first step of a turn that begins with this command under way.
    fn thinking_about(first: Command, checks_stop: bool) -> Self {
        let created = r#"{"cwd": "/", "agent": "native", "environment": "local", "mode": "ask"}"#;
        let state = State::begin(&EventData::from_json("session.created", created).unwrap()).unwrap();
        let world = World { retries: 9, ..World::default() };
        let mut machine = Self { state, world };
        assert_eq!(machine.take(first), "turn.started message.added title.set");
        assert_eq!(machine.prepare(checks_stop), "session.updated turn.prepared step.started");
        let saved = Report::Checkpointed { turn: 1, checkpoints: Vec::new(), warnings: Vec::new() };
        assert_eq!(machine.take(saved), "turn.checkpointed");
        machine
    }

    /// Reports that the turn is prepared, with the model `p/m`. `checks_stop` says that there are Stop hooks.
    fn prepare(&mut self, checks_stop: bool) -> String {
        let ready = Preparation {
            model: Some("p/m".into()),
            tools: Vec::new(),
            declarations: Vec::new(),
            checks_stop,
            hook_events: Vec::new(),
            context: Context::default(),
            counters: Default::default(),
            warnings: Vec::new(),
        };
        self.take(Report::Prepared { turn: self.state.turns, result: Ok(ready) })
    }

    /// Hands the session an input. Returns the types of the events that follow, with spaces between.
    fn take(&mut self, input: impl Into<Input>) -> String {
        self.state.handle(input, &self.world).unwrap().events.iter().map(EventData::kind).collect::<Vec<_>>().join(" ")
    }

    /// Ends the model call in flight with this result.
    fn step(&mut self, result: Result<Reply, Failure>) -> String {
        self.take(Report::Replied { attempt: self.state.steps.current.as_ref().unwrap().attempt, result })
    }

    fn effects(&self) -> Vec<Effect> {
        self.state.effects(|tool| tool.starts_with("read"))
    }

    /// Ends a tool call with an error, without running it.
    fn settle(&mut self, call: &str) -> String {
        self.take(Report::Reviewed {
            call: call.into(),
            review: Review::Finish(ToolResult::new(ToolOutcome::Error, "no")),
            findings: Vec::new(),
            remarks: Default::default(),
        })
    }
}

fn send(text: &str) -> Command {
    Command::Send { message: Message::new(text.into(), Role::User, text), queue: false }
}

/// Calls of these tools, each with its name for an id.
fn calls(names: &[&str]) -> Result<Reply, Failure> {
    let call = |name: &&str| {
        Part::ToolCall(ToolCall {
            by_agent: false,
            id: (*name).into(),
            upstream_id: "m".into(),
            name: (*name).into(),
            arguments: "{}".into(),
        })
    };
    Ok(Reply { model: "p/m".into(), parts: names.iter().map(call).collect(), ..Reply::default() })
}

#[test]
fn a_result_that_comes_after_a_retry_or_a_cancel_is_dropped() {
    let mut machine = Machine::thinking();
    assert_eq!(machine.take(Report::Loaded { partial: String::new() }), "step.failed step.started");
    assert_eq!(machine.take(Report::Replied { attempt: 1, result: calls(&[]) }), "");
    assert_eq!(machine.take(Command::Interrupt { partial: String::new() }), "turn.stopping step.failed turn.finished");
    assert_eq!(machine.take(Report::Replied { attempt: 2, result: calls(&[]) }), "");
}

#[test]
fn reads_go_together_and_a_change_goes_alone() {
    let mut machine = Machine::thinking();
    machine.step(calls(&["read1", "read2", "write", "read3"]));
    for together in [&["read1", "read2"][..], &["write"], &["read3"]] {
        assert_eq!(machine.effects(), together.iter().map(|id| Effect::Review((*id).into())).collect::<Vec<_>>());
        for id in together {
            machine.settle(id);
        }
    }
    assert_eq!(machine.effects(), [Effect::Step { attempt: 2 }]);
}

#[test]
fn the_backoff_doubles_up_to_a_minute_and_holds_no_effect_meanwhile() {
    let mut machine = Machine::thinking();
    for millis in [500, 1000, 2000, 4000, 8000, 16_000, 32_000, 60_000, 60_000] {
        assert_eq!(machine.step(Err(Failure::new(StepFault::Transient, "busy"))), "step.failed");
        assert_eq!((machine.take(Command::Tick).as_str(), machine.effects()), ("", Vec::new()));
        machine.world.now = machine.world.now + Duration::from_millis(millis);
        assert_eq!(machine.state.wake_at(), Some(machine.world.now));
        assert_eq!(machine.take(Command::Tick), "step.started");
    }
    assert_eq!(machine.step(Err(Failure::new(StepFault::Transient, "busy"))), "step.failed turn.finished");
}

#[test]
fn a_circle_of_several_steps_is_noticed_too() {
    let mut machine = Machine::thinking();
    let steps = ["edit", "test", "undo"].repeat(5).into_iter().map(|name| {
        machine.step(calls(&[name]));
        machine.settle(name)
    });
    let steps: Vec<_> = steps.collect();
    assert_eq!(steps.iter().position(|events| events.contains("message.added")), Some(8));
    assert_eq!(steps[14], "tool.finished turn.finished");
}

#[test]
fn the_queue_is_bounded_and_a_message_sent_again_is_ignored() {
    let mut machine = Machine::thinking();
    for number in 0..MAX_QUEUED {
        assert_eq!(machine.take(send(&number.to_string())), "message.queued");
    }
    assert_eq!([machine.take(send("first")), machine.take(send("7"))], ["", ""]);
    assert_eq!(machine.state.handle(send("one more"), &machine.world), Err(Refusal::QueueFull));
}

#[test]
fn a_title_is_one_short_clean_line() {
    assert_eq!(clean_title("\n# \"Fix  the\tparser\"\nmore").unwrap(), "Fix the parser");
    assert_eq!(clean_title(&"wörd ".repeat(40)).unwrap(), format!("{}…", "wörd ".repeat(12).trim()));
    assert_eq!(clean_title(" ** "), None);
}
