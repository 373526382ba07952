//! A worktree's files as a tree of git's, read without changing the worktree or the user's repository.
//!
//! Its record has three git folders: `source` is that of the user's checkout, `common` holds the user's refs and
//! objects, and `git_folder` is the worktree's own. It `is_linked` if an earlier release made it with
//! `git worktree add`. `user_git` runs git in the user's repository.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use tempfile::TempDir;

use super::{
    WORKTREES_FOLDER, Worktree,
    repository::{Git, is_object_id},
    sync::alternates,
};
use crate::{
    files::{self, NoFollowPath, failed_to},
    git::{
        self,
        refs::{self, Refs},
    },
    wire::Access,
};

/// A new file that is larger than this is not read unless a merge is forced. GitHub refuses one too.
pub(super) const MAX_FILE_BYTES: u64 = 100 << 20;
/// The mode that git gives a submodule.
pub(super) const SUBMODULE_MODE: &str = "160000";

/// The worktree's files as a tree of git's.
pub(super) struct WorktreeSnapshot {
    /// Git with the user's settings, which writes its index and its objects to `scratch`.
    pub git: Git,
    /// The same in the sandbox, for all that may run a filter or a merge driver among the agent's files.
    pub confined_git: Git,
    pub scratch: TempDir,
    /// The id of the commit that the worktree is on.
    pub head: String,
    /// The id of the tree.
    pub tree: String,
    /// The refs in the worktree's own git folder.
    pub refs: Refs,
    /// The paths that have conflicts in the worktree's index, each with how many sides of the merge have that file.
    pub unmerged: BTreeMap<PathBuf, usize>,
    /// The commits that a merge under way is bringing in.
    pub merge_heads: Vec<String>,
    /// The files that `.worktreeinclude` has had copied and that git does not ignore here. The tree leaves them out.
    pub included: Vec<PathBuf>,
    /// The new files that the tree leaves out, since they are too large.
    pub huge: Vec<PathBuf>,
    /// The nested repositories whose work is nowhere else. No tree can hold that.
    pub repositories: Vec<PathBuf>,
}

impl WorktreeSnapshot {
    /// Whether the commit that the worktree is on has exactly its files, with no merge under way.
    pub fn is_committed(&self) -> io::Result<bool> {
        Ok(self.merge_heads.is_empty() && self.unmerged.is_empty() && self.git.tree_of(&self.head)? == self.tree)
    }
}

impl Worktree {
    /// Writes the worktree's files as a tree, in a temporary folder. Only with `takes_huge` does that have the very
    /// large ones.
    pub(super) fn snapshot(&self, takes_huge: bool) -> io::Result<WorktreeSnapshot> {
        let record = &self.record;
        let own = self.own_git();
        let has_own = self.path.exists() && record.git_folder.exists();
        let head =
            if has_own { own.resolve_commit("HEAD") } else { self.user_git().resolve_commit(&record.branch_ref()) };
        let head =
            head.ok_or_else(|| io::Error::other(format!("the worktree {} has lost its commits", self.path.display())))?;
        let scratch = self.scratch_folder()?;
        fs::create_dir(scratch.path().join("objects"))?;
        let git = self
            .user_git()
            .with_variable("GIT_OBJECT_DIRECTORY", scratch.path().join("objects"))
            .with_variable(
                "GIT_ALTERNATE_OBJECT_DIRECTORIES",
                alternates(
                    [&record.common, &record.git_folder]
                        .map(|it| it.join("objects"))
                        .into_iter()
                        .filter(|it| it.exists()),
                ),
            )
            .with_variable("GIT_INDEX_FILE", scratch.path().join("index"))
            .with_setting("index.sparse=false");
        let refs = if has_own && !record.is_linked() { own.refs()? } else { Refs::new() };
        let tree = git.tree_of(&head)?;
        // A crash may have come between a merge's commit and the removal of this file.
        let merge_heads = refs::text(&record.git_folder.join("MERGE_HEAD")).unwrap_or_default();
        let merge_heads = merge_heads.lines().filter(|id| is_object_id(id) && !git.is_ancestor(id, &head));
        let merge_heads = merge_heads.map(str::to_owned).collect();
        let confined_git = self.confine(&git, scratch.path(), &[])?;
        let mut snapshot = WorktreeSnapshot {
            git,
            confined_git,
            scratch,
            head,
            tree,
            refs,
            unmerged: BTreeMap::new(),
            merge_heads,
            included: Vec::new(),
            huge: Vec::new(),
            repositories: Vec::new(),
        };
        if self.path.exists() {
            self.add_files(&mut snapshot, takes_huge).map_err(failed_to("read", &self.path))?;
        }
        Ok(snapshot)
    }

