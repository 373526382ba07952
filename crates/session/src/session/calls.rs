//! How tool calls start and end. Each ends in [`Decider::finish_call`], so every call gets a result.
//!
//! A call is first *reviewed*: put to the policy and the hooks. It then runs, waits for a person, or ends at once. Most
//! calls come from a model. One with a `call_origin` is Drover's own, such as a `verify` command or a workflow's step.
//!
//! `CallOrigin::Screen` is a pre-review. A call is `by_agent` if an external agent runs it itself. `limits.repeats`
//! watches for an agent that makes the same calls again and again. `parent_could` says that the session's parent could
//! have made the call without asking, so that a pre-review may allow it.

use std::time::Duration;

use drover_protocol::{
    CallId, CallMade, CallOrigin, Check, Finding, InteractionOpened, PolicyDecided, ToolCall, ToolFinished,
    ToolOutcome, ToolStarted, Verdict,
};
use serde_json::Value;

use super::{Call, DecideResult, Decider, FoldResult, NO_TURN, Phase, State, require};
use crate::{HookRemarks, Refusal, Review, STOPPED_BY_HOOK, ToolResult};

impl State {
    pub fn calls(&self) -> &[Call] {
        self.turn.as_ref().map_or(&[], |turn| &turn.calls)
    }

    pub fn call(&self, id: &CallId) -> Option<&Call> {
        self.calls().iter().find(|call| call.call.id == *id)
    }

    pub(super) fn is_running(&self, id: &CallId) -> bool {
        self.call(id).is_some_and(Call::is_running)
    }

    pub(super) fn open_call_mut(&mut self, id: &CallId) -> FoldResult<&mut Call> {
        let calls = &mut self.turn_mut()?.calls;
        calls.iter_mut().find(|call| call.call.id == *id && call.is_open()).ok_or("no open call has that id")
    }

    pub(super) fn on_call_made(&mut self, CallMade { call, call_origin, deadline }: &CallMade) -> FoldResult {
        // The user's own `verify` command needs no approval. A child's does: an agent may have written it, by way of a
        // workflow's inputs. A worktree's `setup` and `teardown` come from settings that a person has trusted.
        let approved = match call_origin {
            CallOrigin::Verify => self.settings.lineage.ancestors.is_empty(),
            CallOrigin::Setup | CallOrigin::Teardown => true,
            _ => false,
        };
        let call =
            Call { call_origin: Some(call_origin.clone()), deadline: *deadline, approved, ..Call::new(call.clone()) };
        self.turn_mut()?.calls.push(call);
        Ok(())
    }

    pub(super) fn on_policy_decided(&mut self, decided: &PolicyDecided) -> FoldResult {
        self.turn_mut()?.record_policy_denial(decided);
        let call = self.open_call_mut(&decided.call_id)?;
        if decided.context.is_some() {
            call.hook_context.clone_from(&decided.context);
        }
        if let Some(changed) = &decided.changed {
            call.changed_input = Some(changed.input.clone());
            call.requested_action.clone_from(&changed.requested_action);
            self.external.record_change(&decided.call_id, &changed.input);
        }
        Ok(())
    }

    pub(super) fn on_tool_started(&mut self, started: &ToolStarted) -> FoldResult {
        let call = self.open_call_mut(&started.call_id)?;
        require(call.phase == Phase::Ready, "the call is running already, or waits for a person")?;
        call.phase = Phase::Running {
            executor: started.executor.clone(),
            environment: started.environment.clone(),
            sandboxed: started.sandboxed,
        };
        // If an external agent has asked to run this call itself, it now may.
        self.external.record_permission(&started.call_id);
        Ok(())
    }

    pub(super) fn on_tool_finished(&mut self, finished: &ToolFinished) -> FoldResult {
        self.pass_result_to_external_agent(finished)?;
        let call = self.open_call_mut(&finished.call_id)?;
        require(call.interaction().is_none(), "the call waits for a person")?;
        // A question never starts: its answer is its result.
        let has_run = call.is_running() || finished.outcome == ToolOutcome::Ok;
        let late =
            (has_run && call.has_late_hooks()).then(|| ToolCall { arguments: call.arguments(), ..call.call.clone() });
        call.phase = Phase::Done(finished.clone());
        if let Some(call) = late
            && !self.is_stopping()
        {
            self.hooks.add_result(call, finished);
        }

        let turn = self.turn.as_mut().ok_or(NO_TURN)?;
        // Drover's own calls stay out of the conversation.
        turn.calls.retain(|call| call.call_origin.is_none() || call.is_open());
        // A reply's results join the history together, in the order of its calls.
        if !turn.calls.is_empty() && !turn.calls.iter().any(Call::is_open) {
            turn.limits.repeats.record(&turn.calls, turn.driver.external().is_some());
            if !turn.is_stopping() {
                self.hooks.add_batch(&turn.calls);
            }
            for call in turn.calls.drain(..) {
                if let Some(result) = call.result() {
                    self.history.add_result(&call.call, result);
                }
            }
        }
        Ok(())
    }
}

