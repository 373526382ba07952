//! What requests and replies carry.

use std::{collections::BTreeMap, ops::Range, path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Authorship, Mechanism, Sandbox, SandboxChoice, UnrestorablePath};

/// Names one command, agent process or file write, which must not happen twice, and the one incarnation of the executor
/// that may be asked to do it.
///
/// It is not the effect of ARCHITECTURE.md, which is any work that a session's state calls for. One of those, such as a
/// tool call, uses one of these when it needs the executor.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Effect {
    /// Unique in the store, for ever.
    pub id: String,
    pub incarnation: String,
}

/// A shell command for the executor to run.
#[derive(Clone, Serialize, Deserialize)]
pub struct Command {
    pub session: String,
    /// Run by the shell that [`FolderFacts`] names.
    pub script: String,
    pub cwd: PathBuf,
    pub env: BTreeMap<String, String>,
    /// Whether `env` is added to the executor's own variables, or is all there is.
    #[serde(rename = "inherit")]
    pub inherits_env: bool,
    pub input: Stdin,
    /// The sandbox to run in. If that cannot be made, the command does not run.
    pub sandbox: Option<Sandbox>,
    /// A person has let it run with no sandbox, so the guards of its session take what it changes for the user's own.
    pub is_trusted: bool,
    /// Makes the command's changes count as its session's, for undo. With `None`, no change is attributed to it.
    pub authorship: Option<Authorship>,
    /// The executor enforces it, so it also holds while the server is away.
    pub timeout: Duration,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stdin {
    /// The command reads this text, and then the end of its input.
    Text(String),
    /// A pipe, which can be written to while the command runs.
    Pipe,
    /// A terminal, which can be written to and also takes the command's output.
    Terminal,
}

impl Default for Stdin {
    fn default() -> Self {
        Self::Text(String::new())
    }
}

/// A request to replace, create or remove files: all of them, or none.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Write {
    pub files: Vec<FileWrite>,
    /// Any text of the caller's. It comes back in [`Outcome::Written`], for a caller that has restarted since.
    pub note: String,
    /// Unless a person has approved the write, it is guarded as a command in this sandbox would be.
    pub guard: Option<Sandbox>,
    pub session: String,
    pub authorship: Authorship,
}

/// One file's part of a [`Write`].
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileWrite {
    /// With links resolved.
    pub path: PathBuf,
    pub expect: WritePrecondition,
    pub content: NewContent,
}

/// What a write leaves at a path.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NewContent {
    /// This part of the bytes that come with the request. A file that has moved keeps the mode and owner that it had.
    Bytes {
        range: Range<usize>,
        moved_from: Option<PathBuf>,
    },
    /// A hard link to the earlier file of the write that has this index.
    LinkTo(usize),
    Removed,
}

/// What a file must be for a write to go ahead.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WritePrecondition {
    Absent,
    /// Its content has this [`digest`].
    Digest(String),
}

/// SHA-256, in hexadecimal.
pub fn digest(bytes: &[u8]) -> String {
    hex(&Sha256::digest(bytes))
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// How a command or a write has ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// With `daemon`, the command left processes behind, which live on.
    Exited {
        code: i32,
        daemon: bool,
    },
    Signalled {
        signal: i32,
    },
    TimedOut {
        after: Duration,
    },
    Cancelled,
    /// A cancel came before the start.
    Forestalled,
    /// The process that watched the command was killed, so the command was ended and its status is not known.
    Lost,
    Written {
        note: String,
    },
    /// A file was not as expected, and all are untouched.
    Stale,
    /// The command could not start, or the file could not be written.
    Failed {
        reason: String,
    },
}

/// A piece of an effect's output.
#[derive(Debug, Serialize, Deserialize)]
pub struct Chunk {
    /// Later than the offset asked for if the output between was too much to keep.
    pub offset: u64,
    #[serde(skip)]
    pub bytes: Vec<u8>,
    /// Set on the last piece.
    pub outcome: Option<Outcome>,
}

/// A command that has a living process.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RunningCommand {
    /// The id of its effect.
    pub id: String,
    pub session: String,
    pub command: String,
    pub pid: u32,
    /// Milliseconds since the Unix epoch.
    pub started_ms: i64,
    /// The command itself has finished; this is what it left behind.
    pub daemon: bool,
}

