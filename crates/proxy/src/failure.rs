//! Why a connection was not made, in words for the model and the person.
//!
//! A [`HostRefusal`] is the policy's reason for refusing a host. A *question* is an open request for a person to
//! approve one.

use std::fmt::Display;

use drover_policy::HostRefusal;

use crate::questions::MAX_QUESTIONS;

/// A connection or a request that did not get through, with one sentence that says why.
#[derive(Debug)]
pub enum ConnectionFailure {
    /// The sandbox stopped it.
    Refused(String),
    /// The network or the server failed, as it would have outside the sandbox.
    Unreachable(String),
}

impl ConnectionFailure {
    /// `what` names the host, and `reason` ends with the remedy.
    pub fn refused(what: &str, reason: impl Display) -> Self {
        Self::Refused(format!("The sandbox refused {what}: {reason}."))
    }

    /// A refusal by the rules, by a person, or because the address is private.
    pub fn by_policy(what: &str, host: &str, refusal: &HostRefusal) -> Self {
        let reason = match refusal {
            HostRefusal::Rule(rule) => {
                let source = rule.source.as_ref().map(|source| format!(" ({source})")).unwrap_or_default();
                format!("the rule `{rule}`{source} denies it, and only the user can remove that rule")
            }
            HostRefusal::Declined => format!("its approval was denied for this turn; {}", remedy(host)),
            HostRefusal::ReadOnly => format!("a read-only session does not ask about hosts; {}", remedy(host)),
            HostRefusal::BrowserUpdates => "a browser calls it by itself, and works without it".to_owned(),
            HostRefusal::Private => format!("its address is private; {}", remedy(host)),
        };
        Self::refused(what, reason)
    }

    pub fn nobody_to_ask(what: &str, host: &str) -> Self {
        Self::refused(what, format!("it needs an approval, and nobody could be asked; {}", remedy(host)))
    }

    pub fn too_many_questions(what: &str) -> Self {
        Self::refused(what, format!("{MAX_QUESTIONS} hosts already wait for an approval; try again after those"))
    }

    pub fn bad_address() -> Self {
        Self::refused("a connection", "its host or its URL is not valid; check the address that the command uses")
    }

    pub fn unreachable(host: impl Display, cause: impl Display) -> Self {
        Self::Unreachable(format!("The sandbox's proxy could not reach {host}: {cause}."))
    }

    pub fn sentence(&self) -> &str {
        match self {
            Self::Refused(sentence) | Self::Unreachable(sentence) => sentence,
        }
    }
}

fn remedy(host: &str) -> String {
    format!("to allow it, the user can run `drover policy allow host {host}`")
}
