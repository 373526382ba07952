//! One file of instructions that has been found, whether or not it can be used.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use drover_exec::digest;
use drover_protocol::{InstructionFile, InstructionScope};

use super::{condition::Condition, sources::InstructionSources};

/// Where a file lies. If the workspace is on the server's machine, every file counts as the workspace's.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Machine {
    #[default]
    Workspace,
    Server,
}

#[derive(Clone, Debug, Default)]
pub(super) struct File {
    /// As it was found.
    pub path: PathBuf,
    /// With links resolved.
    pub resolved_path: PathBuf,
    pub machine: Machine,
    pub scope: InstructionScope,
    /// Whether it is in a `rules` folder.
    pub is_rule: bool,
    /// The folder of the workspace that it is about. For the user's own files, that is the working folder.
    pub folder: PathBuf,
    /// Whether it waits until the agent works in that folder.
    pub is_nested: bool,
    /// The files that it is limited to. An import has its importer's.
    pub condition: Option<Arc<Condition>>,
    pub imported_by: Option<PathBuf>,
    /// Without front matter and comments.
    pub text: Arc<str>,
    /// Of the whole text, before any of it is cut.
    pub digest: String,
    /// Whether the agent reads it by itself.
    pub is_known: bool,
    /// The path whose use has brought it in.
    pub trigger: Option<PathBuf>,
    /// Why it is not in use.
    pub omission: Option<Problem>,
    /// What is amiss with a file that is in use.
    pub caveats: Vec<Problem>,
}

#[derive(Clone, Debug)]
pub(super) struct Problem {
    pub reason: String,
    /// What a person can do about it. With `None`, it is as they wish, and raises no warning.
    pub remedy: Option<String>,
}

impl Problem {
    pub fn new(reason: impl ToString, remedy: impl ToString) -> Self {
        Self { reason: reason.to_string(), remedy: Some(remedy.to_string()) }
    }

    pub fn intended(reason: impl ToString) -> Self {
        Self { reason: reason.to_string(), remedy: None }
    }

    /// The reason with its remedy, if there is one.
    pub fn advice(&self) -> Option<String> {
        Some(format!("{}; {}", self.reason, self.remedy.as_ref()?))
    }
}

impl File {
    pub fn is_in_use(&self) -> bool {
        self.omission.is_none()
    }

    /// Cuts the text between two words.
    pub fn cut_to(&mut self, max_bytes: usize) {
        let head = &self.text[..self.text.floor_char_boundary(max_bytes)];
        let head = &head[..head.rfind(char::is_whitespace).unwrap_or(head.len())];
        self.text = format!("{head}\n[The file continues; read it for the rest.]").into();
        self.caveats.push(Problem::new(
            format!("only the first {max_bytes} bytes of {} fit in the instructions", self.path.display()),
            "shorten it, or move parts to rules with `paths`",
        ));
    }

    /// A path on this file's machine, with the environment in front if that is not the server's.
    pub fn full_path(&self, path: &Path, sources: &InstructionSources) -> String {
        match &sources.remote_environment {
            Some(id) if self.machine == Machine::Workspace => format!("{id}:{}", path.display()),
            _ => path.display().to_string(),
        }
    }

    /// The path and the digest by which a session remembers it. A file that is left out has no digest.
    pub fn key(&self, sources: &InstructionSources) -> (String, String) {
        if self.is_in_use() {
            (self.full_path(&self.resolved_path, sources), self.digest.clone())
        } else {
            (self.full_path(&self.path, sources), String::new())
        }
    }

    pub fn set_text(&mut self, text: &str) {
        self.digest = digest(text.as_bytes());
        self.text = text.into();
    }

    /// For the user: what is left out against their wish.
    pub fn warning(&self, sources: &InstructionSources) -> Option<String> {
        if let Some(omission) = &self.omission {
            let path = self.full_path(&self.path, sources);
            return Some(format!("{path} is left out of the instructions: {}", omission.advice()?));
        }
        let caveats: Vec<_> = self.caveats.iter().filter_map(Problem::advice).collect();
        (!caveats.is_empty() && !self.is_known).then(|| caveats.join(". "))
    }

    /// Which files it is for, unless it is for all.
    pub fn reach(&self) -> Option<String> {
        match &self.condition {
            Some(condition) => {
                Some(format!("for the files in {} that match {}", self.folder.display(), condition.globs.join(", ")))
            }
            None => self.is_nested.then(|| format!("for the files in {}", self.folder.display())),
        }
    }

    pub fn for_model(&self, sources: &InstructionSources) -> InstructionFile {
        let (path, digest) = self.key(sources);
        let mut text = String::new();
        if self.is_in_use() && !self.text.is_empty() {
            let reach = self.reach().map(|reach| format!(", {reach}")).unwrap_or_default();
            text = format!("From {}{reach}:\n\n{}", self.resolved_path.display(), self.text);
        }
        InstructionFile {
            skills_of: None,
            path,
            digest,
            scope: self.scope,
            text,
            is_known: self.is_known,
            warning: self.warning(sources),
            globs: self.condition.as_ref().map(|condition| condition.globs.clone()).unwrap_or_default(),
            imported_by: self.imported_by.as_ref().map(|path| self.full_path(path, sources)),
            trigger: self.trigger.as_ref().map(|path| path.display().to_string()),
        }
    }
}
