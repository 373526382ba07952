//! What the status line and the inbox show. It is asked for again and again, which also tells whether the server is there.
//!
//! A client's *patience* is how long it waits for a server that has gone away.

use std::time::Duration;

use anyhow::Result;
use drover_client::{
    Client,
    protocol::{Interaction, Session, SessionId, UsageQuery, WorktreeChange},
};

use crate::{
    proof::{forge_problems, waiting_changes},
    screen::cost_text,
    watch::ask::pending_interactions,
};

pub const POLL_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Status {
    pub inbox: Vec<Interaction>,
    /// The changes that need a person, which the inbox shows too.
    pub changes: Vec<WorktreeChange>,
    /// What keeps issues on a forge from becoming changes.
    pub forge_problems: Vec<String>,
    pub session: Option<Session>,
    pub cost: String,
    /// The server's default model, for a session that names none.
    pub model: Option<String>,
}

/// Waits for `delay`, and then asks the server.
pub async fn poll(client: Client, session: Option<SessionId>, delay: Duration) -> Result<Status> {
    tokio::time::sleep(delay).await;
    let client = client.with_patience(Duration::ZERO);
    let server = client.status().await?;
    let mut status = Status {
        inbox: pending_interactions(&client, None).await?,
        changes: waiting_changes(&client).await?,
        forge_problems: forge_problems(&server),
        model: server.model,
        ..Status::default()
    };
    if let Some(id) = session {
        let spent = client.usage(&UsageQuery { session_id: Some(id.to_string()), ..UsageQuery::default() }).await.ok();
        status.cost =
            spent.filter(|spent| spent.total.calls > 0).map(|spent| cost_text(&spent.total)).unwrap_or_default();
        status.session = client.session(&id).await.ok();
    }
    Ok(status)
}

/// Each model's context window, where that is known.
pub async fn context_windows(client: Client) -> Vec<(String, u64)> {
    let models = client.models().await.into_iter().flat_map(|catalog| catalog.items);
    models.filter_map(|model| Some((model.id, model.context_window?))).collect()
}
