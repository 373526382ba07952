//! Marketplaces over HTTPS, behind a company's proxy and authority: where their redirects may lead, and with what.

use std::{
    fs,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use drover_testkit::Drover;
use rustls::{ServerConfig, pki_types::PrivatePkcs8KeyDer};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader},
    net::TcpListener,
};
use tokio_rustls::TlsAcceptor;

use crate::{
    installed,
    machines::{by_hand, repository},
    skills::write_skill,
};

/// One server that is the proxy, the HTTPS hosts `market.test` and `other.test` behind it, and a plain server on
/// localhost. It serves a folder's files, and `/to/URL` redirects to that URL.
#[derive(Clone)]
struct Site {
    folder: PathBuf,
    url: String,
    /// The head of each request, in lower case.
    requests: Arc<Mutex<Vec<String>>>,
}

impl Site {
    /// Starts it, and gives Drover the variables that lead to it.
    async fn start(drover: &mut Drover) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a port");
        let url = format!("http://{}", listener.local_addr().expect("a port"));
        let hosts = ["market.test", "other.test"].map(String::from);
        let made = rcgen::generate_simple_self_signed(hosts).expect("a certificate");
        drover.write("authority.pem", made.cert.pem());
        let authority = drover.work.join("authority.pem").display().to_string();
        for (name, value) in
            [("https_proxy", &url), ("NODE_EXTRA_CA_CERTS", &authority), ("GIT_SSL_CAINFO", &authority)]
        {
            drover.env.insert(name.into(), value.clone());
        }
        let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
        let config = ServerConfig::builder_with_provider(drover_exec::tls_provider())
            .with_safe_default_protocol_versions()
            .expect("versions of TLS")
            .with_no_client_auth()
            .with_single_cert(vec![made.cert.der().clone()], key.into())
            .expect("a certificate that fits its key");
        let acceptor = TlsAcceptor::from(Arc::new(config));
        let site = Self { folder: drover.work.join("site"), url, requests: Arc::default() };
        let served = site.clone();
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let (site, acceptor) = (served.clone(), acceptor.clone());
                tokio::spawn(async move {
                    let head = read_head(&mut stream).await;
                    if !head.starts_with("CONNECT") {
                        return site.answer(&head, stream).await;
                    }
                    drop(stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await);
                    if let Ok(mut stream) = acceptor.accept(stream).await {
                        site.answer(&read_head(&mut stream).await, stream).await;
                    }
                });
            }
        });
        site
    }

    async fn answer(&self, head: &str, mut stream: impl AsyncWrite + Unpin) {
        self.requests.lock().expect("the requests").push(head.to_lowercase());
        let target = head.split(' ').nth(1).unwrap_or("/");
        let file = self.folder.join(target[1..].split('?').next().unwrap_or_default());
        let (status, body) = match (target.strip_prefix("/to/"), fs::read(file)) {
            (Some(url), _) => (format!("302 Found\r\nlocation: {url}"), Vec::new()),
            (None, Ok(body)) => ("200 OK".to_owned(), body),
            (None, Err(_)) => ("404 Not Found".to_owned(), Vec::new()),
        };
        let head = format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n", body.len());
        drop(stream.write_all(&[head.as_bytes(), &body].concat()).await);
        drop(stream.shutdown().await);
    }

    /// For each request since the last call, whether it has this header.
    fn take_requests(&self, header: &str) -> Vec<bool> {
        self.requests.lock().expect("the requests").drain(..).map(|head| head.contains(header)).collect()
    }
}

async fn read_head(stream: impl AsyncRead + Unpin) -> String {
    let mut stream = BufReader::new(stream);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).await.is_ok_and(|bytes| bytes > 0) {}
    head
}

#[tokio::test]
async fn a_redirect_reaches_no_local_server_and_takes_no_header_along() {
    let mut drover = installed().await;
    let site = Site::start(&mut drover).await;
    let local = &site.url;
    drover.start().await;
    repository(&drover);
    write_skill(&drover.work.join("site/kit/skills/a"), "a", "");
    by_hand(
        &drover,
        "cd site; tar czf kit.tgz kit; cd kit; git init -q; git add -A; git commit -qm x; git update-server-info",
    );
    let entry = |name: &str, kind: &str, url: String| json!({"name": name, "source": {"source": kind, "url": url}});
    let entries = [
        entry("moved", "archive", "https://market.test/to/https://other.test/kit.tgz".into()),
        entry("moved-git", "url", "https://market.test/to/https://other.test/kit/.git".into()),
        entry("inward", "archive", format!("https://market.test/to/{local}/kit.tgz")),
        entry("inward-git", "url", format!("https://market.test/to/{local}/kit/.git")),
        entry("direct", "archive", format!("{local}/kit.tgz")),
    ];
    drover.write("site/list.json", json!({"name": "team", "plugins": entries}).to_string());
    let declared = |url: &str| json!({"source": {"source": "url", "url": url, "headers": {"X-Key": "open"}}});
    let known = json!({
        "team": declared("https://market.test/to//list.json"),
        "back": declared("https://market.test/to/https://other.test/to/https://market.test/list.json"),
    });
    drover.write("../home/.claude/settings.json", json!({"extraKnownMarketplaces": known}).to_string());
    let add = async |source: &str| drover.cli(&["plugins", "add", source, "--yes"]).await;

    drover.post("/plugins", json!({"source": "team", "plugin": "moved"})).await;
    assert_eq!(site.take_requests("x-key"), [true, true, true, false]);
    drover.cli(&["plugins", "browse", "back"]).await.exits(0);
    assert_eq!(site.take_requests("x-key"), [true, false, false]);

    add("moved-git@team").await.exits(0);
    add("inward@team").await.exits(2).says("local address");
    add("inward-git@team").await.exits(2);
    // That a person has named the first address does not vouch for the next.
    let inward = format!("https://market.test/to/{}/list.json", local.replace("http:", "https:"));
    drover.cli(&["plugins", "browse", &inward]).await.exits(2).says("local address");
    assert!(!site.take_requests("host: 127.0.0.1").contains(&true));
    drover.cli(&["plugins", "browse", "https://unknown.test/list.json"]).await.exits(2).says("certificate");

    // A marketplace on localhost may name localhost, unless only a project has named that marketplace.
    let list = format!("{local}/list.json");
    drover.write(".claude/settings.json", json!({"extraKnownMarketplaces": {"ours": declared(&list)}}).to_string());
    add("direct@ours").await.exits(2).says("local address");
    add(&format!("direct@{list}")).await.exits(0);
}
