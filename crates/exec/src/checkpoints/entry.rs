//! What a checkpoint knows of one path, and of a change to it.
//!
//! The *object store* is the folder in the home that holds the saved contents of files. Each of those is an *object*.

use std::{
    ffi::OsString,
    fmt,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The saved state of one path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Entry {
    File {
        mode: u32,
        size: u64,
        content: Content,
    },
    Link(#[serde(with = "any_path")] PathBuf),
    Folder {
        mode: u32,
        /// Why nothing in it is saved, if so.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        skipped: Option<SkipReason>,
    },
}

/// Where a file's content is in the object store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Content {
    /// A copy, named by its SHA-256.
    Copy(String),
    /// A reflink or a hard link. A write in place changes a hard link too, which its size and time then show.
    Shared {
        name: String,
        /// In nanoseconds. Git renews the times of its objects, so those have none. Their names begin with their
        /// SHA-256.
        modified: Option<i64>,
    },
    /// It is not in the store. `version` tells one content from another.
    Unsaved { why: Unsaved, version: u64 },
}

/// Why a file's content is not in the object store.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Unsaved {
    NoRoom,
    Unreadable,
}

/// Why a folder's content is not saved.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum SkipReason {
    /// A build tool or a package manager can make it again, as with `node_modules`.
    MadeByTools,
    TooManyFiles,
    Unreadable,
}

impl fmt::Display for SkipReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::MadeByTools => "tools make it again",
            Self::TooManyFiles => "it has too many files",
            Self::Unreadable => "it cannot be read",
        })
    }
}

impl Entry {
    pub fn is_folder(&self) -> bool {
        matches!(self, Self::Folder { .. })
    }

    pub fn skipped(&self) -> Option<SkipReason> {
        if let Self::Folder { skipped, .. } = self { *skipped } else { None }
    }

    pub fn content(&self) -> Option<&Content> {
        if let Self::File { content, .. } = self { Some(content) } else { None }
    }

    /// The name and the size of its object in the store.
    pub fn object(&self) -> Option<(&str, u64)> {
        match self {
            Self::File { content: Content::Copy(name) | Content::Shared { name, .. }, size, .. } => Some((name, *size)),
            _ => None,
        }
    }
}

/// One path's entry before and after a change. `None` stands for nothing being there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Change {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    pub before: Option<Entry>,
    pub after: Option<Entry>,
    /// When the path had come to be as in `before`, in nanoseconds since the Unix epoch. A rewind's changes have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before_since: Option<i64>,
    #[serde(flatten)]
    pub role: GitRole,
}

/// What a path is to git.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct GitRole {
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_ignored: bool,
    /// If it is a git folder or lies in one, how many parts the path of that folder has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub git_depth: Option<usize>,
}

impl GitRole {
    /// The git folder, and the path within it.
    pub fn split<'a>(&self, path: &'a Path) -> Option<(&'a Path, &'a Path)> {
        let folder = path.ancestors().nth(path.iter().count().checked_sub(self.git_depth?)?)?;
        Some((folder, path.strip_prefix(folder).ok()?))
    }
}

/// A path as JSON: a string if it is UTF-8, and otherwise its bytes.
pub(super) mod any_path {
    use super::*;

    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Written {
        Text(String),
        Bytes(Vec<u8>),
    }

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        match path.to_str() {
            Some(text) => text.serialize(serializer),
            None => path.as_os_str().as_bytes().serialize(serializer),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        Ok(match Written::deserialize(deserializer)? {
            Written::Text(text) => text.into(),
            Written::Bytes(bytes) => OsString::from_vec(bytes).into(),
        })
    }
}
