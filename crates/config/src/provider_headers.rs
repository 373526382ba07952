//! What a provider's entry adds to each request: its `headers`, and the query of its `base_url`. Either may carry a
//! credential, so their values count as secrets. A `Hidden` is a string that is kept out of logs.

use std::cell::RefCell;
use std::collections::BTreeMap;

use drover_protocol::{Hidden, Variables};
use serde_json::Value;

use crate::entry::HIDDEN;
use crate::mcp::expand;
use crate::reader::matches_loosely;
use crate::variable;

/// The headers and query parameters whose values are known to be no secret.
const PUBLIC_NAMES: [&str; 8] = [
    "anthropic-beta",
    "anthropic-version",
    "api-version",
    "http-referer",
    "user-agent",
    "x-goog-user-project",
    "x-openrouter-title",
    "x-title",
];
/// A name with one of these in it is a credential's, whatever its value looks like.
const CREDENTIAL_WORDS: [&str; 5] = ["auth", "key", "pass", "secret", "token"];
/// Up to this length a value of nothing but letters, such as a team's name, is taken for an ordinary word.
const MAX_WORD_BYTES: usize = 15;

/// The secrets in a provider's headers and query.
#[derive(Debug, Default, PartialEq)]
pub struct RequestSecrets {
    pub values: Vec<Hidden>,
    /// The variables that they are taken from.
    pub variables: Vec<String>,
}

impl RequestSecrets {
    /// Records the value of a header or a query parameter, unless masking it would only garble ordinary text.
    pub(crate) fn add(&mut self, name: &str, value: &str, variables: &Variables) {
        // A scheme such as `Bearer` may stand before the secret.
        let last_word = value.rsplit_once(' ').map(|(_, word)| word);
        for text in [Some(value), last_word].into_iter().flatten() {
            if is_secret(name, text, variables) {
                self.values.push(Hidden::from(text.to_owned()));
            }
        }
    }
}

fn is_secret(name: &str, value: &str, variables: &Variables) -> bool {
    let name = name.to_ascii_lowercase();
    // Commands get no variable that holds a secret, and they need these two. A user's name is often in both.
    let is_in_paths = ["HOME", "PATH"].iter().any(|path| variables.get(*path).is_some_and(|path| path.contains(value)));
    if is_in_paths || PUBLIC_NAMES.contains(&name.as_str()) {
        return false;
    }
    let is_word = value.len() <= MAX_WORD_BYTES && value.bytes().all(|byte| byte.is_ascii_alphabetic());
    !is_word || CREDENTIAL_WORDS.iter().any(|word| name.contains(word))
}

/// Checks the names of the headers. The error repeats none, since a whole line with its key may stand in for a name.
pub(crate) fn check_names(written: &BTreeMap<String, Hidden>) -> Result<(), String> {
    if written.keys().all(|name| http::HeaderName::try_from(name.as_str()).is_ok()) {
        return Ok(());
    }
    Err("headers has a name that cannot be sent; write each as \"name\" = \"value\"".to_owned())
}

/// The headers as they are sent, with each `${NAME}` replaced. Their secrets are added to `secrets`, even if one of them
/// cannot be sent.
pub(crate) fn resolve(
    written: &BTreeMap<String, Hidden>,
    variables: &Variables,
    secrets: &mut RequestSecrets,
) -> Result<Vec<(String, Hidden)>, String> {
    let resolved: Vec<_> =
        written.iter().map(|(name, template)| resolve_one(name, template.expose(), variables, secrets)).collect();
    resolved.into_iter().collect()
}

fn resolve_one(
    name: &str,
    template: &str,
    variables: &Variables,
    secrets: &mut RequestSecrets,
) -> Result<(String, Hidden), String> {
    let sources = RefCell::new(Vec::new());
    let value = expand(template, |source| {
        sources.borrow_mut().push(source.to_owned());
        variable(variables, source)
    });
    for source in sources.into_inner() {
        if variable(variables, &source).is_none_or(|value| is_secret(name, value, variables)) {
            secrets.variables.push(source);
        }
    }
    let value = value.map_err(|missing| format!("in its header {name}, {missing}"))?;
    let value = value.trim();
    secrets.add(name, value, variables);
    if http::HeaderValue::try_from(value).is_err() {
        return Err(format!(
            "its header {name} contains a control character or a non-ASCII character; remove that character"
        ));
    }
    Ok((name.to_ascii_lowercase(), Hidden::from(value.to_owned())))
}

/// Hides what may be a credential in a provider's entry, as the file spells it.
pub(crate) fn hide(entry: &mut Value) {
    for (key, value) in entry.as_object_mut().into_iter().flatten() {
        // A key may be spelt in any case and with any of `_`, `-`, `.` and spaces. `HIDDEN` is the text "(hidden)".
        let has_query = matches_loosely(key, "base_url") && value.as_str().is_some_and(|url| url.contains('?'));
        if has_query || matches_loosely(key, "api_key_command") {
            *value = HIDDEN.into();
        } else if matches_loosely(key, "headers") {
            for (_, header) in value.as_object_mut().into_iter().flatten() {
                *header = HIDDEN.into();
            }
        }
    }
}