impl Decider<'_> {
    /// Makes a call that no model has asked for. A `timeout` of zero means none.
    pub(super) fn make_call(
        &mut self,
        name: &str,
        arguments: Value,
        call_origin: CallOrigin,
        timeout: Duration,
    ) -> DecideResult<CallId> {
        let id = CallId::from_bits(self.new_id_bits());
        let call = ToolCall {
            id: id.clone(),
            upstream_id: String::new(),
            name: name.to_owned(),
            arguments: arguments.to_string(),
            by_agent: false,
        };
        self.emit(CallMade { call, call_origin, deadline: self.deadline_in(timeout) })?;
        Ok(id)
    }

    pub(super) fn handle_review(
        &mut self,
        id: &CallId,
        review: Review,
        findings: Vec<Finding>,
        remarks: HookRemarks,
    ) -> DecideResult {
        // A `Ready` call has not started, and waits for no person.
        let Some(call) = self.state.call(id).filter(|call| call.phase == Phase::Ready) else { return Ok(()) };
        let name = call.call.name.clone();
        // The greatest verdict is the strictest.
        let mut verdict = findings.iter().map(|finding| finding.verdict).max();
        if verdict.is_none() && (remarks.context.is_some() || remarks.changed.is_some()) {
            // A hook's text or change needs an event to be stored in.
            verdict = Some(Verdict::Allow);
        }
        // After an approval the person's decision stands, unless something has come to deny the call since.
        if let Some(verdict) = verdict
            && (!call.approved || verdict == Verdict::Deny)
        {
            let context = remarks.context;
            let changed = remarks.changed.map(|changed| *changed);
            self.emit(PolicyDecided { call_id: id.clone(), verdict, findings, context, changed, person: None })?;
        }
        self.warn(remarks.warnings)?;
        match review {
            Review::Run { input, executor, environment, sandboxed } => {
                self.emit(ToolStarted { call_id: id.clone(), name, input, executor, environment, sandboxed })
            }
            // `approval_subject` says what exactly is approved, such as a file's hash. An approval adds the rules in
            // `grants` for the rest of the turn, and switches the session to `mode`.
            Review::Ask { request, approval_subject, grants, mode, parent_could } => {
                let opened = self.new_interaction(Some(id.clone()), request);
                self.ask_with_pre_review(InteractionOpened { approval_subject, grants, mode, ..opened }, parent_could)
            }
            Review::Finish(result) => self.finish_call(id, result),
        }
    }

    pub(super) fn handle_call_result(
        &mut self,
        id: &CallId,
        result: ToolResult,
        warnings: Vec<String>,
    ) -> DecideResult {
        if !self.state.is_running(id) {
            return Ok(());
        }
        self.warn(warnings)?;
        self.finish_call(id, result)
    }

    /// Takes the result of a call to one of the API caller's own tools.
    pub(super) fn handle_caller_result(&mut self, id: &CallId, result: ToolResult) -> DecideResult {
        if !self.state.call(id).is_some_and(Call::waits_for_caller) {
            return Err(Refusal::NotWaiting);
        }
        self.finish_call(id, result)
    }

    /// Gives a call its result. If Drover has made the call itself, the feature that wanted it goes on from there.
    pub(super) fn finish_call(&mut self, id: &CallId, mut result: ToolResult) -> DecideResult {
        let Some(call) = self.state.call(id) else { return Ok(()) };
        let name = call.call.name.clone();
        let call_origin = call.call_origin.clone();
        let child = call.child.clone();
        if let Some(text) = &call.hook_context
            && call_origin.is_none()
        {
            result.output += &format!("\n[A hook says: {text}]");
        }
        // A call `is_cancelled` only when its deadline has passed.
        if call.is_cancelled && result.outcome == ToolOutcome::Interrupted {
            result.output = format!("{}\n[It has passed its deadline.]", result.output).trim_start().to_owned();
        }
        self.load_instructions(std::mem::take(&mut result.instructions))?;
        let ToolResult { outcome, output, attachments, file, more_files, .. } = result.clone();
        self.emit(ToolFinished { call_id: id.clone(), name, outcome, output, attachments, file, more_files })?;
        self.stop_turn_for_hook(result.stops_turn.take())?;
        match call_origin {
            Some(CallOrigin::Step { step, item }) => self.handle_try_result(step, item, child, &result),
            _ if self.state.is_stopping() => Ok(()),
            Some(CallOrigin::Verify) => self.handle_check_result(Check::Verify, &result),
            Some(CallOrigin::Expansion) => self.handle_expansion_result(id, &result),
            Some(CallOrigin::Setup) => self.handle_setup_result(&result),
            Some(CallOrigin::Teardown) => self.handle_teardown_result(&result),
            Some(CallOrigin::Review) => self.handle_check_result(Check::Review, &result),
            Some(CallOrigin::Screen { asked, may_allow }) => self.handle_pre_review_result(*asked, may_allow, &result),
            None => Ok(()),
        }
    }

    /// Stops the turn, if a hook has given a reason for that.
    pub(super) fn stop_turn_for_hook(&mut self, reason: Option<String>) -> DecideResult {
        match reason {
            Some(reason) if self.state.active_turn().is_some() => {
                self.stop_turn(Some(format!("{STOPPED_BY_HOOK}{reason}")))
            }
            _ => Ok(()),
        }
    }

    /// Gives the same result to each call that `which` picks. It must pick no call that is done.
    pub(super) fn finish_calls(&mut self, which: impl Fn(&Call) -> bool, result: &ToolResult) -> DecideResult {
        while let Some(call) = self.state.calls().iter().find(|call| which(call)) {
            self.finish_call(&call.call.id.clone(), result.clone())?;
        }
        Ok(())
    }

    /// Withdraws every interaction, and finishes the calls that have not begun or that wait for the API caller.
    pub(super) fn drop_unstarted_calls(&mut self, why: &str) -> DecideResult {
        self.withdraw_interactions(|_| true)?;
        let too_late = ToolResult::new(ToolOutcome::Interrupted, "The turn ended before the result came.");
        self.finish_calls(Call::waits_for_caller, &too_late)?;
        self.finish_calls(|call| call.phase == Phase::Ready, &ToolResult::new(ToolOutcome::Interrupted, why))
    }
}
