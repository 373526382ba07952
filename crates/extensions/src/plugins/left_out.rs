//! Naming the parts of a Claude Code plugin that Drover does not use.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use drover_config::field;
use drover_exec::{FileFilter, Gather, files::gather};
use serde_json::Value;

use super::{
    json::{items, members, text},
    manifest::Manifest,
};

/// One part of a plugin that is not used.
#[derive(Clone)]
pub(super) struct LeftOut {
    /// Its kind and its name, such as `LSP server clangd`.
    pub part: String,
    pub reason: String,
}

impl LeftOut {
    pub fn new(part: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { part: part.into(), reason: reason.into() }
    }
}

impl fmt::Display for LeftOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} is left out: {}", self.part, self.reason)
    }
}

/// A kind of part that only Claude Code has.
struct Kind {
    /// Its key in a manifest, at the top or under `experimental`.
    key: &'static str,
    /// Its usual file or folder.
    path: Option<&'static str>,
    noun: &'static str,
    reason: &'static str,
}

const KINDS: [Kind; 6] = [
    Kind { key: "lspServers", path: Some(".lsp.json"), noun: "LSP server", reason: "Drover runs no language servers" },
    Kind {
        key: "outputStyles",
        path: Some("output-styles"),
        noun: "output style",
        reason: "Drover has no output styles",
    },
    Kind { key: "themes", path: Some("themes"), noun: "theme", reason: "Drover has no themes" },
    Kind { key: "monitors", path: Some("monitors/monitors.json"), noun: "monitor", reason: "Drover runs no monitors" },
    Kind { key: "channels", path: None, noun: "channel", reason: "an MCP server cannot send a session messages" },
    Kind { key: "settings", path: Some("settings.json"), noun: "setting", reason: "a plugin cannot change settings" },
];
/// The keys that name a plugin's files.
const PATH_KEYS: [&str; 6] = ["skills", "commands", "agents", "workflows", "hooks", "mcpServers"];
/// The lock files by which Claude Code installs a plugin's npm packages.
const LOCK_FILES: [&str; 4] = ["package-lock.json", "npm-shrinkwrap.json", "bun.lock", "bun.lockb"];

/// Each part of a kind that Drover lacks.
pub(super) fn unsupported_parts(manifest: &Manifest) -> Vec<LeftOut> {
    // A plugin that is written for Drover alone may use those files' names for anything.
    if !manifest.own.is_null() && manifest.claude.is_null() {
        return Vec::new();
    }
    let mut parts = Vec::new();
    let experimental = field(&manifest.claude, "experimental").unwrap_or(&Value::Null);
    for Kind { key, path, noun, reason } in KINDS {
        let usual = path.map(Value::from);
        let declared = manifest.items(key).chain(items(experimental, key)).chain(&usual);
        let mut names: Vec<_> = declared.flat_map(|item| names_in(manifest, item)).collect();
        names.sort();
        names.dedup();
        parts.extend(names.iter().map(|name| LeftOut::new(format!("{noun} {name}"), reason)));
    }
    let mut workflows = manifest.named_paths("workflows").unwrap_or_default();
    workflows.push(manifest.folder.join("workflows"));
    for name in file_names(workflows, &[".js", ".mjs", ".ts"]) {
        parts.push(LeftOut::new(format!("workflow {name}"), "Drover's workflows are YAML files, and not scripts"));
    }
    for bundle in manifest.items("mcpServers").filter_map(Value::as_str).filter(|path| is_bundle(path)) {
        parts
            .push(LeftOut::new(format!("MCP bundle {bundle}"), "Drover starts only a server that is declared in JSON"));
    }
    for module in items(&manifest.document("hooks/hooks.json").unwrap_or_default(), "modules") {
        parts.push(LeftOut::new(format!("hook module {module}"), "it is code that runs inside Claude Code"));
    }
    parts
}

