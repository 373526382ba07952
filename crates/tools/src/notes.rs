//! Telling the model and the person what the executor has seen commands do: files that it has put back, and losses.

use drover_exec::{Fate, Reverted};

use crate::Tools;

/// A sentence for each file.
#[derive(Debug, Default)]
pub struct Notes {
    /// Those that commands had planted.
    reverted: Vec<String>,
    /// Those that no rewind can bring back.
    losses: Vec<String>,
}

impl Notes {
    /// What follows a call's output.
    pub fn for_model(&self) -> String {
        let remedy =
            "If the task needs such a change, ask the user: make it with `write` or `edit`, or outside the sandbox.";
        let mut text = String::new();
        if !self.reverted.is_empty() {
            text += &format!("\n[{}. {remedy}]", self.reverted.join(".\n"));
        }
        if !self.losses.is_empty() {
            text += &format!("\n[{}.]", self.losses.join(".\n"));
        }
        text
    }

    pub fn into_warnings(self) -> Vec<String> {
        [self.reverted, self.losses].concat()
    }
}

impl Tools {
    /// What the session's commands have planted or destroyed since the last call.
    pub async fn notes(&self) -> Notes {
        // If the executor cannot be asked, it keeps them for the next time.
        let notes = self.executor.notes(self.session.as_str()).await.unwrap_or_default();
        Notes {
            reverted: notes.reverted.iter().map(|one| self.mask(&describe(one))).collect(),
            losses: notes.losses.iter().map(|lost| self.mask(&lost.to_string())).collect(),
        }
    }
}

fn describe(Reverted { path, kept, fate }: &Reverted) -> String {
    let kept = kept.as_ref().map(|kept| format!("; the changed version is in {kept}")).unwrap_or_default();
    match fate {
        Fate::PutBack => format!(
            "{path} changed while a command ran, and was put back, since it decides what git or Drover will run{kept}"
        ),
        Fate::Accepted => format!(
            "{path}, which decides what git or Drover will run, changed during an approved command, while a sandboxed one ran too; it stays"
        ),
        Fate::Failed(why) => format!(
            "{path} may now make git or Drover run something, and could not be put back ({why}); check it before you use git there{kept}"
        ),
    }
}
