//! Throttles attempts to sign in: a few are free, and each further one must wait twice as long as the last.
//!
//! A client is what attempts are counted by: an address, or [`ANYONE`]. The counts are stored, so that
//! neither a restart nor another node gives a guesser more attempts.

use std::{net::IpAddr, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use drover_protocol::Timestamp;
use drover_store::{KeyValue, Result, Store};

const FREE_ATTEMPTS: u32 = 5;
const FIRST_WAIT: Duration = Duration::from_secs(30);
const LONGEST_WAIT: Duration = Duration::from_mins(15);
const FORGET_AFTER: Duration = Duration::from_hours(1);
const MAX_CLIENTS: u64 = 10_000;
/// The scope of the key-value rows that hold each client's [`Attempts`].
const SCOPE: &str = "tries";
/// The one client that all attempts with a six-digit code count for. Six digits are too few to give each address
/// attempts of its own.
pub(super) const ANYONE: &str = "anyone";

/// How many attempts a client has made, and when the last was. It is stored in this form.
type Attempts = (u32, Timestamp);

/// The client that an address counts as. For IPv6 that is its /64, since one subscriber has all of that.
pub(super) fn client_at(address: IpAddr) -> String {
    match address.to_canonical() {
        IpAddr::V6(address) => IpAddr::V6((address.to_bits() >> 64 << 64).into()).to_string(),
        plain => plain.to_string(),
    }
}

/// Counts an attempt, or returns how long the client must wait first. An attempt counts as wrong from its start, so
/// that many at once gain nothing.
pub(super) async fn begin_attempt(store: &Store, client: &str) -> Result<Option<Duration>> {
    let key = client.to_owned();
    let now = Timestamp::now();
    // Returns the row to store, if any, and the time to wait, if any. `clients` is how many have a row already.
    let count_attempt = move |known: Option<Attempts>, clients| {
        let remaining = match known {
            Some(attempts) => wait(attempts, now),
            None if clients >= MAX_CLIENTS && key != ANYONE => LONGEST_WAIT,
            None => Duration::ZERO,
        };
        if !remaining.is_zero() {
            return (None, Some(remaining));
        }
        let count = known.map_or(0, |(count, _)| count) + 1;
        (Some(row(&key, (count, now))), None)
    };
    store.update_key_value(SCOPE, client, count_attempt).await
}

/// Takes back an attempt that has turned out to be right.
pub(super) async fn refund_attempt(store: &Store, client: &str) -> Result<()> {
    let key = client.to_owned();
    store
        .update_key_value(SCOPE, client, move |known: Option<Attempts>, _| {
            (known.map(|(count, last)| row(&key, (count.saturating_sub(1), last))), ())
        })
        .await
}

pub(super) async fn forget_attempts(store: &Store) -> Result<()> {
    store.clear_key_values(SCOPE).await
}

fn row(client: &str, attempts: Attempts) -> KeyValue {
    KeyValue::new(SCOPE, client, attempts).until(attempts.1 + FORGET_AFTER)
}

/// How much longer a client must wait after these attempts.
fn wait((count, last): Attempts, now: Timestamp) -> Duration {
    let Some(past) = count.checked_sub(FREE_ATTEMPTS) else { return Duration::ZERO };
    let waits = ExponentialBuilder::new().with_min_delay(FIRST_WAIT).with_max_delay(LONGEST_WAIT).without_max_times();
    let whole = waits.build().nth(past as usize).unwrap_or(LONGEST_WAIT);
    whole.saturating_sub(now.since(last))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_doubles_and_is_for_a_whole_network() {
        let waits =
            [4, 5, 6, 7, 99].map(|count| wait((count, Timestamp::default()), Timestamp::from_millis(10_000)).as_secs());
        assert_eq!(waits, [0, 20, 50, 110, 890]);
        let [one, same, other] =
            ["2001:db8::1", "2001:db8::2", "2001:db8:0:1::1"].map(|address| client_at(address.parse().unwrap()));
        assert!(one == same && one != other);
    }
}
