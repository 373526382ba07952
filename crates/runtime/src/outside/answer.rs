//! Whether an outside agent that has stopped has really answered.

use serde::{Deserialize, Serialize};

/// How often in a row an agent is told to go on after an empty reply.
const MAX_REMINDERS: u32 = 2;

pub(super) const REMINDER: &str = "Your last reply was empty. Go on with the task, or give your final answer.";

#[derive(Default, Serialize, Deserialize)]
pub(super) struct AnswerWatch {
    /// It has written no text since its last call, or since it was last told something.
    is_owed: bool,
    reminders: u32,
}

pub(super) enum Ending {
    Answered,
    /// It is to be sent the [`REMINDER`].
    Remind,
    Failed(String),
}

impl AnswerWatch {
    pub fn expect(&mut self) {
        self.is_owed = true;
    }

    pub fn hear(&mut self, text: &str) {
        if !text.trim().is_empty() {
            *self = Self::default();
        }
    }

    pub fn stop(&mut self) -> Ending {
        if !self.is_owed {
            return Ending::Answered;
        }
        if self.reminders < MAX_REMINDERS {
            self.reminders += 1;
            return Ending::Remind;
        }
        *self = Self::default();
        Ending::Failed(format!(
            "the agent stopped {} times with an empty reply; send the message again, or use another model",
            MAX_REMINDERS + 1
        ))
    }
}
