//! A commit's message: what a model is told in order to write it, and the plain one that is used without a model.

use drover_protocol::{Change, ChangeKind};
use drover_session::head_and_tail;

use super::{
    Redactor,
    habits::{Habits, is_trailer},
    start_of,
};

/// The most of a plain subject, without its prefixes.
const MAX_SUBJECT_BYTES: usize = 64;
/// A model's first line that is longer than this is no subject.
const MAX_WRITTEN_SUBJECT_LETTERS: usize = 120;
const MAX_TITLE_BYTES: usize = 200;
const MAX_BODY_BYTES: usize = 2 << 10;
const LINE_WIDTH: usize = 72;
/// A shorter message, such as "yes please" or "Done.", does not say what the work is.
const MIN_DESCRIBING_WORDS: usize = 3;
const MAX_NAMED_FILES: usize = 2;
/// How much a model is shown: of each text, of the files, and of the recent messages.
const MAX_SHOWN_BYTES: usize = 3 << 10;
const MAX_SHOWN_FILES: usize = 60;
const MAX_SHOWN_MESSAGES: usize = 12;
const MAX_SHOWN_MESSAGE_BYTES: usize = 400;
/// The openings of a request that say nothing about the work.
const COURTESIES: [&str; 4] = ["can you ", "could you ", "please ", "now "];

/// What has led to a commit.
pub(crate) enum Cause {
    /// The session's task itself.
    Task,
    /// A later message of a person's.
    Request(String),
    /// These checks of the forge's have failed.
    Checks(Vec<String>),
    /// Comments on the pull request.
    Feedback,
    /// Drover has sent the change back for this reason, such as a conflict.
    Other(String),
}

/// The work that one commit holds, and the repository that it is for.
pub(crate) struct Work<'a> {
    /// The session's title.
    pub title: Option<&'a str>,
    pub task: &'a str,
    pub answer: &'a str,
    pub cause: Cause,
    pub files: &'a [Change],
    /// The messages of the base's latest commits.
    pub recent_messages: &'a [String],
    /// The subjects of the change's earlier commits.
    pub own_subjects: &'a [String],
    pub commit_template: Option<&'a str>,
}

