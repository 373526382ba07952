//! What the server needs of a worktree in order to push it to a forge, and to fetch from one.
//!
//! A *pack* is git's file of objects. `remote_has` are commits that the forge has, of which those that the user's
//! repository lacks count for nothing.

use std::fs::File;

use drover_exec::OutgoingCommits;
use drover_protocol::Change;
use drover_requests::{Error, Result};

use super::{Checkout, secrets};
use crate::diff_report::to_api_change;

/// What a commit's message and a pull request are written from.
#[derive(Clone, Debug, Default)]
pub struct RepositoryFacts {
    /// The address of the remote `origin`, or else of the only one, with no login.
    pub remote_url: Option<String>,
    /// The messages of the base's latest commits, the newest first.
    pub recent_messages: Vec<String>,
    /// The subjects of the worktree's own commits, the oldest first.
    pub own_subjects: Vec<String>,
    /// What the next commit would change, up to 1,000 files. Paths are from the top of the worktree.
    pub uncommitted_files: Vec<Change>,
    /// The commit of the base's remote-tracking branch, such as `origin/main`.
    pub tracking_commit: Option<String>,
    /// The text of git's `commit.template`.
    pub commit_template: Option<String>,
    /// As it is on the base.
    pub pull_request_template: Option<String>,
    /// What looks secret in the files that `.worktreeinclude` has had copied, and is in no committed file.
    pub included_values: Vec<String>,
}

/// What a push sends.
pub struct Outgoing {
    /// A temporary file, at its start.
    pub pack: File,
    /// The SHA-256 and the size of each Git LFS object that the pack points to.
    pub lfs_objects: Vec<(String, u64)>,
    /// The subjects of the commits that the forge lacks and the session did not make.
    pub foreign_commits: Vec<String>,
    /// The ids of the latest of those, which lead to the others.
    pub foreign_tips: Vec<String>,
}

impl Checkout {
    pub async fn facts(&self) -> Result<RepositoryFacts> {
        let executor = &self.workspace.executor;
        let facts = executor.worktree_facts(&self.request).await.map_err(|error| self.executor_error(error))?;
        let mut included_values = secrets::secret_values(&facts.included_texts);
        if !included_values.is_empty() {
            // A value that the repository holds already, such as a password in an example, is no secret.
            let public = executor.find_in_base(&self.request, included_values.clone()).await;
            let public = public.map_err(|error| self.executor_error(error))?;
            included_values.retain(|value| !public.contains(value));
        }
        Ok(RepositoryFacts {
            remote_url: facts.remote_url,
            recent_messages: facts.recent_messages,
            own_subjects: facts.own_subjects,
            uncommitted_files: facts
                .uncommitted_files
                .into_iter()
                .map(|file| to_api_change(self.folder(), file))
                .collect(),
            tracking_commit: facts.tracking_commit,
            commit_template: facts.commit_template,
            pull_request_template: facts.pull_request_template,
            included_values,
        })
    }

    /// Commits that a forge is likely to have too, so that a fetch can leave them out.
    pub async fn known_commits(&self) -> Result<Vec<String>> {
        self.workspace.executor.known_commits(&self.request).await.map_err(|error| self.executor_error(error))
    }

    /// Whether the user's repository has a commit, with all that it leads to.
    pub async fn has_commit(&self, id: &str) -> Result<bool> {
        self.workspace.executor.has_commit(&self.request, id).await.map_err(|error| self.executor_error(error))
    }

    /// Whether one commit leads to another, or is the same. False if the user's repository lacks either.
    pub async fn is_ancestor(&self, ancestor: &str, of: &str) -> Result<bool> {
        self.workspace
            .executor
            .is_ancestor(&self.request, ancestor, of)
            .await
            .map_err(|error| self.executor_error(error))
    }

    /// Adds a fetched pack to the user's repository, and moves no ref. It fails unless the commit `tip` is then whole.
    pub async fn receive_pack(&self, pack: File, tip: &str) -> Result<()> {
        self.workspace.executor.receive_pack(&self.request, pack, tip).await.map_err(|error| self.executor_error(error))
    }

    /// What a push of `commit` sends.
    pub async fn outgoing(&self, commit: &str, remote_has: &[String]) -> Result<Outgoing> {
        let packed = self.workspace.executor.pack(&self.request, outgoing_commits(commit, remote_has)).await;
        let (summary, pack) = packed.map_err(|error| self.executor_error(error))?;
        Ok(Outgoing {
            pack,
            lfs_objects: summary.lfs_objects,
            foreign_commits: summary.foreign_commits,
            foreign_tips: summary.foreign_tips,
        })
    }

    /// Where a push of `commit` would publish one of the `secrets`, or a file that `.worktreeinclude` has had copied.
    /// A secret that the forge has already, in one of the files that the push changes, does not count. The answer fits after "a secret is in", and holds no secret.
    ///
    /// The search is made here, so that no secret goes to another machine.
    pub async fn find_secret(&self, commit: &str, remote_has: &[String], secrets: &[String]) -> Result<Option<String>> {
        let listed = self.workspace.executor.list_contents(&self.request, outgoing_commits(commit, remote_has)).await;
        let (copied_file, contents) = listed.map_err(|error| self.executor_error(error))?;
        let secrets = secrets.to_vec();
        let found = tokio::task::spawn_blocking(move || secrets::find_in_objects(contents, &secrets));
        let found = found.await.map_err(Error::internal)?.map_err(Error::internal)?;
        Ok(found.or(copied_file.map(|path| format!("{path}, a copy of an ignored file that .worktreeinclude names"))))
    }

    /// The content of a Git LFS object, in a temporary file.
    pub async fn lfs_object(&self, oid: &str) -> Result<File> {
        self.workspace.executor.lfs_object(&self.request, oid).await.map_err(|error| self.executor_error(error))
    }
}

fn outgoing_commits(tip: &str, remote_has: &[String]) -> OutgoingCommits {
    OutgoingCommits { tip: tip.to_owned(), remote_has: remote_has.to_vec() }
}
