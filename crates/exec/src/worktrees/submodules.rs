//! Filling a worktree's submodules from the user's own, with no network.
//!
//! Each gets a git folder within the worktree's, which borrows the objects of the user's submodule. The record's
//! `submodules` has the commit that Drover has checked out in each.

use std::{
    io::{self, Write},
    path::{Component, Path, PathBuf},
};

use super::{
    Worktree,
    facts::without_login,
    repository::Git,
    snapshot::{SUBMODULE_MODE, copy_index, listed_entries},
};
use crate::{
    files::{self, NoFollowPath},
    git::{
        config::{self, Entry},
        refs::{self, Head},
    },
    wire::Access,
};

const MAX_DEPTH: usize = 8;
const MAX_NOTES: usize = 10;

/// A repository that may have submodules: the worktree itself, or one of its submodules.
struct Repository {
    /// From the top of the worktree.
    path: PathBuf,
    commit: String,
    /// Its git folder in the user's checkout, and that in the worktree.
    users_git_folder: PathBuf,
    own_git_folder: PathBuf,
}

impl Worktree {
    /// Checks out the submodules of a commit, and theirs. One that somebody has moved stays as it is. Gives notes about
    /// those that cannot be filled.
    pub(super) fn fill_submodules(&mut self, commit: &str) -> Vec<String> {
        let top = Repository {
            path: PathBuf::new(),
            commit: commit.to_owned(),
            users_git_folder: self.record.source.clone(),
            own_git_folder: self.record.git_folder.clone(),
        };
        let mut notes = Vec::new();
        self.fill_below(&top, 0, &mut notes);
        if notes.len() > MAX_NOTES {
            let more = notes.split_off(MAX_NOTES).len();
            notes.push(format!("{more} more submodules are not checked out"));
        }
        notes
    }

    /// Whether a submodule is still at the commit that Drover has checked out there.
    pub(super) fn is_submodule_untouched(&self, path: &Path) -> bool {
        let Some(filled_with) = self.record.submodules.get(path) else { return false };
        let git_folder = files::resolve_with_links(&files::git_folder(&self.path.join(path))).0;
        Head::of(&git_folder).commit.as_ref() == Some(filled_with)
    }

    fn fill_below(&mut self, outer: &Repository, depth: usize, notes: &mut Vec<String>) {
        for submodule in self.submodules_of(outer).unwrap_or_default() {
            // It lies outside a sparse checkout.
            if !self.path.join(&submodule.path).is_dir() {
                continue;
            }
            let filled = if depth < MAX_DEPTH {
                self.fill(&submodule)
            } else {
                Err(io::Error::other("it is nested too deeply"))
            };
            match filled {
                Ok(()) => self.fill_below(&submodule, depth + 1, notes),
                Err(error) => notes.push(format!(
                    "the submodule {} is not checked out: {error}; run `git submodule update --init --recursive` to \
                     fetch it",
                    submodule.path.display()
                )),
            }
        }
    }

    /// The submodules that a repository's commit has, and that its `.gitmodules` names.
    fn submodules_of(&self, outer: &Repository) -> io::Result<Vec<Repository>> {
        let git = self.git.in_git_folder(&outer.users_git_folder);
        let settings = config::parse(&git.run(&["cat-file", "blob", &format!("{}:.gitmodules", outer.commit)])?)?;
        let listed = git.run(&["ls-tree", "-r", "-d", "-z", "--full-tree", &outer.commit])?;
        let mut found = Vec::new();
        for entry in listed_entries(&listed).filter(|entry| entry.mode == SUBMODULE_MODE) {
            let Some(name) = name_of(&settings, &entry.path) else { continue };
            let path = outer.path.join(&entry.path);
            let checkout = self.origin_top().join(&path);
            let users_git_folder = if checkout.join(".git").exists() {
                files::resolve_with_links(&files::git_folder(&checkout)).0
            } else {
                let own = outer.users_git_folder.join("modules").join(name);
                if own.exists() { own } else { refs::common_folder(&outer.users_git_folder).join("modules").join(name) }
            };
            let own_git_folder = outer.own_git_folder.join("modules").join(name);
            found.push(Repository { path, commit: entry.last_field.to_owned(), users_git_folder, own_git_folder });
        }
        Ok(found)
    }

