//! How a change is listed, and shown whole. A *change* is a session's work in a worktree, and its *proof* is what the
//! log says about how that work was done and checked.

use anyhow::Result;
use console::style;
use drover_client::{
    Client, all_pages,
    protocol::{
        Activity, AttentionKind, ChangeDetail, ChangeQuery, CheckResult, MergeStage, ReviewResult, ServerStatus, Spend,
        WorktreeChange,
    },
};

use crate::{
    screen::{self, Format, ago, compact_number, one_line, short_id, terminal_safe},
    transcript::LINE_WIDTH,
};

/// The columns before a fact's text: two spaces, and its name.
const INDENT: usize = 12;

/// One named thing that is known of a change.
struct Fact {
    name: &'static str,
    text: String,
    /// What only the whole proof shows below the text, such as a check's output.
    details: String,
}

fn fact(name: &'static str, text: impl Into<String>) -> Fact {
    Fact { name, text: text.into(), details: String::new() }
}

/// All the changes that fit the query, from all its pages.
pub async fn all_changes(client: &Client, query: ChangeQuery) -> Result<Vec<WorktreeChange>> {
    let page = |after| {
        let query = ChangeQuery { after, ..query.clone() };
        async move { client.changes(&query).await }
    };
    Ok(all_pages(page).await?)
}

/// The changes that belong in the inbox. Their worktrees are not looked at again, so this is quick.
pub async fn waiting_changes(client: &Client) -> Result<Vec<WorktreeChange>> {
    all_changes(client, ChangeQuery { needs_person: Some(true), refresh: Some(false), ..ChangeQuery::default() }).await
}

/// Whether a change has ended, and waits only for a discard. An outage leaves the inbox by itself.
pub fn can_be_dismissed(change: &WorktreeChange) -> bool {
    let attention = change.attention.as_ref();
    !change.status.is_open() && attention.is_some_and(|attention| attention.kind != AttentionKind::Unreachable)
}

/// Why issues on a forge do not become changes, such as a watch that cannot work. The inbox shows these too.
pub fn forge_problems(status: &ServerStatus) -> Vec<String> {
    let sections = status.settings.iter().filter(|health| health.section == "forges");
    sections.flat_map(|health| health.errors.iter().chain(&health.notes)).cloned().collect()
}

/// The change's id, status, size and checks, and whether it has warnings, on one line.
pub fn headline(change: &WorktreeChange) -> String {
    let id = short_id(change.session_id.as_str());
    let warnings = match change.warnings.len() {
        0 => String::new(),
        1 => " · 1 warning".to_owned(),
        count => format!(" · {count} warnings"),
    };
    format!("{id}  {} · {} · {}{warnings}", change.status.label(), change.size_text(), change.checks_text())
}

/// Prints a few lines for each change, and then the commands that deal with them.
pub fn print_summaries(changes: &[WorktreeChange]) -> Result<()> {
    let columns = console::Term::stdout().size_checked().map(|(_, columns)| usize::from(columns));
    let width = columns.unwrap_or(LINE_WIDTH).saturating_sub(INDENT).max(INDENT);
    for change in changes {
        screen::print(format_args!("{} · {}", style(headline(change)).bold(), ago(change.updated_at)))?;
        for Fact { name, text, .. } in facts(change) {
            // An address, and what to do next, are of no use when they are cut.
            let is_cut = !["pr", "needs you"].contains(&name);
            print_fact(name, &if is_cut { one_line(&text, width) } else { text })?;
        }
        screen::print("")?;
    }
    if changes.iter().any(|change| change.status.is_open()) {
        screen::note(
            "To see a change and its checks, run `drover changes ID`. Then run `drover diff`, `merge`, `pr` or \
             `discard` with that ID",
        );
    }
    if changes.iter().any(can_be_dismissed) {
        screen::note("To remove a finished change from the inbox, run `drover discard ID`");
    }
    Ok(())
}

/// Prints all that is known of a change.
pub fn print_whole(detail: &ChangeDetail, format: Format) -> Result<()> {
    if format.json {
        return screen::print_json(detail);
    }
    let change = &detail.change;
    screen::print(format_args!("{} · {}", style(headline(change)).bold(), ago(change.updated_at)))?;
    let mut all = facts(change);
    all.extend(change.blockers.iter().map(|blocker| fact("blocked", blocker)));
    all.push(fact("folder", &change.origin));
    all.extend(change.tree.iter().map(|tree| fact("tree", tree)));
    all.extend(activity_facts(&detail.activity));
    print_with_details(all)
}

