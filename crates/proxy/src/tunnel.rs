//! What follows a `CONNECT`, in HTTP or in SOCKS.
//!
//! The `Gate` is the state that one proxy's connections share. It judges hosts, and asks a person about them.

use std::{convert::Infallible, io, sync::Arc};

use drover_policy::{HostFacts, HostRefusal, HostVerdict};
use hyper::{Request, body::Incoming, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncBufReadExt, BufReader, copy_bidirectional_with_sizes},
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use url::Url;

use crate::{
    dial::{self, Route, Stream},
    endpoint::Endpoint,
    failure::Failure,
    forward::Forwarder,
    gate::{Gate, describe},
    http_server::http_server,
    limits::GREETING_TIMEOUT,
};

const TLS_HANDSHAKE: u8 = 0x16;
const BUFFER_BYTES: usize = 32 * 1024;

/// A connection that a command may make.
pub enum Tunnel {
    /// Bytes pass unread to a host that has been judged.
    Blind(Stream),
    /// The proxy plays the part of this registry or remote, and judges each request.
    Inspected(Endpoint),
}

impl Tunnel {
    /// `endpoint` is `None` if the command has named no valid one.
    pub async fn open(gate: &Gate, endpoint: Option<Endpoint>) -> Result<Self, Failure> {
        let endpoint = endpoint.ok_or_else(Failure::bad_address)?;
        let snapshot = gate.snapshot();
        if snapshot.network.registries.serves(&endpoint) {
            return match snapshot.policy.judge_name(&endpoint.host, HostFacts::default()) {
                HostVerdict::Refuse(refusal @ HostRefusal::Rule(_)) => {
                    Err(Failure::by_policy(&describe(&endpoint, None), &endpoint.host, &refusal))
                }
                _ => Ok(Self::Inspected(endpoint)),
            };
        }
        let facts = gate.admit(&endpoint, false, None).await?;
        let route = Route { endpoint, facts, tool: None };
        Ok(Self::Blind(dial::tunnel(gate, &gate.snapshot(), &route).await?))
    }

    pub async fn run(self, gate: Arc<Gate>, mut client: Stream) -> io::Result<()> {
        match self {
            Self::Blind(mut server) => {
                copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER_BYTES, BUFFER_BYTES).await?;
                Ok(())
            }
            Self::Inspected(endpoint) => inspect(gate, endpoint, client).await,
        }
    }
}

async fn inspect(gate: Arc<Gate>, endpoint: Endpoint, client: Stream) -> io::Result<()> {
    // Some clients send plain HTTP through a tunnel too.
    let mut client = BufReader::new(client);
    let is_tls = timeout(GREETING_TIMEOUT, client.fill_buf()).await??.first() == Some(&TLS_HANDSHAKE);
    let client: Stream = if is_tls { end_tls(&gate, &endpoint, Box::new(client)).await? } else { Box::new(client) };
    let origin = format!("{}://{endpoint}", if is_tls { "https" } else { "http" });
    let forwarder = Arc::new(Forwarder::new(gate));
    let service = service_fn(move |request: Request<Incoming>| {
        // Only the path counts, so a request cannot name another host than its tunnel did.
        let path = request.uri().path_and_query().map(|path| path.as_str()).filter(|path| path.starts_with('/'));
        let url = path.and_then(|path| Url::parse(&format!("{origin}{path}")).ok());
        let forwarder = forwarder.clone();
        async move { Ok::<_, Infallible>(forwarder.respond(url, request).await) }
    });
    let connection = http_server().serve_connection(TokioIo::new(client), service);
    connection.await.map_err(io::Error::other)
}

async fn end_tls(gate: &Gate, endpoint: &Endpoint, client: Stream) -> io::Result<Stream> {
    let acceptor = TlsAcceptor::from(gate.authority.server_config(&endpoint.host)?);
    match timeout(GREETING_TIMEOUT, acceptor.accept(client)).await? {
        Ok(client) => Ok(Box::new(client)),
        Err(error) => {
            let cause = error.get_ref().and_then(|cause| cause.downcast_ref::<rustls::Error>());
            if matches!(cause, Some(rustls::Error::AlertReceived(_))) {
                let reason = "the command does not trust the proxy's certificate; point it at $SSL_CERT_FILE";
                gate.note_failure(&Failure::refused(&describe(endpoint, None), reason));
            }
            Err(error)
        }
    }
}
