//! `drover attach`.

use anyhow::Result;
use clap::Args;

use crate::{
    connect,
    exit::{Exit, usage_error},
    flags::folders::SessionChoice,
    screen,
    watch::{Followed, WatchFlags},
};

#[derive(Args)]
#[command(
    after_help = "Examples:\n  drover attach           Watch this folder's latest session\n  drover attach 3f9c2a71  Watch the session with this id"
)]
pub struct Attach {
    #[command(flatten)]
    which: SessionChoice,
    #[command(flatten)]
    watch: WatchFlags,
}

impl Attach {
    pub async fn run(self) -> Result<Exit> {
        let client = connect::client().await?;
        let session = self.which.session(&client).await?;
        if let Some(error) = &session.error {
            anyhow::bail!(
                "the session cannot be opened ({error}); you can still export or delete it with `drover sessions`"
            );
        }
        if session.turns == 0 {
            return Err(usage_error(format!(
                "the session has no task yet; give it one with `drover run --session {}`",
                session.id
            )));
        }
        if session.rewound {
            let id = screen::short_id(session.id.as_str());
            return Err(usage_error(format!(
                "the session's latest turn has been rewound; to see what is left, run `drover chat --session {id}`"
            )));
        }
        self.watch.follow_turn(&client, Followed::latest_turn(session), crate::watch::ctrl_c_signals()?).await
    }
}
