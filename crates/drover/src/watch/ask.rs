//! Showing an interaction, and asking for its answer at the terminal.
//!
//! A `Resolution` is an answer. An approval that is allowed with a `Scope` also stores the request's `rules`, so that the
//! same action asks no more. A question or a form has a `response_schema`, a JSON Schema whose properties are its fields.

use std::time::Duration;

use anyhow::Result;
use console::Style;
use drover_client::{
    Client, all_pages,
    protocol::{
        Decision, Interaction, InteractionKind, InteractionQuery, InteractionStatus, Resolution, Scope, SessionId,
    },
};
use serde_json::{Map, Value};

use super::keyboard::Keyboard;
use crate::screen::{self, short_id, terminal_safe};

/// How long the keyboard must be still before a new request takes an answer. A held key repeats sooner than this.
pub const PAUSE_BEFORE_ANSWER: Duration = Duration::from_millis(700);
/// How long typing is ignored after a request has been answered elsewhere, since someone here may have been about to
/// answer it.
pub const PAUSE_AFTER_ANSWER_ELSEWHERE: Duration = Duration::from_secs(3);

/// The interactions that wait for an answer: all, or those of one session and its descendants.
pub async fn pending_interactions(client: &Client, session: Option<&SessionId>) -> Result<Vec<Interaction>> {
    let page = |after| async move {
        let status = Some(InteractionStatus::Pending);
        let session_id = session.map(ToString::to_string);
        client.interactions(&InteractionQuery { status, session_id, after, limit: None }).await
    };
    Ok(all_pages(page).await?)
}

/// Where a text will be printed, which decides whether it gets colours.
#[derive(Clone, Copy, PartialEq)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// The text of an interaction. Nothing is cut, since a person must see what they approve.
pub fn describe(interaction: &Interaction, stream: Stream) -> String {
    let base = if stream == Stream::Stderr { Style::new().for_stderr() } else { Style::new() };
    let request = &interaction.request;
    let mut lines =
        vec![base.clone().bold().yellow().apply_to(format!("? {}", terminal_safe(&request.title))).to_string()];
    let above: Vec<_> = interaction
        .ancestors
        .iter()
        .map(|ancestor| ancestor.title.as_deref().unwrap_or(ancestor.id.as_str()))
        .collect();
    let child = interaction.session_title.as_deref().unwrap_or("Untitled");
    let notes = [
        (!above.is_empty()).then(|| format!("from the child session \"{child}\", started by {}", above.join(" › "))),
        interaction.expires_at.map(|at| format!("this request expires at {at}")),
    ];
    lines.extend(notes.iter().flatten().map(|note| base.clone().dim().apply_to(terminal_safe(note)).to_string()));
    lines.extend(terminal_safe(&request.body).lines().map(|line| format!("  {line}")));
    lines.extend(terminal_safe(request.diff.as_deref().unwrap_or_default()).lines().map(|line| {
        let style = match line.chars().next() {
            Some('+') => base.clone().green(),
            Some('-') => base.clone().red(),
            _ => base.clone().dim(),
        };
        format!("  {}", style.apply_to(line))
    }));
    lines.extend(request.rules.iter().map(|rule| {
        base.clone()
            .dim()
            .apply_to(terminal_safe(&format!(
                "allowing it for the session, the project or always adds the rule: {rule}"
            )))
            .to_string()
    }));
    for field in fields(interaction) {
        if request.kind == InteractionKind::Form || fields(interaction).count() > 1 {
            let about = field.schema["description"].as_str().map(|about| format!(": {about}")).unwrap_or_default();
            lines.push(format!("  {}", terminal_safe(&format!("{} ({}){about}", field.name, field.kind()))));
        }
        let options = (1..).zip(field.options());
        lines.extend(options.map(|(number, option)| format!("    {number}. {}", terminal_safe(&option_text(option)))));
    }
    lines.join("\n")
}

pub fn how_to_answer(interaction: &Interaction) -> String {
    let id = short_id(interaction.id.as_str());
    match interaction.request.kind {
        InteractionKind::Approval => {
            let scope = if interaction.request.rules.is_empty() { "" } else { " [--scope session|project|always]" };
            format!("`drover allow {id}{scope}` or `drover deny {id} [REASON]`")
        }
        InteractionKind::Question => {
            format!("`drover answer {id}{}`", " TEXT".repeat(fields(interaction).count().max(1)))
        }
        InteractionKind::Form => format!("`drover answer {id} NAME=VALUE…`"),
    }
}

/// One line that says which request got which answer.
pub fn answer_summary(answered: &Interaction) -> String {
    let outcome = match answered.resolution.as_ref().map(|resolution| resolution.decision) {
        Some(Decision::Allow) => "allowed",
        Some(Decision::Deny) => "denied",
        Some(Decision::Dismiss) => "dismissed",
        Some(Decision::Submit) => "answered",
        None => "withdrawn",
    };
    format!("{outcome}: {}", screen::one_line(&format!("{} {}", answered.request.title, answered.request.body), 100))
}

