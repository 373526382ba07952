//! Reads, replaces and tries out the stored policy: its rules and its trusted projects. Sessions read it from the store
//! before each call, so none can act on a revision that is not durable, or miss one that is.
//!
//! A rule with a `source` comes from a file, such as Claude Code's settings, and is never stored. `keep_trusted` stops
//! the MCP servers of projects that are no longer trusted.

use std::{collections::BTreeMap, sync::Arc};

use drover_environments::{Environments, ProjectPath, WorkspaceInfo, Workspaces};
use drover_extensions::Extensions;
use drover_policy::{Action, judge};
use drover_protocol::{Explanation, Policy, PolicyCheck, Project, ProjectQuery, Timestamp};
use drover_requests::{Error, Result, require_settings};
use drover_store::Store;

const MAX_RULES: usize = 2000;

#[derive(Clone)]
pub struct Policies {
    pub(crate) store: Store,
    pub(crate) environments: Arc<Environments>,
    pub(crate) workspaces: Workspaces,
    pub(crate) extensions: Arc<Extensions>,
}

/// How many rules and trusted projects a policy holds.
fn size(policy: &Policy) -> usize {
    policy.rules.len() + policy.trusted.iter().map(|trust| 1 + trust.rules.len()).sum::<usize>()
}

impl Policies {
    pub async fn get(&self) -> Result<Policy> {
        Ok(self.store.policy().await?)
    }

    /// Replaces the policy. It fails if another has been stored since the `revision` that this one was made from.
    pub async fn put(&self, mut policy: Policy) -> Result<Policy> {
        let rules = || policy.rules.iter().chain(policy.trusted.iter().flat_map(|trust| &trust.rules));
        // Approvals may have taken it past the limit, and it must still be possible to shorten it.
        if size(&policy) > MAX_RULES && size(&policy) >= size(&self.get().await?) {
            return Err(Error::TooLarge(format!("the policy may have at most {MAX_RULES} rules and trusted projects")));
        }
        rules().try_for_each(drover_policy::check).map_err(|why| Error::invalid("bad_rule", why))?;
        if let Some(rule) = rules().find(|rule| rule.source.is_some()) {
            return Err(Error::invalid(
                "bad_rule",
                format!("the rule `{rule}`: leave out `source`, which Drover sets"),
            ));
        }
        self.resolve_projects(&mut policy).await?;
        let detail =
            format!("revision {} is not the latest; reload the policy, and make the change again", policy.revision);
        let stored = self.store.put_policy(policy, Timestamp::now()).await.map_err(|error| match error {
            drover_store::Error::Conflict => Error::Conflict { code: "stale_revision", detail },
            other => other.into(),
        });
        stored.inspect(|policy| self.extensions.servers.keep_trusted(policy))
    }

    /// Puts each project's id in the place of any other spelling of it. What is stored already is left as it is, so that a
    /// folder that has gone, or a machine that is down, stops no other change.
    async fn resolve_projects(&self, policy: &mut Policy) -> Result<()> {
        let stored = self.get().await?;
        let rules = policy.rules.iter_mut().filter(|rule| !stored.rules.contains(rule));
        let trusted = policy.trusted.iter_mut().filter(|trust| !stored.trusted.contains(trust));
        let projects = rules.filter_map(|rule| rule.project.as_mut()).chain(trusted.map(|trust| &mut trust.project));
        // Each spelling is resolved once, however many rules have it.
        let mut ids = BTreeMap::new();
        for project in projects.collect::<Vec<_>>() {
            let id = match ids.remove(project.as_str()) {
                Some(id) => id,
                None => self.project_id(project).await?,
            };
            let spelling = std::mem::replace(project, id.clone());
            ids.insert(spelling, id);
        }
        Ok(())
    }

    /// Resolves a project's path, as a person has written it, to the project's id.
    async fn project_id(&self, written: &str) -> Result<String> {
        let refuse = |why: &str| Error::invalid("bad_project", format!("the project {written:?}: {why}"));
        let project_path = ProjectPath::of(written.trim());
        if project_path.is_relative() {
            return Err(refuse(
                "give the full path of its folder, starting with / or ~, or leave it out for a rule that applies \
                 everywhere",
            ));
        }
        let snapshot = self.environments.snapshot_after_save().await;
        let workspace = self.workspaces.for_folder(&snapshot, Some(project_path.environment), "/", None).await?;
        workspace
            .project_of(project_path.folder)
            .await?
            .ok_or_else(|| refuse("there is no such folder; check its spelling"))
    }

    /// Explains the verdict that a command would get in a new session in that folder.
    pub async fn check(&self, check: PolicyCheck) -> Result<Explanation> {
        let snapshot = self.environments.snapshot_after_save().await;
        let policy = self.get().await?;
        let workspace = self.workspaces.for_folder(&snapshot, check.environment.as_deref(), &check.cwd, None).await?;
        let mode = check.mode.or(workspace.trusted_settings(&policy).await?.mode);
        // The settings' own mode is the last resort, so an error in that setting matters only here.
        if mode.is_none() {
            require_settings(&snapshot.settings, &["mode"])?;
        }
        let mode = mode.unwrap_or(snapshot.settings.mode);
        let WorkspaceInfo { access, warnings, .. } = workspace.probe(&policy, mode).await?;
        let judged = judge(&[Action::Tool("shell".into()), Action::Command(check.command)], &access.policy_context);
        Ok(Explanation {
            verdict: judged.verdict,
            mode,
            sandboxed: access.uses_sandbox(),
            findings: judged.findings,
            warnings,
        })
    }

    /// A folder's project, with its settings and what trusting it would grant.
    pub async fn project(&self, query: ProjectQuery) -> Result<Project> {
        let snapshot = self.environments.snapshot_after_save().await;
        let policy = self.get().await?;
        let workspace = self.workspaces.for_folder(&snapshot, query.environment.as_deref(), &query.cwd, None).await?;
        let info = workspace.probe(&policy, snapshot.settings.mode).await?;
        let trusted_settings = info.project.as_ref().map(|trusted| &trusted.settings);
        let mut project = Project {
            id: info.access.project.clone(),
            settings: None,
            trust: None,
            trusted: false,
            mode: Some(trusted_settings.and_then(|settings| settings.mode).unwrap_or(snapshot.settings.mode)),
            model: trusted_settings.and_then(|settings| settings.model.as_ref()).map(|model| model.to_string()),
            error: None,
            rules: info.access.policy_context.rules.iter().filter(|rule| rule.source.is_some()).cloned().collect(),
            warnings: info.warnings.clone(),
        };
        // The project's own files, trusted or not. `trust` is the entry of the policy that would trust them.
        let found = match &info.project {
            Some(trusted) => Ok(Some(trusted.clone())),
            None => workspace.project(&info.layout).await.map(|found| found.map(Arc::new)),
        };
        match found {
            Ok(Some(found)) => {
                project.settings = Some(found.text.clone());
                project.trust = Some(found.trust.clone());
            }
            Ok(None) => {}
            Err(error) => project.error = Some(error.to_string()),
        }
        let extension_set = self.extensions.extension_set(snapshot, Some(&info), Default::default()).await;
        if project.error.is_none() {
            // Adds the hooks' `env` and the skills' hooks to `settings` and `trust`, and works out `trusted`.
            project.error = extension_set.add_hook_trust(&info, &mut project).await.err();
        }
        if project.error.is_none() {
            info.claude_allow_rules.add_to_trust(info.trust.as_ref(), &mut project);
        }
        extension_set.add_server_trust(&info, &mut project).await;
        Ok(project)
    }
}
