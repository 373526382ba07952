//! Checks who has sent an update, and works out what it asks for. It only stores a job, so that the update can be
//! acknowledged at once.
//!
//! An *update* is a user's message or press of a button. A *place* is a chat, or a thread in one.
//!
//! A session's *binding* records which place shows it. `declared` is the bot's entry in the settings. `key_scope` names
//! a group of this bot's rows in the store's key-value table.

use std::{net::Ipv4Addr, time::Duration};

use drover_protocol::{
    DeviceId, DeviceRole, Interaction, InteractionId, InteractionQuery, InteractionStatus, NewDevice, SessionId,
    Timestamp,
};
use drover_runtime::{Result, SignInRefusal, TokenUse};
use drover_store::KeyValue;
use serde::{Deserialize, Serialize};

use super::{Bot, ChatThread, Content, JOBS, Update, asking, changes::ChangeButton};

/// How long the id of an update is remembered. Telegram may repeat one for a day, and Slack for minutes.
const SEEN_UPDATE_LIFETIME: Duration = Duration::from_hours(48);
pub(super) const COMMANDS: [&str; 6] = ["help", "new", "pair", "start", "status", "stop"];
const HELP: &str = "Send a task to start a session, and more messages to guide it.\n/new starts a new session, /stop interrupts the agent, and /status shows what it is doing.";

/// What an update asks the worker to do.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Job {
    Send(String),
    /// Sends a reply to a change's card to that change's session.
    SendTo(SessionId, String),
    /// Starts a new session, with this first message unless that is empty.
    New(String),
    Stop,
    Status,
    Answer(InteractionId, String),
    /// Resolves the interaction whose button the update has pressed.
    Press,
    /// Does what a button on a change's card asks for.
    PressForChange(ChangeButton),
    /// Only replies to the user, with this text.
    Reply(String),
}

impl Bot {
    /// Stores the job for an update. Once this has succeeded, the update will be acted on exactly once.
    pub(super) async fn receive(&self, mut update: Update) -> Result<()> {
        let store = &self.channels.store;
        let seen = self.key_scope("seen");
        // An update that is not addressed to the bot counts only in a place that has a session.
        let is_ours = update.is_addressed || self.current_session(&update.place).await?.is_some();
        if !is_ours || store.key_value::<bool>(&seen, &update.id).await?.is_some() {
            return Ok(());
        }
        let Some(job) = self.job_for(&update).await? else { return Ok(()) };
        if let Content::Text(text) = &mut update.content {
            // The text is not stored, since it may be a pairing code or a secret. The job has all that is needed.
            text.clear();
        }
        let mark = KeyValue::new(&seen, &update.id, true).until(Timestamp::now() + SEEN_UPDATE_LIFETIME);
        let received_at = jiff::Timestamp::now().as_nanosecond();
        store
            .put_key_value_if_absent::<bool>(
                mark,
                Some(KeyValue::new(&self.key_scope(JOBS), &format!("{received_at:024}"), (update, job))),
            )
            .await?;
        self.has_jobs.notify_one();
        Ok(())
    }

