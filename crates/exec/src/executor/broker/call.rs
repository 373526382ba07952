//! One command that an agent's client hands to the broker: its request, its output and its exit code.
//!
//! The [`Broker`] runs an external agent's commands, each in its own sandbox. Its *client* is a small script that the
//! agent starts in a command's place. A [`ResultSlot`] receives a command's output and outcome. `find_blocked` searches
//! that output for what the sandbox has blocked, given the [`CommandContext`] in which the command ran.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    path::PathBuf,
    sync::Arc,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, Interest},
    net::unix::pipe,
};

use super::{Broker, mask::OutputMask};
use crate::{
    executor::{ExecutorState, effects::ResultSlot, fifo, stopped},
    files::NoFollowPath,
    sandbox::{CommandContext, find_blocked},
    wire::{Command, Mechanism, Outcome, Stdin},
};

const MAX_REQUEST_BYTES: u64 = 4 << 20;
/// How much of the output's end is searched for what the sandbox has blocked.
const MAX_TAIL_BYTES: usize = 16 << 10;
/// The shell's exit code for a command that could not be run.
const CANNOT_RUN: i32 = 126;
/// A shell reports a signal as this plus its number.
const SIGNAL_BASE: i32 = 128;

/// The named pipes of one call.
pub struct Call {
    folder: PathBuf,
    request: pipe::Receiver,
    /// What is typed, if the client has a terminal.
    input: pipe::Receiver,
    output: pipe::Sender,
    status: pipe::Sender,
    /// The reading ends of `output` and `status`, which keep those open until the client has them.
    readers: Vec<File>,
}

/// What a client sends, as fields that each end in a NUL: the form in which the script is written, whether there is a
/// terminal, the folder, the script, and any variables. `run.sh` is the other end.
#[derive(Debug, PartialEq)]
struct Request {
    script: String,
    cwd: PathBuf,
    has_terminal: bool,
    /// The variables that Codex has given the command. No other agent's are used, since they may hold its login.
    variables: Option<BTreeMap<String, String>>,
}

impl Call {
    pub fn create(folder: PathBuf) -> io::Result<Self> {
        let held = NoFollowPath::create_folder(&folder)?;
        let path = |name: &str| held.path().join(name);
        let readers = vec![fifo::create(&path("output"))?, fifo::create(&path("status"))?];
        fifo::create(&path("request"))?;
        Ok(Self {
            request: fifo::open_to_read(&path("request"))?,
            input: pipe::Receiver::from_file(fifo::create(&path("input"))?)?,
            output: fifo::open_to_write(&path("output"))?,
            status: fifo::open_to_write(&path("status"))?,
            readers,
            folder,
        })
    }

    /// Waits for the client's request, and runs it as the command `id`.
    pub async fn serve(mut self, broker: Arc<Broker>, state: Arc<ExecutorState>, id: String) {
        let code = match self.run(&broker, &state, &id).await {
            Ok(code) => code,
            Err(error) => {
                state.effects.kill(|running| running.id == id).await;
                let _ = self.output.write_all(format!("drover: {error}\n").as_bytes()).await;
                CANNOT_RUN
            }
        };
        // It fails only if the client has gone.
        let _ = self.status.write_all(format!("{code}\n").as_bytes()).await;
        let _ = fs::remove_dir_all(&self.folder);
    }

    async fn run(&mut self, broker: &Broker, state: &Arc<ExecutorState>, id: &str) -> io::Result<i32> {
        let mut bytes = Vec::new();
        (&mut self.request).take(MAX_REQUEST_BYTES).read_to_end(&mut bytes).await?;
        self.readers.clear();
        let request = Request::parse(&bytes, &broker.command_prefix)
            .ok_or_else(|| io::Error::other("the command is not text"))?;

        // The command gets the sandbox of the script's permit, which this uses up, or else the default one.
        let mut command = broker.command_for(request.script, request.cwd);
        if request.has_terminal {
            command.input = Stdin::Terminal;
        }
        let mut variables = request.variables;
        if let Some(from_codex) = &mut variables {
            let overriding = command.env.iter().filter(|(name, _)| broker.setup.overriding.contains(name));
            from_codex.extend(overriding.map(|(name, value)| (name.clone(), value.clone())));
        }
        let result = state.effects.slot_for_own_command(id)?;
        (broker.start_command)(state.clone(), id.to_owned(), result.clone(), command.clone(), variables);

        let mut mask = OutputMask::new(&broker.setup.secrets);
        let (outcome, tail) = tokio::select! {
            ended = copy_output(&result, &mut mask, &mut self.output) => ended?,
            error = copy_input(&mut self.input, state, id) => return Err(error),
            // A pipe has an error once nobody reads it.
            _ = self.status.ready(Interest::ERROR) => return Err(io::ErrorKind::BrokenPipe.into()),
        };
        // Links the command's `$TMPDIR` to the session's temp folder outside the sandbox too, for the agent's own file
        // tools.
        state.sandboxes.scratch.temp_for_unsandboxed(&command.session);
        let code = match outcome {
            Outcome::Exited { code, .. } => code,
            Outcome::Signalled { signal } => SIGNAL_BASE + signal,
            Outcome::Failed { reason } => return Err(io::Error::other(reason)),
            _ => SIGNAL_BASE + libc::SIGTERM,
        };
        for sentence in explain_sandbox(state, &command, &String::from_utf8_lossy(&tail), code != 0) {
            let line = format!("\n[{}.]\n", sentence.trim_end_matches('.'));
            self.output.write_all(&mask.push(line.as_bytes(), /* is_last */ true)).await?;
        }
        Ok(code)
    }
}

