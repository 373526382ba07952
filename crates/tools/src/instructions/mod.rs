//! The files of instructions that Claude Code and Codex would read, such as `AGENTS.md`, `CLAUDE.md` and `.claude/rules`.
//!
//! Some are in the prompt from the start. The others wait until the agent works where they apply: those of a folder
//! below or beside the working folder, and the rules that have `paths`.
//!
//! `places` says where to look, `reader` reads what is there, and `selection` takes out repeats and applies the limits.

mod condition;
mod disclosure;
mod file;
mod inventory;
mod markdown;
mod places;
mod reader;
mod selection;
mod settings;
mod sources;
mod touched;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use drover_exec::Error;
use drover_protocol::{InstructionFile, InstructionScope};
use tokio::sync::Mutex;

pub use self::{
    condition::is_within_paths,
    sources::{ClaudeSettingsDocument, InstructionSources, OwnReading, ServerMachine},
    touched::CallAtWork,
};
use self::{
    file::{File, Machine},
    reader::Reader,
    selection::{MAX_TOTAL_BYTES, fit, remove_repeats},
    settings::Settings,
    touched::TouchedPath,
};

const MAX_WARNINGS: usize = 10;
/// How many folders one call can bring the files of.
const MAX_FOLDERS_OF_CALL: usize = 256;
/// How many folders, and how many of their files, are remembered in one turn.
const MAX_CACHED_FOLDERS: usize = 8192;
const MAX_CACHED_FILES: usize = 2048;
/// The longest file that an agent surely sees whole when it reads it.
const MAX_READ_AT_ONCE_BYTES: usize = 8 << 10;

/// The instructions of one workspace, as one turn sees them. Each folder is read at most once.
pub struct Instructions {
    sources: InstructionSources,
    settings: Settings,
    /// The files that apply from the start, with those that are left out.
    at_start: Vec<File>,
    /// The rules with `paths` that were found beside those, with their imports.
    conditional: Vec<File>,
    /// The names of the folders in the working folder. Any other bare word of a command is not looked into.
    subfolders: BTreeSet<String>,
    /// The files of each further folder that the agent has worked in.
    nested: Mutex<BTreeMap<PathBuf, Vec<File>>>,
}

/// The instructions that a prompt begins with.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PromptInstructions {
    /// Empty if there are none.
    pub text: String,
    /// For the user: what was left out, and why.
    pub warnings: Vec<String>,
}

