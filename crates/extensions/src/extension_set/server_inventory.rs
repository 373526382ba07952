//! The MCP servers that exist for a workspace: those in use with their health, and all that are not.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use drover_config::{ForeignServer, foreign_servers, read_document};
use drover_environments::{Workspace, WorkspaceInfo};
use drover_mcp::Server;
use drover_protocol::{Health, InventoryItem, InventoryKind, McpServer};
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{ExtensionSet, server_files::FILE_NAME, servers::TRUST_REMEDY};

impl ExtensionSet {
    /// Connects to a server and tries its listings.
    pub(crate) async fn describe_server(&self, server: &Server) -> McpServer {
        let mut tools = Vec::new();
        if let Ok(connection) = server.connection().await {
            let (listed, ()) =
                tokio::join!(connection.tools(/* fresh */ true), connection.check_listings(Duration::ZERO));
            tools.extend(listed.iter().map(|tool| tool.name.clone()));
        }
        let (status, error) = server.health();
        let spec = server.spec();
        McpServer {
            name: spec.name.clone(),
            source: spec.source.clone(),
            status,
            error: error.map(|why| self.mask_server_text(&why)),
            needs_login: server.needs_login(),
            logged_in: server.is_logged_in(),
            tools,
        }
    }

    pub(crate) async fn server_inventory(&self, workspace: &Workspace, info: &WorkspaceInfo) -> Vec<InventoryItem> {
        let described = join_all(self.servers.iter().map(|server| self.describe_server(server))).await;
        let mut items = self.server_choice.items.clone();
        // The items that are in use are in the order of the servers.
        for (item, server) in items.iter_mut().filter(|item| item.in_use).zip(described) {
            add_health(item, server);
        }
        if info.project.is_none()
            && let Ok(Some(project)) = workspace.project(&info.layout).await
        {
            items.extend(untrusted(&info.layout.origin.join(FILE_NAME), &project.servers));
        }
        for file in self.other_server_files().await.iter().filter(|file| !self.is_trusted(file)) {
            match &file.document {
                Ok(document) => items.extend(untrusted(&file.path, document)),
                Err(why) => items.push(unreadable(&file.path, why)),
            }
        }
        let missing = self.not_imported(info, &items).await;
        items.extend(missing);
        items
    }

    fn users_home(&self) -> PathBuf {
        self.extensions.servers.users_origin().folder
    }

    /// The folder that a variable of Drover's server names.
    fn users_folder(&self, variable: &str) -> Option<PathBuf> {
        let written = self.extensions.workspaces.keyring.variables.get(variable).filter(|value| !value.is_empty())?;
        let written = Path::new(written);
        Some(self.users_home().join(written.strip_prefix("~").unwrap_or(written)))
    }

    /// The servers that Claude Code, Codex or Cursor would have here, and whose names are not among `known`.
    async fn not_imported(&self, info: &WorkspaceInfo, known: &[InventoryItem]) -> Vec<InventoryItem> {
        let home = self.users_home();
        let claude = self.users_folder("CLAUDE_CONFIG_DIR").unwrap_or_else(|| home.clone());
        let codex = self.users_folder("CODEX_HOME").unwrap_or_else(|| home.join(".codex"));
        let mut files = vec![claude.join(".claude.json"), codex.join("config.toml"), home.join(".cursor/mcp.json")];
        let users_files = files.len();
        if info.environment == drover_config::LOCAL && info.layout.origin != home {
            files.extend([".codex/config.toml", ".cursor/mcp.json"].map(|file| info.layout.origin.join(file)));
        }
        let mut items = Vec::new();
        for (index, file) in files.iter().enumerate() {
            let document = match read_users_file(file).await {
                Some(Ok(document)) => document,
                Some(Err(why)) => {
                    items.push(unreadable(file, &why));
                    continue;
                }
                None => continue,
            };
            let mut servers = foreign_servers(&document);
            for (folder, project) in document["projects"].as_object().into_iter().flatten() {
                let local = foreign_servers(&json!({"mcpServers": project["mcpServers"]}));
                if !local.is_empty() && self.project_among(std::slice::from_ref(folder), info).is_some() {
                    servers.extend(local);
                }
            }
            let argument = if index < users_files { String::new() } else { format!(" {}", file.display()) };
            servers.retain(|server| known.iter().all(|item| item.name != server.name));
            items.extend(servers.iter().map(|server| not_imported(server, file, &argument)));
        }
        items
    }
}

fn add_health(item: &mut InventoryItem, server: McpServer) {
    let name = &server.name;
    let (problem, remedy) = match server.error {
        Some(why) if server.needs_login => (why, format!("run `drover mcp login {name}`")),
        Some(why) => (why, format!("see `drover mcp logs {name}`")),
        None if server.status == Health::Ready => return,
        None => ("it is still starting".to_owned(), "try again with `drover mcp`".to_owned()),
    };
    item.in_use = server.status == Health::Degraded;
    item.reason = Some([problem].into_iter().chain(item.reason.take()).collect::<Vec<_>>().join("; "));
    item.remedy = Some(remedy);
}

fn untrusted(file: &Path, document: &Value) -> Vec<InventoryItem> {
    let item = |server: ForeignServer| {
        InventoryItem::unused(
            InventoryKind::Server,
            server.name,
            file.display(),
            "the file is not trusted in its current version",
        )
        .with_remedy(TRUST_REMEDY)
    };
    foreign_servers(document).into_iter().map(item).collect()
}

fn unreadable(file: &Path, why: &str) -> InventoryItem {
    let name = file.file_name().unwrap_or_default().display();
    InventoryItem::unused(InventoryKind::Server, name, file.display(), why).with_remedy("correct the file")
}

/// `argument` is what `drover mcp import` needs in order to find the file.
fn not_imported(server: &ForeignServer, file: &Path, argument: &str) -> InventoryItem {
    let unused = |reason: &str| InventoryItem::unused(InventoryKind::Server, &server.name, file.display(), reason);
    match server.read() {
        Ok(entry) if entry.enabled => {
            unused("it has not been imported into Drover").with_remedy(format!("run `drover mcp import{argument}`"))
        }
        Ok(_) => unused("it is turned off"),
        Err(why) => unused(&why).with_remedy("add it with `drover mcp add`"),
    }
}

/// Parses a JSON or TOML file of the user's on this machine. `None` if there is none.
async fn read_users_file(path: &Path) -> Option<Result<Value, String>> {
    const MAX_BYTES: u64 = 64 << 20;
    let found = tokio::fs::metadata(path).await.ok().filter(std::fs::Metadata::is_file)?;
    if found.len() > MAX_BYTES {
        return Some(Err(format!("it is larger than {} MiB", MAX_BYTES >> 20)));
    }
    let bytes = tokio::fs::read(path).await.map_err(|error| error.to_string());
    Some(bytes.and_then(|bytes| read_document(&bytes, path.extension().is_some_and(|ending| ending == "toml"))))
}
