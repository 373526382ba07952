//! Notices an agent that is going round in circles. There are two signs.
//!
//! - A *circle*: the same few steps, with the same results, again and again. That cannot be progress, so the turn fails.
//! - A *stall*: one call keeps failing, or keeps giving the same result, and nothing new has been tried that could change
//!   that. It may be a wait for something outside, so a person is asked.
//!
//! A *round* is one pass through a circle's steps.

use std::{
    collections::VecDeque,
    hash::{DefaultHasher, Hash, Hasher},
};

use drover_protocol::{ToolCall, ToolFinished, ToolOutcome};
use serde_json::Value;

use super::volatile::{Ignore, hash_output};
use crate::Call;

/// After this many equal rounds of a circle, the model is told.
const WARN_AT_ROUNDS: usize = 3;
/// After this many equal rounds of a circle, the turn fails.
const STOP_AT_ROUNDS: usize = 5;
/// A round may span this many steps, as in "edit, test, undo, test".
const LONGEST_ROUND: usize = 4;

/// A person is asked once a call has given the same result this often. The model is told half way there.
const ASK_AT_SAME_RESULTS: u32 = 10;
/// A person is also asked once a call has failed this often, whatever its output.
const ASK_AT_FAILURES: u32 = 24;
/// How many different calls are remembered.
const MAX_REMEMBERED: usize = 64;
/// How much of a call a person is shown.
const MAX_SHOWN_CHARS: usize = 300;
/// The tools that only look, under the names that any agent has for them. A new call of one changes nothing.
/// Any other tool is taken to change something. That is the safe guess: at worst, a person is asked later.
const READ_ONLY_TOOLS: [&str; 8] = ["read", "grep", "glob", "fetch", "webfetch", "skill", "mcp_search", "mcp_resource"];

/// What to do about an agent's repeats.
#[derive(Debug, PartialEq)]
pub(crate) enum RepeatAction {
    /// Warn the model.
    Warn,
    /// Ask a person whether it may go on, for this reason.
    Ask(String),
    /// Fail the turn, for this reason.
    Fail(String),
}

/// A turn's latest steps and calls, as far as they are needed to notice a circle or a stall.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Repeats {
    /// Hashes of the latest steps, the latest first: each step's calls with their results.
    steps: VecDeque<u64>,
    /// The latest different calls, the latest first.
    calls: VecDeque<Streak>,
    /// Whether the model has been warned, and is still repeating itself.
    pub has_warned: bool,
}

/// How one call has fared since the agent last tried something new.
#[derive(Clone, Debug, Default, PartialEq)]
struct Streak {
    /// The hash of the call.
    call: u64,
    /// The call, as a person is shown it.
    shown: String,
    /// The hash of its latest result, and how often in a row it has had that.
    result: u64,
    same_results: u32,
    failures: u32,
}

impl Streak {
    /// Whether it is long enough to ask a person.
    fn is_stalled(&self) -> bool {
        self.same_results >= ASK_AT_SAME_RESULTS || self.failures >= ASK_AT_FAILURES
    }

    /// Whether it is long enough to warn the model.
    fn is_half_stalled(&self) -> bool {
        self.same_results >= ASK_AT_SAME_RESULTS / 2 || self.failures >= ASK_AT_FAILURES / 2
    }
}

impl Repeats {
    /// Records a step whose calls all have their results. An external agent's steps are not known exactly, and it waits for
    /// a long command by asking about it again and again. So of its calls only those that fail count.
    pub fn record(&mut self, calls: &[Call], is_external: bool) {
        let mut step = DefaultHasher::new();
        let mut counted = Vec::new();
        for call in calls {
            let Some(result) = call.result() else { continue };
            let call_hash = hash_call(&call.call);
            let result_hash = hash_result(result);
            (call_hash, result_hash).hash(&mut step);
            if result.outcome == ToolOutcome::Ok {
                // A call that succeeds, and shows the time, may be a wait. That is no circle.
                result.output.hash(&mut step);
            }
            // Equal calls in one step count once, since the agent made them before it saw any result.
            if counted.contains(&call_hash) {
                continue;
            }
            counted.push(call_hash);
            let streak = self.streak_of(&call.call, call_hash);
            let has_failed = result.outcome != ToolOutcome::Ok;
            let is_same = streak.result == result_hash && (has_failed || !is_external);
            let shows_change = !has_failed && streak.same_results > 0 && streak.result != result_hash;
            streak.same_results = if is_same { streak.same_results + 1 } else { 1 };
            streak.failures = if has_failed { streak.failures + 1 } else { 0 };
            streak.result = result_hash;
            if shows_change {
                // This call's result has changed, so the other calls may be making progress. Their failures still
                // count.
                for other in self.calls.iter_mut().skip(1) {
                    other.same_results = 0;
                }
            }
        }
        if !is_external {
            self.steps.push_front(step.finish());
            self.steps.truncate(STOP_AT_ROUNDS * LONGEST_ROUND);
        }
        if !self.deserves_warning() {
            self.has_warned = false;
        }
    }

