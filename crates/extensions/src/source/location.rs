//! The kinds of place that files come from, and which of them a marketplace may name.

use std::{
    fmt,
    net::IpAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use drover_config::is_name;
use drover_protocol::Variables;
use url::{Host, Url};

use super::npm::Package;

const ARCHIVE_ENDINGS: [&str; 3] = [".zip", ".tgz", ".tar.gz"];

/// Where files come from.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Source {
    /// A folder or a file on this machine.
    Path(PathBuf),
    /// With `is_pinned`, `revision` is the whole id of the commit that must arrive.
    Git {
        url: String,
        revision: Option<String>,
        is_pinned: bool,
    },
    /// One JSON file.
    Document {
        url: Url,
        headers: Variables,
    },
    Archive {
        url: Url,
        sha256: Option<String>,
        headers: Variables,
    },
    Npm(Package),
    /// A shell command that prints the path of a folder.
    Command {
        script: String,
        timeout: Duration,
    },
}

/// What a source may be. A person may name anything. A marketplace may name nothing that is nearer than itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reach {
    /// Other machines, apart from link-local addresses such as a cloud's metadata service.
    Network,
    /// Also the servers on this machine.
    Loopback,
    /// Also this machine's files.
    Anywhere,
}

impl Source {
    /// Parses a source as a person writes it.
    pub fn parse(written: &str, revision: Option<&str>) -> Result<Self, String> {
        let written = written.trim();
        let revision = revision.map(str::trim).filter(|revision| !revision.is_empty());
        let git = |url: &str, revision: Option<&str>| {
            Ok(Self::Git { url: url.to_owned(), revision: revision.map(str::to_owned), is_pinned: false })
        };
        if written.starts_with('/') {
            let is_repository = revision.is_some() || written.ends_with(".git");
            return if is_repository { git(written, revision) } else { Ok(Self::Path(written.into())) };
        }
        if let Some(package) = written.strip_prefix("npm:") {
            return Self::npm(package, revision, None);
        }
        if let Some(url) = Url::parse(written).ok().filter(|url| matches!(url.scheme(), "http" | "https")) {
            let path = url.path().to_lowercase();
            if path.ends_with(".json") {
                return Ok(Self::Document { url, headers: Variables::new() });
            }
            if ARCHIVE_ENDINGS.iter().any(|ending| path.ends_with(ending)) {
                return Ok(Self::Archive { url, sha256: None, headers: Variables::new() });
            }
        }
        // Claude Code's users write a revision after `#`, or after `owner/repo@`.
        let marks = if written.contains(':') { &['#'][..] } else { &['#', '@'] };
        let (address, revision) = match written.split_once(marks) {
            Some((address, own)) if !written.starts_with("file:") => (address, revision.or(Some(own))),
            _ => (written, revision),
        };
        match github_url(address) {
            Some(url) => git(&url, revision),
            None if address.contains(':') => git(address, revision),
            None => Err("it is neither an absolute path, nor a URL, nor GitHub's owner/repo".to_owned()),
        }
    }

    pub fn npm(package: &str, version: Option<&str>, registry: Option<&str>) -> Result<Self, String> {
        Package::new(package, version, registry).map(Self::Npm)
    }

    /// What a marketplace that has come from here may name.
    pub fn reach(&self) -> Reach {
        let url = match self {
            Self::Path(_) => return Reach::Anywhere,
            Self::Git { url, .. } if url.starts_with('/') || url.starts_with("file://") => return Reach::Anywhere,
            Self::Git { url, .. } => remote_git_url(url),
            Self::Document { url, .. } | Self::Archive { url, .. } => Some(url.clone()),
            Self::Npm(_) | Self::Command { .. } => None,
        };
        url.as_ref().map_or(Reach::Network, Reach::of_server)
    }

