//! A person who sends, steers, interrupts and answers at odd moments, and tries again when the server has gone.
//!
//! `outside` is the simulated store and machine. A run `is_unattended` if it has children, jobs, checks, schedules and
//! workflows.

use std::{sync::Arc, time::Duration};

use drover_protocol::{
    Decision, InteractionKind, Message, Resolution, RewindStarted, Role, SessionId, SessionUpdated, Status,
};
use drover_runtime::{Error, actors::Actors};
use drover_session::Command;
use fastrand::Rng;
use serde_json::json;
use tokio::{sync::watch, time::sleep};

use super::{external, host::Shared, unattended};

/// The actors of the server that is running now. A restart replaces them.
pub type Server = watch::Sender<Arc<Actors>>;

/// Plays the user for one seed, and returns once every session is idle.
pub async fn act(seed: u64, outside: &Shared, server: &Server) {
    let mut random = Rng::with_seed(!seed);
    let sessions: Vec<SessionId> = ["one", "two"].into_iter().take(random.usize(1..3)).map(Into::into).collect();
    let agent = if super::EXTERNAL.contains(&seed) { external::AGENT } else { "native" };
    for id in &sessions {
        outside.lock().create(id, json!({"agent": agent}));
    }
    let is_unattended = outside.lock().is_unattended;
    // A fifth of the unattended seeds have a schedule in place of messages, and another fifth a workflow.
    let mut inputs = 0;
    match seed / 4 % 5 {
        0 if is_unattended => run_schedule(&mut random, outside, server).await,
        1 if is_unattended => run_workflow(&mut random, outside, server).await,
        _ => inputs = random.usize(1..5),
    }
    for number in 0..inputs {
        let session = &sessions[random.usize(..sessions.len())];
        let name = format!("message {number}{}", if random.u8(..4) == 0 { " $skill" } else { "" });
        // The first input is always a message.
        let choice = if number == 0 { 0 } else { random.u8(..15) };
        let input = match choice {
            ..4 => {
                let turn_options =
                    if is_unattended { unattended::turn_options(&mut random, outside) } else { Default::default() };
                Command::Send {
                    message: Message {
                        turn_options: turn_options.into(),
                        ..Message::new(name.as_str().into(), Role::User, &name)
                    },
                    queue: random.bool(),
                }
            }
            4..7 => Command::Interrupt { partial: String::new() },
            7 => Command::Compact { focus: None },
            8 => Command::Retitle,
            9..12 => {
                let seen = outside.lock().sessions[session].replayed.as_session().expect("a session").turns;
                let turn = (random.u8(..4) > 0).then_some(seen);
                let id = random.u64(..).to_string();
                let asked = RewindStarted { turn, checkpoint: format!("r-{id}"), id, force: false, partial: false };
                Command::Rewind { asked, seen }
            }
            12..14 => Command::AskAboutHost(drover_session::HostApproval {
                id: drover_protocol::InteractionId::from_bits(random.u128(..)),
                host: "example.test".into(),
                port: 443,
                request: None,
                rule: None,
            }),
            _ => Command::Update {
                title: Some("Mine".into()),
                settings: SessionUpdated { model: Some("p/other".into()), ..Default::default() },
            },
        };
        if submit(server, session, &input).await && matches!(input, Command::Send { .. }) {
            outside.lock().accepted.push((session.clone(), name));
        }
        sleep(Duration::from_millis(random.u64(..1500))).await;
        if outside.lock().has_hooks && random.bool() {
            submit(server, session, &Command::Leave(Default::default())).await;
        }
        if random.bool() {
            answer(&mut random, outside, server).await;
        }
    }
    // Only answers from here on, so a session that a crash has left asleep is not woken by chance.
    let is_busy = || {
        outside.lock().sessions.values().any(|stored| {
            stored.session.status != Status::Idle
                || stored.wake_at.is_some()
                || stored.replayed.as_session().is_some_and(|state| state.jobs.iter().next().is_some())
        })
    };
    while is_busy() || server.borrow().count() > 0 {
        answer(&mut random, outside, server).await;
        sleep(Duration::from_secs(2)).await;
    }
}

/// Lets a schedule fire for a while, and then pauses it.
async fn run_schedule(random: &mut Rng, outside: &Shared, server: &Server) {
    let id = SessionId::from("other");
    outside.lock().create(&id, unattended::schedule(random));
    submit(server, &id, &Command::Pause(false)).await;
    sleep(Duration::from_secs(10)).await;
    submit(server, &id, &Command::Pause(true)).await;
}

/// Starts a workflow's run, interrupts it, and tries it again.
async fn run_workflow(random: &mut Rng, outside: &Shared, server: &Server) {
    let id = SessionId::from("other");
    outside.lock().create(&id, unattended::workflow());
    for (name, last_input) in [("run", Command::Interrupt { partial: String::new() }), ("retry", Command::Tick)] {
        let message = Message::new(name.into(), Role::User, name);
        submit(server, &id, &Command::Send { message, queue: false }).await;
        sleep(Duration::from_millis(random.u64(..1500))).await;
        answer(random, outside, server).await;
        sleep(Duration::from_secs(random.u64(..4))).await;
        submit(server, &id, &last_input).await;
        sleep(Duration::from_secs(2)).await;
    }
}

/// Gives a random answer to each open interaction.
pub async fn answer(random: &mut Rng, outside: &Shared, server: &Server) {
    let mut pending = Vec::new();
    for (session, stored) in &outside.lock().sessions {
        let Some(state) = stored.replayed.as_session() else { continue };
        pending
            .extend(state.open_interactions().map(|opened| (session.clone(), opened.id.clone(), opened.request.kind)));
    }
    random.shuffle(&mut pending);
    for (session, id, kind) in pending {
        let decision = match (kind, random.u8(..4)) {
            (InteractionKind::Approval, 0) => Decision::Deny,
            (InteractionKind::Approval, _) => Decision::Allow,
            (_, 0) => Decision::Dismiss,
            _ => Decision::Submit,
        };
        submit(
            server,
            &session,
            &Command::Resolve { id, resolution: Resolution::new(decision), secret: None, person: "owner".into() },
        )
        .await;
    }
}

/// Sends an input, again and again while the server or the store fails. Returns whether it was accepted.
pub async fn submit(server: &Server, session: &SessionId, input: &Command) -> bool {
    loop {
        let actors = server.borrow().clone();
        match actors.submit(session, input.clone()).await {
            Err(Error::Stopping | Error::Store(_)) => sleep(Duration::from_millis(300)).await,
            outcome => return outcome.is_ok(),
        }
    }
}
