//! Reads a client's request.

use crate::codec::{Reader, unseal};
use crate::json::{Json, joined};
use crate::{Call, Dialect, Error, Media, Part, Raw, Reasoning, Role, Text, ToolResult};

#[rustfmt::skip]
const CARRIED: &[&str] = &[
    "model", "input", "instructions", "stream", "tools", "tool_choice", "parallel_tool_calls", "text", "reasoning",
    "max_output_tokens", "temperature", "top_p", "prompt_cache_key", "previous_response_id", "store", "include",
];
const MATTER: &[&str] = &["conversation", "prompt", "top_logprobs", "moderation", "storage_routing", "max_tool_calls"];

pub(crate) fn read(root: Json, reader: &mut Reader) -> Result<(), Error> {
    if root.get("background").is_set() {
        return Err(Error::invalid("the gateway does not run background responses; leave background out"));
    }
    reader.account(root, CARRIED, MATTER);
    if root.get("include").items().any(|extra| extra.tag().ends_with(".logprobs")) {
        reader.refuse("logprobs");
    }
    reader.account(root.get("text"), &["format"], &[]);
    reader.sampling(root, ["max_output_tokens", "top_p", "stop"])?;
    reader.effort(root.get("reasoning").get("effort"));
    reader.openai_choice(root.get("tool_choice"));
    reader.openai_format(root.get("text").get("format"));
    reader.request.serial_calls = root.get("parallel_tool_calls").bool() == Some(false);
    reader.request.cache_key = root.get("prompt_cache_key").filled();
    reader.request.system.extend(root.get("instructions").filled());
    read_tools(root, None, reader)?;

    let input = root.get("input");
    if input.is_string() {
        reader.push(Role::User, vec![Part::Text(input.text())], None);
        return Ok(());
    }
    if !input.is_set() && !root.get("prompt").is_set() && !root.get("conversation").is_set() {
        return Err(Error::invalid("input must be text, or list at least one item"));
    }
    // When the provider holds part of the conversation, a result without its call is no fault to repair.
    let is_whole = !root.get("conversation").is_set() && input.items().all(|item| kind_of(item) != "item_reference");
    root.objects("input")?.try_for_each(|item| read_item(item, is_whole, reader))
}

fn read_tools(holder: Json, namespace: Option<&Text>, reader: &mut Reader) -> Result<(), Error> {
    for tool in holder.objects("tools")? {
        match tool.get("type").tag() {
            "function" => reader.function(tool, tool.get("parameters").raw())?.namespace = namespace.cloned(),
            "custom" => reader.freeform(tool, tool.get("format"))?.namespace = namespace.cloned(),
            "namespace" if namespace.is_none() => {
                let first = reader.request.tools.len();
                read_tools(tool, Some(&tool.get("name").text()), reader)?;
                // Said once, since it can be pages long.
                if let Some(first) = reader.request.tools.get_mut(first) {
                    let both = [&tool.get("description").text(), &first.description];
                    first.description = Raw::of(joined(both.into_iter(), "\\n\\n")).unquote();
                }
            }
            // It may search only OpenAI's own cache. Elsewhere no search is closer to that than a live one.
            kind if kind.starts_with("web_search") && tool.get("external_web_access").bool() == Some(false) => {
                reader.ignored.push("web_search".into());
            }
            kind if kind.starts_with("web_search") => {
                reader.request.web_search = true;
                reader.account(tool, &["type", "external_web_access"], &["filters"]);
            }
            kind => reader.refuse(&format!("the tool type {kind:?}")),
        }
    }
    Ok(())
}

fn kind_of(item: Json<'_>) -> &str {
    match item.get("type").tag() {
        "" if item.get("role").is_some() || !item.get("id").is_some() => "message",
        "" => "item_reference",
        kind => kind,
    }
}

/// An item that no other dialect has a part for becomes an entry with nothing but its source.
fn read_item(item: Json, is_whole: bool, reader: &mut Reader) -> Result<(), Error> {
    let id = item.get("call_id").text();
    let name = item.get("name").text();
    let namespace = item.get("namespace").filled();
    let (role, parts) = match kind_of(item) {
        "message" => {
            let role = match item.get("role").tag() {
                "system" | "developer" => Role::System,
                "user" => Role::User,
                "assistant" => Role::Assistant,
                other => {
                    let roles = "system, developer, user or assistant";
                    return Err(Error::invalid(format!("a message has the role {other:.40}; use {roles}")));
                }
            };
            (role, read_content(item.get("content"), reader))
        }
        "function_call" => {
            (Role::Assistant, vec![Part::Call(Call { namespace, ..Call::new(id, name, item.get("arguments").text()) })])
        }
        "custom_tool_call" => (
            Role::Assistant,
            vec![Part::Call(Call { namespace, ..Call::freeform(id, name, item.get("input").text()) })],
        ),
        "function_call_output" | "custom_tool_call_output" if is_whole => {
            let content = read_content(item.get("output"), reader);
            (Role::User, vec![Part::Result(ToolResult { name, ..ToolResult::new(id, content, false) })])
        }
        "reasoning" => match unseal(&item.get("encrypted_content").text()) {
            Some(carried) => {
                reader.push(Role::Assistant, carried, None);
                return Ok(());
            }
            None => {
                let issuer = Some(Dialect::Responses.name().into());
                (Role::Assistant, vec![Part::Reasoning(Reasoning { issuer, ..Reasoning::default() })])
            }
        },
        // Other models have the text that followed from it.
        "web_search_call" => (Role::Assistant, Vec::new()),
        "additional_tools" => {
            read_tools(item, None, reader)?;
            (Role::System, Vec::new())
        }
        kind => {
            reader.refuse(&format!("an item of type {kind:?}"));
            (if kind.ends_with("_call") { Role::Assistant } else { Role::User }, Vec::new())
        }
    };
    reader.push(role, parts, Some(item));
    Ok(())
}

fn read_content(content: Json, reader: &mut Reader) -> Vec<Part> {
    let read = |part: Json| match part.get("type").tag() {
        _ if part.is_string() => Part::Text(part.text()),
        "input_text" | "output_text" | "text" | "refusal" => {
            Part::Text(part.get("text").or(part.get("refusal")).text())
        }
        "input_image" if part.get("image_url").is_set() => {
            Part::Media(Media::from_url(part.get("image_url").text(), "image/*"))
        }
        "input_file" if part.get("file_data").is_set() => Part::Media(Media::from_file(part)),
        "input_file" if part.get("file_url").is_set() => {
            Part::Media(Media::from_url(part.get("file_url").text(), "application/pdf"))
        }
        "input_image" | "input_file" => reader.opaque(part, "a file given by file_id"),
        other => reader.opaque(part, &format!("content of type {other:?}")),
    };
    content.each().map(read).collect()
}
