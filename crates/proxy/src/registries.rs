//! The registries and remotes that commands may read from, and which requests only read. It does no I/O.

use std::sync::LazyLock;

use hyper::Method;
use percent_encoding::percent_decode_str;
use url::Url;

use crate::{
    credential::Credential,
    endpoint::{Endpoint, same_origin},
    go_module::foreign_module_host,
    remotes::{HttpRemote, Remotes},
};

/// The family of package managers that a registry is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Npm,
    Python,
    Cargo,
    Maven,
    Go,
    Ruby,
    Conda,
}

const PUBLIC_HOSTS: [(Tool, &[&str]); 7] = [
    (Tool::Npm, &["registry.npmjs.org", "registry.yarnpkg.com", "repo.yarnpkg.com"]),
    (Tool::Python, &["pypi.org", "pypi.python.org", "files.pythonhosted.org"]),
    (Tool::Cargo, &["crates.io", "index.crates.io", "static.crates.io"]),
    (
        Tool::Maven,
        &[
            "repo.maven.apache.org",
            "repo1.maven.org",
            "plugins.gradle.org",
            "plugins-artifacts.gradle.org",
            "maven.google.com",
            "dl.google.com",
        ],
    ),
    (Tool::Go, &["proxy.golang.org", "sum.golang.org"]),
    (Tool::Ruby, &["rubygems.org", "index.rubygems.org"]),
    (Tool::Conda, &["conda.anaconda.org", "repo.anaconda.com"]),
];

static PUBLIC: LazyLock<Vec<Registry>> = LazyLock::new(|| {
    let hosts = PUBLIC_HOSTS.iter().flat_map(|(tool, hosts)| hosts.iter().map(|host| (*tool, host)));
    hosts.filter_map(|(tool, host)| Registry::new(tool, Url::parse(&format!("https://{host}/")).ok()?)).collect()
});

/// Where npm, pnpm and yarn post the list of their packages, to learn of advisories.
const NPM_AUDITS: [&str; 3] =
    ["-/npm/v1/security/advisories/bulk", "-/npm/v1/security/audits", "-/npm/v1/security/audits/quick"];

/// Pages that show an account and its keys, and no package.
const ACCOUNT_PAGES: [&str; 5] = ["/-/npm/v1/tokens", "/-/npm/v1/user", "/-/user/", "/api/security/", "/api/npm/auth"];

/// How many layers of percent-encoding a server is supposed to undo, at most.
const MAX_DECODINGS: usize = 3;

/// A registry. All of its host and port may be read, since the files often lie beside the index.
pub struct Registry {
    pub tool: Tool,
    /// It has no login, and its path ends in a slash.
    pub url: Url,
    pub endpoint: Endpoint,
}

impl Registry {
    pub fn new(tool: Tool, url: Url) -> Option<Self> {
        Some(Self { tool, endpoint: Endpoint::of(&url)?, url })
    }
}

/// A request that only reads from a registry or a remote.
#[derive(Default)]
pub struct Download<'a> {
    pub tool: Option<Tool>,
    pub credential: Option<&'a Credential>,
    pub remote: Option<&'a HttpRemote>,
    /// A further host, which the registry would fetch from.
    pub module_host: Option<Endpoint>,
}

/// All that may be read with no approval. By default that is nothing.
#[derive(Default)]
pub struct Registries {
    pub has_public: bool,
    /// Those that the user's settings name.
    pub named: Vec<Registry>,
    /// Of two for the same URL, the later counts.
    pub credentials: Vec<Credential>,
    pub remotes: Remotes,
}

impl Registries {
    fn all(&self) -> impl Iterator<Item = &Registry> {
        let public = if self.has_public { PUBLIC.as_slice() } else { &[] };
        public.iter().chain(&self.named)
    }

    /// Whether the user's own settings name an endpoint.
    pub fn is_users_own(&self, endpoint: &Endpoint) -> bool {
        self.named.iter().any(|registry| registry.endpoint == *endpoint)
            || self.remotes.http.iter().any(|remote| remote.endpoint == *endpoint)
            || self.remotes.ssh.iter().any(|remote| remote.endpoint() == *endpoint)
    }

    /// Whether some HTTP requests to an endpoint are downloads.
    pub fn serves(&self, endpoint: &Endpoint) -> bool {
        self.all().any(|registry| registry.endpoint == *endpoint)
            || self.remotes.http.iter().any(|remote| remote.endpoint == *endpoint)
    }

    /// Returns `None` for a request that is not known only to read.
    pub fn download(&self, method: &Method, url: &Url, has_body: bool) -> Option<Download<'_>> {
        if let Some(remote) = self.remotes.http.iter().find(|remote| remote.is_fetch(method, url, has_body)) {
            return Some(Download { remote: Some(remote), ..Download::default() });
        }
        let here: Vec<_> = self.all().filter(|registry| same_origin(&registry.url, url)).collect();
        let above = here.iter().filter(|registry| url.path().starts_with(registry.url.path()));
        let nearest = above.max_by_key(|registry| registry.url.path().len());
        let tool = nearest.or(here.first())?.tool;
        let only_reads = match *method {
            Method::GET | Method::HEAD => !has_body,
            Method::POST => here.iter().any(|registry| is_audit(registry, url)),
            _ => false,
        };
        let path = decode(url.path());
        if !only_reads || climbs(&path) {
            return None;
        }
        let below_registry = match nearest {
            Some(registry) => decode(&url.path()[registry.url.path().len()..]),
            None => path.clone(),
        };
        let module_host = match foreign_module_host(&below_registry, tool == Tool::Go) {
            Some(host) => Some(Endpoint::new(host, 443)?),
            None => None,
        };
        let is_account_page = shows_account(&path, &below_registry, tool);
        let credential = if is_account_page { None } else { self.credential(url) };
        Some(Download { tool: Some(tool), credential, remote: None, module_host })
    }

    fn credential(&self, url: &Url) -> Option<&Credential> {
        let covering = self.credentials.iter().filter(|credential| credential.covers(url));
        covering.max_by_key(|credential| credential.below.path().len())
    }
}

fn is_audit(registry: &Registry, url: &Url) -> bool {
    let rest = url.path().strip_prefix(registry.url.path());
    registry.tool == Tool::Npm && url.query().is_none() && rest.is_some_and(|rest| NPM_AUDITS.contains(&rest))
}

fn shows_account(path: &str, below_registry: &str, tool: Tool) -> bool {
    // Artifactory answers `auth/SCOPE` with the lines of an `.npmrc`. `auth/-/FILE` belongs to a package.
    let shows_npmrc =
        tool == Tool::Npm && below_registry.starts_with("auth/") && !below_registry.starts_with("auth/-/");
    shows_npmrc || ACCOUNT_PAGES.iter().any(|page| path.contains(page))
}

/// Whether a server might read a decoded path as one that leaves its folder.
fn climbs(path: &str) -> bool {
    path.split(['/', '\\']).any(|segment| segment.split(';').next() == Some(".."))
}

/// A part of a URL as a server might understand it.
pub fn decode(text: &str) -> String {
    let mut text = text.to_owned();
    for _ in 0..MAX_DECODINGS {
        if text.contains('%') {
            text = percent_decode_str(&text).decode_utf8_lossy().into_owned();
        }
    }
    text
}
