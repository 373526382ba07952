//! Asks the editor about an interaction. It stays in the inbox meanwhile, and the first answer wins.

use std::sync::atomic::Ordering;

use agent_client_protocol_schema::v1::{
    self as acp, CreateElicitationResponse, ElicitationAction, PermissionOption, PermissionOptionKind,
    RequestPermissionOutcome, RequestPermissionRequest, RequestPermissionResponse, ToolCallUpdate,
    ToolCallUpdateFields, ToolKind,
};
use drover_client::protocol::{Decision, InteractionKind, InteractionOpened, Request, Resolution, Scope, SessionId};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    editor::{Editor, acp_id},
    files::Folder,
    updates::{agent_text, fenced},
};
use crate::{
    screen::{short_id, terminal_safe},
    watch::ask::{allow, submit},
};

/// One option that the editor offers, and the answer that it stands for.
struct Choice {
    option: PermissionOption,
    resolution: Resolution,
}

impl Choice {
    fn new(id: &str, kind: PermissionOptionKind, name: &str, resolution: Resolution) -> Self {
        Self { option: PermissionOption::new(id.to_owned(), terminal_safe(name), kind), resolution }
    }
}

/// The parameters of `elicitation/create`. ACP's own type would drop the keywords of a schema that it does not know.
#[derive(Serialize)]
#[serde(tag = "mode", rename = "form", rename_all = "camelCase")]
struct Form<'a> {
    session_id: acp::SessionId,
    message: &'a str,
    requested_schema: &'a Value,
}

/// Gives `None` if the editor gives no answer.
pub async fn ask(
    editor: &Editor,
    session: &SessionId,
    opened: &InteractionOpened,
    folder: &Folder,
) -> Option<Resolution> {
    let request = &opened.request;
    if let Some(choices) = choices(request) {
        return ask_to_choose(editor, session, opened, folder, choices).await;
    }
    if let Some(resolution) = ask_with_form(editor, session, request).await {
        return Some(resolution);
    }
    let id = short_id(opened.id.as_str());
    let advice = format!(
        "\n{}\nThis is waiting in the inbox. To answer, run `drover answer {id}`.\n",
        terminal_safe(&request.title)
    );
    editor.update(session, agent_text(&advice));
    None
}

/// The options for an approval, or for a question that has fixed answers.
fn choices(request: &Request) -> Option<Vec<Choice>> {
    use PermissionOptionKind::{AllowAlways, AllowOnce, RejectOnce};
    let mut choices = Vec::new();
    match request.kind {
        InteractionKind::Approval => {
            choices.push(Choice::new("allow", AllowOnce, "Allow", allow(None)));
            // `rules` are the policy rules that an "allow" for the whole session would add.
            if !request.rules.is_empty() {
                let rules: Vec<_> = request.rules.iter().map(ToString::to_string).collect();
                let name = format!("For this session, {}", rules.join(", "));
                choices.push(Choice::new("session", AllowAlways, &name, allow(Some(Scope::Session))));
            }
            choices.push(Choice::new("deny", RejectOnce, "Deny", Resolution::new(Decision::Deny)));
        }
        InteractionKind::Question => {
            let answers = request.response_schema.as_ref()?["properties"]["answer"]["enum"].as_array()?;
            for (index, answer) in answers.iter().enumerate() {
                let name = answer.as_str().map_or_else(|| answer.to_string(), str::to_owned);
                choices.push(Choice::new(&index.to_string(), AllowOnce, &name, submit(json!({"answer": answer}))));
            }
            if request.dismissible {
                choices.push(Choice::new("dismiss", RejectOnce, "Dismiss", Resolution::new(Decision::Dismiss)));
            }
        }
        _ => return None,
    }
    Some(choices)
}

async fn ask_to_choose(
    editor: &Editor,
    session: &SessionId,
    opened: &InteractionOpened,
    folder: &Folder,
    choices: Vec<Choice>,
) -> Option<Resolution> {
    let request = &opened.request;
    let call_id = opened.call_id.as_ref().map_or(opened.id.as_str(), |call| call.as_str());
    let title = terminal_safe(&format!("{}: {}", request.title, request.body)).trim_end_matches([':', ' ']).to_owned();
    let fields = shown_fields(request, folder).title(title);
    let options = choices.iter().map(|choice| choice.option.clone()).collect();
    let params =
        RequestPermissionRequest::new(acp_id(session), ToolCallUpdate::new(call_id.to_owned(), fields), options);
    let response: RequestPermissionResponse = editor.request("session/request_permission", params).await?;
    let RequestPermissionOutcome::Selected(selected) = response.outcome else { return None };
    let chosen = choices.into_iter().find(|choice| choice.option.option_id == selected.option_id)?;
    Some(chosen.resolution)
}

async fn ask_with_form(editor: &Editor, session: &SessionId, request: &Request) -> Option<Resolution> {
    let schema = request.response_schema.as_ref()?;
    // An editor's form has only flat fields, and none that hides a secret. In Drover's schemas, `writeOnly` marks a
    // secret and `prefixItems` holds a list of answers.
    let is_flat = !["\"writeOnly\"", "\"prefixItems\""].iter().any(|keyword| schema.to_string().contains(keyword));
    if !is_flat || !editor.takes_forms.load(Ordering::Relaxed) {
        return None;
    }
    let message = format!("{}\n{}", request.title, details(request));
    let form = Form { session_id: acp_id(session), message: message.trim_end(), requested_schema: schema };
    let response: CreateElicitationResponse = editor.request("elicitation/create", form).await?;
    match response.action {
        ElicitationAction::Accept(accepted) => Some(submit(json!(accepted.content))),
        _ if request.dismissible => Some(Resolution::new(Decision::Dismiss)),
        _ => None,
    }
}

/// What the editor shows of a request: its diffs as the editor draws them, and as text whatever those cannot show.
fn shown_fields(request: &Request, folder: &Folder) -> ToolCallUpdateFields {
    let diff = request.diff.as_deref().unwrap_or_default();
    let Some(files) = folder.files_of_diff(diff).filter(|files| !files.diffs.is_empty()) else {
        return ToolCallUpdateFields::new().content(vec![fenced(&details(request))]);
    };
    let mut content = files.content();
    // An editor's diff would not show a control character.
    let text = if terminal_safe(diff) == diff { terminal_safe(&request.body).to_string() } else { details(request) };
    if !text.trim().is_empty() {
        content.push(fenced(text.trim_end()));
    }
    files.fields().kind(ToolKind::Edit).content(content)
}

/// A request's body and its diff.
fn details(request: &Request) -> String {
    let text = format!("{}\n{}", request.body, request.diff.as_deref().unwrap_or_default());
    terminal_safe(&text).trim_end().to_owned()
}
