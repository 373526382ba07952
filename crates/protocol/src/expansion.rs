//! Expansions: what the name of a skill, a slash command or a file stands for in the conversation.
//!
//! An *inline command* is a shell command in a skill's text, whose output takes its place.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Attachment, CallId, Effort, Rule, Variables};

/// A skill or a command with its arguments filled in, and all that must happen before the model sees it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(default)]
pub struct Expansion {
    /// Null for the files that a message itself names.
    pub name: Option<String>,
    pub parts: Vec<ExpansionPart>,
    pub files: Vec<FileMention>,
    /// If it runs in a child, that child's role.
    pub fork: Option<String>,
    /// They apply to that child, or else to the rest of the turn.
    pub settings: SkillSettings,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ExpansionPart {
    Text {
        text: String,
    },
    /// An inline command.
    Command {
        command: String,
        /// The arguments that could not be put in the command without being read as code.
        #[schema(value_type = std::collections::BTreeMap<String, String>)]
        variables: Variables,
        /// Whether exit code 1 is a result and not a failure, as it is for `grep`.
        may_exit_with_one: bool,
    },
}

/// What a skill's front matter changes about the work that it leads to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(default)]
pub struct SkillSettings {
    pub model: Option<String>,
    pub effort: Option<Effort>,
    /// Its `disallowed-tools`. None of these rules allows anything.
    pub rules: Vec<Rule>,
}

/// A file that a text names with `@`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct FileMention {
    pub path: String,
    /// The first line to show, from 1.
    pub offset: Option<u32>,
    /// How many lines to show.
    pub limit: Option<u32>,
}

/// A call of the `skill` tool waits for an expansion, which provides its result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct ExpansionStarted {
    pub call_id: CallId,
    pub expansion: Box<Expansion>,
}

/// The oldest expansion has ended. The text of one that belongs to a call is in that call's `tool.finished`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(default)]
pub struct ExpansionFinished {
    /// The skill's text with the output of its commands, or else why the model does not get that.
    pub text: String,
    /// The content of the files.
    pub files: String,
    /// The images among the files.
    pub attachments: Vec<Attachment>,
    pub has_failed: bool,
}

#[cfg(feature = "internal")]
impl Expansion {
    /// Whether its text is all that there is to it, apart from any files.
    pub fn is_only_text(&self) -> bool {
        let has_command = self.parts.iter().any(|part| matches!(part, ExpansionPart::Command { .. }));
        !has_command && self.fork.is_none() && self.settings == SkillSettings::default()
    }

    /// Its text, with each inline command as it is written in a skill.
    pub fn text(&self) -> String {
        let write = |part: &ExpansionPart| match part {
            ExpansionPart::Text { text } => text.clone(),
            ExpansionPart::Command { command, .. } => format!("!`{command}`"),
        };
        self.parts.iter().map(write).collect()
    }
}

#[cfg(feature = "internal")]
impl FileMention {
    /// How many files one text can name.
    pub const MAX_IN_TEXT: usize = 32;
    const MAX_PATH_BYTES: usize = 1024;

    /// Finds `@path`, `@"a path"` and `@path#L2-5` at the start of a word. They need not name files that exist.
    pub fn all_in(text: &str) -> Vec<Self> {
        let mut found = Vec::new();
        for (at, _) in text.match_indices('@') {
            let begins_word = at == 0 || text[..at].ends_with(char::is_whitespace);
            let rest = &text[at + 1..];
            if begins_word
                && let Some(mention) = Self::at_start(&rest[..rest.floor_char_boundary(Self::MAX_PATH_BYTES)])
                && !found.contains(&mention)
            {
                found.push(mention);
            }
            if found.len() == Self::MAX_IN_TEXT {
                break;
            }
        }
        found
    }

    fn at_start(text: &str) -> Option<Self> {
        let word = match text.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?.0,
            // Punctuation at its end belongs to the sentence.
            None => {
                let is_punctuation = |letter: char| !letter.is_alphanumeric() && letter != '_';
                text.split(char::is_whitespace).next()?.trim_end_matches(is_punctuation)
            }
        };
        let (path, lines) = word.rsplit_once("#L").unwrap_or((word, ""));
        let (first, last) = lines.split_once('-').unwrap_or((lines, lines));
        let mention = match (first.parse::<u32>(), last.trim_start_matches('L').parse::<u32>()) {
            (Ok(first), Ok(last)) => {
                let limit = last.saturating_sub(first).saturating_add(1);
                Self { path: path.to_owned(), offset: Some(first), limit: Some(limit) }
            }
            _ => Self { path: word.to_owned(), offset: None, limit: None },
        };
        (!mention.path.is_empty() && !mention.path.contains(char::is_control)).then_some(mention)
    }
}
