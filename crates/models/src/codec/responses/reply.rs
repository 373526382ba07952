//! Writes a reply for a client.

use super::write_call;
use crate::codec::{ReplyWriter, seal};
use crate::draft::Step;
use crate::json::{Emit, Field, fields, list, obj, with};
use crate::{Citation, Error, Part, Raw, Reply, Stop, Text, Usage};

pub(crate) fn whole(reply: &Reply, writer: &mut ReplyWriter) {
    writer.items = items(reply, writer);
    writer.items.truncate(reply.shown().len());
    writer.frame(b"", finished(reply, writer));
}

/// The reply as items of a conversation.
pub(crate) fn items(reply: &Reply, writer: &ReplyWriter) -> Vec<Raw> {
    let last_text = reply.parts.iter().rposition(|part| matches!(part, Part::Text(_)));
    let cited = |at| if Some(at) == last_text { &reply.citations[..] } else { &[] };
    reply
        .parts
        .iter()
        .enumerate()
        .map(|(at, part)| item(part, &item_id(part, at, writer), "completed", cited(at)))
        .collect()
}

pub(crate) fn start(_: Usage, writer: &mut ReplyWriter) {
    let response = response("in_progress", (), writer);
    writer.event("response.created", fields! {"response": &response});
    writer.event("response.in_progress", fields! {"response": response});
}

pub(crate) fn step(step: &Step, citations: &[Citation], writer: &mut ReplyWriter) {
    let part = match step {
        Step::Open(part) | Step::Grow(part, _) => *part,
        Step::Close { part, .. } => part,
    };
    let index = writer.index;
    let id = item_id(part, writer.index, writer);
    let at = fields! {"item_id": &id, "output_index": index};
    let in_text = fields! {"content_index": 0; &at};
    let in_summary = fields! {"summary_index": 0; &at};
    let no_logprobs = fields! {"logprobs": list(None::<Raw>)};
    let add = |writer: &mut ReplyWriter| {
        let item = item(part, &id, "in_progress", &[]);
        writer.event("response.output_item.added", fields! {"output_index": index, "item": item});
    };
    match (step, part) {
        // Bare text can be taken out of its wrapper only once that is whole.
        (Step::Open(_) | Step::Grow(..) | Step::Close { cut: true, .. }, Part::Call(call)) if call.freeform => return,
        (Step::Open(_), Part::Text(text)) => {
            add(writer);
            writer.event("response.content_part.added", fields! {"part": output_text(text, &[]); in_text});
        }
        (Step::Open(_), _) => add(writer),
        (Step::Grow(_, more), Part::Call(_)) => {
            writer.event("response.function_call_arguments.delta", fields! {"delta": more; &at})
        }
        (Step::Grow(_, more), Part::Reasoning(own)) => {
            if !writer.begun {
                writer.event(
                    "response.reasoning_summary_part.added",
                    fields! {"part": summary_text(&own.text); &in_summary},
                );
            }
            writer.event("response.reasoning_summary_text.delta", fields! {"delta": more; in_summary});
        }
        (Step::Grow(_, more), _) => {
            writer.event("response.output_text.delta", fields! {"delta": more; (in_text, no_logprobs)})
        }
        (Step::Close { .. }, Part::Text(text)) => {
            writer.event("response.output_text.done", fields! {"text": text; (&in_text, no_logprobs)});
            writer.event("response.content_part.done", fields! {"part": output_text(text, citations); in_text});
        }
        (Step::Close { .. }, Part::Reasoning(own)) if writer.begun => {
            writer.event("response.reasoning_summary_text.done", fields! {"text": &own.text; &in_summary});
            writer.event("response.reasoning_summary_part.done", fields! {"part": summary_text(&own.text); in_summary});
        }
        (Step::Close { .. }, Part::Call(call)) if call.freeform => {
            let head = Part::Call(crate::Call { arguments: Text::default(), ..call.clone() });
            let item = item(&head, &id, "in_progress", &[]);
            writer.event("response.output_item.added", fields! {"output_index": index, "item": item});
            writer.event("response.custom_tool_call_input.delta", fields! {"delta": call.input(); &at});
            writer.event("response.custom_tool_call_input.done", fields! {"input": call.input(); &at});
        }
        (Step::Close { cut: false, .. }, Part::Call(call)) => {
            let done = fields! {"name": &call.name, "arguments": &call.arguments; &at};
            writer.event("response.function_call_arguments.done", done);
        }
        (Step::Close { .. }, _) => {}
    }
    if let Step::Close { cut, .. } = step {
        let item = item(part, &id, if *cut { "incomplete" } else { "completed" }, citations);
        writer.event("response.output_item.done", fields! {"output_index": index, "item": &item});
        writer.items.push(item);
        writer.index += 1;
    }
}

