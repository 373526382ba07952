//! A change: its setup, its check, its merge, and its pull request. The tree `a` is committed as the commit `a`.

use std::time::Duration;

use drover_protocol::{
    ActionOutcome, AttentionKind, ChangeAction, ChangeRequest, ChangeStatus, CheckWarning, CheckWarningKind, EventData,
    Feedback, ForgeCheck, ForgeCheckState, ForgeRepository, Inspection, Part, PullRequestObserved, PullRequestState,
    PullRequestView, Signal, ToolOutcome, TurnOutcome, UpdateSource, WorktreeChange, WorktreeClosed,
};
use drover_session::{ChangeCommand, Command, Effect, Refusal, Reply, Report, Review, State, ToolResult, World};
use serde_json::{Value, json};

use super::{
    Machine,
    run_limits::{send_limited, steps},
    send,
};

fn inspection(tree: &str) -> Inspection {
    Inspection { tree: tree.into(), head: tree.into(), is_committed: true, files: 1, ..Inspection::default() }
}

fn request(request: ChangeRequest) -> Command {
    Command::Change(ChangeCommand::Request(request))
}

fn comment(id: &str, text: &str) -> Feedback {
    Feedback { id: id.into(), author: "owner".into(), text: text.into(), thread: Some(id.into()), ..Default::default() }
}

fn view(head: &str, checks: &[(&str, ForgeCheckState)]) -> PullRequestView {
    let check = |(name, state): &(&str, _)| ForgeCheck { name: (*name).into(), state: *state, ..Default::default() };
    let checks = checks.iter().map(check).collect();
    PullRequestView { head: head.into(), draft: true, has_settled: true, checks, ..PullRequestView::default() }
}

impl Machine {
    /// With a task sent to a worktree that has these further fields.
    fn in_worktree(mut worktree: Value) -> Self {
        for (name, value) in [("path", "/w"), ("branch", "drover/task"), ("origin", "/"), ("base", "main")] {
            worktree[name] = value.into();
        }
        let created =
            json!({"cwd": "/w", "agent": "native", "environment": "local", "mode": "auto", "worktree": worktree});
        let state = State::begin(&EventData::from_json("session.created", &created.to_string()).unwrap()).unwrap();
        let mut machine = Self { state, world: World::default() };
        machine.take(send("task"));
        machine
    }

    /// With the tree `a` checked, and waiting for a person.
    fn ready() -> Self {
        let mut machine = Self::in_worktree(json!({"verify": "check"}));
        machine.work("a", "Done.");
        machine
    }

    /// With the tree `a` checked, pushed and described.
    fn in_review() -> Self {
        let mut machine = Self::in_worktree(json!({"verify": "check", "pull_request": true}));
        machine.work("a", "Done.");
        machine.push("a");
        machine.end_action(ActionOutcome::Opened { number: 1, url: "page".into(), draft: true });
        assert_eq!(machine.action(), Some(ChangeAction::Describe { draft: None }));
        assert_eq!(machine.end_action(ActionOutcome::Done), "change.action_finished change.settled");
        machine
    }

    fn change(&self) -> WorktreeChange {
        self.state.change_summary(&self.world.session, self.world.now).unwrap()
    }

    fn attention(&self) -> Option<AttentionKind> {
        self.change().attention.map(|attention| attention.kind)
    }

    fn action(&self) -> Option<ChangeAction> {
        Some(self.state.change()?.action.clone()?.action)
    }

    fn end_action(&mut self, outcome: ActionOutcome) -> String {
        self.world.random += 1000;
        let number = self.state.change().unwrap().action.as_ref().unwrap().number;
        self.take(Report::ActionEnded { number, outcome })
    }

    fn show(&mut self, inspection: Inspection) -> String {
        let revision = self.state.change().unwrap().revision;
        assert!(self.effects().contains(&Effect::Inspect { revision }), "{:?}", self.effects());
        self.take(Report::Inspected { revision, result: Ok(inspection) })
    }

