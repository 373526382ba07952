//! Finding the tests that a change deletes or skips, in Rust, Python, JavaScript, TypeScript, Go, Java, Kotlin and Ruby.
//!
//! A test counts only in a file in which its runner would look. One that has moved to another such file, or has only
//! got another name, is not deleted.

use std::{borrow::Cow, collections::HashMap, sync::LazyLock};

use regex::Regex;

use super::{Files, Versions, ending, file_name, warning};
use crate::{
    wire::{CheckWarning, CheckWarningKind},
    worktrees::name_some,
};

/// How a language's tests are written.
struct Language {
    endings: &'static [&'static str],
    /// Matches the paths of the files that hold tests.
    test_path: LazyLock<Regex>,
    /// Matches a test's declaration. The first group that takes part is its name.
    test: LazyLock<Regex>,
    /// Matches the end of a test's signature, after its name.
    signature_end: LazyLock<Regex>,
    /// Matches a line that skips a test, or makes the runner skip all others.
    skip: LazyLock<Regex>,
}

/// A regular expression that is compiled when it is first used. `^` matches at the start of each line.
macro_rules! pattern {
    ($($part:literal),+) => {
        LazyLock::new(|| Regex::new(concat!("(?m)", $($part),+)).expect("the pattern is valid"))
    };
}
pub(super) use pattern;

