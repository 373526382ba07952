//! The texts that leave the machine with a change: commit messages, its pull request's body, and answers there. Nothing
//! here does I/O.

mod body;
mod habits;
mod markdown;
mod message;
mod proof;
mod redact;

pub(super) use self::{
    body::{Description, has_proof, reply_text, with_proof},
    message::{Cause, Work},
    proof::Proof,
    redact::Redactor,
};

/// The start of a text, with `…` for the rest. It is cut between words, since half of a secret could not be masked.
pub(crate) fn start_of(text: &str, max_bytes: usize) -> String {
    let text = text.trim();
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    let start = &text[..text.floor_char_boundary(max_bytes)];
    // Chinese and Japanese have no spaces, and a secret is ASCII.
    let whole_words = start.trim_end_matches(|letter: char| letter.is_ascii_graphic());
    format!("{}…", whole_words.trim_end())
}

/// Compiles a pattern that is written in this module, and that its tests use.
fn pattern(source: &str) -> regex::Regex {
    regex::Regex::new(source).expect("a valid pattern")
}

#[cfg(test)]
mod tests {
    use super::start_of;

    #[test]
    fn a_text_is_cut_between_words() {
        assert_eq!(start_of("curl -H token:abcdef0123", 20), "curl -H…");
        assert_eq!(start_of("パーサーを直す", 10), "パーサ…");
        assert_eq!(start_of(" short\n", 5), "short");
    }
}
