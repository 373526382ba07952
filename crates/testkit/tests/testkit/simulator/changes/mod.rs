//! Changes: sessions in worktrees, the merge queue, and a forge on which people comment, commit and merge.
//!
//! `outside` is the simulated store and machine. A *breach* is a broken invariant, and a *situation* is a hard case that
//! some run must meet.

mod effects;
mod repository;

use std::{collections::BTreeSet, time::Duration};

use drover_protocol::{
    ActionOutcome, AttentionKind, ChangeAction, ChangeRequest, ChangeStatus, EventData, Feedback, MergeStage, Message,
    PullRequestState, Role, SessionId, Status, WorktreeChange, WorktreeClosed, WorktreeCommand,
};
use drover_session::{ChangeCommand, Command};
use fastrand::Rng;
use serde_json::json;
use tokio::time::sleep;

pub use self::{effects::perform, repository::Repository};
use super::{
    host::{Outside, Shared, Stored},
    user::{Server, answer, submit},
};

/// How often a change may go back to its agent before a person does anything: five rounds, and then three of a merge.
const MAX_ROUNDS: usize = 8;
const POLL: Duration = Duration::from_secs(2);

/// Plays the people for one seed, and returns once every change is at rest.
pub async fn act(seed: u64, outside: &Shared, server: &Server) {
    let mut random = Rng::with_seed(!seed);
    let has_forge = seed / 4 % 2 == 1;
    let sessions = ["one", "two", "three"].map(SessionId::from);
    let sessions = &sessions[..if has_forge { 2 } else { 3 }];
    for id in sessions {
        let worktree = json!({
            "path": "/", "branch": id, "origin": "/", "base": "main", "setup": "setup", "teardown": "teardown",
            "verify": "check", "pull_request": has_forge,
        });
        outside.lock().create(id, json!({"worktree": worktree, "model": "p/m"}));
        outside.lock().repository.worktrees.entry(id.clone()).or_default();
        submit(server, id, &send("task")).await;
    }
    wait_for_rest(&mut random, outside, server).await;
    if !has_forge {
        for id in sessions {
            submit(server, id, &request(ChangeRequest::Merge { force: false })).await;
        }
    }
    for number in 0..random.usize(1..6) {
        let session = &sessions[random.usize(..sessions.len())];
        if has_forge && random.u8(..3) > 0 {
            act_on_forge(&mut random, &mut outside.lock().repository, session, number);
        } else {
            let command = persons_command(&mut random, &mut outside.lock(), session, number);
            submit(server, session, &command).await;
        }
        sleep(Duration::from_millis(random.u64(..5000))).await;
    }
    wait_for_rest(&mut random, outside, server).await;
}

fn send(text: &str) -> Command {
    Command::Send { message: Message::new(text.into(), Role::User, text), queue: false }
}

fn request(request: ChangeRequest) -> Command {
    Command::Change(ChangeCommand::Request(request))
}

fn persons_command(random: &mut Rng, outside: &mut Outside, session: &SessionId, number: usize) -> Command {
    let state = outside.sessions[session].replayed.as_session().expect("a session");
    match random.u8(..12) {
        0..4 => request(ChangeRequest::Merge { force: random.u8(..4) == 0 }),
        4..6 => request(ChangeRequest::PullRequest { force: false }),
        6 => request(ChangeRequest::Check),
        7..9 => send(&format!("more {number}")),
        9 => Command::Interrupt { partial: String::new() },
        10 => Command::WorktreeClosed { closed: WorktreeClosed::default(), seen: state.turns },
        _ => {
            // Somebody commits to the base, in the user's repository and on the forge.
            let edit = outside.repository.new_edit(0);
            outside.repository.base.add(edit);
            outside.repository.forge_base.add(edit);
            Command::Tick
        }
    }
}

fn act_on_forge(random: &mut Rng, repository: &mut Repository, session: &SessionId, number: usize) {
    let edit = repository.new_edit(random.u32(..3));
    let Some(branch) = repository.branches.get_mut(session) else { return };
    let (Some(pull), Some(head)) = (&mut branch.pull, &mut branch.head) else { return };
    match random.u8(..10) {
        _ if pull.state != PullRequestState::Open => {}
        0..4 => {
            let id = number.to_string();
            pull.comments.push(Feedback { thread: Some(id.clone()), id, ..Feedback::default() });
        }
        4..6 => {
            head.add(edit);
            branch.others_edits.add(edit);
        }
        6..8 => repository.forge_base.add(edit),
        8 => {
            pull.state = PullRequestState::Merged;
            repository.forge_base = repository.forge_base.with(head);
        }
        _ => pull.state = PullRequestState::Closed,
    }
}

/// Returns once nothing has happened for longer than a poll takes, and nothing is due.
async fn wait_for_rest(random: &mut Rng, outside: &Shared, server: &Server) {
    loop {
        let commits = outside.lock().commits;
        answer(random, outside, server).await;
        sleep(POLL * 3).await;
        let outside = outside.lock();
        let is_busy = |stored: &Stored| stored.session.status != Status::Idle || stored.wake_at.is_some();
        if outside.commits == commits && !outside.sessions.values().any(is_busy) {
            return;
        }
    }
}

fn changes(outside: &Outside) -> Vec<WorktreeChange> {
    let summary = |(id, stored): (_, &Stored)| stored.replayed.as_session()?.change_summary(id, outside.now());
    outside.sessions.iter().filter_map(summary).collect()
}

