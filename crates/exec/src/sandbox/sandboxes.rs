//! The executor's side of the sandbox: which mechanism works here, and what each command's sandbox is made of. All of
//! it blocks.
//!
//! [`Holders`] keeps the sessions' namespaces, and a [`SandboxKeepAlive`] keeps those of one command open.
//! [`ScratchFolders`] has the folders that commands may write besides the workspace.
//!
//! A [`Sandbox`] is what the server has asked for, and a [`SandboxSpec`] is what is made of it here. Its
//! [`SandboxChoice`] lists the mechanisms that the settings allow, `withheld` names the variables that a command does
//! not get, and `project` is the top of the main checkout. A [`PrivateCopy`] is an overlay on the `real` folder that
//! keeps its changes in `folder`. `losses` words the report on what this machine's sandbox lacks.

use std::{
    collections::{BTreeMap, HashMap},
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;

use super::{
    git_settings,
    holder::{NO_ACCESS_FOLDER, PRIVATE_SYSTEM_FOLDERS, WORKSPACE_MOUNT_POINT},
    holders::{Holders, PrivateCopy, PrivateLocalhost, SandboxKeepAlive, proc_fd_path},
    losses, private_folders,
    proof::SelfTest,
    scratch::ScratchFolders,
    spec::{Network, Replacement, SandboxSpec, SessionNamespaces},
};
use crate::{
    files::remove_tree,
    invocation::OwnProgram,
    wire::{Access, Mechanism, Sandbox, SandboxChoice, SandboxReport, digest},
};

/// Where bubblewrap is looked for. The command's own `PATH` is never used, since it may lead into the workspace.
const BUBBLEWRAP: [&str; 4] =
    ["/usr/bin/bwrap", "/usr/local/bin/bwrap", "/bin/bwrap", "/run/current-system/sw/bin/bwrap"];
/// The variables that move what test tools write out of a read-only workspace, each with a name in the temp folder.
const TEST_OUTPUTS: [(&str, &str); 3] =
    [("CARGO_TARGET_DIR", "target"), ("COVERAGE_FILE", "coverage"), ("HYPOTHESIS_STORAGE_DIRECTORY", "hypothesis")];
/// Stands in for a session's id in Drover's own commands, which belong to no session.
const NO_SESSION: &str = "";

pub(crate) struct Sandboxes {
    pub scratch: ScratchFolders,
    holders: Holders,
    self_test: SelfTest,
    /// What [`Self::mechanism`] has found for each choice.
    mechanisms: Mutex<HashMap<SandboxChoice, Result<Mechanism, String>>>,
}

impl Sandboxes {
    /// `folder` is the executor's own.
    pub fn new(own_program: OwnProgram, folder: &Path, scratch: ScratchFolders) -> io::Result<Self> {
        let folder = folder.canonicalize()?;
        Ok(Self {
            scratch,
            holders: Holders::new(own_program, &folder)?,
            self_test: SelfTest::new(&folder)?,
            mechanisms: Mutex::default(),
        })
    }

    /// The first mechanism that is wanted and passes its self-test here, or why there is none.
    pub fn mechanism(&self, choice: &SandboxChoice) -> Result<Mechanism, String> {
        self.mechanisms.lock().entry(choice.clone()).or_insert_with(|| self.search(choice)).clone()
    }

    fn search(&self, choice: &SandboxChoice) -> Result<Mechanism, String> {
        let mut programs = choice.program.iter().cloned().chain(BUBBLEWRAP.map(PathBuf::from));
        let bubblewrap = programs.find(|program| program.exists()).map(Mechanism::Bubblewrap);
        let candidates = [
            (choice.namespaces, Ok(Mechanism::Namespaces)),
            (choice.bubblewrap, bubblewrap.ok_or("bubblewrap is not installed")),
            (choice.landlock, Ok(Mechanism::Landlock)),
        ];
        let mut faults = Vec::new();
        for (_, candidate) in candidates.into_iter().filter(|(is_wanted, _)| *is_wanted) {
            match candidate {
                Ok(mechanism) => match self.run_self_test(&mechanism) {
                    Ok(()) => return Ok(mechanism),
                    Err(error) => faults.push(format!("{mechanism} cannot be used: {error}")),
                },
                Err(fault) => faults.push(fault.to_owned()),
            }
        }
        Err(if faults.is_empty() { "sandbox.mechanism is none".to_owned() } else { faults.join("; ") })
    }

    fn run_self_test(&self, mechanism: &Mechanism) -> io::Result<()> {
        let (spec, _keep_alive) = self.with_mechanism(mechanism.clone(), self.self_test.path_access())?;
        self.self_test.run(&spec)
    }

    /// What commands lose on this machine, and how to mend that.
    pub fn report(&self, choice: &SandboxChoice, user_home: &Path) -> SandboxReport {
        let mechanism = self.mechanism(choice).ok();
        if mechanism == Some(Mechanism::Namespaces) {
            let folder = self.scratch.private_home(Path::new("/"), user_home);
            let overlay = self.holders.overlay(&PrivateCopy { real: user_home, folder: &folder });
            return overlay.err().map(|error| losses::without_overlay(&error)).unwrap_or_default();
        }
        let has_localhost = !self.localhost(NO_SESSION).namespaces.is_empty();
        let refusal = if choice.namespaces { self.run_self_test(&Mechanism::Namespaces).err() } else { None };
        losses::without_namespaces(mechanism.as_ref(), has_localhost, refusal)
    }

    pub fn localhost(&self, session: &str) -> Arc<PrivateLocalhost> {
        self.holders.localhost(session)
    }

    /// A sandbox for a command of Drover's own. It has no network and no private home.
    pub fn for_own_command(
        &self,
        choice: &SandboxChoice,
        path_access: BTreeMap<PathBuf, Access>,
    ) -> io::Result<(SandboxSpec, SandboxKeepAlive)> {
        self.with_mechanism(self.mechanism(choice).map_err(io::Error::other)?, path_access)
    }

    fn with_mechanism(
        &self,
        mechanism: Mechanism,
        path_access: BTreeMap<PathBuf, Access>,
    ) -> io::Result<(SandboxSpec, SandboxKeepAlive)> {
        let mut spec = plain_spec(mechanism, path_access);
        let mut keep_alive = SandboxKeepAlive::default();
        if spec.mechanism == Mechanism::Namespaces {
            self.holders.user_namespace()?;
            self.join_localhost(&mut spec, &mut keep_alive, NO_SESSION);
            let joined = self.join_session(&mut spec, &mut keep_alive, NO_SESSION, None, None, &[]);
            self.holders.forget(NO_SESSION);
            joined?;
        }
        Ok((spec, keep_alive))
    }

    /// The sandbox for a session's command. It changes the command's variables to suit.
    pub fn for_command(
        &self,
        session: &str,
        sandbox: &Sandbox,
        cwd: &Path,
        variables: &mut BTreeMap<String, String>,
    ) -> io::Result<(SandboxSpec, SandboxKeepAlive)> {
        // The caches belong to the workspace, wherever in it a command starts.
        let cwd = sandbox.workspace.first().map_or(cwd, PathBuf::as_path);
        let mechanism = self.mechanism(&sandbox.choice).map_err(io::Error::other)?;
        let mut spec = plain_spec(mechanism, sandbox.path_access.clone());
        let mut keep_alive = SandboxKeepAlive::default();
        spec.unwritable.clone_from(&sandbox.unwritable);
        // `network` grants the machine's own network. Without it, a command has at most its session's localhost.
        if sandbox.network {
            spec.network = Network::Machine;
        } else {
            self.join_localhost(&mut spec, &mut keep_alive, session);
        }
        let temp = self.scratch.prepare_temp(session, variables)?;
        spec.path_access.insert(temp.clone(), Access::Write);
        // `Access::None` hides a path, such as a file of credentials. Most of those do not exist, and are dropped here
        // so that later steps need not look for them again.
        spec.path_access.retain(|path, access| *access != Access::None || path.symlink_metadata().is_ok());
        let mut writable_home = None;
        // The scratch folders that tidying must spare while the command runs.
        let mut folders = vec![
            temp.clone(),
            self.scratch.read_only_folder(session),
            self.scratch.agent_home(session),
            self.scratch.cache(cwd),
        ];
        // If it cannot be made, whatever needs it says so.
        let _ = fs::create_dir(self.scratch.read_only_folder(session));
        if spec.mechanism == Mechanism::Namespaces {
            let folder = self.scratch.private_home(&sandbox.project, &sandbox.user_home);
            let home = PrivateCopy { real: &sandbox.user_home, folder: &folder };
            let home = private_folders::is_outside_workspace(sandbox, home.real).then_some(home);
            let changes = self.scratch.private_workspace(session);
            // `has_private_workspace` asks that a read-only working folder be replaced by a private copy that can be
            // written, as for a reviewer.
            let may_be_copied = sandbox.has_private_workspace
                && spec.access_to(cwd) == Access::Read
                && !changes.starts_with(cwd)
                && !sandbox.user_home.starts_with(cwd);
            let workspace = may_be_copied.then_some(PrivateCopy { real: cwd, folder: &changes });
            let has_overlay =
                self.join_session(&mut spec, &mut keep_alive, session, home, workspace, &sandbox.withheld)?;
            if may_be_copied {
                folders.push(changes);
            }
            private_folders::replace_temp_folders(&mut spec, sandbox, &temp);
            // `replacements` are the paths at which a command finds something other than what the machine has there.
            if spec.replacements.contains_key(Path::new("/tmp")) {
                self.scratch.use_short_temp(session, variables);
            }
            if has_overlay && private_folders::replace_home(&mut spec, sandbox, &self.holders.overlay_folder, &folder)?
            {
                writable_home = Some(sandbox.user_home.as_path());
            }
            folders.push(folder);
        }
        if sandbox.has_private_workspace && !spec.replacements.contains_key(cwd) {
            for (name, output) in TEST_OUTPUTS {
                variables.insert(name.to_owned(), temp.join(output).to_string_lossy().into_owned());
            }
        }
        let may_download = sandbox.network || (sandbox.hosts.allows_registries && keep_alive.localhost.is_some());
        let cache = self.scratch.prepare_caches(cwd, writable_home, may_download, variables)?;
        spec.path_access.extend(cache.map(|cache| (cache, Access::Write)));
        // Git gets its settings through the variables. They may name a file, which the command must be able to read.
        let attributes =
            git_settings::apply(&spec, sandbox, &temp, &self.scratch.read_only_folder(session), variables)?;
        spec.path_access.extend(attributes.map(|file| (file, Access::Read)));
        keep_alive.folders =
            Arc::new(folders.iter().filter_map(|folder| ScratchFolders::mark_in_use(folder)).collect());
        Ok((spec, keep_alive))
    }

    fn join_localhost(&self, spec: &mut SandboxSpec, keep_alive: &mut SandboxKeepAlive, session: &str) {
        let localhost = self.localhost(session);
        // It has no namespaces where the system allows none.
        if !localhost.namespaces.is_empty() {
            spec.network = Network::Private(localhost.namespaces.clone());
            keep_alive.localhost = Some(localhost);
        }
    }

    /// Puts a command into its session's namespaces. Says whether those have an overlay on the home.
    fn join_session(
        &self,
        spec: &mut SandboxSpec,
        keep_alive: &mut SandboxKeepAlive,
        session: &str,
        home: Option<PrivateCopy<'_>>,
        workspace: Option<PrivateCopy<'_>>,
        withheld: &[String],
    ) -> io::Result<bool> {
        let mut to_join = match &spec.network {
            Network::Private(paths) => paths.clone(),
            Network::Machine => vec![self.holders.user_namespace()?],
            Network::None => return Err(io::Error::other("a network namespace cannot be created")),
        };
        let shared = self.holders.session(session, home, workspace.as_ref())?;
        to_join.extend([&shared.mounts, &shared.processes].map(proc_fd_path));
        // Commands with the same paths, network and variables have the same rights.
        let rights = digest(&serde_json::to_vec(&(&spec.path_access, &spec.network, withheld))?);
        let same_rights_namespace = self.holders.user_namespace_for_rights(&shared, rights)?;
        let folder = &self.holders.session_folder;
        for name in PRIVATE_SYSTEM_FOLDERS {
            spec.replacements.insert(Path::new("/").join(name), Replacement::PrivateFolder(folder.join(name)));
        }
        if shared.has_private_workspace
            && let Some(workspace) = workspace
        {
            spec.replacements
                .insert(workspace.real.to_owned(), Replacement::Overlay(folder.join(WORKSPACE_MOUNT_POINT)));
        }
        // This file is often a link into `/run`, which is replaced. An *unreplaced* path still shows the machine's own.
        spec.unreplaced_paths.extend(fs::canonicalize("/etc/resolv.conf"));
        spec.session = Some(SessionNamespaces {
            to_join,
            same_rights_namespace: proc_fd_path(&same_rights_namespace),
            no_access_folder: folder.join(NO_ACCESS_FOLDER),
            init_pid: shared.init_pid(),
        });
        let has_overlay = shared.overlay.is_ok();
        keep_alive.session = Some((shared, same_rights_namespace));
        Ok(has_overlay)
    }

    /// Drops a session's private copy of the workspace, if it has one. A build may have made that large.
    pub fn drop_private_workspace(&self, session: &str) {
        let changes = self.scratch.private_workspace(session);
        if changes.exists() {
            self.holders.drop_mounts(session);
            remove_tree(&changes);
        }
    }

    /// Drops all that is kept for a session that has been deleted.
    pub fn forget(&self, session: &str) {
        self.holders.forget(session);
        self.scratch.forget(session);
    }

    /// Removes the folders that no command has used for this long.
    pub fn tidy(&self, age: Duration) {
        // An overlay must not outlive its folder.
        self.holders.drop_idle();
        self.scratch.tidy(age);
    }
}

fn plain_spec(mechanism: Mechanism, path_access: BTreeMap<PathBuf, Access>) -> SandboxSpec {
    SandboxSpec {
        closes_folders: closes_folders(&mechanism),
        mechanism,
        path_access,
        unwritable: Vec::new(),
        network: Network::None,
        replacements: BTreeMap::new(),
        unreplaced_paths: Vec::new(),
        terminal: None,
        session: None,
    }
}

/// Whether a path that is hidden or read-only keeps the folders above it from getting new files. That is so with
/// Landlock, unless the machine allows *covers*: mounts that protect single paths. It blocks the first time.
pub(crate) fn closes_folders(mechanism: &Mechanism) -> bool {
    #[cfg(target_os = "linux")]
    return *mechanism == Mechanism::Landlock && !super::covers::are_possible();
    #[cfg(not(target_os = "linux"))]
    return *mechanism == Mechanism::Landlock;
}
