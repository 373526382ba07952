//! Worktrees: a checkout for one session, with a git folder of its own.
//!
//! A worktree that git links shares the user's refs, stash and objects, so an agent in it could destroy them. This one
//! borrows the objects, has copies of the refs, and may write none of the user's. All of it blocks.

mod create;
mod inspect;
mod merge;
mod project;
mod remove;
mod repository;
mod sync;

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use self::repository::Git;
pub(crate) use self::{
    project::{git_folders, project_of},
    sync::out_of_step,
};
use crate::{
    files::{self, failed},
    git::refs::{self, Refs},
    place::file_name,
    wire,
};

/// The folder of the home that holds them, and that of a repository which holds their git folders.
const FOLDER: &str = "worktrees";
const GIT_FOLDERS: &str = "drover";
/// The endings of what lies beside a worktree: its record, and the files that were kept when it was removed.
const RECORD: &str = "json";
const KEPT: &str = "kept";

/// What Drover knows of a worktree. It lies in the home, where no agent can write.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    /// The executor that has made it.
    executor: String,
    session: String,
    origin: PathBuf,
    /// The top of the user's main checkout.
    pub project: PathBuf,
    /// The git folder of the origin's checkout, and the one that holds its refs and objects.
    source: PathBuf,
    common: PathBuf,
    pub git_folder: PathBuf,
    /// The branch and the commit that it came from.
    base: Option<String>,
    start: Option<String>,
    /// It is false until all has been made.
    is_ready: bool,
    /// The user's refs as they were last copied, and a stamp of their files then.
    copied_refs: Refs,
    refs_stamp: u64,
    /// The worktree's branch as it was last seen there, and as Drover has last set it in the user's repository.
    seen_tip: Option<String>,
    published_tip: Option<String>,
}

impl Record {
    /// That of the worktree which holds a folder.
    pub fn of(home: &Path, folder: &Path) -> Option<Self> {
        let name = folder.strip_prefix(home.join(FOLDER)).ok()?.iter().next()?;
        serde_json::from_slice(&fs::read(home.join(FOLDER).join(name).with_added_extension(RECORD)).ok()?).ok()
    }

    pub fn path(&self, home: &Path) -> PathBuf {
        path_of(home, &self.session)
    }

    fn branch(&self) -> String {
        format!("drover/{}", self.session)
    }

    fn branch_ref(&self) -> String {
        format!("refs/heads/{}", self.branch())
    }

    /// Format 1 has worktrees that git links.
    fn is_linked(&self) -> bool {
        self.git_folder.starts_with(self.common.join("worktrees"))
    }

    fn save(&self, home: &Path) -> io::Result<()> {
        let file = self.path(home).with_added_extension(RECORD);
        let write = || {
            fs::create_dir_all(home.join(FOLDER))?;
            let mut draft = tempfile::NamedTempFile::new_in(home.join(FOLDER))?;
            io::Write::write_all(&mut draft, &serde_json::to_vec(self)?)?;
            draft.as_file().sync_data()?;
            draft.persist(&file).map(drop).map_err(io::Error::from)
        };
        if self.is_linked() { Ok(()) } else { write().map_err(failed("write", &file)) }
    }

    /// The paths in the user's repository that are the worktree's own.
    pub fn own_paths(&self) -> Vec<PathBuf> {
        let branches = ["refs/heads", "logs/refs/heads"].map(|folder| self.common.join(folder).join(GIT_FOLDERS));
        [self.common.join(GIT_FOLDERS)].into_iter().chain(branches).collect()
    }
}

/// One worktree, for as long as one request takes. Others for the same repository wait meanwhile.
pub(crate) struct Worktree {
    home: PathBuf,
    pub path: PathBuf,
    pub record: Record,
    git: Git,
    confinement: Option<wire::Confinement>,
    _lock: Option<File>,
}

impl Worktree {
    /// `executor` is the name of the one that asks. A worktree that is not there gets the record that it would be made with.
    pub fn open(home: &Path, executor: &str, asked: &wire::Worktree) -> io::Result<Self> {
        let path = path_of(home, &asked.session);
        let describe = || Record::of(home, &path).map_or_else(|| describe(home, executor, asked), Ok);
        // The folder itself is locked, so that nothing is left behind. A file system with no locks goes without.
        let lock = File::open(describe()?.common).and_then(|folder| folder.lock().map(|()| folder)).ok();
        Ok(Self {
            home: home.to_owned(),
            record: describe()?,
            git: Git::of_user(asked),
            confinement: asked.confinement.clone(),
            path,
            _lock: lock,
        })
    }

    /// Git in the user's repository, with no checkout.
    fn source(&self) -> Git {
        self.git.in_folder(&self.record.source)
    }

    fn kept_folder(&self) -> PathBuf {
        self.path.with_added_extension(KEPT)
    }
}

fn describe(home: &Path, executor: &str, asked: &wire::Worktree) -> io::Result<Record> {
    let no_repository = || io::Error::other(format!("{} is not in a git repository", asked.origin.display()));
    let top = files::repository(&asked.origin).ok_or_else(no_repository)?;
    let source = files::real_with_links(&files::git_folder(top)).0;
    let common = refs::common_folder(&source);
    let linked = git_folders(home, &path_of(home, &asked.session)).into_iter().next();
    let private = common.join(GIT_FOLDERS).join(file_name(&asked.session));
    Ok(Record {
        executor: executor.to_owned(),
        session: asked.session.clone(),
        origin: asked.origin.clone(),
        project: project_of(home, top),
        is_ready: linked.is_some(),
        git_folder: linked.unwrap_or(private),
        source,
        common,
        base: None,
        start: None,
        copied_refs: Refs::new(),
        refs_stamp: 0,
        seen_tip: None,
        published_tip: None,
    })
}

fn path_of(home: &Path, session: &str) -> PathBuf {
    home.join(FOLDER).join(file_name(session))
}

pub(crate) fn is_private_git_folder(folder: &Path) -> bool {
    folder.parent().is_some_and(|parent| parent.ends_with(GIT_FOLDERS))
        && folder.join("objects/info/alternates").is_file()
}

/// The sessions and origins of an executor's worktrees that have not changed for `age`.
pub(crate) fn list(home: &Path, executor: &str, age: Duration) -> Vec<(String, PathBuf)> {
    let records = beside(home, RECORD, age).filter_map(|file| Record::of(home, &file.with_extension("")));
    records.filter(|record| record.executor == executor).map(|record| (record.session, record.origin)).collect()
}

/// Removes the files that were kept from worktrees longer ago than `age`.
pub(crate) fn tidy(home: &Path, age: Duration) {
    beside(home, KEPT, age).for_each(|folder| files::remove_tree(&folder));
}

fn beside(home: &Path, ending: &'static str, age: Duration) -> impl Iterator<Item = PathBuf> + use<> {
    let is_old = move |path: &Path| {
        path.symlink_metadata()
            .and_then(|found| found.modified())
            .is_ok_and(|at| at.elapsed().unwrap_or_default() >= age)
    };
    let all = fs::read_dir(home.join(FOLDER)).into_iter().flatten().flatten().map(|entry| entry.path());
    all.filter(move |path| path.extension().is_some_and(|own| own == ending) && is_old(path))
}
