//! How a repository words its commit messages, and a subject in that style. A habit is what most recent messages do.

use std::sync::LazyLock;

use regex::Regex;

use super::pattern;

/// The prefix of a conventional commit, such as `fix(parser): `.
static TYPE_PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)^(?:feat|fix|docs|style|refactor|perf|test|build|ci|chore|revert)(?:\([^)]*\))?!?: +")
});
/// A ticket at the start, such as `[APP-12] `: what is before it, its project, and what is after it.
static TICKET_PREFIX: LazyLock<Regex> = LazyLock::new(|| pattern(r"^([\[(]?)([A-Z][A-Z0-9]+)-\d+([\])]?(?::| -)? +)"));
/// The part of the code at the start, such as `net/http: `.
static AREA_PREFIX: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[\w./-]+: +"));
static TICKET: LazyLock<Regex> = LazyLock::new(|| pattern(r"[\[(]?\b(([A-Z][A-Z0-9]+)-\d+)\b[\])]?:? *"));
static TRAILER: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)^(?:[a-z-]+-by|change-id): "));
static FIX_WORDS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)\b(?:fix\w*|bugs?|repair|correct|crash\w*|broken|fail\w*|address)\b"));
static REFACTOR_WORDS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)^(?:refactor|rename|move|extract|simplify|split|clean|tidy)\b"));
static CHORE_WORDS: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)^(?:update|upgrade|bump|remove|delete)\b"));
static DOCS_PATH: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)(?:^|/)docs?/|\.(?:md|rst|adoc)$"));
static TEST_PATH: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)(?:^|[/_.])(?:tests?|specs?)[/_.]"));

/// The folders that name no part of the code.
const CONTAINERS: [&str; 7] = ["src", "lib", "crates", "packages", "pkg", "internal", "apps"];

#[derive(Debug, Default)]
pub(super) struct Habits {
    has_type: bool,
    has_area: bool,
    tickets: Option<TicketStyle>,
    is_lower_case: bool,
    ends_in_full_stop: bool,
    /// Whether any recent message has a body. It is true if there are none.
    pub allows_body: bool,
}

/// How subjects name their ticket.
#[derive(Debug)]
struct TicketStyle {
    before: String,
    after: String,
    /// The projects that have been seen, such as `APP`. They tell a ticket from a name such as `UTF-8`.
    projects: Vec<String>,
}

/// Whether a line is one with which a person vouches for a commit, such as `Signed-off-by`.
pub(super) fn is_trailer(line: &str) -> bool {
    TRAILER.is_match(line)
}

impl Habits {
    pub fn of(recent_messages: &[String]) -> Self {
        // Git words these itself.
        let is_generated = |message: &&str| message.starts_with("Merge ") || message.starts_with("Revert \"");
        let messages: Vec<_> = recent_messages.iter().map(|it| it.trim()).filter(|it| !is_generated(it)).collect();
        let subjects: Vec<_> = messages.iter().filter_map(|message| message.lines().next()).collect();
        let is_habit = |has: &dyn Fn(&str) -> bool| subjects.iter().filter(|it| has(it)).count() * 2 > subjects.len();

        let has_type = is_habit(&|subject| TYPE_PREFIX.is_match(&TICKET_PREFIX.replace(subject, "")));
        let has_tickets = is_habit(&|subject| TICKET_PREFIX.is_match(subject));
        let has_body = |message: &&str| message.lines().skip(1).any(|line| !line.is_empty() && !is_trailer(line));
        Self {
            has_type,
            has_area: !has_type && !has_tickets && is_habit(&|subject| AREA_PREFIX.is_match(subject)),
            tickets: if has_tickets { TicketStyle::of(&subjects) } else { None },
            is_lower_case: is_habit(&|subject| without_prefixes(subject).starts_with(char::is_lowercase)),
            ends_in_full_stop: is_habit(&|subject| subject.ends_with('.')),
            allows_body: messages.is_empty() || messages.iter().any(has_body),
        }
    }

    /// Words a subject as the repository would. A ticket is taken only from the `task`. `paths` are the changed files.
    pub fn apply(&self, subject: &str, task: &str, paths: &[&str]) -> String {
        let mut prefix = String::new();
        let mut words = subject.to_owned();
        if let Some(style) = &self.tickets
            && let Some(ticket) = style.find_in(task)
        {
            prefix = format!("{}{ticket}{}", style.before, style.after);
            let unless_own = |found: &regex::Captures<'_>| if found[1] == *ticket { "" } else { &found[0] }.to_owned();
            words = TICKET.replace_all(&words, unless_own).trim().to_owned();
        }
        if let Some(own) = TYPE_PREFIX.find(&words) {
            prefix += own.as_str();
            words = words[own.end()..].to_owned();
        } else if self.has_type {
            prefix += &format!("{}: ", commit_type(&words, paths));
        } else if self.has_area
            && !AREA_PREFIX.is_match(&words)
            && let Some(area) = area(paths)
        {
            prefix += &format!("{area}: ");
        }
        let full_stop = if self.ends_in_full_stop && !words.ends_with(['…', '?']) { "." } else { "" };
        format!("{prefix}{}{full_stop}", self.with_case(words.trim_end_matches('.')))
    }

