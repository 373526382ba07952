//! The requests about worktrees.
//!
//! A [`Worktree`] names one session's. Its *base* is the branch that it came from. A *pack* is git's file of objects,
//! and a *transfer* carries a large file in chunks. A `check_command` is what the warnings about the check are about.

use std::{fs::File, path::PathBuf, time::Duration};

use serde::de::DeserializeOwned;

use super::{Error, Executor, Target};
use crate::wire::{
    CreatedWorktree, Merge, MergePlan, NewWorktree, OutgoingCommits, PackSummary, Removal, Request, SetupStage,
    UpdateFrom, Worktree, WorktreeAction, WorktreeDiff, WorktreeFacts, WorktreeInspection, WorktreeOutcome,
};

impl Executor {
    /// Creates a session's worktree. Doing it again changes nothing.
    pub async fn create_worktree(&self, worktree: &Worktree, new: NewWorktree) -> Result<CreatedWorktree, Error> {
        self.on_worktree(worktree, WorktreeAction::Create(new)).await
    }

    /// How it differs from its base. With `trusts_own_refs`, what the agent says it has fetched counts as base too.
    pub async fn diff_worktree(&self, worktree: &Worktree, trusts_own_refs: bool) -> Result<WorktreeDiff, Error> {
        self.on_worktree(worktree, WorktreeAction::Diff { trusts_own_refs }).await
    }

    /// Whether removing it would lose a change, or a commit that no other branch has.
    pub async fn worktree_has_work(&self, worktree: &Worktree) -> Result<bool, Error> {
        self.on_worktree(worktree, WorktreeAction::HasWork).await
    }

    pub async fn inspect_worktree(
        &self,
        worktree: &Worktree,
        check_command: Option<&str>,
    ) -> Result<WorktreeInspection, Error> {
        self.on_worktree(worktree, WorktreeAction::Inspect { check_command: check_command.map(str::to_owned) }).await
    }

    pub async fn worktree_facts(&self, worktree: &Worktree) -> Result<WorktreeFacts, Error> {
        self.on_worktree(worktree, WorktreeAction::Facts).await
    }

    /// Those of some one-line texts that a file held in the commit that the worktree came from.
    pub async fn find_in_base(&self, worktree: &Worktree, texts: Vec<String>) -> Result<Vec<String>, Error> {
        self.on_worktree(worktree, WorktreeAction::FindInBase { texts }).await
    }

    /// The paths in which its files conflict with those of another session's worktree.
    pub async fn worktree_conflicts(&self, worktree: &Worktree, session: &str) -> Result<Vec<String>, Error> {
        self.on_worktree(worktree, WorktreeAction::ConflictsWith { session: session.to_owned() }).await
    }

    /// Commits what it holds, and signs its commits if the user wants that. Doing it again changes nothing.
    pub async fn commit_worktree(
        &self,
        worktree: &Worktree,
        message: &str,
        is_forced: bool,
        check_command: Option<&str>,
    ) -> Result<WorktreeOutcome, Error> {
        let check_command = check_command.map(str::to_owned);
        self.on_worktree(worktree, WorktreeAction::Commit { message: message.to_owned(), is_forced, check_command })
            .await
    }

    /// Merges other commits into it. Doing it again changes nothing.
    pub async fn update_worktree(
        &self,
        worktree: &Worktree,
        source: UpdateFrom,
        is_dry_run: bool,
        check_command: Option<&str>,
    ) -> Result<WorktreeOutcome, Error> {
        let check_command = check_command.map(str::to_owned);
        self.on_worktree(worktree, WorktreeAction::Update { source, is_dry_run, check_command }).await
    }

    /// Tells a worktree when its `setup` runs. What that leaves is not kept when the worktree goes.
    pub async fn note_worktree_setup(&self, worktree: &Worktree, stage: SetupStage) -> Result<(), Error> {
        self.on_worktree(worktree, WorktreeAction::NoteSetup(stage)).await
    }

    /// Moves a worktree that holds no work to another commit of its base.
    pub async fn start_worktree_from(&self, worktree: &Worktree, commit: &str) -> Result<(), Error> {
        self.on_worktree(worktree, WorktreeAction::StartFrom { commit: commit.to_owned() }).await
    }

