//! Finding files by name and lines by pattern, leaving out what `.gitignore` does.
//!
//! A [`Search`] is the request. Its `private_paths`, such as credentials, are skipped unless the search starts inside
//! one. A [`Hit`] is a matching file, or one line of it.

use std::{
    collections::HashMap,
    io::{self, Read},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use encoding_rs::UTF_8;
use globset::{GlobBuilder, GlobMatcher};
use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Encoding, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use ignore::WalkBuilder;

use super::{facts::checkout_root, failed_to, guess_encoding, is_tool_folder, open, open_no_follow};
use crate::wire::{Hit, HitLine, Search, SearchResult};

const SAMPLE_BYTES: u64 = 64 << 10;
const MAX_HITS: usize = 1000;
/// How much of a line is kept on each side of where its match begins.
const MAX_SIDE_BYTES: usize = 4096;
const MAX_LINE_BYTES: usize = 16 << 20;
const MAX_SEARCH_TIME: Duration = Duration::from_secs(20);

pub fn search(search: &Search) -> io::Result<SearchResult> {
    let glob = search.glob.as_deref().map(glob).transpose()?;
    let regex = search.regex.as_deref().map(regex).transpose()?;
    let root = &search.root;
    open_no_follow(root).map_err(failed_to("search", root))?;
    let limit = search.limit.min(MAX_HITS);
    let began = Instant::now();
    let mut searchers = HashMap::new();
    let mut found = SearchResult::default();
    let walk = if search.includes_ignored { walk_with_ignored } else { walk };
    for entry in walk(root, &search.private_paths).sort_by_file_name(Ord::cmp).build() {
        found.has_more |= began.elapsed() > MAX_SEARCH_TIME;
        if found.has_more {
            break;
        }
        let Ok(entry) = entry else {
            found.unreadable += 1;
            continue;
        };
        let (path, Some(kind)) = (entry.path(), entry.file_type()) else { continue };
        let below = path.strip_prefix(root).unwrap_or(path);
        if kind.is_dir() || (entry.depth() > 0 && glob.as_ref().is_some_and(|glob| !glob.is_match(below))) {
            continue;
        }
        let mut add = |line: Option<HitLine>| {
            found.has_more = found.hits.len() == limit;
            if !found.has_more {
                found.hits.push(Hit { path: path.to_string_lossy().into_owned().into(), line });
            }
            !found.has_more
        };
        match &regex {
            None => drop(add(None)),
            // Links are not followed: they could lead out of the folder that the policy judged.
            Some(_) if !kind.is_file() => {}
            Some(regex) => {
                let lines = LineSink { regex, add: |line: HitLine| add(Some(line)) };
                let searched = open(path).and_then(|file| {
                    let mut start = Vec::new();
                    (&file).take(SAMPLE_BYTES).read_to_end(&mut start)?;
                    // A file with a zero is binary, or has a byte-order mark, which the searcher follows by itself.
                    let encoding = if start.contains(&0) { UTF_8 } else { guess_encoding(&start) };
                    let searcher = searchers.entry(encoding).or_insert_with(|| searcher(encoding, search.context));
                    searcher.search_reader(regex, start.chain(file), lines)
                });
                found.unreadable += usize::from(searched.is_err());
            }
        }
    }
    Ok(found)
}

/// Takes the lines that a searcher finds. `add` says whether to go on.
struct LineSink<'a, F> {
    regex: &'a RegexMatcher,
    add: F,
}

impl<F: FnMut(HitLine) -> bool> Sink for LineSink<'_, F> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch<'_>) -> io::Result<bool> {
        let start = self.regex.find(found.bytes()).ok().flatten().map_or(0, |first| first.start());
        Ok((self.add)(hit_line(found.line_number(), found.bytes(), Some(start))))
    }

    fn context(&mut self, _: &Searcher, found: &SinkContext<'_>) -> io::Result<bool> {
        Ok((self.add)(hit_line(found.line_number(), found.bytes(), None)))
    }
}

fn hit_line(number: Option<u64>, line: &[u8], match_start: Option<usize>) -> HitLine {
    let (before, after) = line.split_at(match_start.unwrap_or(0));
    let before = String::from_utf8_lossy(&before[before.len().saturating_sub(MAX_SIDE_BYTES)..]);
    let after = String::from_utf8_lossy(&after[..after.len().min(MAX_SIDE_BYTES)]);
    let text = format!("{before}{after}").trim_end_matches(['\r', '\n']).to_owned();
    let match_start = match_start.map(|_| before.len().min(text.len()));
    HitLine { number: number.unwrap_or(0), text, match_start }
}

fn searcher(encoding: &'static encoding_rs::Encoding, context: usize) -> Searcher {
    // UTF-8 is searched as it is, which is faster than through a decoder.
    let decoded = if encoding == UTF_8 { None } else { Encoding::new(encoding.name()).ok() };
    let mut builder = SearcherBuilder::new();
    builder.before_context(context).after_context(context);
    builder.binary_detection(BinaryDetection::quit(0)).heap_limit(Some(MAX_LINE_BYTES)).encoding(decoded).build()
}

/// A walk that leaves out `.git`, the `private_paths` and what git ignores.
pub fn walk(root: &Path, private_paths: &[PathBuf]) -> WalkBuilder {
    let private_paths: Vec<_> = private_paths.iter().filter(|path| path.starts_with(root)).cloned().collect();
    let mut walk = WalkBuilder::new(root);
    walk.ignore(false)
        .hidden(false)
        .git_global(false)
        // Outside a repository every `.gitignore` counts; inside one, none from above its top.
        .require_git(checkout_root(root).is_some())
        .filter_entry(move |entry| {
            entry.file_name() != ".git" && !private_paths.iter().any(|path| path == entry.path())
        });
    walk
}

/// A walk that leaves out `.git`, the `private_paths` and the folders that tools make, with Claude Code's worktrees.
fn walk_with_ignored(root: &Path, private_paths: &[PathBuf]) -> WalkBuilder {
    let private_paths = private_paths.to_vec();
    let mut walk = WalkBuilder::new(root);
    walk.standard_filters(false).filter_entry(move |entry| {
        let is_made_by_tools = entry.file_type().is_some_and(|kind| kind.is_dir()) && is_tool_folder(entry.path());
        let is_made_by_tools = is_made_by_tools || entry.path().ends_with(".claude/worktrees");
        entry.file_name() != ".git" && !is_made_by_tools && !private_paths.iter().any(|path| path == entry.path())
    });
    walk
}

fn glob(pattern: &str) -> io::Result<GlobMatcher> {
    let rooted = if pattern.contains('/') {
        pattern.trim_start_matches("./").trim_start_matches('/').to_owned()
    } else {
        format!("**/{pattern}")
    };
    let glob = GlobBuilder::new(&rooted).literal_separator(true).build();
    Ok(glob.map_err(|error| io::Error::other(format!("bad glob {pattern:?}: {}", error.kind())))?.compile_matcher())
}

fn regex(pattern: &str) -> io::Result<RegexMatcher> {
    let regex = RegexMatcherBuilder::new().multi_line(true).crlf(true).line_terminator(Some(b'\n')).build(pattern);
    regex.map_err(|error| {
        io::Error::other(format!("bad regular expression (put a backslash before literal punctuation): {error}"))
    })
}
