//! The encoding of a file that does not declare one.

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8};

/// How much the detector is shown, from the first byte that is not ASCII.
const SAMPLE_BYTES: usize = 64 << 10;
const ESCAPE: u8 = 0x1B;
/// A text counts as UTF-8 if it has more than this many valid non-ASCII bytes for each invalid one. In other encodings
/// some bytes are valid UTF-8 by chance, but fewer.
const VALID_BYTES_PER_INVALID: usize = 3;

/// Guesses the encoding of `bytes`, which may be only the file's start. A byte-order mark is left to the decoder.
pub fn guess_encoding(bytes: &[u8]) -> &'static Encoding {
    // The detector would say the same, but is slow, and a search asks about every file.
    if str::from_utf8(bytes).is_ok() && !bytes.contains(&ESCAPE) {
        return UTF_8;
    }
    // The detector rules UTF-8 out at the first invalid byte, and an edit would then put another encoding's bytes in.
    let valid: usize =
        bytes.utf8_chunks().map(|chunk| chunk.valid().bytes().filter(|byte| !byte.is_ascii()).count()).sum();
    let invalid: usize = bytes.utf8_chunks().map(|chunk| chunk.invalid().len()).sum();
    if invalid > 0 && valid > invalid * VALID_BYTES_PER_INVALID {
        return UTF_8;
    }
    let end = bytes.len().min(Encoding::ascii_valid_up_to(bytes) + SAMPLE_BYTES);
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Allow);
    detector.feed(&bytes[..end], false);
    detector.guess(None, Utf8Detection::Allow)
}
