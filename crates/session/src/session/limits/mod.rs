//! What keeps a turn from running away: its limits, budgets, and the watch for an agent that repeats itself.
//!
//! A tree of sessions has one *allowance*, which says from where the limits of the turn at its top count. A session that
//! reaches a limit is *held*, and signals the top. The top asks a person once, and the answer releases them all.
//!
//! Tokens are *unmetered* if an external agent has used them under its own login, so that the gateway did not count
//! them.
//!
//! A *budget* is a limit on spending that outlasts a turn. A hold's `next` is the counts from which the limits are
//! measured once a person lets the work go on. An interaction's `approval_subject` is a text that says what is
//! approved.

mod repeats;
mod volatile;

use drover_protocol::{
    Allowance, CallId, InteractionOpened, Message, MessageId, Request, Role, RunBudget, Signal, TurnCounters, TurnHeld,
    TurnReleased,
};

use self::repeats::{RepeatAction, Repeats};
use super::{DecideResult, Decider, FoldResult, NO_TURN, State, require};

const YOU_ARE_REPEATING: &str =
    "You are repeating the same calls and getting the same results. Try something else, or stop and say why.";

/// The state of one turn's limits.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Limits {
    /// `None` until the turn is prepared or has its parent's message.
    allowance: Option<Allowance>,
    /// The work that is held: the session's own and, at the top of a tree, that of the sessions below it.
    pub holds: Vec<TurnHeld>,
    /// The tokens that agents under their own login have reported. The meter does not see those.
    pub unmetered_tokens: u64,
    pub repeats: Repeats,
}

impl Limits {
    pub fn holds_call(&self, id: &CallId) -> bool {
        self.holds.iter().any(|held| held.call_id.as_ref() == Some(id))
    }

    pub fn run_budget(&self) -> Option<RunBudget> {
        self.allowance.as_ref()?.run_budget
    }

    /// Takes an allowance, unless the turn has one.
    pub fn set_allowance_if_none(&mut self, allowance: Option<Allowance>) {
        if self.allowance.is_none() {
            self.allowance = allowance;
        }
    }

    pub fn release(&mut self, released: &TurnReleased) {
        self.allowance = Some(released.allowance.clone());
        self.holds.clear();
    }

    pub fn add_unmetered(&mut self, tokens: u64) {
        self.unmetered_tokens = self.unmetered_tokens.saturating_add(tokens);
    }

    pub fn forget_repeats(&mut self) {
        self.repeats = Repeats::default();
    }
}

/// Why a turn asks whether to go on. It is stored as the interaction's `approval_subject`.
///
/// A spent budget asks too. Its `approval_subject` is the list of waivers that an approval gives.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Cause {
    TurnLimit,
    UnmeteredTokens,
    Repeats,
}

impl Cause {
    fn as_str(self) -> &'static str {
        match self {
            Self::TurnLimit => "turn-limit",
            Self::UnmeteredTokens => "unmetered-tokens",
            Self::Repeats => "repeats",
        }
    }

    /// `None` if the question is about a budget.
    fn of(question: &InteractionOpened) -> Option<Self> {
        let stored_cause = question.approval_subject.as_deref()?;
        [Self::TurnLimit, Self::UnmeteredTokens, Self::Repeats].into_iter().find(|cause| cause.as_str() == stored_cause)
    }
}

/// A question to put to a person.
pub(super) struct LimitQuestion {
    cause: Cause,
    reason: String,
}

impl State {
    /// The counts from which this turn's limits are measured.
    pub fn allowance(&self) -> Option<&Allowance> {
        self.turn.as_ref()?.limits.allowance.as_ref()
    }

    /// Whether the turn may begin nothing new until a person has answered, here or at the top of its tree.
    pub(super) fn is_held(&self) -> bool {
        self.turn.as_ref().is_some_and(|turn| turn.limit_question.is_some() || !turn.limits.holds.is_empty())
    }

    pub(super) fn on_turn_held(&mut self, held: &TurnHeld) -> FoldResult {
        let turn = self.turn_mut()?;
        if held.ends_run {
            turn.run.reached_limit = Some(held.reason.clone());
        } else {
            turn.limits.holds.push(held.clone());
        }
        Ok(())
    }

    pub(super) fn open_limit_question(&mut self, question: &InteractionOpened) -> FoldResult {
        let turn = self.turn_mut()?;
        require(turn.limit_question.is_none(), "a question about a limit is open already")?;
        turn.limit_question = Some(question.clone());
        // At a turn's limit or a budget, the gateway holds an external agent's model call. In these cases nothing does.
        if matches!(Cause::of(question), Some(Cause::UnmeteredTokens | Cause::Repeats))
            && let Some(external) = turn.driver.external_mut()
        {
            external.pause();
        }
        Ok(())
    }

    pub(super) fn close_limit_question(&mut self, is_allowed: bool) -> FoldResult {
        let turn = self.turn.as_mut().ok_or(NO_TURN)?;
        let question = turn.limit_question.take().ok_or("no question about a limit is open")?;
        if !is_allowed {
            return Ok(());
        }
        match Cause::of(&question) {
            // `turn.released` follows.
            Some(Cause::TurnLimit) => {}
            Some(Cause::UnmeteredTokens) => turn.limits.unmetered_tokens = 0,
            Some(Cause::Repeats) => turn.limits.forget_repeats(),
            None => {
                let waivers = question.approval_subject.unwrap_or_default();
                self.grants.waivers.extend(waivers.split_whitespace().map(str::to_owned));
            }
        }
        Ok(())
    }
}

