//! A repository's `.drover/config.toml`. Whether the repository is trusted is not decided here.
//!
//! `reader` deserializes the values. Its error has the `path` of keys that lead to the one at fault.

use drover_protocol::{Mode, Rule};
use serde::{Deserialize, Deserializer, de::Error};

use crate::{
    ModelName, document,
    reader::{self, FaultKind},
    text,
};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProjectSettings {
    pub mode: Option<Mode>,
    pub model: Option<ModelName>,
    #[serde(deserialize_with = "rules")]
    pub rules: Vec<Rule>,
    /// The command that runs once in each new worktree, before the agent begins.
    #[serde(deserialize_with = "command")]
    pub setup: Option<String>,
    /// The command that runs in a worktree before it is removed.
    #[serde(deserialize_with = "command")]
    pub teardown: Option<String>,
    /// The check for the turns in a worktree that name none.
    #[serde(deserialize_with = "command")]
    pub verify: Option<String>,
}

impl ProjectSettings {
    /// Parses the file. An error begins with `config.toml:` and the line.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        // The second value is the file's encoding.
        let (text, _) = text::decode(bytes);
        let document = document::parse(&text)?;
        reader::read(&document::to_json(document.as_item())).map_err(|fault| {
            let mut path = fault.path.clone();
            if let FaultKind::UnknownKey { key, .. } = &fault.kind {
                path.push(key.clone());
            }
            document::with_line_number(&document, &path, &fault.to_string())
        })
    }
}

fn rules<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Rule>, D::Error> {
    Vec::<String>::deserialize(deserializer)?.iter().map(|line| line.parse().map_err(D::Error::custom)).collect()
}

/// Reads a shell command. A blank one is no command, and a shell would take the `\r` of a CRLF as part of a word.
fn command<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let command = String::deserialize(deserializer)?.replace("\r\n", "\n");
    let command = command.trim();
    Ok((!command.is_empty()).then(|| command.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_are_read_as_people_save_them() {
        let text = "\u{feff}Setup = '''\r\nnpm ci\r\nmake\r\n'''\r\nteardown = ' '\r\n";
        let settings = ProjectSettings::parse(text.as_bytes()).unwrap();
        assert_eq!(settings.setup.as_deref(), Some("npm ci\nmake"));
        assert_eq!(settings.teardown, None);
        assert_eq!(settings.verify, None);
        let error = ProjectSettings::parse(b"verify = ['npm', 'test']").unwrap_err();
        assert_eq!(error, "config.toml:1: verify: found a list; use text in quotes");
    }
}
