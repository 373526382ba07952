//! A session's git worktree: its own branch, checked out in a folder of its own. The executor runs git.
//!
//! A [`Confinement`] is the sandbox in which git reads the agent's files. A [`MergePlan`] says what a merge would
//! bring, or has brought. [`SessionCreated`] holds a session's settings.

mod change;
mod create;
mod publish;
mod secrets;

use std::time::Duration;

use drover_exec::{Confinement, Merge, MergePlan, Removal, WorktreeDiff};
pub use drover_exec::{SetupStage, UpdateFrom};
use drover_protocol::{Diff, Folder, SessionCreated, SessionId};
use drover_requests::{Error, Result};
use drover_tools::CommandEnv;

pub use self::{
    create::NewCheckout,
    publish::{Outgoing, RepositoryFacts},
};
use crate::{diff_report::to_api_change, registry::Snapshot, workspace::Workspace, workspaces::Workspaces};

/// A handle on one session's worktree.
pub struct Checkout {
    pub workspace: Workspace,
    /// Identifies the worktree in each request to the executor.
    request: drover_exec::Worktree,
    path: String,
    branch: String,
}

impl Checkout {
    /// The worktree of an existing session.
    pub async fn of(
        workspaces: &Workspaces,
        snapshot: &Snapshot,
        id: &SessionId,
        settings: &SessionCreated,
    ) -> Result<Self> {
        let none = Error::Conflict { code: "no_worktree", detail: "the session has no worktree".into() };
        let tree = settings.worktree.as_ref().ok_or(none)?;
        let workspace = workspaces.for_session(snapshot, id, settings, &settings.environment).await?;
        let checkout = Self::new(workspaces, snapshot, workspace, id, &tree.origin, &tree.path).await?;
        Ok(Self { branch: tree.branch.clone(), ..checkout })
    }

    /// `origin` is the folder that the worktree is made from. `path` is the worktree's own, or empty if that is not
    /// known.
    async fn new(
        workspaces: &Workspaces,
        snapshot: &Snapshot,
        workspace: Workspace,
        id: &SessionId,
        origin: &str,
        path: &str,
    ) -> Result<Self> {
        // Probe from `/`, since the worktree itself may have gone.
        let workspace = Workspace { folders: vec!["/".to_owned()], ..workspace };
        let access = workspace.probe_without_rules().await?.access;
        let secrets = workspaces.keyring.secrets(&snapshot.settings);
        // `withheld` names the secret variables that no sandboxed command gets.
        let CommandEnv { variables: mut env, withheld, .. } = secrets.apply(workspace.variables.clone());
        // `choice` lists the sandbox mechanisms that the settings allow.
        let confinement = access.uses_sandbox().then(|| Confinement {
            hidden: access.policy_context.private_paths(),
            choice: access.settings.choice.clone(),
            withheld,
        });
        // An agent may have put programs in the workspace under the names of those that git runs.
        if let Some(search_path) = env.get_mut("PATH") {
            let writable: Vec<_> = [origin, path].into_iter().filter(|folder| !folder.is_empty()).collect();
            *search_path = drover_tools::search_path_without_workspace(search_path, &writable);
        }
        let inherits_env = workspace.variables.is_none();
        let request =
            drover_exec::Worktree { session: id.to_string(), origin: origin.into(), env, inherits_env, confinement };
        Ok(Self { workspace, request, path: path.to_owned(), branch: format!("drover/{id}") })
    }

    pub fn folder(&self) -> Folder {
        Folder::new(&self.workspace.environment, &self.path)
    }

    /// The folder that the worktree was made from.
    pub fn origin(&self) -> String {
        self.request.origin.display().to_string()
    }

    /// The sessions whose worktrees were made from this one. Their git folders lie in its own.
    pub async fn dependents(&self) -> Result<Vec<SessionId>> {
        let all =
            self.workspace.executor.worktrees(Duration::ZERO).await.map_err(|error| self.executor_error(error))?;
        Ok(all
            .into_iter()
            .filter(|(_, origin)| origin.starts_with(&self.path))
            .map(|(session, _)| session.into())
            .collect())
    }

