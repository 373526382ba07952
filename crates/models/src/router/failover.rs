//! Tries keys and fallbacks in turn, until a reply begins.
//!
//! A *route* is one `provider/model` that the requested name stands for, with its keys. A key that has failed lately is
//! *suspect*, and is tried last.
//!
//! The `pool` remembers which keys have failed. An `Exchange` is a reply that has begun, and a `Failure` is an error
//! with advice on when to retry. A model's `facts` are its token limits and prices.
//!
//! An `Encode` makes the request for one route. It gives `None` if the route has no such request, as for a count of
//! tokens, and the result is then `Ok(None)`.

use std::time::Duration;

use drover_config::Settings;

use super::attempt::{Attempt, Encode};
use super::failure::{Failure, SUSPECT_MODEL_FOR};
use super::pool::{KeyId, KeyStatus, hash};
use super::{Exchange, Route, Router, routes};
use crate::{Error, Kind, Prompt, Target, cloud};

/// How long a key that was refused is tried last.
const SUSPECT_KEY_FOR: Duration = Duration::from_mins(10);

/// How many keys may meet a server error before the model is taken to be down, and its other keys are skipped.
const MAX_SERVER_ERRORS: u32 = 2;

/// One key of one route.
struct Choice<'a> {
    route: usize,
    key: Option<&'a str>,
    key_id: KeyId,
    /// Whether it is the route's first key for this conversation. A conversation keeps to one key, for the provider's
    /// cache.
    is_preferred: bool,
}

impl Router {
    /// Asks for the native agent's reply, with the provider's settings for it.
    pub async fn stream(&self, settings: &Settings, model: &str, prompt: &mut Prompt) -> Result<Exchange, Failure> {
        self.stream_excluding_models(settings, model, &[], prompt).await
    }

    /// The same, but the `skipped` models of an alias are not asked while it has another.
    pub async fn stream_excluding_models(
        &self,
        settings: &Settings,
        model: &str,
        skipped: &[String],
        prompt: &mut Prompt,
    ) -> Result<Exchange, Failure> {
        let encode: Encode = |prompt, Route { provider, .. }, target| {
            prompt.apply_provider_settings(
                provider.max_output_tokens.map(u64::from),
                provider.temperature,
                provider.web_search,
            );
            prompt.encode(target).map(Some)
        };
        let mut routes = routes(settings, model)?;
        if routes.iter().any(|route| !route.is_among(skipped)) {
            routes.retain(|route| !route.is_among(skipped));
        }
        self.fail_over(settings, model, routes, prompt, encode).await?.ok_or_else(|| no_usable_model(model))
    }

    /// Whether `model` stands for one that can be asked, and is neither `answered` nor `skipped`.
    pub fn has_fallback(settings: &Settings, model: &str, answered: &str, skipped: &[String]) -> bool {
        let routes = routes(settings, model).unwrap_or_default();
        routes.iter().any(|route| route.name != answered && !route.is_among(skipped))
    }

    /// Asks for a reply to the prompt as it is.
    pub async fn send(&self, settings: &Settings, model: &str, prompt: &mut Prompt) -> Result<Exchange, Failure> {
        let encode: Encode = |prompt, _, target| prompt.encode(target).map(Some);
        let begun = self.fail_over(settings, model, routes(settings, model)?, prompt, encode).await?;
        begun.ok_or_else(|| no_usable_model(model))
    }

    /// The provider's own count of the prompt's tokens, if its dialect has one.
    pub async fn count_tokens(
        &self,
        settings: &Settings,
        model: &str,
        prompt: &mut Prompt,
    ) -> Result<Option<u64>, Failure> {
        let encode: Encode = |prompt, route, target| {
            if cloud::counts_tokens(route.provider) { prompt.encode_count(target) } else { Ok(None) }
        };
        let begun = self.fail_over(settings, model, routes(settings, model)?, prompt, encode).await?;
        let Some(mut exchange) = begun else { return Ok(None) };
        while exchange.advance().await? {}
        Ok(Some(exchange.decoder().usage().input))
    }

