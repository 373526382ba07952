//! Prepares child sessions: their settings, lineage and first message. Whatever is asked for, a child gets no more
//! rights than its parent has.
//!
//! The result is a [`ChildTask`]: a message for a child, with the child's settings if it is new. A lineage's `screen`
//! is the reviewer that sees the child's approvals before a person does.
//!
//! A *role* is a named set of instructions and tools for a child. `withheld` are the tools that roles have taken away,
//! and `granted` the top-level tools that a role has given. A `budget` limits dollars and tokens.

use drover_accounts::CallerEnv;
use drover_extensions::{Role as AgentRole, snapshot_workflow};
use drover_protocol::{
    Ancestor, CallId, ChildStarted, Invocation, Invoker, Lineage, Message, MessageExpansion, MessageId, Mode, NATIVE,
    NewMessage, NewSession, Role, SessionId, TurnOptions,
};
use drover_requests::{Error, Result, Seed, limits};
use drover_session::{ChildTask, max_child_mode};
use drover_tools::{SpawnArgs, allows};
use serde_json::{Map, Value};

use super::Spawner;
use crate::{
    checks, replay,
    tool_factory::TOP_LEVEL_TOOLS,
    workflow_messages::{prepare_workflow_run, retry_message},
};

const MAX_CHILDREN: usize = 10_000;

impl Spawner {
    /// Prepares a child. Its ids follow from the call's, so that doing this again makes no second worktree.
    pub(super) async fn spawn(&self, call: &CallId, mut spawn: SpawnArgs) -> Result<Box<ChildTask>> {
        let role = match spawn.role.take() {
            Some(name) => self.role(&name).await?,
            None => AgentRole::default(),
        };
        // A session that may only read makes no branch unasked.
        spawn.worktree |= role.wants_worktree && self.factory.session_settings.mode > Mode::Plan;
        self.child(call, spawn, role).await
    }

    /// Finds a role by its name.
    async fn role(&self, name: &str) -> Result<AgentRole> {
        let extension_set = self.factory.main_extensions().await?;
        if let Some(role) = extension_set.find_role(name).await? {
            return Ok(role);
        }
        let (roles, warnings) = extension_set.roles().await?;
        let known = roles.into_iter().map(|role| role.name).chain(warnings).collect::<Vec<_>>().join(", ");
        let known = if known.is_empty() { "none" } else { &known };
        Err(Error::internal(format!("There is no role {name:?}. The roles are: {known}.")))
    }

    /// What a child's first message brings in: its role's skills, and what a workflow's author has named.
    fn expansion(&self, spawn: &SpawnArgs, role: &AgentRole) -> MessageExpansion {
        let invocation =
            |name: &String| Invocation { name: name.clone(), arguments: String::new(), by: Invoker::Parent };
        let invocations = role.skills.iter().map(invocation).collect();
        let written = spawn.written.clone().filter(|_| self.factory.session_settings.workflow.is_some());
        MessageExpansion { command: None, invocations, written: Some(written.unwrap_or_default()) }
    }

    /// A new child's settings and first message.
    pub(super) async fn child(&self, call: &CallId, spawn: SpawnArgs, role: AgentRole) -> Result<Box<ChildTask>> {
        limits::check_size("the session", self.children.len() + 1, MAX_CHILDREN, "children")?;
        let seed = Seed::of(call.as_str());
        let id = SessionId::from_bits(seed.0);
        let task = NewMessage {
            output_schema: spawn.output_schema.clone(),
            verify: spawn.verify.clone(),
            rounds: spawn.rounds,
            ..NewMessage::new(spawn.task.clone())
        };
        checks::message(&task)?;

        let request = self.session_request(&spawn, &role).await?;
        let (mut created, _) = self.builder.build(request, &id).await?;
        let is_in_parents_workspace = spawn.cwd.is_none();
        let expansion = self.expansion(&spawn, &role);
        created.lineage = self.lineage(role, is_in_parents_workspace);
        created.lineage.rules.extend(spawn.skill.into_iter().flat_map(|skill| skill.rules));

        let title = spawn.title.or_else(|| drover_session::clean_title(&task.text)).unwrap_or_default();
        let turn_options = TurnOptions {
            verify: task.verify,
            rounds: task.rounds,
            review: spawn.review.then(Default::default),
            ..TurnOptions::default()
        };
        let message = Message {
            output_schema: task.output_schema,
            turn_options: turn_options.into(),
            expansion: expansion.into(),
            ..Message::new(MessageId::from_bits(seed.0), Role::User, task.text)
        };
        let started = ChildStarted { id: id.clone(), title, settings: created.into() };
        Ok(ChildTask { new_child: Some(started), to: id, message }.into())
    }

