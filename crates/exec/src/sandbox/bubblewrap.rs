//! The sandbox as mounts: the whole disk read-only, with folders made writable or covered on top of that.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs::File,
    io::{self, Seek, Write},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
};

use rustix::{
    fs::{FileType, MemfdFlags, fstat, memfd_create},
    io::{FdFlags, fcntl_setfd},
};

use super::{Network, SandboxSpec, filter::seccomp_filter, localhost::Namespaces};
use crate::{files::open_no_follow, wire::Access};

/// Bubblewrap's arguments, which are passed in a file: `ps` would show the variables, and in bubblewrap's own
/// environment one such as `LD_LIBRARY_PATH` would act before there is a sandbox.
#[derive(Default)]
struct Arguments {
    bytes: Vec<u8>,
    passed: Vec<OwnedFd>,
}

impl Arguments {
    fn add(&mut self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> &mut Self {
        for word in words {
            self.bytes.extend(word.as_ref().as_encoded_bytes().iter().chain(&[0]));
        }
        self
    }

    fn pass(&mut self, flag: &str, file: OwnedFd) -> &mut Self {
        let number = file.as_raw_fd().to_string();
        self.passed.push(file);
        self.add([flag, &number])
    }
}

/// A command that runs `words` under the bubblewrap at `program`, with only these variables.
#[allow(unsafe_code)]
pub fn command(
    program: &Path,
    spec: &SandboxSpec,
    words: &[&str],
    variables: &BTreeMap<String, String>,
) -> io::Result<Command> {
    let mut arguments = Arguments::default();
    // As root it would keep them.
    arguments.add(["--cap-drop", "ALL", "--unshare-pid", "--ro-bind", "/", "/"]);
    arguments.add((!matches!(spec.network, Network::Private(_))).then_some("--unshare-ipc"));
    arguments.add(matches!(spec.network, Network::None).then_some("--unshare-net"));
    mount(&mut arguments, &spec.path_access);
    arguments.add(["--dev", "/dev", "--proc", "/proc"]);
    arguments.add(variables.iter().flat_map(|(name, value)| ["--setenv", name, value]));
    let steps = seccomp_filter(/* internet */ true)?
        .into_iter()
        .flat_map(|step| [&step.code.to_ne_bytes()[..], &[step.jt, step.jf], &step.k.to_ne_bytes()].concat());
    arguments.pass("--seccomp", memory_file(&steps.collect::<Vec<_>>())?);

    let list = memory_file(&arguments.bytes)?;
    let namespaces = Namespaces::of(&spec.network)?;
    let mut command = Command::new(program);
    command.env_clear().args(["--args", &list.as_raw_fd().to_string(), "--"]).args(words);
    let inherit = move || {
        namespaces.join()?;
        Ok(arguments.passed.iter().chain([&list]).try_for_each(|file| fcntl_setfd(file, FdFlags::empty()))?)
    };
    // SAFETY: between fork and exec it makes only plain system calls, which neither allocate nor take locks.
    unsafe { command.pre_exec(inherit) };
    Ok(command)
}

/// Adds a mount for each place whose access differs from that of the folder around it.
fn mount(arguments: &mut Arguments, path_access: &BTreeMap<PathBuf, Access>) {
    let access_around = |path: &Path| {
        path.ancestors().skip(1).find_map(|above| path_access.get(above)).copied().unwrap_or(Access::Read)
    };
    let mut mounts: BTreeMap<_, _> = path_access
        .iter()
        .filter(|(path, access)| access_around(path) != **access)
        .map(|(path, access)| (&**path, *access))
        .collect();
    // A mount point cannot be renamed, and the folders above a guarded one must not be either.
    for (path, _) in mounts.clone().into_iter().filter(|(path, _)| access_around(path) == Access::Write) {
        if path.ends_with("hooks") && path.parent().is_some_and(|git| open_no_follow(&git.join("HEAD")).is_ok()) {
            // Only what exists can be guarded.
            let _ = std::fs::create_dir(path);
        }
        let above = path.ancestors().skip(1).take_while(|above| access_around(above) == Access::Write && path.exists());
        mounts.extend(above.map(|above| (above, Access::Write)));
    }
    let mut covers = Vec::new();
    for (path, access) in &mounts {
        // By descriptor, so that a command that is still running cannot slip in a link to somewhere else.
        let Ok(found) = open_no_follow(path) else { continue };
        let is_folder = fstat(&found).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_dir());
        match access {
            Access::Write => arguments.pass("--bind-fd", found),
            Access::Read => arguments.pass("--ro-bind-fd", found),
            Access::None if is_folder => {
                let is_passed_through = mounts.keys().any(|below| below != path && below.starts_with(path));
                covers.extend(is_passed_through.then_some(path));
                arguments.add(["--perms", if is_passed_through { "0311" } else { "0000" }, "--tmpfs"])
            }
            Access::None => arguments.add(["--ro-bind", "/dev/null"]),
        }
        .add([path]);
    }
    arguments.add(covers.into_iter().flat_map(|path| [Path::new("--remount-ro"), path]));
}

fn memory_file(bytes: &[u8]) -> io::Result<OwnedFd> {
    let mut file = File::from(memfd_create("drover", MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    file.rewind()?;
    Ok(file.into())
}
