//! Looking for files of known names in many folders at once, as instructions need. No content is sent.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// What to look for in one folder.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Lookup {
    pub folder: PathBuf,
    /// Paths from there. One that ends in a slash stands for all the Markdown files below it.
    pub names: Vec<String>,
    /// Whether a name with no slash, if it is missing, is also looked for in another case.
    pub any_case: bool,
    /// The top of the checkout that holds the folder, if only the files that git ignores there are wanted.
    pub only_ignored_in: Option<PathBuf>,
}

/// What one [`Lookup`] has found.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct FoundFiles {
    /// In the order of the names.
    pub files: Vec<FoundFile>,
    /// The folders that hold too many files, so that some are missing.
    pub truncated: Vec<PathBuf>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FoundFile {
    /// The index in [`Lookup::names`] of the name that has led to it.
    pub name_index: usize,
    pub path: PathBuf,
    /// With links resolved. `None` for a link that leads to no file.
    pub resolved_path: Option<PathBuf>,
    /// Whether another user could have put it there: anybody may write to it or to a folder from the lookup's down, or
    /// one of those belongs to a stranger.
    pub is_shared: bool,
}
