//! Where the database is, and how it is trusted.

use std::{net::IpAddr, sync::Arc, time::Duration};

use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio_postgres::{
    AsyncMessage, Client, Config,
    config::{Host, SslMode},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{SESSION_SETTINGS, with_timeout};
use crate::Result;

#[derive(Clone)]
pub struct Address {
    config: Config,
    tls: MakeRustlsConnect,
}

impl Address {
    /// Reads a `postgres://` URL. No error repeats it, since it may hold a password.
    pub fn parse(url: &str, password: Option<&str>) -> Result<Self, String> {
        let (start, query) = url.trim().split_once('?').unwrap_or((url.trim(), ""));
        if !start.starts_with("postgres://") && !start.starts_with("postgresql://") {
            return Err("write the address as postgres://USER@HOST:PORT/DATABASE".into());
        }
        // `tokio_postgres` refuses the options that check a certificate, so they are taken out and handled here.
        let (ours, theirs): (Vec<_>, Vec<_>) =
            query.split('&').partition(|pair| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert="));
        let option = |name| ours.iter().find_map(|pair| pair.strip_prefix(name));
        let config = format!("{start}?{}", theirs.join("&")).parse::<Config>();
        let mut config =
            config.map_err(|error| std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string))?;
        let is_local = |host: &Host| match host {
            Host::Tcp(name) => name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback()),
            Host::Unix(_) => true,
        };
        let is_secure = match option("sslmode=") {
            Some("disable") => false,
            Some("require" | "verify-ca" | "verify-full") => true,
            None | Some("prefer" | "allow") => {
                option("sslrootcert=").is_some() || !config.get_hosts().iter().all(is_local)
            }
            Some(_) => return Err("sslmode must be verify-full or disable".into()),
        };
        config.ssl_mode(if is_secure { SslMode::Require } else { SslMode::Disable }).application_name("drover");
        config.connect_timeout(config.get_connect_timeout().copied().unwrap_or(Duration::from_secs(5)));
        if let Some(password) = password {
            config.password(password);
        }
        Ok(Self {
            config,
            tls: MakeRustlsConnect::new(tls(is_secure, option("sslrootcert=").filter(|file| *file != "system"))?),
        })
    }

    /// The connection runs on the caller's runtime, and hands its notifications to `hear`.
    pub(super) async fn connect(&self, hear: impl Fn(&str) + Send + 'static) -> Result<Client> {
        let (client, mut connection) = with_timeout(self.config.connect(self.tls.clone())).await?;
        tokio::spawn(async move {
            while let Some(Ok(message)) = std::future::poll_fn(|context| connection.poll_message(context)).await {
                if let AsyncMessage::Notification(notification) = message {
                    hear(notification.payload());
                }
            }
        });
        with_timeout(client.batch_execute(SESSION_SETTINGS)).await.map(|()| client)
    }
}

fn tls(is_secure: bool, roots_file: Option<&str>) -> Result<ClientConfig, String> {
    #[expect(deprecated, reason = "ring is the provider that is built")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?;
    if is_secure && roots_file.is_none() {
        let verifier = rustls_platform_verifier::Verifier::new(provider).map_err(|error| error.to_string())?;
        return Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth());
    }
    let mut roots = RootCertStore::empty();
    if let Some(file) = roots_file {
        let file = percent_encoding::percent_decode_str(file).decode_utf8_lossy();
        let found = CertificateDer::pem_file_iter(&*file)
            .map_err(|error| format!("cannot read the sslrootcert {file}: {error}"))?;
        if roots.add_parsable_certificates(found.flatten()).0 == 0 {
            return Err(format!("the sslrootcert {file} contains no certificate"));
        }
    }
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}
