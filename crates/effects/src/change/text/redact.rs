//! Taking out of a text what must not be published, and what would make a forge act.

use std::sync::LazyLock;

use drover_tools::Masker;
use regex::{Captures, Regex};

use super::pattern;

/// Where an output was cut, with the parts of words on both sides. Either may be half of a secret.
static CUT: LazyLock<Regex> = LazyLock::new(|| pattern(r"[!-~]* \[…\] [!-~]*"));
/// The credentials in an address, after its scheme.
static USER_INFO: LazyLock<Regex> = LazyLock::new(|| pattern(r"://[^\s/:@]*:[^\s/@]+@"));
/// Tokens that their first letters give away, even if Drover has never been told of them.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?-u)\b(?:gh[pousr]_|github_pat_|glpat-|sk-|xox[abprs]-|npm_)[\w-]{20,}|\b(?:AKIA|ASIA)[0-9A-Z]{16}\b")
});
/// A private key in PEM form, or the part of one that a cut has left. Its line ends may be written as `\n`.
static PRIVATE_KEY: LazyLock<Regex> = LazyLock::new(|| {
    let [begin, end] = ["BEGIN", "END"].map(|word| format!("-----{word} [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----"));
    let (line, rest, gap) = (r"(?:[A-Za-z0-9+/=]{40,}|\[secret\])", "[A-Za-z0-9+/=]*", r"(?:\s|\\+[rn])+");
    pattern(&format!("(?s){begin}.*?{line}.*?{end}|{begin}(?:{gap}{line})+|(?:{line}{gap})+(?:{rest}{gap})?{end}"))
});
/// A word with which GitHub, GitLab or Gitea closes or reopens an issue, and the start of the reference after it.
static CLOSING: LazyLock<Regex> = LazyLock::new(|| {
    let keyword = r"clos(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|resolv(?:e[sd]?|ing)|implement(?:s|ed|ing)?|reopen(?:s|ed)?";
    let reference = r"(?:issues?\s+)?(?:[\w./-]*[#!]\d|gh-\d|https?://\S+/(?:issues|pulls?|work_items)/\d)";
    pattern(&format!(r"(?i)\b({keyword})(:\s*|\s+)({reference})"))
});
/// What makes a forge skip its checks, if it is in a commit's message. A squash may copy a pull request's text there.
static SKIP: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?im) ?\[(?:(?:skip|no)[ _-](?:ci|actions)|(?:ci|actions)[ _-]skip)\]|^skip-checks: *true *$")
});

/// Hides a session's secrets, and the folders of its machine.
pub(crate) struct Redactor {
    masker: Masker,
    /// Each folder with what stands for it, the longest first.
    folders: Vec<(String, &'static str)>,
}

impl Redactor {
    pub fn new(masker: Masker, mut folders: Vec<(String, &'static str)>) -> Self {
        for (folder, _) in &mut folders {
            folder.truncate(folder.trim_end_matches('/').len());
        }
        folders.retain(|(folder, _)| folder.starts_with('/'));
        folders.sort_by_key(|(folder, _)| std::cmp::Reverse(folder.len()));
        Self { masker, folders }
    }

    /// Hides the known secrets, and changes nothing else.
    pub fn mask(&self, text: &str) -> String {
        self.masker.mask(text)
    }

    /// Redacts a text for a commit's message or a title, and rewords what would close an issue.
    pub fn for_commit(&self, text: &str) -> String {
        without_closing_words(&self.redact(text))
    }

    /// Redacts a command or its output. GitLab closes issues from code too, so such a word gets a space of no width.
    pub fn for_code(&self, text: &str) -> String {
        CLOSING.replace_all(&self.redact(text), "${1}\u{200b}${2}${3}").into_owned()
    }

    /// Takes out secrets, all that looks like one, the machine's folders, control characters, and the words that make a
    /// forge skip its checks.
    pub fn redact(&self, text: &str) -> String {
        let mut text = text.replace("\r\n", "\n").replace('\r', "\n");
        text.retain(|letter| !letter.is_control() || matches!(letter, '\n' | '\t'));
        // Removing one may join the halves of another.
        while SKIP.is_match(&text) {
            text = SKIP.replace_all(&text, "").into_owned();
        }
        // Keys go first, since masking could hide the lines by which one is known.
        let text = self.mask(&PRIVATE_KEY.replace_all(&text, "[secret]"));
        let text = CUT.replace_all(&text, " […] ");
        let text = USER_INFO.replace_all(&text, "://[secret]@");
        let mut text = TOKEN.replace_all(&text, "[secret]").into_owned();
        for (folder, stand_in) in &self.folders {
            text = replace_folder(&text, folder, stand_in);
        }
        text
    }
}

/// Rewords what would close an issue. The issue stays named.
fn without_closing_words(text: &str) -> String {
    let reworded = |found: &Captures<'_>| {
        let (_, [keyword, gap, reference]) = found.extract();
        if gap.starts_with(':') {
            format!("{keyword}: see {reference}")
        } else if keyword.starts_with(char::is_uppercase) {
            format!("Address {reference}")
        } else {
            format!("address {reference}")
        }
    };
    CLOSING.replace_all(text, reworded).into_owned()
}

/// Replaces a folder where it begins a path, so that `/root` is not found in `/rootfs` or in `src/root`.
fn replace_folder(text: &str, folder: &str, stand_in: &str) -> String {
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '_' | '-');
    let mut replaced = String::new();
    let mut copied = 0;
    for (start, _) in text.match_indices(folder) {
        let end = start + folder.len();
        let before = &text[..start];
        // A compiler's option, such as `-I`, has its path right behind it.
        let follows_option = before.trim_end_matches(|letter: char| letter.is_ascii_uppercase()).ends_with(" -");
        if (follows_option || !before.ends_with(is_in_name)) && !text[end..].starts_with(is_in_name) {
            replaced += &text[copied..start];
            replaced += stand_in;
            copied = end;
        }
    }
    replaced + &text[copied..]
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// A redactor that knows the secret `hunter2-hunter2`, and the home `/home/ann`.
    pub fn redactor() -> Redactor {
        let masker = drover_tools::Secrets::default().apply(None).masker.with(&["hunter2-hunter2".to_owned()]);
        let folders = [("/home/ann/", "~"), ("/home/ann/.drover/worktrees/1", "."), ("/", "~")];
        Redactor::new(masker, folders.map(|(folder, stand_in)| (folder.to_owned(), stand_in)).into())
    }