    /// Checks out one submodule's commit, with the settings of the user's submodule, and in the sandbox.
    fn fill(&mut self, submodule: &Repository) -> io::Result<()> {
        let Repository { path, commit, users_git_folder, own_git_folder } = submodule;
        let top = self.path.join(path);
        let is_filled = top.join(".git").symlink_metadata().is_ok();
        let previous = self.record.submodules.get(path).filter(|_| is_filled).cloned();
        if previous.as_ref() == Some(commit) || (is_filled && !self.is_submodule_untouched(path)) {
            return Ok(());
        }
        let users_git = self.git.in_git_folder(users_git_folder).in_checkout(&top).offline();
        if users_git.resolve_commit(commit).is_none() {
            return Err(io::Error::other(format!("{} does not have its commit", self.origin_top().display())));
        }
        // It fails if a link leads to the folder.
        let held = NoFollowPath::folder(&top)?;
        let scratch = self.scratch_folder()?;
        let mut words = vec!["read-tree", "-m", "-u"];
        let users_common = refs::common_folder(users_git_folder);
        let access = [(users_common, Access::Read), (top.clone(), Access::Write)];
        let git = self.confine(&users_git, scratch.path(), &access)?;
        let git = git
            .with_variable("GIT_INDEX_FILE", scratch.path().join("index"))
            .with_setting("lfs.skipDownloadErrors=true");
        if let Some(previous) = &previous {
            copy_index(own_git_folder, scratch.path())?;
            git.attempt(&["update-index", "-q", "--ignore-submodules", "--refresh"])?;
            words.push(previous);
        }
        words.push(commit);
        git.run(&words)?;

        if previous.is_none() {
            make_git_folder(submodule, &users_git, &top)?;
            replace_file(held.path(), ".git", &format!("gitdir: {}\n", own_git_folder.display()))?;
        }
        copy_index(scratch.path(), own_git_folder)?;
        replace_file(NoFollowPath::folder(own_git_folder)?.path(), "HEAD", &format!("{commit}\n"))?;
        self.record.submodules.insert(path.clone(), commit.clone());
        Ok(())
    }
}

/// The name of the submodule at a path. `None` if it has none, or one that would lead out of the folder `modules`.
fn name_of<'a>(settings: &'a [Entry], path: &Path) -> Option<&'a Path> {
    let entry = settings.iter().find(|entry| entry.is("submodule.*.path") && Path::new(&entry.value) == path)?;
    let name = Path::new(entry.key.strip_prefix("submodule.")?.strip_suffix(".path")?);
    let is_plain = name.components().all(|part| matches!(part, Component::Normal(_)));
    (is_plain && name.file_name().is_some()).then_some(name)
}

/// Makes a submodule's git folder, with the user's remote-tracking branches and tags. `top` is its checkout.
fn make_git_folder(submodule: &Repository, users_git: &Git, top: &Path) -> io::Result<()> {
    let folder = &submodule.own_git_folder;
    for name in ["hooks", "objects/pack", "refs/heads", "refs/tags"] {
        NoFollowPath::create_folder(&folder.join(name))?;
    }
    let users_common = refs::common_folder(&submodule.users_git_folder);
    let objects = format!("{}\n", users_common.join("objects").display());
    replace_file(NoFollowPath::create_folder(&folder.join("objects/info"))?.path(), "alternates", &objects)?;

    let format = users_git.run_for_text(&["rev-parse", "--show-object-format"])?;
    let mut settings = vec![("core.worktree", top.display().to_string()), ("submodule.active", ".".to_owned())];
    if format != "sha1" {
        settings.extend([("core.repositoryformatversion", "1".to_owned()), ("extensions.objectformat", format)]);
    }
    if let Ok(url) = users_git.run_for_text(&["config", "--get", "remote.origin.url"]) {
        settings.push(("remote.origin.url", without_login(&url)));
        settings.push(("remote.origin.fetch", "+refs/heads/*:refs/remotes/origin/*".to_owned()));
    }
    let entries: Vec<_> = settings.into_iter().map(|(key, value)| Entry { key: key.to_owned(), value }).collect();
    let mut copied = users_git.refs()?;
    copied.retain(|name, _| name.starts_with("refs/remotes/") || name.starts_with("refs/tags/"));

    let held = NoFollowPath::folder(folder)?;
    if let Some(shallow) = refs::text(&users_common.join("shallow")) {
        replace_file(held.path(), "shallow", &shallow)?;
    }
    replace_file(held.path(), "packed-refs", &refs::render(&copied))?;
    replace_file(held.path(), "config", &config::render(&entries))
}

/// Writes a file in one step. A link of that name is replaced, and not followed.
fn replace_file(folder: &Path, name: &str, text: &str) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(text.as_bytes())?;
    draft.persist(folder.join(name))?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_lead_out_of_the_modules_folder() {
        let entry = |name: &str, path: &str| Entry { key: format!("submodule.{name}.path"), value: path.to_owned() };
        let settings = [entry("lib/a.b", "one"), entry("../hooks", "two"), entry("/etc", "three"), entry("", "four")];
        assert_eq!(name_of(&settings, Path::new("one")), Some(Path::new("lib/a.b")));
        for path in ["two", "three", "four", "five"] {
            assert_eq!(name_of(&settings, Path::new(path)), None, "{path}");
        }
    }
}
