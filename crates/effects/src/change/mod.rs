//! Carries out a change's inspections and actions: commits, merges, pushes and all that is written to its pull request.
//!
//! Any action may be run again after a crash, so each looks first whether it has happened. A [`Checkout`] is the handle
//! on the worktree, in whichever environment that is. Only the server talks to the forge.

mod activity;
mod commit;
mod failure;
mod pull_request;
mod push;
pub(crate) mod remote;
mod text;

use std::{path::PathBuf, sync::Arc};

use drover_accounts::Meter;
use drover_environments::{Checkout, RepositoryFacts, UpdateFrom};
use drover_protocol::{ActionOutcome, ChangeAction, Inspection, Message, UpdateSource, WorktreeChange};
use drover_requests::Result;
use drover_session::ChangeState;

pub use self::activity::activity;
pub(crate) use self::{commit::latest_request, failure::Failure, text::start_of};
use self::{failure::ActionResult, text::Redactor};
use crate::{control::Control, forge_access::ForgeAccess, model::ModelCaller, tool_factory::ToolFactory};

/// The longest error that goes into the log. A hook on the forge or git itself may print any amount.
const MAX_ERROR_BYTES: usize = 4 << 10;

/// Does one inspection or one action.
pub(crate) struct ChangeRunner {
    pub factory: ToolFactory,
    pub forges: ForgeAccess,
    pub meter: Arc<Meter>,
    pub control: Arc<dyn Control>,
    /// The model that writes commit messages, if one is to be asked.
    pub model: Option<ModelCaller>,
    pub change: ChangeState,
    /// The change as the API shows it. It is empty for a child's.
    pub summary: WorktreeChange,
    /// The last message that the agent was sent.
    pub latest_request: Option<Message>,
    /// Drover's home on the server's machine.
    pub server_home: PathBuf,
}

impl ChangeRunner {
    pub async fn inspect(self) -> Result<Inspection, String> {
        let inspected = async { self.checkout().await?.inspect(self.change.check_command()).await };
        match inspected.await {
            Ok(inspection) => Ok(inspection),
            Err(error) => Err(self.for_log(&error.to_string()).await),
        }
    }

    pub async fn act(self, action: ChangeAction) -> ActionOutcome {
        let retry_command = self.retry_command(&action);
        let mut outcome = match self.carry_out(action).await {
            Ok(ActionOutcome::Refused { error }) => Failure::Refused(error).into_outcome(retry_command.as_deref()),
            Ok(outcome) => outcome,
            Err(failure) => failure.into_outcome(retry_command.as_deref()),
        };
        if let ActionOutcome::Unavailable { error, .. } | ActionOutcome::Refused { error } = &mut outcome {
            *error = self.for_log(error).await;
        }
        outcome
    }

    async fn carry_out(&self, action: ChangeAction) -> ActionResult {
        match action {
            ChangeAction::Commit { force } => self.commit(force).await,
            ChangeAction::Update { source } => self.update(source).await,
            ChangeAction::Land { force, tree } => self.land(force, tree.as_deref()).await,
            ChangeAction::Push { commit, replaces, force } => {
                self.push(&self.remote().await?, &commit, &replaces, force).await
            }
            ChangeAction::Open => self.open(&self.remote().await?).await,
            ChangeAction::Describe { draft } => self.describe(&self.remote().await?, draft).await,
            ChangeAction::Reply { key, thread, text } => {
                self.reply(&self.remote().await?, &key, thread.as_deref(), &text).await
            }
            ChangeAction::MergePullRequest { commit } => self.merge_pull_request(&self.remote().await?, &commit).await,
            // No push has succeeded, so the forge has nothing to clean up.
            ChangeAction::ClosePullRequest | ChangeAction::DeleteBranch { .. }
                if self.change.repository().is_none() =>
            {
                Ok(ActionOutcome::Done)
            }
            ChangeAction::ClosePullRequest => self.close_pull_request(&self.remote().await?).await,
            ChangeAction::DeleteBranch { commits } => self.delete_branch(&self.remote().await?, &commits).await,
            ChangeAction::RemoveWorktree { keeps_work, published } => {
                self.remove_worktree(keeps_work, published.as_deref()).await
            }
        }
    }

