//! The figures for Prometheus, counted since the server started.
//!
//! A `Spend` is the tokens and the cost of calls, and a `Kind` is the class of a model call's error.

use std::{collections::HashMap, sync::atomic::AtomicU64, time::Duration};

use drover_models::Kind;
use drover_protocol::Spend;
use drover_requests::{Error, Result};
use parking_lot::Mutex;
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

use super::{Meter, ledger::OTHER_MODELS};

/// The most models that get series of their own. Callers choose the names, and a series is kept for ever.
const MAX_MODELS: usize = 200;

type Labels = Vec<(&'static str, String)>;

/// One model's metrics, kept together so that a call need not look each up by its labels.
struct Series {
    labels: Labels,
    calls: Counter,
    first_output: Histogram,
    latency: Histogram,
    /// Input, cache reads, cache writes and output.
    tokens: [Counter; 4],
}

pub(super) struct Metrics {
    registry: Registry,
    models: Mutex<HashMap<String, Series>>,
    calls: Family<Labels, Counter>,
    unpriced: Family<Labels, Counter>,
    tokens: Family<Labels, Counter>,
    cost: Family<Labels, Counter<f64, AtomicU64>>,
    first_output: Family<Labels, Histogram>,
    latency: Family<Labels, Histogram>,
    failures: Family<Labels, Counter>,
    refusals: Family<Labels, Counter>,
    sessions: Family<Labels, Gauge>,
}

impl Metrics {
    pub fn new() -> Self {
        fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
            registry.register(name, help, metric.clone());
            metric
        }
        let seconds = || {
            Family::<Labels, Histogram>::new_with_constructor(|| Histogram::new(exponential_buckets(0.125, 2.0, 13)))
        };
        let mut registry = Registry::with_prefix("drover");
        let to = &mut registry;
        Self {
            calls: add(to, "model_calls", "Model calls whose reply started", Family::default()),
            unpriced: add(to, "model_unpriced_calls", "Calls whose price is unknown", Family::default()),
            tokens: add(to, "model_tokens", "Tokens; each is of one type", Family::default()),
            cost: add(to, "model_cost_usd", "The cost of the calls whose price is known", Family::default()),
            first_output: add(to, "model_first_output_seconds", "Time from a request to its first output", seconds()),
            latency: add(to, "model_latency_seconds", "Time from a request to the end of its reply", seconds()),
            failures: add(to, "model_failures", "Calls that got no reply from any key or fallback", Family::default()),
            refusals: add(to, "budget_refusals", "Times that a spent budget stopped a call", Family::default()),
            sessions: add(to, "sessions", "Sessions that are not idle", Family::default()),
            models: Mutex::default(),
            registry,
        }
    }

    /// Counts a model call whose reply began.
    pub fn count_call(&self, model: &str, spend: &Spend, first_output: Duration, latency: Duration) {
        let mut models = self.models.lock();
        let model = if models.len() < MAX_MODELS || models.contains_key(model) { model } else { OTHER_MODELS };
        let series = models.entry(model.to_owned()).or_insert_with(|| self.series(model));
        series.calls.inc();
        series.first_output.observe(first_output.as_secs_f64());
        series.latency.observe(latency.as_secs_f64());
        match spend.cost_usd {
            Some(usd) => _ = self.cost.get_or_create(&series.labels).inc_by(usd),
            None => _ = self.unpriced.get_or_create(&series.labels).inc(),
        }
        let Spend { input_tokens, cache_read_tokens: read, cache_write_tokens: written, output_tokens, .. } = *spend;
        let input = input_tokens.saturating_sub(read + written);
        for (tokens, count) in series.tokens.iter().zip([input, read, written, output_tokens]) {
            tokens.inc_by(count);
        }
    }

    /// Counts a model call that got no reply.
    pub fn count_failure(&self, kind: Kind) {
        let cause = match kind {
            Kind::RateLimited => "rate_limit",
            Kind::BadKey | Kind::Quota => "key",
            Kind::Transient => "provider",
            _ => "request",
        };
        self.failures.get_or_create(&vec![("cause", cause.to_owned())]).inc();
    }

    /// Counts a call that a spent budget has stopped.
    pub fn count_refusal(&self, scope: &str) {
        self.refusals.get_or_create(&vec![("scope", scope.to_owned())]).inc();
    }

    fn series(&self, model: &str) -> Series {
        // Nothing in a label may need escaping, or a caller could write lines of its own.
        let label = ("model", model.replace(|c: char| c.is_control() || matches!(c, '"' | '\\'), "_"));
        let tokens = |kind: &str| self.tokens.get_or_create_owned(&vec![label.clone(), ("type", kind.to_owned())]);
        let tokens = ["input", "cache_read", "cache_write", "output"].map(tokens);
        let labels = vec![label];
        Series {
            calls: self.calls.get_or_create_owned(&labels),
            first_output: self.first_output.get_or_create_owned(&labels),
            latency: self.latency.get_or_create_owned(&labels),
            tokens,
            labels,
        }
    }
}

impl Meter {
    /// All metrics, in the OpenMetrics text format.
    pub async fn metrics(&self) -> Result<String> {
        let counts = self.store.counts().await?;
        let quarantined = counts.quarantined.len() as u64;
        for (status, count) in [("running", counts.running), ("waiting", counts.waiting), ("set_aside", quarantined)] {
            self.metrics.sessions.get_or_create(&vec![("status", status.to_owned())]).set(count.cast_signed());
        }
        let mut text = String::new();
        encode(&mut text, &self.metrics.registry).map_err(Error::internal)?;
        Ok(text)
    }
}