    /// The worktree's paths that git ignores. A folder stands for all that it holds.
    pub(super) fn ignored_paths(&self, snapshot: &WorktreeSnapshot) -> io::Result<Vec<PathBuf>> {
        if !self.path.exists() {
            return Ok(Vec::new());
        }
        let words = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"];
        snapshot.git.in_checkout(&self.path).run_for_paths(&words)
    }

    /// A new temporary folder, which no agent can read or write.
    pub(super) fn scratch_folder(&self) -> io::Result<TempDir> {
        tempfile::tempdir_in(self.home.join(WORKTREES_FOLDER))
    }

    /// The same git in a sandbox that can write only to `scratch` and to Git LFS's store, if the request asks for one.
    /// It has the access in `more` as well.
    pub(super) fn confine(&self, git: &Git, scratch: &Path, more: &[(PathBuf, Access)]) -> io::Result<Git> {
        let Some(confinement) = &self.confinement else { return Ok(git.clone()) };
        let record = &self.record;
        let readable = [&self.path, &record.common, &record.source].map(|path| (path.clone(), Access::Read));
        // Git LFS's filter stores each file's content there.
        let writable = [scratch.to_owned(), record.common.join("lfs")].map(|path| (path, Access::Write));
        git.with_variable("TMPDIR", scratch).confined(
            &self.sandboxes,
            confinement,
            [&readable[..], &writable, more].concat(),
        )
    }

    /// Stages all files, as `git add --all` does. That command would also run git in each repository below, with that
    /// one's settings.
    fn add_files(&self, snapshot: &mut WorktreeSnapshot, takes_huge: bool) -> io::Result<()> {
        let git = snapshot.confined_git.in_checkout(&self.path);
        if copy_index(&self.record.git_folder, snapshot.scratch.path()).is_err() {
            git.run(&["read-tree", &snapshot.head])?;
        }
        let entries = git.run(&["ls-files", "-z", "--stage"])?;
        let mut paths = BTreeSet::new();
        let mut submodules = Vec::new();
        for ListedEntry { mode, last_field: stage, path, .. } in listed_entries(&entries) {
            if stage != "0" {
                // Stage 1 is the common ancestor's file.
                *snapshot.unmerged.entry(path.clone()).or_default() += usize::from(stage != "1");
            }
            if mode == SUBMODULE_MODE {
                submodules.push(path.clone());
            }
            // A merge may have moved a submodule on in the index. One that nobody has touched must not undo that.
            if mode != SUBMODULE_MODE || stage != "0" || !self.is_submodule_untouched(&path) {
                paths.insert(path);
            }
        }
        self.clear_unchanged_flags(&git)?;
        let included = self.included_files();
        let staged_copies = paths.iter().filter(|path| included.contains_key(*path)).cloned().collect();
        for path in unstage_unless_committed(&git, snapshot, staged_copies)? {
            paths.remove(&path);
        }
        for path in git.run_for_paths(&["ls-files", "-z", "--others", "--exclude-standard"])? {
            match self.path.join(&path).symlink_metadata() {
                _ if included.contains_key(&path) => snapshot.included.push(path),
                Ok(found) if found.is_dir() => snapshot.repositories.push(path.iter().collect()),
                Ok(found) if found.len() > MAX_FILE_BYTES && !takes_huge => snapshot.huge.push(path),
                _ => drop(paths.insert(path)),
            }
        }
        git.run_with_input(
            &["update-index", "--add", "--remove", "--replace", "--ignore-skip-worktree-entries", "-z", "--stdin"],
            &path_list(&paths),
        )?;
        // A submodule's status leaves out the edits in its own submodules.
        let is_nested = |path: &&PathBuf| submodules.iter().any(|outer| *path != outer && path.starts_with(outer));
        let nested: Vec<_> = self.record.submodules.keys().filter(is_nested).cloned().collect();
        submodules.extend(nested);
        submodules.retain(|path| has_unpushed_work(&self.path.join(path), self.record.submodules.get(path)));
        snapshot.repositories.extend(submodules);
        snapshot.tree = git.run_for_text(&["write-tree"])?;
        Ok(())
    }

