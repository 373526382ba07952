//! What a forge's page shows of a text, so that the agent reads no more than the person who has approved it.
//!
//! Only what the parser reports as content is copied. The source between two pieces of content is a *gap*. It holds
//! marks such as `**` and `- `, which are kept, but also whatever the page drops, such as a link's definition.

use std::collections::HashSet;
use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, LinkType, Tag, TagEnd};

use super::{Author, html::HtmlReader, opening_fence, parse, with_plain_line_ends, without_invisible};

const MAX_ADDRESS_BYTES: usize = 500;
const MAX_LANGUAGE_BYTES: usize = 24;
const MAX_LABEL_CHARS: usize = 16;

/// The Markdown without what its page hides: comments, tags and hidden elements of HTML, the titles of links and images,
/// the alternative text of images, unused definitions and footnotes, and invisible characters. Code stays as it is.
pub fn visible(markdown: &str) -> String {
    visible_from(Author::Writer, markdown)
}

/// The same for a text whose author may be an outsider.
pub fn visible_from(author: Author, markdown: &str) -> String {
    // Invisible characters go last. Without them, the text could parse in another way than it does on the forge.
    let source = with_plain_line_ends(markdown);
    let pieces = parse(&source).into_offset_iter().filter_map(|(event, range)| match event {
        Event::Html(html) | Event::InlineHtml(html) => Some((html, range.start)),
        _ => None,
    });
    let mut copier = Copier {
        source: &source,
        position: 0,
        shown: String::new(),
        html: HtmlReader::new(author, pieces),
        links: Vec::new(),
        used_footnotes: HashSet::new(),
    };
    let mut events = parse(&source).into_offset_iter();
    while let Some((event, range)) = events.next() {
        if copier.copy(event, range) == Content::Skip {
            let mut depth = 1;
            while depth > 0
                && let Some((inner, _)) = events.next()
            {
                depth += i32::from(matches!(inner, Event::Start(_))) - i32::from(matches!(inner, Event::End(_)));
            }
        }
    }
    copier.copy_gap(source.len());
    without_invisible(&copier.shown).trim_start_matches('\n').trim_end().to_owned()
}

struct Copier<'a> {
    source: &'a str,
    /// How far the source has been dealt with.
    position: usize,
    shown: String,
    html: HtmlReader,
    links: Vec<OpenLink>,
    /// The labels of the footnotes that shown text has referred to, in lower case.
    used_footnotes: HashSet<String>,
}

struct OpenLink {
    address: String,
    /// Where its text begins in what is shown.
    start: usize,
}

/// What to do with the content of the element that an event has opened.
#[derive(PartialEq)]
enum Content {
    Read,
    Skip,
}

