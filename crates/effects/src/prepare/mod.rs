//! What a turn begins with: its model, its tools, and what the prompt says about where it works.

mod extensions;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use drover_accounts::Meter;
use drover_config::Moment;
use drover_extensions::{ExtensionSet, SHIPPED};
use drover_models::Router;
use drover_requests::{Error, Result};
use drover_session::{Context, Preparation};
use drover_tools::{ServerMachine, Tools, TurnFacts};
use serde::Deserialize;

use crate::tool_factory::ToolFactory;

const MAX_WARNINGS: usize = 20;
/// Roles, and likewise workflows.
const MAX_LISTED: usize = 50;

pub(crate) struct TurnPreparer {
    pub factory: ToolFactory,
    pub router: Arc<Router>,
    pub meter: Arc<Meter>,
    /// Drover's home, with symbolic links resolved.
    pub home: PathBuf,
}

impl TurnPreparer {
    pub async fn prepare(&self) -> Result<Preparation> {
        let (router, settings) = (&self.router, &*self.factory.snapshot.settings);
        let outside = crate::agents::declared(settings, &self.factory.own.agent)?.map(|agent| agent.kind);
        let chosen = match (&self.factory.own.model, outside) {
            (None, None) => Some(router.default_model(settings).await.map_err(Error::internal)?.model),
            (model, _) => model.clone(),
        };
        chosen.iter().try_for_each(|model| router.check(settings, model)).map_err(Error::internal)?;
        let model = chosen.clone().unwrap_or_default();
        // Asking for the limits is what makes them known to the decisions that follow.
        let (place, limits) = tokio::join!(self.inspect_workspace(), router.limits(settings, &model));
        let (tools, extension_set, mut context, mut warnings) = place?;
        let budgets = [settings.budgets.session, settings.budgets.day, settings.budgets.month];
        if chosen.is_none() && budgets.iter().any(|budget| budget.usd.is_some() || budget.tokens.is_some()) {
            warnings
                .push(format!("the agent {} runs under its own login, so no budget counts it", self.factory.own.agent));
        } else if limits.unpriced && budgets.iter().any(|budget| budget.usd.is_some()) {
            warnings.push(format!("the price of {model} is unknown, so no budget in dollars counts it; set it under [models] in config.toml"));
        }
        let skills = async { if self.factory.allows("skill") { Some(extension_set.library().await) } else { None } };
        let (mcp_tools, library) = tokio::join!(self.mcp_tools(&extension_set, limits.context_window), skills);
        let catalog = self.catalog(library.map_or(&[], |library| &library.skills), limits.context_window);
        context.facts += &tools.mask(&mcp_tools.facts);
        let may_delegate = self.factory.own.lineage.ancestors.len() < usize::from(settings.children.depth);
        let (helpers, has_workflows) = self.helpers(&extension_set, may_delegate, &mut warnings).await?;
        // With the catalog, since every agent is told that.
        context.skills = tools.mask(format!("{}{helpers}\n\n{}", catalog.text, self.factory.own.lineage.role).trim());
        if outside.is_some() {
            // It has its own account of its surroundings.
            context.facts.clear();
            context.skills.extend(tools.withheld_variables_note().map(|sentence| format!("\n\n{sentence}")));
        }
        warnings.extend(tools.notes().await.into_warnings());
        let more = extension_set
            .warnings
            .iter()
            .chain(&mcp_tools.warnings)
            .chain(library.into_iter().flat_map(|library| &library.warnings));
        warnings.extend(more.chain(&catalog.warning).map(|text| tools.mask(text)));
        if let Some(rest) = warnings.len().checked_sub(MAX_WARNINGS).filter(|rest| *rest > 1) {
            warnings.truncate(MAX_WARNINGS);
            warnings.push(format!("there are {rest} more warnings; `drover skills` and `drover mcp` show them"));
        }
        let has_skills =
            library.is_some_and(|library| !library.skills.is_empty() || !self.factory.own.roots.is_empty());
        let own = drover_tools::offered(&TurnFacts {
            allows: &|tool| self.factory.allows(tool),
            withheld: &self.factory.own.lineage.withheld,
            mode: self.factory.own.mode,
            external_agent: outside,
            has_model: chosen.is_some(),
            has_parent: !self.factory.own.lineage.ancestors.is_empty(),
            may_delegate,
            has_workflows,
            has_several_environments: self.factory.snapshot.executors.len() > 1,
            has_skills,
            needs_mcp_search: mcp_tools.needs_search,
            has_mcp_resources: mcp_tools.has_resources,
        });
        let declarations = [self.factory.own.tools.clone(), mcp_tools.declarations.clone()].concat();
        let tools =
            own.into_iter().chain(declarations.iter().map(|tool| tool.name.as_str())).map(str::to_owned).collect();
        let checks_stop = extension_set.may_have_hook(Moment::Stop).await;
        let counters = self.meter.counters(&self.factory.session).await?;
        Ok(Preparation { model: chosen, tools, declarations, checks_stop, context, warnings, counters })
    }

