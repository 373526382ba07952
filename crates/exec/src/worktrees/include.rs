//! Copying the ignored files that `.worktreeinclude` names, such as `.env`, into a new worktree.
//!
//! The file lies at the top of the user's checkout, and has the syntax of `.gitignore`. A *tool folder* is one that a
//! build tool or a package manager makes again, such as `node_modules`. A [`NoFollowPath`] holds a folder open, so that
//! no link can redirect a write.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::{
    INCLUDED_EXTENSION, Worktree, name_some, origin_of,
    repository::{Git, lines},
};
use crate::{
    files::{self, NoFollowPath, failed_to},
    git,
};

pub(super) const INCLUDE_FILE: &str = ".worktreeinclude";
const MAX_PATTERN_BYTES: usize = 256 << 10;
const MAX_FILES: usize = 10_000;
const MAX_BYTES: u64 = 1 << 30;
/// How many entries of ignored folders are looked at.
const MAX_VISITED: usize = 500_000;

/// The files that were copied, by their paths from the top of the worktree, each with its [`fingerprint`] then.
pub(super) type IncludedFiles = BTreeMap<PathBuf, String>;

/// The patterns of a `.worktreeinclude`.
struct Patterns {
    matcher: Gitignore,
    /// The names between the slashes of the patterns.
    names: BTreeSet<String>,
    /// The lines that are no valid pattern.
    invalid: Vec<String>,
}

impl Patterns {
    fn parse(bytes: &[u8]) -> io::Result<Self> {
        // A byte order mark overrides the encoding, and is removed.
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        let mut builder = GitignoreBuilder::new("");
        // Git would take an indent for a part of the name, which nobody means.
        let lines = text.split(['\r', '\n']).map(str::trim_start);
        let invalid = lines.clone().filter(|line| builder.add_line(None, line).is_err()).map(str::to_owned).collect();
        let patterns = lines.filter(|line| !line.starts_with(['#', '!']));
        let names = patterns.flat_map(|line| line.trim().split('/')).map(str::to_owned).collect();
        Ok(Self { matcher: builder.build().map_err(io::Error::other)?, names, invalid })
    }

    fn matches(&self, path: &Path, is_folder: bool) -> bool {
        self.matcher.matched_path_or_any_parents(path, is_folder).is_ignore()
    }

    /// Whether to look into a folder. A pattern such as `.env` is not meant for the files of installed packages.
    fn may_match_in(&self, top: &Path, folder: &Path) -> bool {
        let is_named = folder.file_name().is_some_and(|name| self.names.contains(&*name.to_string_lossy()));
        let full = top.join(folder);
        let is_foreign = || files::is_tool_folder(&full) || full.join(".git").exists();
        !folder.ends_with(".git") && (is_named || self.matches(folder, true) || !is_foreign())
    }
}

impl Worktree {
    /// The files that were copied into the worktree when it was made.
    pub(super) fn included_files(&self) -> IncludedFiles {
        let listed = fs::read(self.path.with_added_extension(INCLUDED_EXTENSION)).unwrap_or_default();
        serde_json::from_slice(&listed).unwrap_or_default()
    }

    /// The path of a copy that one of these commits adds.
    pub(super) fn find_committed_copy(&self, git: &Git, commits: &[String]) -> io::Result<Option<String>> {
        let included = self.included_files();
        if included.is_empty() {
            return Ok(None);
        }
        // `-c` shows what a merge has that none of its parents has.
        let words =
            ["diff-tree", "--stdin", "-r", "-c", "-z", "--root", "--no-commit-id", "--name-only", "--diff-filter=A"];
        let added = git.run_with_input(&words, lines(commits).as_bytes())?;
        Ok(git::paths(&added).find(|path| included.contains_key(path)).map(|path| path.display().to_string()))
    }

    /// Whether `path` is one of the `included` files, and is no longer as it was copied.
    pub(super) fn has_copy_changed(&self, included: &IncludedFiles, path: &Path) -> bool {
        included.get(path).is_some_and(|copied| fingerprint(&self.path.join(path)).ok().as_ref() != Some(copied))
    }