    async fn update(&self, source: UpdateSource) -> ActionResult {
        let checkout = self.checkout().await?;
        let from = match source {
            UpdateSource::LocalBase => UpdateFrom::LocalBase,
            UpdateSource::ForgeBase | UpdateSource::ForgeBaseConflicts => {
                let id = self.fetch_base(&self.remote().await?, &checkout).await?;
                UpdateFrom::Commit { id, is_base: true }
            }
            UpdateSource::ForgeBranch => {
                match self.remote().await?.fetch(&checkout, self.branch()).await? {
                    Some(id) => UpdateFrom::Commit { id, is_base: false },
                    // The branch has gone from the forge, and the other person's commit with it.
                    None => {
                        let inspection = checkout.inspect(self.change.check_command()).await?;
                        return Ok(ActionOutcome::Changed { inspection });
                    }
                }
            }
        };
        let is_dry_run = source == UpdateSource::ForgeBaseConflicts;
        Ok(match checkout.update(from, is_dry_run, self.change.check_command()).await? {
            ActionOutcome::Changed { .. } if is_dry_run => ActionOutcome::Done,
            outcome => outcome,
        })
    }

    async fn land(&self, force: bool, tree: Option<&str>) -> ActionResult {
        let checkout = self.checkout().await?;
        let facts = checkout.facts().await?;
        let title = self.title(&facts, &self.redactor(&checkout, &facts).await?);
        Ok(checkout.land(&title, force, tree).await?)
    }

    async fn remove_worktree(&self, keeps_work: bool, published: Option<&str>) -> ActionResult {
        self.control.before_worktree_removal(&self.factory.session).await?;
        // Only a person who discards a change has asked to lose the files that git does not carry.
        let keeps_ignored_files = self.change.ended.as_ref().is_some_and(|ended| ended.closed.merged || ended.on_forge);
        let kept_on = self.checkout().await?.remove_keeping(keeps_ignored_files, keeps_work, published).await?;
        Ok(ActionOutcome::Removed { kept_on })
    }

    async fn checkout(&self) -> Result<Checkout> {
        let ToolFactory { workspaces, snapshot, session, session_settings, .. } = &self.factory;
        Checkout::of(workspaces, snapshot, session, session_settings).await
    }

    fn branch(&self) -> &str {
        &self.change.worktree.branch
    }

    /// Makes the redactor for all that leaves the machine with this change.
    async fn redactor(&self, checkout: &Checkout, facts: &RepositoryFacts) -> Result<Redactor> {
        let masker = self.factory.masker().await?.with(&facts.included_values);
        let machine = checkout.workspace.probe_without_rules().await?.access.policy_context;
        let worktree = &self.change.worktree;
        let mut folders = vec![
            (worktree.path.clone(), "."),
            (worktree.origin.clone(), "."),
            (machine.drover_home.display().to_string(), "$DROVER_HOME"),
            (self.server_home.display().to_string(), "$DROVER_HOME"),
            (machine.user_home.display().to_string(), "~"),
        ];
        folders.extend(self.factory.workspaces.keyring.variables.get("HOME").map(|home| (home.clone(), "~")));
        Ok(Redactor::new(masker, folders))
    }

    /// The command with which a person has a refused action tried again. There is none once the change has ended.
    fn retry_command(&self, action: &ChangeAction) -> Option<String> {
        if self.change.ended.is_some() || matches!(action, ChangeAction::Reply { .. }) {
            return None;
        }
        let subcommand = if self.summary.merge.is_some() { "merge" } else { "pr" };
        Some(format!("drover {subcommand} {}", self.factory.session))
    }

    /// Masks and bounds an error. The session's own secrets are known only while its environment can be reached.
    async fn for_log(&self, error: &str) -> String {
        let factory = &self.factory;
        let masker = match factory.masker().await {
            Ok(masker) => masker,
            Err(_) => factory.workspaces.known_secrets(&factory.snapshot.settings).apply(None).masker,
        };
        drover_session::head_and_tail(&masker.mask(error), MAX_ERROR_BYTES)
    }
}