/// Prints one check with its output.
pub fn print_check(check: &CheckResult) -> Result<()> {
    print_with_details(vec![check_fact(check)])
}

fn print_with_details(facts: Vec<Fact>) -> Result<()> {
    for Fact { name, text, details } in facts {
        print_fact(name, &text)?;
        for line in console::strip_ansi_codes(&details).trim_end().lines() {
            print_fact("", &format!("│ {line}"))?;
        }
    }
    Ok(())
}

/// Every line of the text is indented, so that none of a model's can pass for another fact.
fn print_fact(name: &str, text: &str) -> Result<()> {
    let indented = terminal_safe(text.trim()).replace('\n', &format!("\n{:INDENT$}", ""));
    screen::print(format_args!("  {:<width$}{indented}", style(name).dim(), width = INDENT - 2))
}

fn facts(change: &WorktreeChange) -> Vec<Fact> {
    let into = change.base.as_ref().map(|base| format!(", into {base}")).unwrap_or_default();
    let mut facts = vec![fact("task", &change.task), fact("summary", &change.answer)];
    facts.push(fact("branch", format!("{}{into}", change.branch)));
    facts.extend(change.checks.iter().map(check_fact));
    facts.extend(change.review.iter().map(review_fact));
    facts.extend(change.warnings.iter().map(|warning| fact("warning", &warning.text)));
    for other in &change.overlaps {
        let id = short_id(other.session_id.as_str());
        facts.push(fact("conflicts", format!("with {id} in {}", other.paths.join(", "))));
    }
    if let Some(merge) = &change.merge {
        let stage = match merge.stage {
            MergeStage::Waiting => "waiting in the queue",
            MergeStage::Landing => "being checked and merged",
            MergeStage::Mending => "sent back to the agent",
        };
        facts.push(fact("merge", stage));
    }
    if let Some(pull_request) = &change.pull_request {
        let is_draft = pull_request.draft && change.status.is_open();
        facts.push(fact("pr", format!("{}{}", pull_request.url, if is_draft { " (draft)" } else { "" })));
    }
    facts.extend(change.issue.iter().map(|issue| fact("issue", &issue.url)));
    facts.extend(change.attention.iter().map(|attention| fact("needs you", &attention.text)));
    facts.retain(|fact| !fact.text.trim().is_empty());
    facts
}

fn check_fact(check: &CheckResult) -> Fact {
    let about = [
        check.from_forge.then(|| "on the forge".to_owned()),
        check.exit_code.map(|code| format!("exit code {code}")),
        check.tree.as_ref().map(|tree| format!("tree {tree:.10}")),
        check.url.clone(),
    ];
    let about: Vec<_> = about.into_iter().flatten().collect();
    let about = if about.is_empty() { String::new() } else { format!(" ({})", about.join(", ")) };
    let text = format!("{}: {}{about}", check.state_text(), check.command);
    Fact { details: check.output.clone(), ..fact("check", text) }
}

fn review_fact(review: &ReviewResult) -> Fact {
    let verdict = if review.passed { "passed" } else { "failed" };
    let text = if review.stale { format!("stale: it {verdict} before the files changed") } else { verdict.to_owned() };
    Fact { details: review.findings.clone(), ..fact("review", text) }
}

fn activity_facts(activity: &Activity) -> Vec<Fact> {
    let Activity { hosts, unsandboxed_commands, approvals, agents, models, usage, cost_usd, unpriced_calls } = activity;
    let mut reached = if hosts.is_empty() { "none from the sandbox".to_owned() } else { hosts.join(", ") };
    if *unsandboxed_commands > 0 {
        reached += &format!("; not known for the commands that ran with no sandbox ({unsandboxed_commands})");
    }
    let mut facts = vec![fact("hosts", reached)];
    for approval in approvals {
        let name = if approval.allowed { "allowed" } else { "denied" };
        facts.push(fact(name, format!("{} {}", approval.title, approval.body)));
    }
    facts.push(fact("agents", agents.join(", ")));
    facts.push(fact("models", models.join(", ")));
    let tokens =
        format!("{} tokens in, {} out", compact_number(usage.input_tokens), compact_number(usage.output_tokens));
    let spend = Spend { cost_usd: *cost_usd, unpriced_calls: *unpriced_calls, ..Spend::default() };
    facts.push(fact("cost", format!("{} ({tokens})", screen::cost_text(&spend))));
    facts.retain(|fact| !fact.text.is_empty());
    facts
}
