//! The proxy through which a session's sandboxed commands reach the network. It knows nothing of namespaces, or of how
//! a person is asked.
//!
//! Before each command, `prepare` reads the user's `settings`, and gives the command its `variables`. Connections
//! arrive in `serve`. The `gate` judges each host, and `dial` connects to it. Most hosts get a plain `tunnel`. For the
//! `registries`, the proxy ends TLS, so that `forward` can tell a download from an upload, and add the credentials.
//!
//! This crate is internal: its API may change in any release.

mod authority;
mod credential;
mod crypto;
mod dial;
mod endpoint;
mod event;
mod failure;
mod files;
mod forward;
mod gate;
mod git_login;
mod go_module;
mod hangup;
mod headers;
mod http_server;
mod java_store;
mod limits;
mod network;
mod pem;
mod prepare;
mod program;
mod proxy;
mod questions;
mod registries;
mod remotes;
mod resolve;
mod scrub;
mod secrets;
mod serve;
mod settings;
mod socks;
mod socks_server;
mod ssh;
mod system_roots;
#[cfg(test)]
mod tests;
mod trust;
mod tunnel;
mod upstream;
mod url_text;
mod user_proxy;
mod variables;
mod verifier;

pub use authority::Authority;
pub use event::Event;
pub use prepare::{Context, Setup, Substitute};
pub use proxy::Proxy;
pub use questions::Question;
