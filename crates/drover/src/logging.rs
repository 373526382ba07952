//! The server's log, and the filter that `DROVER_LOG` gives it.

use std::{env, fs, io, path::PathBuf};

use anyhow::Result;
use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    prelude::*,
};

use crate::exit::usage_error;

const VARIABLE: &str = "DROVER_LOG";
/// The name of each of Drover's crates starts with this.
const OWN_CRATES: &str = "drover";
/// The crates that a filter can name, after that prefix.
const CRATES: [&str; 24] = [
    "accounts",
    "agents",
    "channels",
    "client",
    "config",
    "effects",
    "environments",
    "exec",
    "extensions",
    "forges",
    "markup",
    "mcp",
    "models",
    "policy",
    "protocol",
    "proxy",
    "requests",
    "runtime",
    "server",
    "session",
    "skills",
    "store",
    "tools",
    "workflows",
];
const MAX_FILE_BYTES: i64 = 8 << 20;

/// Whether the user has set a filter.
pub fn is_requested() -> bool {
    env::var_os(VARIABLE).is_some_and(|filter| !filter.is_empty())
}

/// Sends the log to stderr. If stderr leads to `file`, that is kept short: the older part moves to `server.log.1`.
pub fn start(file: Option<PathBuf>) -> Result<()> {
    let written = env::var_os(VARIABLE).unwrap_or_default();
    let filter = parse_filter(&written.to_string_lossy())?;
    let stderr = move || {
        let stderr = io::stderr();
        if let Some(file) = &file
            && rustix::fs::fstat(&stderr).is_ok_and(|stat| stat.st_size > MAX_FILE_BYTES)
        {
            // There is nowhere to report a failure of the log itself.
            let _ = fs::copy(file, file.with_extension("log.1"));
            let _ = rustix::fs::ftruncate(&stderr, 0);
        }
        stderr
    };
    tracing_subscriber::fmt()
        .with_writer(stderr)
        .with_target(false)
        .log_internal_errors(false)
        .with_max_level(LevelFilter::TRACE)
        .finish()
        .with(filter)
        .init();
    Ok(())
}

/// Parses `LEVEL` and `TARGET=LEVEL`, with commas between them.
///
/// No filter lets another crate log, since dependencies log whole messages, headers and addresses that hold keys.
/// `Targets` can parse this form too, but it would take a misspelt level for a target, and silently log nothing.
fn parse_filter(written: &str) -> Result<Targets> {
    let mut filter = Targets::new().with_target(OWN_CRATES, LevelFilter::INFO);
    for directive in written.split(',').map(str::trim).filter(|directive| !directive.is_empty()) {
        let (target, level) = directive.split_once('=').unwrap_or((OWN_CRATES, directive));
        // Cargo spells the crates' names with a hyphen.
        let target = target.trim().to_lowercase().replace('-', "_");
        let level = level.trim();
        if !is_own_target(&target) {
            return Err(usage_error(format!(
                "{VARIABLE}: {target:?} is not a part of Drover; name one of its crates, as in drover_server=debug"
            )));
        }
        let level = match level.parse::<LevelFilter>() {
            // The parser takes an empty level for `error`.
            Ok(parsed) if !level.is_empty() => parsed,
            _ => {
                return Err(usage_error(format!(
                    "{VARIABLE}: unknown level {level:?}; use off, error, warn, info, debug or trace"
                )));
            }
        };
        filter = filter.with_target(target, level);
    }
    Ok(filter)
}

/// Whether the target is one of Drover's crates, or a module in one.
fn is_own_target(target: &str) -> bool {
    let name = target.split("::").next().unwrap_or_default();
    name == OWN_CRATES || CRATES.iter().any(|known| name == format!("{OWN_CRATES}_{known}"))
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    use super::parse_filter;

    #[test]
    fn a_filter_sets_the_levels_of_drovers_crates() {
        for (written, target, level, is_logged) in [
            ("", "drover_server::gateway", Level::INFO, true),
            ("", "drover_server::gateway", Level::DEBUG, false),
            ("TRACE", "drover::commands", Level::TRACE, true),
            ("off", "drover_store", Level::ERROR, false),
            ("Drover-Server=debug", "drover_server::gateway", Level::DEBUG, true),
            ("drover_server=debug", "drover_store", Level::INFO, true),
            (" drover_server = debug, warn,", "drover_server::gateway", Level::DEBUG, true),
            (" drover_server = debug, warn,", "drover_store", Level::INFO, false),
        ] {
            assert_eq!(parse_filter(written).unwrap().would_enable(target, &level), is_logged, "{written}: {target}");
        }
    }

    #[test]
    fn every_crate_can_be_named_and_a_misspelt_one_is_refused() {
        for folder in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/..")).unwrap() {
            let name = folder.unwrap().file_name().into_string().unwrap();
            let is_library = !["drover", "testkit", "fuzz"].contains(&name.as_str());
            assert_eq!(parse_filter(&format!("drover_{name}=debug")).is_ok(), is_library, "{name}");
        }
        assert!(parse_filter("drover_sever=debug").is_err());
    }

    #[test]
    fn no_filter_lets_a_dependency_log() {
        for target in ["hyper_util::client", "h2", "reqwest", "rmcp::service", "tokio_postgres", "tungstenite"] {
            assert!(!parse_filter("trace").unwrap().would_enable(target, &Level::ERROR), "{target}");
            assert!(parse_filter(&format!("{target}=trace")).is_err(), "{target}");
        }
        assert!(parse_filter("=trace").is_err());
    }
}