    async fn fail_over(
        &self,
        settings: &Settings,
        model: &str,
        routes: Vec<Route<'_>>,
        prompt: &mut Prompt,
        encode: Encode,
    ) -> Result<Option<Exchange>, Failure> {
        let conversation = |route: &Route| hash((prompt.conversation_hash(), &route.provider.name));
        let conversations: Vec<_> = routes.iter().map(conversation).collect();
        let mut server_errors = vec![0; routes.len()];
        let mut best: Option<Failure> = None;

        for Choice { route: at, key, key_id, is_preferred } in self.choices(&routes, &conversations) {
            let route = &routes[at];
            let failure = if server_errors[at] >= MAX_SERVER_ERRORS {
                continue;
            } else if let KeyStatus::RateLimited(wait) = self.pool.status(key_id) {
                let message = format!("every key is rate-limited; try again in {} s", wait.as_secs() + 1);
                Failure::rate_limited(route.name, Error::new(Kind::RateLimited, message), wait)
            } else {
                let mut error = match self.attempt_with_key(settings, route, key, prompt, encode).await {
                    Err(error) => error.redact(key.unwrap_or_default()),
                    Ok(exchange) => {
                        self.pool.record_success(key_id);
                        if !is_preferred && let Some(key) = key {
                            self.pool.record_failover(conversations[at], key);
                        }
                        return Ok(exchange);
                    }
                };
                match error.kind {
                    Kind::RateLimited => {
                        let wait = self.pool.record_rate_limit(key_id, error.retry_after);
                        Failure::rate_limited(route.name, error, wait)
                    }
                    Kind::BadKey | Kind::Quota => {
                        self.pool.mark_suspect(key_id, SUSPECT_KEY_FOR);
                        if error.kind == Kind::Quota {
                            error.message += " (add credit or raise the limit at the provider, or use another model)";
                        } else {
                            let advice = route.refused_key_advice(settings, key, &error.message);
                            error.message += &advice;
                        }
                        Failure::from_error(route.name, error)
                    }
                    Kind::Transient | Kind::UnknownModel => {
                        self.pool.mark_suspect(key_id, SUSPECT_MODEL_FOR);
                        // With no answer at all, the key cannot be the cause.
                        server_errors[at] += if error.status.is_some() { 1 } else { MAX_SERVER_ERRORS };
                        Failure::from_error(route.name, error)
                    }
                    // This provider cannot be sent the request, since its dialect cannot express that or its
                    // certificate is not trusted. The next model's provider may take it.
                    _ if error.is_untranslatable || error.is_untrusted => {
                        server_errors[at] = MAX_SERVER_ERRORS;
                        Failure::from_error(route.name, error)
                    }
                    _ => return Err(Failure::from_error(route.name, error)),
                }
            };
            // The message stays out of the log, since a provider may quote the prompt or the key in it.
            tracing::debug!(kind = ?failure.error.kind, status = ?failure.error.status, "a model call failed");
            best = Some(match best {
                Some(best) => best.most_promising(failure),
                None => failure,
            });
        }
        Err(best.unwrap_or_else(|| no_usable_model(model)))
    }

    /// Every key of every route, in the order to try them.
    fn choices<'a>(&self, routes: &[Route<'a>], conversations: &[u64]) -> Vec<Choice<'a>> {
        let mut choices = Vec::new();
        for (at, route) in routes.iter().enumerate() {
            let mut keys = route.keys.clone();
            self.pool.sort_keys(conversations[at], &mut keys);
            let keyless = keys.is_empty().then_some(None);
            choices.extend(keys.into_iter().map(Some).chain(keyless).enumerate().map(|(place, key)| {
                let key_id = KeyId(hash((&route.provider.base_url, route.name, key)));
                Choice { route: at, key, key_id, is_preferred: place == 0 }
            }));
        }
        choices.sort_by_cached_key(|choice| self.pool.status(choice.key_id) == KeyStatus::Suspect);
        choices
    }

    /// Makes an attempt with `key`, or with the key that the provider's command prints. If that one is refused, the
    /// command is asked once for a new one.
    async fn attempt_with_key(
        &self,
        settings: &Settings,
        route: &Route<'_>,
        key: Option<&str>,
        prompt: &mut Prompt,
        encode: Encode,
    ) -> Result<Option<Exchange>, Error> {
        let mut printed = self.key_commands.key(settings, route.provider, None).await?;
        let mut may_renew = printed.is_some();
        loop {
            let result = self.attempt(settings, route, printed.as_deref().or(key), prompt, encode).await;
            let refusal = match result {
                Err(error) if error.kind == Kind::BadKey && may_renew => error,
                other => return other,
            };
            let renewed = self.key_commands.key(settings, route.provider, printed.as_deref()).await?;
            if renewed == printed {
                return Err(refusal);
            }
            printed = renewed;
            may_renew = false;
        }
    }

    async fn attempt(
        &self,
        settings: &Settings,
        route: &Route<'_>,
        key: Option<&str>,
        prompt: &mut Prompt,
        encode: Encode,
    ) -> Result<Option<Exchange>, Error> {
        let Route { provider, model, .. } = route;
        let prices_are_listed = provider.preset.is_some_and(|preset| preset.name == "openrouter");
        // The closure says whether to ask the provider for its list of models first.
        let facts = self.facts(settings, route, |_| prices_are_listed).await;
        let mut target = Target::new(provider, model, &facts);
        // For a server that may be local, lowers the limit on output to what the prompt leaves of the window.
        self.fit_output(route, facts.context_window, prompt, &mut target);
        Attempt { router: self, route, key, target: &target, rates: facts.rates, encode }.begin(prompt).await
    }
}

fn no_usable_model(model: &str) -> Failure {
    Failure::permanent(Kind::UnknownModel, format!("{model:?} does not name any model that can be used"))
}
