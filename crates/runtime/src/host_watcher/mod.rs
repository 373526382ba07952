//! One task for each environment, which brings its executor's news of hosts to the sessions: the questions of commands
//! that wait to reach a host, and the hosts that were reached.
//!
//! Every step is safe to repeat. So a new link or a restarted server just begins again, and several nodes of a cluster
//! may watch one executor.
//!
//! A *host* here is a network host, and a *link* is one connection to an executor.

mod question;
mod reached;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use drover_config::Config;
use drover_exec::{Executor, HostQuestion, HostWatch};
use drover_requests::{Error, Result};
use tokio::task::{AbortHandle, JoinSet};

use self::question::Question;
use crate::sessions::Sessions;

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// A background task that keeps a [`Watcher`] for each environment in the settings.
pub(crate) async fn watch(sessions: Sessions, config: Arc<Config>) {
    let mut changes = config.changes();
    let mut watched = BTreeMap::<String, Executor>::new();
    let mut tasks = JoinSet::new();
    loop {
        let executors = sessions.environments.snapshot().executors.clone();
        for (environment, executor) in &executors {
            if !watched.get(environment).is_some_and(|known| known.shares_connection(executor)) {
                tasks.spawn(Watcher::new(sessions.clone(), environment.clone()).run(executor.clone()));
            }
        }
        watched = executors;
        if changes.changed().await.is_err() {
            // The settings change no more, but the watchers go on.
            tasks.join_all().await;
            return;
        }
        while tasks.try_join_next().is_some() {}
    }
}

/// Watches one environment.
struct Watcher {
    sessions: Sessions,
    environment: String,
    /// The questions of the latest news, by the executor's id. They outlast a link, so that those that the next link
    /// no longer has are withdrawn.
    questions: BTreeMap<u64, OpenQuestion>,
    tasks: JoinSet<()>,
}

struct OpenQuestion {
    question: Question,
    /// The task that asks a person and answers the executor. `None` once its link is lost.
    task: Option<AbortHandle>,
}

impl OpenQuestion {
    fn stop(&mut self) {
        if let Some(task) = self.task.take() {
            task.abort();
        }
    }
}

impl Watcher {
    fn new(sessions: Sessions, environment: String) -> Self {
        Self { sessions, environment, questions: BTreeMap::new(), tasks: JoinSet::new() }
    }

    /// Follows one link after another, until the environment is removed.
    async fn run(mut self, executor: Executor) {
        while let Some(watch) = executor.watch_hosts().await {
            let error = self.follow(&watch).await;
            if !matches!(error, drover_exec::Error::Unreachable(_)) {
                tracing::warn!("cannot watch the hosts that commands reach in {}: {error}", self.environment);
            }
            watch.ended().await;
            self.questions.values_mut().for_each(OpenQuestion::stop);
        }
        self.withdraw_all_but(&BTreeSet::new());
        while self.tasks.join_next().await.is_some() {}
    }

    /// Acts on the news of one link, and returns why there is no more.
    async fn follow(&mut self, watch: &HostWatch) -> drover_exec::Error {
        let mut seen = 0;
        loop {
            let news = match watch.news(seen).await {
                Ok(news) => news,
                Err(error) => return error,
            };
            seen = news.version;
            while self.tasks.try_join_next().is_some() {}
            self.withdraw_all_but(&news.questions.iter().map(|(_, asked)| asked.id).collect());
            for (session, asked) in news.questions {
                self.ask(watch, session, asked);
            }
            for (session, hosts) in reached::by_session(news.reached) {
                self.tasks.spawn(reached::record(self.sessions.clone(), session, hosts));
            }
        }
    }

    /// Starts the task for a question, unless it has one on this link.
    fn ask(&mut self, watch: &HostWatch, session: String, asked: HostQuestion) {
        let id = asked.id;
        if self.questions.get(&id).is_some_and(|open| open.task.is_some()) {
            return;
        }
        let question = Question::new(self.sessions.clone(), self.environment.clone(), session.into(), id);
        let task = self.tasks.spawn(question.clone().ask_and_answer(asked, watch.clone()));
        self.questions.insert(id, OpenQuestion { question, task: Some(task) });
    }

    /// Withdraws the questions for which no command waits any more.
    fn withdraw_all_but(&mut self, waiting: &BTreeSet<u64>) {
        for (_, mut open) in self.questions.extract_if(.., |id, _| !waiting.contains(id)) {
            open.stop();
            self.tasks.spawn(open.question.withdraw());
        }
    }
}

/// Repeats some work for as long as its failure may pass, as when the store is down or the session changes nodes.
async fn retry<T, F: Future<Output = Result<T>>>(work: impl Fn() -> F) -> Result<T> {
    loop {
        match work().await {
            Err(Error::Store(drover_store::Error::Damaged(cause))) => return Err(Error::Quarantined(cause)),
            Err(Error::Store(_) | Error::Busy | Error::Stopping | Error::Unavailable { .. }) => {}
            done => return done,
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}
