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
            anyhow::bail!("the session is set aside ({error}); it can be exported or deleted");
        }
        if session.turns == 0 {
            return Err(usage_error(format!(
                "the session has had no turn; start one with `drover run --session {}`",
                session.id
            )));
        }
        if session.rewound {
            let id = screen::short_id(session.id.as_str());
            return Err(usage_error(format!(
                "its latest turn has been rewound; `drover chat --session {id}` shows what stands"
            )));
        }
        self.watch.follow_turn(&client, Followed::latest_turn(session), crate::watch::ctrl_c_signals()?).await
    }
}
