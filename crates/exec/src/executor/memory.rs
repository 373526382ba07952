//! Holding a session's commands to a limit of memory. It needs no cgroup, which few machines give to an ordinary user.
//!
//! A command's processes are all those below its supervisor. A [`ProcessTreeHandle`] names a running command, and
//! cancelling its `end_request` ends that.

use std::{fs, sync::Arc, time::Duration};

use rustix::process::Pid;
use tokio::{task::spawn_blocking, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{ExecutorState, effects::ProcessTreeHandle, tree::ProcessTable};

const PAUSE: Duration = Duration::from_millis(250);
/// The lines of a process's status that count memory which the kernel cannot simply drop.
const COUNTED: [&str; 2] = ["RssAnon:", "RssShmem:"];

/// Watches a command until the handle is dropped. It is ended if its session uses over `max_bytes` and it is the
/// session's largest.
pub fn watch(state: Arc<ExecutorState>, process: &ProcessTreeHandle, max_bytes: u64) -> AbortOnDropHandle<()> {
    let ProcessTreeHandle { running, end_request, .. } = process.clone();
    AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            sleep(PAUSE).await;
            let supervisors = state.effects.supervisors(&running.session);
            let usage = spawn_blocking(move || usage_by_command(supervisors)).await.unwrap_or_default();
            let total: u64 = usage.iter().map(|(bytes, _)| bytes).sum();
            if total > max_bytes && usage.iter().max().is_some_and(|(_, id)| *id == running.id) {
                let note = format!(
                    "The sandbox ended a command because the session's commands used {} MiB and sandbox.memory_mib is \
                     {}",
                    total >> 20,
                    max_bytes >> 20
                );
                state.sandbox_notices.add(&running.session, note);
                return end_request.cancel();
            }
        }
    }))
}

/// How many bytes each command uses, with its id.
fn usage_by_command(supervisors: Vec<(String, Pid)>) -> Vec<(u64, String)> {
    let mut table = ProcessTable::read();
    // `|_| false` says that no process is left out.
    let mut usage_below = |supervisor| table.descendants(supervisor, |_| false).into_iter().map(usage_of).sum();
    supervisors.into_iter().map(|(id, supervisor)| (usage_below(supervisor), id)).collect()
}

fn usage_of(process: Pid) -> u64 {
    let status = fs::read(format!("/proc/{}/status", process.as_raw_pid())).unwrap_or_default();
    let kibibytes = |line: &str| {
        let count = COUNTED.iter().find_map(|name| line.strip_prefix(name))?;
        count.trim_end_matches("kB").trim().parse::<u64>().ok()
    };
    String::from_utf8_lossy(&status).lines().filter_map(kibibytes).sum::<u64>() << 10
}
