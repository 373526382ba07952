//! A marketplace's file, `marketplace.json`: which plugins it lists, and where each comes from.
//!
//! An *entry* is what it says of one plugin. Its `Reach` is what its entries may name.

use std::{
    path::{Component, Path, PathBuf},
    time::Duration,
};

use drover_config::field;
use serde_json::Value;
use url::Url;

use super::json::{headers, items, read_file, text};
use crate::source::{Reach, Source, github_url};

const FILE: &str = ".claude-plugin/marketplace.json";
/// The keys under which Claude Code's settings declare marketplaces.
pub(super) const SETTINGS_KEYS: [&str; 2] = ["extraKnownMarketplaces", "additionalMarketplaces"];
const MAX_RENAMES: usize = 10;
const DEFAULT_COMMAND_SECONDS: u64 = 60;
const MAX_COMMAND_SECONDS: u64 = 600;
/// A command is shown before it runs, so it must be short enough to read.
const MAX_COMMAND_BYTES: usize = 500;

/// The content of a marketplace's file.
pub(super) struct Catalog {
    document: Value,
    /// The folder that its paths start from, within what was downloaded. `None` if only its file is there.
    pub root: Option<PathBuf>,
    reach: Reach,
}

/// Where an entry's files are.
#[derive(Debug, PartialEq)]
pub(super) enum EntrySource {
    /// A folder within what was downloaded with the marketplace.
    Within(PathBuf),
    Elsewhere {
        source: Source,
        path: PathBuf,
    },
}

impl Catalog {
    /// Reads the marketplace whose folder or file is at `path` within `top`. `top` may also be the file itself, or a
    /// settings file that holds a marketplace of the name `path`.
    pub fn read(top: &Path, path: &str, reach: Reach) -> Result<Self, String> {
        if top.is_file() {
            let mut document = read_file(top)?;
            if !path.is_empty() {
                let declared = SETTINGS_KEYS.iter().find_map(|key| field(field(&document, key)?.get(path)?, "source"));
                document = declared.cloned().ok_or_else(|| format!("it declares no marketplace {path}"))?;
            }
            return Self::new(document, None, reach);
        }
        let path = relative_path(path)?;
        let file = if top.join(&path).is_file() { path } else { path.join(FILE) };
        let failed = |why: &dyn std::fmt::Display| format!("{}: {why}", file.display());
        let real = top.join(&file).canonicalize().map_err(|error| failed(&error))?;
        if !top.canonicalize().is_ok_and(|top| real.starts_with(top)) {
            return Err(failed(&"it leads outside the source"));
        }
        let document = read_file(&real).map_err(|why| failed(&why))?;
        Self::new(document, Some(root_of(&file).unwrap_or(Path::new("")).to_owned()), reach)
    }

    fn new(document: Value, root: Option<PathBuf>, reach: Reach) -> Result<Self, String> {
        if !field(&document, "plugins").is_some_and(Value::is_array) {
            return Err("it is not a marketplace: it has no `plugins` list".to_owned());
        }
        Ok(Self { document, root, reach })
    }

    pub fn name(&self) -> &str {
        text(&self.document, "name").unwrap_or_default()
    }

    pub fn description(&self) -> &str {
        text(&self.document, "description").or_else(|| self.metadata("description")).unwrap_or_default()
    }

    pub fn reach(&self) -> Reach {
        self.reach
    }

    fn metadata(&self, key: &str) -> Option<&str> {
        text(field(&self.document, "metadata")?, key)
    }

    /// The entries, each with its name.
    pub fn entries(&self) -> impl Iterator<Item = (&str, &Value)> {
        items(&self.document, "plugins").iter().filter_map(|entry| Some((text(entry, "name")?, entry)))
    }

    /// How many entries cannot be chosen, since they have no name.
    pub fn nameless_entries(&self) -> usize {
        items(&self.document, "plugins").len() - self.entries().count()
    }

    /// The entry that has this name, or had it before the marketplace renamed it.
    pub fn find(&self, name: &str) -> Option<(&str, &Value)> {
        let renamed = |name: &&str| text(field(&self.document, "renames")?, name);
        let mut names = std::iter::successors(Some(name.trim()), renamed).take(MAX_RENAMES);
        names.find_map(|name| self.entries().find(|(listed, _)| listed.eq_ignore_ascii_case(name)))
    }

    /// Where an entry's files are. The error says why they cannot be fetched.
    pub fn source_of(&self, entry: &Value) -> Result<EntrySource, String> {
        let declared = field(entry, "source").ok_or("it has no `source`")?;
        if let Some(written) = declared.as_str().map(str::trim) {
            let root = self.root.as_ref().ok_or("its source is a path, and this marketplace is only one file")?;
            let is_from_root = written == "." || written.starts_with("./");
            let base = self.metadata("pluginRoot").filter(|_| !is_from_root).unwrap_or_default();
            let path = root.join(relative_path(base)?).join(relative_path(written)?);
            return Ok(EntrySource::Within(path.components().collect()));
        }
        let source = remote_source(entry, declared)?;
        source.check(self.reach)?;
        Ok(EntrySource::Elsewhere { source, path: relative_path(text(declared, "path").unwrap_or_default())? })
    }
}

/// The folder that holds `.claude-plugin`, if the file is in that.
pub(super) fn root_of(file: &Path) -> Option<&Path> {
    file.parent().filter(|folder| folder.ends_with(".claude-plugin"))?.parent()
}

