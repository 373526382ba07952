//! The folder that holds everything of one installation.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::{Error, new_token, text};

/// The path of that folder, from which the paths of its files follow.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Home(PathBuf);

impl Home {
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// Makes the folder if need be, and closes it to other users.
    pub fn create(&self) -> Result<(), Error> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0).map_err(Error::io("create", &self.0))?;
        make_private(&self.0)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn config_file(&self) -> PathBuf {
        self.0.join("config.toml")
    }

    pub fn database(&self) -> PathBuf {
        self.0.join("drover.db")
    }

    pub fn token_file(&self) -> PathBuf {
        self.0.join("token")
    }

    pub fn secret_key_file(&self) -> PathBuf {
        self.0.join("secret.key")
    }

    pub fn server_lock(&self) -> PathBuf {
        self.0.join("server.lock")
    }

    pub fn server_file(&self) -> PathBuf {
        self.0.join("server.json")
    }

    /// The model table that `drover models update` has downloaded.
    pub fn model_table_file(&self) -> PathBuf {
        self.0.join("models.tsv")
    }

    pub fn save_model_table(&self, text: &str) -> Result<(), Error> {
        let path = self.model_table_file();
        replace_atomically(&path, text.as_bytes()).map_err(Error::io("write", &path))
    }

    /// This home's id as a node of a cluster, made at the first call.
    pub fn node(&self) -> Result<String, Error> {
        let path = self.0.join("node");
        let id = self.read_or_make(&path, || Ok(crate::hex(&crate::random::<4>()?)))?;
        // `LOCAL` is `local`, the name by which every server calls its own machine.
        if !crate::is_name(&id) || id == crate::LOCAL {
            return Err(Error::Damaged { path, remedy: "write this node's id into it; `drover nodes` lists the ids" });
        }
        Ok(id)
    }

    /// The owner's bearer token, made at the first call.
    pub fn owner_token(&self) -> Result<String, Error> {
        let path = self.token_file();
        let token = self.read_or_make(&path, || new_token("drv_"))?;
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::Damaged { path, remedy: "delete it, and the server will create a new token" });
        }
        Ok(token)
    }

    /// Reads a one-line private file, first making it if it is missing. Processes that race get the same line.
    pub(crate) fn read_or_make(&self, path: &Path, make: impl Fn() -> Result<String, Error>) -> Result<String, Error> {
        if !path.try_exists().map_err(Error::io("read", path))? {
            self.create()?;
            let line = make()? + "\n";
            let made = write_temp_file(path, line.as_bytes()).and_then(|file| Ok(file.persist_noclobber(path)?));
            match made.and_then(|_| sync_folder(path)) {
                Err(cause) if cause.kind() != ErrorKind::AlreadyExists => return Err(Error::io("write", path)(cause)),
                _ => {}
            }
        }
        make_private(path)?;
        let bytes = fs::read(path).map_err(Error::io("read", path))?;
        Ok(text::decode(&bytes).0.trim().to_owned())
    }
}

/// Replaces a file all at once. A symbolic link stays one, and the file keeps its mode.
pub(crate) fn replace_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let target = fs::canonicalize(path)
        .or_else(|_| fs::read_link(path).map(|dangling| parent_folder(path).join(dangling)))
        .unwrap_or_else(|_| path.to_owned());
    let file = write_temp_file(&target, bytes)?;
    if let Ok(old) = fs::metadata(&target) {
        file.as_file().set_permissions(old.permissions())?;
    }
    file.persist(&target)?;
    sync_folder(&target)
}

/// Writes and syncs a temporary file of mode 0600 beside `path`, ready to be renamed to it.
fn write_temp_file(path: &Path, bytes: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(parent_folder(path))?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    Ok(file)
}

fn parent_folder(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(parent_folder(path))?.sync_all()
}

fn make_private(path: &Path) -> Result<(), Error> {
    let mode = fs::metadata(path).map_err(Error::io("read", path))?.permissions().mode();
    if mode & 0o077 == 0 {
        return Ok(());
    }
    fs::set_permissions(path, Permissions::from_mode(mode & 0o700)).map_err(Error::io("make private", path))
}
