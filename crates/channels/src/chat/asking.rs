//! Shows an interaction as a card, which is a chat message with buttons, and turns the press of a button into an
//! answer.
//!
//! A `Request` is what an interaction asks. Its `rules` are the policy rules that "Allow for this session" would add.
//! `mask` hides secrets in a text.
//!
//! The data of a button is the interaction's id and an *action*: `allow`, `session`, `deny`, `dismiss`, or the number
//! of a choice.

use drover_protocol::{Decision, Interaction, InteractionKind, InteractionStatus, Request, Resolution, Scope};
use serde_json::{Value, json};

use super::{
    Bot,
    card::{Card, Style},
};
use crate::excerpt;

const MAX_CHOICES: usize = 24;
/// The longest label of a button. Slack takes 75 characters.
const MAX_LABEL_BYTES: usize = 70;
/// How much of the title, and of the details, is shown of a request that does not fit in one message.
const EXCERPT_BYTES: usize = 400;

impl Bot {
    pub(super) fn interaction_card(&self, asked: &Interaction) -> Card {
        let request = &asked.request;
        let mask = |text: &str| self.channels.mask(text);
        let details = mask([&*request.body, request.diff.as_deref().unwrap_or_default()].join("\n").trim());
        let style = if request.kind == InteractionKind::Approval { Style::Block } else { Style::Plain };
        let show = |title: &str, details: &str| {
            Card::default().with(Style::Bold, title).with(Style::Plain, "\n").with(style, details)
        };
        let mut card = show(&mask(&request.title), &details);
        let is_whole = card.clone().split().len() <= 1;
        if !is_whole {
            card = show(&excerpt(&mask(&request.title), EXCERPT_BYTES), &excerpt(&details, EXCERPT_BYTES));
        }
        if asked.status != InteractionStatus::Pending {
            return card.with(Style::Bold, &format!("\n{}", outcome_label(asked)));
        }
        let mut buttons = Vec::new();
        let advice = match request.kind {
            // Nobody should allow what they have not been shown.
            _ if !is_whole => "It is too long to show here. See all of it: ",
            InteractionKind::Approval => {
                buttons.push(("Allow".to_owned(), "allow".to_owned()));
                if !request.rules.is_empty() {
                    buttons.push(("Allow for this session".into(), "session".into()));
                }
                ""
            }
            _ if takes_text(request) => "Reply with your answer, or give it here: ",
            _ if (1..=MAX_CHOICES).contains(&choices(request).len()) => {
                let choice_label = |choice: &Value| {
                    excerpt(&mask(&choice.as_str().map_or(choice.to_string(), str::to_owned)), MAX_LABEL_BYTES)
                };
                let numbered = choices(request).iter().enumerate();
                buttons.extend(numbered.map(|(number, choice)| {
                    let label = choice_label(choice);
                    (if label.is_empty() { "…".to_owned() } else { label }, number.to_string())
                }));
                ""
            }
            _ if is_secret(request) => "It asks for a secret, which must not be typed in a chat. Answer here: ",
            _ => "Answer here: ",
        };
        if request.kind == InteractionKind::Approval {
            buttons.push(("Deny".into(), "deny".into()));
        }
        if request.dismissible {
            buttons.push(("Dismiss".into(), "dismiss".into()));
        }
        card.buttons = buttons.into_iter().map(|(label, action)| (label, format!("{} {action}", asked.id))).collect();
        card.with(Style::Plain, &format!("\n{advice}"))
            .with(Style::Link, &self.channels.web_link(&format!("inbox/{}", asked.id)))
    }
}

pub(super) fn outcome_label(asked: &Interaction) -> &'static str {
    match asked.resolution.as_ref().map(|resolution| resolution.decision) {
        Some(Decision::Allow) => "Allowed",
        Some(Decision::Deny) => "Denied",
        Some(Decision::Dismiss) => "Dismissed",
        Some(Decision::Submit) => "Answered",
        None => "Withdrawn",
    }
}

pub(super) fn resolution_for_button(request: &Request, action: &str) -> Option<Resolution> {
    Some(match action {
        "allow" => Resolution::new(Decision::Allow),
        "session" => Resolution { scope: Some(Scope::Session), ..Resolution::new(Decision::Allow) },
        "deny" => Resolution::new(Decision::Deny),
        "dismiss" => Resolution::new(Decision::Dismiss),
        number => submit_answer(choices(request).get(number.parse::<usize>().ok()?)?.clone()),
    })
}

pub(super) fn submit_answer(answer: Value) -> Resolution {
    Resolution { content: Some(json!({"answer": answer})), ..Resolution::new(Decision::Submit) }
}

/// Whether a request can be answered by typing in the chat.
pub(super) fn takes_text(request: &Request) -> bool {
    request.kind == InteractionKind::Question && choices(request).is_empty() && !is_secret(request)
}

/// Whether the request asks for a secret, which its schema marks as `writeOnly`.
pub(super) fn is_secret(request: &Request) -> bool {
    request.response_schema.as_ref().is_some_and(|schema| schema.to_string().contains(r#""writeOnly":true"#))
}

fn choices(request: &Request) -> &[Value] {
    if request.kind != InteractionKind::Question || is_secret(request) {
        return &[];
    }
    let schema = request.response_schema.as_ref();
    schema.and_then(|schema| schema["properties"]["answer"]["enum"].as_array()).map_or(&[], Vec::as_slice)
}
