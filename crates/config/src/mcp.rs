//! `[mcp.NAME]`: how an MCP server is started or reached.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::{
    document,
    entry::Check,
    reader, text,
    values::{is_name, seconds},
};

/// The longest name of a server, which becomes part of a secret's name.
const MAX_NAME_BYTES: usize = 48;

/// One declared MCP server. In every text, `${NAME}` stands for a variable or a stored secret.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct McpServer {
    /// The name that its tools get, if that is not the entry's. So two projects can each have a server of one name.
    pub name: Option<String>,
    /// The only projects that have it, by their folders. If it is empty, all have it.
    pub projects: Vec<String>,
    /// The projects that do not have it.
    pub disabled_in: Vec<String>,
    pub command: Option<String>,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// The names of variables or stored secrets that its program gets, if they are set.
    pub env_vars: Vec<String>,
    pub cwd: Option<String>,
    pub url: Option<String>,
    pub headers: BTreeMap<String, String>,
    /// A shell command that prints further headers as a JSON object. It is run for each connection.
    pub headers_helper: Option<String>,
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    pub client_metadata_url: Option<String>,
    #[serde(rename = "timeout_seconds", deserialize_with = "seconds")]
    pub timeout: Duration,
    #[serde(rename = "startup_timeout_seconds", deserialize_with = "some_seconds")]
    pub startup_timeout: Option<Duration>,
    pub enabled: bool,
    pub enabled_tools: Option<Vec<String>>,
    pub disabled_tools: Vec<String>,
    /// The keys of another agent's entry that have no effect in Drover.
    #[serde(skip)]
    pub ignored_keys: Vec<String>,
}

fn some_seconds<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    seconds(deserializer).map(Some)
}

impl Default for McpServer {
    fn default() -> Self {
        Self {
            name: None,
            projects: Vec::new(),
            disabled_in: Vec::new(),
            env_vars: Vec::new(),
            headers_helper: None,
            startup_timeout: None,
            ignored_keys: Vec::new(),
            command: None,
            args: Vec::new(),
            env: BTreeMap::new(),
            cwd: None,
            url: None,
            headers: BTreeMap::new(),
            client_id: None,
            client_secret: None,
            client_metadata_url: None,
            timeout: Duration::from_mins(5),
            enabled: true,
            enabled_tools: None,
            disabled_tools: Vec::new(),
        }
    }
}

impl Check for McpServer {
    fn find_problem(&self) -> Option<&'static str> {
        if self.name.as_deref().is_some_and(|name| Self::check_name(name).is_err()) {
            return Some("a name may contain only letters, digits, dots, dashes and single underscores");
        }
        if !self.projects.iter().chain(&self.disabled_in).all(|folder| folder.starts_with(['/', '~'])) {
            return Some("name each project by its folder, starting with / or ~");
        }
        match (&self.command, &self.url) {
            (Some(_), None) => None,
            (None, Some(url)) => (!["http://", "https://", "${"].iter().any(|start| url.trim().starts_with(start)))
                .then_some("the url must start with http:// or https://"),
            _ => Some("set either command or url"),
        }
    }
}

impl McpServer {
    pub fn read(entry: &Value) -> Result<Self, String> {
        let server: Self = reader::read(entry).map_err(|fault| fault.to_string())?;
        server.find_problem().map_or(Ok(server), |problem| Err(problem.to_owned()))
    }

    pub fn check_name(name: &str) -> Result<(), String> {
        let is_valid = is_name(name) && name.len() <= MAX_NAME_BYTES && !name.contains("__");
        is_valid.then_some(()).ok_or_else(|| {
            format!(
                "an MCP server's name must have 1 to {MAX_NAME_BYTES} letters, digits, dots, dashes and single \
                 underscores"
            )
        })
    }

    /// The valid name that is nearest to one that another program has given a server. It may be empty.
    pub fn nearest_name(name: &str) -> String {
        let words = name
            .split(|letter: char| !letter.is_ascii_alphanumeric() && !"_-.".contains(letter))
            .filter(|word| !word.is_empty());
        words.collect::<Vec<_>>().join("-").replace("__", "-").chars().take(MAX_NAME_BYTES).collect()
    }

    /// The command or the address in full, for a person to read.
    pub fn describe(&self) -> String {
        let variables = self.env.iter().map(|(name, value)| format!("{name}={value}"));
        let headers = self.headers.iter().map(|(name, value)| format!("[{name}: {value}]"));
        variables
            .chain(self.env_vars.iter().map(|name| format!("{name}=${{{name}}}")))
            .chain(self.command.clone())
            .chain(self.args.clone())
            .chain(self.url.clone())
            .chain(headers)
            .chain(self.headers_helper.iter().map(|command| format!("[headers from the command: {command}]")))
            .chain(self.cwd.iter().map(|cwd| format!("(in {cwd})")))
            .chain(
                self.client_id
                    .iter()
                    .chain(&self.client_secret)
                    .chain(&self.client_metadata_url)
                    .map(|text| format!("[login: {text}]")),
            )
            .collect::<Vec<_>>()
            .join(" ")
    }
}

/// Parses a JSON or TOML file, in any encoding that editors save. An error names the line.
pub fn read_document(bytes: &[u8], is_toml: bool) -> Result<Value, String> {
    let (text, _) = text::decode(bytes);
    if is_toml {
        return document::parse(&text)
            .map(|document| document::to_json(document.as_item()))
            .map_err(|why| why.replacen("config.toml:", "line ", 1));
    }
    if let Some(line) = text::undecoded_line(&text) {
        return Err(format!("line {line}: {}", text::NOT_UTF8));
    }
    if text.trim().is_empty() {
        Ok(Map::new().into())
    } else {
        serde_json::from_str(&text).map_err(|error| format!("not valid JSON: {error}"))
    }
}

/// Replaces each `${NAME}` and `${NAME:-DEFAULT}`.
pub fn expand<'a>(text: &str, value_of: impl Fn(&str) -> Option<&'a str>) -> Result<String, String> {
    let mut pieces = text.split("${");
    let mut whole = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (inside, rest) = piece.split_once('}').unwrap_or(("", piece));
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
        // No name with a dot, which keeps Drover's own secrets out of reach.
        if is_name(name) && !name.contains('.') {
            let missing =
                || format!("{name} is not set; export it before the server starts, or run `drover secrets set {name}`");
            whole.extend([value_of(name).or(default).ok_or_else(missing)?, rest]);
        } else {
            whole.extend(["${", piece]);
        }
    }
    Ok(whole)
}
