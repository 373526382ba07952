//! Claude Code's rule syntax, `Tool` or `Tool(specifier)`, which its permissions and a hook's `if` are written in.
//!
//! A rule is translated into Drover's own rules, and those do all the matching. In doubt they match, as rules that ask
//! or deny always do, so nothing here may be used to allow something.
//!
//! One of Drover's own [`Rule`]s has a verdict, a [`Subject`] such as commands or reading, and a pattern. `check` fails
//! on one whose pattern could never match.

use std::{
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
};

use drover_protocol::{Rule, Subject, Verdict};
use serde_json::Value;

use crate::{
    PolicyContext, check,
    policy_context::{is_glob, normalize},
    rule::{Matcher, matches_wildcards},
    shell,
};

/// Claude Code's tools, each with the tools of Drover that do the same.
const TOOLS: [(&str, &[&str]); 15] = [
    ("Bash", &["shell"]),
    ("Read", &["read"]),
    ("Grep", &["grep"]),
    ("Glob", &["glob"]),
    ("Edit", &["edit", "write"]),
    ("MultiEdit", &["MultiEdit"]),
    ("Write", &["write"]),
    ("WebFetch", &["fetch"]),
    ("Skill", &["skill"]),
    ("Agent", &["spawn", "Agent", "Task"]),
    ("Task", &["spawn", "Agent", "Task"]),
    ("AskUserQuestion", &["ask"]),
    ("ExitPlanMode", &["plan"]),
    ("CronCreate", &["schedule", "CronCreate"]),
    ("ReadMcpResourceTool", &["mcp_resource", "ReadMcpResourceTool"]),
];
const READING_TOOLS: [&str; 3] = ["Read", "Grep", "Glob"];
const EDITING_TOOLS: [&str; 4] = ["Edit", "Write", "MultiEdit", "NotebookEdit"];
/// The arguments of `Bash` that a rule can name, as in `Bash(run_in_background:true)`.
const BASH_PARAMETERS: [&str; 5] =
    ["command", "description", "timeout", "run_in_background", "dangerouslyDisableSandbox"];

/// One rule in Claude Code's syntax.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClaudeRule {
    /// Claude Code's name for the tool. It may hold `*`.
    pub tool: String,
    /// What stands in the parentheses. `None` covers every call of the tool.
    pub specifier: Option<String>,
}

/// The folders that a rule's paths start from. A path is matched from each of them.
#[derive(Clone, Copy, Debug)]
pub struct RuleBaseFolders<'a> {
    /// For `path` and `./path`.
    pub working: &'a [PathBuf],
    /// For `/path`: the project's folder, or for the user's settings the folder that holds them.
    pub settings: &'a [PathBuf],
}

/// What a [`ClaudeRule`] comes to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Translation {
    pub rules: Vec<Rule>,
    /// Why the rule has no exact equivalent. For one that asks or denies, the rules then ask about every call that it
    /// might cover.
    pub problem: Option<String>,
}

impl FromStr for ClaudeRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (tool, specifier) = match text.split_once('(') {
            Some((tool, rest)) => (tool.trim(), rest.strip_suffix(')').ok_or("it does not end with `)`")?.trim()),
            None => (text, ""),
        };
        if tool.is_empty() || !tool.chars().all(|letter| letter.is_alphanumeric() || "_-.*".contains(letter)) {
            return Err("it is not written as Tool or Tool(specifier)".to_owned());
        }
        let specifier = (!matches!(specifier, "" | "*")).then(|| specifier.replace(r"\(", "(").replace(r"\)", ")"));
        Ok(Self { tool: tool.to_owned(), specifier })
    }
}

impl fmt::Display for ClaudeRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.specifier {
            Some(specifier) => write!(f, "{}({specifier})", self.tool),
            None => f.write_str(&self.tool),
        }
    }
}

