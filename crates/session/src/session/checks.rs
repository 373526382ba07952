//! Completion checks: what an answer must pass before its turn completes.
//!
//! They come in this order: the *stop check* (the output schema and the Stop hooks), the `verify` command, and the
//! reviewer. A check that fails sends the agent back to work, and its next answer is checked from the start.
//!
//! A *Stop hook* is a user's command that may object to the end of a turn. `GuardianJudged` is the event with a check's
//! verdict. The turn's `text` is the agent's latest reply.

use drover_protocol::{CallOrigin, Check, GuardianJudged, Judgement, Message, StopChecked, ToolOutcome, TurnOutcome};
use serde_json::{Value, json};

use super::{DecideResult, Decider, FoldResult, NO_TURN, State};
use crate::ToolResult;

/// How often the stop check may object in one turn. A hook that always objects must not keep it going for ever.
const MAX_OBJECTIONS: u32 = 8;
/// How often `verify` and the reviewer may fail in one turn, unless its message says otherwise.
const DEFAULT_ROUNDS: u32 = 3;
/// How often `verify` may pass for one answer. A command that changes the files has not checked them as they now are.
const MAX_PASSES: usize = 2;
const MAX_TASK_BYTES: usize = 64 << 10;

/// The state of one turn's checks.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Checks {
    pub has_stop_hooks: bool,
    /// The JSON schema that the answer must fit.
    output_schema: Option<Value>,
    /// Whether the latest answer has passed the stop check.
    has_passed_stop: bool,
    /// How often the stop check has objected.
    objections: u32,
    /// What the agent was told when a check last failed, until one passes. A compaction repeats it.
    pub objection: Option<String>,
    /// The later checks that the latest answer has passed.
    passed: Vec<Check>,
    /// How often those have not passed.
    failed_rounds: u32,
    /// The text of the turn's messages, which tells a reviewer what was asked for.
    pub task: String,
}

impl Checks {
    /// Whether `verify` and the reviewer have failed as often as `rounds` allows.
    pub fn are_rounds_used_up(&self, rounds: Option<u32>) -> bool {
        self.failed_rounds >= rounds.unwrap_or(DEFAULT_ROUNDS).max(1)
    }

    /// Takes in what a user's message asks for.
    pub fn add_task(&mut self, message: &Message) {
        if message.output_schema.is_some() {
            self.output_schema.clone_from(&message.output_schema);
        }
        self.add_to_task(&message.text);
    }

    pub fn add_to_task(&mut self, text: &str) {
        let room = MAX_TASK_BYTES.saturating_sub(self.task.len());
        self.task += &text[..text.floor_char_boundary(room)];
        self.task += "\n\n";
    }

    /// Makes the next answer pass every check again.
    pub fn forget_passes(&mut self) {
        self.has_passed_stop = false;
        self.passed.clear();
    }
}

impl State {
    /// Whether the turn's `verify` command has to run for the latest answer.
    fn is_verify_due(&self, checks: &Checks, command: &str) -> bool {
        match checks.passed.iter().filter(|check| **check == Check::Verify).count() {
            0 => !self.is_needless_default_check(command),
            passes => passes < MAX_PASSES && self.has_check_changed_files(),
        }
    }

    /// The JSON schema that the turn's answer must fit.
    pub fn output_schema(&self) -> Option<&Value> {
        self.turn.as_ref()?.checks.output_schema.as_ref()
    }

    /// The answer that the stop check is about, and whether that check has objected before in this turn.
    pub fn stop_check_input(&self) -> Option<(&str, bool)> {
        self.turn.as_ref().map(|turn| (turn.text.as_str(), turn.checks.objections > 0))
    }

    /// Whether the agent has answered, and the stop check is what the turn waits for.
    pub(super) fn is_stop_check_due(&self) -> bool {
        let Some(turn) = self.active_turn() else { return false };
        let has_stop_check = turn.checks.has_stop_hooks || turn.checks.output_schema.is_some();
        has_stop_check
            && !turn.checks.has_passed_stop
            && turn.has_answered
            && turn.calls.is_empty()
            && !self.has_background_work()
            && self.steps.current.is_none()
            && !self.waits_for_hooks()
    }

    pub(super) fn on_stop_checked(&mut self, checked: &StopChecked) -> FoldResult {
        let turn = self.turn_mut()?;
        // `has_answered` says that the agent has stopped and has been told nothing since, so clearing it resumes the
        // work.
        turn.has_answered = checked.objection.is_none();
        turn.checks.has_passed_stop = checked.objection.is_none();
        turn.checks.objection = checked.objection.as_ref().map(|why| format!("You cannot stop yet:\n{why}"));
        if let Some(objection) = turn.checks.objection.clone() {
            turn.checks.objections += 1;
            self.history.add_instruction(objection);
        }
        Ok(())
    }

