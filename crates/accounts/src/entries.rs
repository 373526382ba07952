//! Adding, changing and removing a named entry of the settings, such as a channel, together with its secrets.
//! Adding replaces neither an entry nor a secret, and a refusal changes nothing.
//!
//! An entry's *own* secrets are those whose names begin with `SECTION.NAME.`, as the web app and the command line name
//! them. A `Hidden` is a string that is kept out of logs. `run_uncancelled` finishes its work even if the request is
//! dropped.

use std::{collections::BTreeMap, sync::Arc};

use drover_config::{Config, Settings, secret_names};
use drover_protocol::{AddedEntry, EntryPatch, Hidden, NewEntry, SettingsEntry};
use drover_requests::{Error, Result, run_uncancelled};
use serde_json::{Map, Value, json};

use crate::{moved_credentials::moved_credentials, secrets::Secrets};

/// The longest name before a number is appended. A secret's whole name has at most 64 characters.
const MAX_STEM_CHARACTERS: usize = 58;

/// One entry, with its whole address.
pub async fn find_entry(config: &Arc<Config>, section: &str, name: &str) -> Result<SettingsEntry> {
    let found = config.current_after_save().await.shown_entry(section, name);
    found.ok_or_else(|| Error::NotFound { what: noun(section), id: name.to_owned() })
}

/// Adds an entry to a section of the settings.
pub async fn add_entry(
    config: Arc<Config>,
    secrets: Arc<Secrets>,
    section: String,
    NewEntry { name, mut entry, secrets: given }: NewEntry,
) -> Result<AddedEntry> {
    run_uncancelled(async move {
        let _editing = secrets.editing_entry.lock().await;
        let missing = name_secrets(&secrets, &*config.current_after_save().await, &mut entry, given).await?;
        let check = {
            let config = config.clone();
            let section = section.clone();
            let name = name.clone();
            let entry = entry.clone();
            move || config.check_entry(&section, &name, &entry)
        };
        edit_settings(check).await?;
        let add = move || config.add_entry(&section, &name, &entry).map(drop);
        Ok(AddedEntry { secrets: write(&secrets, missing, add).await? })
    })
    .await
}

/// Changes some values of an entry that exists. Its own secrets are deleted once nothing names them. A change
/// that sends an existing token to another server needs `may_move_key`.
pub async fn update_entry(
    config: Arc<Config>,
    secrets: Arc<Secrets>,
    section: String,
    name: String,
    EntryPatch { mut entry, secrets: given }: EntryPatch,
    may_move_key: bool,
) -> Result<SettingsEntry> {
    run_uncancelled(async move {
        let _editing = secrets.editing_entry.lock().await;
        let old = find_entry(&config, &section, &name).await?;
        if !may_move_key && let Some(detail) = moved_credentials(&name, &old.entry, &entry) {
            return Err(Error::Conflict { code: "key_would_move", detail });
        }
        let missing = name_secrets(&secrets, &config.current(), &mut entry, given).await?;
        let patch = json!({&section: {&name: entry}});
        let patched = config.clone();
        write(&secrets, missing, move || patched.patch(&patch).map(drop)).await?;
        clear_unused_secrets(&secrets, &section, &old).await?;
        find_entry(&config, &section, &name).await
    })
    .await
}

/// Removes an entry, even one that has an error, and its own secrets unless something else names them.
pub async fn remove_entry(config: Arc<Config>, secrets: Arc<Secrets>, section: String, name: String) -> Result<()> {
    run_uncancelled(async move {
        let _editing = secrets.editing_entry.lock().await;
        let old = find_entry(&config, &section, &name).await?;
        let patch = json!({&section: {&name: null}});
        edit_settings(move || config.patch(&patch).map(drop)).await?;
        clear_unused_secrets(&secrets, &section, &old).await
    })
    .await
}

/// What an entry of this section is called in a message.
fn noun(section: &str) -> &'static str {
    match section {
        "notify" => "channel",
        "chat" => "chat bot",
        "forges" => "forge",
        "mcp" => "MCP server",
        "environments" => "environment",
        "providers" => "provider",
        _ => "entry",
    }
}

/// Chooses a name for each of the given secrets, and makes the entry use it. Gives those that are not stored yet.
async fn name_secrets(
    secrets: &Secrets,
    settings: &Settings,
    entry: &mut Map<String, Value>,
    given: BTreeMap<String, Hidden>,
) -> Result<Vec<(String, Hidden)>> {
    let mut missing = Vec::new();
    for (wanted, value) in given {
        let chosen = choose_name(secrets, settings, &wanted, &value).await?;
        for (key, setting) in &mut *entry {
            rename_secret(key, setting, &wanted, &chosen);
        }
        if secrets.has_value(&chosen, &value).await?.is_none() {
            missing.push((chosen, value));
        }
    }
    Ok(missing)
}

