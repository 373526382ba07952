//! The sandbox: bubblewrap where it works, and otherwise Landlock. Both drop every capability and share one seccomp filter.

#[cfg(target_os = "linux")]
mod bubblewrap;
#[cfg(target_os = "linux")]
mod covers;
#[cfg(target_os = "linux")]
mod filter;
#[cfg(target_os = "linux")]
mod landlock;
#[cfg(target_os = "linux")]
pub(crate) mod localhost;
mod scratch;

use std::{
    collections::{BTreeMap, HashMap},
    io,
    path::PathBuf,
    process::{Command, Stdio},
    sync::LazyLock,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub(crate) use self::scratch::Scratch;
use crate::{
    files::shell,
    reaper::run_and_wait,
    wire::{Access, Mechanism, SandboxChoice},
};

/// Where bubblewrap is looked for. The command's own `PATH` is never used, since it may lead into the workspace.
const BUBBLEWRAP: [&str; 4] =
    ["/usr/bin/bwrap", "/usr/local/bin/bwrap", "/bin/bwrap", "/run/current-system/sw/bin/bwrap"];

/// A sandbox as a supervisor is to make it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SandboxSpec {
    pub mechanism: Mechanism,
    /// The access below each path. For any file the longest matching path decides.
    #[serde(rename = "places")]
    pub path_access: BTreeMap<PathBuf, Access>,
    /// The read-only places that a rule of the policy denies.
    pub unwritable: Vec<PathBuf>,
    /// Whether a path that is hidden or read-only keeps the folders above it from getting new files.
    pub closes_folders: bool,
    pub network: Network,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Network {
    None,
    /// The session's own localhost: the namespaces to join, in order.
    Private(Vec<PathBuf>),
    Open,
}

/// The first mechanism that is wanted and really runs a command here, or why there is none. It blocks the first time.
pub(crate) fn find_mechanism(choice: &SandboxChoice) -> Result<Mechanism, String> {
    static FOUND: LazyLock<Mutex<HashMap<SandboxChoice, Result<Mechanism, String>>>> = LazyLock::new(Mutex::default);
    let search = || {
        let programs = choice.program.iter().cloned().chain(BUBBLEWRAP.map(PathBuf::from));
        let program = programs.into_iter().find(|program| program.exists()).ok_or("bubblewrap is not installed");
        let candidates =
            [(choice.bubblewrap, program.map(Mechanism::Bubblewrap)), (choice.landlock, Ok(Mechanism::Landlock))];
        let mut faults = Vec::new();
        for (_, candidate) in candidates.into_iter().filter(|(is_wanted, _)| *is_wanted) {
            match candidate.map_err(str::to_owned).and_then(test_mechanism) {
                Ok(mechanism) => return Ok(mechanism),
                Err(fault) => faults.push(fault),
            }
        }
        Err(if faults.is_empty() { "sandbox.mechanism is none".to_owned() } else { faults.join("; ") })
    };
    FOUND.lock().entry(choice.clone()).or_insert_with(search).clone()
}

/// Whether a path that is hidden or read-only keeps the folders above it from getting new files. It blocks the first time.
pub(crate) fn closes_folders(mechanism: &Mechanism) -> bool {
    #[cfg(target_os = "linux")]
    return *mechanism == Mechanism::Landlock && !covers::are_possible();
    #[cfg(not(target_os = "linux"))]
    return *mechanism == Mechanism::Landlock;
}

fn test_mechanism(mechanism: Mechanism) -> Result<Mechanism, String> {
    let spec = SandboxSpec {
        mechanism,
        path_access: [("/usr".into(), Access::Read), ("/tmp".into(), Access::Write)].into(),
        unwritable: Vec::new(),
        closes_folders: true,
        network: Network::None,
    };
    let run = || {
        let mut command = spec.command(&[shell(), "-c", "echo ready"], &BTreeMap::new())?;
        let (reader, writer) = io::pipe()?;
        run_and_wait(command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer))?;
        drop(command);
        io::read_to_string(reader)
    };
    match run() {
        Ok(said) if said.ends_with("ready\n") => Ok(spec.mechanism),
        Ok(said) => Err(format!("{} does not work: {}", spec.mechanism, said.trim())),
        Err(error) => Err(format!("{} does not work: {error}", spec.mechanism)),
    }
}

impl SandboxSpec {
    /// Lets a command open its own terminal by name. Bubblewrap's `/dev` does so as it is.
    pub fn allow_terminal(&mut self, path: &str) {
        if matches!(self.mechanism, Mechanism::Landlock) {
            self.path_access.extend([path, "/dev/tty"].map(|device| (device.into(), Access::Write)));
        }
    }
    /// A command that runs `words` in this sandbox, with only these variables.
    #[cfg(target_os = "linux")]
    pub fn command(&self, words: &[&str], variables: &BTreeMap<String, String>) -> io::Result<Command> {
        match &self.mechanism {
            Mechanism::Bubblewrap(program) => bubblewrap::command(program, self, words, variables),
            Mechanism::Landlock => landlock::command(self, words, variables),
        }
    }

    #[cfg(not(target_os = "linux"))]
    pub fn command(&self, _: &[&str], _: &BTreeMap<String, String>) -> io::Result<Command> {
        Err(io::Error::other("it needs Linux"))
    }
}

#[cfg(not(target_os = "linux"))]
pub(crate) mod localhost {
    use std::{io, path::PathBuf};

    pub fn create_and_hold() -> io::Result<()> {
        Ok(())
    }

    pub fn enter(_: &[PathBuf]) -> io::Result<()> {
        Ok(())
    }
}
