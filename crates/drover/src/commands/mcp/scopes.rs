//! Which projects have the servers of another agent's file, and in which they are turned off.

use std::path::{Path, PathBuf};

use drover_config::{ForeignServer, McpServer, foreign_servers};
use serde_json::{Value, json};

/// The folders in a project in which other agents and editors keep its MCP servers.
const PROJECT_FOLDERS: [&str; 3] = [".codex", ".cursor", ".vscode"];

/// What one file declares.
#[derive(Default)]
pub struct Declared {
    pub servers: Vec<ScopedServer>,
    /// What it says that Drover's settings cannot.
    pub warnings: Vec<String>,
}

pub struct ScopedServer {
    pub server: ForeignServer,
    /// The only project that has it.
    pub project: Option<String>,
}

impl ScopedServer {
    fn new(mut server: ForeignServer, project: Option<&str>) -> Self {
        if let (Ok(entry), Some(project)) = (&mut server.entry, project) {
            entry["projects"] = json!([project]);
        }
        Self { server, project: project.map(str::to_owned) }
    }
}

/// The project that a file belongs to, by where it lies. One in the user's `home` is for all projects.
pub fn project_of(file: &Path, home: Option<&Path>) -> Option<PathBuf> {
    let folder = std::path::absolute(file).ok()?.parent()?.canonicalize().ok()?;
    let project = if file.file_name()? == ".mcp.json" {
        folder
    } else {
        folder.parent().filter(|_| PROJECT_FOLDERS.iter().any(|name| folder.ends_with(name)))?.to_owned()
    };
    (home.and_then(|home| home.canonicalize().ok()).as_ref() != Some(&project)).then_some(project)
}

/// The servers of a document. Those at its top are for `project`, or else for all. `exists` says whether a folder does.
pub fn declared(document: &Value, project: Option<&str>, exists: impl Fn(&str) -> bool) -> Declared {
    let mut declared = Declared::default();
    let mut general: Vec<_> = foreign_servers(document).into_iter().map(|it| ScopedServer::new(it, project)).collect();
    // Claude Code keeps what is for one project under that project's folder.
    for (folder, settings) in document["projects"].as_object().into_iter().flatten() {
        let mut local = foreign_servers(&json!({"mcpServers": settings["mcpServers"]}));
        if !exists(folder) {
            let left_out =
                |server: &ForeignServer| format!("{} is left out: its project {folder} no longer exists", server.name);
            declared.warnings.extend(local.iter().map(left_out));
            continue;
        }
        let names = |key: &str| settings[key].as_array().into_iter().flatten().filter_map(Value::as_str);
        for written in names("disabledMcpServers") {
            let name = McpServer::nearest_name(written);
            let in_project = local.iter_mut().find(|server| server.name == name);
            let in_all = general.iter_mut().map(|scoped| &mut scoped.server).find(|server| server.name == name);
            if in_project.is_none() && in_all.is_none() {
                declared.warnings.push(not_turned_off(written, folder));
            }
            if let Some(Ok(entry)) = in_project.map(|server| &mut server.entry) {
                entry["enabled"] = false.into();
            }
            if let Some(Ok(entry)) = in_all.map(|server| &mut server.entry) {
                let earlier = entry["disabled_in"].as_array().cloned().unwrap_or_default();
                entry["disabled_in"] = earlier.into_iter().chain([json!(folder)]).collect();
            }
        }
        declared.warnings.extend(names("disabledMcpjsonServers").map(|name| not_turned_off(name, folder)));
        declared.servers.extend(local.into_iter().map(|server| ScopedServer::new(server, Some(folder))));
    }
    declared.servers.splice(..0, general);
    declared
}

fn not_turned_off(name: &str, folder: &str) -> String {
    format!(
        "the setting that turns {name} off in {folder} is not imported, because this file does not declare that \
         server; for a server of .mcp.json, list it under disabledMcpjsonServers in .claude/settings.local.json"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_server_keeps_its_projects_and_where_it_is_turned_off() {
        let document = json!({
            "mcpServers": {"all": {"command": "a"}},
            "projects": {
                "/one": {"mcpServers": {"db": {"command": "1"}}, "disabledMcpServers": ["all", "db", "plugin:p:s"]},
                "/two": {"mcpServers": {"db": {"command": "2"}}},
                "/gone": {"mcpServers": {"lost": {"command": "3"}}},
            },
        });
        let Declared { servers, warnings } = declared(&document, None, |folder| folder != "/gone");
        let entries: Vec<_> = servers.into_iter().map(|scoped| scoped.server.entry.unwrap()).collect();
        let expected = [
            json!({"command": "a", "disabled_in": ["/one"]}),
            json!({"command": "1", "enabled": false, "projects": ["/one"]}),
            json!({"command": "2", "projects": ["/two"]}),
        ];
        assert_eq!(entries, expected);
        assert!(
            ["plugin:p:s", "lost is left out"].iter().all(|words| warnings.concat().contains(words)),
            "{warnings:?}"
        );
    }
}
