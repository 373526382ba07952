//! Keeps an MCP server or a plugin's service running: restarts it with backoff, and keeps its state and its latest
//! output.

use std::{
    collections::{BTreeMap, VecDeque},
    ffi::OsString,
    path::PathBuf,
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use drover_protocol::{Health, LogLine, Timestamp};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader},
    process::{Child, Command},
    sync::{Notify, watch},
    time::{Instant, timeout},
};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// The pauses between attempts, which double up to the longest.
const BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_delay(LONGEST_PAUSE).without_max_times();
const MAX_LOG_LINES: usize = 500;
const MAX_LINE_BYTES: u64 = 2000;

/// A long-running program, and how to start it.
#[derive(Clone, Debug, PartialEq)]
pub struct Program {
    /// The command line of the parent-death wrapper. It runs the program, and ends its whole process tree once its
    /// input closes.
    pub parent_death_wrapper: Vec<OsString>,
    /// The program and its arguments.
    pub words: Vec<String>,
    pub variables: BTreeMap<String, String>,
    pub cwd: PathBuf,
}

impl Program {
    /// Starts it. The program ends when the child's stdin is dropped, or when this process dies.
    pub fn start(&self) -> Result<Child, String> {
        let mut words = self.parent_death_wrapper.iter().cloned().chain(self.words.iter().map(OsString::from));
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).env_clear().envs(&self.variables).current_dir(&self.cwd).process_group(0);
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        child.map_err(|error| format!("cannot start it in {}: {error}", self.cwd.display()))
    }
}

/// The state of something that is supervised.
#[derive(Clone, Debug, Default)]
pub enum ProcessState<T> {
    #[default]
    Idle,
    Starting,
    Ready(T),
    Failed(String),
}

/// Restarts something whenever it ends, and keeps its state and its log.
pub struct Supervisor<T> {
    pub process_state: watch::Sender<ProcessState<T>>,
    log: Arc<Mutex<VecDeque<LogLine>>>,
    retry_signal: Notify,
}

impl<T> Default for Supervisor<T> {
    fn default() -> Self {
        Self { process_state: watch::Sender::new(ProcessState::Idle), log: Arc::default(), retry_signal: Notify::new() }
    }
}

impl<T> Supervisor<T> {
    /// Runs `attempt` again and again, with a backoff between. Each gives the reason why it ended. This never returns.
    pub async fn run<F: Future<Output = String>>(&self, attempt: impl Fn() -> F) {
        let mut pauses = BACKOFF.build();
        loop {
            let began = Instant::now();
            let why = attempt().await;
            add_line(&self.log, format!("failed: {why}"));
            self.process_state.send_replace(ProcessState::Failed(why));
            if began.elapsed() > LONGEST_PAUSE {
                pauses = BACKOFF.build();
            }
            let pause = pauses.next().unwrap_or(LONGEST_PAUSE);
            let _ = timeout(pause, self.retry_signal.notified()).await;
        }
    }

    /// Ends the pause before the next attempt, so that it starts now.
    pub fn retry_now(&self) {
        self.retry_signal.notify_waiters();
    }

    pub fn health(&self) -> (Health, Option<String>) {
        match &*self.process_state.borrow() {
            ProcessState::Idle => (Health::Idle, None),
            ProcessState::Starting => (Health::Starting, None),
            ProcessState::Ready(_) => (Health::Ready, None),
            ProcessState::Failed(why) => (Health::Failed, Some(why.clone())),
        }
    }

    pub fn log(&self) -> Vec<LogLine> {
        self.log.lock().iter().cloned().collect()
    }

    /// Logs a program's output until it closes, and then gives its last line.
    pub fn listen(&self, output: Option<impl AsyncRead + Send + Unpin + 'static>) -> tokio::task::JoinHandle<String> {
        let log = self.log.clone();
        tokio::spawn(async move {
            let mut output = output.map(BufReader::new);
            let mut last = String::new();
            let mut bytes = Vec::new();
            while let Some(output) = &mut output
                && output.take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes).await.is_ok_and(|count| count > 0)
            {
                let line = String::from_utf8_lossy(&std::mem::take(&mut bytes)).trim_end().to_owned();
                if !line.is_empty() {
                    last.clone_from(&line);
                    add_line(&log, line);
                }
            }
            last
        })
    }
}

fn add_line(log: &Mutex<VecDeque<LogLine>>, text: String) {
    let mut log = log.lock();
    if log.len() == MAX_LOG_LINES {
        log.pop_front();
    }
    log.push_back(LogLine { at: Timestamp::now(), text });
}
