//! The MCP servers that the editor gives to a session.

use anyhow::Result;
use drover_client::{
    Client,
    protocol::{SessionId, SessionServers},
};
use drover_config::McpServer;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::connect;

/// One of the editor's servers. ACP's own type would drop one that it cannot read, without a word.
#[derive(Deserialize)]
struct EditorServer {
    #[serde(rename = "type")]
    transport: Option<String>,
    command: Option<String>,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    env: Vec<Pair>,
    url: Option<String>,
    #[serde(default)]
    headers: Vec<Pair>,
}

#[derive(Deserialize)]
struct Pair {
    name: String,
    value: String,
}

/// Replaces the session's own servers by the editor's `listed`. Gives a warning for each that is left out.
pub async fn replace(client: &Client, session: &SessionId, listed: &[Value]) -> Result<Vec<String>> {
    let (servers, warnings) = translate(listed, connect::is_local(client, None));
    client.set_session_servers(session, &servers).await?;
    Ok(warnings)
}

/// `is_local` says that Drover's server is on the editor's machine.
fn translate(listed: &[Value], is_local: bool) -> (SessionServers, Vec<String>) {
    let mut own = SessionServers::default();
    let mut warnings = Vec::new();
    for server in listed {
        let given_name = server["name"].as_str().unwrap_or_default();
        let name = McpServer::nearest_name(given_name);
        match McpServer::check_name(&name).and_then(|()| entry(server, is_local)) {
            Ok(_) if own.servers.contains_key(&name) => {
                warnings.push(format!(
                    "the editor's MCP server {given_name:?} is left out: another server is already named {name}"
                ));
            }
            Ok(entry) => drop(own.servers.insert(name, entry)),
            Err(why) => warnings.push(format!("the editor's MCP server {given_name:?} is left out: {why}")),
        }
    }
    (own, warnings)
}

/// A server as `[mcp.NAME]` would have it.
fn entry(server: &Value, is_local: bool) -> Result<Value, String> {
    // The parser's own error could quote a secret.
    let server = EditorServer::deserialize(server).map_err(|_| "it does not match ACP's format for a server")?;
    let table = |pairs: Vec<Pair>| pairs.into_iter().map(|pair| (pair.name, pair.value.into())).collect::<Map<_, _>>();
    let entry = match (server.transport.as_deref(), server.command, server.url) {
        (None | Some("stdio"), Some(_), _) if !is_local => {
            return Err("it is a program, and Drover's server is on another machine".to_owned());
        }
        (None | Some("stdio"), Some(command), _) => {
            json!({"command": command, "args": server.args, "env": table(server.env)})
        }
        (None | Some("http"), _, Some(url)) => json!({"url": url, "headers": table(server.headers)}),
        _ => return Err("Drover supports a command over stdio, or a url over Streamable HTTP".to_owned()),
    };
    McpServer::read(&entry).map(|_| entry)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_cannot_be_used_is_named_and_costs_no_other_server() {
        let listed = [
            json!({"name": "My Files", "command": "/bin/s", "args": ["-v"], "env": [{"name": "A", "value": "1"}]}),
            json!({"name": "web", "type": "http", "url": "http://127.0.0.1:1", "headers": [{"name": "B", "value": "2"}]}),
            json!({"name": "old", "type": "sse", "url": "http://127.0.0.1:1", "headers": []}),
            json!({"name": "odd", "command": "/bin/s", "env": "SECRET"}),
        ];
        let (own, warnings) = translate(&listed, true);
        let expected = json!({
            "My-Files": {"command": "/bin/s", "args": ["-v"], "env": {"A": "1"}},
            "web": {"url": "http://127.0.0.1:1", "headers": {"B": "2"}},
        });
        assert_eq!(json!(own.servers), expected);
        assert!(warnings.len() == 2 && !warnings.concat().contains("SECRET"), "{warnings:?}");
        assert_eq!(Vec::from_iter(translate(&listed, false).0.servers.keys()), ["web"]);
    }
}
