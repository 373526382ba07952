//! Skills: loading them before a step, and remembering which have been used. A *root* is a folder that holds skills.
//!
//! A root's *catalog* is the list of its skills' names and descriptions.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use drover_protocol::{
    CallId, EventData, FileMention, Folder, Invocation, Invoker, Message, RootCatalog, SkillsRequested, SkillsUpdated,
    ToolOutcome,
};

use super::{DecideResult, Decider, FoldResult, State, require};

/// How many skills one message can ask for.
const MAX_MENTIONS: usize = 32;
const MAX_NAME_BYTES: usize = 255;
const MAX_NESTED_FOLDERS: usize = 256;
/// How much of its line a `$name` within a message gets as its arguments.
const MAX_LINE_BYTES: usize = 4 << 10;

/// What a session remembers of skills for its whole life, past summaries and rewinds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Skills {
    /// The first catalog of each root, in the order in which they were found.
    pub catalogs: Arc<Vec<RootCatalog>>,
    /// The names of the skills that have been loaded, in lower case. Their hooks stay in force.
    pub used: BTreeSet<String>,
    /// The folders below the working folder whose skills the agent has come upon, from the working folder.
    pub nested_folders: Arc<BTreeSet<String>>,
    /// The `skill` calls that are running, and the name that each has asked for.
    reading: BTreeMap<CallId, String>,
}

impl Skills {
    /// Records the skills that an event shows to be loaded, by the model's call or by a user's mention.
    pub(super) fn record_use(&mut self, event: &EventData) {
        match event {
            EventData::ToolStarted(call) if call.name == "skill" => {
                let name = call.input["name"].as_str().unwrap_or_default();
                self.reading.insert(call.call_id.clone(), name.trim().trim_start_matches('$').to_lowercase());
            }
            EventData::ToolFinished(call) => {
                if let Some(name) = self.reading.remove(&call.call_id)
                    && call.outcome == ToolOutcome::Ok
                {
                    self.used.insert(name);
                }
            }
            EventData::SkillsUpdated(updated) => {
                self.used.extend(updated.loaded.iter().map(|skill| skill.name.to_lowercase()));
                self.used.extend(updated.expansions.iter().filter_map(|expansion| expansion.name.clone()));
            }
            EventData::MessageAdded(message) => {
                let command = message.expansion.command.as_ref().filter(|command| !command.is_mcp_prompt);
                self.used.extend(command.map(|command| command.name.to_lowercase()));
            }
            EventData::InstructionsLoaded(loaded) => {
                for folder in loaded.files.iter().filter_map(|file| file.skills_of.as_ref()) {
                    if !folder.is_empty() && self.nested_folders.len() < MAX_NESTED_FOLDERS {
                        Arc::make_mut(&mut self.nested_folders).insert(folder.clone());
                    }
                }
            }
            EventData::ExpansionStarted(started) => self.used.extend(started.expansion.name.clone()),
            _ => {}
        }
    }
}

/// The skills that one turn has asked for.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct SkillRequests {
    /// The words after a `$` in the user's messages. Each counts once in a turn.
    mentioned: BTreeSet<String>,
    /// What the messages have asked for since the last request.
    invocations: Vec<Invocation>,
    files: Vec<FileMention>,
    /// How many messages the turn has, and whether the latest is a slash command.
    messages: usize,
    is_command: bool,
    /// The request in flight, which the next step waits for.
    loading: Option<SkillsRequested>,
    /// The roots that the last request looked at.
    last_roots: Option<Vec<Folder>>,
}

impl SkillRequests {
    pub fn is_loading(&self) -> bool {
        self.loading.is_some()
    }

    /// Whether a slash command is the turn's only message.
    pub fn is_only_a_command(&self) -> bool {
        self.messages == 1 && self.is_command
    }

    pub fn add_message(&mut self, Message { text, expansion, .. }: &Message) {
        self.messages += 1;
        self.is_command = expansion.command.is_some();
        self.invocations.extend(expansion.invocations.iter().cloned());
        let written = expansion.written.as_ref().unwrap_or(text);
        for (name, arguments) in mentions(written) {
            if self.mentioned.insert(name.clone()) {
                self.invocations.push(Invocation { name, arguments: arguments.to_owned(), by: Invoker::Mention });
            }
        }
        self.files.extend(FileMention::all_in(written));
    }

