//! Serving one client's connection: reading its requests, and answering each.
//!
//! An `effect` in a request is the id of one command, agent process or file write, which is done at most once.
//!
//! Its output and outcome go to a [`ResultSlot`], and are *held* until the client *releases* them. [`ExecutorState`] is
//! all that the connections share. Its `undo` has the checkpoints and worktrees, `saved_results` come from earlier
//! incarnations, `sandboxes` has the temp folders, and `activities` is the work on files that it is only told of.
//!
//! An external agent's *broker* runs its commands, each in the sandbox that a *permit* names. `grace` is how long
//! results are kept while no server is connected. To *gather* is to find and read many small files, and a `layout` is
//! the result of a probe.

use std::{io, sync::Arc, time::Duration};

use serde::Serialize;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader},
    sync::Mutex,
    task::{JoinSet, spawn_blocking},
    time::timeout,
};

use super::{
    ExecutorState, activities,
    command::{self, Origin},
    effects::ResultSlot,
    layout::layout,
    localhosts, stopped,
    tunnels::Tunnels,
};
use crate::{
    files, git,
    variables::inheritable_variables,
    wire::{Frame, Notes, Outcome, Reply, Request, VERSION},
    worktrees::transfers,
};

const MAX_OPEN_REQUESTS: usize = 8192;
/// The timeout for a file operation: a disk may never answer, and a pipe may pose as a `.gitignore`.
const MAX_FILE_TIME: Duration = Duration::from_secs(30);

/// Serves until the stream ends. Open requests are dropped then; the effects that they started go on.
pub async fn connection(state: Arc<ExecutorState>, stream: impl AsyncRead + AsyncWrite + Send + 'static) {
    let (reader, writer) = tokio::io::split(stream);
    let mut reader = BufReader::new(reader);
    let writer = Arc::new(Mutex::new(Box::pin(writer)));
    let mut open = JoinSet::new();
    let mut greeted = false;
    let tunnels = Arc::<Tunnels>::default();
    while let Ok((Frame { id, body }, bytes)) = Frame::<Request>::read(&mut reader).await {
        while open.try_join_next().is_some() {}
        greeted |= matches!(body, Request::Hello { version: VERSION, .. });
        let state = state.clone();
        let writer = writer.clone();
        let responder = Responder { request_id: id };
        if !greeted || open.len() >= MAX_OPEN_REQUESTS {
            let why = match greeted {
                true => format!("the executor has {MAX_OPEN_REQUESTS} open requests; try again"),
                false => format!("this executor uses protocol version {VERSION}"),
            };
            let _ = writer.lock().await.write_all(&responder.refuse(why)).await;
            continue;
        }
        let tunnels = tunnels.clone();
        open.spawn(async move {
            let reply = answer(state, &tunnels, responder, body, bytes).await;
            let mut writer = writer.lock().await;
            // A broken stream is noticed by the reader.
            let _ = writer.write_all(&reply).await;
            let _ = writer.flush().await;
        });
    }
}

