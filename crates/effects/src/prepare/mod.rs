//! What a turn begins with: its model, its tools, and what the prompt says about where it works.
//!
//! The result's `Context` holds the three parts of the system prompt: `facts` about the workspace, the project's
//! `instructions`, and the list of `skills`.
//!
//! A *role* is a named set of instructions and tools for a child. The layout `closes_folders` if the sandbox can
//! protect a path only by also barring new files in the folders above it.
//!
//! The probe's `info.project` is the repository's own settings if they are trusted, and `workspace.project` reads them
//! whether or not they are. `lineage.withheld` names the tools that a child may not have.

mod extensions;

use std::{path::Path, sync::Arc};

use drover_accounts::Meter;
use drover_config::{AgentKind, HookEvent};
use drover_extensions::{BUILT_IN_SOURCE, ExtensionSet};
use drover_models::{EditFormat, Router};
use drover_requests::{Error, Result, require_settings};
use drover_session::{Context, Preparation};
use drover_tools::{PromptInstructions, Tools, TurnFacts};
use serde::Deserialize;

use crate::{session_hooks, tool_factory::ToolFactory};

/// The sections of the settings that limit what a turn may do.
const LIMITING_SETTINGS: [&str; 6] = ["sandbox", "budgets", "turn_limits", "agent", "children", "deadlines"];
const MAX_WARNINGS: usize = 20;
/// How many roles the model is told of, and how many workflows.
const MAX_LISTED: usize = 50;

/// Gathers what a turn needs before its first step.
pub(crate) struct TurnPreparer {
    pub factory: ToolFactory,
    pub router: Arc<Router>,
    pub meter: Arc<Meter>,
    /// What the prompt has said about the workspace until now.
    pub earlier_facts: String,
}

/// What has been found in the session's workspace.
struct Inspection {
    tools: Tools,
    extension_set: Arc<ExtensionSet>,
    context: Context,
    warnings: Vec<String>,
}

