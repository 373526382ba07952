//! What a hook runs: its `command`, and its `args` if it has any.

use std::fmt;

use drover_protocol::Variables;
use serde_json::Value;

use super::fields::{field, text_field};

/// Programs that run their stdin when they are given no script.
const INTERPRETERS: [&str; 13] =
    ["sh", "bash", "dash", "ksh", "zsh", "fish", "pwsh", "python", "node", "ruby", "perl", "php", "lua"];

#[derive(Clone, Debug, PartialEq)]
pub enum HookProgram {
    /// A script for the shell.
    Shell(String),
    /// A program and its arguments, which no shell interprets.
    Exec(Vec<String>),
}

impl HookProgram {
    /// `folders` are the placeholders that the hook's source fills in.
    pub(super) fn read(declared: &Value, folders: &Variables) -> Result<Self, String> {
        let command = text_field(declared, "command")?.ok_or("it has no command")?.to_owned();
        let (program, words) = match field(declared, "args") {
            None | Some(Value::Null) => {
                if let Some(shell) = text_field(declared, "shell")?.filter(|shell| !shell.eq_ignore_ascii_case("bash"))
                {
                    return Err(format!(
                        "it is for the shell {shell:?}; set `command` to that shell, and pass the script in `args`"
                    ));
                }
                let words = command.split_whitespace().map(str::to_owned).collect();
                (Self::Shell(command), words)
            }
            Some(arguments) => {
                let mut words: Vec<String> =
                    serde_json::from_value(arguments.clone()).map_err(|_| "its `args` must be a list of strings")?;
                words.insert(0, command);
                (Self::Exec(words.clone()), words)
            }
        };
        if words.iter().any(|word| word.contains('\0')) {
            return Err("its command contains a NUL character".to_owned());
        }
        for option in words.iter().flat_map(|word| word.split("${user_config.").skip(1)) {
            let option = option.split('}').next().unwrap_or_default();
            if matches!(program, Self::Shell(_)) {
                return Err(format!("a shell would run the value of the plugin's option {option}; put that in `args`"));
            }
            if !folders.contains_key(&format!("user_config.{option}")) {
                return Err(format!("the plugin's option {option} has no value"));
            }
        }
        // A redirection, such as a here-document, gives it other input.
        let redirects = matches!(&program, Self::Shell(script) if script.contains('<'));
        if runs_its_input(&words) && !redirects {
            return Err(format!("`{program}` names no script, so it would run the event's JSON; give one in `args`"));
        }
        Ok(program)
    }
}

/// The whole command, as one would type it.
impl fmt::Display for HookProgram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shell(script) => f.write_str(script),
            Self::Exec(words) => {
                // Quoting fails only on NUL, which `read` refuses.
                let quoter = shlex::Quoter::new().allow_nul(true);
                f.write_str(&quoter.join(words.iter().map(String::as_str)).map_err(|_| fmt::Error)?)
            }
        }
    }
}

fn runs_its_input(words: &[String]) -> bool {
    let mut words = words.iter().map(String::as_str).skip_while(|word| matches!(file_name(word), "env" | "exec"));
    let program =
        file_name(words.next().unwrap_or_default()).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let first_operand = words.find(|word| *word == "-" || !word.starts_with('-'));
    INTERPRETERS.contains(&program) && first_operand.is_none_or(|word| matches!(word, "-" | "/dev/stdin"))
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(declared: &Value) -> Result<HookProgram, String> {
        HookProgram::read(declared, &Variables::new())
    }

    #[test]
    fn a_command_is_shown_whole() {
        let program = read(&json!({"command": "python3", "args": ["my guard.py", "--strict", ""]}));
        assert_eq!(program.unwrap().to_string(), "python3 'my guard.py' --strict ''");
    }

    #[test]
    fn an_interpreter_with_no_script_is_refused() {
        for declared in [
            json!({"command": "bash"}),
            json!({"command": "/usr/bin/env python3.12 -u"}),
            json!({"command": "/bin/sh", "args": []}),
            json!({"command": "ruby", "args": ["-", "x"]}),
            json!({"command": "bash", "arguments": ["guard.sh"]}),
        ] {
            assert!(read(&declared).is_err_and(|why| why.contains("names no script")), "{declared}");
        }
        assert!(read(&json!({"command": "bash", "args": "guard.sh"})).is_err());
        assert!(read(&json!({"command": "python3 - <<E\nprint()\nE"})).is_ok());
        assert!(read(&json!({"command": "bash", "args": ["-c", "exit 2"]})).is_ok());
    }
}
