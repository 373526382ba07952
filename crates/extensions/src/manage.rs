//! The API's requests about skills, commands, workflows and MCP servers.
//!
//! A [`PlaceQuery`] names a session or a folder. The answer is about the extensions that a session there would have.
//!
//! A skill's *package* is its front matter and its list of files. Its `authority` says whether it is from a folder, a
//! root or an MCP server. `ENTRY` is the file name `SKILL.md`.

use std::sync::Arc;

use drover_environments::{Workspace, WorkspaceInfo};
use drover_mcp::Server;
use drover_protocol::{
    InventoryItem, LogLine, McpServer, MessageExpansion, PlaceQuery, SessionServers, Skill, SkillList, SkillPackage,
    SlashCommand,
};
use drover_requests::{Error, Result};
use drover_skills::{Document, ENTRY};
use futures_util::future::join_all;

use super::{
    ExtensionSet, Extensions, FoundSession, SkillCache, SkillSession, extension_set::commands::split_slash_command,
    markdown::command_name,
};

const MAX_SESSION_SERVERS: usize = 64;
const MAX_SESSION_SERVERS_BYTES: usize = 256 << 10;

impl Extensions {
    pub async fn skills(self: &Arc<Self>, place: &PlaceQuery) -> Result<SkillList> {
        let extension_set = self.extension_set_at(place).await?;
        let mut list = SkillList {
            items: extension_set.skills().await,
            warnings: extension_set.library().await.warnings.clone(),
            ..SkillList::default()
        };
        let library = extension_set.library().await;
        list.items.retain(|skill| !library.is_off(skill));
        list.items.retain(|skill| place.authority.is_none_or(|only| skill.authority == only));
        if place.packages {
            for skill in &list.items {
                match extension_set.package(skill.clone()).await {
                    Ok(package) => list.packages.push(package),
                    Err(error) => list.warnings.push(error.to_string()),
                }
            }
        }
        Ok(list)
    }

    pub async fn skill(self: &Arc<Self>, name: &str, place: &PlaceQuery) -> Result<SkillPackage> {
        let (extension_set, skill) = self.find(name, place).await?;
        extension_set.package(skill).await
    }

    pub async fn skill_file(self: &Arc<Self>, name: &str, path: &str, place: &PlaceQuery) -> Result<Vec<u8>> {
        let (extension_set, skill) = self.find(name, place).await?;
        extension_set
            .read_file(&skill, &drover_skills::path_within_skill(path).map_err(unreadable)?)
            .await
            .map_err(unreadable)
    }

    async fn find(self: &Arc<Self>, name: &str, place: &PlaceQuery) -> Result<(Arc<ExtensionSet>, Skill)> {
        let extension_set = self.extension_set_at(place).await?;
        let found = extension_set
            .find_skill(name)
            .await
            .filter(|skill| place.authority.is_none_or(|only| skill.authority == only));
        Ok((extension_set, found.ok_or_else(|| Error::NotFound { what: "skill", id: name.to_owned() })?))
    }

    pub async fn commands(self: &Arc<Self>, place: &PlaceQuery) -> Result<Vec<SlashCommand>> {
        self.extension_set_at(place).await?.commands().await
    }

    /// The text to send for a user's message, and what a slash command at its start brings in. An unknown name is left
    /// as it is, since a path looks the same.
    pub async fn expand(self: &Arc<Self>, place: &PlaceQuery, text: String) -> Result<(String, MessageExpansion)> {
        let unchanged = |text| Ok((text, MessageExpansion::default()));
        let Some((name, _)) = split_slash_command(&text) else { return unchanged(text) };
        let (extension_set, Some((workspace, info))) = self.resolve_place(place).await? else {
            return unchanged(text);
        };
        if let Some(expanded) = extension_set.expand_message(&text).await? {
            return Ok(expanded);
        }
        // This reads the project's files, trusted or not. A trusted command would have been found above.
        let untrusted = workspace.project(&info.layout).await.ok().flatten();
        if untrusted.is_some_and(|project| project.commands.iter().any(|file| command_name(file) == name)) {
            let detail = format!(
                "/{name} belongs to the project, which is not trusted in its current version; review and \
                     trust it with `drover policy trust`"
            );
            return Err(Error::invalid("untrusted_command", detail));
        }
        if let Some((plugin, _)) = name.split_once(':') {
            let start_of_id = format!("{plugin}@");
            let mut items = extension_set.plugin_inventory(&workspace, &info).into_iter();
            if let Some(InventoryItem { name: id, reason: Some(reason), remedy: Some(remedy), .. }) =
                items.find(|item| !item.in_use && item.name.to_lowercase().starts_with(&start_of_id))
            {
                return Err(Error::invalid(
                    "bad_command",
                    format!("/{name} needs the plugin {id}: {reason}; {remedy}"),
                ));
            }
        }
        unchanged(text)
    }

    pub async fn mcp_servers(self: &Arc<Self>, place: &PlaceQuery) -> Result<Vec<McpServer>> {
        let extension_set = self.extension_set_at(place).await?;
        Ok(join_all(extension_set.servers.iter().map(|server| extension_set.describe_server(server))).await)
    }

