//! Changing one path in a single step, and taking that back.
//!
//! New content goes to a *draft* beside the file, which is then renamed. No file is ever written in place, so a reader
//! never sees half of it, and its other hard links keep what they hold. A *backup* is a second name for the old file.
//!
//! A [`WritePrecondition`] is the hash of a file, or says that it is absent. A [`NoFollowPath`] holds a folder open, so
//! that no symbolic link can redirect the write.

use std::{
    fs::{self, File, Metadata},
    io::{self, Write as _},
    os::unix::fs::{MetadataExt, OpenOptionsExt, fchown},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{MAX_READ, NoFollowPath, read};
use crate::wire::{WritePrecondition, digest};

/// How the name of every draft and backup begins, also that of a rewind. The guard leaves such files alone.
pub const DRAFT_PREFIX: &str = ".drover-";

#[derive(Serialize, Deserialize)]
pub struct WriteStep {
    pub path: PathBuf,
    /// The names of the draft and the backup, in the folder of `path`.
    draft: String,
    backup: String,
    is_new: bool,
    /// What the step leaves at `path`.
    after: WritePrecondition,
    /// The topmost of the folders that have to be made for it.
    new_folder: Option<PathBuf>,
}

impl WriteStep {
    /// `id` is unique among all steps. With no `content`, the step removes the file.
    pub fn new(path: &Path, id: &str, content: Option<&[u8]>) -> Self {
        Self {
            path: path.to_owned(),
            draft: format!("{DRAFT_PREFIX}{id}"),
            backup: format!("{DRAFT_PREFIX}{id}-old"),
            is_new: !path.exists(),
            after: content.map_or(WritePrecondition::Absent, |content| WritePrecondition::Digest(digest(content))),
            new_folder: path.ancestors().skip(1).take_while(|above| !above.exists()).last().map(Path::to_owned),
        }
    }

    /// Makes the draft, with the mode and the owner of the file `like` if that exists.
    pub fn write_draft(&self, content: &[u8], like: &Path) -> io::Result<()> {
        let folder = NoFollowPath::create_folder(parent(&self.path))?;
        create(&folder.path().join(&self.draft), content, fs::symlink_metadata(like).ok().filter(Metadata::is_file))
    }

    /// Makes the draft a hard link to that of another step.
    pub fn link_draft(&self, other: &Self) -> io::Result<()> {
        fs::hard_link(other.folder()?.path().join(&other.draft), self.folder()?.path().join(&self.draft))
    }

    /// Puts the draft in place, or removes the file. With `keeps_backup`, [`Self::take_back`] can undo that.
    pub fn make(&self, keeps_backup: bool) -> io::Result<()> {
        let folder = self.folder()?;
        let file = folder.path().join(name(&self.path));
        let backup = folder.path().join(&self.backup);
        // Some file systems have no hard links.
        if keeps_backup && !self.is_new && fs::hard_link(&file, &backup).is_err() {
            create(&backup, &read(&self.path, 0, MAX_READ)?.bytes, fs::symlink_metadata(&file).ok())?;
        }
        match self.after {
            WritePrecondition::Absent => fs::remove_file(file),
            WritePrecondition::Digest(_) => fs::rename(folder.path().join(&self.draft), file),
        }
    }

    /// Puts the old file back, unless the step was not made or somebody has changed the file since.
    pub fn take_back(&self) -> io::Result<()> {
        let folder = self.folder()?;
        if folder.path().join(&self.draft).exists() || !is_in_state(&self.path, &self.after)? {
            return Ok(());
        }
        let file = folder.path().join(name(&self.path));
        if self.is_new { fs::remove_file(file) } else { fs::rename(folder.path().join(&self.backup), file) }
    }

    /// Makes the step survive a power cut, where the file system can do that.
    pub fn sync(&self) {
        let _ = self.folder().and_then(|folder| File::open(folder.path())?.sync_all());
    }

    pub fn remove_draft_and_backup(&self) {
        if let Ok(folder) = self.folder() {
            let _ = fs::remove_file(folder.path().join(&self.draft));
            let _ = fs::remove_file(folder.path().join(&self.backup));
        }
    }

    /// Removes the folders that were made for the step, if they are empty.
    pub fn remove_new_folders(&self) {
        let Some(topmost) = &self.new_folder else { return };
        for made in self.path.ancestors().skip(1).take_while(|above| above.starts_with(topmost)) {
            let _ = NoFollowPath::folder(parent(made)).and_then(|above| fs::remove_dir(above.path().join(name(made))));
        }
    }

    fn folder(&self) -> io::Result<NoFollowPath> {
        NoFollowPath::folder(parent(&self.path))
    }
}

pub fn is_in_state(path: &Path, state: &WritePrecondition) -> io::Result<bool> {
    match read(path, 0, MAX_READ) {
        Ok(slice) => Ok(!slice.has_more && *state == WritePrecondition::Digest(digest(&slice.bytes))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(*state == WritePrecondition::Absent),
        Err(error) => Err(error),
    }
}

/// Makes a new file, with the mode and the owner in `like`.
fn create(path: &Path, content: &[u8], like: Option<Metadata>) -> io::Result<()> {
    // A new file gets what the umask leaves; a private file's content is never open to others on the way.
    let mode = if like.is_some() { 0o600 } else { 0o666 };
    let mut file = File::options().write(true).create_new(true).mode(mode).open(path)?;
    file.write_all(content)?;
    if let Some(like) = like {
        // Only root may give a file away; others can at most keep its group.
        let _ = fchown(&file, Some(like.uid()), Some(like.gid())).or_else(|_| fchown(&file, None, Some(like.gid())));
        file.set_permissions(like.permissions())?;
    }
    file.sync_all()
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn name(path: &Path) -> &std::ffi::OsStr {
    path.file_name().unwrap_or_default()
}