impl TurnPreparer {
    pub async fn prepare(&self) -> Result<Preparation> {
        let settings = &*self.factory.snapshot.settings;
        require_settings(settings, &LIMITING_SETTINGS)?;
        let external_kind =
            crate::agents::external_settings(settings, &self.factory.session_settings.agent)?.map(|agent| agent.kind);
        // An external agent with no model runs under its own login.
        let chosen = match (&self.factory.session_settings.model, external_kind) {
            (None, None) => Some(self.router.default_model(settings).await.map_err(Error::internal)?.model),
            (model, _) => model.clone(),
        };
        if let Some(model) = &chosen {
            self.router.ensure_callable(settings, model).map_err(Error::internal)?;
        }
        let model = chosen.as_deref().unwrap_or_default();
        // The router keeps the model's limits, such as its context window. The decisions that follow read them there.
        let (inspected, limits) =
            tokio::join!(self.inspect_workspace(external_kind.is_none()), self.router.limits(settings, model));
        let Inspection { tools, extension_set, mut context, mut warnings } = inspected?;
        warnings.extend(self.budget_warning(chosen.as_deref(), limits.has_unpriced_model));

        let skills = async { if self.factory.allows("skill") { Some(extension_set.library().await) } else { None } };
        let (mcp_tools, library) = tokio::join!(self.mcp_tools(&extension_set, limits.context_window), skills);
        // The `library` is the skills that were found, and the `catalog` is their list as the prompt shows it.
        let listed = if library.is_some() { extension_set.catalog().await? } else { Vec::new() };
        let catalog = self.catalog(&listed, limits.context_window);
        context.facts += &tools.mask(&mcp_tools.facts);

        let may_delegate = self.factory.may_delegate();
        let mut roles = String::new();
        if may_delegate && self.factory.allows("spawn") {
            roles = list_roles(&extension_set, &mut warnings).await?;
        }
        let mut workflows = String::new();
        if may_delegate && self.factory.allows("workflow") {
            workflows = list_workflows(&extension_set).await?;
        }
        let has_workflows = !workflows.is_empty();
        // Roles and workflows go with the list of skills, since external agents are sent that too.
        let role = &self.factory.session_settings.lineage.role;
        context.skills = tools.mask(format!("{}{roles}{workflows}\n\n{role}", catalog.text).trim());
        if external_kind.is_some() {
            // An external agent finds out for itself where it works.
            context.facts.clear();
            context.skills.extend(tools.withheld_variables_note().map(|sentence| format!("\n\n{sentence}")));
        }

        // The executor may have reverted or lost files since the last turn, through a command that ran on.
        warnings.extend(tools.take_notes().await.into_warnings());
        let more = extension_set
            .warnings
            .iter()
            .chain(&mcp_tools.warnings)
            .chain(library.into_iter().flat_map(|library| &library.warnings));
        warnings.extend(more.chain(&catalog.warning).map(|text| tools.mask(text)));
        let excess = warnings.len().saturating_sub(MAX_WARNINGS);
        if excess > 1 {
            warnings.truncate(MAX_WARNINGS);
            warnings.push(format!("there are {excess} more warnings; `drover doctor` shows them"));
        }

        let has_skills = library.is_some() && (!listed.is_empty() || !self.factory.session_settings.roots.is_empty());
        // `needs_search` means that there are too many MCP tools to declare, so the model must search for them.
        let builtin = drover_tools::offered_tool_names(&TurnFacts {
            allows: &|tool| self.factory.allows(tool),
            withheld: &self.factory.session_settings.lineage.withheld,
            mode: self.factory.session_settings.mode,
            external_agent: external_kind,
            has_model: chosen.is_some(),
            edits_with_patches: self.router.profile(settings, model).edit_format == EditFormat::Patch,
            has_parent: !self.factory.session_settings.lineage.ancestors.is_empty(),
            may_delegate,
            has_workflows,
            has_several_environments: self.factory.snapshot.executors.len() > 1,
            has_skills,
            needs_mcp_search: mcp_tools.needs_search,
            has_mcp_resources: mcp_tools.has_resources,
        });
        let declarations = [self.factory.session_settings.tools.clone(), mcp_tools.declarations.clone()].concat();
        let tools =
            builtin.into_iter().chain(declarations.iter().map(|tool| tool.name.as_str())).map(str::to_owned).collect();
        let is_child = !self.factory.session_settings.lineage.ancestors.is_empty();
        let checks_stop =
            extension_set.may_have_hook(if is_child { HookEvent::SubagentStop } else { HookEvent::Stop }).await;
        let mut hook_events = session_hooks::events_with_hooks(&extension_set).await;
        if self.factory.session_settings.lineage.is_reviewer {
            // The agent under review could have rewritten the hook's script.
            hook_events.retain(|event| *event != HookEvent::SubagentStart.to_string());
        }
        // What the session has spent so far. The turn's limits are measured from there.
        let counters = self.meter.counters(&self.factory.session).await?;
        Ok(Preparation { model: chosen, tools, declarations, checks_stop, hook_events, context, warnings, counters })
    }

    /// A warning if a budget is set that cannot count this turn's calls.
    fn budget_warning(&self, model: Option<&str>, is_unpriced: bool) -> Option<String> {
        let budgets = &self.factory.snapshot.settings.budgets;
        let budgets = [budgets.session, budgets.day, budgets.month];
        // A workflow or an issue may bring a budget of its own. If that limits tokens too, it counts any model.
        let lineage = &self.factory.session_settings.lineage;
        let mut own_budgets = lineage.ancestors.iter().filter_map(|ancestor| ancestor.budget).chain(lineage.budget);
        let limits_dollars = budgets.iter().any(|budget| budget.usd.is_some())
            || own_budgets.any(|budget| budget.usd.is_some() && budget.tokens.is_none());
        let limits_tokens = budgets.iter().any(|budget| budget.tokens.is_some());
        match model {
            None if limits_dollars || limits_tokens => Some(format!(
                "the agent {} uses its own login, so budgets do not count its usage",
                self.factory.session_settings.agent
            )),
            Some(model) if is_unpriced && limits_dollars => Some(format!(
                "the price of {model} is unknown, so its calls do not count toward budgets in dollars; to set the \
                 price, run `drover prices set {model} --input USD --output USD`"
            )),
            _ => None,
        }
    }

