//! What a shell script would do, as far as its text tells. `brush_parser` parses it, and this walks the syntax tree.

use brush_parser::{
    Parser, ParserOptions,
    ast::{
        self, CommandPrefixOrSuffixItem as Item, CompoundCommand, IoFileRedirectKind as Kind,
        IoFileRedirectTarget as Target, IoRedirect,
    },
    word::{self, TildeExpr, WordPiece, WordPieceWithSource},
};

const MAX_BYTES: usize = 64 << 10;
/// The most brackets and keywords that open a block. The parser recurses and backtracks at each.
const MAX_OPENERS: usize = 40;
const MAX_NESTING: usize = 6;
/// How deep shells within shells are followed.
const MAX_DEPTH: u32 = 4;

/// Programs that run their arguments.
#[rustfmt::skip]
const WRAPPERS: [&str; 21] = [
    "env", "sudo", "doas", "time", "timeout", "nice", "ionice", "nohup", "setsid", "stdbuf", "xargs", "command", "exec",
    "builtin", "find", "watch", "flock", "busybox", "npx", "uv", "uvx",
];
const SHELLS: [&str; 5] = ["sh", "bash", "dash", "zsh", "ksh"];

/// The commands and redirections that a script's text shows.
#[derive(Debug, Default)]
pub(crate) struct Analysis {
    /// The words of each simple command, with its assignments in front.
    pub commands: Vec<Vec<String>>,
    /// The files that it redirects input from.
    pub reads: Vec<String>,
    /// The files that it redirects output to.
    pub writes: Vec<String>,
    /// Why the text does not show all that the script does. `commands` is then a guess, which is good for denying only.
    pub unclear_reason: Option<&'static str>,
    depth: u32,
}

/// Lists a script's commands and redirections. If it is unclear, its text is also split at every separator, and each
/// piece is taken for a command.
pub(crate) fn analyse(script: &str) -> Analysis {
    let mut analysis = Analysis::default();
    analysis.visit_script(script);
    if analysis.unclear_reason.is_some() {
        let pieces = script.split([';', '&', '|', '\n', '(', ')', '{', '}', '`']);
        let words = |piece: &str| -> Vec<_> {
            let is_keyword = |word: &&str| ["if", "then", "else", "elif", "do", "while", "until", "!"].contains(word);
            piece.split_whitespace().skip_while(is_keyword).map(|word| word.replace(['"', '\'', '\\'], "")).collect()
        };
        for guessed in pieces.map(words).filter(|words| !words.is_empty()) {
            analysis.commands.extend(wrapped_commands(&guessed).filter_map(script_words).map(<[String]>::to_vec));
            analysis.commands.push(guessed);
        }
    }
    analysis
}

/// The words of a rule's pattern, if that is one plain command.
pub(crate) fn words(pattern: &str) -> Option<Vec<String>> {
    // Parse the words as arguments of `:`, since a pattern's first word may hold a `*`, and a command's may not.
    let mut analysis = analyse(&format!(": {pattern}"));
    let is_plain = analysis.unclear_reason.is_none() && analysis.reads.is_empty() && analysis.writes.is_empty();
    if !is_plain || analysis.commands.len() != 1 {
        return None;
    }
    analysis.commands.pop().map(|mut words| words.split_off(1))
}

/// A program's name without its folder.
pub(crate) fn program_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

/// Each command that these words may come to run. Which of a wrapper's arguments are its own is not known, so each counts.
pub(crate) fn wrapped_commands(words: &[String]) -> impl Iterator<Item = &[String]> {
    let words = &words[words.iter().take_while(|word| word.contains('=')).count()..];
    let wraps = words.first().is_some_and(|name| WRAPPERS.contains(&program_name(name)));
    (0..words.len()).take(if wraps { 32 } else { 1 }).map(move |start| &words[start..])
}

/// For `eval` or `sh -c`, the words from the one with which its script begins. They are never empty.
fn script_words(command: &[String]) -> Option<&[String]> {
    let (program, arguments) = command.split_first()?;
    let is_script_flag = |word: &String| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
    let rest = match program_name(program) {
        "eval" => arguments,
        name if SHELLS.contains(&name) => &arguments[arguments.iter().position(is_script_flag)? + 1..],
        _ => return None,
    };
    // More flags, or `--`, may stand before the script.
    Some(&rest[rest.iter().position(|word| !word.starts_with('-'))?..])
}

