//! The one function that says allow, ask or deny.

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
    harmless::{is_harmless, only_reads},
    is_public,
    policy_context::is_glob,
    rule::{Matcher, literal, pattern_for},
    shell::{Analysis, analyse},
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

#[derive(Clone, Debug)]
pub struct Judgement {
    pub verdict: Verdict,
    pub findings: Vec<Finding>,
    /// The rules that would end the asking. None, unless they would end all of it.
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
    for action in actions.iter() {
        judge.action(action);
    }
    let verdict = judge.verdict();
    Judgement {
        verdict,
        rules: if verdict == Ask { judge.remedies.unwrap_or_default() } else { Vec::new() },
        findings: judge.findings,
    }
}

/// Tells which files may come along with a folder that may be read: those that no further rule or secret keeps back.
pub fn open_below<'a>(folder: &'a Path, policy_context: &'a PolicyContext) -> impl Fn(&Path) -> bool + 'a {
    let is_full = policy_context.mode == Mode::Full;
    let mut matchers = Judge::new(policy_context).matchers;
    matchers.retain(|matcher| {
        let restricts = matcher.rule.verdict != Allow && counts(matcher.rule, policy_context);
        restricts && matcher.rule.subject == Subject::Read && !matcher.matches_path(folder)
    });
    let mut secrets = if is_full { Vec::new() } else { policy_context.private() };
    secrets.retain(|secret| *secret == policy_context.home || !policy_context.is_hidden_by(secret, folder));
    move |path| {
        !matchers.iter().any(|matcher| matcher.matches_path(path))
            && !secrets.iter().any(|secret| policy_context.is_hidden_by(secret, path))
    }
}

/// Whether a rule has a say. In `full` mode the policy's own rules never ask. Those from Claude Code's settings do, as
/// they would there, and so do those that stand in for a rule that cannot be understood.
fn counts(rule: &Rule, policy_context: &PolicyContext) -> bool {
    policy_context.mode != Mode::Full || rule.verdict != Ask || rule.source.is_some()
}

/// What holds where no rule speaks.
type Usual = (Verdict, &'static str);

pub(crate) struct Judge<'a> {
    policy_context: &'a PolicyContext,
    pub matchers: Vec<Matcher<'a>>,
    /// A rule allows the tool as a whole, so that its ordinary work does not ask.
    tool_is_allowed: bool,
    findings: Vec<Finding>,
    remedies: Option<Vec<Rule>>,
}

impl<'a> Judge<'a> {
    pub fn new(policy_context: &'a PolicyContext) -> Self {
        let matchers = policy_context.rules.iter().map(|rule| Matcher::new(rule, policy_context)).collect();
        Self { policy_context, matchers, tool_is_allowed: false, findings: Vec::new(), remedies: Some(Vec::new()) }
    }

    fn verdict(&self) -> Verdict {
        self.findings.iter().map(|finding| finding.verdict).max().unwrap_or(Allow)
    }

