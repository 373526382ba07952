//! Running git with the user's own settings, as their name, filters and signing key need. It runs no hook.
//!
//! A [`Confinement`] is the sandbox that a request asks for: the allowed mechanisms (`choice`), the `hidden` paths and
//! the `withheld` variables. A [`SandboxSpec`] is that sandbox, ready to run a command.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs::File,
    io,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    git::{self, Output, refs::Refs},
    sandbox::{self, ProgramToRun, SandboxKeepAlive, SandboxSpec, Sandboxes},
    variables::inheritable_variables,
    wire::{self, Access, Confinement},
};

/// Of git's own variables, those that are about the user and not about one repository.
const USER_VARIABLES: [&str; 6] =
    ["GIT_CONFIG_", "GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_SSH", "GIT_SSL_", "GIT_EXEC_PATH"];

/// The variables, settings and sandbox with which to run git.
#[derive(Clone)]
pub(super) struct Git {
    variables: BTreeMap<OsString, OsString>,
    settings: Vec<String>,
    cwd: PathBuf,
    sandbox: Option<(SandboxSpec, SandboxKeepAlive)>,
}

impl Git {
    pub fn of_user(asked: &wire::Worktree) -> Self {
        let own = if asked.inherits_env { inheritable_variables() } else { BTreeMap::new() };
        let is_wanted =
            |name: &str| !name.starts_with("GIT_") || USER_VARIABLES.iter().any(|start| name.starts_with(start));
        let variables = own.into_iter().chain(asked.env.clone()).filter(|(name, _)| is_wanted(name));
        Self {
            variables: variables.map(|(name, value)| (name.into(), value.into())).collect(),
            settings: vec![
                "submodule.recurse=false".into(),
                "core.splitIndex=false".into(),
                "core.quotePath=false".into(),
                // An agent can write such a file among its objects, with parents and trees that the commits lack.
                "core.commitGraph=false".into(),
            ],
            cwd: "/".into(),
            sandbox: None,
        }
        .with_variable("GIT_TERMINAL_PROMPT", "0")
        .with_variable("GIT_LITERAL_PATHSPECS", "1")
        .with_variable("GIT_NO_REPLACE_OBJECTS", "1")
        .with_variable("GIT_GRAFT_FILE", "/dev/null/none")
    }

    pub fn with_variable(&self, name: &str, value: impl AsRef<OsStr>) -> Self {
        let mut git = self.clone();
        git.variables.insert(name.into(), value.as_ref().to_owned());
        git
    }

    pub fn with_setting(&self, setting: impl Into<String>) -> Self {
        let mut git = self.clone();
        git.settings.push(setting.into());
        git
    }

    /// The same git, which fetches nothing, not even an object that a partial clone lacks.
    pub fn offline(&self) -> Self {
        self.with_variable("GIT_ALLOW_PROTOCOL", "")
    }

    pub fn in_git_folder(&self, git_folder: &Path) -> Self {
        self.with_variable("GIT_DIR", git_folder)
    }

    pub fn in_checkout(&self, top: &Path) -> Self {
        Self { cwd: top.to_owned(), ..self.with_variable("GIT_WORK_TREE", top) }
    }

    /// The same git in a sandbox, which gives the access in `path_access` and lets it write nowhere else.
    pub fn confined(
        &self,
        sandboxes: &Sandboxes,
        confinement: &Confinement,
        path_access: Vec<(PathBuf, Access)>,
    ) -> io::Result<Self> {
        let hidden = confinement.hidden.iter().map(|path| (path.clone(), Access::None));
        let path_access = hidden.chain(path_access.into_iter().filter(|(path, _)| path.exists())).collect();
        let mut git = self.clone();
        git.variables.retain(|name, _| confinement.withheld.iter().all(|withheld| name != withheld.as_str()));
        git.sandbox = Some(sandboxes.for_own_command(&confinement.choice, path_access)?);
        Ok(git)
    }

