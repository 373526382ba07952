//! What a commit's message and a pull request are written from: the repository's habits, and where it is hosted.
//!
//! Nothing here is read from the worktree's own settings or files, which an agent may have written, apart from its
//! commits and its copies of ignored files. `user_git` runs git in the user's repository.

use std::{io, path::Path};

use super::{
    Worktree, decode,
    inspect::changes_between,
    origin_of,
    repository::{Git, lines, revisions},
    snapshot::listed_entries,
};
use crate::{files, git::refs::Refs, wire::WorktreeFacts};

const MAX_MESSAGES: usize = 20;
const MAX_MESSAGE_BYTES: usize = 1000;
const MAX_SUBJECTS: usize = 100;
const MAX_FILES: usize = 1000;
const MAX_TEMPLATE_BYTES: usize = 32 << 10;
/// The bounds on the copied files that are searched for secrets.
const MAX_INCLUDED_TEXTS: usize = 200;
const MAX_INCLUDED_BYTES: usize = 64 << 10;
/// The folders in which forges look for a template, the first one first.
const TEMPLATE_FOLDERS: [&str; 6] =
    [".gitea/", ".forgejo/", ".github/", "", "docs/", ".gitlab/merge_request_templates/"];

impl Worktree {
    pub fn facts(&self) -> io::Result<WorktreeFacts> {
        let snapshot = self.snapshot(/* takes_huge */ false)?;
        let git = &snapshot.git;
        let base = self.base_point(&snapshot, /* trusts_own_refs */ false)?;
        let count = format!("--max-count={MAX_MESSAGES}");
        let messages =
            git.run_for_text(&["log", "-z", "--no-merges", "--no-show-signature", "--format=%B", &count, &base, "--"])?;
        let base_tips = self.base_tips(&Refs::new());
        let count = format!("--max-count={MAX_SUBJECTS}");
        let words = ["rev-list", "--reverse", "--no-merges", &count, "--stdin"];
        let own = git.run_with_input(&words, revisions(&[&snapshot.head], &base_tips).as_bytes())?;
        let own: Vec<_> = String::from_utf8_lossy(&own).lines().map(str::to_owned).collect();
        let mut uncommitted_files = changes_between(git, &snapshot.head, &snapshot.tree)?;
        uncommitted_files.truncate(MAX_FILES);
        Ok(WorktreeFacts {
            uncommitted_files,
            tracking_commit: self.tracking_commit(),
            remote_url: self.remote_url(),
            recent_messages: messages.split_terminator('\0').map(shorten).collect(),
            own_subjects: git.subjects(&own)?.iter().map(|subject| shorten(subject)).collect(),
            commit_template: self.commit_template(),
            pull_request_template: pull_request_template(git, &base),
            included_texts: self.included_texts(),
        })
    }

    /// Those of some one-line texts that a file held in the commit that the worktree came from.
    pub fn find_in_base(&self, texts: &[String]) -> io::Result<Vec<String>> {
        let Some(start) = self.record.start.as_ref().filter(|_| !texts.is_empty()) else { return Ok(Vec::new()) };
        let words = ["grep", "-h", "-o", "-I", "-F", "--no-color", "--no-line-number", "--no-column", "-f", "-", start];
        // It fails if it finds nothing.
        let found = self.user_git().offline().attempt_with_input(&words, lines(texts).as_bytes())?.into_stdout()?;
        let found = String::from_utf8_lossy(&found);
        Ok(texts.iter().filter(|text| found.contains(*text)).cloned().collect())
    }

    /// The name of the remote that the repository belongs to: `origin`, or else its only one.
    pub(super) fn remote_name(&self) -> Option<String> {
        let listed = self.settings_git().run_for_text(&["remote"]).ok()?;
        let names: Vec<_> = listed.lines().collect();
        match names[..] {
            [only] => Some(only.to_owned()),
            _ => names.contains(&"origin").then(|| "origin".to_owned()),
        }
    }

    fn tracking_commit(&self) -> Option<String> {
        let base = self.record.base.as_ref()?.strip_prefix("refs/heads/")?;
        self.user_git().resolve_commit(&format!("refs/remotes/{}/{base}", self.remote_name()?))
    }