async fn answer(
    state: Arc<ExecutorState>,
    tunnels: &Tunnels,
    responder: Responder,
    request: Request,
    bytes: Vec<u8>,
) -> Vec<u8> {
    let effects = &state.effects;
    let undo = state.undo.clone();
    let request = match request {
        // `As` wraps a request with its session's epoch, so that a node that has lost the session is refused.
        Request::As { session, epoch, request } if state.epochs.accept_if_latest(&session, epoch) => *request,
        other => other,
    };
    match request {
        Request::As { .. } => responder.refuse("another node has taken the session over"),
        Request::Hello { grace, .. } => {
            *state.grace.lock() = grace;
            responder.ok(&state.incarnation)
        }
        Request::Start { effect, command } => responder.start_once(effects.register_if_new(&effect), |result_slot| {
            command::start(state.clone(), effect, result_slot, command, Origin::Server)
        }),
        Request::Launch { effect, command, launch } => responder
            .start_once(effects.register_if_new(&effect), |result_slot| {
                command::start(state.clone(), effect, result_slot, command, Origin::Launch(launch))
            }),
        Request::Tell { effect, agent_write } => state.agent_processes.get(&effect).map_or_else(
            || responder.unknown(),
            |agent_process| responder.result(agent_process.write_input(agent_write, bytes)),
        ),
        Request::Permit { effect, permit } => {
            if let Some(broker) = state.agent_processes.get(&effect).and_then(|agent| agent.broker.clone()) {
                broker.permit(permit);
            }
            responder.ok(())
        }
        Request::HasIdleBroker { effect } => {
            let broker = state.agent_processes.get(&effect).and_then(|agent| agent.broker.clone());
            responder.ok(broker.is_some_and(|broker| !broker.has_run_a_command()))
        }
        // Writes to a command's input, unless this key has come before. `closes` then ends that input.
        Request::Feed { effect, key, closes } => responder.result(state.inputs.write(&effect, key, bytes, closes)),
        // Ends an agent's process once it has been idle for `after`.
        Request::Rest { effect, turn, after } => {
            tokio::spawn(async move {
                let Some(agent_process) = state.agent_processes.get(&effect) else {
                    return state.effects.release(&effect);
                };
                if agent_process.stays_idle(turn, after).await {
                    state.agent_processes.remove(&effect);
                    state.effects.release(&effect);
                }
            });
            responder.ok(())
        }
        // Waits for an agent's process to connect to its port for the gateway. `Accept` makes a tunnel of that
        // connection.
        Request::AwaitConnection { effect } => match state.agent_processes.get(&effect) {
            Some(agent_process) => {
                if agent_process.wait_for_connection().await {
                    responder.ok(())
                } else {
                    responder.unknown()
                }
            }
            None => responder.unknown(),
        },
        Request::Accept { effect } => {
            let stream = state.agent_processes.get(&effect).and_then(|agent_process| agent_process.accept());
            responder.result(
                stream
                    .ok_or(io::ErrorKind::NotConnected.into())
                    .and_then(|stream| tunnels.add(responder.request_id, stream)),
            )
        }
        // Whether the session's sandboxed commands have a private network namespace.
        Request::Localhost { session } => responder
            .result(localhosts::of_session(&state, &session).await.map(|localhost| !localhost.namespaces.is_empty())),
        // Waits for a change to the host questions that is newer than `seen`.
        Request::WatchHosts { seen } => responder.ok(state.proxies.next_update(seen).await),
        Request::AnswerHost { session, id, answer } => {
            state.proxies.answer(&session, id, answer);
            responder.ok(())
        }
        Request::SandboxReport(choice) => {
            let user_home = std::env::home_dir().unwrap_or_default();
            responder.result(blocking(move || Ok(state.sandboxes.report(&choice, &user_home))).await)
        }
        Request::Write { effect, write } => responder.start_once(effects.register_if_new(&effect), |result_slot| {
            spawn_blocking(move || result_slot.finish(undo.write(&effect, write, &bytes)));
        }),
        Request::Follow { effect, offset } => match effects.follow(&effect, offset).await {
            Some(chunk) => responder.reply(Reply::Ok(&chunk), &chunk.bytes),
            None => responder.unknown(),
        },
        Request::Recall { effect, offset } => match state.saved_results.read(&effect, offset).await {
            Some(chunk) => responder.reply(Reply::Ok(&chunk), &chunk.bytes),
            None => responder.unknown(),
        },
        Request::ReleaseRecalled { effect } => {
            state.saved_results.forget(&effect);
            responder.ok(())
        }
        Request::Cancel { effect } => {
            effects.cancel(&effect).await;
            responder.ok(())
        }
        Request::Release { effect } => {
            effects.release(&effect);
            responder.ok(())
        }
        Request::ReleaseExcept { keep } => {
            effects.release_except(&keep);
            responder.ok(())
        }
        Request::Held => responder.ok((&state.incarnation, effects.held())),
        Request::List => responder.ok(effects.list()),
        Request::Kill { effect } => responder.ok(effects.kill(|running| running.id == effect).await),
        Request::KillSession { session } => responder.ok(effects.end_session(&session).await),
        Request::Shutdown => {
            effects.close().await;
            state.shutdown.cancel();
            responder.ok(())
        }
        Request::Read { path, offset, limit } => {
            match blocking_with_timeout(move || files::read(&path, offset, limit)).await {
                Ok(slice) => responder.reply(Reply::Ok(&slice), &slice.bytes),
                Err(error) => responder.refuse(error),
            }
        }
        Request::Gather(asked) => match blocking_with_timeout(move || Ok(files::gather(&asked))).await {
            Ok(gathered) => responder.reply(
                Reply::Ok(&gathered),
                &gathered.files.iter().map(|file| &file.bytes[..]).collect::<Vec<_>>().concat(),
            ),
            Err(error) => responder.refuse(error),
        },
        Request::Stat { path } => responder.result(blocking_with_timeout(move || files::stat(&path)).await),
        Request::LookUp { lookups, workspace } => {
            responder.result(blocking_with_timeout(move || Ok(files::look_up(&lookups, &workspace))).await)
        }
        Request::Named { folder, names } => {
            responder.result(blocking_with_timeout(move || files::entries_named(&folder, &names)).await)
        }
        Request::Entries { folder } => responder.result(blocking_with_timeout(move || files::entries(&folder)).await),
        Request::Search(search) => responder.result(blocking_with_timeout(move || files::search(&search)).await),
        Request::HardLinks(search) => responder.result(blocking_with_timeout(move || files::hard_links(&search)).await),
        Request::GitStatus { folder } => {
            responder.result(blocking_with_timeout(move || git::status::status(&folder)).await)
        }
        Request::Layout(probe) => {
            responder.result(blocking_with_timeout(move || layout(&probe, &state.home, &state.sandboxes)).await)
        }
        Request::BeginTurn(start) => {
            // Ends the activities of all earlier turns. The proxy then forgets what a person has answered about hosts.
            activities::end_turn(&state, &start.session, u32::MAX).await;
            state.proxies.begin_turn(&start.session);
            responder.result(blocking(move || undo.begin_turn(&start)).await)
        }
        Request::Activity { key, activity } => {
            activities::set(&state, key, activity).await;
            responder.ok(())
        }
        Request::Background { effect } => {
            responder.result(blocking(move || undo.checkpoints.move_to_background(&effect)).await)
        }
        Request::RecordChanges { session, ended_turn } => {
            if let Some(turn) = ended_turn {
                // A turn with no checkpoint has no `BeginTurn`, so the answers about hosts are forgotten here too.
                state.proxies.begin_turn(&session);
                activities::end_turn(&state, &session, turn).await;
            }
            let record = move || {
                let recorded = undo.checkpoints.record_changes(&session);
                if ended_turn.is_some() {
                    // That is the overlay which a reviewer's session has on its working folder.
                    state.sandboxes.drop_private_workspace(&session);
                }
                recorded
            };
            responder.result(blocking(record).await)
        }
        Request::Compare { selection, patch } => {
            responder.result(blocking(move || undo.checkpoints.compare(&selection, patch)).await)
        }
        Request::Restore(restore) => responder.result(blocking(move || undo.restore(&restore)).await),
        // Gives a fork the checkpoints of the session that it was forked from.
        Request::Share { from, to: fork, checkpoints } => {
            responder.result(blocking(move || undo.checkpoints.share(&from, &fork, &checkpoints)).await)
        }
        Request::Forget { session } => {
            activities::end_turn(&state, &session, u32::MAX).await;
            let forget = move || {
                state.guards.forget(&session);
                state.proxies.forget(&session);
                state.sandbox_notices.forget(&session);
                state.sandboxes.forget(&session);
                undo.forget(&session);
                Ok(())
            };
            responder.result(blocking(forget).await)
        }
        Request::Worktree { worktree, action } => {
            responder.result(blocking(move || undo.worktree(&worktree, &action)).await)
        }
        Request::WriteTransfer { name, offset } => {
            responder.result(blocking(move || transfers::write(&state.home, &name, offset, &bytes)).await)
        }
        Request::ReadTransfer { name, offset } => blocking(move || transfers::read(&state.home, &name, offset))
            .await
            .map_or_else(|error| responder.refuse(error), |bytes| responder.reply(Reply::Ok(()), &bytes)),
        Request::RemoveTransfer { name } => {
            responder.result(blocking(move || transfers::remove(&state.home, &name)).await)
        }
        Request::Worktrees { age } => responder.result(blocking(move || Ok(undo.worktrees(age))).await),
        Request::Tidy { age, bytes } => {
            let tidy = move || {
                state.sandboxes.tidy(age);
                state.saved_results.tidy(age);
                undo.tidy(age, bytes)
            };
            responder.result(blocking(tidy).await)
        }
        Request::Ping => responder.ok(()),
        Request::Variables => responder.ok(inheritable_variables()),
        // The notes are the files that guards have reverted, and the changes that no rewind can take back.
        Request::Notes { session } if !state.guards.has_notes_or_guards(&session) => responder.ok(Notes {
            reverted: Vec::new(),
            losses: undo.checkpoints.take_losses(&session),
            stopped: stopped::take_sandbox_notices(&state, &session),
        }),
        Request::Notes { session } => {
            let take = move || {
                Ok(Notes {
                    reverted: state.guards.take_notes(&session),
                    losses: undo.checkpoints.take_losses(&session),
                    stopped: stopped::take_sandbox_notices(&state, &session),
                })
            };
            responder.result(blocking(take).await)
        }
        Request::Connect { session, port } => responder.result(
            localhosts::connect(&state, &session, port)
                .await
                .and_then(|stream| tunnels.add(responder.request_id, stream)),
        ),
        Request::Send { tunnel } => responder.result(tunnels.send(tunnel, &bytes).await),
        Request::Receive { tunnel } => tunnels
            .receive(tunnel)
            .await
            .map_or_else(|error| responder.refuse(error), |bytes| responder.reply(Reply::Ok(()), &bytes)),
        Request::Close { tunnel } => {
            tunnels.close(tunnel).await;
            responder.ok(())
        }
        // What the system prompt says about a folder.
        Request::Facts { folder } => responder.result(blocking_with_timeout(move || files::facts(&folder)).await),
    }
}