/// Translates an entry of `permissions.deny` or `permissions.ask`, whether or not it can be parsed.
pub fn translate_claude_rule(text: &str, verdict: Verdict, bases: RuleBaseFolders) -> Translation {
    match text.parse::<ClaudeRule>() {
        Ok(rule) => rule.translate(verdict, bases),
        Err(problem) => {
            let start = text.trim().split(|letter: char| !letter.is_alphanumeric()).next().unwrap_or_default();
            let is_known = TOOLS.iter().any(|(name, _)| name.eq_ignore_ascii_case(start));
            ClaudeRule { tool: if is_known { start } else { "*" }.to_owned(), specifier: None }.ask_instead(problem)
        }
    }
}

impl ClaudeRule {
    /// Whether a call might fall under the rule. Where that cannot be told, it does.
    ///
    /// `tool` and `input` are as Claude Code would give them to a hook. `project` is what `/path` starts from.
    pub fn covers(&self, tool: &str, input: &Value, project: &Path, policy_context: &PolicyContext) -> bool {
        if !self.is_about_tool(tool) {
            return false;
        }
        if self.specifier.is_none() {
            return true;
        }
        // `expand` makes a path absolute as a shell would, so `.` is the session's working folder.
        let folders = [project.to_owned(), policy_context.expand(".")];
        let translation = self.translate(Verdict::Deny, RuleBaseFolders { working: &folders, settings: &folders });
        // An exception, such as `Read(!a)`, has no rules.
        translation.rules.is_empty() || translation.rules.iter().any(|rule| matches_input(rule, input, policy_context))
    }

    /// Whether the rule is about the tool that Claude Code calls `tool`.
    fn is_about_tool(&self, tool: &str) -> bool {
        let is_among = |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(tool));
        let is_related = (self.is_one_of(&["Edit"]) && is_among(&EDITING_TOOLS))
            || (self.is_one_of(&["Read"]) && self.specifier.is_some() && is_among(&READING_TOOLS));
        let mut patterns = self.tool_patterns().into_iter().chain([self.tool.clone()]);
        is_related || patterns.any(|pattern| matches_wildcards(&pattern.to_lowercase(), &tool.to_lowercase()))
    }

    fn is_one_of(&self, tools: &[&str]) -> bool {
        tools.iter().any(|tool| tool.eq_ignore_ascii_case(&self.tool))
    }

    /// The subject of the rule's path, if its tool takes one.
    fn path_subject(&self) -> Option<Subject> {
        if self.is_one_of(&READING_TOOLS) {
            Some(Subject::Read)
        } else {
            self.is_one_of(&EDITING_TOOLS).then_some(Subject::Write)
        }
    }

    fn translate(&self, verdict: Verdict, bases: RuleBaseFolders) -> Translation {
        let exact = |subject, patterns: Vec<String>| {
            let rules: Vec<_> = patterns.into_iter().map(|pattern| Rule::new(verdict, subject, pattern)).collect();
            match rules.iter().try_for_each(check) {
                Ok(()) => Translation { rules, problem: None },
                Err(problem) => self.ask_instead(problem),
            }
        };
        let Some(specifier) = &self.specifier else { return exact(Subject::Tool, self.tool_patterns()) };
        let parameter = specifier.split_once(':').map(|(name, value)| (name.trim(), value.trim()));
        match (self.path_subject(), parameter) {
            (Some(_), _) if specifier.starts_with('!') => Translation {
                rules: Vec::new(),
                problem: Some(
                    "Drover does not support exceptions to rules, so the rules before it apply in full".to_owned(),
                ),
            },
            (Some(subject), Some(("file_path" | "notebook_path" | "path", path))) => {
                exact(subject, path_patterns(path, bases))
            }
            (Some(subject), _) => exact(subject, path_patterns(specifier, bases)),
            (None, Some(("domain", host))) if self.is_one_of(&["WebFetch"]) => {
                exact(Subject::Host, vec![host.to_owned()])
            }
            (None, Some((name, value))) if BASH_PARAMETERS.contains(&name) && value != "*" => {
                self.ask_instead(format!("Drover's rules cannot match the argument `{name}`"))
            }
            (None, _) if self.is_one_of(&["Bash"]) => match command_pattern(specifier) {
                Some(pattern) => exact(Subject::Command, vec![pattern]),
                None => Translation {
                    rules: vec![ask_about_part(specifier)],
                    problem: Some("it is not a single command in plain words".to_owned()),
                },
            },
            (None, _) => self.ask_instead(format!("Drover's rules cannot tell one call of {} from another", self.tool)),
        }
    }

    /// Asks about every call of the tool. Commands reach files too, so for a rule about files they ask as well.
    fn ask_instead(&self, problem: String) -> Translation {
        let tools = match self.path_subject() {
            Some(Subject::Read) => ["read", "grep", "glob", "edit", "write", "shell"].map(str::to_owned).into(),
            Some(_) => ["edit", "write", "shell"].map(str::to_owned).into(),
            None => self.tool_patterns(),
        };
        let rules = tools.into_iter().map(|tool| Rule::new(Verdict::Ask, Subject::Tool, tool)).collect();
        Translation { rules, problem: Some(problem) }
    }

    /// Patterns for the names by which the policy knows the rule's tool.
    fn tool_patterns(&self) -> Vec<String> {
        if let Some(rest) = self.tool.strip_prefix("mcp__") {
            return mcp_patterns(rest);
        }
        if self.tool == "*" {
            return vec![self.tool.clone()];
        }
        let wanted = self.tool.to_lowercase();
        let known = TOOLS.iter().filter(|(name, _)| matches_wildcards(&wanted, &name.to_lowercase()));
        let mut patterns: Vec<_> = known.flat_map(|(_, own)| *own).map(|name| (*name).to_owned()).collect();
        if patterns.is_empty() || wanted.contains('*') {
            patterns.push(self.tool.clone());
        }
        patterns
    }
}