/// Parses an entry's `source`, when that is an object.
fn remote_source(entry: &Value, declared: &Value) -> Result<Source, String> {
    let required = |key: &str| text(declared, key).ok_or_else(|| format!("its source has no `{key}`"));
    let git = |url: String| {
        let commit = text(declared, "sha").map(str::to_lowercase);
        let is_commit = |id: &String| matches!(id.len(), 40 | 64) && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        if !commit.iter().all(is_commit) {
            return Err("its `sha` is not a full commit id".to_owned());
        }
        let is_pinned = commit.is_some();
        Ok(Source::Git { url, revision: commit.or_else(|| text(declared, "ref").map(str::to_owned)), is_pinned })
    };
    let archive = |url: &str| {
        let url = Url::parse(url).map_err(|error| format!("{url} is not a valid URL: {error}"))?;
        Ok(Source::Archive { url, sha256: text(declared, "sha256").map(str::to_owned), headers: headers(entry) })
    };
    match required("source")?.to_lowercase().as_str() {
        "github" => git(github_url(required("repo")?).ok_or("its `repo` is not of the form owner/repo")?),
        "url" | "git" | "git-subdir" => {
            let url = required("url")?;
            git(github_url(url).unwrap_or_else(|| url.to_owned()))
        }
        "archive" => archive(required("url")?),
        "npm" => match required("package")? {
            link if link.starts_with("https://") || link.starts_with("http://") => archive(link),
            package => Source::npm(package, text(declared, "version"), text(declared, "registry")),
        },
        "command" => {
            let script = required("command")?;
            let is_printable = script.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ');
            if script.len() > MAX_COMMAND_BYTES || !is_printable || script.contains("    ") {
                return Err(format!("its command must be one plain line of at most {MAX_COMMAND_BYTES} characters"));
            }
            let seconds = field(declared, "timeout").and_then(Value::as_u64).unwrap_or(DEFAULT_COMMAND_SECONDS);
            let timeout = Duration::from_secs(seconds.clamp(1, MAX_COMMAND_SECONDS));
            Ok(Source::Command { script: script.to_owned(), timeout })
        }
        other => Err(format!(
            "its source has the type {other:?}; Drover supports github, url, git-subdir, npm, archive and \
                 command"
        )),
    }
}

/// A path that stays within the folder that it starts from, without any `./`.
pub(super) fn relative_path(written: &str) -> Result<PathBuf, String> {
    let parts = Path::new(written.trim()).components().filter(|part| *part != Component::CurDir);
    if !parts.clone().all(|part| matches!(part, Component::Normal(_))) {
        return Err(format!("the path {written} leads outside the source"));
    }
    Ok(parts.collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn catalog(root: Option<&str>) -> Catalog {
        let renames = json!({"old": "older", "older": "new", "loop": "loop", "gone": null});
        let document =
            json!({"metadata": {"pluginRoot": "./all"}, "renames": renames, "plugins": [{"name": "new"}, {}]});
        Catalog::new(document, root.map(Into::into), Reach::Network).unwrap()
    }

    fn source_of(source: Value) -> Result<EntrySource, String> {
        catalog(Some("top")).source_of(&json!({"source": source}))
    }

    #[test]
    fn a_path_starts_from_the_marketplace_or_from_its_plugin_root() {
        for (written, path) in [("./", "top"), (".", "top"), ("./a/b/", "top/a/b"), ("kit", "top/all/kit")] {
            assert_eq!(source_of(json!(written)), Ok(EntrySource::Within(path.into())));
        }
        assert!(catalog(None).source_of(&json!({"source": "./kit"})).unwrap_err().contains("only one file"));
    }

    #[test]
    fn a_commit_wins_over_a_branch() {
        let commit = "a".repeat(40);
        let found =
            source_of(json!({"source": "Git-Subdir", "url": "acme/all", "path": "kit", "ref": "main", "sha": commit}));
        let source =
            Source::Git { url: "https://github.com/acme/all.git".into(), revision: Some(commit), is_pinned: true };
        assert_eq!(found, Ok(EntrySource::Elsewhere { source, path: "kit".into() }));
    }

    #[test]
    fn a_bad_source_is_refused_with_its_reason() {
        for (source, reason) in [
            (json!("/etc"), "outside"),
            (json!("./a/../../b"), "outside"),
            (json!({"source": "git-subdir", "url": "acme/all", "path": "../x"}), "outside"),
            (json!({"source": "url", "url": "file:///home/me"}), "files on this machine"),
            (json!({"source": "url", "url": "/home/me"}), "files on this machine"),
            (json!({"source": "npm", "package": "/home/me"}), "registry"),
            (json!({"source": "github", "repo": "acme/kit", "sha": "main"}), "full commit id"),
            (json!({"source": "github"}), "no `repo`"),
            (json!({"source": "command", "command": "a\nb"}), "one plain line"),
            (json!({"source": "pip"}), "\"pip\""),
        ] {
            assert!(source_of(source.clone()).is_err_and(|why| why.contains(reason)), "{source}");
        }
    }

    #[test]
    fn a_renamed_plugin_is_found() {
        let catalog = catalog(None);
        let found = ["NEW", "old", "loop", "gone"].map(|name| catalog.find(name).map(|(name, _)| name));
        assert_eq!((found, catalog.nameless_entries()), ([Some("new"), Some("new"), None, None], 1));
    }
}
