//! From a request for a session to its settings. It needs no actor, and stores nothing.
//!
//! In a [`NewSession`], `env` is the caller's variables, `environment` is the machine to work on, and `environments`
//! are further ones.

mod worktree;

use std::sync::Arc;

use drover_accounts::CallerEnv;
use drover_config::Settings;
use drover_environments::{Environments, Snapshot, Workspace, Workspaces, folders};
use drover_extensions::Extensions;
use drover_models::Router;
use drover_protocol::{Budget, IssueLink, NATIVE, NewSession, Session, SessionCreated, SessionId};
use drover_requests::{Error, Result, limits, require_settings};
use drover_session::Refusal;
use drover_store::{Sealed, Store};

use self::worktree::WorktreeRequest;
use crate::{checks, forge_access::ForgeAccess};

/// Makes the settings of new sessions.
#[derive(Clone)]
pub struct SessionBuilder {
    pub(crate) store: Store,
    pub(crate) router: Arc<Router>,
    pub(crate) environments: Arc<Environments>,
    pub(crate) workspaces: Workspaces,
    pub(crate) extensions: Arc<Extensions>,
    pub(crate) forges: ForgeAccess,
}

/// A new session that has been validated, and has no worktree yet.
struct Validated {
    created: SessionCreated,
    /// The caller's variables, encrypted.
    secret: Option<Sealed>,
    workspace: Workspace,
    worktree: Option<WorktreeRequest>,
}

impl SessionBuilder {
    /// Validates a new session, fills in the defaults, and makes its worktree. Returns its settings, and the caller's
    /// variables encrypted.
    pub async fn build(&self, new: NewSession, id: &SessionId) -> Result<(SessionCreated, Option<Sealed>)> {
        self.build_with_issue(new, id, None).await
    }

    /// Builds a session that ends in a pull request for an issue. Its folder must be a clone of the issue's repository.
    pub async fn build_for_issue(
        &self,
        new: NewSession,
        id: &SessionId,
        issue: IssueLink,
        budget: Budget,
    ) -> Result<(SessionCreated, Option<Sealed>)> {
        let new = NewSession { pull_request: true, ..new };
        let (mut created, secret) = self.build_with_issue(new, id, Some(issue)).await?;
        created.lineage.budget = Some(budget);
        Ok((created, secret))
    }

    /// Like [`Self::build`], but makes no worktree. It is for a schedule, whose runs each make their own.
    pub async fn build_without_worktree(&self, new: NewSession) -> Result<(SessionCreated, Option<Sealed>)> {
        let validated = self.validate(new, &*self.environments.snapshot_after_save().await).await?;
        Ok((validated.created, validated.secret))
    }

    async fn build_with_issue(
        &self,
        new: NewSession,
        id: &SessionId,
        issue: Option<IssueLink>,
    ) -> Result<(SessionCreated, Option<Sealed>)> {
        let snapshot = self.environments.snapshot_after_save().await;
        let Validated { mut created, secret, workspace, worktree } = self.validate(new, &snapshot).await?;
        if let Some(request) = worktree {
            self.add_worktree(&snapshot, workspace, id, WorktreeRequest { issue, ..request }, &mut created).await?;
        }
        Ok((created, secret))
    }

    async fn validate(&self, new: NewSession, snapshot: &Snapshot) -> Result<Validated> {
        let worktree = WorktreeRequest::of(&new)?;
        let env = CallerEnv::new(new.env, new.env_inherited);
        let secret = self.encrypt_env(env.as_ref())?;
        let workspace = self.workspaces.for_folder(snapshot, new.environment.as_deref(), &new.cwd, env).await?;
        // The project's own settings. They are empty unless a person has trusted them.
        let project = workspace.trusted_settings(&self.store.policy().await?).await?;
        // The default agent takes the place of the default model, so it does not apply to a caller that names a model.
        let default_agent = if new.model.is_none() { snapshot.settings.agent.default.clone() } else { None };
        let agent = new.agent.or(default_agent).map_or(NATIVE.to_owned(), |name| name.trim().to_owned());
        // An external agent takes its default model only from its own settings. Drover's default or a repository's
        // could move it from the user's subscription to API billing.
        let default_model = crate::agents::external_settings(&snapshot.settings, &agent)?
            .map_or(project.model, |external| external.model);
        if agent != NATIVE && !new.environments.is_empty() {
            return Err(Refusal::Unsupported(agent, "work in more than one environment".into()).into());
        }
        let mode = new.mode.or(project.mode);
        if mode.is_none() {
            // Fails if the user's `mode` setting is broken, since the built-in default may allow more than they meant.
            require_settings(&snapshot.settings, &["mode"])?;
        }
        let created = SessionCreated {
            agent,
            tools: checks::callers_tools(new.tools)?,
            environment: workspace.environment.clone(),
            mode: mode.unwrap_or(snapshot.settings.mode),
            model: self.check_model(&snapshot.settings, new.model.or(default_model.map(|model| model.to_string())))?,
            effort: new.effort,
            env: secret.as_ref().map(|secret| secret.id.clone()),
            allowed_tools: new.allowed_tools.map(checks::tools).transpose()?,
            cwd: workspace.folders[0].clone(),
            project: folders::project_above(snapshot, &workspace.environment, &workspace.folders[0]).await,
            add_dirs: folders::resolve_add_dirs(snapshot, &workspace.environment, &new.add_dirs).await?,
            environments: folders::resolve_other_environments(snapshot, &workspace.environment, new.environments)
                .await?,
            roots: folders::check_roots(new.roots)?,
            worktree: None,
            lineage: Default::default(),
            workflow: None,
            schedule: None,
        };
        Ok(Validated { created, secret, workspace, worktree })
    }

    /// The model that a new session with this one's agent and folder would get. It fails if that has no name.
    pub async fn default_model(&self, snapshot: &Snapshot, session: &Session) -> Result<String> {
        let Session { agent, environment, cwd, .. } = session;
        if let Some(external) = crate::agents::external_settings(&snapshot.settings, agent)? {
            let advice = format!("{agent} has no default model; name one, or start a new session to use its own login");
            return external
                .model
                .map(|model| model.to_string())
                .ok_or_else(|| Error::invalid("unknown_model", advice));
        }
        let workspace = self.workspaces.for_folder(snapshot, Some(environment), cwd, None).await?;
        if let Some(model) = workspace.trusted_settings(&self.store.policy().await?).await?.model {
            return Ok(model.to_string());
        }
        let found = self.router.default_model(&snapshot.settings).await;
        Ok(found.map_err(|failure| Error::invalid("unknown_model", failure))?.model)
    }

    /// Checks a model's name. A missing key is left for the turn to report, since it may well be there by then.
    pub fn check_model(&self, settings: &Settings, model: Option<String>) -> Result<Option<String>> {
        let Some(model) = model.as_deref().map(str::trim) else { return Ok(None) };
        limits::check_length("the model's name", model, limits::MAX_NAME_BYTES)?;
        match self.router.ensure_callable(settings, model) {
            Err(failure) if failure.error.kind == drover_models::Kind::UnknownModel => {
                Err(Error::invalid("unknown_model", failure))
            }
            _ => Ok(Some(model.to_owned())),
        }
    }

    /// Checks a caller's variables, and encrypts them.
    pub fn encrypt_env(&self, env: Option<&CallerEnv>) -> Result<Option<Sealed>> {
        let Some(env) = env else { return Ok(None) };
        checks::variables(env.variables())?;
        self.workspaces.vault.encrypt("env", env).map(Some)
    }
}
