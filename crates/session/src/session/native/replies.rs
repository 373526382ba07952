//! What becomes of a model's reply. Only one that is whole, and says something, can be a turn's answer.
//!
//! A *bad reply* is any other: blank, cut off, or with a tool call written as text that could not be made a real one.
//! The model is asked again a few times. If the session's model is an *alias*, which is a list of models, the next of
//! those then takes over.
//!
//! The history `can_compact` if it has more to summarise than an earlier summary, and has not been compacted too often
//! in a row. A step's fault is `Unusable` if its reply was empty, malformed or never finished.

use drover_markup::{has_call_as_text, without_reasoning};
use drover_protocol::{
    CompactionReason, CompactionRequested, Message, NoteAdded, Part, Remedy, ReplyFault, StepFailed, StepFault,
    StepStarted, Usage, Warning,
};
use serde::de::IgnoredAny;

use crate::{
    Ending, Failure, Reply,
    report::joined_text,
    session::{DecideResult, Decider},
};

/// How often in a row one model is asked again, or asked to go on.
const MAX_RETRIES: u32 = 3;
/// A reply that is cut off with the context this full has met the context's limit, whatever the provider calls it.
const FULL_PERCENT: u64 = 95;

pub(super) const ASK_FOR_ANSWER: &str =
    "Your reply had no answer and no tool call. Go on with the task, or say what you have done.";
const ASK_FOR_LESS_THOUGHT: &str = "Your reply was cut off while you were still thinking. Think less, and make your next tool call or give your answer.";
const ASK_FOR_THE_REST: &str = "Your reply was cut off. Continue from exactly where it stopped, and repeat nothing.";
const ASK_FOR_A_REAL_CALL: &str = "You wrote a tool call as text, so nothing was run. Make it as a real tool call. \
    If you only meant to show it, answer again, and say that it is an example.";
const ASK_FOR_A_VALID_CALL: &str = "Your tool call was malformed, so nothing was run. Make it again, with valid arguments, in smaller parts if it is long.";

/// A turn's record of the replies that were no answer.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct BadReplies {
    /// How many have come in a row from the present model.
    count: u32,
    /// The text of an answer that was cut off. The next reply continues it.
    pub unfinished_text: String,
    /// The models of an alias that the turn has given up on.
    pub skipped_models: Vec<String>,
}

impl BadReplies {
    /// Records a reply that stays in the conversation. Returns its text, joined to what it continues.
    pub fn add_reply(&mut self, reply: &Message) -> String {
        let text = std::mem::take(&mut self.unfinished_text) + &reply.text;
        self.count = if reply.fault.is_some() { self.count + 1 } else { 0 };
        if reply.fault == Some(ReplyFault::CutOff) && reply.calls().next().is_none() {
            self.unfinished_text.clone_from(&text);
        }
        text
    }

    /// Records a reply that was discarded.
    pub fn add_failure(&mut self, failed: &StepFailed) {
        if let Some(Remedy::SkipModel { model }) = &failed.remedy {
            self.skipped_models.push(model.clone());
            self.count = 0;
        } else if failed.cause == StepFault::Unusable {
            self.count += 1;
        }
    }

    /// Starts the count again, since the user has given the model something new to answer.
    pub fn start_over(&mut self) {
        self.count = 0;
        self.unfinished_text.clear();
    }
}

/// A reply that stays out of the conversation.
#[derive(Default)]
struct Discarded {
    /// The model that wrote it, if the alias has another to fall back to.
    replaceable_model: Option<String>,
    text: String,
    usage: Option<Usage>,
}

impl Discarded {
    fn of(reply: &Reply, text: String) -> Self {
        Self { replaceable_model: reply.has_fallback.then(|| reply.model.clone()), text, usage: Some(reply.usage) }
    }

    fn into_event(self, step: &StepStarted, cause: StepFault, error: String) -> StepFailed {
        let Self { text: partial, usage, .. } = self;
        StepFailed { partial, usage, ..StepFailed::new(step.attempt, cause, error) }
    }
}

