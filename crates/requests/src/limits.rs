//! The limits on what a request may hold, and on what a page gives back.

use crate::{Error, Result};

pub const MAX_NAME_BYTES: usize = 1024;
/// The limit for a short free text, such as a summary's focus or the reason for an answer.
pub const MAX_NOTE_BYTES: usize = 16 << 10;

/// Refuses a text of more than `max` bytes. `what` names it in the error.
pub fn length(what: &str, text: &str, max: usize) -> Result<()> {
    within(what, text.len(), max, "bytes")
}

/// Refuses anything of more than `max` units.
pub fn within(what: &str, size: usize, max: usize, unit: &str) -> Result<()> {
    if size <= max { Ok(()) } else { Err(Error::TooLarge(format!("{what} has {size} {unit}; the limit is {max}"))) }
}

/// The number of items on a page: what the request asked for, within limits, or else the default.
pub fn page_length(asked: Option<u32>) -> u32 {
    const DEFAULT: u32 = 200;
    const MAX: u32 = 1000;
    asked.unwrap_or(DEFAULT).clamp(1, MAX)
}
