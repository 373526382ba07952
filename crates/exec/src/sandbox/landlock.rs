//! The sandbox as Landlock rules, which need neither a program nor a namespace.
//!
//! A rule can only grant, and holds for all below it. So a folder that holds something hidden, or something that a
//! policy's rule keeps read-only, is granted entry by entry. Other read-only places in a writable one are left to the guard.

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
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs};

use super::{Cell, Network, filter::filter, localhost::Namespaces};
use crate::{files::pin, wire::Access};

/// The first that governs truncation, from Linux 6.2.
const OLDEST: ABI = ABI::V3;
/// The rest of `/dev` is hidden: root could read a whole disk there.
const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

#[allow(unsafe_code)]
pub fn command(cell: &Cell, words: &[&str], variables: &BTreeMap<String, String>) -> io::Result<Command> {
    let mut places = cell.places.clone();
    places.entry("/".into()).or_insert(Access::Read);
    places.insert("/dev".into(), Access::None);
    places.extend(DEVICES.map(|device| (device.into(), Access::Write)));
    let rules: Option<OwnedFd> = ruleset(&places, &cell.unwritable)
        .map_err(|error| io::Error::other(format!("it needs Linux 6.2 with Landlock on ({error})")))?
        .into();
    let rules = rules.ok_or(io::ErrorKind::Unsupported)?;
    let (namespaces, filter) = (Namespaces::of(&cell.network)?, filter(!matches!(cell.network, Network::None))?);

    let mut command = Command::new(words[0]);
    command.args(&words[1..]).env_clear().envs(variables);
    let confine = move || {
        namespaces.join()?;
        // With this, even root gets none of them back when it starts a program.
        set_no_new_privs(true)?;
        let none = CapabilitySet::empty();
        set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
        // SAFETY: it takes a descriptor that this closure owns, and no pointer.
        if unsafe { libc::syscall(libc::SYS_landlock_restrict_self, rules.as_raw_fd(), 0) } != 0 {
            return Err(io::Error::last_os_error());
        }
        seccompiler::apply_filter(&filter).map_err(|_| io::Error::last_os_error())
    };
    // SAFETY: between fork and exec it makes only plain system calls, which neither allocate nor take locks.
    unsafe { command.pre_exec(confine) };
    Ok(command)
}

fn ruleset(places: &BTreeMap<PathBuf, Access>, unwritable: &[PathBuf]) -> Result<RulesetCreated, RulesetError> {
    let handled =
        Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(AccessFs::from_all(OLDEST))?;
    let mut rules = handled.set_compatibility(CompatLevel::BestEffort).scope(Scope::Signal)?.create()?;
    // Names are not hidden, or no folder above a hidden one could be listed.
    add(&mut rules, Path::new("/"), AccessFs::ReadDir.into())?;
    let hidden: Vec<_> = places
        .iter()
        .filter(|(path, access)| **access == Access::None && path.exists())
        .map(|(path, _)| &**path)
        .collect();
    let unwritable = unwritable.iter().filter(|path| path.exists()).map(PathBuf::as_path);
    let closed_to_writing: Vec<_> = hidden.iter().copied().chain(unwritable).collect();
    for (path, access) in places {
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

fn grant(
    rules: &mut RulesetCreated,
    path: &Path,
    rights: BitFlags<AccessFs>,
    hidden: &[&Path],
) -> Result<(), RulesetError> {
    if !hidden.iter().any(|secret| secret.starts_with(path)) {
        return add(rules, path, rights);
    }
    let entries = fs::read_dir(path).into_iter().flatten().flatten().filter(|_| !hidden.contains(&path));
    entries.into_iter().try_for_each(|entry| grant(rules, &entry.path(), rights, hidden))
}

/// A link needs no rule, since it is judged by where it leads. Rights that only a folder can have are dropped for a file.
fn add(rules: &mut RulesetCreated, path: &Path, rights: BitFlags<AccessFs>) -> Result<(), RulesetError> {
    pin(path).map_or(Ok(()), |found| rules.add_rule(PathBeneath::new(found, rights)).map(drop))
}
