//! The modes as the app names them, and Shift-Tab's way through them.

use std::time::Duration;

use drover_client::protocol::Mode;
use tokio::time::Instant;

/// How long Shift-Tab must rest on a mode before the session gets it. So a running turn never works in a mode that
/// was only passed on the way.
const SETTLING_TIME: Duration = Duration::from_millis(600);

pub const MODES: [(Mode, &str); 5] = [
    (Mode::ReadOnly, "Only reads files"),
    (Mode::Plan, "Only reads files, until you approve its plan"),
    (Mode::Ask, "Asks before it changes anything"),
    (Mode::Auto, "Works freely in the sandbox, and asks before it leaves it"),
    (Mode::Full, "Has no sandbox, and does not ask for approval"),
];

/// The mode that Shift-Tab has led to, until the session has it.
pub struct ModeSwitch {
    pub mode: Mode,
    /// When to tell the server. `None` once that is under way.
    pub due: Option<Instant>,
}

impl ModeSwitch {
    /// The step from `current`. It never leads to `full`, which a person must choose by name.
    pub fn after(current: Option<Mode>) -> Self {
        let mode = match current {
            Some(Mode::Ask | Mode::ReadOnly) => Mode::Plan,
            Some(Mode::Plan | Mode::Full) => Mode::Auto,
            _ => Mode::Ask,
        };
        Self { mode, due: Some(Instant::now() + SETTLING_TIME) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shift_tab_goes_round_and_never_reaches_full() {
        let next = MODES.map(|(mode, _)| ModeSwitch::after(Some(mode)).mode);
        assert_eq!(next, [Mode::Plan, Mode::Auto, Mode::Plan, Mode::Ask, Mode::Auto]);
        assert_eq!(ModeSwitch::after(None).mode, Mode::Ask);
    }
}
