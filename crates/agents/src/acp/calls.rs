//! An ACP agent's calls, which it reports in parts.

use agent_client_protocol_schema::v1::{
    ContentBlock, Diff, ToolCallContent, ToolCallUpdate, ToolCallUpdateFields, ToolKind,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::arguments::Arguments;
use crate::json::{default_if_unreadable, read};

/// One part of a call: a `tool_call`, a `tool_call_update`, or the call in a request for permission.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct CallPart {
    pub id: String,
    pub fields: ToolCallUpdateFields,
    /// Why one of its diffs cannot be read. ACP's types drop such a diff, which would hide its file from the policy.
    pub diff_error: Option<serde_json::Error>,
}

/// A call's content, before ACP's types have dropped what they cannot read.
#[derive(Deserialize)]
struct RawContent {
    #[serde(default, deserialize_with = "default_if_unreadable")]
    content: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum BlockKind {
    Diff {},
}

impl TryFrom<Value> for CallPart {
    type Error = serde_json::Error;

    fn try_from(part: Value) -> Result<Self, Self::Error> {
        let ToolCallUpdate { tool_call_id, fields, .. } = read(&part)?;
        let RawContent { content } = read(&part)?;
        let diffs = content.iter().filter(|block| matches!(read(block), Ok(BlockKind::Diff {})));
        let diff_error = diffs.map(read::<Diff>).find_map(Result::err);
        Ok(Self { id: tool_call_id.to_string(), fields, diff_error })
    }
}

/// An open call, merged from all its parts so far.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Call {
    #[serde(rename = "toolCallId")]
    pub id: String,
    #[serde(flatten)]
    pub fields: ToolCallUpdateFields,
    /// The name of opencode's tool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// Whether the session has been told of the call.
    pub is_announced: bool,
    /// The call as it was when the agent asked for permission. The result later replaces its diffs, which the hooks need.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub asked: Option<Box<Call>>,
    /// Whether a diff could not be read. The call is then never allowed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_unreadable_diff: bool,
    /// Whether Drover has refused it. The agent then reports a failure, though the call has not run.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_refused: bool,
}

impl Call {
    /// Adds a part. An empty field changes nothing. opencode's request has other arguments than its call, so for
    /// opencode the arguments add up.
    pub fn merge(&mut self, part: &CallPart, is_opencode: bool) {
        let ToolCallUpdateFields { kind, title, content, locations, raw_input, .. } = part.fields.clone();
        self.id.clone_from(&part.id);
        self.has_unreadable_diff |= part.diff_error.is_some();
        let known = &mut self.fields;
        known.kind = kind.or(known.kind);
        known.title = title.or(known.title.take());
        known.content = content.filter(|content| !content.is_empty()).or(known.content.take());
        known.locations = locations.filter(|locations| !locations.is_empty()).or(known.locations.take());
        match (&mut known.raw_input, raw_input) {
            (_, None) => {}
            (_, Some(Value::Object(more))) if more.is_empty() => {}
            (_, Some(Value::Array(more))) if more.is_empty() => {}
            (Some(Value::Object(earlier)), Some(Value::Object(more))) if is_opencode => earlier.extend(more),
            (earlier, input) => *earlier = input,
        }
    }

    pub fn kind(&self) -> ToolKind {
        self.fields.kind.unwrap_or_default()
    }

    /// The model's arguments, or null.
    pub fn input(&self) -> &Value {
        self.fields.raw_input.as_ref().unwrap_or(&Value::Null)
    }

    pub fn arguments(&self) -> Arguments {
        Arguments::of(self.input())
    }

    /// Whether the call reads something, but does not yet say what.
    pub fn is_read_without_target(&self) -> bool {
        matches!(self.kind(), ToolKind::Read | ToolKind::Search)
            && self.input().is_null()
            && self.fields.locations.is_none()
    }

    pub fn is_change(&self) -> bool {
        matches!(self.kind(), ToolKind::Edit | ToolKind::Delete | ToolKind::Move)
    }

    pub fn diffs(&self) -> impl Iterator<Item = &Diff> {
        self.fields.content.iter().flatten().filter_map(|content| match content {
            ToolCallContent::Diff(diff) => Some(diff),
            _ => None,
        })
    }

    /// The text of the call's result.
    pub fn output(&self) -> String {
        let mut texts = Vec::new();
        for content in self.fields.content.iter().flatten() {
            if let ToolCallContent::Content(content) = content
                && let ContentBlock::Text(block) = &content.content
                && !block.text.is_empty()
            {
                texts.push(block.text.as_str());
            }
        }
        texts.join("\n")
    }
}