impl Instructions {
    /// Reads the files that apply from the start.
    pub async fn find(sources: InstructionSources) -> Result<Self, Error> {
        let (settings, entries) = tokio::join!(Settings::read(&sources), sources.executor.entries(sources.cwd()));
        let settings = settings?;
        let mut files = settings.managed_texts.clone();
        let places = places::at_start(&sources, &settings);
        files.extend(Reader::new(&sources, &settings).read(&places).await?.into_iter().flatten());
        let (conditional, mut at_start): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|file| file.condition.is_some());
        remove_repeats(&mut at_start);
        fit(&mut at_start, MAX_TOTAL_BYTES);
        let entries = entries.unwrap_or_default();
        let subfolders = entries.iter().filter_map(|name| name.strip_suffix('/')).map(str::to_owned).collect();
        Ok(Self { sources, settings, at_start, conditional, subfolders, nested: Mutex::default() })
    }

    /// The files that apply from the start, with those that are left out. Secrets are not masked yet.
    pub fn files_at_start(&self) -> Vec<InstructionFile> {
        self.at_start.iter().map(|file| file.for_model(&self.sources)).collect()
    }

    /// What the prompt begins with. Secrets are not masked yet.
    fn for_prompt(&self) -> PromptInstructions {
        let all = self.files_at_start();
        let mut warnings = self.settings.warnings();
        for warning in all.iter().filter_map(|file| file.warning.as_ref()) {
            if !warnings.contains(warning) {
                warnings.push(warning.clone());
            }
        }
        if warnings.len() > MAX_WARNINGS {
            let more = warnings.split_off(MAX_WARNINGS - 1).len();
            warnings.push(format!("{more} more instruction files are cut or left out; `drover doctor` lists them"));
        }
        let to_tell = all.iter().filter(|file| !file.is_known && !file.text.is_empty());
        let texts: Vec<_> = to_tell.map(|file| file.text.as_str()).collect();
        PromptInstructions { text: texts.join("\n\n"), warnings }
    }

    /// The files on the workspace's machine through which an agent could instruct all of the user's later sessions.
    pub fn paths_to_guard(&self) -> Vec<PathBuf> {
        let is_users = |file: &&File| {
            matches!(file.scope, InstructionScope::User | InstructionScope::Managed)
                && file.machine == Machine::Workspace
        };
        let found = self.at_start.iter().chain(&self.conditional).filter(is_users);
        let mut paths = places::users_paths(&self.sources, &self.settings);
        paths.extend(found.map(|file| file.resolved_path.clone()));
        paths.retain(|path| !path.starts_with(&self.sources.layout.home));
        paths
    }

    /// The files that apply where a call works, and that the model lacks. `model_has` is asked about a file's path and
    /// digest. What does not fit in `max_bytes` comes with a later call. Secrets are not masked yet.
    pub async fn for_call(
        &self,
        call: CallAtWork<'_>,
        model_has: impl Fn(&str, &str) -> bool,
        max_bytes: usize,
    ) -> Result<Vec<InstructionFile>, Error> {
        let is_new = |file: &File| {
            let (path, digest) = file.key(&self.sources);
            (file.is_in_use() || file.warning(&self.sources).is_some()) && !model_has(&path, &digest)
        };
        let touched = call.touched_paths(&self.sources.policy_context, &self.subfolders);
        let mut nested = self.nested.lock().await;
        self.read_folders(&touched, &mut nested).await?;
        let mut new = Vec::<File>::new();
        for path in &touched {
            let applying = self.applying_to(path, &nested);
            if !applying.iter().any(is_new) {
                continue;
            }
            for mut file in self.without_repeats(applying).into_iter().filter(is_new) {
                if new.iter().all(|earlier| earlier.key(&self.sources) != file.key(&self.sources)) {
                    file.is_known |= self.comes_with(&call, path, &file);
                    file.trigger = Some(path.path.clone());
                    new.push(file);
                }
            }
        }
        fit(&mut new, max_bytes.min(MAX_TOTAL_BYTES));
        Ok(new.iter().filter(|file| is_new(file)).map(|file| file.for_model(&self.sources)).collect())
    }

    /// The working folder, with links resolved.
    pub fn cwd(&self) -> &Path {
        self.sources.cwd()
    }

    /// The absolute paths that a call works on, as far as its arguments show.
    pub fn touched_paths(&self, call: CallAtWork<'_>) -> Vec<PathBuf> {
        call.touched_paths(&self.sources.policy_context, &self.subfolders).into_iter().map(|found| found.path).collect()
    }

    /// The folders on the way to a path whose files are not among those of the start, the top first.
    fn folders_above<'a>(&self, touched: &'a TouchedPath) -> Vec<&'a Path> {
        let Some(top) = self.sources.top_of(&touched.path) else { return Vec::new() };
        let ancestors = touched.path.ancestors().skip(usize::from(!touched.may_be_folder));
        let mut folders: Vec<_> =
            ancestors.take_while(|folder| folder.starts_with(top) && !self.sources.is_read_at_start(folder)).collect();
        folders.reverse();
        folders
    }

    /// Reads the folders that these paths lie in, unless that has been done. It takes no request if so.
    async fn read_folders(
        &self,
        touched: &[TouchedPath],
        nested: &mut BTreeMap<PathBuf, Vec<File>>,
    ) -> Result<(), Error> {
        if nested.len() > MAX_CACHED_FOLDERS || nested.values().map(Vec::len).sum::<usize>() > MAX_CACHED_FILES {
            nested.clear();
        }
        let folders = touched.iter().flat_map(|path| self.folders_above(path));
        let unread: BTreeSet<_> = folders.filter(|folder| !nested.contains_key(*folder)).collect();
        let unread: Vec<_> = unread.into_iter().take(MAX_FOLDERS_OF_CALL).collect();
        let found = self.files_in(&unread).await?;
        nested.extend(unread.into_iter().map(Path::to_owned).zip(found));
        Ok(())
    }

    /// The files of each of these further folders.
    async fn files_in(&self, folders: &[&Path]) -> Result<Vec<Vec<File>>, Error> {
        let places: Vec<_> =
            folders.iter().map(|folder| places::nested(&self.sources, &self.settings, folder)).collect();
        Reader::new(&self.sources, &self.settings).read(&places).await
    }

    /// The files that apply to a path, apart from those that apply from the start. The most specific come last.
    fn applying_to(&self, touched: &TouchedPath, nested: &BTreeMap<PathBuf, Vec<File>>) -> Vec<File> {
        let of_folders = self.folders_above(touched).into_iter().filter_map(|folder| nested.get(folder)).flatten();
        let spellings = self.sources.in_each_checkout(&touched.path);
        let applies = |file: &&File| match &file.condition {
            Some(condition) => spellings.iter().any(|path| condition.matches(path, touched.may_be_folder)),
            None => true,
        };
        self.conditional.iter().chain(of_folders).filter(applies).cloned().collect()
    }

    /// Takes out of these files what the earlier ones, or those of the start, have said.
    fn without_repeats(&self, files: Vec<File>) -> Vec<File> {
        let mut all = [self.at_start.as_slice(), &files].concat();
        remove_repeats(&mut all);
        all.split_off(self.at_start.len())
    }

    /// Whether the call itself shows the agent the file.
    fn comes_with(&self, call: &CallAtWork<'_>, touched: &TouchedPath, file: &File) -> bool {
        if file.path == touched.path {
            return call.shows_whole_file() && file.text.len() <= MAX_READ_AT_ONCE_BYTES;
        }
        self.sources.own_reading.is_opencode
            && call.name == "read"
            && file.imported_by.is_none()
            && file.path == file.folder.join(places::AGENTS)
            && opencode_attaches_from(&file.folder, self.sources.cwd())
    }
}

/// Whether opencode adds a folder's `AGENTS.md` to the result of a read below it. It compares the paths as texts, so it
/// takes `app-server` to be below the working folder `app`.
pub(crate) fn opencode_attaches_from(folder: &Path, cwd: &Path) -> bool {
    folder != cwd && folder.as_os_str().as_encoded_bytes().starts_with(cwd.as_os_str().as_encoded_bytes())
}
