//! Each session's proxy, and what the proxies have to tell the server: questions about hosts, and the hosts reached.

use std::{
    collections::{HashMap, VecDeque},
    io,
    sync::{Arc, OnceLock},
};

use drover_proxy::{Authority, Event, Proxy};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{State, localhosts};
use crate::{sandbox::Localhost, wire::HostNews};

/// How many sessions keep their proxy before those in which nothing runs lose it.
const MAX_IDLE: usize = 32;
/// How many reached hosts are kept for a server that has not asked yet.
const MAX_REACHED: usize = 1000;

#[derive(Default)]
pub struct Proxies {
    /// Signs the certificates with which the proxies end TLS.
    authority: OnceLock<Result<Arc<Authority>, String>>,
    by_session: Mutex<HashMap<String, Running>>,
    /// Held while a proxy is started, so that no session gets two.
    starting: Mutex<()>,
    news: watch::Sender<News>,
}

/// A proxy, with the localhost that it listens on.
type Running = (Arc<Proxy>, Arc<Localhost>);

#[derive(Default)]
struct News {
    version: u64,
    /// Each with the version that it came in, and its session.
    reached: VecDeque<(u64, String, String)>,
}

impl Proxies {
    /// A session's proxy, which is started at first need. `None` where it can have no localhost. It blocks.
    pub fn of_session(&self, state: &State, session: &str) -> io::Result<Option<Arc<Proxy>>> {
        let _alone = self.starting.lock();
        let localhost = state.sandboxes.localhost(session);
        if localhost.paths.is_empty() {
            return Ok(None);
        }
        let folder = state.sandboxes.scratch.readable(session);
        // Its files go when they have not been used for long.
        let has_files = || {
            folder
                .read_dir()
                .is_ok_and(|mut files| files.any(|file| file.is_ok_and(|it| it.path().extension().is_some())))
        };
        if let Some(proxy) = self.get(session).filter(|_| has_files()) {
            return Ok(Some(proxy));
        }
        let authority =
            self.authority.get_or_init(|| Authority::new().map(Arc::new).map_err(|error| error.to_string()));
        let authority = authority.clone().map_err(io::Error::other)?;
        let listener = localhosts::listen(&state.invocation, &localhost.paths)?;
        let news = self.news.clone();
        let own_session = session.to_owned();
        let on_event = move |event| news.send_modify(|news| news.add(&own_session, event));
        let proxy = Arc::new(Proxy::start(listener, authority, folder, on_event)?);
        if self.by_session.lock().len() >= MAX_IDLE {
            let running = state.effects.sessions();
            self.by_session.lock().retain(|session, _| running.contains(session));
        }
        self.by_session.lock().insert(session.to_owned(), (proxy.clone(), localhost));
        Ok(Some(proxy))
    }

    pub fn get(&self, session: &str) -> Option<Arc<Proxy>> {
        self.by_session.lock().get(session).map(|(proxy, _)| proxy.clone())
    }

    /// Waits for news that is later than the version `seen`.
    pub async fn news(&self, seen: u64) -> HostNews {
        let mut found = HostNews::default();
        if let Ok(news) = self.news.subscribe().wait_for(|news| news.version > seen).await {
            found.version = news.version;
            let new = news.reached.iter().filter(|(version, ..)| *version > seen);
            found.reached = new.map(|(_, session, host)| (session.clone(), host.clone())).collect();
        }
        for (session, (proxy, _)) in self.by_session.lock().iter() {
            found.questions.extend(proxy.questions().into_iter().map(|question| (session.clone(), question)));
        }
        found
    }

    pub fn answer(&self, session: &str, id: u64, answer: Option<bool>) {
        if let Some(proxy) = self.get(session) {
            proxy.answer(id, answer);
            self.announce();
        }
    }

    /// Tells the server that a question has gone.
    pub fn announce(&self) {
        self.news.send_modify(|news| news.version += 1);
    }

    /// Forgets what a person has answered in the session's last turn.
    pub fn begin_turn(&self, session: &str) {
        if let Some(proxy) = self.get(session) {
            proxy.begin_turn();
        }
    }

    pub fn forget(&self, session: &str) {
        self.by_session.lock().remove(session);
    }
}

impl News {
    fn add(&mut self, session: &str, event: Event) {
        self.version += 1;
        if let Event::Reached(host) = event {
            self.reached.push_back((self.version, session.to_owned(), host));
            self.reached.drain(..self.reached.len().saturating_sub(MAX_REACHED));
        }
    }
}
