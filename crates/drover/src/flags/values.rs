//! Parsers for the values of flags.

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::exit::usage_error;

/// Parses a flag's value as the API spells it, so that the two cannot differ.
pub fn parse_choice<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let parsed = serde_json::from_value(text.trim().to_lowercase().into());
    parsed.map_err(|error| error.to_string().split_once(", ").map_or("unknown", |(_, expected)| expected).to_owned())
}

/// Parses a workflow's inputs, each written as `NAME=VALUE`.
pub fn parse_inputs(pairs: &[String]) -> Result<Map<String, Value>> {
    let split = |pair: &String| pair.split_once('=').map(|(name, value)| (name.trim().to_owned(), value.into()));
    pairs
        .iter()
        .map(|pair| split(pair).ok_or_else(|| usage_error(format!("write the input {pair:?} as NAME=VALUE"))))
        .collect()
}

/// Parses an amount of dollars. It must be finite, since JSON would turn `inf` and `nan` into no amount at all.
pub fn parse_dollars(text: &str) -> Result<f64, &'static str> {
    let amount = text.trim().trim_start_matches('$').parse().ok();
    amount.filter(|usd| (0.0..f64::INFINITY).contains(usd)).ok_or("expected a number, 0 or more")
}

/// Parses a whole number that must not be zero.
pub fn parse_positive<T: std::str::FromStr>(text: &str) -> Result<T, &'static str> {
    text.trim().parse().map_err(|_| "expected a whole number, 1 or more")
}

/// Parses the time between a schedule's runs. It needs a unit, because a bare `5` is seldom meant as five seconds.
pub fn parse_interval(text: &str) -> Result<u32, String> {
    if text.trim().parse::<u32>().is_ok() {
        return Err("add a unit, as in 90s, 15m, 2h or 1d".to_owned());
    }
    parse_seconds(text)
}

/// Parses a span of time into seconds: a bare number, or as in `90s`, `15m`, `2h` and `1d`.
pub fn parse_seconds(text: &str) -> Result<u32, String> {
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(text.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(text.len()));
    let unit =
        [("", 1), ("s", 1), ("m", 60), ("h", 3600), ("d", 86_400)].into_iter().find(|(name, _)| *name == unit.trim());
    unit.and_then(|(_, size)| number.parse::<u32>().ok()?.checked_mul(size))
        .ok_or_else(|| "write it as 90s, 15m, 2h or 1d".to_owned())
}
