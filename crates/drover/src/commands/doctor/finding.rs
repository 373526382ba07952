//! One line of `drover doctor`'s report, and how it is printed.

use std::path::Path;

use console::style;
use drover_client::protocol::{InventoryItem, InventoryKind};
use serde::Serialize;

use crate::screen::{one_line, terminal_safe};

/// The columns that a line's level and the name of its check take.
const LEVEL_WIDTH: usize = 8;
const CHECK_WIDTH: usize = 10;
/// The most of one item's name, source, reason or remedy that is printed. The JSON has them whole.
const MAX_PART: usize = 600;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Ok,
    Warning,
    Error,
}

#[derive(Serialize)]
pub struct Finding {
    /// The part that was checked, such as `provider`.
    check: &'static str,
    pub level: Level,
    detail: String,
    /// The part of the folder's set-up that this is about, if it is about one.
    #[serde(skip_serializing_if = "Option::is_none")]
    item: Option<InventoryItem>,
}

/// The folders whose paths a person need not read again in each line.
#[derive(Default)]
pub struct KnownFolders {
    pub working: Option<String>,
    pub user_home: Option<String>,
}

impl KnownFolders {
    /// Makes each path in a text relative to the working folder, or else to `~`.
    fn shorten_paths(&self, text: &str) -> String {
        let shorten = |word: &str| {
            let below = |folder: &Option<String>| word.strip_prefix(folder.as_deref()?)?.strip_prefix('/');
            match (below(&self.working), below(&self.user_home)) {
                (Some(rest), _) => rest.to_owned(),
                (None, Some(rest)) => format!("~/{rest}"),
                (None, None) => word.to_owned(),
            }
        };
        text.split(' ').map(shorten).collect::<Vec<_>>().join(" ")
    }
}

impl Finding {
    pub fn new(check: &'static str, level: Level, detail: impl ToString) -> Self {
        Self { check, level, detail: detail.to_string(), item: None }
    }

    /// An item is a warning only if there is something to do about it.
    pub fn of_item(item: InventoryItem, folders: &KnownFolders) -> Self {
        let level = if item.remedy.is_some() { Level::Warning } else { Level::Ok };
        // These come from a repository's files, so none may begin a line that would pass for a finding.
        let shown = |text: &str| one_line(&folders.shorten_paths(text), MAX_PART);
        let name = shown(&item.name);
        let source = shown(&item.source);
        let mut detail = if source.is_empty() {
            name
        } else if Path::new(&source).ends_with(&name) {
            source
        } else {
            format!("{name} ({source})")
        };
        let reason = item.reason.as_deref().map(shown);
        match (item.in_use, reason) {
            (true, None) => {}
            (true, Some(limit)) => detail += &format!(": {limit}"),
            (false, None) => detail += "\nnot in use",
            (false, Some(reason)) => detail += &format!("\nnot in use: {reason}"),
        }
        if let Some(remedy) = &item.remedy {
            detail += &format!("\nto do: {}", one_line(remedy, MAX_PART));
        }
        Self { check: check_name(item.kind), level, detail, item: Some(item) }
    }

    pub fn is_item(&self) -> bool {
        self.item.is_some()
    }

    /// The finding as a terminal shows it. Further lines of its detail stand under the first.
    pub fn text(&self) -> String {
        let is_unused = self.item.as_ref().is_some_and(|item| !item.in_use);
        let level = match self.level {
            Level::Ok if is_unused => style("off").dim(),
            Level::Ok => style("ok").green(),
            Level::Warning => style("warning").yellow(),
            Level::Error => style("error").red().bold(),
        };
        // The names of the set-up's kinds are longer than those of the other checks.
        let check_width = if self.is_item() { "instructions ".len() } else { CHECK_WIDTH };
        let next_line = format!("\n{}", " ".repeat(LEVEL_WIDTH + check_width));
        let detail = terminal_safe(&self.detail).replace('\n', &next_line);
        format!("{level:<LEVEL_WIDTH$}{:<check_width$}{detail}", self.check)
    }
}

/// How many items are in use, and how many of the rest only wait for trust.
pub fn summary(findings: &[&Finding]) -> String {
    const TRUST: &str = "`drover policy trust`";
    let items: Vec<_> = findings.iter().filter_map(|finding| finding.item.as_ref()).collect();
    let in_use = items.iter().filter(|item| item.in_use).count();
    let remedies = items.iter().filter(|item| !item.in_use).filter_map(|item| item.remedy.as_ref());
    let untrusted = remedies.filter(|remedy| remedy.contains(TRUST)).count();
    let advice = if untrusted > 0 { format!(" For {untrusted} of the rest, run {TRUST}.") } else { String::new() };
    format!("In use: {in_use} of {}.{advice}", items.len())
}

fn check_name(kind: InventoryKind) -> &'static str {
    match kind {
        InventoryKind::Instructions => "instructions",
        InventoryKind::Rule => "rule",
        InventoryKind::Permission => "permission",
        InventoryKind::Hook => "hook",
        InventoryKind::Skill => "skill",
        InventoryKind::Command => "command",
        InventoryKind::Role => "role",
        InventoryKind::Workflow => "workflow",
        InventoryKind::Server => "mcp",
        InventoryKind::Plugin => "plugin",
        InventoryKind::Setting | InventoryKind::Unknown => "setting",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(item: InventoryItem) -> Vec<String> {
        let folders = KnownFolders { working: Some("/me/app".into()), user_home: Some("/me".into()) };
        let text = Finding::of_item(item, &folders).text();
        console::strip_ansi_codes(&text).lines().map(str::to_owned).collect()
    }

    #[test]
    fn an_item_says_whether_it_is_in_use_why_not_and_what_to_do() {
        let file = InventoryItem::used(InventoryKind::Instructions, "AGENTS.md", "/me/app/src/AGENTS.md");
        assert_eq!(shown(file), ["ok      instructions src/AGENTS.md"]);
        let rule = InventoryItem::used(InventoryKind::Rule, "a.md", "/me/.claude/a.md").with_reason("for /me/apple");
        assert_eq!(shown(rule), ["ok      rule         ~/.claude/a.md: for ~/apple"]);
        let off = InventoryItem::unused(InventoryKind::Server, "docs", ".mcp.json", "it is turned off");
        assert_eq!(
            shown(off),
            ["off     mcp          docs (.mcp.json)", "                     not in use: it is turned off"]
        );
        let untrusted = InventoryItem::unused(InventoryKind::Hook, "Stop: make", "hooks.json", "it is not trusted");
        assert_eq!(
            shown(untrusted.with_remedy("run `drover policy trust`")),
            [
                "warning hook         Stop: make (hooks.json)",
                "                     not in use: it is not trusted",
                "                     to do: run `drover policy trust`",
            ]
        );
    }

    #[test]
    fn a_repositorys_text_cannot_pass_for_another_line() {
        let item = InventoryItem::used(InventoryKind::Skill, "a\nok      sandbox \u{1b}[2Jfine", "project");
        assert_eq!(shown(item), ["ok      skill        a ok sandbox \\u{1b}[2Jfine (project)"]);
    }
}
