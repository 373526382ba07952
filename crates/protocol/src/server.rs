//! The server itself: where it is, how it is, and what it runs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::{Hidden, Mode, SessionId, Timestamp};

/// `server.json` in the home. It counts only while a server holds the lock on `server.lock`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ServerFile {
    pub url: String,
    pub pid: u32,
    pub version: String,
    /// Whether a `drover` command started it in the background. If so, no service manager starts another if it dies.
    #[serde(default)]
    pub background: bool,
}

/// `GET /status`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ServerStatus {
    pub version: String,
    pub pid: u32,
    pub url: String,
    pub home: String,
    pub store_id: String,
    /// The mode of sessions that name none.
    pub mode: Mode,
    pub started_at: Timestamp,
    /// The agent of sessions that name none, if `agent.default` in the settings names an external one.
    #[serde(default)]
    pub agent: Option<String>,
    /// The default model, if there is one.
    pub model: Option<String>,
    /// If the settings name no model: how this one was chosen, or why there is none.
    pub model_note: Option<String>,
    pub providers: Vec<ProviderStatus>,
    /// Variables that would give the server a key, and that its environment lacks.
    pub missing_keys: Vec<String>,
    /// The errors and notes about `config.toml`, by section.
    pub settings: Vec<SectionHealth>,
    /// How many sessions are running.
    pub running: u64,
    /// How many sessions wait for a person or a clock.
    pub waiting: u64,
    /// How many schedules can still run.
    #[serde(default)]
    pub schedules: u64,
    /// The quarantined sessions: those whose log cannot be replayed.
    #[serde(rename = "set_aside")]
    pub quarantined: Vec<SessionId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ProviderStatus {
    pub name: String,
    /// The API that it uses, such as `chat` or `anthropic`.
    pub api: String,
    pub base_url: String,
    /// Why it cannot be used.
    pub error: Option<String>,
    /// The variables that it takes keys from, and that the server's environment lacks.
    pub missing_keys: Vec<String>,
}

/// The errors and notes about one section of `config.toml`. `GET /settings` returns the file's values, and `PATCH
/// /settings` takes a JSON merge patch for them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct SectionHealth {
    /// `model`, `providers`, `mcp` and so on; `file` for what keeps the whole file from being read.
    pub section: String,
    /// What is wrong, by line. The last good values stay in use.
    pub errors: Vec<String>,
    /// What is worth knowing, though nothing is wrong.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

/// One of the servers that share a store. `GET /nodes` returns a page of them, which with SQLite is empty.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Node {
    /// The node's id, which is kept in its home.
    pub id: String,
    pub host: String,
    pub version: String,
    pub status: NodeStatus,
    /// Whether it is the leader, which runs the notifications and the chats.
    pub leads: bool,
    /// Whether it has the cluster's secret key.
    pub has_key: bool,
    /// A hash of its settings, apart from `[server]` and `[store]`.
    pub settings_hash: String,
    /// How many of its sessions and schedules are not idle.
    pub busy: u64,
    /// How many sessions are pinned to it: their files are on its own disk, so no other node can take them over.
    pub pinned: u64,
    /// When it last renewed its lease, by its own clock.
    pub seen_at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum NodeStatus {
    Up,
    /// It has shut down and left the cluster.
    Stopped,
    /// It has not renewed its lease in time, as after a crash or a lost connection.
    Lost,
    /// A value from a later release.
    #[cfg(not(feature = "internal"))]
    #[serde(other)]
    Unknown,
}

impl std::fmt::Display for NodeStatus {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// A command that is running, or something that one left behind. `GET /processes` returns a page of them. `DELETE
/// /processes/{id}` ends one with all its descendants (204), and takes a unique prefix of the id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Process {
    pub id: String,
    pub session_id: SessionId,
    pub environment: String,
    /// In a cluster, if `environment` is `local`: the node on whose machine it runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    pub command: String,
    pub pid: u32,
    pub started_at: Timestamp,
    /// The command has returned, and this is a daemon that it started.
    pub left_behind: bool,
}

/// The body of `POST /shutdown`, which returns a page of the processes that keep running (or with `all`, that were
/// ended).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(deny_unknown_fields)]
pub struct Shutdown {
    /// End the executor and its processes too.
    #[serde(default)]
    pub all: bool,
}

/// The body of `POST /settings/{section}`: a provider, an MCP server or another named entry of the settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(deny_unknown_fields)]
pub struct NewEntry {
    pub name: String,
    /// Its settings, as the file spells them.
    #[schema(value_type = Object)]
    pub entry: Map<String, Value>,
    /// Secrets to store with it, by the names that `entry` uses. If a name is taken, the secret is stored under a new
    /// one, and `entry` is changed to match.
    #[serde(default)]
    pub secrets: BTreeMap<String, Hidden>,
}

/// The reply to `POST /settings/{section}`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct AddedEntry {
    /// The names of the secrets that this request has stored.
    pub secrets: Vec<String>,
}
