//! Files of instructions that a call has brought in, by working where they apply.

use drover_protocol::{InstructionFile, InstructionsLoaded};

use super::{DecideResult, Decider, State};

impl State {
    /// Moves new files into the conversation, unless they would come between a call and its result. An external agent
    /// can be spoken to at any time.
    pub(super) fn deliver_instructions(&mut self) {
        if self.calls().is_empty() || self.external_turn().is_some() {
            self.history.show_waiting_instructions();
        }
    }
}

impl Decider<'_> {
    /// Records the files that the model does not have yet. Calls that run side by side may each bring the same.
    pub(super) fn load_instructions(&mut self, mut files: Vec<InstructionFile>) -> DecideResult {
        files.retain(|file| !self.state.history.instructions.has(&file.path, &file.digest));
        if files.is_empty() {
            return Ok(());
        }
        self.warn(files.iter().filter_map(|file| file.warning.clone()).collect())?;
        self.emit(InstructionsLoaded { files })
    }
}
