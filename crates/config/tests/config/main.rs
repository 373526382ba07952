//! The config crate, used as the server uses it.
#![allow(clippy::unwrap_used)]

mod forges;
mod home;
mod live;
mod providers;
mod reading;

use drover_config::Settings;
use drover_protocol::Variables;

const GOOD: &str = r#"# Mine, für später.
model = "main/some/model"  # the default
mode = "read-only"

[providers.main]
api = "anthropic"
base_url = "http://127.0.0.1:9/"
api_key_env = "MAIN_KEY"
"#;

fn variables(pairs: &[(&str, &str)]) -> Variables {
    pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
}

fn errors(settings: &Settings) -> Vec<String> {
    settings.health().into_iter().flat_map(|section| section.errors).collect()
}

fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(order).collect()
}
