//! Reaching an executor over a WebSocket, always within TLS.

use std::{io, sync::Arc, time::Duration};

use futures_util::{SinkExt, StreamExt};
use rustls::{
    ClientConfig, DigitallySignedStruct, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{CryptoProvider, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::TlsConnector;
use tokio_tungstenite::{
    WebSocketStream, client_async,
    tungstenite::{self, Message, client::IntoClientRequest, http::header::AUTHORIZATION},
};

use super::Stream;
use crate::wire::digest;

pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(20);
const BUFFER_BYTES: usize = 64 << 10;

/// The cryptography that TLS uses.
#[allow(deprecated, reason = "ring needs no C toolchain beyond cc")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Opens a byte stream to the executor `name` behind `url`. With `fingerprint`, only the certificate that has this
/// SHA-256 is accepted.
pub async fn connect(url: &str, token: &str, fingerprint: Option<&str>, name: &str) -> io::Result<Stream> {
    let mut request =
        format!("{}/{name}", url.trim_end_matches('/')).into_client_request().map_err(io::Error::other)?;
    let bearer =
        format!("Bearer {token}").try_into().map_err(|_| io::Error::other("the token contains a control character"))?;
    request.headers_mut().insert(AUTHORIZATION, bearer);
    let host = request.uri().host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
    let port = request.uri().port_u16();
    let verifier: Arc<dyn ServerCertVerifier> = match fingerprint {
        Some(written) => {
            Arc::new(PinnedCertificate(written.to_lowercase().trim_start_matches("sha256:").replace(':', "")))
        }
        None => Arc::new(rustls_platform_verifier::Verifier::new(provider()).map_err(io::Error::other)?),
    };
    let tls = ClientConfig::builder_with_provider(provider()).with_protocol_versions(&[&rustls::version::TLS13]);
    let tls =
        tls.map_err(io::Error::other)?.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth();
    let handshake = async {
        let tcp = TcpStream::connect((&*host, port.unwrap_or(443))).await?;
        tcp.set_nodelay(true)?;
        let secured = TlsConnector::from(Arc::new(tls))
            .connect(ServerName::try_from(host.clone()).map_err(io::Error::other)?, tcp)
            .await;
        let secured = secured
            .map_err(|error| io::Error::other(format!("{error}; `fingerprint` must be what the executor printed")))?;
        client_async(request, secured).await.map_err(|error| match error {
            tungstenite::Error::Http(refusal) if refusal.status() == 401 => io::Error::other("it rejected the token"),
            other => io::Error::other(other),
        })
    };
    let (socket, _) = timeout(HANDSHAKE_TIMEOUT, handshake)
        .await
        .map_err(|_| io::Error::other(format!("no answer within {HANDSHAKE_TIMEOUT:?}")))??;
    let (ours, theirs) = tokio::io::duplex(BUFFER_BYTES);
    tokio::spawn(pump_messages(socket, theirs));
    Ok(Box::pin(ours))
}

/// Carries a byte stream in binary messages, until either side ends.
pub async fn pump_messages(
    socket: WebSocketStream<impl AsyncRead + AsyncWrite + Unpin>,
    bytes: impl AsyncRead + AsyncWrite,
) {
    let (mut outward, mut inward) = socket.split();
    let (mut reader, mut writer) = tokio::io::split(bytes);
    let send = async {
        let mut piece = vec![0; BUFFER_BYTES];
        while let Ok(count @ 1..) = reader.read(&mut piece).await
            && outward.send(Message::binary(piece[..count].to_vec())).await.is_ok()
        {}
    };
    let receive = async {
        while let Some(Ok(message)) = inward.next().await
            && (!message.is_binary() || writer.write_all(&message.into_data()).await.is_ok())
        {}
    };
    tokio::select! { () = send => {}, () = receive => {} }
}

/// Accepts the one certificate that has this hash, whoever signed it.
#[derive(Debug)]
struct PinnedCertificate(String);

impl ServerCertVerifier for PinnedCertificate {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let is_same = digest(certificate) == self.0;
        is_same
            .then(ServerCertVerified::assertion)
            .ok_or_else(|| rustls::Error::General("its certificate does not match".into()))
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::Error::General("TLS 1.2 is not offered".into()))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signed, &provider().signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}