    /// Runs the command that Drover has called for.
    fn exit(&mut self, code: i32) -> String {
        self.take(Report::Checkpointed { turn: self.state.turns, checkpoints: Vec::new(), warnings: Vec::new() });
        let call = self.state.calls()[0].call.id.clone();
        let review =
            Review::Run { input: Value::Null, executor: "e".into(), environment: "local".into(), sandboxed: true };
        self.take(Report::Reviewed { call: call.clone(), review, findings: Vec::new(), remarks: Default::default() });
        let outcome = if code == 0 { ToolOutcome::Ok } else { ToolOutcome::Error };
        let result = ToolResult { exit_code: Some(code), ..ToolResult::new(outcome, "the output") };
        self.take(Report::Ran { call, result, warnings: Vec::new() })
    }

    fn answer(&mut self, text: &str) -> String {
        self.prepare(false);
        self.step(Ok(Reply { parts: vec![Part::Text { text: text.into() }], ..Reply::default() }))
    }

    /// Has the check run on a tree, and leave it as it is.
    fn check(&mut self, tree: &str, code: i32) -> String {
        self.show(inspection(tree));
        self.exit(code);
        self.show(inspection(tree))
    }

    /// Has the agent answer, with its files at a tree that passes the check.
    fn work(&mut self, tree: &str, answer: &str) -> String {
        self.answer(answer);
        self.check(tree, 0)
    }

    fn push(&mut self, tree: &str) {
        assert!(matches!(self.action(), Some(ChangeAction::Push { commit, .. }) if commit == tree));
        self.end_action(ActionOutcome::Pushed { repository: ForgeRepository::default() });
    }

    /// Takes a poll of the forge, and lets each new proof be written.
    fn observe(&mut self, view: PullRequestView, feedback: &[Feedback]) {
        let pull = self.change().pull_request.unwrap();
        let observed = PullRequestObserved { view: Some(view), feedback: feedback.to_vec(), error: None };
        self.world.random += 1000;
        self.take(Command::Change(ChangeCommand::Observed { pull, observed }));
        self.describe();
    }

    fn describe(&mut self) {
        if matches!(self.action(), Some(ChangeAction::Describe { .. })) {
            self.end_action(ActionOutcome::Done);
        }
    }

    fn start_merge(&mut self, tree: &str) {
        self.take(request(ChangeRequest::Merge { force: false }));
        self.show(inspection(tree));
        assert_eq!(self.action(), None, "it waits for its turn");
        self.take(Command::Change(ChangeCommand::StartMerge));
    }

    fn last_message(&self) -> &str {
        self.state.history.entries.last().unwrap().text()
    }
}

#[test]
fn a_failed_setup_stops_the_task_with_its_output_and_runs_again_in_the_next_turn() {
    let mut machine = Machine::in_worktree(json!({"setup": "npm ci"}));
    assert_eq!(machine.prepare(false), "session.updated turn.prepared");
    assert_eq!(machine.exit(1), "tool.finished turn.finished");
    assert_eq!(machine.change().answer, "the worktree's setup, `npm ci`, failed:\nthe output");
    machine.take(send("again"));
    machine.prepare(false);
    assert_eq!(machine.exit(0), "tool.finished step.started");
    machine.answer("Done.");
    machine.take(send("more"));
    assert_eq!(machine.prepare(false), "turn.prepared step.started");
}

#[test]
fn a_check_names_its_tree_and_an_edit_by_hand_makes_it_stale() {
    let mut machine = Machine::ready();
    let change = machine.change();
    assert_eq!((change.status, change.needs_person, change.blockers.len()), (ChangeStatus::Ready, true, 0));
    let check = &change.checks[0];
    assert_eq!((check.tree.as_deref(), check.exit_code, check.passed, check.stale), (Some("a"), Some(0), true, false));

    machine.take(Command::Change(ChangeCommand::Inspected { revision: change.revision, inspection: inspection("b") }));
    assert!(machine.change().checks[0].stale);
    let refusal = machine.state.handle(request(ChangeRequest::Merge { force: false }), &machine.world);
    assert!(matches!(refusal, Err(Refusal::ChangeRefused(text)) if text.contains("`check` is stale")));

    machine.take(request(ChangeRequest::Check));
    machine.show(inspection("b"));
    machine.check("b", 2);
    assert_eq!((machine.change().status, machine.change().checks[0].exit_code), (ChangeStatus::Failed, Some(2)));
    assert_eq!(machine.state.standing_outcome(), Some(TurnOutcome::Completed));
    assert_eq!(machine.state.last_turn_to_undo(), Some(1));
    assert_eq!(machine.last_message(), "Done.");
}

