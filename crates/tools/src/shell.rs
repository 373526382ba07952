//! `shell`: start a command in the executor, and follow its output to the end.

use std::time::Duration;

use drover_exec::{Command, Effect, MAX_HEAD, Sandbox, Stdin};
use drover_protocol::ToolOutcome;
use serde::Deserialize;

use crate::{
    Aftermath, Live, Output, Permit, Tools,
    outcome::{conclude, lost},
    output::Ran,
    transcript::Transcript,
};

const USUAL_SECONDS: u64 = 300;
pub(crate) const MAX_SECONDS: u64 = 24 * 60 * 60;
/// Between looks at a flood, of which only the end is kept anyway.
const FLOOD_PAUSE: Duration = Duration::from_millis(100);

/// Of a command that has succeeded, for a workflow's later steps.
const MAX_BARE_BYTES: usize = 256 << 10;
pub const MAX_PATHS: usize = 16;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Shell {
    pub command: String,
    timeout: Option<u64>,
    pub network: bool,
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub outside: bool,
    background: bool,
    service: bool,
    pty: bool,
    /// No model is offered these two. A call of the session's own is never left to run on.
    pub variables: drover_protocol::Variables,
    pub is_own: bool,
}

/// How much of a command's output is wanted.
#[derive(Default)]
pub(crate) struct Glimpse<'a> {
    /// In bytes of its text.
    pub from: usize,
    /// How long to wait for its end, if not for ever.
    pub patience: Option<Duration>,
    pub sandbox: Option<&'a Sandbox>,
    /// It is for no model, so an empty one is left empty.
    pub is_bare: bool,
}

impl Tools {
    pub(crate) async fn shell(
        &self,
        shell: &Shell,
        effect: &Effect,
        permit: &Permit,
        live: Live<'_>,
    ) -> Ran<(Output, Option<Aftermath>)> {
        let (mut sandbox, is_background) =
            (self.sandbox(shell, permit).await, shell.background || shell.service || shell.pty);
        if let Some(sandbox) = &mut sandbox {
            sandbox.withheld.retain(|name| !shell.variables.contains_key(name));
        }
        let command = Command {
            session: self.session.to_string(),
            script: shell.command.clone(),
            inherit: self.inherits,
            input: if shell.pty {
                Stdin::Terminal
            } else if is_background {
                Stdin::Pipe
            } else {
                Stdin::default()
            },
            sandbox: sandbox.clone(),
            is_trusted: sandbox.is_none(),
            authorship: self
                .authorship_in(sandbox.as_ref(), true)
                .filter(|_| !drover_policy::only_reads(&shell.command)),
            cwd: self.cwd.clone(),
            env: self.variables.clone().into_iter().chain(shell.variables.clone()).collect(),
            timeout: Duration::from_secs(if shell.service { MAX_SECONDS * 365 } else { MAX_SECONDS }),
        };
        self.executor.start(effect, command).await.map_err(lost)?;
        let seconds = shell.timeout.filter(|seconds| *seconds > 0).unwrap_or(USUAL_SECONDS).min(MAX_SECONDS);
        let glimpse = Glimpse {
            from: 0,
            patience: (!shell.is_own).then(|| Duration::from_secs(seconds)),
            sandbox: sandbox.as_ref(),
            is_bare: shell.is_own,
        };
        let (output, has_ended) = match is_background {
            true => (Output::ok(format!("[It runs as the process {}.]", effect.id)), false),
            false => self.collect(effect, glimpse, live).await,
        };
        if !has_ended && !is_background {
            // If the executor has gone, so has the command.
            drop(self.executor.move_to_background(effect).await);
        }
        Ok((
            output,
            (!has_ended).then(|| Aftermath::Detached { command: shell.command.clone(), service: shell.service }),
        ))
    }

    /// Its output, and whether it has ended.
    pub(crate) async fn collect(
        &self,
        effect: &Effect,
        Glimpse { from, patience, sandbox, is_bare }: Glimpse<'_>,
        live: Live<'_>,
    ) -> (Output, bool) {
        let (mut transcript, mut offset) = (Transcript::new(&self.masker), 0);
        let follow = async {
            loop {
                let chunk = match self.executor.follow(effect, offset).await {
                    Ok(chunk) => chunk,
                    Err(error) => break lost(error),
                };
                if chunk.offset > offset {
                    transcript.skip(chunk.offset - offset);
                }
                offset = chunk.offset + chunk.bytes.len() as u64;
                let (at, text) = (transcript.offset(), transcript.push(&chunk.bytes, chunk.outcome.is_some()));
                if !text.is_empty() && at >= from as u64 {
                    live(at, &text);
                }
                match chunk.outcome {
                    Some(outcome) => break conclude(outcome),
                    None if transcript.overflows() => tokio::time::sleep(FLOOD_PAUSE).await,
                    None => {}
                }
            }
        };
        let ended = tokio::time::timeout(patience.unwrap_or(Duration::MAX), follow).await.ok();
        let (has_ended, mut printed) = (ended.is_some(), transcript.into_text());
        let mut end = ended.unwrap_or_else(|| {
            Output::ok(format!(
                "[It runs on, as the process {}. Read on from offset {}.]",
                effect.id,
                printed.len().min(MAX_HEAD)
            ))
        });
        printed.drain(..printed.floor_char_boundary(from));
        if let Some(hint) = sandbox.and_then(|sandbox| self.hint(sandbox, &printed, end.outcome == ToolOutcome::Error))
        {
            end.text = format!("{}\n{hint}", end.text).trim_start().to_owned();
        }
        let text = match (printed.is_empty(), end.text.is_empty()) {
            (true, true) if is_bare => printed,
            (true, true) => "[No output.]".to_owned(),
            (true, false) => end.text,
            (false, true) => printed,
            (false, false) => format!("{}\n{}", printed.strip_suffix('\n').unwrap_or(&printed), end.text),
        };
        if is_bare && end.outcome == ToolOutcome::Ok && text.len() <= MAX_BARE_BYTES {
            return (Output::ok(text), has_ended);
        }
        (Output::bounded(end.outcome, text, &*self.blobs).await, has_ended)
    }
}
