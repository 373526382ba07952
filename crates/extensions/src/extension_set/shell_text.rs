//! Splits a hook's shell script into its simple commands.
//!
//! It runs for every tool call, so it reads the text once and builds no tree. Syntax that it does not know comes out as
//! a command with a strange name, which no caller takes for a harmless one.

use std::{iter::Peekable, str::Chars};

/// What stands in a word for `$(…)`. The commands inside are listed by themselves.
pub(super) const SUBSTITUTION: &str = "$()";
const MAX_NESTING: usize = 16;
/// The words that open or close a block, and may stand before a command.
const KEYWORDS: [&str; 14] =
    ["if", "then", "elif", "else", "fi", "while", "until", "do", "done", "esac", "!", "{", "}", "time"];

#[derive(Debug, PartialEq)]
pub(super) struct SimpleCommand {
    /// Its words without their quotes, keywords and redirections. There is at least one.
    pub words: Vec<String>,
    /// Whether the script may skip it, since it follows a test.
    pub is_conditional: bool,
}

/// A file that the shell opens for a command.
pub(super) struct Redirection {
    pub target: String,
    pub is_output: bool,
}

#[derive(Default)]
pub(super) struct Script {
    pub commands: Vec<SimpleCommand>,
    pub redirections: Vec<Redirection>,
    /// The names of the functions that it defines.
    pub functions: Vec<String>,
}

impl Script {
    pub fn parse(text: &str) -> Self {
        let mut reader = Reader { letters: text.chars().peekable(), script: Self::default(), has_test: false };
        reader.read_list(None, 0);
        reader.script
    }
}

struct Reader<'a> {
    letters: Peekable<Chars<'a>>,
    script: Script,
    /// Whether a test has been read, on which later commands may depend.
    has_test: bool,
}