async fn blocking_with_timeout<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let late = |_| io::Error::other(format!("the file system did not answer within {MAX_FILE_TIME:?}"));
    timeout(MAX_FILE_TIME, blocking(work)).await.map_err(late)?
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    spawn_blocking(work).await?
}

/// Encodes the reply to one request.
#[derive(Clone, Copy)]
struct Responder {
    request_id: u64,
}

impl Responder {
    fn reply(self, body: Reply<impl Serialize>, bytes: &[u8]) -> Vec<u8> {
        Frame { id: self.request_id, body }.encode(bytes).unwrap_or_else(|error| self.refuse(error))
    }

    fn refuse(self, why: impl ToString) -> Vec<u8> {
        Frame { id: self.request_id, body: Reply::<()>::Refused(why.to_string()) }.encode(&[]).unwrap_or_default()
    }

    fn unknown(self) -> Vec<u8> {
        self.reply(Reply::<Outcome>::Unknown, &[])
    }

    fn ok(self, value: impl Serialize) -> Vec<u8> {
        self.reply(Reply::Ok(value), &[])
    }

    fn result(self, result: io::Result<impl Serialize>) -> Vec<u8> {
        result.map_or_else(|error| self.refuse(error), |value| self.ok(value))
    }

    /// Calls `begin` if the effect is new, and answers with success also if it is not.
    fn start_once(self, admitted: io::Result<Option<ResultSlot>>, begin: impl FnOnce(ResultSlot)) -> Vec<u8> {
        self.result(admitted.map(|result_slot| result_slot.map_or((), begin)))
    }
}
