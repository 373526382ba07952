//! The real binary, started as a user would start it, with a home, a workspace and a model of its own.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use serde_json::Value;
use tempfile::TempDir;

use crate::{Model, Output, Postgres, Process, WAIT_TIMEOUT, http_client, until};

/// The key of the scripted model, which Drover finds in `MODEL_KEY`.
pub const PROVIDER_KEY: &str = "sk-provider-only-5150-2112";
/// The scripted model is a provider under each of these names, speaking that dialect.
pub const DIALECTS: [&str; 4] = ["chat", "responses", "anthropic", "gemini"];
/// A line of each provider's settings. The window is so large that no test meets a compaction unless it sets its own.
const WINDOW: &str = "context_window = 1000000";

/// One installation. Dropping it ends its server and executors, and deletes its files unless the test has failed.
pub struct Drover {
    pub model: Model,
    /// Drover's home, which is `.drover` in a scratch `HOME`.
    pub home: PathBuf,
    /// An empty folder to work in.
    pub work: PathBuf,
    /// The whole environment of every process started from now on.
    pub env: BTreeMap<String, String>,
    /// A command line to put before the binary's.
    pub launcher: Vec<String>,
    /// The environment of the sessions that are made from now on, if not the local one.
    pub environment: Option<String>,
    pub(crate) http: reqwest::Client,
    binary: PathBuf,
    server: Option<Process>,
    /// With `DROVER_TEST_STORE=postgres`, it takes the place of SQLite in any test.
    database: Option<Postgres>,
    root: TempDir,
}

impl Drover {
    /// Sets up an installation whose model is `chat/m`. No server runs yet.
    pub async fn new(binary: impl Into<PathBuf>) -> Self {
        let root = tempfile::Builder::new().prefix("drover").tempdir().expect("a scratch folder");
        let real_root = root.path().canonicalize().expect("the scratch folder's path");
        let (user, work) = (real_root.join("home"), real_root.join("work"));
        let home = user.join(".drover");
        for folder in [&home, &work] {
            DirBuilder::new().recursive(true).mode(0o700).create(folder).expect("a folder in the scratch folder");
        }
        let env = [
            ("PATH", "/usr/bin:/bin"),
            ("HOME", &user.to_string_lossy()),
            ("MODEL_KEY", PROVIDER_KEY),
            // The local model servers that a first run tries: none.
            ("DROVER_LOCAL_MODELS", ""),
        ];
        let env = env.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        let http = http_client();
        let database = if std::env::var("DROVER_TEST_STORE").is_ok_and(|store| store == "postgres") {
            Some(Postgres::start().await)
        } else {
            None
        };
        let drover = Self {
            model: Model::start().await,
            home,
            work,
            env,
            launcher: Vec::new(),
            environment: None,
            http,
            binary: binary.into(),
            server: None,
            database,
            root,
        };
        drover.configure("", "");
        drover
    }

    /// Rewrites the settings, with `top` among the top-level keys and `rest` after the keys of `[providers.chat]`.
    pub fn configure(&self, top: &str, rest: &str) {
        let model = if top.lines().any(|line| line.starts_with("model =")) { "" } else { "model = \"chat/m\"" };
        let window = if rest.starts_with("context_window") { "" } else { WINDOW };
        let url = self.model.base_url();
        let provider = format!("api = \"chat\"\nbase_url = \"{url}\"\napi_key_env = \"MODEL_KEY\"\n{window}");
        let others = [("responses", url.as_str()), ("anthropic", self.model.url()), ("gemini", self.model.url())];
        let others = others.map(|(api, url)| {
            format!("[providers.{api}]\napi = \"{api}\"\nbase_url = \"{url}\"\napi_key_env = \"MODEL_KEY\"\n{WINDOW}\n")
        });
        let store =
            self.database.as_ref().map(|database| format!("[store]\nurl = {:?}\n", database.url())).unwrap_or_default();
        self.write_settings(format!(
            "{model}\n{top}\n{}[providers.chat]\n{provider}\n{rest}\n{store}",
            others.concat()
        ));
    }

    /// Replaces `config.toml` at once, so that a running server never reads half of it.
    pub fn write_settings(&self, content: impl AsRef<[u8]>) {
        let draft = self.root.path().join("config.toml");
        fs::write(&draft, content)
            .and_then(|()| fs::rename(draft, self.home.join("config.toml")))
            .expect("new settings");
    }

