//! Making a skill's or a command's text ready for the session: its secrets are masked, and its files are looked for.

use drover_exec::Kind;
use drover_protocol::{ExpansionPart, FileMention, Invocation};

use crate::{
    extras::{Expanded, ExpansionError},
    tools::Tools,
};

impl Tools {
    /// Fills in a skill or a command for one use. It runs nothing, so it may be repeated.
    pub async fn expand_skill(&self, invocation: &Invocation) -> Result<Expanded, ExpansionError> {
        let mut expanded = self.extras.skills.expand(invocation).await?;
        for part in &mut expanded.expansion.parts {
            match part {
                ExpansionPart::Text { text } => *text = self.mask(text),
                ExpansionPart::Command { command, variables, .. } => {
                    for text in variables.values_mut().chain([command]) {
                        *text = self.mask(text);
                    }
                }
            }
        }
        expanded.expansion.files = self.existing_files(&expanded.expansion.files).await;
        Ok(expanded)
    }

    /// Those of the mentions that name a file or a folder. The others are words such as `@someone`.
    pub async fn existing_files(&self, mentions: &[FileMention]) -> Vec<FileMention> {
        let mut existing = Vec::new();
        for mention in mentions {
            if self.stat(&mention.path).await.is_ok_and(|found| matches!(found.kind, Kind::File | Kind::Folder)) {
                existing.push(mention.clone());
            }
        }
        existing
    }
}
