//! Putting to the policy a call that somebody else will run: an outside agent, or the session's caller.

use drover_policy::{Action, literal};
use drover_protocol::{CallId, Finding, Mode, Request, Rule, Subject, ToolOutcome, Verdict, Wish};
use serde_json::Value;

use crate::{Output, Question, Review, Said, Tools, fetch, output::Ran, theirs::native_calls};

/// Claude Code's tools for its own state. Hooks and rules see them, but a session's list of tools leaves them alone.
const BOOKKEEPING: [&str; 4] = ["TodoWrite", "ToolSearch", "TaskStop", "TaskOutput"];

impl Tools {
    /// With no wish, it is a tool of the caller's, which only a rule for that tool holds back.
    pub async fn review_wish(
        &self,
        id: &CallId,
        name: &str,
        input: &Value,
        wish: Option<&Wish>,
        approved: bool,
    ) -> (Review, Vec<Finding>, Said) {
        let refuse = |failure| (Review::Finish(self.seal(failure)), Vec::new(), Said::default());
        let is_work = wish.is_some_and(|wish| !matches!(wish, Wish::Answer { .. } | Wish::Plan { .. }))
            && !BOOKKEEPING.contains(&name);
        let calls = native_calls(name, input);
        if is_work && let Some(name) = calls.iter().map(|call| call.name).find(|name| !self.extras.allows(name)) {
            return refuse(Output::new(ToolOutcome::Denied, format!("The session does not allow the tool {name}.")));
        }
        let (actions, mut question) = match self.weigh(name, input, wish).await {
            Ok(weighed) => weighed,
            Err(failure) => return refuse(failure),
        };
        let (judged, mut said) = self.judge_each(id, &calls, actions, approved).await;
        let is_for_a_person = matches!(wish, Some(Wish::Answer { .. })) || question.mode.is_some();
        let review = match judged.verdict {
            Verdict::Deny => Review::Finish(self.seal(crate::judge::denial(&judged))),
            verdict if !approved && (verdict == Verdict::Ask || is_for_a_person) => {
                let request = &mut question.request;
                [&mut request.title, &mut request.body]
                    .into_iter()
                    .chain(&mut request.diff)
                    .for_each(|text| *text = self.mask(text));
                self.ask_with(question, judged.rules, &said)
            }
            _ => Review::Run {
                sandboxed: matches!(wish, Some(Wish::Command { outside: false, .. })) && self.ground.confines(),
            },
        };
        let review = match (&review, name, wish) {
            (Review::Run { .. }, "grep" | "glob", Some(Wish::Read { paths })) => {
                match self.search_for_them(name, input, paths).await {
                    Ok(None) => review,
                    Ok(Some(found)) => {
                        let (found, warnings) = self.after_tool(id, name, input, found).await;
                        said.warnings.extend(warnings);
                        Review::Finish(self.seal(found))
                    }
                    Err(failure) => Review::Finish(self.seal(failure)),
                }
            }
            _ => review,
        };
        (review, judged.findings, said)
    }

