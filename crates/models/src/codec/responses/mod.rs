//! OpenAI's Responses.
//!
//! In `obj!` (an object) and `fields!` (members with no braces), what follows a `;` adds more members, and a member
//! whose value is `None` is left out. An `Emit` is anything that writes itself as JSON.

pub(crate) mod provider;
pub(crate) mod reply;
pub(crate) mod request;

use crate::Call;
use crate::json::{Emit, emit_with, fields, obj};

/// The JSON of a tool call, with the extra members `more`. A *freeform* call has plain text in place of JSON arguments;
/// OpenAI calls its tool `custom`.
fn write_call(call: &Call, more: impl Emit) -> impl Emit {
    emit_with(move |out| {
        let rest = fields! {"call_id": &call.id, "namespace": &call.namespace, "name": &call.name; &more};
        match call.freeform {
            true => out.put(obj! {"type": "custom_tool_call", "input": call.freeform_input(); rest}),
            false => out.put(obj! {"type": "function_call", "arguments": &call.arguments; rest}),
        }
    })
}
