//! How a command or a write ended in the executor, in words for the model.
//!
//! `Forestalled` means cancelled before it ever ran. `daemon` says that a command has left processes running.

use drover_exec::{Error, Outcome};
use drover_protocol::ToolOutcome;

use crate::output::Output;

/// The end of a sentence about a call whose result has been lost.
const UNKNOWN_OUTCOME: &str =
    "so its outcome is unknown. It may have run in whole or in part: check before repeating it.";

/// The output for an outcome. Its text is empty for a command that simply succeeded.
pub fn describe_outcome(outcome: Outcome) -> Output {
    match outcome {
        Outcome::Exited { code, daemon } => {
            let status = (code != 0).then(|| format!("[Exit code {code}.]"));
            let daemon = daemon.then(|| "[It left processes running. Their further output is discarded.]".to_owned());
            let text = status.into_iter().chain(daemon).collect::<Vec<_>>().join("\n");
            let output = if code == 0 { Output::ok(text) } else { Output::error(text) };
            Output { exit_code: Some(code), ..output }
        }
        Outcome::Signalled { signal } => Output::error(format!("[Killed by signal {signal}.]")),
        Outcome::TimedOut { after } => {
            Output::error(format!("[It was ended after {after:?}. Start one that never ends as a `service`.]"))
        }
        Outcome::Cancelled => Output::new(ToolOutcome::Interrupted, "[The command was ended.]"),
        Outcome::Forestalled => Output::new(ToolOutcome::Interrupted, "[Interrupted. The call changed nothing.]"),
        Outcome::Lost => Output::new(
            ToolOutcome::Unknown,
            format!("[The process that watched this command was killed, {UNKNOWN_OUTCOME}]"),
        ),
        Outcome::Written { note } => Output::ok(note),
        Outcome::Stale => {
            Output::error("Something else changed the file just now, so nothing was written. Read it again.")
        }
        Outcome::Failed { reason } => Output::error(reason),
    }
}

/// The output for a failed request to the executor that may have had an effect.
pub fn executor_failure(error: Error) -> Output {
    match error {
        Error::Refused(reason) => Output::error(reason),
        Error::Unknown => {
            Output::new(ToolOutcome::Unknown, format!("[The executor of this call is gone, {UNKNOWN_OUTCOME}]"))
        }
        Error::Unreachable(reason) => Output::new(
            ToolOutcome::Unknown,
            format!("[The executor of this call cannot be reached ({reason}), {UNKNOWN_OUTCOME}]"),
        ),
    }
}
