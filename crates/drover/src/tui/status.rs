//! What the status line and the inbox show. It is asked for again and again, which also tells whether the server is there.
//!
//! A client's *patience* is how long it waits for a server that has gone away.

use std::time::Duration;

use anyhow::Result;
use drover_client::{
    Client,
    protocol::{Interaction, Session, SessionId, Spend, UsageQuery, WorktreeChange},
};

use super::children::Spending;
use crate::{
    proof::{forge_problems, waiting_changes},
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
    /// What the session has spent, without its children.
    pub spend: Spend,
    pub children_spending: Vec<(SessionId, Spending)>,
    /// The server's default model, for a session that names none.
    pub model: Option<String>,
}

/// Waits for `delay`, and then asks the server. `children` are those whose spending is wanted, each with the position
/// of its latest event.
pub async fn poll(
    client: Client,
    session: Option<SessionId>,
    children: Vec<(SessionId, u64)>,
    delay: Duration,
) -> Result<Status> {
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
        status.spend = spend(&client, &id).await;
        status.session = client.session(&id).await.ok();
    }
    for (id, head) in children {
        let spend = spend(&client, &id).await;
        status.children_spending.push((id, Spending { head, spend }));
    }
    Ok(status)
}

async fn spend(client: &Client, session: &SessionId) -> Spend {
    let query = UsageQuery { session_id: Some(session.to_string()), ..UsageQuery::default() };
    client.usage(&query).await.map(|report| report.total).unwrap_or_default()
}
