//! The meter's memory: sums that have yet to be written, and the running totals that budgets are checked against.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use drover_protocol::{KeyId, SessionId, Spend, Timestamp, UsageRecorded};
use drover_store::Scope;
use jiff::{civil::Date, tz::Offset};

use crate::keys::Payer;

/// Of unwritten sums, and of totals.
const MAX_ENTRIES: usize = 10_000;
/// Stands for the models that there is no room to tell apart.
pub(super) const OTHER_MODELS: &str = "other";

/// A day of UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Day(Date);

impl Day {
    pub fn of(moment: Timestamp) -> Self {
        let moment = jiff::Timestamp::from_millisecond(moment.as_millis()).unwrap_or_default();
        Self(Offset::UTC.to_datetime(moment).date())
    }

    pub fn account(self) -> Account {
        Account::Days { first: self.0, last: self.0 }
    }

    pub fn month(self) -> Account {
        Account::Days { first: self.0.first_of_month(), last: self.0.last_of_month() }
    }
}

/// The calls that one budget covers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Account {
    /// With its descendants.
    Session(SessionId),
    Key(KeyId),
    Days {
        first: Date,
        last: Date,
    },
}

impl Account {
    pub fn scope(&self) -> Scope {
        let all = Scope::default();
        match self.clone() {
            Self::Session(id) => Scope { session: Some(id), ..all },
            Self::Key(id) => Scope { key: Some(id), ..all },
            Self::Days { first, last } => {
                Scope { since: Some(first.to_string()), until: Some(last.to_string()), ..all }
            }
        }
    }

    /// How long until a new account takes its place, if one ever does.
    pub fn closes_in(&self, now: Timestamp) -> Option<Duration> {
        let Self::Days { last, .. } = self else { return None };
        let end = Offset::UTC.to_timestamp(last.tomorrow().ok()?.into()).ok()?;
        Some(Timestamp::from_millis(end.as_millisecond()).since(now))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Line {
    day: Day,
    model: String,
    payer: Payer,
}

impl Line {
    fn accounts(&self) -> impl Iterator<Item = Account> {
        let (own, above) = match &self.payer {
            Payer::Session(id, above) => (Account::Session(id.clone()), &above[..]),
            Payer::Key(id) => (Account::Key(id.clone()), &[][..]),
        };
        [own, self.day.account(), self.day.month()].into_iter().chain(above.iter().cloned().map(Account::Session))
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    unwritten: HashMap<Line, Spend>,
    /// Of the accounts that have been asked for: what the store holds and what is unwritten, together.
    totals: HashMap<Account, Spend>,
    totals_since: Option<Instant>,
    /// The spent budgets that the feed has been told of.
    announced: HashSet<String>,
}

impl Ledger {
    pub fn add(&mut self, day: Day, model: String, payer: Payer, spend: Spend) {
        let mut line = Line { day, model, payer };
        if self.unwritten.len() >= MAX_ENTRIES && !self.unwritten.contains_key(&line) {
            line.model = OTHER_MODELS.to_owned();
        }
        if !self.totals.is_empty() {
            for account in line.accounts() {
                self.totals.entry(account).and_modify(|total| *total += spend);
            }
        }
        *self.unwritten.entry(line).or_default() += spend;
    }

    pub fn is_news(&mut self, reached: String) -> bool {
        if self.announced.len() >= MAX_ENTRIES {
            self.announced.clear();
        }
        self.announced.insert(reached)
    }

    /// Takes out what is to be written.
    pub fn unwritten(&mut self) -> HashMap<Line, Spend> {
        std::mem::take(&mut self.unwritten)
    }

    pub fn put_back(&mut self, batch: HashMap<Line, Spend>) {
        batch.into_iter().for_each(|(line, spend)| *self.unwritten.entry(line).or_default() += spend);
    }

    pub fn forget_totals_after(&mut self, age: Duration) {
        if self.totals_since.is_none_or(|since| since.elapsed() > age) {
            (self.totals, self.totals_since) = (HashMap::new(), Some(Instant::now()));
        }
    }

    pub fn total(&self, account: &Account) -> Option<Spend> {
        self.totals.get(account).copied()
    }

    /// Begins a running total, from what the store holds.
    pub fn open(&mut self, account: Account, mut total: Spend) -> Spend {
        let own = self.unwritten.iter().filter(|(line, _)| line.accounts().any(|own| own == account));
        own.for_each(|(_, spend)| total += *spend);
        if self.totals.len() >= MAX_ENTRIES {
            self.totals.clear();
        }
        self.totals.insert(account, total);
        total
    }
}

pub(super) fn event((line, spend): (&Line, &Spend)) -> UsageRecorded {
    let (session_id, key_id) = match line.payer.clone() {
        Payer::Session(id, _) => (Some(id), None),
        Payer::Key(id) => (None, Some(id)),
    };
    UsageRecorded { day: line.day.0.to_string(), model: line.model.clone(), session_id, key_id, spend: *spend }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Timestamp {
        Timestamp::from_millis(text.parse::<jiff::Timestamp>().unwrap().as_millisecond())
    }

    #[test]
    fn a_total_counts_each_call_once_and_only_in_its_own_day_and_month() {
        let (eve, leap_day) = (Day::of(at("2028-02-28T23:59:59Z")), Day::of(at("2028-02-29T00:00:00Z")));
        let march = Day::of(at("2028-03-01T00:00:00Z"));
        let calls = |calls| Spend { calls, ..Spend::default() };
        let add = |ledger: &mut Ledger, day| ledger.add(day, "p/m".into(), Payer::Key("k".into()), calls(1));

        let mut ledger = Ledger::default();
        add(&mut ledger, eve);
        assert_eq!(ledger.open(eve.month(), calls(10)), calls(11));
        assert_eq!(ledger.open(leap_day.account(), calls(0)), calls(0));
        let failed_write = ledger.unwritten();
        [eve, leap_day, march].into_iter().for_each(|day| add(&mut ledger, day));
        ledger.put_back(failed_write);

        assert_eq!(ledger.total(&leap_day.month()), Some(calls(13)));
        assert_eq!(ledger.total(&leap_day.account()), Some(calls(1)));
        assert_eq!(ledger.open(Account::Key("k".into()), calls(0)), calls(4));
    }

    #[test]
    fn days_and_months_end_at_midnight_utc() {
        let now = at("2028-02-28T23:00:00Z");
        assert_eq!(Day::of(now).account().closes_in(now), Some(Duration::from_hours(1)));
        assert_eq!(Day::of(now).month().closes_in(now), Some(Duration::from_hours(25)));
    }
}
