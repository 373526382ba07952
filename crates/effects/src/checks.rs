//! Validates the fields of requests about sessions: titles, tools, variables and messages.
//!
//! A message's `verify` is a command that must pass before its turn completes, and `rounds` is how many tries the turn
//! gets for that. A [`Declaration`] is a tool's name, description and JSON Schema.

use base64::{Engine, prelude::BASE64_STANDARD};
use drover_protocol::{Declaration, NewMessage, Variables};
use drover_requests::{
    Error, Result,
    limits::{MAX_NAME_BYTES, check_length, check_size},
};
use drover_store::Blob;

use crate::{blobs::blob, schema::validator};

const MAX_TEXT_BYTES: usize = 1 << 20;
const MAX_SCHEMA_BYTES: usize = 64 << 10;
const MAX_IMAGES: usize = 20;
const MAX_IMAGE_BYTES: usize = 5 << 20;
const MAX_VARIABLE_BYTES: usize = 1 << 20;
const MAX_TOOLS: usize = 1000;
const MAX_CALLERS_TOOLS: usize = 64;
const MAX_TOOL_NAME_BYTES: usize = 48;
const MAX_DECLARED_BYTES: usize = 256 << 10;
const MAX_ROUNDS: u32 = 100;

/// Checks a title, and puts it on one line.
pub fn title(title: &str) -> Result<String> {
    check_length("the title", title, MAX_NAME_BYTES)?;
    let words: Vec<_> = title.split(|c: char| c.is_whitespace() || c.is_control()).filter(|w| !w.is_empty()).collect();
    if words.is_empty() { Err(Error::invalid("empty_title", "the title is empty")) } else { Ok(words.join(" ")) }
}

/// Checks the names in `allowed_tools`, and puts them in their usual case and order.
pub fn tools(asked: Vec<String>) -> Result<Vec<String>> {
    let known: Vec<_> = drover_tools::declarations().map(|tool| tool.name).collect();
    check_size("allowed_tools", asked.len(), MAX_TOOLS, "names")?;
    asked.iter().try_for_each(|name| check_length("a tool's name", name, MAX_NAME_BYTES))?;
    // MCP tools are named `mcp__SERVER__TOOL`. They are not checked, since a server's tools are unknown until it runs.
    let (mcp_tools, asked): (Vec<_>, Vec<_>) =
        asked.iter().map(|name| name.trim().to_owned()).partition(|name| name.starts_with("mcp__"));
    let asked: Vec<_> = asked.iter().map(|name| name.to_lowercase()).collect();
    if let Some(name) = asked.iter().find(|name| !known.contains(&name.as_str())) {
        return Err(Error::invalid("unknown_tool", format!("unknown tool {name:?}; use {}", known.join(", "))));
    }
    Ok(known.into_iter().map(str::to_owned).filter(|name| asked.contains(name)).chain(mcp_tools).collect())
}

/// Checks a caller's environment variables.
pub fn variables(variables: &Variables) -> Result<&Variables> {
    let size = variables.iter().map(|(name, value)| name.len() + value.len()).sum();
    check_size("env", size, MAX_VARIABLE_BYTES, "bytes")?;
    let unfit =
        |(name, value): &(&String, &String)| name.is_empty() || name.contains(['=', '\0']) || value.contains('\0');
    match variables.iter().find(unfit) {
        Some((name, _)) => {
            Err(Error::invalid("bad_variable", format!("the variable {name:?} has an invalid name or value")))
        }
        None => Ok(variables),
    }
}

/// Validates a message, and returns its images as blobs.
pub fn message(message: &NewMessage) -> Result<Vec<Blob>> {
    check_length("the message", &message.text, MAX_TEXT_BYTES)?;
    check_size("the message", message.images.len(), MAX_IMAGES, "images")?;
    if let Some(schema) = &message.output_schema {
        check_length("the output schema", &schema.to_string(), MAX_SCHEMA_BYTES)?;
        validator(schema).map_err(|why| Error::invalid("bad_schema", why))?;
    }
    check_length("verify", message.verify.as_deref().unwrap_or_default(), MAX_SCHEMA_BYTES)?;
    if message.verify.as_ref().is_some_and(|command| command.trim().is_empty() || command.contains('\0')) {
        return Err(Error::invalid("bad_field", "verify must be a command"));
    }
    if message.rounds.is_some_and(|rounds| !(1..=MAX_ROUNDS).contains(&rounds)) {
        return Err(Error::invalid("bad_field", format!("rounds must be from 1 to {MAX_ROUNDS}")));
    }
    if message.text.trim().is_empty() && message.images.is_empty() {
        return Err(Error::invalid("empty_message", "the message has no text"));
    }
    (1..).zip(&message.images).map(|(number, sent)| image(&format!("image {number}"), &sent.data)).collect()
}

fn image(what: &str, base64: &str) -> Result<Blob> {
    let unfit = |why: &str| Error::invalid("bad_image", format!("{what} is not {why}"));
    // The `base64` program wraps its lines.
    let digits: Vec<_> = base64.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
    let bytes = BASE64_STANDARD.decode(digits).map_err(|_| unfit("in base 64"))?;
    check_size(what, bytes.len(), MAX_IMAGE_BYTES, "bytes")?;
    let media_type = drover_tools::image_type(&bytes).ok_or_else(|| unfit("a PNG, JPEG, GIF or WebP file"))?;
    Ok(blob(media_type, bytes))
}

/// Validates the tools that a client declares for a session, and runs itself.
pub fn callers_tools(tools: Vec<Declaration>) -> Result<Vec<Declaration>> {
    check_size("tools", tools.len(), MAX_CALLERS_TOOLS, "tools")?;
    check_length("tools", &serde_json::json!(tools).to_string(), MAX_DECLARED_BYTES)?;
    for (index, tool) in tools.iter().enumerate() {
        check_callers_tool(tool, &tools[..index])
            .map_err(|why| Error::invalid("bad_tool", format!("the tool {:?}: {why}", tool.name)))?;
    }
    Ok(tools)
}

/// Checks one such tool's name and schema. `earlier` are the tools that were declared before it.
fn check_callers_tool(tool: &Declaration, earlier: &[Declaration]) -> Result<(), String> {
    let name = &tool.name;
    let is_valid_name = (1..=MAX_TOOL_NAME_BYTES).contains(&name.len())
        && !name.contains("__")
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if !is_valid_name {
        return Err(format!(
            "a name must have 1 to {MAX_TOOL_NAME_BYTES} letters, digits, dashes and single underscores"
        ));
    }
    let is_taken = earlier.iter().any(|other| other.name == *name)
        || drover_tools::declarations().any(|builtin| builtin.name == name);
    if is_taken {
        return Err("that name is already in use".to_owned());
    }
    validator(&tool.parameters)?;
    if tool.parameters["type"] != "object" {
        return Err("its parameters must have the type object".to_owned());
    }
    Ok(())
}
