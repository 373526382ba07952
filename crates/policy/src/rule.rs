//! Checking a rule's pattern, and matching it against commands, paths, hosts and tools.
//!
//! A [`Rule`] has a verdict, a subject that says what it is about, and a pattern. One that allows is read narrowly, and
//! one that asks or denies widely, so that a doubt never lets something pass. The [`PolicyContext`] says where relative
//! paths start, and its `resolved_paths` has the real files behind each path or glob of a rule that restricts.

use std::path::{Path, PathBuf};

use drover_protocol::{Rule, Subject, Verdict};
use globset::{GlobBuilder, GlobMatcher};

use crate::{
    PolicyContext,
    claude_limits::{is_claude_allow, needs_exact_rule},
    host_name::host_name,
    policy_context::{absolute_glob, is_glob},
    shell::{self, program_name},
};

const MAX_PATTERN_BYTES: usize = 4096;

/// Fails on a rule that could never match, saying why.
pub fn check(rule: &Rule) -> Result<(), String> {
    let pattern = rule.pattern.as_str();
    let fault = match rule.subject {
        _ if pattern.trim().is_empty() || pattern.len() > MAX_PATTERN_BYTES || pattern.contains(char::is_control) => {
            format!("a pattern must be one line of 1 to {MAX_PATTERN_BYTES} bytes")
        }
        Subject::Command | Subject::Network | Subject::Outside
            if shell::words(pattern).is_none_or(|words| words.is_empty()) =>
        {
            "a pattern must be a single command in plain words; give each part of a pipeline or a list its own rule"
                .to_owned()
        }
        Subject::Read | Subject::Write if glob(pattern).is_none() => "the glob is not valid".to_owned(),
        Subject::Host if pattern.contains(['/', ' ']) || pattern.matches(':').count() == 1 => {
            "give a host's name or address alone, with no scheme, port or path".to_owned()
        }
        _ => return Ok(()),
    };
    Err(format!("the rule {:?}: {fault}", rule.to_string().chars().take(100).collect::<String>()))
}

/// A pattern that stands for this path and no other, if there is one.
pub fn literal(path: &Path) -> Option<&str> {
    path.to_str().filter(|pattern| !is_glob(pattern))
}

/// A pattern for this path, even if its name looks like a glob.
pub fn pattern_of_path(path: &Path) -> String {
    let path = path.to_string_lossy();
    if is_glob(&path) { globset::escape(&path) } else { path.into_owned() }
}

/// A copy of a rule about a relative path that means the same files from any folder. `None` for any other rule.
pub fn anchored(rule: &Rule, cwd: &Path) -> Option<Rule> {
    let written = rule.pattern.as_str();
    let is_anchored = written == "~" || ["/", "~/", "**"].iter().any(|start| written.starts_with(start));
    if is_anchored || !matches!(rule.subject, Subject::Read | Subject::Write) {
        return None;
    }
    let context = PolicyContext { workspace: vec![cwd.to_owned()], ..PolicyContext::default() };
    let pattern =
        if is_glob(written) { absolute_glob(rule, &context) } else { pattern_of_path(&context.expand(written)) };
    Some(Rule { pattern, ..rule.clone() })
}

fn glob(pattern: &str) -> Option<GlobMatcher> {
    Some(GlobBuilder::new(pattern).literal_separator(true).build().ok()?.compile_matcher())
}

/// Whether a word fits a pattern in which only a `*` at the start or at the end stands for any text.
fn matches_edge_wildcard(pattern: &str, word: &str) -> bool {
    let starts = || pattern.strip_suffix('*').is_some_and(|start| word.starts_with(start));
    pattern == word || starts() || pattern.strip_prefix('*').is_some_and(|end| word.ends_with(end))
}

/// Whether all of `text` fits a pattern in which each `*` stands for any text.
pub(crate) fn matches_wildcards(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(start).and_then(|text| text.strip_suffix(end));
    between.is_some_and(|between| {
        middle.split('*').try_fold(between, |left, piece| Some(left.split_once(piece)?.1)).is_some()
    })
}

/// A rule, ready to be matched many times.
pub(crate) struct Matcher<'a> {
    pub rule: &'a Rule,
    /// For a rule about commands: the words of its pattern.
    words: Vec<String>,
    /// For a rule about files: the paths that it covers, each with all below it. Unless the rule allows, these include
    /// where its links lead.
    pub paths: Vec<PathBuf>,
    glob: Option<GlobMatcher>,
}

