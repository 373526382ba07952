//! Finding the tools of MCP servers, and turning what servers send into outputs.
//!
//! `extras` holds the session's MCP servers, hooks, skills and jobs.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use drover_mcp::{Connection, Failure};
use drover_protocol::{Attachment, ToolOutcome};
use serde_json::Value;

use crate::{
    image::{MAX_IMAGE, image_type},
    output::{Fallible, Output, store_attachment},
    secrets::Secrets,
    tools::Tools,
    variables::secrets_among,
};

const MAX_IMAGES: usize = 8;

/// Finds a tool that the session may use, by its full name, with the connection to its server.
pub async fn find_tool(tools: &Tools, name: &str) -> Fallible<(Arc<Connection>, drover_mcp::Tool)> {
    let missing = || Output::error(format!("No MCP server offers {name:?} now."));
    let server = tools.extras.server_of(name).ok_or_else(missing)?;
    let connection = server.connection().await.map_err(Output::error)?;
    let tool = connection.tools(/* fresh */ false).await.iter().find(|tool| tool.name == name).cloned();
    match tool {
        Some(tool) if tools.extras.allows(name) => Ok((connection, tool)),
        _ => Err(missing()),
    }
}

/// The output of a call that has ended with this result.
pub async fn output(tools: &Tools, result: Result<Value, Failure>) -> Output {
    match result {
        Ok(result) => {
            let outcome = if result["isError"] == true { ToolOutcome::Error } else { ToolOutcome::Ok };
            render(tools, outcome, &result["content"], &result["structuredContent"]).await
        }
        // The call was not carried out: the server refused it, or it was never sent.
        Err(Failure::Refused(why)) => Output::error(mask_printed_headers(tools, &why)),
        Err(Failure::Unknown(why)) => {
            let advice = "The server may have acted: check before repeating the call.";
            Output::new(ToolOutcome::Unknown, format!("[The outcome is unknown, since {why}. {advice}]"))
        }
    }
}

/// Makes an output of content blocks. `structured` is added unless it is null or a block says the same.
pub async fn render(tools: &Tools, outcome: ToolOutcome, blocks: &Value, structured: &Value) -> Output {
    let mut lines = Vec::new();
    let mut images = Vec::new();
    for block in blocks.as_array().into_iter().flatten() {
        lines.push(render_block(tools, block.get("resource").unwrap_or(block), &mut images).await);
    }
    let is_repeated =
        lines.iter().any(|line| serde_json::from_str::<Value>(line).is_ok_and(|value| value == *structured));
    if !structured.is_null() && !is_repeated {
        lines.push(structured.to_string());
    }
    let mut output = if lines.is_empty() {
        Output::new(outcome, "[No output.]")
    } else {
        tools.masked_output(outcome, &mask_printed_headers(tools, &lines.join("\n"))).await
    };
    output.attachments.extend(images);
    output
}

/// Masks the credentials that servers' helpers have printed. The tools' own masker is made before a call, and so before
/// any connection that the call makes.
fn mask_printed_headers(tools: &Tools, text: &str) -> String {
    let printed = tools.extras.servers.iter().flat_map(|server| secrets_among(&server.printed_headers()));
    Secrets { others_answers: printed.collect(), ..Secrets::default() }.apply(None).masker.mask(text)
}

/// The text of one block. If it is an image, that is stored and added to `images`.
async fn render_block(tools: &Tools, block: &Value, images: &mut Vec<Attachment>) -> String {
    if let Some(text) = block["text"].as_str() {
        return text.to_owned();
    }
    let encoded = block["data"].as_str().or(block["blob"].as_str());
    let Some(bytes) = encoded.and_then(|data| BASE64_STANDARD.decode(data).ok()) else { return block.to_string() };
    if let Some(media_type) = image_type(&bytes)
        && bytes.len() <= MAX_IMAGE
        && images.len() < MAX_IMAGES
    {
        return match store_attachment(&*tools.blobs, media_type, bytes).await {
            Ok(image) => {
                images.push(image);
                "[An image.]".to_owned()
            }
            Err(why) => why,
        };
    }
    match block["mimeType"].as_str().unwrap_or("data") {
        kind if kind.starts_with("text/") => String::from_utf8_lossy(&bytes).into_owned(),
        kind => format!("[{} bytes of {kind}, which cannot be shown.]", bytes.len()),
    }
}
