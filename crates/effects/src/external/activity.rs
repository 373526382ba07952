//! What an outside agent is doing to the files, as far as its session's log shows.
//!
//! The executor does not run the agent's calls, so it has to be told when they begin and end. All that changes in between
//! counts as the session's.

use drover_agents::Kind;
use drover_exec::{Activity, Authorship};
use drover_protocol::{Mode, SessionCreated, SessionId, Wish};
use drover_session::{Call, Phase, State};

#[derive(Clone, Default)]
pub(super) struct Doing {
    /// Its open calls that may change a file, by its own ids.
    running: Vec<(String, Running)>,
    /// It has asked, and has no answer yet.
    is_asking: bool,
}

#[derive(Clone, Default)]
struct Running {
    only_reads: bool,
    approved_paths: Vec<String>,
    is_trusted: bool,
}

impl Doing {
    pub fn of(state: &State) -> Self {
        let mut doing = Self::default();
        for call in state.calls().iter().filter(|call| call.call.by_agent) {
            match (&call.phase, &call.wish) {
                (Phase::Running { .. }, _) | (Phase::Ready, None) => {
                    doing.running.extend(running(call).map(|running| (call.call.upstream_id.clone(), running)));
                }
                (Phase::Ready | Phase::Asking(_), _) => doing.is_asking = true,
                (Phase::Done(_), _) => {}
            }
        }
        doing
    }

    pub fn finish(&mut self, call: &str) {
        self.running.retain(|(id, _)| id != call);
    }

    /// `None` while it waits for an answer, since whatever changes then is somebody else's.
    pub fn activity(&self, session: &SessionId, own: &SessionCreated, kind: Kind, turn: u32) -> Option<Activity> {
        if self.running.is_empty() && self.is_asking {
            return None;
        }
        // The others may run a call first and tell of it afterwards.
        let asks_before_each_call = kind == Kind::Claude || (kind == Kind::Codex && own.model.is_some());
        let calls = || self.running.iter().map(|(_, running)| running);
        let is_read_only = matches!(own.mode, Mode::ReadOnly | Mode::Plan);
        let may_write = !is_read_only && (!asks_before_each_call || calls().any(|call| !call.only_reads));
        Some(Activity {
            session: session.to_string(),
            turn,
            cwd: own.cwd.clone().into(),
            authorship: Authorship {
                ancestors: own.lineage.ancestors.iter().map(|ancestor| ancestor.id.to_string()).collect(),
                may_write,
            },
            is_in_background: !may_write,
            approved_paths: calls().flat_map(|call| &call.approved_paths).map(Into::into).collect(),
            is_trusted: calls().any(|call| call.is_trusted),
        })
    }
}

/// `None` for a call that cannot change a file.
fn running(call: &Call) -> Option<Running> {
    match &call.wish {
        Some(Wish::Read { .. } | Wish::Fetch { .. } | Wish::Plan { .. } | Wish::Answer { .. }) => None,
        None if drover_tools::reads_only(&call.call.name) => None,
        Some(Wish::Command { command, outside, .. }) => Some(Running {
            only_reads: drover_policy::only_reads(command),
            is_trusted: *outside && call.approved,
            ..Running::default()
        }),
        Some(Wish::Change { paths, .. }) if call.approved => {
            Some(Running { approved_paths: paths.clone(), ..Running::default() })
        }
        _ => Some(Running::default()),
    }
}
