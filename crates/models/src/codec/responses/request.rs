//! Reads the request of a client that speaks OpenAI's Responses.
//!
//! A reasoning item may hold another provider's reasoning, which Drover wrapped into it in an earlier reply.
//!
//! The `RequestReader` builds the dialect-neutral request. What is *untranslatable* fails only if the provider speaks
//! another dialect, and what is `ignored` is then left out. A message's *source* is the client's own JSON, which a
//! provider of this dialect gets; it is dropped if it holds anything that Drover made. A *freeform* tool takes plain
//! text in place of JSON. The `issuer` of reasoning is who wrote it.
//!
//! A `Json` is a view of a value that may be absent; `is_truthy` means that it is set, and not `false`, zero or empty.
//! `Text` is a string that keeps its JSON escapes, and `Raw` is the bytes of one JSON value.

use crate::codec::{RequestReader, unwrap_reasoning};
use crate::json::{Json, joined};
use crate::{Call, Dialect, Error, Media, Part, Raw, Reasoning, Role, Text, ToolResult};

/// The members of a request that Drover reads, and can pass on in any dialect.
#[rustfmt::skip]
const TRANSLATED_KEYS: &[&str] = &[
    "model", "input", "instructions", "stream", "tools", "tool_choice", "parallel_tool_calls", "text", "reasoning",
    "max_output_tokens", "temperature", "top_p", "prompt_cache_key", "previous_response_id", "store", "include",
];
/// The members that change the answer, and that no other dialect can express.
const UNTRANSLATABLE_KEYS: &[&str] =
    &["conversation", "prompt", "top_logprobs", "moderation", "storage_routing", "max_tool_calls"];

pub(crate) fn read(root: Json, reader: &mut RequestReader) -> Result<(), Error> {
    if root.get("background").is_truthy() {
        return Err(Error::invalid("the gateway does not support background responses; leave background out"));
    }
    // A member that is set and in neither list is noted as ignored.
    reader.check_members(root, TRANSLATED_KEYS, UNTRANSLATABLE_KEYS);
    if root.get("include").items().any(|extra| extra.as_str().ends_with(".logprobs")) {
        reader.mark_untranslatable("logprobs");
    }
    reader.check_members(root.get("text"), &["format"], &[]);
    reader.read_sampling(root, ["max_output_tokens", "top_p", "stop"])?;
    reader.read_effort(root.get("reasoning").get("effort"));
    reader.read_openai_tool_choice(root.get("tool_choice"));
    reader.read_openai_format(root.get("text").get("format"));
    reader.request.serial_calls = root.get("parallel_tool_calls").bool() == Some(false);
    reader.request.cache_key = root.get("prompt_cache_key").non_empty();
    reader.request.system.extend(root.get("instructions").non_empty());
    read_tools(root, None, reader)?;

    let input = root.get("input");
    if input.is_string() {
        reader.push_message(Role::User, vec![Part::Text(input.text())], None);
        return Ok(());
    }
    if !input.is_truthy() && !root.get("prompt").is_truthy() && !root.get("conversation").is_truthy() {
        return Err(Error::invalid("input must be text, or list at least one item"));
    }
    // When the provider holds part of the conversation, a result without its call is no fault to repair.
    let is_whole = !root.get("conversation").is_truthy() && input.items().all(|item| kind_of(item) != "item_reference");
    root.objects("input")?.try_for_each(|item| read_item(item, is_whole, reader))
}

fn read_tools(holder: Json, namespace: Option<&Text>, reader: &mut RequestReader) -> Result<(), Error> {
    for tool in holder.objects("tools")? {
        match tool.get("type").as_str() {
            "function" => reader.add_function_tool(tool, tool.get("parameters").raw())?.namespace = namespace.cloned(),
            "custom" => reader.add_freeform_tool(tool, tool.get("format"))?.namespace = namespace.cloned(),
            "namespace" if namespace.is_none() => {
                let first = reader.request.tools.len();
                read_tools(tool, Some(&tool.get("name").text()), reader)?;
                // The namespace's description goes on its first tool only, since it can be pages long.
                if let Some(first) = reader.request.tools.get_mut(first) {
                    let both = [&tool.get("description").text(), &first.description];
                    first.description = Raw::of(joined(both.into_iter(), "\\n\\n")).string_content();
                }
            }
            // This tool may search only OpenAI's own cache. Other providers have only live search, so it is left out.
            kind if kind.starts_with("web_search") && tool.get("external_web_access").bool() == Some(false) => {
                reader.ignored.push("web_search".into());
            }
            kind if kind.starts_with("web_search") => {
                reader.request.web_search = true;
                reader.check_members(tool, &["type", "external_web_access"], &["filters"]);
            }
            kind => reader.mark_untranslatable(&format!("the tool type {kind:?}")),
        }
    }
    Ok(())
}

fn kind_of(item: Json<'_>) -> &str {
    match item.get("type").as_str() {
        "" if item.get("role").is_some() || !item.get("id").is_some() => "message",
        "" => "item_reference",
        kind => kind,
    }
}

/// Reads one item of `input`. One that no other dialect has a part for becomes a message with no parts, and only its
/// original JSON.
fn read_item(item: Json, is_whole: bool, reader: &mut RequestReader) -> Result<(), Error> {
    let id = item.get("call_id").text();
    let name = item.get("name").text();
    let namespace = item.get("namespace").non_empty();
    let (role, parts) = match kind_of(item) {
        "message" => {
            let role = match item.get("role").as_str() {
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
        "reasoning" => match unwrap_reasoning(&item.get("encrypted_content").text()) {
            Some(carried) => {
                reader.push_message(Role::Assistant, carried, None);
                return Ok(());
            }
            None => {
                let issuer = Some(Dialect::Responses.name().into());
                (Role::Assistant, vec![Part::Reasoning(Reasoning { issuer, ..Reasoning::default() })])
            }
        },
        // Other providers do not get the search itself, only the answer that was based on it.
        "web_search_call" => (Role::Assistant, Vec::new()),
        "additional_tools" => {
            read_tools(item, None, reader)?;
            (Role::System, Vec::new())
        }
        kind => {
            reader.mark_untranslatable(&format!("an item of type {kind:?}"));
            (if kind.ends_with("_call") { Role::Assistant } else { Role::User }, Vec::new())
        }
    };
    reader.push_message(role, parts, Some(item));
    Ok(())
}

fn read_content(content: Json, reader: &mut RequestReader) -> Vec<Part> {
    // An opaque part is kept as the client wrote it, and is untranslatable.
    let read = |part: Json| match part.get("type").as_str() {
        _ if part.is_string() => Part::Text(part.text()),
        "input_text" | "output_text" | "text" | "refusal" => {
            Part::Text(part.get("text").or(part.get("refusal")).text())
        }
        "input_image" if part.get("image_url").is_truthy() => {
            Part::Media(Media::from_url(part.get("image_url").text(), "image/*"))
        }
        "input_file" if part.get("file_data").is_truthy() => Part::Media(Media::from_file(part)),
        "input_file" if part.get("file_url").is_truthy() => {
            Part::Media(Media::from_url(part.get("file_url").text(), "application/pdf"))
        }
        "input_image" | "input_file" => reader.opaque_part(part, "a file given by file_id"),
        other => reader.opaque_part(part, &format!("content of type {other:?}")),
    };
    content.one_or_many().map(read).collect()
}
