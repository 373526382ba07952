//! Holding an external agent's model calls at the session's budgets and the turn's limits.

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
        credential.caller.permit(model)?;
        let waited = self.wait_for_limits(credential, meter, settings).await;
        waited.map_err(|error| drover_models::Error::new(Kind::Transient, error.to_string()))
    }

    /// It looks again only when this session has moved, so the wait costs nothing.
    async fn wait_for_limits(&self, credential: &AgentCredential, meter: &Meter, settings: &Settings) -> Result<()> {
        let mut limits = credential.limits.clone();
        loop {
            let overspend = limits.borrow_and_update().overspend.clone();
            let Some(spent) = meter.check(settings, &credential.caller, &overspend).await? else { break };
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
