//! The registries and remotes that commands may read from, and which requests only read. It does no I/O.

use std::sync::LazyLock;

use hyper::Method;
use url::Url;

use crate::{
    credential::Credential,
    endpoint::{Endpoint, same_origin},
    go_module::foreign_module_host,
    remotes::{HttpRemote, Remotes},
    url_text::{climbs, decode, plain_path},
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
            // The wrapper, `gradlew`, downloads Gradle itself from these two.
            "services.gradle.org",
            "downloads.gradle.org",
            "plugins-artifacts.gradle.org",
            "maven.google.com",
            "dl.google.com",
        ],
    ),
    (Tool::Go, &["proxy.golang.org", "sum.golang.org"]),
    (Tool::Ruby, &["rubygems.org", "index.rubygems.org", "api.rubygems.org"]),
    (Tool::Conda, &["conda.anaconda.org", "repo.anaconda.com"]),
];

static PUBLIC: LazyLock<Vec<Registry>> = LazyLock::new(|| {
    let hosts = PUBLIC_HOSTS.iter().flat_map(|(tool, hosts)| hosts.iter().map(|host| (*tool, host)));
    hosts.filter_map(|(tool, host)| Registry::new(tool, Url::parse(&format!("https://{host}/")).ok()?)).collect()
});

/// Where npm, pnpm and yarn post the list of their packages, to learn of advisories.
const NPM_AUDITS: [&str; 3] =
    ["-/npm/v1/security/advisories/bulk", "-/npm/v1/security/audits", "-/npm/v1/security/audits/quick"];

/// The pages of an npm registry that show an account and its keys, and no package.
const NPM_ACCOUNT_PAGES: [&str; 3] = ["/-/npm/v1/tokens", "/-/npm/v1/user", "/-/user/"];

/// The same for Artifactory, Nexus, RubyGems and GitLab. They begin at the server's root, or one folder below it.
/// Deeper down, the same words may be a package's name.
const ACCOUNT_PAGES: [&str; 7] = [
    "api/security/",
    "api/npm/auth/",
    "access/api/",
    "service/rest/internal/",
    "service/rest/v1/security/",
    "api/v1/api_key",
    "jwt/auth/",
];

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
    /// Whether the public registries, such as PyPI, are among them.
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
        let below_registry = plain_path(&below_registry);
        let module_host = match foreign_module_host(&below_registry, tool == Tool::Go) {
            Some(host) => Some(Endpoint::new(host, 443)?),
            None => None,
        };
        let is_account_page = shows_account(&plain_path(&path), &below_registry, tool);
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

/// Whether a page may show keys or other secrets, so that it must not get the user's credentials. Both paths are in
/// lower case, with no slash at either end.
fn shows_account(path: &str, below_registry: &str, tool: Tool) -> bool {
    // Artifactory answers `auth/SCOPE` with the lines of an `.npmrc`. `auth/-/FILE` belongs to a package.
    let is_auth = |rest: &str| rest.starts_with("auth/") && !rest.starts_with("auth/-/");
    let below_repository = path.split_once("api/npm/").and_then(|(_, rest)| rest.split_once('/'));
    let shows_npmrc =
        (tool == Tool::Npm && is_auth(below_registry)) || below_repository.is_some_and(|(_, rest)| is_auth(rest));
    // A token for GitLab's packages often opens its whole API, which shows the secrets of projects.
    let is_gitlab_api = path.starts_with("api/v4/") && !is_gitlab_package(path);
    let path = format!("/{path}/");
    let mut near_root = path.match_indices('/').take(2).map(|(at, _)| &path[at + 1..]);
    shows_npmrc
        || is_gitlab_api
        || NPM_ACCOUNT_PAGES.iter().any(|page| path.contains(page))
        || near_root.any(|rest| ACCOUNT_PAGES.iter().any(|page| rest.starts_with(page)))
}

fn is_gitlab_package(path: &str) -> bool {
    path.contains("/packages/") || path.contains("/dependency_proxy/")
}
