//! Interactions: approvals and questions that wait for a person, and what the answers grant.
//!
//! An interaction belongs to a call, except for a *limit question*, which asks whether the turn may go past a limit or
//! a budget, and a *host question*, which asks whether a command may reach a host.
//!
//! An `approval_subject` says what exactly is approved, such as the hash of a file. A turn `lacks_checkpoint` while its
//! changes to some folder could not be undone, and no person has allowed anything since.

use drover_protocol::{
    CallId, Decision, InteractionId, InteractionKind, InteractionOpened, InteractionResolved, PolicyDecided, Request,
    Resolution, Rule, Scope, SecretId, SessionUpdated, ToolOutcome, Verdict,
};
use serde_json::Value;

use super::{Call, DecideResult, Decider, FoldResult, NO_TURN, Phase, State, run_progress::DENIED_UNASKED};
use crate::{Refusal, ToolResult};

const NOT_OPEN: &str = "no open interaction has that id";

/// What a person's answers have given the session, beyond the turn in which they came.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Grants {
    /// Secret answers, which commands see as variables.
    pub secrets: Vec<SecretId>,
    /// One entry for each spent budget that the session may go past.
    pub waivers: Vec<String>,
    /// The rules that approvals have added.
    pub(super) rules: Vec<Rule>,
}

/// Who has answered an interaction.
#[derive(Clone, Copy)]
pub(super) enum Answerer<'a> {
    Person(&'a str),
    Reviewer,
    /// Nobody has, and its deadline has passed.
    Deadline,
    /// Nobody is asked, since the run denies whatever would ask.
    Run,
}

impl State {
    /// The rules that hold besides the policy's: those of approvals, of skills and of the run.
    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        let approved = self.grants.rules.iter().chain(self.turn.iter().flat_map(|turn| &turn.grants));
        approved.chain(self.skill_rules()).chain(self.run_limits().into_iter().flat_map(|limits| &limits.rules))
    }

    /// The open interactions.
    pub fn open_interactions(&self) -> impl Iterator<Item = &InteractionOpened> {
        let limit_question = self.turn.as_ref().and_then(|turn| turn.limit_question.as_ref());
        let host_questions = self.turn.iter().flat_map(|turn| &turn.host_questions);
        self.calls().iter().filter_map(Call::interaction).chain(limit_question).chain(host_questions)
    }

    fn interaction(&self, id: &InteractionId) -> Option<&InteractionOpened> {
        self.open_interactions().find(|opened| opened.id == *id)
    }

    pub(super) fn on_interaction_opened(&mut self, opened: &InteractionOpened) -> FoldResult {
        if opened.host.is_some() {
            return self.open_host_question(opened);
        }
        let Some(id) = &opened.call_id else { return self.open_limit_question(opened) };
        let call = self.open_call_mut(id)?;
        match std::mem::replace(&mut call.phase, Phase::Asking(opened.clone())) {
            Phase::Ready => call.approval_subject = opened.approval_subject.clone(),
            running @ Phase::Running { .. } => call.phase_before_question = Some(running),
            Phase::Asking(_) | Phase::Done(_) => return Err("the call waits for a person already"),
        }
        Ok(())
    }

    pub(super) fn on_interaction_resolved(&mut self, resolved: &InteractionResolved) -> FoldResult {
        let opened = self.interaction(&resolved.id).ok_or(NOT_OPEN)?.clone();
        let resolution = resolved.resolution.as_ref();
        if let Some(resolution) = resolution {
            self.turn_mut()?.record_refusal(&opened, resolution);
        }
        if opened.host.is_some() {
            return self.close_host_question(opened, resolution);
        }
        let is_allowed = resolution.is_some_and(|answer| answer.decision == Decision::Allow);
        let Some(call_id) = &opened.call_id else {
            self.grants.secrets.extend(resolved.secret.clone());
            return self.close_limit_question(is_allowed);
        };
        // If an external agent has asked about this call, the answer is kept for its driver to pass on.
        self.external.record_resolution(call_id, resolved);

        let turn = self.turn.as_mut().ok_or(NO_TURN)?;
        let is_asking = |call: &&mut Call| call.interaction().is_some_and(|own| own.id == resolved.id);
        let call = turn.calls.iter_mut().find(is_asking).ok_or(NOT_OPEN)?;
        if let Some(running) = call.phase_before_question.take() {
            // The answer is for the tool that asked, and grants nothing.
            call.phase = running;
            call.answers.extend(resolution.cloned());
            return Ok(());
        }
        call.phase = Phase::Ready;
        call.approved = is_allowed;
        if is_allowed {
            turn.lacks_checkpoint = false;
            // `grants` are the rules that any approval adds until the turn ends. `request.rules` are those that the
            // person can choose to keep for longer.
            turn.grants.extend(opened.grants);
            if resolution.is_some_and(|answer| answer.scope == Some(Scope::Session)) {
                self.grants.rules.extend(opened.request.rules);
            }
        }
        self.grants.secrets.extend(resolved.secret.clone());
        Ok(())
    }
}

