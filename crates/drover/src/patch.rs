//! Reading a patch in git's format: its files, how many lines each changes, and its colours.
//!
//! The server's patches have no renames, so both names in a file's header are the same.

use console::style;

use crate::screen::terminal_safe;

const HEADER: &str = "diff --git ";
/// The most marks in one line of `--stat`.
const MAX_BAR: usize = 40;

/// One file's part of a patch.
pub struct FilePatch<'a> {
    pub name: String,
    /// Its whole text, from its header on.
    pub text: &'a str,
}

pub fn files(patch: &str) -> Vec<FilePatch<'_>> {
    let mut starts = Vec::new();
    let mut offset = 0;
    for line in patch.split_inclusive('\n') {
        if let Some(names) = line.strip_prefix(HEADER) {
            starts.push((offset, file_name(names.trim_end_matches('\n'))));
        }
        offset += line.len();
    }
    let ends: Vec<_> = starts.iter().skip(1).map(|(start, _)| *start).chain([patch.len()]).collect();
    starts.into_iter().zip(ends).map(|((start, name), end)| FilePatch { name, text: &patch[start..end] }).collect()
}

/// The name in `a/NAME b/NAME`. It may hold spaces, so it is found by its length.
fn file_name(names: &str) -> String {
    let second = names.get(names.len() / 2 + 1..).unwrap_or(names);
    let name = match second.strip_prefix('"').and_then(|quoted| quoted.strip_suffix('"')) {
        Some(escaped) => unescape(escaped),
        None => second.to_owned(),
    };
    name.strip_prefix("b/").unwrap_or(&name).to_owned()
}

/// Reads the escapes that git writes in a quoted name, which are those of C.
fn unescape(escaped: &str) -> String {
    let mut name = Vec::new();
    let mut bytes = escaped.bytes();
    while let Some(byte) = bytes.next() {
        if byte != b'\\' {
            name.push(byte);
            continue;
        }
        name.extend(bytes.next().map(|letter| match letter {
            b'a' => 0x07,
            b'b' => 0x08,
            b't' => b'\t',
            b'n' => b'\n',
            b'v' => 0x0b,
            b'f' => 0x0c,
            b'r' => b'\r',
            b'0'..=b'3' => bytes.by_ref().take(2).fold(letter & 7, |value, digit| (value << 3) | (digit & 7)),
            other => other,
        }));
    }
    String::from_utf8_lossy(&name).into_owned()
}

impl FilePatch<'_> {
    /// How many lines of its hunks begin with `mark`.
    fn count(&self, mark: char) -> usize {
        let hunks = self.text.split('\n').skip_while(|line| !line.starts_with("@@"));
        hunks.filter(|line| line.starts_with(mark)).count()
    }

    fn is_binary(&self) -> bool {
        self.text.split('\n').any(|line| line.starts_with("Binary files "))
    }

    /// Its text, safe for a terminal and in colour.
    pub fn coloured(&self) -> String {
        let mut is_in_hunk = false;
        let mut shown = String::new();
        for line in terminal_safe(self.text).lines() {
            is_in_hunk |= line.starts_with("@@");
            let styled = match line.chars().next() {
                _ if !is_in_hunk => style(line).bold(),
                Some('@') => style(line).cyan(),
                Some('+') => style(line).green(),
                Some('-') => style(line).red(),
                _ => style(line),
            };
            shown += &format!("{styled}\n");
        }
        shown
    }
}

/// A line for each file with how much it changes, and then the totals. It is safe for a terminal.
pub fn stat(files: &[FilePatch]) -> String {
    let names: Vec<_> = files.iter().map(|file| terminal_safe(&file.name).replace('\n', "\\n")).collect();
    let counts: Vec<_> = files.iter().map(|file| (file.count('+'), file.count('-'))).collect();
    let name_width = names.iter().map(|name| console::measure_text_width(name)).max().unwrap_or(0);
    let largest = counts.iter().map(|(added, removed)| added + removed).max().unwrap_or(0);
    let number_width = largest.to_string().len();
    let bar = |mark: &str, lines: usize| mark.repeat((lines * MAX_BAR).div_ceil(largest.max(MAX_BAR)));
    let mut text = String::new();
    for ((file, name), (added, removed)) in files.iter().zip(&names).zip(&counts) {
        let marks = format!("{}{}", style(bar("+", *added)).green(), style(bar("-", *removed)).red());
        let size =
            if file.is_binary() { "binary".to_owned() } else { format!("{:>number_width$} {marks}", added + removed) };
        text +=
            &format!(" {} | {}\n", console::pad_str(name, name_width, console::Alignment::Left, None), size.trim_end());
    }
    let added: usize = counts.iter().map(|(added, _)| added).sum();
    let removed: usize = counts.iter().map(|(_, removed)| removed).sum();
    let noun = if files.len() == 1 { "file" } else { "files" };
    text + &format!(" {} {noun} changed, +{added} -{removed}\n", files.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_names_and_lines_that_look_like_headers_are_counted_right() {
        let patch = concat!(
            "diff --git a/x b/y b/x b/y\n--- a/x b/y\n+++ b/x b/y\n@@ -1 +1,2 @@\n--- a comment\n+++ more\n+diff --git a b\n",
            "diff --git \"a/\\303\\274\\n\\\"\" \"b/\\303\\274\\n\\\"\"\nBinary files a and b differ\n",
        );
        let files = files(patch);
        assert_eq!([&files[0].name, &files[1].name], ["x b/y", "ü\n\""]);
        assert_eq!([files[0].text, files[1].text].concat(), patch);
        let shown = console::strip_ansi_codes(&stat(&files)).into_owned();
        assert_eq!(shown, " x b/y | 3 ++-\n ü\\n\"  | binary\n 2 files changed, +2 -1\n");
    }
}