pub(crate) fn end(reply: &Reply, writer: &mut ReplyWriter) {
    let name = if shortfall(reply.stop).is_some() { "response.incomplete" } else { "response.completed" };
    writer.event(name, fields! {"response": finished(reply, writer)});
}

pub(crate) fn fail(error: &Error, writer: &mut ReplyWriter) {
    if writer.frames == 0 {
        start(Usage::default(), writer);
    }
    writer
        .event("response.failed", fields! {"response": response("failed", fields! {"error": error.openai()}, writer)});
}

pub(crate) fn error(error: &Error) -> Raw {
    Raw::of(obj! {"error": error.openai()})
}

fn shortfall(stop: Stop) -> Option<&'static str> {
    match stop {
        Stop::Length | Stop::Paused => Some("max_output_tokens"),
        Stop::Refusal => Some("content_filter"),
        _ => None,
    }
}

fn finished(reply: &Reply, writer: &ReplyWriter) -> Raw {
    let usage = reply.usage;
    let reason = shortfall(reply.stop);
    let usage = obj! {
        "input_tokens": usage.input,
        "input_tokens_details": obj! {"cached_tokens": usage.cached, "cache_write_tokens": usage.cache_written},
        "output_tokens": usage.output,
        "output_tokens_details": obj! {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.input + usage.output,
    };
    let more = fields! {"incomplete_details": reason.map(|reason| obj! {"reason": reason}), "usage": usage};
    response(if reason.is_some() { "incomplete" } else { "completed" }, more, writer)
}

fn response(status: &str, more: impl Emit, writer: &ReplyWriter) -> Raw {
    let unsaid = |name| writer.echo.iter().all(|(key, _)| *key != name);
    let echo = with(|out| writer.echo.iter().for_each(|(key, value)| out.put(Field(key, value))));
    Raw::of(obj! {
        "id": &writer.id,
        "object": "response",
        "created_at": writer.created,
        "status": status,
        "model": &writer.model,
        "output": list(&writer.items),
        "tools": unsaid("tools").then(|| list(None::<Raw>)),
        "tool_choice": unsaid("tool_choice").then_some("auto"),
        "parallel_tool_calls": unsaid("parallel_tool_calls").then_some(true);
        (more, echo)
    })
}

/// OpenAI checks the prefix of an id that comes back to it.
fn item_id(part: &Part, index: usize, writer: &ReplyWriter) -> Text {
    let prefix = match part {
        Part::Reasoning(_) => "rs",
        Part::Call(call) if call.freeform => "ctc",
        Part::Call(_) => "fc",
        _ => "msg",
    };
    format!("{prefix}_{}{index:x}", writer.id.decode().trim_start_matches("resp_")).into()
}

fn item(part: &Part, id: &Text, status: &str, citations: &[Citation]) -> Raw {
    let is_finished = status != "in_progress";
    match part {
        Part::Call(call) => Raw::of(write_call(call, fields! {"id": id, "status": status})),
        Part::Reasoning(own) => Raw::of(obj! {
            "type": "reasoning",
            "id": id,
            "summary": list([&own.text.filled().map(summary_text)]),
            "encrypted_content": is_finished.then(|| seal([part])),
        }),
        Part::Text(text) => {
            let content = is_finished.then(|| output_text(text, citations));
            Raw::of(
                obj! {"type": "message", "id": id, "role": "assistant", "status": status, "content": list([&content])},
            )
        }
        _ => Raw::NULL,
    }
}

fn output_text(text: &Text, citations: &[Citation]) -> impl Emit {
    let annotations = citations.iter().map(|cited| obj! {"type": "url_citation"; cited.openai()});
    obj! {"type": "output_text", "text": text, "annotations": list(annotations)}
}

fn summary_text(text: &Text) -> impl Emit {
    obj! {"type": "summary_text", "text": text}
}
