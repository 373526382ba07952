//! The routes for the server itself.

use reqwest::Method;
use serde_json::Value;

use crate::protocol::{AddedEntry, EntryPatch, NewEntry, Node, Page, Process, ServerStatus, SettingsEntry, Shutdown};
use crate::transport::Body;
use crate::{Client, Error};

impl Client {
    /// The servers that share the store, on one page. With SQLite there are none.
    pub async fn nodes(&self) -> Result<Page<Node>, Error> {
        self.get(&["nodes"]).await
    }

    /// The server's version, model, health and load.
    pub async fn status(&self) -> Result<ServerStatus, Error> {
        self.get(&["status"]).await
    }

    /// The values in `config.toml`.
    pub async fn settings(&self) -> Result<Value, Error> {
        self.get(&["settings"]).await
    }

    /// Applies a JSON merge patch to `config.toml`, keeping its comments, and gives the new values.
    pub async fn update_settings(&self, patch: &Value) -> Result<Value, Error> {
        self.patch(&["settings"], patch).await
    }

    /// Adds an entry to a section such as `providers` or `mcp`. A name in use is refused, and a refusal changes nothing.
    pub async fn add_entry(&self, section: &str, new: &NewEntry) -> Result<AddedEntry, Error> {
        self.post(&["settings", section], new).await
    }

    /// The entries of a section, also those that have an error, on one page.
    pub async fn entries(&self, section: &str) -> Result<Page<SettingsEntry>, Error> {
        self.get(&["settings", section]).await
    }

    /// One entry, with its whole address, which may hold a token.
    pub async fn entry(&self, section: &str, name: &str) -> Result<SettingsEntry, Error> {
        self.get(&["settings", section, name]).await
    }

    /// Changes some values of an entry. A refusal changes nothing.
    ///
    /// Without `move_key`, a change that would send an existing token to another server fails with the code
    /// `key_would_move`.
    pub async fn update_entry(
        &self,
        section: &str,
        name: &str,
        patch: &EntryPatch,
        move_key: bool,
    ) -> Result<(), Error> {
        let query = [("move_key", move_key)];
        self.request(Method::PATCH, &["settings", section, name], |request| request.query(&query).json(patch))
            .await
            .map(drop)
    }

    /// Removes an entry, with the secrets that were stored for it alone.
    pub async fn remove_entry(&self, section: &str, name: &str) -> Result<(), Error> {
        self.delete(&["settings", section, name]).await
    }

    /// The OpenAPI description of the routes.
    pub async fn openapi(&self) -> Result<Value, Error> {
        self.get(&["openapi.json"]).await
    }

    /// The commands that are running, and what earlier ones left behind.
    pub async fn processes(&self) -> Result<Page<Process>, Error> {
        self.get(&["processes"]).await
    }

    /// Ends a process and all its descendants.
    pub async fn kill_process(&self, id: &str) -> Result<(), Error> {
        self.delete(&["processes", id]).await
    }

    /// Stops the server. Gives the processes that go on running, or with `all` those that were ended.
    ///
    /// Unlike other requests it is never repeated, since that could only stop the next server.
    pub async fn shutdown(&self, shutdown: &Shutdown) -> Result<Page<Process>, Error> {
        Body::read(self.attempt(Method::POST, &["shutdown"], |request| request.json(shutdown)).await?).await?.parse()
    }
}