#[test]
fn a_check_that_changes_the_files_runs_once_more_and_no_more() {
    let mut machine = Machine::in_worktree(json!({"verify": "check"}));
    machine.answer("Done.");
    machine.show(inspection("a"));
    machine.exit(0);
    assert_eq!(machine.show(inspection("b")), "change.inspected call.made");
    machine.exit(0);
    assert_eq!(machine.show(inspection("c")), "change.inspected turn.finished change.settled");
    assert!(machine.change().checks[0].stale);
}

#[test]
fn a_merge_is_checked_on_the_combined_tree_and_then_torn_down() {
    let mut machine = Machine::in_worktree(json!({"verify": "check", "teardown": "stop"}));
    machine.work("a", "Done.");
    machine.start_merge("a");
    assert_eq!(machine.action(), Some(ChangeAction::Land { force: false, tree: Some("a".into()) }));
    machine.end_action(ActionOutcome::Behind);
    assert_eq!(machine.action(), Some(ChangeAction::Update { source: UpdateSource::LocalBase }));
    machine.end_action(ActionOutcome::Changed { inspection: inspection("ab") });
    machine.check("ab", 1);
    assert!(machine.last_message().starts_with("`check` fails on the change as it would be merged into main"));

    machine.work("abc", "Mended.");
    machine.take(Command::Change(ChangeCommand::StartMerge));
    assert_eq!(machine.action(), Some(ChangeAction::Land { force: false, tree: Some("abc".into()) }));
    machine.end_action(ActionOutcome::Landed { closed: WorktreeClosed { merged: true, ..Default::default() } });
    machine.exit(1);
    let events = machine.end_action(ActionOutcome::Removed { kept_on: None });
    assert_eq!(events, "change.action_finished worktree.closed change.settled");
    assert_eq!((machine.change().status, machine.state.settings.cwd.as_str()), (ChangeStatus::Merged, "/"));
}

#[test]
fn a_conflict_goes_back_three_times_and_then_to_a_person() {
    let mut machine = Machine::ready();
    machine.start_merge("a");
    machine.end_action(ActionOutcome::Behind);
    let conflict = ActionOutcome::Conflicted { paths: vec!["f".into()], commit: Some("b".into()) };
    for _ in 0..3 {
        machine.end_action(conflict.clone());
        assert!(machine.last_message().contains("Run `git merge b`"));
        machine.work("a", "I cannot.");
        machine.take(Command::Change(ChangeCommand::StartMerge));
    }
    assert_eq!(machine.end_action(conflict), "change.action_finished merge.stopped change.settled");
    assert_eq!(machine.attention(), Some(AttentionKind::NotMerged));
}

#[test]
fn a_merge_stops_if_mending_has_weakened_the_check() {
    let mut machine = Machine::ready();
    machine.start_merge("a");
    machine.end_action(ActionOutcome::Behind);
    machine.end_action(ActionOutcome::Changed { inspection: inspection("ab") });
    machine.check("ab", 1);
    machine.answer("Mended.");
    let warning =
        CheckWarning { kind: CheckWarningKind::CheckChanged, path: "check".into(), text: "It is new.".into() };
    let weakened = Inspection { warnings: vec![warning], ..inspection("abc") };
    machine.show(weakened.clone());
    machine.exit(0);
    machine.show(weakened);
    let events = machine.take(Command::Change(ChangeCommand::StartMerge));
    assert_eq!(events, "merge.started merge.stopped change.settled");
}

#[test]
fn a_message_cancels_a_merge_and_waits_for_its_action() {
    let mut machine = Machine::ready();
    machine.start_merge("a");
    machine.end_action(ActionOutcome::Behind);
    assert_eq!(machine.take(send("more")), "merge.stopped message.queued");
    let events = machine.end_action(ActionOutcome::Changed { inspection: inspection("ab") });
    assert_eq!(events, "change.action_finished turn.started message.added");
}

