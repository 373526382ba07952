//! [`Proxy`]: what the executor holds for each session.
//!
//! The `Gate` is the state that one proxy's connections share. It judges hosts, and asks a person about them.
//!
//! A `Context` is all that the proxy is told about a command. From it the `Preparer` works out the rules for the
//! network, and the `Setup` that the command needs in order to use the proxy. The `Authority` is the certificate
//! authority that only sandboxed commands trust. An `Event` is a report to the executor, not an entry of a session's log.

use std::{io, path::PathBuf, sync::Arc};

use parking_lot::Mutex;
use tokio::{net::TcpListener, runtime::Handle, sync::watch};

use crate::{Authority, Context, Event, Question, Setup, gate::Gate, prepare::Preparer, serve};

/// One session's proxy. Dropping it ends its tasks and connections.
pub struct Proxy {
    gate: Arc<Gate>,
    preparer: Mutex<Preparer>,
    /// Every task ends when this is dropped.
    _alive: watch::Sender<()>,
}

impl Proxy {
    /// Serves `listener` on the current tokio runtime. It refuses every host until [`Proxy::prepare`] has been called.
    /// `folder` is for the files that commands need. They must be able to read it, and not to write it.
    pub fn start(
        listener: TcpListener,
        authority: Arc<Authority>,
        folder: PathBuf,
        on_event: impl Fn(Event) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        Self::start_with_hosts_file(listener, authority, folder, "/etc/hosts".into(), on_event)
    }

    pub(crate) fn start_with_hosts_file(
        listener: TcpListener,
        authority: Arc<Authority>,
        folder: PathBuf,
        hosts_file: PathBuf,
        on_event: impl Fn(Event) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        Handle::try_current().map_err(io::Error::other)?;
        let preparer = Preparer::new(authority.clone(), folder, listener.local_addr()?)?;
        let (alive, ended) = watch::channel(());
        let gate = Arc::new(Gate::new(authority, hosts_file, ended, Box::new(on_event)));
        gate.spawn(serve::accept(gate.clone(), listener));
        Ok(Self { gate, preparer: Mutex::new(preparer), _alive: alive })
    }

    /// Makes `context` govern all new connections and requests, and says what the next command needs. It blocks, but
    /// reads no file unless something has changed.
    pub fn prepare(&self, context: Context) -> io::Result<Setup> {
        let mut preparer = self.preparer.lock();
        let policy = context.policy.clone();
        let prepared = preparer.prepare(context)?;
        self.gate.govern(policy, prepared.network.clone());
        Ok(prepared.setup.clone())
    }

    /// The unanswered questions, one for each host. A question stays even if its command gives up.
    pub fn questions(&self) -> Vec<Question> {
        self.gate.questions.lock().unanswered()
    }

    /// Answers a question, for its host and until [`Proxy::begin_turn`]. `None` means that nobody could be asked: it
    /// refuses the connections that wait, and is not remembered.
    pub fn answer(&self, id: u64, answer: Option<bool>) {
        self.gate.questions.lock().answer(id, answer);
    }

    /// Forgets the answers.
    pub fn begin_turn(&self) {
        self.gate.questions.lock().forget_answers();
    }

    /// One sentence for each distinct thing that was refused since the last call.
    pub fn take_refusals(&self) -> Vec<String> {
        self.gate.take_refusals()
    }
}
