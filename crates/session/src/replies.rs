//! The part of a turn's state that is about replies which were no answer, and its fold.

use drover_protocol::{Message, Remedy, ReplyFault, StepFailed, StepFault};

use crate::State;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct BadReplies {
    /// How many have come in a row from the present model.
    pub count: u32,
    /// The text of an answer that was cut off. The next reply continues it.
    pub unfinished_text: String,
    /// The models of an alias that the turn has given up on.
    pub skipped_models: Vec<String>,
}

impl BadReplies {
    /// Notes a reply that stays in the conversation. Gives its text, joined to what it continues.
    pub fn add_reply(&mut self, reply: &Message) -> String {
        let text = std::mem::take(&mut self.unfinished_text) + &reply.text;
        self.count = if reply.fault.is_some() { self.count + 1 } else { 0 };
        if reply.fault == Some(ReplyFault::CutOff) && reply.calls().next().is_none() {
            self.unfinished_text.clone_from(&text);
        }
        text
    }

    /// Notes a reply that was discarded.
    pub fn add_failure(&mut self, failed: &StepFailed) {
        if let Some(Remedy::SkipModel { model }) = &failed.remedy {
            self.skipped_models.push(model.clone());
            self.count = 0;
        } else if failed.cause == StepFault::Unusable {
            self.count += 1;
        }
    }

    /// The user has spoken, so the model has something new to answer.
    pub fn start_over(&mut self) {
        self.count = 0;
        self.unfinished_text.clear();
    }
}

impl State {
    /// The models of the session's alias that are not to be asked again in this turn.
    pub fn skipped_models(&self) -> &[String] {
        self.turn.as_ref().map_or(&[], |turn| &turn.bad_replies.skipped_models)
    }
}
