//! Slash commands: Markdown files, and the prompts of MCP servers.
//!
//! A command's source is where it comes from: `project`, `drover`, `user`, a plugin or an MCP server. A `Gathered` is a
//! file that an executor has read, and its `fault` says why it could not be.

use std::{path::PathBuf, sync::Arc};

use drover_exec::{FileFilter, Gather, Gathered};
use drover_mcp::{Connection, Prompt};
use drover_protocol::{Invocation, Invoker, MessageExpansion, Skill, SlashCommand, TypedCommand};
use drover_requests::{Error, Result};
use drover_skills::{Document, Heading, Template, name_uniquely, split_arguments};
use drover_tools::{Expanded, ExpansionError, Skills};
use futures_util::future::join_all;
use serde_json::{Map, Value};

use super::{ExtensionSet, PROJECT, skill_settings::Visibility};
use crate::{markdown::command_name, plugins::PluginContents};

const MAX_FILE_BYTES: usize = 256 << 10;
const MAX_DESCRIPTION_CHARS: usize = 200;
/// How many commands one message can begin with.
const MAX_STACKED: usize = 6;

/// A command that is a Markdown file.
pub(crate) struct CommandFile {
    pub name: String,
    pub source: String,
    pub file: Gathered,
    pub description: String,
    /// Its content, or why it cannot be used.
    pub template: Result<Template, String>,
    pub visibility: Visibility,
}

impl CommandFile {
    fn read(source: String, file: Gathered) -> Self {
        let path = file.resolved_path.display();
        let document = match &file.fault {
            Some(why) => Err(format!("{path}: {why}")),
            None => Document::parse(&file.bytes).map_err(|fault| fault.at(&path)),
        };
        let (description, template) = match document {
            Ok(document) if !document.body.is_empty() => {
                let description = Heading::of(&document, "").map(|heading| heading.description).unwrap_or_default();
                (description, Ok(Template::new(document)))
            }
            Ok(_) => (String::new(), Err(format!("{path}: it has no text"))),
            Err(why) => (String::new(), Err(why)),
        };
        Self { name: command_name(&file), source, file, description, template, visibility: Visibility::On }
    }

    /// Whether only the user may run it.
    pub fn is_manual(&self) -> bool {
        self.visibility >= Visibility::UserInvocableOnly
            || self.template.as_ref().is_ok_and(|template| template.options.is_manual)
    }

    /// How it is listed for the user, if they may run it. A broken one has its error as its description.
    fn listed(self) -> Option<SlashCommand> {
        let (description, arguments) = match self.template {
            _ if self.visibility == Visibility::Off => return None,
            Ok(template) if template.options.is_model_only => return None,
            Ok(template) => (shorten(&self.description), template.options.hint),
            Err(why) => (why, String::new()),
        };
        Some(SlashCommand { name: self.name, description, arguments, source: self.source })
    }
}

