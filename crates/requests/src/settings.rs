//! Refusing work that needs a broken setting.
//!
//! A setting is *broken* if `config.toml` has an error in it. `load_error_at` gives that error, unless an earlier good
//! value is still in use.

use drover_config::Settings;

use crate::error::{Error, Result};

/// Fails if one of these top-level keys or sections is broken, and has had no good value since the server started.
///
/// Its default must not stand in for it: that may allow more, or keep less, than the user has asked for.
pub fn require_settings(settings: &Settings, keys: &[&str]) -> Result<()> {
    match keys.iter().find_map(|key| settings.load_error_at(&[key])) {
        Some(problem) => Err(Error::invalid("bad_settings", format!("fix the settings first: {problem}"))),
        None => Ok(()),
    }
}
