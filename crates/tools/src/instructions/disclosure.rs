//! The last step before instructions reach a model: the rules of this moment, and the masking of secrets.

use std::path::PathBuf;

use drover_policy::{Action, judge};
use drover_protocol::{InstructionFile, InstructionScope, Verdict};

use super::{Instructions, PromptInstructions};
use crate::{mask::Masker, tools::Tools};

impl Instructions {
    /// The instructions that a prompt begins with.
    pub fn masked_for_prompt(&self, masker: &Masker) -> PromptInstructions {
        let PromptInstructions { text, warnings } = self.for_prompt();
        PromptInstructions {
            text: masker.mask(&text),
            warnings: warnings.iter().map(|text| masker.mask(text)).collect(),
        }
    }
}

impl Tools {
    /// See [`Instructions::masked_for_prompt`].
    pub fn prompt_instructions(&self, instructions: &Instructions) -> PromptInstructions {
        instructions.masked_for_prompt(&self.masker)
    }

    /// Masks the files that a call has brought in. It drops any that a rule has closed since the turn read them.
    pub fn disclose_instructions(&self, mut files: Vec<InstructionFile>) -> Vec<InstructionFile> {
        files.retain(|file| file.text.is_empty() || !self.is_closed(file));
        for file in &mut files {
            file.text = self.mask(&file.text);
            file.warning = file.warning.as_deref().map(|text| self.mask(text));
            file.trigger = file.trigger.as_deref().map(|path| self.mask(path));
        }
        files
    }

    fn is_closed(&self, file: &InstructionFile) -> bool {
        let prefix = self.remote_environment.as_ref().map(|id| format!("{id}:")).unwrap_or_default();
        let read = Action::Read(PathBuf::from(file.path.strip_prefix(&prefix).unwrap_or(&file.path)));
        let findings = judge(&[read], &self.workspace.policy_context).findings;
        matches!(file.scope, InstructionScope::Project | InstructionScope::Local)
            && findings.iter().any(|finding| finding.rule.is_some() && finding.verdict != Verdict::Allow)
    }
}
