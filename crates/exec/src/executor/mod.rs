//! The executor process: its start, and when it exits.
//!
//! The same program also runs in other *roles*, such as a command's supervisor. The first argument of [`main`] names
//! the role.

mod activities;
mod agent_processes;
mod broker;
mod command;
mod confinement;
mod descriptors;
mod effects;
mod epochs;
mod fifo;
mod guarding;
mod guards;
mod inputs;
mod layout;
mod localhosts;
mod memory;
mod parent_death;
mod proxies;
mod remotes;
mod results;
mod serve;
mod spool;
mod stopped;
mod supervisor;
mod supervisors;
mod tree;
mod tunnels;
mod undo;

use std::{
    ffi::OsString,
    fs::{self, File},
    io,
    path::PathBuf,
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use rustix::process::setsid;
use tokio::{
    net::UnixListener,
    signal::unix::{SignalKind, signal},
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

pub use self::spool::{MAX_HEAD, MAX_TAIL};
use self::{
    effects::Effects, guards::Guards, proxies::Proxies, remotes::UserRemotes, results::SavedResults,
    supervisors::Supervisors, undo::Undo,
};
use crate::{
    executor_folder::ExecutorFolder,
    files::{digest_of, failed_to, take_back_unfinished_writes},
    invocation::OwnProgram,
    reach::attach,
    reaper,
    sandbox::{Sandboxes, ScratchFolders, holder},
};

/// How long a new executor waits for the server that started it.
const FIRST_CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// How often an executor with no server looks whether it should leave.
const IDLE_CHECK: Duration = Duration::from_millis(250);

/// All that the executor's connections share.
struct ExecutorState {
    incarnation: String,
    /// The commands, agent processes and writes that it has been asked for, with their results.
    effects: Effects,
    agent_processes: agent_processes::AgentProcesses,
    /// The stdin of each command that can be written to.
    inputs: inputs::Inputs,
    guards: Arc<Guards>,
    /// The checkpoints and the worktrees.
    undo: Arc<Undo>,
    /// The work on files that it is only told of, such as an external agent's calls.
    activities: activities::Activities,
    /// The results that earlier incarnations have saved to files.
    saved_results: SavedResults,
    supervisors: Supervisors,
    /// Starts this program again, in another role.
    own_program: OwnProgram,
    /// The sessions' namespaces, temp folders and private homes.
    sandboxes: Arc<Sandboxes>,
    /// Each session's way out of its private network.
    proxies: Proxies,
    /// The git remotes that sandboxed commands may fetch from.
    git_remotes: Arc<UserRemotes>,
    /// What the sandbox has stopped, until its session is told.
    sandbox_notices: stopped::SandboxNotices,
    /// Each session's latest epoch, so that requests from its earlier node are refused.
    epochs: epochs::Epochs,
    home: PathBuf,
    /// How long to keep commands and results with no server, as the latest server has set it.
    grace: Mutex<Duration>,
    shutdown: CancellationToken,
}

/// Runs `drover executor ARGUMENTS`. Call it outside any async runtime, with the process's last arguments.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let arguments: Vec<_> = arguments.into_iter().collect();
    let command_line: Vec<_> =
        std::env::args_os().take(std::env::args_os().len().saturating_sub(arguments.len())).collect();
    let ran = match arguments.as_slice() {
        // A command's supervisor.
        [role] if role == "keep" => supervisor::main(),
        [role, folder] if role == "serve" => start(ExecutorFolder(folder.into()), OwnProgram(command_line)),
        // Makes namespaces, and keeps them alive.
        [role] if role == "hold" => holder::main(),
        // Relays a connection to a port in a session's network namespace.
        [role, port, namespaces @ ..] if role == "connect" => {
            let namespaces: Vec<_> = namespaces.iter().map(PathBuf::from).collect();
            port.to_string_lossy()
                .parse()
                .map_err(io::Error::other)
                .and_then(|port| localhosts::relay(port, &namespaces))
        }
        // Opens a listening port in such a namespace.
        [role, namespaces @ ..] if role == "listen" => {
            localhosts::open_port(&namespaces.iter().map(PathBuf::from).collect::<Vec<_>>())
        }
        // The parent-death wrapper.
        [role, program, arguments @ ..] if role == "tether" => parent_death::main(program, arguments),
        // Prints this program's hash, by which a copy on another machine is checked.
        [role] if role == "digest" => {
            std::env::current_exe().and_then(|own| digest_of(&own)).map(|hash| println!("{hash}"))
        }
        // Joins stdio to this machine's executor, for a server elsewhere.
        [role, name] if role == "attach" => {
            block_on(attach::main(&name.to_string_lossy(), command_line.get(1..).unwrap_or_default()))
        }
        _ => Err(io::Error::other(
            "a server starts its own executors; to let a server connect to this machine, use --listen",
        )),
    };
    ran.map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

/// Serves as the executor of a folder.
fn start(executor_folder: ExecutorFolder, own_program: OwnProgram) -> io::Result<()> {
    detach();
    crate::allow_many_open_files();
    // If the lock is taken, another executor already serves this folder.
    let Some(_lock) = executor_folder.try_lock().map_err(failed_to("use", &executor_folder.0))? else { return Ok(()) };
    tree::become_subreaper()?;
    let output = executor_folder.0.join("output");
    // What an earlier incarnation left can never be asked for.
    let _ = fs::remove_file(executor_folder.socket());
    let _ = fs::remove_dir_all(&output);
    fs::create_dir(&output).map_err(failed_to("create", &output))?;
    let guards = Arc::new(Guards::new(executor_folder.0.join("guards"), executor_folder.home()?));
    let scratch = ScratchFolders { folder: executor_folder.home()?.join("scratch"), executor: executor_folder.name() };
    let sandboxes = Sandboxes::new(own_program.clone(), &executor_folder.0, scratch);
    let sandboxes = Arc::new(sandboxes.map_err(failed_to("use", &executor_folder.0))?);
    let write_records = executor_folder.0.join("writes");
    take_back_unfinished_writes(&write_records);
    let undo =
        Undo::new(executor_folder.home()?, executor_folder.name(), write_records, guards.clone(), sandboxes.clone());
    let state = Arc::new(ExecutorState {
        incarnation: format!("{:016x}", getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?),
        effects: Effects::new(output.clone()),
        agent_processes: Default::default(),
        inputs: Default::default(),
        epochs: Default::default(),
        undo: Arc::new(undo),
        activities: Default::default(),
        saved_results: SavedResults(executor_folder.0.join("results")),
        guards,
        supervisors: Supervisors::new(own_program.clone()),
        own_program,
        sandboxes,
        proxies: Proxies::default(),
        git_remotes: Arc::new(UserRemotes::new(executor_folder.home()?.join("remotes"))),
        sandbox_notices: Default::default(),
        home: executor_folder.home()?,
        grace: Mutex::default(),
        shutdown: CancellationToken::new(),
    });
    let served = block_on(run(&executor_folder, state));
    let _ = fs::remove_dir_all(&output);
    served
}

fn block_on(work: impl Future<Output = io::Result<()>>) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let ended = runtime.block_on(work);
    // A thread that is stuck on stdin or on a dead network disk must not keep the process.
    runtime.shutdown_background();
    ended
}

/// Cuts a process that is to outlive its parent loose from the parent's terminal, and from any pipe or lock that the
/// parent left open. Call it before starting any thread.
#[allow(unsafe_code)]
pub fn detach() {
    // This fails only for a group leader, which no process of ours starts.
    let _ = setsid();
    let entries = fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let open: Vec<i32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|&descriptor| descriptor > 2) {
        // SAFETY: Rust opens everything close-on-exec, so nothing in this process owns a descriptor without that flag.
        unsafe {
            if libc::fcntl(descriptor, libc::F_GETFD) == 0 {
                libc::close(descriptor);
            }
        }
    }
}

