//! A change's proof, as its pull request shows it. All of it comes from the log, and none from the agent's word.

use drover_protocol::{Activity, CheckResult, CheckWarning, ReviewResult};
use drover_session::head_and_tail;

use super::{
    Redactor,
    markdown::{code_block, code_span, prose, quote},
    start_of,
};

/// The most of a name, a command or a warning that is shown.
const MAX_LINE_BYTES: usize = 300;

/// What Drover knows about one commit of a change.
#[derive(Default)]
pub(crate) struct Proof {
    pub commit: String,
    /// The commit's tree. `None` if the worktree has moved on since.
    pub tree: Option<String>,
    pub checks: Vec<CheckResult>,
    pub review: Option<ReviewResult>,
    pub warnings: Vec<CheckWarning>,
    pub activity: Activity,
}

/// How much of a proof is shown.
#[derive(Clone, Copy)]
struct Size {
    /// The most of one output, or of a review's findings.
    text_bytes: usize,
    /// The most entries of one list.
    entries: usize,
}

const FULL: Size = Size { text_bytes: 6 << 10, entries: 30 };
const BRIEF: Size = Size { text_bytes: 500, entries: 3 };

impl Proof {
    /// The proof in Markdown. If that is longer than `room`, a brief form of a few kilobytes.
    pub(super) fn markdown(&self, room: usize, redactor: &Redactor) -> String {
        let full = Writer { proof: self, redactor, size: FULL }.write();
        if full.len() <= room { full } else { Writer { proof: self, redactor, size: BRIEF }.write() }
    }
}

struct Writer<'a> {
    proof: &'a Proof,
    redactor: &'a Redactor,
    size: Size,
}

impl Writer<'_> {
    fn write(&self) -> String {
        let proof = self.proof;
        let tree = proof.tree.as_deref().map(|tree| format!(" (tree {})", code_span(tree))).unwrap_or_default();
        let mut blocks = vec![
            "## Proof".to_owned(),
            format!("For commit {}{tree}. Drover wrote this from its log, not from what the agent said.", proof.commit),
        ];
        blocks.extend(self.warnings());
        blocks.push("### Checks".to_owned());
        let (from_forge, own): (Vec<_>, Vec<_>) = proof.checks.iter().partition(|check| check.from_forge);
        if own.is_empty() {
            blocks.push("**Drover ran no check on this change.**".to_owned());
        }
        blocks.extend(own.into_iter().map(|check| self.own_check(check)));
        blocks.extend(self.forge_checks(from_forge));
        blocks.extend(proof.review.as_ref().map(|review| self.review(review)));
        blocks.push("### How it was made".to_owned());
        blocks.push(self.activity());
        blocks.join("\n\n")
    }

    fn warnings(&self) -> Option<String> {
        if self.proof.warnings.is_empty() {
            return None;
        }
        let list = self.list(self.proof.warnings.iter().map(|warning| self.code(&warning.text)).collect());
        Some(quote(&format!("[!WARNING]\n**This change weakens what a passing check proves.**\n\n{list}")))
    }

    fn own_check(&self, check: &CheckResult) -> String {
        let command = self.code(&check.command);
        if check.pending {
            return format!("{command} **has not run**.");
        }
        let exit = check.exit_code.map_or("no exit code".to_owned(), |code| format!("exit code {code}"));
        let verdict = self.verdict(check.passed, check.stale, check.tree.as_deref());
        let mut text = format!("{command} ({exit}) {verdict}");
        if !check.output.trim().is_empty() {
            let output = head_and_tail(&self.redactor.for_code(&check.output), self.size.text_bytes);
            let open = if check.passed { "" } else { " open" };
            text += &format!("\n\n<details{open}><summary>Output</summary>\n\n{}\n\n</details>", code_block(&output));
        }
        text
    }

    /// The end of a sentence about a result. One for another tree than the commit's is never shown as a plain pass.
    fn verdict(&self, has_passed: bool, is_stale: bool, tree: Option<&str>) -> String {
        let outcome = if has_passed { "passed" } else { "failed" };
        let on_tree = tree.map(|tree| format!(" on tree {}", code_span(tree))).unwrap_or_default();
        if is_stale || tree.is_none() || tree != self.proof.tree.as_deref() {
            format!("is **stale**: it {outcome}{on_tree}, and says nothing about this commit.")
        } else {
            format!("**{outcome}**{on_tree}.")
        }
    }

    fn forge_checks(&self, mut checks: Vec<&CheckResult>) -> Option<String> {
        checks.retain(|check| !check.stale);
        if checks.is_empty() {
            return None;
        }
        // Failures come first, since a long list is cut.
        checks.sort_by_key(|check| (check.passed, check.pending));
        let entry = |check: &CheckResult| {
            let outcome = match check {
                CheckResult { pending: true, .. } => "has not finished",
                CheckResult { passed: true, .. } => "passed",
                _ => "**failed**",
            };
            format!("{} {outcome}", self.code(&check.command))
        };
        Some(format!("The forge reported:\n\n{}", self.list(checks.into_iter().map(entry).collect())))
    }

    fn review(&self, review: &ReviewResult) -> String {
        let verdict = self.verdict(review.passed, review.stale, review.tree.as_deref());
        let findings = prose(&review.findings, self.size.text_bytes, self.redactor);
        let findings = if findings.trim().is_empty() { "It found nothing.".to_owned() } else { quote(&findings) };
        format!("### Review\n\nThe review by another agent {verdict}\n\n{findings}")
    }

    fn activity(&self) -> String {
        let activity = &self.proof.activity;
        let mut lines = vec![
            format!("- Agents: {}", self.names(&activity.agents, "not recorded")),
            format!("- Models: {}", self.names(&activity.models, "not recorded")),
            format!("- Cost: {}", cost(activity)),
            format!("- Hosts that sandboxed commands reached: {}", self.names(&activity.hosts, "none")),
            match activity.unsandboxed_commands {
                0 => "- Commands with no sandbox: none".to_owned(),
                count => format!("- Commands with no sandbox: **{count}**. The hosts that they reached are not known"),
            },
            format!("- Approvals:{}", if activity.approvals.is_empty() { " none" } else { "" }),
        ];
        let approvals = activity.approvals.iter().map(|approval| {
            let answer = if approval.allowed { "Allowed" } else { "Denied" };
            let body =
                if approval.body.is_empty() { String::new() } else { format!(": {}", self.code(&approval.body)) };
            format!("{answer}: {}{body}", self.code(&approval.title))
        });
        lines.extend(self.list(approvals.collect()).lines().map(|line| format!("  {line}")));
        lines.join("\n")
    }

    fn code(&self, text: &str) -> String {
        code_span(&start_of(&self.redactor.for_code(text), MAX_LINE_BYTES))
    }

    /// Names on one line, or the word `if_none`.
    fn names(&self, names: &[String], if_none: &str) -> String {
        if names.is_empty() {
            return if_none.to_owned();
        }
        self.first_entries(names.iter().map(|name| self.code(name)).collect()).join(", ")
    }

    fn list(&self, entries: Vec<String>) -> String {
        self.first_entries(entries).iter().map(|entry| format!("- {entry}")).collect::<Vec<_>>().join("\n")
    }

    fn first_entries(&self, mut entries: Vec<String>) -> Vec<String> {
        let left_out = entries.len().saturating_sub(self.size.entries);
        if left_out > 0 {
            entries.truncate(self.size.entries);
            entries.push(format!("and {left_out} more"));
        }
        entries
    }
}

