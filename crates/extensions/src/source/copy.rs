//! Copying a tree of files within limits, and moving it into place.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use drover_exec::digest;

const MAX_FILES: usize = 20_000;
pub(super) const MAX_BYTES: u64 = 256 << 20;
const MAX_DEPTH: usize = 32;

/// Copies the folder `from`, which must lie within `top`. Returns a hash of all its files.
pub(super) fn copy_tree(top: &Path, from: &Path, to: &Path) -> io::Result<String> {
    let mut copier = Copier { top: top.canonicalize()?, listing: Vec::new(), bytes: 0 };
    copier.copy(from, to, Path::new(""))?;
    if !to.is_dir() {
        return Err(io::Error::other("it is not a folder"));
    }
    Ok(digest(serde_json::to_string(&copier.listing)?.as_bytes()))
}

/// Fails if there is no room for `path` after so many files. `bytes` includes its own.
pub(super) fn check_limits(files: usize, bytes: u64, path: &Path) -> io::Result<()> {
    if files >= MAX_FILES || bytes > MAX_BYTES || path.iter().count() > MAX_DEPTH {
        let limits = format!("the limits are {MAX_FILES} files, {} MiB and {MAX_DEPTH} levels", MAX_BYTES >> 20);
        return Err(io::Error::other(format!("./{}: {limits}", path.display())));
    }
    Ok(())
}

/// Copies a tree within limits, and lists its files for the hash.
struct Copier {
    /// The top of the source.
    top: PathBuf,
    /// Each file's path, whether it may be run, and its digest.
    listing: Vec<(String, bool, String)>,
    bytes: u64,
}

impl Copier {
    /// Copies a file or a folder, whose path within the source is `path`. A link becomes a copy, and may not lead out
    /// of the source.
    fn copy(&mut self, from: &Path, to: &Path, path: &Path) -> io::Result<()> {
        let refuse = |why: &dyn std::fmt::Display| io::Error::other(format!("./{}: {why}", path.display()));
        let real = from.canonicalize().map_err(|error| refuse(&error))?;
        let found = real.metadata()?;
        self.bytes += found.len();
        if !real.starts_with(&self.top) {
            return Err(refuse(&"it leads outside the source"));
        }
        check_limits(self.listing.len(), self.bytes, path)?;
        if found.is_dir() {
            fs::create_dir_all(to)?;
            let mut names = fs::read_dir(&real)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
            names.sort();
            for name in names.iter().filter(|name| *name != ".git") {
                self.copy(&real.join(name), &to.join(name), &path.join(name))?;
            }
        } else if found.is_file() && path != "" {
            let bytes = fs::read(&real).map_err(|error| refuse(&error))?;
            let may_run = found.permissions().mode() & 0o100 != 0;
            fs::write(to, &bytes)?;
            fs::set_permissions(to, fs::Permissions::from_mode(if may_run { 0o755 } else { 0o644 }))?;
            self.listing.push((path.display().to_string(), may_run, digest(&bytes)));
        }
        Ok(())
    }
}

/// Syncs a folder to disk, and moves it in one step.
pub(crate) fn move_durably(from: &Path, to: &Path) -> io::Result<()> {
    fn sync(path: &Path) -> io::Result<()> {
        fs::read_dir(path).into_iter().flatten().try_for_each(|entry| sync(&entry?.path()))?;
        File::open(path)?.sync_all()
    }
    let parent = to.parent().unwrap_or(to);
    fs::create_dir_all(parent)?;
    sync(from)?;
    fs::rename(from, to)?;
    File::open(parent)?.sync_all()
}
