//! A turn: all that happens from a message to its answer. [`Decider::advance`] is the main loop.
//!
//! A *move* is one thing that the session does next without waiting for an input, such as starting a step. A turn is
//! *prepared* once its model, tools and context are known.
//!
//! In a turn's options, `screen` is the reviewer for pre-reviews, and `rounds` how often its checks may fail.
//! `declarations` describe the tools that are not Drover's own. `checks_stop` says that there are Stop hooks: a user's
//! commands that may object to the end of a turn.

use drover_protocol::{
    InteractionOpened, Message, MessageId, NATIVE, NoteAdded, Purpose, Rule, SessionCreated, SessionId, SessionUpdated,
    Timestamp, TurnFinished, TurnOptions, TurnOutcome, TurnPrepared, TurnStarted, TurnStopping, TurnWaiting, Usage,
    Warning, WorktreeCommand,
};

use super::{
    Call, DecideResult, Decider, FoldResult, NO_PARTIAL_TEXT, NO_TURN, State, checks::Checks, expansions::Expansions,
    external::ExternalTurn, limits::Limits, native::NativeTurn, require, run_progress::RunProgress,
    skills::SkillRequests,
};
use crate::{Preparation, text::first_line};

const TAKE_OVER: &str = "Another agent began this task, and has met its usage limit. Any command that it was running \
    has been ended. Check what has been done, and go on with the task, using your own tools.";

/// The part of the state that lasts for one turn.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Turn {
    pub driver: Driver,
    /// The agents that have met their usage limits and handed the turn over.
    pub former_agents: Vec<String>,
    pub started_at: Timestamp,
    /// The message that has begun it.
    pub first_message: Option<MessageId>,
    /// The options that its messages have set, merged.
    pub turn_options: TurnOptions,
    /// The messages from other sessions that it answers.
    pub senders: Vec<Sender>,
    /// The names of the tools on offer. `None` until the turn is prepared.
    pub tools: Option<Vec<String>>,
    /// The calls of the latest reply, until all of them are done, and the open calls that Drover has made itself.
    pub calls: Vec<Call>,
    /// An open question about a limit or a budget. It belongs to no call, and holds up the next step.
    pub limit_question: Option<InteractionOpened>,
    /// The open questions about hosts. They belong to no call, and hold up only the connections that wait for them.
    pub host_questions: Vec<InteractionOpened>,
    /// The text of the latest reply.
    pub text: String,
    /// Whether the agent has stopped, and has been told nothing since.
    pub has_answered: bool,
    /// Set while the agent has stopped, and its children or background jobs have not.
    pub waiting: Option<TurnWaiting>,
    /// Set once the turn is being ended, by an interrupt or a failure.
    pub stopping: Option<TurnStopping>,
    pub is_checkpointed: bool,
    /// Whether a folder has no checkpoint, and no person has allowed anything since.
    pub lacks_checkpoint: bool,
    /// What a person has allowed until the turn ends.
    pub grants: Vec<Rule>,
    pub skills: SkillRequests,
    pub expansions: Expansions,
    pub checks: Checks,
    pub limits: Limits,
    pub run: RunProgress,
    pub usage: Usage,
}

/// What decides a turn's next move, with the state that only it needs.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Driver {
    /// Drover's own agent loop.
    Native(NativeTurn),
    /// Another program, such as Codex, which runs its own loop.
    External(ExternalTurn),
    /// A workflow's steps. Their progress outlasts the turn, so that a retry can go on from it.
    Workflow,
    /// One of a worktree's commands, with no agent.
    Command(WorktreeCommand),
}

impl Driver {
    /// The driver for a new turn. An external agent is sent only the entries that come after `history_length`.
    pub fn new(settings: &SessionCreated, history_length: usize) -> Self {
        if settings.workflow.is_some() {
            Self::Workflow
        } else if settings.agent == NATIVE {
            Self::Native(NativeTurn::default())
        } else {
            Self::External(ExternalTurn::new(history_length))
        }
    }

