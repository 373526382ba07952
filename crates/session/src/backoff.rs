//! The delay before a retry.
//!
//! A retry library would sleep, and count the tries in memory. This crate is pure and its counts come from the log, so
//! it only computes a delay from a stored count.

use std::time::Duration;

const MAX_DELAY: Duration = Duration::from_secs(60);

/// The delay `first`, doubled for each earlier failure, up to [`MAX_DELAY`].
pub(crate) fn exponential_delay(first: Duration, earlier_failures: u32) -> Duration {
    first.saturating_mul(2u32.saturating_pow(earlier_failures)).min(MAX_DELAY)
}
