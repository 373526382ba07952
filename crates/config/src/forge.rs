//! `[forges.NAME]`: a GitHub, GitLab or Gitea server, its token, and the repositories whose issues start sessions.
//!
//! A `WebUrl` holds no secret and may be shown. A `KeySource` names a variable or a stored secret.

use std::time::Duration;

use drover_protocol::Mode;
use serde::Deserialize;

use crate::entry::{Check, checked_list};
use crate::values::{VariableName, seconds};
use crate::{KeySource, ModelName, SecretName, WebUrl};

const DEFAULT_POLL: Duration = Duration::from_mins(1);
const SHORTEST_POLL: Duration = Duration::from_millis(100);
/// How the tokens of GitHub and GitLab begin.
const TOKEN_PREFIXES: [&str; 5] = ["ghp_", "gho_", "ghs_", "github_pat_", "glpat-"];
/// The length of a Gitea token, which is hexadecimal.
const GITEA_TOKEN_BYTES: usize = 40;

/// `[forges.NAME]`: one forge.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ForgeSettings {
    pub kind: ForgeKind,
    /// The address of its pages, as written. [`Self::address`] has it completed.
    url: Option<WebUrl>,
    /// Other names under which SSH remotes reach it, such as an alias in `~/.ssh/config`.
    #[serde(default)]
    pub ssh_hosts: Vec<String>,
    token_env: Option<VariableName>,
    token_secret: Option<SecretName>,
    /// The time between two looks at a pull request or a watched repository.
    #[serde(rename = "poll_seconds", deserialize_with = "seconds", default = "default_poll")]
    pub poll: Duration,
    /// Whether Drover merges a pull request once all is well.
    #[serde(default)]
    pub auto_merge: bool,
    webhook_secret_env: Option<VariableName>,
    /// The stored secret that the forge's webhooks are signed with.
    webhook_secret: Option<SecretName>,
    #[serde(default, deserialize_with = "checked_list")]
    pub watch: Vec<Watch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ForgeKind {
    GitHub,
    GitLab,
    Gitea,
}

/// `[[forges.NAME.watch]]`: a repository whose issues start sessions.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Watch {
    /// Such as `owner/app`.
    #[serde(deserialize_with = "repository")]
    pub repository: String,
    #[serde(deserialize_with = "trimmed")]
    pub label: String,
    /// A clone of the repository. The fields below also apply to the sessions that start there.
    #[serde(deserialize_with = "trimmed")]
    pub cwd: String,
    pub environment: Option<String>,
    pub agent: Option<String>,
    pub model: Option<ModelName>,
    pub mode: Option<Mode>,
    pub verify: Option<String>,
    /// What one issue's session may spend. It is above zero.
    #[serde(default = "default_budget_usd")]
    pub budget_usd: f64,
    /// The same in tokens, for a model whose price is unknown. It is above zero.
    #[serde(default = "default_max_tokens")]
    pub max_tokens: u64,
    /// How long the agent may work on an issue. It is above zero.
    #[serde(rename = "timeout_seconds", deserialize_with = "seconds", default = "default_timeout")]
    pub timeout: Duration,
}

impl ForgeKind {
    /// The address of the public service, whose own command-line program may have a login.
    pub fn public_address(self) -> Option<&'static str> {
        match self {
            Self::GitHub => Some("https://github.com"),
            Self::GitLab => Some("https://gitlab.com"),
            Self::Gitea => None,
        }
    }
}

impl ForgeSettings {
    /// The settings of github.com or gitlab.com, when the file has none.
    pub fn public(kind: ForgeKind) -> Self {
        Self {
            kind,
            url: None,
            ssh_hosts: Vec::new(),
            token_env: None,
            token_secret: None,
            poll: DEFAULT_POLL,
            auto_merge: false,
            webhook_secret_env: None,
            webhook_secret: None,
            watch: Vec::new(),
        }
    }

    /// The address of its pages, with no slash at the end.
    pub fn address(&self) -> &str {
        self.url.as_deref().or(self.kind.public_address()).unwrap_or_default().trim_end_matches('/')
    }

    /// Whether it is github.com or gitlab.com.
    pub fn is_public(&self) -> bool {
        self.kind.public_address().is_some_and(|public| public.eq_ignore_ascii_case(self.address()))
    }

    /// Where its token is kept, if the settings say so.
    pub fn token_source(&self) -> Option<KeySource> {
        source(self.token_env.as_deref(), self.token_secret.as_deref())
    }

    /// Where the secret of its webhooks is kept, if it has one.
    pub fn webhook_secret_source(&self) -> Option<KeySource> {
        source(self.webhook_secret_env.as_deref(), self.webhook_secret.as_deref())
    }

    /// The variables that hold its secrets.
    pub(crate) fn variables(&self) -> impl Iterator<Item = &str> {
        [self.token_env.as_deref(), self.webhook_secret_env.as_deref()].into_iter().flatten()
    }