    pub fn only_runs(&self) -> Option<WorktreeCommand> {
        if let Self::Command(command) = self { Some(*command) } else { None }
    }

    pub fn native(&self) -> Option<&NativeTurn> {
        if let Self::Native(native) = self { Some(native) } else { None }
    }

    pub fn native_mut(&mut self) -> Option<&mut NativeTurn> {
        if let Self::Native(native) = self { Some(native) } else { None }
    }

    pub fn external(&self) -> Option<&ExternalTurn> {
        if let Self::External(external) = self { Some(external) } else { None }
    }

    pub fn external_mut(&mut self) -> Option<&mut ExternalTurn> {
        if let Self::External(external) = self { Some(external) } else { None }
    }
}

impl Default for Driver {
    fn default() -> Self {
        Self::Native(NativeTurn::default())
    }
}

/// A session that waits for the answer to one of its messages.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Sender {
    pub session: SessionId,
    pub message: MessageId,
}

impl Turn {
    /// Whether `verify` and the reviewer have failed as often as they may.
    pub fn has_failed_its_checks(&self) -> bool {
        self.checks.are_rounds_used_up(self.turn_options.rounds)
    }

    pub fn is_prepared(&self) -> bool {
        self.tools.is_some()
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.is_some()
    }

    /// Whether it has no call open, and no question about a limit.
    pub fn has_nothing_open(&self) -> bool {
        self.calls.is_empty() && self.limit_question.is_none()
    }

    /// Records that the agent has something new to answer.
    pub fn require_new_answer(&mut self) {
        self.has_answered = false;
        self.waiting = None;
        self.checks.forget_passes();
    }

    /// Takes in a user's message, which either begins the turn or steers it.
    pub fn add_user_message(&mut self, message: &Message) {
        self.first_message.get_or_insert_with(|| message.id.clone());
        let new = (*message.turn_options).clone();
        let old = std::mem::take(&mut self.turn_options);
        // A turn stays in the run with limits that it has first joined.
        let (limits, used) = if old.limits.is_some() { (old.limits, old.used) } else { (new.limits, new.used) };
        self.turn_options = TurnOptions {
            limits,
            used,
            verify: new.verify.or(old.verify),
            review: new.review.or(old.review),
            rounds: new.rounds.or(old.rounds),
            screen: new.screen.or(old.screen),
            deadline: lowest(new.deadline, old.deadline),
            max_mode: lowest(new.max_mode, old.max_mode),
            // The turn's `limits` keep the allowance, and the session's `steps` keep the providers.
            allowance: None,
            answered_providers: Vec::new(),
        };
        if let Some(from) = &message.from {
            self.senders.push(Sender { session: from.clone(), message: message.id.clone() });
        }
        if let Some(native) = self.driver.native_mut() {
            native.bad_replies.start_over();
        }
        self.limits.set_allowance_if_none(new.allowance);
        self.limits.forget_repeats();
        self.checks.add_task(message);
        self.skills.add_message(message);
        self.require_new_answer();
    }
}

/// The lower of two limits, where `None` means no limit.
fn lowest<T: Ord>(one: Option<T>, other: Option<T>) -> Option<T> {
    [one, other].into_iter().flatten().min()
}

impl State {
    /// The names of the tools on offer in this turn.
    pub fn tools(&self) -> &[String] {
        self.turn.as_ref().and_then(|turn| turn.tools.as_deref()).unwrap_or_default()
    }

    /// The command that is all that the turn under way runs, if no agent works in it.
    pub fn only_runs(&self) -> Option<WorktreeCommand> {
        self.turn.as_ref()?.driver.only_runs()
    }

    /// The options that this turn's messages have set.
    pub fn turn_options(&self) -> Option<&TurnOptions> {
        self.turn.as_ref().map(|turn| &turn.turn_options)
    }

