//! The part of a turn's state that keeps it from running away, and its fold.
//!
//! A tree of sessions has one allowance, which belongs to the turn at its top. A session that reaches a limit is held,
//! and writes to the top. The top asks a person once, and the answer releases them all.

use drover_protocol::{Allowance, CallId, InteractionOpened, TurnHeld};

use crate::State;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Limits {
    /// `None` until the turn is prepared or has its parent's message.
    pub allowance: Option<Allowance>,
    /// What waits for an answer: the session's own work and, at the top of a tree, that of the sessions below it.
    pub holds: Vec<TurnHeld>,
    /// The tokens that agents under their own login have reported. The meter does not see those.
    pub unmetered_tokens: u64,
}

impl Limits {
    pub fn holds_call(&self, id: &CallId) -> bool {
        self.holds.iter().any(|held| held.call_id.as_ref() == Some(id))
    }

    pub fn add_unmetered(&mut self, tokens: u64) {
        self.unmetered_tokens = self.unmetered_tokens.saturating_add(tokens);
    }
}

/// Why a turn asks whether to go on. A spent budget asks too, with its marks as the basis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Runaway {
    TurnLimit,
    UnmeteredTokens,
    Repeats,
}

impl Runaway {
    /// Its name, as the `basis` of the interaction.
    pub fn basis(self) -> &'static str {
        match self {
            Self::TurnLimit => "turn-limit",
            Self::UnmeteredTokens => "unmetered-tokens",
            Self::Repeats => "repeats",
        }
    }

    pub fn of(opened: &InteractionOpened) -> Option<Self> {
        let basis = opened.basis.as_deref().filter(|_| opened.call_id.is_none())?;
        [Self::TurnLimit, Self::UnmeteredTokens, Self::Repeats].into_iter().find(|kind| kind.basis() == basis)
    }
}

impl State {
    pub fn allowance(&self) -> Option<&Allowance> {
        self.turn.as_ref()?.limits.allowance.as_ref()
    }

    /// Whether the turn may begin nothing new until a person has answered, here or at the top of its tree.
    pub(crate) fn is_held(&self) -> bool {
        self.turn.as_ref().is_some_and(|turn| turn.gate.is_some() || !turn.limits.holds.is_empty())
    }

    /// Whether an outside agent's process is to be ended: for good, or until a person has answered.
    pub fn must_end_process(&self) -> bool {
        self.turn.as_ref().is_some_and(|turn| turn.stopping || turn.is_pausing)
    }
}
