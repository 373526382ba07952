//! The guard against guessing: a few tries are free, and each further one must wait twice as long as the last.

use std::{net::IpAddr, time::Duration};

use drover_protocol::Timestamp;
use drover_store::{Memo, Result, Store};

const FREE: u32 = 5;
const FIRST_WAIT: Duration = Duration::from_secs(30);
const LONGEST_WAIT: Duration = Duration::from_mins(15);
const MEMORY: Duration = Duration::from_hours(1);
const MAX_GUESSERS: u64 = 10_000;
const SCOPE: &str = "tries";
/// The guesser of all digits: six are too few to give each address tries of its own.
pub(super) const ANYONE: &str = "anyone";

/// How many a guesser has made, and when the last was.
type Tries = (u32, Timestamp);

/// One subscriber has a whole /64.
pub(super) fn guesser_at(address: IpAddr) -> String {
    match address.to_canonical() {
        IpAddr::V6(address) => IpAddr::V6((address.to_bits() >> 64 << 64).into()).to_string(),
        plain => plain.to_string(),
    }
}

/// A try counts as wrong from its start, so that many at once gain nothing. The inner error is how long to wait.
pub(super) async fn take(store: &Store, guesser: &str) -> Result<Result<(), Duration>> {
    let (key, now) = (guesser.to_owned(), Timestamp::now());
    let take = move |known: Option<Tries>, guessers| match known {
        None if guessers >= MAX_GUESSERS && key != ANYONE => (None, Err(LONGEST_WAIT)),
        Some(tries) if !wait(tries, now).is_zero() => (None, Err(wait(tries, now))),
        _ => (Some(memo(&key, (known.map_or(0, |(count, _)| count) + 1, now))), Ok(())),
    };
    store.revise(SCOPE, guesser, take).await
}

/// For one that was right.
pub(super) async fn give_back(store: &Store, guesser: &str) -> Result<()> {
    let key = guesser.to_owned();
    store
        .revise(SCOPE, guesser, move |known: Option<Tries>, _| {
            (known.map(|(count, last)| memo(&key, (count.saturating_sub(1), last))), ())
        })
        .await
}

fn memo(guesser: &str, tries: Tries) -> Memo {
    Memo::new(SCOPE, guesser, tries).until(tries.1 + MEMORY)
}

fn wait((count, last): Tries, now: Timestamp) -> Duration {
    let whole =
        count.checked_sub(FREE).map_or(Duration::ZERO, |past| (FIRST_WAIT * (1 << past.min(8))).min(LONGEST_WAIT));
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
            ["2001:db8::1", "2001:db8::2", "2001:db8:0:1::1"].map(|address| guesser_at(address.parse().unwrap()));
        assert!(one == same && one != other);
    }
}
