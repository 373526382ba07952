//! The app's own `/commands`: their names, what they do, and which of them give way to a user's command.

/// The message that `/init` sends.
pub const INIT_PROMPT: &str = "Write an AGENTS.md at the top of this project, for coding agents who have never seen it. \
    First read the README, the build files, the CI settings and some of the code. Say how to build, lint and test, \
    and how to run one test. Describe the main parts and how they fit together, and the conventions that the code \
    does not make obvious. Keep it short, and write only what you have checked. If there is already an AGENTS.md or a \
    CLAUDE.md, improve that file instead, and keep all in it that is still true.";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Command {
    Help,
    Model,
    Mode,
    Effort,
    New,
    Sessions,
    Inbox,
    Diff,
    Rewind,
    Merge,
    PullRequest,
    Compact,
    Cost,
    Init,
    Rename,
    Image,
    Quit,
}

/// One name of a command, as the menu and `/help` list it.
pub struct Builtin {
    pub name: &'static str,
    pub command: Command,
    pub description: &'static str,
    /// Whether a user's own command or skill with this name runs instead.
    pub gives_way: bool,
}

const fn reserved(name: &'static str, command: Command, description: &'static str) -> Builtin {
    Builtin { name, command, description, gives_way: false }
}

const fn unless_taken(name: &'static str, command: Command, description: &'static str) -> Builtin {
    Builtin { name, command, description, gives_way: true }
}

/// A name that is added here must give way, since a user may already have a command with that name.
pub static BUILTINS: [Builtin; 21] = [
    reserved("/help", Command::Help, "Show the keys and commands"),
    reserved("/model", Command::Model, "Choose the model"),
    reserved("/mode", Command::Mode, "Choose what the agent may do without asking"),
    unless_taken("/clear", Command::New, "Start a new session; this one is kept"),
    unless_taken("/resume", Command::Sessions, "Switch to another session"),
    reserved("/diff", Command::Diff, "Show this session's file changes"),
    unless_taken("/cost", Command::Cost, "Show the cost, the tokens and the context used"),
    reserved("/inbox", Command::Inbox, "List the requests and changes that are waiting for you"),
    reserved("/rewind", Command::Rewind, "Undo the last turn: [TURN or undo] [--force] [--partial]"),
    reserved("/compact", Command::Compact, "Summarise the conversation to free context: [FOCUS]"),
    unless_taken("/init", Command::Init, "Have the agent write an AGENTS.md for this project"),
    reserved("/effort", Command::Effort, "Choose how much the model reasons"),
    reserved("/merge", Command::Merge, "Merge the worktree into its base branch: [--force]"),
    reserved("/pr", Command::PullRequest, "Open or update the worktree's pull request: [--force]"),
    reserved("/image", Command::Image, "Attach an image to the next message: FILE"),
    unless_taken("/rename", Command::Rename, "Change this session's title: TITLE"),
    reserved("/new", Command::New, "The same as /clear"),
    reserved("/sessions", Command::Sessions, "The same as /resume"),
    unless_taken("/usage", Command::Cost, "The same as /cost"),
    reserved("/quit", Command::Quit, "Leave the app; the work continues"),
    reserved("/exit", Command::Quit, "The same as /quit"),
];

/// The built-in command that a line begins with, and the rest of the line.
pub fn parse(line: &str) -> Option<(&'static Builtin, &str)> {
    let line = line.trim();
    let (name, arguments) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    Some((BUILTINS.iter().find(|builtin| builtin.name == name)?, arguments.trim()))
}

impl Command {
    /// Whether Enter in the menu runs it. The others change files, cost money or need an argument, so Enter only
    /// completes their name.
    pub fn runs_from_menu(self) -> bool {
        use Command::{Compact, Image, Init, Merge, PullRequest, Rename, Rewind};
        !matches!(self, Rewind | Merge | PullRequest | Compact | Init | Rename | Image)
    }
}
