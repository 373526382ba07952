//! The files of instructions that have joined the conversation since it began, such as a folder's `AGENTS.md`.
//!
//! They are a part of the history, so a rewind takes them back with the work that brought them in. A file that is
//! forgotten comes again when the agent next works where it applies.

use std::sync::Arc;

use drover_protocol::InstructionFile;

use super::{BYTES_PER_TOKEN, Entry, History};

/// How many files are remembered. The oldest is forgotten first.
const MAX_FILES: usize = 1024;
/// The share of the old prompt that the latest files may take after a summary.
const KEPT_PERCENT: u64 = 10;
const INTRODUCTION: &str = "These instructions apply where you have begun to work. Follow them from now on, put right \
    any change of yours that goes against them, and go on with the task.";

/// The files that the model has been given, the latest last.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LoadedInstructions(Vec<Loaded>);

#[derive(Clone, Debug, PartialEq)]
struct Loaded {
    file: InstructionFile,
    stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    /// It waits for the results of the open calls, which must follow their reply at once.
    Waiting,
    /// It has joined the conversation in this turn.
    New,
    Old,
}

impl LoadedInstructions {
    /// Whether the model has this version of a file.
    pub fn has(&self, path: &str, digest: &str) -> bool {
        self.0.iter().any(|loaded| loaded.file.path == path && loaded.file.digest == digest)
    }

    /// The note that gives all the files again, for an external agent that has summarised its own conversation.
    pub fn note(&self) -> Option<String> {
        note(self.0.iter().filter(|loaded| !loaded.file.is_known))
    }

    fn has_any(&self, stage: Stage) -> bool {
        self.0.iter().any(|loaded| loaded.stage == stage)
    }

    fn advance(&mut self, from: Stage, to: Stage) {
        for loaded in self.0.iter_mut().filter(|loaded| loaded.stage == from) {
            loaded.stage = to;
        }
    }
}

fn note<'a>(files: impl Iterator<Item = &'a Loaded>) -> Option<String> {
    let texts: Vec<_> = files.map(|loaded| loaded.file.text.as_str()).filter(|text| !text.is_empty()).collect();
    (!texts.is_empty()).then(|| format!("{INTRODUCTION}\n\n{}", texts.join("\n\n")))
}

impl History {
    /// Records files, which [`Self::show_waiting_instructions`] then adds to the conversation.
    pub(crate) fn load_instructions(&mut self, files: &[InstructionFile]) {
        let all = &mut Arc::make_mut(&mut self.instructions).0;
        for file in files {
            all.retain(|earlier| earlier.file.path != file.path);
            all.push(Loaded { file: file.clone(), stage: Stage::Waiting });
        }
        all.drain(..all.len().saturating_sub(MAX_FILES));
    }

    pub(crate) fn show_waiting_instructions(&mut self) {
        if !self.instructions.has_any(Stage::Waiting) {
            return;
        }
        let waiting = self.instructions.0.iter().filter(|loaded| loaded.stage == Stage::Waiting);
        if let Some(text) = note(waiting.filter(|loaded| !loaded.file.is_known)) {
            self.push(Entry::ContextChange(text));
        }
        Arc::make_mut(&mut self.instructions).advance(Stage::Waiting, Stage::New);
    }

    /// Forgets this turn's files. An external agent's process that has ended at work may not have read them.
    pub(crate) fn forget_new_instructions(&mut self) {
        if self.instructions.has_any(Stage::New) {
            Arc::make_mut(&mut self.instructions).0.retain(|loaded| loaded.stage != Stage::New);
        }
    }

    pub(super) fn end_turn_of_instructions(&mut self) {
        if self.instructions.has_any(Stage::New) {
            Arc::make_mut(&mut self.instructions).advance(Stage::New, Stage::Old);
        }
    }

    /// Repeats the latest files after a summary, and forgets the others. `old_tokens` is the size of the prompt that
    /// the summary has replaced.
    pub(super) fn repeat_instructions(&mut self, old_tokens: u64) {
        let mut room = (old_tokens.saturating_mul(KEPT_PERCENT) / 100) as usize * BYTES_PER_TOKEN;
        let mut kept = Vec::new();
        for loaded in self.instructions.0.iter().rev() {
            if let Some(rest) = room.checked_sub(loaded.file.text.len()) {
                room = rest;
                kept.push(loaded.clone());
            }
        }
        kept.reverse();
        if let Some(text) = note(kept.iter()) {
            self.push(Entry::ContextChange(text));
        }
        self.instructions = Arc::new(LoadedInstructions(kept));
    }
}

#[cfg(test)]
mod tests {
    use drover_protocol::KeptContext;

    use super::*;

    fn file(path: &str, text: &str) -> InstructionFile {
        InstructionFile { path: path.into(), digest: text.into(), text: text.into(), ..InstructionFile::default() }
    }

    fn shown(files: &[InstructionFile]) -> History {
        let mut history = History::default();
        history.load_instructions(files);
        history.show_waiting_instructions();
        history
    }

    #[test]
    fn a_file_that_the_agent_has_read_itself_is_recorded_and_not_repeated() {
        let history = shown(&[InstructionFile { is_known: true, ..file("a", "A") }]);
        assert!(history.entries.is_empty() && history.instructions.has("a", "A"));
        assert!(!history.instructions.has("a", "changed"));
    }

    #[test]
    fn a_summary_repeats_the_files_that_fit_and_forgets_the_others() {
        let long = "x".repeat(4000);
        let mut history = shown(&[file("short", "SHORT"), file("long", &long)]);
        history.end_turn();
        history.compact("summary", &KeptContext::default());
        let text: String = history.entries.iter().map(|entry| entry.text()).collect();
        assert_eq!(text.matches("SHORT").count(), 1);
        assert!(history.instructions.has("short", "SHORT") && !history.instructions.has("long", &long));
        assert!(!text.contains(&long));
    }

    #[test]
    fn a_lost_process_forgets_only_the_files_of_its_turn() {
        let mut history = shown(&[file("a", "A")]);
        history.end_turn();
        history.load_instructions(&[file("b", "B")]);
        history.show_waiting_instructions();
        history.forget_new_instructions();
        assert!(history.instructions.has("a", "A") && !history.instructions.has("b", "B"));
    }
}
