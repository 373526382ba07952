//! Keeps an edit of a named entry, such as a forge, from sending its token to a server that nobody has chosen for it.
//!
//! `HIDDEN` is what the API shows in place of a credential. In a patch, it leaves the value as it is.

use drover_config::{HIDDEN, is_same_server};
use serde_json::{Map, Value};

/// The settings that are sent to an entry's address, or that name what is sent.
const CREDENTIALS: [&str; 6] =
    ["token_secret", "token_env", "app_token_secret", "headers", "headers_helper", "client_secret"];

/// What a merge patch would make an entry send to another server, in words. What the patch itself gives does not count.
pub(crate) fn moved_credentials(name: &str, before: &Value, patch: &Map<String, Value>) -> Option<String> {
    let mut after = before.as_object()?.clone();
    after.extend(patch.clone().into_iter().filter(|(_, value)| value != HIDDEN));
    let after = Value::Object(after);
    // An MCP server that is a program has no address.
    let destination = address(&after)?;
    if address(before).is_some_and(|old| old == destination || is_same_server(old, destination)) {
        return None;
    }
    let kept: Vec<_> = CREDENTIALS.into_iter().filter(|key| is_kept(&before[key], patch.get(*key))).collect();
    (!kept.is_empty()).then(|| {
        format!("{name} would send its existing credentials ({}) to a different server than before", kept.join(", "))
    })
}

/// Where an entry connects to. With no address, its kind stands for the public service, such as github.com.
fn address(entry: &Value) -> Option<&str> {
    ["url", "base_url", "kind"].into_iter().find_map(|key| entry[key].as_str()).map(str::trim)
}

/// Whether a value, or any part of a table, is still there after this change to it.
fn is_kept(old: &Value, change: Option<&Value>) -> bool {
    match (old, change) {
        (Value::Null, _) => false,
        (Value::Object(table), None | Some(Value::Object(_))) => {
            table.iter().any(|(key, inner)| is_kept(inner, change.and_then(|change| change.get(key))))
        }
        _ => change.is_none_or(|change| change == HIDDEN),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_credential_that_stays_while_the_server_changes_has_moved() {
        let old = "https://old.example/a";
        let new = "https://new.example/a";
        let ntfy = json!({"kind": "ntfy", "url": old, "token_secret": "t"});
        let webhook = json!({"kind": "webhook", "url": old, "signing_secret": "s"});
        let github = json!({"kind": "github", "token_env": "T"});
        let own_github = json!({"kind": "github", "url": old, "token_env": "T"});
        let slack = json!({"kind": "slack", "token_secret": "t", "app_token_secret": "a"});
        let mcp = json!({"url": old, "headers": {"A": HIDDEN, "B": "${B}"}});
        for (before, patch, has_moved) in [
            (&ntfy, json!({"url": new}), true),
            (&ntfy, json!({"url": "http://old.example/a"}), true),
            (&ntfy, json!({"url": "https://old.example/b"}), false),
            (&ntfy, json!({"url": HIDDEN}), false),
            (&ntfy, json!({"url": new, "token_secret": "t_2"}), false),
            (&ntfy, json!({"url": new, "token_secret": null}), false),
            (&webhook, json!({"url": new}), false),
            (&github, json!({"auto_merge": true}), false),
            (&github, json!({"kind": "gitlab"}), true),
            (&github, json!({"url": new}), true),
            (&own_github, json!({"url": null}), true),
            (&slack, json!({"base_url": new, "token_secret": "t_2"}), true),
            (&mcp, json!({"url": new}), true),
            (&mcp, json!({"url": new, "headers": {"A": HIDDEN, "B": null}}), true),
            (&mcp, json!({"url": new, "headers": {"A": "new", "B": null}}), false),
            (&mcp, json!({"url": new, "headers": null}), false),
            (&mcp, json!({"url": null, "command": "npx"}), false),
        ] {
            let moved = moved_credentials("x", before, patch.as_object().unwrap());
            assert_eq!(moved.is_some(), has_moved, "{before} {patch}");
        }
    }
}