impl Reader<'_> {
    /// Reads commands up to the letter `end`, which closes a substitution or a subshell.
    fn read_list(&mut self, end: Option<char>, depth: usize) {
        let mut words: Vec<String> = Vec::new();
        // The tags of the here-documents that begin on the next line.
        let mut tags = Vec::new();
        // Whether a pattern of a `case` comes next.
        let mut is_pattern = false;
        if depth > MAX_NESTING {
            return self.finish(&mut vec![SUBSTITUTION.to_owned()]);
        }
        while let Some(&letter) = self.letters.peek() {
            if !is_separator(letter) && letter != '#' && Some(letter) != end {
                let word = self.read_word(end, depth);
                let is_descriptor = word.parse::<u8>().is_ok() && matches!(self.letters.peek(), Some('<' | '>'));
                let only_joins_lines = letter == '\\' && word.is_empty();
                if words.is_empty() && KEYWORDS.contains(&word.as_str()) {
                    self.has_test |= word != "{";
                    is_pattern &= word != "esac";
                } else if word == "in" && words.len() == 2 && words[0] == "case" {
                    self.has_test = true;
                    is_pattern = true;
                    words.clear();
                } else if !is_descriptor && !is_pattern && !only_joins_lines {
                    words.push(word);
                }
                continue;
            }
            self.letters.next();
            let is_in_test = words.first().is_some_and(|first| first == "[[") && !words.iter().any(|it| it == "]]");
            match letter {
                ' ' | '\t' => {}
                '#' => while self.letters.next_if(|next| *next != '\n').is_some() {},
                ')' if is_pattern => is_pattern = false,
                '(' | '|' if is_pattern => {}
                '(' | ')' | '|' | '&' | '<' | '>' if is_in_test => {}
                _ if Some(letter) == end => break,
                '(' if !words.is_empty() && self.letters.next_if_eq(&')').is_some() => {
                    self.has_test = true;
                    self.script.functions.extend(words.pop());
                    words.retain(|word| word != "function");
                }
                '(' => self.read_list(Some(')'), depth + 1),
                '<' | '>' => tags.extend(self.read_redirection(letter, end, depth)),
                '&' if self.letters.peek() == Some(&'>') => {}
                _ => {
                    let is_doubled = letter != '\n' && self.letters.next_if_eq(&letter).is_some();
                    let only_moves = letter == '&' && words.first().is_some_and(|first| first == "cd");
                    self.finish(&mut words);
                    is_pattern |= is_doubled && letter == ';';
                    self.has_test |= is_doubled && !only_moves;
                    if letter == '\n' {
                        for tag in std::mem::take(&mut tags) {
                            self.skip_document(&tag, depth);
                        }
                    }
                }
            }
        }
        self.finish(&mut words);
    }

    fn finish(&mut self, words: &mut Vec<String>) {
        if !words.is_empty() {
            self.script.commands.push(SimpleCommand { words: std::mem::take(words), is_conditional: self.has_test });
        }
    }

    /// Reads what follows a `<` or a `>`. Gives the tag, if that begins a here-document.
    fn read_redirection(&mut self, first: char, end: Option<char>, depth: usize) -> Option<String> {
        let mut operator = first.to_string();
        while let Some(next) = self.letters.next_if(|next| "<>&|-".contains(*next)) {
            operator.push(next);
        }
        while self.letters.next_if(|next| matches!(next, ' ' | '\t')).is_some() {}
        let target = if operator.ends_with("&-") { String::new() } else { self.read_word(end, depth) };
        let is_descriptor = operator.ends_with('&') && target.parse::<u8>().is_ok();
        if !operator.starts_with("<<") && !is_descriptor && !target.is_empty() {
            self.script.redirections.push(Redirection { target: target.clone(), is_output: operator.contains('>') });
        }
        matches!(operator.as_str(), "<<" | "<<-").then_some(target)
    }

    /// Skips the lines of a here-document. Its substitutions count, even if its tag is quoted.
    fn skip_document(&mut self, tag: &str, depth: usize) {
        while self.letters.peek().is_some() {
            let mut line = String::new();
            while let Some(letter) = self.letters.next().filter(|letter| *letter != '\n') {
                self.add_letter(letter, &mut line, depth);
            }
            if line.trim() == tag {
                return;
            }
        }
    }

    fn read_word(&mut self, end: Option<char>, depth: usize) -> String {
        let mut word = String::new();
        let mut is_quoted = false;
        while let Some(letter) = self.letters.next_if(|next| is_quoted || !(is_separator(*next) || Some(*next) == end))
        {
            match letter {
                '"' => is_quoted = !is_quoted,
                '\'' if !is_quoted => word.extend(self.letters.by_ref().take_while(|next| *next != '\'')),
                _ => self.add_letter(letter, &mut word, depth),
            }
        }
        word
    }

    /// Adds a letter that is not in single quotes, and reads any escape or substitution that it begins.
    fn add_letter(&mut self, letter: char, word: &mut String, depth: usize) {
        let end = match letter {
            '\\' => return word.extend(self.letters.next().filter(|next| *next != '\n')),
            '$' if self.letters.next_if_eq(&'(').is_some() => ')',
            '`' => '`',
            _ => return word.push(letter),
        };
        self.read_list(Some(end), depth + 1);
        word.push_str(SUBSTITUTION);
    }
}

fn is_separator(letter: char) -> bool {
    " \t\n;|&()<>".contains(letter)
}

/// The variable's name, if the word is an assignment.
pub(super) fn assigned_name(word: &str) -> Option<&str> {
    let name = word.split_once('=')?.0.trim_end_matches('+');
    (!name.is_empty() && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_found_and_nothing_else() {
        for (text, expected) in [
            ("a 'b; c' \"d\\\"\" 2>&1 >>log <in | e # f", "a,b; c,d\" / e"),
            ("x=\"$(a \"b\" `c`)\"; (d) &>/dev/null", "c / a,b,$() / x=$() / d"),
            ("if [[ $a == b && ( c ) ]]; then d; fi", "[[,$a,==,b,c,]] / d"),
            ("case $a in\n*.py|*.js) b;;\n(*) c\nesac; d", "b / c / d"),
            ("cat <<E >log\nit's $(a)\nE\nb", "cat / a / b"),
            ("f() { a; }; diff <(b) \\\n c", "a / b / diff,c"),
        ] {
            let commands: Vec<_> = Script::parse(text).commands.iter().map(|it| it.words.join(",")).collect();
            assert_eq!(commands.join(" / "), expected, "{text}");
        }
    }

    #[test]
    fn a_command_after_a_test_is_conditional() {
        let commands = Script::parse("cd x && a | b; [ -x c ] && c").commands;
        assert_eq!(Vec::from_iter(commands.iter().map(|it| it.is_conditional)), [false, false, false, false, true]);
    }
}