    /// Lists the roles and the workflows that the model can use, and says whether there is a workflow of the user's own.
    async fn helpers(
        &self,
        extension_set: &ExtensionSet,
        may_delegate: bool,
        warnings: &mut Vec<String>,
    ) -> Result<(String, bool)> {
        let (mut roles, mut workflows) = (String::new(), String::new());
        if may_delegate && self.factory.allows("spawn") {
            let (found, broken) = extension_set.roles().await?;
            warnings.extend(broken);
            roles.extend(
                found.iter().take(MAX_LISTED).map(|role| format!("\n- {}: {:.300}", role.name, role.description)),
            );
        }
        if may_delegate && self.factory.allows("workflow") {
            for workflow in
                extension_set.workflows().await?.iter().filter(|workflow| workflow.source != SHIPPED).take(MAX_LISTED)
            {
                let Ok(definition) = drover_workflows::Definition::deserialize(&workflow.definition) else { continue };
                workflows +=
                    &format!("\n- {} {}: {:.300}", workflow.name, definition.signature(), workflow.description);
            }
        }
        let lists =
            [("Roles for spawn", &roles), ("Workflows", &workflows)].into_iter().filter(|(_, lines)| !lines.is_empty());
        Ok((lists.map(|(heading, lines)| format!("\n\n{heading}:{lines}")).collect(), !workflows.is_empty()))
    }

    /// Also gives warnings.
    async fn inspect_workspace(&self) -> Result<(Tools, Arc<ExtensionSet>, Context, Vec<String>)> {
        let own = &self.factory.own;
        let workspace = self.factory.workspace(&own.environment).await?;
        let info = self.factory.probe(&workspace).await?;
        let ignored = match info.project {
            Some(_) => None,
            None => workspace.project(&info.layout).await.transpose().map(|found| match found {
                Ok(_) => format!(
                    "{} is not trusted as it stands, so its own settings, MCP servers, hooks, commands, roles and workflows grant nothing; read them with `drover policy trust`",
                    info.layout.root.display()
                ),
                Err(error) => error.to_string(),
            }),
        };
        let user_home = self.factory.workspaces.keyring.variables.get("HOME").map(Path::new);
        let server = ServerMachine { executor: &self.factory.snapshot.local, home: &self.home, user_home };
        let today = jiff::tz::TimeZone::system().to_datetime(jiff::Timestamp::now()).date().to_string();
        let extension_set = self.factory.extension_set(Some(&info)).await;
        let untrusted_env = extension_set.untrusted_env(&info).await;
        let closed =
            if info.layout.closes_folders && info.ground.confines() { info.ground.closed_paths() } else { Vec::new() };
        let tools = self.factory.tools(workspace, info.ground, &extension_set).await?;
        let drover_tools::PromptContext { mut facts, instructions, mut warnings } =
            tools.prompt_context(server, &today).await.map_err(Error::Internal)?;
        facts.extend(
            own.environments
                .iter()
                .map(|folder| format!("\nAlso {} in the environment {}", folder.path, folder.environment)),
        );
        warnings.extend(ignored);
        warnings.extend(info.warnings);
        warnings.extend(untrusted_env);
        warnings.extend(closed.first().map(|path| {
            format!(
                "a rule closes {}, and this machine allows no mounts, so commands can make no file in the folders above it; \
                 allow user namespaces, or approve the commands that need to leave the sandbox",
                path.display()
            )
        }));
        Ok((tools, extension_set, Context { facts, instructions, skills: String::new() }, warnings))
    }
}
