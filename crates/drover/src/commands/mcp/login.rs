//! `drover mcp login`: the half of OAuth that needs a person's browser.

use std::{net::Ipv4Addr, time::Duration};

use anyhow::{Context, Result, bail};
use drover_client::{
    Client,
    protocol::{Health, Login, LoginCallback, PlaceQuery},
};
use tokio::{net::TcpListener, sync::mpsc};

use crate::{
    screen::{self, terminal_safe},
    watch::keyboard::Keyboard,
};

const LOGIN_TIMEOUT: Duration = Duration::from_mins(10);

/// Logs in to the MCP server called `name`. `query` names the folder or the session whose servers are meant.
pub async fn run(client: &Client, name: &str, query: &PlaceQuery, port: u16) -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .await
        .with_context(|| format!("cannot listen on port {port}"))?;
    let redirect_uri = format!("http://{}/callback", listener.local_addr()?);
    let page = client.mcp_login(name, query, &Login { redirect_uri: redirect_uri.clone() }).await?;
    screen::note(
        "Open this page and sign in. If the browser is on another machine, paste here the address that it shows afterwards.",
    );
    screen::print(terminal_safe(&page.url))?;
    let (sender, mut callbacks) = mpsc::channel(1);
    let receive = async move |uri: axum::http::Uri| {
        drop(sender.try_send(format!("{redirect_uri}?{}", uri.query().unwrap_or_default())));
        "Go back to the terminal."
    };
    tokio::spawn(
        axum::serve(listener, axum::Router::new().route("/callback", axum::routing::get(receive))).into_future(),
    );
    let pasted = async { Keyboard::open_unless_piped()?.line("address:").await.ok()? };
    let url = tokio::select! {
        Some(url) = callbacks.recv() => url,
        Some(url) = pasted => url,
        () = tokio::time::sleep(LOGIN_TIMEOUT) => bail!("the login was not finished within ten minutes; run the command again"),
    };
    let server = client.mcp_callback(name, query, &LoginCallback::new(url.trim())).await?;
    match server.error {
        Some(why) if server.status == Health::Degraded => screen::warn(format_args!("signed in to {name}, but {why}")),
        Some(why) => bail!("signed in, but {name} has failed: {why}"),
        None => screen::note(format_args!("signed in to {name}")),
    }
    Ok(())
}
