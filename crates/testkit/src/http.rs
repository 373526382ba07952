//! The HTTP client that tests use.

/// A client for loopback: no proxy, no roots to load, and no idle connection to outlive a crashed server.
pub fn http_client() -> reqwest::Client {
    client_builder().build().expect("an HTTP client")
}

pub(crate) fn client_builder() -> reqwest::ClientBuilder {
    #[expect(deprecated, reason = "the only provider that is built; tests make no TLS connections")]
    rustls::crypto::ring::default_provider().install_default().ok();
    reqwest::Client::builder().no_proxy().tls_certs_only([]).pool_max_idle_per_host(0)
}
