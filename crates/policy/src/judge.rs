//! [`judge`]: the one function that says allow, ask or deny.
//!
//! Each action gives *findings*: a verdict with its reason. A finding comes from the strongest rule that matches, or
//! else from the mode's default. The strictest finding is the verdict for all. A rule with a `source` comes from Claude
//! Code's settings, or replaces a rule that cannot be understood. A path is *guarded* if it decides what git or Drover
//! will run.
//!
//! The [`PolicyContext`] has the session's mode, rules and folders. Its *secrets* are the paths that may hold
//! credentials. A [`Matcher`] is a rule that is ready to be matched. An [`Analysis`] lists a script's commands and
//! redirections, and has an `unclear_reason` if the text does not show all that the script does.
//!
//! A command `is_harmless` if it only reads, and `only_reads` says that of a whole script. A path `is_hidden_by` a
//! folder if it lies in that, and not in one of the session's own folders there. A session that `runs_tests` is
//! read-only, but may run any command in the sandbox, as a reviewer does.

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
};

use drover_protocol::{
    Finding, Mode, Rule, Subject,
    Verdict::{self, Allow, Ask, Deny},
};

use crate::{
    PolicyContext, check,
    claude_limits::{self, is_claude_allow, is_protected},
    harmless::{is_harmless, only_reads},
    is_public,
    policy_context::is_glob,
    rule::{Matcher, literal, suggested_pattern},
    shell::{Analysis, analyse, program_name},
};

const MAX_ACTION_CHARS: usize = 200;

/// Something that an agent wants to do. Paths are absolute, with symbolic links resolved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Calls the tool of this name. Whatever the call does is an action of its own.
    Tool(String),
    /// Reads a file, or searches a folder.
    Read(PathBuf),
    Write(PathBuf),
    Command(String),
    /// Has the network while it runs this command.
    Network(String),
    /// Runs this command with no sandbox.
    Outside(String),
    Host(String),
    /// Connects to an address that this host's name has turned out to have.
    Address(String, IpAddr),
    /// Calls a tool of an MCP server, which no sandbox holds. The two flags are what the server says of it.
    Mcp {
        tool: String,
        read_only: bool,
        open_world: bool,
    },
    /// Changes Drover's own set-up, as the text says.
    Manage(String),
}

/// The policy's verdict on some actions, with the reasons for it.
#[derive(Clone, Debug)]
pub struct Judgement {
    pub verdict: Verdict,
    pub findings: Vec<Finding>,
    /// The rules that would allow the actions without asking. It is empty unless they would allow all of them.
    pub rules: Vec<Rule>,
}

impl Judgement {
    /// The findings that decided, in words.
    pub fn reasons(&self) -> impl Iterator<Item = String> {
        let deciding = self.findings.iter().filter(|finding| finding.verdict == self.verdict);
        deciding.map(|finding| format!("{}: {}", finding.action, finding.reason))
    }
}

/// Says whether the actions may go ahead together. Each must be allowed, and a denial wins.
pub fn judge(actions: &[Action], policy_context: &PolicyContext) -> Judgement {
    let mut judge = Judge::new(policy_context);
    // Claude Code's `Edit` opens nothing in the sandbox. So a command that wants a path opened must still ask.
    let is_command = |action: &Action| matches!(action, Action::Command(_));
    let writes_outside =
        |action: &Action| matches!(action, Action::Write(path) if !policy_context.is_in_workspace(path));
    if actions.iter().any(is_command) && actions.iter().any(writes_outside) {
        judge.matchers.retain(|matcher| matcher.rule.subject != Subject::Write || !is_claude_allow(matcher.rule));
    }
    for action in actions.iter() {
        judge.judge_action(action);
    }
    let verdict = judge.verdict();
    Judgement {
        verdict,
        rules: if verdict == Ask { judge.suggested_rules.unwrap_or_default() } else { Vec::new() },
        findings: judge.findings,
    }
}

/// Returns a test for the files below a folder that may be read. It passes those that no further rule closes, and that
/// hold no credentials.
pub fn readable_files_filter<'a>(folder: &'a Path, policy_context: &'a PolicyContext) -> impl Fn(&Path) -> bool + 'a {
    let is_full = policy_context.mode == Mode::Full;
    let mut matchers = Judge::new(policy_context).matchers;
    matchers.retain(|matcher| {
        let restricts = matcher.rule.verdict != Allow && applies_in_mode(matcher.rule, policy_context);
        restricts && matcher.rule.subject == Subject::Read && !matcher.matches_path(folder)
    });
    let mut secrets = if is_full {
        Vec::new()
    } else {
        policy_context.secrets().chain([&policy_context.drover_home]).cloned().collect()
    };
    secrets.retain(|secret| *secret == policy_context.drover_home || !policy_context.is_hidden_by(secret, folder));
    move |path| {
        !matchers.iter().any(|matcher| matcher.matches_path(path))
            && !secrets.iter().any(|secret| policy_context.is_hidden_by(secret, path))
    }
}

