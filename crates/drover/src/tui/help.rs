//! What `?` and `/help` show.

use ratatui::{style::Stylize, text::Line};

use super::{commands::BUILTINS, completion::Completions, text::Lines};

/// The most useful come first, since a short window shows only those.
const KEYS: [(&str, &str); 18] = [
    ("/", "commands; also /help"),
    ("@ and $", "a file; a skill"),
    ("!", "run a shell command"),
    ("Enter", "send, or steer a turn"),
    ("Ctrl-J", "new line; also \\ Enter"),
    ("Esc", "interrupt; twice clears"),
    ("Shift-Tab", "change the mode"),
    ("Ctrl-O", "show all tool output"),
    ("Ctrl-T", "all tasks and children"),
    ("Ctrl-R", "search your messages"),
    ("Up, Down", "recall your messages"),
    ("PageUp", "scroll back"),
    ("Alt-P", "choose the model"),
    ("Ctrl-G", "edit in $EDITOR"),
    ("Ctrl-W U K", "cut; Ctrl-Y pastes"),
    ("Ctrl-Z", "suspend the app"),
    ("Ctrl-C", "clear the text, or leave"),
    ("Ctrl-D", "leave; work continues"),
];
const NAME_WIDTH: usize = 11;
const MEANING_WIDTH: usize = 25;

/// The keys, in as many columns as fit.
pub fn keys(width: usize) -> Lines {
    let columns = (width / (NAME_WIDTH + MEANING_WIDTH)).max(1);
    let mut lines = vec![Line::default(); KEYS.len().div_ceil(columns)];
    let rows = lines.len();
    for (index, (key, meaning)) in KEYS.iter().enumerate() {
        let is_last_column = index + rows >= KEYS.len();
        let padded = if is_last_column { 0 } else { MEANING_WIDTH };
        lines[index % rows].extend([format!("{key:NAME_WIDTH$}").cyan(), format!("{meaning:padded$}").into()]);
    }
    lines
}

/// The built-in commands that the user has not replaced, and then the keys.
pub fn all(completions: &Completions, width: usize) -> Lines {
    let mut lines = Vec::new();
    for builtin in BUILTINS.iter().filter(|builtin| !completions.replaces(builtin)) {
        lines.push(Line::from(vec![format!("{:NAME_WIDTH$}", builtin.name).cyan(), builtin.description.into()]));
    }
    lines.push(Line::default());
    lines.extend(keys(width));
    lines
}
