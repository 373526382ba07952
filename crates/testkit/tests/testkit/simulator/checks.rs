//! The invariants that the simulator checks. A *breach* of one is recorded instead of asserted, since an actor would
//! catch a panic.
//!
//! [`Outside`] holds the stored logs. Of the made-up tools, `risky` needs an approval and `look` only reads.

use drover_protocol::{CallId, Decision, EventData, Role, SessionId, StepFault, ToolOutcome, TurnOutcome};
use drover_session::{Effect, Log};

use super::host::Outside;

/// Commit, then act: the durable log announces the effect, and does not yet hold its result.
pub fn on_dispatch(outside: &mut Outside, session: &SessionId, effect: &Effect) {
    let is_open = events(outside, session).fold(false, |is_open, event| match (effect, event) {
        (Effect::Prepare { turn } | Effect::Checkpoint { turn }, EventData::TurnStarted(started)) => {
            started.turn == *turn
        }
        (Effect::Restore, EventData::RewindStarted(_)) | (Effect::LoadSkills { .. }, EventData::SkillsRequested(_)) => {
            true
        }
        (Effect::LoadSkills { .. }, EventData::SkillsUpdated(_))
        | (Effect::CheckStop { .. }, EventData::StopChecked(_)) => false,
        (Effect::CheckStop { attempt }, EventData::StepStarted(started)) => started.attempt == *attempt,
        (Effect::Launch(number), EventData::ScheduleProgressed(run)) if run.number == *number => {
            run.status == drover_protocol::RunStatus::Pending
        }
        (Effect::Collect(id), EventData::CommandEnding(ending)) => is_open || ending.call_id == *id,
        (Effect::Collect(id), EventData::CommandFinished(finished)) => is_open && finished.call_id != *id,
        (Effect::Review(id), EventData::CallMade(made)) => is_open || made.call.id == *id,
        (Effect::Restore, EventData::FilesRestored(_) | EventData::RewindFailed(_))
        | (Effect::Checkpoint { .. }, EventData::TurnCheckpointed(_)) => false,
        (Effect::Title { attempt }, EventData::TitleRequested(requested)) => requested.attempt == *attempt,
        (Effect::Step { attempt }, EventData::StepStarted(started)) => started.attempt == *attempt,
        (Effect::Review(id), EventData::MessageAdded(message)) => is_open || message.calls().any(|call| call.id == *id),
        (Effect::Attach { turn, .. }, EventData::TurnStarted(started)) => started.turn == *turn,
        (Effect::Poll { .. }, EventData::AgentAttached(_)) => true,
        (Effect::Poll { .. }, EventData::AgentEnded(_))
        | (Effect::Attach { .. } | Effect::Poll { .. }, EventData::TurnFinished(_)) => false,
        (Effect::Run(id) | Effect::Cancel(id), EventData::ToolStarted(started)) => is_open || started.call_id == *id,
        (Effect::Run(id) | Effect::Review(id), EventData::ToolFinished(done)) => is_open && done.call_id != *id,
        (Effect::Step { .. }, EventData::StepFailed(_)) | (Effect::Act { .. }, EventData::ActionFinished(_)) => false,
        (Effect::Act { number }, EventData::ActionStarted(started)) => started.number == *number,
        // An inspection only reads, so nothing announces it.
        (Effect::Inspect { .. }, _) => true,
        // Hooks fall due by the events that follow a turn's preparation.
        (Effect::RunHooks { number }, EventData::HooksRan(ran)) if ran.number == *number => false,
        (Effect::RunHooks { .. }, EventData::TurnPrepared(_)) => true,
        _ => is_open,
    });
    if !is_open {
        outside.breach(format!("{effect:?} was dispatched, and the log does not call for it"));
    }
}

/// A command or a model call starts at most once, and never without the approval that it needs.
pub fn on_start(outside: &mut Outside, session: &SessionId, effect: Effect) {
    if let Effect::Run(id) = &effect
        && needs_approval(outside, session, id)
    {
        outside.breach(format!("{id} ran unapproved"));
    }
    if !outside.started.insert((session.clone(), effect.clone())) {
        outside.breach(format!("{effect:?} started twice"));
    }
}

fn needs_approval(outside: &Outside, session: &SessionId, call: &CallId) -> bool {
    let mut needs = false;
    let mut asked = None;
    for event in events(outside, session) {
        match event {
            EventData::MessageAdded(message) => needs |= message.calls().any(|it| it.id == *call && it.name == "risky"),
            EventData::InteractionOpened(opened) if opened.call_id.as_ref() == Some(call) && needs => {
                asked = Some(&opened.id)
            }
            EventData::InteractionResolved(resolved) if Some(&resolved.id) == asked => {
                needs = resolved.resolution.as_ref().is_none_or(|answer| answer.decision != Decision::Allow);
            }
            _ => {}
        }
    }
    needs
}

/// The actor's state is the same as a replay of the stored log gives.
pub fn on_commit(outside: &mut Outside, session: &SessionId, live: &Log) {
    if outside.sessions[session].replayed != *live {
        outside.breach(format!("the live state differs from the replayed one: {live:?}"));
    }
    super::changes::on_commit(outside);
}

