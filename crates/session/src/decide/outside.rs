//! The turn of an outside agent: what it has said becomes the events that the native agent's loop would have made.

use drover_protocol::{
    AgentAsked, AgentAttached, AgentEnded, AgentSynced, CallId, InteractionResolved, Message, Part, PlanUpdated,
    Purpose, ToolCall, ToolOutcome, ToolStarted, Warning,
};
use serde_json::Value;

use super::{Decided, Decider};
use crate::{Announced, Call, News, Phase, ToolResult};

/// How often the process may die in one turn.
pub const MAX_DEATHS: u32 = 3;
/// Begins the `upstream_id` of a call that stands for a request alone.
const REQUEST: &str = "request:";

impl Decider<'_> {
    pub(super) fn next_outside_move(&mut self) -> Decided {
        let state = &*self.state;
        let Some(turn) = &state.turn else { return Ok(()) };
        let is_deserted = |call: &&Call| {
            call.call.by_agent && !turn.is_attached && matches!(call.phase, Phase::Ready | Phase::Running { .. })
        };
        if let Some(call) = turn.calls.iter().find(is_deserted) {
            let (outcome, output) = match &call.phase {
                _ if turn.stopping => (ToolOutcome::Interrupted, "It was ended when the turn was."),
                _ if call.is_allowed_in_vain() => (
                    ToolOutcome::Interrupted,
                    "The user has allowed it, but it has not run. Make the identical call again.",
                ),
                Phase::Ready if call.wish.is_some() => {
                    (ToolOutcome::Interrupted, "It has not run, since the agent's process ended.")
                }
                _ => (
                    ToolOutcome::Unknown,
                    "The agent's process ended, so the outcome is unknown. Check before repeating it.",
                ),
            };
            return self.finish_call(&call.call.id.clone(), ToolResult::new(outcome, output));
        }
        let is_settled = turn.calls.is_empty() && turn.gate.is_none();
        if turn.stopping {
            return if !turn.is_attached || turn.answered { self.end_stopping() } else { Ok(()) };
        }
        if turn.tools.is_none() || turn.skills.is_some() {
            Ok(())
        } else if let Some(steer) = state.queue.iter().find(|queued| !queued.queue) {
            self.emit(steer.message.clone())
        } else if let Some(wanted) = self.skills_wanted().filter(|_| !turn.answered) {
            self.emit(wanted)
        } else if turn.answered && is_settled {
            self.conclude()
        } else if let Some(response) = turn.repeats.response().filter(|_| is_settled) {
            self.respond_to_repeats(response)
        } else {
            Ok(())
        }
    }

    pub(super) fn attached(
        &mut self,
        effect: (u32, u32),
        result: Result<(AgentAttached, Vec<String>), String>,
    ) -> Decided {
        if self.state.outside_effect() != Some(crate::Effect::Attach { turn: effect.0, attempt: effect.1 }) {
            return Ok(());
        }
        match result {
            Ok((attached, warnings)) => {
                if self.state.outside.process.as_ref() != Some(&attached) {
                    self.interrupt_step(String::new())?;
                    warnings.into_iter().try_for_each(|text| self.emit(Warning { text }))?;
                }
                self.emit(attached)
            }
            Err(why) => self.fail_turn(why),
        }
    }

    fn is_current(&self, syncs: u32) -> bool {
        self.state.outside.syncs == syncs && self.state.turn.as_ref().is_some_and(|turn| turn.is_attached)
    }

    pub(super) fn agent_ended(&mut self, syncs: u32, with_executor: bool, reason: String) -> Decided {
        if !self.is_current(syncs) {
            return Ok(());
        }
        let (was_ready, had_thread) = (self.state.outside.is_ready, self.state.outside.thread.is_some());
        let was_meant = self.state.must_end_process();
        self.interrupt_step(String::new())?;
        self.emit(AgentEnded { reason: reason.clone() })?;
        let (name, deaths) = (&self.state.settings.agent, self.state.turn.as_ref().map_or(0, |turn| turn.deaths));
        match (was_ready, had_thread) {
            _ if was_meant => Ok(()),
            (false, false) if !with_executor => self.fail_turn(format!("the agent {name} did not start: {reason}")),
            _ if deaths > MAX_DEATHS => {
                self.fail_turn(format!("the agent {name} has died {deaths} times in this turn: {reason}"))
            }
            (false, false) => self.emit(Warning { text: format!("the agent {name} is started again: {reason}") }),
            (false, true) => self.emit(Warning {
                text: format!("the agent {name} could not resume, so it is given a transcript: {reason}"),
            }),
            (true, _) => {
                self.emit(Warning { text: format!("the agent {name} has died, and will be resumed: {reason}") })
            }
        }
    }

    pub(super) fn heard(&mut self, syncs: u32, news: Vec<News>, mut synced: AgentSynced) -> Decided {
        if !self.is_current(syncs) || self.state.is_stopping() {
            return Ok(());
        }
        // A request that is no call has no end of its own.
        let is_granted = |call: &Call| {
            call.call.upstream_id.starts_with(REQUEST) && call.call.by_agent && synced.answered.contains(&call.call.id)
        };
        self.finish_calls(
            |call| is_granted(call) && call.result().is_none(),
            &ToolResult::new(ToolOutcome::Ok, "Allowed."),
        )?;
        for news in news {
            self.take_news(news, &mut synced)?;
        }
        if synced.stopped {
            self.interrupt_step(String::new())?;
            self.drop_unstarted_calls("The agent stopped before this call ran.")?;
            let left = ToolResult::new(ToolOutcome::Unknown, "It was still running when the agent stopped.");
            self.finish_calls(|call| call.call.by_agent && call.result().is_none(), &left)?;
        }
        self.emit(synced)
    }

    fn take_news(&mut self, news: News, synced: &mut AgentSynced) -> Decided {
        match news {
            News::Writing => self.ensure_step(),
            News::Said { parts, call } => {
                self.said(parts, call.filter(|call| self.open_call(&call.id).is_none())).map(drop)
            }
            News::Asked { mut call, key, request, wish } => {
                let is_free = |known: &&Call| {
                    known.phase == Phase::Ready && known.wish.is_none() && known.call.by_agent && wish.is_some()
                };
                let call_id = match self.open_call(&call.id).filter(is_free) {
                    Some(known) => Some(known.call.id.clone()),
                    None => {
                        call.id = format!("{REQUEST}{key}");
                        self.said(Vec::new(), Some(Announced { by_agent: wish.is_some(), ..call }))?
                    }
                };
                call_id.map_or(Ok(()), |call_id| self.emit(AgentAsked { call_id, request: keyed(key, request), wish }))
            }
            News::Started(id) => self.start_theirs(&id),
            News::Finished { id, result } => {
                if result.outcome != ToolOutcome::Denied {
                    self.start_theirs(&id)?;
                }
                let call = self.open_call(&id).map(|call| call.call.id.clone());
                call.map_or(Ok(()), |call| self.close_theirs(call, result, synced))
            }
            News::Withdrawn(key) => {
                let owed = self
                    .state
                    .outside
                    .owed
                    .iter()
                    .find(|owed| owed.request["key"] == key && !owed.is_allowed && owed.call.by_agent);
                let result = ToolResult::new(ToolOutcome::Interrupted, "The agent withdrew its request.");
                owed.map(|owed| owed.call.id.clone()).map_or(Ok(()), |call| self.close_theirs(call, result, synced))
            }
            News::Plan(tasks) => self.emit(PlanUpdated { tasks }),
            News::Warning(text) => self.emit(Warning { text }),
            News::GaveUp(failure) => self.stop(failure),
        }
    }

    fn ensure_step(&mut self) -> Decided {
        if self.state.step.is_none() { self.start_step(Purpose::Reply) } else { Ok(()) }
    }

    /// Gives the id that the call has got.
    fn said(&mut self, mut parts: Vec<Part>, call: Option<Announced>) -> Result<Option<CallId>, super::Refusal> {
        if parts.is_empty() && call.is_none() {
            return Ok(None);
        }
        self.ensure_step()?;
        let id = call.as_ref().map(|_| CallId::from_bits(self.fresh()));
        parts.extend(call.zip(id.clone()).map(|(Announced { id: upstream_id, name, input, by_agent }, id)| {
            Part::ToolCall(ToolCall { id, upstream_id, name, arguments: input.to_string(), by_agent })
        }));
        let text =
            parts.iter().filter_map(|part| if let Part::Text { text } = part { Some(&**text) } else { None }).collect();
        let message = self.state.step.as_ref().map(|step| self.message_of(step, text));
        message.map_or(Ok(()), |message| {
            self.emit(Message { parts, model: self.state.settings.model.clone(), ..message })
        })?;
        Ok(id)
    }

    fn open_call(&self, id: &str) -> Option<&Call> {
        self.state.calls().iter().find(|call| call.call.upstream_id == id && call.result().is_none())
    }

    /// For one that runs without having asked.
    fn start_theirs(&mut self, id: &str) -> Decided {
        let call = self.open_call(id).filter(|call| call.phase == Phase::Ready && call.wish.is_none());
        let Some((Call { call, .. }, process)) = call.zip(self.state.outside.process.as_ref()) else { return Ok(()) };
        self.emit(ToolStarted {
            call_id: call.id.clone(),
            name: call.name.clone(),
            input: serde_json::from_str(&call.arguments).unwrap_or_default(),
            executor: process.executor.clone(),
            environment: self.state.settings.environment.clone(),
            sandboxed: process.sandboxed && call.name == "shell",
        })
    }

    /// The agent no longer waits for an answer about it.
    fn close_theirs(&mut self, call: CallId, result: ToolResult, synced: &mut AgentSynced) -> Decided {
        synced.answered.push(call.clone());
        match self.state.call(&call).map(|call| &call.phase) {
            None | Some(Phase::Done(_)) => return Ok(()),
            Some(Phase::Asking(opened)) => {
                self.emit(InteractionResolved { id: opened.id.clone(), resolution: None, secret: None })?
            }
            Some(_) => {}
        }
        self.finish_call(&call, result)
    }

    /// The agent's model call waits at the gateway meanwhile.
    pub(super) fn overspent(&mut self, body: String, marks: &[String]) -> Decided {
        let is_news = marks.iter().any(|mark| !self.state.overspend.contains(mark));
        let may_ask = self.state.turn.as_ref().is_some_and(|turn| turn.gate.is_none() && !turn.stopping);
        if is_news && may_ask { self.ask_to_overspend(body, marks) } else { Ok(()) }
    }
}

fn keyed(key: String, mut request: Value) -> Value {
    request["key"] = key.into();
    request
}