    pub fn is_stopping(&self) -> bool {
        self.turn.as_ref().is_some_and(Turn::is_stopping)
    }

    /// The turn that is under way, unless it is stopping.
    pub(super) fn active_turn(&self) -> Option<&Turn> {
        self.turn.as_ref().filter(|turn| !turn.is_stopping())
    }

    pub(super) fn turn_mut(&mut self) -> FoldResult<&mut Turn> {
        self.turn.as_mut().ok_or(NO_TURN)
    }

    /// Whether a child or a background job is at work that the turn must wait for.
    pub(super) fn has_background_work(&self) -> bool {
        self.children.is_any_awaited() || self.jobs.awaited().next().is_some()
    }

    /// Whether the session has nothing to do but wait for its children and background jobs.
    pub(super) fn waits_for_background(&self) -> bool {
        let Some(turn) = &self.turn else { return false };
        self.has_background_work()
            && turn.has_answered
            && turn.waiting.is_some()
            && turn.has_nothing_open()
            && !turn.skills.is_loading()
            && self.steps.compaction.is_none()
            && !self.waits_for_hooks()
    }

    /// Adds to the usage of the session and of its turn.
    pub(super) fn add_usage(&mut self, usage: Usage) {
        self.usage += usage;
        if let Some(turn) = &mut self.turn {
            turn.usage += usage;
        }
    }

    pub(super) fn on_turn_started(&mut self, at: Timestamp, started: &TurnStarted) -> FoldResult {
        require(self.turn.is_none(), "the turn before it has not finished")?;
        require(started.turn == self.turns + 1, "its number is not the next one")?;
        self.add_rewind_point(started);
        self.turns = started.turn;
        if let Some(command) = started.only_runs {
            self.turn = Some(Turn::of_command(command, self.change().ok_or("the session has no worktree")?, at));
            return Ok(());
        }
        // `progress` is how far a workflow's run has come. It is empty in any other session.
        self.progress.reset_unfinished_steps();
        let sent_entries = self.external.unsent_from.take().unwrap_or(self.history.entries.len());
        let driver = Driver::new(&self.settings, sent_entries);
        self.turn = Some(Turn { driver, started_at: at, ..Turn::default() });
        Ok(())
    }

    pub(super) fn on_turn_prepared(&mut self, prepared: &TurnPrepared) -> FoldResult {
        let turn = self.turn_mut()?;
        require(!turn.is_prepared(), "the turn is prepared already")?;
        turn.tools = Some(prepared.tools.clone());
        turn.checks.has_stop_hooks = prepared.checks_stop;
        turn.limits.set_allowance_if_none(prepared.allowance.clone());
        if let Some(declarations) = &prepared.declarations {
            self.declarations = declarations.as_slice().into();
        }
        self.history.update_context(prepared);
        Ok(())
    }

    /// Gives the turn to the agent that the settings now name, if the former one has handed it over.
    pub(super) fn switch_to_successor(&mut self, former_agent: String) {
        let Some(turn) = &mut self.turn else { return };
        if turn.driver.external().is_none_or(|external| external.successor.is_none()) {
            return;
        }
        turn.former_agents.push(former_agent);
        turn.driver = Driver::new(&self.settings, self.history.entries.len());
        // Each agent is offered other tools, so the turn is prepared again.
        turn.tools = None;
        turn.require_new_answer();
        self.external.forget_conversation();
        self.history.add_instruction(TAKE_OVER.to_owned());
    }

