//! The arguments of a skill or a command, and the placeholders that stand for them.

use drover_protocol::Variables;

/// The values that placeholders are filled with.
pub(crate) struct Values<'a> {
    typed: &'a str,
    words: Vec<String>,
    /// The name of each word, from `arguments` in the front matter.
    names: &'a [String],
    variables: &'a Variables,
    /// Whether a placeholder has taken an argument.
    pub is_used: bool,
}

/// A piece of a text whose placeholders have been found.
pub(crate) enum Piece<'a> {
    Literal(&'a str),
    Word(String),
    /// All the arguments: as they were typed, and as words.
    All {
        typed: &'a str,
        words: Vec<String>,
    },
}

impl<'a> Values<'a> {
    pub fn new(typed: &'a str, names: &'a [String], variables: &'a Variables) -> Self {
        Self { typed, words: split_arguments(typed), names, variables, is_used: false }
    }

    /// Splits a text at its placeholders. It is read once, so a value is never taken for a placeholder.
    pub fn fill(&mut self, mut text: &'a str) -> Vec<Piece<'a>> {
        let mut pieces = Vec::new();
        while let Some((before, after)) = text.split_once('$') {
            let is_escaped = before.ends_with('\\') && !before.ends_with("\\\\");
            text = after;
            if let Some((value, rest)) = self.variable(after) {
                pieces.extend([Piece::Literal(before), Piece::Word(value.clone())]);
                text = rest;
            } else if is_escaped && self.can_be_escaped(after) {
                pieces.extend([Piece::Literal(&before[..before.len() - 1]), Piece::Literal("$")]);
            } else if let Some((piece, rest)) = self.argument(after) {
                self.is_used = true;
                pieces.extend([Piece::Literal(before), piece]);
                text = rest;
            } else {
                pieces.extend([Piece::Literal(before), Piece::Literal("$")]);
            }
        }
        pieces.push(Piece::Literal(text));
        pieces
    }

    fn variable(&self, text: &'a str) -> Option<(&'a String, &'a str)> {
        let inner = text.strip_prefix('{')?;
        self.variables.iter().find_map(|(name, value)| Some((value, inner.strip_prefix(name)?.strip_prefix('}')?)))
    }

    fn can_be_escaped(&self, text: &'a str) -> bool {
        text.starts_with(|letter: char| letter.is_ascii_digit()) || self.argument(text).is_some()
    }

    /// Reads the placeholder that follows a `$`. One with a number stays as text if there is no such word.
    fn argument(&self, text: &'a str) -> Option<(Piece<'a>, &'a str)> {
        let word = |index: &str| self.words.get(index.parse::<usize>().ok()?).cloned().map(Piece::Word);
        for (index, name) in self.names.iter().enumerate() {
            if let Some(rest) = text.strip_prefix(name)
                && !rest.starts_with(|next: char| is_in_word(next) || next == '[')
            {
                return Some((Piece::Word(self.words.get(index).cloned().unwrap_or_default()), rest));
            }
        }
        if let Some(rest) = text.strip_prefix("ARGUMENTS") {
            let (index, after) = split_digits(rest.strip_prefix('[').unwrap_or_default());
            return match after.strip_prefix(']') {
                Some(after) if !index.is_empty() => Some((word(index)?, after)),
                _ => Some((Piece::All { typed: self.typed, words: self.words.clone() }, rest)),
            };
        }
        let (index, rest) = split_digits(text);
        // A number with a fraction, as in `$1.50`, is a price.
        let has_fraction = !split_digits(rest.strip_prefix('.').unwrap_or_default()).0.is_empty();
        if has_fraction || rest.starts_with(is_in_word) { None } else { Some((word(index)?, rest)) }
    }
}

fn is_in_word(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// Splits arguments into words, with a shell's quotes and backslashes. If a quote is never closed, as in `don't`, only
/// spaces count.
pub fn split_arguments(text: &str) -> Vec<String> {
    // `shlex` is of no use here, since it takes `#12` for a comment.
    let mut words = Vec::new();
    let mut word = None::<String>;
    let mut quote = None;
    let mut letters = text.chars().peekable();
    while let Some(letter) = letters.next() {
        match (quote, letter) {
            (None, '"' | '\'') => {
                quote = Some(letter);
                word.get_or_insert_default();
            }
            (Some(open), _) if letter == open => quote = None,
            (None, _) if letter.is_whitespace() => words.extend(word.take()),
            (None | Some('"'), '\\') => {
                let escaped = letters.next_if(|next| quote.is_none() || "\"\\$`".contains(*next));
                word.get_or_insert_default().push(escaped.unwrap_or(letter));
            }
            _ => word.get_or_insert_default().push(letter),
        }
    }
    words.extend(word);
    if quote.is_some() { text.split_whitespace().map(str::to_owned).collect() } else { words }
}