    /// The strongest rule that matches.
    fn rule(&self, subject: Subject, matches: impl Fn(&Matcher) -> bool) -> Option<&'a Rule> {
        let matching = self.matchers.iter().filter(|matcher| matcher.rule.subject == subject && matches(matcher));
        matching
            .map(|matcher| matcher.rule)
            .filter(|rule| counts(rule, self.policy_context))
            .max_by_key(|rule| rule.verdict)
    }

    /// What the mode denies, no rule allows.
    fn find(&mut self, action: String, rule: Option<&Rule>, usual: Usual, remedy: Option<(Subject, String)>) {
        let is_full = self.policy_context.mode == Mode::Full;
        let rule = rule.filter(|rule| rule.verdict == Deny || usual.0 != Deny);
        let (verdict, reason) = match (rule, usual) {
            (Some(rule @ Rule { source: Some(source), .. }), _) => {
                (rule.verdict, format!("the rule `{rule}` ({source})"))
            }
            (Some(rule), _) => (rule.verdict, format!("the rule `{rule}`")),
            (None, (Allow | Ask, _)) if is_full => (Allow, "in full mode nothing asks".to_owned()),
            (None, (verdict, reason)) => (verdict, reason.to_owned()),
        };
        if verdict == Ask {
            let remedy = remedy.filter(|_| rule.is_none()).map(|(subject, pattern)| Rule::new(Allow, subject, pattern));
            match (&mut self.remedies, remedy.filter(|remedy| check(remedy).is_ok())) {
                (Some(remedies), Some(remedy)) => remedies.extend((!remedies.contains(&remedy)).then_some(remedy)),
                (remedies, _) => *remedies = None,
            }
        }
        let action = action.chars().take(MAX_ACTION_CHARS).collect();
        let finding = Finding { action, verdict, reason, rule: rule.cloned() };
        if !self.findings.contains(&finding) {
            self.findings.push(finding);
        }
    }

    /// For ordinary work, which a rule for the whole tool covers.
    fn asks(&self, reason: &'static str) -> Usual {
        if self.tool_is_allowed { (Allow, "a rule allows the tool") } else { (Ask, reason) }
    }

    fn unless_read_only(&self, usual: Usual) -> Usual {
        match self.policy_context.mode {
            Mode::ReadOnly => (Deny, "the session is read-only"),
            Mode::Plan => (Deny, "the session is read-only until its plan is approved"),
            _ => usual,
        }
    }

    /// Mode `auto` lets changes pass because they can be undone.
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
            self.find("change files".to_owned(), None, (Ask, "the turn has no checkpoint to undo it with"), None);
        }
    }

    fn action(&mut self, action: &Action) {
        self.require_checkpoint(action);
        match action {
            Action::Tool(name) => {
                let rule = self.rule(Subject::Tool, |matcher| matcher.matches_name(name));
                self.tool_is_allowed = rule.is_some_and(|rule| rule.verdict == Allow);
                if rule.is_some() {
                    self.find(format!("tool {name}"), rule, (Allow, ""), None);
                }
            }
            Action::Read(path) => self.path(Subject::Read, path),
            Action::Write(path) => self.path(Subject::Write, path),
            Action::Command(script) => self.command(&analyse(script)),
            Action::Network(script) => self.leave(Subject::Network, &analyse(script)),
            Action::Outside(script) => self.leave(Subject::Outside, &analyse(script)),
            Action::Host(host) => {
                let rule = self.rule(Subject::Host, |matcher| matcher.matches_name(host));
                let usual = self.asks("it reaches the network");
                self.find(format!("host {host}"), rule, usual, Some((Subject::Host, host.clone())));
            }
            Action::Mcp { tool, read_only, open_world } => {
                let usual = match (read_only, open_world) {
                    (true, false) => (Allow, "its server says that it only reads"),
                    (true, true) => self.asks("it reaches the network"),
                    (false, _) => self.unless_read_only(self.asks("it acts outside the sandbox")),
                };
                self.find(format!("call {tool}"), None, usual, Some((Subject::Tool, tool.clone())));
            }
            Action::Address(host, address) => self.address(host, *address),
            Action::Manage(what) => {
                self.find(what.clone(), None, self.unless_read_only(self.asks("it changes Drover's set-up")), None)
            }
        }
    }

    fn address(&mut self, host: &str, address: IpAddr) {
        let spelled = address.to_canonical().to_string();
        // A wildcard is about names, and says nothing of where they lead.
        let rule = self.rule(Subject::Host, |matcher| match matcher.rule.verdict {
            Allow => {
                !is_glob(&matcher.rule.pattern.replace('[', ""))
                    && (matcher.matches_name(host) || matcher.matches_name(&spelled))
            }
            Ask => false,
            Deny => matcher.matches_name(&spelled) && !matcher.rule.pattern.starts_with('*'),
        });
        let usual = if is_public(address) || rule.is_some() {
            (Allow, "the address is public")
        } else {
            (Deny, "the address is private, and takes a rule that names its host: `drover policy allow host NAME`")
        };
        self.find(format!("address {spelled}"), rule, usual, None);
    }

    /// Reading is a part of writing, so a rule against the one holds for the other, and one for the other for the one.
    fn path_rule(&self, subject: Subject, path: &Path) -> Option<&'a Rule> {
        let own = self.rule(subject, |matcher| matcher.matches_path(path));
        let (other, is_allow) = if subject == Subject::Read { (Subject::Write, true) } else { (Subject::Read, false) };
        let implied =
            self.rule(other, |matcher| (matcher.rule.verdict == Allow) == is_allow && matcher.matches_path(path));
        own.into_iter().chain(implied).max_by_key(|rule| rule.verdict)
    }

    fn path(&mut self, subject: Subject, path: &Path) {
        let policy_context = self.policy_context;
        let writes = subject == Subject::Write;
        let mut rule = self.path_rule(subject, path);
        let secret = policy_context.credentials().find(|secret| policy_context.is_hidden_by(secret, path));
        let is_guarded = writes && policy_context.is_guarded(path);
        let mut usual = if policy_context.mode == Mode::Full {
            (Allow, "")
        } else if !writes && policy_context.library().any(|folder| path.starts_with(folder)) {
            (Allow, "it belongs to a skill or a plugin")
        } else if policy_context.is_hidden_by(&policy_context.home, path) {
            (Deny, "it is in Drover's own home")
        } else if secret.is_some() || is_guarded {
            // A rule for a folder around it was not written with this in mind.
            let is_special = |start: &PathBuf| {
                secret.map_or_else(|| policy_context.is_guarded(start), |secret| start.starts_with(secret))
            };
            rule = rule.filter(|rule| rule.verdict != Allow).or_else(|| {
                self.rule(subject, |matcher| matcher.matches_path(path) && matcher.paths.iter().any(is_special))
            });
            (Ask, if is_guarded { "it can make git or Drover run something later" } else { "it may hold credentials" })
        } else {
            match (policy_context.holds(path), writes, policy_context.mode) {
                (true, true, Mode::Ask) if !path.starts_with(&policy_context.temp) => self.asks("it changes a file"),
                (true, ..) => (Allow, "it is in the workspace"),
                (false, false, Mode::Auto) => (Allow, "the sandbox may read it"),
                (false, ..) => (Ask, "it is outside the workspace"),
            }
        };
        if writes {
            usual = self.unless_read_only(usual);
        }
        let root =
            policy_context.workspace.iter().find(|root| path.starts_with(root) && secret.is_none() && !is_guarded);
        let pattern = literal(root.map_or(path, |root| root));
        let action = format!("{} {}", if writes { "write" } else { "read" }, path.display());
        self.find(action, rule, usual, pattern.map(|pattern| (subject, pattern.to_owned())));
    }

    fn command(&mut self, analysis: &Analysis) {
        let policy_context = self.policy_context;
        let runs_freely = matches!(policy_context.mode, Mode::Auto | Mode::Full);
        let unsafe_here = "there is no sandbox here";
        if let Some(why) = analysis.unclear {
            let usual = match (runs_freely, policy_context.has_sandbox) {
                (true, true) => (Allow, "it runs in the sandbox"),
                (true, false) => self.asks(unsafe_here),
                (false, _) => self.unless_read_only(self.asks("it cannot be analysed")),
            };
            self.find(
                format!("a command that cannot be analysed, since {why}"),
                self.rule(Subject::Command, |matcher| matcher.is_for_all()),
                usual,
                None,
            );
        }
        for words in &analysis.parts {
            let rule = self.rule(Subject::Command, |matcher| matcher.matches_command(words));
            let usual = match (policy_context.has_sandbox, runs_freely, is_harmless(words)) {
                (true, true, _) => (Allow, "it runs in the sandbox"),
                (true, _, true) => (Allow, "it only reads"),
                (false, true, _) | (false, _, true) => self.asks(unsafe_here),
                // What a rule allows in a read-only session still gets a sandbox that can write nothing.
                (true, ..) if rule.is_some_and(|rule| rule.source.is_none()) => (Ask, ""),
                _ => self.unless_read_only(self.asks("it may change something")),
            };
            if analysis.unclear.is_none() || rule.is_some_and(|rule| rule.verdict != Allow) {
                self.find(
                    format!("command {}", words.join(" ")),
                    rule,
                    usual,
                    pattern_for(words).map(|it| (Subject::Command, it)),
                );
            }
        }
        // The sandbox is what holds a command to its paths. This only catches what can be seen beforehand.
        let arguments = analysis.parts.iter().flat_map(|words| {
            let is_looked_at = is_harmless(words) && !matches!(words[0].as_str(), "echo" | "tr");
            words[1..].iter().filter(|word| !word.starts_with('-')).map(move |word| (Subject::Read, word, is_looked_at))
        });
        let redirects = [(Subject::Read, &analysis.reads), (Subject::Write, &analysis.writes)];
        let redirects =
            redirects.into_iter().flat_map(|(subject, paths)| paths.iter().map(move |path| (subject, path, true)));
        for (subject, written, is_path) in arguments.chain(redirects) {
            let path = policy_context.expand(written);
            // Claude Code's `Read(./build)` says nothing of `make build`.
            let may_be_meant = |rule: &Rule| rule.source.is_none() || is_path || written.contains(['/', '.']);
            let is_restricted =
                self.path_rule(subject, &path).is_some_and(|rule| rule.verdict != Allow && may_be_meant(rule));
            let is_news = subject == Subject::Write || !policy_context.holds(&path);
            if is_restricted || (is_path && is_news && !runs_freely && analysis.unclear.is_none()) {
                self.path(subject, &path);
            }
        }
    }

    /// Every part of the command gets what is asked for, so each needs a rule, unless it only looks.
    fn leave(&mut self, subject: Subject, analysis: &Analysis) {
        let (name, reason) = if subject == Subject::Network {
            ("network", "it reaches the network")
        } else {
            ("outside", "it leaves the sandbox")
        };
        let usual = self.unless_read_only((Ask, reason));
        // With the network or outside, even a command that only looks can be made to do more.
        let is_idle = |words: &&Vec<String>| {
            words[0] == "cd" || (subject == Subject::Network && is_harmless(words) && words[0] != "git")
        };
        let parts: Vec<_> = analysis.parts.iter().filter(|words| !is_idle(words)).collect();
        if analysis.unclear.is_some() || parts.is_empty() || !analysis.writes.is_empty() && subject == Subject::Outside
        {
            self.find(name.to_owned(), self.rule(subject, |matcher| matcher.is_for_all()), usual, None);
        }
        for words in parts {
            let rule = self.rule(subject, |matcher| matcher.matches_command(words));
            if analysis.unclear.is_none() || rule.is_some_and(|rule| rule.verdict != Allow) {
                self.find(
                    format!("{name} {}", words.join(" ")),
                    rule,
                    usual,
                    pattern_for(words).map(|it| (subject, it)),
                );
            }
        }
    }
}
