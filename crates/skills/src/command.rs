//! Slash commands that are Markdown files.

use crate::{Document, Fault};

const MAX_DESCRIPTION_CHARS: usize = 200;

/// A slash command that was read from a file.
#[derive(Clone, Debug)]
pub struct Command {
    pub description: String,
    /// A hint at what may follow the name.
    pub arguments: String,
    template: String,
}

impl Command {
    pub fn parse(bytes: &[u8]) -> Result<Self, Fault> {
        let document = Document::parse(bytes)?;
        if document.body.is_empty() {
            return Err(Fault::new(1, "it has no text"));
        }
        let description = document
            .text("description")
            .or_else(|| Some(document.body.lines().next()?.trim_start_matches(['#', ' ']).to_owned()));
        Ok(Self {
            description: description.unwrap_or_default().chars().take(MAX_DESCRIPTION_CHARS).collect(),
            arguments: document.text("argument-hint").unwrap_or_default(),
            template: document.body,
        })
    }

    /// Fills the arguments into the command's text. `$ARGUMENTS` stands for all of them, and `$ARGUMENTS[N]` and `$N`
    /// for one word. If the text uses none of these, the arguments go at its end.
    pub fn expand(&self, arguments: &str) -> String {
        let words = split_arguments(arguments);
        let mut pieces = self.template.split('$');
        let mut text = pieces.next().unwrap_or_default().to_owned();
        let mut is_used = false;
        // Claude Code once counted from 1, and now counts from 0.
        let first_number = usize::from(!self.template.contains("$0") && !self.template.contains("$ARGUMENTS["));
        for piece in pieces {
            let digits = piece.bytes().take_while(u8::is_ascii_digit).count();
            let number = if digits == 1 { piece[..digits].parse::<usize>().ok() } else { None };
            let word = number.and_then(|number| words.get(number.checked_sub(first_number)?));
            let indexed = piece.strip_prefix("ARGUMENTS[").and_then(|rest| rest.split_once(']'));
            let indexed = indexed.and_then(|(number, rest)| {
                Some((words.get(number.parse::<usize>().ok()?).map_or("", String::as_str), rest))
            });
            let (value, rest) = indexed.unwrap_or(match (piece.strip_prefix("ARGUMENTS"), word) {
                (Some(rest), _) => (arguments, rest),
                (None, Some(word)) => (word.as_str(), &piece[1..]),
                (None, None) => ("$", piece),
            });
            is_used |= rest.len() < piece.len();
            text.extend([value, rest]);
        }
        if is_used || arguments.is_empty() { text } else { format!("{text}\n\n{arguments}") }
    }
}

/// Splits arguments into words. Double quotes keep a word with spaces together.
pub fn split_arguments(text: &str) -> Vec<String> {
    let mut is_quoted = false;
    let words = text.split(|letter: char| {
        is_quoted ^= letter == '"';
        letter.is_whitespace() && !is_quoted
    });
    words.filter(|word| !word.is_empty()).map(|word| word.replace('"', "")).collect()
}
