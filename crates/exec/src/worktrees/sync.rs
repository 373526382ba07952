//! Keeping a worktree's refs in step with the user's: theirs are copied in, and its own branch is copied out.
//!
//! In its record, `common` is the git folder with the user's refs and objects, and `git_folder` is the worktree's own.
//!
//! `seen_tip` is the latest known commit of the worktree's branch, and `published_tip` is where Drover has last set
//! that branch in the user's repository, in which `user_git` runs. `copied_refs` are the user's refs as last copied in.
//!
//! The record's `origin` is the user's folder that the worktree was made from. `is_ready` is false until the worktree
//! has been made in full.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use sha2::{Digest, Sha256};

use super::{Worktree, WorktreeRecord, repository::Git};
use crate::{
    files::{self, NoFollowPath},
    git::refs::{self, Head},
    wire,
};

const MAX_REF_FOLDERS: usize = 10_000;

/// The worktree that holds a folder, if its refs are out of step. It runs no program, since it is asked around each
/// command.
pub(crate) fn needing_sync(home: &Path, folder: &Path) -> Option<wire::Worktree> {
    let record = WorktreeRecord::of(home, folder).filter(|record| record.is_ready)?;
    let has_moved = refs::value_of(&record.git_folder, &record.branch_ref()) != record.seen_tip;
    let is_stale = has_moved || refs_stamp(&record.common) != record.refs_stamp;
    is_stale.then(|| wire::Worktree {
        session: record.session,
        origin: record.origin,
        env: BTreeMap::new(),
        confinement: None,
        inherits_env: false,
    })
}

impl Worktree {
    pub fn sync(&mut self) -> io::Result<()> {
        if !self.record.is_ready {
            return Ok(());
        }
        let tip = refs::value_of(&self.record.git_folder, &self.record.branch_ref());
        if tip != self.record.seen_tip {
            if let Some(tip) = tip.as_deref().filter(|tip| tip.bytes().all(|byte| byte.is_ascii_hexdigit())) {
                self.user_git_with_worktree_objects()?.send_objects(tip, &self.user_git())?;
                self.publish_branch(tip)?;
            }
            self.record.seen_tip = tip;
        }
        let copied = self.copy_refs();
        self.record.save(&self.home).and(copied)
    }

    /// Git in the user's repository, which also sees the worktree's objects. No git command that writes is run in the
    /// worktree's git folder, since an agent may have changed its settings.
    fn user_git_with_worktree_objects(&self) -> io::Result<Git> {
        self.check_alternates()?;
        let objects = alternates([self.record.git_folder.join("objects")]);
        Ok(self.user_git().with_variable("GIT_ALTERNATE_OBJECT_DIRECTORIES", objects))
    }

    /// Fails if the worktree has been made to borrow objects from another repository than the user's. Those must not be
    /// copied out, since the agent may have no right to read them.
    pub(super) fn check_alternates(&self) -> io::Result<()> {
        let file = self.record.git_folder.join("objects/info/alternates");
        let expected = self.record.common.join("objects");
        if file.symlink_metadata().is_err() || refs::text(&file).is_some_and(|text| Path::new(text.trim()) == expected)
        {
            return Ok(());
        }
        Err(io::Error::other(format!(
            "{} was changed; edit it so that it names only {}",
            file.display(),
            expected.display()
        )))
    }

    /// Sets the worktree's branch in the user's repository, which must have the commit. If the user has checked that
    /// branch out or moved it, it is left alone.
    pub(super) fn publish_branch(&mut self, commit: &str) -> io::Result<()> {
        let source = self.user_git();
        let name = self.record.branch_ref();
        let present = source.resolve_commit(&name);
        let is_ours = present.is_none() || present == self.record.published_tip;
        if present.as_deref() == Some(commit) || (is_ours && self.checkout_on_branch(&name)?.is_none()) {
            source.run(&["update-ref", "-m", "drover", &name, commit, present.as_deref().unwrap_or_default()])?;
            self.record.published_tip = Some(commit.to_owned());
        }
        self.copy_lfs_objects()
    }

    /// Gives the user's repository the worktree's Git LFS objects.
    pub(super) fn copy_lfs_objects(&self) -> io::Result<()> {
        copy_lfs_objects(&self.record.git_folder.join("lfs/objects"), &self.record.common.join("lfs/objects"))
    }

