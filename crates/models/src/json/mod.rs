//! JSON that is read once and then only copied.
//!
//! A request is mostly long strings that leave as they came. So contents stay slices of the incoming bytes, still
//! escaped, and nothing here builds a tree of values.

mod read;
mod write;

use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};

use bytes::Bytes;

pub(crate) use read::{Doc, Json};
pub(crate) use write::{Edits, Emit, Field, JsonBuffer, Object, emit_with, fields, joined, list, obj, omit_if_empty};

/// A string, kept as JSON spells it. Cloning copies no bytes.
#[derive(Clone, Default)]
pub struct Text(Bytes);

impl Text {
    /// Whether it has no characters.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `escaped` must be what stands between the quotes of a JSON string.
    pub(crate) fn from_escaped(escaped: impl Into<Bytes>) -> Self {
        Self(escaped.into())
    }

    pub(crate) fn escaped(&self) -> &Bytes {
        &self.0
    }

    /// The text itself.
    pub fn decode(&self) -> Cow<'_, str> {
        unescape(&self.0)
    }

    pub(crate) fn non_empty(&self) -> Option<&Self> {
        (!self.is_empty()).then_some(self)
    }

    /// Parses the text as a JSON document. `None` unless it is an object.
    pub(crate) fn parse_object(&self) -> Option<Doc> {
        Doc::parse(self.decode().into_owned().into()).ok().filter(|doc| doc.root().is_object())
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Raw::of(text).string_content()
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl PartialEq for Text {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0 || self.decode() == other.decode()
    }
}

impl Eq for Text {}

impl Hash for Text {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.decode().hash(state);
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.decode())
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.decode().fmt(f)
    }
}

/// One JSON value, as it was written. Cloning copies no bytes.
#[derive(Clone, PartialEq, Eq)]
pub struct Raw(Bytes);

impl Raw {
    pub(crate) const NULL: Self = Self(Bytes::from_static(b"null"));

    /// The JSON that `value` writes. An `Emit` is anything that can write itself as JSON.
    pub(crate) fn of(value: impl Emit) -> Self {
        let mut out = JsonBuffer::default();
        out.put(value);
        Self(out.into())
    }

    pub(crate) fn bytes(&self) -> &Bytes {
        &self.0
    }

    /// The text of a value that is a string.
    pub(crate) fn string_content(&self) -> Text {
        Text(self.0.slice(1..self.0.len() - 1))
    }

    /// The string whose content is this value's JSON.
    pub(crate) fn to_json_text(&self) -> Text {
        String::from_utf8_lossy(&self.0).as_ref().into()
    }
}

impl From<&serde_json::Value> for Raw {
    fn from(value: &serde_json::Value) -> Self {
        Self(value.to_string().into())
    }
}

impl From<Json<'_>> for Raw {
    fn from(json: Json<'_>) -> Self {
        json.raw().unwrap_or(Self::NULL)
    }
}

impl From<Raw> for Bytes {
    fn from(raw: Raw) -> Self {
        raw.0
    }
}

impl fmt::Debug for Raw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&self.0))
    }
}

/// Decodes the escapes of a JSON string. Half a surrogate pair, which models do write, becomes U+FFFD.
fn unescape(escaped: &[u8]) -> Cow<'_, str> {
    let text = String::from_utf8_lossy(escaped);
    if !escaped.contains(&b'\\') {
        return text;
    }
    let mut plain = String::with_capacity(text.len());
    let mut rest = text.as_ref();
    while let Some(at) = rest.find('\\') {
        plain.push_str(&rest[..at]);
        rest = &rest[at..];
        if rest.starts_with("\\u") {
            let units = std::iter::from_fn(|| {
                let unit = u16::from_str_radix(rest.strip_prefix("\\u")?.get(..4)?, 16).ok()?;
                rest = &rest[6..];
                Some(unit)
            });
            plain.extend(char::decode_utf16(units).map(|c| c.unwrap_or(char::REPLACEMENT_CHARACTER)));
            continue;
        }
        let mut chars = rest[1..].chars();
        plain.extend(chars.next().map(|c| match c {
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'b' => '\u{8}',
            'f' => '\u{c}',
            other => other,
        }));
        rest = chars.as_str();
    }
    Cow::Owned(plain + rest)
}
