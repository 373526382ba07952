//! A worktree's base: the branch that it comes from and is merged into, and the commit from which its diffs count.
//!
//! In the record, `base` is that branch's full name, `tracking` is the remote-tracking branch that stands in for it, and
//! `start` is the commit that the worktree came from. `fetched` and `forge_bases` are commits from a forge. `user_git`
//! runs git in the user's repository.

use std::io;

use super::{Worktree, snapshot::WorktreeSnapshot};
use crate::git::refs::Refs;

/// Where a new worktree starts.
#[derive(Debug, PartialEq)]
pub(super) struct Base {
    /// The full name of the local branch that is to get the work, which need not exist yet.
    pub branch: Option<String>,
    /// The full name of the remote-tracking branch that it starts from, if it starts from one.
    pub tracking: Option<String>,
    pub commit: String,
}

impl Worktree {
    /// Finds the branch that a person has named. With no name, the base is what is checked out.
    pub(super) fn find_base(&self, name: Option<&str>) -> io::Result<Base> {
        let git = self.user_git();
        let origin = self.record.origin.display();
        let Some(name) = name else {
            let no_commit = || io::Error::other(format!("{origin} is not in a git repository that has a commit"));
            let commit = git.resolve_commit("HEAD").ok_or_else(no_commit)?;
            return Ok(Base { branch: git.branch(), tracking: None, commit });
        };
        find_branch(&git.refs()?, name.trim()).ok_or_else(|| {
            io::Error::other(format!(
                "{origin} has no branch {name:?} to use as the base; name one that `git branch --all` lists, or fetch it first"
            ))
        })
    }

    /// The full name of the branch that is to get the work.
    pub(super) fn target_branch(&self) -> Option<String> {
        self.record.base.clone().or_else(|| self.user_git().branch())
    }

    /// The commit of that branch. Until it exists, that of the remote-tracking branch.
    fn tip_of(&self, target: &str) -> Option<String> {
        let git = self.user_git();
        git.resolve_commit(target).or_else(|| git.resolve_commit(self.record.tracking.as_ref()?))
    }

    /// The branch that is to get the work, and its commit. It is an error if there is none.
    pub(super) fn require_target(&self) -> io::Result<(String, String)> {
        let origin = self.record.origin.display();
        let target = self.target_branch().ok_or_else(|| {
            io::Error::other(format!("{origin} is not on a branch; switch to the branch that should receive the work"))
        })?;
        let name = target.trim_start_matches("refs/heads/");
        let tip = self.tip_of(&target).ok_or_else(|| {
            io::Error::other(format!(
                "the branch {name}, which the worktree came from, no longer exists; create it again with `git branch \
                 {name} COMMIT`"
            ))
        })?;
        Ok((target, tip))
    }

    /// The commits at which the base is known to have stood, here or on a forge. `own_refs` are looked at first for its
    /// upstream.
    pub(super) fn base_tips(&self, own_refs: &Refs) -> Vec<String> {
        let git = self.user_git();
        let mut tips = Vec::new();
        if let Some(target) = self.target_branch() {
            tips.extend(git.resolve_commit(&target));
            let upstream = git.run_for_text(&["for-each-ref", "--count=1", "--format=%(upstream)", &target]).ok();
            for name in upstream.iter().chain(&self.record.tracking).filter(|name| !name.is_empty()) {
                tips.extend(own_refs.get(name).cloned().or_else(|| git.resolve_commit(name)));
            }
        }
        tips.extend(self.record.start.clone());
        // No ref keeps these, so `git gc` may have removed one that was never merged.
        tips.extend(self.record.forge_bases.iter().filter_map(|commit| git.resolve_commit(commit)));
        tips
    }

    /// The *base point*: the latest commit that the worktree shares with its base.
    ///
    /// With `trusts_own_refs`, the base's upstream counts as the agent has fetched it. What a person relies on must not
    /// trust that, since an agent could set it to its own commit, and so hide its work.
    pub(super) fn base_point(&self, snapshot: &WorktreeSnapshot, trusts_own_refs: bool) -> io::Result<String> {
        let tips = if trusts_own_refs { self.base_tips(&snapshot.refs) } else { self.base_tips(&Refs::new()) };
        let shared_with = |commit: &str| {
            let words: Vec<_> = ["merge-base", commit].into_iter().chain(tips.iter().map(String::as_str)).collect();
            snapshot.git.run_for_text(&words)
        };
        let mut point = shared_with(&snapshot.head)
            .map_err(|_| io::Error::other("the worktree shares no history with the branch that it came from"))?;
        // The files have what a merge under way brings.
        for later in snapshot.merge_heads.iter().filter_map(|commit| shared_with(commit).ok()) {
            if snapshot.git.is_ancestor(&point, &later) {
                point = later;
            }
        }
        Ok(point)
    }

    /// The commits that the user's repository or a remote has, apart from those of the worktree's own branch.
    pub(super) fn shared_tips(&self, snapshot: &WorktreeSnapshot) -> io::Result<Vec<String>> {
        let fetched_by_agent = snapshot.refs.clone().into_iter().filter(|(name, _)| name.starts_with("refs/remotes/"));
        let mut tips = self.tips_of_others(self.user_git().refs()?.into_iter().chain(fetched_by_agent));
        tips.extend(self.record.fetched.iter().chain(&self.record.forge_bases).cloned());
        Ok(tips)
    }

    /// The worktree's start, and the commits of those of `refs` that are not its own branch.
    pub(super) fn tips_of_others(&self, refs: impl IntoIterator<Item = (String, String)>) -> Vec<String> {
        let own_ending = format!("/{}", self.record.branch());
        let others = refs.into_iter().filter(|(name, _)| !name.ends_with(&own_ending));
        others.map(|(_, id)| id).chain(self.record.start.clone()).collect()
    }
}

/// Finds a branch by a name such as `main` or `origin/main`. A local one comes first, and then that of `origin`.
fn find_branch(refs: &Refs, name: &str) -> Option<Base> {
    let local = format!("refs/heads/{}", name.strip_prefix("refs/heads/").unwrap_or(name));
    if let Some(commit) = refs.get(&local) {
        return Some(Base { branch: Some(local), tracking: None, commit: commit.clone() });
    }
    let name = name.strip_prefix("refs/remotes/").unwrap_or(name);
    let (tracking, commit) = [format!("refs/remotes/{name}"), format!("refs/remotes/origin/{name}")]
        .into_iter()
        .find_map(|tracking| refs.get_key_value(&tracking))?;
    let (_remote, branch) = tracking.strip_prefix("refs/remotes/")?.split_once('/')?;
    (branch != "HEAD").then(|| Base {
        branch: Some(format!("refs/heads/{branch}")),
        tracking: Some(tracking.clone()),
        commit: commit.clone(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::git::refs;

    #[test]
    fn a_base_is_a_local_or_a_remote_tracking_branch() {
        let refs = refs::parse(
            "1 refs/heads/main\n2 refs/remotes/origin/main\n2 refs/remotes/origin/HEAD\n3 refs/remotes/origin/fix/a\n4 refs/tags/v1",
        );
        let find = |name| find_branch(&refs, name).map(|base| format!("{} {}", base.branch.unwrap(), base.commit));
        assert_eq!(find("main").as_deref(), Some("refs/heads/main 1"));
        assert_eq!(find("origin/main").as_deref(), Some("refs/heads/main 2"));
        assert_eq!(find("fix/a").as_deref(), Some("refs/heads/fix/a 3"));
        for other in ["v1", "HEAD", "origin/HEAD", "main~1", "--all", ""] {
            assert_eq!(find(other), None, "{other}");
        }
    }
}
