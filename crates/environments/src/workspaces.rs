//! From a session's settings to its sites: the right executor, folders and variables for each of its environments.

use std::sync::Arc;

use drover_accounts::{CallerEnv, Vault};
use drover_config::{LOCAL, Settings};
use drover_protocol::{SecretId, SessionCreated, SessionId, Variables};
use drover_requests::Result;
use drover_tools::Secrets;

use crate::{
    claude_permissions::SettingsFile,
    folders,
    keyring::Keyring,
    registry::Snapshot,
    workspace::{Workspace, choice},
};

#[derive(Clone)]
pub struct Workspaces {
    pub vault: Vault,
    pub keyring: Arc<Keyring>,
}

impl Workspaces {
    /// A caller's variables are for the session's own environment, and the server's stay on the server's machine.
    pub async fn of(
        &self,
        snapshot: &Snapshot,
        session: &SessionId,
        own: &SessionCreated,
        environment: &str,
    ) -> Result<Workspace> {
        let variables = match own.env.as_ref().filter(|_| environment == own.environment) {
            Some(id) => Some(self.vault.open(session, id).await?),
            None => None,
        };
        self.workspace(snapshot, environment, session.clone(), own.workspace(environment), variables)
    }

    /// For a folder that no session works in yet.
    pub async fn at(
        &self,
        snapshot: &Snapshot,
        environment: Option<&str>,
        cwd: &str,
        variables: Option<CallerEnv>,
    ) -> Result<Workspace> {
        let environment = environment.unwrap_or(LOCAL);
        let cwd = folders::folder(snapshot, environment, cwd).await?;
        self.workspace(snapshot, environment, String::new().into(), vec![cwd], variables)
    }

    /// All that is to be kept from a site's commands or masked in what comes from there. `answers` are the session's own.
    pub async fn secrets(&self, settings: &Settings, workspace: &Workspace, answers: &[SecretId]) -> Result<Secrets> {
        self.vault.load_answers().await?;
        let mut secrets = self.known_secrets(settings);
        secrets.are_variables_chosen = workspace.are_variables_chosen;
        if workspace.variables.is_none() {
            secrets.inherited = workspace.executor.variables().await.map_err(|error| workspace.failure(error))?;
        }
        for id in answers {
            for (name, value) in self.vault.open::<Variables>(&workspace.session, id).await? {
                // One that a later answer has replaced is still a secret.
                secrets.keys.extend(secrets.answers.insert(name, value.clone()).filter(|earlier| *earlier != value));
            }
        }
        Ok(secrets)
    }

    /// Those that belong to no one session.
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
            choice: choice(&snapshot.settings),
            local: snapshot.local.clone(),
            user_settings: SettingsFile::of_user(&self.keyring.variables),
        })
    }
}