    fn command(&self, words: &[&str]) -> io::Result<Command> {
        let settings = self.settings.iter().flat_map(|setting| ["-c", setting]);
        // `NO_PROGRAMS` are the options that turn off hooks, the file system monitor and background maintenance.
        let words: Vec<_> = git::NO_PROGRAMS.into_iter().chain(settings).chain(words.iter().copied()).collect();
        let mut command = git::command();
        command.env_remove("GIT_CONFIG_NOSYSTEM").envs(&self.variables).args(&words);
        if let Some((spec, _)) = &self.sandbox {
            let text = |text: &OsStr| text.to_string_lossy().into_owned();
            let variables = command.get_envs().filter_map(|(name, value)| Some((text(name), text(value?)))).collect();
            let words = [&["git"], &words[..]].concat();
            command = sandbox::command(spec, &ProgramToRun { argv: &words, variables: &variables, cwd: &self.cwd })?;
        }
        command.current_dir(&self.cwd);
        Ok(command)
    }

    /// Runs git, and gives its output whether or not it succeeded. It fails only if git cannot be run.
    pub fn attempt(&self, words: &[&str]) -> io::Result<Output> {
        git::attempt(&mut self.command(words)?, &[])
    }

    pub fn run_with_input(&self, words: &[&str], input: &[u8]) -> io::Result<Vec<u8>> {
        git::run(&mut self.command(words)?, input)
    }

    pub fn attempt_with_input(&self, words: &[&str], input: &[u8]) -> io::Result<Output> {
        git::attempt(&mut self.command(words)?, input)
    }

    pub fn run_into(&self, words: &[&str], input: &[u8], output: &File) -> io::Result<()> {
        git::run_into(&mut self.command(words)?, input, output)
    }

    pub fn run_from_file(&self, words: &[&str], input: File) -> io::Result<()> {
        git::run_from_file(&mut self.command(words)?, input).map(drop)
    }

    pub fn run(&self, words: &[&str]) -> io::Result<Vec<u8>> {
        self.run_with_input(words, &[])
    }

