//! Hiding known secrets in text, whole or as it streams.

use aho_corasick::{AhoCorasick, AhoCorasickKind};

pub const MASK: &str = "[secret]";

/// Hides the known secrets in text. `Secrets::apply` makes one.
pub struct Masker {
    secrets: Vec<String>,
    /// `None` with no secrets.
    finder: Option<AhoCorasick>,
}

impl Masker {
    /// A masker for these secrets, none of which may be empty.
    pub(crate) fn new(secrets: Vec<String>) -> Self {
        // The other kinds are slower to build, and one is built for every call. Building fails only past 2 GiB.
        let build = || AhoCorasick::builder().kind(Some(AhoCorasickKind::NoncontiguousNFA)).build(&secrets).ok();
        Self { finder: if secrets.is_empty() { None } else { build() }, secrets }
    }

    pub(crate) fn finds_secret(&self, text: &str) -> bool {
        self.finder.as_ref().is_some_and(|finder| finder.is_match(text))
    }

    /// Replaces each secret in the text by `[secret]`.
    pub fn mask(&self, text: &str) -> String {
        self.stream().finish(text)
    }

    /// A masker that also hides these secrets.
    pub fn with(&self, more: &[String]) -> Self {
        let more = more.iter().filter(|secret| !secret.is_empty());
        Self::new(self.secrets.iter().chain(more).cloned().collect())
    }

    pub fn secrets(&self) -> &[String] {
        &self.secrets
    }

    /// The secrets that one of these values holds, as it is or as JSON quotes it.
    pub fn secrets_in<'a>(&self, values: impl Iterator<Item = &'a String>) -> Vec<String> {
        let texts: Vec<_> =
            values.flat_map(|value| [value.clone(), serde_json::Value::from(value.as_str()).to_string()]).collect();
        self.secrets.iter().filter(|secret| texts.iter().any(|text| text.contains(secret.as_str()))).cloned().collect()
    }

    /// Starts masking a text that comes in pieces.
    pub fn stream(&self) -> MaskingStream<'_> {
        MaskingStream { masker: self, pending: String::new(), hidden: 0 }
    }

    fn longest(&self) -> usize {
        self.secrets.iter().map(String::len).max().unwrap_or(0)
    }
}

/// Masks a text that comes in pieces. The result is the same however the text is cut up, and only what may be the
/// start of a secret is held back.
pub struct MaskingStream<'a> {
    masker: &'a Masker,
    pending: String,
    /// How many bytes, from the start of `pending`, must not be shown.
    hidden: usize,
}

impl MaskingStream<'_> {
    /// Adds a piece, and gives the masked text that is safe to show by now.
    pub fn push(&mut self, text: &str) -> String {
        self.pending.push_str(text);
        let bytes = self.pending.as_bytes();
        let secrets = &self.masker.secrets;
        let undecided = (bytes.len().saturating_sub(self.masker.longest())..bytes.len())
            .find(|&start| secrets.iter().any(|secret| secret.as_bytes().starts_with(&bytes[start..])));
        self.release(undecided.unwrap_or(bytes.len()))
    }

    /// Some input is missing here, so the text on either side may be a piece of a secret.
    pub fn skip(&mut self) {
        self.pending.clear();
        self.hidden = self.masker.longest();
    }

    /// Adds the last piece, and gives all the rest, masked.
    pub fn finish(&mut self, text: &str) -> String {
        self.pending.push_str(text);
        self.release(self.pending.len())
    }

    /// Takes the first `end` bytes out of `pending`, and gives them masked.
    fn release(&mut self, end: usize) -> String {
        let found = self.masker.finder.iter().flat_map(|finder| finder.find_overlapping_iter(&self.pending));
        let mut found: Vec<_> = found.map(|it| (it.start(), it.end())).filter(|(start, _)| *start < end).collect();
        found.sort_unstable();
        let mut shown = String::new();
        let visible = |from, to| self.pending.get(self.pending.ceil_char_boundary(from)..to).unwrap_or_default();
        for (start, stop) in found {
            if start >= self.hidden {
                shown.extend([visible(self.hidden, start), MASK]);
            }
            self.hidden = self.hidden.max(stop);
        }
        shown.push_str(visible(self.hidden, end));
        self.pending.drain(..end);
        self.hidden = self.hidden.saturating_sub(end);
        shown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masker(secrets: &[&str]) -> Masker {
        Masker::new(secrets.iter().map(|secret| (*secret).to_owned()).collect())
    }

    #[test]
    fn secrets_that_overlap_or_hold_one_another_leave_nothing() {
        assert_eq!(masker(&["abcd", "cdef", "bc"]).mask("1abcdef2 abcdabcd"), "1[secret]2 [secret][secret]");
    }

    #[test]
    fn where_the_input_is_cut_makes_no_difference() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut word = |length| (0..length).map(|_| ['a', 'b', 'é'][random.usize(..3)]).collect::<String>();
        for round in 0..2000 {
            let secrets = [word(3), word(5)];
            let pieces = [word(round % 7), word(1), word(round % 3), word(9)];
            let masker = Masker::new(secrets.to_vec());
            let mut stream = masker.stream();
            let streamed = pieces.iter().map(|piece| stream.push(piece)).collect::<String>() + &stream.finish("");
            assert_eq!(streamed, masker.mask(&pieces.concat()), "{secrets:?} in {pieces:?}");
            assert!(!masker.finds_secret(&streamed), "{secrets:?} in {streamed}");
        }
    }

    #[test]
    fn only_what_may_start_a_secret_is_held_back() {
        let masker = masker(&["sk-12345"]);
        let mut stream = masker.stream();
        assert_eq!(stream.push("ready> "), "ready> ");
        assert_eq!(stream.push("key sk-1"), "key ");
        assert_eq!(stream.push("x"), "sk-1x");
    }

    #[test]
    fn no_piece_of_a_secret_shows_beside_a_gap() {
        let masker = masker(&["sk-12345"]);
        let mut stream = masker.stream();
        assert_eq!(stream.push("before sk-123"), "before ");
        stream.skip();
        assert_eq!(stream.finish("2345 sk-12345 after"), " after");
    }
}
