//! Worktrees: a checkout for one session, with a git folder of its own.
//!
//! A worktree that git links shares the user's refs, stash and objects, so an agent in it could destroy them. This one
//! borrows the objects, has copies of the refs, and may write none of the user's. All of it blocks.
//!
//! A [`wire::Worktree`] is the server's request: the session, the user's folder that the worktree is for, and the
//! variables and the sandbox for git. The `home` is Drover's. [`Refs`] has each ref's object id, by the ref's name.

mod base;
mod commit;
mod committer;
mod create;
mod facts;
mod include;
mod inspect;
mod merge;
mod merge_trees;
mod packs;
mod project;
mod remove;
mod repository;
mod revert;
mod setup;
mod snapshot;
mod submodules;
mod surprises;
mod sync;
pub(crate) mod transfers;
mod update;
mod warnings;

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use self::repository::Git;
pub(crate) use self::{
    project::{git_folders, origin_of, project_of},
    sync::needing_sync,
};
use crate::{
    executor_folder::safe_file_name,
    files::{self, failed_to},
    git::refs::{self, Refs},
    sandbox::Sandboxes,
    wire,
};

/// The folder in Drover's home that holds the worktrees.
const WORKTREES_FOLDER: &str = "worktrees";
/// The folder in a repository's git folder that holds the worktrees' own git folders. It is also the first part of
/// their branches' names.
const PRIVATE_GIT_FOLDERS: &str = "drover";
/// The endings of what lies beside a worktree: its record, the list of the ignored files that were copied into it, and
/// the files that were kept when it was removed.
const RECORD_EXTENSION: &str = "json";
const INCLUDED_EXTENSION: &str = "included";
const KEPT_EXTENSION: &str = "kept";
/// How many commits each list in a record holds.
const MAX_REMEMBERED: usize = 16;

/// What Drover knows of a worktree. It lies in the home, where no agent can write.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct WorktreeRecord {
    /// The executor that has made it.
    executor: String,
    session: String,
    /// The user's folder that it was made for.
    origin: PathBuf,
    /// The top of the user's main checkout.
    pub project: PathBuf,
    /// The git folder of the origin's checkout.
    source: PathBuf,
    /// The git folder that holds the user's refs and objects.
    common: PathBuf,
    /// The worktree's own git folder.
    pub git_folder: PathBuf,
    /// The branch that it came from.
    base: Option<String>,
    /// The commit that it came from.
    start: Option<String>,
    /// It is false until all has been made.
    is_ready: bool,
    /// The user's refs as they were last copied.
    copied_refs: Refs,
    /// A hash of the metadata of their files then, which tells whether any has moved since.
    refs_stamp: u64,
    /// The commit of the worktree's branch, as it was last seen in the worktree.
    seen_tip: Option<String>,
    /// The commit to which Drover has last set that branch in the user's repository.
    published_tip: Option<String>,
    /// The name of its branch after `drover/`, if that is not the session's id.
    name: Option<String>,
    /// The remote-tracking branch that it came from, if it came from one. `base` is then the local one of that name.
    tracking: Option<String>,
    /// What it lacked when it was made.
    #[serde(default)]
    notes: Vec<String>,
    /// The commit that Drover has checked out in each submodule, by the submodule's path.
    #[serde(default)]
    submodules: BTreeMap<PathBuf, String>,
    /// The latest commits that have come from a forge.
    #[serde(default)]
    fetched: Vec<String>,
    /// The latest commits at which the base branch has stood on a forge.
    #[serde(default)]
    forge_bases: Vec<String>,
    /// The latest merge commits by which Drover has brought it up to date.
    #[serde(default)]
    updates: Vec<String>,
    /// The commit that Drover has last made or accepted. It has looked for surprises and conflicts up to there.
    accepted_tip: Option<String>,
    /// The latest commit up to which Drover has signed the work.
    signed_tip: Option<String>,
    /// The latest commit whose surprises a person has accepted.
    forced_tip: Option<String>,
    /// When `setup` last began, and when it then passed.
    setup_began: Option<setup::FileTime>,
    setup_passed: Option<setup::FileTime>,
    /// The merge into the base branch that was last begun.
    merging: Option<MergeAttempt>,
    /// Whether its removal has begun, and all that is to be kept has been.
    #[serde(default)]
    is_being_removed: bool,
}

