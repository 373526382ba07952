//! The hosts that sandboxed commands ask to reach, and those that they have reached.
//!
//! A *host question* is an approval that belongs to no call, since a job, a hook or an external agent's command may
//! raise it too. The executor remembers the answer for the turn, so an approval adds nothing to the turn's grants.
//!
//! A turn's *grants* are the policy rules that approvals have added until it ends; the session has its own, which last.

use std::collections::VecDeque;

use drover_protocol::{
    Decision, HostReached, InteractionId, InteractionOpened, InteractionResolved, NoteAdded, Request, Resolution, Scope,
};

use super::{DecideResult, Decider, FoldResult, State, interactions::Answerer, require, run_progress::DENIED_UNASKED};
use crate::HostApproval;

/// How many reached hosts a session lists.
pub const MAX_REACHED_HOSTS: usize = 100;
/// How many host questions a session may have open at once.
const MAX_OPEN_QUESTIONS: usize = 32;
/// How many host questions a session remembers, so that a late repeat opens nothing.
const MAX_REMEMBERED_QUESTIONS: usize = 256;

/// What a session knows of hosts beyond one turn.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Hosts {
    reached: Vec<String>,
    /// The ids of the latest questions, open or not. In a cluster, several nodes may pass on the same one.
    asked: VecDeque<InteractionId>,
}

impl Hosts {
    fn would_list(&self, host: &str) -> bool {
        self.reached.len() < MAX_REACHED_HOSTS && self.reached.iter().all(|known| known != host)
    }
}

impl State {
    /// The hosts that the session's commands have reached, the earliest first.
    pub fn reached_hosts(&self) -> &[String] {
        &self.hosts.reached
    }

    pub(super) fn on_host_reached(&mut self, reached: &HostReached) {
        if self.hosts.would_list(&reached.host) {
            self.hosts.reached.push(reached.host.clone());
        }
    }

    pub(super) fn open_host_question(&mut self, question: &InteractionOpened) -> FoldResult {
        require(question.call_id.is_none(), "a question about a host belongs to no call")?;
        self.turn_mut()?.host_questions.push(question.clone());
        if self.hosts.asked.len() == MAX_REMEMBERED_QUESTIONS {
            self.hosts.asked.pop_front();
        }
        self.hosts.asked.push_back(question.id.clone());
        Ok(())
    }

    pub(super) fn close_host_question(
        &mut self,
        question: InteractionOpened,
        answer: Option<&Resolution>,
    ) -> FoldResult {
        self.turn_mut()?.host_questions.retain(|open| open.id != question.id);
        if answer.is_some_and(|answer| answer.decision == Decision::Allow && answer.scope == Some(Scope::Session)) {
            self.grants.rules.extend(question.request.rules);
        }
        Ok(())
    }
}

impl Decider<'_> {
    /// Opens a host question. Between turns nobody is asked, since only a turn can wait for a person.
    pub(super) fn ask_about_host(&mut self, approval: HostApproval) -> DecideResult {
        let Some(turn) = self.state.active_turn() else { return Ok(()) };
        let is_open = turn.host_questions.iter().any(|open| open.id == approval.id);
        let is_repeat = is_open || self.state.hosts.asked.contains(&approval.id);
        if is_repeat || turn.host_questions.len() >= MAX_OPEN_QUESTIONS {
            return Ok(());
        }
        let request = request_for(&approval);
        let opened = InteractionOpened::new(approval.id, None, request);
        self.open_interaction(InteractionOpened { host: Some(approval.host), ..opened })
    }

    pub(super) fn withdraw_host_question(&mut self, id: &InteractionId) -> DecideResult {
        self.withdraw_interactions(|opened| opened.host.is_some() && opened.id == *id)
    }

    /// Records the answer. No call's result can carry a person's reason, so the model gets that as a note.
    pub(super) fn resolve_host_question(
        &mut self,
        id: InteractionId,
        host: &str,
        resolution: Resolution,
        by: Answerer,
    ) -> DecideResult {
        let is_denied_by_person = resolution.decision == Decision::Deny && matches!(by, Answerer::Person(_));
        let reason = resolution.reason.clone().filter(|reason| !reason.trim().is_empty());
        self.emit(InteractionResolved { id, resolution: Some(resolution), secret: None })?;
        if matches!(by, Answerer::Run) {
            self.emit(NoteAdded { text: format!("A command tried to reach {host}. {DENIED_UNASKED}") })?;
        } else if is_denied_by_person && let Some(reason) = reason {
            self.emit(NoteAdded {
                text: format!("The user did not let a command reach {host}. Their reason: {reason}"),
            })?;
        }
        Ok(())
    }

    pub(super) fn record_reached_hosts(&mut self, hosts: Vec<String>) -> DecideResult {
        for host in hosts {
            if self.state.hosts.would_list(&host) {
                self.emit(HostReached { host })?;
            }
        }
        Ok(())
    }
}

/// What the person is shown. `request` is the HTTP method and URL, if the command wants more than a download from a
/// registry. `rule` is the policy rule that an answer adds if it is to outlast the turn.
fn request_for(HostApproval { host, port, request, rule, .. }: &HostApproval) -> Request {
    let mut body = format!("A command is waiting to connect to {host}, port {port}.\n");
    if let Some(request) = request {
        body += &format!("Its request: {request}\n");
    }
    body += "The answer applies to all of this session's commands, for the rest of the turn.";
    let title = format!("Let a command reach {host}");
    Request { rules: Vec::from_iter(rule.clone()), ..Request::approval(title, body) }
}
