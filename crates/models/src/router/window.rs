//! The context window that a local server really gives a model: following it, learning it from a prompt that the server
//! has cut, and fitting the limit on output into it.
//!
//! A `Route` is a provider and a model, and a `Target` is what a request to them is encoded for. A provider's *listing*
//! is its list of models. That of a known local server has the window of each model that is loaded.

use std::collections::HashMap;
use std::time::Duration;

use drover_config::Settings;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Route, Router, routes};
use crate::catalog::OWN_SERVERS;
use crate::truncation::{HOW_TO_ENLARGE, describe_cut, was_cut};
use crate::{Prompt, Target, Usage};

/// How long a window that was learnt from a cut holds. The user may have enlarged it since.
const LEARNT_WINDOW_HOLDS_FOR: Duration = Duration::from_mins(30);
/// In a smaller window an agent spends much of its time on compactions.
const MIN_USEFUL_WINDOW: u64 = 32_000;
/// In a larger window, compaction leaves room for any reply that a local model writes.
const MAX_WINDOW_TO_FIT: u64 = 128 << 10;
/// The limit on output moves in such steps, since each change makes the prompt be encoded anew.
const OUTPUT_STEP: u64 = 256;

/// The windows of the models whose prompts have been cut, by `provider/model`, each with when it was learnt.
#[derive(Default)]
pub(super) struct LearntWindows(Mutex<HashMap<String, (u64, Instant)>>);

impl Router {
    /// Takes note of a finished call to a `provider/model`. If the server has silently cut the prompt, it returns a
    /// message that says so, and [`Self::known_limits`] has the real window from then on.
    pub async fn check_window(
        &self,
        settings: &Settings,
        model: &str,
        prompt: &Prompt,
        usage: Usage,
    ) -> Option<String> {
        let route = routes(settings, model).ok()?.swap_remove(0);
        if !self.may_be_local(&route) {
            return None;
        }
        // A count that reaches the estimate needs no closer look.
        let is_cut = usage.input < prompt.estimate_tokens() && was_cut(usage, || prompt.count_words());
        // The call has loaded the model, perhaps with another window than before.
        if is_cut || self.is_local_server(&route) {
            // The duration is the greatest age of a cached listing, so zero fetches it anew.
            Box::pin(self.listing(settings, route.provider, &route.keys, Duration::ZERO)).await.ok();
        }
        if !is_cut {
            return None;
        }
        let window = guess_window(usage.input, prompt.estimate_tokens());
        let mut learnt = self.learnt_windows.0.lock();
        learnt.retain(|_, (_, at)| at.elapsed() < LEARNT_WINDOW_HOLDS_FOR);
        learnt.insert(model.to_owned(), (window, Instant::now()));
        Some(format!("{model}: {}", describe_cut(usage, prompt.count_words())))
    }

    /// A warning, if a local server runs this `provider/model` with a window that is too small for real work.
    pub fn small_window_warning(&self, settings: &Settings, model: &str) -> Option<String> {
        let route = routes(settings, model).ok()?.swap_remove(0);
        let window = self.local_window(&route).filter(|window| *window < MIN_USEFUL_WINDOW)?;
        Some(format!(
            "{model} has a context of only {window} tokens, and coding tasks need at least 64,000; {HOW_TO_ENLARGE}"
        ))
    }

    /// The real window of a model whose prompt has lately been cut. It overrides the settings, which have proved wrong.
    pub(super) fn learnt_window(&self, route: &Route) -> Option<u64> {
        let (guess, at) = self.learnt_windows.0.lock().get(route.name).copied()?;
        (at.elapsed() < LEARNT_WINDOW_HOLDS_FOR).then(|| self.local_window(route).unwrap_or(guess))
    }

    /// Lowers the limit on output to what a prompt leaves of the `known` window. vLLM refuses a request for more, and
    /// Ollama makes room by forgetting the prompt.
    pub(super) fn fit_output(&self, route: &Route, known: Option<u64>, prompt: &Prompt, target: &mut Target) {
        let window = known.into_iter().chain(self.learnt_window(route)).min();
        let Some(window) = window.filter(|window| *window <= MAX_WINDOW_TO_FIT && self.may_be_local(route)) else {
            return;
        };
        // A quarter is added, since the prompt's size is only an estimate.
        let free = window.saturating_sub(prompt.estimate_tokens() / 4 * 5).max(window / 8);
        let limit = ((free / OUTPUT_STEP).max(1) * OUTPUT_STEP).min(target.max_output.unwrap_or(u64::MAX));
        target.max_output = Some(limit);
        if self.is_local_server(route) {
            target.profile.default_output_tokens.get_or_insert(limit);
        }
    }

    /// Whether the provider may be a server that the user runs. The hosted ones refuse a prompt that does not fit.
    fn may_be_local(&self, route: &Route) -> bool {
        // `OWN_SERVERS` are the presets of Ollama, llama.cpp, LM Studio and vLLM.
        route.provider.preset.is_none_or(|preset| OWN_SERVERS.contains(&preset.name)) || self.is_local_server(route)
    }

    fn is_local_server(&self, route: &Route) -> bool {
        self.listings.cached(route.provider).is_some_and(|listing| listing.server.is_some())
    }

    /// The window that a known local server has given for the model.
    fn local_window(&self, route: &Route) -> Option<u64> {
        let listing = self.listings.cached(route.provider).filter(|listing| listing.server.is_some())?;
        listing.context_window(route.model)
    }
}

/// The window of a server that has counted `counted` tokens of about `sent`. Ollama cuts to just over half of its
/// window, and other servers to nearly all of it. Most windows are a power of two.
fn guess_window(counted: u64, sent: u64) -> u64 {
    counted.checked_next_power_of_two().filter(|window| *window < sent).unwrap_or(counted)
}