/// A merge into the base branch. It has happened if that branch leads to `result`.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct MergeAttempt {
    /// The worktree's commit, and the tree of its files.
    head: String,
    tree: String,
    result: String,
}

/// Adds a commit to one of a record's lists, from which the oldest then goes if there are too many.
fn remember(commits: &mut Vec<String>, commit: &str) {
    commits.retain(|known| known != commit);
    commits.push(commit.to_owned());
    if commits.len() > MAX_REMEMBERED {
        commits.remove(0);
    }
}

impl WorktreeRecord {
    /// The record of the worktree that holds a folder.
    pub fn of(home: &Path, folder: &Path) -> Option<Self> {
        let name = folder.strip_prefix(home.join(WORKTREES_FOLDER)).ok()?.iter().next()?;
        serde_json::from_slice(
            &fs::read(home.join(WORKTREES_FOLDER).join(name).with_added_extension(RECORD_EXTENSION)).ok()?,
        )
        .ok()
    }

    pub fn path(&self, home: &Path) -> PathBuf {
        path_of(home, &self.session)
    }

    fn branch(&self) -> String {
        format!("drover/{}", self.name.as_ref().unwrap_or(&self.session))
    }

    fn branch_ref(&self) -> String {
        format!("refs/heads/{}", self.branch())
    }

    /// Whether it was made with `git worktree add`, as earlier releases did.
    fn is_linked(&self) -> bool {
        self.git_folder.starts_with(self.common.join("worktrees"))
    }

    fn save(&self, home: &Path) -> io::Result<()> {
        let file = self.path(home).with_added_extension(RECORD_EXTENSION);
        let write = || {
            fs::create_dir_all(home.join(WORKTREES_FOLDER))?;
            let mut draft = tempfile::NamedTempFile::new_in(home.join(WORKTREES_FOLDER))?;
            io::Write::write_all(&mut draft, &serde_json::to_vec(self)?)?;
            draft.as_file().sync_data()?;
            draft.persist(&file).map(drop).map_err(io::Error::from)
        };
        if self.is_linked() { Ok(()) } else { write().map_err(failed_to("write", &file)) }
    }

    /// The paths in the user's repository that are the worktree's own.
    pub fn own_paths(&self) -> Vec<PathBuf> {
        let branches =
            ["refs/heads", "logs/refs/heads"].map(|folder| self.common.join(folder).join(PRIVATE_GIT_FOLDERS));
        [self.common.join(PRIVATE_GIT_FOLDERS)].into_iter().chain(branches).collect()
    }
}

/// How a request locks its repository. Those that only read share the lock.
#[derive(Clone, Copy)]
pub(crate) enum Lock {
    Shared,
    Exclusive,
}

/// One worktree, for as long as one request takes.
pub(crate) struct Worktree {
    home: PathBuf,
    pub path: PathBuf,
    pub record: WorktreeRecord,
    /// Runs git with the user's settings.
    git: Git,
    /// The sandbox for git while it reads the agent's files, since a filter may run code from them.
    confinement: Option<wire::Confinement>,
    sandboxes: Arc<Sandboxes>,
    _lock: Option<File>,
}

impl Worktree {
    /// Locks the repository, and reads the worktree's record. `executor` is the name of the one that asks. A worktree
    /// that is not there gets the record that it would be made with.
    pub fn open(
        home: &Path,
        executor: &str,
        sandboxes: Arc<Sandboxes>,
        asked: &wire::Worktree,
        lock: Lock,
    ) -> io::Result<Self> {
        let path = path_of(home, &asked.session);
        let load_record = || WorktreeRecord::of(home, &path).map_or_else(|| new_record(home, executor, asked), Ok);
        // The folder itself is locked, so that nothing is left behind. A file system with no locks goes without.
        let take_lock = |folder: File| match lock {
            Lock::Shared => folder.lock_shared().map(|()| folder),
            Lock::Exclusive => folder.lock().map(|()| folder),
        };
        let lock = File::open(load_record()?.common).and_then(take_lock).ok();
        Ok(Self {
            home: home.to_owned(),
            record: load_record()?,
            git: Git::of_user(asked),
            confinement: asked.confinement.clone(),
            path,
            sandboxes,
            _lock: lock,
        })
    }