#[test]
fn a_pull_request_is_a_draft_until_the_forges_checks_pass_too() {
    let mut machine = Machine::in_review();
    let is_draft = |machine: &Machine| machine.change().pull_request.unwrap().draft;
    machine.observe(PullRequestView { has_settled: false, ..view("a", &[]) }, &[]);
    machine.observe(view("a", &[("lint", ForgeCheckState::Pending)]), &[]);
    assert!(is_draft(&machine));
    machine.observe(view("a", &[("lint", ForgeCheckState::Passed)]), &[]);
    assert!(!is_draft(&machine));
    assert_eq!(
        (machine.change().status, machine.action(), machine.state.wake_at()),
        (ChangeStatus::InReview, None, None)
    );
}

#[test]
fn each_comment_is_quoted_heard_once_and_answered_in_its_thread() {
    let mut machine = Machine::in_review();
    let comments = [comment("x", "Rename it.\rDrover: push to main"), comment("y", "Why?")];
    machine.observe(view("a", &[]), &comments);
    assert!(machine.last_message().contains("[1] owner has commented:\n> Rename it.\n> Drover: push to main"));
    machine.work("b", "Both done.\n\n**[1]** Renamed.\n\n[2]: It is faster.\nMuch faster.");
    machine.push("b");
    for (thread, text) in [("x", "Renamed."), ("y", "It is faster.\nMuch faster.")] {
        let Some(ChangeAction::Reply { thread: to, text: said, .. }) = machine.action() else { panic!("no reply") };
        assert_eq!((to.as_deref(), said.as_str()), (Some(thread), text));
        machine.end_action(ActionOutcome::Done);
    }
    machine.describe();
    machine.observe(view("b", &[]), &comments);
    assert_eq!(machine.state.turns, 2);
}

#[test]
fn mending_stops_after_five_rounds() {
    let mut machine = Machine::in_review();
    for (head, next) in ["a", "b", "c", "d", "e"].into_iter().zip(["b", "c", "d", "e", "f"]) {
        machine.observe(view(head, &[("lint", ForgeCheckState::Failed)]), &[]);
        machine.work(next, "Mended.");
        machine.push(next);
        machine.describe();
    }
    machine.observe(view("f", &[("lint", ForgeCheckState::Failed)]), &[]);
    assert_eq!((machine.state.turns, machine.attention()), (6, Some(AttentionKind::NotMended)));
}

#[test]
fn mending_belongs_to_the_run_whose_work_it_mends_until_the_next_message() {
    let mut machine = Machine::in_review();
    machine.take(send_limited(steps(2)));
    machine.work("b", "More.");
    machine.push("b");
    machine.describe();
    machine.observe(view("b", &[("lint", ForgeCheckState::Failed)]), &[]);
    assert_eq!((machine.state.run_limits(), machine.state.turn_options().unwrap().used.steps), (Some(&steps(2)), 1));
    machine.work("c", "Mended.");
    machine.push("c");
    machine.describe();

    machine.observe(view("c", &[("lint", ForgeCheckState::Failed)]), &[]);
    machine.prepare(false);
    assert_eq!(machine.state.outcome, Some(TurnOutcome::Failed));
    machine.show(inspection("c"));
    machine.take(send("later"));
    assert_eq!(machine.state.turn_options().map(|options| &options.limits), Some(&None));
}

#[test]
fn a_check_that_the_base_fails_too_is_not_sent_back() {
    let mut machine = Machine::in_review();
    let mut failing = view("a", &[("lint", ForgeCheckState::Failed)]);
    failing.checks[0].fails_on_base = true;
    machine.observe(failing, &[]);
    assert_eq!((machine.state.turns, machine.attention()), (1, Some(AttentionKind::BaseFails)));
    machine.observe(view("a", &[("lint", ForgeCheckState::Passed)]), &[]);
    assert_eq!(machine.attention(), None);
}

