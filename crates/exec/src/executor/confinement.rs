//! Putting one command into its sandbox: its mounts, its way through the proxy, and its variables. It blocks.
//!
//! A [`Sandbox`] is what the server has asked for, and a [`SandboxSpec`] is what the supervisor makes it from. The
//! proxy is told of a command in a [`CommandContext`], and answers with a [`CommandSetup`]: its variables and files.
//! A [`RedactedCopy`] is a package manager's settings file without its passwords. A [`GitSettingsWriter`] records that
//! a running command can add git remotes, which then do not count as the user's. The *private home* is an overlay on
//! the user's home, which keeps what commands write there.

use std::{
    collections::BTreeMap,
    io::{self, ErrorKind},
    path::Path,
};

use drover_proxy::{CommandContext, CommandSetup, RedactedCopy};

use super::{ExecutorState, remotes::GitSettingsWriter, supervisor::SupervisedCommand};
use crate::{
    files::resolve_with_links,
    sandbox::{LogFolder, Network, OVERLAY_UPPER, Replacement, SandboxKeepAlive, SandboxSpec, git_settings},
    variables::without_writable_folders,
    wire::{Access, Mechanism, Sandbox},
};

/// The files and folders in the home from which the proxy learns of registries, credentials and programs to run.
const PROXY_SETTINGS: [&str; 22] = [
    ".npmrc",
    ".yarnrc",
    ".gradle/gradle.properties",
    ".yarnrc.yml",
    ".config/pnpm",
    ".pip",
    ".config/pip",
    ".config/uv",
    ".config/go",
    ".config/git",
    ".cargo",
    ".m2",
    ".gemrc",
    ".config/gem",
    ".bundle",
    ".condarc",
    ".mambarc",
    ".conda/.condarc",
    ".config/conda",
    ".netrc",
    ".gitconfig",
    ".ssh",
];

/// What must be kept until the command's last process has gone. Dropping it blocks.
pub struct SandboxResources {
    _keep_alive: SandboxKeepAlive,
    _git_settings_writers: Vec<GitSettingsWriter>,
    log_folder: Option<LogFolder>,
}

impl SandboxResources {
    /// Gives them up, and returns any notices for the command's session. It blocks.
    pub fn release(self) -> Vec<String> {
        self.log_folder.map(LogFolder::deliver).unwrap_or_default()
    }
}

/// Gives a command its sandbox, and the variables to have in it.
pub fn confine(
    state: &ExecutorState,
    session: &str,
    sandbox: &Sandbox,
    supervised: &mut SupervisedCommand,
) -> io::Result<SandboxResources> {
    // `withheld` names the secret variables that the command does not get. The proxy is still told of them.
    let all_variables = supervised.env.clone();
    supervised.env.retain(|name, _| !sandbox.withheld.contains(name));
    let (mut spec, keep_alive) = state.sandboxes.for_command(session, sandbox, &supervised.cwd, &mut supervised.env)?;
    let (remotes, writers) = state.git_remotes.begin(sandbox, &spec);
    match set_up_proxy(state, session, proxy_context(sandbox, all_variables.clone(), remotes)) {
        Ok(Some(setup)) => {
            use_proxy(&mut spec, &mut supervised.env, setup, &state.sandboxes.scratch.read_only_folder(session))
        }
        Ok(None) => hide_settings_with_secrets(&mut spec, sandbox, &all_variables),
        // On a full disk the command still runs, since it may be the one that frees space.
        Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
            hide_settings_with_secrets(&mut spec, sandbox, &all_variables);
            state.sandbox_notices.add(session, format!("The sandbox has no network because {error}"));
        }
        Err(error) => return Err(error),
    }
    // `replacements` are what the sandbox shows in place of the machine's paths. With a private home, the session is
    // told of writes to it that a person might expect to find in the real one. They land in `OVERLAY_UPPER`.
    if matches!(spec.replacements.get(&sandbox.user_home), Some(Replacement::Overlay(_))) {
        let written = state.sandboxes.scratch.private_home(&sandbox.project, &sandbox.user_home).join(OVERLAY_UPPER);
        state.sandbox_notices.watch_home(session, &sandbox.user_home, written);
        keep_pnpm_store_in_home(supervised, &sandbox.user_home);
    }
    let scratch = state.sandboxes.scratch.read_only_folder(session);
    let log_folder = sandbox.log_folder.as_ref().and_then(|real| LogFolder::attach(&mut spec, real, &scratch));
    supervised.sandbox = Some(spec);
    Ok(SandboxResources { _keep_alive: keep_alive, _git_settings_writers: writers, log_folder })
}

