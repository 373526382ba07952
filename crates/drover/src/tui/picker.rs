//! A list to choose from, which typing narrows: models, modes, sessions, the inbox or earlier messages.

use drover_client::protocol::{InteractionId, ModelInfo, Session, SessionId};

use super::{
    commands::{self, Command},
    editor::Editor,
    mode,
    status::Status,
};
use crate::{
    proof,
    screen::{ago, compact_number, short_id},
};

const EFFORTS: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Topic {
    Model,
    Mode,
    Effort,
    Sessions,
    Inbox,
    History,
}

/// What picking an entry does.
#[derive(Clone, Debug, PartialEq)]
pub enum Choice {
    /// Runs this command with this argument.
    Setting(Command, String),
    Session(SessionId),
    Interaction(InteractionId),
    /// Puts an earlier message into the input.
    Message(String),
}

#[derive(Clone)]
pub struct Entry {
    pub label: String,
    pub detail: String,
    /// Whether it is the model, the mode or the session that is in use.
    pub is_current: bool,
    pub choice: Choice,
}

pub struct Picker {
    pub topic: Topic,
    pub query: Editor,
    /// Whether more entries are on their way.
    pub is_loading: bool,
    entries: Vec<Entry>,
    /// The entry that the arrows have led to. It stays selected when more entries arrive.
    moved_to: Option<Choice>,
}

impl Picker {
    pub fn new(topic: Topic, entries: Vec<Entry>) -> Self {
        Self { topic, query: Editor::default(), is_loading: false, entries, moved_to: None }
    }

    pub fn loading(topic: Topic) -> Self {
        Self { is_loading: true, ..Self::new(topic, Vec::new()) }
    }

    pub fn fill(&mut self, entries: Vec<Entry>) {
        self.entries = entries;
        self.is_loading = false;
    }

    pub fn title(&self) -> &'static str {
        match self.topic {
            Topic::Model => "Model",
            Topic::Mode => "Mode",
            Topic::Effort => "Effort",
            Topic::Sessions => "Sessions",
            Topic::Inbox => "Inbox",
            Topic::History => "Earlier messages",
        }
    }

    /// The query, for a change after which the best match is selected.
    pub fn edit_query(&mut self) -> &mut Editor {
        self.moved_to = None;
        &mut self.query
    }

    /// The entries that have every word of the query. Those that have them in their label come first.
    pub fn matches(&self) -> Vec<&Entry> {
        let query = self.query.text().trim().to_lowercase();
        let has_words = |text: &str| query.split_whitespace().all(|word| text.contains(word));
        let mut ranked = Vec::new();
        for entry in &self.entries {
            let label = entry.label.to_lowercase();
            if has_words(&format!("{label} {}", entry.detail.to_lowercase())) {
                ranked.push(((label != query, !has_words(&label)), entry));
            }
        }
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked.into_iter().map(|(_, entry)| entry).collect()
    }

    /// The index of the selected one among `matches`. A list of settings opens at the one in use.
    pub fn selected(&self, matches: &[&Entry]) -> usize {
        let is_selected = |entry: &&Entry| match &self.moved_to {
            Some(choice) => entry.choice == *choice,
            None => entry.is_current && self.query.is_empty() && self.topic != Topic::Sessions,
        };
        matches.iter().position(is_selected).unwrap_or(0)
    }

    pub fn move_by(&mut self, rows: isize) {
        let matches = self.matches();
        let index = self.selected(&matches).saturating_add_signed(rows);
        self.moved_to = matches.get(index).or(matches.last()).map(|entry| entry.choice.clone());
    }

    pub fn choice(&self) -> Option<Choice> {
        let matches = self.matches();
        if let Some(entry) = matches.get(self.selected(&matches)) {
            return Some(entry.choice.clone());
        }
        // A provider may take models that it does not list.
        let typed = self.query.text().trim();
        (self.topic == Topic::Model && typed.contains('/')).then(|| Choice::Setting(Command::Model, typed.to_owned()))
    }
}

fn setting(command: Command, value: &str, detail: &str, current: Option<&str>) -> Entry {
    Entry {
        label: value.to_owned(),
        detail: detail.to_owned(),
        is_current: current == Some(value),
        choice: Choice::Setting(command, value.to_owned()),
    }
}

pub fn models(models: &[ModelInfo], current: Option<&str>) -> Vec<Entry> {
    let mut entries = Vec::new();
    for model in models {
        let facts = [
            (!model.alias_of.is_empty()).then(|| format!("alias of {}", model.alias_of.join(", "))),
            model.context_window.map(|tokens| format!("{} context", compact_number(tokens))),
            model.price.as_ref().map(|price| format!("${:.2} in, ${:.2} out per 1M tokens", price.input, price.output)),
        ];
        let detail = facts.into_iter().flatten().collect::<Vec<_>>().join(" · ");
        entries.push(setting(Command::Model, &model.id, &detail, current));
    }
    if let Some(id) = current
        && !entries.iter().any(|entry| entry.is_current)
    {
        entries.insert(0, setting(Command::Model, id, "", current));
    }
    entries
}