impl Decider<'_> {
    pub(super) fn new_interaction(&self, call: Option<CallId>, request: Request) -> InteractionOpened {
        InteractionOpened::new(InteractionId::from_bits(self.new_id_bits()), call, request)
    }

    /// Opens an interaction, with the deadline that the settings give.
    pub(super) fn open_interaction(&mut self, opened: InteractionOpened) -> DecideResult {
        self.emit(InteractionOpened { expires_at: self.deadline_in(self.world.deadlines.interaction), ..opened })
    }

    /// Puts a running call's question to a person.
    pub(super) fn ask_for_running_call(&mut self, call: CallId, request: Request) -> DecideResult {
        if !self.state.is_running(&call) || self.state.is_stopping() {
            return Ok(());
        }
        self.open_interaction(self.new_interaction(Some(call), request))
    }

    pub(super) fn resolve_interaction(
        &mut self,
        id: InteractionId,
        resolution: Resolution,
        secret: Option<SecretId>,
        by: Answerer,
    ) -> DecideResult {
        let opened = self.state.interaction(&id).ok_or(Refusal::NotPending)?.clone();
        if let Some(host) = &opened.host {
            return self.resolve_host_question(id, host, resolution, by);
        }
        let result = result_of(&resolution, opened.request.kind, secret.is_some(), by);
        let is_allowed = result.is_none();
        self.emit(InteractionResolved { id, resolution: Some(resolution), secret })?;
        if let Some(call) = &opened.call_id {
            if self.state.is_running(call) {
                // The answer is for the tool that asked.
                return Ok(());
            }
            if opened.request.kind == InteractionKind::Approval {
                self.record_verdict(call.clone(), is_allowed, by)?;
            }
        }
        // `opened.mode` is the mode that an approval puts the session in.
        if is_allowed && opened.mode.is_some() {
            self.emit(SessionUpdated { mode: opened.mode, ..SessionUpdated::default() })?;
        }
        match (&opened.call_id, result) {
            (Some(call), Some(result)) => self.finish_call(call, result),
            // The call is reviewed again, and then runs.
            (Some(_), None) => Ok(()),
            (None, _) => self.handle_limit_answer(opened, is_allowed),
        }
    }

    fn record_verdict(&mut self, call_id: CallId, is_allowed: bool, by: Answerer) -> DecideResult {
        let verdict = if is_allowed { Verdict::Allow } else { Verdict::Deny };
        let person = match by {
            Answerer::Person(name) => Some(name.into()),
            Answerer::Reviewer => Some("reviewer".into()),
            Answerer::Deadline | Answerer::Run => None,
        };
        self.emit(PolicyDecided { call_id, verdict, findings: Vec::new(), context: None, changed: None, person })
    }

    /// Closes the interactions that `which` picks, with no answer.
    pub(super) fn withdraw_interactions(&mut self, which: impl Fn(&InteractionOpened) -> bool) -> DecideResult {
        let ids: Vec<_> =
            self.state.open_interactions().filter(|opened| which(opened)).map(|opened| opened.id.clone()).collect();
        for id in ids {
            self.emit(InteractionResolved { id, resolution: None, secret: None })?;
        }
        Ok(())
    }
}

/// The result that an answer gives its call. `None` if the call is allowed, and is now to run.
fn result_of(resolution: &Resolution, kind: InteractionKind, has_secret: bool, by: Answerer) -> Option<ToolResult> {
    let (outcome, mut output) = match (resolution.decision, &resolution.content) {
        (Decision::Allow, _) => return None,
        _ if matches!(by, Answerer::Run) => return Some(ToolResult::new(ToolOutcome::Denied, DENIED_UNASKED)),
        _ if matches!(by, Answerer::Deadline) => {
            return Some(ToolResult::new(
                ToolOutcome::Denied,
                "Nobody answered in time. Go on without it, or stop and say what you need.",
            ));
        }
        (Decision::Deny, _) if matches!(by, Answerer::Reviewer) => {
            (ToolOutcome::Denied, "A reviewer denied this call.".to_owned())
        }
        (Decision::Deny, _) => (ToolOutcome::Denied, "The user denied this call.".to_owned()),
        (Decision::Dismiss, _) => (ToolOutcome::Denied, "The user dismissed this without an answer.".to_owned()),
        (Decision::Submit, content) => {
            let content = content.as_ref().unwrap_or(&Value::Null);
            let answer = if kind == InteractionKind::Question { content["answer"].as_str() } else { None };
            (ToolOutcome::Ok, answer.map_or_else(|| content.to_string(), str::to_owned))
        }
    };
    if has_secret {
        output += "\nSecret values are shown as the names of environment variables, which your commands can use.";
    }
    if let Some(reason) = resolution.reason.as_deref().filter(|reason| !reason.trim().is_empty()) {
        output += &format!("\nTheir reason: {reason}");
    }
    Some(ToolResult::new(outcome, output))
}