    /// Builds the request for the child's session. Each setting comes from the call, or else from the role, or else
    /// from the parent.
    async fn session_request(&self, spawn: &SpawnArgs, role: &AgentRole) -> Result<NewSession> {
        let parent = &self.factory.session_settings;
        let environment = spawn.environment.clone().unwrap_or_else(|| parent.environment.clone());
        let mut folders = match &spawn.cwd {
            Some(cwd) => vec![cwd.clone()].into_iter(),
            None => parent.workspace(&environment).into_iter(),
        };
        let cwd = folders
            .next()
            .ok_or_else(|| Error::internal(format!("The session has no folder in {environment}; give `cwd`.")))?;

        let parents_agent =
            parent.workflow.as_ref().map_or(&parent.agent, |workflow_snapshot| &workflow_snapshot.agent);
        let agent = spawn.agent.as_ref().or(role.agent.as_ref()).unwrap_or(parents_agent).clone();
        let skill = spawn.skill.clone().unwrap_or_default();
        // With the parent's model, another external agent would leave its own login for API billing.
        let parents_model = if agent == *parents_agent || agent == NATIVE { parent.model.clone() } else { None };

        let allowed_tools = match (&role.tools, &parent.allowed_tools) {
            (Some(roles_tools), parents_tools) => {
                Some(roles_tools.iter().filter(|tool| allows(parents_tools.as_deref(), tool)).cloned().collect())
            }
            (None, parents_tools) => parents_tools.clone(),
        };
        let env = if environment == parent.environment { self.factory.callers_variables().await? } else { None };
        let request = NewSession {
            model: spawn.model.clone().or(skill.model).or(role.model.clone()).or(parents_model),
            // The narrowest mode wins. `max_child_mode` is the parent's own mode, but read-only for a parent in plan
            // mode.
            mode: Some([spawn.mode, role.mode].into_iter().flatten().fold(max_child_mode(parent.mode), Mode::min)),
            effort: skill.effort.or(role.effort).or(parent.effort),
            add_dirs: folders.filter(|folder| !spawn.worktree || parent.add_dirs.contains(folder)).collect(),
            roots: parent.roots.clone(),
            worktree: spawn.worktree,
            topic: Some(spawn.title.clone().unwrap_or_else(|| spawn.task.clone())),
            agent: Some(agent),
            environment: Some(environment),
            allowed_tools,
            ..NewSession::new(cwd)
        };
        Ok(CallerEnv::set_on_request(env, request))
    }

    /// What a child inherits from its ancestors and its role, and cannot change.
    fn lineage(&self, role: AgentRole, is_in_parents_workspace: bool) -> Lineage {
        let parent = &self.factory.session_settings;
        let inherited = &parent.lineage;

        let mut ancestors = inherited.ancestors.clone();
        ancestors.push(Ancestor {
            id: self.factory.session.clone(),
            title: self.title.clone(),
            budget: inherited.budget,
        });

        let mut role_hooks = inherited.role_hooks.clone();
        role_hooks.extend(role.role_hooks().filter(|hooks| !inherited.role_hooks.contains(hooks)));

        // `TOP_LEVEL_TOOLS`, such as `schedule`, are those that a child has only if its role names them.
        let mut granted = role.tools.unwrap_or_default();
        granted.retain(|tool| TOP_LEVEL_TOOLS.contains(&tool.as_str()) && self.factory.allows(tool));

        let mut withheld = inherited.withheld.clone();
        // The tool `parent` sends a note upwards. A child may have it though its parent may not.
        withheld.retain(|tool| tool != "parent");
        withheld.extend(role.withheld);
        if parent.workflow.is_some() {
            // A workflow's run has no model that could read a message.
            withheld.push("parent".to_owned());
        }

        // A reviewer may allow nothing outside the parent's workspace.
        let screen =
            if is_in_parents_workspace { self.approval_reviewer.clone().or(inherited.screen.clone()) } else { None };
        Lineage {
            ancestors,
            schedule_id: inherited.schedule_id.clone(),
            max_mode: Some(max_child_mode(parent.mode)),
            budget: None,
            role_name: Some(role.name).filter(|name| !name.is_empty()),
            role_hooks,
            skills: self.factory.turn_cache.skills.in_use.skills.iter().cloned().collect(),
            role: role.instructions,
            granted,
            withheld,
            rules: self.skill_rules.clone(),
            max_steps: role.max_steps,
            screen,
            is_reviewer: false,
            runs_tests: false,
        }
    }

    /// Prepares another try of a workflow's run. `None` unless the run is this session's child, still exists and has
    /// not completed.
    pub(super) async fn retry_run(&self, call: &CallId, run: SessionId) -> Option<Box<ChildTask>> {
        self.children.iter().find(|(child, _)| *child == run)?;
        let state = replay::state(&self.factory.store, &run).await.ok()?;
        if state.settings.workflow.is_none() || state.outcome == Some(drover_protocol::TurnOutcome::Completed) {
            return None;
        }
        let (summary, _) = self.factory.store.session(&run).await.ok()??;
        let message = retry_message(&summary, &state, Seed::of(call.as_str()));
        Some(ChildTask { new_child: None, to: run, message }.into())
    }

    /// Prepares a workflow's run as a child. A nested run uses the definitions that were stored with the outer one.
    pub(super) async fn start_run(
        &self,
        call: &CallId,
        name: &str,
        inputs: Map<String, Value>,
    ) -> Result<Box<ChildTask>> {
        let (workflow_snapshot, definition) = match &self.factory.session_settings.workflow {
            Some(outer) => snapshot_workflow(name, inputs, outer.definitions.iter())?,
            None => self.factory.main_extensions().await?.snapshot_workflow(name, inputs).await?,
        };
        let mut child_task =
            self.spawn(call, SpawnArgs { task: workflow_snapshot.name.clone(), ..SpawnArgs::default() }).await?;
        if let Some(child) = &mut child_task.new_child {
            child_task.message =
                prepare_workflow_run(&mut child.settings, workflow_snapshot, &definition, Seed::of(call.as_str()));
        }
        Ok(child_task)
    }
}
