//! The limits on what a request may hold, and on what a page gives back.

use crate::{Error, Result};

pub const MAX_NAME_BYTES: usize = 1024;
/// For a summary's focus, and the reason for an answer.
pub const MAX_NOTE_BYTES: usize = 16 << 10;

/// Refuses a text of more than `most` bytes. `what` names it in the error.
pub fn length(what: &str, text: &str, most: usize) -> Result<()> {
    within(what, text.len(), most, "bytes")
}

/// Refuses anything of more than `most` units.
pub fn within(what: &str, size: usize, most: usize, unit: &str) -> Result<()> {
    if size <= most { Ok(()) } else { Err(Error::TooLarge(format!("{what} has {size} {unit}; the limit is {most}"))) }
}

/// How many items a page holds.
pub fn page_length(asked: Option<u32>) -> u32 {
    const USUAL: u32 = 200;
    const MOST: u32 = 1000;
    asked.unwrap_or(USUAL).clamp(1, MOST)
}
