//! Watching for the hosts that sandboxed commands ask to reach, and for those that they have reached.
//!
//! A [`Link`] is one open connection to the executor. Watching opens none: where no command has been sent, there is
//! nothing to hear.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::{Connector, Error, Executor, link::Link};
use crate::wire::{HostNews, Reply, Request};

impl Executor {
    /// Waits until other work has opened a link, and gives a watch on it. `None` once the handle is closed.
    pub async fn watch_hosts(&self) -> Option<HostWatch> {
        let link = match &self.connector {
            Connector::Local(connector) => connector.next_open_link().await?,
            Connector::Remote(connector) => connector.next_open_link().await?,
        };
        Some(HostWatch { link })
    }
}

/// A watch on one link. It ends with that link, since the next may lead to an incarnation whose versions start again.
#[derive(Clone)]
pub struct HostWatch {
    link: Arc<Link>,
}

impl HostWatch {
    /// Waits for news whose version is over `seen`. Begin with 0.
    pub async fn news(&self, seen: u64) -> Result<HostNews, Error> {
        self.call(Request::WatchHosts { seen }).await
    }

    /// Answers a question, which is safe to repeat. `None` means that nobody could be asked, or that it was withdrawn.
    pub async fn answer(&self, session: &str, id: u64, answer: Option<bool>) -> Result<(), Error> {
        self.call(Request::AnswerHost { session: session.to_owned(), id, answer }).await
    }

    /// Waits until the link is lost.
    pub async fn ended(&self) {
        self.link.closed.cancelled().await;
    }

    async fn call<T: DeserializeOwned>(&self, request: Request) -> Result<T, Error> {
        match self.link.call(&request, &[]).await.map_err(|error| Error::Refused(error.to_string()))? {
            Some((Reply::Ok(json), _)) => {
                serde_json::from_str(json.get()).map_err(|error| Error::Refused(format!("bad reply: {error}")))
            }
            Some((Reply::Refused(why), _)) => Err(Error::Refused(why)),
            Some((Reply::Unknown, _)) => Err(Error::Unknown),
            None => Err(Error::Unreachable("the connection was lost".into())),
        }
    }
}