impl Decider<'_> {
    /// A new allowance that counts from these counters, unless the turn has one from its parent.
    pub(super) fn new_allowance_if_none(&self, from: TurnCounters) -> Option<Allowance> {
        if self.state.allowance().is_some() {
            return None;
        }
        let run_budget = self.state.new_run_budget(from);
        Some(Allowance { session_id: self.world.session.clone(), turn: self.state.turns, from, run_budget })
    }

    /// Holds work that has met a limit: the session's own, or that of a session below it.
    pub(super) fn hold_at_limit(&mut self, held: TurnHeld) -> DecideResult {
        let Some(turn) = self.state.active_turn() else { return Ok(()) };
        let Some(allowance) = turn.limits.allowance.clone() else { return Ok(()) };
        if held.allowance != allowance {
            // A person has let the turn go on since that work began. The session's own work just tries again.
            if held.session_id != self.world.session {
                self.outbox.send(held.session_id, Signal::Released(TurnReleased { allowance }));
            }
            return Ok(());
        }
        if held.ends_run {
            return self.emit(held);
        }
        let is_known = |known: &TurnHeld| known.session_id == held.session_id && known.call_id == held.call_id;
        if turn.limits.holds.iter().any(is_known) {
            return Ok(());
        }
        if allowance.session_id != self.world.session {
            self.outbox.send(allowance.session_id, Signal::Held(held.clone()));
        }
        self.emit(held)
    }

    /// Takes the signal, from the top of the tree, that the work may go on.
    pub(super) fn handle_release(&mut self, released: TurnReleased) -> DecideResult {
        let new = &released.allowance;
        let is_replaced = |own: &Allowance| own.session_id == new.session_id && own.turn == new.turn && own != new;
        if self.state.allowance().is_some_and(is_replaced) { self.emit(released) } else { Ok(()) }
    }

    /// Lets all held work go past the limit that a person was asked about. Whatever is at another limit is held again.
    fn release_holds(&mut self) -> DecideResult {
        let Some(turn) = &self.state.turn else { return Ok(()) };
        let Some(asked) = turn.limits.holds.first() else { return Ok(()) };
        let released = TurnReleased { allowance: Allowance { from: asked.next, ..asked.allowance.clone() } };
        for held in &turn.limits.holds {
            if held.session_id != self.world.session {
                self.outbox.send(held.session_id.clone(), Signal::Released(released.clone()));
            }
        }
        self.emit(released)
    }

    /// The question that the turn must put now about its limits, if there is one.
    pub(super) fn limit_to_ask_about(&self) -> Option<LimitQuestion> {
        let turn = self.state.active_turn().filter(|turn| turn.limit_question.is_none())?;
        if let Some(held) = turn.limits.holds.first()
            && held.allowance.session_id == self.world.session
        {
            return Some(LimitQuestion { cause: Cause::TurnLimit, reason: held.reason.clone() });
        }
        let tokens = turn.limits.unmetered_tokens;
        let limit = self.world.max_unmetered_tokens;
        // An agent that has given its answer spends no more.
        if limit == 0 || tokens < limit || turn.has_answered {
            return None;
        }
        let reason = format!(
            "agents that use their own login have used {tokens} tokens in this turn; turn_limits.unpriced_tokens in \
             config.toml sets the limit of {limit}"
        );
        Some(LimitQuestion { cause: Cause::UnmeteredTokens, reason })
    }

    pub(super) fn ask_to_go_on(&mut self, LimitQuestion { cause, reason }: LimitQuestion) -> DecideResult {
        let title = match cause {
            Cause::TurnLimit | Cause::UnmeteredTokens => {
                "This turn has reached a limit. Continue, and allow the same amount again?"
            }
            Cause::Repeats => "The agent keeps repeating the same call. Let it continue?",
        };
        let opened = self.new_interaction(None, Request::approval(title, reason));
        self.open_interaction(InteractionOpened { approval_subject: Some(cause.as_str().to_owned()), ..opened })
    }

    pub(super) fn ask_to_overspend(&mut self, body: String, waivers: &[String]) -> DecideResult {
        let opened = self.new_interaction(
            None,
            Request::approval("Continue, and allow spending up to the same budget again?", body),
        );
        self.open_interaction(InteractionOpened { approval_subject: Some(waivers.join(" ")), ..opened })
    }

    /// Asks about a budget that an external agent has spent. Its model call waits at the gateway meanwhile.
    pub(super) fn handle_spent_budget(&mut self, body: String, waivers: &[String]) -> DecideResult {
        let is_waived = waivers.iter().all(|waiver| self.state.grants.waivers.contains(waiver));
        let may_ask = self.state.active_turn().is_some_and(|turn| turn.limit_question.is_none());
        if may_ask && !is_waived { self.ask_to_overspend(body, waivers) } else { Ok(()) }
    }

    pub(super) fn handle_limit_answer(&mut self, question: InteractionOpened, is_allowed: bool) -> DecideResult {
        if !is_allowed {
            self.fail_turn(question.request.body)
        } else if Cause::of(&question) == Some(Cause::TurnLimit) {
            self.release_holds()
        } else {
            Ok(())
        }
    }

    pub(super) fn respond_to_repeats(&mut self, response: RepeatAction) -> DecideResult {
        match response {
            RepeatAction::Warn => {
                self.emit(Message::new(MessageId::from_bits(self.new_id_bits()), Role::System, YOU_ARE_REPEATING))
            }
            RepeatAction::Ask(reason) => self.ask_to_go_on(LimitQuestion { cause: Cause::Repeats, reason }),
            RepeatAction::Fail(reason) => self.fail_turn(reason),
        }
    }
}
