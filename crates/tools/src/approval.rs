//! What a person is asked about a call, and what their answer lets the call do.

use drover_protocol::{Mode, Request, Rule};

/// A question that a person must answer before a call runs.
#[derive(Clone, Debug, PartialEq)]
pub struct Question {
    pub request: Request,
    /// A hash of the paths and contents that the person is shown. If they allow the call, it goes into the [`Permit`].
    pub expected_hash: Option<String>,
    /// The rules that allowing the call adds until the turn ends.
    pub grants: Vec<Rule>,
    /// The mode that allowing the call leads to.
    pub mode: Option<Mode>,
}

/// What a call that has passed its review is permitted to do, as the session's log has recorded it.
#[derive(Clone, Debug, Default)]
pub struct Permit {
    /// Whether a person has allowed the call.
    pub approved: bool,
    /// The [`Question::expected_hash`] of the question that they answered.
    pub expected_hash: Option<String>,
    pub sandboxed: bool,
}

impl Question {
    pub(crate) fn new(request: Request) -> Self {
        Self { request, expected_hash: None, grants: Vec::new(), mode: None }
    }

    pub(crate) fn approval(title: impl Into<String>, body: impl Into<String>) -> Self {
        Self::new(Request::approval(title.into(), body.into()))
    }

    /// The approval of a plan, which is to be carried out in `mode`.
    pub(crate) fn plan(plan: &str, mode: Mode) -> Self {
        Self::new(Request { markdown: true, ..Request::approval(format!("Carry out this plan, in {mode} mode"), plan) })
    }

    /// An approval from a description whose first line, up to a colon, is the title.
    pub(crate) fn from_description(description: &str) -> Self {
        let (title, body) = description.split_once(":\n").unwrap_or((description, ""));
        Self::approval(title, body)
    }

    pub(crate) fn with_expected_hash(self, hash: String) -> Self {
        Self { expected_hash: Some(hash), ..self }
    }
}

impl Permit {
    /// Whether the person who approved the call was shown something other than what has this hash.
    pub(crate) fn was_shown_other_than(&self, hash: &str) -> bool {
        self.expected_hash.as_ref().is_some_and(|expected| expected != hash)
    }
}