    /// Moves a call to the front. A new one that may have changed something ends the streaks of all others.
    fn streak_of(&mut self, call: &ToolCall, hash: u64) -> &mut Streak {
        let known = self.calls.iter().position(|streak| streak.call == hash).and_then(|place| self.calls.remove(place));
        if known.is_none() && !READ_ONLY_TOOLS.iter().any(|name| call.name.eq_ignore_ascii_case(name)) {
            for streak in &mut self.calls {
                streak.same_results = 0;
                streak.failures = 0;
            }
        }
        let new = || Streak {
            call: hash,
            shown: format!("{} {:.MAX_SHOWN_CHARS$}", call.name, call.arguments),
            ..Streak::default()
        };
        self.calls.truncate(MAX_REMEMBERED - 1);
        self.calls.push_front(known.unwrap_or_else(new));
        &mut self.calls[0]
    }

    pub fn next_action(&self) -> Option<RepeatAction> {
        let rounds = self.rounds();
        if rounds >= STOP_AT_ROUNDS {
            let reason = format!("the agent made the same calls with the same results {rounds} times in a row");
            return Some(RepeatAction::Fail(reason));
        }
        if let Some(streak) = self.calls.iter().find(|streak| streak.is_stalled()) {
            let what = match streak.failures {
                0 => format!("has returned the same result {} times", streak.same_results),
                failures => format!("has failed {failures} times"),
            };
            let reason = format!("this call {what}, and the agent has changed nothing in between: {}", streak.shown);
            return Some(RepeatAction::Ask(reason));
        }
        (self.deserves_warning() && !self.has_warned).then_some(RepeatAction::Warn)
    }

    fn deserves_warning(&self) -> bool {
        self.rounds() >= WARN_AT_ROUNDS || self.calls.iter().any(|streak| streak.is_half_stalled())
    }

    /// How many times in a row the latest steps have been made, for the length of a round that gives the most.
    fn rounds(&self) -> usize {
        let rounds_of = |length: usize| {
            // Each step is compared with the step one round before it.
            let pairs = self.steps.iter().zip(self.steps.iter().skip(length));
            let repeated_steps = pairs.take_while(|(step, earlier)| step == earlier).count();
            1 + repeated_steps / length
        };
        (1..=LONGEST_ROUND).map(rounds_of).max().unwrap_or(1)
    }
}

fn hash_call(call: &ToolCall) -> u64 {
    let mut hasher = DefaultHasher::new();
    call.name.hash(&mut hasher);
    // The arguments are hashed as a value, so that spacing and the order of keys make no difference.
    match serde_json::from_str::<Value>(&call.arguments) {
        Ok(Value::Object(mut arguments)) if arguments.contains_key("command") => {
            // It is the same command, however it is described and however long it may take.
            arguments.retain(|name, _| !matches!(name.as_str(), "description" | "reason" | "timeout"));
            arguments.hash(&mut hasher);
        }
        Ok(arguments) => arguments.hash(&mut hasher),
        Err(_) => call.arguments.hash(&mut hasher),
    }
    hasher.finish()
}

fn hash_result(result: &ToolFinished) -> u64 {
    let mut hasher = DefaultHasher::new();
    result.outcome.hash(&mut hasher);
    let ignore = if result.outcome == ToolOutcome::Ok { Ignore::Times } else { Ignore::TimesAndIds };
    hash_output(&result.output, ignore, &mut hasher);
    // Only images count. Any other attachment is the full text of a long output, in which times are not ignored.
    for image in result.attachments.iter().filter(|attachment| attachment.is_image()) {
        image.blob.hash(&mut hasher);
    }
    hasher.finish()
}
