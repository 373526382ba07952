//! A person who sends, steers, interrupts and answers at odd moments, and tries again when the server has gone.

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

pub type Server = watch::Sender<Arc<Actors>>;

pub async fn act(seed: u64, outside: &Shared, server: &Server) {
    let mut dice = Rng::with_seed(!seed);
    let sessions: Vec<SessionId> = ["one", "two"].into_iter().take(dice.usize(1..3)).map(Into::into).collect();
    let agent = if super::EXTERNAL.contains(&seed) { external::AGENT } else { "native" };
    for id in &sessions {
        outside.lock().create(id, json!({"agent": agent}));
    }
    let (is_unattended, other) = (outside.lock().is_unattended, SessionId::from("other"));
    let kind = is_unattended.then_some(seed / 4 % 5);
    if kind == Some(0) {
        outside.lock().create(&other, unattended::schedule(&mut dice));
        submit(server, &other, &Command::Pause(false)).await;
        sleep(Duration::from_secs(10)).await;
        submit(server, &other, &Command::Pause(true)).await;
    } else if kind == Some(1) {
        outside.lock().create(&other, unattended::workflow());
        for name in ["run", "retry"] {
            submit(
                server,
                &other,
                &Command::Send { message: Message::new(name.into(), Role::User, name), queue: false },
            )
            .await;
            sleep(Duration::from_millis(dice.u64(..1500))).await;
            answer(&mut dice, outside, server).await;
            sleep(Duration::from_secs(dice.u64(..4))).await;
            submit(
                server,
                &other,
                &if name == "run" { Command::Interrupt { partial: String::new() } } else { Command::Tick },
            )
            .await;
            sleep(Duration::from_secs(2)).await;
        }
    }
    for number in 0..if matches!(kind, Some(0 | 1)) { 0 } else { dice.usize(1..5) } {
        let (session, name) = (
            &sessions[dice.usize(..sessions.len())],
            format!("message {number}{}", if dice.u8(..4) == 0 { " $skill" } else { "" }),
        );
        let input = match if number == 0 { 0 } else { dice.u8(..15) } {
            ..4 => {
                let turn_options =
                    if is_unattended { unattended::turn_options(&mut dice, outside) } else { Default::default() };
                Command::Send {
                    message: Message {
                        turn_options: turn_options.into(),
                        ..Message::new(name.as_str().into(), Role::User, &name)
                    },
                    queue: dice.bool(),
                }
            }
            4..7 => Command::Interrupt { partial: String::new() },
            7 => Command::Compact { focus: None },
            8 => Command::Retitle,
            9..12 => {
                let seen = outside.lock().sessions[session].replayed.as_session().expect("a session").turns;
                let (turn, id) = ((dice.u8(..4) > 0).then_some(seen), dice.u64(..).to_string());
                let asked = RewindStarted { turn, checkpoint: format!("r-{id}"), id, force: false, partial: false };
                Command::Rewind { asked, seen }
            }
            12..14 => Command::AskAboutHost(drover_session::HostApproval {
                id: drover_protocol::InteractionId::from_bits(dice.u128(..)),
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
        sleep(Duration::from_millis(dice.u64(..1500))).await;
        if dice.bool() {
            answer(&mut dice, outside, server).await;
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
        answer(&mut dice, outside, server).await;
        sleep(Duration::from_secs(2)).await;
    }
}

async fn answer(dice: &mut Rng, outside: &Shared, server: &Server) {
    let mut pending = Vec::new();
    for (session, stored) in &outside.lock().sessions {
        let Some(state) = stored.replayed.as_session() else { continue };
        pending
            .extend(state.open_interactions().map(|opened| (session.clone(), opened.id.clone(), opened.request.kind)));
    }
    dice.shuffle(&mut pending);
    for (session, id, kind) in pending {
        let decision = match (kind, dice.u8(..4)) {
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

/// Says whether the input was taken.
async fn submit(server: &Server, session: &SessionId, input: &Command) -> bool {
    loop {
        let actors = server.borrow().clone();
        match actors.submit(session, input.clone()).await {
            Err(Error::Stopping | Error::Store(_)) => sleep(Duration::from_millis(300)).await,
            outcome => return outcome.is_ok(),
        }
    }
}
