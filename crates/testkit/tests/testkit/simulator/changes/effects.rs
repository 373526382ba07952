//! An agent that edits its worktree, and the commands and actions of a change, on the made-up repository.
//!
//! An action happens as it is dispatched, so a crash before its outcome is committed leaves it done and unrecorded.

use drover_protocol::{
    ActionOutcome, CallId, CallOrigin, ChangeAction, ForgeRepository, Part, PullRequestState, SessionId, ToolCall,
    ToolOutcome, UpdateSource, WorktreeClosed,
};
use drover_session::{Effect, Entry, Reply, Report, State, ToolResult};

use super::{
    super::{checks, host::Outside},
    repository::{Pull, Tree},
};

/// The model's own id for each call that edits the worktree.
const EDIT: &str = "edit";

/// The report on an effect, if this module plays it.
pub fn perform(outside: &mut Outside, session: &SessionId, state: &State, effect: &Effect) -> Option<Report> {
    let change = state.change()?;
    Some(match effect.clone() {
        Effect::Inspect { revision } if outside.random.u8(..20) == 0 => {
            Report::Inspected { revision, result: Err("the machine is down".into()) }
        }
        Effect::Inspect { revision } => Report::Inspected { revision, result: Ok(outside.repository.inspect(session)) },
        Effect::Act { number } => {
            let action = &change.action.as_ref().expect("an action").action;
            Report::ActionEnded { number, outcome: act_or_fail(outside, session, state, action) }
        }
        // One step in twenty is left to the unruly model.
        Effect::Step { attempt } if outside.random.u8(..20) > 0 => {
            checks::on_start(outside, session, effect.clone());
            Report::Replied { attempt, result: Ok(reply(outside, session, state)) }
        }
        Effect::Run(call) => {
            let result = run(outside, session, state, &call)?;
            Report::Ran { call, result, warnings: Vec::new() }
        }
        _ => return None,
    })
}

/// Makes one edit after each message, and then answers.
fn reply(outside: &mut Outside, session: &SessionId, state: &State) -> Reply {
    let worktree = &outside.repository.worktrees[session];
    if !worktree.is_set_up && !worktree.is_removed {
        outside.breach("the agent began before its worktree was set up");
    }
    let has_edited = state.history.entries.last().is_some_and(|entry| matches!(**entry, Entry::Result { .. }));
    let mut parts = vec![Part::Text { text: "Done.".into() }];
    if !has_edited && outside.random.u8(..6) > 0 {
        let id = CallId::from_bits(outside.random.u128(..));
        let call =
            ToolCall { id, upstream_id: EDIT.into(), name: "change".into(), arguments: "{}".into(), by_agent: false };
        parts.push(Part::ToolCall(call));
    }
    Reply { model: "p/m".into(), parts, ..Reply::default() }
}

fn run(outside: &mut Outside, session: &SessionId, state: &State, id: &CallId) -> Option<ToolResult> {
    let call = state.call(id).expect("a call");
    let is_lucky = outside.random.u8(..10) > 0;
    let edit = outside.repository.new_edit(outside.random.u32(..3));
    let worktree = outside.repository.worktrees.get_mut(session).expect("a worktree");
    let has_passed = match &call.call_origin {
        // A skill's inline command runs wherever the agent works, which after a merge is the user's own folder.
        Some(CallOrigin::Expansion) => is_lucky,
        Some(_) if worktree.is_removed => {
            outside.breach("a command ran in a worktree that was removed");
            false
        }
        Some(CallOrigin::Setup) => {
            worktree.is_set_up |= is_lucky;
            is_lucky
        }
        Some(CallOrigin::Verify) => worktree.files.passes_check(),
        Some(_) => is_lucky,
        None if call.call.upstream_id == EDIT => {
            worktree.files.add(edit);
            if is_lucky && let Some(commit) = commit_to_merge(state) {
                worktree.files = worktree.files.with(&commit);
            }
            true
        }
        None => return None,
    };
    Some(ToolResult::new(if has_passed { ToolOutcome::Ok } else { ToolOutcome::Error }, ""))
}

/// The commit that the agent has last been told to merge.
fn commit_to_merge(state: &State) -> Option<Tree> {
    let told = state.history.entries.iter().rev().find_map(|entry| entry.text().split_once("`git merge "))?;
    Some(Tree::parse(told.1.split('`').next()?))
}

/// Carries out an action. Now and then it is not reached, or its answer is lost.
fn act_or_fail(outside: &mut Outside, session: &SessionId, state: &State, action: &ChangeAction) -> ActionOutcome {
    if state.turn_options().is_some() && state.settings.worktree.is_some() {
        outside.breach(format!("{action:?} was under way in a turn"));
    }
    let down = ActionOutcome::Unavailable { error: "it is down".into(), needs_person: false, wait_seconds: None };
    match outside.random.u8(..40) {
        0..2 => down,
        2..4 => {
            act(outside, session, state, action);
            down
        }
        4 => ActionOutcome::Refused { error: "no".into() },
        _ => act(outside, session, state, action),
    }
}

