//! Quiet hours: the time of day in which a channel holds its notifications back.

use std::time::Duration;

use drover_protocol::{QuietHours, Timestamp};
use jiff::{civil::Time, tz::TimeZone};

/// How much longer the quiet hours last, or zero outside them. The error says what is wrong with them.
pub(crate) fn time_left(hours: &QuietHours, now: Timestamp) -> Result<Duration, String> {
    let time = |text: &str| {
        Time::strptime("%H:%M", text.trim())
            .map_err(|_| format!("{text:?} is not a valid time of day; write it as 22:00"))
    };
    let zone = match hours.timezone.as_deref().map(str::trim) {
        Some(name) => {
            TimeZone::get(name).map_err(|_| format!("unknown time zone {name:?}; write it as Europe/Paris"))?
        }
        None => TimeZone::system(),
    };
    let from = time(&hours.from)?;
    let until = time(&hours.until)?;
    if from == until {
        return Err("quiet hours must have different start and end times".into());
    }
    let local = zone.to_datetime(jiff::Timestamp::from_millisecond(now.as_millis()).unwrap_or_default());
    let has_begun = local.time() >= from;
    let has_ended = local.time() >= until;
    let crosses_midnight = from > until;
    let is_quiet = if crosses_midnight { has_begun || !has_ended } else { has_begun && !has_ended };
    if !is_quiet {
        return Ok(Duration::ZERO);
    }
    // If today's end has passed, these quiet hours end tomorrow.
    let day = if has_ended { local.date().tomorrow().map_err(|error| error.to_string())? } else { local.date() };
    let end = zone.to_timestamp(day.to_datetime(until)).map_err(|error| error.to_string())?;
    Ok(Timestamp::from_millis(end.as_millisecond()).since(now))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_cross_midnight_and_a_change_of_the_clocks() {
        let hours_left = |from, until, now: &str| {
            let hours = QuietHours { timezone: Some("Europe/Paris".into()), ..QuietHours::new(from, until) };
            time_left(&hours, Timestamp::from_millis(now.parse::<jiff::Timestamp>().unwrap().as_millisecond()))
                .unwrap()
                .as_secs()
                / 3600
        };
        let times =
            ["2027-03-27T21:59+01:00", "2027-03-27T22:00+01:00", "2027-03-28T06:00+02:00", "2027-03-28T07:00+02:00"];
        assert_eq!(times.map(|now| hours_left("22:00", "7:00", now)), [0, 8, 1, 0]);
        assert_eq!(times.map(|now| hours_left("06:00", "22:00", now)), [0, 0, 16, 15]);
    }
}
