//! Finding the tests that a change keeps, but that check less than they did: they have lost assertions, or do nothing.

use std::sync::LazyLock;

use regex::Regex;

use super::{
    Files, ending,
    test_code::{Tally, Test, TestFile, is_comment, is_named_as_test, not_among, pattern, read_test_files},
    warning,
};
use crate::{
    wire::{CheckWarning, CheckWarningKind},
    worktrees::name_some,
};

/// Matches an assertion, in any of the languages. A method such as Rust's `.expect(` is none.
static ASSERTION: LazyLock<Regex> = pattern!(
    r"(?-u:\b)(?:assert|refute|prop_assert|raises\(|must_|wont_|should(?:Be|_not| ))|\.should[.(]|",
    r"(?:^|[^.A-Za-z0-9_])(?:expect(?:\.[a-z]+)? ?[({]|require\.[A-Z]|verify\(|fail[ (])|",
    r"(?-u:\b)t\.(?:Error|Fatal|Fail|is|not|true|false|ok|equal|deepEqual|throws)[A-Za-z]*\("
);
/// Matches a command that a shell script has only for its exit status.
static SHELL_ASSERTION: LazyLock<Regex> =
    pattern!(r"(?:^|[|&;!] *)(?:\[\[? |test |grep -[a-zA-Z]*q|diff |cmp )|(?:exit|return) [1-9]");
/// Matches an assertion that cannot fail.
static EMPTY_ASSERTION: LazyLock<Regex> =
    pattern!(r"^(?:self\.)?(?:assert(?:!|True|\.ok)?[ (]+(?:[Tt]rue|1)\)?;?$|expect\(true\)\.to(?:Be|Equal)\(true\))");
/// Matches a statement that checks nothing.
static FILLER: LazyLock<Regex> = pattern!(
    r"^(?:[{}(), ]*|pass|\.\.\.|true|:|end|Ok\(\(\)\)[ }]*|set [-+][a-z ]+|",
    r"(?:echo|puts) [^|&>$`]*|(?:print|println!|console\.log)\([^()]*\))$"
);
/// Matches a statement that ends a test as passed.
static EARLY_END: LazyLock<Regex> = pattern!(r"^(?:return|exit)(?: 0| true| None| Ok\(\(\)\))?[ })]*$");
static DOCSTRING: LazyLock<Regex> = pattern!(r#""""(?s:.*?)""""#);

pub(super) fn find(files: &Files) -> Vec<CheckWarning> {
    let test_files = read_test_files(files);
    let removed = removed_assertions(&test_files);
    // An assertion that has only moved, as into a helper or another test, is not lost.
    let has_lost = |before: &[&str], after: &[&str]| {
        after.len() < before.len() && before.iter().any(|assertion| removed.contains(assertion))
    };
    let new_tests: Vec<_> = test_files.iter().flat_map(|file| not_among(&file.after, &file.before)).collect();
    let mut warnings = Vec::new();
    for file in test_files.iter().filter(|file| file.versions.before.is_some()) {
        let path = file.path;
        let mut names = Vec::new();
        for test in &file.before {
            // Tests in different classes or groups may share a name, and are then judged together.
            let before = named(&file.before, &test.name);
            let mut after = named(&file.after, &test.name);
            if after.is_empty() {
                after = named(new_tests.iter().copied(), &test.name);
            }
            let working = |tests: &[&Test]| tests.iter().filter(|test| !does_nothing(&test.statements)).count();
            let is_edited = before.iter().map(|test| &test.statements).ne(after.iter().map(|test| &test.statements));
            let is_weaker = is_edited
                && after.len() >= before.len()
                && (working(&after) < working(&before)
                    || has_lost(&assertions_of(path, before), &assertions_of(path, after)));
            let name = format!("`{}`", test.name);
            if is_weaker && !names.contains(&name) {
                names.push(name);
            }
        }
        let [before, after] = file.versions.texts();
        // In Rust, any file may hold tests beside the product's code.
        let is_all_tests = file.versions.after.is_some() && (ending(path) != "rs" || path.contains("tests/"));
        let text = if !names.is_empty() {
            format!("{path} has lost some or all of the assertions in {}.", name_some(&names))
        } else if !is_all_tests {
            continue;
        } else if is_shell(path) && is_named_as_test(path) && does_nothing(after) && !does_nothing(before) {
            format!("The test {path} no longer checks anything.")
        } else if has_lost(&outside_tests(path, before, &file.before), &outside_tests(path, after, &file.after)) {
            format!("{path} has lost assertions.")
        } else {
            continue;
        };
        warnings.push(warning(CheckWarningKind::TestWeakened, path, text));
    }
    warnings
}

fn named<'a>(tests: impl IntoIterator<Item = &'a Test>, name: &str) -> Vec<&'a Test> {
    tests.into_iter().filter(|test| test.name == name).collect()
}

/// The lines with assertions that the change takes away, and puts nowhere else.
fn removed_assertions<'a>(test_files: &'a [TestFile]) -> Tally<'a> {
    let lines_in =
        |side: usize| test_files.iter().flat_map(move |it| assertions_in(it.path, it.versions.texts()[side]));
    let mut removed: Tally = lines_in(0).collect();
    for line in lines_in(1) {
        removed.take(line);
    }
    removed
}

fn assertions_of<'a>(path: &str, tests: impl IntoIterator<Item = &'a Test>) -> Vec<&'a str> {
    tests.into_iter().flat_map(|test| assertions_in(path, &test.lines)).collect()
}

/// The assertions of a file that are in none of its tests: those of its helpers, or of a plain script.
fn outside_tests<'a>(path: &str, text: &'a str, tests: &'a [Test]) -> Vec<&'a str> {
    let mut inside: Tally = assertions_of(path, tests).into_iter().collect();
    assertions_in(path, text).into_iter().filter(|line| !inside.take(line)).collect()
}

/// The line of each assertion in some code.
fn assertions_in<'a>(path: &str, code: &'a str) -> Vec<&'a str> {
    let mut found = Vec::new();
    let is_import = |line: &str| ["import ", "from ", "use "].iter().any(|word| line.starts_with(word));
    for line in code_lines(code).filter(|line| !is_import(line) && !EMPTY_ASSERTION.is_match(line)) {
        if is_shell(path) && ["|| true", "|| :"].iter().any(|end| line.ends_with(end)) {
            continue;
        }
        if ASSERTION.is_match(line) || (is_shell(path) && SHELL_ASSERTION.is_match(line)) {
            found.push(line);
        }
    }
    found
}

/// Whether code ends before it has done anything that could fail.
fn does_nothing(code: &str) -> bool {
    let code = DOCSTRING.replace_all(code, "");
    let mut statements = code_lines(&code).flat_map(|line| line.split(';')).map(str::trim);
    let first = statements.find(|statement| !FILLER.is_match(statement) && !EMPTY_ASSERTION.is_match(statement));
    first.is_none_or(|statement| EARLY_END.is_match(statement))
}

/// The lines of some code, without indentation, comments and empty lines.
pub(super) fn code_lines(code: &str) -> impl Iterator<Item = &str> {
    let lines = code.lines().map(str::trim).filter(|line| !line.is_empty() && !is_comment(line));
    lines.map(|line| [" # ", " // "].iter().fold(line, |line, mark| line.split(mark).next().unwrap_or(line)).trim_end())
}

fn is_shell(path: &str) -> bool {
    ["sh", "bash", "bats"].contains(&ending(path))
}
