//! From a session's settings to its sites: the right executor, folders and variables for each of its environments.

use std::sync::Arc;

use drover_config::LOCAL;
use drover_protocol::{SessionCreated, SessionId, Variables};

use crate::{
    Result,
    claude_permissions::SettingsFile,
    environments::Snapshot,
    secrets::Keyring,
    sessions::checks,
    site::{Site, choice},
    vault::Vault,
};

#[derive(Clone)]
pub(crate) struct Sites {
    pub vault: Vault,
    pub keyring: Arc<Keyring>,
}

impl Sites {
    /// A caller's variables are for the session's own environment, and the server's stay on the server's machine.
    pub async fn of(
        &self,
        snapshot: &Snapshot,
        session: &SessionId,
        own: &SessionCreated,
        environment: &str,
    ) -> Result<Site> {
        let variables = match own.env.as_ref().filter(|_| environment == own.environment) {
            Some(id) => Some(self.vault.open(session, id).await?),
            None => None,
        };
        self.site(snapshot, environment, session.clone(), own.workspace(environment), variables)
    }

    /// For a folder that no session works in yet.
    pub async fn at(
        &self,
        snapshot: &Snapshot,
        environment: Option<&str>,
        cwd: &str,
        variables: Option<Variables>,
    ) -> Result<Site> {
        let environment = environment.unwrap_or(LOCAL);
        let cwd = checks::folder(snapshot, environment, cwd).await?;
        self.site(snapshot, environment, String::new().into(), vec![cwd], variables)
    }

    fn site(
        &self,
        snapshot: &Snapshot,
        environment: &str,
        session: SessionId,
        workspace: Vec<String>,
        variables: Option<Variables>,
    ) -> Result<Site> {
        Ok(Site {
            environment: environment.to_owned(),
            executor: snapshot.executor(environment)?.clone(),
            session,
            workspace,
            variables: variables.or_else(|| (environment == LOCAL).then(|| self.keyring.variables.clone())),
            choice: choice(&snapshot.settings),
            local: snapshot.local.clone(),
            user_settings: SettingsFile::of_user(&self.keyring.variables),
        })
    }
}