    /// Forgets what has been asked for since the last request.
    pub fn forget_pending(&mut self) {
        self.invocations.clear();
        self.files.clear();
    }
}

/// The words that may be skills' names: those after a `$` that begins a word. Each comes with its arguments, which are
/// the rest of its line, or of the whole text if it begins that.
fn mentions(text: &str) -> impl Iterator<Item = (String, &str)> {
    let is_in_name = |letter: char| letter.is_alphanumeric() || "-_:".contains(letter);
    let begins_word = |at: usize| !text[..at].ends_with(|before: char| before.is_alphanumeric() || before == '\\');
    let is_shell_variable = |word: &str| word.contains(char::is_uppercase) && !word.contains(char::is_lowercase);
    let mention_at = move |at: usize| {
        let word = text[at + 1..].split(|letter| !is_in_name(letter)).next()?;
        let is_name = word.contains(char::is_alphabetic) && word.len() <= MAX_NAME_BYTES && !is_shell_variable(word);
        if !is_name {
            return None;
        }
        let mut rest = &text[at + 1 + word.len()..];
        if !text[..at].trim_start().is_empty() {
            rest = rest[..rest.floor_char_boundary(MAX_LINE_BYTES)].lines().next().unwrap_or_default();
        }
        let arguments = if rest.starts_with(char::is_whitespace) { rest.trim() } else { "" };
        Some((word.trim_end_matches(['-', ':', '_']).to_lowercase(), arguments))
    };
    let starts = text.match_indices('$').map(|(at, _)| at).filter(move |at| begins_word(*at));
    starts.filter_map(mention_at).take(MAX_MENTIONS)
}

impl State {
    /// The skills and roots that are being loaded for the next step.
    pub fn skills_request(&self) -> Option<&SkillsRequested> {
        self.turn.as_ref()?.skills.loading.as_ref()
    }

    /// The roots that the model knows of.
    pub fn shown_roots(&self) -> impl Iterator<Item = &Folder> {
        self.history.shown_roots()
    }

    pub(super) fn on_skills_requested(&mut self, requested: &SkillsRequested) -> FoldResult {
        let requests = &mut self.turn_mut()?.skills;
        require(!requests.is_loading(), "skills are being loaded already")?;
        requests.loading = Some(requested.clone());
        requests.forget_pending();
        Ok(())
    }

    pub(super) fn on_skills_updated(&mut self, updated: &SkillsUpdated) -> FoldResult {
        let turn = self.turn_mut()?;
        let requested = turn.skills.loading.take().ok_or("no skills were requested")?;
        turn.skills.last_roots = Some(requested.roots);
        for skill in &updated.loaded {
            turn.checks.add_to_task(&skill.text);
        }
        for expansion in &updated.expansions {
            turn.expansions.add(expansion.clone(), None);
        }
        Arc::make_mut(&mut self.skills.catalogs).extend(updated.discovered.iter().cloned());
        self.history.update_skills(updated);
        Ok(())
    }
}

impl Decider<'_> {
    /// What must be loaded before the next step, if there are new mentions or the usable roots have changed.
    pub(super) fn skills_to_load(&self) -> Option<SkillsRequested> {
        let requests = &self.state.turn.as_ref()?.skills;
        // The world's `roots` are those of the session that can be read at this moment.
        let roots = &self.world.roots;
        let are_roots_known = match &requests.last_roots {
            Some(last) => last == roots,
            None => {
                roots.len() == self.state.shown_roots().count()
                    && self.state.shown_roots().all(|root| roots.contains(root))
            }
        };
        if requests.invocations.is_empty() && requests.files.is_empty() && are_roots_known {
            return None;
        }
        Some(SkillsRequested {
            roots: roots.clone(),
            names: requests.invocations.iter().map(|invocation| invocation.name.clone()).collect(),
            invocations: requests.invocations.clone(),
            files: requests.files.clone(),
        })
    }

    pub(super) fn handle_loaded_skills(&mut self, updated: SkillsUpdated, warnings: Vec<String>) -> DecideResult {
        if self.state.skills_request().is_none() {
            return Ok(());
        }
        self.warn(warnings)?;
        self.emit(updated)
    }
}
