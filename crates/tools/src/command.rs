//! Following the output of a command in the executor.
//!
//! An `Effect` here is the executor's name for one command: the call's id, and the incarnation that runs it.
//!
//! Of a very long output, only the first [`MAX_HEAD`] bytes and the end are kept. Once it is that long, it `overflows`.

use std::time::Duration;

use drover_exec::{Effect, MAX_HEAD, Sandbox};
use drover_protocol::ToolOutcome;

use crate::{
    command_output::{CommandOutput, last_frames},
    outcome::{describe_outcome, executor_failure},
    output::{LiveOutput, Output},
    sandbox_hint::sandbox_hint,
    tools::Tools,
};

/// The longest that a call waits for a command, and that a command other than a service runs.
pub const MAX_COMMAND_SECONDS: u64 = 24 * 60 * 60;
/// The pause between reads of a flood of output, of which only the end is kept anyway.
const FLOOD_PAUSE: Duration = Duration::from_millis(100);
/// The most output of a successful command that a workflow's later steps get whole.
const MAX_INTERNAL_BYTES: usize = 256 << 10;

/// How to read a command's output.
#[derive(Default)]
pub struct ReadOptions<'a> {
    /// Where to begin, in bytes of its text.
    pub from: usize,
    /// How long to wait for the command to end. `None` waits for ever.
    pub timeout: Option<Duration>,
    /// The command's sandbox, if a hint should say when that may have stopped it.
    pub sandbox: Option<&'a Sandbox>,
    /// Whether the output is for Drover and not for a model. Then it may be longer, and an empty one stays empty.
    pub is_internal: bool,
}

/// What a command has printed so far, with a line about its state.
pub struct CommandProgress {
    pub output: Output,
    pub has_ended: bool,
}

/// Waits until the command ends or the timeout passes, and returns what it has printed. `live` gets that as it comes.
pub async fn read(tools: &Tools, effect: &Effect, options: ReadOptions<'_>, live: LiveOutput<'_>) -> CommandProgress {
    let mut received = CommandOutput::new(&tools.masker);
    let following = follow(tools, effect, &mut received, options.from as u64, live);
    let ended = tokio::time::timeout(options.timeout.unwrap_or(Duration::MAX), following).await.ok();
    let has_ended = ended.is_some();
    let mut printed = received.into_text();
    let mut status = ended.unwrap_or_else(|| {
        let offset = printed.len().min(MAX_HEAD);
        Output::ok(format!("[It runs on, as the process {}. Read on from offset {offset}.]", effect.id))
    });
    printed.drain(..printed.floor_char_boundary(options.from));
    // A workflow's later steps may use the output as data.
    let is_data = options.is_internal && status.outcome == ToolOutcome::Ok;
    if !is_data {
        // Of a line that is drawn again and again, such as a progress bar, only the last state is kept.
        printed = last_frames(printed);
    }
    if let Some(sandbox) = options.sandbox
        && let Some(hint) = sandbox_hint(tools, sandbox, &printed, status.outcome == ToolOutcome::Error)
    {
        status.text = format!("{}\n{hint}", status.text).trim_start().to_owned();
    }
    let text = match (printed.is_empty(), status.text.is_empty()) {
        (true, true) if options.is_internal => printed,
        (true, true) => "[No output.]".to_owned(),
        (true, false) => status.text,
        (false, true) => printed,
        (false, false) => format!("{}\n{}", printed.strip_suffix('\n').unwrap_or(&printed), status.text),
    };
    let output = if is_data && text.len() <= MAX_INTERNAL_BYTES {
        Output::ok(text)
    } else {
        Output::bounded(status.outcome, text, tools.max_output_bytes, &*tools.blobs).await
    };
    CommandProgress { output: Output { exit_code: status.exit_code, ..output }, has_ended }
}

/// Adds the command's output to `received` until the command ends, and says how it ended.
async fn follow(
    tools: &Tools,
    effect: &Effect,
    received: &mut CommandOutput<'_>,
    live_from: u64,
    live: LiveOutput<'_>,
) -> Output {
    let mut offset = 0;
    loop {
        let chunk = match tools.executor.follow(effect, offset).await {
            Ok(chunk) => chunk,
            Err(error) => return executor_failure(error),
        };
        if chunk.offset > offset {
            received.skip(chunk.offset - offset);
        }
        offset = chunk.offset + chunk.bytes.len() as u64;
        let text_offset = received.offset();
        let text = received.push(&chunk.bytes, chunk.outcome.is_some());
        if !text.is_empty() && text_offset >= live_from {
            live(text_offset, &text);
        }
        if let Some(outcome) = chunk.outcome {
            return describe_outcome(outcome);
        }
        if received.overflows() {
            tokio::time::sleep(FLOOD_PAUSE).await;
        }
    }
}
