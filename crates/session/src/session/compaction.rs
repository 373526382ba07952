//! Making room in the model's context window: when, and by which means.
//!
//! Old tool output is *elided* if that frees enough, which costs nothing. Otherwise the history is *compacted*:
//! a model writes a summary, and `kept.rs` works out what stays beside it. Either spoils the provider's cache of the
//! prompt, so both are rare. A prompt *overflows* when the provider says that it does not fit.
//!
//! `steps.compaction` is the request for a summary that is due. The native agent's `unwritten_summary` is why one was
//! last asked for, and stays set if writing it fails. A history `can_compact` if it holds more than an earlier summary,
//! and has not been compacted too often since the last reply.

use drover_protocol::{
    CompactionReason, CompactionRequested, EventData, HistoryCompacted, HistoryElided, NATIVE, StepFault, StepStarted,
    Warning,
};

use super::{DecideResult, Decider, FoldResult, State};
use crate::{Ending, Failure, Refusal, Reply, report::joined_text};

/// The share of the context window at which room is made. The rest is for a reply and its results.
const NEAR_LIMIT_PERCENT: u64 = 80;
/// By how much of the window the prompt must have grown since a summary, before another is written unasked.
const MIN_GROWTH_PERCENT: u64 = 10;
/// Eliding takes the place of a summary only if it leaves at most this share of the prompt, and of the window.
const MAX_LEFT_BY_ELIDING_PERCENT: u64 = 70;

fn percent_of(tokens: u64, percent: u64) -> u64 {
    tokens.saturating_mul(percent) / 100
}

impl State {
    pub(super) fn on_compaction_requested(&mut self, requested: &CompactionRequested) {
        self.steps.compaction = Some(requested.clone());
        self.set_unwritten_summary(Some(requested.reason));
    }

    pub(super) fn on_history_compacted(&mut self, compacted: &HistoryCompacted) -> FoldResult {
        self.end_step(compacted.attempt, compacted.usage)?;
        self.steps.compaction = None;
        self.set_unwritten_summary(None);
        match &compacted.kept {
            Some(kept) => self.history.compact(&compacted.summary, kept),
            // Earlier releases did not record what is kept.
            None => self.history.compact_legacy(&compacted.summary),
        }
        Ok(())
    }

    fn set_unwritten_summary(&mut self, reason: Option<CompactionReason>) {
        if let Some(native) = self.turn.as_mut().and_then(|turn| turn.driver.native_mut()) {
            native.unwritten_summary = reason;
        }
    }

    /// Whether this turn has asked for a summary because the prompt was near the limit, and none has been written.
    fn lacks_early_summary(&self) -> bool {
        let native = self.turn.as_ref().and_then(|turn| turn.driver.native());
        native.is_some_and(|native| native.unwritten_summary == Some(CompactionReason::NearLimit))
    }
}