    /// Fails if it lies beyond `reach`, or holds a password, which would be stored and shown.
    pub fn check(&self, reach: Reach) -> Result<(), String> {
        let local_files = || Err("a remote marketplace may not point to files on this machine".to_owned());
        match self {
            Self::Git { url, .. } if without_login(url) != *url => {
                Err("the URL contains a login; remove it, and use git's credential helper".to_owned())
            }
            Self::Path(_) | Self::Git { .. } if reach == Reach::Anywhere => Ok(()),
            Self::Path(_) => local_files(),
            Self::Git { url, .. } => remote_git_url(url).map_or_else(local_files, |url| reach.check_host(&url)),
            Self::Document { url, .. } | Self::Archive { url, .. } => reach.check_download(url),
            Self::Npm(Package { registry: Some(registry), .. }) => reach.check_download(
                &Url::parse(registry).map_err(|error| format!("its registry is not a valid URL: {error}"))?,
            ),
            Self::Npm(_) | Self::Command { .. } => Ok(()),
        }
    }

    /// The name that its top folder has where its authors work, if that is known.
    pub(super) fn folder_name(&self) -> Option<String> {
        let path = match self {
            Self::Path(path) => path,
            Self::Git { url, .. } => {
                let url = url.trim_end_matches('/').trim_end_matches(".git");
                Path::new(url.rsplit_once(':').map_or(url, |(_, path)| path))
            }
            Self::Npm(package) => Path::new(&package.name),
            Self::Document { .. } | Self::Archive { .. } | Self::Command { .. } => return None,
        };
        Some(path.file_name()?.to_string_lossy().into_owned())
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => write!(f, "{}", path.display()),
            Self::Git { url, .. } => f.write_str(url),
            Self::Document { url, .. } | Self::Archive { url, .. } => f.write_str(url.as_str()),
            Self::Npm(package) => {
                write!(f, "npm:{}", package.specifier())?;
                package.registry.as_ref().map_or(Ok(()), |registry| write!(f, " in {registry}"))
            }
            Self::Command { script, .. } => write!(f, "the command {script}"),
        }
    }
}

impl Reach {
    /// What the server at this URL may name.
    pub(super) fn of_server(url: &Url) -> Self {
        if is_loopback(url) { Self::Loopback } else { Self::Network }
    }

    /// Fails unless a file may be downloaded from this URL.
    pub(super) fn check_download(self, url: &Url) -> Result<(), String> {
        if !url.username().is_empty() || url.password().is_some() {
            return Err("the URL contains a login; remove it".to_owned());
        }
        match url.scheme() {
            "https" => self.check_host(url),
            "http" if self == Self::Anywhere || is_loopback(url) => self.check_host(url),
            _ => Err(format!("{url} is not an HTTPS address")),
        }
    }

    fn check_host(self, url: &Url) -> Result<(), String> {
        let is_link_local = match address(url) {
            Some(IpAddr::V4(address)) => address.is_link_local(),
            Some(IpAddr::V6(address)) => address.is_unicast_link_local(),
            None => false,
        };
        if (is_link_local && self != Self::Anywhere) || (is_loopback(url) && self == Self::Network) {
            let host = url.host_str().unwrap_or_default();
            return Err(format!("a remote marketplace may not point to the local address {host}"));
        }
        Ok(())
    }
}

/// The git URL for GitHub's `owner/repo`.
pub(crate) fn github_url(repository: &str) -> Option<String> {
    let (owner, name) = repository.trim_end_matches(".git").split_once('/')?;
    let is_valid = is_name(owner) && !owner.contains('.') && is_name(name) && !matches!(name, "." | "..");
    is_valid.then(|| format!("https://github.com/{owner}/{name}.git"))
}

