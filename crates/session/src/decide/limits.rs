//! Stopping a runaway: a turn that has reached one of its limits, or whose agent keeps repeating itself.

use drover_protocol::{
    Allowance, InteractionId, InteractionOpened, Message, MessageId, Notice, Request, Role, TurnCounters, TurnHeld,
    TurnReleased,
};

use super::{Decided, Decider};
use crate::{limits::Runaway, repeats::Response};

const YOU_ARE_REPEATING: &str =
    "You are repeating the same calls and getting the same results. Try something else, or stop and say why.";

impl Decider<'_> {
    /// The allowance of a turn that has none from a parent.
    pub(super) fn own_allowance(&self, from: TurnCounters) -> Option<Allowance> {
        let own = Allowance { session_id: self.world.session.clone(), turn: self.state.turns, from };
        self.state.allowance().is_none().then_some(own)
    }

    /// Work has met a limit: the session's own, or that of a session below it.
    pub(super) fn hold(&mut self, held: TurnHeld) -> Decided {
        let Some(turn) = self.state.turn.as_ref().filter(|turn| !turn.stopping) else { return Ok(()) };
        let Some(allowance) = turn.limits.allowance.clone() else { return Ok(()) };
        if held.allowance != allowance {
            // A person has let the turn go on since that work began. The session's own work just tries again.
            if held.session_id != self.world.session {
                self.write_to(held.session_id, Notice::Released(TurnReleased { allowance }));
            }
            return Ok(());
        }
        let is_known = |known: &TurnHeld| known.session_id == held.session_id && known.call_id == held.call_id;
        if turn.limits.holds.iter().any(is_known) {
            return Ok(());
        }
        if allowance.session_id != self.world.session {
            self.write_to(allowance.session_id, Notice::Held(held.clone()));
        }
        self.emit(held)
    }

    /// The top of the tree says that the work may go on.
    pub(super) fn released(&mut self, released: TurnReleased) -> Decided {
        let new = &released.allowance;
        let is_newer = |own: &Allowance| own.session_id == new.session_id && own.turn == new.turn && own != new;
        if self.state.allowance().is_some_and(is_newer) { self.emit(released) } else { Ok(()) }
    }

    /// A person has let the turn go past the limit that was asked about. Whatever is at another limit is held again.
    pub(super) fn release_holds(&mut self) -> Decided {
        let holds = self.state.turn.as_ref().map(|turn| turn.limits.holds.clone()).unwrap_or_default();
        let Some(asked) = holds.first() else { return Ok(()) };
        let released = TurnReleased { allowance: Allowance { from: asked.next, ..asked.allowance.clone() } };
        for held in holds {
            if held.session_id != self.world.session {
                self.write_to(held.session_id, Notice::Released(released.clone()));
            }
        }
        self.emit(released)
    }

    /// The question that the turn must put now about its limits, if there is one.
    pub(super) fn limit_to_ask_about(&self) -> Option<(Runaway, String)> {
        let turn = self.state.turn.as_ref().filter(|turn| !turn.stopping && turn.gate.is_none())?;
        if let Some(held) = turn.limits.holds.first().filter(|held| held.allowance.session_id == self.world.session) {
            return Some((Runaway::TurnLimit, held.reason.clone()));
        }
        let (tokens, limit) = (turn.limits.unmetered_tokens, self.world.max_unmetered_tokens);
        // An agent that has given its answer spends no more.
        (limit > 0 && tokens >= limit && !turn.answered).then(|| {
            let reason = format!(
                "agents under their own login have used {tokens} tokens in this turn; \
                 turn_limits.unpriced_tokens in config.toml sets the limit of {limit}"
            );
            (Runaway::UnmeteredTokens, reason)
        })
    }

    pub(super) fn ask_to_go_on(&mut self, why: Runaway, reason: String) -> Decided {
        let title = match why {
            Runaway::TurnLimit | Runaway::UnmeteredTokens => "This turn is at a limit. Go on for as much again?",
            Runaway::Repeats => "The agent keeps repeating a call. Let it go on?",
        };
        let opened =
            InteractionOpened::new(InteractionId::from_bits(self.fresh()), None, Request::approval(title, reason));
        self.open(InteractionOpened { basis: Some(why.basis().to_owned()), ..opened })
    }

    pub(super) fn respond_to_repeats(&mut self, response: Response) -> Decided {
        match response {
            Response::Tell => {
                self.emit(Message::new(MessageId::from_bits(self.fresh()), Role::System, YOU_ARE_REPEATING))
            }
            Response::Ask(reason) => self.ask_to_go_on(Runaway::Repeats, reason),
            Response::Fail(reason) => self.fail_turn(reason),
        }
    }
}