/// Whether the parser might take too long or overflow its stack. It overestimates, since it does not parse.
fn is_too_deep(script: &str) -> bool {
    let count = |wanted: &[&str]| {
        script.split(|c: char| !c.is_alphabetic() && c != '!').filter(|word| wanted.contains(word)).count()
    };
    // The brackets that are open. The first `doubtful` of them have been followed by a quote, an escape, a comment or a
    // here-document. A later closing bracket may then be mere text, so those are never taken as closed.
    let mut open = Vec::new();
    let mut doubtful = 0;
    let mut deepest = 0;
    for letter in script.chars() {
        match ("({[".find(letter), ")}]".find(letter)) {
            (Some(kind), _) => open.push(kind),
            (_, Some(kind)) if open.len() > doubtful && open.last() == Some(&kind) => drop(open.pop()),
            _ if "'\"`\\#<".contains(letter) => doubtful = open.len(),
            _ => {}
        }
        deepest = deepest.max(open.len());
    }
    // The patterns of a `case` end in a bracket that closes nothing.
    let cases = count(&["case"]).min(script.matches(')').count());
    let openers =
        count(&["if", "while", "until", "for", "case", "coproc", "!"]) + script.matches(['(', '{', '[']).count();
    script.len() > MAX_BYTES || openers > MAX_OPENERS || deepest + 2 * cases > MAX_NESTING
}

/// Whether a here-document's tag may be only quotes or blanks. The parser may never end on one.
fn may_have_empty_tag(script: &str) -> bool {
    let joined = script.replace("\\\n", "");
    let rests = joined.split("<<").skip(1).filter(|rest| !rest.is_empty()).map(|rest| rest.trim_start_matches('<'));
    rests.map(|rest| rest.strip_prefix('-').unwrap_or(rest)).any(|rest| {
        let tag = rest.strip_prefix(' ').unwrap_or(rest);
        let unquoted = tag.trim_start_matches(['\'', '"']);
        tag.len() - unquoted.len() != 1
            && !unquoted.starts_with(|c: char| c.is_ascii_graphic() && !"#&|;<>()".contains(c))
    })
}

/// Runs a parser, and returns `None` if it fails or panics. It panics on some text, such as a descriptor too large for
/// its integer, or a `<<` left open within `$(`.
fn parse_catching_panics<T, E>(parse: impl FnOnce() -> Result<T, E> + std::panic::UnwindSafe) -> Option<T> {
    std::panic::catch_unwind(parse).ok()?.ok()
}

impl Analysis {
    fn mark_unclear(&mut self, why: &'static str) {
        self.unclear_reason.get_or_insert(why);
    }

    fn visit_script(&mut self, script: &str) {
        if self.depth > MAX_DEPTH || is_too_deep(script) {
            return self.mark_unclear("it is too long or too deeply nested");
        }
        if may_have_empty_tag(script) {
            return self.mark_unclear("it has a << with no word after it");
        }
        self.depth += 1;
        match parse_catching_panics(|| Parser::new(script.as_bytes(), &ParserOptions::default()).parse_program()) {
            Some(program) => program.complete_commands.iter().for_each(|list| self.visit_list(list)),
            None => self.mark_unclear("its syntax is not valid"),
        }
        self.depth -= 1;
    }

    fn visit_list(&mut self, list: &ast::CompoundList) {
        for ast::CompoundListItem(chain, _) in &list.0 {
            let more = chain.additional.iter().map(|(ast::AndOr::And(pipeline) | ast::AndOr::Or(pipeline))| pipeline);
            for pipeline in [&chain.first].into_iter().chain(more) {
                for command in &pipeline.seq {
                    self.visit_command(command);
                }
            }
        }
    }

