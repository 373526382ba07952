//! Writing to a terminal. Whatever came from a user, a model or a tool passes through [`plain`] on its way there.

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
const SHORT_ID: usize = 8;

/// Text that can neither move the cursor nor reorder what is shown: such characters are spelled out.
pub fn plain(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unseen) {
        return text.into();
    }
    let spell = |c: char| if is_unseen(c) { c.escape_default().to_string() } else { c.to_string() };
    text.replace("\r\n", "\n").chars().map(spell).collect()
}

/// Plain text on one line of at most `width` columns.
pub fn line(text: &str, width: usize) -> String {
    let words = plain(text).split_whitespace().take(width).collect::<Vec<_>>().join(" ");
    console::truncate_str(&words, width, "…").into_owned()
}

/// The start of an id, which commands accept in place of the whole.
pub fn short(id: &str) -> String {
    id.chars().take(SHORT_ID).collect()
}

/// A line on stdout. Unlike `println!`, it does not panic when the reader has gone.
pub fn print(text: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

/// Text on stdout: exact for a program, harmless for a terminal.
pub fn print_text(text: &str) -> Result<()> {
    let text = if io::stdout().is_terminal() { plain(text) } else { text.into() };
    print(text.strip_suffix('\n').unwrap_or(&text))
}

/// One value on one line.
pub fn print_json(value: &impl Serialize) -> Result<()> {
    // JSON escapes only the C0 controls, and a terminal obeys others too.
    let escape = |c: char| match c {
        '\u{7f}'..='\u{9f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => format!("\\u{:04x}", u32::from(c)),
        _ => c.to_string(),
    };
    let json = serde_json::to_string(value)?;
    print(if json.is_ascii() && !json.contains('\u{7f}') { json } else { json.chars().map(escape).collect() })
}

/// A line on stderr that is already fit for a terminal.
pub fn show(text: impl Display) {
    drop(writeln!(io::stderr(), "{text}"));
}

/// A dim line on stderr.
pub fn note(text: impl Display) {
    show(style(plain(&text.to_string())).dim().for_stderr());
}

pub fn warn(text: impl Display) {
    show(format_args!("{} {}", style("warning:").yellow().for_stderr(), plain(&text.to_string())));
}

pub fn error(text: impl Display) {
    show(format_args!("{} {}", style("error:").red().bold().for_stderr(), plain(&text.to_string())));
}

#[derive(Args, Clone, Copy)]
pub struct Format {
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Format {
    pub fn log(self, lines: &[drover_client::protocol::LogLine]) -> Result<()> {
        if self.json {
            return print_json(&lines);
        }
        lines.iter().try_for_each(|line| print(format_args!("{} {}", line.at, plain(&line.text))))
    }

    /// Prints `items` as a JSON array, or as a table whose last column may be cut to fit.
    pub fn list<T: Serialize, const N: usize>(
        self,
        items: &[T],
        if_empty: &str,
        heads: [&str; N],
        row: impl Fn(&T) -> [String; N],
    ) -> Result<()> {
        if self.json {
            return print_json(&items);
        }
        if items.is_empty() {
            note(if_empty);
            return Ok(());
        }
        table(heads, items.iter().map(row))
    }
}

pub fn table<const N: usize>(heads: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Result<()> {
    const WIDEST_CELL: usize = 400;
    let rows = rows.map(|row| row.map(|cell| line(&cell, WIDEST_CELL)));
    let rows: Vec<_> = [heads.map(str::to_uppercase)].into_iter().chain(rows).collect();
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
pub fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, Option<String>)>) -> Result<()> {
    let mut known = fields.into_iter().filter_map(|(name, value)| Some((name, value?)));
    known.try_for_each(|(name, value)| print(format_args!("{:<9} {}", style(name).bold(), plain(&value))))
}

/// A number in a short form: `950`, `12.3k`, `4.5M`.
pub fn count(number: u64) -> String {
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

pub fn cost(spend: &Spend) -> String {
    match (spend.cost_usd, spend.unpriced_calls) {
        (usd, 0) => format!("${:.4}", usd.unwrap_or(0.0)),
        (Some(usd), _) => format!("${usd:.4} + unknown"),
        (None, _) => "unknown".to_owned(),
    }
}

pub fn budget(budget: Budget) -> String {
    let limits =
        [budget.usd.map(|usd| format!("${usd}")), budget.tokens.map(|tokens| format!("{} tokens", count(tokens)))];
    limits.into_iter().flatten().collect::<Vec<_>>().join(" or ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_terminal_would_obey_is_spelled_out() {
        assert_eq!(plain("a\x1b[2Jb\rc\u{9b}d\u{202e}e\r\n\tü"), "a\\u{1b}[2Jb\\rc\\u{9b}d\\u{202e}e\n\tü");
        assert_eq!(line("one\ntwo   three", 9), "one two …");
    }
}
