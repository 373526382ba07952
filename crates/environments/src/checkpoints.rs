//! Opening, comparing and restoring the checkpoints of a session's folders, wherever they are.
//!
//! A checkpoint is an executor's record of what one turn changed in a session's folders. A shortfall is a reason why a
//! rewind would be incomplete. "Format 1" checkpoints were written by an earlier release.
//!
//! [`Files`] selects the checkpoints that a diff or a rewind covers. `is_forced` also takes back changes that may be
//! somebody else's, and `is_partial` lets a rewind go ahead despite a shortfall.
//!
//! A `Checkpoint` with no `id` records that none was taken of its folder. A `Restore` with no `id` is a dry run;
//! otherwise the id names the new checkpoint that saves what the rewind overwrites. `private_paths` are the credentials
//! and Drover's home, which no checkpoint goes into.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use drover_exec::{Comparison, Format1, Restore, SelectedCheckpoint, Selection, TurnStart};
use drover_protocol::{
    Change, Checkpoint, Diff, FilesRestored, Folder, RewindStarted, SecretId, SessionCreated, SessionId,
};
use drover_requests::{Error, Result};
use drover_session::{Files, Restoring, State, is_format1};
use futures_util::future::join_all;

use crate::{diff_report::DiffBuilder, registry::Snapshot, workspace::Workspace, workspaces::Workspaces};

/// How often an executor is asked to finish a rewind that it may have begun.
const RESTORE_ATTEMPTS: u32 = 3;

/// A handle on one session's checkpoints, in all its environments.
pub struct Checkpoints {
    workspaces: Workspaces,
    snapshot: Arc<Snapshot>,
    session: SessionId,
    settings: SessionCreated,
    /// The session's secret answers, which are masked in diffs.
    secrets: Vec<SecretId>,
    /// The times in which the session did no work under its checkpoints of format 1, in milliseconds.
    format1_pauses: Vec<std::ops::Range<i64>>,
    /// Set once the session's worktree is closed: true if it was merged, false if it was discarded.
    worktree_merged: Option<bool>,
}

/// The selected checkpoints that one environment holds.
struct EnvironmentCheckpoints {
    workspace: Workspace,
    selection: Selection,
    folders: Vec<Folder>,
}

impl Checkpoints {
    pub fn new(workspaces: Workspaces, snapshot: Arc<Snapshot>, session: SessionId, state: &State) -> Self {
        Self {
            workspaces,
            snapshot,
            session,
            settings: state.settings.clone(),
            secrets: state.grants.secrets.clone(),
            format1_pauses: state.format1_pauses(),
            worktree_merged: state.undo.worktree_merged,
        }
    }

    /// Opens the turn's checkpoints. Returns one for each folder, and warnings.
    pub async fn begin_turn(self, turn: u32) -> (Vec<Checkpoint>, Vec<String>) {
        let id = format!("{}-{turn}", self.session);
        let environments = self.settings.environment_ids();
        let begun = join_all(environments.iter().map(|environment| self.begin_in(environment, &id))).await;
        let mut checkpoints = Vec::new();
        let mut warnings = Vec::new();
        for (environment, begun) in environments.iter().zip(begun) {
            let is_wanted = self.snapshot.settings.agent.checkpoints;
            for path in outermost(self.settings.workspace(environment)) {
                if is_wanted && let Err(error) = &begun {
                    warnings.push(format!("changes to {path} in this turn cannot be undone: {error}"));
                }
                let id = (is_wanted && begun.is_ok()).then(|| id.clone());
                checkpoints.push(Checkpoint { folder: Folder::new(environment, path), id });
            }
            warnings.extend(begun.unwrap_or_default());
        }
        (checkpoints, warnings)
    }

