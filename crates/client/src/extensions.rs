//! The routes for what agents are given besides their own tools: skills, commands, MCP servers and plugins.

use reqwest::Method;

use crate::protocol::{
    BrowseMarketplace, InventoryItem, LogLine, Login, LoginCallback, LoginPage, Marketplace, McpServer, NewPlugin,
    NewSkills, Page, PlaceQuery, Plugin, SkillList, SkillPackage, SlashCommand,
};
use crate::{Client, Error};

/// Skills and slash commands.
impl Client {
    /// The skills that a session would have, in the folder that the query names.
    pub async fn skills(&self, query: &PlaceQuery) -> Result<SkillList, Error> {
        self.request(Method::GET, &["skills"], |request| request.query(query)).await?.parse()
    }

    /// One skill, with its files.
    pub async fn skill(&self, name: &str, query: &PlaceQuery) -> Result<SkillPackage, Error> {
        self.request(Method::GET, &["skills", name], |request| request.query(query)).await?.parse()
    }

    /// One file of a skill's package.
    pub async fn skill_file(&self, name: &str, path: &str, query: &PlaceQuery) -> Result<Vec<u8>, Error> {
        Ok(self.request(Method::GET, &["skills", name, "files", path], |request| request.query(query)).await?.bytes)
    }

    /// Copies the skills of a folder or a repository into Drover's home.
    pub async fn add_skills(&self, new: &NewSkills) -> Result<SkillList, Error> {
        self.with_long_timeout()?.post(&["skills"], new).await
    }

    /// Deletes a skill from Drover's home.
    pub async fn remove_skill(&self, name: &str) -> Result<(), Error> {
        self.delete(&["skills", name]).await
    }

    /// The slash commands that a session in that folder would have, on one page.
    pub async fn commands(&self, query: &PlaceQuery) -> Result<Page<SlashCommand>, Error> {
        self.list(&["commands"], query).await
    }

    /// Every part of the set-up that was found for that folder, and whether it is in use, on one page.
    pub async fn inventory(&self, query: &PlaceQuery) -> Result<Page<InventoryItem>, Error> {
        self.list(&["inventory"], query).await
    }
}

/// MCP servers. They are added and removed in the settings.
impl Client {
    /// The MCP servers that a session in that folder would have, on one page. It starts those that are idle.
    pub async fn mcp_servers(&self, query: &PlaceQuery) -> Result<Page<McpServer>, Error> {
        self.list(&["mcp"], query).await
    }

    /// Replaces the MCP servers that only this session and its children have.
    pub async fn set_session_servers(
        &self,
        session: &drover_protocol::SessionId,
        servers: &drover_protocol::SessionServers,
    ) -> Result<(), Error> {
        self.request(Method::PUT, &["sessions", session.as_str(), "mcp"], |request| request.json(servers))
            .await
            .map(drop)
    }

    /// The latest lines that an MCP server has logged, on one page.
    pub async fn mcp_logs(&self, name: &str, query: &PlaceQuery) -> Result<Page<LogLine>, Error> {
        self.list(&["mcp", name, "logs"], query).await
    }

    /// Begins to sign in to an MCP server.
    pub async fn mcp_login(&self, name: &str, query: &PlaceQuery, login: &Login) -> Result<LoginPage, Error> {
        self.request(Method::POST, &["mcp", name, "login"], |request| request.query(query).json(login)).await?.parse()
    }

    /// Finishes signing in, and stores the tokens.
    pub async fn mcp_callback(
        &self,
        name: &str,
        query: &PlaceQuery,
        callback: &LoginCallback,
    ) -> Result<McpServer, Error> {
        self.request(Method::POST, &["mcp", name, "callback"], |request| request.query(query).json(callback))
            .await?
            .parse()
    }

    /// Forgets an MCP server's tokens.
    pub async fn mcp_logout(&self, name: &str, query: &PlaceQuery) -> Result<(), Error> {
        self.request(Method::DELETE, &["mcp", name, "login"], |request| request.query(query)).await.map(drop)
    }
}

/// Plugins.
impl Client {
    /// The installed plugins, on one page.
    pub async fn plugins(&self) -> Result<Page<Plugin>, Error> {
        self.get(&["plugins"]).await
    }

    /// Fetches a plugin and says what it would run. Given that reply's hash as `approve`, it installs or upgrades it.
    pub async fn add_plugin(&self, new: &NewPlugin) -> Result<Plugin, Error> {
        self.with_long_timeout()?.post(&["plugins"], new).await
    }

    /// The marketplaces that are known by name, in the folder that the query names, on one page.
    pub async fn marketplaces(&self, query: &PlaceQuery) -> Result<Page<Marketplace>, Error> {
        self.list(&["marketplaces"], query).await
    }

    /// Fetches a marketplace, and lists its plugins.
    pub async fn browse_marketplace(&self, browse: &BrowseMarketplace) -> Result<Marketplace, Error> {
        self.with_long_timeout()?.post(&["marketplaces", "browse"], browse).await
    }

    /// Removes a plugin, and ends what it runs.
    pub async fn remove_plugin(&self, name: &str) -> Result<(), Error> {
        self.delete(&["plugins", name]).await
    }

    /// The latest lines that a plugin's services have logged, on one page.
    pub async fn plugin_logs(&self, name: &str) -> Result<Page<LogLine>, Error> {
        self.get(&["plugins", name, "logs"]).await
    }
}