impl Copier<'_> {
    fn copy(&mut self, event: Event, range: Range<usize>) -> Content {
        match event {
            Event::Text(text) => self.replace(range, &text),
            Event::Code(_) => self.replace(range.clone(), &self.source[range]),
            Event::Html(html) | Event::InlineHtml(html) => {
                self.copy_gap(range.start);
                let shown = self.html.read(&html, range.start, &self.shown);
                self.shown += &shown;
                self.skip_to(range.end);
            }
            Event::FootnoteReference(label) => {
                if !self.html.is_hiding() {
                    self.used_footnotes.insert(label.to_lowercase());
                }
                self.replace(range, &footnote_mark(&label));
            }
            Event::Start(tag) => return self.open(tag, range),
            Event::End(TagEnd::Link) => self.close_link(range.end),
            _ => {}
        }
        Content::Read
    }

    fn open(&mut self, tag: Tag, range: Range<usize>) -> Content {
        match tag {
            Tag::Link { link_type: LinkType::Autolink | LinkType::Email, .. } => {
                self.replace(range.clone(), &self.source[range]);
                return Content::Skip;
            }
            Tag::Link { dest_url, .. } => {
                self.replace(range.start..range.start + "[".len(), "");
                self.links.push(OpenLink { address: dest_url.into_string(), start: self.shown.len() });
            }
            Tag::Image { dest_url, .. } => {
                let is_on_web = dest_url.starts_with("http") && is_plain_address(&dest_url);
                self.replace(range, &if is_on_web { format!("![]({dest_url})") } else { String::new() });
                return Content::Skip;
            }
            Tag::CodeBlock(CodeBlockKind::Fenced(info)) => {
                // The page shows nothing of the opening line. Its first word matters all the same, as in `suggestion`.
                let line = self.source[range.clone()].lines().next().unwrap_or_default();
                let fence = opening_fence(line).to_owned();
                let language = info.split_whitespace().next().filter(|word| word.len() <= MAX_LANGUAGE_BYTES);
                self.replace(range.start..range.start + line.len(), &(fence + language.unwrap_or_default()));
            }
            // A page shows each footnote once, and only if something refers to it.
            Tag::FootnoteDefinition(label) if !self.used_footnotes.remove(&label.to_lowercase()) => {
                self.replace(range, "");
                return Content::Skip;
            }
            Tag::FootnoteDefinition(label) => {
                let mark_length = self.source[range.clone()].find("]:").unwrap_or_default();
                self.replace(range.start..range.start + mark_length + "]".len(), &footnote_mark(&label));
            }
            _ => {}
        }
        Content::Read
    }

    /// Writes the link around its text. One with no text is not on the page at all.
    fn close_link(&mut self, end: usize) {
        // The marks that end within its text, as in `[**a**](b)`.
        let rest = self.source.get(self.position..end).unwrap_or_default();
        self.copy_gap(self.position + rest.find(']').unwrap_or_default());
        self.skip_to(end);
        let Some(link) = self.links.pop() else { return };
        let has_text = !without_invisible(&self.shown[link.start..]).trim().is_empty();
        if has_text && is_plain_address(&link.address) {
            self.shown.insert(link.start, '[');
            self.shown += &format!("]({})", link.address);
        }
    }

    /// Shows `text` in place of a range of the source.
    fn replace(&mut self, range: Range<usize>, text: &str) {
        self.copy_gap(range.start);
        if !self.html.is_hiding() {
            self.shown += text;
        }
        self.skip_to(range.end);
    }

    /// Copies the lines of a gap that have only marks. Any word in a gap is one that the page drops.
    fn copy_gap(&mut self, end: usize) {
        let gap = self.source.get(self.position..end).unwrap_or_default();
        self.skip_to(end);
        if self.html.is_hiding() {
            return;
        }
        for line in gap.split_inclusive('\n') {
            if line.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_alphabetic()) {
                self.shown += line;
            } else if line.ends_with('\n') {
                self.shown.push('\n');
            }
        }
    }

    fn skip_to(&mut self, end: usize) {
        self.position = self.position.max(end);
    }
}

/// Whether it is an address, and not a sentence in place of one.
fn is_plain_address(address: &str) -> bool {
    (1..=MAX_ADDRESS_BYTES).contains(&address.len()) && !address.contains(char::is_whitespace)
}

/// A page shows a number in place of the label, so the label is cut short.
fn footnote_mark(label: &str) -> String {
    format!("[^{}]", label.chars().take(MAX_LABEL_CHARS).collect::<String>())
}

#[cfg(test)]
mod tests {
    use drover_config::ForgeKind;

    use super::*;

    #[test]
    fn what_the_page_shows_stays_as_it_was_written() {
        let texts = [
            "# Größe\n\nUse **bold**, _slanted_ and a\\*b, if 1 < 2 & 3 > 2.\nNext line.",
            "1. one\n   - [ ] two\n\n> quoted\n> twice\n\n---",
            "Keep `<!-- this -->` and\n\n```html\n<!-- this -->\n<b hidden>too</b>\n```\n\n    <!-- indented -->",
            "> ```suggestion\n> let a = 1;\n> ```",
            "See [the **guide**](https://a.example/b), <https://c.example> and https://d.example/e_f.",
            "| a | b |\n|---|---|\n| 1 | 2 |",
            "A note[^1].\n\n[^1]: Its text.",
            "An open <!-- is text within a line.",
        ];
        for text in texts {
            assert_eq!(visible(text), text);
        }
    }

