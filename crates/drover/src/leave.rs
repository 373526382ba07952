//! Telling the server that the user is done with a session, which runs its `SessionEnd` hooks.

use std::time::Duration;

use drover_client::{
    Client,
    protocol::{LeaveReason, SessionId},
};

use crate::screen;

/// How long a wait lasts before the user is told of it.
const SILENT_WAIT: Duration = Duration::from_secs(5);
/// How long it lasts after that. The server stops waiting for the hooks after a minute, so only a stuck one takes longer.
const FURTHER_WAIT: Duration = Duration::from_mins(1);

/// Leaves a session, and shows its last hooks' warnings. It does not wait for a server that has gone, and Ctrl-C ends
/// the wait for the hooks.
pub async fn leave(client: &Client, session: &SessionId, reason: LeaveReason) {
    let client = client.clone().with_patience(Duration::ZERO);
    let give_up = async {
        tokio::time::sleep(SILENT_WAIT).await;
        screen::note("waiting for the session to end; Ctrl-C stops waiting");
        tokio::time::sleep(FURTHER_WAIT).await;
    };
    tokio::select! {
        () = give_up => {}
        left = client.leave(session, reason) => {
            for warning in left.map(|left| left.warnings).unwrap_or_default() {
                screen::warn(warning);
            }
        }
        _ = tokio::signal::ctrl_c() => {}
    }
}
