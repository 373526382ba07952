//! A serde reader that forgives case and spacing in keys and choices, and whose errors are written for people.
//!
//! No error repeats a text that was out of place: it may be a key, pasted on the wrong line.

use std::fmt::{self, Display};

use serde::de::value::{SeqDeserializer, StrDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Error as _, Expected, IntoDeserializer, Unexpected, Visitor};
use serde_json::Value;

/// The longest unknown choice that an error repeats. Keys are longer.
const MAX_ECHO_CHARS: usize = 24;

pub(crate) fn read<T: DeserializeOwned>(value: &Value) -> Result<T, Fault> {
    T::deserialize(Reader(value))
}

/// Whether two spellings name the same key or choice.
pub(crate) fn matches_loosely(one: &str, other: &str) -> bool {
    let plain = |word: &str| word.to_lowercase().replace(['_', '-', ' ', '.'], "");
    plain(one) == plain(other)
}

/// The known word that `word` is most likely a slip for.
pub fn closest_spelling<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let near = known.into_iter().filter(|known| strsim::jaro_winkler(&word, &known.to_lowercase()) >= 0.82);
    near.min_by_key(|known| (strsim::osa_distance(&word, &known.to_lowercase()), known.len().abs_diff(word.len())))
}

/// An error in one value of the settings.
#[derive(Debug)]
pub(crate) struct Fault {
    /// The keys that lead to the faulty value, as they are spelled in the file.
    pub path: Vec<String>,
    pub kind: FaultKind,
}

#[derive(Debug)]
pub(crate) enum FaultKind {
    UnknownKey { key: String, known: &'static [&'static str] },
    UnknownChoice { choice: String, known: &'static [&'static str] },
    Other(String),
}

impl From<FaultKind> for Fault {
    fn from(kind: FaultKind) -> Self {
        Self { path: Vec::new(), kind }
    }
}

impl std::error::Error for Fault {}

impl de::Error for Fault {
    fn custom<T: Display>(message: T) -> Self {
        FaultKind::Other(message.to_string()).into()
    }

    fn unknown_field(key: &str, known: &'static [&'static str]) -> Self {
        FaultKind::UnknownKey { key: key.into(), known }.into()
    }

    fn unknown_variant(choice: &str, known: &'static [&'static str]) -> Self {
        FaultKind::UnknownChoice { choice: choice.into(), known }.into()
    }

    fn missing_field(key: &'static str) -> Self {
        Self::custom(format_args!("{key} is missing; add it"))
    }

    fn duplicate_field(key: &'static str) -> Self {
        Self::custom(format_args!("{key} is set twice; remove one"))
    }

    fn invalid_type(found: Unexpected, wanted: &dyn Expected) -> Self {
        let found = match found {
            Unexpected::Str(_) => "text in quotes".into(),
            Unexpected::Seq => "a list".into(),
            Unexpected::Map => "a table".into(),
            Unexpected::Bool(value) => value.to_string(),
            Unexpected::Signed(value) => value.to_string(),
            Unexpected::Unsigned(value) => value.to_string(),
            Unexpected::Float(value) => format!("{value:?}"),
            _ => "something else".into(),
        };
        let wanted = wanted.to_string();
        let wanted = match wanted.as_str() {
            "u32" | "u64" => "a whole number, 0 or more",
            "a nonzero u32" | "a nonzero u64" => "a whole number, 1 or more",
            "f64" => "a number",
            "a boolean" => "true or false",
            "a string" => "text in quotes",
            "a sequence" => "a list",
            other if other == "a map" || other.starts_with("struct") => "a table",
            other => other,
        };
        Self::custom(format_args!("found {found}; use {wanted}"))
    }

    fn invalid_value(found: Unexpected, wanted: &dyn Expected) -> Self {
        Self::invalid_type(found, wanted)
    }
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let place = |path: &[String]| match path {
            [] => String::new(),
            [section, name] if matches_loosely(section, "providers") => format!(" for provider {name:?}"),
            _ => format!(" in [{}]", path.join(".").escape_debug()),
        };
        let (last, around) = self.path.split_last().map_or(("", &[][..]), |(last, around)| (last, around));
        match &self.kind {
            FaultKind::UnknownKey { key, .. } if matches_loosely(key, "api_key") => write!(
                f,
                "keys are not kept in this file; name a variable with api_key_env, \
                 or run `drover secrets set NAME` and name that with api_key_secret"
            ),
            FaultKind::UnknownKey { key, known } => {
                write!(f, "unknown setting {key:?}{}; ", place(&self.path))?;
                match closest_spelling(key, known.iter().copied()) {
                    Some(meant) => write!(f, "did you mean {meant}?"),
                    None => write!(f, "use {}", join_with_or(known)),
                }
            }
            FaultKind::UnknownChoice { choice, known } => {
                let shown = if choice.len() > MAX_ECHO_CHARS { String::new() } else { format!(" {choice:?}") };
                write!(f, "unknown {last}{shown}{}; use {}", place(around), join_with_or(known))
            }
            FaultKind::Other(message) => match &self.path[..] {
                [] => f.write_str(message),
                [section, name] if matches_loosely(section, "providers") => write!(f, "provider {name:?}: {message}"),
                _ => write!(f, "{}{}: {message}", last.escape_debug(), place(around)),
            },
        }
    }
}

