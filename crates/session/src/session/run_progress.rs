//! What a turn records for a run with limits: its steps, its denials and the limit that it has reached.

use drover_protocol::{ChildAnswered, Denial};

/// How many different denials a turn lists.
const MAX_DENIALS: usize = 100;
/// What the model is told when its run has denied something without asking a person.
pub(super) const DENIED_UNASKED: &str = "This needs a person's answer, and nobody can be asked in this run, so it \
    was denied. Do not try to get around it. Go on without it, and say in your answer what you could not do.";

/// How one turn stands against its run's limits. It stays empty in a run without limits.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct RunProgress {
    /// The steps of this turn, and of the children that have answered.
    pub steps: u32,
    pub denied: Vec<Denial>,
    /// Which limit has been reached, in words.
    pub reached_limit: Option<String>,
}

impl RunProgress {
    pub fn add_denial(&mut self, denial: Denial) {
        if self.denied.len() < MAX_DENIALS && !self.denied.contains(&denial) {
            self.denied.push(denial);
        }
    }

    pub fn add_answer(&mut self, answer: &ChildAnswered) {
        self.steps = self.steps.saturating_add(answer.steps);
        for denial in &answer.denied {
            self.add_denial(denial.clone());
        }
        if self.reached_limit.is_none() {
            self.reached_limit.clone_from(&answer.reached_limit);
        }
    }
}
