//! The text of a skill or a command, and how one use fills it in.

use drover_protocol::{ExpansionPart, Variables};

use crate::{
    Document, Options,
    arguments::{Piece, Values},
    inline::{self, Segment},
};

/// A skill's `SKILL.md`, or a command's file.
#[derive(Clone, Debug)]
pub struct Template {
    pub options: Options,
    body: String,
}

/// What one use of a template brings.
pub struct Filling<'a> {
    /// What follows the name, as it was typed.
    pub arguments: &'a str,
    /// Whether arguments that no placeholder takes are added at the end.
    pub appends: bool,
    /// The values for `${NAME}`.
    pub variables: &'a Variables,
}

impl Template {
    pub fn new(document: Document) -> Self {
        Self { options: Options::of(&document), body: document.body }
    }

    pub fn has_commands(&self) -> bool {
        inline::segments(&self.body).iter().any(|segment| matches!(segment, Segment::Command(_)))
    }

    /// Fills in the arguments and the variables. The inline commands are found first, so that no value can add one.
    pub fn fill(&self, Filling { arguments, appends, variables }: Filling) -> Vec<ExpansionPart> {
        let mut values = Values::new(arguments, &self.options.argument_names, variables);
        let mut parts = Vec::new();
        for segment in inline::segments(&self.body) {
            parts.push(match segment {
                Segment::Text(text) => ExpansionPart::Text { text: values.fill(text).iter().map(as_text).collect() },
                Segment::Command(command) => inline::command(values.fill(command)),
            });
        }
        if appends && !values.is_used && !arguments.is_empty() {
            parts.push(ExpansionPart::Text { text: format!("\n\nARGUMENTS: {arguments}") });
        }
        parts
    }
}

fn as_text<'a>(piece: &'a Piece) -> &'a str {
    match piece {
        Piece::Literal(text) | Piece::All { typed: text, .. } => text,
        Piece::Word(word) => word,
    }
}

#[cfg(test)]
mod tests {
    use drover_protocol::{Expansion, FileMention};

    use super::*;

    fn parts(text: &str, arguments: &str) -> Vec<ExpansionPart> {
        let variables = Variables::from([("DIR".to_owned(), "/a dir".to_owned())]);
        let template = Template::new(Document::parse(text.as_bytes()).unwrap());
        template.fill(Filling { arguments, appends: true, variables: &variables })
    }

    fn commands(text: &str, arguments: &str) -> Vec<(String, Variables)> {
        let command = |part| match part {
            ExpansionPart::Command { command, variables, .. } => Some((command, variables)),
            ExpansionPart::Text { .. } => None,
        };
        parts(text, arguments).into_iter().filter_map(command).collect()
    }

    #[test]
    fn placeholders_are_filled_once() {
        for (text, arguments, filled) in [
            ("$0|$1|$2|$3|$ARGUMENTS[3]", r#""a b" 'c d' e\ f #4"#, "a b|c d|e f|#4|#4"),
            ("$0|$1", "don't stop", "don't|stop"),
            ("$0|$ARGUMENTS|${DIR}|${OTHER}", "$1 ${DIR}", "$1|$1 ${DIR}|/a dir|${OTHER}"),
            (r"$1a $1.5 \$1 \\$1 \$x \$ARGUMENTS $1.", "a b", r"$1a $1.5 $1 \\b \$x $ARGUMENTS b."),
            ("$5 $ARGUMENTS[5]", "a", "$5 $ARGUMENTS[5]\n\nARGUMENTS: a"),
            ("[$ARGUMENTS]", "", "[]"),
            ("---\narguments: one two\n---\n$one-x $ones $one[0] [$two]", "a", "a-x $ones $one[0] []"),
            ("---\narguments: [one, two]\n---\n$two", "a b", "b"),
        ] {
            assert_eq!(Expansion { parts: parts(text, arguments), ..Expansion::default() }.text(), filled, "{text}");
        }
    }

    #[test]
    fn only_the_files_own_commands_are_found() {
        let text = "!`a` x!`no` (!`no`) `` !`no` `` `code` !`b`\n```!\nc\nd\n```\n```\n!`e`\n```\n$ARGUMENTS !` `";
        let found = commands(text, "!`no`\n```!\nno\n```");
        assert_eq!(Vec::from_iter(found.iter().map(|(command, _)| command)), ["a", "b", "c\nd", "e"]);
    }

    #[test]
    fn a_value_never_becomes_shell_code() {
        assert_eq!(commands("!`git $ARGUMENTS`", "push -f"), [("git push -f".to_owned(), Variables::new())]);
        let value = "a'; echo \"$(echo b)\" `echo c`\n*";
        let typed = format!("'{}'", value.replace('\'', r"'\''"));
        for place in ["$0", "\"$0\"", "'$0'", "$ARGUMENTS", "\"\\\"\"''$0"] {
            let (command, variables) = commands(&format!("!`printf %s {place}`"), &typed).remove(0);
            let printed = std::process::Command::new("sh").args(["-c", &command]).envs(variables).output().unwrap();
            assert_eq!(String::from_utf8_lossy(&printed.stdout).trim_start_matches('"'), value, "{command}");
        }
    }

    #[test]
    fn files_are_named_at_the_start_of_a_word() {
        let found = FileMention::all_in("@a.rs, me@b `@c` @\"d e\" @f#L2-4 @a.rs @ @dir/");
        let found: Vec<_> = found.iter().map(|file| (file.path.as_str(), file.offset.zip(file.limit))).collect();
        assert_eq!(found, [("a.rs", None), ("d e", None), ("f", Some((2, 3))), ("dir", None)]);
    }
}
