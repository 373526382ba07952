//! TLS, from the certificate file that the settings name.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use drover_config::Config;
use parking_lot::Mutex;
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio_rustls::TlsAcceptor;

/// The server's certificate. It is read again when its files change, so that a renewal takes no restart.
pub(crate) struct Tls {
    files: Files,
    loaded: Mutex<Loaded>,
}

/// The PEM files. They may be one and the same.
struct Files {
    certificate: PathBuf,
    key: PathBuf,
}

struct Loaded {
    /// When each file had last been modified, at the latest attempt to load them.
    modified: [Option<SystemTime>; 2],
    acceptor: TlsAcceptor,
}

impl Tls {
    /// `None` if the settings name no certificate.
    pub fn open(config: &Config, home: &Path) -> Result<Option<Arc<Self>>, String> {
        let settings = config.current();
        let Some(certificate) = &settings.server.certificate else { return Ok(None) };
        let key = settings.server.key.as_ref().unwrap_or(certificate);
        let files = Files { certificate: home.join(certificate), key: home.join(key) };
        let loaded = Loaded { modified: modification_times(&files), acceptor: load(&files)? };
        Ok(Some(Arc::new(Self { files, loaded: Mutex::new(loaded) })))
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        let modified = modification_times(&self.files);
        let mut loaded = self.loaded.lock();
        if loaded.modified != modified {
            loaded.modified = modified;
            match load(&self.files) {
                Ok(acceptor) => loaded.acceptor = acceptor,
                Err(error) => tracing::warn!("{error}; the last valid certificate is still used"),
            }
        }
        loaded.acceptor.clone()
    }
}

fn modification_times(Files { certificate, key }: &Files) -> [Option<SystemTime>; 2] {
    [certificate, key].map(|file| fs::metadata(file).and_then(|metadata| metadata.modified()).ok())
}

fn load(Files { certificate, key }: &Files) -> Result<TlsAcceptor, String> {
    let read = |path: &Path| {
        let text = fs::read_to_string(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        Ok::<_, String>(text.trim_start_matches('\u{feff}').as_bytes().to_vec())
    };
    let unusable =
        |error: &dyn std::fmt::Display| format!("cannot use the certificate in {}: {error}", certificate.display());
    let chain = CertificateDer::pem_slice_iter(&read(certificate)?)
        .collect::<Result<_, _>>()
        .map_err(|error| unusable(&error))?;
    let private = PrivateKeyDer::from_pem_slice(&read(key)?).map_err(|error| {
        format!("{} contains no private key in PEM format ({error}); name its file in server.key", key.display())
    })?;
    let settings = ServerConfig::builder_with_provider(drover_exec::tls_provider())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, private));
    Ok(Arc::new(settings.map_err(|error| unusable(&error))?).into())
}