#[rustfmt::skip]
static LANGUAGES: [Language; 7] = [
    Language {
        endings: &["rs"],
        test_path: pattern!(""),
        test: pattern!(
            r"^[ \t]*#\[(?:[a-z_0-9]+::)*(?:test|rstest|test_case|wasm_bindgen_test)(?:\([^\n]*\))?\]",
            r"(?:[ \t\n]|#\[[^\n]*\]|//[^\n]*\n)*(?:pub[^ \n]* )?(?:async )?fn ([^ (<\n]+)"
        ),
        signature_end: pattern!(r"\{"),
        skip: pattern!(r"^[ \t]*(?:#\[[^\n]*\] *)?#!?\[(?:ignore[\] =]|cfg_attr\([^\n]*, *ignore[) =]|cfg\((?:any\(\)|false|FALSE)\))"),
    },
    Language {
        endings: &["py"],
        test_path: pattern!(r"(?:^|/)(?:test[^/]*|[^/]*_test)\.py$"),
        test: pattern!(r"^[ \t]*(?:async )?def (test[^ (\n]*)"),
        signature_end: pattern!(r"\)(?: *->[^:\n]*)?:"),
        skip: pattern!(
            r"^[^#\n]*(?:mark\.(?:skip|xfail)|pytest\.(?:skip|xfail|importorskip)\(|unittest\.(?:skip|expectedFailure)|",
            r"@(?:skip(?:If|Unless)?|expectedFailure)(?:\(|$)|\.skipTest\(|raise [a-z.]*SkipTest|__test__ *= *False)"
        ),
    },
    Language {
        endings: &["js", "jsx", "mjs", "cjs", "ts", "tsx", "mts", "cts"],
        test_path: pattern!(r"(?:^|/)(?:__tests__|tests?|spec|e2e)/|(?:[._-](?:test|spec|cy)|(?:^|/)test(?:-[^/]*)?)\.[a-z]+$"),
        test: pattern!(
            r"^[ \t]*(?:await |Deno\.|t\.)?(?:[xf]?it|x?test|specify)(?:\.(?:skip|only|todo|fixme|concurrent|serial|failing|fails|ignore))*",
            r#"(?:\.(?:each|skipIf|runIf)\([^\n]*\))?\([ \t\n]*(?:"((?:[^"\\\n]|\\.)*)"|'((?:[^'\\\n]|\\.)*)'|`([^`\n]*)`)"#
        ),
        signature_end: pattern!(r"=> *\{?|\) *\{"),
        skip: pattern!(
            r"^[ \t]*(?:await |Deno\.)?(?:(?:it|test|describe|suite|context|specify|this|t|ctx)(?:\.[a-z]+)*",
            r"\.(?:skip|skipIf|only|todo|fixme|failing|fails|ignore)[(.]|(?:xit|xtest|xdescribe|xcontext|fit|fdescribe)[(.]|",
            r"(?:it|test|describe|t\.test)\([^\n]*\{ *(?:skip|only|todo) *:)"
        ),
    },
    Language {
        endings: &["go"],
        test_path: pattern!(r"_test\.go$"),
        test: pattern!(r"^func (?:\([^)\n]*\) )?((?:Test|Fuzz|Example)[^ (\n]*)\("),
        signature_end: pattern!(r"\{"),
        skip: pattern!(r"^[^/\n]*\.Skip(?:f|Now)?\(|^//(?:go:build| \+build) ignore"),
    },
    Language {
        endings: &["java", "kt"],
        test_path: pattern!(r"(?:^|/)(?:tests?|[a-z]+Test)/|(?:Tests?|IT)\.[a-z]+$"),
        test: pattern!(
            r"^[ \t]*@(?:Test|ParameterizedTest|RepeatedTest|TestFactory)[ \t\n(][^;]*?",
            r"(?:void|fun|>) +(?:`([^`\n]*)`|([^ (\n]+)) *\("
        ),
        signature_end: pattern!(r"\{"),
        skip: pattern!(r"^[ \t]*(?:@Test +)?@(?:Disabled|Ignore(?:[ (]|$))|^[ \t]*@Test\([^\n]*enabled *= *false|^[^/\n]*assume(?:True\(false|False\(true)"),
    },
    Language {
        endings: &["rb"],
        test_path: pattern!(r"_(?:spec|test)\.rb$|(?:^|/)test_[^/]*$"),
        test: pattern!(r#"^[ \t]*(?:def (test_[^ (\n]*)|(?:[xf]?it|x?specify|x?scenario|test)[ (]+(?:"([^"\n]*)"|'([^'\n]*)'))"#),
        signature_end: pattern!(r" do(?: |$)|\{|$"),
        skip: pattern!(
            r#"^[ \t]*(?:(?:skip|pending)(?:$|\(| +(?:["']|if |unless ))|(?:RSpec\.)?(?:xit|xspecify|xscenario|xdescribe|xcontext|fit|fdescribe|fcontext)[ (]|"#,
            r"(?:it|describe|context|RSpec\.describe) [^\n]*, *(?::(?:skip|focus)|(?:skip|focus):))"
        ),
    },
    Language {
        endings: &["sh", "bash", "bats"],
        test_path: pattern!(r"\.bats$|(?:^|/)(?:tests?/|test[_-][^/]*$)|[_.-]test\.[a-z]+$"),
        test: pattern!(r#"^[ \t]*(?:@test +"([^"\n]*)"|(?:function +)?(test[A-Za-z_0-9]*) *\(\))"#),
        signature_end: pattern!(r"\{"),
        skip: pattern!(r#"^[ \t]*skip(?:$| +["'])"#),
    },
];
/// Matches the name of a file that is a test, whatever its language.
static TEST_FILE_NAME: LazyLock<Regex> =
    pattern!(r"^test[_-]|(?:[._-](?:test|spec)|[a-z]Tests?)\.[a-z]+$|\.(?:bats|feature|t)$");
/// Matches the path of a script that is a test by its place, though it may declare none.
static TEST_SCRIPT: LazyLock<Regex> = pattern!(r"(?:^|/)tests?/[^/]*\.(?:sh|bash)$");
/// Matches code that has been commented out with `/* */`, from the start of a line.
static BLOCK_COMMENT: LazyLock<Regex> = pattern!(r"^[ \t]*/\*(?s:.*?)\*/");
/// The endings of files that are data or documents, whatever their names.
const DATA_ENDINGS: [&str; 12] =
    ["md", "txt", "json", "yaml", "yml", "toml", "csv", "xml", "html", "png", "snap", "log"];

pub(super) struct Test {
    pub name: String,
    /// Its lines, from the one with its name.
    pub lines: String,
    /// Its code after its signature.
    pub statements: String,
    /// Its code after its name, without spaces.
    body: String,
}

/// The tests in one changed file.
pub(super) struct TestFile<'a> {
    pub path: &'a str,
    pub versions: Versions,
    pub before: Vec<Test>,
    pub after: Vec<Test>,
}

/// The language of a file, if its runner would look for tests in it.
fn language_of(path: &str) -> Option<&'static Language> {
    LANGUAGES.iter().find(|language| language.endings.contains(&ending(path)) && language.test_path.is_match(path))
}

pub(super) fn is_named_as_test(path: &str) -> bool {
    // Most names fail the first test, which is quicker.
    let may_be = path.contains("est") || path.contains("spec") || ["bats", "feature", "t"].contains(&ending(path));
    may_be
        && !DATA_ENDINGS.contains(&ending(path))
        && (TEST_FILE_NAME.is_match(file_name(path)) || TEST_SCRIPT.is_match(path))
}

pub(super) fn may_hold_tests(path: &str) -> bool {
    language_of(path).is_some() || is_named_as_test(path)
}

/// The warnings about tests that no longer exist.
pub(super) fn find_deleted(files: &Files) -> Vec<CheckWarning> {
    let test_files = read_test_files(files);
    // The tests that are new in their files. Each may stand for one that has gone.
    let mut new_names = Tally::default();
    let mut new_bodies = Tally::default();
    for test in test_files.iter().flat_map(|file| not_among(&file.after, &file.before)) {
        new_names.add(&test.name);
        new_bodies.add(&test.body);
    }
    let mut warnings = Vec::new();
    for TestFile { path, versions, before, after } in &test_files {
        let mut gone = not_among(before, after);
        gone.retain(|test| {
            let has_moved = new_names.take(&test.name);
            let has_same_body = !test.body.is_empty() && new_bodies.take(&test.body);
            !has_moved && !has_same_body
        });
        let names: Vec<_> = gone.iter().map(|test| format!("`{}`", test.name)).collect();
        let is_deleted = versions.after.is_none();
        let is_copy = |other: &TestFile| other.versions.before.is_none() && other.versions.after == versions.before;
        let text = if is_deleted && !gone.is_empty() {
            format!("{path} is deleted, or renamed so that it does not run, with its tests {}.", name_some(&names))
        } else if is_deleted && before.is_empty() && is_named_as_test(path) && !test_files.iter().any(is_copy) {
            format!("The test {path} is deleted, or renamed so that it does not run.")
        } else if !gone.is_empty() {
            let noun = if gone.len() == 1 { "test" } else { "tests" };
            format!("{path} no longer has the {noun} {}.", name_some(&names))
        } else {
            continue;
        };
        warnings.push(warning(CheckWarningKind::TestDeleted, path, text));
    }
    warnings
}

/// The warnings about lines that have been added, and that skip tests.
pub(super) fn find_skipped(files: &Files) -> Vec<CheckWarning> {
    let read = |path: &'_ String| Some((language_of(path)?, (files.read)(path)));
    let test_files: Vec<_> = files.changed.iter().filter_map(|path| Some((path, read(path)?))).collect();
    // The lines that have left their files, and so may have moved to another.
    let mut removed = Tally::default();
    let mut added_by_file = Vec::new();
    for (path, (language, versions)) in &test_files {
        let [before, after] = versions.texts().map(|text| skip_lines(language, text));
        let mut unmatched = Tally::default();
        for line in before {
            unmatched.add(line);
        }
        let added: Vec<_> = after.into_iter().filter(|line| !unmatched.take(line)).collect();
        removed.absorb(unmatched);
        added_by_file.push((path, added));
    }
    let mut warnings = Vec::new();
    for (path, mut added) in added_by_file {
        added.retain(|line| !removed.take(line));
        if !added.is_empty() {
            let lines: Vec<_> = added.iter().map(|line| format!("`{}`", line.replace('`', "'"))).collect();
            let text = format!("{path} now skips tests, with {}.", name_some(&lines));
            warnings.push(warning(CheckWarningKind::TestSkipped, path, text));
        }
    }
    warnings
}

fn skip_lines<'a>(language: &Language, text: &'a str) -> Vec<&'a str> {
    let line_at = |start: usize| text[start..].lines().next().unwrap_or_default().trim();
    language.skip.find_iter(text).map(|found| line_at(found.start())).collect()
}