async fn run(executor_folder: &ExecutorFolder, state: Arc<ExecutorState>) -> io::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::spawn(reaper::reap(signal(SignalKind::child())?));
    // `recover` finishes the work of the guards that an earlier incarnation has left.
    let guards = state.guards.clone();
    tokio::task::spawn_blocking(move || guards.recover()).await?.map_err(failed_to("use", &executor_folder.0))?;
    let listener = executor_folder.with_address(async |address| UnixListener::bind(address)).await;
    let listener = listener.map_err(failed_to("listen on", &executor_folder.socket()))?;
    // This closes the original stderr. The server reads that to its end, to learn that we are ready or why we failed.
    rustix::stdio::dup2_stderr(File::create(executor_folder.0.join("log")).or_else(|_| File::create("/dev/null"))?)?;

    let mut connections = JoinSet::new();
    let mut new_connection = timeout(FIRST_CONNECT_TIMEOUT, listener.accept()).await.ok().and_then(Result::ok);
    let mut last_seen = Instant::now();
    loop {
        if let Some((stream, _)) = new_connection.take() {
            connections.spawn(serve::connection(state.clone(), stream));
        }
        let unwanted = || state.effects.is_empty() || last_seen.elapsed() >= *state.grace.lock();
        // With its socket gone, as when the home is deleted, no server could ever find it.
        if connections.is_empty() && (unwanted() || !executor_folder.socket().exists()) {
            break;
        }
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok(accepted) => new_connection = Some(accepted),
                Err(_) => sleep(IDLE_CHECK).await,
            },
            Some(_) = connections.join_next() => last_seen = Instant::now(),
            () = sleep(IDLE_CHECK), if connections.is_empty() => {}
            () = state.shutdown.cancelled() => break,
            _ = terminate.recv() => break,
        }
    }
    // Results are written before the socket goes, so that the next executor finds them. What cannot be written is
    // reported as unknown.
    for finished in state.effects.finished() {
        let _ = state.saved_results.save(&state.incarnation, finished);
    }
    drop(listener);
    let _ = fs::remove_file(executor_folder.socket());
    state.effects.close().await;
    Ok(())
}
