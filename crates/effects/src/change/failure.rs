//! Why an action was not carried out, and what the state machine is told about it.

use std::time::Duration;

use drover_protocol::ActionOutcome;
use drover_requests::Error;

/// What went wrong with an action.
#[derive(Debug)]
pub(crate) enum Failure {
    /// It may pass by itself. `wait` is what a rate limit has asked for.
    Temporary { error: String, wait: Option<Duration> },
    /// It lasts until a person mends a token or a permission.
    Denied(String),
    /// Trying again would not help.
    Refused(String),
}

pub(crate) type ActionResult<T = ActionOutcome> = Result<T, Failure>;

impl Failure {
    pub fn temporary(error: impl Into<String>) -> Self {
        Self::Temporary { error: error.into(), wait: None }
    }

    /// The action's outcome. `retry_command` is what a person runs to go on after a refusal, if they can.
    pub fn into_outcome(self, retry_command: Option<&str>) -> ActionOutcome {
        match self {
            Self::Temporary { error, wait } => ActionOutcome::Unavailable {
                error: followed_by(&error, "Nothing is lost, and Drover keeps trying"),
                needs_person: false,
                wait_seconds: wait.map(|wait| u32::try_from(wait.as_millis().div_ceil(1000)).unwrap_or(u32::MAX)),
            },
            Self::Denied(error) => ActionOutcome::Unavailable {
                error: followed_by(&error, "Nothing is lost, and Drover continues automatically once that is fixed"),
                needs_person: true,
                wait_seconds: None,
            },
            Self::Refused(error) => match retry_command {
                // The text may name the command already, with `--force`.
                Some(command) if !error.contains(command) => {
                    ActionOutcome::Refused { error: followed_by(&error, &format!("To try again, run `{command}`")) }
                }
                _ => ActionOutcome::Refused { error },
            },
        }
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Self::Temporary { error, .. } | Self::Denied(error) | Self::Refused(error)) = self;
        f.write_str(error)
    }
}

fn followed_by(error: &str, advice: &str) -> String {
    format!("{}. {advice}", error.trim_end().trim_end_matches('.'))
}

impl From<drover_forges::Error> for Failure {
    fn from(error: drover_forges::Error) -> Self {
        let text = error.to_string();
        match error {
            drover_forges::Error::Unavailable { wait, .. } => Self::Temporary { error: text, wait },
            // A repository that is hidden from the token is a denial too.
            drover_forges::Error::Denied(_) => Self::Denied(text),
            drover_forges::Error::NotFound(_) | drover_forges::Error::Refused(_) => Self::Refused(text),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            // An executor that has died in the middle of a request gives `Internal`.
            Error::Unreachable(_)
            | Error::Unavailable { .. }
            | Error::Busy
            | Error::Stopping
            | Error::Store(_)
            | Error::Internal(_) => Self::temporary(error.to_string()),
            _ => Self::Refused(error.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use drover_forges::Error as ForgeError;

    use super::*;

    fn outcome(error: impl Into<Failure>) -> ActionOutcome {
        error.into().into_outcome(Some("drover pr ses_1"))
    }

    #[test]
    fn what_may_pass_is_tried_again_and_only_a_denial_calls_a_person_at_once() {
        let limited = ForgeError::Unavailable { message: "slow down".into(), wait: Some(Duration::from_millis(1500)) };
        assert!(matches!(
            outcome(limited),
            ActionOutcome::Unavailable { needs_person: false, wait_seconds: Some(2), .. }
        ));
        assert!(matches!(
            outcome(Error::Unreachable("no route".into())),
            ActionOutcome::Unavailable { needs_person: false, wait_seconds: None, .. }
        ));
        assert!(matches!(
            outcome(ForgeError::Denied("the token has expired".into())),
            ActionOutcome::Unavailable { needs_person: true, error, .. } if error.starts_with("the token has expired. ")
        ));
    }

    #[test]
    fn a_refusal_says_once_how_to_go_on() {
        let refused = |error: &str| ActionOutcome::Refused { error: error.into() };
        assert_eq!(
            outcome(ForgeError::Refused("the hook declined.\n".into())),
            refused("the hook declined. To try again, run `drover pr ses_1`")
        );
        let by_git = Error::Conflict { code: "git_failed", detail: "run `drover pr ses_1 --force`".into() };
        assert_eq!(outcome(by_git), refused("run `drover pr ses_1 --force`"));
        assert_eq!(Failure::Refused("locked".into()).into_outcome(None), refused("locked"));
    }
}