    /// Git in the user's repository, with no checkout.
    fn user_git(&self) -> Git {
        self.git.in_git_folder(&self.record.source)
    }

    /// Git in the worktree's own git folder, whose settings an agent may have written. So it may fetch nothing.
    fn own_git(&self) -> Git {
        self.git.in_git_folder(&self.record.git_folder).offline()
    }

    /// The origin's path below the top of its checkout. The session works in the same folder of the worktree.
    fn subfolder(&self) -> &Path {
        self.record.origin.strip_prefix(self.origin_top()).unwrap_or(Path::new(""))
    }

    /// The top of the checkout that the worktree was made from.
    fn origin_top(&self) -> &Path {
        files::checkout_root(&self.record.origin).unwrap_or(&self.record.origin)
    }

    fn kept_folder(&self) -> PathBuf {
        self.path.with_added_extension(KEPT_EXTENSION)
    }
}

fn new_record(home: &Path, executor: &str, asked: &wire::Worktree) -> io::Result<WorktreeRecord> {
    let no_repository = || io::Error::other(format!("{} is not in a git repository", asked.origin.display()));
    let top = files::checkout_root(&asked.origin).ok_or_else(no_repository)?;
    let source = files::resolve_with_links(&files::git_folder(top)).0;
    let common = refs::common_folder(&source);
    // If a checkout with no record is at the worktree's path, an earlier release made it with `git worktree add`. This
    // is its git folder.
    let linked = git_folders(home, &path_of(home, &asked.session)).into_iter().next();
    let private = common.join(PRIVATE_GIT_FOLDERS).join(safe_file_name(&asked.session));
    Ok(WorktreeRecord {
        executor: executor.to_owned(),
        session: asked.session.clone(),
        origin: asked.origin.clone(),
        project: project_of(home, top),
        is_ready: linked.is_some(),
        git_folder: linked.unwrap_or(private),
        source,
        common,
        ..WorktreeRecord::default()
    })
}

/// The first few of some names for a message, and how many more there are.
fn name_some(names: &[impl AsRef<str>]) -> String {
    const MAX_NAMED: usize = 5;
    const MAX_CHARS: usize = 200;
    let shorten = |name: &str| name.chars().filter(|letter| !letter.is_control()).take(MAX_CHARS).collect::<String>();
    let named: Vec<_> = names.iter().take(MAX_NAMED).map(|name| shorten(name.as_ref())).collect();
    match names.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

fn path_of(home: &Path, session: &str) -> PathBuf {
    home.join(WORKTREES_FOLDER).join(safe_file_name(session))
}

/// Whether it is the git folder of one of Drover's worktrees.
pub(crate) fn is_private_git_folder(folder: &Path) -> bool {
    folder.parent().is_some_and(|parent| parent.ends_with(PRIVATE_GIT_FOLDERS))
        && folder.join("objects/info/alternates").is_file()
}

/// The sessions and origins of an executor's worktrees that have not changed for `age`.
pub(crate) fn list(home: &Path, executor: &str, age: Duration) -> Vec<(String, PathBuf)> {
    let records = old_paths_with_extension(home, RECORD_EXTENSION, age)
        .filter_map(|file| WorktreeRecord::of(home, &file.with_extension("")));
    records.filter(|record| record.executor == executor).map(|record| (record.session, record.origin)).collect()
}

/// Removes the files that were kept from worktrees longer ago than `age`.
pub(crate) fn tidy(home: &Path, age: Duration) {
    old_paths_with_extension(home, KEPT_EXTENSION, age).for_each(|folder| files::remove_tree(&folder));
    transfers::tidy(home);
}

fn old_paths_with_extension(home: &Path, ending: &'static str, age: Duration) -> impl Iterator<Item = PathBuf> + use<> {
    let is_old = move |path: &Path| {
        path.symlink_metadata()
            .and_then(|found| found.modified())
            .is_ok_and(|at| at.elapsed().unwrap_or_default() >= age)
    };
    let all = fs::read_dir(home.join(WORKTREES_FOLDER)).into_iter().flatten().flatten().map(|entry| entry.path());
    all.filter(move |path| path.extension().is_some_and(|own| own == ending) && is_old(path))
}

/// A file's text, without a byte order mark, and with plain line ends.
fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n")
}