/// Whether a translated rule matches the input of a call. An input that lacks what the rule is about matches.
fn matches_input(rule: &Rule, input: &Value, policy_context: &PolicyContext) -> bool {
    let matcher = Matcher::new(rule, policy_context);
    let path = ["file_path", "notebook_path", "path"].iter().find_map(|name| input[name].as_str());
    match (rule.subject, input["command"].as_str()) {
        (Subject::Command, Some(script)) => {
            let analysis = shell::analyse(script);
            // A script is unclear if its text does not show all that it does. It then counts as a match.
            analysis.unclear_reason.is_some() || analysis.commands.iter().any(|words| matcher.matches_command(words))
        }
        (Subject::Read | Subject::Write, _) => {
            path.is_none_or(|path| matcher.matches_path(&policy_context.expand(path)))
        }
        (Subject::Host, _) => {
            let url = input["url"].as_str().and_then(|url| url::Url::parse(url).ok());
            url.as_ref().and_then(url::Url::host_str).is_none_or(|host| matcher.matches_name(host))
        }
        _ => true,
    }
}

/// The patterns for a rule about MCP tools. `rest` is what follows `mcp__`. A server's name alone stands for all its
/// tools.
fn mcp_patterns(rest: &str) -> Vec<String> {
    let names_tools = rest.contains("__") || rest.ends_with('*');
    let rest = if names_tools { rest.to_owned() } else { format!("{rest}__*") };
    let mut patterns = vec![format!("mcp__{rest}")];
    // Claude Code calls a plugin's server `plugin_PLUGIN_SERVER`, and Drover just `SERVER`. Either name may hold `_`.
    if let Some(scoped) = rest.strip_prefix("plugin_") {
        let server = scoped.split("__").next().unwrap_or_default();
        patterns.extend(server.match_indices('_').map(|(at, _)| format!("mcp__{}", &scoped[at + 1..])));
    }
    patterns
}

/// Drover's pattern for a `Bash` specifier. `None` unless that is the words of one command.
fn command_pattern(specifier: &str) -> Option<String> {
    let pattern = specifier.strip_suffix(":*").map_or_else(|| specifier.to_owned(), |start| format!("{start} *"));
    shell::words(&pattern).is_some_and(|words| !words.is_empty()).then_some(pattern)
}

