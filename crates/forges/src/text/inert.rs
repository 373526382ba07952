//! Text from a model or a command, made safe to post. A forge acts on some words, with the rights of whoever posts them.
//!
//! Each such word is broken by a space of no width. It reads as before, and means nothing to the forge.

use std::ops::Range;
use std::sync::LazyLock;

use pulldown_cmark::{Event, Tag};
use regex::{Captures, Regex};

use super::{opening_fence, parse, with_plain_line_ends, without_invisible};

const BREAK: char = '\u{200b}';

static WHOLE_COMMENT: LazyLock<Regex> = LazyLock::new(|| pattern("(?s)<!--.*?-->"));

// In each pattern, the break goes after the first group.
static COMMENT: LazyLock<Regex> = LazyLock::new(|| pattern("(<)!--"));
static TAG: LazyLock<Regex> = LazyLock::new(|| pattern("(<)[A-Za-z/!?]"));
/// A mention, also with its `@` as an entity.
static MENTION: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i-u)((?:_|\B)@|&commat;|&#0*64;|&#x0*40;)[\w&\\]"));
/// An image, which the reader's browser would fetch.
static IMAGE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(!)\["));
/// One of GitLab's quick actions, such as `/merge`.
static QUICK_ACTION: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m-u)^([ \t]*)/\w+(?:[ \t]|$)"));
/// A word that closes or reopens an issue, if a reference to one follows.
static KEYWORD: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?i-u)(cl|fi|re|im)(?:os(?:e[sd]?|ing)|x(?:e[sd]|ing)?|solv(?:e[sd]?|ing)|open(?:s|ed)?|plement(?:s|ed|ing)?)",
        r"[\s:*_]+(?:issues?\s+)?[\[(<\\]*(?:[\w./-]*[#!]\d|[a-z]+-\d|https?://)"
    ))
});

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// The Markdown with no mention, quick action, closing keyword, image or HTML. A code block that it leaves open is
/// closed, so that it cannot swallow what is posted after it.
pub fn inert(text: &str) -> String {
    let mut text = without_invisible(&with_plain_line_ends(text));
    let has_html = |text: &str| parse(text).any(|event| matches!(event, Event::Html(_) | Event::InlineHtml(_)));
    if has_html(&text) {
        text = break_matches(&text, &TAG, &code_ranges(&text));
    }
    if has_html(&text) {
        // Where code begins and ends has changed now that the tags are text, so none is spared.
        text = break_matches(&text, &TAG, &[]);
    }
    // GitLab looks for the last two in the source, by rules of its own for what is code.
    for pattern in [&COMMENT, &QUICK_ACTION, &KEYWORD] {
        text = break_matches(&text, pattern, &[]);
    }
    for pattern in [&IMAGE, &MENTION] {
        text = break_matches(&text, pattern, &code_ranges(&text));
    }
    close_code_block(text)
}

/// The Markdown without its comments, which [`inert`] would bring to light. Code stays as it is.
pub fn without_comments(markdown: &str) -> String {
    let mut kept = String::new();
    let mut position = 0;
    for (event, range) in parse(markdown).into_offset_iter() {
        if matches!(event, Event::Start(Tag::HtmlBlock) | Event::InlineHtml(_)) && range.start >= position {
            kept += &markdown[position..range.start];
            position = range.end;
            kept += &WHOLE_COMMENT.replace_all(&markdown[range], "");
        }
    }
    kept + &markdown[position..]
}

/// Breaks each match that is in none of the `spared` ranges, which are in order.
fn break_matches(text: &str, pattern: &Regex, spared: &[Range<usize>]) -> String {
    let broken = pattern.replace_all(text, |found: &Captures| {
        let start = found.get_match().start();
        let next = spared.get(spared.partition_point(|range| range.end <= start));
        if next.is_some_and(|range| range.contains(&start)) {
            return found[0].to_owned();
        }
        format!("{}{BREAK}{}", &found[1], &found[0][found[1].len()..])
    });
    broken.into_owned()
}

fn code_ranges(markdown: &str) -> Vec<Range<usize>> {
    let events = parse(markdown).into_offset_iter();
    let code = events.filter(|(event, _)| matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_))));
    code.map(|(_, range)| range).collect()
}

fn close_code_block(text: String) -> String {
    // A paragraph that is put after the text shows whether a block is still open.
    let extended = format!("{text}\n\nafter");
    let Some(open) = code_ranges(&extended).pop().filter(|range| range.end == extended.len()) else { return text };
    let fence = opening_fence(&extended[open]);
    format!("{}\n{fence}", text.trim_end_matches('\n'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_forge_would_act_on_is_broken() {
        let cases = [
            ("@all, (@org/team) _@me_ &#64;you @a @b", "@|all, (@|org/team) _@|me_ &#64;|you @|a @|b"),
            ("a\r/merge\r\n  /label ~x\n```\n/close\n```", "a\n|/merge\n  |/label ~x\n```\n|/close\n```"),
            ("Fixes #1, closes: a/b#2, **Resolved** GH-3", "Fi|xes #1, cl|oses: a/b#2, **Re|solved** GH-3"),
            ("implements issue https://a.example/-/issues/4", "im|plements issue https://a.example/-/issues/4"),
            ("a\n\n<!-- drover:reply-1 -->", "a\n\n<|!-- drover:reply-1 -->"),
            ("<details>\n`@a` Vec<T>", "<|details>\n`@a` Vec<|T>"),
            ("Vec<T> is `Vec<T>`", "Vec<|T> is `Vec<T>`"),
            ("![a](https://a.example/?b)", "!|[a](https://a.example/?b)"),
            ("/mer\u{200b}ge \u{202e}", "|/merge "),
            ("a\n````sh\nb\n```\n", "a\n````sh\nb\n```\n````"),
        ];
        for (text, expected) in cases {
            assert_eq!(inert(text).replace(BREAK, "|"), expected);
        }
    }

    #[test]
    fn other_text_stays_as_it_is() {
        let text = "Fixed the parser, see #1! Mail me@a.example if a < b!c.\n/usr/bin/env runs `@test Vec<T>`.\n\n\
                    ```rust\n@decorator\nlet a: Vec<T> = vec![];\n```";
        assert_eq!(inert(text), text);
    }
}
