//! The HTML within Markdown, which comes in pieces. A comment or an element that one piece opens goes on in the next.
//!
//! People also write `Vec<String>` or `<title>` with no backticks. A tag that is never closed is kept as such a word.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use drover_config::ForgeKind;
use regex::{Captures, Regex};

use super::{Author, is_invisible};

/// The elements whose content a forge removes, or keeps where a browser does not show it.
#[rustfmt::skip]
const HIDDEN_ELEMENTS: [&str; 12] = [
    "audio", "iframe", "math", "noembed", "noframes", "noscript", "rp", "script", "style", "svg", "template", "video",
];
/// The elements whose content only Gitea removes.
const HIDDEN_ON_GITEA: [&str; 5] = ["frame", "frameset", "nostyle", "object", "title"];
/// The elements that have no content and no end tag.
const VOID_ELEMENTS: [&str; 8] = ["area", "br", "col", "hr", "img", "input", "source", "wbr"];
/// The elements that begin a new line.
const BLOCK_ELEMENTS: [&str; 7] = ["br", "div", "hr", "li", "p", "summary", "tr"];

/// How much of an outsider's tags is kept as words. The page does not show them, so they must not add up to a message.
const MAX_OUTSIDER_WORD_BYTES: usize = 64;

/// An attribute that hides its element, or a style that can make text too small or too pale to read, even if escaped.
static HIDING_ATTRIBUTE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?s)[\s"'/](hidden([\s=/]|$)|style\s*=.*(display|visibility|opacity|color|font|[&\\]))"#)
        .expect("the pattern is valid")
});
/// What the brackets of a type may hold, such as `dyn Error` or `K, V`.
static TYPE_ARGUMENTS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u)^[\w:.-]{1,40}(,? \w{1,40})?$").expect("the pattern is valid"));
static NUMBERED_CHARACTER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("&#(?:[xX]([0-9a-fA-F]+)|([0-9]+));?").expect("the pattern is valid"));

/// Reads pieces of HTML in order, and gives the text that a page shows for them.
#[derive(Default)]
pub(super) struct HtmlReader {
    place: Place,
    hidden: Option<HiddenElement>,
    author: Author,
    /// The positions of the start tags that have had no end tag so far, by their names.
    open: HashMap<String, Vec<usize>>,
    /// The positions of the start tags that have none in the whole text.
    unclosed: HashSet<usize>,
    /// How much of the tags has been kept as words.
    word_bytes: usize,
}

#[derive(Default)]
enum Place {
    #[default]
    Text,
    Comment,
    /// Within a tag. It has what has come after the `<`, and the quote of an attribute's value that is still open.
    Tag {
        follows_word: bool,
        content: String,
        quote: Option<char>,
    },
}

/// The outermost hidden element that is open.
struct HiddenElement {
    name: String,
    /// How many elements of that name are open.
    depth: usize,
}

impl HtmlReader {
    /// A reader for a text that has these pieces, each with its position. It looks ahead for the tags that stay open.
    pub fn new(author: Author, pieces: impl Iterator<Item = (impl AsRef<str>, usize)>) -> Self {
        let mut ahead = Self::default();
        for (html, position) in pieces {
            ahead.read(html.as_ref(), position, "");
        }
        Self { author, unclosed: ahead.open.into_values().flatten().collect(), ..Self::default() }
    }

    /// Whether a page would hide any text that came now.
    pub fn is_hiding(&self) -> bool {
        self.hidden.is_some() || !matches!(self.place, Place::Text)
    }

    /// Reads the piece at `position`, which comes after the text `before`.
    pub fn read(&mut self, html: &str, position: usize, before: &str) -> String {
        let mut shown = String::new();
        let mut rest = html;
        while let Some(c) = rest.chars().next() {
            let mut used = c.len_utf8();
            match &mut self.place {
                Place::Text if rest.starts_with("<!--") => {
                    self.place = Place::Comment;
                    // The dashes may be those of its end too, as in `<!-->`.
                    used = "<!".len();
                }
                Place::Text
                    if c == '<' && rest[1..].starts_with(|c: char| c.is_ascii_alphabetic() || "/!?".contains(c)) =>
                {
                    let follows_word =
                        shown.chars().last().or(before.chars().last()).is_some_and(char::is_alphanumeric);
                    self.place = Place::Tag { follows_word, content: String::new(), quote: None };
                }
                Place::Text if self.hidden.is_none() => shown.push(c),
                Place::Comment if rest.starts_with("-->") => {
                    self.place = Place::Text;
                    used = "-->".len();
                }
                Place::Text | Place::Comment => {}
                Place::Tag { follows_word, content, quote: None } if c == '>' => {
                    let position = position + html.len() - rest.len();
                    let tag = Tag::new(std::mem::take(content), position, *follows_word);
                    self.place = Place::Text;
                    self.apply_tag(&tag, &mut shown);
                }
                Place::Tag { content, quote, .. } => {
                    match *quote {
                        Some(open) if open == c => *quote = None,
                        None if matches!(c, '"' | '\'') && content.trim_end().ends_with('=') => *quote = Some(c),
                        _ => {}
                    }
                    content.push(c);
                }
            }
            rest = &rest[used..];
        }
        NUMBERED_CHARACTER.replace_all(&shown, unless_invisible).into_owned()
    }

