//! Questions about hosts, which belong to no call, and the list of hosts that were reached.

use std::time::Duration;

use drover_protocol::{Decision, EventData, Part, Resolution, Rule, Scope, Status, Subject, Verdict};
use drover_session::{Command, Effect, HostApproval, MAX_REACHED_HOSTS, Reply};

use crate::{Machine, calls, send};

fn rule() -> Rule {
    Rule::new(Verdict::Allow, Subject::Host, "example.test")
}

fn ask(id: &str) -> Command {
    let request = Some("PUT https://example.test/a".into());
    Command::AskAboutHost(HostApproval {
        id: id.into(),
        host: "example.test".into(),
        port: 443,
        request,
        rule: Some(rule()),
    })
}

fn resolve(id: &str, resolution: Resolution) -> Command {
    Command::Resolve { id: id.into(), resolution, secret: None, person: "owner".into() }
}

fn answer() -> Reply {
    Reply { parts: vec![Part::Text { text: "Done.".into() }], ..Reply::default() }
}

#[test]
fn the_turn_goes_on_while_a_question_is_open() {
    let mut machine = Machine::thinking();
    assert_eq!(machine.take(ask("q")), "interaction.opened");
    let request = machine.state.open_interactions().next().unwrap().request.clone();
    assert_eq!(request.title, "Let a command reach example.test");
    assert!(request.body.contains("port 443") && request.body.contains("PUT https://example.test/a"));
    machine.step(calls(&["read"]));
    machine.settle("read");
    assert_eq!(machine.effects(), [Effect::Step { attempt: 2 }]);
    assert_eq!(machine.state.status(), Status::Running);
}

#[test]
fn a_repeat_opens_nothing_even_in_a_later_turn() {
    let mut machine = Machine::thinking();
    machine.take(ask("q"));
    assert_eq!(machine.take(ask("q")), "");
    assert!(machine.step(Ok(answer())).ends_with("interaction.resolved turn.finished"));
    assert_eq!(machine.take(ask("between turns")), "");
    machine.take(send("second"));
    assert_eq!(machine.take(ask("q")), "");
}

#[test]
fn only_the_session_scope_adds_a_rule_to_the_session() {
    let mut machine = Machine::thinking();
    machine.take(ask("once"));
    machine.take(ask("session"));
    assert_eq!(machine.take(resolve("once", Resolution::new(Decision::Allow))), "interaction.resolved");
    assert_eq!(machine.state.rules().count(), 0);
    machine.take(resolve("session", Resolution { scope: Some(Scope::Session), ..Resolution::new(Decision::Allow) }));
    assert_eq!(Vec::from_iter(machine.state.rules()), [&rule()]);
}

#[test]
fn a_denial_does_not_end_the_turn_and_its_reason_reaches_the_model() {
    let mut machine = Machine::thinking();
    machine.take(ask("q"));
    let denial = Resolution { reason: Some("use the mirror".into()), ..Resolution::new(Decision::Deny) };
    assert_eq!(machine.take(resolve("q", denial)), "interaction.resolved note.added");
    assert_eq!(machine.effects(), [Effect::Step { attempt: 1 }]);
}

#[test]
fn a_deadline_denies() {
    let mut machine = Machine::thinking();
    machine.world.deadlines.interaction = Duration::from_secs(5);
    machine.take(ask("q"));
    machine.world.now = machine.state.wake_at().unwrap();
    let events = machine.state.handle(Command::Tick, &machine.world).unwrap().events;
    let [EventData::InteractionResolved(resolved)] = events.as_slice() else { panic!("{events:?}") };
    assert_eq!(resolved.resolution.as_ref().unwrap().decision, Decision::Deny);
}

#[test]
fn a_question_is_withdrawn_when_its_command_ends_or_the_turn_is_interrupted() {
    let mut machine = Machine::thinking();
    machine.take(ask("one"));
    machine.take(ask("two"));
    assert_eq!(machine.take(Command::WithdrawHostQuestion("one".into())), "interaction.resolved");
    assert_eq!(machine.take(Command::WithdrawHostQuestion("one".into())), "");
    let events = machine.take(Command::Interrupt { partial: String::new() });
    assert_eq!(events, "turn.stopping step.failed interaction.resolved turn.finished");
}

#[test]
fn a_host_is_listed_once_and_the_list_is_bounded() {
    let mut machine = Machine::thinking();
    assert_eq!(machine.take(Command::HostsReached(vec!["a.test".into(), "a.test".into()])), "host.reached");
    assert_eq!(machine.take(Command::HostsReached(vec!["a.test".into()])), "");
    machine.take(Command::HostsReached((0..MAX_REACHED_HOSTS).map(|number| format!("{number}.test")).collect()));
    assert_eq!(machine.state.reached_hosts().len(), MAX_REACHED_HOSTS);
    assert_eq!(machine.state.reached_hosts()[0], "a.test");
}
