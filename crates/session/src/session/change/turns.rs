//! How a change and its session's turns meet: `setup`, the turns that only run a command, and what each turn leaves.
//!
//! A turn is *sent back* if Drover has begun it, to have the agent mend something.

use std::time::Duration;

use drover_protocol::{
    Attention, AttentionKind, CallOrigin, ChangeSentBack, EventData, Message, MessageId, Mode, NoteAdded, Reviewer,
    Role, RunLimits, RunUsage, Timestamp, ToolOutcome, TurnFinished, TurnOptions, TurnOutcome, TurnStarted,
    WorktreeCommand,
};
use serde_json::json;

use super::{ChangeState, instructions::Repair, proof::CheckState, runs_project_commands};
use crate::{
    ToolResult,
    session::{
        DecideResult, Decider, State,
        turn::{Driver, Turn},
    },
};

/// How much of the task and of the last answer is kept.
const MAX_TEXT_BYTES: usize = 16 << 10;

/// What a turn that is sent back takes over from the messages before it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct MendingOptions {
    review: Option<Reviewer>,
    rounds: Option<u32>,
    screen: Option<Reviewer>,
    max_mode: Option<Mode>,
    timeout: Option<Duration>,
    /// The limits of the run that the latest turn belonged to, and what that run has used.
    limits: Option<RunLimits>,
    used: RunUsage,
}

impl MendingOptions {
    fn update(&mut self, at: Timestamp, options: &TurnOptions) {
        self.review = options.review.clone().or(self.review.take());
        self.rounds = options.rounds.or(self.rounds);
        self.screen = options.screen.clone().or(self.screen.take());
        self.max_mode = options.max_mode;
        self.timeout = options.deadline.map(|deadline| deadline.since(at)).or(self.timeout);
    }
}

fn start_of(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned()
}

impl ChangeState {
    /// Whether it is the message with which Drover has sent the change back.
    pub(in crate::session) fn is_own_message(&self, id: &MessageId) -> bool {
        self.mending.as_ref().is_some_and(|sent| sent.message_id == *id)
    }

    /// Forgets a task that was taken from this message, which a hook has kept from the agent.
    pub(in crate::session) fn forget_task(&mut self, message: &Message) {
        if self.task == start_of(&crate::without_prompt(&message.text)) {
            self.task.clear();
        }
    }

    fn on_turn_started(&mut self, started: &TurnStarted) {
        self.proof.is_check_wanted = false;
        match started.only_runs {
            Some(WorktreeCommand::Verify) => self.proof.count_recheck(),
            Some(WorktreeCommand::Teardown) => self.ending.has_begun_teardown = true,
            None => {
                self.settled = None;
                self.publishing.begin_turn();
            }
        }
    }

    fn on_user_message(&mut self, at: Timestamp, message: &Message) {
        if self.task.is_empty() {
            self.task = start_of(&crate::without_prompt(&message.text));
        }
        if let Some(command) = &message.turn_options.verify {
            self.proof.set_command(command);
        }
        if !self.is_own_message(&message.id) {
            self.mending_options.update(at, &message.turn_options);
            self.resume();
            // The turn's answer is now to this person, and is not for the forge. The comments get a turn of their own.
            if let Some(sent) = &mut self.mending {
                sent.feedback.clear();
            }
        }
    }

    fn on_agents_turn_finished(&mut self, at: Timestamp, turn: &Turn, finished: &TurnFinished, mode: Mode) {
        let is_completed = finished.outcome == TurnOutcome::Completed;
        // Work that fails its checks is finished all the same: its proof says so, and its pull request stays a draft.
        let is_finished = is_completed || turn.has_failed_its_checks();
        self.answer = start_of(if turn.has_failed_its_checks() { &turn.text } else { &finished.text });
        self.has_unfinished_turn = !is_finished;
        self.mending_options.limits.clone_from(&turn.turn_options.limits);
        self.mending_options.used = turn.run_usage();
        self.proof.allow_rechecks();
        // A workflow has no check of its own, and nor has a turn that began in plan mode.
        let lacks_default_check = self.worktree.verify.is_some() && turn.turn_options.verify.is_none();
        self.proof.is_check_wanted = is_completed && lacks_default_check && runs_project_commands(mode);
        self.publishing.end_turn(is_finished);
        self.following.auto_merge_refusal = None;

        let Some(sent) = self.mending.take() else { return };
        if is_finished {
            self.following.queue_replies(&sent, &self.answer, is_completed);
            self.rejoin_merge_queue(at);
        } else {
            let why = if finished.outcome == TurnOutcome::Failed { &self.answer } else { "its turn was interrupted" };
            let text = format!("{}, and the agent did not fix it: {why}", sent.reason);
            self.paused = Some(Attention { kind: AttentionKind::NotMended, text });
        }
    }

