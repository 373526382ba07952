//! The settings of Claude Code and Codex that say which files of instructions count.

use std::path::{Path, PathBuf};

use drover_config::{field, read_document};
use drover_exec::{Error, Executor, FileFilter, Gather};
use drover_protocol::InstructionScope;
use globset::{GlobBuilder, GlobMatcher};
use serde_json::Value;

use super::{
    file::{File, Problem},
    sources::{ClaudeSettingsDocument, InstructionSources},
};

const EXCLUDES: &str = "claudeMdExcludes";
const FALLBACK_NAMES: &str = "project_doc_fallback_filenames";
const MAX_EXCLUDES: usize = 256;
const MAX_FALLBACK_NAMES: usize = 16;
const MAX_CONFIG_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Settings {
    excludes: Vec<Exclude>,
    /// The names that Codex takes in a folder that has no `AGENTS.md`, in order.
    pub fallback_names: Vec<String>,
    /// The instructions that stand in an administrator's settings.
    pub managed_texts: Vec<File>,
    /// The settings that cannot be followed.
    pub faults: Vec<Fault>,
}

struct Exclude {
    matcher: GlobMatcher,
    source: PathBuf,
    /// A repository's pattern cannot take away the user's own files.
    is_repositorys: bool,
}

pub(super) struct Fault {
    pub key: &'static str,
    pub source: PathBuf,
    pub problem: Problem,
}

impl Settings {
    pub async fn read(sources: &InstructionSources) -> Result<Self, Error> {
        let mut settings = Self::default();
        for document in &sources.claude_settings {
            settings.add_claude_settings(document, sources);
        }
        if let (Some(_), Some(folders)) = (&sources.remote_environment, sources.user_folders_on_server()) {
            settings.read_codex_settings(&sources.server.executor, vec![folders.codex]).await?;
        }
        let folders = vec![sources.user_folders().codex, sources.layout.root.join(".codex")];
        settings.read_codex_settings(&sources.executor, folders).await?;
        Ok(settings)
    }

    /// Why a file is excluded, if it is. `paths` are the names that it goes by.
    pub fn exclusion(&self, paths: &[PathBuf], scope: InstructionScope) -> Option<Problem> {
        let applies = |exclude: &&Exclude| match scope {
            InstructionScope::Managed => false,
            InstructionScope::User => !exclude.is_repositorys,
            _ => true,
        };
        let mut excludes = self.excludes.iter().filter(applies);
        let exclude = excludes.find(|exclude| paths.iter().any(|path| exclude.matcher.is_match(path)))?;
        Some(Problem::intended(format!("{EXCLUDES} in {} names it", exclude.source.display())))
    }

    pub fn warnings(&self) -> Vec<String> {
        let describe = |Fault { key, source, problem }: &Fault| {
            Some(format!("{key} in {} is not fully applied: {}", source.display(), problem.advice()?))
        };
        self.faults.iter().filter_map(describe).collect()
    }

    fn add_claude_settings(&mut self, settings: &ClaudeSettingsDocument, sources: &InstructionSources) {
        let ClaudeSettingsDocument { path, scope, document } = settings;
        if *scope == InstructionScope::Managed
            && let Some(text) = field(document, "claudeMd").and_then(Value::as_str)
        {
            let mut file = File {
                path: path.clone(),
                resolved_path: path.clone(),
                scope: *scope,
                is_known: sources.own_reading.is_claude && sources.remote_environment.is_none(),
                ..File::default()
            };
            file.set_text(text.trim());
            self.managed_texts.push(file);
        }
        for pattern in self.texts(document, EXCLUDES, path, MAX_EXCLUDES) {
            match GlobBuilder::new(pattern).literal_separator(true).build() {
                Ok(glob) => self.excludes.push(Exclude {
                    matcher: glob.compile_matcher(),
                    source: path.clone(),
                    is_repositorys: !matches!(scope, InstructionScope::Managed | InstructionScope::User),
                }),
                Err(error) => self.add_fault(EXCLUDES, path, Problem::new(error, "correct the pattern")),
            }
        }
    }

    /// Reads the `config.toml` in each of these folders. A later one's names replace an earlier one's.
    async fn read_codex_settings(&mut self, executor: &Executor, folders: Vec<PathBuf>) -> Result<(), Error> {
        let gather = Gather {
            start_paths: folders.iter().map(|folder| folder.join("config.toml")).collect(),
            wanted: FileFilter::Ending(Vec::new()),
            max_file_bytes: MAX_CONFIG_BYTES,
            front_matter: false,
        };
        for file in executor.gather(gather).await?.files {
            // A file that is broken in another part is not this module's to report.
            if !String::from_utf8_lossy(&file.bytes).contains(FALLBACK_NAMES) {
                continue;
            }
            let path = &file.resolved_path;
            let Ok(document) = read_document(&file.bytes, true) else {
                self.add_fault(FALLBACK_NAMES, path, Problem::new("the file is not valid TOML", "correct it"));
                continue;
            };
            let names = self.texts(&document, FALLBACK_NAMES, path, MAX_FALLBACK_NAMES);
            if !names.is_empty() {
                self.fallback_names = names.into_iter().filter(|name| !name.ends_with('/')).map(Into::into).collect();
            }
        }
        Ok(())
    }

    /// The texts in a setting that is a list of at most `limit`.
    fn texts<'a>(&mut self, document: &'a Value, key: &'static str, source: &Path, limit: usize) -> Vec<&'a str> {
        let Some(value) = field(document, key).filter(|value| !value.is_null()) else { return Vec::new() };
        let items = value.as_array().map(Vec::as_slice);
        if items.is_none_or(|items| items.len() > limit || !items.iter().all(Value::is_string)) {
            let problem = Problem::new(format!("it is not a list of at most {limit} strings"), "correct it");
            self.add_fault(key, source, problem);
        }
        let texts = items.unwrap_or_default().iter().filter_map(Value::as_str).map(str::trim);
        texts.filter(|text| !text.is_empty()).take(limit).collect()
    }

    fn add_fault(&mut self, key: &'static str, source: &Path, problem: Problem) {
        self.faults.push(Fault { key, source: source.to_owned(), problem });
    }
}
