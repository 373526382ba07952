//! Hooks of a session's life that act at random, and the invariants about them.

use drover_protocol::{EventData, MessageId, Role, SessionId, TurnOutcome};
use drover_session::{Effect, Entry, HookOutcome, HookTrigger, Report, State};

use super::host::Outside;

const EVENTS: [&str; 13] = [
    "SessionStart",
    "SessionEnd",
    "SubagentStart",
    "UserPromptSubmit",
    "PostToolBatch",
    "PreCompact",
    "PostCompact",
    "PostModelSwitch",
    "Notification",
    "Interrupt",
    "StopFailure",
    "WorktreeCreate",
    "WorktreeRemove",
];

/// The hard cases that some run must meet.
pub const SITUATIONS: [&str; 4] =
    ["a blocked prompt", "a blocked compaction", "a session's end", "a hook's words for the model"];

/// The events for which the sessions of this run have hooks.
pub fn events(outside: &Outside) -> Vec<String> {
    if outside.has_hooks { EVENTS.map(Into::into).into() } else { Vec::new() }
}

pub fn run(outside: &mut Outside, state: &State, number: u32) -> Report {
    let trigger = state.hook_trigger(number).expect("hooks that are due");
    let odds = if matches!(trigger, HookTrigger::Prompt(_) | HookTrigger::BeforeCompaction { .. }) { 4 } else { 12 };
    let random = &mut outside.random;
    let outcome = HookOutcome {
        context: random.bool().then(|| "some words".into()),
        block: (random.u8(..odds) == 0).then(|| "not now".into()),
        ..HookOutcome::default()
    };
    Report::HooksRan { number, result: if random.u8(..20) == 0 { Err("no executor".into()) } else { Ok(outcome) } }
}

/// A model or an agent is sent no message of the user's that the hooks have not passed.
pub fn on_dispatch(outside: &mut Outside, session: &SessionId, state: &State, effect: &Effect) {
    let sends_history = matches!(effect, Effect::Step { .. } | Effect::Title { .. } | Effect::Poll { .. });
    let log = &outside.sessions[session].log;
    let knows_hooks = log.iter().any(|event| matches!(event.data, EventData::TurnPrepared(_)));
    if !outside.has_hooks || !sends_history || !knows_hooks {
        return;
    }
    // A summary is written only from what has been answered.
    let is_summary = matches!(effect, Effect::Step { .. }) && state.steps.compaction.is_some();
    let sent = match effect {
        Effect::Title { .. } => state.history.checked_entries(),
        _ if is_summary => state.history.answered_entries(),
        _ => &state.history.entries,
    };
    let has_passed = |id: &MessageId| {
        log.iter().any(|event| {
            matches!(&event.data, EventData::HooksRan(ran) if ran.message_id.as_ref() == Some(id) && ran.block.is_none())
        })
    };
    let unchecked = sent.iter().find_map(|entry| match &**entry {
        Entry::Message(message) if message.role == Role::User && message.text.starts_with("message") => {
            (!has_passed(&message.id)).then(|| message.text.clone())
        }
        _ => None,
    });
    if let Some(text) = unchecked {
        outside.breach(format!("{effect:?} was dispatched with {text:?}, which no hook has passed"));
    }
}

/// No turn completes whose message was blocked, and a session ends once each time that it is left.
pub fn breaches(outside: &Outside) -> Vec<String> {
    let mut breaches = Vec::new();
    for (session, stored) in &outside.sessions {
        let mut first_message = None;
        let mut is_blocked = false;
        let mut ends_due = 0;
        for event in &stored.log {
            match &event.data {
                EventData::TurnStarted(_) => {
                    first_message = None;
                    is_blocked = false;
                }
                EventData::MessageAdded(message) => first_message = first_message.or(Some(&message.id)),
                EventData::HooksRan(ran) if ran.event == "SessionEnd" => ends_due -= 1,
                EventData::HooksRan(ran) => {
                    is_blocked |=
                        ran.block.is_some() && ran.message_id.is_some() && ran.message_id.as_ref() == first_message;
                }
                EventData::SessionLeft(_) => ends_due += 1,
                EventData::TurnFinished(turn) if is_blocked && turn.outcome == TurnOutcome::Completed => {
                    breaches.push(format!("{session} completed a turn whose message was blocked"));
                }
                _ => {}
            }
        }
        if ends_due != 0 && stored.session.schedule_id.is_none() {
            breaches.push(format!("{session} was left {ends_due} times more often than it ended"));
        }
    }
    breaches
}

pub fn situation(event: &EventData) -> Option<&'static str> {
    let EventData::HooksRan(ran) = event else { return None };
    match (ran.event.as_str(), &ran.block) {
        ("UserPromptSubmit", Some(_)) => Some(SITUATIONS[0]),
        ("PreCompact", Some(_)) => Some(SITUATIONS[1]),
        ("SessionEnd", _) => Some(SITUATIONS[2]),
        _ => ran.context.as_ref().map(|_| SITUATIONS[3]),
    }
}
