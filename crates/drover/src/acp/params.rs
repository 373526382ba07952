//! Reads the parameters of the editor's requests. What cannot be read is an error of usage.

use agent_client_protocol_schema::v1::{self as acp, ContentBlock, EmbeddedResourceResource};
use anyhow::Result;
use drover_client::protocol::{Image, NewMessage, SessionId};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::exit::usage_error;

pub fn read<T: DeserializeOwned>(params: &Value) -> Result<T> {
    T::deserialize(params).map_err(|error| usage_error(format!("the parameters cannot be read: {error}")))
}

/// Reads parameters apart from their list of MCP servers, which is read on its own so that one bad server fails nothing.
pub fn read_without_servers<T: DeserializeOwned>(params: &Value) -> Result<T> {
    let mut fields = params.as_object().cloned().unwrap_or_default();
    fields.insert("mcpServers".to_owned(), json!([]));
    read(&fields.into())
}

pub fn session_id(id: &acp::SessionId) -> SessionId {
    SessionId::from(&*id.0)
}

/// The parameters of `session/prompt`. ACP's own type would fail on a block of an unknown kind.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Prompt {
    pub session_id: acp::SessionId,
    prompt: Vec<Value>,
}

/// What is read of a block before its kind is known.
#[derive(Deserialize)]
struct AnyBlock {
    #[serde(rename = "type")]
    kind: String,
    uri: Option<String>,
}

impl Prompt {
    pub fn message(&self) -> Result<NewMessage> {
        let mut message = NewMessage::default();
        let mut parts = Vec::new();
        for block in &self.prompt {
            let AnyBlock { kind, uri } = read(block)?;
            if !matches!(kind.as_str(), "text" | "image" | "resource") {
                // A link, or a kind that Drover cannot take. The model is told where it is.
                parts.extend(uri);
                continue;
            }
            match read(block)? {
                ContentBlock::Text(text) => parts.push(text.text),
                ContentBlock::Image(image) => message.images.push(Image::from_base64(image.data)),
                ContentBlock::Resource(embedded) => match embedded.resource {
                    EmbeddedResourceResource::TextResourceContents(file) => {
                        parts.push(format!("{}:\n{}", file.uri, file.text));
                    }
                    EmbeddedResourceResource::BlobResourceContents(file) => parts.push(file.uri),
                    _ => {}
                },
                _ => {}
            }
        }
        message.text = parts.join("\n\n");
        Ok(message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(blocks: Value) -> Result<NewMessage> {
        read::<Prompt>(&json!({"sessionId": "s", "prompt": blocks}))?.message()
    }

    #[test]
    fn a_prompt_tolerates_unknown_blocks_but_not_missing_fields() {
        let blocks = json!([
            {"type": "text", "text": "Look"},
            {"type": "unheard_of"},
            {"type": "resource_link", "name": "a", "uri": "file:///a"},
            {"type": "resource", "resource": {"uri": "file:///b", "text": "B"}},
        ]);
        assert_eq!(message(blocks).unwrap().text, "Look\n\nfile:///a\n\nfile:///b:\nB");
        let error = message(json!([{"type": "text"}])).unwrap_err();
        assert!(crate::exit::is_usage_error(&error) && error.to_string().contains("missing field `text`"), "{error}");
    }
}
