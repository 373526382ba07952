//! The rules and limits of one run.

use drover_protocol::{
    Budget, Decision, EventData, InteractionKind, Message, Part, Request, Role, RunLimits, Signal, TurnFinished,
    TurnOutcome, Usage,
};
use drover_session::{ChildTask, Command, HostApproval, Input, Reply, Report, Review, SessionAction};
use serde_json::json;

use crate::{Machine, calls, send};

pub fn send_limited(limits: RunLimits) -> Command {
    let mut message = Message::new("limited".into(), Role::User, "task");
    message.turn_options.limits = Some(limits);
    Command::Send { message, queue: true }
}

pub fn steps(max_steps: u32) -> RunLimits {
    RunLimits { max_steps: Some(max_steps), ..RunLimits::default() }
}

fn unattended() -> RunLimits {
    RunLimits { deny_asks: true, rules: vec!["deny command rm *".parse().unwrap()], ..RunLimits::default() }
}

fn reviewed(call: &str, review: Review) -> Report {
    Report::Reviewed { call: call.into(), review, findings: Vec::new(), remarks: Default::default() }
}

fn asks(call: &str, kind: InteractionKind) -> Report {
    let request = Request { kind, ..Request::approval("Do it?", format!("the\n{call}")) };
    reviewed(call, Review::Ask { request, approval_subject: None, grants: Vec::new(), mode: None, parent_could: false })
}

impl Machine {
    fn limited(limits: RunLimits) -> Self {
        Self::thinking_about(send_limited(limits), false)
    }

    fn final_reply(&self) -> Report {
        let reply = Reply { parts: vec![Part::Text { text: "Done.".into() }], ..Reply::default() };
        Report::Replied { attempt: self.state.steps.current.as_ref().unwrap().attempt, result: Ok(reply) }
    }

    /// Takes an input that ends the turn. Returns that end, and the signals for other sessions.
    fn end_with(&mut self, input: impl Into<Input>) -> (TurnFinished, Vec<Signal>) {
        let decision = self.state.handle(input, &self.world).unwrap();
        let Some(EventData::TurnFinished(finished)) = decision.events.last() else { panic!("{:?}", decision.events) };
        (finished.clone(), decision.outbox_messages.into_iter().map(|sent| sent.signal).collect())
    }

    /// Takes a step that starts a child, whose task asks for no limits at all.
    fn spawn_in_run(&mut self) -> Self {
        self.step(calls(&["spawn"]));
        let run = Review::Run { input: json!({}), executor: "e".into(), environment: "local".into(), sandboxed: false };
        self.take(reviewed("spawn", run));
        let mut message = Message::new("task".into(), Role::User, "a task");
        message.turn_options.limits = Some(RunLimits::default());
        let task = Box::new(ChildTask { new_child: None, to: "child".into(), message });
        let act = SessionAction::Delegate { task, waits: true };
        let acted = Report::Acted { call: "spawn".into(), act, warnings: Vec::new() };
        let events = self.state.handle(acted, &self.world).unwrap().events;
        let [EventData::MessageSent(sent)] = events.as_slice() else { panic!("{events:?}") };
        Self::thinking_about(Command::Send { message: sent.message.clone(), queue: false }, false)
    }
}

#[test]
fn whatever_would_ask_is_denied_in_the_same_decision_and_listed_once() {
    let mut machine = Machine::limited(unattended());
    for _ in 0..2 {
        machine.step(calls(&["write"]));
        assert_eq!(
            machine.take(asks("write", InteractionKind::Approval)),
            "interaction.opened interaction.resolved policy.decided tool.finished step.started"
        );
    }
    machine.step(calls(&["ask"]));
    let host = HostApproval { id: "q".into(), host: "new.test".into(), port: 443, request: None, rule: None };
    assert_eq!(machine.take(Command::AskAboutHost(host)), "interaction.opened interaction.resolved note.added");
    assert!(machine.take(asks("ask", InteractionKind::Question)).ends_with("resolved tool.finished step.started"));

    let (finished, _) = machine.end_with(machine.final_reply());
    let denied: Vec<_> = finished.denied.iter().map(|denial| denial.action.as_str()).collect();
    assert_eq!(denied, ["Do it: the write", "Let a command reach new.test", "Do it: the ask"]);
    assert_eq!(finished.outcome, TurnOutcome::Completed);
}

