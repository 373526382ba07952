//! An interaction that is being answered, one typed line at a time.
//!
//! It takes no answer just after it appears, and stays a moment after it was answered elsewhere. So keys that were meant
//! for one request never answer another. A `Field` is one part of the answer to a question or a form.

use drover_client::protocol::{Decision, Interaction, InteractionKind, Resolution};
use ratatui::style::Stylize;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    diff, markdown,
    text::{self, Lines},
};
use crate::watch::ask::{self, Field};

pub struct Prompt {
    pub interaction: Interaction,
    /// The name and value of each field so far. `None` for one that was left out.
    answers: Vec<Option<(String, Value)>>,
    stage: Stage,
    /// Whether the text in the input was begun before this prompt took answers, so it was meant for something else.
    has_early_text: bool,
}

#[derive(Clone, Copy)]
enum Stage {
    NotDrawn,
    /// It is on the screen, and takes no answer until the keyboard has been still up to this time.
    AwaitingPause(Instant),
    Open,
    /// It has been answered elsewhere. It stays until this time and while there is text, to catch what was meant for it.
    Closed(Instant),
}

/// What an entered line means to a prompt.
pub enum Entered {
    Answer(Resolution),
    /// The form has more fields, or needs this one.
    Incomplete,
    /// It is no answer to an approval.
    Message(String),
    /// It was begun before the request could be read.
    TooEarly(String),
    /// The request no longer waits.
    TooLate(String),
}

impl Prompt {
    pub fn new(interaction: Interaction) -> Self {
        Self { interaction, answers: Vec::new(), stage: Stage::NotDrawn, has_early_text: false }
    }

    /// Notes that it is being drawn, and says whether that is the first time.
    pub fn mark_drawn(&mut self) -> bool {
        let is_first = matches!(self.stage, Stage::NotDrawn);
        if is_first {
            self.stage = Stage::AwaitingPause(Instant::now() + ask::PAUSE_BEFORE_ANSWER);
        }
        is_first
    }

    /// Notes a key or a paste that is about to reach the input.
    pub fn note_typing(&mut self) {
        match &mut self.stage {
            Stage::NotDrawn => self.has_early_text = true,
            Stage::AwaitingPause(until) => {
                *until = Instant::now() + ask::PAUSE_BEFORE_ANSWER;
                self.has_early_text = true;
            }
            Stage::Open | Stage::Closed(_) => {}
        }
    }

    /// Makes it wait for a pause again, as a new one does.
    pub fn pause_again(&mut self) {
        if !self.is_closed() {
            self.stage = Stage::NotDrawn;
        }
    }