    /// Runs git, and gives its output without the end of its last line.
    pub fn run_for_text(&self, words: &[&str]) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.run(words)?).trim_end_matches('\n').to_owned())
    }

    pub fn run_for_paths(&self, words: &[&str]) -> io::Result<Vec<PathBuf>> {
        Ok(git::paths(&self.run(words)?).collect())
    }

    pub fn resolve_commit(&self, name: &str) -> Option<String> {
        self.run_for_text(&["rev-parse", "-q", "--verify", &format!("{name}^{{commit}}")]).ok()
    }

    pub fn tree_of(&self, commit: &str) -> io::Result<String> {
        self.run_for_text(&["rev-parse", &format!("{commit}^{{tree}}")])
    }

    /// The content of small blobs, each named by its id or as `TREE:PATH`. `None` stands for anything that is no blob.
    pub fn read_blobs(&self, names: &[String]) -> io::Result<Vec<Option<Vec<u8>>>> {
        let output =
            self.run_with_input(&["cat-file", "--batch=%(objecttype) %(objectsize)"], lines(names).as_bytes())?;
        let mut rest = &output[..];
        let mut blobs = Vec::new();
        while let Some(end) = rest.iter().position(|byte| *byte == b'\n') {
            let header = parse_object_header(&String::from_utf8_lossy(&rest[..end]));
            rest = &rest[end + 1..];
            let Some(ObjectHeader { is_blob, size }) = header else {
                blobs.push(None);
                continue;
            };
            blobs.push(rest.get(..size).filter(|_| is_blob).map(<[u8]>::to_vec));
            rest = rest.get(size + 1..).unwrap_or_default();
        }
        Ok(blobs)
    }

    /// The sizes of blobs, which are named as for [`Self::read_blobs`].
    pub fn blob_sizes(&self, names: &[String]) -> io::Result<Vec<Option<usize>>> {
        let words = ["cat-file", "--batch-check=%(objecttype) %(objectsize)"];
        let output = self.run_with_input(&words, lines(names).as_bytes())?;
        let size = |line| parse_object_header(line).filter(|header| header.is_blob).map(|header| header.size);
        Ok(String::from_utf8_lossy(&output).lines().map(size).collect())
    }

    /// The subjects of commits, in the same order.
    pub fn subjects(&self, commits: &[String]) -> io::Result<Vec<String>> {
        if commits.is_empty() {
            return Ok(Vec::new());
        }
        let words = ["log", "--no-walk=unsorted", "--no-show-signature", "--format=%s", "--stdin"];
        let listed = self.run_with_input(&words, lines(commits).as_bytes())?;
        Ok(String::from_utf8_lossy(&listed).lines().map(str::to_owned).collect())
    }

    /// The full name of the branch that is checked out.
    pub fn branch(&self) -> Option<String> {
        self.run_for_text(&["symbolic-ref", "-q", "HEAD"]).ok()
    }

    pub fn is_ancestor(&self, one: &str, other: &str) -> bool {
        self.run(&["merge-base", "--is-ancestor", one, other]).is_ok()
    }

    pub fn bool_setting(&self, name: &str) -> Option<bool> {
        self.run_for_text(&["config", "--type=bool", "--get", name]).ok().map(|value| value == "true")
    }

    pub fn refs(&self) -> io::Result<Refs> {
        Ok(git::refs::parse(&self.run_for_text(&["for-each-ref", "--format=%(objectname) %(refname)"])?))
    }

    /// The commits that lead to `tips` and to none of `known`, each after its parents.
    pub fn commits_leading_to<'a>(
        &self,
        tips: &[&str],
        known: impl IntoIterator<Item = &'a String>,
    ) -> io::Result<Vec<String>> {
        let words = ["rev-list", "--topo-order", "--reverse", "--ignore-missing", "--stdin"];
        let listed = self.run_with_input(&words, revisions(tips, known).as_bytes())?;
        Ok(String::from_utf8_lossy(&listed).lines().map(str::to_owned).collect())
    }

    /// Gives `to` the objects of a commit that it lacks. Their ids are worked out again there, so none can be forged.
    pub fn send_objects(&self, commit: &str, to: &Self) -> io::Result<()> {
        let known = to.refs()?;
        let mut pack = self.command(&["pack-objects", "-q", "--revs", "--stdout"])?;
        let pack = git::run_to_file(&mut pack, revisions(&[commit], known.values()).as_bytes())?;
        git::run_from_file(&mut to.command(&["unpack-objects", "-q"])?, pack)?;
        // It fails if anything is still missing.
        let check = ["rev-list", "--objects", "--quiet", "--missing=allow-promisor", "--stdin"];
        to.run_with_input(&check, revisions(&[commit], known.values()).as_bytes()).map(drop)
    }
}

/// The line that `git cat-file` prints about an object.
struct ObjectHeader {
    is_blob: bool,
    size: usize,
}

/// `None` if the line says that the object is missing.
fn parse_object_header(line: &str) -> Option<ObjectHeader> {
    let (kind, size) = line.split_once(' ')?;
    Some(ObjectHeader { is_blob: kind == "blob", size: size.parse().ok()? })
}

/// Whether a text is an object's full id, which git cannot take for an option or an expression.
pub(super) fn is_object_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub(super) fn check_object_id(text: &str) -> io::Result<()> {
    if is_object_id(text) { Ok(()) } else { Err(io::Error::other(format!("{text:?} is not the id of a git object"))) }
}

pub(super) fn lines(items: &[String]) -> String {
    items.iter().map(|item| format!("{item}\n")).collect()
}

/// The input of `git rev-list --stdin` for what `tips` have and `known` lack.
pub(super) fn revisions<'a>(tips: &[&str], known: impl IntoIterator<Item = &'a String>) -> String {
    tips.iter().map(|tip| format!("{tip}\n")).chain(known.into_iter().map(|id| format!("^{id}\n"))).collect()
}
