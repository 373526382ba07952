//! How many files and connections this process may hold.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The limit on open files to ask for. It is no higher, since commands inherit it and some programs close every
/// possible descriptor at their start.
const WANTED_OPEN_FILES: u64 = 65_536;

/// Raises this process's limit on open files. The usual 1,024 would be filled by a few hundred streams or commands.
pub fn allow_many_open_files() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raised = maximum.unwrap_or(WANTED_OPEN_FILES).min(WANTED_OPEN_FILES);
    if current.is_some_and(|current| current < raised) {
        // With the old limit all still works, at a smaller size.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(raised), maximum });
    }
}
