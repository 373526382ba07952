//! `drover skills` and `drover commands`.
//!
//! `ENTRY` is `SKILL.md`, a skill's main file. `gather` finds and reads such files, and a `Heading` is a skill's name
//! and description, with the name made valid.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};
use drover_client::{Home, protocol::NewSkills};
use drover_exec::{FileFilter, Gather, files::gather};
use drover_skills::{ENTRY, Heading};

use crate::{
    connect,
    exit::usage_error,
    flags::folders::{LookupFlags, SourceFlags},
    screen::{self, Format, terminal_safe},
};

const MAX_ENTRY_BYTES: usize = 4 << 20;

#[derive(Args)]
#[command(after_help = "Examples:
  drover skills new release-notes     Create a skill in this project
  drover skills add ./shared-skills   Install the skills of a folder, for every project
  drover skills remove release-notes  Remove an installed skill")]
pub struct Skills {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    lookup: LookupFlags,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Action {
    /// List the skills that a session in this folder can use (the default)
    List,
    /// Print a skill's SKILL.md, or another of its files
    Show {
        /// The skill's name
        name: String,
        /// A file's path inside the skill's folder [default: SKILL.md]
        path: Option<String>,
    },
    /// Check skills against the Agent Skills specification
    Check {
        /// Skills, or folders of them [default: the current folder]
        paths: Vec<PathBuf>,
    },
    /// Create a new skill in .agents/skills
    New {
        /// The skill's name
        name: String,
        /// Create it in Drover's home instead, for every project
        #[arg(long)]
        global: bool,
    },
    /// Install the skills of a folder or a git repository, for every project
    Add {
        #[command(flatten)]
        source: SourceFlags,
        /// Replace installed skills that have the same names
        #[arg(long)]
        replace: bool,
    },
    /// Delete a skill from Drover's home, where `add` and `new --global` put it
    Remove {
        /// The skill's name
        name: String,
    },
}

impl Skills {
    pub async fn run(self) -> Result<()> {
        let Self { action, lookup, format } = self;
        let list = match action.unwrap_or(Action::List) {
            Action::Check { paths } => return check(paths, format),
            Action::New { name, global: true } => return create(&Home::from_env()?.path().join("skills"), &name),
            Action::New { name, .. } => {
                return create(&lookup.folder.unwrap_or_default().join(".agents/skills"), &name);
            }
            Action::Show { name, path } => {
                let client = connect::client().await?;
                let query = lookup.query(&client)?;
                if format.json && path.is_none() {
                    return screen::print_json(&client.skill(&name, &query).await?);
                }
                let bytes = client.skill_file(&name, path.as_deref().unwrap_or(ENTRY), &query).await?;
                return screen::print_text(&encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n"));
            }
            Action::Remove { name } => return remove(&name, lookup).await,
            Action::List => {
                let client = connect::client().await?;
                client.skills(&lookup.query(&client)?).await?
            }
            Action::Add { source, replace } => {
                let new =
                    NewSkills { source: source.resolve()?, revision: source.revision, path: source.path, replace };
                connect::client().await?.add_skills(&new).await?
            }
        };
        list.warnings.iter().for_each(screen::warn);
        format.print_list(&list.items, "no skills", ["name", "source", "description"], |skill| {
            [skill.name.clone(), skill.source.clone(), skill.description.clone()]
        })
    }
}

async fn remove(name: &str, lookup: LookupFlags) -> Result<()> {
    let client = connect::client().await?;
    let Err(error) = client.remove_skill(name).await else {
        screen::note(format_args!("removed {name}"));
        return Ok(());
    };
    // The server looks only among the skills that every project has.
    if let Ok(found) = client.skill(name, &lookup.query(&client)?).await
        && found.skill.source == "project"
    {
        let entry = Path::new(&found.skill.entry);
        let folder = entry.parent().unwrap_or(entry).display();
        bail!("{name} is part of this project, so Drover does not delete it; to remove it, delete the folder {folder}");
    }
    Err(error.into())
}

fn check(mut places: Vec<PathBuf>, format: Format) -> Result<()> {
    if places.is_empty() {
        places.push(".".into());
    }
    let asked = Gather {
        start_paths: places,
        wanted: FileFilter::Named(ENTRY.into()),
        max_file_bytes: MAX_ENTRY_BYTES,
        front_matter: false,
    };
    let files = gather(&asked).files;
    let mut faults = Vec::new();
    if let Some(empty) = asked.start_paths.iter().find(|place| files.is_empty() || !place.exists()) {
        return Err(usage_error(format!("there is no {ENTRY} in {}", empty.display())));
    }
    for file in &files {
        let path = file.resolved_path.display();
        let folder = file.resolved_path.parent().and_then(Path::file_name).unwrap_or_default();
        // A file's own `fault` says why it was not read whole.
        faults.extend(file.fault.iter().map(|why| format!("{path}: {why}")));
        faults.extend(drover_skills::check(&file.bytes, &folder.to_string_lossy()).iter().map(|fault| fault.at(&path)));
    }
    if format.json {
        screen::print_json(&faults)?;
    } else {
        faults.iter().try_for_each(|fault| screen::print(terminal_safe(fault)))?;
    }
    ensure!(faults.is_empty(), "errors: {}; skills checked: {}", faults.len(), files.len());
    screen::note(format_args!("no errors; skills checked: {}", files.len()));
    Ok(())
}

fn create(skills: &Path, name: &str) -> Result<()> {
    if Heading::new(name, "").name != name || name.contains(['_', ':']) {
        return Err(usage_error("a skill's name may have up to 64 lower-case letters, digits and single dashes"));
    }
    let file = skills.join(name).join(ENTRY);
    let text = format!(
        "---\nname: \"{name}\"\ndescription: What this does, and when to use it. The model chooses by this line alone.\n---\n\n\
         Write the steps here. Put long references and scripts in files beside this one, and name them.\n"
    );
    fs::create_dir_all(skills.join(name))
        .and_then(|()| std::io::Write::write_all(&mut fs::File::create_new(&file)?, text.as_bytes()))
        .with_context(|| format!("cannot create {}", file.display()))?;
    screen::print(terminal_safe(&file.display().to_string()))
}

#[derive(Args)]
pub struct Commands {
    #[command(flatten)]
    lookup: LookupFlags,
    #[command(flatten)]
    format: Format,
}

impl Commands {
    pub async fn run(self) -> Result<()> {
        let client = connect::client().await?;
        let commands = client.commands(&self.lookup.query(&client)?).await?.items;
        self.format.print_list(&commands, "no commands", ["command", "source", "description"], |command| {
            [format!("/{} {}", command.name, command.arguments), command.source.clone(), command.description.clone()]
        })
    }
}
