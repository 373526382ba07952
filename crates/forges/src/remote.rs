//! Which repository, on which forge, a git remote's address stands for.

use drover_config::{ForgeKind, ForgeSettings, Settings, is_repository_path};
use drover_protocol::ForgeRepository;
use url::Url;

/// The other host names of github.com and gitlab.com, each with the usual one.
const HOST_ALIASES: [(&str, &str); 4] = [
    ("www.github.com", "github.com"),
    ("ssh.github.com", "github.com"),
    ("www.gitlab.com", "gitlab.com"),
    ("altssh.gitlab.com", "gitlab.com"),
];

/// A remote's address, taken apart.
struct Remote {
    is_ssh: bool,
    /// In lower case.
    host: String,
    /// `None` for the scheme's usual port.
    port: Option<u16>,
    /// With no slash at either end, and no `.git`.
    path: String,
}

/// The kind of the public forge that goes by this name when the settings have no entry for it.
pub(crate) fn public_kind(name: &str) -> Option<ForgeKind> {
    match name {
        "github" | "github.com" => Some(ForgeKind::GitHub),
        "gitlab" | "gitlab.com" => Some(ForgeKind::GitLab),
        _ => None,
    }
}

pub(crate) fn find(settings: &Settings, remote_url: &str) -> Option<ForgeRepository> {
    let remote = Remote::parse(remote_url.trim())?;
    let repository = |forge: &str, path: &str| ForgeRepository { forge: forge.to_owned(), path: path.to_owned() };

    // Of several entries for one host, one that watches the repository wins, and then the one with the longest address.
    let matches = settings.forges.iter().filter_map(|(name, forge)| Some((name, forge, remote.path_on(forge)?)));
    let best = matches.min_by_key(|(_, forge, path)| {
        let is_watched = forge.watch.iter().any(|watch| watch.repository.eq_ignore_ascii_case(path));
        (!is_watched, path.len())
    });
    if let Some((name, _, path)) = best {
        return Some(repository(name, path));
    }
    // The user's own login must not stand in for the token of an entry that has a slip in it.
    if let Some((name, _)) = settings.broken_entries("forges").next() {
        return is_repository_path(&remote.path).then(|| repository(name, &remote.path));
    }
    let short_name = remote.host.strip_suffix(".com")?;
    let public = ForgeSettings::public(public_kind(short_name)?);
    // The short name may be in use for a company's own server.
    let name = if settings.forges.contains_key(short_name) { &remote.host } else { short_name };
    Some(repository(name, remote.path_on(&public)?))
}

impl Remote {
    fn parse(address: &str) -> Option<Self> {
        let url = if address.contains("://") {
            Url::parse(address).ok()?
        } else {
            // Git reads `host:path` as SSH, unless a slash comes before the colon.
            let (host, path) = address.split_once(':').filter(|(host, _)| !host.contains('/'))?;
            Url::parse(&format!("ssh://{host}/{path}")).ok()?
        };
        let is_ssh = match url.scheme() {
            "http" | "https" => false,
            "ssh" | "git+ssh" | "ssh+git" => true,
            _ => return None,
        };
        let host = url.host_str()?.to_ascii_lowercase();
        let host = HOST_ALIASES.iter().find(|(alias, _)| *alias == host).map_or(&*host, |(_, usual)| usual);
        let path = url.path().trim_matches('/');
        let path = path.strip_suffix(".git").unwrap_or(path);
        Some(Self { is_ssh, host: host.to_owned(), port: url.port(), path: path.to_owned() })
    }

    /// The repository's path, if it is on this forge.
    fn path_on(&self, forge: &ForgeSettings) -> Option<&str> {
        let address = Url::parse(forge.address()).ok()?;
        let has_same_host = address.host_str() == Some(&self.host);
        let path = if self.is_ssh {
            // SSH has a port of its own, and its paths lack the folder that the forge's pages may be under.
            let is_named = forge.ssh_hosts.iter().any(|host| host.trim().eq_ignore_ascii_case(&self.host));
            (has_same_host || is_named).then_some(&*self.path)?
        } else if !has_same_host || address.port() != self.port {
            return None;
        } else {
            match address.path().trim_matches('/') {
                "" => &self.path,
                folder => self.path.strip_prefix(folder)?.strip_prefix('/')?,
            }
        };
        let has_subgroup = path.matches('/').count() > 1;
        (is_repository_path(path) && (forge.kind == ForgeKind::GitLab || !has_subgroup)).then_some(path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SETTINGS: &str = "[forges]\n\
        tea = { kind = 'gitea', url = 'http://Git.Example:3000/tea/', token_env = 'A', ssh_hosts = ['work'] }\n\
        gitlab = { kind = 'gitlab', url = 'https://lab.example', token_env = 'B' }\n";

    fn found(settings: &str, remote: &str) -> String {
        let repository = find(&Settings::parse(settings, Default::default()), remote);
        repository.map(|repository| format!("{} {}", repository.forge, repository.path)).unwrap_or_default()
    }

    #[test]
    fn a_remote_belongs_to_the_forge_whose_address_it_has() {
        let cases = [
            ("https://github.com/owner/app", "github owner/app"),
            (" https://me:secret@WWW.GitHub.com:443/owner/app.js.git/\n", "github owner/app.js"),
            ("git@github.com:owner/app.git", "github owner/app"),
            ("ssh://git@ssh.github.com:443/owner/app.git", "github owner/app"),
            ("git@gitlab.com:/group/sub/app.git", "gitlab.com group/sub/app"),
            ("https://lab.example/group/sub/app.git", "gitlab group/sub/app"),
            ("http://git.example:3000/tea/owner/app.git", "tea owner/app"),
            ("ssh://git@git.example:2222/owner/app.git", "tea owner/app"),
            ("work:owner/app", "tea owner/app"),
            ("http://git.example:3001/tea/owner/app.git", ""),
            ("http://git.example:3000/team/owner/app.git", ""),
            ("https://github.com.example/owner/app", ""),
            ("https://github.com@other.example/owner/app", ""),
            ("https://github.com/owner/app/pulls", ""),
            ("https://github.com/owner/a%2Fb", ""),
            ("https://github.com/owner", ""),
            ("/srv/github.com:owner/app", ""),
            ("file://github.com/owner/app", ""),
        ];
        for (remote, expected) in cases {
            assert_eq!(found(SETTINGS, remote), expected, "{remote}");
        }
    }

    #[test]
    fn an_entry_wins_over_the_users_own_login_even_if_it_is_broken() {
        let remote = "git@github.com:owner/app.git";
        let two = "[forges]\na = { kind = 'github' }\n\
                   b = { kind = 'github', watch = [{ repository = 'Owner/App', label = 'x', cwd = '/' }] }";
        assert_eq!(found(two, remote), "b owner/app");
        assert_eq!(found(two, "git@github.com:owner/other.git"), "a owner/other");
        assert_eq!(found("[forges.bot]\nkind = 'github'\ntoken_evn = 'A'", remote), "bot owner/app");
    }
}
