//! The meter's memory: sums that have yet to be written, and the running totals that budgets are checked against.
//!
//! A [`Payer`] is the session or the key that a call is charged to. One call counts toward several [`Account`]s.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use drover_protocol::{KeyId, SessionId, Spend, Timestamp, UsageRecorded};
use drover_store::Scope;
use jiff::{civil::Date, tz::Offset};

use crate::keys::Payer;

/// The most entries in each of the ledger's collections.
const MAX_ENTRIES: usize = 10_000;
/// The name under which further models are counted once a collection is full.
pub(super) const OTHER_MODELS: &str = "other";

/// A day of UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Day(Date);

impl Day {
    pub fn of(moment: Timestamp) -> Self {
        let moment = jiff::Timestamp::from_millisecond(moment.as_millis()).unwrap_or_default();
        Self(Offset::UTC.to_datetime(moment).date())
    }

    /// The account of all calls on this day.
    pub fn day_account(self) -> Account {
        Account::Days { first: self.0, last: self.0 }
    }

    /// The account of all calls in this day's month.
    pub fn month_account(self) -> Account {
        Account::Days { first: self.0.first_of_month(), last: self.0.last_of_month() }
    }
}

/// The calls that one budget covers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Account {
    /// A session and its descendants.
    Session(SessionId),
    Key(KeyId),
    /// All callers, in a range of days.
    Days {
        first: Date,
        last: Date,
    },
}

impl Account {
    /// The store's filter for the account's calls.
    pub fn store_filter(&self) -> Scope {
        let all = Scope::default();
        match self.clone() {
            Self::Session(id) => Scope { session: Some(id), ..all },
            Self::Key(id) => Scope { key: Some(id), ..all },
            Self::Days { first, last } => {
                Scope { since: Some(first.to_string()), until: Some(last.to_string()), ..all }
            }
        }
    }

    /// The time until the account's period ends. `None` for a session or a key, which have no period.
    pub fn time_until_reset(&self, now: Timestamp) -> Option<Duration> {
        let Self::Days { last, .. } = self else { return None };
        let end = Offset::UTC.to_timestamp(last.tomorrow().ok()?.into()).ok()?;
        Some(Timestamp::from_millis(end.as_millisecond()).since(now))
    }
}

/// The key of one sum: all calls with the same day, model and payer are added together.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct UsageKey {
    day: Day,
    model: String,
    payer: Payer,
}

impl UsageKey {
    /// All the accounts that these calls count toward.
    fn accounts(&self) -> impl Iterator<Item = Account> {
        let (own, ancestors) = match &self.payer {
            Payer::Session(id, ancestors) => (Account::Session(id.clone()), &ancestors[..]),
            Payer::Key(id) => (Account::Key(id.clone()), &[][..]),
        };
        [own, self.day.day_account(), self.day.month_account()]
            .into_iter()
            .chain(ancestors.iter().cloned().map(Account::Session))
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    /// The sums that are not in the store yet.
    unwritten: HashMap<UsageKey, Spend>,
    /// The running totals of the accounts that have been asked for: stored and unwritten spending together.
    totals: HashMap<Account, Spend>,
    /// When the totals were last cleared.
    totals_since: Option<Instant>,
    /// The spent budgets that the feed has been told of.
    announced: HashSet<String>,
}

impl Ledger {
    /// Adds one call's spending to its unwritten sum, and to each running total that it counts toward.
    pub fn add(&mut self, day: Day, model: String, payer: Payer, spend: Spend) {
        let mut key = UsageKey { day, model, payer };
        if self.unwritten.len() >= MAX_ENTRIES && !self.unwritten.contains_key(&key) {
            key.model = OTHER_MODELS.to_owned();
        }
        if !self.totals.is_empty() {
            for account in key.accounts() {
                self.totals.entry(account).and_modify(|total| *total += spend);
            }
        }
        *self.unwritten.entry(key).or_default() += spend;
    }

    /// Notes that a spent budget is being announced. Returns false if it has been already.
    pub fn mark_announced(&mut self, reached: String) -> bool {
        if self.announced.len() >= MAX_ENTRIES {
            self.announced.clear();
        }
        self.announced.insert(reached)
    }

    /// Takes out what is to be written.
    pub fn take_unwritten(&mut self) -> HashMap<UsageKey, Spend> {
        std::mem::take(&mut self.unwritten)
    }

    /// Returns a batch whose write has failed.
    pub fn put_back(&mut self, batch: HashMap<UsageKey, Spend>) {
        for (key, spend) in batch {
            *self.unwritten.entry(key).or_default() += spend;
        }
    }

    /// Clears the totals if they are older than `age`, so that they are read from the store again.
    pub fn forget_totals_after(&mut self, age: Duration) {
        if self.totals_since.is_none_or(|since| since.elapsed() > age) {
            self.totals = HashMap::new();
            self.totals_since = Some(Instant::now());
        }
    }

    /// An account's running total. `None` if none has been started.
    pub fn total(&self, account: &Account) -> Option<Spend> {
        self.totals.get(account).copied()
    }

    /// Starts an account's running total, and returns it. `total` is what the store holds, to which the unwritten sums
    /// are added.
    pub fn start_total(&mut self, account: Account, mut total: Spend) -> Spend {
        for (key, spend) in &self.unwritten {
            if key.accounts().any(|own| own == account) {
                total += *spend;
            }
        }
        if self.totals.len() >= MAX_ENTRIES {
            self.totals.clear();
        }
        self.totals.insert(account, total);
        total
    }
}

/// The event that records one unwritten sum.
pub(super) fn usage_event((key, spend): (&UsageKey, &Spend)) -> UsageRecorded {
    let (session_id, key_id) = match key.payer.clone() {
        Payer::Session(id, _) => (Some(id), None),
        Payer::Key(id) => (None, Some(id)),
    };
    UsageRecorded { day: key.day.0.to_string(), model: key.model.clone(), session_id, key_id, spend: *spend }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Timestamp {
        Timestamp::from_millis(text.parse::<jiff::Timestamp>().unwrap().as_millisecond())
    }

    #[test]
    fn a_total_counts_each_call_once_and_only_in_its_own_day_and_month() {
        let eve = Day::of(at("2028-02-28T23:59:59Z"));
        let leap_day = Day::of(at("2028-02-29T00:00:00Z"));
        let march = Day::of(at("2028-03-01T00:00:00Z"));
        let calls = |calls| Spend { calls, ..Spend::default() };
        let add = |ledger: &mut Ledger, day| ledger.add(day, "p/m".into(), Payer::Key("k".into()), calls(1));

        let mut ledger = Ledger::default();
        add(&mut ledger, eve);
        assert_eq!(ledger.start_total(eve.month_account(), calls(10)), calls(11));
        assert_eq!(ledger.start_total(leap_day.day_account(), calls(0)), calls(0));
        let failed_write = ledger.take_unwritten();
        [eve, leap_day, march].into_iter().for_each(|day| add(&mut ledger, day));
        ledger.put_back(failed_write);

        assert_eq!(ledger.total(&leap_day.month_account()), Some(calls(13)));
        assert_eq!(ledger.total(&leap_day.day_account()), Some(calls(1)));
        assert_eq!(ledger.start_total(Account::Key("k".into()), calls(0)), calls(4));
    }

    #[test]
    fn days_and_months_end_at_midnight_utc() {
        let now = at("2028-02-28T23:00:00Z");
        assert_eq!(Day::of(now).day_account().time_until_reset(now), Some(Duration::from_hours(1)));
        assert_eq!(Day::of(now).month_account().time_until_reset(now), Some(Duration::from_hours(25)));
    }
}
