//! Routes each input to the feature that decides on it.

use drover_protocol::{CallId, NoteSent, PlanUpdated, ToolOutcome};

use super::{Decided, Decider, State, interactions::Answerer};
use crate::{Act, Command, Decision, Input, Refusal, Report, ToolResult, World, outbox::Outbox};

impl State {
    /// Decides what follows from the input. The events are folded in already.
    pub fn handle(&mut self, input: impl Into<Input>, world: &World) -> Result<Decision, Refusal> {
        let mut decider = Decider { state: self, world, events: Vec::new(), outbox: Outbox::new(world.random) };
        match input.into() {
            Input::Command(command) => decider.take_command(command)?,
            Input::Report(report) => decider.take_report(report)?,
        }
        decider.advance()?;
        Ok(Decision { events: decider.events, outbox_messages: decider.outbox.into_outbox_messages() })
    }
}

impl Decider<'_> {
    fn take_command(&mut self, command: Command) -> Decided {
        match command {
            Command::Send { message, queue } => self.send(message, queue),
            Command::Withdraw(id) => self.withdraw_message(id),
            Command::Interrupt { partial } => self.interrupt(partial),
            Command::Resolve { id, resolution, secret, person } => {
                self.resolve(id, resolution, secret, Answerer::Person(&person))
            }
            Command::Update { title, settings } => self.update(title, settings),
            Command::Retitle => self.retitle(),
            Command::Compact { focus } => self.compact(focus),
            Command::Rewind { asked, seen } => self.rewind(asked, seen),
            Command::WorktreeClosed { closed, seen } => self.close_worktree(closed, seen),
            Command::Returned { call, result } => self.returned(&call, result),
            Command::Overspent { message, waivers } => self.overspent(message, &waivers),
            Command::Held(held) => self.hold(held),
            // Whatever is due happens after any input.
            Command::Tick => Ok(()),
            // Only a schedule can be paused.
            Command::Pause(_) => Ok(()),
        }
    }

    fn take_report(&mut self, report: Report) -> Decided {
        match report {
            Report::Signal(signal) => self.take_signal(signal),
            Report::Loaded { partial } => {
                self.restart_title()?;
                self.restart_step(partial)
            }
            Report::Imported { mode } => self.close_import(mode),
            Report::Forked { from, settings } => self.close_fork(from, settings),
            Report::Prepared { turn, result } => self.prepared(turn, result),
            Report::Checkpointed { turn, checkpoints, warnings } => self.checkpointed(turn, checkpoints, warnings),
            Report::Restored(result) => self.restored(result),
            Report::SkillsLoaded { updated, warnings } => self.skills_loaded(updated, warnings),
            Report::StopChecked { attempt, objection, is_binding, warnings } => {
                self.stop_checked(attempt, objection, is_binding, warnings)
            }
            Report::Replied { attempt, result } => self.replied(attempt, result),
            Report::Titled { attempt, title, usage } => self.titled(attempt, title, usage),
            Report::Reviewed { call, review, findings, remarks } => self.reviewed(&call, review, findings, remarks),
            Report::Ran { call, result, warnings } => self.ran(&call, result, warnings),
            Report::Paused { call, request } => self.paused(call, request),
            Report::Acted { call, act, warnings } => self.acted(&call, act, warnings),
            Report::Held(held) => self.hold(held),
            Report::Collected { call, result, warnings } => self.job_collected(call, result, warnings),
            Report::Attached { turn, attempt, result } => self.attached(turn, attempt, result),
            Report::Polled { syncs, events, synced } => self.polled(syncs, events, synced),
            Report::AgentEnded { syncs, with_executor, reason } => self.agent_ended(syncs, with_executor, reason),
            // Only a schedule launches runs.
            Report::Launched { .. } => Ok(()),
        }
    }

    /// Does what a running call asks of its session.
    fn acted(&mut self, id: &CallId, act: Act, warnings: Vec<String>) -> Decided {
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
            Act::Delegate { task, waits } => return self.delegate(id, *task, waits),
            Act::JobEnded { job, result } => return self.saw_job_end(id, job, result),
            Act::Detach { command, service, result } => return self.detach(id, command, service, result),
            Act::Cancel(child) => {
                self.stop_child(&child)?;
                "It has been told to stop."
            }
            Act::Tell(text) => {
                self.emit(NoteSent { text })?;
                "Sent."
            }
            Act::Plan(tasks) => {
                self.emit(PlanUpdated { tasks })?;
                "Noted."
            }
        };
        self.finish_call(id, ToolResult::new(ToolOutcome::Ok, output))
    }
}
