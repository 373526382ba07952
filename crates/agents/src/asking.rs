//! What all agents ask and report in much the same way: questions, elicitations, diffs and plans.

use drover_protocol::{Decision, InteractionKind, Request, Task, TaskStatus, ToolOutcome, Wish};
use drover_session::{Announced, News, ToolResult};
use serde_json::{Value, json};

use crate::{Answer, items, rpc::Refusal, text};

pub(crate) struct Question<'a> {
    pub text: String,
    /// Each with a `label` and a `description`.
    pub options: &'a Value,
    pub takes_any_text: bool,
    pub is_secret: bool,
}

/// One question takes `answer`, and several take `answers`, in order.
pub(crate) fn questions(asked: &[Question<'_>], dismissible: bool) -> Result<Wish, Refusal> {
    let (mut schemas, mut lines) = (Vec::new(), Vec::new());
    for Question { text: question, options, takes_any_text, is_secret } in asked {
        let labels: Vec<_> = items(options).map(|option| text(&option["label"])).collect();
        if labels.iter().any(|label| label.trim().is_empty())
            || (options.is_array() && labels.is_empty() && !takes_any_text)
        {
            return Err(Refusal::Malformed("a question has an empty choice"));
        }
        let mut schema = json!({"type": "string", "title": question});
        if !labels.is_empty() {
            schema[if *takes_any_text { "examples" } else { "enum" }] = json!(labels);
        }
        if *is_secret {
            schema["writeOnly"] = true.into();
        }
        schemas.push(schema);
        lines.extend((asked.len() > 1).then(|| question.clone()));
        lines.extend(items(options).filter_map(|option| {
            Some(format!("- {}: {}", text(&option["label"]), crate::maybe(&option["description"])?))
        }));
    }
    let (title, name, schema) = match (asked, schemas.len()) {
        ([], _) => return Err(Refusal::Malformed("there is no question")),
        ([one], _) => (one.text.clone(), "answer", schemas.remove(0)),
        (_, count) => (
            format!("{count} questions"),
            "answers",
            json!({"type": "array", "prefixItems": schemas, "minItems": count, "maxItems": count}),
        ),
    };
    let schema =
        json!({"type": "object", "properties": {name: schema}, "required": [name], "additionalProperties": false});
    let (kind, response_schema) = (InteractionKind::Question, Some(schema));
    Ok(Wish::Answer {
        request: Request { kind, response_schema, dismissible, ..Request::approval(title, lines.join("\n")) },
    })
}

/// A form, or with no schema a page to open.
pub(crate) fn elicitation(server: &str, params: &Value, schema: &Value) -> Result<Wish, Refusal> {
    let message = text(&params["message"]);
    let request = match params["mode"].as_str().unwrap_or("form") {
        "form" if schema.is_object() => Request {
            kind: InteractionKind::Form,
            response_schema: Some(schema.clone()),
            ..Request::approval(format!("{server} asks"), message)
        },
        "url" if params["url"].is_string() => Request::approval(
            format!("{server} asks you to open a page"),
            format!("{}\n{message}", text(&params["url"])),
        ),
        "form" | "url" => return Err(Refusal::Malformed("an elicitation needs its schema or its url")),
        _ => return Err(Refusal::Unsupported),
    };
    Ok(Wish::Answer { request: Request { dismissible: true, ..request } })
}

impl Answer<'_> {
    pub(crate) fn is_dismissed(&self) -> bool {
        self.resolution.as_ref().is_some_and(|said| said.decision == Decision::Dismiss)
    }

    fn content(&self) -> Option<&Value> {
        self.resolution.as_ref()?.content.as_ref()
    }

    /// In the order of the questions.
    pub(crate) fn answers(&self) -> Vec<&Value> {
        self.content()
            .map(|content| content.get("answer").into_iter().chain(items(&content["answers"])).collect())
            .unwrap_or_default()
    }

    pub(crate) fn elicited(&self) -> Value {
        match self.content() {
            Some(content) => json!({"action": "accept", "content": content}),
            None if self.is_allowed => json!({"action": "accept", "content": {}}),
            None => json!({"action": if self.is_dismissed() { "cancel" } else { "decline" }}),
        }
    }
}

/// A call that the agent runs itself.
pub(crate) fn theirs(id: &Value, name: &str, input: Value) -> Announced {
    Announced { id: text(id), name: name.to_owned(), input, by_agent: true }
}

pub(crate) fn finished(id: &Value, has_succeeded: bool, output: String) -> News {
    News::Finished {
        id: text(id),
        result: ToolResult::new(if has_succeeded { ToolOutcome::Ok } else { ToolOutcome::Error }, output),
    }
}

/// Why a turn has failed, for the reason that a model or an agent gave for stopping.
pub(crate) fn stopped_early(reason: &str) -> String {
    match reason {
        "refusal" => "the model refused to go on (refusal); reword the task, or use another model".to_owned(),
        "max_tokens" | "model_context_window_exceeded" => {
            format!("the reply was cut off by a limit on tokens ({reason}); send a message to have the agent go on")
        }
        _ => format!("the agent stopped before it had finished ({reason}); send a message to have it go on"),
    }
}

pub(crate) fn diff(path: &str, old: &str, new: &str) -> String {
    let (name, changes) = (
        path.replace(char::is_control, "\u{fffd}"),
        similar::TextDiff::configure().timeout(std::time::Duration::from_secs(1)).diff_lines(old, new),
    );
    changes.unified_diff().missing_newline_hint(false).header(&name, &name).to_string()
}

/// `key` names the field that has each task's words.
pub(crate) fn plan(tasks: &Value, key: &str) -> News {
    let task = |task: &Value| Task {
        text: text(&task[key]),
        status: match task["status"].as_str() {
            Some("completed") => TaskStatus::Completed,
            Some("in_progress" | "inProgress") => TaskStatus::InProgress,
            _ => TaskStatus::Pending,
        },
    };
    News::Plan(items(tasks).map(task).collect())
}

/// The text of a string, or of a list of content blocks.
pub(crate) fn plain(content: &Value) -> String {
    let block = |block: &Value| crate::maybe(&block["text"]).unwrap_or_else(|| format!("[{}]", text(&block["type"])));
    content.as_str().map_or_else(|| items(content).map(block).collect::<Vec<_>>().join("\n"), str::to_owned)
}
