//! Which mounts make a sandbox, on top of a disk that is read-only as a whole.
//!
//! A [`SandboxSpec`] describes the sandbox. Its `replacements` are the paths at which a command finds something other
//! than the machine's files, and its `unreplaced_paths` are the exceptions below those. Its `unwritable` paths are
//! those that a rule of the policy denies writing to.
//!
//! A `PrivateFolder` replacement is writable and shows none of the machine's files, as with the session's `/tmp`. An
//! `Overlay` shows the machine's files, and keeps changes to itself.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use super::spec::{Replacement, SandboxSpec};
use crate::{files::open_no_follow, wire::Access};

/// What is mounted at a path.
#[derive(Clone, Debug, PartialEq)]
pub enum Mount {
    /// The machine's own file or folder.
    Bind {
        is_writable: bool,
    },
    /// Nothing can be read there.
    Hidden,
    Replaced(Replacement),
    /// A link in a hidden folder that leads to a path which is open. It is made anew, with this target.
    Link(PathBuf),
}

/// The mounts by their paths, each folder before what it holds.
pub type Mounts = BTreeMap<PathBuf, Mount>;

const READ_ONLY: Mount = Mount::Bind { is_writable: false };
const WRITABLE: Mount = Mount::Bind { is_writable: true };

/// The mounts for a command that starts now. `sockets` are hidden too.
pub fn plan_for_command(spec: &SandboxSpec, sockets: &[PathBuf]) -> Mounts {
    for path in spec.path_access.keys().filter(|path| path.ends_with("hooks")) {
        let is_in_writable_git_folder = path
            .parent()
            .is_some_and(|git| spec.access_to(git) == Access::Write && open_no_follow(&git.join("HEAD")).is_ok());
        if is_in_writable_git_folder {
            // Only what exists can be mounted on.
            let _ = fs::create_dir(path);
        }
    }
    let mut mounts = plan(spec, sockets, |path| path.exists() && open_no_follow(path).is_ok());
    for (path, _) in spec.path_access.iter().filter(|(_, access)| **access != Access::None) {
        if !mounts.contains_key(path)
            && matches!(mount_around(&mounts, path), Mount::Hidden | Mount::Replaced(Replacement::LogFolder(_)))
            && let Some((link, target)) =
                path.ancestors().filter_map(|above| Some((above, above.read_link().ok()?))).last()
        {
            mounts.insert(link.to_owned(), Mount::Link(target));
        }
    }
    mounts
}

/// Gives a mount to each path that exists, and that must differ from the folder around it.
fn plan(spec: &SandboxSpec, sockets: &[PathBuf], exists: impl Fn(&Path) -> bool) -> Mounts {
    let mut wanted = Mounts::new();
    for path in spec.path_access.keys().chain(&spec.unreplaced_paths).filter(|path| exists(path)) {
        let mount = match spec.access_to(path) {
            Access::None => Mount::Hidden,
            Access::Read => READ_ONLY,
            Access::Write => WRITABLE,
        };
        wanted.insert(path.clone(), mount);
    }
    wanted.extend(sockets.iter().map(|socket| (socket.clone(), Mount::Hidden)));
    wanted.extend(spec.replacements.iter().map(|(path, other)| (path.clone(), Mount::Replaced(other.clone()))));

    let mut mounts = Mounts::new();
    for (path, mount) in wanted {
        let around = mount_around(&mounts, &path);
        let is_needed = match (&mount, around) {
            // The machine's file does not show there anyway.
            (Mount::Hidden, Mount::Replaced(Replacement::PrivateFolder(_) | Replacement::LogFolder(_))) => false,
            // Writes to an overlay never reach the machine's file, so most read-only paths in it need no mount.
            (&READ_ONLY, Mount::Replaced(Replacement::Overlay(_))) => {
                spec.unreplaced_paths.contains(&path) || spec.unwritable.contains(&path)
            }
            _ => mount != *around,
        };
        if !is_needed {
            continue;
        }
        if *around == WRITABLE {
            // A mount point cannot be renamed, and the folders above this one must not be either.
            let above = path.ancestors().skip(1).take_while(|above| !mounts.contains_key(*above));
            let above: Vec<_> = above.map(|above| (above.to_owned(), WRITABLE)).collect();
            mounts.extend(above);
        }
        mounts.insert(path, mount);
    }
    mounts
}

fn mount_around<'a>(mounts: &'a Mounts, path: &Path) -> &'a Mount {
    path.ancestors().skip(1).find_map(|above| mounts.get(above)).unwrap_or(&READ_ONLY)
}

/// Whether another mount lies below this one, so that commands must be able to pass through it.
pub fn has_mount_below(mounts: &Mounts, path: &Path) -> bool {
    mounts.keys().any(|below| below != path && below.starts_with(path))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{sandbox::Network, wire::Mechanism};

    fn described(path_access: &[(&str, Access)], sockets: &[&str]) -> Vec<String> {
        let spec = SandboxSpec {
            mechanism: Mechanism::Namespaces,
            path_access: path_access.iter().map(|(path, access)| (path.into(), *access)).collect(),
            unwritable: vec!["/home/denied".into()],
            closes_folders: false,
            network: Network::None,
            replacements: [
                ("/home".into(), Replacement::Overlay("/o".into())),
                ("/tmp".into(), Replacement::PrivateFolder("/t".into())),
            ]
            .into(),
            unreplaced_paths: vec!["/home/src".into()],
            terminal: None,
            session: None,
        };
        let sockets: Vec<_> = sockets.iter().map(PathBuf::from).collect();
        let mounts = plan(&spec, &sockets, |path| !path.ends_with("missing"));
        let describe = |(path, mount): (PathBuf, Mount)| match mount {
            Mount::Bind { is_writable } => {
                Some(format!("{} {}", if is_writable { "rw" } else { "ro" }, path.display()))
            }
            Mount::Hidden => Some(format!("hide {}", path.display())),
            Mount::Replaced(_) | Mount::Link(_) => None,
        };
        mounts.into_iter().filter_map(describe).collect()
    }

    #[test]
    fn the_folders_above_a_guarded_path_are_mounted_and_missing_paths_are_not() {
        let access = [
            ("/w", Access::Write),
            ("/w/.git/hooks", Access::Read),
            ("/w/a/missing", Access::None),
            ("/usr", Access::Read),
        ];
        assert_eq!(described(&access, &[]), ["ro /home/src", "rw /w", "rw /w/.git", "ro /w/.git/hooks"]);
    }

    #[test]
    fn a_replaced_folder_lets_through_only_what_is_named() {
        let access = [
            ("/home/.ssh", Access::None),
            ("/home/denied", Access::Read),
            ("/home/notes", Access::Read),
            ("/tmp/granted", Access::Read),
            ("/tmp/secret", Access::None),
        ];
        assert_eq!(described(&access, &[]), ["hide /home/.ssh", "ro /home/denied", "ro /home/src", "ro /tmp/granted"]);
    }

    #[test]
    fn a_socket_is_hidden_wherever_it_would_show_even_if_it_is_granted() {
        let grants = ["/tmp/folder", "/tmp/granted", "/var/granted"].map(|path| (path, Access::Write));
        let sockets = ["/tmp/folder/db", "/tmp/granted", "/tmp/unseen", "/var/db", "/var/granted"];
        assert_eq!(
            described(&grants, &sockets),
            ["ro /home/src", "rw /tmp/folder", "hide /tmp/folder/db", "hide /var/db", "hide /var/granted"]
        );
    }
}
