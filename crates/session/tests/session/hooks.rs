//! The hooks of a session's life.

use drover_protocol::{AgentSynced, EventData, Part, Request, RewindStarted, SessionLeft, StepFault, TurnOutcome};
use drover_session::{
    AgentEvent, Command, Context, Effect, Failure, HookOutcome, HookTrigger, Preparation, Reply, Report, Review,
    StartSource, State, World,
};

use crate::{Machine, calls, send};

const START: &str = "SessionStart";
const PROMPT: &str = "UserPromptSubmit";

fn says(text: &str) -> HookOutcome {
    HookOutcome { context: Some(text.into()), ..HookOutcome::default() }
}

fn blocks() -> HookOutcome {
    HookOutcome { block: Some("not that".into()), ..HookOutcome::default() }
}

fn interrupt() -> Command {
    Command::Interrupt { partial: String::new() }
}

impl Machine {
    fn of_agent(agent: &str) -> Self {
        let created = format!(r#"{{"cwd": "/", "agent": "{agent}", "environment": "local", "mode": "ask"}}"#);
        let state = State::begin(&EventData::from_json("session.created", &created).unwrap()).unwrap();
        Self { state, world: World::default() }
    }

    /// With the first turn prepared, and hooks for these events.
    fn hooked(events: &[&str]) -> Self {
        let mut machine = Self::of_agent("native");
        machine.begin_turn("first", events);
        machine
    }

    fn begin_turn(&mut self, text: &str, events: &[&str]) {
        self.take(send(text));
        let turn = self.state.turns;
        self.take(Report::Checkpointed { turn, checkpoints: Vec::new(), warnings: Vec::new() });
        let ready = Preparation {
            model: Some("p/m".into()),
            tools: Vec::new(),
            declarations: Vec::new(),
            checks_stop: false,
            hook_events: events.iter().map(|event| (*event).to_owned()).collect(),
            context: Context::default(),
            counters: Default::default(),
            warnings: Vec::new(),
        };
        self.take(Report::Prepared { turn, result: Ok(ready) });
    }

    fn due_numbers(&self) -> Vec<u32> {
        let number = |effect| if let Effect::RunHooks { number } = effect { Some(number) } else { None };
        self.effects().into_iter().filter_map(number).collect()
    }

    /// What hooks are being run for.
    fn due(&self) -> Vec<HookTrigger> {
        self.due_numbers().into_iter().map(|number| self.state.hook_trigger(number).unwrap().clone()).collect()
    }

    fn hooks_end(&mut self, outcome: HookOutcome) -> String {
        self.take(Report::HooksRan { number: self.due_numbers()[0], result: Ok(outcome) })
    }

    fn hooks_pass(&mut self) -> String {
        self.hooks_end(HookOutcome::default())
    }

    fn model_answers(&mut self) -> String {
        self.step(Ok(Reply { parts: vec![Part::Text { text: "done".into() }], ..Reply::default() }))
    }

    /// The last line of each entry of the history.
    fn last_lines(&self) -> Vec<&str> {
        self.state.history.entries.iter().filter_map(|entry| entry.text().lines().last()).collect()
    }
}

#[test]
fn the_first_step_and_the_title_wait_for_the_start_and_the_prompt() {
    let mut machine = Machine::of_agent("native");
    machine.world.asks_model_for_title = true;
    machine.begin_turn("first", &[START, PROMPT]);
    assert_eq!(machine.effects(), [Effect::RunHooks { number: 1 }]);
    assert_eq!(machine.due(), [HookTrigger::Start(StartSource::Startup)]);
    assert_eq!(machine.hooks_end(says("at the start")), "hooks.ran");
    assert_eq!(machine.hooks_end(says("on the prompt")), "hooks.ran title.requested step.started");
    assert_eq!(machine.last_lines(), ["first", "at the start", "on the prompt"]);
    assert_eq!(machine.take(Report::HooksRan { number: 2, result: Ok(blocks()) }), "");
    machine.model_answers();
    machine.begin_turn("second", &[START, PROMPT]);
    assert_eq!(machine.due(), [HookTrigger::Prompt("second".into())]);
}

#[test]
fn a_prompt_that_is_blocked_or_whose_guard_fails_leaves_no_trace_for_the_model() {
    for result in [Ok(blocks()), Err("no executor".to_owned())] {
        let mut machine = Machine::hooked(&[START, PROMPT, "StopFailure"]);
        machine.hooks_end(says("at the start"));
        assert_eq!(machine.take(Report::HooksRan { number: 2, result }), "hooks.ran turn.finished");
        assert_eq!((machine.state.outcome, machine.state.title()), (Some(TurnOutcome::Failed), None));
        assert_eq!(machine.effects(), []);
        machine.begin_turn("second", &[START, PROMPT]);
        machine.hooks_pass();
        assert_eq!((machine.last_lines(), machine.state.title()), (vec!["second", "at the start"], Some("second")));
    }
}

#[test]
fn an_interrupt_gets_no_prompt_past_its_guard() {
    // Here the guard is not known yet, so the next turn checks both prompts.
    let mut machine = Machine::of_agent("native");
    machine.take(send("first"));
    machine.take(interrupt());
    machine.begin_turn("second", &[PROMPT]);
    assert_eq!(machine.hooks_end(blocks()), "hooks.ran warning.raised");
    assert_eq!(machine.due(), [HookTrigger::Prompt("second".into())]);
    assert_eq!(machine.state.withheld_prompts(), ["first".into(), "second".into()]);
    machine.take(interrupt());
    assert_eq!((machine.last_lines().len(), machine.effects()), (0, Vec::new()));
    assert_eq!(machine.state.withheld_prompts(), ["first".into(), "second".into()]);

    // The second turn began with the first prompt in the history.
    let asked = RewindStarted { turn: Some(2), id: "r".into(), checkpoint: "c".into(), force: false, partial: false };
    machine.take(Command::Rewind { asked, seen: 2 });
    machine.take(Report::Restored(Ok(Default::default())));
    assert_eq!(machine.last_lines().len(), 0);
}

#[test]
fn no_title_or_summary_is_written_from_a_prompt_whose_turn_ended_before_its_guards_were_known() {
    let mut machine = Machine::hooked(&[]);
    machine.model_answers();
    machine.take(send("second"));
    machine.take(interrupt());
    assert_eq!(machine.last_lines(), ["first", "done", "second"]);
    assert_eq!(machine.state.history.checked_entries().len(), 2);
    assert_eq!(machine.state.history.answered_entries().len(), 2);
    assert_eq!(machine.state.withheld_prompts(), ["second".into()]);
    machine.begin_turn("third", &[]);
    assert_eq!((machine.state.history.checked_entries().len(), machine.state.withheld_prompts()), (4, Vec::new()));
}

#[test]
fn a_steer_waits_for_its_guard_and_a_blocked_one_is_withdrawn() {
    let mut machine = Machine::hooked(&[PROMPT]);
    machine.hooks_pass();
    machine.take(send("bad"));
    machine.take(send("good"));
    assert_eq!(machine.model_answers(), "message.added");
    assert_eq!(machine.hooks_end(blocks()), "hooks.ran warning.raised message.withdrawn");
    assert_eq!(machine.hooks_end(says("on the steer")), "hooks.ran message.added step.started");
    assert_eq!(machine.last_lines(), ["first", "done", "good", "on the steer"]);
}

#[test]
fn hooks_see_each_batch_of_calls_and_can_stop_the_turn() {
    let mut machine = Machine::hooked(&["PostToolBatch"]);
    machine.step(calls(&["read1", "read2"]));
    machine.settle("read1");
    assert_eq!(machine.settle("read2"), "tool.finished");
    assert!(matches!(&machine.due()[..], [HookTrigger::ToolBatch(calls)] if calls.len() == 2));
    assert_eq!(machine.hooks_end(says("on the batch")), "hooks.ran step.started");
    assert_eq!(machine.last_lines().last(), Some(&"on the batch"));
    machine.step(calls(&["write"]));
    machine.settle("write");
    assert_eq!(machine.hooks_end(blocks()), "hooks.ran turn.finished");
}

#[test]
fn a_compaction_can_be_blocked_or_guided_and_starts_the_session_again() {
    let mut machine = Machine::hooked(&[START, "PreCompact", "PostCompact"]);
    machine.hooks_pass();
    machine.model_answers();
    let compact = || Command::Compact { focus: Some("the tests".into()) };
    assert_eq!(machine.take(compact()), "compaction.requested");
    assert_eq!(machine.hooks_end(blocks()), "hooks.ran warning.raised");
    assert_eq!(machine.effects(), []);

    machine.take(compact());
    assert_eq!(machine.hooks_end(says("the ticket")), "hooks.ran step.started");
    assert_eq!(machine.state.steps.compaction.clone().unwrap().focus.unwrap(), "the tests\n\nthe ticket");
    machine.model_answers();
    assert_eq!(machine.due(), [HookTrigger::Start(StartSource::Compact)]);
    machine.hooks_end(says("once more"));
    assert_eq!(machine.due(), [HookTrigger::AfterCompaction { is_manual: true, summary: "done".into() }]);
    machine.hooks_pass();
    machine.begin_turn("second", &[START]);
    assert!(machine.last_lines().ends_with(&["second", "once more"]) && machine.due().is_empty());
}

#[test]
fn a_session_ends_once_when_it_is_left_and_has_no_work_and_then_resumes() {
    let leave = || Command::Leave(SessionLeft::default());
    assert_eq!(Machine::thinking().take(leave()), "");
    let mut machine = Machine::hooked(&[START, "SessionEnd"]);
    machine.hooks_pass();
    assert_eq!([machine.take(leave()), machine.take(leave())], ["session.left", ""]);
    assert_eq!(machine.due(), []);
    machine.model_answers();
    assert_eq!(machine.due(), [HookTrigger::End(Default::default())]);
    machine.hooks_pass();
    assert_eq!(machine.take(leave()), "");
    machine.begin_turn("second", &[START]);
    assert_eq!(machine.due(), [HookTrigger::Start(StartSource::Resume)]);
}

#[test]
fn the_start_runs_again_after_a_rewind_and_in_a_fork() {
    let mut machine = Machine::hooked(&[START]);
    machine.hooks_pass();
    machine.model_answers();
    let asked = RewindStarted { turn: Some(1), id: "r".into(), checkpoint: "c".into(), force: false, partial: false };
    machine.take(Command::Rewind { asked, seen: 1 });
    machine.take(Report::Restored(Ok(Default::default())));
    machine.begin_turn("second", &[START]);
    assert_eq!(machine.due(), [HookTrigger::Start(StartSource::Startup)]);
    machine.take(Report::Forked { from: "original".into(), settings: Default::default() });
    assert_eq!(machine.due(), []);
    machine.begin_turn("third", &[START]);
    assert_eq!(machine.due(), [HookTrigger::Start(StartSource::Fork)]);
}

#[test]
fn hooks_that_only_observe_hold_nothing_up() {
    let events = ["Notification", "Interrupt", "StopFailure"];
    let mut machine = Machine::hooked(&events);
    machine.step(calls(&["write"]));
    let request = Request::approval("Write a", "");
    let review = Review::Ask { request, approval_subject: None, grants: Vec::new(), mode: None, parent_could: false };
    machine.take(Report::Reviewed { call: "write".into(), review, findings: Vec::new(), remarks: Default::default() });
    assert!(matches!(machine.due()[..], [HookTrigger::Notification { kind: "permission_prompt", .. }]));
    assert!(machine.take(interrupt()).ends_with("turn.finished"));
    machine.begin_turn("second", &events);
    machine.step(Err(Failure::new(StepFault::Fatal, "no key")));
    assert_eq!(machine.hooks_end(blocks()), "warning.raised hooks.ran");
    assert_eq!(machine.due(), [HookTrigger::Interrupted]);
    machine.hooks_pass();
    assert_eq!(
        machine.due(),
        [HookTrigger::Failed { fault: Some(StepFault::Fatal), status: None, reason: "no key".into() }]
    );
}

#[test]
fn an_external_agent_starts_after_the_hooks_and_tells_of_its_compaction() {
    let mut machine = Machine::of_agent("codex");
    machine.begin_turn("first", &[START, PROMPT, "PreCompact"]);
    machine.hooks_pass();
    assert_eq!(machine.effects(), [Effect::RunHooks { number: 2 }]);
    machine.hooks_pass();
    machine.attach("first");
    let synced = AgentSynced { ready: true, ..AgentSynced::default() };
    let events = vec![AgentEvent::Compacting, AgentEvent::Compacted];
    machine.take(Report::Polled { syncs: machine.syncs(), events, synced });
    assert_eq!(machine.hooks_end(blocks()), "warning.raised hooks.ran");
    assert_eq!(machine.state.unsent_from(), None);
    machine.hooks_end(says("once more"));
    assert_eq!((machine.state.unsent_from(), machine.last_lines()), (Some(1), vec!["first", "once more"]));
}
