//! The declarations of MCP servers and services, and how their variables are filled in.
//!
//! The `Keyring` holds the Drover server's environment variables, and knows which of them are secret.

use std::{collections::BTreeMap, ffi::OsString, path::PathBuf, sync::Arc};

use drover_accounts::Secrets;
use drover_config::{KeySource, McpServer, Settings, expand};
use drover_environments::Keyring;
use drover_mcp::Program;
use drover_protocol::{LogLine, Variables};

/// An MCP server as the settings, a plugin or a project declare it.
#[derive(Clone, PartialEq)]
pub(super) struct DeclaredServer {
    pub name: String,
    /// Its settings, or why they cannot be read.
    pub server: Result<McpServer, String>,
    pub origin: Origin,
}

/// Where a declaration comes from.
#[derive(Clone, PartialEq)]
pub(super) struct Origin {
    /// `settings`, `project`, `session`, or a plugin's name.
    pub source: String,
    /// The folder that its program takes its code from: the user's home, the plugin's folder or the project's.
    pub folder: PathBuf,
    /// The variables that name the folders of its plugin or project.
    pub variables: Variables,
}

impl DeclaredServer {
    /// The servers in a document in another agent's format, such as `.mcp.json`.
    pub fn all(document: &serde_json::Value, origin: &Origin) -> Vec<Self> {
        let declared = drover_config::foreign_servers(document).into_iter();
        declared.map(|foreign| Self { server: foreign.read(), name: foreign.name, origin: origin.clone() }).collect()
    }

    pub fn is_enabled(&self) -> bool {
        self.server.as_ref().map_or(true, |server| server.enabled)
    }
}

/// Turns declarations into what can be started.
pub(super) struct Launcher {
    /// The command line of the parent-death wrapper, which ends a program's process tree when the server goes away.
    pub parent_death_wrapper: Vec<OsString>,
    pub keyring: Arc<Keyring>,
    pub secrets: Arc<Secrets>,
}

impl Launcher {
    /// Replaces each `${NAME}` by the origin's variable, or else by the server's variable or secret.
    pub fn fill(&self, text: &str, origin: &Origin, settings: &Settings) -> Result<String, String> {
        let own = |name: &str| origin.variables.get(name).map(String::as_str);
        expand(text, |name| own(name).or_else(|| settings.key(&KeySource::Variable(name.to_owned()))))
    }

    pub fn fill_all(&self, pairs: &Variables, origin: &Origin, settings: &Settings) -> Result<Variables, String> {
        pairs.iter().map(|(name, value)| Ok((name.clone(), self.fill(value, origin, settings)?))).collect()
    }

    /// Masks the known secrets in log lines, since a program may print the very key that it was given.
    pub fn masked(&self, mut lines: Vec<LogLine>) -> Vec<LogLine> {
        // `apply` works out a command's variables and a masker for the secrets. Only the masker is needed here.
        let masker = self.keyring.secrets(&self.secrets.settings()).apply(Some(self.keyring.variables.clone())).masker;
        for line in &mut lines {
            line.text = masker.mask(&line.text);
        }
        lines
    }

    /// Prepares a program to start. It sees no key that its declaration does not name.
    pub fn program<'a>(
        &self,
        words: impl IntoIterator<Item = &'a String>,
        env: &BTreeMap<String, String>,
        origin: &Origin,
    ) -> Result<Program, String> {
        let settings = self.secrets.settings();
        let mut variables = self.keyring.variables_without_keys(&settings);
        variables.extend(origin.variables.clone().into_iter().chain(self.fill_all(env, origin, &settings)?));
        let words = words.into_iter().map(|word| self.fill(word, origin, &settings)).collect::<Result<_, _>>()?;
        Ok(Program {
            parent_death_wrapper: self.parent_death_wrapper.clone(),
            words,
            variables,
            cwd: origin.folder.clone(),
        })
    }
}