impl<'a> Matcher<'a> {
    pub fn new(rule: &'a Rule, policy_context: &PolicyContext) -> Self {
        let mut matcher = Self { rule, words: Vec::new(), paths: Vec::new(), glob: None };
        let pattern = &rule.pattern;
        match rule.subject {
            Subject::Command | Subject::Network | Subject::Outside => {
                matcher.words = shell::words(pattern).unwrap_or_default()
            }
            Subject::Read | Subject::Write if is_glob(pattern) => {
                let whole = absolute_glob(rule, policy_context);
                matcher.glob = glob(&whole);
                if rule.verdict != Verdict::Allow {
                    matcher.paths = policy_context.resolved_paths.get(&whole).cloned().unwrap_or_default();
                }
            }
            Subject::Read | Subject::Write => {
                if rule.verdict != Verdict::Allow {
                    matcher.paths = policy_context.resolved_paths.get(pattern).cloned().unwrap_or_default();
                }
                matcher.paths.push(policy_context.expand(pattern));
            }
            Subject::Host | Subject::Tool => {}
        }
        matcher
    }

    pub fn matches_any_command(&self) -> bool {
        self.words == ["*"]
    }

    /// Whether the rule covers one command, given as its words.
    pub fn matches_command(&self, words: &[String]) -> bool {
        if is_claude_allow(self.rule) && needs_exact_rule(words) {
            return self.words == words;
        }
        // `named` is the pattern without a final `*`, which stands for any further words.
        let (named, takes_more) =
            self.words.strip_suffix(&["*".to_owned()]).map_or((&self.words[..], false), |named| (named, true));
        let Some((name, arguments)) = named.split_first() else { return takes_more };
        if self.rule.verdict == Verdict::Allow {
            let is_long_enough = words.len() == named.len() || (takes_more && words.len() > named.len());
            return is_long_enough
                && named.iter().zip(words).all(|(pattern, word)| matches_edge_wildcard(pattern, word));
        }
        // A rule that restricts `git push` also covers `sudo /usr/bin/git -C here push --force`. `inner` is one of the
        // `wrapped_commands`: the command itself, or any that a wrapper such as `sudo` may come to run.
        let has_the_words = |inner: &[String]| {
            let mut rest = inner[1..].iter();
            // The last part of `./scripts/*` alone would stand for every program.
            let is_the_program = if name.ends_with("/*") {
                matches_wildcards(name.trim_start_matches("./"), inner[0].trim_start_matches("./"))
            } else {
                matches_wildcards(program_name(name), program_name(&inner[0]))
            };
            is_the_program && arguments.iter().all(|pattern| rest.any(|word| matches_wildcards(pattern, word)))
        };
        // A `*` may also stand for several words, as in `git*--force*`.
        let whole = self.words.join(" ");
        let has_the_text = |inner: &[String]| whole.contains('*') && matches_wildcards(&whole, &inner.join(" "));
        has_the_text(words) || shell::wrapped_commands(words).any(|inner| has_the_words(inner) || has_the_text(inner))
    }

    pub fn matches_path(&self, path: &Path) -> bool {
        self.paths.iter().any(|start| path.starts_with(start))
            || self.glob.as_ref().is_some_and(|glob| path.ancestors().any(|path| glob.is_match(path)))
    }

    /// Whether the rule covers the host or the tool of this name.
    pub fn matches_name(&self, name: &str) -> bool {
        let pattern = match self.rule.pattern.strip_prefix("*.") {
            Some(domain) => format!("*.{}", self.comparable_name(domain)),
            None => self.comparable_name(&self.rule.pattern),
        };
        let name = self.comparable_name(name);
        if self.rule.verdict == Verdict::Allow {
            matches_edge_wildcard(&pattern, &name)
        } else {
            matches_wildcards(&pattern, &name)
        }
    }

    /// A name or a pattern in the one spelling in which they are compared.
    fn comparable_name(&self, written: &str) -> String {
        let name = written.trim_matches(['[', ']', '.']).to_lowercase();
        // The end of `*.0.1` is only text, though alone it would be read as a short form of an address.
        let is_numeric = name.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        if self.rule.subject == Subject::Host && !is_numeric { host_name(&name).unwrap_or(name) } else { name }
    }
}

/// The narrowest pattern that is still of use the next time: `cargo test *` for `cargo test -p x`, but `rm -r a` as it is.
pub(crate) fn suggested_pattern(words: &[String]) -> Option<String> {
    const WITH_SUBCOMMANDS: [&str; 10] = ["cargo", "git", "go", "npm", "pnpm", "yarn", "make", "just", "pip", "dotnet"];
    let is_plain =
        |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./=:,@+%".contains(c));
    match words {
        [name, verb, ..]
            if WITH_SUBCOMMANDS.contains(&&**name)
                && verb.chars().all(|c| c.is_ascii_lowercase())
                && !["run", "exec", "dlx", ""].contains(&&**verb) =>
        {
            Some(format!("{name} {verb} *"))
        }
        // In a pattern these would stand for more than themselves.
        _ if words.iter().any(|word| word.starts_with('*') || word.ends_with('*')) => None,
        _ => {
            let quoted = |word: &String| {
                if is_plain(word) { word.clone() } else { format!("'{}'", word.replace('\'', r"'\''")) }
            };
            Some(words.iter().map(quoted).collect::<Vec<_>>().join(" "))
        }
    }
}