impl Decider<'_> {
    /// Takes a user's request for a summary.
    pub(super) fn request_compaction(&mut self, focus: Option<String>) -> DecideResult {
        let state = &*self.state;
        let nothing_to_summarise = Refusal::NothingTo("summarise".into());
        if state.is_workflow_run() {
            Err(nothing_to_summarise)
        } else if state.settings.agent != NATIVE {
            Err(Refusal::Unsupported(
                state.settings.agent.clone(),
                "compact on request because it keeps its own context".into(),
            ))
        } else if state.steps.compaction.is_some() {
            Ok(())
        } else if state.history.can_compact() && state.settings.model.is_some() {
            self.emit(CompactionRequested { reason: CompactionReason::Requested, focus })
        } else {
            Err(nothing_to_summarise)
        }
    }

    /// The event that makes room before the next reply, if the prompt is near the limit and anything would help.
    pub(super) fn room_to_make(&self) -> Option<EventData> {
        let history = &self.state.history;
        let window = self.world.context_window?;
        if history.tokens < percent_of(window, NEAR_LIMIT_PERCENT) {
            return None;
        }
        if let Some(elided) = self.old_output_to_elide() {
            return Some(elided.into());
        }
        let growth = history.tokens.saturating_sub(history.tokens_after_compaction);
        let would_help = history.can_compact() && growth >= percent_of(window, MIN_GROWTH_PERCENT);
        let requested = CompactionRequested { reason: CompactionReason::NearLimit, focus: None };
        (would_help && !self.state.lacks_early_summary()).then(|| requested.into())
    }

    /// Deals with a step that did not fit the model's context. Each time that it fails again, more is given up.
    pub(super) fn compact_or_fail(&mut self, step: &StepStarted, error: &str) -> DecideResult {
        if let Some(elided) = self.old_output_to_elide() {
            self.emit(elided)
        } else if self.state.history.can_compact() {
            self.emit(CompactionRequested { reason: CompactionReason::Overflow, focus: None })
        } else {
            self.elide_all_or_fail(format!(
                "the prompt is too long for {}, with nothing left to compact; shorten the message or the instructions, \
                 or use a model with a larger context ({error})",
                step.model
            ))
        }
    }

    /// Takes a summary. Only a whole one may replace the history.
    pub(super) fn handle_summary(&mut self, step: &StepStarted, reply: &Reply) -> DecideResult {
        let summary = joined_text(&reply.parts);
        let model = &reply.model;
        let error = match &reply.ending {
            Ending::Finished if summary.trim().is_empty() => format!("{model} wrote an empty summary"),
            Ending::Finished => return self.compact(step, summary, reply),
            Ending::CutOff(reason) | Ending::ContextFull(reason) => {
                format!("the summary that {model} wrote was cut off ({reason})")
            }
            Ending::PromptCut(error) => error.clone(),
            Ending::Refused(reason) => format!("{model} refused to write a summary ({reason})"),
        };
        // The effect that wrote the summary has made its own retries, so the step is not tried again.
        self.fail_step(step, Failure::new(StepFault::Fatal, error))
    }

    /// Goes on after a summary that the turn itself wanted has been given up.
    pub(super) fn go_on_without_summary(&mut self, error: &str) -> DecideResult {
        let text = format!("the history could not be compacted: {error}");
        if self.state.lacks_early_summary() {
            // The prompt still fits. The next try comes with an overflow, or with the next turn.
            return self.emit(Warning { text });
        }
        self.elide_all_or_fail(text)
    }

    fn compact(&mut self, step: &StepStarted, summary: String, reply: &Reply) -> DecideResult {
        let window = self.world.context_window;
        let fixed = self.state.history.fixed_tokens();
        let kept = Some(self.state.context_to_keep(window, &reply.changed_files));
        self.emit(HistoryCompacted { attempt: step.attempt, summary, usage: reply.usage, kept })?;
        if let Some(window) = window
            && fixed >= percent_of(window, NEAR_LIMIT_PERCENT - MIN_GROWTH_PERCENT)
        {
            let text = format!(
                "the instructions and tools take about {fixed} of the {window} tokens that {} has, so compacting \
                 frees little space; shorten the instructions, offer fewer tools, or use a model with a larger \
                 context",
                step.model
            );
            self.emit(Warning { text })?;
        }
        Ok(())
    }

    /// The output from before the recent steps, if eliding it frees enough for many more steps.
    fn old_output_to_elide(&self) -> Option<HistoryElided> {
        let history = &self.state.history;
        let window = self.world.context_window;
        let elidable = history.elidable(self.state.recent_steps(window));
        let max_left = percent_of(history.tokens.min(window.unwrap_or(u64::MAX)), MAX_LEFT_BY_ELIDING_PERCENT);
        let frees_enough = !elidable.calls.is_empty() && history.tokens.saturating_sub(elidable.tokens) <= max_left;
        frees_enough.then_some(HistoryElided { calls: elidable.calls })
    }

    /// The last resort: elides even the latest output. If there is none, the turn fails for this `reason`.
    fn elide_all_or_fail(&mut self, reason: String) -> DecideResult {
        let calls = self.state.history.elidable(0).calls;
        if calls.is_empty() { self.fail_turn(reason) } else { self.emit(HistoryElided { calls }) }
    }
}