pub fn modes(current: Option<&str>) -> Vec<Entry> {
    mode::MODES.iter().map(|(mode, meaning)| setting(Command::Mode, &mode.to_string(), meaning, current)).collect()
}

pub fn efforts(current: Option<&str>) -> Vec<Entry> {
    EFFORTS.iter().map(|effort| setting(Command::Effort, effort, "", current)).collect()
}

/// The sessions in their order, but with the open one last, since nobody switches to that. `cwd` is the app's folder.
pub fn sessions(sessions: &[Session], open: Option<&SessionId>, cwd: &str) -> Vec<Entry> {
    let mut entries = Vec::new();
    for session in sessions {
        let facts = [
            Some(session.state.label().to_owned()),
            Some(ago(session.updated_at)),
            session.parent_id.as_ref().map(|parent| format!("child of {}", short_id(parent.as_str()))),
            (session.cwd != cwd).then(|| session.project.clone()),
            Some(short_id(session.id.as_str())),
            Some(session.detail.clone()).filter(|detail| !detail.is_empty()),
        ];
        entries.push(Entry {
            label: session.title.clone().unwrap_or_else(|| "(no title)".to_owned()),
            detail: facts.into_iter().flatten().collect::<Vec<_>>().join(" · "),
            is_current: open == Some(&session.id),
            choice: Choice::Session(session.id.clone()),
        });
    }
    entries.sort_by_key(|entry| entry.is_current);
    entries
}

/// The interactions and the changes that wait. Picking a change opens its session.
pub fn inbox(status: &Status) -> Vec<Entry> {
    let mut entries = Vec::new();
    for pending in &status.inbox {
        let task = pending.session_title.clone();
        let id = pending.session_id.as_ref().map(|id| short_id(id.as_str()));
        entries.push(Entry {
            label: task.or(id).unwrap_or_else(|| "Drover".to_owned()),
            detail: format!("{}: {}", pending.request.title, pending.request.body),
            is_current: false,
            choice: Choice::Interaction(pending.id.clone()),
        });
    }
    for change in &status.changes {
        let reason = change.attention.as_ref().map(|attention| format!(" · {}", attention.text)).unwrap_or_default();
        entries.push(Entry {
            label: change.task.clone(),
            detail: proof::headline(change) + &reason,
            is_current: false,
            choice: Choice::Session(change.session_id.clone()),
        });
    }
    entries
}

pub fn messages(history: &[String]) -> Vec<Entry> {
    let entry = |text: &String| Entry {
        label: text.clone(),
        detail: String::new(),
        is_current: false,
        choice: Choice::Message(text.clone()),
    };
    // A bare command is quicker to type than to find.
    let is_worth_finding = |text: &&String| commands::parse(text).is_none_or(|(_, arguments)| !arguments.is_empty());
    history.iter().filter(is_worth_finding).map(entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn picked(picker: &Picker) -> Option<String> {
        match picker.choice()? {
            Choice::Setting(_, text) | Choice::Message(text) => Some(text),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn it_opens_at_the_setting_in_use_and_a_name_beats_a_description() {
        let mut picker = Picker::new(Topic::Mode, modes(Some("auto")));
        assert_eq!(picked(&picker).unwrap(), "auto");
        picker.move_by(-100);
        assert_eq!(picked(&picker).unwrap(), "read-only");
        for (query, expected) in [("ASK", Some("ask")), ("pla", Some("plan")), ("a/b", None)] {
            picker.edit_query().set(query);
            assert_eq!(picked(&picker).as_deref(), expected);
        }
    }

    #[test]
    fn words_match_in_any_order_and_the_selection_stays_as_entries_arrive() {
        let history = ["fix the parser", "add docs", "the parser\nneeds a fix", "fix my parser"].map(str::to_owned);
        let mut picker = Picker::new(Topic::History, messages(&history[..3]));
        picker.edit_query().set("parser fix");
        picker.move_by(1);
        picker.fill(messages(&history));
        assert_eq!(picker.matches().len(), 3);
        assert_eq!(picked(&picker).unwrap(), history[2]);
    }

    #[test]
    fn a_model_that_is_not_listed_can_be_typed() {
        let mut picker = Picker::new(Topic::Model, models(&[], Some("main/in-use")));
        assert_eq!(picked(&picker).unwrap(), "main/in-use");
        picker.edit_query().set("other/new ");
        assert_eq!(picked(&picker).unwrap(), "other/new");
    }
}
