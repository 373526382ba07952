//! Accepts connections, tells their protocols apart, and speaks HTTP to commands.
//!
//! The `Gate` is the state that one proxy's connections share. It judges hosts, and asks a person about them.

use std::{convert::Infallible, io, sync::Arc, time::Duration};

use hyper::{Method, Request, Response, body::Incoming, service::service_fn, upgrade::OnUpgrade};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{sleep, timeout},
};
use url::Url;

use crate::{
    endpoint::Endpoint,
    forward::Forwarder,
    gate::Gate,
    http_server::{http_server, report},
    limits::GREETING_TIMEOUT,
    socks, socks_server, ssh,
    tunnel::Tunnel,
    upstream::{Body, empty_body},
};

const MAX_CONNECTIONS: usize = 256;
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

/// Serves a listener for ever. Connections beyond the limit wait in its queue.
pub async fn accept(gate: Arc<Gate>, listener: TcpListener) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            // The process has probably run out of descriptors, and will get some back.
            sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
            continue;
        };
        let connection = serve(gate.clone(), stream);
        gate.spawn(async move {
            // A broken connection concerns only its command, which sees it close.
            connection.await.ok();
            drop(slot);
        });
    }
}

async fn serve(gate: Arc<Gate>, stream: TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut first = [0];
    timeout(GREETING_TIMEOUT, stream.peek(&mut first)).await??;
    match first[0] {
        socks::VERSION => socks_server::serve(gate, stream).await,
        ssh::FIRST_BYTE => ssh::serve(&gate, stream).await,
        _ => serve_http(gate, stream).await,
    }
}

/// A `CONNECT` that has been granted. Its tunnel begins once the reply is sent.
struct Granted {
    tunnel: Tunnel,
    client: OnUpgrade,
}

async fn serve_http(gate: Arc<Gate>, stream: TcpStream) -> io::Result<()> {
    let forwarder = Arc::new(Forwarder::new(gate.clone()));
    let granted = Arc::new(Mutex::new(None));
    let service = {
        let granted = granted.clone();
        service_fn(move |request| respond(forwarder.clone(), granted.clone(), request))
    };
    let connection = http_server().serve_connection(TokioIo::new(stream), service).with_upgrades();
    connection.await.map_err(io::Error::other)?;
    let Some(Granted { tunnel, client }) = granted.lock().take() else { return Ok(()) };
    let client = client.await.map_err(io::Error::other)?;
    tunnel.run(gate, Box::new(TokioIo::new(client))).await
}

async fn respond(
    forwarder: Arc<Forwarder>,
    granted: Arc<Mutex<Option<Granted>>>,
    request: Request<Incoming>,
) -> Result<Response<Body>, Infallible> {
    if request.method() != Method::CONNECT {
        let url = request.uri().scheme().and_then(|_| Url::parse(&request.uri().to_string()).ok());
        return Ok(forwarder.respond(url, request).await);
    }
    let uri = request.uri();
    let endpoint = uri.host().zip(uri.port_u16()).and_then(|(host, port)| Endpoint::new(host, port));
    match Tunnel::open(&forwarder.gate, endpoint).await {
        Ok(tunnel) => {
            *granted.lock() = Some(Granted { tunnel, client: hyper::upgrade::on(request) });
            Ok(Response::new(empty_body()))
        }
        Err(failure) => Ok(report(&forwarder.gate, &failure)),
    }
}
