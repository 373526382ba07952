//! The limits of one run: its steps, its budget, and the denial of whatever would wait for a person.
//!
//! A *run* is all the work that one message leads to. Each task for a child carries the run's limits and what the run
//! has used so far. The child's answer brings back its steps, what was denied to it, and any limit that it has reached.
//! The meter checks the budget before each model call that passes through Drover. The tokens are counted here too, since
//! an agent under its own login passes no meter.

use drover_protocol::{
    Budget, Decision, Denial, InteractionKind, InteractionOpened, PolicyDecided, Resolution, RunBudget, RunLimits,
    RunUsage, TurnCounters, TurnHeld, Verdict,
};

use super::{DecideResult, Decider, State, interactions::Answerer, turn::Turn};

const MAX_DENIAL_CHARS: usize = 300;
/// The reason that is stored with each answer that the run gives by itself.
const NOBODY_TO_ASK: &str = "nobody can be asked in this run";

impl Turn {
    pub fn count_step(&mut self) {
        if self.turn_options.limits.is_some() {
            self.run.steps = self.run.steps.saturating_add(1);
        }
    }

    /// What the run has used, in this turn and before it.
    pub fn run_usage(&self) -> RunUsage {
        if self.turn_options.limits.is_none() {
            return RunUsage::default();
        }
        let before = self.turn_options.used;
        let tokens = self.usage.input_tokens.saturating_add(self.usage.output_tokens);
        RunUsage {
            steps: before.steps.saturating_add(self.run.steps),
            tokens: before.tokens.saturating_add(tokens),
            from: self.limits.run_budget().map(|budget| budget.from),
        }
    }

    /// Lists the actions of a call that the policy has denied.
    pub fn record_policy_denial(&mut self, decided: &PolicyDecided) {
        if self.turn_options.limits.is_none() {
            return;
        }
        for finding in decided.findings.iter().filter(|finding| finding.verdict == Verdict::Deny) {
            let action = one_line(&finding.action);
            self.run.add_denial(Denial { action, reason: one_line(&finding.reason), rules: Vec::new() });
        }
    }

    /// Lists an interaction that has been refused.
    pub fn record_refusal(&mut self, opened: &InteractionOpened, resolution: &Resolution) {
        if self.turn_options.limits.is_none() || !matches!(resolution.decision, Decision::Deny | Decision::Dismiss) {
            return;
        }
        let request = &opened.request;
        // The body of a question about a host only explains the question.
        let action = if opened.host.is_some() || request.body.trim().is_empty() {
            request.title.clone()
        } else {
            format!("{}: {}", request.title.trim_end_matches(['?', ':']), request.body)
        };
        let reason = resolution.reason.as_deref().unwrap_or("a person said no");
        let rules = request.rules.iter().map(|rule| drover_protocol::Rule { project: None, ..rule.clone() }).collect();
        self.run.add_denial(Denial { action: one_line(&action), reason: one_line(reason), rules });
    }
}

fn one_line(text: &str) -> String {
    let mut line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    if let Some((end, _)) = line.char_indices().nth(MAX_DENIAL_CHARS) {
        line.truncate(end);
        line.push('…');
    }
    line
}

impl State {
    /// The limits of the run that the turn under way belongs to.
    pub fn run_limits(&self) -> Option<&RunLimits> {
        self.turn_options()?.limits.as_ref()
    }

    /// The run's budget, for the meter. `now` is what the session and its descendants have spent so far.
    pub(super) fn new_run_budget(&self, now: TurnCounters) -> Option<RunBudget> {
        let options = self.turn_options()?;
        let limit = options.limits.as_ref()?.budget;
        (limit != Budget::default()).then(|| RunBudget { limit, from: options.used.from.unwrap_or(now) })
    }

    /// Says which limit keeps the agent from going on, if one does. For the native agent, ask before each step.
    pub(super) fn exceeded_run_limit(&self) -> Option<String> {
        let turn = self.active_turn()?;
        let RunLimits { budget, max_steps, .. } = turn.turn_options.limits.as_ref()?;
        let used = turn.run_usage();
        // An external agent's step shows only once it is announced, so that one has been counted already.
        let next_step = if turn.driver.external().is_some() { used.steps } else { used.steps.saturating_add(1) };
        if let Some(limit) = max_steps.filter(|limit| next_step > *limit) {
            let steps = if limit == 1 { "step" } else { "steps" };
            return Some(format!("the run has reached its limit of {limit} {steps}"));
        }
        if let Some(limit) = budget.tokens.filter(|limit| used.tokens >= *limit) {
            return Some(format!("the run's budget is spent ({} of {limit} tokens)", used.tokens));
        }
        (self.uses_own_login() && budget.usd.is_some() && budget.tokens.is_none()).then(|| {
            format!(
                "the run has a budget in dollars, but {} works under its own login, which has no known price; \
                 give the run a budget in tokens",
                self.settings.agent
            )
        })
    }
}

impl Decider<'_> {
    /// Records that the run is at a limit. [`Self::enforce_run_limits`] then fails the turn.
    pub(super) fn reach_run_limit(&mut self, reason: String) -> DecideResult {
        let Some(allowance) = self.state.allowance().cloned() else { return self.fail_turn(reason) };
        let session_id = self.world.session.clone();
        self.emit(TurnHeld { session_id, call_id: None, next: allowance.from, allowance, reason, ends_run: true })
    }

    /// Fails the turn if its run is at a limit, or else denies one interaction that the run does not let wait.
    pub(super) fn enforce_run_limits(&mut self) -> DecideResult {
        let Some(limits) = self.state.run_limits() else { return Ok(()) };
        if let Some(reason) = self.state.active_turn().and_then(|turn| turn.run.reached_limit.clone()) {
            return self.fail_turn(reason);
        }
        if !limits.deny_asks {
            return Ok(());
        }
        let Some(opened) = self.state.open_interactions().next() else { return Ok(()) };
        let is_approval = opened.request.kind == InteractionKind::Approval;
        let decision = if is_approval { Decision::Deny } else { Decision::Dismiss };
        let resolution = Resolution { reason: Some(NOBODY_TO_ASK.to_owned()), ..Resolution::new(decision) };
        self.resolve_interaction(opened.id.clone(), resolution, None, Answerer::Run)
    }
}
