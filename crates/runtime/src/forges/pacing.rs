//! When a task polls its forge next, and when its failures are worth a person's attention.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use drover_config::Settings;
use drover_forges::{Error, Forges};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

/// The time between two polls of a forge that is no longer in the settings.
const DEFAULT_INTERVAL: Duration = Duration::from_mins(1);
/// The bounds of the least time between a poll and one that a webhook has hastened.
const SHORTEST_GAP: Duration = Duration::from_millis(500);
const LONGEST_GAP: Duration = Duration::from_secs(16);
/// The longest wait that a forge may ask for. Their rate limits are counted by the hour, or less.
const MAX_ASKED_WAIT: Duration = Duration::from_hours(1);
/// How long reading one pull request, or one repository's issues, may take.
const POLL_TIMEOUT: Duration = Duration::from_mins(5);
/// After this many failed polls in a row, a person is told of a failure that may pass by itself.
const MAX_QUIET_FAILURES: u32 = 3;

/// A random name for each forge's latest webhook, by the forge's name.
pub(super) type Webhooks = BTreeMap<String, String>;

/// Times the polls of one task.
pub(super) struct Pacer {
    forge: String,
    settings: watch::Receiver<Arc<Settings>>,
    webhooks: watch::Receiver<Webhooks>,
    /// The webhook that was the latest when the last poll began.
    seen_webhook: Option<String>,
    /// The least time from a poll to a hastened one. It grows while webhooks keep coming.
    gap: Duration,
    /// How many polls in a row have failed.
    failures: u32,
    /// The forge has asked not to be called before this.
    not_before: Instant,
}

impl Pacer {
    pub fn new(forge: &str, settings: watch::Receiver<Arc<Settings>>, webhooks: watch::Receiver<Webhooks>) -> Self {
        let seen_webhook = webhooks.borrow().get(forge).cloned();
        let forge = forge.to_owned();
        Self { forge, settings, webhooks, seen_webhook, gap: SHORTEST_GAP, failures: 0, not_before: Instant::now() }
    }

    /// The forge's `poll_seconds`.
    pub fn interval(&self) -> Duration {
        Forges::settings(&self.settings.borrow(), &self.forge).map_or(DEFAULT_INTERVAL, |forge| forge.poll)
    }

    /// Makes one poll. A failure gives its message if a person should know of it by now.
    pub async fn poll<T>(&mut self, read: impl Future<Output = Result<T, Error>>) -> Result<T, Option<String>> {
        let too_slow = |_| Error::Unavailable { message: format!("the forge {} is too slow", self.forge), wait: None };
        let error = match tokio::time::timeout(POLL_TIMEOUT, read).await.map_err(too_slow).flatten() {
            Ok(found) => {
                self.failures = 0;
                return Ok(found);
            }
            Err(error) => error,
        };
        self.failures = self.failures.saturating_add(1);
        let Error::Unavailable { wait, .. } = &error else { return Err(Some(error.to_string())) };
        let wait = wait.unwrap_or_default().min(MAX_ASKED_WAIT);
        self.not_before = Instant::now() + wait;
        // The polls that a long wait leaves out would have failed too.
        let is_long_wait = wait >= DEFAULT_INTERVAL * MAX_QUIET_FAILURES;
        Err((self.failures >= MAX_QUIET_FAILURES || is_long_wait).then(|| error.to_string()))
    }

    /// Waits for the next poll: for the interval or `at_most`, a webhook, or a change of the settings, which may have
    /// mended a token. A wait that the forge has asked for comes before all of those.
    pub async fn wait(&mut self, at_most: Duration) {
        let began = Instant::now();
        let longest = self.interval().min(at_most);
        let is_new = |all: &Webhooks| all.get(&self.forge) != self.seen_webhook.as_ref();
        let has_webhook = async { self.webhooks.wait_for(is_new).await.is_ok() };
        let is_hastened = tokio::select! {
            () = tokio::time::sleep(longest) => false,
            Ok(()) = self.settings.changed() => false,
            true = has_webhook => true,
        };
        let waited = began.elapsed();
        if waited >= LONGEST_GAP {
            self.gap = SHORTEST_GAP;
        } else if is_hastened && waited < self.gap {
            sleep_until(began + self.gap.min(longest)).await;
            self.gap = (self.gap * 2).min(LONGEST_GAP);
        }
        sleep_until(self.not_before).await;
        self.seen_webhook = self.webhooks.borrow().get(&self.forge).cloned();
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use drover_config::{Config, Home};

    use super::*;

    /// A pacer for github.com, which is polled once a minute.
    fn pacer() -> (Pacer, watch::Sender<Webhooks>) {
        let home = tempfile::tempdir().unwrap();
        let settings = Config::load(&Home::at(home.path()), Default::default()).changes();
        let webhooks = watch::Sender::default();
        (Pacer::new("github", settings, webhooks.subscribe()), webhooks)
    }

    fn send(webhooks: &watch::Sender<Webhooks>, forge: &str) {
        webhooks.send_modify(|all| all.entry(forge.to_owned()).or_default().push('x'));
    }

    async fn seconds_to_next_poll(pacer: &mut Pacer) -> f64 {
        let began = Instant::now();
        pacer.wait(Duration::MAX).await;
        began.elapsed().as_secs_f64()
    }

    async fn fail(pacer: &mut Pacer, error: Error) -> Option<String> {
        pacer.poll(ready(Err::<(), _>(error))).await.unwrap_err()
    }

    fn down(wait_seconds: Option<u64>) -> Error {
        Error::Unavailable { message: "down".into(), wait: wait_seconds.map(Duration::from_secs) }
    }

    #[tokio::test(start_paused = true)]
    async fn webhooks_hasten_their_own_forge_less_and_less_while_they_keep_coming() {
        let (mut pacer, webhooks) = pacer();
        let mut waits = Vec::new();
        for forge in ["github"; 7].into_iter().chain(["gitlab", "github"]) {
            send(&webhooks, forge);
            send(&webhooks, forge);
            waits.push(seconds_to_next_poll(&mut pacer).await);
        }
        assert_eq!(waits, [0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 16.0, 60.0, 0.5]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_rate_limit_is_waited_out_in_spite_of_a_webhook() {
        let (mut pacer, webhooks) = pacer();
        assert_eq!(fail(&mut pacer, down(Some(90))).await, None);
        send(&webhooks, "github");
        assert_eq!(seconds_to_next_poll(&mut pacer).await, 90.0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_failure_is_told_at_once_only_if_it_will_not_pass_soon() {
        let (mut pacer, _) = pacer();
        for is_told in [false, false, true, true] {
            assert_eq!(fail(&mut pacer, down(None)).await.is_some(), is_told);
        }
        for (error, is_told) in [(Error::Denied("expired".into()), true), (down(Some(900)), true), (down(None), false)]
        {
            pacer.poll(ready(Ok(()))).await.unwrap();
            assert_eq!(fail(&mut pacer, error).await.is_some(), is_told);
        }
        assert!(pacer.poll(std::future::pending::<Result<(), Error>>()).await.is_err());
    }
}
