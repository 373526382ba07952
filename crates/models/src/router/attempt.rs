//! Sends a request to one model with one key. While it is refused and something is left to try, it is changed and sent
//! again.
//!
//! `Cures` are changes to a request that make a provider take it, and a `Search` proposes them after a refusal. A
//! *guess* is a cure that the error did not point to. A *route* is one `provider/model`, a `Target` is what that model
//! takes, and `Rates` are its prices. An `Outgoing` is an encoded request, and an `Exchange` a reply that has begun.
//! A request is *verbatim* if a gateway client wrote it in the provider's own dialect.

use http::StatusCode;

use super::cures::{self, Cures, Search};
use super::pool::hash;
use super::{Exchange, Route, Router};
use crate::catalog::Rates;
use crate::redaction::without_secrets_of;
use crate::{Error, Kind, Message, Outgoing, Part, Prompt, Request, Role, Target};

/// The least output that every provider lets a request ask for.
const TRIVIAL_REPLY_TOKENS: u64 = 16;
/// How much of a refusal a warning quotes.
const MAX_REASON_CHARS: usize = 300;

/// Makes the request for one route. `None` if its dialect has no such request.
pub(super) type Encode = fn(&mut Prompt, &Route, &Target) -> Result<Option<Outgoing>, Error>;

pub(super) struct Attempt<'a> {
    pub router: &'a Router,
    pub route: &'a Route<'a>,
    pub key: Option<&'a str>,
    pub target: &'a Target,
    pub rates: Option<Rates>,
    pub encode: Encode,
}

impl Attempt<'_> {
    /// `None` if `encode` has nothing to send.
    pub async fn begin(&self, prompt: &mut Prompt) -> Result<Option<Exchange>, Error> {
        let memory = &self.router.cures;
        let conversation = hash((prompt.conversation_hash(), &self.route.provider.base_url, self.route.name));
        let known_cures = memory.recall(conversation);
        let mut cures = known_cures.clone();
        let mut search = Box::new(Search::new(cures.clone()));
        let mut refusal: Option<Error> = None;
        // Whether the first error may be followed by the same request, unchanged.
        let mut may_repeat = !prompt.is_verbatim_for(self.target);
        let mut is_known_to_be_up = false;
        loop {
            let Some((outgoing, mut warnings)) = self.encode_with(&cures, prompt).await? else { return Ok(None) };
            let body = outgoing.body.clone();
            let error = match &refusal {
                Some(error) if search.was_refused(&body) => error.clone(),
                _ => match self.send(outgoing).await {
                    Ok(mut exchange) => {
                        // The provider may only have recovered meanwhile, and then nothing needs to be left out.
                        if search.is_guessing() {
                            if let Some(unchanged) = Box::pin(self.try_once(&known_cures, prompt)).await {
                                memory.record_success(conversation, known_cures);
                                return Ok(Some(unchanged));
                            }
                            // That try has changed the prompt's adjustments, so those of `exchange` are put back.
                            cures::apply(&cures, prompt, self.target, &self.router.images).await;
                        }
                        if let Some(error) = &refusal
                            && !warnings.is_empty()
                        {
                            let reason: String = error.message.chars().take(MAX_REASON_CHARS).collect();
                            let model = self.route.name;
                            warnings.insert(
                                0,
                                format!("{model} refused a request, and accepted it after Drover changed it: {reason}"),
                            );
                        }
                        exchange.warnings = warnings;
                        memory.record_success(conversation, cures);
                        return Ok(Some(exchange));
                    }
                    Err(mut error) => {
                        let is_internal = is_internal_error(&error);
                        // An error of unclear cause must come twice before the request is changed.
                        if std::mem::take(&mut may_repeat) {
                            // `record_internal_error` is true after so many 500s in a row that the content may be the
                            // cause.
                            is_known_to_be_up = is_internal
                                && memory.record_internal_error(conversation)
                                && Box::pin(self.answers_trivial_request()).await;
                            // An unexplained error is a 400 whose message gives no reason that is known here.
                            if is_known_to_be_up || Search::is_unexplained(&error) {
                                continue;
                            }
                        }
                        // The provider is up, so its 500 counts as a refusal of the content, which a cure may help.
                        if is_internal && is_known_to_be_up {
                            error.kind = Kind::Invalid;
                        }
                        search.add_error(&error, &body, prompt, self.target);
                        error
                    }
                },
            };
            let Some(next) = search.next_cures(prompt.request(), self.target) else {
                // The error may be due to anything in the conversation, and no cure has helped.
                if search.may_guess() {
                    memory.record_refusal(conversation, prompt.request().messages.len());
                }
                return Err(Search::final_error(error, prompt, self.target));
            };
            cures = next;
            refusal = Some(error);
        }
    }

    /// The request with these cures, and the warnings about what they leave out.
    async fn encode_with(&self, cures: &Cures, prompt: &mut Prompt) -> Result<Option<(Outgoing, Vec<String>)>, Error> {
        let warnings = cures::apply(cures, prompt, self.target, &self.router.images).await;
        let Some(mut outgoing) = (self.encode)(prompt, self.route, self.target)? else { return Ok(None) };
        // Some models begin with reasoning that has no opening tag. The decoder expects what this one did last.
        outgoing.decoder.use_known_starts(&self.router.known_starts);
        Ok(Some((outgoing, warnings)))
    }

    async fn send(&self, outgoing: Outgoing) -> Result<Exchange, Error> {
        let begun = Exchange::begin(&self.router.http, self.route, self.key, outgoing, self.rates).await;
        begun.map_err(|error| without_secrets_of(self.route.provider, self.key, error))
    }

    /// The reply to the request with just these cures, if the provider takes that.
    async fn try_once(&self, cures: &Cures, prompt: &mut Prompt) -> Option<Exchange> {
        let (outgoing, warnings) = self.encode_with(cures, prompt).await.ok()??;
        let mut exchange = self.send(outgoing).await.ok()?;
        exchange.warnings = warnings;
        Some(exchange)
    }

    /// Whether the model answers a request of one word. Local servers give status 500 for content that they cannot
    /// take, and only this tells that from an outage.
    async fn answers_trivial_request(&self) -> bool {
        let messages = vec![Message::new(Role::User, vec![Part::Text("Hello".into())])];
        let request = Request { messages, stream: true, max_tokens: Some(TRIVIAL_REPLY_TOKENS), ..Request::default() };
        self.try_once(&Cures::default(), &mut Prompt::new(request)).await.is_some()
    }
}

fn is_internal_error(error: &Error) -> bool {
    error.kind == Kind::Transient
        && error.status == Some(StatusCode::INTERNAL_SERVER_ERROR)
        && !error.is_malformed_reply
}
