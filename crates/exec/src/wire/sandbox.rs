//! How a request describes a sandbox.

use std::{collections::BTreeMap, fmt, path::PathBuf};

use serde::{Deserialize, Serialize};

/// What a sandboxed command may read, write and reach.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sandbox {
    pub choice: SandboxChoice,
    /// The access below each path. For any file the longest matching path decides, and with none it can be read.
    #[serde(rename = "places")]
    pub path_access: BTreeMap<PathBuf, Access>,
    /// The read-only places that a rule of the policy denies. Landlock keeps these read-only too; for other read-only
    /// places it relies on the guard, which reverts changes.
    pub unwritable: Vec<PathBuf>,
    /// The files in a checkout that git or Drover runs. Git must be able to replace them, so they are left to the guard.
    pub guarded: Vec<PathBuf>,
    pub network: bool,
    /// The variables that the command does not get.
    pub withheld: Vec<String>,
    /// Where the user's git settings are.
    pub user_home: PathBuf,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    None,
    Read,
    Write,
}

/// Which sandbox mechanisms the settings allow.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SandboxChoice {
    pub bubblewrap: bool,
    pub landlock: bool,
    /// Where bubblewrap is, if not in a usual place.
    pub program: Option<PathBuf>,
}

/// What enforces a sandbox: bubblewrap, with the path of its program, or Landlock.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mechanism {
    Bubblewrap(PathBuf),
    Landlock,
}

impl fmt::Display for Mechanism {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Landlock { "landlock" } else { "bubblewrap" })
    }
}