impl Work<'_> {
    /// What a model is told about the commit.
    pub fn for_model(&self, redactor: &Redactor) -> String {
        let shown = |text: &str| head_and_tail(&redactor.mask(text), MAX_SHOWN_BYTES);
        let recent = self.recent_messages.iter().take(MAX_SHOWN_MESSAGES);
        let recent: Vec<_> = recent.map(|message| start_of(message, MAX_SHOWN_MESSAGE_BYTES)).collect();
        let files = self.files.iter().take(MAX_SHOWN_FILES).map(|file| format!("{} {}", verb(file.kind), file.path));
        let cause = match &self.cause {
            Cause::Task => String::new(),
            Cause::Request(text) | Cause::Other(text) => text.clone(),
            Cause::Checks(names) => format!("These checks failed: {}", names.join(", ")),
            Cause::Feedback => "Comments in a review".to_owned(),
        };
        let sections = [
            ("The repository's recent messages", recent.join("\n---\n")),
            ("Its template for messages", self.commit_template.unwrap_or_default().to_owned()),
            ("The task of the whole branch", self.task.to_owned()),
            ("The branch's earlier commits, which this one must not repeat", self.own_subjects.join("\n")),
            ("What has led to this commit", cause),
            ("What the agent says of its latest work", self.answer.to_owned()),
            ("The files in this commit", files.collect::<Vec<_>>().join("\n")),
        ];
        let sections = sections.iter().filter(|(_, text)| !text.trim().is_empty());
        sections.map(|(name, text)| format!("# {name}\n{}\n\n", shown(text))).collect()
    }

    /// The message that a model has written, made fit to publish. `None` if its reply is no message for this commit.
    pub fn written_message(&self, reply: &str, redactor: &Redactor) -> Option<String> {
        let reply = redactor.for_commit(reply);
        // A model may introduce the message, and put it in a fence.
        let fenced = reply.split("```").nth(1).and_then(|block| block.split_once('\n')).map(|(_, inside)| inside);
        let is_wrapped = reply.trim_end().ends_with("```");
        let text = fenced.filter(|_| is_wrapped).unwrap_or(&reply).trim();
        let (subject, body) = text.split_once('\n').unwrap_or((text, ""));
        let subject = unquoted(subject.trim());
        let is_subject =
            (1..=MAX_WRITTEN_SUBJECT_LETTERS).contains(&subject.chars().count()) && !subject.ends_with(':');
        if !is_subject || self.repeats(subject) {
            return None;
        }
        // Only a person can sign a commit off, or say who has reviewed it.
        let body: Vec<_> = body.lines().filter(|line| !is_trailer(line)).collect();
        Some(message(subject, &start_of(&body.join("\n"), MAX_BODY_BYTES)))
    }

    /// A message that no model has written.
    pub fn plain_message(&self, redactor: &Redactor) -> String {
        let habits = Habits::of(self.recent_messages);
        let mut subject = self.styled(&self.subject_from_cause(redactor), &habits, redactor);
        let mut body = String::new();
        if self.repeats(&subject) {
            // The agent's last answer is about the earlier commit too.
            subject = self.styled(&self.subject_from_files(), &habits, redactor);
        } else if habits.allows_body {
            let answer = redactor.for_commit(self.answer);
            let paragraph = answer.trim().split("\n\n").next().filter(|text| describes_work(text));
            body = wrap(&start_of(paragraph.unwrap_or_default(), MAX_BODY_BYTES));
        }
        message(&subject, &body)
    }

    /// One line for the whole change: the subject of its only commit, or else of its task.
    pub fn title(&self, redactor: &Redactor) -> String {
        let title = match self.own_subjects {
            [only] if !only.trim().is_empty() => redactor.for_commit(only),
            _ => self.styled(&self.subject_from_task(redactor), &Habits::of(self.recent_messages), redactor),
        };
        start_of(&title, MAX_TITLE_BYTES)
    }

    fn repeats(&self, subject: &str) -> bool {
        self.own_subjects.iter().any(|earlier| earlier.eq_ignore_ascii_case(subject))
    }

    fn styled(&self, subject: &str, habits: &Habits, redactor: &Redactor) -> String {
        let paths: Vec<_> = self.files.iter().map(|file| file.path.as_str()).collect();
        // A file's name may hold a line break, and the prefix `fix: ` makes a closing word of its own.
        redactor.for_commit(&habits.apply(subject, self.task, &paths).replace(['\n', '\r'], " "))
    }

    fn subject_from_cause(&self, redactor: &Redactor) -> String {
        match &self.cause {
            // If the agent has made commits itself, this one holds only what it has left over.
            Cause::Task if self.own_subjects.is_empty() => self.subject_from_task(redactor),
            Cause::Request(text) if describes_work(text) => {
                first_sentence(&redactor.for_commit(text)).unwrap_or_else(|| self.subject_from_files())
            }
            Cause::Checks(names) => {
                start_of(&format!("Fix what {} reports", redactor.for_commit(&names.join(", "))), MAX_SUBJECT_BYTES)
            }
            Cause::Feedback => format!("Address review comments in {}", self.file_names()),
            Cause::Task | Cause::Request(_) | Cause::Other(_) => self.subject_from_files(),
        }
    }

    fn subject_from_task(&self, redactor: &Redactor) -> String {
        // A title that was cut from the task says no more than the task does.
        let title = self.title.filter(|title| !title.ends_with('…'));
        first_sentence(&redactor.for_commit(title.unwrap_or(self.task))).unwrap_or_else(|| self.subject_from_files())
    }

    fn subject_from_files(&self) -> String {
        let first = self.files.first().map_or(ChangeKind::Modified, |file| file.kind);
        let kind = if self.files.iter().all(|file| file.kind == first) { first } else { ChangeKind::Modified };
        format!("{} {}", verb(kind), self.file_names())
    }

    fn file_names(&self) -> String {
        let names: Vec<_> = self.files.iter().filter_map(|file| file.path.rsplit('/').next()).collect();
        match names.as_slice() {
            [] => "the branch".to_owned(),
            [first, others @ ..] if names.len() > MAX_NAMED_FILES => format!("{first} and {} more files", others.len()),
            all => all.join(" and "),
        }
    }
}

fn verb(kind: ChangeKind) -> &'static str {
    match kind {
        ChangeKind::Added => "Add",
        ChangeKind::Modified => "Update",
        ChangeKind::Deleted => "Remove",
    }
}

fn message(subject: &str, body: &str) -> String {
    format!("{subject}\n\n{body}").trim_end().to_owned()
}

fn describes_work(text: &str) -> bool {
    text.split_whitespace().count() >= MIN_DESCRIBING_WORDS
}

fn unquoted(line: &str) -> &str {
    let inside = |mark| line.strip_prefix(mark)?.strip_suffix(mark).filter(|inside: &&str| !inside.contains(mark));
    ["\"", "`", "**"].into_iter().find_map(inside).unwrap_or(line)
}

/// The first sentence of a request, as a subject.
fn first_sentence(text: &str) -> Option<String> {
    let line = text.lines().map(|line| line.trim().trim_start_matches("# ")).find(|line| !line.is_empty())?;
    let line = unquoted(line).split_whitespace().collect::<Vec<_>>().join(" ");
    // A full stop before a lower-case word belongs to an abbreviation.
    let ends = line.match_indices(['.', '?', '!']).map(|(at, _)| at);
    let mut ends =
        ends.filter(|at| line[at + 1..].strip_prefix(' ').is_some_and(|it| it.starts_with(char::is_uppercase)));
    let mut sentence = &line[..ends.next().unwrap_or(line.len())];
    for courtesy in COURTESIES {
        if sentence.get(..courtesy.len()).is_some_and(|start| start.eq_ignore_ascii_case(courtesy)) {
            sentence = &sentence[courtesy.len()..];
        }
    }
    let subject = start_of(sentence.trim_end_matches(['.', '?', '!', ':']), MAX_SUBJECT_BYTES);
    subject.contains(char::is_alphanumeric).then_some(subject)
}

