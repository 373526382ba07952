//! The calls that Drover makes to a model for a session: for a reply, a summary, a title or a commit message.

mod commit_message;
mod hook;
pub(crate) mod prompt;
mod reply;
pub(crate) mod summary;
pub(crate) mod title;

use std::sync::Arc;

use drover_accounts::{Caller, Meter};
use drover_config::Settings;
use drover_models::{Message, Part, Prompt, Reply, ReplyDelta, Request, Retry, Role, Router, Stop, StopDetail};
use drover_protocol::{Allowance, SessionId, StepFault, Timestamp, Usage};
use drover_session::Failure;
use drover_store::Store;

/// Makes the model calls of one effect, within the budgets.
pub(crate) struct ModelCaller {
    /// Images are read from it, and the text so far is saved to it.
    pub store: Store,
    pub router: Arc<Router>,
    pub meter: Arc<Meter>,
    pub settings: Arc<Settings>,
    pub session: SessionId,
    /// The session as the meter knows it: who pays for the calls, and which budgets apply.
    pub caller: Caller,
    /// The session's own model. It is set before the first step.
    pub model: String,
    /// The models of an alias that this turn has given up on.
    pub skipped_models: Vec<String>,
    /// The spent budgets that a person has let the session go past.
    pub waivers: Vec<String>,
    /// What the turn's limits count from. Outside a turn there is none.
    pub allowance: Option<Allowance>,
    /// The ids of the session's environments, which its tools can name.
    pub environments: Vec<String>,
    /// The turn has an output schema.
    pub wants_json: bool,
}

/// A model's whole reply.
struct ModelAnswer {
    /// The `provider/model` that gave it.
    pub model: String,
    pub reply: Reply,
    pub stop_detail: StopDetail,
    pub usage: Usage,
    /// What was left out of the request, unless an earlier step has reported it.
    pub warnings: Vec<String>,
    /// A message for the user, if the server has silently cut the prompt.
    pub prompt_cut: Option<String>,
}

impl ModelAnswer {
    pub fn text(&self) -> String {
        let text = |part: &Part| if let Part::Text(text) = part { text.decode().into_owned() } else { String::new() };
        self.reply.parts.iter().map(text).collect()
    }
}

impl ModelCaller {
    /// Makes one call. `show` is given each piece as it arrives.
    async fn call(
        &self,
        model: &str,
        prompt: &mut Prompt,
        show: &mut (dyn FnMut(ReplyDelta) + Send),
    ) -> Result<ModelAnswer, Failure> {
        let meter = &self.meter;
        let caller = &self.caller;
        let checked = meter.check_budgets(&self.settings, caller, &self.waivers).await;
        if let Some(spent) = checked.map_err(|error| Failure::new(StepFault::Transient, error.to_string()))? {
            return Err(Failure { waivers: spent.waivers, ..Failure::new(StepFault::Budget, spent.message) });
        }
        let checked = meter.check_turn(&self.settings, &self.session, self.allowance.as_ref()).await;
        // `held` is the event that makes the session wait for a person, since the turn has reached a limit.
        if let Some(held) = checked.map_err(|error| Failure::new(StepFault::Transient, error.to_string()))? {
            let failure = Failure::new(StepFault::Budget, held.reason.clone());
            return Err(Failure { held: Some(held.into()), ..failure });
        }
        let router = &self.router;
        let settings = &*self.settings;
        let input_tokens = prompt.estimate_tokens();
        let usage_if_abandoned = |waited| router.usage_of_abandoned_call(settings, model, input_tokens, waited);
        let request = router.stream_excluding_models(settings, model, &self.skipped_models, prompt);
        let mut exchange = meter.track(caller, request, usage_if_abandoned).await.map_err(failure_before_reply)?;
        while let Some(piece) = exchange.next().await.map_err(failure)? {
            show(piece);
        }
        let call_usage = exchange.call_usage();
        let used = call_usage.usage;
        let usage = Usage { input_tokens: used.input, output_tokens: used.output, cache_read_tokens: used.cached };
        let prompt_cut = router.check_window(settings, &call_usage.model, prompt, used).await;
        Ok(ModelAnswer {
            prompt_cut,
            model: call_usage.model,
            reply: exchange.reply(),
            stop_detail: exchange.stop_detail(),
            usage,
            warnings: prompt.new_warnings(exchange.warnings()),
        })
    }

    /// The model for titles, summaries and commit messages.
    fn fast_model(&self) -> &str {
        Router::fast_model(&self.settings, &self.model)
    }

    /// Puts one question to the fast model, with no tools.
    async fn ask_fast(&self, instructions: &str, question: String) -> Result<ModelAnswer, Failure> {
        let messages = vec![Message::new(Role::User, vec![Part::Text(question.into())])];
        let request = Request { system: vec![instructions.into()], messages, stream: true, ..Request::default() };
        let answer = self.call(self.fast_model(), &mut Prompt::new(request), &mut drop).await?;
        if answer.reply.stop == Stop::Refusal {
            let error = format!("{} refused to answer ({})", answer.model, answer.stop_detail);
            return Err(Failure::new(StepFault::Fatal, error));
        }
        Ok(answer)
    }
}

/// The failure of a call whose reply had not begun, as the state machine takes it. It may be repeated for as long as
/// an outage lasts, unless the provider has accepted it and may have billed it.
pub fn failure_before_reply(of_router: drover_models::Failure) -> Failure {
    // A stalled request is one that the provider has accepted, but has not begun to answer in time.
    let was_accepted = of_router.error.is_stalled;
    // A tunnel or a proxy gives a 404 of its own while the provider behind it is away.
    let is_from_proxy = of_router.error.is_from_proxy;
    let failure = failure(of_router);
    let is_temporary = matches!(failure.cause, StepFault::Transient | StepFault::RateLimit);
    let is_provider_unavailable = is_from_proxy || (is_temporary && !was_accepted);
    Failure { is_provider_unavailable, ..failure }
}

/// A router's failure, as the state machine takes it.
fn failure(failure: drover_models::Failure) -> Failure {
    let (cause, wait) = match failure.retry {
        _ if failure.error.is_malformed_reply => (StepFault::Unusable, None),
        Retry::Never if failure.is_overflow() => (StepFault::Overflow, None),
        Retry::Never => (StepFault::Fatal, None),
        Retry::AfterBackoff => (StepFault::Transient, None),
        Retry::After(wait) => (StepFault::Transient, Some(wait)),
        Retry::AfterRateLimit(wait) => (StepFault::RateLimit, Some(wait)),
    };
    Failure {
        retry_at: wait.map(|wait| Timestamp::now() + wait),
        status: failure.error.status.map(|status| status.as_u16()),
        is_request_refused: failure.is_refusal(),
        ..Failure::new(cause, failure.to_string())
    }
}

#[cfg(test)]
mod tests {
    use drover_models::{Error, Kind};

    use super::*;

    #[test]
    fn a_stalled_request_is_retried_but_is_no_outage() {
        for is_stalled in [false, true] {
            let mut error = Error::new(Kind::Transient, "no reply");
            error.is_stalled = is_stalled;
            let failure = failure_before_reply(drover_models::Failure { error, retry: Retry::AfterBackoff });
            assert_eq!(failure.cause, StepFault::Transient);
            assert_eq!(failure.is_provider_unavailable, !is_stalled);
        }
    }
}
