//! Holding an external agent's model calls at the session's budgets and the turn's limits.

use drover_accounts::Meter;
use drover_config::Settings;
use drover_effects::Pass;
use drover_models::Kind;
use drover_requests::{Error, Result};
use drover_session::Command;

use super::Sessions;

impl Sessions {
    /// Returns once the call may be made. Meanwhile a person is asked.
    pub async fn admit(
        &self,
        pass: &Pass,
        meter: &Meter,
        settings: &Settings,
        model: &str,
    ) -> Result<(), drover_models::Error> {
        pass.caller.permit(model)?;
        let waited = self.wait_for_limits(pass, meter, settings).await;
        waited.map_err(|error| drover_models::Error::new(Kind::Transient, error.to_string()))
    }

    /// It looks again only when this session has moved, so the wait costs nothing.
    async fn wait_for_limits(&self, pass: &Pass, meter: &Meter, settings: &Settings) -> Result<()> {
        let mut limits = pass.limits.clone();
        loop {
            let overspend = limits.borrow_and_update().overspend.clone();
            let Some(spent) = meter.check(settings, &pass.caller, &overspend).await? else { break };
            self.actors
                .submit(&pass.session, Command::Overspent { message: spent.message, waivers: spent.waivers })
                .await?;
            limits.changed().await.map_err(|_| Error::Stopping)?;
        }
        loop {
            let allowance = limits.borrow().allowance.clone();
            let Some(held) = meter.check_turn(settings, &pass.session, allowance.as_ref()).await? else {
                return Ok(());
            };
            self.actors.submit(&pass.session, Command::Held(held)).await?;
            limits.wait_for(|now| now.allowance != allowance).await.map_err(|_| Error::Stopping)?;
        }
    }
}
