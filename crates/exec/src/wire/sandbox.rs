//! How a request describes a sandbox.
//!
//! The *guard* is the part of the executor that reverts a command's changes to the files that git or Drover would run.
//! A *private home* is an overlay on the user's home, which keeps what commands write there to themselves. A
//! [`HostQuestion`] is a connection to a new host, which waits in the proxy until a person has answered.

use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
};

use drover_policy::HostPolicy;
pub use drover_proxy::HostQuestion;
use serde::{Deserialize, Serialize};

/// The machine's folders in whose place Drover's own namespaces put the session's temp folder.
pub const TEMP_FOLDERS: [&str; 2] = ["/tmp", "/var/tmp"];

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
    /// The settings files that decide what the policy allows. If one is guarded, git may not bring another version of it.
    #[serde(default)]
    pub rule_files: Vec<PathBuf>,
    /// Whether it has the machine's own network. Otherwise its only way out is the executor's proxy.
    pub network: bool,
    /// The hosts that the proxy lets it reach.
    pub hosts: HostPolicy,
    /// The session's folders, the working folder first, and their git folders.
    pub workspace: Vec<PathBuf>,
    pub git: Vec<PathBuf>,
    /// Whether a working folder that is read-only is replaced by a private copy that can be written, if the machine
    /// allows that. The copy lasts until the session's turn ends.
    pub has_private_workspace: bool,
    /// The top of the main checkout. Its sessions share one private home.
    pub project: PathBuf,
    /// The most memory for all the session's commands together.
    pub max_memory_bytes: Option<u64>,
    /// The variables that the command does not get.
    pub withheld: Vec<String>,
    /// Where the user's git settings are.
    pub user_home: PathBuf,
    /// A hidden folder to whose logs the command may add, though it cannot read them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log_folder: Option<PathBuf>,
}

impl Sandbox {
    pub(crate) fn writable_paths(&self) -> impl Iterator<Item = &Path> {
        self.path_access.iter().filter(|(_, access)| **access == Access::Write).map(|(path, _)| path.as_path())
    }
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
    pub namespaces: bool,
    pub bubblewrap: bool,
    pub landlock: bool,
    /// Where bubblewrap is, if not in a usual place.
    pub program: Option<PathBuf>,
}

/// What enforces a sandbox.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mechanism {
    /// Linux namespaces that the executor makes itself.
    Namespaces,
    /// With the path of its program.
    Bubblewrap(PathBuf),
    Landlock,
}

impl fmt::Display for Mechanism {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Namespaces => "namespaces",
            Self::Bubblewrap(_) => "bubblewrap",
            Self::Landlock => "landlock",
        })
    }
}

/// What a machine's sandbox lacks.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SandboxReport {
    /// What commands cannot do there, a sentence for each.
    pub losses: Vec<String>,
    /// The command that fixes it.
    pub remedy: Option<String>,
}

/// The proxies' open questions about hosts, and the hosts reached. Each item begins with its session's id.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct HostUpdate {
    /// It grows with each change, and begins again with each incarnation.
    pub version: u64,
    /// All the questions that have no answer yet.
    pub questions: Vec<(String, HostQuestion)>,
    /// The hosts that have been reached since the version that the client had seen.
    pub reached: Vec<(String, String)>,
}
