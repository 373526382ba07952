//! Works out what a command needs in order to use the proxy, and does so again only when something has changed.

use std::{
    collections::BTreeMap,
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    io,
    net::SocketAddr,
    path::PathBuf,
    sync::Arc,
};

use drover_policy::HostPolicy;

use crate::{
    Authority,
    files::{Stamp, cannot_write, write_file},
    network::Network,
    program::Launcher,
    registries::Registries,
    remotes::Remotes,
    settings::{CleanCopy, Settings},
    ssh,
    trust::Trust,
    user_proxy::UserProxies,
    variables::{self, SSH_SCRIPT},
};

/// All that the proxy is told about a command.
#[derive(Clone, Default, PartialEq)]
pub struct Context {
    pub policy: HostPolicy,
    pub user_home: PathBuf,
    /// The caller's whole environment, secrets included.
    pub variables: BTreeMap<String, String>,
    /// The URLs of the repository's own remotes. Commands may fetch from them with the user's credentials.
    pub remotes: Vec<String>,
}

/// A settings file of the user's that commands must not read, and the copy that they get instead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Substitute {
    pub original: PathBuf,
    /// It keeps its path and its inode when the original changes, so a mount of it stays up to date.
    pub copy: PathBuf,
    /// The variable that points the tool at the copy. If several substitutes have the same, the last should get it.
    pub variable: Option<&'static str>,
}

/// What a command needs in order to use the proxy.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Setup {
    /// These override the command's own. They hold no secret.
    pub variables: BTreeMap<String, String>,
    pub substitutes: Vec<Substitute>,
}

/// The result for one context.
pub struct Prepared {
    pub setup: Setup,
    pub network: Arc<Network>,
    context: Context,
    /// The state of each settings file when it was read, to notice a change.
    stamps: Vec<Stamp>,
}

impl Prepared {
    fn is_valid_for(&self, context: &Context) -> bool {
        self.context.policy.allows_registries == context.policy.allows_registries
            && self.context.user_home == context.user_home
            && self.context.remotes == context.remotes
            && self.context.variables == context.variables
            && self.stamps.iter().all(Stamp::is_current)
    }
}

/// Keeps one proxy's folder up to date.
pub struct Preparer {
    authority: Arc<Authority>,
    folder: PathBuf,
    address: SocketAddr,
    latest: Option<Prepared>,
}

impl Preparer {
    pub fn new(authority: Arc<Authority>, folder: PathBuf, address: SocketAddr) -> io::Result<Self> {
        fs::create_dir_all(&folder).map_err(|error| cannot_write(&folder, &error))?;
        Ok(Self { authority, folder, address, latest: None })
    }

    pub fn prepare(&mut self, context: Context) -> io::Result<&Prepared> {
        let prepared = match self.latest.take() {
            Some(latest) if latest.is_valid_for(&context) => latest,
            latest => self.build(context, latest)?,
        };
        Ok(self.latest.insert(prepared))
    }

    fn build(&self, context: Context, previous: Option<Prepared>) -> io::Result<Prepared> {
        let settings = Settings::read(&context.user_home, &context.variables, self.authority.system_roots());
        let trust = match previous {
            Some(previous) if previous.network.trust.texts == settings.certificates => previous.network.trust.clone(),
            _ => {
                let trust = Trust::new(settings.certificates, &self.authority);
                trust.write(&self.authority, &self.folder)?;
                Arc::new(trust)
            }
        };
        write_file(&self.folder.join(SSH_SCRIPT), ssh::SCRIPT.as_bytes())?;

        let mut variables = settings.variables;
        variables.extend(variables::for_commands(self.address, &self.folder, &context.variables));
        let substitutes = settings.copies.into_iter().map(|copy| self.write_copy(copy)).collect::<io::Result<_>>()?;

        let mut registries = Registries::default();
        if context.policy.allows_registries {
            let remotes = Remotes::new(context.remotes.iter().chain(&settings.git_indexes));
            for remote in &remotes.http {
                let mut authorization = remote.authorization.lock();
                if authorization.is_none() {
                    *authorization = settings.netrc.get(&remote.endpoint.host).and_then(|login| login.basic());
                }
            }
            registries =
                Registries { has_public: true, named: settings.registries, credentials: settings.credentials, remotes };
        }
        let launcher = if registries.remotes.is_empty() {
            Launcher::default()
        } else {
            Launcher::new(&context.user_home, &context.variables)
        };
        let proxies = UserProxies::new(&context.variables, settings.proxies);
        let network = Arc::new(Network { registries, proxies, trust, launcher });
        Ok(Prepared { setup: Setup { variables, substitutes }, network, context, stamps: settings.stamps })
    }

    fn write_copy(&self, clean: CleanCopy) -> io::Result<Substitute> {
        // Several originals may have the same name.
        let mut hasher = DefaultHasher::new();
        clean.original.hash(&mut hasher);
        let name = clean.original.file_name().unwrap_or_default().to_string_lossy();
        let copy = self.folder.join(format!("{:016x}-{name}", hasher.finish()));
        write_file(&copy, clean.text.as_bytes())?;
        Ok(Substitute { original: clean.original, copy, variable: clean.variable })
    }
}
