//! The report on a machine that refuses a part of the sandbox: what commands cannot do there, and how to fix that.
//!
//! A *loss* is a sentence about what commands cannot do, and the `remedy` is the fix. "The home" is the user's own.

use std::{fs, io, path::Path};

use crate::wire::{Mechanism, SandboxReport};

/// The report for a machine whose home can have no overlay.
pub fn without_overlay(cause: &io::Error) -> SandboxReport {
    let loss = format!(
        "commands cannot write in the home, so only the caches of cargo, npm, yarn, pip, uv and Go work ({cause}; that \
         needs a home with no mount below it, and Drover's home on a local disk)"
    );
    SandboxReport { losses: vec![loss], remedy: None }
}

/// The report for a machine that does not use Drover's own namespaces. `refusal` is the error from trying
/// them, or `None` if the settings have switched them off.
/// `mechanism` is what is used instead, or `None` if there is no sandbox. `has_localhost` says whether a session's
/// commands still share a private localhost.
pub fn without_namespaces(
    mechanism: Option<&Mechanism>,
    has_localhost: bool,
    refusal: Option<io::Error>,
) -> SandboxReport {
    let mut losses = Vec::new();
    if let Some(mechanism) = mechanism {
        losses.push("commands cannot write in /tmp or the home, use Unix sockets, or end earlier daemons".to_owned());
        if *mechanism == Mechanism::Landlock {
            losses.push("they cannot create terminals or use /dev/shm".to_owned());
        }
        if !has_localhost {
            losses.push("they do not share a localhost, and each download needs an approval".to_owned());
        }
        losses.extend(refusal.as_ref().map(ToString::to_string));
    }
    let program = std::env::current_exe().unwrap_or_default();
    let setting = |name: &str| fs::read_to_string(Path::new("/proc/sys").join(name)).ok();
    let remedy = if cfg!(target_os = "linux") && refusal.is_some() { Some(remedy(&program, setting)) } else { None };
    SandboxReport { losses, remedy }
}

/// The command that allows namespaces. `setting` reads a kernel setting, by its path below `/proc/sys`.
fn remedy(program: &Path, setting: impl Fn(&str) -> Option<String>) -> String {
    let is = |name: &str, value: &str| setting(name).is_some_and(|found| found.trim() == value);
    if is("user/max_user_namespaces", "0") {
        "sudo sysctl -w user.max_user_namespaces=16384".to_owned()
    } else if is("kernel/unprivileged_userns_clone", "0") {
        "sudo sysctl -w kernel.unprivileged_userns_clone=1".to_owned()
    } else if is("kernel/apparmor_restrict_unprivileged_userns", "1") {
        let profile = format!("abi <abi/4.0>, profile drover {program:?} flags=(unconfined) {{ userns, }}");
        let file = "/etc/apparmor.d/drover";
        format!("echo '{}' | sudo tee {file} && sudo apparmor_parser -r {file}", profile.replace('\'', r"'\''"))
    } else {
        "start its container with --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt \
         systempaths=unconfined, on Linux 5.12 or later"
            .to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn apparmor_is_mended_for_this_program_alone() {
        let setting = |name: &str| Some(if name.contains("apparmor") { "1\n" } else { "9\n" }.to_owned());
        let command = remedy(Path::new("/opt/it's/drover"), setting);
        assert!(command.starts_with(r#"echo 'abi <abi/4.0>, profile drover "/opt/it'\''s/drover" flags"#), "{command}");
    }
}
