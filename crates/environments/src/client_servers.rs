//! The MCP servers that a client, such as an editor, has given to one session.

use std::collections::BTreeMap;

use drover_config::McpServer;
use drover_protocol::{SessionId, SessionServers};
use drover_tools::{password_in, secrets_among};

/// A session's own MCP servers, which its children have too.
pub struct ClientServers {
    /// The session that they were given to.
    pub session: SessionId,
    pub declared: SessionServers,
}

impl ClientServers {
    /// The values that must be masked, in their variables, headers, arguments and addresses.
    pub fn secrets(&self) -> Vec<String> {
        let mut secrets = Vec::new();
        for server in self.declared.servers.values().filter_map(|entry| McpServer::read(entry).ok()) {
            let pairs = server.env.iter().chain(&server.headers).map(|(name, value)| (name.as_str(), value.as_str()));
            // An argument is named by the flag before it, as in `--token VALUE`.
            let flags = server.args.iter().map(|word| if is_flag(word) { word.as_str() } else { "" });
            let arguments = [""].into_iter().chain(flags).zip(server.args.iter().map(String::as_str));
            let address = server.url.as_deref().map(|url| ("", url));
            for (name, value) in pairs.chain(arguments.filter(|(_, word)| !is_flag(word))).chain(address) {
                // A value may hold named parts, as `--token=…`, `Authorization: …` and the query of an address do.
                let parts = value.split(['?', '&']).flat_map(|part| [part.split_once('='), part.split_once(": ")]);
                for (name, value) in parts.flatten().chain([(name, value)]) {
                    secrets.extend(secrets_among(&BTreeMap::from([(name.to_owned(), value.to_owned())])));
                    secrets.extend(password_in(value));
                }
            }
        }
        secrets
    }
}

/// Whether an argument is a flag with no value of its own.
fn is_flag(word: &str) -> bool {
    word.starts_with('-') && !word.contains('=')
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_key_is_found_wherever_it_is_given() {
        let arguments =
            ["--token", "one", "--api-key=two", "--header", "Authorization: Bearer three", "--root", "plain"];
        let servers = json!({"servers": {
            "program": {"command": "s", "args": arguments, "env": {"API_KEY": "four", "LEVEL": "plain"}},
            "address": {"url": "http://me:six@127.0.0.1/mcp?profile=plain&api_key=five"},
        }});
        let given = ClientServers { session: "s".into(), declared: serde_json::from_value(servers).unwrap() };
        let secrets = given.secrets();
        let is_secret = |word: &str| secrets.iter().any(|secret| secret == word);
        assert!(
            ["one", "two", "three", "four", "five", "six"].into_iter().all(is_secret) && !is_secret("plain"),
            "{secrets:?}"
        );
    }
}
