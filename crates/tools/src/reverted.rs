//! Telling the model and the person of the files that the executor has put back after a command.

use drover_exec::{Fate, Reverted};

use crate::Tools;

impl Tools {
    /// A sentence for each file that the session's commands have planted since the last call.
    pub async fn reverted(&self) -> Vec<String> {
        // If the executor cannot be asked, it keeps them for the next time.
        let reverted = self.executor.reverted(self.session.as_str()).await.unwrap_or_default();
        reverted.iter().map(|one| self.mask(&describe(one))).collect()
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
