//! Which secrets are masked, and which variables a command sees.

use std::collections::BTreeMap;

use crate::{
    mask::Masker,
    variables::{is_secret, password_in},
};

/// The shortest key that is masked. Local servers take keys such as `none`, and masking those would garble text.
const MIN_KEY_BYTES: usize = 8;
/// The shortest secret answer or password that is masked.
const MIN_ANSWER_BYTES: usize = 4;
/// Up to this length a value of nothing but lower-case letters, such as `postgres`, is taken for an ordinary word.
const MAX_WORD: usize = 8;
/// The shortest number that is taken for a secret. A shorter one turns up in too much unrelated text.
const MIN_NUMBER: usize = 6;

/// The variables that tell programs that nobody is at a terminal. They override the caller's.
const UNATTENDED: [(&str, &str); 6] = [
    ("TERM", "dumb"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GIT_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
    // Or Python holds its output back, as it is writing to a pipe.
    ("PYTHONUNBUFFERED", "1"),
];
/// The variables with which Claude Code signs in. In its settings they are meant for it, and not for commands.
const CLAUDE_LOGIN: [&str; 6] = [
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_CUSTOM_HEADERS",
    "ANTHROPIC_FOUNDRY_API_KEY",
    "AWS_BEARER_TOKEN_BEDROCK",
    "CLAUDE_CODE_OAUTH_TOKEN",
];
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin";

/// The secrets that one session must not show.
#[derive(Clone, Default)]
pub struct Secrets {
    /// Provider keys and the owner's token. They are masked, and no variable that holds one reaches a command.
    pub keys: Vec<String>,
    /// The variables that keys are taken from. Whatever they hold counts as a key.
    pub key_variables: Vec<String>,
    /// Secret answers, by the variable that commands find them in. They are masked.
    pub answers: BTreeMap<String, String>,
    /// The secret answers of other sessions, which may have been saved to a file. They are masked.
    pub others_answers: Vec<String>,
    /// A program has given the session's variables on purpose, so none of them is withheld.
    pub are_variables_chosen: bool,
    /// The secret variables that sandboxed commands get all the same, from `sandbox.pass_env`.
    pub passed_to_sandbox: Vec<String>,
    /// The variables of an executor elsewhere, which its commands get unless the session has its own.
    pub inherited: BTreeMap<String, String>,
    /// The variables that carry what a shell is to run before each command, from `SessionStart` hooks.
    pub preludes: BTreeMap<String, String>,
    /// The secret values in those. They are masked.
    pub from_hooks: Vec<String>,
    /// The `env` of Claude Code's settings, which goes before the session's variables. No program has chosen these.
    pub from_settings: BTreeMap<String, String>,
}

/// The variables of a session's commands, and the masker for their output.
pub struct CommandEnv {
    pub variables: BTreeMap<String, String>,
    /// The names of the secret variables that no sandboxed command gets.
    pub withheld: Vec<String>,
    pub masker: Masker,
}

impl Secrets {
    /// Whether a sandboxed command may come across one: in a file where an answer was saved, or in a variable.
    pub fn may_reach_commands(&self) -> bool {
        self.are_variables_chosen
            || !self.passed_to_sandbox.is_empty()
            || !self.answers.is_empty()
            || !self.others_answers.is_empty()
            || !self.from_hooks.is_empty()
    }

    /// Works out the commands' variables from all that the session has. With `None`, they are only those that Drover
    /// adds.
    pub fn apply(mut self, variables: Option<BTreeMap<String, String>>) -> CommandEnv {
        let is_login = |name: &String| CLAUDE_LOGIN.contains(&name.as_str()) && !self.passed_to_sandbox.contains(name);
        self.keys.extend(self.from_settings.extract_if(.., |name, _| is_login(name)).map(|(_, value)| value));
        let has_own_variables = variables.is_some();
        let mut variables = variables.unwrap_or_default();
        let overridden: Vec<_> = variables.extract_if(.., |name, _| self.from_settings.contains_key(name)).collect();
        variables.extend(self.from_settings.clone());
        let names = self.key_variables.iter().map(String::as_str).chain(["DROVER_TOKEN"]);
        let keys: Vec<_> = names.filter_map(|name| variables.remove(name)).chain(self.keys.iter().cloned()).collect();
        let mut secrets: Vec<_> = keys.iter().flat_map(|key| texts_to_mask(key, MIN_KEY_BYTES)).collect();
        variables.retain(|_, value| !secrets.iter().any(|key| value.contains(key)));
        // The shell trusts these over the folder that it is started in.
        variables.retain(|name, _| !matches!(name.as_str(), "PWD" | "OLDPWD"));

        let hidden = overridden.iter().filter(|(name, value)| is_secret(name, value) && !is_ordinary(value));
        secrets.extend(hidden.flat_map(|(_, value)| texts_to_mask(value, MIN_KEY_BYTES)));

        let mut withheld = Vec::new();
        for (name, value) in variables.iter().chain(&self.inherited) {
            let is_named = self.passed_to_sandbox.contains(name);
            if !is_named && !is_secret(name, value) {
                continue;
            }
            let passes = is_named || (self.are_variables_chosen && !self.from_settings.contains_key(name));
            if passes {
                secrets.extend(texts_to_mask(value, MIN_ANSWER_BYTES));
            } else if !is_ordinary(value) {
                secrets.extend(texts_to_mask(value, MIN_KEY_BYTES));
            }
            let password = password_in(value).filter(|password| !is_ordinary(password));
            secrets.extend(password.iter().flat_map(|password| texts_to_mask(password, MIN_ANSWER_BYTES)));
            if !passes && !self.answers.contains_key(name) {
                withheld.push(name.clone());
            }
        }
        // Git fails if it is told of a setting whose value is missing.
        if withheld.iter().any(|name| name.starts_with("GIT_CONFIG_VALUE_")) {
            withheld.push("GIT_CONFIG_COUNT".to_owned());
        }

        variables.extend(UNATTENDED.map(|(name, value)| (name.to_owned(), value.to_owned())));
        if has_own_variables {
            variables.entry("PATH".to_owned()).or_insert_with(|| DEFAULT_PATH.to_owned());
        }
        let others = self.others_answers.iter().chain(&self.from_hooks).filter(|answer| !is_ordinary(answer));
        secrets.extend(self.answers.values().chain(others).flat_map(|answer| texts_to_mask(answer, MIN_ANSWER_BYTES)));
        variables.extend(self.answers);
        secrets.sort();
        secrets.dedup();
        CommandEnv { variables, withheld, masker: Masker::new(secrets) }
    }
}

/// Whether masking it would garble ordinary text.
fn is_ordinary(value: &str) -> bool {
    let is_word = value.len() <= MAX_WORD && value.bytes().all(|byte| byte.is_ascii_lowercase());
    is_word || (value.len() < MIN_NUMBER && value.bytes().all(|byte| byte.is_ascii_digit()))
}

/// The texts to mask for a secret: each of its lines, as it is and as JSON quotes it. Lines are masked one by one,
/// since output may indent them or change their ends.
fn texts_to_mask(secret: &str, shortest: usize) -> impl Iterator<Item = String> {
    let lines = secret.lines().map(str::trim).filter(move |line| line.len() >= shortest);
    lines.flat_map(|line| {
        let quoted = serde_json::Value::from(line).to_string();
        [line.to_owned(), quoted[1..quoted.len() - 1].to_owned()]
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables() -> BTreeMap<String, String> {
        let all =
            [("A_TOKEN", "first-secret"), ("DB", "pg://u:s3cr3t@h"), ("PGPASSWORD", "postgres"), ("LANG", "C.UTF-8!")];
        all.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
    }

    #[test]
    fn what_is_secret_is_withheld_unless_it_is_passed_and_is_masked_either_way() {
        let applied = Secrets { passed_to_sandbox: vec!["DB".into()], ..Secrets::default() }.apply(Some(variables()));
        assert_eq!(applied.withheld, ["A_TOKEN", "PGPASSWORD"]);
        let masked = applied.masker.mask("first-secret pg://u:s3cr3t@h s3cr3t postgres C.UTF-8!");
        assert_eq!(masked, "[secret] [secret] [secret] postgres C.UTF-8!");
    }

    #[test]
    fn what_a_program_has_chosen_passes_and_is_masked() {
        let applied = Secrets { are_variables_chosen: true, ..Secrets::default() }.apply(Some(variables()));
        assert!(applied.withheld.is_empty());
        assert_eq!(applied.masker.mask("first-secret postgres C.UTF-8!"), "[secret] [secret] C.UTF-8!");
    }

    #[test]
    fn the_login_in_claude_codes_settings_reaches_no_command() {
        let from_settings = [("ANTHROPIC_AUTH_TOKEN".to_owned(), "the-own-login".to_owned())].into();
        let applied = Secrets { from_settings, ..Secrets::default() }.apply(None);
        assert!(!applied.variables.contains_key("ANTHROPIC_AUTH_TOKEN"));
        assert_eq!(applied.masker.mask("the-own-login"), "[secret]");
    }

    #[test]
    fn another_sessions_answer_is_masked_unless_it_is_an_ordinary_word() {
        let others_answers = ["hush-4711", "test", "2024"].map(String::from).into();
        let applied = Secrets { others_answers, ..Secrets::default() }.apply(None);
        assert_eq!(applied.masker.mask("hush-4711 test 2024"), "[secret] test 2024");
    }
}