    fn find_address_problem(&self) -> Option<&'static str> {
        let address = self.address().to_ascii_lowercase();
        if address.is_empty() {
            return Some("url is missing; add it");
        }
        let is_api = ["/api/v1", "/api/v3", "/api/v4", "//api.github.com"].iter().any(|end| address.ends_with(end));
        if is_api {
            return Some(
                "url must be the forge's web address, such as https://git.example, not the address of its API",
            );
        }
        let is_page = ["https://github.com/", "https://gitlab.com/"].iter().any(|start| address.starts_with(start));
        if is_page || address.ends_with(".git") {
            return Some("url must be the address of the forge, such as https://git.example, not of a repository");
        }
        None
    }

    fn find_secret_problem(&self) -> Option<&'static str> {
        if self.token_env.is_some() && self.token_secret.is_some() {
            return Some("token_env and token_secret are both set; remove one");
        }
        if self.webhook_secret_env.is_some() && self.webhook_secret.is_some() {
            return Some("webhook_secret_env and webhook_secret are both set; remove one");
        }
        match self.token_source() {
            None if !self.is_public() => Some("the token is missing; add token_env or token_secret"),
            Some(source) if looks_like_token(source.name()) => Some(
                "tokens are not kept in this file; name a variable with token_env, \
                 or run `drover secrets set NAME` and name that with token_secret",
            ),
            _ => None,
        }
    }

    fn find_watch_problem(&self) -> Option<&'static str> {
        for (place, watch) in self.watch.iter().enumerate() {
            if self.kind != ForgeKind::GitLab && watch.repository.matches('/').count() > 1 {
                return Some("only GitLab has subgroups; write a watch's repository as \"owner/name\"");
            }
            let is_same = |other: &Watch| {
                other.repository.eq_ignore_ascii_case(&watch.repository)
                    && other.label.eq_ignore_ascii_case(&watch.label)
            };
            if self.watch[..place].iter().any(is_same) {
                return Some("two watches have the same repository and label; remove one");
            }
        }
        None
    }
}

impl Check for ForgeSettings {
    fn find_problem(&self) -> Option<&'static str> {
        if self.poll < SHORTEST_POLL {
            return Some("poll_seconds is too small; use 0.1 or more, such as 60");
        }
        self.find_address_problem().or_else(|| self.find_secret_problem()).or_else(|| self.find_watch_problem())
    }
}

impl Check for Watch {
    fn find_problem(&self) -> Option<&'static str> {
        // The forges take a comma for a list of labels.
        if self.label.is_empty() || self.label.contains(',') {
            Some("label must name one label, with no comma in it")
        } else if !self.cwd.starts_with(['/', '~']) {
            Some("cwd must be the absolute path of a clone, such as \"/home/me/app\"")
        } else if self.verify.as_ref().is_some_and(|command| command.trim().is_empty()) {
            Some("verify is empty; give a command, or remove it")
        } else if !(self.budget_usd > 0.0 && self.budget_usd.is_finite()) {
            Some("budget_usd must be a number above 0")
        } else if self.max_tokens == 0 {
            Some("max_tokens must be above 0")
        } else if self.timeout.is_zero() {
            Some("timeout_seconds must be above 0")
        } else {
            None
        }
    }
}

fn source(variable: Option<&str>, secret: Option<&str>) -> Option<KeySource> {
    let variable = variable.map(|name| KeySource::Variable(name.to_owned()));
    variable.or_else(|| secret.map(|name| KeySource::Secret(name.to_owned())))
}

/// Whether a token was pasted in place of its name. Errors repeat such a name, so it must not be accepted.
fn looks_like_token(name: &str) -> bool {
    let is_hexadecimal = name.len() == GITEA_TOKEN_BYTES && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_hexadecimal || TOKEN_PREFIXES.iter().any(|prefix| name.starts_with(prefix) && name.len() > prefix.len() + 16)
}

fn trimmed<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Ok(String::deserialize(deserializer)?.trim().to_owned())
}

/// Reads a repository's path, without the slashes around it or a `.git` at its end.
fn repository<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let written = trimmed(deserializer)?;
    let path = written.trim_matches('/');
    let path = path.strip_suffix(".git").unwrap_or(path);
    if !is_repository_path(path) {
        return Err(serde::de::Error::custom("use the repository's path on the forge, such as \"owner/app\""));
    }
    Ok(path.to_owned())
}

/// Whether it is two or more names with slashes between them, such as `owner/app`.
pub fn is_repository_path(path: &str) -> bool {
    let is_name = |name: &str| {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-+".contains(&byte));
        is_plain && !matches!(name, "" | "." | "..")
    };
    path.contains('/') && path.split('/').all(is_name)
}

fn default_poll() -> Duration {
    DEFAULT_POLL
}

fn default_budget_usd() -> f64 {
    10.0
}

fn default_max_tokens() -> u64 {
    20_000_000
}

fn default_timeout() -> Duration {
    Duration::from_hours(2)
}