    /// Notes that it no longer waits, and says whether it was open until now.
    pub fn close_if_open(&mut self) -> bool {
        let was_open = !self.is_closed();
        if was_open {
            self.stage = Stage::Closed(Instant::now() + ask::PAUSE_AFTER_ANSWER_ELSEWHERE);
        }
        was_open
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.stage, Stage::Closed(_))
    }

    /// When [`Self::tick_and_is_visible`] next has something to do.
    pub fn deadline(&self, is_input_empty: bool) -> Option<Instant> {
        match self.stage {
            Stage::AwaitingPause(until) => Some(until),
            Stage::Closed(until) if is_input_empty => Some(until),
            _ => None,
        }
    }

    /// Moves on with the time, and says whether it is to stay on the screen.
    pub fn tick_and_is_visible(&mut self, is_input_empty: bool) -> bool {
        if is_input_empty {
            self.has_early_text = false;
        }
        if self.deadline(is_input_empty).is_some_and(|deadline| deadline <= Instant::now()) {
            if self.is_closed() {
                return false;
            }
            self.stage = Stage::Open;
        }
        true
    }

    fn takes_answer(&self) -> bool {
        matches!(self.stage, Stage::Open) && !self.has_early_text
    }

    pub fn is_approval(&self) -> bool {
        self.interaction.request.kind == InteractionKind::Approval
    }

    /// Whether an approval can be given for the session, the project or always, and not only once. Such an answer
    /// stores the request's `rules`, so there must be some.
    fn takes_scope(&self) -> bool {
        !self.interaction.request.rules.is_empty()
    }

    /// The field that is being asked for.
    fn field(&self) -> Option<Field<'_>> {
        if self.is_approval() {
            return None;
        }
        ask::fields(&self.interaction).nth(self.answers.len())
    }

    pub fn is_secret(&self) -> bool {
        self.field().is_some_and(|field| field.is_secret())
    }

    pub fn lines(&self) -> Lines {
        // A diff and a plan get their own styles. A command is plain text, even if a line of it begins with `-`.
        let mut plain = self.interaction.clone();
        let mut styled = diff::highlight(&text::printable(&plain.request.diff.take().unwrap_or_default()));
        if plain.request.markdown {
            styled.splice(..0, markdown::render(&std::mem::take(&mut plain.request.body)));
        }
        // The stream only decides on ANSI colours. Those are stripped, since ratatui has its own styles, so either
        // would do.
        let description = ask::describe(&plain, ask::Stream::Stdout);
        let mut lines = text::lines(&console::strip_ansi_codes(&description), Default::default());
        if let Some(title) = lines.first_mut() {
            *title = title.clone().yellow().bold();
        }
        // An approval's description ends with a line for each rule.
        let before_rules = lines.len().saturating_sub(plain.request.rules.len());
        lines.splice(before_rules..before_rules, styled.into_iter().map(|line| text::prefixed("  ".into(), line)));
        lines
    }

    /// The words above the input, which say what to type.
    pub fn label(&self) -> String {
        let request = &self.interaction.request;
        match self.field() {
            _ if self.is_closed() => "Already answered elsewhere, or withdrawn. Esc closes it".to_owned(),
            _ if self.has_early_text => "You began this text before the request appeared. Ctrl-C clears it".to_owned(),
            _ if !self.takes_answer() => "A new request. Wait a moment before you answer".to_owned(),
            _ if self.is_approval() => ask::approval_prompt(self.takes_scope()),
            Some(field) if !field.is_required => format!("{} (optional):", field.name),
            Some(field) if request.dismissible => format!("{} (an empty answer dismisses it):", field.name),
            Some(field) => format!("{}:", field.name),
            None => "Enter confirms it".to_owned(),
        }
    }

    pub fn submit_line(&mut self, typed: String) -> Entered {
        let decision = ask::parse_decision(&typed, self.takes_scope());
        if self.is_approval() {
            return match decision {
                None => Entered::Message(typed),
                Some(resolution) if self.takes_answer() => Entered::Answer(resolution),
                Some(_) => self.refuse(typed),
            };
        }
        if !self.takes_answer() {
            return self.refuse(typed);
        }
        match self.field() {
            Some(field) if !typed.is_empty() => self.answers.push(Some((field.name.to_owned(), field.value(&typed)))),
            Some(field) if field.is_required && self.interaction.request.dismissible => {
                return Entered::Answer(Resolution::new(Decision::Dismiss));
            }
            Some(field) if field.is_required => return Entered::Incomplete,
            _ => self.answers.push(None),
        }
        if self.field().is_some() {
            return Entered::Incomplete;
        }
        Entered::Answer(ask::submit_fields(&self.interaction, self.answers.drain(..).flatten().collect()))
    }

    fn refuse(&self, typed: String) -> Entered {
        if self.is_closed() { Entered::TooLate(typed) } else { Entered::TooEarly(typed) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn shown(body: &str, more: Value) -> Lines {
        let mut interaction = json!({
            "id": "i", "ancestors": [], "status": "pending", "created_at": "2026-01-02T03:04:05Z",
            "kind": "approval", "title": "Title", "body": body, "rules": [], "dismissible": false,
        });
        interaction.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        Prompt::new(serde_json::from_value(interaction).unwrap()).lines()
    }

    #[test]
    fn a_plan_is_rendered_and_a_command_is_shown_as_it_is() {
        let has = |lines: &Lines, words: &str| lines.iter().any(|line| line.to_string().trim() == words);
        assert!(has(&shown("- **first**", json!({"markdown": true})), "• first"));
        let command = shown("- **first**", json!({"diff": "+added"}));
        assert!(has(&command, "- **first**"));
        let coloured: Vec<_> = command.iter().filter(|line| line.style.bg.is_some()).map(ToString::to_string).collect();
        assert_eq!(coloured, ["  +added"]);
    }
}