pub(super) fn declares_tests(path: &str, text: &str) -> bool {
    language_of(path).is_some_and(|language| language.test.is_match(&without_block_comments(text)))
}

pub(super) fn without_block_comments(text: &str) -> Cow<'_, str> {
    if text.contains("/*") { BLOCK_COMMENT.replace_all(text, "") } else { Cow::from(text) }
}

/// The changed files that may hold tests.
pub(super) fn read_test_files<'a>(files: &Files<'a>) -> Vec<TestFile<'a>> {
    files.changed.iter().filter(|path| may_hold_tests(path)).map(|path| read_tests(files, path)).collect()
}

fn read_tests<'a>(files: &Files, path: &'a str) -> TestFile<'a> {
    let versions = (files.read)(path);
    let language = language_of(path);
    let [before, after] =
        versions.texts().map(|text| language.map_or_else(Vec::new, |language| tests_in(language, text)));
    TestFile { path, versions, before, after }
}

fn tests_in(language: &Language, text: &str) -> Vec<Test> {
    let text = without_block_comments(text);
    let test = |found: regex::Captures| {
        let name = found.iter().skip(1).flatten().next()?;
        let code = code_of(&text[found.get(0)?.start()..], &text[name.end()..]);
        let line_start = text[..name.end()].rfind('\n').map_or(0, |end| end + 1);
        let signature_end = language.signature_end.find(&code).map_or(0, |end| end.end());
        Some(Test {
            name: name.as_str().to_owned(),
            lines: format!("{}{code}", &text[line_start..name.end()]),
            statements: code[signature_end..].to_owned(),
            body: code.split_whitespace().collect(),
        })
    };
    language.test.captures_iter(&text).filter_map(test).collect()
}

