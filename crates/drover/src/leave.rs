//! Telling the server that the user is done with a session, which runs its `SessionEnd` hooks.

use std::time::Duration;

use drover_client::{
    Client,
    protocol::{LeaveReason, SessionId},
};

use crate::screen;

/// Leaves a session, and shows its last hooks' warnings. It does not wait for a server that has gone, and Ctrl-C ends
/// the wait for the hooks.
pub async fn leave(client: &Client, session: &SessionId, reason: LeaveReason) {
    let client = client.clone().with_patience(Duration::ZERO);
    tokio::select! {
        left = client.leave(session, reason) => {
            for warning in left.map(|left| left.warnings).unwrap_or_default() {
                screen::warn(warning);
            }
        }
        _ = tokio::signal::ctrl_c() => {}
    }
}
