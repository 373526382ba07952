//! Routes each input to the feature that decides on it.
//!
//! `partial` is the text that a model call had written when it was cut short. `seen` is how many turns the sender knew
//! of. `Returned` brings the result of a tool that the client runs, and `Overspent` says that an external agent's model
//! call has met a spending limit. A *host* is a network host that a sandboxed command wants to reach.

use drover_protocol::{CallId, NoteSent, PlanUpdated, ToolOutcome};

use super::{DecideResult, Decider, State, interactions::Answerer};
use crate::{Command, Decision, Input, Refusal, Report, SessionAction, ToolResult, World, outbox::Outbox};

impl State {
    /// Decides what follows from the input. The events are folded in already.
    pub fn handle(&mut self, input: impl Into<Input>, world: &World) -> Result<Decision, Refusal> {
        let mut decider = Decider { state: self, world, events: Vec::new(), outbox: Outbox::new(world.random) };
        match input.into() {
            Input::Command(command) => decider.handle_command(command)?,
            Input::Report(report) => decider.handle_report(report)?,
        }
        // Then make every move that needs no further input.
        decider.advance()?;
        Ok(Decision { events: decider.events, outbox_messages: decider.outbox.into_outbox_messages() })
    }
}

impl Decider<'_> {
    fn handle_command(&mut self, command: Command) -> DecideResult {
        match command {
            Command::Send { message, queue } => self.accept_message(message, queue),
            Command::Withdraw(id) => self.withdraw_message(id),
            Command::Interrupt { partial } => {
                self.cancel_merge("the session was interrupted")?;
                self.interrupt(partial)
            }
            Command::Resolve { id, resolution, secret, person } => {
                self.resolve_interaction(id, resolution, secret, Answerer::Person(&person))
            }
            Command::Update { title, settings } => self.update_title_and_settings(title, settings),
            Command::Leave(left) => self.leave(left),
            Command::Retitle => self.retitle(),
            Command::Compact { focus } => self.request_compaction(focus),
            Command::Rewind { asked, seen } => self.rewind(asked, seen),
            Command::WorktreeClosed { closed, seen } => self.end_change(closed, seen),
            Command::Change(command) => self.handle_change_command(command),
            Command::Returned { call, result } => self.handle_caller_result(&call, result),
            Command::Overspent { message, waivers } => self.handle_spent_budget(message, &waivers),
            Command::Held(held) => self.hold_at_limit(held),
            Command::GatewayFailed { cause, error, retry_at } => self.handle_gateway_failure(cause, error, retry_at),
            Command::GatewayWarned(warnings) => self.warn(warnings),
            Command::AskAboutHost(approval) => self.ask_about_host(approval),
            Command::WithdrawHostQuestion(id) => self.withdraw_host_question(&id),
            Command::HostsReached(hosts) => self.record_reached_hosts(hosts),
            // Whatever is due happens after any input.
            Command::Tick => Ok(()),
            // Only a schedule can be paused or edited.
            Command::Pause(_) | Command::EditSchedule { .. } => Ok(()),
        }
    }

    fn handle_report(&mut self, report: Report) -> DecideResult {
        match report {
            Report::Signal(signal) => self.handle_signal(signal),
            // The log has just been loaded, so the model calls that it shows under way have died.
            Report::Loaded { partial } => {
                self.restart_title()?;
                self.restart_step(partial)
            }
            Report::Imported { mode } => self.finish_import(mode),
            Report::Forked { from, settings } => self.finish_fork(from, settings),
            // A turn's model, tools and context have been gathered.
            Report::Prepared { turn, result } => self.handle_preparation(turn, result),
            Report::Checkpointed { turn, checkpoints, warnings } => {
                self.handle_checkpoints(turn, checkpoints, warnings)
            }
            Report::Restored(result) => self.finish_rewind(result),
            Report::Inspected { revision, result } => self.handle_inspection(revision, result),
            Report::ActionEnded { number, outcome } => self.handle_action_outcome(number, outcome),
            Report::SkillsLoaded { updated, warnings } => self.handle_loaded_skills(updated, warnings),
            // It has been checked whether the turn may end. An `objection` says why not. If that `is_binding`, the turn
            // must fail rather than end with it standing.
            Report::StopChecked { attempt, objection, is_binding, warnings } => {
                self.handle_stop_check(attempt, objection, is_binding, warnings)
            }
            Report::HooksRan { number, result } => self.handle_hook_outcome(number, result),
            Report::Replied { attempt, result } => self.handle_step_result(attempt, result),
            Report::Titled { attempt, title, usage } => self.handle_title(attempt, title, usage),
            Report::Reviewed { call, review, findings, remarks } => {
                self.handle_review(&call, review, findings, remarks)
            }
            Report::Ran { call, result, warnings } => self.handle_call_result(&call, result, warnings),
            // A running call has a question for a person.
            Report::Paused { call, request } => self.ask_for_running_call(call, request),
            Report::Acted { call, act, warnings } => self.handle_call_request(&call, act, warnings),
            Report::Held(held) => self.hold_at_limit(held),
            Report::Collected { call, result, warnings } => self.handle_job_result(call, result, warnings),
            // This and the next two are about an external agent's process. `syncs` is the number of the sync that the
            // poll began from, and `with_executor` says that the process has ended because its executor died.
            Report::Attached { turn, attempt, result } => self.handle_attach_result(turn, attempt, result),
            Report::Polled { syncs, events, synced } => self.handle_poll_result(syncs, events, synced),
            Report::AgentEnded { syncs, with_executor, reason } => self.handle_agent_exit(syncs, with_executor, reason),
            // Only a schedule launches runs.
            Report::Launched { .. } | Report::LaunchSkipped { .. } => Ok(()),
        }
    }

    /// Does what a running call asks of its session.
    fn handle_call_request(&mut self, id: &CallId, act: SessionAction, warnings: Vec<String>) -> DecideResult {
        if !self.state.is_running(id) {
            return Ok(());
        }
        self.warn(warnings)?;
        let Some(call) = self.state.call(id) else { return Ok(()) };
        // Its result will come from elsewhere: from its child, or from the cancel that is under way.
        if call.child.is_some() || call.is_cancelled || self.state.is_stopping() {
            return Ok(());
        }
        let output = match act {
            // If the call `waits`, the child's answer is its result. Otherwise that wakes the model later.
            SessionAction::Delegate { task, waits } => return self.delegate(id, *task, waits),
            SessionAction::Expand(expansion) => return self.start_expansion(id, expansion),
            SessionAction::JobEnded { job, result } => return self.finish_job_and_call(id, job, result),
            SessionAction::Detach { command, service, result } => {
                return self.detach_as_job(id, command, service, result);
            }
            SessionAction::Cancel(child) => {
                self.stop_child(&child)?;
                "It has been told to stop."
            }
            // A note for the session's parent.
            SessionAction::Tell(text) => {
                self.emit(NoteSent { text })?;
                "Sent."
            }
            SessionAction::Plan(tasks) => {
                self.emit(PlanUpdated { tasks })?;
                "Noted."
            }
        };
        self.finish_call(id, ToolResult::new(ToolOutcome::Ok, output))
    }
}
