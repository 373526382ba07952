//! Turns `permissions.deny` and `permissions.ask` of Claude Code's settings files into Drover's rules. They only
//! restrict, so they apply even in a project that nobody has trusted.

use std::path::{Path, PathBuf};

use drover_config::field;
use drover_policy::{ClaudeRule, RuleBaseFolders, Translation, translate_claude_rule};
use drover_protocol::{InventoryItem, InventoryKind, Rule, Subject, Verdict};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::claude_settings::{ClaudeSettings, SettingsFile};

const MAX_RULES_IN_FILE: usize = 1000;

/// One rule, as a settings file has it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    file: SettingsFile,
    verdict: Verdict,
    text: String,
}

/// The rules in the settings files that apply to one workspace.
#[derive(Default)]
pub struct Permissions {
    /// The rules as they are written.
    pub entries: Vec<Entry>,
    /// The entries as Drover's rules, with those that guard the files or stand in for a file that cannot be read.
    pub rules: Vec<Rule>,
    /// The settings files that those rules guard.
    pub guarded: Vec<PathBuf>,
    pub warnings: Vec<String>,
    pub inventory: Vec<InventoryItem>,
}

impl Entry {
    /// Whether the entry has the syntax of a rule. A malformed one makes many calls ask, so a session does not remember
    /// it, and a correction takes effect at once.
    pub fn is_well_formed(&self) -> bool {
        self.text.parse::<ClaudeRule>().is_ok()
    }

    /// Whether two entries translate to the same rules, as those of a checkout and its worktree do.
    pub fn says_the_same(&self, other: &Self) -> bool {
        let is_alike = self.file == other.file || (!self.file.is_users && !other.file.is_users);
        is_alike && self.verdict == other.verdict && self.text == other.text
    }

    fn translate(&self, folders: &[PathBuf]) -> Translation {
        // A rule's `/path` starts from `settings`, and its `path` or `./path` from `working`.
        let beside = Vec::from_iter(self.file.path.parent().map(Path::to_owned));
        let settings = if self.file.is_users { &beside } else { folders };
        translate_claude_rule(&self.text, self.verdict, RuleBaseFolders { working: folders, settings })
    }
}

impl Permissions {
    /// Takes the rules from the files. `remembered` are those that the session has seen before, which still hold.
    /// `folders` are those that a repository's paths start from.
    pub fn of(all: &[ClaudeSettings], remembered: &[Entry], folders: &[PathBuf]) -> Self {
        let mut permissions = Self::default();
        for settings in all {
            match entries(settings) {
                Ok(entries) if entries.is_empty() => continue,
                Ok(entries) => permissions.entries.extend(entries),
                Err(why) => permissions.ask_about_everything(&settings.file.path.display().to_string(), &why),
            }
            permissions.guard(&settings.resolved_path, "a file with Claude Code's rules");
        }
        permissions.translate(remembered, folders);
        permissions
    }

    /// Adds a rule that asks before a write to this settings file, which could lift its rules. The sandbox keeps such a
    /// path read-only.
    pub fn guard(&mut self, file: &Path, source: &str) {
        let rule = Rule::new(Verdict::Ask, Subject::Write, drover_policy::pattern_of_path(file));
        self.add(rule, source.to_owned());
        self.guarded.push(file.to_owned());
    }

    /// Adds a rule that makes every call ask, and a warning. It is used when a file's own rules cannot be read.
    fn ask_about_everything(&mut self, file: &str, why: &str) {
        self.add(Rule::new(Verdict::Ask, Subject::Tool, "*"), format!("{file}, which cannot be read"));
        self.warnings.push(format!(
            "the rules in {file} cannot be read, so every call needs approval until the file is fixed: {why}"
        ));
        let item =
            InventoryItem::unused(InventoryKind::Permission, "permissions", file, format!("it cannot be read: {why}"));
        self.inventory.push(item.with_remedy("fix the file; until then every call needs approval"));
    }

    fn add(&mut self, rule: Rule, source: String) {
        let is_same = |known: &Rule| {
            (known.verdict, known.subject, &known.pattern) == (rule.verdict, rule.subject, &rule.pattern)
        };
        if !self.rules.iter().any(is_same) {
            self.rules.push(Rule { source: Some(source), ..rule });
        }
    }

    /// Turns the entries into rules.
    fn translate(&mut self, remembered: &[Entry], folders: &[PathBuf]) {
        let present = self.entries.clone();
        let removed = remembered.iter().filter(|old| !present.iter().any(|new| new.says_the_same(old)));
        for entry in present.iter().chain(removed) {
            let mut source = format!("{:.200} in {}", entry.text.trim(), entry.file.path.display());
            if !present.contains(entry) {
                source += "; it was removed from that file, which takes effect in the next session";
            }
            let Translation { rules, problem } = entry.translate(folders);
            let name = format!("{} {:.200}", entry.verdict, entry.text.trim());
            let mut item = InventoryItem::used(InventoryKind::Permission, name, entry.file.path.display());
            if let Some(mut problem) = problem {
                let instead: Vec<_> = rules.iter().map(|rule| format!("`{rule}`")).collect();
                if !instead.is_empty() {
                    problem += &format!(". Used instead: {}", instead.join(", "));
                }
                self.warnings.push(format!("the {} rule {source} cannot be translated: {problem}", entry.verdict));
                item.in_use = false;
                item =
                    item.with_reason(problem).with_remedy("rewrite it, or replace it with a rule of `drover policy`");
            }
            self.inventory.push(item);
            for rule in rules {
                self.add(rule, source.clone());
            }
        }
    }
}

/// Parses the rules that deny or ask from one settings file.
fn entries(ClaudeSettings { file, document, .. }: &ClaudeSettings) -> Result<Vec<Entry>, String> {
    let permissions = match field(document.as_ref().map_err(String::clone)?, "permissions") {
        None | Some(Value::Null) => return Ok(Vec::new()),
        Some(permissions @ Value::Object(_)) => permissions,
        Some(_) => return Err("`permissions` is not an object".to_owned()),
    };
    let mut entries = Vec::new();
    for verdict in [Verdict::Deny, Verdict::Ask] {
        let list = match field(permissions, &verdict.to_string()) {
            None | Some(Value::Null) => &[],
            Some(Value::Array(list)) => list.as_slice(),
            Some(single) => std::slice::from_ref(single),
        };
        for item in list {
            let text = item.as_str().map_or_else(|| item.to_string(), str::to_owned);
            if !item.is_string() && !item.is_object() && !item.is_array() {
                return Err(format!("`permissions.{verdict}` holds {text}, which is not a rule"));
            }
            if !text.trim().is_empty() {
                entries.push(Entry { file: file.clone(), verdict, text });
            }
        }
    }
    if entries.len() > MAX_RULES_IN_FILE {
        return Err(format!("it has more than {MAX_RULES_IN_FILE} rules that deny or ask"));
    }
    Ok(entries)
}