    /// The difference from the base branch, and whether the worktree has taken in other people's commits.
    pub async fn diff(&self) -> Result<(Diff, bool)> {
        let found = self.workspace.executor.diff_worktree(&self.request, /* trusts_own_refs */ true).await;
        let found = found.map_err(|error| self.executor_error(error))?;
        let has_new_base = found.has_new_base;
        Ok((self.to_api_diff(found), has_new_base))
    }

    fn to_api_diff(&self, found: WorktreeDiff) -> Diff {
        let changes = found.changes.into_iter().map(|file| to_api_change(self.folder(), file)).collect();
        Diff { changes, patch: found.patch, warnings: found.warnings, ..Diff::default() }
    }

    /// Fails if removing it would lose a change, or a commit that no other branch has.
    pub async fn check_merged(&self) -> Result<()> {
        if self.workspace.executor.worktree_has_work(&self.request).await.map_err(|error| self.executor_error(error))? {
            let detail = "its worktree has work that is not merged; merge or discard it first".to_owned();
            return Err(Error::Conflict { code: "unmerged_work", detail });
        }
        Ok(())
    }

    /// Records when `setup` runs, so that what it leaves is not kept when the worktree goes.
    pub async fn note_setup(&self, stage: SetupStage) -> Result<()> {
        self.workspace
            .executor
            .note_worktree_setup(&self.request, stage)
            .await
            .map_err(|error| self.executor_error(error))
    }

    pub async fn merge(&self, merge: Merge) -> Result<MergePlan> {
        self.workspace.executor.merge_worktree(&self.request, merge).await.map_err(|error| self.executor_error(error))
    }

    /// Ends the session's processes, and removes the worktree. With `keeps_ignored_files`, the files that git ignores are
    /// moved to a folder that is kept.
    pub async fn remove(&self, keeps_ignored_files: bool) -> Result<()> {
        self.remove_keeping(keeps_ignored_files, /* keeps_work */ false, None).await.map(drop)
    }

    /// Like [`Self::remove`]. With `keeps_work`, the work that neither the user's repository nor the commit `published`
    /// has stays on a new branch, whose name is returned. Doing it again gives the same answer.
    pub async fn remove_keeping(
        &self,
        keeps_ignored_files: bool,
        keeps_work: bool,
        published: Option<&str>,
    ) -> Result<Option<String>> {
        let executor = &self.workspace.executor;
        executor.kill_session(&self.request.session).await.map_err(|error| self.executor_error(error))?;
        let removal = Removal {
            keeps_ignored_files,
            keeps_work_on: keeps_work.then(|| format!("{}-kept", self.branch)),
            published: published.map(str::to_owned),
        };
        executor.remove_worktree(&self.request, removal).await.map_err(|error| self.executor_error(error))
    }

    /// The worktrees that have not changed for `age`, in the environments that are connected.
    pub async fn list(workspaces: &Workspaces, snapshot: &Snapshot, age: Duration) -> Vec<(SessionId, Self)> {
        let mut found = Vec::new();
        let ready = snapshot.executors.iter().filter(|(_, executor)| executor.status() == drover_exec::Status::Ready);
        for (environment, executor) in ready {
            for (session, origin) in executor.worktrees(age).await.unwrap_or_default() {
                let id = SessionId::from(session);
                let origin = origin.display().to_string();
                if let Ok(workspace) = workspaces.for_folder(snapshot, Some(environment), "/", None).await
                    && let Ok(checkout) = Self::new(workspaces, snapshot, workspace, &id, &origin, "").await
                {
                    found.push((id, checkout));
                }
            }
        }
        found
    }

    /// Converts an error from the executor. A refusal by git becomes a conflict.
    fn executor_error(&self, error: drover_exec::Error) -> Error {
        match error {
            drover_exec::Error::Refused(detail) => Error::Conflict { code: "git_failed", detail },
            other => self.workspace.executor_error(other),
        }
    }
}
