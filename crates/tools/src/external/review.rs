//! The review of a call that somebody else runs.
//!
//! That is an external agent, or the program that started the session. A [`RequestedAction`] is what an agent asks
//! permission for. [`MASK`] is what a model sees in place of a secret. `extras.allows` says whether the session's list
//! of tools and its role allow a tool. `approved` says that a person has allowed the call already.
//!
//! A [`NativeCall`] is the call in the terms of Drover's own tools; a change of several files is one for each.
//! `Review::Finish` ends the call with an output, so that the agent does not run it.

use drover_exec::{Kind, files::MAX_READ};
use drover_protocol::{CallId, ChangedCall, RequestedAction, ToolOutcome, Verdict};

use super::{
    call::ExternalCall,
    native_call::{NativeCall, native_calls},
    question::actions_and_question,
    search::search_for_agent,
};
use crate::{
    file_call::WRITE,
    hooks::ReviewHooks,
    mask::MASK,
    output::Output,
    review::{CallPart, Judged, Pass, Review, Reviewed},
    text::Text,
    tools::Tools,
};

/// Claude Code's tools for its own state. Hooks and rules see them, but a session's list of tools leaves them alone.
const BOOKKEEPING: [&str; 4] = ["TodoWrite", "ToolSearch", "TaskStop", "TaskOutput"];

impl Tools {
    /// Whether a diff puts the mask that the model has seen in the place of a real secret.
    fn overwrites_secret(&self, diff: &str) -> bool {
        diff.lines().any(|line| line.starts_with('+') && line.contains(MASK))
            && diff.lines().any(|line| line.starts_with('-') && self.mask(line) != line)
    }

    /// Whether a call writes a whole file with that mask in it, over one that holds a secret. The agent's diff of such a
    /// call does not show the old text.
    async fn replaces_file_with_secret(&self, call: &NativeCall<'_>) -> bool {
        let has_mask = call.arguments["content"].as_str().is_some_and(|content| content.contains(MASK));
        if call.name != WRITE || !has_mask {
            return false;
        }
        let Ok(found) = self.stat(call.arguments["path"].as_str().unwrap_or_default()).await else { return false };
        if found.kind != Kind::File {
            return false;
        }
        let Ok(old) = self.executor.read(&found.path, 0, MAX_READ).await else { return false };
        Text::decode(&old.bytes).is_some_and(|text| self.masker.finds_secret(&text.body))
    }

    /// Reviews an external agent's request for permission. With none, the call is to a tool of the program that started
    /// the session, which only a rule for that tool holds back.
    pub async fn review_external(&self, id: &CallId, mut call: ExternalCall, approved: bool) -> Reviewed {
        let mut hooks = ReviewHooks::new(self, id, approved);
        loop {
            match self.review_external_once(id, &call, approved, &mut hooks).await {
                Pass::Changed(changed) => call = changed,
                Pass::Decided(review, findings) => {
                    let changed = || ChangedCall { input: call.input.clone(), requested_action: call.request.clone() };
                    return Reviewed::new(review, findings, hooks, changed);
                }
            }
        }
    }

    async fn review_external_once(
        &self,
        id: &CallId,
        whole: &ExternalCall,
        approved: bool,
        hooks: &mut ReviewHooks<'_>,
    ) -> Pass<ExternalCall> {
        let ExternalCall { name, input, request, .. } = whole;
        let name = name.as_str();
        let request = request.as_ref();
        if !approved && let Some(output) = self.answer_servers_question(whole).await {
            return Pass::Decided(Review::Finish(output), Vec::new());
        }
        let must_be_allowed =
            !matches!(request, None | Some(RequestedAction::Answer { .. } | RequestedAction::Plan { .. }))
                && !BOOKKEEPING.contains(&name);
        let calls = native_calls(name, input);
        if must_be_allowed && let Some(call) = calls.iter().find(|call| !self.extras.allows(call.name)) {
            let why = format!("The session does not allow the tool {}.", call.name);
            return self.pass_of_failure(Output::new(ToolOutcome::Denied, why));
        }
        let (actions, mut question) = match actions_and_question(self, name, input, request).await {
            Ok(found) => found,
            Err(failure) => return self.pass_of_failure(failure),
        };
        let mut loses_secret = question.request.diff.as_deref().is_some_and(|diff| self.overwrites_secret(diff));
        for call in &calls {
            loses_secret |= self.replaces_file_with_secret(call).await;
        }
        if loses_secret {
            let why =
                format!("The file holds a secret, which you see as {MASK} and would overwrite. Edit only the rest.");
            return self.pass_of_failure(Output::error(why));
        }
        let parts: Vec<_> = calls
            .into_iter()
            .map(|call| CallPart { tool: call.name, arguments: call.arguments, actions: actions.clone() })
            .collect();
        // `Answer` is the agent's question for a person. `question.mode` is the mode that an approval would switch to.
        let needs_person = matches!(request, Some(RequestedAction::Answer { .. })) || question.mode.is_some();
        let judged = match self.judge_with_hooks(whole, &parts, needs_person, hooks).await {
            Judged::Open(judged) => judged,
            Judged::Over(pass) => return pass,
        };
        let review = if !approved && (judged.verdict == Verdict::Ask || needs_person) {
            let shown = &mut question.request;
            shown.title = self.mask(&shown.title);
            shown.body = self.mask(&shown.body);
            shown.diff = shown.diff.as_deref().map(|diff| self.mask(diff));
            self.review_that_asks(question, judged.rules, &hooks.results)
        } else if let ("grep" | "glob", Some(RequestedAction::Read { paths })) = (name, request) {
            // If the agent's own search could reach a file that the policy denies, Drover searches in its place. `None`
            // means that it could not reach one.
            match search_for_agent(self, name, input, paths).await {
                Ok(None) => Review::Run { sandboxed: false },
                Ok(Some(found)) => {
                    let (found, warnings) = self.run_post_tool_hooks(id, name, input, found).await;
                    hooks.results.warnings.extend(warnings);
                    Review::Finish(self.mask_and_shorten(found))
                }
                Err(failure) => Review::Finish(self.mask_and_shorten(failure)),
            }
        } else {
            let stays_inside = matches!(request, Some(RequestedAction::Command { outside: false, .. }));
            Review::Run { sandboxed: stays_inside && self.workspace.uses_sandbox() }
        };
        Pass::Decided(review, judged.findings)
    }
}
