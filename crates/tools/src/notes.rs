//! Telling the model and the person what the executor has seen commands do: files that it has put back, losses, and
//! what the sandbox has stopped.
//!
//! A *guarded* file decides what git or Drover will run, so the executor reverts a sandboxed command's changes to it.

use drover_exec::{Executor, GuardOutcome, Reverted};
use drover_protocol::SessionId;

use crate::mask::Masker;

/// The executor's notes about a session's commands, as a sentence for each file.
#[derive(Debug, Default)]
pub struct Notes {
    /// Guarded files that commands have changed.
    reverted: Vec<String>,
    /// Destroyed files that no rewind can bring back.
    losses: Vec<String>,
    /// What the sandbox has stopped or kept private.
    stopped: Vec<String>,
}

impl Notes {
    /// Takes the notes that have gathered since they were last taken.
    pub async fn take(executor: &Executor, session: &SessionId, masker: &Masker) -> Self {
        // If the executor cannot be asked, it keeps them for the next time.
        let notes = executor.take_notes(session.as_str()).await.unwrap_or_default();
        Self {
            reverted: notes.reverted.iter().map(|one| masker.mask(&describe(one))).collect(),
            losses: notes.losses.iter().map(|lost| masker.mask(&lost.to_string())).collect(),
            stopped: notes.stopped.iter().map(|sentence| masker.mask(sentence.trim_end_matches('.'))).collect(),
        }
    }

    /// The text to add to a call's output.
    pub fn for_model(&self) -> String {
        let remedy = "If the task needs such a change, ask the user: make it with a file tool, or outside the sandbox.";
        let mut text = String::new();
        if !self.reverted.is_empty() {
            text += &format!("\n[{}. {remedy}]", self.reverted.join(".\n"));
        }
        for sentences in [&self.losses, &self.stopped].into_iter().filter(|sentences| !sentences.is_empty()) {
            text += &format!("\n[{}.]", sentences.join(".\n"));
        }
        text
    }

    pub fn into_warnings(self) -> Vec<String> {
        [self.reverted, self.losses, self.stopped].concat()
    }
}

fn describe(Reverted { path, kept, guard_outcome }: &Reverted) -> String {
    let kept = kept.as_ref().map(|kept| format!("; the changed version is in {kept}")).unwrap_or_default();
    match guard_outcome {
        GuardOutcome::PutBack => format!(
            "{path} changed while a command ran, and was restored because it controls what git or Drover will \
             run{kept}"
        ),
        GuardOutcome::Accepted => format!(
            "{path}, which controls what git or Drover will run, changed while an approved command and a sandboxed \
             command were both running; the change was kept"
        ),
        GuardOutcome::Failed(why) => format!(
            "{path} may now make git or Drover run something, and could not be restored ({why}); check it before you \
             use git there{kept}"
        ),
    }
}