/// Splits a message of the form `/name arguments`. `None` for any other message.
pub(crate) fn split_slash_command(text: &str) -> Option<(String, &str)> {
    let text = text.trim_start().strip_prefix('/')?;
    let (name, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    // Only the folder in front of a nested skill's name can have a slash.
    let is_path = name.rsplit(':').next().is_some_and(|last| last.contains('/'));
    (!name.is_empty() && !is_path).then(|| (name.to_lowercase(), rest.trim()))
}

impl ExtensionSet {
    /// All that a user can begin a message with: commands, skills and prompts.
    pub(crate) async fn commands(&self) -> Result<Vec<SlashCommand>> {
        let mut all: Vec<_> = self.command_files().await?.into_iter().filter_map(CommandFile::listed).collect();
        let library = self.library().await;
        for mut skill in self.skills().await {
            qualify_if_taken(&mut skill, all.iter().map(|command| &command.name));
            let options = library.details.get(&skill.entry).map(|details| &details.options);
            if !library.is_off(&skill) && options.is_none_or(|options| !options.is_model_only) {
                let arguments = options.map(|options| options.hint.clone()).unwrap_or_default();
                let description = shorten(&skill.description);
                all.push(SlashCommand { name: skill.name, description, arguments, source: skill.source });
            }
        }
        all.extend(self.prompts().await.into_iter().map(|(command, ..)| command));
        Ok(all)
    }

    /// What the model's catalog lists: the skills of the library, and then the commands.
    pub async fn catalog(&self) -> Result<Vec<Skill>> {
        let library = self.library().await;
        let commands = self.command_files().await?;
        let mut listed = library.skills.clone();
        for skill in &mut listed {
            qualify_if_taken(skill, commands.iter().map(|command| &command.name));
            match library.details.get(&skill.entry) {
                // It is listed when the agent works where it applies.
                Some(details) if !details.options.paths.is_empty() || details.nested_in.is_some() => {
                    skill.manual = true
                }
                Some(details) if details.visibility == Visibility::NameOnly => skill.description.clear(),
                _ => {}
            }
        }
        for command in commands {
            if command.template.is_ok() && !command.is_manual() {
                let description =
                    if command.visibility == Visibility::NameOnly { String::new() } else { command.description };
                listed.push(Skill { name: command.name, description, source: command.source, ..Skill::default() });
            }
        }
        Ok(listed)
    }

    /// The text to send for a message that begins with `/name`, and what it brings in. `None` if nothing has that name.
    ///
    /// A command that is only text takes the message's place. Any other is carried out by the session.
    pub(crate) async fn expand_message(&self, typed: &str) -> Result<Option<(String, MessageExpansion)>> {
        let Some((name, arguments)) = split_slash_command(typed) else { return Ok(None) };
        let unusable = |why: String| Error::invalid("bad_command", format!("/{name}: {why}"));
        let command = |name: &str, source: &str, is_mcp_prompt| MessageExpansion {
            command: Some(TypedCommand {
                name: name.to_owned(),
                arguments: arguments.to_owned(),
                source: source.to_owned(),
                typed: typed.to_owned(),
                is_mcp_prompt,
            }),
            ..MessageExpansion::default()
        };
        if name.starts_with("mcp__") {
            let found = self.prompts().await.into_iter().find(|(listed, ..)| listed.name.to_lowercase() == name);
            let (listed, connection, prompt) =
                found.ok_or_else(|| unusable("no MCP server that is ready offers it".to_owned()))?;
            let text = get_prompt(&connection, &prompt, arguments, &listed.arguments).await.map_err(unusable)?;
            let written = Some(arguments.to_owned());
            return Ok(Some((text, MessageExpansion { written, ..command(&listed.name, &listed.source, true) })));
        }
        let invocation = Invocation { name: name.clone(), arguments: arguments.to_owned(), by: Invoker::Command };
        let Expanded { expansion, warnings } = match self.expand(&invocation).await {
            Ok(expanded) => expanded,
            Err(ExpansionError::Unknown(_)) => return Ok(None),
            Err(ExpansionError::Unusable(why)) => return Err(unusable(why)),
        };
        let invocations = if expansion.fork.is_some() { vec![invocation] } else { self.stack(invocation).await };
        let own_name = expansion.name.as_deref().unwrap_or_default();
        // A session that is yet to be made has its own values for the variables.
        let is_final = self.cache.session.is_some() && expansion.is_only_text() && warnings.is_empty();
        let source = match self.find_command(&name).await?.filter(|command| command.name == own_name) {
            Some(file) if invocations.len() == 1 && is_final => {
                return Ok(Some((expansion.text(), command(own_name, &file.source, false))));
            }
            Some(file) => file.source,
            None => self.find_skill(own_name).await.map(|skill| skill.source).unwrap_or_default(),
        };
        Ok(Some((typed.to_owned(), MessageExpansion { invocations, ..command(own_name, &source, false) })))
    }

    /// Adds the further commands that follow the first, as in `/test /fix 12`. Each gets the arguments after the last.
    async fn stack(&self, first: Invocation) -> Vec<Invocation> {
        let mut arguments = first.arguments.clone();
        let mut stacked = vec![first];
        while stacked.len() < MAX_STACKED
            && let Some((name, rest)) = split_slash_command(&arguments)
        {
            let next = Invocation { name, arguments: rest.to_owned(), by: Invoker::Command };
            if !self.expand(&next).await.is_ok_and(|expanded| expanded.expansion.fork.is_none()) {
                break;
            }
            arguments.clone_from(&next.arguments);
            stacked.push(next);
        }
        for invocation in &mut stacked {
            invocation.arguments.clone_from(&arguments);
        }
        stacked
    }

    /// Finds a command's file by its listed name, or by `SOURCE:NAME`.
    pub(crate) async fn find_command(&self, name: &str) -> Result<Option<CommandFile>> {
        let mut commands = self.command_files().await?;
        let name = name.to_lowercase();
        let qualified = |command: &CommandFile| format!("{}:{}", command.source.to_lowercase(), command.name) == name;
        let place = commands.iter().position(|command| command.name == name);
        Ok(place.or_else(|| commands.iter().position(qualified)).map(|place| commands.swap_remove(place)))
    }

    /// Collects the files of one kind, each paired with its source: the project's, then those with these endings in
    /// `places`, then those in each plugin's `folders`.
    pub(crate) async fn collect_files<'a>(
        &self,
        project: impl Iterator<Item = &'a Gathered>,
        mut places: Vec<(String, PathBuf)>,
        folders: fn(&PluginContents) -> &Vec<PathBuf>,
        endings: &[&str],
    ) -> Result<Vec<(String, Gathered)>> {
        let mut files: Vec<_> = project.map(|file| (PROJECT.to_owned(), file.clone())).collect();
        for plugin in self.plugins.iter() {
            places
                .extend(folders(&plugin.contents).iter().map(|folder| (plugin.contents.name.clone(), folder.clone())));
        }
        let (sources, places): (Vec<_>, Vec<_>) = places.into_iter().unzip();
        let wanted = FileFilter::Ending(endings.iter().map(ToString::to_string).collect());
        // `local` is the executor on the server's own machine.
        let own = self
            .snapshot
            .local
            .gather(Gather { start_paths: places, wanted, max_file_bytes: MAX_FILE_BYTES, front_matter: false })
            .await;
        files.extend(
            own.map_err(Error::internal)?.files.into_iter().map(|file| (sources[file.start_index].clone(), file)),
        );
        Ok(files)
    }

    /// The commands that are files. A skill keeps its name against a command, and an earlier command against a later
    /// one, which becomes `SOURCE:NAME`.
    pub(crate) async fn command_files(&self) -> Result<Vec<CommandFile>> {
        // `self.project` is `None` unless the project is trusted as it stands.
        let project = self.project.iter().flat_map(|project| &project.commands);
        let places = [self.claude_places("commands"), self.user_folders("commands", &[])].concat();
        let mut files = self.collect_files(project, places, |contents| &contents.commands, &[".md"]).await?;
        if files.is_empty() {
            return Ok(Vec::new());
        }
        // In Claude Code the user's own command keeps its name against a project's. The sort is stable.
        files.sort_by_key(|(source, _)| source != super::USER);
        let mut commands: Vec<_> = files.into_iter().map(|(source, file)| CommandFile::read(source, file)).collect();
        for command in commands.iter_mut().filter(|command| self.plugin_folders(&command.source).is_none()) {
            command.visibility = self.skill_switches.visibility(&[&command.name]);
        }
        // A plugin's or a server's skill takes no name from the user's or the project's command.
        let mut skills = self.library().await.skills.clone();
        let is_plugins = |skill: &Skill| self.plugin_folders(&skill.source).is_some();
        skills.retain(|skill| skill.environment.is_some() && !is_plugins(skill));
        let of_skills = skills.iter_mut().map(|skill| (&mut skill.name, skill.source.as_str()));
        name_uniquely(of_skills.chain(commands.iter_mut().map(|command| (&mut command.name, command.source.as_str()))));
        Ok(commands)
    }

    /// The prompts of the MCP servers that are ready, as commands.
    async fn prompts(&self) -> Vec<(SlashCommand, Arc<Connection>, Prompt)> {
        let lists = join_all(self.servers.iter().map(async |server| {
            let connection = server.connection_for_turn().await.ok()?;
            let prompts = connection.prompts().await.ok()?;
            Some(prompts.into_iter().map(move |prompt| {
                let arguments = prompt.arguments.iter().map(|argument| {
                    if argument.required { argument.name.clone() } else { format!("[{}]", argument.name) }
                });
                let command = SlashCommand {
                    name: format!("mcp__{}__{}", connection.name, prompt.name.replace(char::is_whitespace, "-")),
                    description: prompt.description.clone(),
                    arguments: arguments.collect::<Vec<_>>().join(" "),
                    source: connection.name.clone(),
                };
                (command, connection.clone(), prompt)
            }))
        }));
        lists.await.into_iter().flatten().flatten().collect()
    }
}