    fn apply_tag(&mut self, tag: &Tag, shown: &mut String) {
        let name = tag.name.as_str();
        let open = self.open.entry(tag.name.clone()).or_default();
        if tag.is_end() {
            open.pop();
        } else {
            open.push(tag.position);
        }
        let hides = self.hides(tag);
        let word = self.word_for(tag);
        match &mut self.hidden {
            Some(hidden) if hidden.name != name => {}
            Some(hidden) if !tag.is_end() => hidden.depth += 1,
            Some(hidden) if hidden.depth > 1 => hidden.depth -= 1,
            Some(_) => self.hidden = None,
            None if hides => self.hidden = Some(HiddenElement { name: name.to_owned(), depth: 1 }),
            None if !word.is_empty() => {
                self.word_bytes += word.len();
                *shown += &word;
            }
            None if BLOCK_ELEMENTS.contains(&name) => shown.push('\n'),
            None if matches!(name, "td" | "th") => shown.push(' '),
            None => {}
        }
    }

    /// Whether the tag begins an element whose content is left out.
    fn hides(&self, tag: &Tag) -> bool {
        let name = tag.name.as_str();
        let is_on_gitea = match self.author {
            Author::Writer if self.unclosed.contains(&tag.position) => return false,
            Author::Writer => true,
            Author::Outsider(forge) => forge == ForgeKind::Gitea,
        };
        let by_name = HIDDEN_ELEMENTS.contains(&name) || (is_on_gitea && HIDDEN_ON_GITEA.contains(&name));
        let by_attribute = HIDING_ATTRIBUTE.is_match(&tag.content.to_ascii_lowercase());
        !tag.is_end() && !VOID_ELEMENTS.contains(&name) && (by_name || by_attribute)
    }

    /// The tag as a word of the text, without the attributes that a page never shows. It is empty if the tag is markup.
    fn word_for(&self, tag: &Tag) -> String {
        let name = tag.name.as_str();
        let is_bare = TYPE_ARGUMENTS.is_match(&tag.content);
        let is_markup = matches!(name, "br" | "hr" | "wbr") || (VOID_ELEMENTS.contains(&name) && !is_bare);
        let word = if is_bare { &tag.content } else { tag.content.get(..name.len()).unwrap_or_default() };
        let is_allowed = self.author == Author::Writer
            || (tag.follows_word && self.word_bytes + word.len() <= MAX_OUTSIDER_WORD_BYTES);
        let is_word = self.unclosed.contains(&tag.position) && !is_markup && TYPE_ARGUMENTS.is_match(word);
        if is_word && is_allowed { format!("<{word}>") } else { String::new() }
    }
}

/// A whole tag.
struct Tag {
    /// What its angle brackets hold.
    content: String,
    /// In lower case.
    name: String,
    /// Where it ends in the text, which tells it from all others.
    position: usize,
    follows_word: bool,
}

impl Tag {
    fn new(content: String, position: usize, follows_word: bool) -> Self {
        let name = content.trim_start_matches('/').split(|c: char| c.is_whitespace() || c == '/').next();
        Self { name: name.unwrap_or_default().to_ascii_lowercase(), content, position, follows_word }
    }

    fn is_end(&self) -> bool {
        self.content.starts_with('/')
    }
}

/// A character that is written by its number, as it was written, or nothing if it is an invisible one.
fn unless_invisible(written: &Captures) -> String {
    let hexadecimal = written.get(1).and_then(|digits| u32::from_str_radix(digits.as_str(), 16).ok());
    let number = hexadecimal.or_else(|| written.get(2)?.as_str().parse().ok());
    if number.and_then(char::from_u32).is_some_and(is_invisible) { String::new() } else { written[0].to_owned() }
}