fn join_with_or(words: &[&str]) -> String {
    match words {
        [rest @ .., last] if !rest.is_empty() => format!("{} or {last}", rest.join(", ")),
        _ => words.concat(),
    }
}

/// The known spelling of `word`, if it has one.
fn known_spelling<'a>(word: &'a str, known: &[&'a str]) -> StrDeserializer<'a, Fault> {
    StrDeserializer::new(known.iter().find(|known| matches_loosely(known, word)).unwrap_or(&word))
}

/// Deserializes one value of the settings.
struct Reader<'a>(&'a Value);

impl<'de> de::Deserializer<'de> for Reader<'de> {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.0 {
            Value::Null => visitor.visit_unit(),
            Value::Bool(value) => visitor.visit_bool(*value),
            Value::Number(number) => match number.as_i64() {
                Some(whole) => visitor.visit_i64(whole),
                None => visitor.visit_f64(number.as_f64().unwrap_or_default()),
            },
            Value::String(text) => visitor.visit_str(text),
            Value::Array(items) => visitor.visit_seq(SeqDeserializer::new(items.iter().map(Reader))),
            Value::Object(table) => visitor.visit_map(Entries { rest: table.iter(), current: None, known: &[] }),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        known: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        match self.0 {
            Value::Object(table) => visitor.visit_map(Entries { rest: table.iter(), current: None, known }),
            // A derived struct would take a list's items as its fields.
            Value::Array(_) => Err(Fault::invalid_type(Unexpected::Seq, &visitor)),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        known: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        match self.0 {
            Value::String(choice) => visitor.visit_enum(known_spelling(choice, known)),
            _ => Err(Fault::custom(format_args!("use {}, in quotes", join_with_or(known)))),
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct seq tuple
        tuple_struct map identifier ignored_any
    }
}

impl<'de> IntoDeserializer<'de, Fault> for Reader<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// Hands a table's entries to serde, each key respelled as the one in `known` that it loosely matches.
struct Entries<'a> {
    rest: serde_json::map::Iter<'a>,
    current: Option<(&'a String, &'a Value)>,
    known: &'static [&'static str],
}

impl<'de> de::MapAccess<'de> for Entries<'de> {
    type Error = Fault;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Fault> {
        self.current = self.rest.next();
        self.current.map(|(key, _)| seed.deserialize(known_spelling(key, self.known))).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Fault> {
        let (key, value) = self.current.ok_or_else(|| Fault::custom("a value was read before its key"))?;
        seed.deserialize(Reader(value)).map_err(|mut fault| {
            fault.path.insert(0, key.clone());
            fault
        })
    }
}
