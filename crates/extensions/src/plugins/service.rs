//! A plugin's service: a long-running process that is restarted until its [`RunningService`] is dropped.
//!
//! The [`Supervisor`] here is the `mcp` crate's restart loop, which also keeps the process's state and its log. An
//! [`Origin`] has the folder that the program starts in, and the variables that name its plugin's folders. A
//! [`Program`] runs under the parent-death wrapper, so it lives only while its stdin is held open.

use std::{sync::Arc, time::Duration};

use drover_mcp::{ProcessState, Program, Supervisor};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::launcher::{Launcher, Origin};

/// How many checks in a row may fail.
const MAX_FAILED_CHECKS: u32 = 3;
/// The time between health checks, until the first one passes.
const STARTUP_INTERVAL: Duration = Duration::from_millis(250);

/// A plugin's service, which is restarted whenever it ends or fails its health checks.
pub(super) struct RunningService {
    pub name: String,
    pub supervisor: Arc<Supervisor<()>>,
    stop: CancellationToken,
    /// Held for as long as a process of the service runs.
    process_lock: Arc<Mutex<()>>,
    _task: AbortOnDropHandle<()>,
}

impl RunningService {
    pub fn start(name: String, declared: drover_config::Service, origin: Origin, launcher: Arc<Launcher>) -> Self {
        let supervisor = Arc::<Supervisor<()>>::default();
        let stop = CancellationToken::new();
        let process_lock = Arc::<Mutex<()>>::default();
        let task_supervisor = supervisor.clone();
        let stopped = stop.clone();
        let task_lock = process_lock.clone();
        supervisor.process_state.send_replace(ProcessState::Starting);
        let task = tokio::spawn(async move {
            // Variables are filled in for each start, so that a secret which was missing can still be set.
            let attempt = async || {
                let program =
                    launcher.program([&declared.command].into_iter().chain(&declared.args), &declared.env, &origin)?;
                let check = declared
                    .health
                    .clone()
                    .map(|script| Program { words: vec!["sh".into(), "-c".into(), script], ..program.clone() });
                let _running = task_lock.lock().await;
                run_once(&task_supervisor, &program, check.as_ref(), declared.interval, &stopped).await
            };
            task_supervisor.run(async || attempt().await.unwrap_or_else(|why| why)).await;
        });
        Self { name, supervisor, stop, process_lock, _task: AbortOnDropHandle::new(task) }
    }

    /// Stops the service, and returns once its whole process tree has ended.
    pub async fn stop(self) {
        self.stop.cancel();
        drop(self.process_lock.lock().await);
    }
}

/// Runs the program until it ends, fails its health checks or is stopped. Returns which it was, in words.
async fn run_once(
    supervisor: &Supervisor<()>,
    program: &Program,
    check: Option<&Program>,
    interval: Duration,
    stop: &CancellationToken,
) -> Result<String, String> {
    let mut child = program.start()?;
    let stdin = child.stdin.take();
    // Two tasks, which copy the output to the service's log until it closes.
    let output = [supervisor.listen(child.stdout.take()), supervisor.listen(child.stderr.take())];
    let why = tokio::select! {
        status = child.wait() => status.map_or_else(|error| error.to_string(), |status| format!("it exited with {status}")),
        why = watch_health(supervisor, check, interval) => why,
        () = stop.cancelled() => "it was stopped".to_owned(),
    };
    // Closing stdin ends the process tree. Wait for that, since the next start may need its port.
    drop(stdin);
    drop(child.wait().await);
    drop(timeout(STARTUP_INTERVAL, futures_util::future::join_all(output)).await);
    Ok(why)
}

/// Returns once the check has failed for too long.
async fn watch_health(supervisor: &Supervisor<()>, check: Option<&Program>, interval: Duration) -> String {
    let mut passed = Instant::now();
    let mut pause = STARTUP_INTERVAL;
    while passed.elapsed() <= interval * MAX_FAILED_CHECKS {
        sleep(pause).await;
        if timeout(interval, passes(check)).await == Ok(true) {
            passed = Instant::now();
            pause = interval;
            supervisor.process_state.send_replace(ProcessState::Ready(()));
        }
    }
    format!("its health check has not passed for {:?}", interval * MAX_FAILED_CHECKS)
}

async fn passes(check: Option<&Program>) -> bool {
    let Some(check) = check else { return true };
    let Ok(mut child) = check.start() else { return false };
    let _stdin = child.stdin.take();
    child.wait_with_output().await.is_ok_and(|output| output.status.success())
}
