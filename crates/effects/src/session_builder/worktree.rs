//! A new session's worktree. One that is to end in a pull request starts from the base as the forge has it, so that the
//! user's unpushed commits are not published with it.
//!
//! The base's *tracking commit* is where the user's clone last saw that branch on the forge.

use std::{sync::Arc, time::Duration};

use drover_config::{HookEvent, Settings};
use drover_environments::{Checkout, NewCheckout, Snapshot, Workspace};
use drover_extensions::SkillCache;
use drover_protocol::{ForgeRepository, IssueLink, Mode, NewSession, Policy, SessionCreated, SessionId, Worktree};
use drover_requests::{Error, Result, limits};

use super::SessionBuilder;
use crate::change::{
    Failure,
    remote::{Remote, find_repository, is_same, no_base},
    start_of,
};

/// How long a new session waits for its forge.
const FORGE_TIMEOUT: Duration = Duration::from_secs(45);
/// How much of a topic is read. A branch's name takes only a few words.
const MAX_TOPIC_BYTES: usize = 500;

/// What a new session asks of its worktree.
#[derive(Debug, PartialEq)]
pub(super) struct WorktreeRequest {
    pub base: Option<String>,
    /// The start of the first message.
    pub topic: Option<String>,
    pub title: Option<String>,
    pub pull_request: bool,
    pub issue: Option<IssueLink>,
}

impl WorktreeRequest {
    /// `None` if the session is to have no worktree.
    pub fn of(new: &NewSession) -> Result<Option<Self>> {
        let base = new.base.as_deref().map(str::trim);
        if !new.worktree && !new.pull_request {
            return match base {
                Some(_) => Err(Error::invalid("bad_field", "base needs a worktree; also set worktree or pull_request")),
                None => Ok(None),
            };
        }
        if base == Some("") {
            return Err(Error::invalid("bad_field", "base is empty; name a branch, or leave it out"));
        }
        limits::check_length("base", base.unwrap_or_default(), limits::MAX_NAME_BYTES)?;
        let start = |text: &Option<String>| {
            text.as_deref().filter(|text| !text.trim().is_empty()).map(|text| start_of(text, MAX_TOPIC_BYTES))
        };
        Ok(Some(Self {
            base: base.map(str::to_owned),
            topic: start(&new.topic),
            title: start(&new.title),
            pull_request: new.pull_request,
            issue: None,
        }))
    }
}

impl SessionBuilder {
    /// Makes the worktree, and moves the session into it.
    pub(super) async fn add_worktree(
        &self,
        snapshot: &Arc<Snapshot>,
        workspace: Workspace,
        id: &SessionId,
        request: WorktreeRequest,
        created: &mut SessionCreated,
    ) -> Result<()> {
        let policy = self.store.policy().await?;
        // A hook may yet block the message, and the branch's name is told to the model and pushed.
        let is_guarded = request.topic.is_some() && self.has_prompt_hooks(snapshot, &workspace, &policy).await?;
        let topic = if is_guarded { request.title } else { request.topic.or(request.title) };
        let new = NewCheckout { base: request.base, topic };
        let (worktree, cwd) = Checkout::create(&self.workspaces, snapshot, workspace, id, &new, &policy).await?;
        let mut worktree = Worktree { pull_request: request.pull_request, issue: request.issue, ..worktree };

        // A request that is sent again finds its session at work, whose worktree must be neither moved nor removed.
        if worktree.pull_request && self.store.session(id).await?.is_none() {
            // The caller's variables are not stored yet, so they cannot be looked up by their id.
            let settings = SessionCreated { worktree: Some(worktree.clone()), env: None, ..created.clone() };
            let checkout = Checkout::of(&self.workspaces, snapshot, id, &settings).await?;
            if let Err(error) = self.start_from_forge(&snapshot.settings, &checkout, &mut worktree).await {
                // If this fails too, `gc` removes it.
                let keeps_ignored_files = false;
                drop(checkout.remove(keeps_ignored_files).await);
                return Err(error);
            }
        }
        created.worktree = Some(worktree);
        created.cwd = cwd;
        Ok(())
    }