/// Does what the server's own tasks do: it moves the queues, and polls the forge.
pub async fn serve(outside: &Shared, server: &Server) {
    loop {
        sleep(POLL).await;
        let next = drover_runtime::next_to_land(&changes(&outside.lock()));
        for session in next {
            submit(server, &session, &Command::Change(ChangeCommand::StartMerge)).await;
        }
        let open = changes(&outside.lock());
        for change in open.into_iter().filter(|change| change.status.is_open()) {
            let observed = outside.lock().repository.observe(&change.session_id);
            if let (Some(pull), Some(observed)) = (change.pull_request, observed) {
                let command = ChangeCommand::Observed { pull, observed };
                submit(server, &change.session_id, &Command::Change(command)).await;
            }
        }
    }
}

fn requests(stored: &Stored) -> impl Iterator<Item = &ChangeRequest> {
    stored.log.iter().filter_map(|event| match &event.data {
        EventData::ChangeRequested(requested) => Some(&requested.request),
        _ => None,
    })
}

fn has_asked_for_merge(stored: &Stored) -> bool {
    requests(stored).any(|request| matches!(request, ChangeRequest::Merge { .. }))
}

fn has_forced_merge(outside: &Outside, session: &SessionId) -> bool {
    requests(&outside.sessions[session]).any(|request| *request == ChangeRequest::Merge { force: true })
}

/// The changes of one queue in the user's repository land in turn.
pub fn on_commit(outside: &mut Outside) {
    let local = changes(outside).into_iter().filter(|change| change.pull_request.is_none());
    let landing = local.filter_map(|change| change.merge).filter(|merge| merge.stage == MergeStage::Landing);
    let mut queues = BTreeSet::new();
    if !landing.into_iter().all(|merge| queues.insert(merge.queue)) {
        outside.breach("two changes of one queue were landing at once");
    }
}

/// What is wrong once all is at rest.
pub fn breaches(outside: &Outside) -> Vec<String> {
    let mut breaches = Vec::new();
    for change in changes(outside) {
        let id = &change.session_id;
        let mut require =
            |holds: bool, otherwise: &str| breaches.extend((!holds).then(|| format!("{id}: {otherwise}")));
        let log = || outside.sessions[id].log.iter().map(|event| &event.data);
        let settled = log().rev().find_map(|event| match event {
            EventData::ChangeSettled(settled) => Some((settled.status, &settled.attention)),
            _ => None,
        });
        require(settled == Some((change.status, &change.attention)), "nobody was told where it has come to rest");
        require(change.status != ChangeStatus::Working && change.merge.is_none(), "it is stuck");
        require(change.status.is_open() == change.has_worktree || change.needs_person, "its worktree has outlived it");

        let repository = &outside.repository;
        let head = &repository.worktrees[id].head;
        let branch = repository.branches.get(id);
        let pull = branch.and_then(|branch| branch.pull.as_ref());
        let is_merged = repository.base.contains(head) || pull.is_some_and(|it| it.state == PullRequestState::Merged);
        require(change.status != ChangeStatus::Merged || is_merged, "it shows as merged, and is not");
        if change.status == ChangeStatus::InReview && !change.needs_person {
            let pull = pull.expect("a pull request");
            require(pull.state == PullRequestState::Open, "the end of its pull request was missed");
            // A person who was told of a refused answer may have moved on.
            let was_told = log().any(|event| {
                matches!(event, EventData::ChangeSettled(settled)
                    if settled.attention.as_ref().is_some_and(|it| it.text.contains("the answer to a comment")))
            });
            require(was_told || pull.replies.len() == pull.comments.len(), "a comment has no answer");
            require(branch.is_some_and(|it| it.head.as_ref() == Some(head)), "its work has not been pushed");
        }

        let mut rounds = 0;
        for event in log() {
            match event {
                EventData::ChangeSentBack(_) => rounds += 1,
                EventData::ChangeRequested(it) if it.request != ChangeRequest::AutoMerge => rounds = 0,
                EventData::MessageAdded(message) if message.text.starts_with("more") => rounds = 0,
                _ => {}
            }
            require(rounds <= MAX_ROUNDS, "it went back to its agent too often");
        }
    }
    breaches
}

pub const SITUATIONS: [&str; 10] = [
    "a check with no agent",
    "a change that was behind",
    "a conflict",
    "a change that was sent back",
    "a merge that was stopped",
    "a merged change",
    "a teardown",
    "a reply",
    "a person's commit",
    "a forge that was down",
];

pub fn situation(event: &EventData) -> Option<&'static str> {
    let index = match event {
        EventData::TurnStarted(started) if started.only_runs == Some(WorktreeCommand::Verify) => 0,
        EventData::ActionFinished(finished) if finished.outcome == ActionOutcome::Behind => 1,
        EventData::ActionFinished(finished) if matches!(finished.outcome, ActionOutcome::Conflicted { .. }) => 2,
        EventData::ChangeSentBack(_) => 3,
        EventData::MergeStopped(_) => 4,
        EventData::ChangeEnded(ended) if ended.closed.merged => 5,
        EventData::TurnStarted(started) if started.only_runs == Some(WorktreeCommand::Teardown) => 6,
        EventData::ActionStarted(started) if matches!(started.action, ChangeAction::Reply { .. }) => 7,
        EventData::ChangePaused(paused) if paused.attention.kind == AttentionKind::OtherCommit => 8,
        EventData::ActionFinished(finished) if finished.retry_at.is_some() => 9,
        _ => return None,
    };
    Some(SITUATIONS[index])
}