    /// Opens a checkpoint in one environment, and returns the executor's warnings.
    async fn begin_in(&self, environment: &str, checkpoint: &str) -> Result<Vec<String>> {
        let workspace = self.workspace(environment).await?;
        let policy_context = workspace.probe_without_rules().await?.access.policy_context;
        let mut folders = Vec::new();
        if self.snapshot.settings.agent.checkpoints {
            // Commands may write to the repository's git folders, also where those lie above the workspace.
            folders = outermost([&policy_context.workspace[..], &policy_context.git].concat());
        }
        let start = TurnStart {
            session: self.session.to_string(),
            checkpoint: checkpoint.to_owned(),
            folders,
            private_paths: policy_context.private_paths(),
            max_bytes: self.max_bytes(),
        };
        workspace.executor.begin_turn(start).await.map_err(|error| workspace.executor_error(error))
    }

    /// Has the executors record what the session has changed so far. If this is lost, the next diff or turn does it.
    pub fn record_changes(self, ended_turn: Option<u32>) {
        for environment in self.settings.environment_ids() {
            if let Ok(executor) = self.snapshot.executor(&environment).cloned() {
                let session = self.session.clone();
                tokio::spawn(async move { executor.record_changes(session.as_str(), ended_turn).await });
            }
        }
    }

    /// Gives checkpoints to a fork. If an environment cannot be reached, the fork lacks those there, which a rewind
    /// reports.
    pub async fn share(&self, fork: &SessionId, checkpoints: Vec<Checkpoint>) {
        for (environment, executor) in &self.snapshot.executors {
            let held = checkpoints.iter().filter(|checkpoint| checkpoint.folder.environment == *environment);
            let ids: Vec<_> = held.filter_map(|checkpoint| checkpoint.id.clone()).collect();
            if !ids.is_empty() && executor.status() == drover_exec::Status::Ready {
                drop(executor.share_checkpoints(self.session.as_str(), fork.as_str(), ids).await);
            }
        }
    }

    /// The session's changes in the checkpoints that `files` selects. The files in `shown_by_git` are left out, unless
    /// git ignores them.
    pub async fn diff(&self, files: &Files, shown_by_git: Option<&Folder>) -> Result<Diff> {
        let mut report = self.report(files);
        for environment in environments(files) {
            let compared = async {
                let EnvironmentCheckpoints { workspace, mut selection, folders } =
                    self.checkpoints_in(&environment, files).await?;
                let shown = shown_by_git.filter(|folder| folder.environment == environment);
                let is_shown = |path: &Path| shown.is_some_and(|folder| path.starts_with(&folder.path));
                selection.folders.retain(|folder| !is_shown(folder));
                let wants_patch = true;
                let mut compared = workspace
                    .executor
                    .compare_checkpoints(selection, wants_patch)
                    .await
                    .map_err(|error| workspace.executor_error(error))?;
                compared.changes.retain(|change| change.is_ignored || !is_shown(Path::new(&change.path)));
                // A worktree begins without folders such as `node_modules`, so its `setup` or its agent always makes them.
                compared
                    .left
                    .retain(|left| left.reason != drover_exec::Reason::MadeByTools || !is_shown(Path::new(&left.path)));
                Ok((compared, folders))
            };
            match compared.await {
                Ok((compared, folders)) => report.add(&environment, &folders, compared),
                Err(error @ Error::Unreachable(_)) => return Err(error),
                Err(error) => report.add_shortfall(format!("the changes in {environment} cannot be read: {error}")),
            }
        }
        self.mask(Diff { shortfall: None, can_force: false, ..report.finish() }).await
    }

    /// The files that the session has changed, but for those that git ignores. An environment that cannot tell is left
    /// out.
    pub async fn changed_files(&self, files: &Files) -> Vec<Change> {
        let mut report = DiffBuilder::new(&self.settings.environment);
        for environment in environments(files) {
            let Ok(held) = self.checkpoints_in(&environment, files).await else { continue };
            let wants_patch = false;
            if let Ok(mut compared) = held.workspace.executor.compare_checkpoints(held.selection, wants_patch).await {
                compared.changes.retain(|change| !change.is_ignored);
                report.add(&environment, &held.folders, compared);
            }
        }
        self.mask(report.finish()).await.map(|diff| diff.changes).unwrap_or_default()
    }

