//! MCP servers and plugins.
//!
//! An MCP server gives agents further tools, and may need an OAuth login. A plugin is an installed folder of skills,
//! commands, hooks and programs. [`Hidden`] is a string that is kept out of logs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Hidden;

/// The state of a process or a connection that Drover keeps running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    /// Nothing has needed it yet.
    #[default]
    Idle,
    Starting,
    Ready,
    /// It works in part. An MCP server in this state has failed to list its tools, prompts or resources.
    Degraded,
    /// It is tried again, less and less often.
    Failed,
    /// A value from a later release.
    #[cfg(not(feature = "internal"))]
    #[serde(other)]
    Unknown,
}

impl std::fmt::Display for Health {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// An MCP server. `GET /mcp` starts those that are idle, and returns a page of them. `GET /mcp/{name}/logs` returns
/// one's log.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct McpServer {
    pub name: String,
    /// `settings`, `project`, `session`, or a plugin's name.
    pub source: String,
    pub status: Health,
    pub error: Option<String>,
    /// Whether it has asked for an OAuth login, which `POST /mcp/{name}/login` starts.
    pub needs_login: bool,
    /// Whether the tokens of a login are stored, which `DELETE /mcp/{name}/login` deletes.
    #[serde(default)]
    pub logged_in: bool,
    /// Its tools, by the names that the model sees.
    pub tools: Vec<String>,
}

/// The body of `PUT /sessions/{id}/mcp`: the MCP servers that only this session and its children have. They replace any
/// that it had, and are stored encrypted.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(default, deny_unknown_fields)]
pub struct SessionServers {
    /// Each server by its name, with the keys of `[mcp.NAME]` in the settings. `${NAME}` has no meaning here.
    pub servers: BTreeMap<String, serde_json::Value>,
}

/// Shows only the names, since the entries may hold keys.
impl std::fmt::Debug for SessionServers {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.servers.keys()).finish()
    }
}

/// The body of `POST /mcp/{name}/login`, which returns a [`LoginPage`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(default, deny_unknown_fields)]
pub struct Login {
    /// Where the browser is sent afterwards.
    pub redirect_uri: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct LoginPage {
    /// For a person to open.
    pub url: String,
}

/// The body of `POST /mcp/{name}/callback`, which stores the tokens and returns the [`McpServer`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct LoginCallback {
    /// The whole address that the browser was sent to.
    pub url: Hidden,
}

impl LoginCallback {
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into().into() }
    }
}

/// The body of `POST /plugins`, which returns the [`Plugin`]. It installs or upgrades it only with `approve`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(default, deny_unknown_fields)]
pub struct NewPlugin {
    /// A path on the server's machine, a git URL, `owner/repo`, the URL of an archive, or `npm:PACKAGE`. With `plugin`
    /// it is a marketplace, which may also be given by its name or by the URL of its file.
    pub source: String,
    /// A branch, a tag or a commit.
    pub revision: Option<String>,
    /// A folder within the source.
    pub path: Option<String>,
    /// The plugin's name in the marketplace that `source` names.
    pub plugin: Option<String>,
    /// A folder on the server's machine, whose project's settings may name the marketplace.
    pub cwd: Option<String>,
    /// Values for the plugin's `userConfig`. An upgrade keeps those that are not given again.
    pub options: BTreeMap<String, String>,
    /// The plugin's `fetch_command`, once a person has agreed to run it.
    pub allow_command: Option<String>,
    /// The `hash` of the plugin that a person has been shown and has agreed to. Without it, the plugin is only
    /// described.
    pub approve: Option<String>,
}

/// A plugin. `GET /plugins` returns a page of those that are installed, and `GET /plugins/{name}/logs` the log of one's
/// services.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Plugin {
    pub name: String,
    pub version: Option<String>,
    pub description: String,
    /// The path or URL that it comes from. With `plugin`, that of its marketplace.
    pub source: String,
    /// The branch, tag or commit that was asked for.
    pub revision: Option<String>,
    /// Its folder within the source.
    pub path: Option<String>,
    /// Its name in its marketplace.
    pub plugin: Option<String>,
    /// The name of its marketplace.
    pub marketplace: Option<String>,
    /// Where its files come from, if they are not in its marketplace.
    pub fetched_from: Option<String>,
    /// A command that must run, with no sandbox, to make its files. Nothing more is known of the plugin until a request
    /// gives this as `allow_command`.
    pub fetch_command: Option<String>,
    /// What it is pinned to, if it came from git.
    pub commit: Option<String>,
    /// A hash of all its files, its entry in its marketplace, and its options.
    pub hash: String,
    /// Whether exactly these files are installed.
    pub installed: bool,
    /// Every program that it would run and every address that it would call, with no sandbox.
    pub runs: Vec<String>,
    /// Its skills, commands and workflows.
    pub provides: Vec<String>,
    pub services: Vec<Service>,
    /// The installed plugins that it would take the place of.
    #[serde(default)]
    pub replaces: Vec<String>,
    /// The plugins of its marketplace that it depends on, and that are not installed.
    #[serde(default)]
    pub needs: Vec<String>,
    /// What it declares that is not used, and why.
    pub warnings: Vec<String>,
    /// Why an installed one cannot be used.
    pub error: Option<String>,
}

/// A plugin's long-running process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Service {
    pub name: String,
    pub status: Health,
    pub error: Option<String>,
}
