//! The bare git repository behind a local forge, and git's smart HTTP for it.

use std::fs;
use std::io::{Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use axum::body::Body;
use axum::http::Response;
use axum::http::request::Parts;

use crate::forge::{REPOSITORY, git_command};

const REFUSING_HOOK: &str =
    "#!/bin/sh\ngrep -q ' refs/heads/drover/' || exit 0\necho 'This branch is protected.'\nexit 1\n";

#[derive(Clone)]
pub(super) struct Repository {
    /// The folder that the paths of requests start from.
    root: PathBuf,
    path: PathBuf,
}

impl Repository {
    pub(super) fn create(root: &Path) -> Self {
        let repository = Self { root: root.into(), path: root.join(format!("{REPOSITORY}.git")) };
        fs::create_dir_all(repository.path.join("hooks")).expect("a folder");
        repository.git(&["init", "--bare", "--template=", "--initial-branch=main"]).expect("a repository");
        // As the forges have it. Without maintenance, each branch also stays a file of its own.
        for (name, value) in [("uploadpack.allowAnySHA1InWant", "true"), ("receive.autogc", "false")] {
            repository.git(&["config", name, value]).expect("a setting");
        }
        repository
    }

    /// The commit at which a branch stands.
    pub(super) fn head(&self, branch: &str) -> Option<String> {
        Some(fs::read_to_string(self.path.join("refs/heads").join(branch)).ok()?.trim().to_owned())
    }

    /// The tree of two commits' merge. `None` if they conflict.
    pub(super) fn merged_tree(&self, base: &str, head: &str) -> Option<String> {
        self.git(&["merge-tree", "--write-tree", base, head])
    }

    /// Whether `head` has commits that `base` lacks.
    pub(super) fn is_ahead(&self, head: &str, base: &str) -> bool {
        self.git(&["merge-base", "--is-ancestor", head, base]).is_none()
    }

    /// Merges a commit into a branch, and returns the merge commit. `None` if they conflict.
    pub(super) fn merge(&self, branch: &str, commit: &str) -> Option<String> {
        let base = self.head(branch)?;
        let tree = self.merged_tree(&base, commit)?;
        let merge = self.git(&["commit-tree", &tree, "-p", &base, "-p", commit, "-m", "Merge a pull"])?;
        self.git(&["update-ref", &format!("refs/heads/{branch}"), &merge, &base])?;
        Some(merge)
    }

    pub(super) fn refuse_pushes(&self, refuses: bool) {
        let hook = self.path.join("hooks/pre-receive");
        fs::write(&hook, REFUSING_HOOK).expect("a hook");
        // Git passes over a hook that is not executable.
        fs::set_permissions(hook, fs::Permissions::from_mode(if refuses { 0o755 } else { 0o644 })).expect("its mode");
    }

    /// Answers a request with `git http-backend`, which is a CGI program.
    pub(super) fn serve(&self, head: &Parts, body: &[u8]) -> Response<Body> {
        let mut input = tempfile::tempfile().expect("a scratch file");
        input.write_all(body).and_then(|()| input.rewind()).expect("the request in a file");
        let mut command = git_command(&self.root);
        command.arg("http-backend").stdin(input).env("GIT_PROJECT_ROOT", &self.root).env("GIT_HTTP_EXPORT_ALL", "1");
        command.env("REMOTE_USER", "user").env("REQUEST_METHOD", head.method.as_str());
        command.env("PATH_INFO", head.uri.path()).env("QUERY_STRING", head.uri.query().unwrap_or_default());
        for (header, variable) in [
            ("content-type", "CONTENT_TYPE"),
            ("content-encoding", "HTTP_CONTENT_ENCODING"),
            ("git-protocol", "GIT_PROTOCOL"),
        ] {
            command.envs(head.headers.get(header).and_then(|value| Some((variable, value.to_str().ok()?))));
        }
        let output = command.output().expect("git http-backend").stdout;
        let end = output.windows(4).position(|window| window == b"\r\n\r\n").expect("the end of the headers");
        let mut response = Response::builder();
        for (name, value) in String::from_utf8_lossy(&output[..end]).lines().filter_map(|line| line.split_once(": ")) {
            response = if name == "Status" { response.status(&value[..3]) } else { response.header(name, value) };
        }
        response.body(output[end + 4..].to_vec().into()).expect("valid headers")
    }

    /// What git prints, if it succeeds.
    fn git(&self, arguments: &[&str]) -> Option<String> {
        let output = git_command(&self.path).args(arguments).output().expect("git");
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }
}
