//! One command, from its start until its last process is gone.
//!
//! The command runs below a supervisor. If processes outlive its shell, it counts as finished, and goes on as a
//! *daemon*. To *dismiss* the supervisor is to have it end all those processes and exit.
//!
//! [`Guarding`] runs the command's guard and logs its changes for undo. A command `is_trusted` if a person has let it
//! run with no sandbox. An external agent's process also has a [`Launch`], with what it needs besides its command, and
//! may have a [`Broker`], which runs the agent's commands. An agent that has no sandbox is `guarded_as` if it had that
//! one. A [`ResultSlot`] receives the output and the outcome, and a [`ProcessTreeHandle`] lets others list the command
//! or end it.

use std::{
    collections::BTreeMap,
    io,
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use rustix::process::Pid;
use tokio::{io::AsyncReadExt, net::unix::pipe, task::spawn_blocking, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{
    ExecutorState,
    broker::{self, Broker},
    confinement::{SandboxResources, confine},
    effects::{ProcessTreeHandle, ResultSlot},
    guarding::Guarding,
    memory,
    supervisor::{StdioEnds, SupervisedCommand, SupervisorReport},
    supervisors::Supervisor,
    tree::KILL_TIMEOUT,
};
use crate::{
    prelude::{self, PRELUDE},
    variables::inheritable_variables,
    wire::{Access, Command, Launch, Outcome, RunningCommand, Stdin},
};

/// How long processes that outlive the shell may still add to its output, as `cmd > >(tee log)` needs.
const LINGER: Duration = Duration::from_millis(200);
const READ_SIZE: usize = 64 << 10;

/// Who has asked for a command.
pub enum Origin {
    Server,
    /// The server, which launches an external agent's process.
    Launch(Box<Launch>),
    /// An external agent, through its broker. Codex also gives the command's variables.
    Broker {
        variables: Option<BTreeMap<String, String>>,
    },
}

/// Starts a command in a new task, which puts its output and its outcome in `result_slot`.
pub fn start(state: Arc<ExecutorState>, id: String, result_slot: ResultSlot, mut command: Command, origin: Origin) {
    // While a service runs, a person may change the guarded files, and a guard cannot tell who made a change. So those
    // files are mounted read-only for the service.
    // A command whose input stays open, as a pipe or a terminal, is taken for a service.
    if !matches!(command.input, Stdin::Text(_))
        && let Some(sandbox) = &mut command.sandbox
    {
        sandbox.path_access.extend(sandbox.guarded.iter().map(|path| (path.clone(), Access::Read)));
    }
    let started_ms = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
    let session = command.session.clone();
    let script = command.script.clone();
    let running = RunningCommand { id: id.clone(), session, command: script, pid: 0, started_ms, daemon: false };
    let process = ProcessTreeHandle {
        running,
        supervisor: None,
        end_request: CancellationToken::new(),
        exited: CancellationToken::new(),
    };
    state.effects.track(process.clone());
    let (launch, agents_variables) = match origin {
        Origin::Server => (None, None),
        Origin::Launch(launch) => (Some(*launch), None),
        Origin::Broker { variables } => (None, variables),
    };
    let agent_process = launch.map(|launch| {
        let agent_home = state.sandboxes.scratch.agent_home(&command.session);
        let broker = launch.broker.clone().map(|setup| Broker::new(&id, &agent_home, setup, start_for_broker));
        (launch, state.agent_processes.add(&id, &command.session, result_slot.clone(), broker))
    });
    // Opened before the task starts, since the command may be written to as soon as this function returns.
    let ordinary_stdio = state.inputs.open(&id, &command.input);
    tokio::spawn(async move {
        let mut guarding = Guarding::new(&state, &id);
        // Gives the supervisor, the output's pipe, the tasks that serve an agent, and what the sandbox must keep.
        let begin = async {
            let (mut supervised, sandbox_resources) =
                build_supervised_command(&state, &command, agents_variables).await?;
            let (ends, pipe, tasks) = match &agent_process {
                Some((launch, (agent_process, others))) => {
                    // `others` are the session's earlier agent processes, which must end before this one starts.
                    state.effects.kill(|running| others.contains(&running.id)).await;
                    for other in others.iter() {
                        state.effects.release(other);
                    }
                    let (socket, pipe, tasks) = agent_process.prepare(&state, launch, &mut supervised).await?;
                    (StdioEnds { input: Some(socket.try_clone()?), output: socket }, pipe, tasks)
                }
                None => ordinary_stdio.map(|(ends, pipe)| (ends, pipe, Default::default()))?,
            };
            guarding.begin(&command, agent_process.as_ref().map(|(launch, _)| launch), &supervised).await?;
            io::Result::Ok((state.supervisors.start(&supervised, ends).await?, pipe, tasks, sandbox_resources))
        };
        match begin.await {
            Ok((supervisor, pipe, _tasks, sandbox_resources)) => {
                let guarded_as = agent_process.as_ref().and_then(|(launch, _)| launch.guarded_as.as_deref());
                let max_memory = command.sandbox.as_ref().or(guarded_as).and_then(|sandbox| sandbox.max_memory_bytes);
                let _memory_watch = max_memory.map(|max_bytes| memory::watch(state.clone(), &process, max_bytes));
                let output =
                    Output { pipe: Some(pipe), result_slot: Some(result_slot), buffer: Vec::with_capacity(READ_SIZE) };
                follow(&state, process, supervisor, output, command.timeout, &mut guarding, sandbox_resources).await;
            }
            Err(error) => {
                guarding.end().await;
                result_slot.finish(Outcome::Failed { reason: format!("cannot start the command: {error}") });
            }
        }
        if let Some((_, (agent_process, _))) = &agent_process
            && let Some(broker) = &agent_process.broker
        {
            broker.end_commands(&state).await;
        }
        state.agent_processes.remove(&id);
        // Records that the agent's work has ended, if this command was an agent's process.
        super::activities::set(&state, id.clone(), None).await;
        state.inputs.close(&id);
        state.effects.untrack(&id);
    });
}

fn start_for_broker(
    state: Arc<ExecutorState>,
    id: String,
    result_slot: ResultSlot,
    command: Command,
    variables: Option<BTreeMap<String, String>>,
) {
    start(state, id, result_slot, command, Origin::Broker { variables });
}

/// What a supervisor needs to run the command, with its variables and its sandbox worked out.
async fn build_supervised_command(
    state: &Arc<ExecutorState>,
    command: &Command,
    agents_variables: Option<BTreeMap<String, String>>,
) -> io::Result<(SupervisedCommand, Option<SandboxResources>)> {
    let own = if command.inherits_env { inheritable_variables() } else { BTreeMap::new() };
    let mut supervised = SupervisedCommand {
        script: command.script.clone(),
        cwd: command.cwd.clone(),
        env: own.into_iter().chain(command.env.clone()).collect(),
        input: command.input.clone(),
        is_agent: false,
        sandbox: None,
    };
    prelude::add_to_script(&mut supervised.script, &mut supervised.env, command.sandbox.is_some());
    let Some(sandbox) = command.sandbox.clone() else {
        // So that it finds what the session's sandboxed commands have left there.
        if command.is_trusted
            && let Some(temp) = state.sandboxes.scratch.temp_for_unsandboxed(&command.session)
        {
            supervised.env.insert("TMPDIR".to_owned(), temp.to_string_lossy().into_owned());
        }
        return Ok((supervised, None));
    };
    let state = state.clone();
    let session = command.session.clone();
    let put_in_sandbox = move || {
        let Some(mut agents_variables) = agents_variables else {
            return confine(&state, &session, &sandbox, &mut supervised)
                .map(|sandbox_resources| (supervised, Some(sandbox_resources)));
        };
        // The proxy must learn of no registry from the agent, so its variables come in afterwards.
        let before = supervised.env.clone();
        agents_variables.extend(before.get(PRELUDE).map(|script| (PRELUDE.to_owned(), script.clone())));
        let sandbox_resources = confine(&state, &session, &sandbox, &mut supervised)?;
        supervised.env = broker::merge_variables(agents_variables, &sandbox.withheld, &before, supervised.env);
        Ok((supervised, Some(sandbox_resources)))
    };
    spawn_blocking(put_in_sandbox).await?
}

/// Collects the command's output and its supervisor's reports, until its last process is gone.
async fn follow(
    state: &ExecutorState,
    mut process: ProcessTreeHandle,
    mut supervisor: Supervisor,
    mut output: Output,
    timeout: Duration,
    guarding: &mut Guarding,
    sandbox_resources: Option<SandboxResources>,
) {
    let periodic_checks = guarding.check_periodically(process.end_request.clone());
    let end = process.end_request.clone();
    // It first runs for `timeout`, after the shell's exit for `LINGER`, and after a dismissal for `KILL_TIMEOUT`.
    let mut timer = Box::pin(sleep(timeout));
    let mut outcome = None;
    let mut dismissed = false;
    // A supervisor is *free* once the command's last process is gone. It can then take another command.
    let is_supervisor_free = loop {
        // Only a branch that has to end the command gives a value: the outcome, unless there is one already.
        let reason = tokio::select! {
            () = output.pump() => continue,
            report = supervisor.next_report() => match report {
                Some(SupervisorReport::Started { pid }) => {
                    process.running.pid = pid;
                    process.supervisor = Some(supervisor.pid);
                    state.effects.track(process.clone());
                    continue;
                }
                Some(SupervisorReport::Finished { outcome: own, left_no_process }) => {
                    outcome.get_or_insert(own);
                    if left_no_process {
                        break true;
                    } else if !dismissed {
                        timer.set(sleep(LINGER));
                    }
                    continue;
                }
                Some(SupervisorReport::Free) => break true,
                None => break false,
            },
            () = end.cancelled(), if !dismissed => Outcome::Cancelled,
            () = &mut timer, if dismissed || !process.running.daemon => match &mut outcome {
                _ if dismissed => break false,
                None => Outcome::TimedOut { after: timeout },
                // An agent leaves no daemon: the processes that it has started are ended with it.
                Some(outcome) if state.agent_processes.get(&process.running.id).is_some() => outcome.clone(),
                Some(outcome) => {
                    if let Outcome::Exited { daemon, .. } = outcome {
                        *daemon = true;
                    }
                    process.running.daemon = true;
                    state.effects.track(process.clone());
                    guarding.detach().await;
                    output.finish(outcome.clone());
                    continue;
                }
            },
        };
        outcome.get_or_insert(reason);
        dismissed = true;
        supervisor.dismiss().await;
        timer.set(sleep(KILL_TIMEOUT));
    };
    if !is_supervisor_free {
        state.supervisors.end_failed(supervisor, Pid::from_raw(process.running.pid.cast_signed())).await;
    } else if !dismissed {
        state.supervisors.keep_as_spare(supervisor);
    }
    drop(periodic_checks);
    guarding.end().await;
    if let Some(sandbox_resources) = sandbox_resources {
        // It fails only if the executor is leaving.
        for notice in spawn_blocking(move || sandbox_resources.release()).await.unwrap_or_default() {
            state.sandbox_notices.add(&process.running.session, notice);
        }
    }
    output.finish(outcome.unwrap_or(Outcome::Lost));
}

/// Moves a command's output from its pipe to its result.
struct Output {
    pipe: Option<pipe::Receiver>,
    /// `None` once the command has finished. A daemon's output is still read, so that it neither blocks nor gets
    /// SIGPIPE.
    result_slot: Option<ResultSlot>,
    buffer: Vec<u8>,
}

impl Output {
    /// Moves one piece. Once the pipe has closed, it waits for ever.
    async fn pump(&mut self) {
        let Some(pipe) = &mut self.pipe else { return std::future::pending().await };
        self.buffer.clear();
        match (pipe.read_buf(&mut self.buffer).await, &self.result_slot) {
            (Ok(0) | Err(_), _) => self.pipe = None,
            (Ok(_), Some(result_slot)) => result_slot.append(&self.buffer),
            (Ok(_), None) => {}
        }
    }

    /// Takes what is in the pipe now and no more, since a daemon may never stop writing.
    fn finish(&mut self, outcome: Outcome) {
        let Some(result_slot) = self.result_slot.take() else { return };
        if let Some(pipe) = &self.pipe {
            // A terminal does not count all that it holds, and gives it in pieces.
            let mut rest = vec![0; READ_SIZE.max(rustix::io::ioctl_fionread(pipe).unwrap_or(0) as usize)];
            let mut taken = 0;
            while let Ok(count @ 1..) = rustix::io::read(pipe, &mut rest[taken..]) {
                taken += count;
            }
            if taken > 0 {
                result_slot.append(&rest[..taken]);
            }
        }
        result_slot.finish(outcome);
    }
}
