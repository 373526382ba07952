//! Translates the MCP servers in the files of Claude Code, Codex and Cursor into entries of `[mcp.NAME]`.

use serde_json::{Map, Value};

use crate::mcp::McpServer;

/// The keys that only describe a server, so that nothing is lost without them.
const DESCRIPTIVE_KEYS: [&str; 7] = ["type", "transport", "name", "title", "description", "note", "$schema"];
/// Claude Code ignores a `timeout` of fewer milliseconds.
const MIN_TIMEOUT_MS: f64 = 1000.0;

/// One server of another agent's file.
#[derive(Clone, Debug)]
pub struct ForeignServer {
    /// Its name, made valid.
    pub name: String,
    /// The entry as `[mcp.NAME]` would have it, or why there can be none.
    pub entry: Result<Value, String>,
    /// The keys that the entry has no place for.
    pub ignored_keys: Vec<String>,
}

impl ForeignServer {
    pub fn read(&self) -> Result<McpServer, String> {
        let server = McpServer::read(self.entry.as_ref().map_err(String::clone)?)?;
        Ok(McpServer { ignored_keys: self.ignored_keys.clone(), ..server })
    }
}

/// The servers in a document of Claude Code, Codex or Cursor.
pub fn foreign_servers(document: &Value) -> Vec<ForeignServer> {
    // The servers are under one of these keys, or else make up the whole document.
    let wrapped = document
        .as_object()
        .into_iter()
        .flatten()
        .find(|(key, _)| ["mcpservers", "mcp_servers", "servers"].contains(&&*key.to_lowercase()));
    let is_server = |entry: &Value| wrapped.is_some() || ["command", "url"].iter().any(|key| entry[key].is_string());
    let servers = wrapped.map_or(document, |(_, servers)| servers).as_object().into_iter().flatten();
    let translate = |(name, entry): (&String, &Value)| {
        let name = McpServer::nearest_name(name);
        let mut ignored_keys = Vec::new();
        let entry = McpServer::check_name(&name).and_then(|()| translate_entry(entry, &mut ignored_keys));
        ForeignServer { name, entry, ignored_keys }
    };
    servers.filter(|(_, entry)| is_server(entry)).map(translate).collect()
}

/// A value as text, with Cursor's spellings of variables replaced by Drover's.
fn plain(value: &Value) -> String {
    let Some(text) = value.as_str() else { return value.to_string() };
    text.replace("${env:", "${")
        .replace("${userHome}", "${HOME}")
        .replace("${workspaceFolder}", "${CLAUDE_PROJECT_DIR}")
}

fn translate_entry(entry: &Value, ignored_keys: &mut Vec<String>) -> Result<Value, String> {
    let mut own = Value::from(Map::new());
    for (key, value) in entry.as_object().ok_or("it is not an object")?.iter().filter(|(_, value)| !value.is_null()) {
        let pairs = value.as_object().into_iter().flatten();
        let items = || value.as_array().ok_or_else(|| format!("{key} must be a list"));
        match key.to_lowercase().as_str() {
            "type" if plain(value).eq_ignore_ascii_case("sse") => {
                return Err("it uses the old SSE transport; give its Streamable HTTP address".into());
            }
            "type" if plain(value).eq_ignore_ascii_case("ws") => {
                return Err("it uses WebSocket; give its Streamable HTTP address".into());
            }
            "envfile" => return Err("it has an envFile; name its variables under env instead".into()),
            key @ ("command" | "url" | "cwd") => own[key] = plain(value).into(),
            "args" => own["args"] = items()?.iter().map(plain).collect(),
            "env" => own["env"] = pairs.map(|(name, value)| (name.clone(), plain(value))).collect(),
            // Codex takes a name, or a table with the name.
            "env_vars" => own["env_vars"] = items()?.iter().map(|it| plain(it.get("name").unwrap_or(it))).collect(),
            "headers" | "http_headers" => {
                for (name, value) in pairs {
                    own["headers"][name] = plain(value).into();
                }
            }
            "env_http_headers" => {
                // A header whose variable is not set comes out empty, and is then not sent.
                for (name, variable) in pairs {
                    own["headers"][name] = format!("${{{}:-}}", plain(variable)).into();
                }
            }
            "bearer_token_env_var" => own["headers"]["Authorization"] = format!("Bearer ${{{}}}", plain(value)).into(),
            "headershelper" | "http_headers_helper" => own["headers_helper"] = value.clone(),
            "oauth" | "auth" if value.is_object() => {
                for (name, value) in pairs {
                    match name.to_lowercase().replace('_', "").as_str() {
                        "clientid" => own["client_id"] = plain(value).into(),
                        "clientsecret" => own["client_secret"] = plain(value).into(),
                        _ => ignored_keys.push(format!("{key}.{name}")),
                    }
                }
            }
            "timeout" if value.as_f64().is_some_and(|ms| ms >= MIN_TIMEOUT_MS) => {
                own["timeout_seconds"] = milliseconds_as_seconds(value);
            }
            "tool_timeout_sec" => own["timeout_seconds"] = value.clone(),
            "startup_timeout_sec" => own["startup_timeout_seconds"] = value.clone(),
            "startup_timeout_ms" if entry["startup_timeout_sec"].is_null() => {
                own["startup_timeout_seconds"] = milliseconds_as_seconds(value);
            }
            key @ ("enabled" | "enabled_tools" | "disabled_tools") => own[key] = value.clone(),
            "disabledtools" => own["disabled_tools"] = value.clone(),
            "disabled" if value == true => own["enabled"] = false.into(),
            "disabled" if value == false => {}
            "disabled" => return Err(format!("{key} must be true or false")),
            known if DESCRIPTIVE_KEYS.contains(&known) => {}
            _ => ignored_keys.push(key.clone()),
        }
    }
    McpServer::read(&own).map(|_| own)
}

/// What is no number stays as it is, so that reading the entry reports it.
fn milliseconds_as_seconds(value: &Value) -> Value {
    value.as_f64().map_or_else(|| value.clone(), |ms| (ms / 1000.0).into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn translate(entry: Value) -> (Value, Vec<String>) {
        let mut server = foreign_servers(&json!({"mcpServers": {"x": entry}})).remove(0);
        server.ignored_keys.sort();
        (server.entry.unwrap(), server.ignored_keys)
    }

    #[test]
    fn helpers_timeouts_and_filters_are_kept_and_the_rest_is_named() {
        let claude = json!({
            "type": "http", "url": "https://a.example", "headersHelper": "get-headers", "timeout": 90_000,
            "oauth": {"clientId": "me", "callbackPort": 8080}, "alwaysLoad": true,
        });
        let own = json!({"url": "https://a.example", "headers_helper": "get-headers", "timeout_seconds": 90.0, "client_id": "me"});
        assert_eq!(translate(claude), (own, vec!["alwaysLoad".into(), "oauth.callbackPort".into()]));

        let codex = json!({
            "command": "c", "env_vars": ["A", {"name": "B", "source": "local"}], "startup_timeout_ms": 1500,
            "enabled": false, "enabled_tools": ["t"], "required": true,
        });
        let own = json!({
            "command": "c", "env_vars": ["A", "B"], "startup_timeout_seconds": 1.5, "enabled": false, "enabled_tools": ["t"],
        });
        assert_eq!(translate(codex), (own, vec!["required".into()]));

        let cursor = json!({"command": "c", "args": ["${workspaceFolder}"], "disabled": true});
        let own = json!({"command": "c", "args": ["${CLAUDE_PROJECT_DIR}"], "enabled": false});
        assert_eq!(translate(cursor), (own, Vec::new()));
    }
}