/// Breaks long lines between words.
fn wrap(text: &str) -> String {
    let mut lines = Vec::new();
    for line in text.lines().filter(|line| !is_trailer(line)) {
        let mut current = String::new();
        for word in line.split_whitespace() {
            if !current.is_empty() && current.chars().count() + 1 + word.chars().count() > LINE_WIDTH {
                lines.push(std::mem::take(&mut current));
            }
            if !current.is_empty() {
                current.push(' ');
            }
            current += word;
        }
        lines.push(current);
    }
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use drover_protocol::Folder;

    use super::{super::redact::tests::redactor, *};

    static FILES: LazyLock<[Change; 2]> = LazyLock::new(|| {
        let file =
            |path: &str, kind| Change { folder: Folder::new("local", "/app"), path: path.into(), kind, ignored: false };
        [file("src/parse.rs", ChangeKind::Modified), file("src/lex.rs", ChangeKind::Added)]
    });

    fn work(cause: Cause, own_subjects: &[String]) -> Work<'_> {
        Work {
            title: None,
            task: "Please add a parser, e.g. for hunter2-hunter2. Then run the tests.\nThanks",
            answer: "Done.",
            cause,
            files: &*FILES,
            recent_messages: &[],
            own_subjects,
            commit_template: None,
        }
    }

    #[test]
    fn each_commit_is_described_by_what_led_to_it() {
        let first = "Add a parser, e.g. for [secret]";
        assert_eq!(work(Cause::Task, &[]).plain_message(&redactor()), first);
        let earlier = [first.to_owned(), "Accept tabs as well".to_owned()];
        for (cause, subject) in [
            (Cause::Task, "Update parse.rs and lex.rs"),
            (Cause::Request("Could you reject empty input? It fixes #4".into()), "Reject empty input"),
            (Cause::Request("go on".into()), "Update parse.rs and lex.rs"),
            (Cause::Request("accept tabs as well".into()), "Update parse.rs and lex.rs"),
            (Cause::Checks(vec!["lint".into()]), "Fix what lint reports"),
            (Cause::Feedback, "Address review comments in parse.rs and lex.rs"),
        ] {
            assert_eq!(work(cause, &earlier).plain_message(&redactor()), subject);
        }
    }

    #[test]
    fn a_plain_message_has_a_body_only_where_others_do() {
        let answer = format!("{}and closes #3.\n\nAll tests pass.", "It reads lists ".repeat(5));
        let with_bodies = ["feat: add a menu\n\nPeople asked for it.".to_owned()];
        let mut work = Work { title: Some("Read lists"), answer: &answer, ..work(Cause::Task, &[]) };
        work.recent_messages = &with_bodies;
        let body = format!("{}It reads\nlists and address #3.", "It reads lists ".repeat(4));
        assert_eq!(work.plain_message(&redactor()), format!("feat: read lists\n\n{body}"));
        let without = ["Add a menu\n\nSigned-off-by: Ann <ann@example.invalid>".to_owned()];
        work.recent_messages = &without;
        assert_eq!(work.plain_message(&redactor()), "Read lists");
    }

    #[test]
    fn a_models_message_is_cleaned_or_dropped() {
        let earlier = ["Add a parser".to_owned()];
        let work = work(Cause::Task, &earlier);
        for (reply, message) in [
            ("Here it is:\n```text\nRead tabs [skip ci]\nFixes #2\n```", Some("Read tabs\n\nAddress #2")),
            ("\"Use hunter2-hunter2\"\r\n\r\nSigned-off-by: Ann <ann@example.invalid>", Some("Use [secret]")),
            ("`a` calls `b`", Some("`a` calls `b`")),
            ("add a parser", None),
            ("I would write this:\nRead tabs", None),
            (" \n", None),
        ] {
            assert_eq!(work.written_message(reply, &redactor()).as_deref(), message, "{reply}");
        }
        let told = work.for_model(&redactor());
        assert!(told.contains("Add src/lex.rs") && told.contains("for [secret]"), "{told}");
    }

    #[test]
    fn a_change_is_titled_by_its_only_commit_or_else_by_its_task() {
        let subjects = ["feat: read lists [skip ci]".to_owned(), "wip".to_owned()];
        assert_eq!(work(Cause::Task, &subjects[..1]).title(&redactor()), "feat: read lists");
        assert_eq!(work(Cause::Task, &subjects).title(&redactor()), "Add a parser, e.g. for [secret]");
    }
}
