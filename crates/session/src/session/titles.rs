//! Titles. A plain one is cut from the first message at once, and the model's replaces it. The user's is always kept.

use drover_protocol::{TitleRequested, TitleSet, TitleSource, Usage};

use super::{DecideResult, Decider, State};
use crate::{Effect, Refusal};

/// The longest title that Drover makes, in characters.
const MAX_LENGTH: usize = 60;
const UNTITLED: &str = "Untitled";

/// The session's title, and the state of the request to the model for one.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Title {
    current: Option<(String, TitleSource)>,
    /// How often the model has been asked for one.
    attempts: u32,
    /// Whether it is being asked now.
    is_in_flight: bool,
}

impl Title {
    /// Forgets a plain title that was cut from this text, so that the next message gives the title.
    pub fn forget_if_cut_from(&mut self, text: &str) {
        self.current.take_if(|(title, source)| *source == TitleSource::Plain && *title == plain_title(text));
    }

    pub fn effect(&self) -> Option<Effect> {
        self.is_in_flight.then_some(Effect::Title { attempt: self.attempts })
    }
}

/// Makes a title of a text: its first line that has any words, without the quotes and marks that models add, cut at a word.
pub fn clean_title(text: &str) -> Option<String> {
    let decoration = |c: char| c.is_whitespace() || "\"“”#*`".contains(c);
    let line = text.lines().map(|line| line.trim_matches(decoration)).find(|line| !line.is_empty())?;
    let words = line.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let title = words.take(MAX_LENGTH).collect::<Vec<_>>().join(" ");
    if title.is_empty() {
        return None;
    }
    let Some((limit, _)) = title.char_indices().nth(MAX_LENGTH) else { return Some(title) };
    let end = title[..limit].rfind(' ').filter(|space| *space > limit / 2).unwrap_or(limit);
    Some(format!("{}…", &title[..end]))
}

fn plain_title(text: &str) -> String {
    clean_title(text).unwrap_or_else(|| UNTITLED.to_owned())
}

impl State {
    pub fn title(&self) -> Option<&str> {
        self.title.current.as_ref().map(|(title, _)| title.as_str())
    }

    pub(super) fn on_title_requested(&mut self, requested: &TitleRequested) {
        self.title.attempts = requested.attempt;
        self.title.is_in_flight = true;
    }

    pub(super) fn on_title_set(&mut self, set: &TitleSet) {
        self.title.current = Some((set.title.clone(), set.source));
        self.title.is_in_flight = false;
        self.usage += set.usage.unwrap_or_default();
    }
}

impl Decider<'_> {
    /// Gives a session with no title one that is cut from a message.
    pub(super) fn set_plain_title(&mut self, text: &str) -> DecideResult {
        if self.state.title.current.is_some() {
            return Ok(());
        }
        let title = plain_title(text);
        self.emit(TitleSet { title, source: TitleSource::Plain, error: None, usage: None })
    }

    pub(super) fn request_first_title(&mut self) -> DecideResult {
        let title = &self.state.title;
        let is_plain = matches!(title.current, Some((_, TitleSource::Plain)));
        let is_wanted = self.world.asks_model_for_title && is_plain && title.attempts == 0;
        if is_wanted && !self.state.has_unchecked_prompt() { self.request_title() } else { Ok(()) }
    }

    /// Asks the model for a new title, at a client's request. A session with no title has had no message to make one
    /// from.
    pub(super) fn retitle(&mut self) -> DecideResult {
        match self.state.title.current {
            Some((_, TitleSource::User)) => Err(Refusal::TitleGiven),
            None => Err(Refusal::NothingTo("name".into())),
            Some(_) if self.state.title.is_in_flight => Ok(()),
            Some(_) if self.state.history.checked_entries().is_empty() => Err(Refusal::NothingTo("name".into())),
            Some(_) => self.request_title(),
        }
    }

    /// Asks again for a title whose request died with the server.
    pub(super) fn restart_title(&mut self) -> DecideResult {
        if self.state.title.is_in_flight { self.request_title() } else { Ok(()) }
    }

    fn request_title(&mut self) -> DecideResult {
        self.emit(TitleRequested { attempt: self.state.title.attempts.saturating_add(1) })
    }

    pub(super) fn handle_title(
        &mut self,
        attempt: u32,
        answer: Result<String, String>,
        usage: Option<Usage>,
    ) -> DecideResult {
        if self.state.title.effect() != Some(Effect::Title { attempt }) {
            return Ok(());
        }
        match answer.and_then(|text| clean_title(&text).ok_or_else(|| "the model returned no title".to_owned())) {
            Ok(title) => self.emit(TitleSet { title, source: TitleSource::Model, error: None, usage }),
            Err(error) => {
                // Setting the present title again is what ends the request.
                let (title, source) = self.state.title.current.clone().unwrap_or((UNTITLED.into(), TitleSource::Plain));
                self.emit(TitleSet { title, source, error: Some(error), usage })
            }
        }
    }

    /// Ends the request for a title, if one is in flight.
    pub(super) fn abandon_title(&mut self, why: &str) -> DecideResult {
        self.handle_title(self.state.title.attempts, Err(why.into()), None)
    }

    pub(super) fn rename(&mut self, title: String) -> DecideResult {
        self.emit(TitleSet { title, source: TitleSource::User, error: None, usage: None })
    }
}
