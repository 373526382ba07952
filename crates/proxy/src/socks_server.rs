//! Serves a command that speaks SOCKS5.
//!
//! The `Gate` is the state that one proxy's connections share. It judges hosts, and asks a person about them.

use std::{io, sync::Arc};

use tokio::{net::TcpStream, time::timeout};

use crate::{
    failure::Failure,
    gate::Gate,
    hangup::closed,
    limits::GREETING_TIMEOUT,
    socks::{CONNECT, NOT_ALLOWED, NOT_SUPPORTED, SUCCEEDED, UNREACHABLE, greet, reply},
    tunnel::Tunnel,
};

/// Reads the request, has its host judged, and then passes the bytes on.
pub async fn serve(gate: Arc<Gate>, mut client: TcpStream) -> io::Result<()> {
    let request = timeout(GREETING_TIMEOUT, greet(&mut client)).await??;
    if request.code != CONNECT {
        return reply(&mut client, NOT_SUPPORTED).await;
    }
    let opened = tokio::select! {
        opened = Tunnel::open(&gate, request.endpoint) => opened,
        () = closed(&client) => return Ok(()),
    };
    match opened {
        Ok(tunnel) => {
            reply(&mut client, SUCCEEDED).await?;
            tunnel.run(gate, Box::new(client)).await
        }
        Err(failure) => {
            gate.note_failure(&failure);
            let status = if matches!(failure, Failure::Refused(_)) { NOT_ALLOWED } else { UNREACHABLE };
            reply(&mut client, status).await
        }
    }
}
