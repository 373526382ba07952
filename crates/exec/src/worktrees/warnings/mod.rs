//! Finding what in a change makes a passing check worth less: tests that are deleted, skipped or weakened, changes to
//! what the check itself runs, and ignored files that it may need.
//!
//! Only this file runs git. The others see two versions of a repository through [`Files`], or a patch. They read code
//! loosely, so they find the common forms and prove nothing.

mod check_files;
mod ignored_files;
mod recipes;
mod runner_settings;
mod rust_modules;
mod script_patterns;
mod shell_words;
mod test_bodies;
mod test_code;
#[cfg(test)]
mod tests;

use std::{cell::RefCell, collections::HashMap, io, rc::Rc};

pub(super) use self::ignored_files::list_handwritten;
use super::{decode, repository::Git};
use crate::wire::{CheckWarning, CheckWarningKind};

/// A larger file is not read, and neither is any after this much has been.
const MAX_FILE_BYTES: usize = 4 << 20;
const MAX_TOTAL_BYTES: usize = 64 << 20;
/// How many warnings of each kind are given one by one.
const MAX_WARNINGS: usize = 30;

/// The check that a change is to pass.
pub(super) struct Check<'a> {
    pub command: Option<&'a str>,
    /// Where it runs, from the top of the repository.
    pub folder: &'a str,
    /// Whether a path is an ignored file that was copied into the worktree, and has been changed there. No tree shows
    /// that, yet the check may run it.
    pub has_copy_changed: &'a dyn Fn(&str) -> bool,
    /// The other ignored files in the worktree, apart from what builds and tests usually write.
    pub ignored_files: &'a [String],
}

/// The text of one file before and after a change. `None` stands for no such file.
#[derive(Clone, Default)]
struct Versions {
    before: Option<Rc<str>>,
    after: Option<Rc<str>>,
}

impl Versions {
    /// Both texts, the earlier first. That of a missing file is empty.
    fn texts(&self) -> [&str; 2] {
        [&self.before, &self.after].map(|text| text.as_deref().unwrap_or_default())
    }
}

/// A repository before and after a change. Paths are from its top.
struct Files<'a> {
    /// The paths that differ.
    changed: &'a [String],
    read: &'a dyn Fn(&str) -> Versions,
}

/// The warnings about the change from the commit `base` to `tree`, in which the `changed` paths differ.
pub(super) fn between_trees(
    git: &Git,
    base: &str,
    tree: &str,
    changed: &[String],
    check: &Check,
) -> io::Result<Vec<CheckWarning>> {
    if changed.is_empty() {
        return Ok(Vec::new());
    }
    let reader =
        RefCell::new(Reader { git, trees: [base, tree], known: HashMap::new(), room: MAX_TOTAL_BYTES, failure: None });
    // Most of what will be needed is read at once.
    let is_needed = |path: &&str| test_code::may_hold_tests(path) || runner_settings::may_hold_settings(path);
    reader.borrow_mut().load(&changed.iter().map(String::as_str).filter(is_needed).collect::<Vec<_>>())?;
    let mut warnings = find(&Files { changed, read: &|path| reader.borrow_mut().versions(path) }, check);
    if !check.ignored_files.is_empty() {
        let patch = git.run_for_text(&["diff-tree", "-r", "-p", "-U0", "--no-renames", base, tree])?;
        warnings.extend(shorten(ignored_files::find(check.ignored_files, changed, &patch)));
    }
    // Without a file, a warning might be missing, and that must not pass for a clean result.
    reader.into_inner().failure.map_or(Ok(warnings), Err)
}

/// The warnings about a change, those about the check first.
fn find(files: &Files, check: &Check) -> Vec<CheckWarning> {
    let mut about_check = check_files::find(files, check);
    for warning in runner_settings::find(files) {
        if about_check.iter().all(|other| other.path != warning.path) {
            about_check.push(warning);
        }
    }
    let mut deleted = test_code::find_deleted(files);
    deleted.extend(rust_modules::find_undeclared(files));
    let mut weakened = test_bodies::find(files);
    weakened.retain(|warning| about_check.iter().all(|other| other.path != warning.path));
    let lists = [about_check, deleted, test_code::find_skipped(files), weakened];
    lists.into_iter().flat_map(shorten).collect()
}

/// Puts one warning in the place of all that are over the limit.
fn shorten(mut warnings: Vec<CheckWarning>) -> Vec<CheckWarning> {
    if warnings.len() > MAX_WARNINGS + 1 {
        let rest = warnings.split_off(MAX_WARNINGS);
        let text = format!("The same applies to {} and {} more files.", rest[0].path, rest.len() - 1);
        warnings.push(warning(rest[0].kind, &rest[0].path, text));
    }
    warnings
}

fn warning(kind: CheckWarningKind, path: &str, text: String) -> CheckWarning {
    CheckWarning { kind, path: path.to_owned(), text }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn ending(path: &str) -> &str {
    file_name(path).rsplit_once('.').map_or("", |(_, ending)| ending)
}

/// Reads files from two trees, and each only once.
struct Reader<'a> {
    git: &'a Git,
    trees: [&'a str; 2],
    known: HashMap<String, Versions>,
    /// How many bytes may be read yet.
    room: usize,
    failure: Option<io::Error>,
}

impl Reader<'_> {
    fn versions(&mut self, path: &str) -> Versions {
        if !self.known.contains_key(path)
            && let Err(error) = self.load(&[path])
        {
            self.failure = Some(error);
        }
        self.known.get(path).cloned().unwrap_or_default()
    }

    fn load(&mut self, paths: &[&str]) -> io::Result<()> {
        // Git reads one name from each line.
        let paths: Vec<_> = paths.iter().filter(|path| !path.contains('\n')).collect();
        if paths.is_empty() {
            return Ok(());
        }
        let names: Vec<_> = paths.iter().flat_map(|path| self.trees.map(|tree| format!("{tree}:{path}"))).collect();
        let sizes = self.git.blob_sizes(&names)?;
        let mut wanted = Vec::new();
        for (name, size) in names.iter().zip(&sizes) {
            if let Some(size) = size.filter(|size| *size <= MAX_FILE_BYTES.min(self.room)) {
                self.room -= size;
                wanted.push(name.clone());
            }
        }
        let blobs = if wanted.is_empty() { Vec::new() } else { self.git.read_blobs(&wanted)? };
        let texts: HashMap<_, _> =
            wanted.iter().zip(blobs).filter_map(|(name, blob)| Some((name, decode(&blob?)))).collect();
        for ((path, names), sizes) in paths.iter().zip(names.as_chunks::<2>().0).zip(sizes.as_chunks::<2>().0) {
            // If either version is too large, both count as empty, so that no test seems to have gone.
            let is_read = (0..2).all(|side| sizes[side].is_none() || texts.contains_key(&names[side]));
            let text = |side: usize| {
                let text = texts.get(&names[side]).filter(|_| is_read).map_or("", String::as_str);
                sizes[side].map(|_| Rc::from(text))
            };
            self.known.insert((**path).to_owned(), Versions { before: text(0), after: text(1) });
        }
        Ok(())
    }
}
