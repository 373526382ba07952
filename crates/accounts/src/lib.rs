//! Who may use the server, and what that has cost: gateway keys, devices, stored secrets and the meter.
//! It knows nothing of turns.
//!
//! This crate is internal: its API may change in any release.

mod ciphers;
mod devices;
mod entries;
mod keys;
mod meter;
mod moved_credentials;
mod providers;
mod secrets;
mod vault;

pub use ciphers::Ciphers;
pub use devices::{Devices, SignInRefusal, TokenUse};
pub use entries::{add_entry, find_entry, remove_entry, update_entry};
pub use keys::{Caller, Keys};
pub use meter::{Meter, MeteredReply};
pub use providers::Providers;
pub use secrets::Secrets;
pub use vault::{CallerEnv, Vault};