fn act(outside: &mut Outside, session: &SessionId, state: &State, action: &ChangeAction) -> ActionOutcome {
    let repository = &mut outside.repository;
    let worktree = repository.worktrees.get_mut(session).expect("a worktree");
    match action {
        ChangeAction::Commit { .. } => worktree.head = worktree.files.clone(),
        ChangeAction::Update { source } => {
            let other = match source {
                UpdateSource::LocalBase => repository.base.clone(),
                UpdateSource::ForgeBase | UpdateSource::ForgeBaseConflicts => repository.forge_base.clone(),
                UpdateSource::ForgeBranch => repository.branches[session].head.clone().unwrap_or_default(),
            };
            if worktree.head.conflicts_with(&other) {
                return ActionOutcome::Conflicted { paths: vec!["file".into()], commit: Some(other.id()) };
            }
            if *source == UpdateSource::ForgeBaseConflicts {
                return ActionOutcome::Done;
            }
            worktree.head = worktree.head.with(&other);
            worktree.files = worktree.files.with(&other);
        }
        ChangeAction::Land { force, tree } => return land(outside, session, *force, tree.as_deref()),
        ChangeAction::RemoveWorktree { .. } => {
            worktree.is_removed = true;
            return ActionOutcome::Removed { kept_on: None };
        }
        outward => return write_to_forge(outside, session, state, outward),
    }
    ActionOutcome::Changed { inspection: repository.inspect(session) }
}

fn landed() -> ActionOutcome {
    ActionOutcome::Landed { closed: WorktreeClosed { merged: true, ..WorktreeClosed::default() } }
}

fn land(outside: &mut Outside, session: &SessionId, is_forced: bool, tree: Option<&str>) -> ActionOutcome {
    let repository = &mut outside.repository;
    let head = &repository.worktrees[session].head;
    if repository.base.contains(head) {
        return landed();
    }
    let result = head.with(&repository.base);
    if head.conflicts_with(&repository.base) || tree.is_some_and(|tree| tree != result.id()) {
        return ActionOutcome::Behind;
    }
    repository.base = result;
    if !is_forced && !outside.repository.base.passes_check() {
        outside.breach("a tree that fails its check has landed");
    }
    landed()
}

fn write_to_forge(outside: &mut Outside, session: &SessionId, state: &State, action: &ChangeAction) -> ActionOutcome {
    let may_fail_checks = super::has_forced_merge(outside, session);
    let has_auto_merge = outside.random.u8(..3) == 0;
    let Outside { repository, breaches, .. } = outside;
    let branch = repository.branches.entry(session.clone()).or_default();
    let head = branch.head.clone().unwrap_or_default();
    match (action, &mut branch.pull) {
        (ChangeAction::Push { commit, replaces, .. }, _) => {
            let commit = Tree::parse(commit);
            if !commit.contains(&head) && !replaces.contains(&head.id()) {
                return ActionOutcome::Overtaken { head: head.id() };
            }
            if !commit.contains(&branch.others_edits) {
                breaches.push("a push has overwritten a person's commit".into());
            }
            branch.head = Some(commit);
            return ActionOutcome::Pushed { repository: ForgeRepository::default() };
        }
        (ChangeAction::Open, pull) => {
            let pull = pull.get_or_insert(Pull { is_draft: true, has_auto_merge, ..Pull::default() });
            return ActionOutcome::Opened { number: 1, url: "page".into(), draft: pull.is_draft };
        }
        (ChangeAction::Describe { draft: Some(draft) }, Some(pull)) => {
            let pushed = Tree::parse(&state.change().and_then(|it| it.pull_request()).expect("a pull request").commit);
            if !draft && !may_fail_checks && !pushed.passes_both_checks() {
                breaches.push("a pull request that fails its checks was marked ready".into());
            }
            pull.is_draft = *draft;
        }
        (ChangeAction::Reply { key, thread, .. }, Some(pull)) if pull.replies.iter().all(|reply| reply.0 != *key) => {
            // Each comment has a thread of its own.
            if pull.replies.iter().any(|reply| reply.1 == *thread) {
                breaches.push(format!("the comment in {thread:?} was answered twice"));
            }
            pull.replies.push((key.clone(), thread.clone()));
        }
        (ChangeAction::MergePullRequest { commit }, Some(pull)) => {
            if pull.state == PullRequestState::Merged {
                return landed();
            }
            if pull.state == PullRequestState::Closed || pull.is_draft || *commit != head.id() {
                return ActionOutcome::Refused { error: "it cannot be merged".into() };
            }
            if !may_fail_checks && !head.contains(&repository.forge_base) {
                return ActionOutcome::Behind;
            }
            if !may_fail_checks && !head.passes_both_checks() {
                breaches.push("a pull request that fails its checks was merged".into());
            }
            if !pull.has_auto_merge && !super::has_asked_for_merge(&outside.sessions[session]) {
                breaches.push("a pull request was merged unasked".into());
            }
            pull.state = PullRequestState::Merged;
            repository.forge_base = repository.forge_base.with(&head);
            return landed();
        }
        (ChangeAction::ClosePullRequest, Some(pull)) if pull.state == PullRequestState::Open => {
            pull.state = PullRequestState::Closed;
        }
        _ => {}
    }
    ActionOutcome::Done
}
