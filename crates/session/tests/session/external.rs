//! The turn of an external agent.

use std::time::Duration;

use drover_protocol::{AgentAttached, AgentSynced, EventData, Part, Remedy, StepFault, Timestamp};
use drover_session::{AgentEvent, Command, Effect, FallbackAgent, Report, State, World};

use crate::{Machine, outages::DEADLINE, send};

impl Machine {
    /// With an external agent at work on the first message.
    fn external() -> Self {
        let created = r#"{"cwd": "/", "agent": "codex", "environment": "local", "mode": "ask"}"#;
        let state = State::begin(&EventData::from_json("session.created", created).unwrap()).unwrap();
        let mut machine = Self { state, world: World::default() };
        machine.take(send("first"));
        machine.prepare(false);
        machine.take(Report::Checkpointed { turn: 1, checkpoints: Vec::new(), warnings: Vec::new() });
        machine.attach("first");
        machine
    }

    /// Attaches the process that the session asks for, and sends it the history.
    pub fn attach(&mut self, name: &str) {
        let [Effect::Attach { turn, attempt }] = self.effects()[..] else { panic!("{:?}", self.effects()) };
        let process =
            AgentAttached { process: name.into(), executor: "e".into(), launch_hash: "".into(), sandboxed: true };
        self.take(Report::Attached { turn, attempt, result: Ok((process, Vec::new())) });
        assert_eq!(self.send_history(), "agent.synced");
    }

    /// The number of the sync that the wanted poll begins from.
    pub fn syncs(&self) -> u32 {
        let poll = self.effects().into_iter().find_map(|effect| match effect {
            Effect::Poll { syncs, .. } => Some(syncs),
            _ => None,
        });
        poll.unwrap()
    }

    fn sync(&mut self, synced: AgentSynced) -> String {
        let synced = AgentSynced { ready: true, ..synced };
        self.take(Report::Polled { syncs: self.syncs(), events: Vec::new(), synced })
    }

    fn report_of(&self, event: AgentEvent) -> Report {
        let synced = AgentSynced { ready: true, ..AgentSynced::default() };
        Report::Polled { syncs: self.syncs(), events: vec![event], synced }
    }

    fn agent_speaks(&mut self) {
        self.take(self.report_of(AgentEvent::Said { parts: vec![Part::Text { text: "Looking.".into() }], call: None }));
    }

    fn process_ends(&mut self) -> String {
        assert!(self.state.must_end_process());
        self.take(Report::AgentEnded { with_executor: false, syncs: self.syncs(), reason: "it was ended".into() })
    }

    fn send_history(&mut self) -> String {
        self.sync(AgentSynced { told: Some(self.state.history.entries.len() as u32), ..AgentSynced::default() })
    }

    fn agent_stops(&mut self) -> String {
        self.sync(AgentSynced { stopped: true, ..AgentSynced::default() })
    }
}

#[test]
fn a_steer_that_waits_for_its_skill_is_sent_although_the_agent_stops_meanwhile() {
    let mut machine = Machine::external();
    assert_eq!(machine.take(send("and use $deploy")), "message.queued message.added skills.requested");
    assert_eq!(machine.agent_stops(), "agent.synced");
    assert_eq!(
        machine.take(Report::SkillsLoaded { updated: Default::default(), warnings: Vec::new() }),
        "skills.updated"
    );
    assert!(machine.state.unsent_from().is_some());
    machine.send_history();
    assert_eq!(machine.agent_stops(), "agent.synced turn.finished");
}

fn gateway_failed() -> Command {
    Command::GatewayFailed { cause: StepFault::Transient, error: "down".into(), retry_at: None }
}

fn usage_limit(resets_at: Option<Timestamp>) -> AgentEvent {
    AgentEvent::UsageLimit { reason: "it is used up".into(), resets_at }
}

#[test]
fn the_gateway_holds_a_call_once_the_provider_has_answered() {
    let mut machine = Machine::external().waiting_out_outages();
    assert_eq!(machine.take(gateway_failed()), "");
    machine.agent_speaks();
    assert_eq!(machine.take(gateway_failed()), "step.started step.failed");
    // A second call joins the first one's wait.
    assert_eq!(machine.take(gateway_failed()), "");
    assert!(machine.state.waits_to_retry() && !machine.state.must_end_process());
    assert_eq!(machine.sleep_until_woken(), "step.started");
    assert!(!machine.state.waits_to_retry());
    assert_eq!(machine.take(gateway_failed()), "step.failed");
    assert_eq!(machine.agent_stops(), "agent.synced turn.finished");
    assert_eq!(machine.take(gateway_failed()), "");
    assert_eq!(machine.state.wake_at(), None);
}

#[test]
fn an_agent_that_tires_of_an_outage_is_restarted_but_not_for_another_error() {
    let mut machine = Machine::external().waiting_out_outages();
    machine.agent_speaks();
    machine.take(gateway_failed());
    let failed = machine.failure_from(machine.report_of(AgentEvent::Errored("timed out".into())));
    assert_eq!(failed.remedy, Some(Remedy::RestartAgent));
    assert_eq!(machine.process_ends(), "agent.ended");
    machine.sleep_until_woken();
    machine.attach("second");
    let events = machine.take(machine.report_of(AgentEvent::Errored("bad request".into())));
    assert_eq!(events, "turn.stopping agent.synced");
}

#[test]
fn at_a_usage_limit_the_session_sleeps_with_no_process_until_the_reset() {
    let mut machine = Machine::external().waiting_out_outages();
    let reset = Timestamp::default() + DEADLINE * 10;
    let failed = machine.failure_from(machine.report_of(usage_limit(Some(reset))));
    assert!(failed.outage.unwrap().notifies);
    assert_eq!(machine.process_ends(), "agent.ended");
    assert_eq!((machine.effects(), machine.state.wake_at()), (Vec::new(), Some(reset)));
    assert!(machine.state.outage_notice().unwrap().contains("codex has reached its usage limit: it is used up"));
    machine.sleep_until_woken();
    machine.attach("second");

    // The reset has not helped.
    let again = machine.failure_from(machine.report_of(usage_limit(Some(reset))));
    assert_eq!(again.retry_at, Some(reset + Duration::from_mins(15)));
    assert!(!again.outage.unwrap().notifies);
    machine.process_ends();
    assert_eq!(machine.take(Command::Interrupt { partial: String::new() }), "turn.stopping turn.finished");
}

#[test]
fn a_fallback_takes_the_turn_over_and_does_not_hand_it_back() {
    let mut machine = Machine::external().waiting_out_outages();
    machine.world.fallback_agent = Some(FallbackAgent { name: "claude".into(), model: None });
    let events = machine.take(machine.report_of(usage_limit(None)));
    assert_eq!(events, "step.started step.failed warning.raised agent.synced");
    assert_eq!(machine.process_ends(), "agent.ended session.updated");
    assert_eq!(machine.state.settings.agent, "claude");
    assert_eq!(machine.effects(), [Effect::Prepare { turn: 1 }]);
    machine.prepare(false);
    machine.attach("second");

    machine.world.fallback_agent = Some(FallbackAgent { name: "codex".into(), model: None });
    let failed = machine.failure_from(machine.report_of(usage_limit(None)));
    assert_eq!(failed.remedy, Some(Remedy::RestartAgent));
}
