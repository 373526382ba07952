//! Removing a worktree, its git folder and its branch.

use std::{fs, io};

use super::{GIT_FOLDERS, RECORD, Worktree};
use crate::files::{Pinned, failed, remove_tree};

impl Worktree {
    /// Doing it again changes nothing.
    pub fn remove(&mut self, keeps_output: bool) -> io::Result<()> {
        if keeps_output && self.path.exists() {
            self.keep_output().map_err(failed("keep the ignored files of", &self.path))?;
        }
        remove_tree(&self.path);
        if self.path.exists() {
            return Err(io::Error::other(format!("cannot remove all of {}", self.path.display())));
        }
        if let Some((above, name)) = self.record.git_folder.parent().zip(self.record.git_folder.file_name())
            && let Ok(above) = Pinned::folder(above)
        {
            remove_tree(&above.path().join(name));
        }
        let _ = fs::remove_dir(self.record.common.join(GIT_FOLDERS));
        let name = self.record.branch_ref();
        if let Some(tip) = self.source().commit(&name) {
            // The user may have checked it out, and gone on with it.
            let is_ours = self.record.is_linked()
                || [&self.record.published_tip, &self.record.start].contains(&&Some(tip.clone()));
            if is_ours && self.checkout_of(&name)?.is_none() {
                self.source().bytes(&["update-ref", "-d", &name, &tip])?;
            }
        }
        let _ = fs::remove_file(self.path.with_added_extension(RECORD));
        Ok(())
    }

    fn keep_output(&self) -> io::Result<()> {
        for path in self.output(&self.snapshot(false)?)? {
            let (from, to) = (self.path.join(&path), self.kept_folder().join(&path));
            let Some(((from, to), name)) = from.parent().zip(to.parent()).zip(path.file_name()) else { continue };
            fs::rename(Pinned::folder(from)?.path().join(name), Pinned::create_folder(to)?.path().join(name))?;
        }
        Ok(())
    }
}
