//! The layout of `drover --help`: the commands in groups, and then examples.

use clap::builder::{StyledStr, styling::Style};

/// Each group's heading, and the names of its commands in the order in which they are listed.
const GROUPS: [(&str, &[&str]); 9] = [
    ("Work with an agent", &["chat", "run", "attach", "sessions", "open"]),
    ("Answer what agents ask", &["inbox", "allow", "deny", "answer"]),
    ("Review and merge the work", &["diff", "changes", "check", "pr", "merge", "discard", "rewind", "fork"]),
    ("Automate", &["schedule", "workflow", "forges", "notify", "bots"]),
    ("Models and cost", &["setup", "providers", "models", "prices", "secrets", "usage", "budgets", "keys"]),
    ("What agents can use and do", &["policy", "agents", "skills", "commands", "mcp", "plugins", "env"]),
    ("Commands that agents are running", &["ps", "kill", "forward"]),
    ("Other devices and editors", &["pair", "devices", "acp", "executor"]),
    ("The server", &["doctor", "status", "serve", "stop", "service", "store", "nodes", "gc", "completions"]),
];

const EXAMPLES: [(&str, &str); 6] = [
    ("drover", "Chat with an agent in this folder"),
    ("drover run \"Fix the failing test\"", "Run a task, and watch it"),
    ("drover run --pr --detach \"Add a search\"", "Run it in the background, and open a pull request"),
    ("drover inbox", "See what is waiting for you"),
    ("drover diff", "See what the agent changed"),
    ("drover rewind", "Undo its last turn"),
];

const HEADING: Style = Style::new().bold().underline();
const NAME: Style = Style::new().bold();

/// Replaces the one long list of commands in the help by groups.
pub fn with_groups(drover: clap::Command) -> clap::Command {
    let mut text = String::new();
    for (heading, names) in GROUPS {
        let commands = names.iter().filter_map(|name| drover.find_subcommand(name));
        let rows = commands.map(|command| (command.get_name(), command.get_about().cloned().unwrap_or_default()));
        text += &section(heading, "completions".len(), rows);
    }
    let width = EXAMPLES.iter().map(|(example, _)| example.len()).max().unwrap_or_default();
    text += &section("Examples", width, EXAMPLES.into_iter().map(|(example, about)| (example, about.into())));
    text += "Run `drover COMMAND --help` for a command's options, and `drover --version` for the version.";
    drover.after_help(text).help_template("{about}\n\n{usage-heading} drover [COMMAND]{after-help}")
}

/// A heading and its rows. The names are padded to `width`.
fn section<'a>(heading: &str, width: usize, rows: impl Iterator<Item = (&'a str, StyledStr)>) -> String {
    let lines: String = rows.map(|(name, about)| format!("  {NAME}{name:width$}{NAME:#}  {about}\n")).collect();
    format!("{HEADING}{heading}:{HEADING:#}\n{lines}\n")
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::commands::Arguments;

    #[test]
    fn each_command_is_in_exactly_one_group() {
        let drover = Arguments::command();
        let visible = drover.get_subcommands().filter(|command| !command.is_hide_set());
        let mut commands: Vec<_> = visible.map(clap::Command::get_name).collect();
        let mut grouped: Vec<_> = GROUPS.iter().flat_map(|(_, names)| names.iter().copied()).collect();
        commands.sort_unstable();
        grouped.sort_unstable();
        assert_eq!(commands, grouped);
        let help = with_groups(drover).render_help().to_string();
        assert!(help.contains("\n\nAnswer what agents ask:\n  inbox        List"), "{help}");
    }

    #[test]
    fn each_command_and_argument_has_a_description() {
        let mut pending = vec![("drover".to_owned(), Arguments::command())];
        let mut undescribed = Vec::new();
        while let Some((path, command)) = pending.pop() {
            undescribed.extend(command.get_about().is_none().then(|| path.clone()));
            let bare = command.get_arguments().filter(|it| it.get_help().is_none() && !it.is_hide_set());
            undescribed.extend(bare.map(|argument| format!("{path} {}", argument.get_id())));
            let visible = command.get_subcommands().filter(|it| !it.is_hide_set());
            pending.extend(visible.map(|it| (format!("{path} {}", it.get_name()), it.clone())));
        }
        assert_eq!(undescribed, Vec::<String>::new());
    }

    #[test]
    fn the_common_commands_have_examples_that_parse() {
        let drover = Arguments::command();
        let mut lines: Vec<_> = EXAMPLES[1..].iter().map(|(example, _)| (*example).to_owned()).collect();
        for name in "chat run attach sessions inbox allow deny answer diff changes pr merge rewind schedule".split(' ')
        {
            let help = drover.find_subcommand(name).unwrap().get_after_help().map(ToString::to_string);
            assert!(help.is_some_and(|help| help.contains("  drover")), "`drover {name}` has no example");
        }
        for help in drover.get_subcommands().filter_map(clap::Command::get_after_help) {
            let help = help.to_string();
            let examples = help.lines().filter_map(|line| line.strip_prefix("  drover "));
            // Two spaces or a shell's operator end the command.
            let commands = examples.filter_map(|line| line.split("  ").next()?.split(" | ").next()?.split(" <").next());
            lines.extend(commands.map(|command| format!("drover {command}")));
        }
        for line in lines {
            let parsed = drover.clone().try_get_matches_from(shlex::split(&line).unwrap());
            assert!(parsed.is_ok(), "{line}: {}", parsed.unwrap_err());
        }
    }
}
