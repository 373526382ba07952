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
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Encoding, Searcher, SearcherBuilder, sinks};
use ignore::WalkBuilder;

use super::{facts::checkout_root, failed_to, guess_encoding, open, open_no_follow};
use crate::wire::{Hit, Search, SearchResult};

const SAMPLE_BYTES: u64 = 64 << 10;
const MAX_HITS: usize = 1000;
const MAX_HIT_BYTES: usize = 4096;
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
        let mut add = |line| {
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
                let lines = sinks::Bytes(|number, line: &[u8]| {
                    let text = String::from_utf8_lossy(&line[..line.len().min(MAX_HIT_BYTES)]);
                    Ok(add(Some((number, text.trim_end_matches(['\r', '\n']).to_owned()))))
                });
                let searched = open(path).and_then(|file| {
                    let mut start = Vec::new();
                    (&file).take(SAMPLE_BYTES).read_to_end(&mut start)?;
                    // A file with a zero is binary, or has a byte-order mark, which the searcher follows by itself.
                    let encoding = if start.contains(&0) { UTF_8 } else { guess_encoding(&start) };
                    let searcher = searchers.entry(encoding).or_insert_with(|| searcher(encoding));
                    searcher.search_reader(regex, start.chain(file), lines)
                });
                found.unreadable += usize::from(searched.is_err());
            }
        }
    }
    Ok(found)
}

fn searcher(encoding: &'static encoding_rs::Encoding) -> Searcher {
    // UTF-8 is searched as it is, which is faster than through a decoder.
    let decoded = if encoding == UTF_8 { None } else { Encoding::new(encoding.name()).ok() };
    let mut builder = SearcherBuilder::new();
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

fn glob(pattern: &str) -> io::Result<GlobMatcher> {
    let rooted = match pattern.contains('/') {
        true => pattern.trim_start_matches("./").trim_start_matches('/').to_owned(),
        false => format!("**/{pattern}"),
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
