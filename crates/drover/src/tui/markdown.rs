//! Renders a model's Markdown as the screen's lines.

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use ratatui::{
    style::{Style, Stylize},
    text::{Line, Span},
};

use super::{
    diff,
    text::{Lines, printable},
};

pub fn render(text: &str) -> Lines {
    let mut renderer = MarkdownRenderer::default();
    let options = Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS | Options::ENABLE_TABLES;
    Parser::new_ext(text, options).for_each(|event| renderer.handle(event));
    renderer.end_line();
    renderer.lines.pop_if(|last| last.width() == 0);
    renderer.lines
}

#[derive(Default)]
struct MarkdownRenderer {
    lines: Lines,
    /// The line that is being written.
    open: Vec<Span<'static>>,
    /// The style of each element that is open, the innermost last.
    styles: Vec<Style>,
    /// The next number of each list that is open, if it has numbers.
    lists: Vec<Option<u64>>,
    /// How many block quotes are open.
    quotes: usize,
    /// Whether the open code block is a diff.
    is_diff: bool,
    /// The address of the latest link or image.
    link: String,
    /// The rows of the table that is open.
    table: Vec<Lines>,
}

impl MarkdownRenderer {
    fn handle(&mut self, event: Event) {
        let style = self.styles.last().copied().unwrap_or_default();
        match event {
            Event::Start(tag) => {
                let added = self.start(tag);
                self.styles.push(style.patch(added));
            }
            Event::End(tag) => {
                self.styles.pop();
                self.end(tag);
            }
            Event::Text(text) if self.is_diff => self.lines.extend(diff::highlight(&printable(&text))),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => self.write(&text, style),
            Event::Code(text) => self.write(&text, style.cyan()),
            Event::TaskListMarker(is_done) => self.write(if is_done { "[x] " } else { "[ ] " }, style),
            Event::Rule => self.write("────────\n", style.dim()),
            _ => self.end_line(),
        }
    }

    /// Opens an element, and gives the style that it adds to its text.
    fn start(&mut self, tag: Tag) -> Style {
        let style = Style::new();
        match tag {
            Tag::Heading { .. } | Tag::Strong => return style.bold(),
            Tag::Emphasis => return style.italic(),
            Tag::Table(_) => self.end_line(),
            Tag::TableRow => self.table.push(Vec::new()),
            Tag::TableHead => {
                self.table.push(Vec::new());
                return style.bold();
            }
            Tag::Strikethrough => return style.crossed_out(),
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => self.link = dest_url.to_string(),
            Tag::CodeBlock(kind) => {
                self.end_line();
                self.is_diff = matches!(kind, CodeBlockKind::Fenced(language) if &*language == "diff");
                return style.cyan();
            }
            Tag::BlockQuote(_) => self.quotes += 1,
            Tag::List(first) => {
                self.end_line();
                self.lists.push(first);
            }
            Tag::Item => {
                let next = self.lists.last_mut().and_then(Option::as_mut);
                let mark = next.map_or("•".to_owned(), |next| format!("{}.", std::mem::replace(next, *next + 1)));
                self.write(&format!("{}{mark} ", "  ".repeat(self.lists.len().saturating_sub(1))), style);
            }
            _ => {}
        }
        style
    }

    fn end(&mut self, tag: TagEnd) {
        match tag {
            TagEnd::Link if self.open.last().is_some_and(|text| text.content == self.link) => return,
            TagEnd::Link | TagEnd::Image => return self.write(&format!(" <{}>", self.link), Style::new().dim()),
            TagEnd::Emphasis | TagEnd::Strong | TagEnd::Strikethrough => return,
            TagEnd::TableHead | TagEnd::TableRow => return,
            TagEnd::TableCell => {
                let cell = std::mem::take(&mut self.open);
                if let Some(row) = self.table.last_mut() {
                    row.push(cell.into());
                }
                return;
            }
            TagEnd::Table => self.lines.extend(align(&std::mem::take(&mut self.table))),
            TagEnd::BlockQuote(_) => self.quotes -= 1,
            TagEnd::List(_) => drop(self.lists.pop()),
            _ => self.is_diff = false,
        }
        self.end_line();
        if self.lists.is_empty() && self.lines.last().is_some_and(|last| last.width() > 0) {
            self.lines.push(Line::default());
        }
    }

    fn write(&mut self, text: &str, style: Style) {
        for piece in printable(text).split_inclusive('\n') {
            if self.open.is_empty() && self.table.is_empty() {
                self.open.push("│ ".repeat(self.quotes).dim());
            }
            self.open.push(Span::styled(piece.trim_end_matches('\n').to_owned(), style));
            if piece.ends_with('\n') {
                self.end_line();
            }
        }
    }

    fn end_line(&mut self) {
        if !self.open.is_empty() {
            self.lines.push(std::mem::take(&mut self.open).into());
        }
    }
}

/// Lays out a table, with each column as wide as its widest cell.
fn align(rows: &[Lines]) -> Lines {
    let width = |column| rows.iter().filter_map(|row| row.get(column)).map(Line::width).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let join = |row: &Lines| {
        let padded = row.iter().zip(&widths).flat_map(|(cell, width)| {
            cell.spans.iter().cloned().chain([Span::raw(" ".repeat(width + 2 - cell.width()))])
        });
        let mut spans: Vec<_> = padded.collect();
        spans.pop();
        Line::from(spans)
    };
    rows.iter().map(join).collect()
}