    pub(super) fn on_turn_finished(&mut self, at: Timestamp, finished: &TurnFinished) -> FoldResult {
        let turn = self.turn.take().ok_or(NO_TURN)?;
        require(turn.calls.is_empty(), "a call has no result")?;
        require(turn.limit_question.is_none(), "an interaction is still open")?;
        require(turn.host_questions.is_empty(), "a question about a host is still open")?;
        require(self.steps.current.is_none(), "a step is still in flight")?;
        // A turn that only runs a command leaves the session's outcome and its conversation as they were.
        if turn.driver.only_runs().is_none() {
            self.outcome = Some(finished.outcome);
            // A list shows plain text, so Markdown's most common marks are left out.
            self.outcome_line = first_line(&finished.text).replace("**", "").replace('`', "");
            self.steps.end_turn();
            self.external.end_turn();
            self.history.end_turn();
        }
        self.undo.end_turn(self.outcome, at);
        Ok(())
    }
}

impl Decider<'_> {
    /// Makes every move that needs no input.
    pub(super) fn advance(&mut self) -> DecideResult {
        loop {
            let before = self.events.len();
            self.enforce_one_deadline()?;
            if self.events.len() == before {
                self.enforce_run_limits()?;
            }
            if self.events.len() == before {
                self.next_move()?;
            }
            if self.events.len() == before {
                return Ok(());
            }
        }
    }

    fn next_move(&mut self) -> DecideResult {
        let Some(turn) = &self.state.turn else { return self.next_idle_move() };
        if let Some(question) = self.limit_to_ask_about() {
            return self.ask_to_go_on(question);
        }
        if let Some(command) = self.state.due_setup() {
            return self.run_setup(command.to_owned());
        }
        if self.state.is_expansion_due() {
            return self.next_expansion_move();
        }
        match turn.driver {
            Driver::Command(command) => self.next_command_move(command),
            Driver::Native(_) => self.next_native_move(),
            Driver::External(_) => self.next_external_move(),
            Driver::Workflow => self.next_workflow_move(),
        }
    }

    /// The next move between turns.
    fn next_idle_move(&mut self) -> DecideResult {
        // `restoring` is a rewind that is under way, and `steps.compaction` is a request for a summary.
        if self.state.undo.restoring.is_some() {
            Ok(())
        } else if let Some(message) = self.state.messages.next_for_new_turn()
            && !self.state.is_worktree_busy()
        {
            self.start_turn(message.clone())
        } else if self.state.steps.compaction.is_some() && self.may_start_step() && !self.state.waits_for_hooks() {
            self.start_step(Purpose::Summary)
        } else {
            self.next_change_move()
        }
    }

    pub(super) fn start_turn(&mut self, mut message: Message) -> DecideResult {
        self.cancel_merge_for(&message.id)?;
        self.add_default_check(&mut message);
        let has_left_worktree = self.state.has_left_worktree();
        self.emit(TurnStarted { turn: self.state.turns + 1, only_runs: None })?;
        let text = message.text.clone();
        self.emit(message)?;
        if has_left_worktree {
            let folder = &self.state.settings.cwd;
            let text =
                format!("the session's worktree no longer exists, so it now works directly in your folder {folder}");
            self.emit(Warning { text })?;
        }
        self.tell_worktree_notes()?;
        self.set_plain_title(&text)
    }

    pub(super) fn handle_preparation(&mut self, turn: u32, result: Result<Preparation, String>) -> DecideResult {
        if turn != self.state.turns || self.state.turn.as_ref().is_none_or(Turn::is_prepared) {
            return Ok(());
        }
        let Preparation { model, tools, declarations, checks_stop, hook_events, context, warnings, counters } =
            match result {
                Ok(preparation) => preparation,
                Err(error) => return self.fail_turn(error),
            };
        if self.state.settings.model.is_none() && model.is_some() {
            // The model is pinned, so that a later change of the default never moves a conversation to another provider.
            self.emit(SessionUpdated { model, ..SessionUpdated::default() })?;
        }
        self.warn(warnings)?;
        // The event holds only what has changed since the last turn.
        let latest = &self.state.history.latest;
        let facts = (context.facts != latest.facts).then_some(context.facts);
        let instructions = (context.instructions != latest.instructions).then_some(context.instructions);
        let skills = (context.skills != latest.skills).then_some(context.skills);
        let declarations = (*declarations != *self.state.declarations).then_some(declarations);
        // `counters` are what the session and its descendants have spent before this turn.
        let allowance = self.new_allowance_if_none(counters);
        self.emit(TurnPrepared {
            tools,
            facts,
            instructions,
            skills,
            declarations,
            checks_stop,
            hook_events,
            allowance,
        })?;
        self.request_first_title()
    }

    /// Keeps the turn open for its children and background jobs. If jobs take too long, the model is asked about them.
    pub(super) fn wait_for_background(&mut self) -> DecideResult {
        let Some(turn) = &self.state.turn else { return Ok(()) };
        let has_jobs = self.state.jobs.awaited().next().is_some();
        let Some(waiting) = &turn.waiting else {
            let until = if has_jobs { self.deadline_in(self.world.deadlines.wait) } else { None };
            return self.emit(TurnWaiting { until });
        };
        if !self.has_passed(waiting.until) {
            Ok(())
        } else if has_jobs {
            self.emit(NoteAdded { text: self.state.jobs.reminder() })
        } else {
            self.emit(TurnWaiting { until: None })
        }
    }

    /// Stops all that the turn has under way. Messages that are still queued are kept, and start the next turn.
    pub(super) fn interrupt(&mut self, partial: String) -> DecideResult {
        if self.state.active_turn().is_some() {
            self.emit(TurnStopping { failure: None })?;
        }
        self.interrupt_step(partial)?;
        self.stop_children()?;
        self.stop_jobs()?;
        self.drop_unstarted_calls("The turn was interrupted before this call ran.")
    }

    /// Begins to stop the turn, which ends once all that it started has. With a `failure`, it then fails.
    pub(super) fn stop_turn(&mut self, failure: Option<String>) -> DecideResult {
        if self.state.active_turn().is_some() {
            self.emit(TurnStopping { failure })?;
        }
        self.interrupt(NO_PARTIAL_TEXT)
    }

    /// Ends a turn that is stopping, if nothing that it started is left.
    pub(super) fn finish_stopping(&mut self) -> DecideResult {
        let Some(turn) = &self.state.turn else { return Ok(()) };
        if !turn.has_nothing_open() || self.state.has_background_work() {
            return Ok(());
        }
        match turn.stopping.as_ref().and_then(|stopping| stopping.failure.clone()) {
            Some(reason) => self.finish_turn(TurnOutcome::Failed, reason),
            None => self.finish_turn(TurnOutcome::Interrupted, turn.text.clone()),
        }
    }

    /// Fails the turn: at once if it can, and otherwise when what it started has been stopped.
    pub(super) fn fail_turn(&mut self, reason: String) -> DecideResult {
        let has_work_to_stop = self.state.external_turn().is_some()
            || self.state.has_background_work()
            || self.state.turn.as_ref().is_some_and(|turn| !turn.has_nothing_open());
        if has_work_to_stop {
            return self.stop_turn(Some(reason));
        }
        self.interrupt_step(NO_PARTIAL_TEXT)?;
        self.finish_turn(TurnOutcome::Failed, reason)
    }

    pub(super) fn finish_turn(&mut self, outcome: TurnOutcome, text: String) -> DecideResult {
        // A question about a limit may still be open, if the workflow's step that it held up has timed out.
        // So may one about a host, if a service waits for it.
        self.withdraw_interactions(|opened| opened.call_id.is_none())?;
        let Some(turn) = &self.state.turn else { return Ok(()) };
        let duration_ms = u64::try_from(self.world.now.since(turn.started_at).as_millis()).unwrap_or(u64::MAX);
        self.emit(TurnFinished {
            turn: self.state.turns,
            outcome,
            text,
            usage: turn.usage,
            duration_ms,
            denied: turn.run.denied.clone(),
            only_runs: turn.driver.only_runs(),
        })
    }
}
