//! Running the hooks that follow an external agent's call.
//!
//! The call has the name and the arguments of the native agent's tool. `native_calls` takes a change of several files
//! apart into one call for each.

use drover_protocol::{CallId, ToolOutcome};
use serde_json::Value;

use super::native_call::native_calls;
use crate::{hooks::extend_unique, output::Output, tools::Tools};

/// What the hooks make of the result of an external agent's call.
#[derive(Debug, Default)]
pub struct HookFeedback {
    /// What the model is to get in place of the output.
    pub output: Option<String>,
    /// Whether that differs from the output only by masked secrets.
    pub is_only_masked: bool,
    /// What the model is to be told besides.
    pub note: Option<String>,
    /// Why the turn must end, if a hook says so.
    pub stops_turn: Option<String>,
    /// Warnings for the user.
    pub warnings: Vec<String>,
}

impl Tools {
    /// Runs the hooks that follow a call, for each of its files.
    pub async fn after_external_call(
        &self,
        id: &CallId,
        name: &str,
        input: &Value,
        outcome: ToolOutcome,
        output: &str,
    ) -> HookFeedback {
        let mut given = self.mask(output);
        if name == "read" && outcome == ToolOutcome::Ok {
            // Number the lines, as the native `read` does.
            given = given.lines().zip(1..).map(|(line, number)| format!("{number}\t{line}\n")).collect();
        }
        let mut feedback = HookFeedback::default();
        let mut notes = Vec::new();
        for call in native_calls(name, input) {
            let (after, warnings) =
                self.run_post_tool_hooks(id, call.name, &call.arguments, Output::new(outcome, given.clone())).await;
            extend_unique(&mut feedback.warnings, warnings);
            feedback.stops_turn = feedback.stops_turn.or(after.stops_turn);
            // The hooks' notes follow the output. If it has changed in any other way, a hook has replaced it.
            let added = after.text.strip_prefix(&given).filter(|rest| rest.is_empty() || rest.starts_with("\n[A hook"));
            match added {
                Some("") => {}
                Some(note) => extend_unique(&mut notes, vec![note.trim().to_owned()]),
                // The result of a change tells nothing that the model has not written itself.
                None if matches!(name, "write" | "edit") => extend_unique(&mut notes, vec![after.text]),
                None if name == "read" => feedback.output = Some(without_line_numbers(&after.text)),
                None => feedback.output = Some(after.text),
            }
        }
        let masked = self.mask(output);
        if feedback.output.is_none() && masked != output && !matches!(name, "write" | "edit") {
            feedback.output = Some(masked);
            feedback.is_only_masked = true;
        }
        feedback.note = (!notes.is_empty()).then(|| notes.join("\n"));
        feedback
    }
}

fn without_line_numbers(listing: &str) -> String {
    let lines = listing.lines().map(|line| match line.split_once('\t') {
        Some((number, rest)) if number.parse::<usize>().is_ok() => rest,
        _ => line,
    });
    lines.collect::<Vec<_>>().join("\n")
}
