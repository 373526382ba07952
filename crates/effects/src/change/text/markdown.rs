//! Putting other people's text into Markdown so that it stays text. It cannot end its own block, hide what follows, or
//! load an image. Each function takes a text that has been redacted.

use drover_forges::text::{inert, visible, without_comments, without_invisible};

use super::{Redactor, start_of};

/// One line in a code span.
pub(super) fn code_span(text: &str) -> String {
    let line = without_comment_start(&text.split_whitespace().collect::<Vec<_>>().join(" "));
    let ticks = "`".repeat(longest_backtick_run(&line) + 1);
    let padding = if line.is_empty() || line.contains('`') { " " } else { "" };
    format!("{ticks}{padding}{line}{padding}{ticks}")
}

/// A fenced block. It is indented by one space, which is not shown, so that no line can be a GitLab quick action.
pub(super) fn code_block(text: &str) -> String {
    let fence = "`".repeat(longest_backtick_run(text).max(2) + 1);
    let lines: String = without_comment_start(text.trim_end()).lines().map(|line| format!(" {line}\n")).collect();
    format!(" {fence}text\n{lines} {fence}")
}

/// The start of what a person or an agent has written, as Markdown that pings nobody and commands nothing. Unlike the
/// others, this function redacts its text itself.
pub(super) fn prose(text: &str, max_bytes: usize, redactor: &Redactor) -> String {
    // Taking hidden text out may break up a secret, or join its halves.
    let mut text = redactor.redact(&without_invisible(&without_comments(&redactor.redact(text))));
    // The page could still show a secret that the source spells in another way, as with `&amp;`.
    let shown = visible(&text);
    if redactor.mask(&shown) != shown {
        text = redactor.redact(&shown);
    }
    // A tab is narrower inside a quote, which could turn a block of code into HTML.
    inert(&start_of(&text.trim_start_matches('\n').trim_end().replace('\t', "    "), max_bytes))
}

/// A block quote. A fence that is left open inside it ends with it.
pub(super) fn quote(markdown: &str) -> String {
    markdown.lines().map(|line| format!("> {line}").trim_end().to_owned()).collect::<Vec<_>>().join("\n")
}

fn longest_backtick_run(text: &str) -> usize {
    text.split(|letter| letter != '`').map(str::len).max().unwrap_or(0)
}

/// Breaks up the start of each HTML comment, since Drover finds its own marks by those.
fn without_comment_start(text: &str) -> String {
    text.replace("<!--", "<! --")
}

#[cfg(test)]
mod tests {
    use super::{super::redact::tests::redactor, *};

    #[test]
    fn prose_loses_only_its_comments_and_secrets() {
        let posted = |text| prose(text, 1000, &redactor()).replace('\u{200b}', "");
        for text in [
            "Don't use List<Object> here. Return Vec<String>.",
            "<title>Home</title> is in <head>.\n\n<div style=\"color: red\">Stop</div> ![a plan](plan.png)",
            "Keep `<!-- this -->`.\n\n<!-- is never closed",
        ] {
            assert_eq!(posted(text), text);
        }
        assert_eq!(posted("a<!-- b --> hunter2-\u{200b}hunter2"), "a [secret]");
        assert_eq!(posted("hunter2&#45;hunter2"), "[secret]");
    }
}
