//! OpenAI's Responses.

pub(crate) mod provider;
pub(crate) mod reply;
pub(crate) mod request;

use crate::Call;
use crate::json::{Emit, emit_with, fields, obj};

fn write_call(call: &Call, more: impl Emit) -> impl Emit {
    emit_with(move |out| {
        let rest = fields! {"call_id": &call.id, "namespace": &call.namespace, "name": &call.name; &more};
        match call.freeform {
            true => out.put(obj! {"type": "custom_tool_call", "input": call.freeform_input(); rest}),
            false => out.put(obj! {"type": "function_call", "arguments": &call.arguments; rest}),
        }
    })
}
