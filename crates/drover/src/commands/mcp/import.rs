//! `drover mcp import`: copies MCP servers from other agents' settings, and moves their keys into stored secrets.
//!
//! A `Hidden` is a string that is kept out of logs.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::Result;
use drover_client::{
    Client,
    protocol::{Hidden, NewEntry},
};
use drover_config::read_document;
use serde_json::Value;

use super::scopes::{self, ScopedServer};
use crate::{exit::usage_error, input::read_file_or_stdin, screen};

const MAX_MIB: u64 = 64;
/// Words that mark a secret, in the lower-cased name of a variable, a header, a flag or a query parameter.
const SECRET_SIGNS: [&str; 7] = ["_pat", "key", "token", "secret", "password", "auth", "credential"];

/// Copies the servers of these files into the settings. A server whose name is in use there is left out.
pub async fn run(client: &Client, named: Vec<PathBuf>) -> Result<()> {
    let home = std::env::home_dir();
    let mut files: Vec<_> =
        named.iter().map(|file| (file.clone(), scopes::project_of(file, home.as_deref()))).collect();
    if let Some(home) = home.filter(|_| named.is_empty()) {
        files.extend(default_files(&home).into_iter().filter(|file| file.exists()).map(|file| (file, None)));
    }
    let mut found = Vec::new();
    for (file, project) in files {
        let is_toml = file.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml"));
        let document = read_document(&read_file_or_stdin(&file, MAX_MIB)?, is_toml)
            .map_err(|why| usage_error(format!("{}: {why}", file.display())))?;
        let project = project.map(|folder| folder.display().to_string());
        let declared = scopes::declared(&document, project.as_deref(), |folder| Path::new(folder).is_dir());
        for warning in declared.warnings {
            screen::warn(warning);
        }
        found.extend(declared.servers);
    }
    if found.is_empty() {
        return Err(usage_error("found no MCP server to import"));
    }
    for scoped in &found {
        let shares_name = found.iter().any(|it| it.server.name == scoped.server.name && it.project != scoped.project);
        add(client, scoped, shares_name).await?;
    }
    Ok(())
}

/// The user's own files of Claude Code, Codex and Cursor.
fn default_files(home: &Path) -> [PathBuf; 3] {
    let chosen = |variable| std::env::var_os(variable).filter(|folder| !folder.is_empty()).map(PathBuf::from);
    [
        chosen("CLAUDE_CONFIG_DIR").unwrap_or_else(|| home.to_owned()).join(".claude.json"),
        chosen("CODEX_HOME").unwrap_or_else(|| home.join(".codex")).join("config.toml"),
        home.join(".cursor/mcp.json"),
    ]
}

/// `shares_name` says that a server with another scope has the same name.
async fn add(client: &Client, ScopedServer { server, project }: &ScopedServer, shares_name: bool) -> Result<()> {
    let mut name = server.name.clone();
    let mut entry = match server.entry.clone() {
        Ok(entry) => entry,
        Err(why) => {
            screen::warn(format_args!("{name} is left out: {why}"));
            return Ok(());
        }
    };
    if let Some(project) = project.as_ref().filter(|_| shares_name) {
        // Its entry needs a name of its own, but its tools keep theirs, which rules and hooks may name.
        entry["name"] = name.clone().into();
        name = format!("{name:.40}-{:.6}", drover_exec::digest(project.as_bytes()));
    }
    let scope = project.as_ref().map(|project| format!(" for {project}")).unwrap_or_default();
    let state = if entry["enabled"] == false { ", turned off" } else { "" };
    let secrets = extract_secrets(&name, &mut entry);
    let new = NewEntry { name: name.clone(), entry: serde_json::from_value(entry)?, secrets };
    match client.add_entry("mcp", &new).await {
        Ok(_) => screen::note(format_args!("added {name}{scope}{state}")),
        Err(error) if error.code() == Some("name_in_use") => {
            screen::note(format_args!("a server named {name} already exists, so this one{scope} is left out"));
            return Ok(());
        }
        Err(error) => return Err(error.into()),
    }
    if !server.ignored_keys.is_empty() {
        screen::warn(format_args!(
            "{name} is imported without its {}, which Drover does not support",
            server.ignored_keys.join(", ")
        ));
    }
    Ok(())
}

/// Finds a key in `text`, which is the value of `name`. Returns what stands before the key, such as `Bearer `, and the key.
fn find_key<'a>(name: &str, text: &'a str) -> Option<(&'a str, &'a str)> {
    let is_secret =
        |name: &str| SECRET_SIGNS.iter().any(|sign| name.to_lowercase().replace("_path", "").contains(sign));
    let is_flag_or_variable =
        |word: &str| word.starts_with('-') || word.chars().all(|letter| letter.is_ascii_uppercase() || letter == '_');
    // The text may carry a name of its own, as `--token=…` and `API_KEY=…` do.
    let (name, value) = match text.split_once('=') {
        Some((inner_name, value)) if !is_secret(name) && is_flag_or_variable(inner_name) => (inner_name, value),
        _ => (name, text),
    };
    let is_url_with_secret = value.split_once("://").is_some_and(|(_, rest)| {
        let has_password =
            rest.split('/').next().and_then(|host| host.split_once('@')).is_some_and(|(user, _)| user.contains(':'));
        has_password || rest.split(['?', '&']).skip(1).any(|pair| is_secret(pair.split('=').next().unwrap_or_default()))
    });
    let key = value.strip_prefix("Bearer ").unwrap_or(value);
    let may_be_key = key.trim().len() >= 8 && !text.contains("${") && !key.starts_with(['/', '-']);
    (may_be_key && (is_secret(name) || is_url_with_secret)).then(|| text.split_at(text.len() - key.len()))
}

/// Replaces what looks like a key by the name of a secret, since people share their settings. Gives those secrets.
fn extract_secrets(server: &str, entry: &mut Value) -> BTreeMap<String, Hidden> {
    let mut secrets = BTreeMap::new();
    let mut named: Vec<(String, &mut Value)> = Vec::new();
    for (field, value) in entry.as_object_mut().into_iter().flatten() {
        match value {
            // A shell would not fill in a stored secret.
            _ if field == "headers_helper" => {}
            Value::Object(table) => named.extend(table.iter_mut().map(|(name, value)| (name.clone(), value))),
            Value::Array(words) => {
                // An argument is named by the flag before it, as in `--token VALUE`, or else "arg".
                let flags = words.iter().map(|word| {
                    word.as_str().filter(|word| word.starts_with('-') && !word.contains('=')).unwrap_or("arg")
                });
                let before: Vec<_> = ["arg"].into_iter().chain(flags).map(str::to_owned).collect();
                named.extend(before.into_iter().zip(words));
            }
            other => named.push((field.clone(), other)),
        }
    }
    for (index, (name, value)) in named.into_iter().enumerate() {
        let Some((scheme, key)) = value.as_str().and_then(|text| find_key(&name, text)) else { continue };
        let unique = drover_exec::digest(format!("{server} {name} {index}").as_bytes());
        let secret = format!("MCP_{server:.24}_{name:.24}_{unique:.6}")
            .to_uppercase()
            .replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        secrets.insert(secret.clone(), key.to_owned().into());
        *value = format!("{scheme}${{{secret}}}").into();
    }
    secrets
}