fn cost(activity: &Activity) -> String {
    let tokens = format!("{} input and {} output tokens", activity.usage.input_tokens, activity.usage.output_tokens);
    let Some(usd) = activity.cost_usd else { return format!("{tokens}, at an unknown price") };
    let decimals = if usd < 0.1 { 4 } else { 2 };
    // GitHub reads the text between two dollar signs as a formula.
    let priced = format!("{usd:.decimals$} USD for {tokens}");
    match activity.unpriced_calls {
        0 => priced,
        count => format!("{priced}. The price of {count} of the calls is unknown"),
    }
}

#[cfg(test)]
pub(super) mod tests {
    use drover_protocol::{AnsweredApproval, CheckWarningKind, Usage};

    use super::{super::redact::tests::redactor, *};

    /// A proof with one check, which has passed with this output.
    pub fn proof(output: &str) -> Proof {
        let tree = Some("7ee".to_owned());
        let check = CheckResult {
            command: "sh check.sh".into(),
            passed: true,
            tree: tree.clone(),
            exit_code: Some(0),
            output: output.into(),
            ..CheckResult::default()
        };
        Proof { commit: "c0ffee".into(), tree, checks: vec![check], ..Proof::default() }
    }

    #[test]
    fn it_shows_warnings_first_and_then_checks_findings_and_activity() {
        let mut proof = proof("ok /home/ann/app hunter2-hunter2\n```\n/merge");
        let text = "check.sh has changed.".to_owned();
        proof.warnings = vec![CheckWarning { kind: CheckWarningKind::CheckChanged, path: "check.sh".into(), text }];
        proof.checks.push(CheckResult { command: "lint".into(), from_forge: true, ..CheckResult::default() });
        proof.review =
            Some(ReviewResult { passed: true, stale: false, tree: proof.tree.clone(), findings: "Slow".into() });
        proof.activity = Activity {
            hosts: vec!["registry.example".into()],
            unsandboxed_commands: 1,
            approvals: vec![AnsweredApproval { title: "Run".into(), body: "echo `id`\nls".into(), allowed: true }],
            agents: vec!["native".into()],
            models: vec!["main/large".into()],
            usage: Usage { input_tokens: 900, output_tokens: 40, cache_read_tokens: 0 },
            cost_usd: Some(1.254),
            unpriced_calls: 0,
        };
        assert_eq!(proof.markdown(usize::MAX, &redactor()), include_str!("proof.expected.md").trim_end());
    }

    #[test]
    fn nothing_passes_for_a_check_of_this_commit_unless_it_is_one() {
        let shown = |proof: &Proof| proof.markdown(usize::MAX, &redactor());
        let mut proof = proof("");
        assert!(shown(&proof).contains("**passed**"));
        proof.tree = Some("0ther".into());
        assert!(shown(&proof).contains("is **stale**") && !shown(&proof).contains("**passed**"));
        proof.checks[0].pending = true;
        assert!(shown(&proof).contains("**has not run**"));
        proof.checks.clear();
        assert!(shown(&proof).contains("ran no check"));
    }
}