/// A git address as a URL, if git would reach it over the network with one of its own protocols.
fn remote_git_url(address: &str) -> Option<Url> {
    if address.contains(|letter: char| letter.is_whitespace() || letter.is_control() || letter == '\\') {
        return None;
    }
    if ["https://", "http://", "ssh://", "git://"].iter().any(|scheme| address.starts_with(scheme)) {
        return Url::parse(address).ok();
    }
    // The form that scp has, `user@host:path`. With `::`, git would start a helper program.
    let (login, path) = address.split_once(':')?;
    let (user, host) = login.split_once('@')?;
    let is_plain = |word: &str| is_name(word) && !word.starts_with('-');
    (is_plain(user) && is_plain(host) && !path.starts_with(':')).then(|| Url::parse(&format!("ssh://{host}")).ok())?
}

/// The URL's host, if that is an IP address in any of its spellings.
fn address(url: &Url) -> Option<IpAddr> {
    match Host::parse(url.host_str()?).ok()? {
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.to_canonical()),
        Host::Domain(_) => None,
    }
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_end_matches('.').to_lowercase();
    let is_localhost = host == "localhost" || host.ends_with(".localhost");
    is_localhost || address(url).is_some_and(|address| address.is_loopback() || address.is_unspecified())
}

/// An HTTP address without its user and password. Any other text stays as it is.
pub(super) fn without_login(written: &str) -> String {
    let Some((scheme, rest)) = written.split_once("://").filter(|(scheme, _)| scheme.starts_with("http")) else {
        return written.to_owned();
    };
    let authority = rest.split('/').next().unwrap_or_default();
    format!("{scheme}://{}", &rest[authority.rfind('@').map_or(0, |at| at + 1)..])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn git(url: &str, revision: Option<&str>) -> Source {
        Source::Git { url: url.to_owned(), revision: revision.map(str::to_owned), is_pinned: false }
    }

    #[test]
    fn a_source_is_known_by_its_form() {
        let parse = |written| Source::parse(written, None).unwrap();
        assert_eq!(parse(" /kit "), Source::Path("/kit".into()));
        assert_eq!(parse("acme/kit"), git("https://github.com/acme/kit.git", None));
        assert_eq!(parse("acme/kit@v2"), git("https://github.com/acme/kit.git", Some("v2")));
        assert_eq!(parse("git@git.test:acme/kit.git#v2"), git("git@git.test:acme/kit.git", Some("v2")));
        assert!(matches!(parse("https://a.test/marketplace.json?v=1"), Source::Document { .. }));
        assert!(matches!(parse("https://a.test/kit.zip"), Source::Archive { .. }));
        assert_eq!(parse("npm:@acme/kit@^1").to_string(), "npm:@acme/kit@^1");
        assert!(["kit", "./kit", "a/b/c"].iter().all(|written| Source::parse(written, None).is_err()));
        assert_eq!(parse("git@git.test:kit.git").folder_name().as_deref(), Some("kit"));
    }

    #[test]
    fn a_marketplace_from_elsewhere_names_nothing_on_this_machine() {
        for url in ["https://git.test/a", "git@git.test:a/b.git", "ssh://git@git.test:22/a"] {
            assert_eq!(git(url, None).check(Reach::Network), Ok(()), "{url}");
        }
        for url in ["/home/me", "../me", "file:///home/me", "ext::sh", "a@b::c", "./a@b:c", "git@-oProxy:a", "x://y"] {
            assert!(git(url, None).check(Reach::Loopback).is_err(), "{url}");
        }
        for url in ["https://localhost/a", "ssh://127.1/a", "https://[::ffff:127.0.0.1]/a", "me@LOCALHOST:a"] {
            assert!(git(url, None).check(Reach::Network).is_err(), "{url}");
            assert_eq!(git(url, None).check(Reach::Loopback), Ok(()), "{url}");
        }
        for url in ["http://a.test/a.zip", "file:///a.zip", "https://169.254.7.7/a.zip", "https://me:word@a.test/a.zip"]
        {
            assert!(Reach::Loopback.check_download(&url.parse().unwrap()).is_err(), "{url}");
        }
    }
}
