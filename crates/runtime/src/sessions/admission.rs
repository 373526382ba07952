//! Makes an external agent's model call wait while a budget is spent or a turn's limit is reached.

use drover_accounts::Meter;
use drover_config::Settings;
use drover_effects::AgentCredential;
use drover_models::Kind;
use drover_requests::{Error, Result};
use drover_session::Command;

use super::Sessions;

impl Sessions {
    /// Returns once the call may be made. Meanwhile a person is asked.
    pub async fn admit(
        &self,
        credential: &AgentCredential,
        meter: &Meter,
        settings: &Settings,
        model: &str,
    ) -> Result<(), drover_models::Error> {
        credential.caller.check_model(model)?;
        let waited = self.wait_for_limits(credential, meter, settings).await;
        waited.map_err(|error| drover_models::Error::new(Kind::Transient, error.to_string()))
    }

    /// Reports each spent budget or reached limit to the session, and waits for a person's answer. It checks again only
    /// after the session commits, so the wait costs nothing.
    async fn wait_for_limits(&self, credential: &AgentCredential, meter: &Meter, settings: &Settings) -> Result<()> {
        let mut limits = credential.limits.clone();
        loop {
            let waivers = limits.borrow_and_update().waivers.clone();
            let Some(spent) = meter.check_budgets(settings, &credential.caller, &waivers).await? else { break };
            self.actors
                .submit(&credential.session, Command::Overspent { message: spent.message, waivers: spent.waivers })
                .await?;
            limits.changed().await.map_err(|_| Error::Stopping)?;
        }
        loop {
            let allowance = limits.borrow().allowance.clone();
            let Some(held) = meter.check_turn(settings, &credential.session, allowance.as_ref()).await? else {
                return Ok(());
            };
            self.actors.submit(&credential.session, Command::Held(held)).await?;
            limits.wait_for(|now| now.allowance != allowance).await.map_err(|_| Error::Stopping)?;
        }
    }
}
