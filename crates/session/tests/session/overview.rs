//! What a list of sessions says about one.

use drover_protocol::{
    Attention, AttentionKind, ChangeStatus, MergeStage, QueuedMerge, SessionState, StepFault, TurnOutcome,
    WorktreeChange,
};
use drover_session::Failure;

use crate::Machine;

#[test]
fn a_session_that_waits_for_its_provider_says_so_and_then_why_it_has_failed() {
    let mut machine = Machine::thinking();
    assert_eq!(machine.state.overview(), (SessionState::Running, "Thinking".to_owned()));
    machine.step(Err(Failure::new(StepFault::Transient, "busy")));
    let (state, detail) = machine.state.overview();
    assert!(state == SessionState::Waiting && detail.contains("provider"), "{detail}");

    let mut machine = Machine::thinking();
    machine.step(Err(Failure::new(StepFault::Fatal, "no key\nmore")));
    assert_eq!(machine.state.overview(), (SessionState::Failed, "no key".to_owned()));
}

#[test]
fn a_change_gives_the_state_unless_the_turn_says_more() {
    use ChangeStatus::*;
    use TurnOutcome::{Completed, Interrupted};
    let change = |status, files| WorktreeChange { status, files, ..WorktreeChange::default() };
    let attention = Some(Attention { kind: AttentionKind::Refused, text: "No push".into() });
    let merge =
        Some(QueuedMerge { queue: "q".into(), stage: MergeStage::Waiting, since: Default::default(), rounds: 0 });
    for (change, outcome, expected) in [
        (change(Ready, 1), Completed, Some("ready")),
        (change(Ready, 0), Completed, None),
        (change(Failed, 1), Completed, Some("failed")),
        (change(Failed, 1), Interrupted, None),
        (change(InReview, 1), Completed, Some("in review")),
        (WorktreeChange { attention, ..change(InReview, 1) }, Completed, Some("needs you")),
        (WorktreeChange { merge, ..change(Working, 1) }, Completed, Some("merging")),
        (change(Discarded, 1), Interrupted, Some("discarded")),
    ] {
        let label = SessionState::of_change(&change, Some(outcome)).map(|(state, _)| state.label());
        assert_eq!(label.as_deref(), expected, "{change:?}");
    }
}