    #[test]
    fn what_the_page_hides_is_removed() {
        let cases = [
            ("a <!-- HIDDEN --> b", "a  b"),
            ("a\r\n\r\n<!--\r\nHIDDEN\r\n\r\nHIDDEN\r\n-->\r\nb", "a\n\n\nb"),
            ("a\n\n<!-- HIDDEN", "a"),
            ("a\n\n<div></div><!--\n\nHIDDEN", "a"),
            ("a <span hidden>HIDDEN <span>x</span> **HIDDEN**</span>b", "a b"),
            ("<DIV Style='display: none'>\n\nHIDDEN\n\n</div>\n\nb", "b"),
            ("<script>\nHIDDEN\n</script>\nb", "b"),
            ("a <img alt=\"HIDDEN > x\" hidden> <b title='HIDDEN'>b</b>", "a  b"),
            ("a <object>HIDDEN</object><TITLE>HIDDEN</TITLE>b", "a b"),
            ("<div title=\"\n\nHIDDEN", ""),
            ("a <?HIDDEN?> <![CDATA[HIDDEN]]>b", "a  b"),
            ("<details><summary>Log</summary>b</details>", "Log\nb"),
            (
                "[a](https://a.example \"HIDDEN\") ![HIDDEN](https://b.example)",
                "[a](https://a.example) ![](https://b.example)",
            ),
            ("[a](<HIDDEN words>)[](HIDDEN)[\u{200b}](HIDDEN)", "a"),
            ("[a][HIDDEN]\n\n[hidden]: /b 'HIDDEN'\n[hidden]: HIDDEN\n[//]: # (HIDDEN)", "[a](/b)"),
            ("a\n\n[^note]: HIDDEN words", "a"),
            ("```rust HIDDEN\na\n```", "```rust\na\n```"),
            ("| a |\n|---|\n| b | HIDDEN |", "| a |\n|---|\n| b"),
            ("a\u{200b}\u{202e}\u{e0048}\u{fe0f}\x1b&#xE0048;b", "ab"),
            ("<p>a&#xE0048;&#8203;b</p>", "ab"),
            ("\u{200b}```\n<!-- HIDDEN -->", "```"),
        ];
        for (text, expected) in cases {
            assert_eq!(visible(text), expected, "{text}");
            assert_eq!(visible_from(Author::Outsider(ForgeKind::Gitea), text), expected, "{text}");
        }
    }

    #[test]
    fn a_writers_tag_that_is_never_closed_is_a_word() {
        for text in [
            "Don't use List<Object> here. Also fix the SQL injection.",
            "Set <title> in <head>, and end it with `</title>`.\n\nThen the <template> and the <input>.",
            "<Dialog> takes a Map<K, V>.\n\n- Vec<Vec<String>>, Box<dyn Error> or Pair<A>",
            "<script>\nis missing",
        ] {
            assert_eq!(visible(text), text);
        }
        for (text, expected) in [
            ("List<Object> a <object>HIDDEN</object>b", "List<Object> a b"),
            ("No <div style='color: red' title='HIDDEN'> here<br>Next", "No <div> here\nNext"),
            ("A <Dialog>Save</Dialog> <b style='text-align: left'>it</b>", "A Save it"),
        ] {
            assert_eq!(visible(text), expected);
        }
    }

    #[test]
    fn an_outsiders_tag_hides_the_rest_where_the_forge_does() {
        let on = |forge, text: &str| visible_from(Author::Outsider(forge), text);
        let text = "Vec<String> or List<Object> here. More.";
        assert_eq!([on(ForgeKind::GitHub, text), on(ForgeKind::GitLab, text)], [text, text]);
        assert_eq!(on(ForgeKind::Gitea, text), "Vec<String> or List");
        assert_eq!(on(ForgeKind::GitLab, "a <script> HIDDEN <script></script> HIDDEN"), "a");
        assert_eq!(on(ForgeKind::GitHub, "a <HIDDEN><HIDDEN words>b"), "a b");
        assert!(on(ForgeKind::GitHub, &"a<word>".repeat(100)).matches("word").count() <= 11);
    }
}