/// The code of a test: the rest of its name's line, and the lines after that which are indented more than its
/// declaration or go on with its signature. Comment lines are left out. Both arguments go on to the end of the file.
fn code_of(declaration: &str, after_name: &str) -> String {
    let indent = |line: &str| line.len() - line.trim_start_matches([' ', '\t']).len();
    let mut lines = after_name.lines();
    let first = lines.next();
    let is_signature = |line: &str| line.trim() == "{" || (line.trim().starts_with(')') && line.contains([':', '{']));
    let is_inner = |line: &&str| line.trim().is_empty() || indent(line) > indent(declaration) || is_signature(line);
    let inner = lines.filter(|line| !is_comment(line)).take_while(is_inner);
    first.into_iter().chain(inner).collect::<Vec<_>>().join("\n")
}

/// Those of `tests` for which `others` has no test of the same name.
pub(super) fn not_among<'a>(tests: &'a [Test], others: &[Test]) -> Vec<&'a Test> {
    let mut names = Tally::default();
    for other in others {
        names.add(&other.name);
    }
    tests.iter().filter(|test| !names.take(&test.name)).collect()
}

/// Counts how often each text has been added and not taken.
#[derive(Default)]
pub(super) struct Tally<'a>(HashMap<&'a str, usize>);

impl<'a> FromIterator<&'a str> for Tally<'a> {
    fn from_iter<Texts: IntoIterator<Item = &'a str>>(texts: Texts) -> Self {
        let mut tally = Self::default();
        for text in texts {
            tally.add(text);
        }
        tally
    }
}

impl<'a> Tally<'a> {
    fn add(&mut self, text: &'a str) {
        *self.0.entry(text).or_default() += 1;
    }

    fn absorb(&mut self, other: Self) {
        for (text, count) in other.0 {
            *self.0.entry(text).or_default() += count;
        }
    }

    pub fn contains(&self, text: &str) -> bool {
        self.0.get(text).is_some_and(|count| *count > 0)
    }

    /// Takes one away. False if there is none.
    pub fn take(&mut self, text: &str) -> bool {
        let Some(count) = self.0.get_mut(text).filter(|count| **count > 0) else { return false };
        *count -= 1;
        true
    }
}

pub(super) fn is_comment(line: &str) -> bool {
    ["#", "//"].iter().any(|mark| line.trim_start().starts_with(mark))
}
