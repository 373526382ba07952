//! What the commands share that add, show and change the named entries of `config.toml`, such as `[notify.NAME]`.

use std::collections::BTreeMap;

use anyhow::Result;
use clap::Args;
use drover_client::{
    Client,
    protocol::{EntryPatch, Hidden, Mode, NewEntry},
};
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::{
    confirm::confirm,
    exit::usage_error,
    flags::values::parse_choice,
    screen::{self, Format, terminal_safe},
};

/// The values of a new entry, or the changes to one, with the secrets to store for it.
pub struct EntryEdit {
    section: &'static str,
    name: String,
    values: Map<String, Value>,
    secrets: BTreeMap<String, Hidden>,
}

impl EntryEdit {
    pub fn new(section: &'static str, name: &str) -> Self {
        Self { section, name: name.to_owned(), values: Map::new(), secrets: BTreeMap::new() }
    }

    /// Sets a key, if a value is given.
    pub fn set(&mut self, key: &str, value: Option<impl Serialize>) {
        if let Some(value) = value {
            self.values.insert(key.to_owned(), json!(value));
        }
    }

    /// Sets a key to a list, unless that is empty.
    pub fn set_list(&mut self, key: &str, items: &[String]) {
        self.set(key, (!items.is_empty()).then_some(items));
    }

    /// Removes a key, unless this edit sets it.
    pub fn remove(&mut self, key: &str) {
        self.values.entry(key).or_insert(Value::Null);
    }

    /// Stores a secret for this entry alone, and names it in `key`. The server deletes it with the entry.
    pub fn set_secret(&mut self, key: &str, value: String) {
        let secret = format!("{}.{}.{}", self.section, self.name, key.trim_end_matches("_secret"));
        self.set_named_secret(key, secret, value);
    }

    pub fn set_named_secret(&mut self, key: &str, secret: String, value: String) {
        self.set(key, Some(&secret));
        self.secrets.insert(secret, value.into());
    }

    pub fn into_values(self) -> Map<String, Value> {
        self.values
    }

    pub async fn add(mut self, client: &Client) -> Result<()> {
        self.values.retain(|_, value| !value.is_null());
        let new = NewEntry { name: self.name, entry: self.values, secrets: self.secrets };
        match client.add_entry(self.section, &new).await {
            Err(error) if error.code() == Some("name_in_use") => Err(usage_error(error)),
            added => Ok(added.map(drop)?),
        }
    }

    pub async fn update(mut self, client: &Client, options: &EditOptions) -> Result<()> {
        for key in &options.unset {
            match key.split_once('.') {
                Some((table, inner)) => match self.values.entry(table).or_insert_with(|| json!({})) {
                    Value::Object(table) => drop(table.entry(inner).or_insert(Value::Null)),
                    _ => return Err(usage_error(format!("cannot unset {key}, because {table} has no keys"))),
                },
                None => self.remove(key),
            }
        }
        if self.values.is_empty() {
            return Err(usage_error("nothing was changed, because no option was given; --help lists the options"));
        }
        options.ensure_known(&client.entry(self.section, &self.name).await?.entry, &self.name)?;
        let patch = EntryPatch { entry: self.values, secrets: self.secrets };
        match client.update_entry(self.section, &self.name, &patch, options.yes).await {
            Err(error) if error.code() == Some("key_would_move") => {
                screen::warn(error);
                confirm("Send them there?", false).await?;
                client.update_entry(self.section, &self.name, &patch, true).await?;
            }
            outcome => outcome?,
        }
        screen::note(format_args!("changed {}", self.name));
        Ok(())
    }
}

/// The flags that every `edit` has.
#[derive(Args, Default)]
pub struct EditOptions {
    /// Remove a setting, by the name that `show` prints. Can be repeated
    #[arg(long, value_name = "KEY")]
    unset: Vec<String>,
    /// Do not ask before sending an existing token to another server
    #[arg(long, short)]
    yes: bool,
}

impl EditOptions {
    /// Fails if a key to unset is one that the entry does not have, which is most likely a typing mistake.
    fn ensure_known(&self, entry: &Value, name: &str) -> Result<()> {
        for key in &self.unset {
            let value = key.split_once('.').map_or(&entry[key], |(table, inner)| &entry[table][inner]);
            // An entry that has an error shows no values.
            if value.is_null() && !entry.is_null() {
                return Err(usage_error(format!("{name} has no setting {key}; `show {name}` lists its settings")));
            }
        }
        Ok(())
    }
}

/// The settings of the sessions that a chat bot or a watched repository starts.
#[derive(Args)]
pub struct SessionDefaults {
    /// The environment that the folder is in [default: local]
    #[arg(long)]
    pub env: Option<String>,
    /// The agent for its sessions, such as codex or claude
    #[arg(long)]
    agent: Option<String>,
    /// The model for its sessions, as provider/model
    #[arg(long)]
    model: Option<String>,
    /// How much its sessions may do without asking
    #[arg(long, value_parser = parse_choice::<Mode>)]
    mode: Option<Mode>,
}

impl SessionDefaults {
    pub fn apply(&self, edit: &mut EntryEdit) {
        edit.set("environment", self.env.as_ref());
        edit.set("agent", self.agent.as_ref());
        edit.set("model", self.model.as_ref());
        edit.set("mode", self.mode);
    }
}

/// Prints an entry's settings, one on each line.
pub async fn show(client: &Client, section: &str, name: &str, format: Format) -> Result<()> {
    let shown = client.entry(section, name).await?;
    if format.json {
        return screen::print_json(&shown);
    }
    shown.error.iter().for_each(screen::warn);
    lines("", &shown.entry).iter().try_for_each(|line| screen::print(terminal_safe(line)))
}

/// Each value of a table as `key = value`. The keys of an inner table follow its own, after a dot.
fn lines(prefix: &str, table: &Value) -> Vec<String> {
    let mut all = Vec::new();
    for (key, value) in table.as_object().into_iter().flatten() {
        match value {
            Value::Object(_) => all.extend(lines(&format!("{prefix}{key}."), value)),
            _ => all.push(format!("{prefix}{key} = {value}")),
        }
    }
    all
}

pub async fn remove(client: &Client, section: &str, name: &str) -> Result<()> {
    client.remove_entry(section, name).await?;
    screen::note(format_args!("removed {name}"));
    Ok(())
}

/// A value of an entry, for a table's cell. The items of a list are separated by commas.
pub fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
}