    /// What it comes to, and how a person would be asked.
    async fn weigh(&self, name: &str, input: &Value, wish: Option<&Wish>) -> Ran<(Vec<Action>, Question)> {
        let because =
            |reason: &Option<String>| reason.as_ref().map(|reason| format!(" (it says: {reason})")).unwrap_or_default();
        let asking = |title: String, body: &str, dismissible: bool| {
            Question::new(Request { dismissible, ..Request::approval(title, body) }, None)
        };
        Ok(match wish {
            None => (Vec::new(), asking(format!("Call {name}"), &format!("{input:#}"), false)),
            Some(Wish::Command { command, cwd, outside, reason, dismissible }) => {
                let folder = self.whole(
                    &self.expand(cwd.as_deref().unwrap_or_default()).components().collect::<std::path::PathBuf>(),
                );
                let bare = if *outside || !self.ground.confines() { ", with no sandbox" } else { "" };
                let actions = [Action::Command(command.clone())]
                    .into_iter()
                    .chain(outside.then(|| Action::Outside(command.clone())));
                (
                    actions.collect(),
                    asking(format!("Run a command in {folder}{bare}{}", because(reason)), command, *dismissible),
                )
            }
            Some(Wish::Input { text, reason, dismissible }) => (
                vec![Action::Outside(String::new())],
                asking(format!("Type into a command that has no sandbox{}", because(reason)), text, *dismissible),
            ),
            Some(Wish::Read { paths }) if paths.is_empty() => {
                (Vec::new(), asking(format!("Call {name}"), &format!("{input:#}"), false))
            }
            Some(Wish::Read { paths }) => {
                let (actions, title, body) = self.on_paths(paths, Action::Read).await?;
                (actions, asking(format!("Read {title}"), &body, false))
            }
            Some(Wish::Change { paths, diff, dismissible }) => {
                let (actions, title, body) = self.on_paths(paths, Action::Write).await?;
                // The agent's diff of a whole file does not show what is lost.
                let replaces = name == "write" && self.stat(paths.first().map_or("", String::as_str)).await?.size > 0;
                let title =
                    if replaces { format!("Replace all that {title} holds") } else { format!("Change {title}") };
                let mut question = asking(title, &body, *dismissible);
                question.request.diff = Some(diff.clone());
                (actions, question)
            }
            Some(Wish::Permissions { read, write, network, other, reason }) => {
                let mut actions =
                    [self.on_paths(read, Action::Read).await?.0, self.on_paths(write, Action::Write).await?.0].concat();
                let (mut lines, mut grants) = (Vec::new(), Vec::new());
                for action in &actions {
                    let (Action::Read(path) | Action::Write(path)) = action else { continue };
                    let (verb, subject) = if matches!(action, Action::Read(_)) {
                        ("read", Subject::Read)
                    } else {
                        ("write", Subject::Write)
                    };
                    lines.push(format!("{verb} {}", self.whole(path)));
                    grants.extend(literal(path).map(|pattern| Rule::new(Verdict::Allow, subject, pattern)));
                }
                lines.extend(network.then(|| "the network".to_owned()).into_iter().chain(other.clone()));
                actions.extend(network.then(|| Action::Network(String::new())));
                // A folder brings all that is in it, which a rule for the folder alone was not written for.
                actions.push(Action::Outside(String::new()));
                (
                    actions,
                    Question {
                        grants,
                        ..asking(format!("Allow more for this turn{}", because(reason)), &lines.join("\n"), false)
                    },
                )
            }
            Some(Wish::Fetch { url }) => {
                (fetch::actions(&fetch::parse(url).map_err(Output::error)?), asking("Fetch a page".into(), url, false))
            }
            Some(Wish::Tool { name, input }) => (
                vec![Action::Mcp { tool: name.clone(), read_only: false, open_world: true }],
                asking(format!("Call {name}"), &format!("{input:#}"), false),
            ),
            Some(Wish::Plan { plan }) => {
                let mode = (self.ground.bounds.mode == Mode::Plan).then_some(self.working_mode);
                (
                    Vec::new(),
                    Question {
                        mode,
                        ..asking(format!("Carry out this plan, in {} mode", self.working_mode), plan, false)
                    },
                )
            }
            Some(Wish::Answer { request }) => (Vec::new(), Question::new(request.clone(), None)),
        })
    }

    /// Also names them: shortly, and then in full.
    async fn on_paths(
        &self,
        paths: &[String],
        action: fn(std::path::PathBuf) -> Action,
    ) -> Ran<(Vec<Action>, String, String)> {
        let mut real = Vec::new();
        for path in paths {
            real.push(self.stat(path).await?.path);
        }
        let short = if let [one] = &real[..] { self.name(one) } else { format!("{} files", real.len()) };
        let whole = real.iter().map(|path| self.whole(path)).collect::<Vec<_>>().join("\n");
        Ok((real.into_iter().map(action).collect(), short, whole))
    }

    /// What somebody else has run, masked and bounded as Drover's own outputs are.
    pub async fn take_output(&self, outcome: ToolOutcome, text: &str) -> Output {
        Output::bounded(outcome, self.mask(text), &*self.blobs).await
    }
}