    /// Makes a file, or one hunk of it, as it is on the base. False if the worktree's files are no longer `tree`.
    pub async fn revert_in_worktree(
        &self,
        worktree: &Worktree,
        path: &str,
        hunk: Option<&str>,
        tree: &str,
    ) -> Result<bool, Error> {
        let action =
            WorktreeAction::Revert { path: path.to_owned(), hunk: hunk.map(str::to_owned), tree: tree.to_owned() };
        self.on_worktree(worktree, action).await
    }

    pub async fn merge_worktree(&self, worktree: &Worktree, merge: Merge) -> Result<MergePlan, Error> {
        self.on_worktree(worktree, WorktreeAction::Merge(merge)).await
    }

    /// Removes a worktree, and gives the branch that keeps its work if there is one. Doing it again changes nothing.
    pub async fn remove_worktree(&self, worktree: &Worktree, removal: Removal) -> Result<Option<String>, Error> {
        self.on_worktree(worktree, WorktreeAction::Remove(removal)).await
    }

    /// Each worktree that has not changed for `age`: its session, and the user's folder that it was made for.
    pub async fn worktrees(&self, age: Duration) -> Result<Vec<(String, PathBuf)>, Error> {
        self.send_request(Target::StartIfNeeded, Request::Worktrees { age }).await
    }

    /// Commits of the user's repository that a forge is likely to have too, so that a fetch can leave them out.
    pub async fn known_commits(&self, worktree: &Worktree) -> Result<Vec<String>, Error> {
        self.on_worktree(worktree, WorktreeAction::KnownCommits).await
    }

    /// Whether the user's repository has a commit, with all that it leads to.
    pub async fn has_commit(&self, worktree: &Worktree, commit: &str) -> Result<bool, Error> {
        self.on_worktree(worktree, WorktreeAction::HasCommit { commit: commit.to_owned() }).await
    }

    /// Whether one commit leads to another, or is the same. False if the user's repository lacks either.
    pub async fn is_ancestor(&self, worktree: &Worktree, ancestor: &str, of: &str) -> Result<bool, Error> {
        self.on_worktree(worktree, WorktreeAction::IsAncestor { ancestor: ancestor.to_owned(), of: of.to_owned() })
            .await
    }

    /// Adds a pack's objects to the user's repository, and moves no ref. It fails unless the commit `tip` is then whole.
    pub async fn receive_pack(&self, worktree: &Worktree, pack: File, tip: &str) -> Result<(), Error> {
        self.with_transfer(|transfer| async move {
            self.upload(&transfer, pack).await?;
            self.on_worktree(worktree, WorktreeAction::ReceivePack { transfer, tip: tip.to_owned() }).await
        })
        .await
    }

    /// The pack that a push of these commits sends.
    pub async fn pack(&self, worktree: &Worktree, commits: OutgoingCommits) -> Result<(PackSummary, File), Error> {
        self.download_output(worktree, |transfer| WorktreeAction::Pack { commits, transfer }).await
    }

    /// All that a push of these commits would publish, uncompressed, and the path of a file in that which
    /// `.worktreeinclude` has had copied. Each object is a line `TYPE ID SIZE PATH`, its content, and a line end.
    /// The forge's own versions of the changed files come first, with the type `published`.
    pub async fn list_contents(
        &self,
        worktree: &Worktree,
        commits: OutgoingCommits,
    ) -> Result<(Option<String>, File), Error> {
        self.download_output(worktree, |transfer| WorktreeAction::ListContents { commits, transfer }).await
    }

    /// The content of a Git LFS object.
    pub async fn lfs_object(&self, worktree: &Worktree, oid: &str) -> Result<File, Error> {
        let action = |transfer| WorktreeAction::LfsObject { oid: oid.to_owned(), transfer };
        self.download_output(worktree, action).await.map(|((), content)| content)
    }

    /// Carries out an action that fills a transfer. Gives its answer, and the transfer's content.
    async fn download_output<T: DeserializeOwned>(
        &self,
        worktree: &Worktree,
        action: impl FnOnce(String) -> WorktreeAction,
    ) -> Result<(T, File), Error> {
        self.with_transfer(|transfer| async move {
            let answer = self.on_worktree(worktree, action(transfer.clone())).await?;
            Ok((answer, self.download(&transfer).await?))
        })
        .await
    }

    async fn on_worktree<T: DeserializeOwned>(&self, worktree: &Worktree, action: WorktreeAction) -> Result<T, Error> {
        self.send_request(Target::StartIfNeeded, Request::Worktree { worktree: worktree.clone(), action }).await
    }
}
