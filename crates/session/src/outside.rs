//! The part of the state that is about an outside agent's process, and its fold.
//!
//! The agent runs its own loop. Its calls and requests become the same calls that the native agent's are, so the policy and
//! the inbox treat them alike; what the session owes the process in return is kept here until it has been sent.

use drover_protocol::{
    AgentAsked, AgentAttached, AgentSynced, CallId, InteractionResolved, NATIVE, Resolution, Role, SecretId, ToolCall,
    ToolFinished,
};
use serde_json::Value;

use crate::{Call, Effect, Entry, State};

const RESTARTED: &str =
    "Your process was restarted, and any command that it was running has been ended. Go on with the task.";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outside {
    pub process: Option<AgentAttached>,
    /// The driver's, as of the latest sync. Null for a process that may not have been started yet.
    pub memo: Value,
    pub thread: Option<String>,
    pub(crate) syncs: u32,
    pub(crate) is_ready: bool,
    pub(crate) owed: Vec<Owed>,
    /// What it was told while at work, and may not have taken up.
    pub(crate) unread: Vec<String>,
}

/// A request of the process, and what has come of it.
#[derive(Clone, Debug, PartialEq)]
pub struct Owed {
    pub call: ToolCall,
    pub request: Value,
    pub is_allowed: bool,
    /// What a person said, and the secrets that were taken out of that.
    pub resolution: Option<Resolution>,
    pub secret: Option<SecretId>,
    pub result: Option<ToolFinished>,
}

impl State {
    pub fn is_outside(&self) -> bool {
        self.settings.agent != NATIVE && self.settings.workflow.is_none()
    }

    /// The requests that can be answered now.
    pub fn answers_due(&self) -> impl Iterator<Item = &Owed> {
        self.outside.owed.iter().filter(|owed| owed.is_allowed || owed.result.is_some())
    }

    /// Where in the history the messages and notes begin that the agent has yet to be told, if there are any.
    pub fn untold(&self) -> Option<usize> {
        let turn = self.turn.as_ref().filter(|turn| self.is_outside() && turn.skills.is_none())?;
        let is_for_it = |entry: &Entry| match entry {
            Entry::Message(message) => message.role != Role::Assistant,
            Entry::Note(_) => true,
            Entry::Result { .. } => false,
        };
        self.history.entries.get(turn.told..)?.iter().any(|entry| is_for_it(entry)).then_some(turn.told)
    }

    pub fn is_stopping(&self) -> bool {
        self.turn.as_ref().is_some_and(|turn| turn.stopping)
    }

    pub(crate) fn outside_effect(&self) -> Option<Effect> {
        let turn = self.turn.as_ref().filter(|turn| self.is_outside() && turn.tools.is_some() && turn.checkpointed)?;
        let is_at_rest = turn.calls.is_empty() && turn.gate.is_none() && self.outside.owed.is_empty() && !turn.stopping;
        let has_work = !turn.answered || self.untold().is_some();
        if (!turn.is_attached || turn.is_stale) && is_at_rest && has_work {
            return Some(Effect::Attach { turn: self.turns, attempt: turn.attachments });
        }
        // Anything new to send makes it another effect, which begins again from the latest sync.
        let untold = self.untold().map_or(0, |_| self.history.entries.len());
        let cues = (untold, self.answers_due().count(), self.must_end_process());
        (turn.is_attached && (has_work || turn.is_pausing))
            .then_some(Effect::Converse { syncs: self.outside.syncs, cues })
    }

    pub(crate) fn attach(&mut self, attached: &AgentAttached) -> Option<()> {
        if self.outside.process.as_ref().is_none_or(|old| old.process != attached.process) {
            self.lose_process()?;
        }
        let turn = self.turn.as_mut()?;
        (turn.is_attached, turn.is_stale, turn.attachments) = (true, false, turn.attachments + 1);
        self.outside.process = Some(attached.clone());
        Some(())
    }

    pub(crate) fn ask(&mut self, asked: &AgentAsked) -> Option<()> {
        let turn = self.turn.as_mut()?;
        let pass = turn.passes.iter().position(|pass| asked.wish.as_ref().is_some_and(|wish| same(pass, wish)));
        let is_covered = pass.map(|place| turn.passes.remove(place)).is_some();
        let call = turn.call_mut(&asked.call_id)?;
        (call.wish, call.approved) = (asked.wish.clone(), is_covered);
        let (call, request) = (call.call.clone(), asked.request.clone());
        self.outside.owed.push(Owed { call, request, is_allowed: false, resolution: None, secret: None, result: None });
        Some(())
    }