    /// Gives the first word the usual case, unless it is a name such as `README` or `parse_url`.
    fn with_case(&self, words: &str) -> String {
        let mut letters = words.chars();
        let Some(first) = letters.next() else { return String::new() };
        let rest = letters.as_str();
        let is_plain_word = rest.chars().take_while(|letter| !matches!(letter, ' ' | ',')).all(char::is_lowercase);
        if !is_plain_word {
            words.to_owned()
        } else if self.is_lower_case {
            format!("{}{rest}", first.to_lowercase())
        } else {
            format!("{}{rest}", first.to_uppercase())
        }
    }
}

impl TicketStyle {
    fn of(subjects: &[&str]) -> Option<Self> {
        let found: Vec<_> = subjects.iter().filter_map(|subject| TICKET_PREFIX.captures(subject)).collect();
        let latest = found.first()?;
        let projects = found.iter().map(|ticket| ticket[2].to_owned()).collect();
        Some(Self { before: latest[1].to_owned(), after: latest[3].to_owned(), projects })
    }

    fn find_in<'a>(&self, task: &'a str) -> Option<&'a str> {
        let mut tickets = TICKET.captures_iter(task).map(|found| found.extract().1);
        tickets.find(|[_, project]| self.projects.iter().any(|known| known == project)).map(|[ticket, _]| ticket)
    }
}

fn without_prefixes(subject: &str) -> &str {
    let mut rest = subject;
    for prefix in [&TICKET_PREFIX, &TYPE_PREFIX, &AREA_PREFIX] {
        rest = &rest[prefix.find(rest).map_or(0, |found| found.end())..];
    }
    rest
}

/// The type of a conventional commit.
fn commit_type(words: &str, paths: &[&str]) -> &'static str {
    let are_all = |kind: &Regex| !paths.is_empty() && paths.iter().all(|path| kind.is_match(path));
    if are_all(&DOCS_PATH) {
        "docs"
    } else if are_all(&TEST_PATH) {
        "test"
    } else if REFACTOR_WORDS.is_match(words) {
        "refactor"
    } else if FIX_WORDS.is_match(words) {
        "fix"
    } else if CHORE_WORDS.is_match(words) {
        "chore"
    } else {
        "feat"
    }
}

/// The part of the code that most of these files are in: a folder, or else a file's name with no ending.
fn area<'a>(paths: &[&'a str]) -> Option<&'a str> {
    let area_of = |path: &&'a str| {
        let name = path.split('/').find(|name| !CONTAINERS.contains(name))?;
        name.split('.').find(|part| !part.is_empty())
    };
    let areas: Vec<_> = paths.iter().filter_map(area_of).collect();
    areas.iter().rev().max_by_key(|area| areas.iter().filter(|other| other == area).count()).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_follows_what_most_recent_messages_do() {
        let conventional = ["feat(ui): add a menu", "Merge branch 'x'", "fix: stop a leak", "Initial commit"];
        let tickets = ["[APP-3] Add a menu.", "[APP-1] Stop a leak."];
        for (recent, task, path, subject) in [
            (&[][..], "add a parser.", "a.rs", "Add a parser"),
            (&["add a menu", "stop a leak"], "Add a parser", "a.rs", "add a parser"),
            (&["add a menu"], "README needs a title", "README", "README needs a title"),
            (&conventional, "Add a parser", "src/a.rs", "feat: add a parser"),
            (&conventional, "Stop the crash on empty input", "src/a.rs", "fix: stop the crash on empty input"),
            (&conventional, "Explain the flags", "docs/cli.txt", "docs: explain the flags"),
            (&conventional, "perf(db): Cache rows", "src/a.rs", "perf(db): cache rows"),
            (&tickets, "read UTF-8 names (APP-12)", "a.rs", "[APP-12] Read UTF-8 names."),
            (&tickets, "Read UTF-8 names", "a.rs", "Read UTF-8 names."),
            (&["net/http: add a menu", "os: stop a leak"], "Add a parser", "src/json/a.go", "json: add a parser"),
        ] {
            let recent: Vec<_> = recent.iter().map(|message| (*message).to_owned()).collect();
            assert_eq!(Habits::of(&recent).apply(task, task, &[path]), subject);
        }
    }
}