/// Asks once the keyboard has been still for `pause`. `None` if the person closes the input instead.
pub async fn ask(keyboard: &Keyboard, interaction: Interaction, pause: Duration) -> Result<Option<Resolution>> {
    keyboard.wait_for_pause(pause).await?;
    if interaction.request.kind == InteractionKind::Approval {
        return ask_for_approval(keyboard, !interaction.request.rules.is_empty()).await;
    }
    let may_dismiss = interaction.request.dismissible;
    let mut content = Vec::new();
    if may_dismiss {
        screen::note("to dismiss the question, press Enter without an answer");
    }
    for field in fields(&interaction) {
        let prompt = format!("{}:", terminal_safe(field.name));
        loop {
            let typed = if field.is_secret() { keyboard.secret(&prompt).await } else { keyboard.line(&prompt).await }?;
            match typed.as_deref() {
                None => return Ok(None),
                Some("") if !field.is_required => break,
                Some("") if may_dismiss => return Ok(Some(Resolution::new(Decision::Dismiss))),
                Some("") => {}
                Some(typed) => {
                    content.push((field.name.to_owned(), field.value(typed)));
                    break;
                }
            }
        }
    }
    Ok(Some(submit_fields(&interaction, content)))
}

/// The answer to a question or a form, from its fields' names and values.
pub fn submit_fields(interaction: &Interaction, content: Vec<(String, Value)>) -> Resolution {
    match interaction.request.kind {
        InteractionKind::Question => submit_answers(content.into_iter().map(|(_, value)| value).collect()),
        _ => submit(Map::from_iter(content).into()),
    }
}

async fn ask_for_approval(keyboard: &Keyboard, takes_scope: bool) -> Result<Option<Resolution>> {
    while let Some(typed) = keyboard.line(&approval_prompt(takes_scope)).await? {
        if let Some(resolution) = parse_decision(&typed, takes_scope) {
            return Ok(Some(resolution));
        }
    }
    Ok(None)
}

pub fn approval_prompt(takes_scope: bool) -> String {
    format!("Allow? y{}, n, or n and a reason:", if takes_scope { " (or session, project, always)" } else { "" })
}

/// Parses what was typed at an approval. `None` if it is no answer to one.
pub fn parse_decision(typed: &str, takes_scope: bool) -> Option<Resolution> {
    let (word, reason) = typed.trim().split_once([' ', ',', ':']).unwrap_or((typed.trim(), ""));
    let mut resolution = match word.to_lowercase().as_str() {
        // "yes, but…" allows nothing, since its condition would be ignored.
        "y" | "yes" if reason.is_empty() => allow(None),
        "session" if takes_scope && reason.is_empty() => allow(Some(Scope::Session)),
        "project" if takes_scope && reason.is_empty() => allow(Some(Scope::Project)),
        "always" if takes_scope && reason.is_empty() => allow(Some(Scope::Always)),
        "n" | "no" => Resolution::new(Decision::Deny),
        _ => return None,
    };
    resolution.reason = Some(reason.trim().to_owned()).filter(|reason| !reason.is_empty());
    Some(resolution)
}

pub fn allow(scope: Option<Scope>) -> Resolution {
    let mut resolution = Resolution::new(Decision::Allow);
    resolution.scope = scope;
    resolution
}

pub fn submit(content: Value) -> Resolution {
    let mut resolution = Resolution::new(Decision::Submit);
    resolution.content = Some(content);
    resolution
}

/// One property of an answer's schema.
pub struct Field<'a> {
    pub name: &'a str,
    schema: &'a Value,
    pub is_required: bool,
}

/// The fields that an answer has.
pub fn fields(interaction: &Interaction) -> impl Iterator<Item = Field<'_>> {
    let whole = interaction.request.response_schema.as_ref().unwrap_or(&Value::Null);
    let mut fields = Vec::new();
    if interaction.request.kind == InteractionKind::Question
        && let Some(questions) = whole["properties"]["answers"]["prefixItems"].as_array()
    {
        // Several questions at once take one array of answers.
        for schema in questions {
            fields.push(Field { name: schema["title"].as_str().unwrap_or_default(), schema, is_required: true });
        }
    } else if let Some(properties) = whole["properties"].as_object() {
        for (name, schema) in properties {
            let is_required = whole["required"].as_array().is_some_and(|names| names.iter().any(|it| it == name));
            fields.push(Field { name, schema, is_required });
        }
    }
    fields.into_iter()
}

/// The resolution of a question, from one value for each of its fields.
pub fn submit_answers(mut values: Vec<Value>) -> Resolution {
    submit(if values.len() == 1 {
        serde_json::json!({"answer": values.remove(0)})
    } else {
        serde_json::json!({"answers": values})
    })
}

impl Field<'_> {
    pub fn is_secret(&self) -> bool {
        // This is how JSON Schema marks a value that must not be shown.
        self.schema["writeOnly"] == true
    }

    fn kind(&self) -> &str {
        self.schema["type"].as_str().unwrap_or("string")
    }

    pub fn options(&self) -> &[Value] {
        self.schema["enum"].as_array().or(self.schema["examples"].as_array()).map_or(&[], Vec::as_slice)
    }

    /// What typed text means here. Text that fits nothing stays text, and the server says what is wrong with it.
    pub fn value(&self, typed: &str) -> Value {
        let word = typed.trim();
        let options = self.options();
        let exact = options.iter().find(|option| option_text(option) == word);
        let named = exact.or_else(|| options.iter().find(|option| option_text(option).eq_ignore_ascii_case(word)));
        let numbered = || options.get(word.parse::<usize>().ok()?.checked_sub(1)?);
        match (named.or_else(numbered), self.kind(), word.to_lowercase().as_str()) {
            (Some(option), ..) => option.clone(),
            (_, "string", _) => typed.into(),
            (_, "boolean", "y" | "yes" | "true") => true.into(),
            (_, "boolean", "n" | "no" | "false") => false.into(),
            _ => serde_json::from_str(word).unwrap_or_else(|_| typed.into()),
        }
    }
}

fn option_text(option: &Value) -> String {
    option.as_str().map_or_else(|| option.to_string(), str::to_owned)
}
