//! An agent's questions and elicitations, as requests for the inbox; and a person's answers to them.
//!
//! An *elicitation* is MCP's term for a request that a person fill in a form or open a page.
//!
//! A request is `dismissible` if a person may close it without an answer. An `Answer` is the session's verdict on a
//! request, and its `content` is what the person filled in. `NO_RESULT_ID` is the id of a call that only stands for a
//! request, so the agent reports no result for it.

use drover_protocol::{InteractionKind, Request, RequestedAction};
use drover_session::AnnouncedCall;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    calls::{NO_RESULT_ID, agent_call},
    driver::Answer,
    json::read,
    rpc::Refusal,
};

pub(crate) struct Question {
    pub text: String,
    pub choices: Option<Vec<Choice>>,
    /// Whether the answer may be something other than the choices.
    pub takes_any_text: bool,
    pub is_secret: bool,
}

#[derive(Deserialize)]
pub(crate) struct Choice {
    label: String,
    description: Option<String>,
}

impl Question {
    /// The JSON schema of its answer.
    fn schema(&self) -> Result<Value, Refusal> {
        let labels: Vec<_> = self.choices.iter().flatten().map(|choice| &choice.label).collect();
        let has_no_answer = self.choices.is_some() && labels.is_empty() && !self.takes_any_text;
        if has_no_answer || labels.iter().any(|label| label.trim().is_empty()) {
            return Err(Refusal::Invalid("a question has an empty choice"));
        }
        let mut schema = json!({"type": "string", "title": self.text});
        if !labels.is_empty() {
            schema[if self.takes_any_text { "examples" } else { "enum" }] = json!(labels);
        }
        if self.is_secret {
            schema["writeOnly"] = true.into();
        }
        Ok(schema)
    }
}

/// The request that puts these questions to a person. Its reply has the field `answer` for one question, and the list
/// `answers` for several.
pub(crate) fn as_action(questions: &[Question], dismissible: bool) -> Result<RequestedAction, Refusal> {
    let mut lines = Vec::new();
    for question in questions {
        if questions.len() > 1 {
            lines.push(question.text.clone());
        }
        for Choice { label, description } in question.choices.iter().flatten() {
            if let Some(description) = description.as_ref().filter(|text| !text.is_empty()) {
                lines.push(format!("- {label}: {description}"));
            }
        }
    }
    let (title, schema) = match questions {
        [] => return Err(Refusal::Invalid("there is no question")),
        [only] => (only.text.clone(), object_schema_with("answer", only.schema()?)),
        several => {
            let count = several.len();
            let schemas = several.iter().map(Question::schema).collect::<Result<Vec<_>, _>>()?;
            let list = json!({"type": "array", "prefixItems": schemas, "minItems": count, "maxItems": count});
            (format!("{count} questions"), object_schema_with("answers", list))
        }
    };
    let request = Request {
        kind: InteractionKind::Question,
        response_schema: Some(schema),
        dismissible,
        ..Request::approval(title, lines.join("\n"))
    };
    Ok(RequestedAction::Answer { request })
}

/// The schema of an object that has this one property.
fn object_schema_with(name: &str, schema: Value) -> Value {
    json!({"type": "object", "properties": {name: schema}, "required": [name], "additionalProperties": false})
}

/// A person's answers to [`as_action`], in the order of the questions.
pub(crate) fn given_answers<'a>(answer: &'a Answer<'_>) -> Vec<&'a Value> {
    let Some(content) = answer.content() else { return Vec::new() };
    let several = content.get("answers").and_then(Value::as_array).into_iter().flatten();
    content.get("answer").into_iter().chain(several).collect()
}

#[derive(Deserialize)]
struct ElicitationMode {
    mode: Option<String>,
}

#[derive(Deserialize)]
struct Form {
    message: String,
    #[serde(alias = "requestedSchema")]
    requested_schema: serde_json::Map<String, Value>,
}

#[derive(Deserialize)]
struct Page {
    message: String,
    url: String,
}

/// Reads an elicitation: a form to fill in, or a page to open. All three protocols have taken its shape from MCP.
pub(crate) fn read_elicitation(asker: &str, params: &Value) -> Result<(AnnouncedCall, RequestedAction), Refusal> {
    let call = |message: &str| agent_call(NO_RESULT_ID, "ask", json!({"question": message, "mcp_server_name": asker}));
    let requested_action =
        |request: Request| RequestedAction::Answer { request: Request { dismissible: true, ..request } };
    match read::<ElicitationMode>(params)?.mode.as_deref() {
        None | Some("form") => {
            let Form { message, requested_schema } = read(params)?;
            let request = Request {
                kind: InteractionKind::Form,
                response_schema: Some(requested_schema.into()),
                ..Request::approval(format!("{asker} asks"), message.clone())
            };
            Ok((call(&message), requested_action(request)))
        }
        Some("url") => {
            let Page { message, url } = read(params)?;
            let request = Request::approval(format!("{asker} asks you to open a page"), format!("{url}\n{message}"));
            let mut call = call(&message);
            call.input["url"] = url.into();
            Ok((call, requested_action(request)))
        }
        Some(_) => Err(Refusal::Unsupported),
    }
}

/// The reply to an elicitation.
#[derive(Serialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub(crate) enum ElicitationResult {
    Accept { content: Value },
    Decline,
    Cancel,
}

impl From<&Answer<'_>> for ElicitationResult {
    fn from(answer: &Answer<'_>) -> Self {
        match answer.content() {
            Some(content) => Self::Accept { content: content.clone() },
            None if answer.is_allowed => Self::Accept { content: json!({}) },
            // With no person's answer, a result is the answer of a hook.
            None if answer.resolution.is_none() && answer.has_succeeded() => {
                serde_json::from_str(answer.output()).map_or(Self::Cancel, |content| Self::Accept { content })
            }
            None if answer.is_dismissed() => Self::Cancel,
            None => Self::Decline,
        }
    }
}
