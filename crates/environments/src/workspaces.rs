//! Builds a session's workspaces: the right executor, folders and variables for each of its environments.
//!
//! The [`Vault`] decrypts what is sealed beside a session's log, such as a [`CallerEnv`]: the variables that a client
//! has sent. The [`Keyring`] has the server's own token and variables. A *secret answer* is one that a person has given
//! to a question that was marked secret.
//!
//! A client's variables are *inherited* if it has sent its whole environment, and *chosen* if it has picked them on
//! purpose. Chosen ones reach commands even if they are secrets.

use std::sync::Arc;

use drover_accounts::{CallerEnv, Vault};
use drover_config::{LOCAL, Settings};
use drover_protocol::{SecretId, SessionCreated, SessionId, Variables};
use drover_requests::Result;
use drover_tools::Secrets;

use crate::{
    claude_settings::{AgentsSettings, SettingsFile},
    client_servers::ClientServers,
    folders,
    keyring::Keyring,
    registry::Snapshot,
    workspace::{Workspace, sandbox_settings},
};

/// Makes [`Workspace`]s, and gathers the secrets to keep from their commands.
#[derive(Clone)]
pub struct Workspaces {
    pub vault: Vault,
    pub keyring: Arc<Keyring>,
}

impl Workspaces {
    /// A session's workspace in one environment. A client's variables apply only in the session's main environment, and
    /// the server's only on the server's machine.
    pub async fn for_session(
        &self,
        snapshot: &Snapshot,
        session: &SessionId,
        created: &SessionCreated,
        environment: &str,
    ) -> Result<Workspace> {
        let variables = match &created.env {
            Some(id) if environment == created.environment => Some(self.vault.decrypt(session, id).await?),
            _ => None,
        };
        let mut workspace =
            self.workspace(snapshot, environment, session.clone(), created.workspace(environment), variables)?;
        if environment == created.environment {
            workspace.agents_settings = AgentsSettings::of(&snapshot.settings, created, workspace.variables.as_ref());
        }
        Ok(Workspace { session_servers: self.session_servers(session, created).await?, ..workspace })
    }

    /// The MCP servers that a client has given to the session, or else to its nearest ancestor that has any.
    async fn session_servers(
        &self,
        session: &SessionId,
        created: &SessionCreated,
    ) -> Result<Option<Arc<ClientServers>>> {
        let mut line: Vec<_> = created.lineage.ancestors.iter().map(|ancestor| &ancestor.id).collect();
        line.push(session);
        while let Some(owner) = line.pop() {
            if let Some(declared) = self.vault.session_servers(owner).await? {
                return Ok(Some(Arc::new(ClientServers { session: owner.clone(), declared })));
            }
        }
        Ok(None)
    }

    /// A workspace for a folder that no session works in yet.
    pub async fn for_folder(
        &self,
        snapshot: &Snapshot,
        environment: Option<&str>,
        cwd: &str,
        variables: Option<CallerEnv>,
    ) -> Result<Workspace> {
        let environment = environment.unwrap_or(LOCAL);
        let cwd = folders::resolve_folder(snapshot, environment, cwd).await?;
        self.workspace(snapshot, environment, String::new().into(), vec![cwd], variables)
    }

    /// The secrets to withhold from a workspace's commands, or to mask in their output. `answers` are the session's own
    /// secret answers.
    pub async fn secrets(&self, settings: &Settings, workspace: &Workspace, answers: &[SecretId]) -> Result<Secrets> {
        self.vault.load_answers().await?;
        let mut secrets = self.known_secrets(settings);
        secrets.are_variables_chosen = workspace.are_variables_chosen;
        secrets.others_answers.extend(workspace.session_servers.iter().flat_map(|servers| servers.secrets()));
        // With no variables of its own, a workspace's commands get the executor's, so those may hold secrets too.
        if workspace.variables.is_none() {
            secrets.inherited =
                workspace.executor.variables().await.map_err(|error| workspace.executor_error(error))?;
        }
        for id in answers {
            for (name, value) in self.vault.decrypt::<Variables>(&workspace.session, id).await? {
                // One that a later answer has replaced is still a secret.
                if let Some(earlier) = secrets.answers.insert(name, value.clone())
                    && earlier != value
                {
                    secrets.keys.extend([earlier]);
                }
            }
        }
        Ok(secrets)
    }

    /// The secrets that are masked in every session: the server's keys, and all secret answers.
    pub fn known_secrets(&self, settings: &Settings) -> Secrets {
        Secrets { others_answers: self.vault.answers(), ..self.keyring.secrets(settings) }
    }

    fn workspace(
        &self,
        snapshot: &Snapshot,
        environment: &str,
        session: SessionId,
        folders: Vec<String>,
        variables: Option<CallerEnv>,
    ) -> Result<Workspace> {
        let are_variables_chosen = variables.as_ref().is_some_and(|env| !env.is_inherited());
        let variables = variables.map(|env| env.variables().clone());
        Ok(Workspace {
            environment: environment.to_owned(),
            executor: snapshot.executor(environment)?.clone(),
            session,
            folders,
            variables: variables.or_else(|| (environment == LOCAL).then(|| self.keyring.variables.clone())),
            are_variables_chosen,
            sandbox_settings: sandbox_settings(&snapshot.settings),
            local: snapshot.local.clone(),
            session_servers: None,
            user_settings: SettingsFile::of_user(&self.keyring.variables),
            agents_settings: None,
        })
    }
}