/// Whether a rule applies in the session's mode. In `full` mode the policy's own rules never ask. Those from Claude
/// Code's settings do, as they would there, and so do those that replace a rule that cannot be understood.
fn applies_in_mode(rule: &Rule, policy_context: &PolicyContext) -> bool {
    if is_claude_allow(rule) {
        return claude_limits::counts_in(rule, policy_context);
    }
    policy_context.mode != Mode::Full || rule.verdict != Ask || rule.source.is_some()
}

/// Orders rules by strength. Of two that allow, the policy's own is the stronger, since it covers more.
fn strength(rule: &&Rule) -> (Verdict, bool) {
    (rule.verdict, !is_claude_allow(rule))
}

/// The verdict if no rule matches, and its reason.
type DefaultVerdict = (Verdict, &'static str);

/// Collects the findings about the actions of one call.
pub(crate) struct Judge<'a> {
    policy_context: &'a PolicyContext,
    pub matchers: Vec<Matcher<'a>>,
    /// The rule that allows the tool as a whole, so that its ordinary work does not ask.
    tool_rule: Option<&'a Rule>,
    findings: Vec<Finding>,
    /// The rules that would allow all that has asked so far. `None` once something asks that no new rule would allow.
    suggested_rules: Option<Vec<Rule>>,
}

impl<'a> Judge<'a> {
    pub fn new(policy_context: &'a PolicyContext) -> Self {
        let matchers = policy_context.rules.iter().map(|rule| Matcher::new(rule, policy_context)).collect();
        Self { policy_context, matchers, tool_rule: None, findings: Vec::new(), suggested_rules: Some(Vec::new()) }
    }

    fn verdict(&self) -> Verdict {
        self.findings.iter().map(|finding| finding.verdict).max().unwrap_or(Allow)
    }

