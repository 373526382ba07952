//! Inline commands: the shell commands in a skill's text, whose output takes their place.

use drover_protocol::{ExpansionPart, Variables};

use crate::arguments::Piece;

const FENCE: &str = "```";
/// The commands for which exit code 1 only says that nothing was found, or that two things differ.
const SEARCHES: [&str; 10] = ["grep", "egrep", "fgrep", "rg", "find", "diff", "test", "[", "git diff", "git grep"];

pub(crate) enum Segment<'a> {
    Text(&'a str),
    Command(&'a str),
}

/// Splits a text at its inline commands: `` !`command` `` at the start of a word, and a fenced block marked `!`.
pub(crate) fn segments(text: &str) -> Vec<Segment<'_>> {
    let mut segments = Vec::new();
    let mut text_start = 0;
    let mut position = 0;
    while let Some(offset) = text[position..].find(['!', '`']) {
        let at = position + offset;
        let begins_word = at == 0 || text[..at].ends_with(char::is_whitespace);
        if let Some((command, rest)) = command_at_start(&text[at..], begins_word) {
            segments.extend([Segment::Text(&text[text_start..at]), Segment::Command(command)]);
            text_start = text.len() - rest.len();
            position = text_start;
        } else {
            position = at + code_span_length(&text[at..]).max(1);
        }
    }
    segments.push(Segment::Text(&text[text_start..]));
    segments
}

/// The command that a text begins with, and what follows it.
fn command_at_start(text: &str, begins_word: bool) -> Option<(&str, &str)> {
    let (command, rest) = match text.strip_prefix(FENCE) {
        Some(fenced) => fenced.strip_prefix('!')?.split_once(FENCE)?,
        None if begins_word => text.strip_prefix("!`")?.split_once('`')?,
        None => return None,
    };
    (!command.trim().is_empty()).then_some((command.trim(), rest))
}

/// The length of the Markdown code span that a text begins with, or else of its backticks. A command in a span is only
/// an example.
fn code_span_length(text: &str) -> usize {
    let (ticks, rest) = text.split_at(text.bytes().take_while(|byte| *byte == b'`').count());
    let line = rest.split('\n').next().unwrap_or_default();
    line.find(ticks).map_or(ticks.len(), |end| end + 2 * ticks.len())
}

/// Writes a command with its values, of which none can become shell code.
///
/// A plain word stands in the command, where rules can match it. Any other value is passed in a variable. The quotes
/// around its place are followed only to keep it one word, so misreading them is no danger.
pub(crate) fn command(pieces: Vec<Piece>) -> ExpansionPart {
    let mut script = Script::default();
    for piece in pieces {
        match piece {
            Piece::Literal(text) => script.add_code(text),
            Piece::Word(word) => script.add_value(&word),
            Piece::All { typed, .. } if script.quote.is_some() => script.add_value(typed),
            Piece::All { words, .. } => {
                for (index, word) in words.iter().enumerate() {
                    script.add_code(if index == 0 { "" } else { " " });
                    script.add_value(word);
                }
            }
        }
    }
    let last = script.text.rsplit(['|', ';', '&', '\n']).next().unwrap_or_default();
    let may_exit_with_one = SEARCHES.iter().any(|name| format!("{} ", last.trim()).starts_with(&format!("{name} ")));
    ExpansionPart::Command { command: script.text, variables: script.variables, may_exit_with_one }
}

#[derive(Default)]
struct Script {
    text: String,
    variables: Variables,
    /// The quote that is open at the end of the text.
    quote: Option<char>,
}

impl Script {
    fn add_code(&mut self, code: &str) {
        let mut letters = code.chars();
        while let Some(letter) = letters.next() {
            match (self.quote, letter) {
                (None | Some('"'), '\\') => drop(letters.next()),
                (None, '"' | '\'') => self.quote = Some(letter),
                (Some(open), _) if letter == open => self.quote = None,
                _ => {}
            }
        }
        self.text += code;
    }

    fn add_value(&mut self, value: &str) {
        if value.chars().all(|letter| letter.is_alphanumeric() || "_-./:@=,+%".contains(letter)) {
            self.text += value;
            return;
        }
        let name = format!("SKILL_VALUE_{}", self.variables.len());
        self.text += &match self.quote {
            None => format!("\"${{{name}}}\""),
            Some('"') => format!("${{{name}}}"),
            Some(_) => format!("'\"${{{name}}}\"'"),
        };
        self.variables.insert(name, value.to_owned());
    }
}
