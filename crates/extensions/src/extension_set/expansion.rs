//! Fills in a skill or a command for one use: who may use it, its arguments and variables, and its front matter.

use async_trait::async_trait;
use drover_policy::{RuleBaseFolders, translate_claude_rule};
use drover_protocol::{
    Authority, Effort, Expansion, ExpansionPart, FileMention, Invocation, Invoker, Rule, Skill, SkillSettings,
    Variables, Verdict,
};
use drover_skills::{Document, ENTRY, Filling, Options, Template};
use drover_tools::{Expanded, ExpansionError};

use super::{ExtensionSet, commands::CommandFile, skill_settings::Visibility};

/// The most inline commands in one skill.
const MAX_COMMANDS: usize = 32;
/// The most bytes of a skill's text, with its arguments.
const MAX_TEXT_BYTES: usize = 256 << 10;

/// What a name has led to.
struct Found {
    name: String,
    template: Template,
    is_manual: bool,
    is_off: bool,
    /// Whether it is from the user's, a plugin's or the project's folders, and not from a root or an MCP server.
    is_installed: bool,
    /// What the model is told before the text.
    heading: String,
    /// The variables that name its own folders.
    variables: Variables,
}

impl Found {
    fn refusal(&self, by: Invoker) -> Option<String> {
        let name = &self.name;
        let is_user = matches!(by, Invoker::Command | Invoker::Mention);
        if self.is_off {
            Some(format!("{name} is turned off by `skillOverrides` in Claude Code's settings, or in Codex's."))
        } else if self.is_manual && !is_user {
            Some(format!("Only the user can start the skill {name}. Do not carry out its steps in another way."))
        } else if self.template.options.is_model_only && is_user {
            Some(format!("Only the model can use {name}, because it has `user-invocable: false`."))
        } else if self.template.options.needs_powershell && self.template.has_commands() {
            Some(format!("The inline commands of {name} are for PowerShell, which Drover does not run."))
        } else {
            None
        }
    }
}

#[async_trait]
impl drover_tools::Skills for ExtensionSet {
    async fn read(&self, name: &str, path: &str) -> Result<Vec<u8>, String> {
        match self.find_skill(name).await {
            Some(skill) if !self.library().await.is_off(&skill) => self.read_file(&skill, path).await,
            _ => Err(self.no_such_skill(name).await),
        }
    }

    async fn expand(&self, invocation: &Invocation) -> Result<Expanded, ExpansionError> {
        let Some(found) = self.find_template(invocation).await.map_err(ExpansionError::Unusable)? else {
            return Err(ExpansionError::Unknown(self.no_such_skill(&invocation.name).await));
        };
        match found.refusal(invocation.by) {
            Some(why) => Err(why),
            None => self.fill(found, invocation).await,
        }
        .map_err(ExpansionError::Unusable)
    }

    async fn names(&self, name: &str) -> Vec<String> {
        let (listed, source, folder) = match (self.find_command(name).await, self.find_skill(name).await) {
            (Ok(Some(command)), _) => (command.name, command.source, None),
            (_, Some(skill)) => {
                let folder = self.library().await.folder_name(&skill);
                (skill.name, skill.source, Some(folder))
            }
            _ => return Vec::new(),
        };
        let plain = listed.strip_prefix(&format!("{source}:")).unwrap_or(&listed).to_owned();
        // Claude Code always puts a plugin's name in front.
        let scoped = self.plugin_folders(&source).map(|_| format!("{source}:{plain}"));
        let folder = folder.filter(|folder| *folder != plain);
        [plain].into_iter().chain(scoped).chain(folder).collect()
    }
}

impl ExtensionSet {
    async fn no_such_skill(&self, name: &str) -> String {
        let listed = self.catalog().await.unwrap_or_default().into_iter().chain(self.skills().await);
        let names: Vec<_> = listed.filter(|skill| !skill.manual).map(|skill| skill.name).collect();
        let near = drover_config::closest_spelling(name, names.iter().map(String::as_str));
        let advice = near.map(|near| format!(" Did you mean {near}?")).unwrap_or_default();
        format!("There is no skill {name:?}.{advice}")
    }

    async fn find_template(&self, Invocation { name, by, .. }: &Invocation) -> Result<Option<Found>, String> {
        // `$name` is only ever a skill. A command comes first, since it has no name that a skill has kept against it.
        if matches!(by, Invoker::Command | Invoker::Model)
            && let Some(command) = self.find_command(name).await.map_err(|error| error.to_string())?
        {
            return self.command_template(command).map(Some);
        }
        match self.find_skill(name).await {
            Some(skill) => self.skill_template(skill).await.map(Some),
            None => Ok(None),
        }
    }

    fn command_template(&self, command: CommandFile) -> Result<Found, String> {
        Ok(Found {
            is_manual: command.is_manual(),
            is_off: command.visibility == Visibility::Off,
            is_installed: true,
            heading: String::new(),
            variables: self.plugin_folders(&command.source).cloned().unwrap_or_default(),
            template: command.template?,
            name: command.name,
        })
    }

