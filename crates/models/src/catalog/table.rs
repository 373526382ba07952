//! The built-in limits and list prices of a few current models.
//!
//! The figures are from the model table of LiteLLM 1.114.2. Only models whose input and output prices agree with
//! genai-prices 0.4.0 are here. DeepSeek's are those of its peak hours.
//!
//! A *preset* is the name of a well-known provider. `Facts` are a model's token limits and its `Rates`, in US dollars
//! for a million tokens. A `Surcharge` multiplies those prices for a prompt of more than `above` tokens.

use super::{Facts, Rates, Surcharge};

pub(super) const SOURCE: &str = "built in, from LiteLLM 1.114.2 on 2026-12-25";

const OPENAI_LONG: Option<Surcharge> = Some(Surcharge { above: 272_000, input: 2.0, output: 1.5 });
const GEMINI_LONG: Option<Surcharge> = Some(Surcharge { above: 200_000, input: 2.0, output: 1.5 });
const HAIKU_LONG: Option<Surcharge> = Some(Surcharge { above: 100_000, input: 5.0, output: 5.0 });

/// Preset, model, most input tokens, most output tokens, the prices of input, output, cache reads and cache writes.
type Row = (&'static str, &'static str, u64, u64, [f64; 4], Option<Surcharge>);

/// The built-in models. A preset's first row is the model that a first run takes.
#[rustfmt::skip]
const ROWS: &[Row] = &[
    ("anthropic",  "claude-sonnet-5-5",      1_000_000, 128_000, [2.0,  10.0, 0.1,   2.5],   None),
    ("anthropic",  "claude-sonnet-5",        1_000_000, 128_000, [2.0,  10.0, 0.2,   2.5],   None),
    ("anthropic",  "claude-sonnet-4-6",      1_000_000, 128_000, [3.0,  15.0, 0.3,   3.75],  None),
    ("anthropic",  "claude-fable-5-2",       1_000_000, 128_000, [8.0,  40.0, 0.2,   10.0],  None),
    ("anthropic",  "claude-opus-5-5",        1_000_000, 128_000, [4.0,  20.0, 0.2,   5.0],   None),
    ("anthropic",  "claude-opus-5",          1_000_000, 128_000, [5.0,  25.0, 0.5,   6.25],  None),
    ("anthropic",  "claude-haiku-5-5",       1_000_000, 128_000, [0.1,  0.5,  0.01,  0.125], HAIKU_LONG),
    ("anthropic",  "claude-haiku-4-5",         200_000,  64_000, [1.0,  5.0,  0.1,   1.25],  None),
    ("openai",     "gpt-6.2-sol",              922_000, 128_000, [2.0,  10.0, 0.1,   2.5],   OPENAI_LONG),
    ("openai",     "gpt-6.2-astra",            922_000, 128_000, [8.0,  40.0, 0.4,   10.0],  OPENAI_LONG),
    ("openai",     "gpt-6.1-sol",              922_000, 128_000, [2.0,  10.0, 0.1,   2.5],   OPENAI_LONG),
    ("openai",     "gpt-6.1-terra",            922_000, 128_000, [1.0,  5.0,  0.05,  1.25],  OPENAI_LONG),
    ("openai",     "gpt-6-luna",               922_000, 128_000, [0.1,  0.5,  0.01,  0.125], OPENAI_LONG),
    ("openai",     "gpt-5.5",                1_050_000, 128_000, [5.0,  30.0, 0.5,   5.0],   OPENAI_LONG),
    ("openai",     "gpt-5.4",                1_050_000, 128_000, [2.5,  15.0, 0.25,  2.5],   OPENAI_LONG),
    ("openai",     "gpt-5.4-mini",             272_000, 128_000, [0.75, 4.5,  0.075, 0.75],  None),
    ("gemini",     "gemini-3.8-flash",       1_048_576,  65_536, [0.75, 3.75, 0.075, 0.75],  None),
    ("gemini",     "gemini-3.5-flash-lite",  1_048_576,  65_536, [0.3,  2.5,  0.03,  0.3],   None),
    ("gemini",     "gemini-3.1-pro-preview", 1_048_576,  65_536, [2.0,  12.0, 0.2,   2.0],   GEMINI_LONG),
    ("deepseek",   "deepseek-v4-pro",        1_000_000, 393_216, [1.32, 3.96, 0.044, 1.32],  None),
    ("deepseek",   "deepseek-v4-flash",      1_000_000, 393_216, [0.3,  1.2,  0.006, 0.3],   None),
    ("groq",       "openai/gpt-oss-120b",      131_072,  65_536, [0.33, 0.71, 0.165, 0.33],  None),
    ("groq",       "openai/gpt-oss-20b",       131_072,  65_536, [0.17, 0.36, 0.09,  0.17],  None),
    ("mistral",    "mistral-medium-latest",    262_144, 262_144, [1.5,  7.5,  0.15,  1.5],   None),
    ("mistral",    "mistral-small-latest",     262_144, 262_144, [0.15, 0.6,  0.015, 0.15],  None),
];

pub(super) fn models(preset: &str) -> impl Iterator<Item = &'static str> {
    ROWS.iter().filter(move |row| row.0 == preset).map(|row| row.1)
}

pub(crate) fn default_model_of(preset: &str) -> Option<&'static str> {
    // OpenRouter's own list has its prices, so it needs no rows.
    if preset == "openrouter" { Some("anthropic/claude-sonnet-5.5") } else { models(preset).next() }
}

/// The built-in facts of a model. Its limits hold wherever it is served, but its price only at the provider that set
/// it.
pub(super) fn facts(preset: Option<&str>, model: &str) -> Facts {
    let is_date = |rest: &str| rest.len() > 8 && rest.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
    let found = ROWS.iter().find(|row| model.strip_prefix(row.1).is_some_and(|rest| rest.is_empty() || is_date(rest)));
    found.map_or_else(Facts::default, |&(seller, _, window, longest, prices, surcharge)| {
        let [input, output, cache_read, cache_write] = prices;
        let rates = Rates { input, output, cache_read, cache_write, surcharge, source: SOURCE };
        Facts {
            context_window: Some(window),
            max_output: Some(longest),
            rates: (preset == Some(seller)).then_some(rates),
        }
    })
}