    /// Copies the files, apart from those in the `unreadable` paths. Gives notes about what was left out.
    pub(super) fn copy_included(&self, unreadable: &[PathBuf]) -> io::Result<Vec<String>> {
        let top = self.origin_top();
        // If the origin is itself a worktree, it lacks a `.worktreeinclude` that the user has not committed.
        let users_top = origin_of(&self.home, top);
        let file = files::resolve_with_links(&users_top.join(INCLUDE_FILE)).0;
        let patterns = match files::read(&file, 0, MAX_PATTERN_BYTES) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            _ if !file.starts_with(&users_top) => {
                return Ok(vec![format!("{INCLUDE_FILE} is a link out of the repository, so it is not read")]);
            }
            Ok(slice) if slice.has_more => {
                let limit = MAX_PATTERN_BYTES >> 10;
                return Err(io::Error::other(format!("{} is over {limit} KiB; shorten it", file.display())));
            }
            read => Patterns::parse(&read?.bytes)?,
        };
        let mut notes = Vec::new();
        if !patterns.invalid.is_empty() {
            notes.push(format!(
                "{INCLUDE_FILE} has lines that are not valid patterns: {}",
                name_some(&patterns.invalid)
            ));
        }
        // The checkout may itself lie in such a path, as a worktree does in Drover's home.
        let is_unreadable = |path: &Path| {
            unreadable.iter().any(|hidden| top.join(path).starts_with(hidden) && !top.starts_with(hidden))
        };
        let (paths, is_complete) = self.find_matches(&patterns)?;
        let mut included = IncludedFiles::new();
        let mut left_out = BTreeMap::<String, Vec<String>>::new();
        let mut room = MAX_BYTES;
        for path in paths {
            let copied = if is_unreadable(&path) {
                Err(io::Error::other("the policy does not let the session read them"))
            } else {
                self.copy_file(&path, &mut room)
            };
            match copied {
                Ok(fingerprint) => drop(included.insert(path, fingerprint)),
                // The base has a file of that name.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                Err(error) => left_out.entry(error.to_string()).or_default().push(path.display().to_string()),
            }
        }
        for (why, paths) in left_out {
            notes.push(format!("{INCLUDE_FILE} names files that are not copied ({why}): {}", name_some(&paths)));
        }
        if !is_complete {
            notes.push(format!(
                "only some of what {INCLUDE_FILE} names is copied because Drover copies at most {MAX_FILES} files and \
                 looks at {MAX_VISITED}; name fewer, and have `setup` create the rest"
            ));
        }
        if !included.is_empty() {
            let list = self.path.with_added_extension(INCLUDED_EXTENSION);
            fs::write(&list, serde_json::to_vec(&included)?).map_err(failed_to("write", &list))?;
            self.ignore_copies()?;
        }
        Ok(notes)
    }

    /// The ignored files of the user's checkout that match, those near the top first, and whether these are all.
    fn find_matches(&self, patterns: &Patterns) -> io::Result<(Vec<PathBuf>, bool)> {
        let top = self.origin_top();
        let words = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"];
        let mut ignored: Vec<PathBuf> =
            self.user_git().in_checkout(top).run_for_paths(&words)?.iter().map(|path| path.iter().collect()).collect();
        ignored.sort();
        ignored.dedup_by(|inner, outer| inner.starts_with(outer));
        let mut waiting = VecDeque::from(ignored);
        let mut found = Vec::new();
        for _ in 0..MAX_VISITED {
            let Some(path) = waiting.pop_front() else { break };
            let full = top.join(&path);
            if !full.symlink_metadata().is_ok_and(|entry| entry.is_dir()) {
                // The list of what was copied is JSON, which takes only names that are text.
                if patterns.matches(&path, false) && path.to_str().is_some() && !path.ends_with(".git") {
                    if found.len() == MAX_FILES {
                        return Ok((found, false));
                    }
                    found.push(path);
                }
            } else if patterns.may_match_in(top, &path) && full != self.home {
                let entries = fs::read_dir(&full).into_iter().flatten().flatten().take(MAX_VISITED);
                waiting.extend(entries.map(|entry| path.join(entry.file_name())));
            }
        }
        Ok((found, waiting.is_empty()))
    }

    /// Copies one file with its mode, or one link, and gives its fingerprint. `room` is how many bytes may be copied yet.
    fn copy_file(&self, path: &Path, room: &mut u64) -> io::Result<String> {
        let top = self.origin_top();
        let from = top.join(path);
        let to = self.path.join(path);
        let (folder, name) = to.parent().zip(to.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        if let Ok(target) = fs::read_link(&from) {
            if target.is_absolute() || !files::resolve_with_links(&from).0.starts_with(top) {
                return Err(io::Error::other("they are links that would lead out of the worktree"));
            }
            symlink(target, NoFollowPath::create_folder(folder)?.path().join(name))?;
            return fingerprint(&to);
        }
        let source = files::open(&from)?;
        let metadata = source.metadata()?;
        let is_too_much = || io::Error::other(format!("they would take more than {} GiB", MAX_BYTES >> 30));
        *room = room.checked_sub(metadata.len()).ok_or_else(is_too_much)?;
        let folder = NoFollowPath::create_folder(folder)?;
        let mut copy = tempfile::NamedTempFile::new_in(folder.path())?;
        io::copy(&mut source.take(metadata.len()), copy.as_file_mut())?;
        copy.as_file().set_permissions(PermissionsExt::from_mode(metadata.permissions().mode() & 0o777))?;
        copy.persist_noclobber(folder.path().join(name))?;
        fingerprint(&to)
    }

    /// Has the agent's git ignore the copies too. The base may lack the lines of `.gitignore` that the user has.
    ///
    /// It trusts the worktree's git folder, so it must run before any agent has.
    pub(super) fn ignore_copies(&self) -> io::Result<()> {
        let included = self.included_files();
        if included.is_empty() {
            return Ok(());
        }
        let git = self.own_git().in_checkout(&self.path);
        let shown = git.run_for_paths(&["ls-files", "-z", "--others", "--exclude-standard"])?;
        let mut exclude =
            File::options().append(true).create(true).open(self.record.git_folder.join("info/exclude"))?;
        // The user's last line may have no end.
        writeln!(exclude)?;
        for path in shown.iter().filter(|path| included.contains_key(*path)) {
            writeln!(exclude, "{}", literal_pattern(&path.to_string_lossy()))?;
        }
        Ok(())
    }
}

