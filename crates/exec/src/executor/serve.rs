//! One client's connection.

use std::{io, sync::Arc, time::Duration};

use serde::Serialize;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader},
    sync::Mutex,
    task::{JoinSet, spawn_blocking},
    time::timeout,
};

use super::{State, activities, command, effects::Entry, layout::layout, tunnels::Tunnels};
use crate::{
    files,
    variables::own_variables,
    wire::{Frame, Notes, Outcome, Reply, Request, VERSION},
};

const MAX_OPEN_REQUESTS: usize = 8192;
/// The timeout for a file operation: a disk may never answer, and a pipe may pose as a `.gitignore`.
const MAX_FILE_TIME: Duration = Duration::from_secs(30);

/// Serves until the stream ends. Open requests are dropped then; the effects that they started go on.
pub async fn connection(state: Arc<State>, stream: impl AsyncRead + AsyncWrite + Send + 'static) {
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
        let to = Responder(id);
        if !greeted || open.len() >= MAX_OPEN_REQUESTS {
            let why = match greeted {
                true => format!("the executor has {MAX_OPEN_REQUESTS} open requests; try again"),
                false => format!("this executor speaks protocol version {VERSION}"),
            };
            let _ = writer.lock().await.write_all(&to.refuse(why)).await;
            continue;
        }
        let tunnels = tunnels.clone();
        open.spawn(async move {
            let reply = answer(state, &tunnels, to, body, bytes).await;
            let mut writer = writer.lock().await;
            // A broken stream is noticed by the reader.
            let _ = writer.write_all(&reply).await;
            let _ = writer.flush().await;
        });
    }
}