impl Decider<'_> {
    pub(crate) fn handle_reply(&mut self, step: &StepStarted, reply: Reply) -> DecideResult {
        let model = &reply.model;
        let text = joined_text(&reply.parts);
        let calls = || reply.parts.iter().filter_map(call_arguments);
        let has_calls = calls().next().is_some();
        let is_blank = !has_calls && without_reasoning(&text).is_empty();
        match &reply.ending {
            Ending::Refused(reason) => {
                let error = format!("{model} refused to answer ({reason})");
                self.handle_refusal(step, Discarded::of(&reply, text), error)
            }
            Ending::PromptCut(error) => self.handle_cut_prompt(step, Discarded::of(&reply, text), error),
            Ending::ContextFull(reason) => self.handle_full_context(step, &reply, text, reason),
            Ending::CutOff(reason) if self.fills_context(reply.usage) => {
                self.handle_full_context(step, &reply, text, reason)
            }
            Ending::CutOff(reason) if is_blank => {
                let error = format!("the reply of {model} was cut off before it had any answer ({reason})");
                self.ask_again(step, Discarded::of(&reply, text), error, ASK_FOR_LESS_THOUGHT)
            }
            Ending::CutOff(reason) => {
                let error = format!("the reply of {model} was cut off ({reason})");
                if calls().any(|arguments| serde_json::from_str::<IgnoredAny>(arguments).is_ok()) {
                    // The work goes on with the calls that are whole.
                    self.add_reply(step, reply, text, None)?;
                    return self.emit(Warning { text: error });
                }
                // An unfinished call has a result, which tells the model.
                let note = (!has_calls).then_some(ASK_FOR_THE_REST);
                self.keep_bad_reply(step, reply, text, ReplyFault::CutOff, error, note)
            }
            // A model that waits for its children or commands need say nothing. It is woken, and answers then.
            Ending::Finished if is_blank && self.state.has_background_work() => {
                self.add_reply(step, Reply { parts: Vec::new(), ..reply }, String::new(), None)
            }
            Ending::Finished if is_blank => self.handle_blank_reply(step, &reply, text),
            Ending::Finished if !has_calls && self.is_call_as_text(&text) => {
                let error = format!(
                    "{model} wrote a tool call as text, so nothing was run; check that its server supports its tool calls"
                );
                self.keep_bad_reply(step, reply, text, ReplyFault::CallAsText, error, Some(ASK_FOR_A_REAL_CALL))
            }
            Ending::Finished => self.add_reply(step, reply, text, None),
        }
    }

    /// Asks again after a tool call that the provider could not parse.
    pub(crate) fn handle_unusable_reply(&mut self, step: &StepStarted, failure: Failure) -> DecideResult {
        let discarded = Discarded { text: failure.partial, ..Discarded::default() };
        self.ask_again(step, discarded, failure.error, ASK_FOR_A_VALID_CALL)
    }

    fn add_reply(&mut self, step: &StepStarted, reply: Reply, text: String, fault: Option<ReplyFault>) -> DecideResult {
        let message = self.assistant_message(step, text);
        self.emit(Message { parts: reply.parts, model: Some(reply.model), usage: Some(reply.usage), fault, ..message })
    }

    /// How many replies in a row have been no answer.
    fn bad_reply_count(&self) -> u32 {
        self.state.native_turn().map_or(0, |native| native.bad_replies.count)
    }

    fn is_call_as_text(&self, text: &str) -> bool {
        let Some(native) = self.state.native_turn() else { return false };
        let whole = format!("{}{text}", native.bad_replies.unfinished_text);
        // JSON that was asked for is judged by its schema.
        let is_asked_for = self.state.output_schema().is_some() && serde_json::from_str::<IgnoredAny>(&whole).is_ok();
        !is_asked_for && has_call_as_text(&whole, self.state.tools())
    }

    fn fills_context(&self, usage: Usage) -> bool {
        let used = usage.input_tokens.saturating_add(usage.output_tokens);
        let is_full = |window: u64| used >= window.saturating_mul(FULL_PERCENT) / 100;
        self.world.context_window.is_some_and(is_full) && self.state.history.can_compact()
    }

    /// Discards a reply that ran out of context, and compacts. Half a reply would not survive the summary.
    fn handle_full_context(&mut self, step: &StepStarted, reply: &Reply, text: String, reason: &str) -> DecideResult {
        let error = format!("the reply of {} was cut off because its context is full ({reason})", reply.model);
        self.emit(Discarded::of(reply, text).into_event(step, StepFault::Overflow, error.clone()))?;
        self.compact_or_fail(step, &error)
    }

    /// Discards a reply to a prompt that the model saw only part of, and makes room.
    fn handle_cut_prompt(&mut self, step: &StepStarted, discarded: Discarded, error: &str) -> DecideResult {
        self.emit(discarded.into_event(step, StepFault::Overflow, error.to_owned()))?;
        self.emit(Warning { text: error.to_owned() })?;
        self.compact_or_fail(step, error)
    }

    /// Asks again after a reply with no answer and no call.
    fn handle_blank_reply(&mut self, step: &StepStarted, reply: &Reply, text: String) -> DecideResult {
        let has_reasoning =
            !text.trim().is_empty() || reply.parts.iter().any(|part| matches!(part, Part::Reasoning { .. }));
        let what = if has_reasoning { "only reasoning, and no answer" } else { "an empty reply" };
        // Some local servers answer a prompt that does not fit with nothing, so the second such reply brings a summary.
        let history = &self.state.history;
        let may_be_full = self.world.context_window.is_none_or(|window| history.tokens >= window / 2);
        let compacts = !has_reasoning && self.bad_reply_count() == 1 && may_be_full && history.can_compact();
        self.ask_again(step, Discarded::of(reply, text), format!("{} gave {what}", reply.model), ASK_FOR_ANSWER)?;
        if compacts {
            self.emit(CompactionRequested { reason: CompactionReason::Overflow, focus: None })?;
        }
        Ok(())
    }

    /// Keeps a reply that is no answer in the conversation, so that the model can see what to mend.
    fn keep_bad_reply(
        &mut self,
        step: &StepStarted,
        reply: Reply,
        text: String,
        fault: ReplyFault,
        error: String,
        note: Option<&str>,
    ) -> DecideResult {
        if self.bad_reply_count() >= MAX_RETRIES {
            return self.give_up_on_model(step, Discarded::of(&reply, text), error);
        }
        self.add_reply(step, reply, text, Some(fault))?;
        self.emit(Warning { text: error })?;
        if let Some(note) = note {
            self.emit(NoteAdded { text: note.to_owned() })?;
        }
        Ok(())
    }

    fn ask_again(&mut self, step: &StepStarted, discarded: Discarded, error: String, note: &str) -> DecideResult {
        if self.bad_reply_count() >= MAX_RETRIES {
            return self.give_up_on_model(step, discarded, error);
        }
        let failed = discarded.into_event(step, StepFault::Unusable, error);
        self.emit(StepFailed { retry_at: Some(self.next_retry_time(None)), ..failed })?;
        self.emit(NoteAdded { text: note.to_owned() })
    }

    fn give_up_on_model(&mut self, step: &StepStarted, mut discarded: Discarded, error: String) -> DecideResult {
        let error = format!("{error} (tried {} times)", self.bad_reply_count() + 1);
        let remedy = discarded.replaceable_model.take().map(|model| Remedy::SkipModel { model });
        self.remedy_or_fail(discarded.into_event(step, StepFault::Unusable, error), remedy)
    }

    /// Deals with a refusal. The same model would refuse the same request again, so one of the two must change.
    fn handle_refusal(&mut self, step: &StepStarted, mut discarded: Discarded, error: String) -> DecideResult {
        let remedy = match discarded.replaceable_model.take() {
            Some(model) => Some(Remedy::SkipModel { model }),
            // Refused entries are messages and results that a provider has refused before, and that are still sent.
            None => self.state.history.has_refused_entries().then_some(Remedy::LeaveOutRefused),
        };
        self.remedy_or_fail(discarded.into_event(step, StepFault::Refused, error), remedy)
    }

    /// Records the failed step. With a remedy it is tried again at once, and with none the turn fails.
    fn remedy_or_fail(&mut self, mut failed: StepFailed, remedy: Option<Remedy>) -> DecideResult {
        let Some(remedy) = remedy else {
            let error = failed.error.clone();
            self.emit(failed)?;
            return self.fail_turn(error);
        };
        failed.error += match remedy {
            Remedy::SkipModel { .. } => "; switching to the next model of the alias",
            Remedy::LeaveOutRefused => "; the content that was refused in an earlier turn is left out from now on",
            // These are for external agents.
            Remedy::RestartAgent | Remedy::HandOver { .. } => "",
        };
        self.emit(StepFailed { retry_at: Some(self.world.now), remedy: Some(remedy), ..failed })
    }
}

fn call_arguments(part: &Part) -> Option<&str> {
    if let Part::ToolCall(call) = part { Some(&call.arguments) } else { None }
}
