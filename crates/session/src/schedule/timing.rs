//! When a schedule is due.

use std::time::Duration;

use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule, Seconds},
};
use drover_protocol::{NewSchedule, Timestamp};
use jiff::{civil::DateTime, tz::TimeZone};

/// A schedule's due times.
pub enum Timing {
    /// Only a webhook or a person starts it.
    Never,
    At(Timestamp),
    Every(Duration),
    Cron(Box<Cron>, TimeZone),
}

impl Timing {
    /// Reads a schedule's definition. The error is for the user.
    pub fn of(schedule: &NewSchedule) -> Result<Self, String> {
        let name = schedule.timezone.as_deref().unwrap_or("UTC").trim();
        let zone =
            TimeZone::get(name).map_err(|_| format!("unknown time zone {name:?}; use a name such as Europe/Zurich"))?;
        match (schedule.every_seconds, schedule.cron.as_deref(), schedule.at.as_deref().map(str::trim)) {
            (None, None, None) if schedule.webhook => Ok(Self::Never),
            (Some(0), None, None) => Err("every_seconds must be 1 or more".into()),
            (Some(seconds), None, None) => Ok(Self::Every(Duration::from_secs(seconds.into()))),
            (None, Some(pattern), None) => {
                // As in Vixie cron: a time that daylight saving skips runs just after, and a repeated one runs once.
                let parser = CronParser::builder()
                    .seconds(Seconds::Disallowed)
                    .fixed_time_rule(FixedTimeRule::NoWildcard)
                    .build();
                let cron = parser.parse(pattern.trim()).map_err(|error| {
                    format!("{pattern:?} is not a valid cron pattern ({error}); give the minute (0-59), hour (0-23), day (1-31), \
                         month (1-12) and weekday (0-7), as in \"30 2 * * 1-5\"")
                })?;
                Ok(Self::Cron(cron.into(), zone))
            }
            (None, None, Some(at)) => {
                let moment = at.parse().or_else(|_| at.parse::<DateTime>().and_then(|civil| zone.to_timestamp(civil)));
                let moment = moment.map_err(|_| {
                    format!("{at:?} is not a valid time; write it as 2030-01-31T18:00, or with an offset")
                })?;
                Ok(Self::At(Timestamp::from_millis(moment.as_millisecond())))
            }
            _ => Err("give one of every_seconds, cron and at, or a webhook".into()),
        }
    }

    /// Whether two definitions have the same due times. A time zone does not matter to all of them.
    pub fn is_same(one: &NewSchedule, other: &NewSchedule) -> bool {
        match (Self::of(one), Self::of(other)) {
            (Ok(Self::Never), Ok(Self::Never)) => true,
            (Ok(Self::At(one)), Ok(Self::At(other))) => one == other,
            (Ok(Self::Every(one)), Ok(Self::Every(other))) => one == other,
            (Ok(Self::Cron(..)), Ok(Self::Cron(..))) => one.cron == other.cron && one.timezone == other.timezone,
            _ => false,
        }
    }

    /// The first time after `moment`. Intervals are counted from `anchor`.
    pub fn after(&self, moment: Timestamp, anchor: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Never => None,
            Self::At(at) => Some(*at).filter(|at| *at > moment),
            Self::Every(_) if anchor > moment => Some(anchor),
            Self::Every(span) => {
                let elapsed_in_interval = moment.since(anchor).as_millis() % span.as_millis();
                Some(moment + (*span - Duration::from_millis(elapsed_in_interval as u64)))
            }
            Self::Cron(cron, zone) => {
                let from = jiff::Timestamp::from_second(moment.as_millis().div_euclid(1000))
                    .ok()?
                    .to_zoned_datetime(zone.clone());
                Some(Timestamp::from_millis(cron.find_next_occurrence(&from, false).ok()?.timestamp().as_millisecond()))
            }
        }
    }

    /// The due time `first`, and all those after it.
    pub fn from(&self, first: Option<Timestamp>) -> impl Iterator<Item = Timestamp> {
        std::iter::successors(first, |last| self.after(*last, *last))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times(cron: &str, from: &str) -> Vec<String> {
        let timing = Timing::of(&NewSchedule {
            cron: Some(cron.into()),
            timezone: Some("europe/zurich".into()),
            ..NewSchedule::default()
        })
        .unwrap();
        let from = Timestamp::from_millis(from.parse::<jiff::Timestamp>().unwrap().as_millisecond());
        timing.from(timing.after(from, from)).take(3).map(|at| at.to_string()[5..16].to_owned()).collect()
    }

    #[test]
    fn a_time_of_day_runs_once_on_the_days_when_the_clocks_change() {
        assert_eq!(times("30 2 * * *", "2027-03-27T00:00:00Z"), ["03-27T01:30", "03-28T01:00", "03-29T00:30"]);
        assert_eq!(times("30 2 * * *", "2027-10-30T00:00:00Z"), ["10-30T00:30", "10-31T00:30", "11-01T01:30"]);
        // Nor again after a restart within the hour that is repeated.
        assert_eq!(times("30 2,14 * * *", "2027-10-31T01:10:00.5Z")[0], "10-31T13:30");
        assert_eq!(times("0 * * * *", "2027-10-30T23:30:00Z"), ["10-31T00:00", "10-31T01:00", "10-31T02:00"]);
    }
}