/// What a command needs in order to use its session's proxy. `None` where there can be none.
fn set_up_proxy(state: &ExecutorState, session: &str, context: CommandContext) -> io::Result<Option<CommandSetup>> {
    let Some(proxy) = state.proxies.of_session(state, session)? else { return Ok(None) };
    let had_questions = !proxy.questions().is_empty();
    let setup = proxy.prepare(context)?;
    state.proxies.serve_localhost_ports(state, session, &setup.localhost_ports);
    // A new rule may have answered an open host question.
    if had_questions {
        state.proxies.announce_change();
    }
    Ok(Some(setup))
}

/// Leads a command to the proxy, whose files are in `folder`.
fn use_proxy(spec: &mut SandboxSpec, variables: &mut BTreeMap<String, String>, mut setup: CommandSetup, folder: &Path) {
    spec.path_access.insert(folder.to_owned(), Access::Read);
    // With `Network::Machine` the command uses the machine's own network, and does not go through the proxy.
    if matches!(spec.network, Network::Machine) {
        // It needs only the certificates, since the copies of its settings no longer name the user's own.
        setup.variables.retain(|_, value| Path::new(value).starts_with(folder));
    } else if let Some(url) = setup.variables.get("http_proxy") {
        // The user's own setting would win over the variable.
        git_settings::add(variables, "http.proxy", url.as_ref());
    }
    variables.extend(setup.variables);
    for redacted in setup.redacted_copies {
        use_redacted_copy(spec, variables, redacted);
    }
}

/// What the proxy is to know. It acts outside the sandbox, so it must rely on nothing that a command can write.
fn proxy_context(sandbox: &Sandbox, mut variables: BTreeMap<String, String>, remotes: Vec<String>) -> CommandContext {
    if let Some(search_path) = variables.get_mut("PATH") {
        *search_path = without_writable_folders(search_path, sandbox);
    }
    let holds_settings = |writable: &Path| {
        let mut settings = PROXY_SETTINGS.iter().map(|name| sandbox.user_home.join(name));
        settings.any(|settings| settings.starts_with(writable) || writable.starts_with(settings))
    };
    let mut policy = sandbox.hosts.clone();
    // `allows_registries` lets downloads from package registries and git remotes through with no approval.
    policy.allows_registries &= !sandbox.writable_paths().any(holds_settings);
    CommandContext { policy, user_home: sandbox.user_home.clone(), variables, remotes }
}

/// Gives the command a copy of a settings file that lacks its secrets, unless a person has opened the file itself.
fn use_redacted_copy(spec: &mut SandboxSpec, variables: &mut BTreeMap<String, String>, redacted: RedactedCopy) {
    let original = resolve_with_links(&redacted.original).0;
    if is_opened(spec, &original) {
        return;
    }
    if spec.mechanism != Mechanism::Landlock {
        spec.replacements.insert(original, Replacement::RedactedCopy(redacted.copy));
        return;
    }
    // Landlock can put no file in another's place.
    spec.path_access.insert(original, Access::None);
    if let Some(variable) = redacted.variable {
        variables.insert(variable.to_owned(), redacted.copy.to_string_lossy().into_owned());
    }
}

/// For a command that has no proxy, and so gets no copies of those files.
fn hide_settings_with_secrets(spec: &mut SandboxSpec, sandbox: &Sandbox, variables: &BTreeMap<String, String>) {
    for file in drover_proxy::settings_with_secrets(&sandbox.user_home, variables) {
        let file = resolve_with_links(&file).0;
        if !is_opened(spec, &file) {
            spec.path_access.insert(file, Access::None);
        }
    }
}

/// Whether a rule names the file itself, or it lies in a writable folder.
fn is_opened(spec: &SandboxSpec, file: &Path) -> bool {
    spec.path_access.get(file).is_some_and(|access| *access != Access::None) || spec.access_to(file) == Access::Write
}

/// pnpm cannot link from the private home into the workspace, and would then make a store in the workspace. Told its
/// usual place, it copies instead, and what it installs is as it would be outside.
fn keep_pnpm_store_in_home(supervised: &mut SupervisedCommand, user_home: &Path) {
    // Not for every command, since npm warns of a setting that it does not know.
    let may_use_pnpm = supervised.script.contains("pnpm")
        || supervised.cwd.ancestors().any(|folder| folder.join("pnpm-lock.yaml").exists());
    if !may_use_pnpm {
        return;
    }
    let data = supervised.env.get("XDG_DATA_HOME").map_or_else(|| user_home.join(".local/share"), Into::into);
    let store = supervised.env.get("PNPM_HOME").map_or_else(|| data.join("pnpm"), Into::into).join("store");
    for name in ["npm_config_store_dir", "pnpm_config_store_dir"] {
        supervised.env.entry(name.to_owned()).or_insert_with(|| store.to_string_lossy().into_owned());
    }
}
