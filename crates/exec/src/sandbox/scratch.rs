//! What sandboxed commands may write besides the workspace: a temp folder for each session, and caches for each workspace.
//!
//! The user's own caches stay read-only, since what is put there is later run with no sandbox.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use crate::{executor_folder::safe_file_name, files::remove_tree, wire::digest};

/// The variable by which each tool finds its cache, and the name of the folder that it gets.
const CACHES: [(&str, &str); 5] = [
    ("npm_config_cache", "npm"),
    ("YARN_CACHE_FOLDER", "yarn"),
    ("PIP_CACHE_DIR", "pip"),
    ("UV_CACHE_DIR", "uv"),
    ("GOCACHE", "go"),
];

/// The folder in the home that holds the temp folders, the caches and the agents' private homes.
pub struct Scratch(pub PathBuf);

impl Scratch {
    pub fn temp(&self, session: &str) -> PathBuf {
        self.0.join(format!("tmp-{}", safe_file_name(session)))
    }

    pub fn cache(&self, cwd: &Path) -> PathBuf {
        self.0.join(format!("cache-{}", &digest(cwd.as_os_str().as_encoded_bytes())[..16]))
    }

    pub fn agent_home(&self, session: &str) -> PathBuf {
        self.0.join(format!("agent-{}", safe_file_name(session)))
    }

    /// Makes the temp folder and the cache folder, points the variables at them, and returns them.
    pub fn prepare(
        &self,
        session: &str,
        cwd: &Path,
        network: bool,
        variables: &mut BTreeMap<String, String>,
    ) -> io::Result<[PathBuf; 2]> {
        let temp = self.temp(session);
        let cache = self.cache(cwd);
        let usual = variables.get("HOME").map(|home| Path::new(home).join(".cargo"));
        let user_cargo_home = variables.get("CARGO_HOME").map(PathBuf::from).or(usual).unwrap_or_default();
        let cargo = cache.join("cargo");
        fs::create_dir_all(&temp)?;
        // Only while it is new: after that, anything in it may be a link that a command has made.
        if fs::create_dir(&cache).is_ok() {
            fs::create_dir(&cargo)?;
            ["config.toml", "config"]
                .iter()
                .filter(|name| user_cargo_home.join(name).exists())
                .try_for_each(|name| symlink(user_cargo_home.join(name), cargo.join(name)))?;
        }
        let mut point =
            |name: &str, path: &Path| variables.insert(name.to_owned(), path.to_string_lossy().into_owned());
        point("TMPDIR", &temp);
        for (name, folder) in CACHES {
            point(name, &cache.join(folder));
        }
        // With no network, the crates that the user has are all there are, and cargo can use them read-only.
        if network || cargo.join("registry").exists() || !user_cargo_home.join("registry").exists() {
            point("CARGO_HOME", &cargo);
        }
        for folder in [&temp, &cache] {
            let _ = File::open(folder).and_then(|folder| folder.set_modified(SystemTime::now()));
        }
        Ok([temp, cache])
    }

    pub fn forget(&self, session: &str) {
        remove_tree(&self.temp(session));
        remove_tree(&self.agent_home(session));
    }

    /// Removes what no command has used for this long.
    pub fn tidy(&self, age: Duration) {
        let is_old = |entry: &fs::DirEntry| {
            entry
                .metadata()
                .and_then(|found| found.modified())
                .is_ok_and(|used| used.elapsed().unwrap_or_default() >= age)
        };
        fs::read_dir(&self.0)
            .into_iter()
            .flatten()
            .flatten()
            .filter(is_old)
            .for_each(|entry| remove_tree(&entry.path()));
    }
}