    /// The changes that a rewind would take back. It touches no file.
    pub async fn plan_rewind(&self, files: &Files, is_forced: bool) -> Result<Diff> {
        let mut report = self.report(files);
        for environment in environments(files) {
            let planned = async {
                let EnvironmentCheckpoints { workspace, selection, folders } =
                    self.checkpoints_in(&environment, files).await?;
                Ok((restore(&workspace, Restore { selection, id: None, is_forced, is_partial: true }).await?, folders))
            };
            match planned.await {
                Ok((planned, folders)) => report.add(&environment, &folders, planned),
                // The outage may be temporary, and the conversation must not be rewound without its files.
                Err(error @ Error::Unreachable(_)) => return Err(error),
                Err(error) => report.add_shortfall(format!("the changes in {environment} cannot be read: {error}")),
            }
        }
        self.mask(report.finish()).await
    }

    /// Takes the changes back in every environment. If that fails in one, those before it are changed back.
    pub async fn restore(self, Restoring { asked, files, .. }: Restoring) -> Result<FilesRestored> {
        let RewindStarted { checkpoint, force: is_forced, partial: is_partial, .. } = asked;
        let mut report = self.report(&files);
        let mut done = Vec::new();
        for environment in environments(&files) {
            let restored = async {
                let held = self.checkpoints_in(&environment, &files).await?;
                let selection = held.selection.clone();
                let id = Some(checkpoint.clone());
                Ok((restore(&held.workspace, Restore { selection, id, is_forced, is_partial }).await?, held))
            };
            match restored.await {
                Ok((restored, held)) => {
                    report.add(&environment, &held.folders, restored);
                    done.push(held);
                }
                Err(Error::Unreachable(why)) => {
                    let why = format!("{why}; it is not known whether its files were restored, so rewind again");
                    return Err(Error::Unreachable(why + &roll_back(done, &checkpoint).await));
                }
                Err(error) if is_partial => report.add_shortfall(format!("{environment} was not changed: {error}")),
                Err(error) => return Err(Error::Internal(error.to_string() + &roll_back(done, &checkpoint).await)),
            }
        }
        let Diff { warnings, copies, .. } = self.mask(report.finish()).await?;
        Ok(FilesRestored { warnings, copies })
    }

    /// Hides the known secrets, in names as in contents.
    pub async fn mask(&self, mut diff: Diff) -> Result<Diff> {
        let mut texts = vec![&mut diff.patch];
        texts.extend(diff.changes.iter_mut().map(|change| &mut change.path));
        texts.extend(diff.refs.iter_mut().map(|change| &mut change.name));
        texts.extend(diff.warnings.iter_mut().chain(&mut diff.shortfall));
        self.mask_texts(texts).await?;
        Ok(diff)
    }

    /// Hides the known secrets in each of these texts.
    pub async fn mask_texts(&self, mut texts: Vec<&mut String>) -> Result<()> {
        for environment in self.settings.environment_ids() {
            // An environment that has been removed has no variables any more.
            let Ok(workspace) = self.workspace(&environment).await else { continue };
            let mut secrets = self.workspaces.secrets(&self.snapshot.settings, &workspace, &self.secrets).await?;
            // A workspace that has gone has no settings any more.
            if let Ok(info) = workspace.probe_without_rules().await {
                let files = workspace.claude_settings(&info.layout).await?;
                let documents = files.iter().filter_map(|settings| settings.document.as_ref().ok());
                secrets.from_settings.extend(documents.flat_map(drover_config::settings_env));
            }
            let masker = secrets.apply(workspace.variables).masker;
            for text in &mut texts {
                **text = masker.mask(text.as_str());
            }
        }
        Ok(())
    }

    /// Starts a report, with warnings for the checkpoints that are known to be missing.
    fn report(&self, files: &Files) -> DiffBuilder {
        let mut report = DiffBuilder::new(&self.settings.environment);
        // Some checkpoints have gone with a worktree, or stayed behind when the session was imported.
        if files.are_some_forgotten {
            report.add_shortfall(
                match self.worktree_merged {
                    Some(true) => "the session's worktree has been merged; use git to see or revert that work",
                    Some(false) => "the session's worktree has been discarded",
                    None => "the session has no checkpoint from that time",
                }
                .to_owned(),
            );
        }
        for Checkpoint { folder, .. } in files.checkpoints.iter().filter(|checkpoint| checkpoint.id.is_none()) {
            report.add_shortfall(format!("no checkpoint was taken of {} in some turns", folder.path));
        }
        report
    }