/// Stores the secrets and then edits the file, so that an entry is never in force without them. Gives their names. If
/// anything fails, they are deleted again.
async fn write(
    secrets: &Arc<Secrets>,
    missing: Vec<(String, Hidden)>,
    edit: impl FnOnce() -> Result<(), drover_config::Error> + Send + 'static,
) -> Result<Vec<String>> {
    let mut stored = Vec::new();
    let outcome = async {
        for (name, value) in missing {
            stored.push(secrets.add(&name, &value).await?.name);
        }
        edit_settings(edit).await
    }
    .await;
    if outcome.is_err() {
        for name in &stored {
            if let Err(error) = secrets.clear(name).await {
                tracing::warn!("cannot remove the secret {name}, whose entry was not saved: {error}");
            }
        }
    }
    outcome.map(|()| stored)
}

/// Deletes those of an old entry's own secrets that no setting names any more.
async fn clear_unused_secrets(secrets: &Arc<Secrets>, section: &str, old: &SettingsEntry) -> Result<()> {
    let own_prefix = match section {
        "environments" => stem(&format!("environment.{}", old.name)),
        _ => stem(&format!("{section}.{}.", old.name)),
    };
    for name in secret_names(&old.entry) {
        if name.starts_with(&own_prefix) && !is_named(&secrets.settings(), name) {
            match secrets.clear(name).await {
                // Another node has deleted it already.
                Err(Error::NotFound { .. }) => {}
                cleared => cleared?,
            }
        }
    }
    Ok(())
}

/// Whether any setting refers to this secret.
fn is_named(settings: &Settings, secret: &str) -> bool {
    settings.mentions(&format!("\"{secret}\"")) || settings.mentions(&format!("${{{secret}"))
}

/// The nearest text that a secret's name may begin with.
pub(crate) fn stem(wanted: &str) -> String {
    let allowed = |letter: char| if letter.is_ascii_alphanumeric() || "-._".contains(letter) { letter } else { '_' };
    wanted.chars().map(allowed).take(MAX_STEM_CHARACTERS).collect()
}

/// The first of `NAME`, `NAME_2`, `NAME_3`... under which this value would replace nothing and reach no other entry.
/// A secret that has the value already is used again, since each node of a cluster adds the entry to its own file, and
/// they all share one store of secrets.
pub(crate) async fn choose_name(
    secrets: &Secrets,
    settings: &Settings,
    wanted: &str,
    value: &Hidden,
) -> Result<String> {
    let stem = stem(wanted);
    if stem.is_empty() {
        return Err(Error::invalid("bad_name", "a secret's name is empty; give it one"));
    }
    let mut name = stem.clone();
    for number in 2.. {
        // `has_value` gives `None` if no secret has this name. The name is then free, unless a setting refers to it.
        match secrets.has_value(&name, value).await? {
            Some(true) => break,
            None if !is_named(settings, &name) => break,
            _ => name = format!("{stem}_{number}"),
        }
    }
    Ok(name)
}

/// Makes a setting use the secret `new` in place of `old`.
///
/// A setting names a secret by its whole value if its key ends in `_secret`, and otherwise as `${NAME}`.
fn rename_secret(key: &str, setting: &mut Value, old: &str, new: &str) {
    match setting {
        Value::String(text) if key.ends_with("_secret") && text == old => new.clone_into(text),
        Value::String(text) => *text = text.replace(&format!("${{{old}}}"), &format!("${{{new}}}")),
        Value::Array(items) => {
            for item in items {
                rename_secret(key, item, old, new);
            }
        }
        Value::Object(table) => {
            for (inner_key, inner) in table {
                rename_secret(inner_key, inner, old, new);
            }
        }
        _ => {}
    }
}

/// Runs a blocking operation on the settings file, and converts its error.
pub(crate) async fn edit_settings(
    work: impl FnOnce() -> Result<(), drover_config::Error> + Send + 'static,
) -> Result<()> {
    tokio::task::spawn_blocking(work).await.map_err(Error::internal)?.map_err(|error| match error {
        drover_config::Error::NameInUse { .. } => Error::Conflict { code: "name_in_use", detail: error.to_string() },
        drover_config::Error::Invalid(why) => Error::invalid("bad_settings", why),
        other => other.into(),
    })
}
