//! The words that the one being typed may become: `/commands`, `$skills` and `@files`.

use drover_client::{Client, protocol::PlaceQuery};

use super::commands::{BUILTINS, Builtin};

const MAX_FILES: usize = 20_000;
const MAX_MATCHES: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub struct Completion {
    /// It begins with `/`, `$` or `@`.
    pub word: String,
    pub description: String,
}

#[derive(Default)]
pub struct Completions {
    /// The user's commands and skills.
    pub own: Vec<Completion>,
    pub files: Vec<Completion>,
}

impl Completions {
    /// Whether a command or a skill of the user's runs in place of this built-in one.
    pub fn replaces(&self, builtin: &Builtin) -> bool {
        builtin.gives_way && has_name(&self.own, &builtin.name[1..])
    }

    /// Those that contain the last word of `before_cursor`. An equal one comes first, then those that begin with it.
    pub fn matching(&self, before_cursor: &str) -> Vec<Completion> {
        let word = last_word(before_cursor).to_lowercase();
        let Some((sigil, rest)) = word.split_at_checked(1) else { return Vec::new() };
        let fits = |known: &&Completion| known.word.starts_with(sigil) && known.word.to_lowercase().contains(rest);
        let commands;
        let mut found: Vec<_> = match sigil {
            // A command stands only at the start of a message.
            "/" if last_word(before_cursor) == before_cursor => {
                commands = self.commands();
                commands.iter().filter(fits).collect()
            }
            "$" => self.own.iter().filter(fits).collect(),
            "@" => self.files.iter().filter(fits).collect(),
            _ => Vec::new(),
        };
        // Commands keep their order, which has the common ones first.
        let length = |known: &Completion| if sigil == "/" { 0 } else { known.word.len() };
        found.sort_by_key(|known| (known.word != word, !known.word.starts_with(&word), length(known)));
        found.into_iter().take(MAX_MATCHES).cloned().collect()
    }

    /// Every command that can be run, each name once.
    fn commands(&self) -> Vec<Completion> {
        let mut commands = Vec::new();
        for builtin in BUILTINS.iter().filter(|builtin| !self.replaces(builtin)) {
            commands.push(Completion { word: builtin.name.to_owned(), description: builtin.description.to_owned() });
        }
        for own in self.own.iter().filter(|own| own.word.starts_with('/')) {
            if !commands.iter().any(|known| known.word == own.word) {
                commands.push(own.clone());
            }
        }
        commands
    }
}

pub fn last_word(text: &str) -> &str {
    text.rsplit(char::is_whitespace).next().unwrap_or_default()
}

/// Whether one of the user's commands or skills has this name, which is given without its `/`.
pub fn has_name(own: &[Completion], name: &str) -> bool {
    own.iter().any(|known| known.word[1..].to_lowercase() == name.to_lowercase())
}

/// The user's commands and skills in one place.
pub async fn commands_and_skills(client: &Client, place: &PlaceQuery) -> Result<Vec<Completion>, drover_client::Error> {
    let mut completions = Vec::new();
    for command in client.commands(place).await?.items {
        let word = format!("/{}", command.name.trim_start_matches('/'));
        completions.push(Completion { word, description: command.description });
    }
    for skill in client.skills(place).await?.items {
        completions.push(Completion { word: format!("${}", skill.name), description: skill.description });
    }
    Ok(completions)
}

/// The files and folders below `folder` that git does not ignore, each as `@path`.
pub fn files(folder: &str) -> Vec<Completion> {
    let complete = |entry: ignore::DirEntry| {
        let path = entry.path().strip_prefix(folder).ok()?.to_str()?;
        Some(Completion { word: format!("@{path}"), description: String::new() })
    };
    // The first entry is the folder itself.
    ignore::Walk::new(folder).flatten().skip(1).take(MAX_FILES).filter_map(complete).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn known(words: &[&str]) -> Vec<Completion> {
        words.iter().map(|word| Completion { word: (*word).to_owned(), description: "mine".to_owned() }).collect()
    }

    #[test]
    fn the_best_match_comes_first_and_a_command_only_begins_a_message() {
        let completions = Completions { own: known(&["$deploy"]), files: known(&["@src/main.rs", "@main.c"]) };
        let words = |typed| completions.matching(typed).into_iter().map(|found| found.word).collect::<Vec<_>>();
        assert_eq!(words("/mode"), ["/mode", "/model"]);
        assert_eq!(words("/").len(), BUILTINS.len());
        assert_eq!(words("see @MAIN"), ["@main.c", "@src/main.rs"]);
        assert_eq!(words("use $dep"), ["$deploy"]);
        for typed in ["", "see /mode", "/mode ", "é", "main"] {
            assert!(words(typed).is_empty(), "{typed}");
        }
    }

    #[test]
    fn a_name_is_listed_once_for_the_command_that_it_runs() {
        let completions = Completions { own: known(&["/init", "/help"]), files: Vec::new() };
        assert_eq!(completions.matching("/init"), known(&["/init"]));
        let help = completions.matching("/help");
        assert!(help.len() == 1 && help[0].description != "mine");
    }
}