    #[test]
    fn secrets_and_the_machines_folders_are_hidden() {
        for (text, shown) in [
            ("key=hunter2-\x07hunter2\r\nnext", "key=[secret]\nnext"),
            ("KEY=hunter2-hu […] nter2 rest", " […]  rest"),
            ("pg://app:s3cret@db/x http://host:80/a@b", "pg://[secret]@db/x http://host:80/a@b"),
            (&format!("token ghp_{}.", "a".repeat(36)), "token [secret]."),
            ("at /home/ann/.drover/worktrees/1/src/a.rs:3", "at ./src/a.rs:3"),
            (
                "cc -I/home/ann/include (/home/ann) /home/anna src/home/ann",
                "cc -I~/include (~) /home/anna src/home/ann",
            ),
        ] {
            assert_eq!(redactor().redact(text), shown);
        }
    }

    #[test]
    fn a_private_key_is_hidden_whole_or_cut() {
        let [begin, end] = ["BEGIN", "END"].map(|word| format!("-----{word} EC PRIVATE KEY-----"));
        let line = "Ab1+".repeat(16);
        for key in [
            format!("{begin}\r\n{line}\r\nAA==\r\n{end}"),
            format!("{begin}\\n{line}\\nAA==\\n{end}"),
            format!("{begin}\nlog: {line}\nlog: AA==\nlog: {end}"),
            format!("{begin}\n{line}\n{line}"),
            format!("{line}\n{line}\nAA==\n{end}"),
        ] {
            assert_eq!(redactor().redact(&format!("key: {key}\nnext")), "key: [secret]\nnext", "{key}");
        }
        let words = format!("It reads from `{begin}` to `{end}`.");
        assert_eq!(redactor().redact(&words), words);
    }

    #[test]
    fn no_word_closes_an_issue_or_skips_checks() {
        for (text, shown) in [
            ("Fixes #12, and resolves other/app#3", "Address #12, and address other/app#3"),
            ("fix: #12 crashes", "fix: see #12 crashes"),
            ("Implements https://git.example/a/b/-/issues/4", "Address https://git.example/a/b/-/issues/4"),
            ("Tidy [skip ci] [CI [no ci] SKIP]\n\nskip-checks: true", "Tidy\n\n"),
            ("Fix the prefix #12 and UTF-8", "Fix the prefix #12 and UTF-8"),
        ] {
            assert_eq!(redactor().for_commit(text), shown);
        }
        assert_eq!(redactor().for_code("ok: fixes #12"), "ok: fixes\u{200b} #12");
    }
}
