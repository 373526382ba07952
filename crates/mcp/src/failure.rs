//! Why a request to a server failed, in words for a person.

use std::error::Error;

/// A request that gave no result.
#[derive(Clone, Debug)]
pub enum Failure {
    /// The request was not carried out: the server refused it, or it was never sent.
    Refused(String),
    /// The server may or may not have carried it out.
    Unknown(String),
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Self::Refused(why) | Self::Unknown(why)) = self;
        f.write_str(why)
    }
}

pub(crate) fn login_advice(name: &str) -> String {
    format!("it needs a login; run `drover mcp login {name}`")
}

/// The innermost error's text. The outer ones name types of the SDK, and an address that may hold a key.
pub(crate) fn root_cause(error: &(dyn Error + 'static)) -> String {
    let said = std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error).to_string();
    said.split(" for url (").next().unwrap_or_default().chars().take(500).collect()
}
