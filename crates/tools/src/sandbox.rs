//! A command's sandbox: what it asks for beyond the usual, what it gets, and what it is told when it is stopped.

use drover_exec::{Access, Choice, Kind, Sandbox};
use drover_policy::{Action, Bounds, confine};
use drover_protocol::{Mode, Request, Rule, Subject, Verdict};

use crate::{Output, Permit, Question, Tools, output::Ran, shell::Shell};

/// What programs say when a sandbox stops them, in lower case.
const FILE_SIGNS: [&str; 6] = [
    "read-only file system",
    "device or resource busy",
    "permission denied",
    "operation not permitted",
    "erofs",
    "eacces",
];
const NETWORK_SIGNS: [&str; 9] = [
    "unreachable",
    "resolve",
    "name resolution",
    "lookup",
    "connection refused",
    "failed to connect",
    "eai_again",
    "enotfound",
    "econnrefused",
];

const MAX_NAMED: usize = 10;

/// All that is known of where a session works, in one environment.
#[derive(Clone, Debug, Default)]
pub struct Ground {
    pub bounds: Bounds,
    /// Where the rules that an approval adds will hold.
    pub project: String,
    /// The top of the checkout, or else the working folder.
    pub root: std::path::PathBuf,
    pub choice: Choice,
    /// The variables that no sandboxed command gets.
    pub withheld: Vec<String>,
}

impl Ground {
    /// `approved` holds what a person has allowed for this very command.
    pub fn sandbox(&self, script: &str, approved: &[Action]) -> Sandbox {
        let confined = confine(script, &self.bounds, approved);
        let places = confined.places.into_iter().map(|(path, access)| match access {
            drover_policy::Access::None => (path, Access::None),
            drover_policy::Access::Read => (path, Access::Read),
            drover_policy::Access::Write => (path, Access::Write),
        });
        Sandbox {
            choice: self.choice.clone(),
            places: places.collect(),
            unwritable: confined.unwritable,
            guarded: confined.guarded,
            network: confined.network,
            withheld: self.withheld.clone(),
            user_home: self.bounds.user_home.clone(),
        }
    }

    /// The paths that a rule closes in the workspace.
    pub fn closed_paths(&self) -> Vec<std::path::PathBuf> {
        let Sandbox { places, unwritable, .. } = self.sandbox("", &[]);
        let hidden = places.into_iter().filter(|(_, access)| *access == Access::None).map(|(path, _)| path);
        let is_in_workspace =
            |path: &std::path::PathBuf| self.bounds.workspace.iter().any(|root| path.starts_with(root));
        hidden.chain(unwritable).filter(is_in_workspace).collect()
    }

    pub fn confines(&self) -> bool {
        self.bounds.has_sandbox && self.bounds.mode != Mode::Full
    }
}

impl Tools {
    pub(crate) fn is_sandboxed(&self, shell: &Shell) -> bool {
        self.ground.confines() && !shell.outside
    }

    /// The command, and then whatever more it asks for.
    pub(crate) async fn wishes(&self, shell: &Shell) -> Ran<Vec<Action>> {
        let mut actions = vec![Action::Command(shell.command.clone())];
        actions.extend(shell.network.then(|| Action::Network(shell.command.clone())));
        actions.extend(shell.outside.then(|| Action::Outside(shell.command.clone())));
        for (path, writes) in
            shell.read.iter().map(|path| (path, false)).chain(shell.write.iter().map(|path| (path, true)))
        {
            let found = self.stat(path).await?;
            if found.kind == Kind::Missing && self.is_sandboxed(shell) {
                return Err(Output::error(format!("{path} does not exist. Ask for the folder that is to hold it.")));
            }
            actions.push(if writes { Action::Write(found.path) } else { Action::Read(found.path) });
        }
        Ok(actions)
    }

    pub(crate) fn ask_to_run(&self, shell: &Shell, wishes: &[Action]) -> Question {
        let mut title = format!("Run a command in {}", self.whole(&self.cwd));
        let (mut more, mut grants) = (Vec::new(), Vec::new());
        for wish in wishes.iter().filter(|_| self.is_sandboxed(shell)) {
            let (words, subject, pattern) = match wish {
                Action::Network(_) => ("the network".to_owned(), Subject::Network, Some("*")),
                Action::Read(path) => {
                    (format!("reading {}", path.display()), Subject::Read, drover_policy::literal(path))
                }
                Action::Write(path) => {
                    (format!("writing {}", path.display()), Subject::Write, drover_policy::literal(path))
                }
                _ => continue,
            };
            more.push(words);
            grants.extend(pattern.map(|pattern| Rule::new(Verdict::Allow, subject, pattern)));
        }
        if !self.is_sandboxed(shell) {
            title += ", with no sandbox";
        } else if !more.is_empty() {
            title += &format!(", and allow {} for this turn", more.join(" and "));
        }
        let variables: String =
            shell.variables.iter().map(|(name, value)| format!("\n[with {name}={value:?}]")).collect();
        Question {
            grants,
            ..Question::new(
                Request::approval(title, shell.command.clone() + &self.mask(&variables)),
                Some(basis(wishes)),
            )
        }
    }

    pub(crate) async fn sandbox(&self, shell: &Shell, permit: &Permit) -> Option<Sandbox> {
        // A path that has come to lead elsewhere is not what the person saw. The command may be running already, so
        // that is no reason to fail.
        let approved = match self.wishes(shell).await {
            _ if !permit.approved => Vec::new(),
            Ok(wishes) if permit.basis == Some(basis(&wishes)) => wishes,
            _ => vec![Action::Command(shell.command.clone())],
        };
        permit.sandboxed.then(|| self.ground.sandbox(&shell.command, &approved))
    }

    /// Why the command may have been stopped, if what it printed looks like the sandbox's doing.
    pub(crate) fn hint(&self, sandbox: &Sandbox, printed: &str, has_failed: bool) -> Option<String> {
        // A pipeline hides a failure, but not the complaint at its end.
        let end =
            printed.lines().rev().take(if has_failed { 50 } else { 1 }).collect::<Vec<_>>().join("\n").to_lowercase();
        let shows = |signs: &[&str]| signs.iter().any(|sign| end.contains(sign));
        if !(shows(&FILE_SIGNS) || (has_failed && !sandbox.network && shows(&NETWORK_SIGNS))) {
            return None;
        }
        let may_write = sandbox.places.get(&self.cwd) == Some(&Access::Write);
        let writes = if may_write { "the workspace and $TMPDIR, but not git's hooks and config" } else { "$TMPDIR" };
        let network = if sandbox.network { "" } else { " There is no network." };
        let remedy = match self.ground.bounds.mode {
            Mode::ReadOnly | Mode::Plan => "The session is read-only.",
            _ => "If that is the cause, ask the user: call shell again with `network`, `read`, `write` or `outside`.",
        };
        let closed: Vec<_> = self.ground.closed_paths().iter().take(MAX_NAMED).map(|path| self.name(path)).collect();
        let rules = if closed.is_empty() { String::new() } else { format!(" Rules close {}.", closed.join(", ")) };
        Some(format!(
            "[The sandbox lets it write only {writes}. It hides credentials and Unix sockets.{rules}{network} {remedy}]"
        ))
    }
}

fn basis(wishes: &[Action]) -> String {
    let paths = wishes.iter().filter_map(|wish| match wish {
        Action::Read(path) | Action::Write(path) => Some(path.as_os_str().as_encoded_bytes()),
        _ => None,
    });
    drover_exec::digest(&paths.collect::<Vec<_>>().join(&0))
}