    pub async fn mcp_logs(self: &Arc<Self>, name: &str, place: &PlaceQuery) -> Result<Vec<LogLine>> {
        let extension_set = self.extension_set_at(place).await?;
        let mut lines = named_server(&extension_set, name)?.log();
        let masker = extension_set.server_masker();
        for line in &mut lines {
            line.text = masker.mask(&line.text);
        }
        Ok(lines)
    }

    /// Begins an OAuth login. Returns the URL of the page at which a person signs in.
    pub async fn mcp_login(self: &Arc<Self>, name: &str, place: &PlaceQuery, redirect_uri: &str) -> Result<String> {
        self.mcp_server(name, place).await?.begin_login(redirect_uri).await.map_err(login_failed(name))
    }

    /// Finishes an OAuth login. `url` is where the browser was sent back to.
    pub async fn mcp_callback(self: &Arc<Self>, name: &str, place: &PlaceQuery, url: &str) -> Result<McpServer> {
        let extension_set = self.extension_set_at(place).await?;
        let server = named_server(&extension_set, name)?;
        server.finish_login(url).await.map_err(login_failed(name))?;
        Ok(extension_set.describe_server(&server).await)
    }

    pub async fn mcp_logout(self: &Arc<Self>, name: &str, place: &PlaceQuery) -> Result<()> {
        self.mcp_server(name, place).await?.log_out().await.map_err(Error::Internal)
    }

    async fn mcp_server(self: &Arc<Self>, name: &str, place: &PlaceQuery) -> Result<Arc<Server>> {
        named_server(&*self.extension_set_at(place).await?, name)
    }

    /// Checks and replaces the MCP servers that a client gives to a session.
    pub async fn set_session_servers(&self, session: &str, servers: &SessionServers) -> Result<()> {
        if servers.servers.len() > MAX_SESSION_SERVERS
            || serde_json::json!(servers).to_string().len() > MAX_SESSION_SERVERS_BYTES
        {
            let kib = MAX_SESSION_SERVERS_BYTES >> 10;
            return Err(Error::TooLarge(format!(
                "a session can have at most {MAX_SESSION_SERVERS} MCP servers, with at most {kib} KiB of \
                 settings"
            )));
        }
        for (name, entry) in &servers.servers {
            drover_config::McpServer::check_name(name)
                .and_then(|()| drover_config::McpServer::read(entry))
                .map_err(|why| Error::invalid("bad_server", format!("the MCP server {name:?}: {why}")))?;
        }
        let session = self.sessions.find(session).await?.id;
        self.workspaces.vault.set_session_servers(&session, servers).await?;
        self.servers.keep_of_session(&session, servers);
        Ok(())
    }

    pub async fn workflows(self: &Arc<Self>, place: &PlaceQuery) -> Result<Vec<drover_protocol::Workflow>> {
        self.extension_set_at(place).await?.workflows().await
    }

    pub async fn extension_set_at(self: &Arc<Self>, place: &PlaceQuery) -> Result<Arc<ExtensionSet>> {
        Ok(self.resolve_place(place).await?.0)
    }

    /// The extensions of the session or the folder that a query names, with its probed workspace if it names one.
    pub(crate) async fn resolve_place(
        self: &Arc<Self>,
        place: &PlaceQuery,
    ) -> Result<(Arc<ExtensionSet>, Option<(Workspace, WorkspaceInfo)>)> {
        let snapshot = self.environments.snapshot_after_save().await;
        let mut cache = SkillCache::default();
        let (workspace, mode) = match (&place.session_id, &place.cwd) {
            (Some(id), _) => {
                let FoundSession { id, settings, catalogs, nested_folders } = self.sessions.find(id).await?;
                cache.catalogs = catalogs;
                cache.set_nested_folders(&nested_folders);
                // The session itself finds out whether it may start a child, when it comes to the skill.
                cache.session = Some(SkillSession { id: id.clone(), effort: settings.effort, may_start_child: true });
                (self.workspaces.for_session(&snapshot, &id, &settings, &settings.environment).await?, settings.mode)
            }
            (None, Some(cwd)) => (
                self.workspaces.for_folder(&snapshot, place.environment.as_deref(), cwd, None).await?,
                snapshot.settings.mode,
            ),
            (None, None) => return Ok((self.extension_set(snapshot, None, cache).await, None)),
        };
        let info = workspace.probe(&self.store.policy().await?, mode).await?;
        Ok((self.extension_set(snapshot, Some(&info), cache).await, Some((workspace, info))))
    }
}

impl ExtensionSet {
    /// A skill with its front matter and the list of its files.
    async fn package(&self, skill: Skill) -> Result<SkillPackage> {
        let entry = self.read_file(&skill, ENTRY).await.map_err(unreadable)?;
        let front_matter = Document::parse(&entry).unwrap_or_default().front.into();
        Ok(SkillPackage { files: self.files(&skill).await.map_err(unreadable)?, skill, front_matter })
    }
}

fn named_server(extension_set: &ExtensionSet, name: &str) -> Result<Arc<Server>> {
    extension_set.server(name).cloned().ok_or_else(|| Error::NotFound { what: "MCP server", id: name.to_owned() })
}

fn unreadable(why: String) -> Error {
    Error::invalid("unreadable_skill", why)
}

fn login_failed(name: &str) -> impl Fn(String) -> Error {
    move |why| Error::Conflict { code: "login_failed", detail: format!("cannot sign in to {name}: {why}") }
}