    pub(crate) fn sync(&mut self, synced: &AgentSynced) -> Option<()> {
        let (turn, outside) = (self.turn.as_mut()?, &mut self.outside);
        (outside.memo, outside.is_ready, outside.syncs) = (synced.memo.clone(), synced.ready, outside.syncs + 1);
        outside.thread = synced.thread.clone().or(outside.thread.take());
        outside.owed.retain(|owed| !synced.answered.contains(&owed.call.id) && !synced.stopped);
        let told = self
            .history
            .entries
            .get(turn.told..synced.told.filter(|_| turn.is_busy).unwrap_or(0) as usize)
            .unwrap_or_default();
        outside.unread.extend(told.iter().filter_map(|entry| match &**entry {
            Entry::Message(message) if message.role != Role::Assistant => Some(message.text.clone()),
            _ => None,
        }));
        outside.unread.retain(|_| !synced.stopped);
        turn.told = synced.told.map_or(turn.told, |told| told as usize);
        turn.is_busy = (turn.is_busy || synced.told.is_some()) && !synced.stopped;
        turn.usage += synced.usage.unwrap_or_default();
        self.usage += synced.usage.unwrap_or_default();
        // With a model of Drover's, its calls go through the gateway and are metered there.
        if let (Some(usage), None) = (synced.usage, &self.settings.model) {
            turn.limits.add_unmetered(usage.input_tokens.saturating_add(usage.output_tokens));
        }
        // Their results can only come as notes now.
        turn.calls.iter_mut().for_each(|call| call.is_orphan |= synced.stopped && call.duty.is_none());
        let has_answered = synced.stopped && self.untold().is_none();
        self.turn.as_mut()?.answered = has_answered;
        Some(())
    }

    pub(crate) fn end_process(&mut self) -> Option<()> {
        let turn = self.turn.as_mut()?;
        if !std::mem::take(&mut turn.is_pausing) {
            turn.deaths += 1;
        }
        if !self.outside.is_ready && !self.is_stopping() {
            // Resuming may be what it died of.
            self.outside.thread = None;
        }
        self.lose_process()
    }

    /// What it was owed is told to the next, as notes.
    fn lose_process(&mut self) -> Option<()> {
        let (turn, Outside { owed, thread, syncs, unread, .. }) =
            (self.turn.as_mut()?, std::mem::take(&mut self.outside));
        unread.into_iter().for_each(|text| {
            self.family.hear(format!("This was sent to you as you were stopped, and may not have reached you:\n{text}"))
        });
        (self.outside.thread, self.outside.syncs, turn.is_attached) = (thread, syncs + 1, false);
        if turn.stopping {
            return Some(());
        }
        turn.calls.iter_mut().for_each(|call| call.is_orphan = call.duty.is_none());
        if std::mem::take(&mut turn.is_busy) {
            self.history.note(RESTARTED.to_owned());
        }
        owed.iter()
            .filter_map(|owed| Some(outcome(&owed.call, owed.result.as_ref()?)))
            .for_each(|text| self.history.note(text));
        Some(())
    }

    fn owed(&mut self, call: &CallId) -> Option<&mut Owed> {
        self.outside.owed.iter_mut().find(|owed| owed.call.id == *call && !owed.is_allowed)
    }

    pub(crate) fn owe_consent(&mut self, call: &CallId) {
        self.owed(call).filter(|owed| owed.call.by_agent).into_iter().for_each(|owed| owed.is_allowed = true);
    }

    pub(crate) fn owe_resolution(&mut self, call: &CallId, resolved: &InteractionResolved) {
        if let Some(owed) = self.owed(call).filter(|owed| owed.call.by_agent) {
            (owed.resolution, owed.secret) = (resolved.resolution.clone(), resolved.secret.clone());
        }
    }

    pub(crate) fn owe_result(&mut self, finished: &ToolFinished) -> Option<()> {
        self.owed(&finished.call_id).into_iter().for_each(|owed| owed.result = Some(finished.clone()));
        let turn = self.turn.as_mut()?;
        let call = turn.call_mut(&finished.call_id)?.clone();
        if call.is_orphan && !turn.stopping {
            turn.passes.extend(call.wish.clone().filter(|_| call.is_allowed_in_vain()));
            turn.go_on();
            self.history.note(outcome(&call.call, finished));
        }
        Some(())
    }
}

impl Call {
    /// A person has allowed it, but the process that asked has gone.
    pub(crate) fn is_allowed_in_vain(&self) -> bool {
        self.is_orphan && self.call.by_agent && self.approved && self.phase == crate::Phase::Ready
    }
}

fn outcome(call: &ToolCall, finished: &ToolFinished) -> String {
    format!("About your call of {} with {}: {}", call.name, call.arguments, finished.output)
}

/// The reason that an agent gives is no part of what it does.
fn same(one: &drover_protocol::Wish, other: &drover_protocol::Wish) -> bool {
    let plain = |wish| {
        let mut fields = serde_json::json!(wish);
        fields["reason"] = Value::Null;
        fields
    };
    plain(one) == plain(other)
}
