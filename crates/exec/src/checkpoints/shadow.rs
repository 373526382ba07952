//! One folder's shadow store, held by one operation at a time.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs::{self, File},
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use super::Note;
use crate::{
    files::failed,
    git,
    wire::{Difference, digest},
};

const SETTINGS: &str = "[core]\nrepositoryformatversion = 0\ncompression = 1\nfsync = committed\nfsyncMethod = batch\n\
    hooksPath = /dev/null\nquotePath = false\n[user]\nname = Drover\nemail = drover@localhost\n";
/// It comes before the folder's own `.gitattributes`, so that bytes are saved and restored as they are.
const ATTRIBUTES: &str = "* -text -filter -ident -working-tree-encoding\n";

pub struct Shadow {
    pub path: PathBuf,
    pub folder: PathBuf,
    _lock: File,
}

impl Shadow {
    pub fn open(stores: &Path, folder: &Path) -> io::Result<Self> {
        Self::at(stores.join(&digest(folder.as_os_str().as_bytes())[..32]), folder)
    }

    pub fn at(path: PathBuf, folder: &Path) -> io::Result<Self> {
        let prepare = || {
            fs::create_dir_all(path.parent().unwrap_or(&path))?;
            let lock = File::create(path.with_extension("lock"))?;
            lock.lock()?;
            if !path.join("HEAD").exists() {
                ["objects", "refs/kept", "info"].iter().try_for_each(|name| fs::create_dir_all(path.join(name)))?;
                let files = [("config", SETTINGS), ("info/attributes", ATTRIBUTES), ("HEAD", "ref: refs/heads/none\n")];
                files.iter().try_for_each(|(name, text)| fs::write(path.join(name), text))?;
            }
            // With the lock held, this can only be what a crash has left.
            let _ = fs::remove_file(path.join("index.lock"));
            Ok(lock)
        };
        Ok(Self { _lock: prepare().map_err(failed("use", &path))?, path, folder: folder.to_owned() })
    }

    pub fn git(&self, arguments: &[&str], input: &[u8]) -> io::Result<Vec<u8>> {
        self.git_with(&[], arguments, input)
    }

    pub fn git_with(&self, variables: &[(&str, &Path)], arguments: &[&str], input: &[u8]) -> io::Result<Vec<u8>> {
        let mut git = git::command();
        git.args(arguments).current_dir(&self.folder);
        git.env("GIT_DIR", &self.path).env("GIT_WORK_TREE", &self.folder).envs(variables.iter().copied());
        git::run(&mut git, input)
    }

    pub fn line(&self, arguments: &[&str], input: &[u8]) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.git(arguments, input)?).trim().to_owned())
    }

    pub fn paths(&self, arguments: &[&str]) -> io::Result<Vec<PathBuf>> {
        let listed = self.git(arguments, &[])?;
        Ok(listed
            .split(|byte| *byte == 0)
            .filter(|path| !path.is_empty())
            .map(|path| OsStr::from_bytes(path).into())
            .collect())
    }

    pub fn feed<'a>(&self, arguments: &[&str], paths: impl IntoIterator<Item = &'a PathBuf>) -> io::Result<()> {
        let input: Vec<_> =
            paths.into_iter().flat_map(|path| path.as_os_str().as_bytes().iter().copied().chain([0])).collect();
        if input.is_empty() { Ok(()) } else { self.git(arguments, &input).map(drop) }
    }

    pub fn changes(&self, from: &str, to: &str) -> io::Result<Vec<(PathBuf, Difference)>> {
        let listed = self.paths(&["diff-tree", "-r", "-z", "--no-renames", "--name-status", from, to])?;
        let difference = |letter: &Path| match letter.as_os_str().as_bytes() {
            b"A" => Difference::Added,
            b"D" => Difference::Deleted,
            _ => Difference::Modified,
        };
        Ok(listed.as_chunks().0.iter().map(|[letter, path]| (path.clone(), difference(letter))).collect())
    }

    /// Fills the index as `to` has it, but for these paths, which are as `from` has them.
    pub fn blend(&self, from: &str, to: &str, spared: &BTreeSet<PathBuf>) -> io::Result<()> {
        let (listed, mut entries) = (self.paths(&["diff-tree", "-r", "-z", "--no-renames", from, to])?, Vec::new());
        for [facts, path] in listed.as_chunks().0.iter().filter(|[_, path]| !spared.contains(path)) {
            if let [_, mode, _, id, _] = facts.to_string_lossy().split(' ').collect::<Vec<_>>()[..] {
                entries.extend([format!("{mode} {id}\t").as_bytes(), path.as_os_str().as_bytes(), &[0]].concat());
            }
        }
        self.git(&["read-tree", from], &[])?;
        self.git(&["update-index", "-z", "--index-info"], &entries).map(drop)
    }

    /// Fails, in words for a person, if there is no such checkpoint.
    pub fn note(&self, id: &str) -> io::Result<Note> {
        self.renew(id)
            .map_err(|_| io::Error::other("its checkpoint is no longer kept; see retention.checkpoint_days"))?;
        let commit = self.line(&["cat-file", "commit", id], &[])?;
        Ok(serde_json::from_str(commit.split_once("\n\n").map_or("", |(_, message)| message))?)
    }

    /// A checkpoint's age is that of its reference, and counts from its last use.
    pub fn renew(&self, id: &str) -> io::Result<()> {
        if id.is_empty() || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        File::open(self.path.join("refs/kept").join(id))?.set_modified(SystemTime::now())
    }

    /// The references, the least recently used first.
    pub fn kept(&self) -> io::Result<Vec<(SystemTime, PathBuf)>> {
        let entries = fs::read_dir(self.path.join("refs/kept")).into_iter().flatten().flatten();
        let mut kept =
            entries.map(|entry| Ok((entry.metadata()?.modified()?, entry.path()))).collect::<io::Result<Vec<_>>>()?;
        kept.sort();
        Ok(kept)
    }

    pub fn size(&self) -> u64 {
        let packs = fs::read_dir(self.path.join("objects/pack")).into_iter().flatten().flatten();
        packs.filter_map(|pack| Some(pack.metadata().ok()?.len())).sum()
    }
}
