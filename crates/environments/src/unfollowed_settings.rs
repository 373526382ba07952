//! The settings of Claude Code and Codex that would change what an agent does and that Drover does not follow, each with
//! what to use instead. An item names a key and never its value, which may be a secret.
//!
//! The keys for hooks, instructions, skills, MCP servers and plugins are listed with those.

use std::path::{Path, PathBuf};

use drover_config::{field, read_document, variable};
use drover_exec::{Executor, FileFilter, Gather};
use drover_protocol::{InventoryItem, InventoryKind, Variables};
use serde_json::Value;

use crate::claude_settings::{ClaudeSettings, MAX_SETTINGS_BYTES};

const MODE: &str = "set `mode` in Drover's config.toml, or pass --mode";
const MODEL: &str = "set `model` in Drover's config.toml, or pass --model";
const EFFORT: &str = "choose it for a session, as with /effort in the terminal app";
const PROVIDER: &str = "declare the provider under [providers] in Drover's config.toml";
const INSTRUCTIONS: &str = "write it in AGENTS.md or CLAUDE.md";
const CONTEXT: &str = "set `context_window` under [models] in Drover's config.toml";
const SANDBOX: &str = "Drover has its own sandbox; allow or deny paths and hosts with `drover policy`";
const MEMORY: &str = "write what the agent should remember in AGENTS.md or CLAUDE.md";
const NO_EQUIVALENT: &str = "";