    /// Collects the checkpoints of `files` that lie in one environment, in the form that its executor takes.
    async fn checkpoints_in(&self, environment: &str, files: &Files) -> Result<EnvironmentCheckpoints> {
        let mut checkpoints = Vec::new();
        let mut folders = Vec::new();
        for checkpoint in files.checkpoints.iter().filter(|checkpoint| checkpoint.folder.environment == environment) {
            let Some(id) = checkpoint.id.clone() else { continue };
            let format1 = is_format1(checkpoint).then(|| Format1 {
                folder: checkpoint.folder.path.clone().into(),
                pauses_ms: self.format1_pauses.clone(),
            });
            checkpoints.push(SelectedCheckpoint { id, format1 });
            if !folders.contains(&checkpoint.folder) {
                folders.push(checkpoint.folder.clone());
            }
        }
        // One checkpoint holds all the folders of an environment.
        checkpoints.dedup();
        let workspace = self.workspace(environment).await?;
        // Probe from `/`, since the session may have deleted its own folder.
        let anywhere = Workspace { folders: vec!["/".to_owned()], ..self.workspace(environment).await? };
        let selection = Selection {
            session: self.session.to_string(),
            checkpoints,
            folders: folders.iter().map(|folder| PathBuf::from(&folder.path)).collect(),
            private_paths: anywhere.probe_without_rules().await?.access.policy_context.private_paths(),
            max_bytes: self.max_bytes(),
        };
        Ok(EnvironmentCheckpoints { workspace, selection, folders })
    }

    /// The session's workspace in one environment.
    async fn workspace(&self, environment: &str) -> Result<Workspace> {
        self.workspaces.for_session(&self.snapshot, &self.session, &self.settings, environment).await
    }

    fn max_bytes(&self) -> u64 {
        self.snapshot.settings.retention.checkpoint_mib.saturating_mul(1 << 20)
    }
}

/// Sends a rewind to the executor, with retries. One that has died half way finishes it when it is asked again.
async fn restore(workspace: &Workspace, restore: Restore) -> Result<Comparison> {
    let mut attempts = 1;
    loop {
        match workspace.executor.restore(restore.clone()).await {
            Err(drover_exec::Error::Unreachable(_)) if restore.id.is_some() && attempts < RESTORE_ATTEMPTS => {
                attempts += 1;
            }
            answer => return answer.map_err(|error| workspace.executor_error(error)),
        }
    }
}

/// Undoes a rewind in the environments where it is done. Returns text about any failures, to append to an error.
async fn roll_back(done: Vec<EnvironmentCheckpoints>, checkpoint: &str) -> String {
    let mut failures = String::new();
    for EnvironmentCheckpoints { workspace, selection, .. } in done {
        let selection = Selection {
            checkpoints: vec![SelectedCheckpoint { id: checkpoint.to_owned(), format1: None }],
            ..selection
        };
        let back = Restore { selection, id: Some(format!("{checkpoint}-back")), is_forced: false, is_partial: true };
        if let Err(error) = restore(&workspace, back).await {
            failures += &format!("; the files in {} stay rewound: {error}", workspace.environment);
        }
    }
    failures
}

/// The environments that hold any of these checkpoints, each once.
fn environments(files: &Files) -> Vec<String> {
    let taken = files.checkpoints.iter().filter(|checkpoint| checkpoint.id.is_some());
    let mut environments: Vec<_> = taken.map(|checkpoint| checkpoint.folder.environment.clone()).collect();
    environments.sort();
    environments.dedup();
    environments
}

/// Drops each folder that lies within another of the list, whose checkpoint covers it.
fn outermost<P: AsRef<Path>>(mut folders: Vec<P>) -> Vec<P> {
    folders.sort_by(|one, other| one.as_ref().cmp(other.as_ref()));
    folders.dedup_by(|inner, outer| inner.as_ref().starts_with(outer.as_ref()));
    folders
}