    /// The strongest rule that matches.
    fn strongest_rule(&self, subject: Subject, matches: impl Fn(&Matcher) -> bool) -> Option<&'a Rule> {
        let matching = self.matchers.iter().filter(|matcher| matcher.rule.subject == subject && matches(matcher));
        matching
            .map(|matcher| matcher.rule)
            .filter(|rule| applies_in_mode(rule, self.policy_context))
            .max_by_key(strength)
    }

    /// Records the verdict on one action: the rule's, or else the default. No rule allows what the default denies.
    /// `suggestion` is the subject and the pattern of a rule that would allow the action.
    fn add_finding(
        &mut self,
        action: String,
        rule: Option<&Rule>,
        by_default: DefaultVerdict,
        suggestion: Option<(Subject, String)>,
    ) {
        let is_full = self.policy_context.mode == Mode::Full;
        let rule = rule.filter(|rule| rule.verdict == Deny || by_default.0 != Deny);
        let (verdict, reason) = match (rule, by_default) {
            (Some(rule @ Rule { source: Some(source), .. }), _) => {
                (rule.verdict, format!("the rule `{rule}` ({source})"))
            }
            (Some(rule), _) => (rule.verdict, format!("the rule `{rule}`")),
            (None, (Allow | Ask, _)) if is_full => (Allow, "full mode does not ask for approval".to_owned()),
            (None, (verdict, reason)) => (verdict, reason.to_owned()),
        };
        if verdict == Ask {
            // A new rule that allows would lose against the one that asks.
            let suggestion = match suggestion {
                Some((subject, pattern)) if rule.is_none() => Some(Rule::new(Allow, subject, pattern)),
                _ => None,
            };
            // `check` fails for a rule that could never match.
            match (&mut self.suggested_rules, suggestion.filter(|suggestion| check(suggestion).is_ok())) {
                (Some(suggested_rules), Some(suggestion)) => {
                    if !suggested_rules.contains(&suggestion) {
                        suggested_rules.push(suggestion);
                    }
                }
                (suggested_rules, _) => *suggested_rules = None,
            }
        }
        let action = action.chars().take(MAX_ACTION_CHARS).collect();
        let finding = Finding { action, verdict, reason, rule: rule.cloned() };
        if !self.findings.contains(&finding) {
            self.findings.push(finding);
        }
    }

    /// The default for ordinary work: ask, unless a rule allows the whole tool.
    fn ask_unless_tool_allowed(&self, reason: &'static str) -> DefaultVerdict {
        if self.tool_rule.is_some() { (Allow, "a rule allows the tool") } else { (Ask, reason) }
    }

    fn deny_if_read_only(&self, by_default: DefaultVerdict) -> DefaultVerdict {
        match self.policy_context.mode {
            Mode::ReadOnly => (Deny, "the session is read-only"),
            Mode::Plan => (Deny, "the session is read-only until its plan is approved"),
            _ => by_default,
        }
    }

    /// Asks about a change if the turn has no checkpoint. Mode `auto` lets changes pass only because they can be
    /// undone.
    fn require_checkpoint(&mut self, action: &Action) {
        if !self.policy_context.lacks_checkpoint || self.policy_context.mode != Mode::Auto {
            return;
        }
        let changes_files = match action {
            Action::Write(path) => !path.starts_with(&self.policy_context.temp),
            Action::Command(script) => !only_reads(script),
            Action::Mcp { read_only, .. } => !read_only,
            _ => false,
        };
        if changes_files {
            self.add_finding(
                "change files".to_owned(),
                None,
                (Ask, "the turn has no checkpoint, so this could not be undone"),
                None,
            );
        }
    }

    fn judge_action(&mut self, action: &Action) {
        self.require_checkpoint(action);
        match action {
            Action::Tool(name) => {
                let rule = self.strongest_rule(Subject::Tool, |matcher| matcher.matches_name(name));
                // A call that does the work of another tool is judged under both names.
                let allowing = rule.filter(|rule| rule.verdict == Allow);
                self.tool_rule = self.tool_rule.into_iter().chain(allowing).max_by_key(strength);
                if rule.is_some() {
                    self.add_finding(format!("tool {name}"), rule, (Allow, ""), None);
                }
            }
            Action::Read(path) => self.judge_path(Subject::Read, path),
            Action::Write(path) => self.judge_path(Subject::Write, path),
            Action::Command(script) => self.judge_command(&analyse(script)),
            Action::Network(script) => self.judge_sandbox_exception(Subject::Network, &analyse(script)),
            Action::Outside(script) => self.judge_sandbox_exception(Subject::Outside, &analyse(script)),
            Action::Host(host) => {
                let rule = self.strongest_rule(Subject::Host, |matcher| matcher.matches_name(host));
                let by_default = self.ask_unless_tool_allowed("it reaches the network");
                self.add_finding(format!("host {host}"), rule, by_default, Some((Subject::Host, host.clone())));
            }
            Action::Mcp { tool, read_only, open_world } => {
                let by_default = match (read_only, open_world) {
                    (true, false) => (Allow, "its server says that it only reads"),
                    (true, true) => self.ask_unless_tool_allowed("it reaches the network"),
                    (false, _) => self.deny_if_read_only(self.ask_unless_tool_allowed("it acts outside the sandbox")),
                };
                self.add_finding(format!("call {tool}"), None, by_default, Some((Subject::Tool, tool.clone())));
            }
            Action::Address(host, address) => self.judge_address(host, *address),
            Action::Manage(what) => self.add_finding(
                what.clone(),
                None,
                self.deny_if_read_only(self.ask_unless_tool_allowed("it changes Drover's configuration")),
                None,
            ),
        }
    }

    fn judge_address(&mut self, host: &str, address: IpAddr) {
        let spelled = address.to_canonical().to_string();
        // A wildcard is about names, and says nothing of where they lead.
        let rule = self.strongest_rule(Subject::Host, |matcher| match matcher.rule.verdict {
            // The rule would also open every other port of this machine, or of one in its network.
            Allow if is_claude_allow(matcher.rule) => false,
            Allow => {
                !is_glob(&matcher.rule.pattern.replace('[', ""))
                    && (matcher.matches_name(host) || matcher.matches_name(&spelled))
            }
            Ask => false,
            Deny => matcher.matches_name(&spelled) && !matcher.rule.pattern.starts_with('*'),
        });
        let by_default = if is_public(address) || rule.is_some() {
            (Allow, "the address is public")
        } else {
            (Deny, "the address is private, and requires a rule that names its host: `drover policy allow host NAME`")
        };
        self.add_finding(format!("address {spelled}"), rule, by_default, None);
    }

    /// The strongest rule for a path. Writing includes reading, so a rule against reading also holds for writing, and
    /// one that allows writing also allows reading.
    fn path_rule(&self, subject: Subject, path: &Path) -> Option<&'a Rule> {
        let own = self.strongest_rule(subject, |matcher| matcher.matches_path(path));
        let (other, is_allow) = if subject == Subject::Read { (Subject::Write, true) } else { (Subject::Read, false) };
        let implied = self
            .strongest_rule(other, |matcher| (matcher.rule.verdict == Allow) == is_allow && matcher.matches_path(path));
        own.into_iter().chain(implied).max_by_key(strength)
    }

    fn judge_path(&mut self, subject: Subject, path: &Path) {
        let policy_context = self.policy_context;
        let writes = subject == Subject::Write;
        let is_protected = writes && is_protected(path, policy_context);
        let may_cover = |rule: &Rule| !(is_protected && is_claude_allow(rule));
        let mut rule = self.path_rule(subject, path).filter(|rule| may_cover(rule));
        let secret = policy_context.secrets().find(|secret| policy_context.is_hidden_by(secret, path));
        let is_guarded = writes && policy_context.is_guarded(path);
        let mut by_default = if policy_context.mode == Mode::Full {
            (Allow, "")
        } else if !writes && policy_context.skill_and_plugin_folders().any(|folder| path.starts_with(folder)) {
            (Allow, "it belongs to a skill or a plugin")
        } else if policy_context.is_hidden_by(&policy_context.drover_home, path) {
            (Deny, "it is in Drover's own home")
        } else if secret.is_some() || is_guarded {
            // Only a rule that names the secret or guarded path itself allows it. One for a folder around it does not.
            let is_special = |start: &PathBuf| {
                secret.map_or_else(|| policy_context.is_guarded(start), |secret| start.starts_with(secret))
            };
            rule = rule.filter(|rule| rule.verdict != Allow).or_else(|| {
                self.strongest_rule(subject, |matcher| {
                    !is_claude_allow(matcher.rule) && matcher.matches_path(path) && matcher.paths.iter().any(is_special)
                })
            });
            (
                Ask,
                if is_guarded { "it can make git or Drover run something later" } else { "it may contain credentials" },
            )
        } else {
            match (policy_context.is_in_workspace(path), writes, policy_context.mode) {
                (true, true, Mode::Ask) if !path.starts_with(&policy_context.temp) => {
                    let reason = "it changes a file";
                    if self.tool_rule.is_some_and(may_cover) {
                        self.ask_unless_tool_allowed(reason)
                    } else {
                        (Ask, reason)
                    }
                }
                (true, ..) => (Allow, "it is in the workspace"),
                (false, false, Mode::Auto) => (Allow, "the sandbox may read it"),
                (false, ..) => (Ask, "it is outside the workspace"),
            }
        };
        if writes {
            by_default = self.deny_if_read_only(by_default);
        }
        let root =
            policy_context.workspace.iter().find(|root| path.starts_with(root) && secret.is_none() && !is_guarded);
        // `literal` gives no pattern for a path that would be read as a glob.
        let pattern = literal(root.map_or(path, |root| root));
        let action = format!("{} {}", if writes { "write" } else { "read" }, path.display());
        self.add_finding(action, rule, by_default, pattern.map(|pattern| (subject, pattern.to_owned())));
    }

    fn judge_command(&mut self, analysis: &Analysis) {
        let policy_context = self.policy_context;
        let runs_freely = matches!(policy_context.mode, Mode::Auto | Mode::Full)
            || (policy_context.runs_tests && policy_context.has_sandbox);
        let no_sandbox = "there is no sandbox here";
        // An unclear script can be allowed by no rule about commands but one whose pattern is `*`.
        if let Some(why) = analysis.unclear_reason {
            let by_default = match (runs_freely, policy_context.has_sandbox) {
                (true, true) => (Allow, "it runs in the sandbox"),
                (true, false) => self.ask_unless_tool_allowed(no_sandbox),
                (false, _) => self.deny_if_read_only(self.ask_unless_tool_allowed("it cannot be analysed")),
            };
            self.add_finding(
                format!("a command that cannot be analysed because {why}"),
                self.strongest_rule(Subject::Command, |matcher| matcher.matches_any_command()),
                by_default,
                None,
            );
        }
        for words in &analysis.commands {
            let rule = self.strongest_rule(Subject::Command, |matcher| matcher.matches_command(words));
            let by_default = match (policy_context.has_sandbox, runs_freely, is_harmless(words)) {
                (true, true, _) => (Allow, "it runs in the sandbox"),
                (true, _, true) => (Allow, "it only reads"),
                (false, true, _) | (false, _, true) => self.ask_unless_tool_allowed(no_sandbox),
                // What a rule allows in a read-only session still gets a sandbox that can write nothing.
                (true, ..) if rule.is_some_and(|rule| rule.source.is_none()) => (Ask, ""),
                _ => self.deny_if_read_only(self.ask_unless_tool_allowed("it may change something")),
            };
            if analysis.unclear_reason.is_none() || rule.is_some_and(|rule| rule.verdict != Allow) {
                self.add_finding(
                    format!("command {}", words.join(" ")),
                    rule,
                    by_default,
                    suggested_pattern(words).map(|it| (Subject::Command, it)),
                );
            }
        }
        // The sandbox is what holds a command to its paths. This only catches what can be seen beforehand.
        let arguments = analysis.commands.iter().flat_map(|words| {
            let takes_paths = is_harmless(words) && !matches!(words[0].as_str(), "echo" | "tr");
            words[1..].iter().filter(|word| !word.starts_with('-')).map(move |word| (Subject::Read, word, takes_paths))
        });
        self.judge_committed_files(analysis);
        let redirects = [(Subject::Read, &analysis.reads), (Subject::Write, &analysis.writes)];
        let redirects =
            redirects.into_iter().flat_map(|(subject, paths)| paths.iter().map(move |path| (subject, path, true)));
        for (subject, written, is_path) in arguments.chain(redirects) {
            let path = policy_context.expand(written);
            // Claude Code's `Read(./build)` says nothing of `make build`.
            let may_be_meant = |rule: &Rule| rule.source.is_none() || is_path || written.contains(['/', '.']);
            let is_restricted =
                self.path_rule(subject, &path).is_some_and(|rule| rule.verdict != Allow && may_be_meant(rule));
            let is_write_or_outside = subject == Subject::Write || !policy_context.is_in_workspace(&path);
            if is_restricted || (is_path && is_write_or_outside && !runs_freely && analysis.unclear_reason.is_none()) {
                self.judge_path(subject, &path);
            }
        }
    }

    /// Applies the rules against reading to each file that a git command names as `REVISION:PATH`.
    fn judge_committed_files(&mut self, analysis: &Analysis) {
        let git_commands = analysis.commands.iter().filter(|words| program_name(&words[0]) == "git");
        for (_, written) in git_commands.flatten().filter_map(|word| word.rsplit_once(':')) {
            let path = self.policy_context.expand(written);
            if self.path_rule(Subject::Read, &path).is_some_and(|rule| rule.verdict != Allow) {
                self.judge_path(Subject::Read, &path);
            }
        }
    }

    /// Judges a request for the network, or for no sandbox. Every command of the script gets what is asked for, so each
    /// needs a rule, unless it only reads.
    fn judge_sandbox_exception(&mut self, subject: Subject, analysis: &Analysis) {
        let (name, reason) = if subject == Subject::Network {
            ("network", "it reaches the network")
        } else {
            ("outside", "it leaves the sandbox")
        };
        let by_default = self.deny_if_read_only((Ask, reason));
        // A command that only reads needs a rule too if it has no sandbox, or if it is git, which can use the network.
        let needs_no_rule = |words: &&Vec<String>| {
            words[0] == "cd" || (subject == Subject::Network && is_harmless(words) && words[0] != "git")
        };
        let parts: Vec<_> = analysis.commands.iter().filter(|words| !needs_no_rule(words)).collect();
        if analysis.unclear_reason.is_some()
            || parts.is_empty()
            || !analysis.writes.is_empty() && subject == Subject::Outside
        {
            self.add_finding(
                name.to_owned(),
                self.strongest_rule(subject, |matcher| matcher.matches_any_command()),
                by_default,
                None,
            );
        }
        for words in parts {
            let rule = self.strongest_rule(subject, |matcher| matcher.matches_command(words));
            if analysis.unclear_reason.is_none() || rule.is_some_and(|rule| rule.verdict != Allow) {
                self.add_finding(
                    format!("{name} {}", words.join(" ")),
                    rule,
                    by_default,
                    suggested_pattern(words).map(|it| (subject, it)),
                );
            }
        }
    }
}
