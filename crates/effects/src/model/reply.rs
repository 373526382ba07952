//! One step of a turn: the model's next message, shown and saved as it is written.
//!
//! A [`PromptUpdate`] is the last step's prompt with the history's new entries, and `keep` saves the built prompt for
//! the next step. A provider *pauses* a reply when it wants to be called again to go on with it. A reply `has_fallback`
//! if its alias has another model left to try.

use std::{convert::Infallible, time::Duration};

use drover_models::{self as models, ReplyDelta, Router, Stop, StopDetail, Text};
use drover_protocol::{CallId, DeltaKind, Part, StepFault, ToolCall};
use drover_requests::ids::random;
use drover_session::{Ending, Failure, Reply};

use super::{ModelCaller, prompt::PromptUpdate};
use crate::deltas::DeltaWriter;

/// The stop reasons with which providers say that a reply ends in a tool call. Some servers drop a call that they cannot parse.
const REASONS_FOR_A_CALL: [&str; 3] = ["tool_calls", "function_call", "tool_use"];
const SAVE_EVERY: Duration = Duration::from_millis(500);
/// How often one step lets a provider go on: after a hosted tool's pause, or with Gemini's continuation token.
const MAX_PAUSES: usize = 8;
/// The text that replaces the arguments of a call that the model did not get to finish. It is not JSON, so the call is
/// refused.
const CUT_OFF: &str = "(cut off at the limit for one reply; do this in smaller parts)";

impl ModelCaller {
    /// Asks the model for its next message. A failure carries the text that had been written by then.
    pub(crate) async fn reply(self, update: PromptUpdate, attempt: u32, deltas: DeltaWriter) -> Result<Reply, Failure> {
        let result = tokio::select! {
            result = self.stream(update, &deltas) => result,
            never = self.save_drafts(attempt, &deltas) => match never {},
        };
        result.map_err(|failure| Failure { partial: deltas.text_from(0), ..failure })
    }

    /// Saves the text so far at intervals, so that a crash loses little. It never returns.
    async fn save_drafts(&self, attempt: u32, deltas: &DeltaWriter) -> Infallible {
        let mut saved = 0;
        loop {
            tokio::time::sleep(SAVE_EVERY).await;
            let new = deltas.text_from(saved);
            let length = new.len();
            if length > 0 && self.store.save_draft(&self.session, attempt, saved as u64, new).await.is_ok() {
                saved += length;
            }
        }
    }

    /// Calls the model, and calls it again each time that the provider pauses the reply.
    async fn stream(&self, update: PromptUpdate, deltas: &DeltaWriter) -> Result<Reply, Failure> {
        let mut current = self.build_prompt(update).await.map_err(|error| Failure::new(StepFault::Transient, error))?;
        current.prompt().reply_options.wants_json = self.wants_json;
        let is_first_reply = current.prompt().request().messages.iter().all(|it| it.role != models::Role::Assistant);
        let mut reply = Reply::default();
        let mut streamed = Streamed { deltas, text: 0, reasoning: 0, calls: Vec::new(), is_text_withdrawn: false };
        let mut model = self.model.clone();
        for pauses in 0.. {
            let answer = match self.call(&model, current.prompt(), &mut |piece| streamed.add(piece)).await {
                Ok(answer) => answer,
                Err(failure) if pauses > 0 => return Err(failure),
                Err(failure) => {
                    current.keep();
                    return Err(failure);
                }
            };
            let models::Reply { parts, citations, stop, .. } = answer.reply;
            reply.model = answer.model;
            reply.usage += answer.usage;
            reply.warnings.extend(answer.warnings);
            reply.parts.extend(parts.iter().filter_map(part));
            reply.parts.extend(sources(&citations));
            if pauses < MAX_PAUSES && stop == Stop::Paused {
                current.prompt().push(models::Message::new(models::Role::Assistant, parts));
                continue;
            }
            if pauses < MAX_PAUSES
                && let Some(token) = answer.stop_detail.continuation.clone()
            {
                // The token means nothing to another model of the alias.
                model.clone_from(&reply.model);
                current.prompt().continue_from(token);
                continue;
            }

            // `prompt_cut` is a message for the user, set if the model's server has silently dropped part of the
            // prompt.
            reply.ending = answer.prompt_cut.map_or_else(|| ending(stop, &answer.stop_detail), Ending::PromptCut);
            if is_first_reply {
                reply.warnings.extend(self.router.small_window_warning(&self.settings, &reply.model));
            }
            reply.has_fallback = Router::has_fallback(&self.settings, &self.model, &reply.model, &self.skipped_models);
            // The model must learn that its call came to nothing.
            let finished = reply.parts.iter().filter(|part| matches!(part, Part::ToolCall(_))).count();
            if stop == Stop::Length
                && let Some(unfinished) = streamed.calls.get(finished)
            {
                reply.parts.push(call(None, unfinished.clone(), CUT_OFF.to_owned()));
            }
            // After a pause the prompt holds more than the history does.
            if pauses == 0 {
                current.keep();
            }
            break;
        }
        Ok(reply)
    }
}

