//! The stored secrets that hold the OAuth logins of MCP servers.

use std::{collections::BTreeSet, sync::Arc};

use drover_accounts::Secrets;
use drover_config::{KeySource, Settings, expand};
use drover_requests::{Error, Result};

/// The name of a server's secret. It has a hash of the URL, so that another server of the same name never gets the
/// tokens.
pub(crate) fn secret_name(server: &str, url: &str) -> String {
    format!("mcp.{server}.{}", &drover_exec::digest(url.as_bytes())[..11])
}

/// Deletes the logins of the servers that were in the settings `before`, and are gone or have another address now.
pub async fn delete_unused_logins(secrets: &Arc<Secrets>, before: &Settings) -> Result<()> {
    let in_use = secret_names(&secrets.settings());
    for name in secret_names(before).difference(&in_use) {
        match secrets.clear(name).await {
            // Nobody had logged in.
            Err(Error::NotFound { .. }) => {}
            cleared => cleared?,
        }
    }
    Ok(())
}

/// The secrets that the servers of the settings would keep their logins in, whether they are turned on or not.
fn secret_names(settings: &Settings) -> BTreeSet<String> {
    let names = settings.mcp_servers().filter_map(|(entry, server)| {
        let url =
            expand(server.url.as_deref()?.trim(), |name| settings.key(&KeySource::Variable(name.to_owned()))).ok()?;
        Some(secret_name(server.name.as_ref().unwrap_or(entry), &url))
    });
    names.collect()
}
