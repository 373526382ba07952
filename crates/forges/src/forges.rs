//! The entry to the crate: from the settings and a repository's name to its API and its git remote.

use std::sync::Arc;

use drover_config::{ForgeKind, ForgeSettings, KeySource, Settings, is_repository_path};
use drover_protocol::ForgeRepository;

use crate::api::{Api, Shared, Token};
use crate::login::Logins;
use crate::{Error, Forge, GitRemote, Result, gitea::Gitea, github::GitHub, gitlab::GitLab, remote};

/// What the server keeps for all forges: connections, cached answers and rate limits. Its clones share them.
#[derive(Clone, Default)]
pub struct Forges {
    shared: Arc<Shared>,
    logins: Arc<Logins>,
}

/// One repository on a forge.
pub struct Repository {
    pub api: Box<dyn Forge>,
    pub git: GitRemote,
}

impl Forges {
    /// The repository that a git remote's address stands for. `None` if it is on no forge that Drover knows.
    ///
    /// While an entry of `[forges]` is broken, any remote may be meant for it. So a remote that matches no sound entry
    /// is given the broken one's name, and [`Self::open`] then says what to mend.
    pub fn find(settings: &Settings, remote_url: &str) -> Option<ForgeRepository> {
        remote::find(settings, remote_url)
    }

    /// The settings of the forge of this name. Those of github.com and gitlab.com need no entry.
    pub fn settings(settings: &Settings, name: &str) -> Option<ForgeSettings> {
        if let Some(declared) = settings.forges.get(name) {
            return Some(declared.clone());
        }
        if settings.load_error_at(&["forges", name]).is_some() {
            return None;
        }
        remote::public_kind(name).map(ForgeSettings::public)
    }

    /// Prepares the calls to a repository, and makes none. `token` is the one that the forge's entry names. If the
    /// entry names none, the login of `gh` or `glab` is used.
    pub async fn open(
        &self,
        settings: &Settings,
        token: Option<String>,
        repository: &ForgeRepository,
    ) -> Result<Repository> {
        let ForgeRepository { forge: name, path } = repository;
        let denied = |reason: String| Error::Denied(format!("cannot use {path} on the forge {name:?}: {reason}"));
        let Some(forge) = Self::settings(settings, name) else {
            return Err(denied(match settings.load_error_at(&["forges", name]) {
                Some(problem) => format!("its settings must be fixed: {problem}"),
                None => format!("config.toml has no [forges.{name}]; add it"),
            }));
        };
        if !is_repository_path(path) {
            return Err(Error::Refused(format!("{path:?} is not a repository's path, such as owner/app")));
        }
        let token = self.token(settings, name, &forge, token).await.map_err(denied)?;
        let api = Arc::new(Api::new(self.shared.clone(), settings, &forge, repository, token)?);
        let git = GitRemote::new(api.clone());
        let api: Box<dyn Forge> = match forge.kind {
            ForgeKind::GitHub => Box::new(GitHub { api }),
            ForgeKind::GitLab => Box::new(GitLab { api }),
            ForgeKind::Gitea => Box::new(Gitea { api }),
        };
        Ok(Repository { api, git })
    }

    /// The token to use, or else what to do about it.
    async fn token(
        &self,
        settings: &Settings,
        name: &str,
        forge: &ForgeSettings,
        given: Option<String>,
    ) -> Result<Token, String> {
        let renewal = match forge.token_source() {
            Some(KeySource::Variable(variable)) => format!(
                "set the variable {variable} (token_env in [forges.{name}]) to a valid token and restart the server"
            ),
            Some(KeySource::Secret(secret)) => {
                format!("run `drover secrets set {secret}` (token_secret in [forges.{name}]) with a valid token")
            }
            // An entry for any other forge than github.com or gitlab.com names its token.
            None if given.is_none() => return self.logins.token(settings, name, forge.kind).await,
            None => format!("name a valid token with token_env in [forges.{name}]"),
        };
        match given {
            Some(value) if value.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(Token { value, renewal }),
            Some(_) => Err(format!("its token has a space or an unusual character in it; {renewal}")),
            None => Err(format!("its token is not set; {renewal}")),
        }
    }
}