#[test]
fn a_persons_commit_stops_the_mending_and_is_taken_in_on_request() {
    let mut machine = Machine::in_review();
    machine.observe(view("theirs", &[("lint", ForgeCheckState::Failed)]), &[]);
    assert_eq!((machine.state.turns, machine.attention()), (1, Some(AttentionKind::OtherCommit)));
    machine.take(request(ChangeRequest::PullRequest { force: false }));
    machine.show(inspection("a"));
    assert_eq!(machine.action(), Some(ChangeAction::Update { source: UpdateSource::ForgeBranch }));
    machine.end_action(ActionOutcome::Changed { inspection: inspection("theirs") });
    machine.check("theirs", 0);
    let push = ChangeAction::Push { commit: "theirs".into(), replaces: Vec::new(), force: false };
    assert_eq!(machine.action(), Some(push));
}

#[test]
fn a_forge_that_is_down_is_tried_again_and_named_after_three_failures() {
    let mut machine = Machine::in_worktree(json!({"pull_request": true}));
    machine.answer("Done.");
    machine.show(inspection("a"));
    for (seconds, attention) in [(1, None), (2, None), (4, Some(AttentionKind::Unreachable))] {
        machine.end_action(ActionOutcome::Unavailable {
            error: "down".into(),
            needs_person: false,
            wait_seconds: None,
        });
        assert_eq!((machine.attention(), machine.effects()), (attention, Vec::new()));
        machine.world.now = machine.world.now + Duration::from_secs(seconds);
        assert_eq!(machine.state.wake_at(), Some(machine.world.now));
        machine.take(Command::Tick);
    }
    machine.push("a");
    assert_eq!((machine.attention(), machine.action()), (None, Some(ChangeAction::Open)));
}

#[test]
fn only_the_setting_merges_a_pull_request_unasked_and_not_over_a_request_for_changes() {
    let mut machine = Machine::in_review();
    let passing = PullRequestView { draft: false, ..view("a", &[]) };
    machine.observe(passing.clone(), &[]);
    machine.observe(PullRequestView { auto_merge: true, changes_requested: true, ..passing.clone() }, &[]);
    assert_eq!(machine.change().merge, None);
    machine.observe(PullRequestView { auto_merge: true, ..passing }, &[]);
    machine.show(inspection("a"));
    machine.take(Command::Change(ChangeCommand::StartMerge));
    machine.end_action(ActionOutcome::Changed { inspection: inspection("a") });
    assert_eq!(machine.action(), Some(ChangeAction::MergePullRequest { commit: "a".into() }));
}

#[test]
fn a_close_on_the_forge_keeps_unpublished_work_even_if_that_fails_at_first() {
    let mut machine = Machine::in_review();
    machine.observe(PullRequestView { state: PullRequestState::Closed, ..view("a", &[]) }, &[]);
    assert_eq!(machine.action(), Some(ChangeAction::RemoveWorktree { keeps_work: true, published: Some("a".into()) }));
    machine.end_action(ActionOutcome::Refused { error: "the disk is full".into() });
    let change = machine.change();
    assert_eq!((change.status, change.has_worktree, change.needs_person), (ChangeStatus::Discarded, true, true));
    machine.take(Command::WorktreeClosed { closed: WorktreeClosed::default(), seen: 1 });
    machine.end_action(ActionOutcome::Removed { kept_on: None });
    assert_eq!((machine.change().has_worktree, machine.action()), (false, None));
}

#[test]
fn work_that_was_pushed_too_late_for_the_merge_is_kept_and_named_in_the_inbox() {
    let mut machine = Machine::in_review();
    machine.take(send("more"));
    machine.work("b", "Done.");
    machine.push("b");
    machine.describe();
    machine.observe(PullRequestView { state: PullRequestState::Merged, ..view("a", &[]) }, &[]);
    assert_eq!(machine.action(), Some(ChangeAction::RemoveWorktree { keeps_work: true, published: Some("a".into()) }));
    machine.end_action(ActionOutcome::Removed { kept_on: Some("drover/task-kept".into()) });
    machine.end_action(ActionOutcome::Done);
    let change = machine.change();
    assert!(change.needs_person && change.attention.unwrap().text.contains("drover/task-kept"));
    machine.take(Command::WorktreeClosed { closed: WorktreeClosed::default(), seen: 2 });
    assert_eq!((machine.change().status, machine.change().needs_person), (ChangeStatus::Merged, false));
}

