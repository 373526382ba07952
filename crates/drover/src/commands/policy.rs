//! `drover policy`.
//!
//! The policy holds the user's rules, and the projects that the user trusts. A `Project` describes one repository: its
//! `settings` are the text of its files that need trust, its `trust` is the record to store if the user agrees to them,
//! and its `rules` come from Claude Code's settings.

use anyhow::Result;
use clap::{Args, Subcommand};
use drover_client::{
    Client,
    protocol::{self, Mode, PolicyCheck, Project, ProjectQuery, Rule, Subject, Verdict},
};

use crate::{
    confirm::confirm,
    connect,
    exit::{Exit, usage_error},
    flags::{folders::FolderFlags, values::parse_choice},
    screen::{self, Format, terminal_safe},
};

/// How often to try again when somebody else has changed the policy meanwhile.
const MAX_RETRIES: u32 = 20;

#[derive(Args)]
#[command(after_help = "Examples:
  drover policy allow command 'cargo test *'  Run the tests without asking
  drover policy deny command 'git push *'     Never push
  drover policy check 'npm install'           See what would happen, and why
  drover policy remove 2                      Remove the second rule of the list")]
pub struct Policy {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Action {
    /// List the rules, with those that Claude Code's settings add in this folder (the default)
    List {
        #[command(flatten)]
        location: FolderFlags,
    },
    /// Add a rule that allows something without asking
    Allow(RuleFlags),
    /// Add a rule that asks you first
    Ask(RuleFlags),
    /// Add a rule that denies something, even if another rule allows it
    Deny(RuleFlags),
    /// Remove a rule, by its number in the list or by its words
    Remove {
        /// The rule's number from `drover policy`, or its words, such as allow command 'cargo test *'
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        rule: Vec<String>,
    },
    /// Explain whether a command would be allowed, without running it. The exit code is 0 for allow, 1 for deny and 3 for ask
    Check {
        /// The shell command to check, in quotes
        command: String,
        /// Check it for a session in this mode
        #[arg(long, value_parser = parse_choice::<Mode>)]
        mode: Option<Mode>,
        #[command(flatten)]
        location: FolderFlags,
    },
    /// Review the project's own settings, rules, MCP servers, hooks and commands, and use them until they change
    Trust {
        /// Do not ask for confirmation
        #[arg(long, short)]
        yes: bool,
        /// Stop trusting the project
        #[arg(long)]
        revoke: bool,
        #[command(flatten)]
        location: FolderFlags,
    },
}

#[derive(Args)]
struct RuleFlags {
    /// Apply the rule only in this folder's project
    #[arg(long)]
    project: bool,
    #[command(flatten)]
    location: FolderFlags,
    /// What the rule is about: command, network (a command with network access), outside (a command outside the sandbox),
    /// read, write, host or tool
    #[arg(value_parser = parse_choice::<Subject>)]
    subject: Subject,
    /// What the rule matches, such as 'cargo test *', '~/notes' or '*.example.com'
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    pattern: Vec<String>,
}

impl Policy {
    pub async fn run(self) -> Result<Exit> {
        let client = &connect::client().await?;
        let format = self.format;
        match self.action.unwrap_or_else(|| Action::List { location: FolderFlags::default() }) {
            Action::List { location } => list(client, &location, format).await,
            Action::Allow(flags) => flags.add(client, Verdict::Allow).await,
            Action::Ask(flags) => flags.add(client, Verdict::Ask).await,
            Action::Deny(flags) => flags.add(client, Verdict::Deny).await,
            Action::Remove { rule } => remove(client, &rule.join(" ")).await,
            Action::Trust { yes, revoke, location } => {
                trust(client, project(client, &location).await?, yes, revoke).await
            }
            Action::Check { command, mode, location } => {
                let cwd = location.cwd(client, location.env.as_deref())?;
                return check(client, PolicyCheck { command, cwd, environment: location.env, mode }, format).await;
            }
        }
        .map(|()| Exit::Done)
    }
}

impl RuleFlags {
    async fn add(self, client: &Client, verdict: Verdict) -> Result<()> {
        // A `--project` after the pattern would become one of its words, and the rule would hold in every project.
        if self.pattern.iter().skip(1).any(|word| word == "--project") {
            return Err(usage_error(
                "put --project before the subject; if it is a word of the pattern, quote the whole pattern",
            ));
        }
        let mut rule = Rule::new(verdict, self.subject, self.pattern.join(" "));
        if self.project || self.location.folder.is_some() || self.location.env.is_some() {
            rule.project = Some(project(client, &self.location).await?.id);
        }
        update_policy(client, |policy| {
            if !policy.rules.contains(&rule) {
                policy.rules.push(rule.clone());
            }
        })
        .await?;
        screen::note(format_args!("added: {}", describe(&rule)));
        Ok(())
    }
}

fn describe(rule: &Rule) -> String {
    rule.project.as_ref().map_or_else(|| rule.to_string(), |project| format!("{rule} (in {project})"))
}

async fn list(client: &Client, location: &FolderFlags, format: Format) -> Result<()> {
    let policy = client.policy().await?;
    if format.json {
        return screen::print_json(&policy);
    }
    // The policy itself can be listed from anywhere, even from a folder that the server does not have.
    let (added, warnings) = match project(client, location).await {
        Ok(project) => (project.rules, project.warnings),
        Err(error) => (Vec::new(), vec![format!("the rules of Claude Code's settings are not listed: {error}")]),
    };
    warnings.iter().for_each(screen::warn);
    let added = added.iter().map(|rule| {
        [String::new(), "this folder".to_owned(), format!("{rule} ({})", rule.source.as_deref().unwrap_or_default())]
    });
    let own = (1..).zip(&policy.rules).map(|(number, rule): (usize, _)| {
        [number.to_string(), rule.project.clone().unwrap_or_else(|| "every project".into()), rule.to_string()]
    });
    let trusted = policy.trusted.iter().flat_map(|trust| {
        let lines = ["its settings are trusted".to_owned()]
            .into_iter()
            .chain(trust.rules.iter().map(|rule| format!("{rule} (from its settings)")));
        lines.map(|line| [String::new(), trust.project.clone(), line])
    });
    format.print_list(
        &own.chain(trusted).chain(added).collect::<Vec<_>>(),
        "no rules",
        ["#", "where", "rule"],
        Clone::clone,
    )
}

async fn remove(client: &Client, named: &str) -> Result<()> {
    let is_named = |(number, rule): &(usize, Rule)| {
        named == number.to_string() || named.parse() == Ok(Rule { project: None, ..rule.clone() })
    };
    let removed: Vec<_> = (1..).zip(client.policy().await?.rules).filter(is_named).map(|(_, rule)| rule).collect();
    if removed.is_empty() {
        return Err(usage_error(format!("there is no rule {named:?}; `drover policy` lists them")));
    }
    update_policy(client, |policy| policy.rules.retain(|rule| !removed.contains(rule))).await?;
    removed.iter().for_each(|rule| screen::note(format_args!("removed: {}", describe(rule))));
    Ok(())
}

async fn check(client: &Client, asked: PolicyCheck, format: Format) -> Result<Exit> {
    let found = client.check_command(&asked).await?;
    if format.json {
        screen::print_json(&found)?;
    } else {
        found.warnings.iter().for_each(screen::warn);
        let sandbox = if found.sandboxed { "in the sandbox" } else { "with no sandbox" };
        screen::print(format_args!("{} ({} mode, {sandbox})", found.verdict, found.mode))?;
        for finding in &found.findings {
            screen::print(terminal_safe(&format!(
                "  {:<6}{}: {}",
                finding.verdict.to_string(),
                finding.action,
                finding.reason
            )))?;
        }
    }
    Ok(match found.verdict {
        Verdict::Allow => Exit::Done,
        Verdict::Ask => Exit::Waiting,
        Verdict::Deny => Exit::Failed,
    })
}

async fn project(client: &Client, location: &FolderFlags) -> Result<Project> {
    let query = ProjectQuery { cwd: location.cwd(client, location.env.as_deref())?, environment: location.env.clone() };
    Ok(client.project(&query).await?)
}

async fn trust(client: &Client, project: Project, yes: bool, revoke: bool) -> Result<()> {
    let mut trust = project.trust.filter(|_| !revoke);
    if !revoke {
        match (&project.settings, project.error) {
            (Some(settings), _) => screen::print_text(settings)?,
            (None, Some(error)) => return Err(usage_error(error)),
            (None, None) => {
                screen::print_text("This project has no settings. Trust lets an editor's MCP servers run its code.\n")?;
                let entry = trust.get_or_insert_default();
                entry.project.clone_from(&project.id);
                // The servers that were trusted from the project's other folders stay so.
                let known = client.policy().await?.trusted.into_iter().rfind(|known| known.project == project.id);
                entry.servers = known.map(|known| known.servers).unwrap_or_default();
            }
        }
        confirm("Trust these settings?", yes || project.trusted).await?;
    }
    update_policy(client, |policy| {
        policy.trusted.retain(|known| known.project != project.id);
        policy.trusted.extend(trust.clone());
    })
    .await?;
    screen::note(format_args!("the settings of {} are {}trusted", project.id, if revoke { "not " } else { "" }));
    Ok(())
}

/// Reads the policy, edits it and writes it back.
async fn update_policy(client: &Client, edit: impl Fn(&mut protocol::Policy)) -> Result<()> {
    let mut retries_left = MAX_RETRIES;
    loop {
        let mut policy = client.policy().await?;
        edit(&mut policy);
        match client.set_policy(&policy).await {
            Err(error) if error.code() == Some("stale_revision") && retries_left > 0 => retries_left -= 1,
            set => return Ok(set.map(drop)?),
        }
    }
}