/// How much of each kind has been written to the session's stream.
struct Streamed<'a> {
    deltas: &'a DeltaWriter,
    text: u64,
    reasoning: u64,
    /// The names of the calls that have begun.
    calls: Vec<String>,
    /// The text that was shown has turned out to be reasoning. Readers cannot take a delta back, so the answer is not
    /// streamed after it, and comes with the message.
    is_text_withdrawn: bool,
}

impl Streamed<'_> {
    fn add(&mut self, piece: ReplyDelta) {
        let (kind, offset, text) = match piece {
            ReplyDelta::TextWithdrawn => {
                self.is_text_withdrawn = true;
                // This empties the draft, which would stay in the conversation after an interruption.
                return self.deltas.write(DeltaKind::Text, 0, "");
            }
            ReplyDelta::Text(_) if self.is_text_withdrawn => return,
            ReplyDelta::Text(text) => (DeltaKind::Text, &mut self.text, text),
            ReplyDelta::Reasoning(text) => (DeltaKind::Reasoning, &mut self.reasoning, text),
            ReplyDelta::Call(name) => return self.calls.push(name),
        };
        self.deltas.write(kind, *offset, &text);
        *offset += text.len() as u64;
    }
}

fn ending(stop: Stop, detail: &StopDetail) -> Ending {
    match stop {
        Stop::Refusal => Ending::Refused(detail.to_string()),
        Stop::Length if detail.is_context_full => Ending::ContextFull(detail.to_string()),
        Stop::Length => Ending::CutOff(format!("{detail}; max_output_tokens raises the limit for one reply")),
        Stop::Paused => Ending::CutOff(format!("{detail}; the provider's own tool did not finish")),
        Stop::End if detail.is_premature => Ending::CutOff(detail.to_string()),
        Stop::End if REASONS_FOR_A_CALL.iter().any(|reason| detail.reason.eq_ignore_ascii_case(reason)) => {
            Ending::CutOff(format!("{detail}; the provider announced a tool call, and sent none"))
        }
        Stop::End | Stop::Calls | Stop::Sequence => Ending::Finished,
    }
}

fn part(part: &models::Part) -> Option<Part> {
    let string = |text: &Text| text.decode().into_owned();
    Some(match part {
        models::Part::Text(text) => Part::Text { text: string(text) },
        models::Part::Reasoning(thought) => Part::Reasoning {
            text: string(&thought.text),
            signature: thought.signature.as_ref().map(string),
            issuer: thought.issuer.as_ref().map(string),
        },
        models::Part::Call(made) => call(Some(string(&made.id)), string(&made.name), string(&made.arguments)),
        _ => return None,
    })
}

/// Makes a tool call with a new id. `upstream_id` is the provider's id for it.
fn call(upstream_id: Option<String>, name: String, arguments: String) -> Part {
    let id = CallId::from_bits(random());
    Part::ToolCall(ToolCall {
        upstream_id: upstream_id.unwrap_or_else(|| id.to_string()),
        id,
        name,
        arguments,
        by_agent: false,
    })
}

/// The pages that the model has cited, as a list to append to its text.
fn sources(citations: &[models::Citation]) -> Option<Part> {
    let lines: String =
        citations.iter().map(|page| format!("\n- {} {}", page.title.decode(), page.url.decode())).collect();
    (!lines.is_empty()).then(|| Part::Text { text: format!("\n\nSources:{lines}") })
}