    /// The top of the user's checkout that is on a branch.
    pub(super) fn checkout_on_branch(&self, branch: &str) -> io::Result<Option<PathBuf>> {
        if self.user_git().branch().as_deref() == Some(branch) {
            return Ok(files::checkout_root(&self.record.origin).map(Path::to_owned));
        }
        let listed = self.user_git().run_for_text(&["worktree", "list", "--porcelain"])?;
        let found =
            listed.split("\n\n").find(|one| one.lines().any(|line| line.strip_prefix("branch ") == Some(branch)));
        Ok(found.and_then(|one| one.lines().next()?.strip_prefix("worktree ")).map(PathBuf::from))
    }

    /// Copies the user's refs to the worktree's `packed-refs`. One that the agent has moved has a file of its own,
    /// which counts first.
    pub(super) fn copy_refs(&mut self) -> io::Result<()> {
        let stamp = refs_stamp(&self.record.common);
        let mut theirs = self.user_git().refs()?;
        theirs.retain(|name, _| {
            *name != self.record.branch_ref() && name != "refs/stash" && !name.starts_with("refs/bisect/")
        });
        let checked_out = Head::of(&self.record.git_folder).branch;
        let record = &mut self.record;
        let mut packed = refs::parse(&refs::text(&record.git_folder.join("packed-refs")).unwrap_or_default());
        let mut copied = record.copied_refs.clone();
        let names: BTreeSet<_> = theirs.keys().chain(record.copied_refs.keys()).collect();
        for name in names.into_iter().filter(|name| checked_out.as_ref() != Some(*name)) {
            let copy_into = |refs: &mut refs::Refs| match theirs.get(name) {
                Some(id) => refs.insert(name.clone(), id.clone()),
                None => refs.remove(name),
            };
            // A packed ref that the agent has moved or deleted stays so.
            if packed.get(name) == record.copied_refs.get(name) {
                copy_into(&mut packed);
            }
            copy_into(&mut copied);
        }
        if copied != record.copied_refs {
            let folder = NoFollowPath::folder(&record.git_folder)?;
            let lock = folder.path().join("packed-refs.lock");
            let mut file = File::create_new(&lock)?;
            let written = file.write_all(refs::render(&packed).as_bytes());
            written
                .and_then(|()| fs::rename(&lock, folder.path().join("packed-refs")))
                .inspect_err(|_| drop(fs::remove_file(&lock)))?;
        }
        record.copied_refs = copied;
        record.refs_stamp = stamp;
        Ok(())
    }
}

/// A list of object folders, as git's variable takes it.
pub(super) fn alternates(folders: impl IntoIterator<Item = PathBuf>) -> String {
    let quoted =
        |folder: PathBuf| format!("\"{}\"", folder.to_string_lossy().replace('\\', r"\\").replace('"', "\\\""));
    folders.into_iter().map(quoted).collect::<Vec<_>>().join(":")
}

/// A hash that changes with any ref, since git replaces a ref's file and never writes into it.
fn refs_stamp(git_folder: &Path) -> u64 {
    let mut hasher = Sha256::new();
    let mut paths: Vec<_> = ["packed-refs", "reftable", "refs"].map(|name| git_folder.join(name)).into();
    for _ in 0..MAX_REF_FOLDERS {
        let Some(path) = paths.pop() else { break };
        let Ok(found) = path.symlink_metadata() else { continue };
        hasher.update(found.ino().to_le_bytes());
        hasher.update(found.ctime().to_le_bytes());
        hasher.update(found.ctime_nsec().to_le_bytes());
        for entry in fs::read_dir(&path).into_iter().flatten().flatten() {
            // Two changes may fall in one tick of the clock.
            hasher.update(std::os::unix::fs::DirEntryExt::ino(&entry).to_le_bytes());
            paths.extend(entry.file_type().is_ok_and(|kind| kind.is_dir()).then(|| entry.path()));
        }
    }
    let digest = hasher.finalize();
    u64::from_le_bytes(std::array::from_fn(|index| digest[index]))
}

/// Copies the Git LFS objects that `to` lacks. Each is named by its SHA-256, and lies two folders down.
fn copy_lfs_objects(from: &Path, to: &Path) -> io::Result<()> {
    let below = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    for object in below(from.to_owned()).flat_map(below).flat_map(below) {
        let target = to.join(object.strip_prefix(from).unwrap_or(&object));
        if target.exists() {
            continue;
        }
        let Some((folder, name)) = target.parent().zip(target.file_name()) else {
            continue;
        };
        let folder = NoFollowPath::create_folder(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder.path())?;
        io::copy(&mut files::open(&object)?, &mut draft)?;
        if name == files::digest_of(draft.path())?.as_str() {
            draft.persist(folder.path().join(name))?;
        }
    }
    Ok(())
}
