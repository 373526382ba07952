//! A plugin's long-running process. It is kept going until this is dropped.

use std::{sync::Arc, time::Duration};

use drover_mcp::{Program, Standing, Supervisor};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::servers::{Launcher, Origin};

/// How many checks in a row may fail.
const CHANCES: u32 = 3;
/// Until the first check passes, they come this often.
const EAGER: Duration = Duration::from_millis(250);

pub(super) struct Running {
    pub name: String,
    pub supervisor: Arc<Supervisor<()>>,
    stop: CancellationToken,
    /// Each life holds it.
    living: Arc<Mutex<()>>,
    _task: AbortOnDropHandle<()>,
}

impl Running {
    pub fn start(name: String, declared: drover_config::Service, origin: Origin, launcher: Arc<Launcher>) -> Self {
        let supervisor = Arc::<Supervisor<()>>::default();
        let (stop, living) = (CancellationToken::new(), Arc::<Mutex<()>>::default());
        let (own, stopped, alive) = (supervisor.clone(), stop.clone(), living.clone());
        supervisor.standing.send_replace(Standing::Starting);
        let task = tokio::spawn(async move {
            // Variables are filled in for each life, so that a secret which was missing can still be set.
            let life = async || {
                let program =
                    launcher.program([&declared.command].into_iter().chain(&declared.args), &declared.env, &origin)?;
                let check = declared
                    .health
                    .clone()
                    .map(|script| Program { words: vec!["sh".into(), "-c".into(), script], ..program.clone() });
                let _alive = alive.lock().await;
                live(&own, &program, check.as_ref(), declared.interval, &stopped).await
            };
            own.run(async || life().await.unwrap_or_else(|why| why)).await;
        });
        Self { name, supervisor, stop, living, _task: AbortOnDropHandle::new(task) }
    }

    /// Returns once its whole tree has ended.
    pub async fn stop(self) {
        self.stop.cancel();
        drop(self.living.lock().await);
    }
}

/// Gives the reason why it ended.
async fn live(
    supervisor: &Supervisor<()>,
    program: &Program,
    check: Option<&Program>,
    interval: Duration,
    stop: &CancellationToken,
) -> Result<String, String> {
    let mut child = program.start()?;
    let (leash, output) =
        (child.stdin.take(), [supervisor.listen(child.stdout.take()), supervisor.listen(child.stderr.take())]);
    let why = tokio::select! {
        status = child.wait() => status.map_or_else(|error| error.to_string(), |status| format!("it has ended, with {status}")),
        why = watch(supervisor, check, interval) => why,
        () = stop.cancelled() => "it has been stopped".to_owned(),
    };
    // The next life may need its port.
    drop(leash);
    drop(child.wait().await);
    drop(timeout(EAGER, futures_util::future::join_all(output)).await);
    Ok(why)
}

/// Returns once the check has failed for too long.
async fn watch(supervisor: &Supervisor<()>, check: Option<&Program>, interval: Duration) -> String {
    let (mut passed, mut pause) = (Instant::now(), EAGER);
    while passed.elapsed() <= interval * CHANCES {
        sleep(pause).await;
        if timeout(interval, passes(check)).await == Ok(true) {
            (passed, pause) = (Instant::now(), interval);
            supervisor.standing.send_replace(Standing::Ready(()));
        }
    }
    format!("its health check has not passed for {:?}", interval * CHANCES)
}

async fn passes(check: Option<&Program>) -> bool {
    let Some(check) = check else { return true };
    let Ok(mut child) = check.start() else { return false };
    let _leash = child.stdin.take();
    child.wait_with_output().await.is_ok_and(|output| output.status.success())
}