async fn answer(state: Arc<State>, tunnels: &Tunnels, to: Responder, request: Request, bytes: Vec<u8>) -> Vec<u8> {
    let effects = &state.effects;
    let undo = state.undo.clone();
    let request = match request {
        Request::As { session, epoch, request } if state.epochs.admit(&session, epoch) => *request,
        other => other,
    };
    match request {
        Request::As { .. } => to.refuse("another node has taken the session over"),
        Request::Hello { grace, .. } => {
            *state.grace.lock() = grace;
            to.ok(&state.incarnation)
        }
        Request::Start { effect, command } => {
            to.begin(effects.admit(&effect), |entry| command::start(state.clone(), effect, entry, command, None))
        }
        Request::Launch { effect, command, launch } => to
            .begin(effects.admit(&effect), |entry| command::start(state.clone(), effect, entry, command, Some(launch))),
        Request::Tell { effect, agent_write } => state
            .agent_processes
            .get(&effect)
            .map_or_else(|| to.unknown(), |agent_process| to.result(agent_process.tell(agent_write, bytes))),
        Request::Feed { effect, key, closes } => to.result(state.inputs.write(&effect, key, bytes, closes)),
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
            to.ok(())
        }
        Request::AwaitConnection { effect } => match state.agent_processes.get(&effect) {
            Some(agent_process) => {
                if agent_process.wait_for_connection().await {
                    to.ok(())
                } else {
                    to.unknown()
                }
            }
            None => to.unknown(),
        },
        Request::Accept { effect } => {
            let stream = state.agent_processes.get(&effect).and_then(|agent_process| agent_process.accept());
            to.result(stream.ok_or(io::ErrorKind::NotConnected.into()).and_then(|stream| tunnels.add(to.0, stream)))
        }
        Request::Localhost { session } => to.ok(!state.localhosts.of(&state, &session).await.is_empty()),
        Request::Write { effect, write } => to.begin(effects.admit(&effect), |entry| {
            spawn_blocking(move || entry.finish(undo.write(&effect, write, &bytes)));
        }),
        Request::Follow { effect, offset } => match effects.follow(&effect, offset).await {
            Some(chunk) => to.reply(Reply::Ok(&chunk), &chunk.bytes),
            None => to.unknown(),
        },
        Request::Recall { effect, offset } => match state.results.recall(&effect, offset).await {
            Some(chunk) => to.reply(Reply::Ok(&chunk), &chunk.bytes),
            None => to.unknown(),
        },
        Request::ReleaseRecalled { effect } => {
            state.results.forget(&effect);
            to.ok(())
        }
        Request::Cancel { effect } => {
            effects.cancel(&effect).await;
            to.ok(())
        }
        Request::Release { effect } => {
            effects.release(&effect);
            to.ok(())
        }
        Request::ReleaseExcept { keep } => {
            effects.release_except(&keep);
            to.ok(())
        }
        Request::Held => to.ok((&state.incarnation, effects.held())),
        Request::List => to.ok(effects.list()),
        Request::Kill { effect } => to.ok(effects.kill(|running| running.id == effect).await),
        Request::KillSession { session } => to.ok(effects.end_session(&session).await),
        Request::Shutdown => {
            effects.close().await;
            state.shutdown.cancel();
            to.ok(())
        }
        Request::Read { path, offset, limit } => match on_disk(move || files::read(&path, offset, limit)).await {
            Ok(slice) => to.reply(Reply::Ok(&slice), &slice.bytes),
            Err(error) => to.refuse(error),
        },
        Request::Gather(asked) => match on_disk(move || Ok(files::gather(&asked))).await {
            Ok(gathered) => to.reply(
                Reply::Ok(&gathered),
                &gathered.files.iter().map(|file| &file.bytes[..]).collect::<Vec<_>>().concat(),
            ),
            Err(error) => to.refuse(error),
        },
        Request::Stat { path } => to.result(on_disk(move || files::stat(&path)).await),
        Request::Named { folder, names } => to.result(on_disk(move || files::named(&folder, &names)).await),
        Request::Entries { folder } => to.result(on_disk(move || files::entries(&folder)).await),
        Request::Search(search) => to.result(on_disk(move || files::search(&search)).await),
        Request::Layout(probe) => to.result(on_disk(move || layout(&probe, &state.home, &state.scratch)).await),
        Request::BeginTurn(start) => {
            activities::end_turn(&state, &start.session, u32::MAX).await;
            to.result(blocking(move || undo.begin_turn(&start)).await)
        }
        Request::Activity { key, activity } => {
            activities::set(&state, key, activity).await;
            to.ok(())
        }
        Request::Background { effect } => {
            to.result(blocking(move || undo.checkpoints.move_to_background(&effect)).await)
        }
        Request::RecordChanges { session, ended_turn } => {
            if let Some(turn) = ended_turn {
                activities::end_turn(&state, &session, turn).await;
            }
            to.result(blocking(move || undo.checkpoints.record_changes(&session)).await)
        }
        Request::Compare { selection, patch } => {
            to.result(blocking(move || undo.checkpoints.compare(&selection, patch)).await)
        }
        Request::Restore(restore) => to.result(blocking(move || undo.restore(&restore)).await),
        Request::Share { from, to: fork, checkpoints } => {
            to.result(blocking(move || undo.checkpoints.share(&from, &fork, &checkpoints)).await)
        }
        Request::Forget { session } => {
            activities::end_turn(&state, &session, u32::MAX).await;
            let forget = move || {
                state.guards.forget(&session);
                state.scratch.forget(&session);
                undo.forget(&session);
                Ok(())
            };
            to.result(blocking(forget).await)
        }
        Request::Worktree { worktree, action } => to.result(blocking(move || undo.worktree(&worktree, &action)).await),
        Request::Worktrees { age } => to.result(blocking(move || Ok(undo.worktrees(age))).await),
        Request::Tidy { age, bytes } => {
            let tidy = move || {
                state.scratch.tidy(age);
                state.results.tidy(age);
                undo.tidy(age, bytes)
            };
            to.result(blocking(tidy).await)
        }
        Request::Ping => to.ok(()),
        Request::Variables => to.ok(own_variables()),
        Request::Notes { session } if !state.guards.knows(&session) => {
            to.ok(Notes { reverted: Vec::new(), losses: undo.checkpoints.take_losses(&session) })
        }
        Request::Notes { session } => {
            let take = move || {
                Ok(Notes {
                    reverted: state.guards.take_notes(&session),
                    losses: undo.checkpoints.take_losses(&session),
                })
            };
            to.result(blocking(take).await)
        }
        Request::Connect { session, port } => to.result(
            state.localhosts.connect(&state, &session, port).await.and_then(|stream| tunnels.add(to.0, stream)),
        ),
        Request::Send { tunnel } => to.result(tunnels.send(tunnel, &bytes).await),
        Request::Receive { tunnel } => {
            tunnels.receive(tunnel).await.map_or_else(|error| to.refuse(error), |bytes| to.reply(Reply::Ok(()), &bytes))
        }
        Request::Close { tunnel } => {
            tunnels.close(tunnel).await;
            to.ok(())
        }
        Request::Facts { folder } => to.result(on_disk(move || files::facts(&folder)).await),
    }
}

async fn on_disk<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    let late = |_| io::Error::other(format!("the file system did not answer within {MAX_FILE_TIME:?}"));
    timeout(MAX_FILE_TIME, blocking(work)).await.map_err(late)?
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    spawn_blocking(work).await?
}

/// Encodes the reply to one request.
#[derive(Clone, Copy)]
struct Responder(u64);

impl Responder {
    fn reply(self, body: Reply<impl Serialize>, bytes: &[u8]) -> Vec<u8> {
        Frame { id: self.0, body }.encode(bytes).unwrap_or_else(|error| self.refuse(error))
    }

    fn refuse(self, why: impl ToString) -> Vec<u8> {
        Frame { id: self.0, body: Reply::<()>::Refused(why.to_string()) }.encode(&[]).unwrap_or_default()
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

    fn begin(self, admitted: io::Result<Option<Entry>>, begin: impl FnOnce(Entry)) -> Vec<u8> {
        self.result(admitted.map(|entry| entry.map_or((), begin)))
    }
}
