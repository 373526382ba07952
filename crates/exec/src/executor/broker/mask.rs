//! Masking secrets in a command's output, before an external agent reads that and gives it to its model.
//!
//! Unlike the server's masking, it works on bytes, so the rest of the output reaches the agent exactly as printed.

use crate::wire::{SecretPattern, digest};

const MASK: &[u8] = b"[secret]";

/// Masks an output that comes in pieces. Only what may be the start of a secret is held back.
pub struct OutputMask<'a> {
    secrets: &'a [SecretPattern],
    /// For each value of a byte, whether a secret begins with it.
    begins_a_secret: [bool; 256],
    held_back: Vec<u8>,
    /// How many of the coming bytes must not be shown.
    bytes_to_hide: usize,
}

impl<'a> OutputMask<'a> {
    pub fn new(secrets: &'a [SecretPattern]) -> Self {
        let mut begins_a_secret = [false; 256];
        for first in secrets.iter().filter_map(|secret| secret.start.first()) {
            begins_a_secret[usize::from(*first)] = true;
        }
        Self { secrets, begins_a_secret, held_back: Vec::new(), bytes_to_hide: 0 }
    }

    /// Takes the next piece, and gives what can be shown now. With `is_last`, nothing is held back.
    pub fn push(&mut self, piece: &[u8], is_last: bool) -> Vec<u8> {
        let mut bytes = std::mem::take(&mut self.held_back);
        bytes.extend_from_slice(piece);
        let mut shown = Vec::with_capacity(bytes.len());
        for (position, &byte) in bytes.iter().enumerate() {
            if self.begins_a_secret[usize::from(byte)] {
                let rest = &bytes[position..];
                if !is_last && self.is_unfinished_secret(rest) {
                    self.held_back = rest.to_vec();
                    break;
                }
                if let Some(length) = self.longest_secret_at_start(rest) {
                    // Secrets that overlap share one mask.
                    if self.bytes_to_hide == 0 {
                        shown.extend_from_slice(MASK);
                    }
                    self.bytes_to_hide = self.bytes_to_hide.max(length);
                }
            }
            if self.bytes_to_hide == 0 {
                shown.push(byte);
            } else {
                self.bytes_to_hide -= 1;
            }
        }
        shown
    }

    /// Some output is missing here, so the bytes on either side may be a part of a secret. They are dropped.
    pub fn skip_gap(&mut self) {
        self.held_back.clear();
        self.bytes_to_hide = self.secrets.iter().map(|secret| secret.length).max().unwrap_or(0);
    }

    fn is_unfinished_secret(&self, bytes: &[u8]) -> bool {
        let mut longer = self.secrets.iter().filter(|secret| secret.length > bytes.len());
        longer.any(|secret| secret.start.starts_with(bytes) || bytes.starts_with(&secret.start))
    }

    /// The length of the longest secret that the bytes begin with.
    fn longest_secret_at_start(&self, bytes: &[u8]) -> Option<usize> {
        let is_at_start = |secret: &&SecretPattern| {
            bytes.starts_with(&secret.start)
                && bytes.get(..secret.length).is_some_and(|candidate| digest(candidate) == secret.digest)
        };
        self.secrets.iter().filter(is_at_start).map(|secret| secret.length).max()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_masked_wherever_the_output_is_cut_and_other_bytes_stay() {
        let secrets = ["abcd", "cdef", "abcdxy"].map(SecretPattern::plain);
        let output = b"1abcdef2 \xff abcdxy abcdabcd abc";
        for cut in 0..=output.len() {
            let mut mask = OutputMask::new(&secrets);
            let shown = [mask.push(&output[..cut], false), mask.push(&output[cut..], true)].concat();
            assert_eq!(shown, b"1[secret]2 \xff [secret] [secret][secret] abc", "cut at {cut}");
        }
    }

    #[test]
    fn a_hashed_secret_is_masked_though_its_pattern_does_not_hold_it() {
        let secret = "sk-live-0123456789abcdefghij";
        let secrets = [SecretPattern::hashed(secret).unwrap()];
        assert_eq!(secrets[0].start, b"sk-l");
        assert!(SecretPattern::hashed("correct horse battery").is_none());
        let output = format!("{secret} sk-live-0123456789abcdefghiX sk-li").into_bytes();
        for cut in 0..=output.len() {
            let mut mask = OutputMask::new(&secrets);
            let shown = [mask.push(&output[..cut], false), mask.push(&output[cut..], true)].concat();
            assert_eq!(shown, b"[secret] sk-live-0123456789abcdefghiX sk-li", "cut at {cut}");
        }
    }

    #[test]
    fn no_part_of_a_secret_shows_beside_a_gap() {
        let secrets = [SecretPattern::plain("sk-12345")];
        let mut mask = OutputMask::new(&secrets);
        assert_eq!(mask.push(b"before sk-123", false), b"before ");
        mask.skip_gap();
        assert_eq!(mask.push(b"2345 and after", true), b" after");
    }
}
