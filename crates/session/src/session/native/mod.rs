//! The turn of the native agent. [`Decider::next_native_move`] is the agent loop.
//!
//! A turn is *prepared* once its model and tools are known, and `has_answered` once the model has replied with no call.
//! `bad_replies` records replies that were blank, cut off or malformed. `limits.repeats` watches for a model that makes
//! the same calls again and again.

mod replies;

use drover_protocol::{CompactionReason, NoteAdded, Purpose};

use self::replies::{ASK_FOR_ANSWER, BadReplies};
use super::{DecideResult, Decider, State};

/// The part of a turn's state that only the native agent has.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct NativeTurn {
    /// How many replies the model has given.
    pub steps: u32,
    pub bad_replies: BadReplies,
    /// Why a summary was last asked for, until one is written. It stays set if that fails.
    pub unwritten_summary: Option<CompactionReason>,
}

impl State {
    /// The models of the session's alias that are not to be asked again in this turn.
    pub fn skipped_models(&self) -> &[String] {
        self.native_turn().map_or(&[], |native| &native.bad_replies.skipped_models)
    }

    fn native_turn(&self) -> Option<&NativeTurn> {
        self.turn.as_ref()?.driver.native()
    }
}

impl Decider<'_> {
    pub(super) fn next_native_move(&mut self) -> DecideResult {
        let state = &*self.state;
        let (Some(turn), Some(native)) = (&state.turn, state.native_turn()) else { return Ok(()) };
        if turn.is_stopping() {
            return self.finish_stopping();
        }
        let is_waiting = !turn.is_prepared() || turn.skills.is_loading() || !turn.calls.is_empty() || state.is_held();
        // No step may start while one is in flight, or before a failed one is due to be tried again.
        if is_waiting || state.waits_for_hooks() || !self.may_start_step() {
            return Ok(());
        }
        // `unfinished_text` is an answer that was cut off. A summary could swallow it before the model continues it.
        let may_make_room = native.bad_replies.unfinished_text.is_empty();

        if let Some(message) = state.messages.next_steering() {
            self.emit(message.clone())
        } else if state.steps.compaction.is_some() {
            // A compaction has been asked for, and its summary comes before the next reply.
            self.start_step(Purpose::Summary)
        } else if turn.has_answered && turn.text.trim().is_empty() && !state.has_background_work() {
            // The model gave an empty answer to wait for its children or jobs. They have ended without waking it, so a
            // note asks it for its answer.
            self.emit(NoteAdded { text: ASK_FOR_ANSWER.to_owned() })
        } else if turn.has_answered {
            self.check_and_complete_turn()
        } else if let Some(reason) = state.exceeded_run_limit() {
            self.reach_run_limit(reason)
        } else if let Some(limit) = self.world.max_steps.filter(|limit| native.steps >= *limit) {
            self.fail_turn(format!(
                "the turn took {limit} steps, the limit that agent.max_steps sets; send a message to continue"
            ))
        } else if let Some(limit) = state.settings.lineage.max_steps.filter(|limit| native.steps >= *limit) {
            self.fail_turn(format!("the turn took {limit} steps, its role's `maxTurns`; send a message to continue"))
        } else if let Some(response) = turn.limits.repeats.next_action() {
            self.respond_to_repeats(response)
        } else if let Some(request) = self.skills_to_load() {
            self.emit(request)
        } else if may_make_room && let Some(event) = self.room_to_make() {
            self.emit(event)
        } else {
            self.start_step(Purpose::Reply)
        }
    }
}