/// The pattern of `.gitignore` that matches just this path.
fn literal_pattern(path: &str) -> String {
    let mut pattern = "/".to_owned();
    for letter in path.chars() {
        match letter {
            '\n' | '\r' => pattern.push('?'),
            '\\' | '*' | '?' | '[' | ' ' => pattern.extend(['\\', letter]),
            _ => pattern.push(letter),
        }
    }
    pattern
}

/// A text that changes with a file's content, or with a link's target.
fn fingerprint(path: &Path) -> io::Result<String> {
    match fs::read_link(path) {
        Ok(target) => Ok(format!("link to {}", target.display())),
        // Opening a pipe would wait.
        Err(_) if !path.is_file() => Err(io::Error::other("it is not a regular file")),
        Err(_) => files::digest_of(path),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_are_read_as_people_save_them() {
        let text = "\u{feff}.env\r\n# a comment\r\n  /certs/\r*.local \r\n!old.local\r\n";
        let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), &utf16] {
            let patterns = Patterns::parse(bytes).unwrap();
            for path in [".env", "api/.env", "certs/dev/key.pem", "a.local"] {
                assert!(patterns.matches(Path::new(path), false), "{path}");
            }
            for path in [".env.old", "api/certs/key.pem", "old.local", "# a comment"] {
                assert!(!patterns.matches(Path::new(path), false), "{path}");
            }
        }
    }

    #[test]
    fn a_tool_folder_is_searched_only_if_it_is_named() {
        let is_searched = |text: &str| {
            Patterns::parse(text.as_bytes()).unwrap().may_match_in(Path::new("/none"), Path::new("web/node_modules"))
        };
        assert!(!is_searched(".env"));
        assert!(is_searched("web/node_modules/.cache/config.json"));
        assert!(is_searched("web/"));
    }
}
