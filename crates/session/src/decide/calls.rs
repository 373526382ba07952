//! Tool calls and their interactions. Every way that a call can end is here, so every call gets a result.

use drover_protocol::{
    CallId, Check, Decision, Duty, Finding, InteractionId, InteractionKind, InteractionOpened, InteractionResolved,
    PolicyDecided, Request, Resolution, SecretId, SessionUpdated, ToolFinished, ToolOutcome, ToolStarted, Verdict,
    Warning,
};
use serde_json::Value;

use super::{Decided, Decider, Refusal};
use crate::{Call, Phase, Remarks, Review, ToolResult, limits::Runaway};

/// Who has answered an interaction.
#[derive(Clone, Copy)]
pub(super) enum Answerer<'a> {
    Person(&'a str),
    Reviewer,
    Deadline,
}

impl Decider<'_> {
    pub(super) fn reviewed(
        &mut self,
        id: &CallId,
        review: Review,
        findings: Vec<Finding>,
        remarks: Remarks,
    ) -> Decided {
        let Some(call) = self.state.call(id).filter(|call| call.phase == Phase::Ready) else { return Ok(()) };
        let (name, verdict) = (call.call.name.clone(), findings.iter().map(|finding| finding.verdict).max());
        let verdict = verdict.or(remarks.context.as_ref().map(|_| Verdict::Allow));
        // After an approval the person's decision stands, unless something has come to deny the call since.
        if let Some(verdict) = verdict.filter(|verdict| !call.approved || *verdict == Verdict::Deny) {
            self.emit(PolicyDecided {
                call_id: id.clone(),
                verdict,
                findings,
                context: remarks.context,
                person: None,
            })?;
        }
        remarks.warnings.into_iter().try_for_each(|text| self.emit(Warning { text }))?;
        match review {
            Review::Run { input, executor, environment, sandboxed } => {
                self.emit(ToolStarted { call_id: id.clone(), name, input, executor, environment, sandboxed })
            }
            Review::Ask { request, basis, grants, mode, parent_could } => {
                let plain = InteractionOpened::new(InteractionId::from_bits(self.fresh()), Some(id.clone()), request);
                self.screen(InteractionOpened { basis, grants, mode, ..plain }, parent_could)
            }
            Review::Finish(result) => self.finish_call(id, result),
        }
    }

    pub(super) fn is_running(&self, id: &CallId) -> bool {
        self.state.call(id).is_some_and(|call| matches!(call.phase, Phase::Running { .. }))
    }

    pub(super) fn paused(&mut self, call: CallId, request: Request) -> Decided {
        if !self.is_running(&call) || self.state.turn.as_ref().is_some_and(|turn| turn.stopping) {
            return Ok(());
        }
        let id = InteractionId::from_bits(self.fresh());
        self.open(InteractionOpened::new(id, Some(call), request))
    }

    pub(super) fn ran(&mut self, id: &CallId, result: ToolResult, warnings: Vec<String>) -> Decided {
        if !self.is_running(id) {
            return Ok(());
        }
        warnings.into_iter().try_for_each(|text| self.emit(Warning { text }))?;
        self.finish_call(id, result)
    }

    pub(super) fn finish_call(&mut self, id: &CallId, mut result: ToolResult) -> Decided {
        let Some(call) = self.state.call(id) else { return Ok(()) };
        let (name, duty, child) = (call.call.name.clone(), call.duty.clone(), call.child.clone());
        result
            .output
            .extend(call.context.iter().filter(|_| duty.is_none()).map(|text| format!("\n[A hook says: {text}]")));
        if call.is_cancelled && result.outcome == ToolOutcome::Interrupted {
            result.output = format!("{}\n[It has passed its deadline.]", result.output).trim_start().to_owned();
        }
        let ToolResult { outcome, output, attachments, file } = result.clone();
        self.emit(ToolFinished { call_id: id.clone(), name, outcome, output, attachments, file })?;
        match duty {
            Some(Duty::Step { step, item }) => self.item_tried(step, item, child, &result),
            _ if self.state.is_stopping() => Ok(()),
            Some(Duty::Verify) => self.judged(Check::Verify, &result),
            Some(Duty::Review) => self.judged(Check::Review, &result),
            Some(Duty::Screen { asked, may_allow }) => self.screened(*asked, may_allow, &result),
            None => Ok(()),
        }
    }

    pub(super) fn resolve(
        &mut self,
        id: InteractionId,
        resolution: Resolution,
        secret: Option<SecretId>,
        by: Answerer,
    ) -> Decided {
        let opened = self.state.interaction(&id).ok_or(Refusal::NotPending)?.clone();
        let result = result_of(&resolution, opened.request.kind, secret.is_some(), by);
        self.emit(InteractionResolved { id, resolution: Some(resolution), secret })?;
        if opened.call_id.as_ref().is_some_and(|call| self.is_running(call)) {
            // The answer is for the tool that asked.
            return Ok(());
        }
        if let (Some(call_id), InteractionKind::Approval) = (opened.call_id.clone(), opened.request.kind) {
            let verdict = if result.is_none() { Verdict::Allow } else { Verdict::Deny };
            self.emit(PolicyDecided {
                call_id,
                verdict,
                findings: Vec::new(),
                context: None,
                person: match by {
                    Answerer::Person(name) => Some(name.into()),
                    Answerer::Reviewer => Some("reviewer".into()),
                    Answerer::Deadline => None,
                },
            })?;
        }
        if opened.mode.is_some() && result.is_none() {
            self.emit(SessionUpdated { mode: opened.mode, ..SessionUpdated::default() })?;
        }
        let is_turn_limit = Runaway::of(&opened) == Some(Runaway::TurnLimit);
        match (opened.call_id, result) {
            (None, None) if is_turn_limit => self.release_holds(),
            (_, None) => Ok(()),
            (Some(call), Some(result)) => self.finish_call(&call, result),
            (None, Some(_)) => self.fail_turn(opened.request.body),
        }
    }

    pub(super) fn withdraw(&mut self, which: impl Fn(&InteractionOpened) -> bool) -> Decided {
        let pending: Vec<_> =
            self.state.pending().filter(|opened| which(opened)).map(|opened| opened.id.clone()).collect();
        pending.into_iter().try_for_each(|id| self.emit(InteractionResolved { id, resolution: None, secret: None }))
    }

    /// Withdraws every interaction, and finishes the calls that have not begun or that wait for the caller.
    pub(super) fn drop_unstarted_calls(&mut self, why: &str) -> Decided {
        self.withdraw(|_| true)?;
        self.finish_calls(
            Call::is_callers,
            &ToolResult::new(ToolOutcome::Interrupted, "The turn ended before the result came."),
        )?;
        self.finish_calls(|call| call.phase == Phase::Ready, &ToolResult::new(ToolOutcome::Interrupted, why))
    }

    pub(super) fn abandon_running_calls(&mut self, output: &str) -> Decided {
        while let Some(known) = self.state.family.commands.first() {
            self.collected(known.command.call_id.clone(), ToolResult::new(ToolOutcome::Unknown, output), true)?;
        }
        self.finish_calls(
            |call| matches!(call.phase, Phase::Running { .. }),
            &ToolResult::new(ToolOutcome::Unknown, output),
        )
    }

    pub(super) fn finish_calls(&mut self, which: impl Fn(&Call) -> bool, result: &ToolResult) -> Decided {
        while let Some(call) = self.state.calls().iter().find(|call| which(call)) {
            self.finish_call(&call.call.id.clone(), result.clone())?;
        }
        Ok(())
    }
}

/// What the model is told of an answer, unless the call is now to run.
fn result_of(resolution: &Resolution, kind: InteractionKind, has_secret: bool, by: Answerer) -> Option<ToolResult> {
    let (outcome, mut output) = match (resolution.decision, &resolution.content) {
        (Decision::Allow, _) => return None,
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
            let answer = content["answer"].as_str().filter(|_| kind == InteractionKind::Question);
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