    /// Pauses what the check was run for, since it would otherwise begin again at once.
    fn on_check_interrupted(&mut self) {
        if self.publishing.has_unpublished_work() {
            let text = "The check was interrupted, so nothing was pushed. To continue, run `drover pr`".to_owned();
            self.paused = Some(Attention { kind: AttentionKind::Refused, text });
        }
    }

    pub(super) fn on_sent_back(&mut self, sent: &ChangeSentBack) {
        self.mending = Some(sent.clone());
        self.conflict = None;
        self.following.count_round(sent);
        self.leave_merge_queue_to_mend();
    }

    /// Takes in a rewind to before `turn`, or with `None` the undoing of a rewind.
    pub(super) fn on_rewound(&mut self, turn: Option<u32>) {
        // The rewind has taken back what `setup` wrote.
        if turn.is_some_and(|turn| self.setup_turn >= Some(turn)) {
            self.setup_turn = None;
        }
        self.has_unfinished_turn = false;
        self.conflict = None;
        self.publishing.forget_work();
    }
}

impl State {
    /// Folds what an event of a turn means for the change.
    pub(super) fn fold_turn_into_change(&mut self, at: Timestamp, event: &EventData) {
        let mode = self.mode();
        let has_setup_passed = matches!(event, EventData::ToolFinished(finished)
            if finished.outcome == ToolOutcome::Ok
                && self.call(&finished.call_id).is_some_and(|call| call.call_origin == Some(CallOrigin::Setup)));
        let Some(change) = &mut self.change else { return };
        if has_setup_passed {
            change.setup_turn = Some(self.turns);
        }
        match (event, &self.turn) {
            (EventData::TurnStarted(started), _) => change.on_turn_started(started),
            // Later turns work in the user's own folder.
            _ if change.ended.is_some() => {}
            (EventData::MessageAdded(message), _) if message.role == Role::User => change.on_user_message(at, message),
            (EventData::GuardianJudged(judged), _) => change.proof.record(judged),
            (EventData::TurnFinished(finished), Some(turn)) if finished.only_runs.is_none() => {
                change.on_agents_turn_finished(at, turn, finished, mode);
            }
            (EventData::TurnFinished(finished), _) if finished.outcome == TurnOutcome::Interrupted => {
                change.on_check_interrupted();
            }
            (EventData::TurnFinished(finished), Some(turn))
                if finished.outcome == TurnOutcome::Failed && !turn.has_failed_its_checks() =>
            {
                change.paused = Some(Attention { kind: AttentionKind::Refused, text: start_of(&finished.text) });
            }
            _ => {}
        }
    }

    /// The change, if it is one that people review and that has not ended.
    pub(in crate::session) fn open_change(&self) -> Option<&ChangeState> {
        self.change().filter(|change| change.is_open())
    }

    /// Whether the turn's checks wait for an inspection, which tells them the tree that they are about.
    pub(in crate::session) fn do_checks_await_inspection(&self) -> bool {
        let Some(turn) = self.active_turn() else { return false };
        let has_checks = turn.turn_options.verify.is_some() || turn.turn_options.review.is_some();
        has_checks
            && turn.has_answered
            && turn.calls.is_empty()
            && !self.has_background_work()
            && !self.is_stop_check_due()
            && self.change().is_some_and(ChangeState::needs_inspection)
    }

    /// Whether the turn's `verify` command has passed on other files than the present ones, since it changed them.
    pub(in crate::session) fn has_check_changed_files(&self) -> bool {
        self.open_change().is_some_and(|change| change.tree().is_some() && change.check_state() == CheckState::Stale)
    }

    /// Whether this command is only the repository's default, and the agent has changed nothing for it to check.
    pub(in crate::session) fn is_needless_default_check(&self, command: &str) -> bool {
        let Some(change) = self.open_change() else { return false };
        self.turn.as_ref().is_some_and(|turn| turn.driver.only_runs().is_none())
            && change.worktree.verify.as_deref() == Some(command)
            && change.current_inspection().is_some_and(|inspection| inspection.files == 0)
    }

    /// The worktree's `setup` command, if it has to pass before the turn goes on.
    pub(in crate::session) fn due_setup(&self) -> Option<&str> {
        let change = self.change().filter(|change| change.ended.is_none() && change.setup_turn.is_none())?;
        // A workflow's turn must prepare itself first. An effect would otherwise prepare it as an agent's.
        let turn = self.active_turn().filter(|turn| turn.is_prepared() || !self.is_workflow_run())?;
        let is_setup = |call: &crate::Call| call.call_origin == Some(CallOrigin::Setup);
        // The mode may widen in mid-turn, when a plan is approved. It then runs between two steps.
        let is_between_steps = self.steps.current.is_none() && turn.calls.iter().all(is_setup);
        if is_between_steps && runs_project_commands(self.mode()) { change.worktree.setup.as_deref() } else { None }
    }
}

