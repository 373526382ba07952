//! The guardian: what a turn's work must pass before it completes, and the reviewer that sees a child's approvals first.

use drover_protocol::{
    Check, Decision, Duty, GuardianJudged, InteractionOpened, Judgement, NoteAdded, Resolution, ToolOutcome,
    TurnOutcome,
};
use serde_json::{Value, json};

use super::{Decided, Decider, calls::Answerer, replies::ASK_FOR_ANSWER};
use crate::{Phase, ToolResult};

const USUAL_ROUNDS: u32 = 3;

impl Decider<'_> {
    /// The agent has stopped, and has no call open.
    pub(super) fn conclude(&mut self) -> Decided {
        let Some(turn) = &self.state.turn else { return Ok(()) };
        let (terms, deadlines) = (&turn.terms, self.world.deadlines);
        if self.state.family.holds() {
            self.wait()
        } else if turn.text.trim().is_empty() && !self.state.is_outside() {
            // It said nothing because it was waiting, and the wait has ended without waking it.
            self.emit(NoteAdded { text: ASK_FOR_ANSWER.to_owned() })
        } else if self.state.stop_to_check().is_some() {
            Ok(())
        } else if let Some(command) = terms.verify.as_ref().filter(|_| !turn.passed.contains(&Check::Verify)) {
            self.make_call("shell", json!({"command": command}), Duty::Verify, deadlines.verify).map(drop)
        } else if let Some(reviewer) = terms.review.as_ref().filter(|_| !turn.passed.contains(&Check::Review)) {
            let arguments = json!({"reviewer": reviewer, "task": turn.task, "work": turn.text});
            self.make_call("review", arguments, Duty::Review, deadlines.review).map(drop)
        } else {
            self.finish_turn(TurnOutcome::Completed, turn.text.clone())
        }
    }

    pub(super) fn judged(&mut self, check: Check, result: &ToolResult) -> Decided {
        let (said, output) = (structured(result), result.output.clone());
        let findings = said["findings"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .map(|finding| format!("- {finding}"));
        let (verdict, text) = match (check, result.outcome, said["verdict"].as_str()) {
            (Check::Verify, ToolOutcome::Ok, _) => (Judgement::Pass, output),
            (Check::Verify, ToolOutcome::Error | ToolOutcome::Interrupted, _) => (Judgement::Fail, output),
            (Check::Review, _, Some(word)) => (
                if word == "pass" { Judgement::Pass } else { Judgement::Fail },
                findings.collect::<Vec<_>>().join("\n"),
            ),
            (_, ToolOutcome::Interrupted, _) if output.is_empty() => {
                (Judgement::Error, "It was interrupted.".to_owned())
            }
            _ => (Judgement::Error, output),
        };
        self.emit(GuardianJudged { check, verdict, text: text.clone() })?;
        let Some(turn) = self
            .state
            .turn
            .as_ref()
            .filter(|turn| verdict != Judgement::Pass && turn.rounds >= turn.terms.rounds.unwrap_or(USUAL_ROUNDS))
        else {
            return Ok(());
        };
        let what = match (check, verdict) {
            (Check::Verify, _) => format!("`{}` has not passed", turn.terms.verify.as_deref().unwrap_or_default()),
            (Check::Review, Judgement::Error) => "the reviewer has given no verdict".to_owned(),
            (Check::Review, _) => "the reviewer has not passed the work".to_owned(),
        };
        self.fail_turn(format!("after round {}, {what}:\n{text}", turn.rounds))
    }

    /// Has the reviewer see an approval, if the session has one.
    pub(super) fn screen(&mut self, asked: InteractionOpened, may_allow: bool) -> Decided {
        let is_plain = asked.request.kind == drover_protocol::InteractionKind::Approval && asked.mode.is_none();
        let (Some(reviewer), Some(turn), true) = (&self.state.settings.lineage.screen, &self.state.turn, is_plain)
        else {
            return self.open(asked);
        };
        let request = &asked.request;
        let work = format!("{}\n{}\n{}", request.title, request.body, request.diff.as_deref().unwrap_or_default());
        let arguments = json!({"reviewer": reviewer, "task": turn.task, "work": work});
        self.make_call(
            "screen",
            arguments,
            Duty::Screen { asked: asked.into(), may_allow },
            self.world.deadlines.review,
        )
        .map(drop)
    }

    /// All but a denial, and an allow that is the reviewer's to give, goes to a person.
    pub(super) fn screened(&mut self, asked: InteractionOpened, may_allow: bool, result: &ToolResult) -> Decided {
        if asked.call_id.as_ref().and_then(|id| self.state.call(id)).is_none_or(|call| call.phase != Phase::Ready) {
            return Ok(());
        }
        let (said, id) = (structured(result), asked.id.clone());
        self.open(asked)?;
        let decision = match said["verdict"].as_str() {
            Some("deny") => Decision::Deny,
            Some("allow") if may_allow => Decision::Allow,
            _ => return Ok(()),
        };
        let reason = said["reason"].as_str().map(str::to_owned);
        self.resolve(id, Resolution { reason, ..Resolution::new(decision) }, None, Answerer::Reviewer)
    }
}

/// Null unless the reviewer's turn has completed.
fn structured(result: &ToolResult) -> Value {
    serde_json::from_str(&result.output).ok().filter(|_| result.outcome == ToolOutcome::Ok).unwrap_or_default()
}
