//! Checking out one revision of a git repository.

use std::{fs, path::Path};

use super::{location::Reach, shell::Shell};

/// The settings that keep git from running hooks or helper commands, and from changing line ends.
const SETTINGS: [&str; 6] =
    ["-c", "core.hooksPath=/dev/null", "-c", "core.autocrlf=false", "-c", "protocol.ext.allow=never"];
const SHA256_DIGITS: usize = 64;
const MAX_GITMODULES_BYTES: u64 = 1 << 20;

/// Makes the shell's folder a checkout of one revision, and returns its commit.
pub(super) async fn check_out(
    shell: &Shell,
    url: &str,
    revision: Option<&str>,
    reach: Reach,
) -> Result<String, String> {
    let revision = revision.unwrap_or("HEAD");
    if revision.starts_with(['-', '+']) || revision.contains(':') {
        return Err(format!("{revision} is not a branch, a tag or a commit"));
    }
    let git = Git::for_url(shell, url, reach).await?;
    // Git fetches only between repositories that have the same hash, whatever its own default is. Most have SHA-1.
    let mut is_fetched = git.fetch_alone("sha1", url, revision).await?;
    if !is_fetched && git.uses_sha256(url).await? {
        fs::remove_dir_all(shell.folder.join(".git")).map_err(|error| error.to_string())?;
        is_fetched = git.fetch_alone("sha256", url, revision).await?;
    }
    let names = if is_fetched {
        vec!["FETCH_HEAD".to_owned()]
    } else {
        // Not every server lets a commit be fetched by its id or without its history, and none by a prefix.
        git.run(&["fetch", "-q", "--tags", "--", url, "+refs/heads/*:refs/remotes/origin/*"]).await?;
        if revision == "HEAD" {
            git.run(&["fetch", "-q", "--", url, "+HEAD:refs/remotes/origin/HEAD"]).await?;
        }
        vec![revision.to_owned(), format!("origin/{revision}")]
    };
    for name in names {
        if let Ok(output) = git.run(&["rev-parse", "-q", "--verify", &format!("{name}^{{commit}}")]).await {
            // Git's warnings come before the commit.
            let commit = output.lines().last().unwrap_or_default();
            git.run(&["checkout", "-q", commit]).await?;
            return Ok(commit.to_owned());
        }
    }
    Err(format!("it has no revision {revision}"))
}

/// Runs git in a shell's folder.
struct Git<'a> {
    shell: &'a Shell,
    settings: Vec<&'static str>,
}

impl<'a> Git<'a> {
    /// Git cannot be told which hosts a redirect may lead to. But over HTTPS, a server on this machine answers only if
    /// it has a certificate that the user trusts. So HTTPS must stay HTTPS, and a plain address that a marketplace from
    /// elsewhere has named may not redirect at all.
    async fn for_url(shell: &'a Shell, url: &str, reach: Reach) -> Result<Self, String> {
        let mut git = Self { shell, settings: SETTINGS.to_vec() };
        // The user's `insteadOf` may put another address in its place.
        let output = git.run(&["ls-remote", "--get-url", "--", url]).await?;
        if output.lines().last().is_some_and(|url| url.starts_with("https://")) {
            git.settings.extend(["-c", "protocol.http.allow=never"]);
        } else if reach == Reach::Network {
            git.settings.extend(["-c", "http.followRedirects=false"]);
        }
        Ok(git)
    }

    /// Makes a repository with this hash, and tries to fetch a revision without its history. Returns whether that
    /// worked.
    async fn fetch_alone(&self, hash: &str, url: &str, revision: &str) -> Result<bool, String> {
        // A git from before 2.29 would refuse `--object-format`, and ignores the variable.
        self.shell.run("git", &[&SETTINGS[..], &["init", "-q"]].concat(), &[("GIT_DEFAULT_HASH", hash)]).await?;
        Ok(self.run(&["fetch", "-q", "--depth", "1", "--", url, revision]).await.is_ok())
    }

    async fn uses_sha256(&self, url: &str) -> Result<bool, String> {
        let listed = self.run(&["ls-remote", "--", url, "HEAD", "refs/heads/*"]).await?;
        Ok(listed.lines().filter_map(|line| line.split_once('\t')).any(|(id, _)| id.len() == SHA256_DIGITS))
    }

    async fn run(&self, arguments: &[&str]) -> Result<String, String> {
        self.shell.run("git", &[&self.settings[..], arguments].concat(), &[]).await
    }
}

/// The paths of the submodules that lie in `folder` or hold it, in the checkout at `top`.
pub(super) fn submodules(top: &Path, folder: &Path) -> Vec<String> {
    let file = top.join(".gitmodules");
    if !file.symlink_metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_GITMODULES_BYTES) {
        return Vec::new();
    }
    let text = fs::read_to_string(file).unwrap_or_default();
    let settings = text.lines().filter_map(|line| line.split_once('='));
    let paths = settings.filter(|(key, _)| key.trim() == "path").map(|(_, path)| path.trim());
    let is_concerned = |path: &&str| top.join(path).starts_with(folder) || folder.starts_with(top.join(path));
    paths.filter(is_concerned).map(str::to_owned).collect()
}
