//! A forge of a test's own, with one repository: a real Gitea, or a local server that plays GitHub or GitLab.
//!
//! Drover reaches it through a [`Proxy`], which can hold a write or play an outage. The test acts on it as [`People`],
//! in the same words for each kind, and with git.

mod gitea;
mod local;
mod people;
mod proxy;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tempfile::TempDir;

pub use people::{CheckState, Comment, People, Pull, PullState, User};
pub use proxy::{Exchange, HeldWrite, Outage, Proxy, Write};

use crate::within;

/// The one repository. Anyone may read it, and its default branch is `main`.
pub const REPOSITORY: &str = "owner/app";
/// The most items that a forge puts on one page, whatever is asked for.
const PAGE_SIZE: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ForgeKind {
    Gitea,
    Github,
    Gitlab,
}

impl ForgeKind {
    /// Its name in Drover's settings.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// A running forge. It stops when dropped.
pub struct Forge {
    pub kind: ForgeKind,
    pub proxy: Proxy,
    pub people: Box<dyn People>,
    /// The owner's clone.
    clone: PathBuf,
    _folder: TempDir,
}

impl Forge {
    /// Starts a forge whose `main` has one commit, with these files as `(path, content)`.
    pub async fn start(kind: ForgeKind, files: &[(&str, &str)]) -> Self {
        let folder = tempfile::Builder::new().prefix("forge").tempdir().expect("a scratch folder");
        let people: Box<dyn People> = match kind {
            ForgeKind::Gitea => Box::new(gitea::Gitea::start(folder.path()).await),
            ForgeKind::Github | ForgeKind::Gitlab => Box::new(local::LocalForge::start(kind, folder.path()).await),
        };
        let login = format!("http://owner:{}@", people.token(User::Owner));
        let remote = format!("{}/{REPOSITORY}.git", people.url().replace("http://", &login));
        git(folder.path(), &["init", "--quiet", "--initial-branch=main", "clone"]).await;
        let clone = folder.path().join("clone");
        git(&clone, &["remote", "add", "origin", &remote]).await;
        let forge = Self { kind, proxy: Proxy::start(people.url()).await, people, clone, _folder: folder };
        forge.commit_and_push("main", files).await;
        forge
    }

    /// The repository's address behind the proxy, with no login.
    pub fn remote_url(&self) -> String {
        format!("{}/{REPOSITORY}.git", self.proxy.url())
    }

    /// Has the owner commit these files to a branch, and returns the commit.
    pub async fn push(&self, branch: &str, files: &[(&str, &str)]) -> String {
        self.check_out(branch).await;
        self.commit_and_push(branch, files).await
    }

    /// The same for a new branch, which starts from `main`.
    pub async fn branch_off(&self, branch: &str, files: &[(&str, &str)]) -> String {
        self.check_out("main").await;
        self.commit_and_push(branch, files).await
    }

    /// The commit at which a branch stands, if there is such a branch.
    pub async fn head(&self, branch: &str) -> Option<String> {
        let listed = git(&self.clone, &["ls-remote", "origin", &format!("refs/heads/{branch}")]).await;
        listed.split_whitespace().next().map(String::from)
    }

    /// The names of all branches, sorted.
    pub async fn branches(&self) -> Vec<String> {
        let listed = git(&self.clone, &["ls-remote", "--heads", "origin"]).await;
        listed.lines().filter_map(|line| Some(line.split_once("refs/heads/")?.1.to_owned())).collect()
    }

    /// What git prints for these arguments once the branch has been fetched. They name its commit as `FETCH_HEAD`.
    pub async fn look_at(&self, branch: &str, arguments: &[&str]) -> String {
        self.fetch(branch).await;
        git(&self.clone, arguments).await
    }

    /// The paths of a branch's files, sorted.
    pub async fn files(&self, branch: &str) -> Vec<String> {
        self.look_at(branch, &["ls-tree", "-r", "--name-only", "FETCH_HEAD"]).await.lines().map(String::from).collect()
    }

    /// Asserts that no request or response so far has departed from the forge's API description.
    #[track_caller]
    pub fn assert_as_described(&self) {
        let faults = self.people.faults();
        assert!(faults.is_empty(), "the API description is not kept to:\n{}", faults.join("\n"));
    }

    async fn fetch(&self, branch: &str) {
        git(&self.clone, &["fetch", "--quiet", "origin", branch]).await;
    }

    async fn check_out(&self, branch: &str) {
        self.look_at(branch, &["checkout", "--quiet", "--detach", "FETCH_HEAD"]).await;
    }

    async fn commit_and_push(&self, branch: &str, files: &[(&str, &str)]) -> String {
        for (name, content) in files {
            let path = self.clone.join(name);
            path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, content)).expect("a file");
        }
        git(&self.clone, &["add", "--all"]).await;
        git(&self.clone, &["commit", "--quiet", "--message", "Write some files by hand"]).await;
        git(&self.clone, &["push", "--quiet", "origin", &format!("HEAD:refs/heads/{branch}")]).await;
        git(&self.clone, &["rev-parse", "HEAD"]).await
    }
}

impl Drop for Forge {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.proxy.print_latest();
        } else {
            self.assert_as_described();
        }
    }
}

/// Runs git as the owner, with none of this machine's settings, and returns what it prints. It must succeed.
pub async fn git(folder: &Path, arguments: &[&str]) -> String {
    let mut command = tokio::process::Command::from(git_command(folder));
    let output = within("git", command.args(arguments).kill_on_drop(true).output()).await.expect("git");
    assert!(output.status.success(), "git {arguments:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

fn git_command(folder: &Path) -> std::process::Command {
    let mut command = std::process::Command::new("git");
    command.env_clear().env("PATH", "/usr/bin:/bin").env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_TERMINAL_PROMPT", "0");
    command.args(["-c", "user.name=Owner", "-c", "user.email=owner@example.invalid", "-c", "maintenance.auto=false"]);
    command.current_dir(folder).stdin(Stdio::null());
    command
}