/// For a pattern such as `curl * | sh`: a rule that asks about its first part, which every command that it covers has.
fn ask_about_part(specifier: &str) -> Rule {
    let specifier = specifier.strip_suffix(":*").unwrap_or(specifier);
    let quote = |word: &str| {
        let word = word.replace(['"', '\'', '\\'], "");
        if word.chars().all(|letter| letter.is_alphanumeric() || "*-_./".contains(letter)) {
            word
        } else {
            format!("'{word}'")
        }
    };
    let commands = specifier.split([';', '&', '|', '\n', '(', ')', '{', '}', '`']).map(|part| {
        let command = part.split(['<', '>']).next().unwrap_or_default().trim_end_matches('$');
        let words: Vec<_> = command.split_whitespace().map(quote).collect();
        Rule::new(Verdict::Ask, Subject::Command, words.join(" "))
    });
    let target = specifier.rsplit_once('>').and_then(|(_, target)| target.split_whitespace().next());
    let target = target.map(|path| Rule::new(Verdict::Ask, Subject::Write, path));
    let is_specific = |rule: &Rule| !rule.pattern.trim_matches(['*', ' ']).is_empty() && check(rule).is_ok();
    commands.chain(target).find(is_specific).unwrap_or_else(|| Rule::new(Verdict::Ask, Subject::Tool, "shell"))
}

/// Drover's patterns for a path in gitignore's syntax.
fn path_patterns(written: &str, bases: RuleBaseFolders) -> Vec<String> {
    let root = [PathBuf::from("/")];
    let home = [PathBuf::from("~")];
    let (folders, rest, is_relative) = if let Some(rest) = written.strip_prefix("//") {
        (&root[..], rest, false)
    } else if let Some(rest) = written.strip_prefix("~/").or((written == "~").then_some("")) {
        (&home[..], rest, false)
    } else if let Some(rest) = written.strip_prefix('/') {
        (bases.settings, rest, false)
    } else {
        (bases.working, written.trim_start_matches("./"), true)
    };
    // In Drover's patterns a folder already covers all below it, so a trailing `/**` is not needed.
    let rest = rest.trim_matches('/').trim_end_matches("/**/*").trim_end_matches("/**");
    let rest = if matches!(rest, "**" | "**/*" | ".") { "" } else { rest };
    let holds_at_any_depth = is_relative && !rest.contains('/') && !matches!(rest, "" | "..");

    let mut patterns = Vec::new();
    for folder in folders {
        let is_covered = folders.iter().any(|outer| outer != folder && folder.starts_with(outer));
        if !(holds_at_any_depth && is_glob(rest)) {
            patterns.extend(patterns_below(folder, rest));
        }
        if holds_at_any_depth && !is_covered {
            patterns.extend(patterns_below(folder, &format!("**/{rest}")));
        }
    }
    patterns.sort();
    patterns.dedup();
    patterns
}

/// The patterns for `rest` within a folder, whose own name may look like a glob.
fn patterns_below(folder: &Path, rest: &str) -> Vec<String> {
    let join = |folder: &str, rest: &str| normalize(&Path::new(folder).join(rest)).to_string_lossy().into_owned();
    let folder = folder.to_string_lossy();
    if !is_glob(&folder) && !is_glob(rest) {
        return vec![join(&folder, &rest.replace('\\', ""))];
    }
    // Braces are plain characters in gitignore's syntax, but whoever writes `*.{pem,key}` means a choice. Both hold.
    let mut spellings = vec![rest.replace('{', "[{]").replace('}', "[}]"), rest.to_owned()];
    spellings.retain(|glob| globset::Glob::new(glob).is_ok());
    if spellings.is_empty() {
        spellings.push(globset::escape(rest).replace("[*][*]/", "**/"));
    }
    spellings.iter().map(|rest| join(&globset::escape(&folder), rest)).collect()
}