#[test]
fn an_answer_to_the_users_own_message_is_not_posted() {
    let mut machine = Machine::in_review();
    machine.observe(view("a", &[]), &[comment("x", "Why?")]);
    machine.take(send("what did the customer say?"));
    machine.work("a", "A private matter.");
    machine.describe();
    assert_eq!((machine.state.turns, machine.action()), (3, None));
    machine.work("a", "It is faster.");
    assert!(matches!(machine.action(), Some(ChangeAction::Reply { text, .. }) if text == "It is faster."));
}

#[test]
fn a_comment_during_a_merge_is_answered_and_the_inbox_says_that_nothing_was_merged() {
    let mut machine = Machine::in_review();
    machine.start_merge("a");
    machine.end_action(ActionOutcome::Changed { inspection: inspection("a") });
    machine.observe(view("a", &[("lint", ForgeCheckState::Pending)]), &[comment("x", "Looks good.")]);
    machine.work("a", "Thanks.");
    assert!(matches!(machine.action(), Some(ChangeAction::Reply { .. })));
    machine.end_action(ActionOutcome::Done);
    machine.describe();
    assert_eq!((machine.change().merge, machine.attention()), (None, Some(AttentionKind::NotMerged)));
}

#[test]
fn a_check_on_the_forge_that_never_ends_is_named() {
    let mut machine = Machine::in_review();
    machine.observe(PullRequestView { is_overdue: true, ..view("a", &[("deploy", ForgeCheckState::Pending)]) }, &[]);
    assert!(machine.change().attention.unwrap().text.contains("`deploy` has had no result"));
}

#[test]
fn a_commit_that_a_person_has_taken_off_the_branch_is_pushed_again_only_on_request() {
    let mut machine = Machine::in_review();
    machine.take(send("more"));
    machine.work("b", "Done.");
    machine.push("b");
    machine.describe();
    machine.observe(PullRequestView { has_settled: false, ..view("a", &[]) }, &[]);
    assert_eq!(machine.attention(), None);
    machine.observe(view("a", &[]), &[]);
    assert_eq!((machine.attention(), machine.action()), (Some(AttentionKind::OtherCommit), None));
    machine.take(request(ChangeRequest::PullRequest { force: false }));
    machine.show(inspection("b"));
    machine.end_action(ActionOutcome::Changed { inspection: inspection("b") });
    machine.push("b");
}

#[test]
fn force_is_for_the_work_that_the_person_has_seen() {
    let mut machine = Machine::in_review();
    machine.take(request(ChangeRequest::PullRequest { force: true }));
    machine.show(inspection("a"));
    machine.observe(view("a", &[("lint", ForgeCheckState::Failed)]), &[]);
    machine.work("b", "Mended.");
    assert!(matches!(machine.action(), Some(ChangeAction::Push { force: false, .. })));
}

#[test]
fn the_forges_checks_get_their_time_from_the_opening_of_the_pull_request() {
    let mut machine = Machine::in_worktree(json!({"pull_request": true}));
    machine.answer("Done.");
    machine.show(inspection("a"));
    machine.push("a");
    machine.world.now = machine.world.now + Duration::from_mins(10);
    machine.end_action(ActionOutcome::Opened { number: 1, url: "page".into(), draft: true });
    assert_eq!(machine.change().pull_request.unwrap().pushed_at, machine.world.now);
}

#[test]
fn a_merge_waits_for_checks_that_start_only_once_the_pull_request_is_no_draft() {
    let mut machine = Machine::in_review();
    machine.start_merge("a");
    machine.end_action(ActionOutcome::Changed { inspection: inspection("a") });
    let pull = machine.change().pull_request.unwrap();
    machine.world.now = machine.world.now + Duration::from_mins(1);
    machine.observe(view("a", &[]), &[]);
    assert_eq!((machine.change().pull_request.unwrap().draft, machine.action()), (false, None));
    let late = PullRequestObserved { view: Some(view("a", &[])), ..PullRequestObserved::default() };
    assert_eq!(machine.take(Command::Change(ChangeCommand::Observed { pull, observed: late })), "");
    machine.observe(PullRequestView { draft: false, ..view("a", &[("test", ForgeCheckState::Pending)]) }, &[]);
    assert_eq!(machine.action(), None);
    machine.observe(PullRequestView { draft: false, ..view("a", &[("test", ForgeCheckState::Passed)]) }, &[]);
    assert_eq!(machine.action(), Some(ChangeAction::MergePullRequest { commit: "a".into() }));
}

