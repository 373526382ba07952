//! The Markdown of a file of instructions: its comments, its `@` imports and its sections.

use std::ops::Range;

use pulldown_cmark::{Event, Parser, Tag};

/// The text without the HTML comments that stand as blocks, which are notes for people. One within a line stays.
pub(super) fn without_comments(text: &str) -> String {
    let mut kept = String::new();
    let mut from = 0;
    for (event, block) in Parser::new(text).into_offset_iter() {
        if matches!(event, Event::Start(Tag::HtmlBlock)) && text[block.clone()].trim_start().starts_with("<!--") {
            for comment in comments(text, block) {
                kept += &text[from..comment.start];
                from = comment.end;
            }
        }
    }
    (kept + &text[from..]).trim_start_matches('\n').trim_end().to_owned()
}

/// The comments in a part of the text. One that is never closed is none.
fn comments(text: &str, mut within: Range<usize>) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    while let Some(start) = text[within.clone()].find("<!--").map(|at| within.start + at)
        && let Some(length) = text[start..within.end].find("-->")
    {
        within.start = start + length + "-->".len();
        found.push(start..within.start);
    }
    found
}

/// The paths in words that begin with `@`, outside code and comments. A space in one is written `\ `.
pub(super) fn imports(text: &str) -> Vec<String> {
    let mut prose = String::new();
    let mut from = 0;
    for (event, range) in Parser::new(text).into_offset_iter() {
        let hidden = match event {
            Event::Start(Tag::CodeBlock(_)) | Event::Code(_) => Vec::from([range]),
            Event::Start(Tag::HtmlBlock) | Event::InlineHtml(_) => comments(text, range),
            _ => continue,
        };
        for part in hidden {
            prose += text.get(from..part.start).unwrap_or_default();
            prose.push(' ');
            from = from.max(part.end);
        }
    }
    // A NUL stands in for an escaped space until the words are split.
    let prose = (prose + &text[from..]).replace("\\ ", "\0");
    let mut found = Vec::new();
    for word in prose.split_whitespace() {
        let Some(path) = word.trim_start_matches(['(', '[', '*', '"']).strip_prefix('@') else { continue };
        // What follows `#` names a section, and what follows `](` is the target of a link.
        let path = path.split('#').next().and_then(|path| path.split("](").next()).unwrap_or_default();
        let path = path.trim_end_matches(['.', ',', ';', ':', '!', '?', ')', ']', '*', '"']).replace('\0', " ");
        if !path.is_empty() && !found.contains(&path) {
            found.push(path);
        }
    }
    found
}

/// A heading, with the text up to the next one. The heading is empty for the text before the first.
pub(super) struct Section<'a> {
    pub heading: &'a str,
    pub body: &'a str,
}

pub(super) fn sections(text: &str) -> Vec<Section<'_>> {
    let mut sections = Vec::new();
    let mut heading = 0..0;
    for (event, next) in Parser::new(text).into_offset_iter() {
        if matches!(event, Event::Start(Tag::Heading { .. })) {
            sections.push(Section { heading: &text[heading.clone()], body: &text[heading.end..next.start] });
            heading = next;
        }
    }
    sections.push(Section { heading: &text[heading.clone()], body: &text[heading.end..] });
    sections
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_comments_that_stand_as_blocks_are_removed() {
        let text = "<!-- a -->\nb <!-- c -->\n\n<!--\nd\n\n--> e\n\n```\n<!-- f -->\n```\n<!-- never closed";
        assert_eq!(without_comments(text), "b <!-- c -->\n\n e\n\n```\n<!-- f -->\n```\n<!-- never closed");
    }

    #[test]
    fn imports_are_words_outside_code_and_comments() {
        let text = "@a.md#part, **@b_c.md** me@d.md `@e.md` x <!-- @f.md --> @g\\ h.md. [@i.md](i.md)\n\n    @j.md\n\n\
                    ~~~\n@k.md\n~~~\n- @~/l.md @a.md";
        assert_eq!(imports(text), ["a.md", "b_c.md", "g h.md", "i.md", "~/l.md"]);
    }
}