impl Decider<'_> {
    /// Gives the message that begins a turn the repository's default check, unless it names one.
    pub(in crate::session) fn add_default_check(&self, message: &mut Message) {
        let Some(change) = self.state.open_change() else { return };
        let options = &mut message.turn_options;
        let mode = options.max_mode.unwrap_or(Mode::Full).min(self.state.settings.mode);
        let has_default = change.worktree.verify.is_some() && !self.state.is_workflow_run();
        if has_default && options.verify.is_none() && runs_project_commands(mode) {
            options.verify = change.check_command().map(str::to_owned);
        }
    }

    /// In the first turn, tells the person and the agent what the worktree lacks.
    pub(in crate::session) fn tell_worktree_notes(&mut self) -> DecideResult {
        let Some(change) = self.state.change() else { return Ok(()) };
        let notes = change.worktree.notes.clone();
        if self.state.turns > 1 || notes.is_empty() {
            return Ok(());
        }
        let text = format!("About the worktree that you work in:\n- {}", notes.join("\n- "));
        self.warn(notes)?;
        self.emit(NoteAdded { text })
    }

    fn run_project_command(&mut self, command: &str, origin: CallOrigin) -> DecideResult {
        self.make_call("shell", json!({"command": command}), origin, self.world.deadlines.verify).map(drop)
    }

    /// Starts `setup`, unless it is running.
    pub(in crate::session) fn run_setup(&mut self, command: String) -> DecideResult {
        if self.state.calls().is_empty() { self.run_project_command(&command, CallOrigin::Setup) } else { Ok(()) }
    }

    pub(in crate::session) fn handle_setup_result(&mut self, result: &ToolResult) -> DecideResult {
        if result.outcome == ToolOutcome::Ok {
            return Ok(());
        }
        let command = self.state.change().and_then(|change| change.worktree.setup.as_deref()).unwrap_or_default();
        self.fail_turn(format!("the worktree's setup, `{command}`, failed:\n{}", result.output))
    }

    pub(in crate::session) fn handle_teardown_result(&mut self, result: &ToolResult) -> DecideResult {
        if result.outcome == ToolOutcome::Ok {
            return self.finish_turn(TurnOutcome::Completed, String::new());
        }
        self.fail_turn(format!("the worktree's teardown failed:\n{}", result.output))
    }

    /// The next move of a turn that only runs a command.
    pub(in crate::session) fn next_command_move(&mut self, command: WorktreeCommand) -> DecideResult {
        if self.state.is_stopping() {
            return self.finish_stopping();
        }
        if !self.state.calls().is_empty() {
            return Ok(());
        }
        let teardown = self.state.change().and_then(|change| change.worktree.teardown.clone());
        match command {
            WorktreeCommand::Verify => self.check_and_complete_turn(),
            WorktreeCommand::Teardown => self.run_project_command(&teardown.unwrap_or_default(), CallOrigin::Teardown),
        }
    }

    /// Begins a turn in which the agent is to mend something.
    pub(super) fn send_back(&mut self, repair: Repair) -> DecideResult {
        let Some(change) = self.state.change() else { return Ok(()) };
        let Repair { reason, text, feedback, checks } = repair;
        let MendingOptions { review, rounds, screen, max_mode, timeout, limits, used } = change.mending_options.clone();
        let mut message = Message::generated(MessageId::from_bits(self.new_id_bits()), text);
        *message.turn_options = TurnOptions {
            verify: change.check_command().map(str::to_owned),
            deadline: timeout.and_then(|timeout| self.deadline_in(timeout)),
            review,
            rounds,
            screen,
            max_mode,
            limits,
            used,
            ..TurnOptions::default()
        };
        self.emit(ChangeSentBack { message_id: message.id.clone(), reason, feedback, checks })?;
        self.start_turn(message)
    }
}

impl Turn {
    /// A turn in which no agent works. It needs no preparation, and its check has one try.
    pub(in crate::session) fn of_command(command: WorktreeCommand, change: &ChangeState, at: Timestamp) -> Self {
        let limits = change.mending_options.limits.clone();
        let mut turn_options = TurnOptions { rounds: Some(1), limits, ..TurnOptions::default() };
        if command == WorktreeCommand::Verify {
            turn_options.verify = change.check_command().map(str::to_owned);
        }
        let driver = Driver::Command(command);
        Self { driver, started_at: at, turn_options, tools: Some(Vec::new()), has_answered: true, ..Self::default() }
    }
}
