//! The Markdown that comes from a forge, and the Markdown that Drover posts there.

mod html;
mod inert;
mod visible;

use drover_config::ForgeKind;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

pub use inert::{inert, without_comments};
pub use visible::{visible, visible_from};

const SIGNATURE_START: &str = "<!-- drover:";
const SIGNATURE_END: &str = " -->";

/// Who has written a text, which decides what a tag does that is never closed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Author {
    /// Someone who may write to the repository. Such a tag is a word, and hides nothing.
    #[default]
    Writer,
    /// Anyone else. Such a tag hides the rest if it may do so on this forge, where nobody would have read the rest.
    Outsider(ForgeKind),
}

/// Adds a hidden last line, by which Drover knows its own text again. `key` is one line, with no `-->`.
pub fn sign(text: &str, key: &str) -> String {
    format!("{}\n\n{SIGNATURE_START}{key}{SIGNATURE_END}", text.trim_end())
}

/// The key that a text was signed with. Only a whole last line counts, so a quote of a signed text has none.
pub fn signature(text: &str) -> Option<&str> {
    text.trim_end().lines().next_back()?.strip_prefix(SIGNATURE_START)?.strip_suffix(SIGNATURE_END)
}

/// Whether a text addresses `@login`. A name in code, in a quote or in hidden text does not.
pub fn mentions(text: &str, login: &str) -> bool {
    if login.is_empty() {
        return false;
    }
    // An invisible character after the `@` keeps the forge from seeing a mention, so it must not just vanish.
    let marked = with_plain_line_ends(text).replace(is_invisible, "\u{fffd}");
    let prose = own_words(&visible(&marked)).to_lowercase();
    let mention = format!("@{}", login.to_lowercase());
    let is_in_name = |c: char| c.is_alphanumeric() || matches!(c, '-' | '_' | '/');
    prose.match_indices(&mention).any(|(start, _)| {
        let after = &prose[start + mention.len()..];
        // A dot ends a sentence, or goes on to a longer name.
        !prose[..start].ends_with(is_in_name) && !after.strip_prefix('.').unwrap_or(after).starts_with(is_in_name)
    })
}

/// The text outside code and quotes.
fn own_words(markdown: &str) -> String {
    let mut words = String::new();
    let mut depth = 0_usize;
    for event in parse(markdown) {
        match event {
            Event::Start(Tag::BlockQuote(_) | Tag::CodeBlock(_)) => depth += 1,
            Event::End(TagEnd::BlockQuote(_) | TagEnd::CodeBlock) => depth = depth.saturating_sub(1),
            Event::Text(text) | Event::Html(text) if depth == 0 => words += &text,
            _ => words.push(' '),
        }
    }
    words
}

/// Parses Markdown with the extensions that can hide text, which all three forges have.
fn parse(markdown: &str) -> Parser<'_> {
    Parser::new_ext(markdown, Options::ENABLE_TABLES | Options::ENABLE_FOOTNOTES)
}

/// The backticks or the tildes with which a block of code begins. It is empty if the block has no fence.
fn opening_fence(block: &str) -> &str {
    let block = block.trim_start();
    let mark = if block.starts_with('~') { '~' } else { '`' };
    &block[..block.len() - block.trim_start_matches(mark).len()]
}

/// The text without control characters, and without those that take no space or change the direction of writing.
pub fn without_invisible(text: &str) -> String {
    text.chars().filter(|c| !is_invisible(*c)).collect()
}

fn is_invisible(c: char) -> bool {
    // Unicode's "default ignorable" characters, and the marks of annotations.
    let takes_no_space = matches!(
        u32::from(c),
        0xAD | 0x34F | 0x61C | 0x115F | 0x1160 | 0x17B4 | 0x17B5 | 0x3164 | 0xFEFF | 0xFFA0
            | 0x180B..=0x180F
            | 0x200B..=0x200F
            | 0x202A..=0x202E
            | 0x2060..=0x206F
            | 0xFE00..=0xFE0F
            | 0xFFF0..=0xFFFB
            | 0x1BCA0..=0x1BCA3
            | 0x1D173..=0x1D17A
            | 0xE0000..=0xE0FFF
    );
    takes_no_space || (c.is_control() && !matches!(c, '\n' | '\t'))
}

/// The text with `\n` for each kind of line end that Markdown knows.
fn with_plain_line_ends(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

#[cfg(test)]
mod tests {
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn only_a_last_line_is_a_signature() {
        let signed = sign("Done.\n", "reply-1");
        assert_eq!(signature(&signed), Some("reply-1"));
        assert_eq!(signature(&format!("{}\r\n", signed.replace('\n', "\r\n"))), Some("reply-1"));
        assert_eq!(visible(&signed), "Done.");
        for unsigned in [format!("{signed}\nNo."), format!("Why?\n> {}", signed.replace('\n', "\n> ")), String::new()] {
            assert_eq!(signature(&unsigned), None, "{unsigned}");
        }
    }

    #[test]
    fn a_mention_is_the_whole_name_in_the_authors_own_words() {
        for text in [
            "@my_bot",
            "Please, @My_Bot.",
            "(@my_bot) fix",
            "> old\n\n**@my_bot**: go",
            "- a\n- @my_bot",
            "<Dialog> fails, @my_bot",
        ] {
            assert!(mentions(text, "my_bot"), "{text}");
        }
        let others = ["@bots", "@bot-2", "@bot.x", "@bot/team", "me@bot", "https://x.example/@bot", "bot"];
        for text in others.into_iter().chain(["`@bot`", "```\n@bot\n```", "> @bot", "<!-- @bot -->"]) {
            assert!(!mentions(text, "bot"), "{text}");
        }
    }

    #[rustfmt::skip]
    const PIECES: [&str; 36] = [
        "\n", "\n\n", "\r", " ", "    ", "\t", "> ", "- ", "1. ", "#", "|", "|-|", "`", "```", "~~~", "*", "\\", "[", "]",
        "](", ")", "]: ", "![", "[^", "\"", "<", ">", "<b>", "<div>", "<!--", "-->", "&amp;", "ä", "\u{200b}", "a", "@bot",
    ];

    #[test]
    fn a_fence_is_of_tildes_or_of_backticks_and_never_of_both() {
        assert_eq!(inert("~~~`\ncode"), "~~~`\ncode\n~~~");
    }

    proptest::proptest! {
        #![proptest_config(Config { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn no_markdown_gets_past(pieces in proptest::collection::vec(proptest::sample::select(&PIECES[..]), 0..24)) {
            let text = pieces.concat();
            assert!(!visible(&text).contains('\u{200b}'));
            let posted = sign(&inert(&text), "key");
            assert!(!mentions(&posted, "bot"), "{posted:?}");
            assert!(!visible(&posted).contains("drover:key"), "{posted:?}");
        }
    }
}
