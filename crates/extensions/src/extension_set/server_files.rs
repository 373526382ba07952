//! The `.mcp.json` files of a workspace, and their trust.
//!
//! There may be one in the working folder and in each folder above it. The one at the top of the project is a part of the
//! project's hash. Each other is trusted by a hash of its own, so that it takes no other file's trust away.

use std::path::PathBuf;

use drover_config::{McpServer, field, plain_text, read_document};
use drover_environments::WorkspaceInfo;
use drover_exec::{FileFilter, Gather, digest};
use drover_protocol::{Project, Trust, Variables};
use serde_json::Value;

use super::{
    ExtensionSet, PROJECT,
    servers::{Candidate, TRUST_REMEDY},
};
use crate::{
    launcher::{DeclaredServer, Origin},
    servers::Basis,
};

pub(super) const FILE_NAME: &str = ".mcp.json";
const MAX_FILE_BYTES: usize = 256 << 10;

/// A `.mcp.json` that is not at the top of the project.
pub(super) struct ServerFile {
    pub path: PathBuf,
    text: String,
    hash: String,
    /// Its content, or why that cannot be read.
    pub document: Result<Value, String>,
}

impl ServerFile {
    /// Its key in a project's trust.
    fn key(&self) -> String {
        self.path.display().to_string()
    }
}

impl ExtensionSet {
    /// The servers of the files that are trusted as they stand, from the nearest file outwards.
    pub(super) async fn trusted_files_candidates(&self, workspace: &WorkspaceInfo) -> Vec<Candidate> {
        let mut files = Vec::new();
        if let Some(project) = workspace.project.as_ref().filter(|project| !project.servers.is_null()) {
            files.push((workspace.layout.origin.join(FILE_NAME), project.trust.hash.clone(), project.servers.clone()));
        }
        // Reading takes a request to the executor, which a project that has trusted no such file is spared.
        if self.server_choice.trusted.keys().any(|key| key.ends_with(FILE_NAME)) {
            let trusted = self.other_server_files().await.into_iter().filter(|file| self.is_trusted(file));
            files.extend(trusted.filter_map(|file| Some((file.path, file.hash, file.document.ok()?))));
        }
        if files.is_empty() {
            return Vec::new();
        }
        files.sort_by_key(|(path, ..)| std::cmp::Reverse(path.components().count()));
        let mut disabled = disabled_in_settings(workspace);
        disabled.extend(workspace.project.iter().flat_map(|project| project.disabled_servers.clone()));
        let mut candidates = Vec::new();
        for (path, hash, document) in files {
            let folder = path.parent().unwrap_or(&path).to_owned();
            let origin = Origin { source: PROJECT.into(), folder, variables: Variables::new() };
            candidates.extend(DeclaredServer::all(&document, &origin).into_iter().map(|declared| {
                let is_off = disabled.iter().any(|name| McpServer::nearest_name(name) == declared.name);
                Candidate {
                    declared,
                    place: path.display().to_string(),
                    basis: Basis { trust: Some((workspace.access.project.clone(), hash.clone())), ..Basis::default() },
                    belongs_to_project: true,
                    turned_off: is_off.then(|| "Claude Code's `disabledMcpjsonServers` turns it off".to_owned()),
                }
            }));
        }
        candidates
    }

    /// Reads the files that are not at the top of the project.
    pub(super) async fn other_server_files(&self) -> Vec<ServerFile> {
        let paths: Vec<_> = self.server_choice.other_folders.iter().map(|folder| folder.join(FILE_NAME)).collect();
        let executor = self.workspace.as_ref().and_then(|(environment, _)| self.snapshot.executor(environment).ok());
        let Some(executor) = executor else { return Vec::new() };
        let gather = Gather {
            start_paths: paths.clone(),
            wanted: FileFilter::Named(FILE_NAME.into()),
            max_file_bytes: MAX_FILE_BYTES,
            front_matter: false,
        };
        // An executor that cannot be reached fails the session's work with its own error.
        let files = executor.gather(gather).await.map(|found| found.files).unwrap_or_default();
        let read = |file: drover_exec::Gathered| {
            let text = plain_text(&file.bytes);
            // `false` says that the file is JSON, and not TOML.
            let document = file.fault.map_or_else(|| read_document(&file.bytes, false), Err);
            ServerFile { path: paths[file.start_index].clone(), hash: digest(text.as_bytes()), text, document }
        };
        files.into_iter().filter(|file| file.path.as_os_str().is_empty()).map(read).collect()
    }

    pub(super) fn is_trusted(&self, file: &ServerFile) -> bool {
        self.server_choice.trusted.get(&file.key()) == Some(&file.hash)
    }

    /// A warning for each of those files that is not in use.
    pub async fn untrusted_server_files(&self) -> Vec<String> {
        let files = self.other_server_files().await;
        let warning = |file: &ServerFile| match &file.document {
            Ok(_) => {
                format!(
                    "{} is not trusted in its current version, so its MCP servers are not used; {TRUST_REMEDY}",
                    file.key()
                )
            }
            Err(why) => format!("{}: {why}", file.key()),
        };
        files.iter().filter(|file| !self.is_trusted(file)).map(warning).collect()
    }

    /// Adds those files, and the user's servers that would run the project's code, to the text that a person is shown and
    /// to the entry that would trust the project.
    pub async fn add_server_trust(&self, workspace: &WorkspaceInfo, project: &mut Project) {
        // What was trusted from the project's other folders stays so.
        let mut hashes = workspace.trust.as_ref().map(|trust| trust.servers.clone()).unwrap_or_default();
        let mut text = String::new();
        for file in self.other_server_files().await.into_iter().filter(|file| file.document.is_ok()) {
            text += &format!("==> {} <==\n{}\n\n", file.key(), file.text.trim_end());
            hashes.insert(file.key(), file.hash);
        }
        for server in &self.server_choice.borrowers {
            let heading =
                format!("the MCP server {} of {}, which runs this project's code", server.name, server.source);
            text += &format!("==> {heading} <==\n{}\n\n", self.mask_server_text(&server.command_line));
            hashes.insert(server.name.clone(), server.hash.clone());
        }
        if !self.server_choice.needing_trust.is_empty() {
            let names = self.server_choice.needing_trust.join("\n");
            text += &format!(
                "==> your MCP servers that would start here, and might run this project's code <==\n{names}\n\n"
            );
        }
        if project.error.is_some() || (project.trust.is_none() && text.is_empty()) {
            return;
        }
        let is_rest_trusted = project.trusted || (project.trust.is_none() && workspace.trust.is_some());
        project.trusted = is_rest_trusted && hashes == self.server_choice.trusted;
        project.settings.get_or_insert_default().push_str(&text);
        project.trust.get_or_insert_with(|| Trust { project: project.id.clone(), ..Trust::default() }).servers = hashes;
    }
}

/// The `disabledMcpjsonServers` of all of Claude Code's settings. They only take away, so they need no trust.
fn disabled_in_settings(workspace: &WorkspaceInfo) -> Vec<String> {
    let files = workspace.claude_settings.iter().filter(|settings| !settings.is_superseded);
    let lists =
        files.filter_map(|settings| field(settings.document.as_ref().ok()?, "disabledMcpjsonServers")?.as_array());
    lists.flatten().filter_map(Value::as_str).map(str::to_owned).collect()
}