    async fn skill_template(&self, skill: Skill) -> Result<Found, String> {
        let bytes = self.read_file(&skill, ENTRY).await?;
        let template = Template::new(Document::parse(&bytes).map_err(|fault| fault.at(&skill.entry))?);
        let is_installed = skill.authority == Authority::Host;
        let mut variables = self.plugin_folders(&skill.source).filter(|_| is_installed).cloned().unwrap_or_default();
        let folder = skill.entry.rsplit_once('/').map_or("", |(folder, _)| folder);
        let own_environment = self.workspace.as_ref().map(|(environment, _)| environment);
        let place = match &skill.environment {
            Some(id) if Some(id) == own_environment => format!("Its files are in {folder}"),
            Some(id) => format!("Its files are in {folder} in the environment {id}"),
            None => format!("It comes from the MCP server {}", skill.source),
        };
        if skill.environment.is_some() {
            variables.insert("CLAUDE_SKILL_DIR".to_owned(), folder.to_owned());
        }
        Ok(Found {
            heading: format!("The skill {}. {place}; read one with skill and its `path`.\n\n", skill.name),
            is_off: self.library().await.is_off(&skill),
            is_manual: skill.manual || template.options.is_manual,
            name: skill.name,
            template,
            is_installed,
            variables,
        })
    }

    async fn fill(&self, found: Found, invocation: &Invocation) -> Result<Expanded, String> {
        let Found { name, template, is_installed, heading, mut variables, .. } = found;
        let options = &template.options;
        variables.extend(self.session_variables(options.effort));
        // The arguments of a `$name` are in its message, where the model sees them unless the skill runs in a child.
        let appends = matches!(invocation.by, Invoker::Command | Invoker::Model) || options.fork.is_some();
        let mut parts = vec![ExpansionPart::Text { text: heading }];
        parts.extend(template.fill(Filling { arguments: &invocation.arguments, appends, variables: &variables }));

        let mut problems = self.ignored_fields(options);
        if template.has_commands() && !is_installed {
            problems.push(
                "its inline commands do not run because it is not installed; install it with `drover skills add`"
                    .into(),
            );
            leave_out_commands(&mut parts);
        } else if template.has_commands() && self.skill_switches.forbids_commands {
            leave_out_commands(&mut parts);
        }
        let mut texts = String::new();
        let mut commands = 0;
        for part in &parts {
            match part {
                ExpansionPart::Text { text } => texts += text,
                ExpansionPart::Command { .. } => commands += 1,
            }
        }
        if commands > MAX_COMMANDS {
            return Err(format!("{name} has more than {MAX_COMMANDS} inline commands."));
        }
        // A role's skills are what its child should know, and no task of their own.
        let fork = options.fork.clone().filter(|_| invocation.by != Invoker::Parent);
        if fork.is_some() && self.cache.session.as_ref().is_some_and(|session| !session.may_start_child) {
            return Err(format!("{name} runs in a child session, but this session may not start one."));
        }
        let expansion = Expansion {
            name: Some(name.clone()),
            files: if is_installed { FileMention::all_in(&texts) } else { Vec::new() },
            parts,
            fork,
            settings: SkillSettings {
                model: options.model.clone().filter(|model| self.is_known_model(model)),
                effort: options.effort,
                rules: self.disallowing_rules(&name, options),
            },
        };
        if expansion.text().len() > MAX_TEXT_BYTES {
            return Err(format!("{name} is larger than {MAX_TEXT_BYTES} bytes with its arguments."));
        }
        let warnings = problems.into_iter().map(|problem| format!("{name}: {problem}")).collect();
        Ok(Expanded { expansion: expansion.into(), warnings })
    }

    fn session_variables(&self, own_effort: Option<Effort>) -> Variables {
        let mut variables = Variables::new();
        if let Some((_, access)) = &self.workspace {
            variables.insert("CLAUDE_PROJECT_DIR".to_owned(), access.root.display().to_string());
        }
        if let Some(session) = &self.cache.session {
            let effort = serde_json::json!(own_effort.or(session.effort).unwrap_or(Effort::Medium));
            variables.insert("CLAUDE_EFFORT".to_owned(), effort.as_str().unwrap_or_default().to_owned());
            variables.insert("CLAUDE_SESSION_ID".to_owned(), session.id.to_string());
        }
        variables
    }

    /// The `disallowed-tools` of a skill, as rules.
    fn disallowing_rules(&self, name: &str, options: &Options) -> Vec<Rule> {
        let Some((_, access)) = &self.workspace else { return Vec::new() };
        let working = access.policy_context.workspace.get(..1).unwrap_or_default();
        let mut rules = Vec::new();
        for written in &options.disallowed_tools {
            let bases = RuleBaseFolders { working, settings: std::slice::from_ref(&access.root) };
            let source = Some(format!("{written} in the disallowed-tools of {name}"));
            let translated = translate_claude_rule(written, Verdict::Deny, bases).rules;
            rules.extend(translated.into_iter().map(|rule| Rule { source: source.clone(), ..rule }));
        }
        rules
    }

    /// What is wrong with each field that would change what happens, and has to be ignored.
    pub(super) fn ignored_fields(&self, options: &Options) -> Vec<String> {
        options.problems.iter().cloned().chain(self.unknown_model(options.model.as_deref())).collect()
    }

    /// Why a `model` in front matter is ignored, if it is.
    pub(super) fn unknown_model(&self, model: Option<&str>) -> Option<String> {
        let model = model.filter(|model| !self.is_known_model(model))?;
        Some(format!("`model: {model}` is ignored because no provider or alias in config.toml has that name"))
    }

    /// Claude Code's files name models such as `sonnet`, which count only where an alias gives them a meaning.
    fn is_known_model(&self, model: &str) -> bool {
        let settings = &self.snapshot.settings;
        let is_provider = |name: &str| settings.providers().iter().any(|provider| provider.name == name);
        settings.aliases.contains_key(model) || model.split_once('/').is_some_and(|(name, _)| is_provider(name))
    }
}

fn leave_out_commands(parts: &mut [ExpansionPart]) {
    for part in parts.iter_mut().filter(|part| matches!(part, ExpansionPart::Command { .. })) {
        *part = ExpansionPart::Text { text: "[A command stood here, which may not run.]".to_owned() };
    }
}
