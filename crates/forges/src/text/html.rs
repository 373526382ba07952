//! The HTML within Markdown, which comes in pieces. A comment or an element that one piece opens goes on in the next.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::is_invisible;

/// The elements whose content a forge removes, or a browser does not show.
#[rustfmt::skip]
const HIDDEN_ELEMENTS: [&str; 19] = [
    "audio", "canvas", "datalist", "dialog", "frameset", "head", "iframe", "math", "noembed", "noframes", "noscript",
    "object", "rp", "script", "style", "svg", "template", "title", "video",
];
/// The elements that have no content and no end tag.
const VOID_ELEMENTS: [&str; 8] = ["area", "br", "col", "hr", "img", "input", "source", "wbr"];
/// The elements that begin a new line.
const BLOCK_ELEMENTS: [&str; 7] = ["br", "div", "hr", "li", "p", "summary", "tr"];

/// An attribute that hides its element, or can. Any style can make text too small or too pale to read.
static HIDING_ATTRIBUTE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"[\s"'/](hidden([\s=/]|$)|style\s*=)"#).expect("the pattern is valid"));
static NUMBERED_CHARACTER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("&#(?:[xX]([0-9a-fA-F]+)|([0-9]+));?").expect("the pattern is valid"));

/// Reads pieces of HTML in order, and gives the text that a page shows for them.
#[derive(Default)]
pub(super) struct HtmlReader {
    place: Place,
    hidden: Option<HiddenElement>,
}

#[derive(Default)]
enum Place {
    #[default]
    Text,
    Comment,
    /// Within a tag. It has what has come after the `<`, and the quote of an attribute's value that is still open.
    Tag {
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
    /// Whether a page would hide any text that came now.
    pub fn is_hiding(&self) -> bool {
        self.hidden.is_some() || !matches!(self.place, Place::Text)
    }

    pub fn read(&mut self, html: &str) -> String {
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
                    self.place = Place::Tag { content: String::new(), quote: None };
                }
                Place::Text if self.hidden.is_none() => shown.push(c),
                Place::Comment if rest.starts_with("-->") => {
                    self.place = Place::Text;
                    used = "-->".len();
                }
                Place::Text | Place::Comment => {}
                Place::Tag { content, quote: None } if c == '>' => {
                    let tag = content.to_ascii_lowercase();
                    self.place = Place::Text;
                    self.apply_tag(&tag, &mut shown);
                }
                Place::Tag { content, quote } => {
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

    /// Takes note of a whole tag, which is in lower case and has no angle brackets.
    fn apply_tag(&mut self, tag: &str, shown: &mut String) {
        let is_end = tag.starts_with('/');
        let name =
            tag.trim_start_matches('/').split(|c: char| c.is_whitespace() || c == '/').next().unwrap_or_default();
        let hides = HIDDEN_ELEMENTS.contains(&name) || HIDING_ATTRIBUTE.is_match(tag);
        match &mut self.hidden {
            Some(hidden) if hidden.name != name => {}
            Some(hidden) if !is_end => hidden.depth += 1,
            Some(hidden) if hidden.depth > 1 => hidden.depth -= 1,
            Some(_) => self.hidden = None,
            None if hides && !is_end && !VOID_ELEMENTS.contains(&name) => {
                self.hidden = Some(HiddenElement { name: name.to_owned(), depth: 1 });
            }
            None if BLOCK_ELEMENTS.contains(&name) => shown.push('\n'),
            None if matches!(name, "td" | "th") => shown.push(' '),
            None => {}
        }
    }
}

/// A character that is written by its number, as it was written, or nothing if it is an invisible one.
fn unless_invisible(written: &Captures) -> String {
    let hexadecimal = written.get(1).and_then(|digits| u32::from_str_radix(digits.as_str(), 16).ok());
    let number = hexadecimal.or_else(|| written.get(2)?.as_str().parse().ok());
    if number.and_then(char::from_u32).is_some_and(is_invisible) { String::new() } else { written[0].to_owned() }
}