/// Each thing that a plugin names or holds, and that is not where it would count.
pub(super) fn overlooked_parts(manifest: &Manifest, submodules: &[String]) -> Vec<LeftOut> {
    let mut parts = Vec::new();
    for key in PATH_KEYS {
        let written = manifest.items(key).filter_map(Value::as_str).filter(|path| !is_bundle(path));
        let missing = written.filter(|path| manifest.path(path).is_ok_and(|path| !path.exists()));
        parts.extend(missing.map(|path| LeftOut::new(format!("path {path} in its `{key}`"), "it does not exist")));
    }
    for key in ["commands", "agents"] {
        let usual = manifest.folder.join(key);
        let used = manifest.replacing_paths(key).unwrap_or_default();
        let overlaps = |path: &PathBuf| path.starts_with(&usual) || usual.starts_with(path);
        if usual.is_dir() && !used.iter().any(overlaps) && manifest.items(key).all(Value::is_string) {
            parts.push(LeftOut::new(format!("folder {key}"), format!("the manifest's `{key}` replaces it")));
        }
    }
    for key in ["mcpServers", "userConfig"].into_iter().filter(|key| field(&manifest.added, key).is_some()) {
        parts.push(LeftOut::new(format!("`{key}` of its entry in the marketplace"), "it has a manifest of its own"));
    }
    let has = |name: &str| manifest.folder.join(name).exists();
    let has_packages = members(&manifest.document("package.json").unwrap_or_default(), "dependencies").next().is_some();
    if has_packages && LOCK_FILES.into_iter().any(has) && !has("node_modules") {
        parts.push(LeftOut::new("`dependencies` of its package.json", "Drover installs no npm packages"));
    }
    parts.extend(submodules.iter().map(|path| LeftOut::new(format!("git submodule {path}"), "Drover fetches none")));
    parts
}

/// Whether an item of `mcpServers` names a packaged server, and not a JSON file.
pub(super) fn is_bundle(path: &str) -> bool {
    path.ends_with(".mcpb") || path.ends_with(".dxt") || path.contains("://")
}

/// The names of the parts that an item of a manifest holds, or names by a path.
fn names_in(manifest: &Manifest, item: &Value) -> Vec<String> {
    match item {
        Value::String(written) => match manifest.path(written) {
            Ok(path) if is_declaration(manifest.folder, &path) => match manifest.document(written) {
                Ok(document @ (Value::Array(_) | Value::Object(_))) => names_of(&document),
                Ok(Value::Null) => Vec::new(),
                _ => vec![written.clone()],
            },
            Ok(path) => file_names(vec![path], &[".md", ".json"]),
            Err(_) => vec![written.clone()],
        },
        held => names_of(held),
    }
}

/// Whether a file declares parts, rather than being one as a theme's is.
fn is_declaration(folder: &Path, path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "json") && !path.starts_with(folder.join("themes"))
}

/// The names in a list of parts, in one part, or in a table of parts by their names.
fn names_of(declared: &Value) -> Vec<String> {
    match (declared, text(declared, "name").or(text(declared, "server"))) {
        (_, Some(name)) => vec![name.to_owned()],
        (Value::Array(parts), _) => parts.iter().flat_map(names_of).collect(),
        (Value::Object(parts), _) => parts.keys().filter(|key| *key != "$schema").cloned().collect(),
        _ => Vec::new(),
    }
}

/// The names, without their endings, of the files at or under some paths.
fn file_names(start_paths: Vec<PathBuf>, endings: &[&str]) -> Vec<String> {
    let wanted = FileFilter::Ending(endings.iter().map(ToString::to_string).collect());
    let files = gather(&Gather { start_paths, wanted, max_file_bytes: 0, front_matter: false }).files;
    let paths = files.iter().map(|file| &file.resolved_path);
    let wanted = paths.filter(|path| endings.iter().any(|ending| path.to_string_lossy().ends_with(ending)));
    wanted.filter_map(|path| Some(path.file_stem()?.to_string_lossy().into_owned())).collect()
}
