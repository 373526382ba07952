//! Applies a JSON merge patch (RFC 7396) to the file's text, leaving all else as it was written.
//!
//! A *decor* is `toml_edit`'s name for the comments and spaces around a key or a value. `matches_loosely` compares two
//! keys whatever their case and punctuation.

use serde_json::{Map, Value};
use toml_edit::{Array, Decor, InlineTable, Item, RawString, Table, TableLike};

use crate::document;
use crate::entry::HIDDEN;
use crate::reader::matches_loosely;
use crate::settings::SECTIONS_WITH_NAMED_ENTRIES;

pub(crate) fn apply(text: &str, patch: &Value) -> Result<String, String> {
    let patch = patch.as_object().ok_or("a change to the settings must be a JSON object")?;
    let mut document = document::parse(text).map_err(|fault| format!("{fault}; fix the file first"))?.into_mut();
    // The parser takes a file of only comments as trailing text. Keep those comments at the top, above what is added.
    let heading = if document.is_empty() { std::mem::take(&mut document).to_string() } else { String::new() };
    let orphans = merge(document.as_table_mut(), patch, Level::Top)?;
    let gap = if heading.is_empty() || heading.ends_with('\n') { "" } else { "\n" };
    Ok(format!("{heading}{gap}{orphans}{document}"))
}

/// Which kind of table is being patched.
#[derive(Clone, Copy, PartialEq)]
enum Level {
    Top,
    /// A section such as `[providers]`. Its keys are names that the user chose, and must match exactly.
    Entries,
    /// A table of settings, whose keys match whatever their case and punctuation.
    Fields,
}

/// Merges the patch into the table. Returns the comments that stood over removed values and have found no new place.
fn merge(table: &mut dyn TableLike, patch: &Map<String, Value>, level: Level) -> Result<String, String> {
    let mut orphans = String::new();
    for (key, value) in patch {
        let spelled =
            table.iter().map(|(key, _)| key).find(|known| level != Level::Entries && matches_loosely(known, key));
        let key = if table.contains_key(key) { key } else { spelled.unwrap_or(key) }.to_owned();
        match value {
            Value::Null => orphans += &remove(table, &key),
            // The API shows secret values as this placeholder. Sending it back changes nothing.
            Value::String(text) if text == HIDDEN => {}
            Value::Object(inner) => {
                if !table.get(&key).is_some_and(Item::is_table_like) {
                    let mut fresh = Table::new();
                    fresh.set_implicit(level == Level::Top);
                    table.insert(&key, fresh.into());
                }
                let named =
                    level == Level::Top && SECTIONS_WITH_NAMED_ENTRIES.iter().any(|named| matches_loosely(named, &key));
                if let Some(table) = table.get_mut(&key).and_then(Item::as_table_like_mut) {
                    orphans += &merge(table, inner, if named { Level::Entries } else { Level::Fields })?;
                }
            }
            _ => {
                let mut new =
                    to_toml(value).ok_or_else(|| format!("the value of {key:?} cannot be written in TOML"))?;
                match table.get_mut(&key).and_then(Item::as_value_mut) {
                    // An equal list keeps the comments inside it.
                    Some(old) if document::to_json(&old.clone().into()) == *value => {}
                    Some(old) => {
                        *new.decor_mut() = old.decor().clone();
                        *old = new;
                    }
                    None => drop(table.insert(&key, new.into())),
                }
            }
        }
    }
    Ok(orphans)
}

/// Removes a value. The comments over it may be about more than that value, so the next value inherits them, if any.
fn remove(table: &mut dyn TableLike, key: &str) -> String {
    let prefix = |decor: &Decor| decor.prefix().and_then(RawString::as_str).unwrap_or_default().to_owned();
    let comments = match table.get_key_value(key) {
        Some((_, Item::Table(section))) => prefix(section.decor()),
        Some((key, _)) => prefix(key.leaf_decor()),
        None => String::new(),
    };
    let next = table.iter().skip_while(|(other, _)| *other != key).skip(1).find(|(_, item)| item.is_value());
    let next = next.map(|(next, _)| next.to_owned());
    table.remove(key);
    match next.and_then(|next| table.key_mut(&next)) {
        _ if !comments.contains('#') => String::new(),
        Some(mut next) => {
            let joined = comments + &prefix(next.leaf_decor());
            next.leaf_decor_mut().set_prefix(joined);
            String::new()
        }
        None => comments,
    }
}

fn to_toml(value: &Value) -> Option<toml_edit::Value> {
    Some(match value {
        Value::Null => return None,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) if number.is_f64() => number.as_f64()?.into(),
        Value::Number(number) => number.as_i64()?.into(),
        Value::String(text) => text.into(),
        Value::Array(items) => items.iter().map(to_toml).collect::<Option<Array>>()?.into(),
        Value::Object(table) => {
            table.iter().map(|(key, value)| Some((key, to_toml(value)?))).collect::<Option<InlineTable>>()?.into()
        }
    })
}