#[test]
fn the_limits_outlast_a_steer_and_end_with_the_turn() {
    let mut machine = Machine::limited(unattended());
    machine.take(send("a steer"));
    machine.take(machine.final_reply());
    assert_eq!((machine.state.turns, machine.state.rules().count()), (1, 1));
    machine.end_with(machine.final_reply());

    machine.take(send("later"));
    machine.prepare(false);
    assert_eq!(machine.state.rules().count(), 0);
    machine.step(calls(&["write"]));
    assert_eq!(machine.take(asks("write", InteractionKind::Approval)), "interaction.opened");
}

#[test]
fn the_last_step_may_answer_but_none_follows_it() {
    let at_last_step = || {
        let mut machine = Machine::limited(steps(2));
        machine.step(calls(&["read"]));
        machine.settle("read");
        machine
    };
    let mut machine = at_last_step();
    assert_eq!(machine.end_with(machine.final_reply()).0.outcome, TurnOutcome::Completed);
    let mut machine = at_last_step();
    machine.step(calls(&["grep"]));
    assert_eq!(machine.settle("grep"), "tool.finished turn.held turn.finished");
    assert_eq!(machine.state.outcome, Some(TurnOutcome::Failed));
}

#[test]
fn a_child_has_the_runs_limits_and_ends_the_run_when_it_has_used_up_the_steps() {
    let limits = RunLimits { max_steps: Some(2), ..unattended() };
    let mut parent = Machine::limited(limits.clone());
    let mut child = parent.spawn_in_run();
    assert_eq!(child.state.run_limits(), Some(&limits));
    child.step(calls(&["write"]));
    let (_, mut signals) = child.end_with(asks("write", InteractionKind::Approval));

    let (finished, _) = parent.end_with(Report::Signal(signals.remove(0)));
    assert_eq!((finished.outcome, &*finished.text), (TurnOutcome::Failed, "the run has reached its limit of 2 steps"));
    assert_eq!(finished.denied[0].action, "Do it: the write");
}

#[test]
fn a_childs_steps_count_for_its_parent() {
    let mut parent = Machine::limited(steps(2));
    let mut child = parent.spawn_in_run();
    let (answered, mut signals) = child.end_with(child.final_reply());
    assert_eq!(answered.outcome, TurnOutcome::Completed);
    assert_eq!(parent.end_with(Report::Signal(signals.remove(0))).0.outcome, TurnOutcome::Failed);
}

#[test]
fn tokens_are_counted_with_no_meter_too() {
    let budget = Budget { usd: None, tokens: Some(100) };
    let mut machine = Machine::limited(RunLimits { budget, ..RunLimits::default() });
    assert_eq!(machine.state.allowance().unwrap().run_budget.unwrap().limit, budget);
    let usage = Usage { input_tokens: 90, output_tokens: 10, cache_read_tokens: 0 };
    machine.step(calls(&["read"]).map(|reply| Reply { usage, ..reply }));
    assert_eq!(machine.settle("read"), "tool.finished turn.held turn.finished");
}

#[test]
fn a_running_calls_form_is_dismissed_and_a_question_about_a_budget_fails_the_turn() {
    let mut machine = Machine::limited(unattended());
    machine.step(calls(&["tool"]));
    let run = Review::Run { input: json!({}), executor: "e".into(), environment: "local".into(), sandboxed: false };
    machine.take(reviewed("tool", run));
    let request = Request { kind: InteractionKind::Form, ..Request::approval("Log in", "") };
    assert_eq!(
        machine.take(Report::Paused { call: "tool".into(), request }),
        "interaction.opened interaction.resolved"
    );
    assert_eq!(machine.state.call(&"tool".into()).unwrap().answers[0].decision, Decision::Dismiss);

    let mut machine = Machine::limited(unattended());
    let (finished, _) = machine.end_with(Command::Overspent { message: "spent".into(), waivers: vec!["day".into()] });
    assert_eq!((finished.outcome, &*finished.text), (TurnOutcome::Failed, "spent"));
}