/// Lists a plugin's or a server's skill as `SOURCE:NAME` if a command has its name.
fn qualify_if_taken<'a>(skill: &mut Skill, mut commands: impl Iterator<Item = &'a String>) {
    if commands.any(|name| *name == skill.name) {
        skill.name = format!("{}:{}", skill.source.to_lowercase(), skill.name);
    }
}

fn shorten(description: &str) -> String {
    description.chars().take(MAX_DESCRIPTION_CHARS).collect()
}

/// Asks an MCP server for a prompt's text. The words go to the prompt's arguments in order, and the last takes all that
/// are left.
async fn get_prompt(connection: &Connection, prompt: &Prompt, written: &str, usage: &str) -> Result<String, String> {
    let mut words = split_arguments(written);
    let rest = words.split_off(words.len().min(prompt.arguments.len().saturating_sub(1))).join(" ");
    if !rest.is_empty() {
        words.push(rest);
    }
    if prompt.arguments.iter().skip(words.len()).any(|argument| argument.required) {
        return Err(format!("it takes {usage}"));
    }
    let unused = words.split_off(words.len().min(prompt.arguments.len()));
    let arguments: Map<_, _> =
        prompt.arguments.iter().map(|argument| argument.name.clone()).zip(words.into_iter().map(Value::from)).collect();
    let messages = connection.prompt(&prompt.name, arguments).await.map_err(|why| why.to_string())?;
    let text = |message: &Value| {
        let content = &message["content"];
        let text = content["text"].as_str().or(content["resource"]["text"].as_str()).or(content["uri"].as_str());
        text.map_or_else(|| format!("[The prompt has {} here, which is left out.]", content["type"]), str::to_owned)
    };
    Ok(messages.as_array().into_iter().flatten().map(text).chain(unused).collect::<Vec<_>>().join("\n\n"))
}
