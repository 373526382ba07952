//! Limits on the size of a request's fields, and on the length of a page of results.

use crate::{Error, Result};

pub const MAX_NAME_BYTES: usize = 1024;
/// The limit for a short free text, such as a summary's focus or the reason for an answer.
pub const MAX_NOTE_BYTES: usize = 16 << 10;

/// Refuses a text of more than `max` bytes. `what` names it in the error.
pub fn check_length(what: &str, text: &str, max: usize) -> Result<()> {
    check_size(what, text.len(), max, "bytes")
}

/// Refuses a `size` of more than `max`. The error names the thing as `what`, and counts it in `unit`.
pub fn check_size(what: &str, size: usize, max: usize, unit: &str) -> Result<()> {
    if size <= max { Ok(()) } else { Err(Error::TooLarge(format!("{what} has {size} {unit}; the limit is {max}"))) }
}

/// The number of items on a page: what the request asked for, within limits, or else the default.
pub fn page_length(asked: Option<u32>) -> u32 {
    const DEFAULT: u32 = 200;
    const MAX: u32 = 1000;
    asked.unwrap_or(DEFAULT).clamp(1, MAX)
}
