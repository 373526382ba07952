//! Markdown with YAML front matter, as people really write it.

use encoding_rs::UTF_8;
use serde_json::{Map, Value};

/// A Markdown file, split into its front matter and its body.
#[derive(Debug, Default)]
pub struct Document {
    /// The fields of the front matter.
    pub front: Map<String, Value>,
    pub body: String,
    /// Why a strict reader would refuse the front matter.
    pub strict_error: Option<Fault>,
}

/// An error in a file, with its line.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub line: u64,
    pub message: String,
}

impl Fault {
    pub(crate) fn new(line: u64, message: impl Into<String>) -> Self {
        Self { line, message: message.into() }
    }

    pub fn at(&self, file: impl std::fmt::Display) -> String {
        format!("{file}:{}: {}", self.line, self.message)
    }
}

impl Document {
    /// Parses a file. Front matter that is not valid YAML is repaired where its meaning is clear.
    pub fn parse(bytes: &[u8]) -> Result<Self, Fault> {
        let (text, _, is_damaged) = UTF_8.decode(bytes);
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        // The bytes may be only a file's start, and end within a character.
        let is_undecoded = |line: &str| line.contains('\0') || (is_damaged && line.contains('\u{fffd}'));
        if let Some(index) = text.strip_suffix('\u{fffd}').unwrap_or(&text).lines().position(is_undecoded) {
            return Err(Fault::new(index as u64 + 1, "this line is not UTF-8; save the file as UTF-8"));
        }
        let is_fence = |line: &&str| line.trim() == "---";
        let blank = text.lines().take_while(|line| line.trim().is_empty()).count();
        let mut lines = text.lines().skip(blank);
        if !lines.next().is_some_and(|line| is_fence(&line)) {
            return Ok(Self { body: text.trim().to_owned(), ..Self::default() });
        }
        let first = blank as u64 + 1;
        let length = lines
            .clone()
            .position(|line| line.trim_end() == "---")
            .ok_or_else(|| Fault::new(first, "the front matter never ends; close it with a line of ---"))?;
        let head: Vec<_> = lines.by_ref().take(length).collect();
        let body = lines.skip(1).collect::<Vec<_>>().join("\n").trim().to_owned();
        match parse_front_matter(&head.join("\n"), first) {
            Ok(front) => Ok(Self { front, body, strict_error: None }),
            Err(fault) => Ok(Self {
                front: parse_front_matter(&repair(&head), first).map_err(|_| fault.clone())?,
                body,
                strict_error: Some(fault),
            }),
        }
    }

    /// A field, whatever the case of its key.
    pub fn field(&self, key: &str) -> Option<&Value> {
        let is_match = |written: &str| written.trim().replace('_', "-").eq_ignore_ascii_case(key);
        self.front.iter().find(|(written, _)| is_match(written)).map(|(_, value)| value)
    }

    /// A field that is true or false, in any of YAML's spellings. Whatever does not say no says yes.
    pub fn flag(&self, key: &str) -> Option<bool> {
        Some(!["false", "no", "off", "0"].contains(&self.text(key)?.to_lowercase().as_str()))
    }

    /// A field that is a list, or a text with commas or spaces between its items. Those in brackets part nothing.
    pub fn list(&self, key: &str) -> Vec<String> {
        if let Some(Value::Array(items)) = self.field(key) {
            return items.iter().filter_map(Value::as_str).map(|item| item.trim().to_owned()).collect();
        }
        let mut depth = 0;
        let is_separator = |letter| {
            depth += i32::from("({".contains(letter)) - i32::from(")}".contains(letter));
            depth <= 0 && ", ".contains(letter)
        };
        let text = self.text(key).unwrap_or_default();
        // A list that YAML could not read has been repaired into a text.
        let text = text.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')).unwrap_or(&text);
        text.split(is_separator).filter(|item| !item.is_empty()).map(str::to_owned).collect()
    }

    /// The `description`, or else the body's first line.
    pub fn description(&self) -> Option<String> {
        let first_line = || Some(self.body.lines().next()?.trim_start_matches(['#', ' ']).to_owned());
        self.text("description").or_else(first_line)
    }

    /// A field as one line of text.
    pub fn text(&self, key: &str) -> Option<String> {
        let text = match self.field(key)? {
            Value::Null => return None,
            Value::String(text) => text.clone(),
            other => other.to_string().replace('"', ""),
        };
        let words: Vec<_> =
            text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty()).collect();
        Some(words.join(" ")).filter(|text| !text.is_empty())
    }
}

/// Parses front matter. `lines_before` is added to the line of an error.
fn parse_front_matter(text: &str, lines_before: u64) -> Result<Map<String, Value>, Fault> {
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    match serde_saphyr::from_str_with_options(&format!("{text}\n"), options) {
        Ok(Value::Object(front)) => Ok(front),
        Ok(Value::Null) => Ok(Map::new()),
        Ok(_) => Err(Fault::new(lines_before + 1, "the front matter must be lines such as `name: value`")),
        Err(error) => {
            let line = lines_before + error.location().map_or(1, |place| place.line());
            let message = error.to_string();
            Err(Fault::new(
                line,
                format!("the front matter is not valid YAML: {}", message.split(" at line").next().unwrap_or_default()),
            ))
        }
    }
}

/// Quotes each top-level value that YAML cannot read, and drops repeated keys.
fn repair(lines: &[&str]) -> String {
    let mut fields = Vec::<String>::new();
    for line in lines.iter().map(|line| line.replace('\t', "  ").replace('\u{a0}', " ")) {
        let is_continuation = line.is_empty() || line.starts_with([' ', '-']);
        match fields.last_mut() {
            Some(field) if is_continuation => field.extend(["\n", &line]),
            _ => fields.push(line),
        }
    }
    // Of two with one key, the first counts.
    let mut keys = std::collections::HashSet::new();
    fields.retain(|field| field.split_once(':').is_none_or(|(key, _)| keys.insert(key.to_owned())));
    let mended = fields.into_iter().map(|field| match field.split_once(':') {
        Some((key, value)) if parse_front_matter(&field, 0).is_err() => {
            format!("{key}: {}", Value::from(value.split_whitespace().collect::<Vec<_>>().join(" ")))
        }
        _ => field,
    });
    mended.collect::<Vec<_>>().join("\n")
}