/// All that was begun has ended, once.
pub fn at_end(outside: &mut Outside) {
    let mut breaches = super::unattended::breaches(outside);
    breaches.extend(super::external::breaches(outside));
    breaches.extend(super::changes::breaches(outside));
    breaches.extend(super::hooks::breaches(outside));
    for session in outside.sessions.keys() {
        let accepted = outside.accepted.iter().filter(|(to, _)| to == session);
        let mut begun: Vec<_> = accepted.map(|(_, message)| message.clone()).collect();
        let mut ended = Vec::new();
        let mut is_checkpointed = false;
        let mut is_restoring = false;
        // A workflow's run has no model, and its answer is that of its steps.
        let mut has_answer = true;
        for event in events(outside, session) {
            match event {
                EventData::TurnStarted(_) if is_restoring => {
                    breaches.push("a turn began before the files were back".into())
                }
                EventData::TurnStarted(_) | EventData::TurnCheckpointed(_) => {
                    is_checkpointed = matches!(event, EventData::TurnCheckpointed(_))
                }
                EventData::SessionRewound(_) if !is_restoring => {
                    breaches.push("the conversation went back without its files".into())
                }
                EventData::RewindStarted(_) | EventData::RewindFailed(_) | EventData::FilesRestored(_) => {
                    is_restoring = matches!(event, EventData::RewindStarted(_))
                }
                EventData::MessageAdded(message) if message.role == Role::Assistant => {
                    has_answer = message.fault.is_none() && !message.text.is_empty()
                }
                EventData::StepFailed(failed) if matches!(failed.cause, StepFault::Refused | StepFault::Unusable) => {
                    has_answer = false
                }
                EventData::TurnFinished(turn)
                    if turn.outcome == TurnOutcome::Completed && turn.only_runs.is_none() && !has_answer =>
                {
                    breaches.push("a turn completed with no answer".into())
                }
                EventData::ToolStarted(tool) if tool.name != "look" && !is_checkpointed => {
                    breaches.push(format!("{} ran before the checkpoint", tool.name))
                }
                _ => {}
            }
            match event {
                EventData::TurnStarted(turn) => begun.push(format!("turn {}", turn.turn)),
                EventData::TurnFinished(turn) => ended.push(format!("turn {}", turn.turn)),
                EventData::InteractionOpened(opened) => begun.push(opened.id.to_string()),
                EventData::InteractionResolved(resolved) => ended.push(resolved.id.to_string()),
                EventData::ToolFinished(finished) => ended.push(finished.call_id.to_string()),
                EventData::ActionStarted(_) => begun.push("an action".into()),
                EventData::ActionFinished(_) => ended.push("an action".into()),
                EventData::CallMade(made) => begun.push(made.call.id.to_string()),
                EventData::MessageWithdrawn(withdrawn) => ended.push(withdrawn.id.to_string()),
                EventData::MessageAdded(message) => {
                    begun.extend(message.calls().map(|call| call.id.to_string()));
                    ended.extend(message.text.starts_with("message").then(|| message.text.clone()));
                }
                _ => {}
            }
        }
        begun.sort();
        ended.sort();
        breaches.extend((begun != ended).then(|| format!("{session} began {begun:?}, and ended {ended:?}")));
    }
    outside.breaches.extend(breaches);
}

/// The hard cases that some run must meet.
pub const SITUATIONS: [&str; 12] = [
    "a step cut by a crash",
    "a lost executor",
    "an ended command",
    "a withdrawn interaction",
    "a summary",
    "a queued message",
    "a failed turn",
    "a long sleep",
    "a rewind",
    "a refusal",
    "a reply that was cut off",
    "elided output",
];

/// Which of the [`SITUATIONS`] a run met.
pub fn situations(outside: &Outside) -> Vec<&'static str> {
    let index_of = |event: &EventData| match event {
        EventData::StepFailed(failed) if failed.cause == StepFault::Restart => Some(0),
        EventData::ToolFinished(finished) if finished.outcome == ToolOutcome::Unknown => Some(1),
        EventData::ToolFinished(finished) if finished.outcome == ToolOutcome::Interrupted => Some(2),
        EventData::InteractionResolved(resolved) if resolved.resolution.is_none() => Some(3),
        EventData::HistoryCompacted(_) => Some(4),
        EventData::MessageQueued(_) => Some(5),
        EventData::TurnFinished(turn) if turn.outcome == TurnOutcome::Failed => Some(6),
        EventData::StepFailed(failed) if failed.cause == StepFault::RateLimit => Some(7),
        EventData::FilesRestored(_) => Some(8),
        EventData::StepFailed(failed) if failed.cause == StepFault::Refused => Some(9),
        EventData::MessageAdded(message) if message.fault.is_some() => Some(10),
        EventData::HistoryElided(_) => Some(11),
        _ => None,
    };
    let met = |event| {
        [
            index_of(event).map(|index| SITUATIONS[index]),
            super::unattended::situation(event),
            super::external::situation(event),
            super::changes::situation(event),
            super::hooks::situation(event),
        ]
    };
    outside.sessions.keys().flat_map(|id| events(outside, id)).flat_map(met).flatten().collect()
}

fn events<'a>(outside: &'a Outside, session: &SessionId) -> impl Iterator<Item = &'a EventData> + use<'a> {
    outside.sessions[session].log.iter().map(|event| &event.data)
}