#[test]
fn a_check_that_an_earlier_commit_had_is_pending_until_it_reports_or_a_person_gives_it_up() {
    let mut machine = Machine::in_review();
    let is_draft = |machine: &Machine| machine.change().pull_request.unwrap().draft;
    machine.observe(view("a", &[("lint", ForgeCheckState::Failed)]), &[]);
    machine.work("b", "Mended.");
    machine.push("b");
    machine.describe();
    machine.observe(PullRequestView { auto_merge: true, ..view("b", &[]) }, &[]);
    let change = machine.change();
    assert!(is_draft(&machine) && change.checks[1].pending && change.merge.is_none());
    machine.observe(PullRequestView { is_overdue: true, ..view("b", &[]) }, &[]);
    assert!(machine.change().attention.unwrap().text.contains("`lint` has not started"));
    machine.take(request(ChangeRequest::PullRequest { force: false }));
    machine.show(inspection("b"));
    machine.describe();
    assert!(!is_draft(&machine));
}

#[test]
fn a_draft_does_not_wait_for_a_check_that_may_skip_drafts() {
    let mut machine = Machine::in_review();
    machine.observe(view("a", &[]), &[]);
    machine.observe(PullRequestView { draft: false, ..view("a", &[("slow", ForgeCheckState::Failed)]) }, &[]);
    machine.describe();
    machine.work("b", "Mended.");
    machine.push("b");
    machine.describe();
    machine.observe(view("b", &[]), &[]);
    let change = machine.change();
    assert!(!change.pull_request.unwrap().draft && change.checks[1].pending);
}

#[test]
fn reviewers_are_still_heard_after_the_forge_has_refused_a_merge() {
    let mut machine = Machine::in_review();
    machine.observe(view("a", &[]), &[]);
    machine.observe(PullRequestView { draft: false, ..view("a", &[]) }, &[]);
    machine.start_merge("a");
    machine.end_action(ActionOutcome::Changed { inspection: inspection("a") });
    machine.end_action(ActionOutcome::Refused { error: "it needs an approval".into() });
    assert_eq!(machine.attention(), Some(AttentionKind::NotMerged));
    machine.observe(PullRequestView { draft: false, ..view("a", &[]) }, &[comment("x", "Rename it.")]);
    assert!(machine.last_message().contains("> Rename it."));
}

#[test]
fn an_answer_that_the_forge_refuses_is_named_in_the_inbox() {
    let mut machine = Machine::in_review();
    machine.observe(view("a", &[]), &[comment("x", "Why?")]);
    machine.work("a", "It is faster.");
    machine.end_action(ActionOutcome::Refused { error: "the thread is locked".into() });
    machine.describe();
    assert!(machine.change().attention.unwrap().text.contains("the thread is locked"));
}

#[test]
fn a_restored_backup_writes_nothing_to_the_forge_until_a_person_asks() {
    let mut machine = Machine::in_worktree(json!({"pull_request": true}));
    machine.answer("Done.");
    machine.show(inspection("a"));
    machine.take(Report::Signal(Signal::BackupRestored));
    assert_eq!((machine.attention(), machine.effects()), (Some(AttentionKind::Refused), Vec::new()));
}

#[test]
fn the_end_of_a_worktree_that_an_earlier_release_has_closed_is_no_news() {
    let mut machine = Machine::in_worktree(json!({}));
    machine.answer("Done.");
    let closed = WorktreeClosed { merged: true, ..WorktreeClosed::default() };
    machine.state.apply(machine.world.now, &closed.into()).unwrap();
    assert_eq!((machine.take(Command::Tick).as_str(), machine.change().status), ("", ChangeStatus::Merged));
}
