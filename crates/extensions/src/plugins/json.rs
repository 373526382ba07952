//! Reading the JSON files that describe plugins and marketplaces.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use drover_config::{field, read_document};
use drover_protocol::Variables;
use serde_json::Value;

use crate::source::MAX_DOCUMENT_BYTES;

/// Reads a JSON file, or a TOML file if its name says so. Null if there is no such file.
pub(super) fn read_file(path: &Path) -> Result<Value, String> {
    match path.metadata() {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            return Ok(Value::Null);
        }
        Ok(found) if !found.is_file() => return Err("it is not a file".to_owned()),
        _ => {}
    }
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_DOCUMENT_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|error| error.to_string())? as u64 > MAX_DOCUMENT_BYTES {
        return Err(format!("it is larger than {} MiB", MAX_DOCUMENT_BYTES >> 20));
    }
    read_document(&bytes, path.extension().is_some_and(|ending| ending == "toml"))
}

/// A field that holds text, trimmed. An empty one counts as missing.
pub(super) fn text<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    Some(field(object, key)?.as_str()?.trim()).filter(|text| !text.is_empty())
}

/// The items of a field that may hold one value or a list of them.
pub(super) fn items<'a>(object: &'a Value, key: &str) -> &'a [Value] {
    match field(object, key) {
        None | Some(Value::Null) => &[],
        Some(Value::Array(items)) => items,
        Some(one) => std::slice::from_ref(one),
    }
}

/// The members of a field that holds an object.
pub(super) fn members<'a>(object: &'a Value, key: &str) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
    field(object, key).and_then(Value::as_object).into_iter().flatten()
}

/// The HTTP headers in an object's `headers`, with their names in lower case.
pub(super) fn headers(object: &Value) -> Variables {
    members(object, "headers")
        .filter_map(|(name, value)| Some((name.to_lowercase(), value.as_str()?.to_owned())))
        .collect()
}
