//! The turn of an external agent.

use drover_protocol::{AgentAttached, AgentSynced, EventData};
use drover_session::{Effect, Report, State, World};

use crate::{Machine, send};

impl Machine {
    /// With an external agent at work on the first message.
    fn external() -> Self {
        let created = r#"{"cwd": "/", "agent": "codex", "environment": "local", "mode": "ask"}"#;
        let state = State::begin(&EventData::from_json("session.created", created).unwrap()).unwrap();
        let mut machine = Self { state, world: World::default() };
        machine.take(send("first"));
        machine.prepare(false);
        machine.take(Report::Checkpointed { turn: 1, checkpoints: Vec::new(), warnings: Vec::new() });
        let process =
            AgentAttached { process: "p".into(), executor: "e".into(), launch_hash: "".into(), sandboxed: true };
        machine.take(Report::Attached { turn: 1, attempt: 0, result: Ok((process, Vec::new())) });
        assert_eq!(machine.send_history(), "agent.synced");
        machine
    }

    fn sync(&mut self, synced: AgentSynced) -> String {
        let poll = self.effects().into_iter().find_map(|effect| match effect {
            Effect::Poll { syncs, .. } => Some(syncs),
            _ => None,
        });
        self.take(Report::Polled {
            syncs: poll.unwrap(),
            events: Vec::new(),
            synced: AgentSynced { ready: true, ..synced },
        })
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
