//! Writing to a terminal. Whatever came from a user, a model or a tool passes through [`terminal_safe`] on its way there.
//!
//! A character `is_unseen` if it moves the cursor, or hides or reorders text.

use std::{
    borrow::Cow,
    fmt::Display,
    io::{self, IsTerminal, Write},
    time::Duration,
};

use anyhow::Result;
use clap::Args;
use console::{Alignment, measure_text_width, pad_str, style};
use drover_client::protocol::{Budget, Spend, Timestamp, is_unseen};
use serde::Serialize;

/// How many characters of an id are shown. Ids are random, so these are as good as unique.
const SHORT_ID_CHARS: usize = 8;

/// Escapes the characters with which a text could move the cursor or reorder what a terminal shows.
pub fn terminal_safe(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unseen) {
        return text.into();
    }
    let spell = |c: char| if is_unseen(c) { c.escape_default().to_string() } else { c.to_string() };
    text.replace("\r\n", "\n").chars().map(spell).collect()
}

/// Makes a text safe for a terminal, and fits it on one line of at most `width` columns.
pub fn one_line(text: &str, width: usize) -> String {
    let words = terminal_safe(text).split_whitespace().take(width).collect::<Vec<_>>().join(" ");
    console::truncate_str(&words, width, "…").into_owned()
}

/// A text as one word of a command that the user may copy into a shell.
pub fn shell_word(text: &str) -> String {
    shlex::try_quote(text).map_or_else(|_| text.to_owned(), Cow::into_owned)
}

/// The start of an id, which commands accept in place of the whole.
pub fn short_id(id: &str) -> String {
    id.chars().take(SHORT_ID_CHARS).collect()
}

/// Prints a line on stdout.
///
/// If the reader has gone, as `head` does, the line is dropped and the command goes on. A merge that lists its files
/// first must still be made or refused, and its exit code must say which.
pub fn print(text: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

/// Prints text on stdout: unchanged for a program, and escaped for a terminal.
pub fn print_text(text: &str) -> Result<()> {
    let text = if io::stdout().is_terminal() { terminal_safe(text) } else { text.into() };
    print(text.strip_suffix('\n').unwrap_or(&text))
}

/// Prints a value as JSON, on one line.
pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(json_line(value)?)
}

/// The same, for a stream that may go on for hours. It fails once the reader has gone, which ends the command.
pub fn stream_json(value: &impl Serialize) -> Result<()> {
    let line = json_line(value)?;
    Ok(writeln!(io::stdout(), "{line}")?)
}

fn json_line(value: &impl Serialize) -> Result<String> {
    // JSON escapes only the C0 controls, and a terminal obeys others too.
    let escape = |c: char| match c {
        '\u{7f}'..='\u{9f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => format!("\\u{:04x}", u32::from(c)),
        _ => c.to_string(),
    };
    let json = serde_json::to_string(value)?;
    Ok(if json.is_ascii() && !json.contains('\u{7f}') { json } else { json.chars().map(escape).collect() })
}

/// Prints a line on stderr, unescaped. The caller must have made it safe for a terminal.
pub fn print_stderr(text: impl Display) {
    drop(writeln!(io::stderr(), "{text}"));
}

/// Prints a dim line on stderr.
pub fn note(text: impl Display) {
    print_stderr(style(terminal_safe(&text.to_string())).dim().for_stderr());
}

pub fn warn(text: impl Display) {
    print_stderr(format_args!("{} {}", style("warning:").yellow().for_stderr(), terminal_safe(&text.to_string())));
}

pub fn error(text: impl Display) {
    print_stderr(format_args!("{} {}", style("error:").red().bold().for_stderr(), terminal_safe(&text.to_string())));
}

// Whether a listing is a table or JSON.
#[derive(Args, Clone, Copy)]
pub struct Format {
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Format {
    pub fn print_log(self, lines: &[drover_client::protocol::LogLine]) -> Result<()> {
        if self.json {
            return print_json(&lines);
        }
        lines.iter().try_for_each(|line| print(format_args!("{} {}", line.at, terminal_safe(&line.text))))
    }

    /// Prints `items` as a JSON array, or as a table whose last column may be cut to fit.
    pub fn print_list<T: Serialize, const N: usize>(
        self,
        items: &[T],
        if_empty: &str,
        headers: [&str; N],
        row: impl Fn(&T) -> [String; N],
    ) -> Result<()> {
        if self.json {
            return print_json(&items);
        }
        if items.is_empty() {
            note(if_empty);
            return Ok(());
        }
        print_table(headers, items.iter().map(row))
    }
}

pub fn print_table<const N: usize>(headers: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Result<()> {
    const WIDEST_CELL: usize = 400;
    let rows = rows.map(|row| row.map(|cell| one_line(&cell, WIDEST_CELL)));
    let rows: Vec<_> = [headers.map(str::to_uppercase)].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0));
    let room = console::Term::stdout().size_checked().map_or(usize::MAX, |(_, columns)| columns.into());
    for (index, row) in rows.iter().enumerate() {
        let cells = row.iter().zip(widths).map(|(cell, width)| pad_str(cell, width, Alignment::Left, None));
        let text = cells.collect::<Vec<_>>().join("  ");
        let text = console::truncate_str(text.trim_end(), room, "…");
        print(if index == 0 { style(text).bold() } else { style(text) })?;
    }
    Ok(())
}

/// Prints a name and its value on each line. Those with no value are left out.
pub fn print_fields<'a>(fields: impl IntoIterator<Item = (&'a str, Option<String>)>) -> Result<()> {
    let mut known = fields.into_iter().filter_map(|(name, value)| Some((name, value?)));
    known.try_for_each(|(name, value)| print(format_args!("{:<9} {}", style(name).bold(), terminal_safe(&value))))
}

/// A number in a short form: `950`, `12.3k`, `4.5M`.
pub fn compact_number(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        1000..999_950 => format!("{:.1}k", number as f64 / 1e3),
        _ => format!("{:.1}M", number as f64 / 1e6),
    }
}

/// A duration in its one fitting unit: `1.5s`, `90s`, `15m`.
pub fn duration(span: Duration) -> String {
    match span.as_secs() {
        ..10 => format!("{:.1}s", span.as_secs_f64()),
        seconds @ 10..120 => format!("{seconds}s"),
        seconds @ 120..7200 => format!("{}m", seconds / 60),
        seconds @ 7200..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

pub fn ago(moment: Timestamp) -> String {
    format!("{} ago", duration(Timestamp::now().since(moment)))
}

/// What some model calls have cost. An *unpriced* call went to a model whose price is unknown.
pub fn cost_text(spend: &Spend) -> String {
    match (spend.cost_usd, spend.unpriced_calls) {
        (usd, 0) => format!("${:.4}", usd.unwrap_or(0.0)),
        (Some(usd), _) => format!("${usd:.4} + unknown"),
        (None, _) => "unknown".to_owned(),
    }
}

pub fn budget_text(budget: Budget) -> String {
    let limits = [
        budget.usd.map(|usd| format!("${usd}")),
        budget.tokens.map(|tokens| format!("{} tokens", compact_number(tokens))),
    ];
    limits.into_iter().flatten().collect::<Vec<_>>().join(" or ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_terminal_would_obey_is_spelled_out() {
        assert_eq!(terminal_safe("a\x1b[2Jb\rc\u{9b}d\u{202e}e\r\n\tü"), "a\\u{1b}[2Jb\\rc\\u{9b}d\\u{202e}e\n\tü");
        assert_eq!(one_line("one\ntwo   three", 9), "one two …");
    }
}
