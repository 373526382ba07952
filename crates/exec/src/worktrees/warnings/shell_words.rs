//! A rough reading of shell code, enough to find the programs and the files that it names.

/// The words of each simple command in shell code, without quotes and comments.
pub(super) fn simple_commands(code: &str) -> Vec<Vec<String>> {
    let lines = code.lines().filter(|line| !line.trim_start().starts_with('#'));
    let commands =
        lines.flat_map(|line| line.split(" #").next().unwrap_or(line).split([';', '|', '&', '(', ')', '`', '!']));
    let words =
        |command: &str| command.split_whitespace().map(|word| word.replace(['"', '\''], "")).collect::<Vec<_>>();
    commands.map(words).filter(|words| !words.is_empty()).collect()
}

/// A line without the programs that only run the rest of it, and without their numbers. `./` is put before a bare name
/// that a shell is to run.
pub(super) fn without_wrappers(line: &str) -> String {
    const WRAPPERS: [&str; 6] = ["timeout", "nice", "sudo", "xvfb-run", "cross-env", "stdbuf"];
    let mut words: Vec<String> = Vec::new();
    let mut is_in_wrapper = false;
    for word in line.split_whitespace() {
        is_in_wrapper = WRAPPERS.contains(&word)
            || (is_in_wrapper && word.starts_with(|it: char| it == '-' || it.is_ascii_digit()));
        let follows_shell = words.last().is_some_and(|last| matches!(last.as_str(), "sh" | "bash" | "source"));
        if follows_shell && word.chars().all(|letter| letter.is_alphanumeric() || letter == '_') {
            words.push(format!("./{word}"));
        } else if !is_in_wrapper {
            words.push(word.to_owned());
        }
    }
    words.join(" ")
}