/// Passes a command's output on, masked, until it ends. Gives its outcome, and the end of the output.
async fn copy_output(
    result: &ResultSlot,
    mask: &mut OutputMask<'_>,
    output: &mut pipe::Sender,
) -> io::Result<(Outcome, Vec<u8>)> {
    let mut offset = 0;
    let mut tail = Vec::new();
    loop {
        let chunk = result.follow(offset).await.ok_or(io::ErrorKind::BrokenPipe)?;
        if chunk.offset > offset {
            // The bytes on either side of the gap may be part of a secret, so the mask drops them.
            mask.skip_gap();
            output.write_all(format!("\n[{} bytes are left out.]\n", chunk.offset - offset).as_bytes()).await?;
        }
        let shown = mask.push(&chunk.bytes, /* is_last */ chunk.outcome.is_some());
        output.write_all(&shown).await?;
        offset = chunk.offset + chunk.bytes.len() as u64;
        tail.extend(shown);
        tail.drain(..tail.len().saturating_sub(MAX_TAIL_BYTES));
        if let Some(outcome) = chunk.outcome {
            return Ok((outcome, tail));
        }
    }
}

/// Passes on what is typed. It returns only if the pipe fails.
async fn copy_input(input: &mut pipe::Receiver, state: &ExecutorState, id: &str) -> io::Error {
    let mut writes = 0_u64;
    loop {
        let mut bytes = Vec::with_capacity(MAX_TAIL_BYTES);
        if let Err(error) = input.read_buf(&mut bytes).await {
            return error;
        }
        writes += 1;
        // As on a real terminal, what the command does not read is lost.
        let _ = state.inputs.write(id, writes.to_string(), bytes, /* closes */ false);
    }
}

/// Sentences on what the sandbox has blocked, for the agent's model. They are also kept in `sandbox_notices`, from
/// which the session tells the person.
fn explain_sandbox(state: &ExecutorState, command: &Command, printed: &str, has_failed: bool) -> Vec<String> {
    let Some(sandbox) = &command.sandbox else { return Vec::new() };
    let mut sentences = stopped::take_sandbox_notices(state, &command.session);
    let context = CommandContext {
        cwd: &command.cwd,
        drover_home: &state.home,
        temp: &state.sandboxes.scratch.temp(&command.session),
        has_private_folders: state.sandboxes.mechanism(&sandbox.choice) == Ok(Mechanism::Namespaces),
    };
    sentences.extend(find_blocked(sandbox, &context, printed, has_failed).sentence);
    for sentence in &sentences {
        state.sandbox_notices.add(&command.session, sentence.clone());
    }
    sentences
}

impl Request {
    fn parse(bytes: &[u8], codex_prefix: &str) -> Option<Self> {
        let mut fields = bytes.strip_suffix(&[0])?.split(|byte| *byte == 0).map(|field| str::from_utf8(field).ok());
        let form = fields.next()??;
        let has_terminal = fields.next()?? == "terminal";
        let cwd = PathBuf::from(fields.next()??);
        let sent = fields.next()??;
        let script = match form {
            "hex" => decode_hex(sent)?,
            "codex" => sent.strip_prefix(codex_prefix)?.to_owned(),
            _ => sent.to_owned(),
        };
        let pairs = fields.flatten().filter_map(|pair| pair.split_once('='));
        let variables = pairs.map(|(name, value)| (name.to_owned(), value.to_owned()));
        Some(Self { script, cwd, has_terminal, variables: (form == "codex").then(|| variables.collect()) })
    }
}

fn decode_hex(digits: &str) -> Option<String> {
    let pairs = digits.as_bytes().chunks(2);
    let bytes: Option<Vec<u8>> = pairs.map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok()).collect();
    String::from_utf8(bytes?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_request_gives_the_models_own_script() {
        let parse = |text: &str| Request::parse(text.as_bytes(), ". enter; ");
        let plain = Request { script: "ls".into(), cwd: "/w".into(), has_terminal: false, variables: None };
        assert_eq!(parse("text\0none\0/w\0ls\0KEY=1\0").as_ref(), Some(&plain));
        assert_eq!(parse("hex\0none\0/w\x006c73\0").as_ref(), Some(&plain));
        let variables = Some([("A".to_owned(), "b=c".to_owned())].into());
        assert_eq!(
            parse("codex\0terminal\0/w\0. enter; ls\0A=b=c\0"),
            Some(Request { has_terminal: true, variables, ..plain })
        );
        assert_eq!(parse("text\0none\0/w\0cut of"), None);
    }
}