/// A part of a file.
#[derive(Debug, Serialize, Deserialize)]
pub struct Slice {
    #[serde(skip)]
    pub bytes: Vec<u8>,
    /// The file goes on after these bytes.
    #[serde(rename = "more")]
    pub has_more: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stat {
    /// Absolute, with every symbolic link resolved, even where the file itself is missing.
    pub path: PathBuf,
    pub kind: Kind,
    pub size: u64,
    /// Whether the last part of the path that was asked about is itself a symbolic link.
    pub is_symlink: bool,
    /// How many other hard links a regular file has.
    pub other_links: u64,
}

/// A search for the other hard links of a file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LinkSearch {
    /// With symbolic links resolved.
    pub file: PathBuf,
    /// The folders to look in.
    pub roots: Vec<PathBuf>,
    /// The folders and files to leave out.
    pub private_paths: Vec<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Missing,
    File,
    Folder,
    /// A pipe, socket or device.
    Special,
}

/// A search for files by name, or for lines by pattern.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Search {
    /// A folder, or one file.
    pub root: PathBuf,
    /// Which files. Without a slash it matches names at any depth; with one, paths from the root.
    pub glob: Option<String>,
    /// Which lines, as a regular expression. Without it, each file is one hit.
    pub regex: Option<String>,
    /// How many lines before and after a matching line are hits too.
    pub context: usize,
    pub limit: usize,
    /// Folders that are searched only if the root is in them.
    #[serde(rename = "private")]
    pub private_paths: Vec<PathBuf>,
    /// Whether to search what git ignores too, apart from the folders that tools make, such as `node_modules`.
    #[serde(default)]
    pub includes_ignored: bool,
}

/// The result of a [`Search`].
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct SearchResult {
    /// In order of path, then line.
    pub hits: Vec<Hit>,
    /// The search stopped at its limit of hits or of time.
    #[serde(rename = "more")]
    pub has_more: bool,
    /// How many files and folders could not be read.
    pub unreadable: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Hit {
    pub path: PathBuf,
    /// `Some` if the search is for lines.
    pub line: Option<HitLine>,
}

/// A line that a [`Search`] has found.
#[derive(Debug, Serialize, Deserialize)]
pub struct HitLine {
    /// From 1.
    pub number: u64,
    /// Of a very long line, only the part around the match.
    pub text: String,
    /// Where in `text` the first match begins. A line of context has none.
    pub match_start: Option<usize>,
}

/// A request for many small files at once, such as skills.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Gather {
    /// Folders to look through, or files.
    #[serde(rename = "places")]
    pub start_paths: Vec<PathBuf>,
    pub wanted: FileFilter,
    /// The most bytes that are read of each file.
    #[serde(rename = "most_bytes")]
    pub max_file_bytes: usize,
    /// Only each file's front matter, the header between `---` lines, is wanted.
    pub front_matter: bool,
}

/// Which files a [`Gather`] collects. Names are compared in any case.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileFilter {
    /// The files of this name. A folder that has one is not looked into further.
    Named(String),
    /// The files whose names have any of these endings.
    Ending(Vec<String>),
    /// Every file, except where a link leads out of the start path, which must be resolved.
    All,
}

/// The files that a [`Gather`] has found.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct GatheredFiles {
    pub files: Vec<Gathered>,
    /// There were too many files, so some are missing.
    #[serde(rename = "is_cut")]
    pub is_truncated: bool,
}

/// One file that a [`Gather`] has found.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Gathered {
    /// The index in [`Gather::start_paths`] of the path below which it was found.
    #[serde(rename = "place")]
    pub start_index: usize,
    /// Its path from there.
    pub path: PathBuf,
    /// Its whole path, with links resolved.
    pub resolved_path: PathBuf,
    /// The length of `bytes`. All files' bytes follow the reply's JSON in one run, which is split by these lengths.
    pub(crate) length: usize,
    #[serde(skip)]
    pub bytes: Vec<u8>,
    /// Why `bytes` is not the whole file.
    pub fault: Option<String>,
}

/// What the system prompt says about a working folder and its machine.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FolderFacts {
    /// With symbolic links resolved.
    pub folder: PathBuf,
    /// Such as `linux x86_64`.
    pub system: String,
    /// Such as `/bin/bash`.
    pub shell: String,
    /// The top of the git repository or worktree that holds the folder.
    pub root: Option<PathBuf>,
    /// The branch's name, or `detached at COMMIT`.
    pub branch: Option<String>,
}