    /// The job that an update asks for, given its sender's role. `None` if the update is ignored.
    async fn job_for(&self, update: &Update) -> Result<Option<Job>> {
        let reply = |text: &str| Job::Reply(text.to_owned());
        // Roles rank as viewer, approver, owner. A stranger has `None`, which is below them all.
        let role = self.role(&update.user).await?;
        let text = match &update.content {
            Content::Text(text) => text,
            Content::Press { data, .. } => {
                return Ok(Some(match ChangeButton::parse(data) {
                    Some(button) if role >= Some(DeviceRole::Owner) => Job::PressForChange(button),
                    Some(_) => reply("Only an owner may do that."),
                    None if role >= Some(DeviceRole::Approver) => Job::Press,
                    None => reply("You do not have permission to answer this."),
                }));
            }
        };
        let (first, rest) = text.trim().split_once(char::is_whitespace).unwrap_or((text.trim(), ""));
        let command = first.to_lowercase();
        let rest = rest.trim();
        if command == "/pair" {
            return Ok(self.pair(&update.user, rest).await?.map(reply));
        }
        let Some(role) = role else {
            tracing::info!(
                "{}: the user {:?} is neither listed nor paired, so their messages are ignored",
                self.name,
                update.user
            );
            return Ok(None);
        };
        let (job, required_role) = match &*command {
            "" => (reply("Only text messages are supported here."), DeviceRole::Viewer),
            "/start" | "/help" => (reply(HELP), DeviceRole::Viewer),
            "/status" => (Job::Status, DeviceRole::Viewer),
            "/stop" => (Job::Stop, DeviceRole::Approver),
            "/new" => (Job::New(rest.to_owned()), DeviceRole::Owner),
            _ => {
                let pending = self.open_interactions_in(&update.place).await?;
                if pending.iter().any(|asked| asking::is_secret(&asked.request)) {
                    let why = "Your message was not sent to the agent because it might be the secret. Use the link to \
                         answer, or dismiss the question.";
                    (reply(why), DeviceRole::Viewer)
                } else if let Some(session) = self.session_replied_to(update).await? {
                    (Job::SendTo(session, text.trim().to_owned()), DeviceRole::Owner)
                } else if role >= DeviceRole::Approver
                    && let Some(job) = self.as_answer(update, text.trim(), &pending).await?
                {
                    (job, DeviceRole::Approver)
                } else {
                    (Job::Send(text.trim().to_owned()), DeviceRole::Owner)
                }
            }
        };
        Ok(Some(if role >= required_role {
            job
        } else {
            reply(&format!("That requires the role {required_role}, and you have the role {role}."))
        }))
    }

    /// The interactions that are shown in a place, by whichever of its sessions, and that no job is about to answer.
    async fn open_interactions_in(&self, place: &ChatThread) -> Result<Vec<Interaction>> {
        let store = &self.channels.store;
        let mut open = Vec::new();
        let jobs = store.key_values::<(Update, Job)>(&self.key_scope(JOBS)).await?;
        let query = InteractionQuery { status: Some(InteractionStatus::Pending), ..InteractionQuery::default() };
        for asked in store.interactions(query, u32::MAX).await?.items {
            let is_answered = jobs.iter().any(|(_, (_, job))| matches!(job, Job::Answer(id, _) if *id == asked.id));
            if !is_answered
                && let Some(root) = asked.ancestors.first().map(|root| &root.id).or(asked.session_id.as_ref())
                && self.load_binding(root).await?.is_some_and(|binding| binding.place.key() == place.key())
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
        let paired = self.channels.store.key_value::<(DeviceId, DeviceRole)>(&self.key_scope("users"), user).await?;
        // The row has the role that the user was paired with, which an owner may have changed since.
        let Some((id, _)) = paired else { return Ok(None) };
        Ok(self.channels.devices.list().await?.into_iter().find(|device| device.id == id).map(|device| device.role))
    }

    /// Pairs a user, who becomes a device that is listed and revoked as any other. Gives the reply, if there is to be
    /// one: strangers get no more replies than they have tries.
    async fn pair(&self, user: &str, code: &str) -> Result<Option<&'static str>> {
        let new = NewDevice {
            name: crate::excerpt(&format!("{user} in {}", self.name), 90),
            code: Some(code.to_owned().into()),
            password: None,
        };
        // Only a plausible code counts as a try. Otherwise anyone who finds the bot could use up everyone's tries.
        if !code.starts_with(|first: char| first.is_ascii_digit())
            || self.channels.devices.pairing_codes().await?.is_empty()
        {
            return Ok(None);
        }
        let paired = self.channels.store.key_value::<(DeviceId, DeviceRole)>(&self.key_scope("users"), user).await?;
        let earlier = paired.map(|(device, _)| device);
        // `admit` signs the device in with the code, and revokes the user's `earlier` device in the same step.
        Ok(match self.channels.devices.admit(new, Ipv4Addr::UNSPECIFIED.into(), TokenUse::Bearer, earlier).await? {
            Ok(issued) => {
                let id = issued.device.id;
                let role = issued.device.role;
                self.channels
                    .store
                    .put_key_values([KeyValue::new(&self.key_scope("users"), user, (&id, role)).of_device(Some(id))])
                    .await?;
                Some("You are paired. /help shows what you can do.")
            }
            Err(SignInRefusal::Throttled(_)) => None,
            Err(_) => Some("That code is wrong or has expired. Run `drover pair` to get a new one."),
        })
    }
}
