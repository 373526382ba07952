//! Making commits with the user's name and signing key. No hook runs.
//!
//! A [`WorktreeSnapshot`] is a worktree's files as a tree of git's, with the commit that the worktree is on.

use std::{collections::HashMap, io};

use super::{repository::Git, snapshot::WorktreeSnapshot};

/// Makes commits as the user would.
#[derive(Clone)]
pub(super) struct Committer {
    git: Git,
    pub signs: bool,
}

impl Committer {
    pub fn new(git: &Git, may_sign: bool) -> Self {
        let signs = may_sign && git.bool_setting("commit.gpgsign") == Some(true);
        match git.run(&["var", "GIT_COMMITTER_IDENT"]) {
            Ok(_) => Self { git: git.clone(), signs },
            Err(_) => {
                Self { git: git.with_setting("user.name=Drover").with_setting("user.email=drover@localhost"), signs }
            }
        }
    }

    /// One that never signs, for commits that only serve to work something out.
    pub fn unsigned(git: &Git) -> Self {
        Self::new(git, /* may_sign */ false)
    }

    /// The commit that has a snapshot's files, and ends any merge under way. That is its `head` if there is nothing to
    /// commit.
    pub fn commit_files(&self, snapshot: &WorktreeSnapshot, message: &str) -> io::Result<String> {
        if snapshot.merge_heads.is_empty() && self.git.tree_of(&snapshot.head)? == snapshot.tree {
            return Ok(snapshot.head.clone());
        }
        let parents: Vec<_> = [&snapshot.head].into_iter().chain(&snapshot.merge_heads).map(String::as_str).collect();
        // Git takes no message with a NUL.
        self.commit(&snapshot.tree, &parents, message.replace('\0', "").as_bytes())
    }

    pub fn commit(&self, tree: &str, parents: &[&str], message: &[u8]) -> io::Result<String> {
        let mut words = vec!["commit-tree", if self.signs { "-S" } else { "--no-gpg-sign" }, tree];
        words.extend(parents.iter().flat_map(|parent| ["-p", parent]));
        let made = self.git.run_with_input(&words, &[message.trim_ascii_end(), b"\n"].concat());
        let made = made.map_err(|error| {
            if self.signs {
                io::Error::other(format!("commit.gpgsign is set, and signing failed: {error}"))
            } else {
                error
            }
        })?;
        Ok(String::from_utf8_lossy(&made).trim().to_owned())
    }

    fn is_signed(&self, commit: &str) -> io::Result<bool> {
        let text = self.git.run_for_text(&["cat-file", "commit", commit])?;
        Ok(text.lines().take_while(|line| !line.is_empty()).any(|line| line.starts_with("gpgsig")))
    }

    /// Makes each commit again with a signature, if the user wants those and it needs one. Parents must come first.
    /// Gives what has become of `tip`.
    pub fn sign_all(&self, commits: &[String], tip: String) -> io::Result<String> {
        if !self.signs {
            return Ok(tip);
        }
        let mut signed = HashMap::<&str, String>::new();
        for commit in commits {
            let format = "--format=%T%x00%P%x00%an%x00%ae%x00%ad%x00%B";
            let shown = self.git.run_for_text(&[
                "log",
                "-1",
                "--no-show-signature",
                "--no-mailmap",
                "--date=raw",
                format,
                commit,
            ])?;
            let [tree, parents, name, email, date, message] = shown.splitn(6, '\0').collect::<Vec<_>>()[..] else {
                return Err(io::Error::other(format!("cannot read the commit {commit}")));
            };
            if parents.split_whitespace().all(|parent| !signed.contains_key(parent)) && self.is_signed(commit)? {
                continue;
            }
            let parents: Vec<_> =
                parents.split_whitespace().map(|it| signed.get(it).map_or(it, String::as_str)).collect();
            let git = self
                .git
                .with_variable("GIT_AUTHOR_NAME", name)
                .with_variable("GIT_AUTHOR_EMAIL", email)
                .with_variable("GIT_AUTHOR_DATE", date);
            let made = Self { git, signs: true }.commit(tree, &parents, message.as_bytes())?;
            signed.insert(commit, made);
        }
        Ok(signed.remove(&*tip).unwrap_or(tip))
    }
}
