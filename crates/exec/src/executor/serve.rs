//! One client's connection.

use std::{io, sync::Arc, time::Duration};

use serde::Serialize;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader},
    sync::Mutex,
    task::{JoinSet, spawn_blocking},
    time::timeout,
};

use super::{State, command, effects::Entry, tunnels::Tunnels};
use crate::{
    checkpoints, files,
    wire::{Frame, Outcome, Reply, Request, Reverted, VERSION},
};

const MAX_OPEN_REQUESTS: usize = 8192;
/// For a disk that never answers, or a pipe that poses as a `.gitignore`.
const MAX_FILE_TIME: Duration = Duration::from_secs(30);

/// Serves until the stream ends. Open requests are dropped then; the effects that they started go on.
pub async fn connection(state: Arc<State>, stream: impl AsyncRead + AsyncWrite + Send + 'static) {
    let (reader, writer) = tokio::io::split(stream);
    let (mut reader, writer) = (BufReader::new(reader), Arc::new(Mutex::new(Box::pin(writer))));
    let (mut open, mut greeted, tunnels) = (JoinSet::new(), false, Arc::<Tunnels>::default());
    while let Ok((Frame { id, body }, bytes)) = Frame::<Request>::read(&mut reader).await {
        while open.try_join_next().is_some() {}
        greeted |= matches!(body, Request::Hello { version: VERSION, .. });
        let (state, writer, to) = (state.clone(), writer.clone(), Asker(id));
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
            let _ = (writer.write_all(&reply).await, writer.flush().await);
        });
    }
}

async fn answer(state: Arc<State>, tunnels: &Tunnels, to: Asker, request: Request, bytes: Vec<u8>) -> Vec<u8> {
    let (effects, stores) = (&state.effects, state.home.join("checkpoints"));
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
        Request::Tell { effect, telling } => state
            .dialogues
            .get(&effect)
            .map_or_else(|| to.unknown(), |dialogue| to.result(dialogue.tell(telling, bytes))),
        Request::Feed { effect, key, closes } => to.result(state.inputs.write(&effect, key, bytes, closes)),
        Request::Rest { effect, turn, after } => {
            tokio::spawn(async move {
                let Some(dialogue) = state.dialogues.get(&effect) else { return state.effects.release(&effect) };
                if dialogue.rests(turn, after).await {
                    state.dialogues.remove(&effect);
                    state.effects.release(&effect);
                }
            });
            to.ok(())
        }
        Request::Knock { effect } => match state.dialogues.get(&effect) {
            Some(dialogue) => {
                if dialogue.knocks().await {
                    to.ok(())
                } else {
                    to.unknown()
                }
            }
            None => to.unknown(),
        },
        Request::Accept { effect } => {
            let stream = state.dialogues.get(&effect).and_then(|dialogue| dialogue.accept());
            to.result(stream.ok_or(io::ErrorKind::NotConnected.into()).and_then(|stream| tunnels.add(to.0, stream)))
        }
        Request::Localhost { session } => to.ok(!state.localhosts.of(&state, &session).await.is_empty()),
        Request::Write { effect, write } => to.begin(effects.admit(&effect), |entry| {
            let guards = state.guards.clone();
            spawn_blocking(move || entry.finish(guards.write(write, &bytes)));
        }),
        Request::Follow { effect, offset } => match effects.follow(&effect, offset).await {
            Some(chunk) => to.reply(Reply::Ok(&chunk), &chunk.bytes),
            None => to.unknown(),
        },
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
        Request::KillSession { session } => {
            let ended = effects.end_session(&session).await;
            to.result(
                at_length(move || {
                    state.guards.forget(&session);
                    state.scratch.forget(&session);
                    Ok(ended)
                })
                .await,
            )
        }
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
            Ok(harvest) => to.reply(
                Reply::Ok(&harvest),
                &harvest.files.iter().map(|file| &file.bytes[..]).collect::<Vec<_>>().concat(),
            ),
            Err(error) => to.refuse(error),
        },
        Request::Stat { path } => to.result(on_disk(move || files::stat(&path)).await),
        Request::Named { folder, names } => to.result(on_disk(move || files::named(&folder, &names)).await),
        Request::Entries { folder } => to.result(on_disk(move || files::entries(&folder)).await),
        Request::Search(search) => to.result(on_disk(move || files::search(&search)).await),
        Request::Layout(survey) => {
            to.result(on_disk(move || files::layout(&survey, &state.home, &state.scratch)).await)
        }
        Request::Checkpoint(saved) => to.result(at_length(move || checkpoints::take(&stores, &saved)).await),
        Request::Compare { saved, from, since, patch } => {
            to.result(at_length(move || checkpoints::compare(&stores, &saved, &from, since.as_deref(), patch)).await)
        }
        Request::Restore { saved, target, found } => {
            to.result(at_length(move || checkpoints::restore(&stores, &saved, &target, &found)).await)
        }
        Request::Tidy { age, bytes } => {
            let tidy = move || {
                state.scratch.tidy(age);
                checkpoints::tidy(&stores, age, bytes)
            };
            to.result(at_length(tidy).await)
        }
        Request::Ping => to.ok(()),
        Request::Variables => to.ok(command::own_variables()),
        Request::Reverted { session } if !state.guards.knows(&session) => to.ok(Vec::<Reverted>::new()),
        Request::Reverted { session } => to.result(at_length(move || Ok(state.guards.take_notes(&session))).await),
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
    timeout(MAX_FILE_TIME, at_length(work)).await.map_err(late)?
}

async fn at_length<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    spawn_blocking(work).await?
}

/// Encodes the reply to one request.
#[derive(Clone, Copy)]
struct Asker(u64);

impl Asker {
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