    /// Probes the workspace, and reads its instructions and extensions.
    async fn inspect_workspace(&self, wants_git_status: bool) -> Result<Inspection> {
        let session_settings = &self.factory.session_settings;
        let workspace = self.factory.main_workspace().await?;
        let info = self.factory.probe(&workspace).await?;
        let trust_warning = match info.project {
            Some(_) => None,
            None => workspace.project(&info.layout).await.transpose().map(|found| match found {
                Ok(_) => untrusted_warning(&info.layout.origin, info.trust.is_some()),
                Err(error) => error.to_string(),
            }),
        };
        let found_instructions = self.factory.instructions(&workspace, &info).await?;
        let today = jiff::tz::TimeZone::system().to_datetime(jiff::Timestamp::now()).date().to_string();
        let extension_set = self.factory.extension_set(Some(&info)).await;
        // A warning if the repository's settings give hooks variables that nobody has trusted.
        let untrusted_env = extension_set.untrusted_env(&info);
        let agent = crate::agents::external_settings(&self.factory.snapshot.settings, &session_settings.agent);
        let codex_warnings = if agent.ok().flatten().is_some_and(|agent| agent.kind == AgentKind::Codex) {
            extension_set.codex_hook_warnings(&workspace, &info, session_settings.model.is_none()).await
        } else {
            Vec::new()
        };
        let closed_paths = if info.layout.closes_folders && info.access.uses_sandbox() {
            info.access.closed_paths()
        } else {
            Vec::new()
        };
        let tools = self.factory.tools(workspace, info.access, &extension_set).await?;
        // With `None`, `prompt_facts` leaves git's status out of the facts.
        let earlier_facts = wants_git_status.then_some(self.earlier_facts.as_str());
        let mut facts = tools.prompt_facts(&today, earlier_facts).await.map_err(Error::Internal)?;
        let PromptInstructions { text: instructions, mut warnings } = tools.prompt_instructions(&found_instructions);
        facts.extend(
            session_settings
                .environments
                .iter()
                .map(|folder| format!("\nAlso {} in the environment {}", folder.path, folder.environment)),
        );
        warnings.extend(trust_warning);
        warnings.extend(info.warnings);
        warnings.extend(untrusted_env);
        warnings.extend(codex_warnings);
        warnings.extend(closed_paths.first().map(|path| {
            format!(
                "a rule denies {}, and this machine does not allow mounts, so commands cannot create files in the \
                 folders above it; allow user namespaces, or approve the commands that need to leave the sandbox",
                path.display()
            )
        }));
        let context = Context { facts, instructions, skills: String::new() };
        Ok(Inspection { tools, extension_set, context, warnings })
    }
}

fn untrusted_warning(project: &Path, was_trusted: bool) -> String {
    let consequence = if was_trusted {
        "is not trusted in its current version, because a file was added, changed or removed. Its hooks run as they \
         were trusted, and its settings, MCP servers, commands, roles and workflows are not used"
    } else {
        "is not trusted, so its own settings, MCP servers, hooks, commands, roles and workflows are not used"
    };
    format!("{} {consequence}; read them with `drover policy trust`", project.display())
}

/// The roles that a child can be given, as a paragraph of the prompt.
async fn list_roles(extension_set: &ExtensionSet, warnings: &mut Vec<String>) -> Result<String> {
    let (roles, broken) = extension_set.roles().await?;
    warnings.extend(broken);
    let lines = roles.iter().take(MAX_LISTED).map(|role| format!("\n- {}: {:.300}", role.name, role.description));
    Ok(paragraph("Roles for spawn", lines.collect()))
}

/// The user's own workflows, as a paragraph of the prompt.
async fn list_workflows(extension_set: &ExtensionSet) -> Result<String> {
    let workflows = extension_set.workflows().await?;
    let mut lines = String::new();
    for workflow in workflows.iter().filter(|workflow| workflow.source != BUILT_IN_SOURCE).take(MAX_LISTED) {
        let Ok(definition) = drover_workflows::Definition::deserialize(&workflow.definition) else { continue };
        lines += &format!("\n- {} {}: {:.300}", workflow.name, definition.signature(), workflow.description);
    }
    Ok(paragraph("Workflows", lines))
}

fn paragraph(heading: &str, lines: String) -> String {
    if lines.is_empty() { lines } else { format!("\n\n{heading}:{lines}") }
}
