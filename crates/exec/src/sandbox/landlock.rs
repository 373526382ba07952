//! The sandbox as Landlock rules, which need neither a program nor a namespace.
//!
//! A rule can only grant, and holds for all below it. So a folder that holds something hidden is granted entry by entry,
//! and can then get no new file. Where mounts can be had, a path in a writable folder is covered by one instead.
//!
//! [`Covers`] makes those mounts. A [`SandboxSpec`] describes the sandbox: it `closes_folders` if no mounts can be
//! made, and its `unwritable` paths are those that a rule of the policy denies writing to.

use std::{
    collections::BTreeMap,
    fs, io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
};

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, Scope,
};

use super::{
    Network, ProgramToRun, SandboxBackend, SandboxSpec,
    covers::Covers,
    filter::{AllowedSockets, drop_privileges, seccomp_filter},
    holder::OpenNamespaces,
};
use crate::{files::open_no_follow, wire::Access};

/// The oldest version of Landlock that will do: the first that governs truncation, from Linux 6.2.
const OLDEST: ABI = ABI::V3;
/// The devices that a command may use. The rest of `/dev` is hidden: root could read a whole disk there.
const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

pub struct Landlock;

impl SandboxBackend for Landlock {
    fn command(&self, spec: &SandboxSpec, program: &ProgramToRun<'_>) -> io::Result<Command> {
        command(spec, program)
    }
}

#[allow(unsafe_code)]
fn command(spec: &SandboxSpec, ProgramToRun { argv, variables, .. }: &ProgramToRun<'_>) -> io::Result<Command> {
    let mut path_access = spec.path_access.clone();
    path_access.entry("/".into()).or_insert(Access::Read);
    path_access.insert("/dev".into(), Access::None);
    path_access.extend(DEVICES.map(|device| (device.into(), Access::Write)));
    if let Some(terminal) = &spec.terminal {
        path_access.extend([terminal.clone(), "/dev/tty".into()].map(|device| (device, Access::Write)));
    }
    let (covers, unwritable) = cover(spec, &mut path_access)?;
    let rules: Option<OwnedFd> = ruleset(&path_access, unwritable)
        .map_err(|error| io::Error::other(format!("it needs Linux 6.2 with Landlock enabled ({error})")))?
        .into();
    let rules = rules.ok_or(io::ErrorKind::Unsupported)?;
    let namespaces = OpenNamespaces::of_network(&spec.network)?;
    let filter = seccomp_filter(if matches!(spec.network, Network::None) {
        AllowedSockets::None
    } else {
        AllowedSockets::Internet
    })?;

    let mut command = Command::new(argv[0]);
    command.args(&argv[1..]).env_clear().envs(*variables);
    let confine = move || {
        namespaces.join()?;
        covers.mount()?;
        drop_privileges()?;
        restrict_self(&rules)?;
        seccompiler::apply_filter(&filter).map_err(|_| io::Error::last_os_error())
    };
    // SAFETY: between fork and exec it makes only plain system calls, which neither allocate nor take locks.
    unsafe { command.pre_exec(confine) };
    Ok(command)
}

/// Puts this process under a set of rules, for good.
#[allow(unsafe_code)]
pub fn restrict_self(rules: &OwnedFd) -> io::Result<()> {
    // SAFETY: it takes a descriptor that is open, and no pointer.
    match unsafe { libc::syscall(libc::SYS_landlock_restrict_self, rules.as_raw_fd(), 0) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Rules that only keep a process from other processes' abstract Unix sockets. `None` before Linux 6.12.
pub fn abstract_socket_rules() -> Option<OwnedFd> {
    let rules = Ruleset::default().set_compatibility(CompatLevel::HardRequirement).scope(Scope::AbstractUnixSocket);
    rules.ok()?.create().ok()?.into()
}

/// Prepares mounts for the hidden and unwritable paths in writable folders, and removes those hidden ones from
/// `path_access`. Also gives the unwritable paths that are left for Landlock to protect.
fn cover<'a>(
    spec: &'a SandboxSpec,
    path_access: &mut BTreeMap<PathBuf, Access>,
) -> io::Result<(Covers, &'a [PathBuf])> {
    if spec.closes_folders {
        return Ok((Covers::new(&[], &[], |_| false)?, &spec.unwritable));
    }
    let is_in_writable =
        |path: &Path| path.ancestors().skip(1).any(|above| spec.path_access.get(above) == Some(&Access::Write));
    let has_opening =
        |path: &Path| spec.path_access.iter().any(|(below, access)| *access != Access::None && below.starts_with(path));
    let hidden = spec.path_access.iter().filter(|(_, access)| **access == Access::None).map(|(path, _)| path.as_path());
    let hidden: Vec<_> =
        hidden.filter(|path| is_in_writable(path) && !has_opening(path) && open_no_follow(path).is_ok()).collect();
    path_access.retain(|path, _| !hidden.contains(&path.as_path()));
    let read_only = spec
        .unwritable
        .iter()
        .map(PathBuf::as_path)
        .filter(|path| is_in_writable(path) && open_no_follow(path).is_ok());
    // A folder above a cover could be renamed if it lies in a writable one, so `Covers` mounts it on itself.
    Ok((Covers::new(&hidden, &read_only.collect::<Vec<_>>(), is_in_writable)?, &[]))
}

fn ruleset(path_access: &BTreeMap<PathBuf, Access>, unwritable: &[PathBuf]) -> Result<RulesetCreated, RulesetError> {
    let handled =
        Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(AccessFs::from_all(OLDEST))?;
    let mut rules = handled.set_compatibility(CompatLevel::BestEffort).scope(Scope::Signal)?.create()?;
    // Names are not hidden, or no folder above a hidden one could be listed.
    add(&mut rules, Path::new("/"), AccessFs::ReadDir.into())?;
    let hidden: Vec<_> = path_access
        .iter()
        .filter(|(path, access)| **access == Access::None && path.exists())
        .map(|(path, _)| &**path)
        .collect();
    let unwritable = unwritable.iter().filter(|path| path.exists()).map(PathBuf::as_path);
    let closed_to_writing: Vec<_> = hidden.iter().copied().chain(unwritable).collect();
    for (path, access) in path_access {
        match access {
            Access::None => {}
            Access::Read => grant(&mut rules, path, AccessFs::from_read(OLDEST), &hidden)?,
            Access::Write => grant(
                &mut rules,
                path,
                AccessFs::from_all(OLDEST) & !(AccessFs::MakeBlock | AccessFs::MakeChar),
                &closed_to_writing,
            )?,
        }
    }
    Ok(rules)
}

/// Grants rights below `path`, entry by entry where it holds one of the `hidden` paths.
fn grant(
    rules: &mut RulesetCreated,
    path: &Path,
    rights: BitFlags<AccessFs>,
    hidden: &[&Path],
) -> Result<(), RulesetError> {
    if !hidden.iter().any(|secret| secret.starts_with(path)) {
        return add(rules, path, rights);
    }
    if hidden.contains(&path) {
        return Ok(());
    }
    let mut entries = fs::read_dir(path).into_iter().flatten().flatten();
    entries.try_for_each(|entry| grant(rules, &entry.path(), rights, hidden))
}

/// Adds one rule. A link needs none, since it is judged by where it leads. Rights that only a folder can have are
/// dropped for a file.
fn add(rules: &mut RulesetCreated, path: &Path, rights: BitFlags<AccessFs>) -> Result<(), RulesetError> {
    open_no_follow(path).map_or(Ok(()), |found| rules.add_rule(PathBeneath::new(found, rights)).map(drop))
}