/// Keys, with what to use in their place. A dot leads into a table.
type Table = [(&'static [&'static str], &'static str)];

#[rustfmt::skip]
const CLAUDE_KEYS: &Table = &[
    (&["permissions.defaultMode", "permissions.disableBypassPermissionsMode", "permissions.disableAutoMode",
       "disableAutoMode", "autoMode", "useAutoModeDuringPlan"], MODE),
    (&["permissions.blockReadsOutsideWorkingDirectories"], "use the mode `ask`, or `drover policy deny read PATH`"),
    (&["permissions.blockWritesOutsideWorkingDirectories"], "such a write needs approval; to deny it, run `drover policy deny write PATH`"),
    (&["permissions.denyInsteadOfPrompting", "askUserQuestionTimeout", "dialogExpiry"], "set [deadlines] in Drover's config.toml"),
    (&["permissions.webFetchAllowRulesSkipAsk"], "an ask rule always wins; name the hosts that should need approval"),
    (&["model", "availableModels", "enforceAvailableModels", "deniedModels", "modelOverrides", "modelSettings"], MODEL),
    (&["fallbackModel"], "list the models in order under [aliases] in Drover's config.toml"),
    (&["effortLevel", "lockedEffortLevel", "maxEffortLevel", "alwaysThinkingEnabled"], EFFORT),
    (&["apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh"],
     "set `api_key_command` under [providers] in Drover's config.toml"),
    (&["customHeadersHelper", "proxyAuthHelper", "allowedProviders", "forceLoginMethod", "forceLoginOrgUUID",
       "forceLoginGatewayUrl"], PROVIDER),
    (&["outputStyle", "language", "attribution", "includeCoAuthoredBy", "includeGitInstructions", "claudeMd", "agent",
       "defaultShell", "plansDirectory"], INSTRUCTIONS),
    (&["sandbox", "processWrapper"], SANDBOX),
    (&["autoCompactWindow", "autoCompactEnabled"], CONTEXT),
    (&["autoMemoryEnabled", "autoMemoryDirectory", "autoDreamEnabled"], MEMORY),
    (&["worktree"], "pass --base, and set `setup` in the repository's .drover/config.toml"),
    (&["fileCheckpointingEnabled"], "set `agent.checkpoints` in Drover's config.toml"),
    (&["cleanupPeriodDays"], "set [retention] in Drover's config.toml"),
    (&["disableWorkflows"], "run `drover policy deny tool workflow`"),
    (&["advisorModel", "fastMode", "ultracode", "promptCacheTtl", "subagentPromptCacheTtl", "bashOutputMaxChars",
       "taskOutputMaxChars", "skillListingMaxDescChars", "skillListingBudgetFraction", "policyHelper",
       "strictPluginOnlyCustomization"], NO_EQUIVALENT),
];

#[rustfmt::skip]
const CODEX_KEYS: &Table = &[
    (&["approval_policy", "approvals_reviewer", "sandbox_mode"], MODE),
    (&["sandbox_workspace_write", "default_permissions", "permissions"], SANDBOX),
    (&["shell_environment_policy"], "commands get all your variables except secrets; to pass a secret, name it in `sandbox.pass_env`"),
    (&["model", "review_model", "profile", "model_catalog_json"], MODEL),
    (&["model_provider", "model_providers", "openai_base_url", "oss_provider"], PROVIDER),
    (&["model_reasoning_effort", "plan_mode_reasoning_effort"], EFFORT),
    (&["model_context_window", "model_auto_compact_token_limit"], CONTEXT),
    (&["instructions", "developer_instructions", "model_instructions_file", "personality", "model_verbosity",
       "commit_attribution"], INSTRUCTIONS),
    (&["web_search", "tools.web_search"], "set `web_search` under [providers] in Drover's config.toml"),
    (&["notify"], "set [notify] in Drover's config.toml"),
    (&["agents"], "write each role as a file in .drover/agents, and set [children] in Drover's config.toml"),
    (&["hooks"], "write them in .drover/hooks.json"),
    (&["memories"], MEMORY),
    (&["features", "apps", "plugins", "skills", "compact_prompt", "service_tier", "tool_output_token_limit",
       "allow_login_shell", "project_root_markers"], NO_EQUIVALENT),
];

/// The items for one of Claude Code's files.
pub(crate) fn of_claude(settings: &ClaudeSettings) -> Vec<InventoryItem> {
    let Ok(document) = &settings.document else { return Vec::new() };
    let own_agent = (!settings.file.is_repositorys()).then_some("claude");
    items(CLAUDE_KEYS, document, &settings.file.path, own_agent)
}

/// The folder of the user's Codex settings.
pub(crate) fn codex_home(variables: Option<&Variables>, user_home: &Path) -> PathBuf {
    let chosen = variables.and_then(|variables| variable(variables, "CODEX_HOME"));
    user_home.join(chosen.unwrap_or(".codex"))
}

/// The items for Codex's `config.toml` and `.rules` files in the user's folder and in the repository's.
pub(crate) async fn of_codex(
    executor: &Executor,
    codex_home: &Path,
    repository_folders: &[PathBuf],
) -> Result<Vec<InventoryItem>, drover_exec::Error> {
    let folders = [codex_home.to_owned()].into_iter().chain(repository_folders.iter().map(|it| it.join(".codex")));
    let start_paths: Vec<_> =
        folders.flat_map(|folder| ["config.toml", "rules"].map(|name| folder.join(name))).collect();
    let gather = Gather {
        start_paths: start_paths.clone(),
        wanted: FileFilter::Ending(vec![".rules".to_owned()]),
        max_file_bytes: MAX_SETTINGS_BYTES,
        front_matter: false,
    };
    let mut found = Vec::new();
    for file in executor.gather(gather).await?.files {
        let Some(start) = start_paths.get(file.start_index) else { continue };
        let is_users = start.parent() == Some(codex_home);
        if start.ends_with("rules") {
            found.push(rules_item(&start.join(&file.path), is_users));
            continue;
        }
        // `true` asks for TOML.
        match file.fault.map_or_else(|| read_document(&file.bytes, true), Err) {
            Ok(document) => found.extend(items(CODEX_KEYS, &document, start, is_users.then_some("codex"))),
            Err(why) => {
                let why = format!("it cannot be read: {why}");
                found.push(InventoryItem::unused(InventoryKind::Setting, "config.toml", start.display(), why));
            }
        }
    }
    Ok(found)
}

fn rules_item(path: &Path, is_users: bool) -> InventoryItem {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let exception = if is_users { "; what they forbid applies only to `--agent codex` with its own login" } else { "" };
    InventoryItem::unused(
        InventoryKind::Permission,
        name,
        path.display(),
        format!("Drover does not read Codex's rules{exception}"),
    )
    .with_remedy("add each with `drover policy allow`, `ask` or `deny`, as in `drover policy deny command git push`")
}

/// `own_agent` is the agent that reads this file itself when it runs under its own login.
fn items(table: &Table, document: &Value, path: &Path, own_agent: Option<&str>) -> Vec<InventoryItem> {
    let mut items = Vec::new();
    for (keys, instead) in table {
        // The policy and the sandbox are Drover's for every agent.
        let is_overridden = |key: &str| [MODE, SANDBOX].contains(instead) || key.starts_with("permissions.");
        let is_set = |key: &&&str| key.split('.').try_fold(document, field).is_some_and(|value| !value.is_null());
        for key in keys.iter().filter(is_set) {
            let reason = match own_agent {
                Some(agent) if !is_overridden(key) => format!("only `--agent {agent}` with its own login reads it"),
                _ => "Drover does not apply it".to_owned(),
            };
            let item = InventoryItem::unused(InventoryKind::Setting, key, path.display(), reason);
            items.push(if *instead == NO_EQUIVALENT { item } else { item.with_remedy(instead) });
        }
    }
    items
}
