//! Applies a JSON merge patch (RFC 7396) to the file's text, leaving all else as it was written.
//!
//! A *decor* is `toml_edit`'s name for the comments and spaces around a key or a value. `matches_loosely` compares two
//! keys whatever their case and punctuation.

use serde_json::{Map, Value};
use toml_edit::{Array, ArrayOfTables, Decor, InlineTable, Item, RawString, Table, TableLike};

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
    /// A section such as `[providers]`, or an entry's `env`. Its keys are names that the user chose, and must match exactly.
    Entries,
    /// A table of settings, whose keys match whatever their case and punctuation.
    Fields,
}

/// Merges the patch into the table. Returns the comments that stood over removed values and have found no new place.
fn merge(table: &mut dyn TableLike, patch: &Map<String, Value>, level: Level) -> Result<String, String> {
    let mut orphans = String::new();
    // To respell a key, a patch removes it and sets it. The removal comes first, or it would take the new value.
    let is_set = |key: &str| patch.iter().any(|(other, value)| !value.is_null() && matches_loosely(other, key));
    let (respelled, others): (Vec<_>, Vec<_>) = patch.iter().partition(|(key, value)| value.is_null() && is_set(key));
    for (key, value) in respelled.into_iter().chain(others) {
        let spelled =
            table.iter().map(|(key, _)| key).find(|known| level != Level::Entries && matches_loosely(known, key));
        let key = if table.contains_key(key) { key } else { spelled.unwrap_or(key) }.to_owned();
        if let Some(wanted) = as_tables(value) {
            if !table.contains_key(&key) {
                table.insert(&key, ArrayOfTables::new().into());
            }
            if let Some(tables) = table.get_mut(&key).and_then(Item::as_array_of_tables_mut) {
                orphans += &assign_tables(tables, &wanted)?;
                continue;
            }
        }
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
                let named = match level {
                    Level::Top => SECTIONS_WITH_NAMED_ENTRIES.iter().any(|named| matches_loosely(named, &key)),
                    Level::Entries => false,
                    Level::Fields => matches_loosely("env", &key),
                };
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

/// The items of a list that has only tables, and at least one.
fn as_tables(value: &Value) -> Option<Vec<&Map<String, Value>>> {
    value.as_array().filter(|items| !items.is_empty())?.iter().map(Value::as_object).collect()
}

/// Makes a list such as `[[forges.work.watch]]` equal to `wanted`. Its tables are changed in place, so that they keep
/// their comments. Returns the comments that have found no new place.
fn assign_tables(tables: &mut ArrayOfTables, wanted: &[&Map<String, Value>]) -> Result<String, String> {
    let values_of = |table: &Table| document::to_json(&table.clone().into());
    let mut orphans = String::new();
    while tables.len() > wanted.len() {
        let differs = |(table, new): (&Table, &&Map<_, _>)| values_of(table).as_object() != Some(new);
        let gone = tables.iter().zip(wanted).position(differs).unwrap_or(wanted.len());
        let comments = tables.get(gone).map(|table| prefix(table.decor()));
        orphans.extend(comments.filter(|comments| comments.contains('#')));
        tables.remove(gone);
    }
    while tables.len() < wanted.len() {
        tables.push(Table::new());
    }
    for (table, new) in tables.iter_mut().zip(wanted) {
        for (key, old) in values_of(table).as_object().into_iter().flatten() {
            // Merging would keep the old keys of an inner table.
            if new.get(key).is_none_or(|value| value.is_object() && value != old) {
                orphans += &remove(table, key);
            }
        }
        orphans += &merge(table, new, Level::Entries)?;
    }
    Ok(orphans)
}

/// The comments and spaces before a key or a table.
fn prefix(decor: &Decor) -> String {
    decor.prefix().and_then(RawString::as_str).unwrap_or_default().to_owned()
}

/// Removes a value. The comments over it may be about more than that value, so the next value inherits them, if any.
fn remove(table: &mut dyn TableLike, key: &str) -> String {
    let comments = match table.get_key_value(key) {
        Some((_, Item::Table(section))) => prefix(section.decor()),
        Some((_, Item::ArrayOfTables(tables))) => tables.iter().map(|table| prefix(table.decor())).collect(),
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_list_of_tables_keeps_its_form_and_its_comments() {
        let forge = "[forges.work]\nkind = 'github'\n";
        let first = "\n# The shop.\n[[forges.work.watch]]\nlabel = 'a' # Ann's\n";
        let second = "\n# The blog.\n[[forges.work.watch]]\nlabel = 'b'\nmode = 'ask' # For now\n";
        let added = "\n[[forges.work.watch]]\nlabel = \"c\"\n";
        let rest = "\n[server]\n";
        let text = [forge, first, second, rest].concat();
        let patched = |text: &str, watch| apply(text, &json!({"forges": {"work": {"watch": watch}}})).unwrap();
        let [a, b, c] = [json!({"label": "a"}), json!({"label": "b", "mode": "ask"}), json!({"label": "c"})];

        assert_eq!(patched(&text, json!([a, b, c])), [forge, first, second, added, rest].concat());
        assert_eq!(patched(&text, json!([a, {"label": "b", "mode": "plan"}])), text.replace("'ask'", "\"plan\""));
        assert_eq!(patched(&text, json!([a, {"label": "b"}])), text.replace("mode = 'ask' # For now\n", ""));
        assert_eq!(patched(&text, json!([b])), ["\n# The shop.\n", forge, second, rest].concat());
        assert_eq!(patched(&text, Value::Null), ["\n# The shop.\n\n# The blog.\n", forge, rest].concat());
        assert_eq!(patched(forge, json!([c])), [forge, added].concat());
        assert!(patched("forges.work = { kind = 'github' }", json!([c])).contains("watch = [{ label = \"c\" }]"));
    }

    #[test]
    fn a_variable_matches_exactly_and_a_respelled_key_keeps_its_value() {
        for (table, patch, expected) in [
            ("env", json!({"a_b": "new"}), json!({"A_B": "old", "a_b": "new"})),
            ("env", json!({"ab": null}), json!({"A_B": "old"})),
            ("env", json!({"AB": "new", "A_B": null}), json!({"AB": "new"})),
            ("headers", json!({"A-B": "new", "A_B": null}), json!({"A-B": "new"})),
            ("headers", json!({"a_b": "new"}), json!({"A_B": "new"})),
        ] {
            let text = apply(&format!("[mcp.x.{table}]\nA_B = 'old'"), &json!({"mcp": {"x": {table: patch}}})).unwrap();
            assert_eq!(document::to_json(document::parse(&text).unwrap().as_item())["mcp"]["x"][table], expected);
        }
    }
}
