//! [`SandboxSpec`]: a complete description of one sandbox, with which any process can start a command in it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::wire::{Access, Mechanism};

/// A sandbox as a supervisor is to make it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SandboxSpec {
    pub mechanism: Mechanism,
    /// The access below each path. For any file the longest matching path decides.
    pub path_access: BTreeMap<PathBuf, Access>,
    /// The read-only places that a rule of the policy denies.
    pub unwritable: Vec<PathBuf>,
    /// Whether a path that is hidden or read-only keeps the folders above it from getting new files.
    pub closes_folders: bool,
    pub network: Network,
    /// The paths at which a command finds something other than what the machine has there. Landlock has none.
    pub replacements: BTreeMap<PathBuf, Replacement>,
    /// The paths that show the machine's own files, even inside a folder that is replaced.
    #[serde(rename = "real_paths")]
    pub unreplaced_paths: Vec<PathBuf>,
    /// The device of the command's terminal.
    pub terminal: Option<PathBuf>,
    /// `Some` only if the mechanism is Drover's own namespaces.
    pub session: Option<SessionNamespaces>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Network {
    None,
    /// The session's own localhost: the namespaces to join, in order.
    Private(Vec<PathBuf>),
    /// The machine's own network.
    #[serde(rename = "Open")]
    Machine,
}

/// What stands in for a path of the machine. Each variant has the path at which it really lies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Replacement {
    /// A writable folder that shows nothing of the machine's, such as the session's `/tmp`.
    #[serde(rename = "Private")]
    PrivateFolder(PathBuf),
    /// The same, but new for each command. The logs that are written there reach the real folder afterwards.
    LogFolder(PathBuf),
    /// A writable folder that shows the machine's files, and keeps changes to itself.
    Overlay(PathBuf),
    /// A read-only copy of a file, without its secrets.
    #[serde(rename = "Copy")]
    RedactedCopy(PathBuf),
}

/// The namespaces that the commands of one session share. Each is the path of an open file.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SessionNamespaces {
    /// Those that a command joins before it makes its mounts, in order.
    pub to_join: Vec<PathBuf>,
    /// The user namespace that it enters afterwards. Only commands with the same rights share one, so that none can
    /// act through a process that may do more.
    #[serde(rename = "peers")]
    pub same_rights_namespace: PathBuf,
    /// An empty folder that nobody may enter, which is mounted over hidden folders.
    #[serde(rename = "closed_folder")]
    pub no_access_folder: PathBuf,
    /// The machine's id for the first process of the session's PID namespace.
    #[serde(rename = "init")]
    pub init_pid: u32,
}

impl SandboxSpec {
    pub fn access_to(&self, path: &Path) -> Access {
        path.ancestors().find_map(|above| self.path_access.get(above)).copied().unwrap_or(Access::Read)
    }
}
