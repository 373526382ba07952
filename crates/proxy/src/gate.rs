//! [`Gate`]: what one proxy's connections share, and the judging of a host's name, which may wait for a person.

use std::{collections::BTreeSet, mem, path::PathBuf, sync::Arc};

use drover_policy::{HostFacts, HostPolicy, HostVerdict};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

use crate::{
    Authority, Event, Question,
    endpoint::Endpoint,
    failure::Failure,
    network::Network,
    questions::{Questions, Waiter},
};

const MAX_REFUSALS: usize = 32;
const MAX_REACHED_HOSTS: usize = 1024;
const MAX_PROGRAMS: usize = 8;

/// The policy and the user's settings, as they are at one moment.
#[derive(Default)]
pub struct Snapshot {
    pub policy: HostPolicy,
    pub network: Arc<Network>,
}

/// The state of one proxy.
pub struct Gate {
    /// Signs the certificates with which the proxy plays the part of a registry.
    pub authority: Arc<Authority>,
    /// `/etc/hosts`, except in tests.
    pub hosts_file: PathBuf,
    pub questions: Mutex<Questions>,
    /// Limits how many `git` and `ssh` programs run on behalf of commands.
    pub programs: Semaphore,
    snapshot: Mutex<Arc<Snapshot>>,
    refusals: Mutex<Vec<String>>,
    reached: Mutex<BTreeSet<String>>,
    /// Closes when the proxy is dropped.
    ended: watch::Receiver<()>,
    on_event: Box<dyn Fn(Event) + Send + Sync>,
}

/// How the judging of a name goes on.
enum Step {
    Admit(HostFacts),
    Wait { waiter: Waiter, is_new_question: bool },
}

impl Gate {
    pub fn new(
        authority: Arc<Authority>,
        hosts_file: PathBuf,
        ended: watch::Receiver<()>,
        on_event: Box<dyn Fn(Event) + Send + Sync>,
    ) -> Self {
        Self {
            authority,
            hosts_file,
            questions: Mutex::default(),
            programs: Semaphore::new(MAX_PROGRAMS),
            snapshot: Mutex::default(),
            refusals: Mutex::default(),
            reached: Mutex::default(),
            ended,
            on_event,
        }
    }

    /// Runs a task until it ends or the proxy is dropped.
    pub fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        let mut ended = self.ended.clone();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = ended.changed() => {}
                _ = task => {}
            }
        });
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.lock().clone()
    }

    /// Puts a policy and settings in force. Connections that wait for something that these settle are judged again.
    pub fn govern(&self, policy: HostPolicy, network: Arc<Network>) {
        let old = self.snapshot();
        if old.policy == policy && Arc::ptr_eq(&old.network, &network) {
            return;
        }
        let new = Arc::new(Snapshot { policy, network });
        let mut questions = self.questions.lock();
        *self.snapshot.lock() = new.clone();
        questions.withdraw(|question| {
            let endpoint = Endpoint { host: question.host.clone(), port: question.port };
            let is_users_own = new.network.registries.is_users_own(&endpoint);
            let facts = HostFacts { is_users_own, ..HostFacts::default() };
            new.policy.judge_name(&question.host, facts) != HostVerdict::Ask
        });
    }

    /// Judges a host by its name, and waits for a person if need be. The result is for judging its addresses.
    pub async fn admit(
        &self,
        endpoint: &Endpoint,
        is_download: bool,
        request: Option<&str>,
    ) -> Result<HostFacts, Failure> {
        let mut answer = None;
        loop {
            let mut waiter = match self.next_step(endpoint, is_download, request, answer)? {
                Step::Admit(facts) => return Ok(facts),
                Step::Wait { waiter, is_new_question } => {
                    if is_new_question {
                        (self.on_event)(Event::Asked);
                    }
                    waiter
                }
            };
            let is_answered = waiter.changed().await.is_ok();
            answer = *waiter.borrow();
            if is_answered && answer.is_none() {
                return Err(Failure::nobody_to_ask(&describe(endpoint, request), &endpoint.host));
            }
        }
    }

    /// Judges and asks under one lock, so that no answer and no new rule can come between the two.
    fn next_step(
        &self,
        endpoint: &Endpoint,
        is_download: bool,
        request: Option<&str>,
        answer: Option<bool>,
    ) -> Result<Step, Failure> {
        let host = &endpoint.host;
        let mut questions = self.questions.lock();
        let snapshot = self.snapshot();
        let registries = &snapshot.network.registries;
        let facts = HostFacts {
            is_download,
            is_users_own: registries.is_users_own(endpoint) || (is_download && registries.serves(endpoint)),
            answer: answer.or_else(|| questions.remembered(host)),
        };
        match snapshot.policy.judge_name(host, facts) {
            HostVerdict::Allow => Ok(Step::Admit(facts)),
            HostVerdict::Refuse(refusal) => {
                // An install makes hundreds of downloads, and one sentence is enough for them all.
                let request = if is_download { None } else { request };
                Err(Failure::by_policy(&describe(endpoint, request), host, &refusal))
            }
            HostVerdict::Ask => {
                if let Some(waiter) = questions.join(host) {
                    return Ok(Step::Wait { waiter, is_new_question: false });
                }
                let id = getrandom::u64().map_err(|error| Failure::unreachable(endpoint, error))? >> 11;
                let question =
                    Question { id, host: host.clone(), port: endpoint.port, request: request.map(str::to_owned) };
                match questions.open(question) {
                    Some(waiter) => Ok(Step::Wait { waiter, is_new_question: true }),
                    None => Err(Failure::too_many_questions(&describe(endpoint, request))),
                }
            }
        }
    }

    pub fn note_reached(&self, host: &str) {
        let is_new = {
            let mut reached = self.reached.lock();
            reached.len() < MAX_REACHED_HOSTS && reached.insert(host.to_owned())
        };
        if is_new {
            (self.on_event)(Event::Reached(host.to_owned()));
        }
    }

    /// Keeps the sentence of a refusal, since most tools do not print what a proxy tells them.
    pub fn note_failure(&self, failure: &Failure) {
        let Failure::Refused(sentence) = failure else { return };
        let mut refusals = self.refusals.lock();
        if refusals.len() < MAX_REFUSALS && !refusals.contains(sentence) {
            refusals.push(sentence.clone());
        }
    }

    pub fn take_refusals(&self) -> Vec<String> {
        mem::take(&mut self.refusals.lock())
    }
}

/// Names a connection in a sentence.
pub fn describe(endpoint: &Endpoint, request: Option<&str>) -> String {
    match request {
        Some(request) => format!("a request that reaches {} ({request})", endpoint.host),
        None => format!("a connection to {endpoint}"),
    }
}