    /// Makes git look at the files that the index tells it to take as unchanged, or their edits would not arrive.
    fn clear_unchanged_flags(&self, git: &Git) -> io::Result<()> {
        let mut assumed = Vec::new();
        let mut skipped = Vec::new();
        for line in git.run(&["ls-files", "-z", "-v"])?.split_inclusive(|byte| *byte == 0) {
            // A tag in lower case stands for assume-unchanged, and `S` for skip-worktree.
            let [tag, b' ', name @ ..] = line else { continue };
            if tag.is_ascii_lowercase() {
                assumed.extend_from_slice(name);
            }
            if tag.eq_ignore_ascii_case(&b'S')
                && git::paths(name).any(|it| self.path.join(it).symlink_metadata().is_ok())
            {
                skipped.extend_from_slice(name);
            }
        }
        for (option, names) in [("--no-assume-unchanged", assumed), ("--no-skip-worktree", skipped)] {
            if !names.is_empty() {
                git.run_with_input(&["update-index", option, "-z", "--stdin"], &names)?;
            }
        }
        Ok(())
    }
}

/// Takes those of `paths` out of the snapshot's index that neither its commit nor a merge under way has, and gives them.
fn unstage_unless_committed(
    git: &Git,
    snapshot: &WorktreeSnapshot,
    mut paths: BTreeSet<PathBuf>,
) -> io::Result<BTreeSet<PathBuf>> {
    if paths.is_empty() {
        return Ok(paths);
    }
    for commit in [&snapshot.head].into_iter().chain(&snapshot.merge_heads) {
        for path in git.run_for_paths(&["ls-tree", "-r", "-z", "--name-only", commit])? {
            paths.remove(&path);
        }
    }
    git.run_with_input(&["update-index", "--force-remove", "-z", "--stdin"], &path_list(&paths))?;
    Ok(paths)
}

/// Paths as git reads them with `-z`.
fn path_list(paths: &BTreeSet<PathBuf>) -> Vec<u8> {
    paths.iter().flat_map(|path| [path.as_os_str().as_bytes(), b"\0"].concat()).collect()
}

/// One line of `git ls-files --stage` or of `git ls-tree`.
pub(super) struct ListedEntry<'a> {
    pub mode: &'a str,
    /// The stage in an index, and the object's id in a tree.
    pub last_field: &'a str,
    pub path: PathBuf,
}

/// Reads such lines, which git has printed with `-z`.
pub(super) fn listed_entries(listed: &[u8]) -> impl Iterator<Item = ListedEntry<'_>> {
    listed.split(|byte| *byte == 0).filter_map(|line| {
        let tab = line.iter().position(|byte| *byte == b'\t')?;
        let mut fields = str::from_utf8(&line[..tab]).ok()?.split(' ');
        let path = git::paths(&line[tab + 1..]).next()?;
        Some(ListedEntry { mode: fields.next()?, last_field: fields.next_back()?, path })
    })
}

/// Copies the file `index` from one folder to another, in one step, and following no link.
pub(super) fn copy_index(from: &Path, to: &Path) -> io::Result<()> {
    let mut index = files::open(&from.join("index"))?;
    let folder = NoFollowPath::folder(to)?;
    let mut copy = tempfile::NamedTempFile::new_in(folder.path())?;
    io::copy(&mut index, &mut copy)?;
    // The copy keeps the index's time. Git reads again each file that is not older than that, since it may have changed
    // unnoticed.
    copy.as_file().set_modified(index.metadata()?.modified()?)?;
    copy.persist(folder.path().join("index"))?;
    Ok(())
}

/// Whether a repository within the worktree has changes or commits that no remote has. True if git cannot tell.
/// `filled_with` is the commit that Drover has checked out there, which the user has.
fn has_unpushed_work(top: &Path, filled_with: Option<&String>) -> bool {
    let run = |settings: &[String], words: &[&str]| {
        let mut git = git::in_repository(&files::git_folder(top));
        git.env("GIT_WORK_TREE", top).env("GIT_OPTIONAL_LOCKS", "0").current_dir(top);
        git::run(git.args(settings.iter().flat_map(|setting| ["-c", setting])).args(words), &[])
    };
    if !top.join(".git").exists() {
        return false;
    }
    // An agent may have written its settings, and a filter is a program.
    let filters = run(&[], &["config", "--name-only", "--get-regexp", r"^filter\."]).unwrap_or_default();
    let filters = String::from_utf8_lossy(&filters).into_owned();
    let no_filters: Vec<_> = filters.lines().map(|name| format!("{name}=")).collect();
    let is_empty = |words: &[&str]| run(&no_filters, words).is_ok_and(|output| output.is_empty());
    let mut unpushed = vec!["rev-list", "-n", "1", "HEAD", "--branches", "--not", "--remotes"];
    unpushed.extend(filled_with.map(String::as_str));
    filters.contains('=') || !is_empty(&["status", "--porcelain", "--ignore-submodules=dirty"]) || !is_empty(&unpushed)
}