/// The paths in a folder that differ from the checked-out commit.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct GitStatus {
    /// The first of them, in git's order.
    pub entries: Vec<GitStatusEntry>,
    /// How many more there are.
    pub left_out: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct GitStatusEntry {
    /// The two letters of `git status --short`.
    pub code: String,
    /// Absolute. That of a folder ends in a slash.
    pub path: String,
}

/// What a session has not been told yet about its commands: what was reverted, destroyed or stopped.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Notes {
    pub reverted: Vec<Reverted>,
    /// What they have destroyed, and no rewind can bring back.
    pub losses: Vec<UnrestorablePath>,
    /// What the sandbox has stopped or kept private, a sentence for each.
    pub stopped: Vec<String>,
}

/// A file that a command had changed, and that was put back since git or Drover would have run what it says.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Reverted {
    pub path: String,
    /// Where the changed version is.
    pub kept: Option<String>,
    #[serde(rename = "fate")]
    pub guard_outcome: GuardOutcome,
}

/// What the guard has done about a changed file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GuardOutcome {
    PutBack,
    /// It stays, since a command that a person had approved was running too.
    Accepted,
    /// It could not be put back, for this reason.
    Failed(String),
}

/// A request to probe a workspace, for what the policy must know of the disk.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ProbeRequest {
    pub session: String,
    /// The working folder first.
    pub workspace: Vec<PathBuf>,
    /// The session's home folder, if it has another than the executor.
    pub user_home: Option<PathBuf>,
    /// Paths to resolve. They may be relative, or begin with `~`.
    pub paths: Vec<String>,
    /// Globs to expand. They are absolute, or begin with `**`.
    pub globs: Vec<String>,
    /// Folders whose projects are wanted. A project is the top of the main checkout. They may begin with `~`.
    pub projects: Vec<String>,
    /// The session's `PATH`, if it has another than the executor.
    pub search_path: Option<String>,
    /// The files of git's settings that the session's variables name.
    pub git_settings: Vec<PathBuf>,
    /// Command lines that Drover runs at the top of the checkout with no sandbox. Their scripts are to be guarded.
    pub command_lines: Vec<String>,
    /// The sandbox mechanisms that the settings allow.
    pub choice: SandboxChoice,
}

/// The answer to a [`ProbeRequest`]. Links are resolved.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WorkspaceLayout {
    /// The mechanism that works, or why there is none.
    pub sandbox: Result<Mechanism, String>,
    /// In that sandbox, a folder can get no new file if a path below it is hidden or denied.
    pub closes_folders: bool,
    /// Drover's home on that machine.
    pub home: PathBuf,
    pub user_home: PathBuf,
    pub temp: PathBuf,
    /// The caches of sandboxed commands, and the private home of the session's agent.
    pub cache: PathBuf,
    pub agent_home: PathBuf,
    /// Where the files lie that commands have written in the user's home. `Some` only with Drover's own
    /// namespaces, which also give them their own `/tmp`.
    pub private_home: Option<PathBuf>,
    /// What the user has made private in the home's dot-folders.
    pub private_files: Vec<PathBuf>,
    /// What each of the probe's paths and globs leads to.
    #[serde(rename = "real")]
    pub resolved_paths: BTreeMap<String, Vec<PathBuf>>,
    /// The globs match too much, so `resolved_paths` lacks some of it.
    pub has_too_many_matches: bool,
    /// The project of each folder that the probe has asked about.
    pub projects: BTreeMap<String, PathBuf>,
    /// The workspace's git folders, and the `.git` files that point at them.
    pub git: Vec<PathBuf>,
    pub git_files: Vec<PathBuf>,
    /// The files and folders that decide what git or Drover will run, such as hooks and the scripts that those name.
    pub guarded: Vec<PathBuf>,
    /// The top of the checkout, or else the working folder.
    pub root: PathBuf,
    /// The same, but for a worktree the top of its main checkout.
    pub project: PathBuf,
    /// The checkout whose own settings count. That is `root`, but for one of Drover's worktrees the user's checkout
    /// that it was made from.
    pub origin: PathBuf,
}
