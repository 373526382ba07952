//! Who is heard, and what they mean. It only stores a chore, so that an update can be acknowledged at once.

use std::{net::Ipv4Addr, time::Duration};

use drover_protocol::{
    DeviceId, DeviceRole, Interaction, InteractionId, InteractionQuery, InteractionStatus, NewDevice, Timestamp,
};
use drover_runtime::{Result, TokenUse, Turned};
use drover_store::Memo;
use serde::{Deserialize, Serialize};

use super::{Bot, Place, Said, Update, asking};

/// Telegram keeps an update for a day, and Slack for minutes.
const MEMORY: Duration = Duration::from_hours(48);
pub(super) const COMMANDS: [&str; 6] = ["help", "new", "pair", "start", "status", "stop"];
const HELP: &str = "Write a task to start a session, and more to steer it.\n/new starts another, /stop interrupts, and /status says how it is.";

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Chore {
    Send(String),
    /// With its first message, if that is not empty.
    New(String),
    Stop,
    Status,
    Answer(InteractionId, String),
    Press,
    Reply(String),
}

impl Bot {
    /// Once this has succeeded, the update will be acted on, and once only.
    pub(super) async fn hear(&self, mut update: Update) -> Result<()> {
        let (store, seen) = (&self.channels.store, self.scope("seen"));
        let is_ours = update.is_addressed || self.current(&update.place).await?.is_some();
        if !is_ours || store.memo::<bool>(&seen, &update.id).await?.is_some() {
            return Ok(());
        }
        let Some(chore) = self.understand(&update).await? else { return Ok(()) };
        if let Said::Text(text) = &mut update.said {
            // The chore has all that is needed of it, and not a code or a secret.
            text.clear();
        }
        let (mark, order) = (
            Memo::new(&seen, &update.id, true).until(Timestamp::now() + MEMORY),
            jiff::Timestamp::now().as_nanosecond(),
        );
        store
            .remember_once::<bool>(
                mark,
                Some(Memo::new(&self.scope("chores"), &format!("{order:024}"), (update, chore))),
            )
            .await?;
        self.heard.notify_one();
        Ok(())
    }

    async fn understand(&self, update: &Update) -> Result<Option<Chore>> {
        let reply = |text: &str| Chore::Reply(text.to_owned());
        let role = self.role(&update.user).await?;
        let Said::Text(text) = &update.said else {
            return Ok(Some(if role >= Some(DeviceRole::Approver) {
                Chore::Press
            } else {
                reply("You may not answer this.")
            }));
        };
        let (first, rest) = text.trim().split_once(char::is_whitespace).unwrap_or((text.trim(), ""));
        let (command, rest) = (first.to_lowercase(), rest.trim());
        if command == "/pair" {
            return Ok(self.pair(&update.user, rest).await?.map(reply));
        }
        let Some(role) = role else {
            tracing::info!("{}: the user {:?} is neither listed nor paired, and is not heard", self.name, update.user);
            return Ok(None);
        };
        let (chore, least) = match &*command {
            "" => (reply("Only text is read here."), DeviceRole::Viewer),
            "/start" | "/help" => (reply(HELP), DeviceRole::Viewer),
            "/status" => (Chore::Status, DeviceRole::Viewer),
            "/stop" => (Chore::Stop, DeviceRole::Approver),
            "/new" => (Chore::New(rest.to_owned()), DeviceRole::Owner),
            _ => {
                let pending = self.open_in(&update.place).await?;
                if pending.iter().any(|asked| asking::is_secret(&asked.request)) {
                    let why = "That was not passed on, in case it is the secret. Answer by the link, or dismiss the question.";
                    (reply(why), DeviceRole::Viewer)
                } else if role >= DeviceRole::Approver
                    && let Some(chore) = self.as_answer(update, text.trim(), &pending).await?
                {
                    (chore, DeviceRole::Approver)
                } else {
                    (Chore::Send(text.trim().to_owned()), DeviceRole::Owner)
                }
            }
        };
        Ok(Some(if role >= least {
            chore
        } else {
            reply(&format!("That takes the role {least}, and you have the role {role}."))
        }))
    }

    /// The interactions that are shown in a place, by whichever of its sessions, and that no chore is about to answer.
    async fn open_in(&self, place: &Place) -> Result<Vec<Interaction>> {
        let (store, mut open) = (&self.channels.store, Vec::new());
        let chores = store.memos::<(Update, Chore)>(&self.scope("chores")).await?;
        let query = InteractionQuery { status: Some(InteractionStatus::Pending), ..InteractionQuery::default() };
        for asked in store.interactions(query, u32::MAX).await?.items {
            let is_answered =
                chores.iter().any(|(_, (_, chore))| matches!(chore, Chore::Answer(id, _) if *id == asked.id));
            if let Some(root) =
                asked.ancestors.first().map(|root| &root.id).or(asked.session_id.as_ref()).filter(|_| !is_answered)
                && self.binding(root).await?.is_some_and(|binding| binding.place.key() == place.key())
            {
                open.push(asked);
            }
        }
        Ok(open)
    }

    async fn role(&self, user: &str) -> Result<Option<DeviceRole>> {
        if self.declared.users.iter().any(|listed| listed == user) {
            return Ok(Some(DeviceRole::Owner));
        }
        Ok(self.channels.store.memo::<(DeviceId, DeviceRole)>(&self.scope("users"), user).await?.map(|(_, role)| role))
    }

    /// The user becomes a device, to be listed and revoked as any other. Strangers get no more replies than they have tries.
    async fn pair(&self, user: &str, code: &str) -> Result<Option<&'static str>> {
        let new = NewDevice {
            name: crate::excerpt(&format!("{user} in {}", self.name), 90),
            code: Some(code.to_owned().into()),
            password: None,
        };
        // Or anyone who finds the bot could use up the tries of everyone who pairs by digits.
        if !code.starts_with(|first: char| first.is_ascii_digit()) || !self.channels.devices.is_inviting().await? {
            return Ok(None);
        }
        let paired = self.channels.store.memo::<(DeviceId, DeviceRole)>(&self.scope("users"), user).await?;
        let earlier = paired.map(|(device, _)| device);
        Ok(match self.channels.devices.admit(new, Ipv4Addr::UNSPECIFIED.into(), TokenUse::Bearer, earlier).await? {
            Ok(issued) => {
                let (id, role) = (issued.device.id, issued.device.role);
                self.channels
                    .store
                    .remember([Memo::new(&self.scope("users"), user, (&id, role)).of_device(Some(id))])
                    .await?;
                Some("You are paired. /help says what you can do.")
            }
            Err(Turned::Cooling(_)) => None,
            Err(_) => Some("That code is wrong, or has expired. `drover pair` makes another."),
        })
    }
}