    fn visit_command(&mut self, command: &ast::Command) {
        match command {
            ast::Command::Simple(simple) => self.visit_simple_command(simple),
            ast::Command::Compound(compound, redirects) => {
                for redirect in redirects.iter().flat_map(|list| &list.0) {
                    self.visit_redirect(redirect);
                }
                match compound {
                    CompoundCommand::BraceGroup(group) => self.visit_list(&group.list),
                    CompoundCommand::Subshell(subshell) => self.visit_list(&subshell.list),
                    CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                        for list in [&clause.0, &clause.1.list] {
                            self.visit_list(list);
                        }
                    }
                    CompoundCommand::IfClause(clause) => {
                        let others =
                            clause.elses.iter().flatten().flat_map(|other| other.condition.iter().chain([&other.body]));
                        for list in [&clause.condition, &clause.then].into_iter().chain(others) {
                            self.visit_list(list);
                        }
                    }
                    _ => self.mark_unclear("the program to run is only known when it runs"),
                }
            }
            ast::Command::Function(_) | ast::Command::ExtendedTest(..) => {
                self.mark_unclear("the program to run is only known when it runs")
            }
        }
    }

    fn visit_simple_command(&mut self, simple: &ast::SimpleCommand) {
        let mut words = Vec::new();
        if let Some(prefix) = &simple.prefix {
            for item in &prefix.0 {
                self.visit_item(item, &mut words);
            }
        }
        if let Some(name) = &simple.word_or_name {
            if name.value != "[" && name.value.contains(['*', '?', '[']) {
                self.mark_unclear("its program's name is a pattern");
            }
            words.push(self.unquote_word(name));
        }
        if let Some(suffix) = &simple.suffix {
            for item in &suffix.0 {
                self.visit_item(item, &mut words);
            }
        }
        for inner in wrapped_commands(&words) {
            match script_words(inner) {
                Some(script) if program_name(&inner[0]) == "eval" => self.visit_script(&script.join(" ")),
                // The words after a shell's script are that script's arguments.
                Some(script) => self.visit_script(&script[0]),
                None => {}
            }
        }
        if !words.is_empty() {
            self.commands.push(words);
        }
    }

    fn visit_item(&mut self, item: &Item, words: &mut Vec<String>) {
        match item {
            Item::Word(word) | Item::AssignmentWord(_, word) => words.push(self.unquote_word(word)),
            Item::IoRedirect(redirect) => self.visit_redirect(redirect),
            Item::ProcessSubstitution(_, subshell) => self.visit_list(&subshell.list),
        }
    }

    fn visit_redirect(&mut self, redirect: &IoRedirect) {
        let (word, reads) = match redirect {
            IoRedirect::File(_, _, Target::Fd(_)) => return,
            IoRedirect::File(_, _, Target::Duplicate(word))
                if word.value.chars().all(|c| c.is_ascii_digit() || c == '-') =>
            {
                return;
            }
            IoRedirect::File(_, _, Target::ProcessSubstitution(_, subshell)) => return self.visit_list(&subshell.list),
            IoRedirect::File(_, kind, Target::Filename(word) | Target::Duplicate(word)) => {
                (word, matches!(kind, Kind::Read))
            }
            IoRedirect::OutputAndError(word, _) => (word, false),
            IoRedirect::HereString(_, word) => return drop(self.unquote_word(word)),
            IoRedirect::HereDocument(_, document)
                if document.requires_expansion && document.doc.value.contains(['$', '`']) =>
            {
                return self.mark_unclear("it expands a here-document");
            }
            IoRedirect::HereDocument(..) => return,
        };
        let path = self.unquote_word(word);
        if !["/dev/null", "/dev/stdout", "/dev/stderr"].contains(&path.as_str()) {
            if reads { &mut self.reads } else { &mut self.writes }.push(path);
        }
    }

    /// A word without its quotes.
    fn unquote_word(&mut self, word: &ast::Word) -> String {
        let mut text = String::new();
        match parse_catching_panics(|| word::parse(&word.value, &ParserOptions::default())) {
            Some(pieces) => self.unquote_pieces(&pieces, false, &mut text),
            None => self.mark_unclear("its syntax is not valid"),
        }
        text
    }

    fn unquote_pieces(&mut self, pieces: &[WordPieceWithSource], is_quoted: bool, text: &mut String) {
        for WordPieceWithSource { piece, .. } in pieces {
            match piece {
                WordPiece::Text(plain) if !is_quoted && plain.replace("{}", "").contains('{') => {
                    self.mark_unclear("it expands braces")
                }
                WordPiece::Text(plain) | WordPiece::SingleQuotedText(plain) => *text += plain,
                WordPiece::EscapeSequence(escaped) => *text += escaped.strip_prefix('\\').unwrap_or(escaped),
                WordPiece::DoubleQuotedSequence(inner) => self.unquote_pieces(inner, true, text),
                WordPiece::TildeExpansion(TildeExpr::Home) => text.push('~'),
                WordPiece::CommandSubstitution(script) | WordPiece::BackquotedCommandSubstitution(script) => {
                    self.mark_unclear("it uses one command's output in another");
                    self.visit_script(script);
                }
                _ => self.mark_unclear("it expands a variable"),
            }
        }
    }
}
