//! Writes a reply for a client.

use super::{ID_JOINT, finish_reason, write_call};
use crate::codec::{ReplyWriter, seal};
use crate::conversation::pick;
use crate::draft::Step;
use crate::json::{Emit, fields, filled, joined, list, obj, with};
use crate::{Call, Citation, Error, Part, Raw, Reply, Text, Usage};

pub(crate) fn whole(reply: &Reply, writer: &mut ReplyWriter) {
    let mut calls = Vec::new();
    for part in &reply.parts {
        match part {
            Part::Call(call) => calls.push(Raw::of(write_call(call, &carrying_id(call, writer), ()))),
            other => hold(other, writer),
        }
    }
    let content = with(|out| match pick!(reply.parts, Text).next() {
        None if !calls.is_empty() => out.put(Raw::NULL),
        _ => out.put(joined(pick!(reply.parts, Text), "")),
    });
    let message = obj! {
        "role": "assistant",
        "content": content,
        "reasoning_content": filled(joined(pick!(reply.parts, Reasoning).map(|own| &own.text), "")),
        "annotations": annotations(&reply.citations),
        "tool_calls": filled(list(&calls)),
    };
    let choice = obj! {"index": 0, "message": message, "finish_reason": finish_reason(reply.stop)};
    document("chat.completion", choice, Some(reply.usage), writer);
}

pub(crate) fn start(_: Usage, writer: &mut ReplyWriter) {
    delta(fields! {"role": "assistant"}, writer);
}

pub(crate) fn step(step: &Step, _: &[Citation], writer: &mut ReplyWriter) {
    let index = writer.index;
    match step {
        Step::Grow(Part::Text(_), more) => delta(fields! {"content": more}, writer),
        Step::Grow(Part::Reasoning(_), more) => delta(fields! {"reasoning_content": more}, writer),
        Step::Open(Part::Call(call)) if !call.freeform => begin_call(call, writer),
        Step::Grow(Part::Call(call), more) if !call.freeform => {
            let entry = obj! {"index": index, "function": obj! {"arguments": more}};
            delta(fields! {"tool_calls": list([&entry])}, writer);
        }
        // Bare text can be taken out of its wrapper only once that is whole.
        Step::Close { part: Part::Call(call), cut } => {
            if call.freeform && !cut {
                begin_call(call, writer);
            }
            writer.index += usize::from(!(call.freeform && *cut));
        }
        Step::Close { part, .. } => hold(part, writer),
        _ => {}
    }
}

pub(crate) fn end(reply: &Reply, writer: &mut ReplyWriter) {
    let last = obj! {"annotations": annotations(&reply.citations)};
    let choice = obj! {"index": 0, "delta": last, "finish_reason": finish_reason(reply.stop)};
    document("chat.completion.chunk", choice, None, writer);
    if writer.shows_usage {
        document("chat.completion.chunk", (), Some(reply.usage), writer);
    }
}

pub(crate) fn error(error: &Error) -> Raw {
    Raw::of(obj! {"error": error.openai()})
}

fn begin_call(call: &Call, writer: &mut ReplyWriter) {
    let id = carrying_id(call, writer);
    let index = writer.index;
    delta(fields! {"tool_calls": list([&write_call(call, &id, fields! {"index": index})])}, writer);
}

/// Keeps signed reasoning for the next call, and the place of any text among it.
fn hold(part: &Part, writer: &mut ReplyWriter) {
    if !matches!(part, Part::Reasoning(own) if own.signature.is_none()) {
        writer.waiting.push(part.clone());
    }
}

/// Chat has no field for a signature, and a call's id is all that every client sends back.
fn carrying_id(call: &Call, writer: &mut ReplyWriter) -> Text {
    let waiting = std::mem::take(&mut writer.waiting);
    match pick!(waiting, Reasoning).next() {
        None => call.id.clone(),
        Some(_) => Raw::of(joined([&call.id, &seal(&waiting)].into_iter(), ID_JOINT)).unquote(),
    }
}

fn delta(members: impl Emit, writer: &mut ReplyWriter) {
    let choice = obj! {"index": 0, "delta": obj! {; members}, "finish_reason": Raw::NULL};
    document("chat.completion.chunk", choice, None, writer);
}

fn document(kind: &str, choice: impl Emit, usage: Option<Usage>, writer: &mut ReplyWriter) {
    let usage = usage.map(|usage| {
        obj! {
            "prompt_tokens": usage.input,
            "completion_tokens": usage.output,
            "total_tokens": usage.input + usage.output,
            "prompt_tokens_details": obj! {"cached_tokens": usage.cached, "cache_write_tokens": usage.cache_written},
            "completion_tokens_details": obj! {"reasoning_tokens": usage.reasoning},
        }
    });
    let head =
        fields! {"id": writer.id.clone(), "object": kind, "created": writer.created, "model": writer.model.clone()};
    writer.frame(b"", obj! {; (head, fields! {"choices": list([&choice]), "usage": usage})});
}

fn annotations(citations: &[Citation]) -> impl Emit {
    filled(list(citations.iter().map(|cited| obj! {"type": "url_citation", "url_citation": obj! {; cited.openai()}})))
}