    async fn has_prompt_hooks(&self, snapshot: &Arc<Snapshot>, workspace: &Workspace, policy: &Policy) -> Result<bool> {
        let info = workspace.probe(policy, Mode::Auto).await?;
        let extension_set = self.extensions.extension_set(snapshot.clone(), Some(&info), SkillCache::default()).await;
        Ok(extension_set.may_have_hook(HookEvent::UserPromptSubmit).await)
    }

    /// Fails unless a worktree's repository is on a forge that Drover knows.
    pub async fn require_forge(&self, checkout: &Checkout) -> Result<()> {
        let snapshot = self.environments.snapshot_after_save().await;
        let remote_url = checkout.facts().await?.remote_url;
        find_repository(&snapshot.settings, &checkout.origin(), remote_url.as_deref()).map(drop)
    }

    /// Checks that a fresh worktree can end in a pull request, and moves it to the base as the forge has it.
    async fn start_from_forge(&self, settings: &Settings, checkout: &Checkout, worktree: &mut Worktree) -> Result<()> {
        let facts = checkout.facts().await?;
        let repository = find_repository(settings, &worktree.origin, facts.remote_url.as_deref())?;
        if let Some(issue) = &worktree.issue {
            require_same_repository(&repository, &issue.repository, &worktree.origin)?;
        }
        let base = worktree.base.clone().ok_or_else(no_base)?;
        let fetch = async {
            let remote = Remote::open(&self.forges, settings, repository).await?;
            remote.fetch(checkout, &base).await?.ok_or_else(|| Failure::Refused(remote.lacks_base(&base)))
        };
        let timed_out = |_| Err(Failure::temporary(format!("it took longer than {FORGE_TIMEOUT:?}")));
        let start = match tokio::time::timeout(FORGE_TIMEOUT, fetch).await.unwrap_or_else(timed_out) {
            Ok(head) => head,
            Err(Failure::Refused(why)) => return Err(Error::invalid("no_base", why)),
            Err(failure) => {
                let from = if facts.tracking_commit.is_some() { "it was last fetched" } else { "your clone has it" };
                let why = failure.to_string();
                worktree.notes.push(format!(
                    "the worktree starts from {base} as {from} because the forge could not be read: {why}"
                ));
                let Some(commit) = facts.tracking_commit else { return Ok(()) };
                commit
            }
        };
        let local_head = checkout.inspect(None).await?.head;
        if local_head == start {
            return Ok(());
        }
        if !checkout.is_ancestor(&local_head, &start).await? {
            worktree.notes.push(format!("the commits on {base} that have not been pushed are not in the worktree"));
        }
        checkout.start_from(&start).await
    }
}

fn require_same_repository(of_clone: &ForgeRepository, of_issue: &ForgeRepository, origin: &str) -> Result<()> {
    if is_same(of_clone, of_issue) {
        return Ok(());
    }
    let detail = format!(
        "{origin} is a clone of {} on {}, and not of {} on {}; fix `cwd` in the forge's watch",
        of_clone.path, of_clone.forge, of_issue.path, of_issue.forge
    );
    Err(Error::invalid("other_repository", detail))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pull_request_implies_a_worktree_and_a_base_needs_one() {
        let plain =
            NewSession { title: Some("Add a parser".into()), topic: Some(" ".into()), ..NewSession::new("/app") };
        assert!(matches!(WorktreeRequest::of(&plain), Ok(None)));
        let with_base = NewSession { base: Some(" next\n".into()), ..plain };
        assert!(WorktreeRequest::of(&with_base).is_err_and(|error| error.to_string().contains("needs a worktree")));
        let request = WorktreeRequest::of(&NewSession { pull_request: true, ..with_base }).ok().flatten();
        let title = Some("Add a parser".into());
        assert_eq!(
            request,
            Some(WorktreeRequest { base: Some("next".into()), topic: None, title, pull_request: true, issue: None })
        );
    }
}
