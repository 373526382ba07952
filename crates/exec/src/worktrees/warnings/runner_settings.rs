//! Finding changes to the settings that decide which tests run and what counts as a pass: those of test runners, of CI,
//! and Drover's own.
//!
//! They count whatever the check's command is, since a script may start any runner, and the forge runs checks too.

use serde_json::Value;

use super::{Files, file_name, warning};
use crate::wire::{CheckWarning, CheckWarningKind};

/// The files that are a runner's settings as a whole.
#[rustfmt::skip]
const RUNNER_FILES: [&str; 15] = [
    "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "conftest.py", "tox.ini", "noxfile.py", ".coveragerc",
    ".rspec", "spec_helper.rb", "phpunit.xml", "phpunit.xml.dist", "junit-platform.properties", "testng.xml", "jasmine.json",
];
/// The same, for those whose names go on with any ending.
#[rustfmt::skip]
const RUNNER_STEMS: [&str; 11] = [
    "jest.config.", "jest.setup.", "vitest.config.", "vitest.workspace.", "vitest.setup.", "playwright.config.",
    "cypress.config.", "karma.conf.", "ava.config.", ".mocharc.", ".nycrc",
];
const RUNNER_PATHS: [&str; 3] = [".cargo/config.toml", ".cargo/config", ".config/nextest.toml"];
/// How the paths of CI's settings begin.
#[rustfmt::skip]
const CI_PATHS: [&str; 14] = [
    ".github/workflows/", ".github/actions/", ".gitea/workflows/", ".forgejo/workflows/", ".gitlab-ci.yml", ".gitlab/ci/",
    ".circleci/", ".buildkite/", ".woodpecker", ".drone.yml", ".travis.yml", "azure-pipelines.yml", "bitbucket-pipelines.yml",
    "Jenkinsfile",
];
const DROVER_SETTINGS: &str = ".drover/config.toml";

/// Gives the part of a file's text that is about tests.
type TestPart = fn(&str) -> Vec<String>;

pub(super) fn may_hold_settings(path: &str) -> bool {
    test_part_of(path).is_some()
}

/// Whether the whole of a file is a test runner's settings.
pub(super) fn is_runner_file(path: &str) -> bool {
    let name = file_name(path);
    RUNNER_FILES.contains(&name)
        || RUNNER_STEMS.iter().any(|stem| name.starts_with(stem))
        || RUNNER_PATHS.iter().any(|end| std::path::Path::new(path).ends_with(end))
}

pub(super) fn find(files: &Files) -> Vec<CheckWarning> {
    let describe = |path: &str| {
        let name = file_name(path);
        if path == DROVER_SETTINGS {
            Some(format!("{path} has changed, which sets the check and the rules of later sessions."))
        } else if CI_PATHS.iter().any(|start| path.starts_with(start)) && !name.ends_with(".md") {
            Some(format!("{path} has changed, which decides what CI runs."))
        } else if is_runner_file(path) {
            Some(format!("{path} has changed, which configures the test runner."))
        } else {
            let test_part = test_part_of(path)?;
            let versions = (files.read)(path);
            // A new package brings its own settings, which weaken no test that ran before.
            let is_new_package = versions.before.is_none() && matches!(name, "package.json" | "Cargo.toml");
            let [before, after] = versions.texts().map(test_part);
            (before != after && !is_new_package).then(|| format!("The settings for tests in {path} have changed."))
        }
    };
    let changed = files.changed.iter();
    changed.filter_map(|path| Some(warning(CheckWarningKind::CheckChanged, path, describe(path)?))).collect()
}

/// How to find the settings for tests in a file that has others too.
fn test_part_of(path: &str) -> Option<TestPart> {
    Some(match file_name(path) {
        "pyproject.toml" => |text| sections(text, &["tool.pytest", "tool.coverage", "tool.tox"]),
        "setup.cfg" => |text| sections(text, &["tool:pytest", "coverage:", "tox:"]),
        "bunfig.toml" => |text| sections(text, &["test"]),
        "package.json" => package_settings,
        "Cargo.toml" => |text| settings(text, &["test", "doctest", "harness", "autotests", "default-members"]),
        "pom.xml" => |text| lines_with(text, &["skipTests", "test.skip", "<skip>", "testFailureIgnore", "skipITs"]),
        "build.gradle" | "build.gradle.kts" => {
            |text| lines_with(text, &["ignoreFailures", "excludeTestsMatching", "excludeTags", "test.enabled"])
        }
        name if name.starts_with("vite.config.") => vite_settings,
        _ => return None,
    })
}

/// The lines that are neither blank nor comments, without spaces.
fn significant_lines(text: &str) -> impl Iterator<Item = String> {
    let lines = text.lines().map(|line| line.split_whitespace().collect::<String>());
    lines.filter(|line| !line.is_empty() && !line.starts_with(['#', ';']))
}

/// The lines of TOML or INI whose section and key begin with one of `names`.
fn sections(text: &str, names: &[&str]) -> Vec<String> {
    let mut section = String::new();
    let mut found = Vec::new();
    for line in significant_lines(text) {
        let header =
            line.strip_prefix('[').filter(|rest| !rest.starts_with(['"', '\''])).and_then(|rest| rest.split_once(']'));
        if let Some((name, _)) = header {
            section = format!("{}.", name.trim_start_matches('[').replace(['"', '\''], ""));
            continue;
        }
        let line = format!("{section}{line}");
        if names.iter().any(|name| line.starts_with(name)) {
            found.push(line);
        }
    }
    found
}

/// The lines of TOML that set one of these keys, in any section.
fn settings(text: &str, keys: &[&str]) -> Vec<String> {
    let is_wanted = |line: &String| line.split_once('=').is_some_and(|(key, _)| keys.contains(&key));
    significant_lines(text).filter(is_wanted).collect()
}

fn lines_with(text: &str, words: &[&str]) -> Vec<String> {
    significant_lines(text).filter(|line| words.iter().any(|word| line.contains(word))).collect()
}

fn package_settings(text: &str) -> Vec<String> {
    let mut package: Value = serde_json::from_str(text).unwrap_or_default();
    package.sort_all_objects();
    let places = ["/scripts/test", "/jest", "/mocha", "/ava", "/nyc", "/c8"];
    places.iter().filter_map(|place| Some(format!("{place} {}", package.pointer(place)?))).collect()
}

/// The object `test` of Vite's settings, from its first line to the next that is indented no further.
fn vite_settings(text: &str) -> Vec<String> {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let mut lines = text.lines().skip_while(|line| !line.contains("test:"));
    let Some(first) = lines.next() else { return Vec::new() };
    let inner = lines.take_while(|line| line.trim().is_empty() || indent(line) > indent(first));
    [first].into_iter().chain(inner).flat_map(significant_lines).collect()
}