    pub(super) fn on_check_judged(&mut self, judged: &GuardianJudged) -> FoldResult {
        let GuardianJudged { check, verdict, text, .. } = judged;
        let turn = self.turn.as_mut().ok_or(NO_TURN)?;
        if *verdict == Judgement::Pass {
            turn.checks.passed.push(*check);
            turn.checks.objection = None;
            return Ok(());
        }
        turn.checks.failed_rounds += 1;
        // After an error there is nothing for the agent to mend, so the check just runs again.
        if *verdict == Judgement::Fail && turn.driver.only_runs().is_none() {
            let objection = match check {
                Check::Verify => {
                    let command = turn.turn_options.verify.as_ref().ok_or("the turn has no verify command")?;
                    format!("You cannot stop yet: `{command}` must pass, and it fails.\n{text}")
                }
                Check::Review => format!("You cannot stop yet: a reviewer has found this.\n{text}"),
            };
            turn.checks.objection = Some(objection.clone());
            self.pending_notes.push(objection);
        }
        Ok(())
    }
}

impl Decider<'_> {
    /// The next move once the agent has answered and has no call open: wait, start the next check, or complete the turn.
    pub(super) fn check_and_complete_turn(&mut self) -> DecideResult {
        let Some(turn) = &self.state.turn else { return Ok(()) };
        let deadlines = self.world.deadlines;
        if self.state.has_background_work() {
            self.wait_for_background()?;
        } else if self.state.is_stop_check_due() || self.state.do_checks_await_inspection() {
            // Each of those is an effect, so the turn waits for its report.
        } else if let Some(command) = &turn.turn_options.verify
            && self.state.is_verify_due(&turn.checks, command)
        {
            self.make_call("shell", json!({"command": command}), CallOrigin::Verify, deadlines.verify)?;
        } else if let Some(reviewer) = &turn.turn_options.review
            && !turn.checks.passed.contains(&Check::Review)
        {
            let arguments = json!({"reviewer": reviewer, "task": turn.checks.task, "work": turn.text});
            self.make_call("review", arguments, CallOrigin::Review, deadlines.review)?;
        } else {
            self.finish_turn(TurnOutcome::Completed, turn.text.clone())?;
        }
        Ok(())
    }

    pub(super) fn handle_stop_check(
        &mut self,
        attempt: u32,
        mut objection: Option<String>,
        is_binding: bool,
        mut warnings: Vec<String>,
    ) -> DecideResult {
        let Some(turn) = &self.state.turn else { return Ok(()) };
        // `steps.attempts` is the number of the latest step, so a report about an earlier answer is dropped.
        if !self.state.is_stop_check_due() || attempt != self.state.steps.attempts {
            return Ok(());
        }
        if turn.checks.objections >= MAX_OBJECTIONS
            && let Some(objection) = objection.take()
        {
            // An objection is binding if the answer does not fit the output schema. A hook's is not.
            if is_binding {
                let reason =
                    format!("after {MAX_OBJECTIONS} more tries, the answer still is not accepted: {objection}");
                return self.fail_turn(reason);
            }
            warnings.push(format!(
                "the turn ended although a hook still objects after {MAX_OBJECTIONS} tries: {objection}"
            ));
        }
        self.warn(warnings)?;
        self.emit(StopChecked { objection })
    }

    /// Takes the result of the `verify` command or of the reviewer.
    pub(super) fn handle_check_result(&mut self, check: Check, result: &ToolResult) -> DecideResult {
        let tree = self.state.open_change().and_then(|change| change.checked_tree()).map(str::to_owned);
        let judged = GuardianJudged { tree, ..judge(check, result) };
        self.emit(judged.clone())?;
        let Some(turn) = &self.state.turn else { return Ok(()) };
        let rounds = turn.checks.failed_rounds;
        if judged.verdict == Judgement::Pass || !turn.has_failed_its_checks() {
            return Ok(());
        }
        let what = match (check, judged.verdict) {
            (Check::Verify, _) => {
                format!("the check `{}` failed", turn.turn_options.verify.as_deref().unwrap_or_default())
            }
            (Check::Review, Judgement::Error) => "the reviewer gave no verdict".to_owned(),
            (Check::Review, _) => "the reviewer did not approve the work".to_owned(),
        };
        self.fail_turn(format!("{what} after round {rounds}:\n{}", judged.text))
    }
}

fn judge(check: Check, result: &ToolResult) -> GuardianJudged {
    let answer = reviewer_answer(result);
    let output = result.output.clone();
    let (verdict, text) = match (check, result.outcome, answer["verdict"].as_str()) {
        (Check::Verify, ToolOutcome::Ok, _) => (Judgement::Pass, output),
        (Check::Verify, ToolOutcome::Error | ToolOutcome::Interrupted, _) => (Judgement::Fail, output),
        (Check::Review, _, Some("pass")) => (Judgement::Pass, list_findings(&answer)),
        (Check::Review, _, Some(_)) => (Judgement::Fail, list_findings(&answer)),
        (_, ToolOutcome::Interrupted, _) if output.is_empty() => (Judgement::Error, "It was interrupted.".to_owned()),
        _ => (Judgement::Error, output),
    };
    GuardianJudged { check, verdict, text, tree: None, exit_code: result.exit_code }
}

fn list_findings(answer: &Value) -> String {
    let Some(findings) = answer["findings"].as_array() else { return String::new() };
    let lines: Vec<_> = findings.iter().filter_map(Value::as_str).map(|finding| format!("- {finding}")).collect();
    lines.join("\n")
}

/// A reviewer's answer as JSON. It is null unless the reviewer's turn has completed.
pub(super) fn reviewer_answer(result: &ToolResult) -> Value {
    if result.outcome != ToolOutcome::Ok {
        return Value::Null;
    }
    serde_json::from_str(&result.output).unwrap_or_default()
}