    /// The text of a file in the workspace; empty if there is none.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.work.join(name)).unwrap_or_default()
    }

    /// Writes a file in the workspace, making its folders.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.work.join(name);
        path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, content)).expect("a new file");
    }

    /// `drover ARGUMENTS` in the workspace, for [`Process::piped`] or [`Process::in_terminal`].
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut words = self.launcher.iter().map(Path::new).chain([&*self.binary]);
        let mut command = Command::new(words.next().expect("a program"));
        command.args(words).args(arguments).env_clear().envs(&self.env).current_dir(&self.work);
        command
    }

    /// Runs `drover ARGUMENTS` to its end, with nothing on stdin.
    pub async fn cli(&self, arguments: &[&str]) -> Output {
        self.cli_with_input(arguments, "").await
    }

    pub async fn cli_with_input(&self, arguments: &[&str], input: impl AsRef<[u8]>) -> Output {
        let mut process = Process::piped(self.command(arguments));
        process.send(input);
        process.close_input();
        process.finish().await
    }

    /// Starts `drover serve` on a free port, and waits until it answers.
    pub async fn start(&mut self) {
        let mut command = self.command(&["serve", "--listen", "127.0.0.1:0"]);
        command.current_dir(self.root.path());
        let mut server = Process::piped(command);
        until("the server to listen", || {
            assert!(server.is_running(), "the server ended");
            self.server_file()["pid"] == server.id()
        })
        .await;
        self.server = Some(server);
        assert_eq!(self.send(self.request("GET", "/healthz")).await.status, 200);
    }

    /// Kills the server with SIGKILL, whoever started it, and waits until it is gone.
    pub async fn crash(&mut self) {
        let id = self.server_id().expect("a server to crash");
        signal(id, Signal::KILL);
        self.server = None;
        until("the server to be gone", || self.server_id() != Some(id)).await;
    }

    /// Crashes the server and starts another.
    pub async fn restart(&mut self) {
        self.crash().await;
        self.start().await;
    }

    /// Sends SIGTERM to the server that [`Drover::start`] started, and waits for it to end.
    pub async fn terminate(&mut self) -> Output {
        let mut server = self.server.take().expect("a server to terminate");
        server.signal(Signal::TERM);
        server.finish().await
    }

    /// The process id of the server that holds this home, if one does.
    pub fn server_id(&self) -> Option<u32> {
        let id = self.server_file()["pid"].as_u64()?.try_into().ok()?;
        is_locked(&self.home.join("server.lock")).then_some(id)
    }

    /// Where the latest server listens or listened.
    pub fn url(&self) -> String {
        self.server_file()["url"].as_str().expect("a server has started").into()
    }

    pub fn token(&self) -> String {
        fs::read_to_string(self.home.join("token")).expect("a server has started").trim().into()
    }

    /// The process ids of this home's live executors.
    pub fn executor_ids(&self) -> Vec<u32> {
        let inside = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let versions = inside(self.home.join("executors")).flat_map(inside);
        let locks = versions.map(|folder| folder.join("lock")).filter(|lock| is_locked(lock));
        locks.filter_map(|lock| fs::read_to_string(lock).ok()?.trim().parse().ok()).collect()
    }

    /// Whether any file of the home holds these bytes, the store and its journal included. The copies of a workspace's own files do not count.
    pub fn stores(&self, text: &str) -> bool {
        fn holds(path: &Path, text: &[u8]) -> bool {
            match fs::read_dir(path) {
                Ok(_) if path.ends_with("objects") => false,
                Ok(entries) => entries.flatten().any(|entry| holds(&entry.path(), text)),
                // Reading a named pipe would never end, and a link may lead to a large program.
                Err(_) if !fs::symlink_metadata(path).is_ok_and(|found| found.is_file()) => false,
                Err(_) => fs::read(path).is_ok_and(|bytes| bytes.windows(text.len()).any(|window| window == text)),
            }
        }
        holds(&self.home, text.as_bytes())
    }

    /// Waits until a command has written a process id to this file of the workspace.
    pub async fn pid_in(&self, name: &str) -> u32 {
        crate::eventually("a process id", async || self.read(name).strip_suffix('\n')?.parse().ok()).await
    }

    fn server_file(&self) -> Value {
        serde_json::from_slice(&fs::read(self.home.join("server.json")).unwrap_or_default()).unwrap_or_default()
    }
}

impl Drop for Drover {
    fn drop(&mut self) {
        if self.server.take().is_none() && thread::panicking() {
            eprintln!("--- server.log\n{}", fs::read_to_string(self.home.join("server.log")).unwrap_or_default());
        }
        if thread::panicking() {
            self.root.disable_cleanup(true);
            eprintln!("--- its files are kept in {}", self.root.path().display());
        }
        self.server_id().into_iter().for_each(|id| signal(id, Signal::KILL));
        // Not SIGKILL: an executor has its commands to end first.
        for id in self.executor_ids() {
            [Signal::TERM, Signal::CONT].into_iter().for_each(|next| signal(id, next));
        }
        let deadline = Instant::now() + WAIT_TIMEOUT;
        while (self.server_id().is_some() || !self.executor_ids().is_empty()) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(5));
        }
    }
}

/// An id in a file is believed only while its process holds the lock, so a reused id is never signalled.
fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// Whether a process still runs. One that has ended and waits to be collected does not.
pub fn is_alive(id: u32) -> bool {
    fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// Only for a process that the test has caused.
pub fn signal(id: u32, signal: Signal) {
    if let Some(process) = id.try_into().ok().and_then(Pid::from_raw) {
        rustix::process::kill_process(process, signal).ok();
    }
}