    fn remote_url(&self) -> Option<String> {
        let git = self.settings_git();
        let name = self.remote_name()?;
        let written = git.run_for_text(&["config", "--get", &format!("remote.{name}.url")]).ok()?;
        // `insteadOf` may lead to a mirror, so it counts only for an abbreviation such as `gh:owner/app`.
        let is_whole = written.contains("://") || written.contains('@');
        let url = if is_whole { written } else { git.run_for_text(&["remote", "get-url", "--", &name]).ok()? };
        Some(without_login(&url))
    }

    /// Git in the user's own checkout, even if this worktree was made from another.
    fn settings_git(&self) -> Git {
        self.git.in_git_folder(&files::git_folder(&origin_of(&self.home, self.origin_top())))
    }

    fn commit_template(&self) -> Option<String> {
        let path = self.settings_git().run_for_text(&["config", "--type=path", "--get", "commit.template"]).ok()?;
        let top = origin_of(&self.home, self.origin_top());
        let written = top.join(path);
        let real = files::resolve_with_links(&written).0;
        // A file in the checkout may have been made a link to a secret.
        if written.starts_with(&top) && !real.starts_with(&top) {
            return None;
        }
        Some(decode(&files::read(&real, 0, MAX_TEMPLATE_BYTES).ok()?.bytes))
    }

    /// The small text files that `.worktreeinclude` has had copied, as the user has them and as the worktree does.
    fn included_texts(&self) -> Vec<String> {
        let mut paths: Vec<_> = self.included_files().into_keys().collect();
        paths.sort_by_key(|path| path.components().count());
        let read = |path: &Path| {
            let slice = files::read(path, 0, MAX_INCLUDED_BYTES).ok().filter(|slice| !slice.has_more)?;
            Some(decode(&slice.bytes)).filter(|text| !text.contains('\0'))
        };
        let copies = paths.iter().flat_map(|path| [self.origin_top().join(path), self.path.join(path)]);
        let mut texts: Vec<_> = copies.filter_map(|path| read(&path)).take(MAX_INCLUDED_TEXTS).collect();
        texts.dedup();
        texts
    }
}

/// The default template of a commit's tree, whatever the case of its name.
fn pull_request_template(git: &Git, commit: &str) -> Option<String> {
    let is_template = |path: &str| {
        let name = path.rsplit('/').next().unwrap_or(path).to_lowercase();
        let is_for_gitlab = path.starts_with(".gitlab/");
        let names: &[&str] = if is_for_gitlab {
            &["default.md"]
        } else {
            &["pull_request_template.md", "pull_request_template.txt", "pull_request_template"]
        };
        names.contains(&name.as_str())
    };
    TEMPLATE_FOLDERS.iter().find_map(|folder| {
        let listed = git.run(&["ls-tree", "-z", "--full-tree", &format!("{commit}:{folder}")]).ok()?;
        let mut entries = listed_entries(&listed).filter(|entry| entry.mode.starts_with("100"));
        let entry = entries.find(|entry| is_template(&format!("{folder}{}", entry.path.display())))?;
        let id = [entry.last_field.to_owned()];
        git.blob_sizes(&id).ok()?.pop()?.filter(|size| *size <= MAX_TEMPLATE_BYTES)?;
        Some(decode(&git.read_blobs(&id).ok()?.pop()??))
    })
}

fn shorten(message: &str) -> String {
    message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].trim().to_owned()
}

/// An address without the user and the password of HTTP, either of which may be a token.
pub(super) fn without_login(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://").filter(|(scheme, _)| scheme.to_lowercase().starts_with("http"))
    else {
        return url.to_owned();
    };
    let authority = rest.split('/').next().unwrap_or(rest);
    format!("{scheme}://{}", &rest[authority.rfind('@').map_or(0, |at| at + 1)..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_loses_only_its_http_login() {
        assert_eq!(without_login("https://me:p@ss@git.example/a/b@c.git"), "https://git.example/a/b@c.git");
        for url in ["http://git.example/a@b", "git@git.example:a/b", "ssh://git@git.example/a/b"] {
            assert_eq!(without_login(url), url);
        }
    }
}
