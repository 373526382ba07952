//! What a child begins with. Whatever is asked for, it gets no more than its parent has.

use drover_accounts::CallerEnv;
use drover_extensions::{Role as AgentRole, pin};
use drover_protocol::{
    Ancestor, CallId, ChildStarted, Lineage, Message, MessageId, Mode, NATIVE, NewMessage, NewSession, Role, SessionId,
    Terms,
};
use drover_requests::{Error, Result, Seed, limits};
use drover_session::{ChildTask, max_child_mode};
use drover_tools::{SpawnArgs, allows};
use serde_json::{Map, Value};

use super::Spawner;
use crate::{
    checks, replay,
    tool_factory::RESERVED,
    workflow_messages::{make_run, retry_message},
};

const MAX_CHILDREN: usize = 10_000;

impl Spawner {
    /// The ids follow from the call's, so that doing this again makes no second worktree.
    pub(super) async fn spawn(&self, call: &CallId, mut spawn: SpawnArgs) -> Result<Box<ChildTask>> {
        let role = match spawn.role.take() {
            Some(name) => self.role(&name).await?,
            None => AgentRole::default(),
        };
        self.child(call, spawn, role).await
    }

    async fn role(&self, name: &str) -> Result<AgentRole> {
        let info = self.factory.probe(&self.factory.workspace(&self.factory.own.environment).await?).await?;
        let (roles, warnings) = self.factory.extension_set(Some(&info)).await.roles().await?;
        let known = roles.iter().map(|role| role.name.clone()).chain(warnings).collect::<Vec<_>>().join(", ");
        let role = roles.into_iter().find(|role| role.name.eq_ignore_ascii_case(name.trim()));
        role.ok_or_else(|| {
            Error::internal(format!(
                "There is no role {name:?}. The roles are: {}.",
                if known.is_empty() { "none" } else { &known }
            ))
        })
    }

    pub(super) async fn child(&self, call: &CallId, spawn: SpawnArgs, role: AgentRole) -> Result<Box<ChildTask>> {
        let own = &self.factory.own;
        let seed = Seed::of(call.as_str());
        limits::within("the session", self.children.len() + 1, MAX_CHILDREN, "children")?;
        let (id, ceiling) = (SessionId::from_bits(seed.0), max_child_mode(own.mode));
        let task = NewMessage {
            output_schema: spawn.output_schema,
            verify: spawn.verify,
            rounds: spawn.rounds,
            ..NewMessage::new(spawn.task)
        };
        checks::content(&task)?;

        let environment = spawn.environment.unwrap_or_else(|| own.environment.clone());
        let is_within = spawn.cwd.is_none();
        let mut folders = spawn.cwd.map_or_else(|| own.workspace(&environment), |cwd| vec![cwd]).into_iter();
        let cwd = folders
            .next()
            .ok_or_else(|| Error::internal(format!("The session has no folder in {environment}; give `cwd`.")))?;
        let role_hooks = role.role_hooks().filter(|hooks| !own.lineage.role_hooks.contains(hooks));
        let usual = own.workflow.as_ref().map_or(&own.agent, |pinned| &pinned.agent);
        let agent = spawn.agent.or(role.agent).unwrap_or_else(|| usual.clone());
        // Claude Code's roles name models such as `sonnet`, which count only where an alias gives them a meaning.
        let by_role = role
            .model
            .filter(|model| model.contains('/') || self.factory.snapshot.settings.aliases.contains_key(model));
        let allowed_tools = match (&role.tools, &own.allowed_tools) {
            (Some(asked), had) => Some(asked.iter().filter(|tool| allows(had.as_deref(), tool)).cloned().collect()),
            (None, had) => had.clone(),
        };
        let env = if environment == own.environment { self.factory.callers_variables().await? } else { None };
        let new = NewSession {
            // Its parent's would put an outside agent on API billing unasked.
            model: spawn.model.or(by_role).or(own.model.clone().filter(|_| agent == *usual || agent == NATIVE)),
            mode: Some([spawn.mode, role.mode].into_iter().flatten().fold(ceiling, Mode::min)),
            effort: own.effort,
            add_dirs: folders.filter(|folder| !spawn.worktree || own.add_dirs.contains(folder)).collect(),
            roots: own.roots.clone(),
            worktree: spawn.worktree,
            agent: Some(agent),
            environment: Some(environment),
            allowed_tools,
            ..NewSession::new(cwd)
        };
        let mut created = self.builder.settle(CallerEnv::given_to(env, new), &id).await?.0;
        let parent =
            Ancestor { id: self.factory.session.clone(), title: self.title.clone(), budget: own.lineage.budget };
        let has_no_model = own.workflow.is_some().then(|| "parent".to_owned());
        created.lineage = Lineage {
            ancestors: own.lineage.ancestors.iter().cloned().chain([parent]).collect(),
            schedule_id: own.lineage.schedule_id.clone(),
            ceiling: Some(ceiling),
            budget: None,
            role_name: Some(role.name.clone()).filter(|name| !name.is_empty()),
            role_hooks: own.lineage.role_hooks.iter().cloned().chain(role_hooks).collect(),
            skills: self.factory.known.in_use.skills.iter().cloned().collect(),
            role: role.instructions,
            granted: role
                .tools
                .into_iter()
                .flatten()
                .filter(|tool| RESERVED.contains(&&**tool) && self.factory.allows(tool))
                .collect(),
            withheld: own
                .lineage
                .withheld
                .iter()
                .filter(|tool| *tool != "parent")
                .cloned()
                .chain(role.withheld)
                .chain(has_no_model)
                .collect(),
            // Outside its parent's workspace, nothing is a reviewer's to allow.
            screen: self.screen.clone().or(own.lineage.screen.clone()).filter(|_| is_within),
            is_reviewer: false,
        };
        let title = spawn.title.or_else(|| drover_session::clean_title(&task.text)).unwrap_or_default();
        let terms = Terms {
            verify: task.verify,
            rounds: task.rounds,
            review: spawn.review.then(Default::default),
            ..Terms::default()
        };
        let message = Message {
            output_schema: task.output_schema,
            terms: terms.into(),
            ..Message::new(MessageId::from_bits(seed.0), Role::User, task.text)
        };
        Ok(ChildTask {
            new_child: Some(ChildStarted { id: id.clone(), title, settings: created.into() }),
            to: id,
            message,
        }
        .into())
    }

    /// Takes up a child's run that did not complete, if it is still there.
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

    /// Within a run, the workflow is as it was pinned with that.
    pub(super) async fn start_run(
        &self,
        call: &CallId,
        name: &str,
        inputs: Map<String, Value>,
    ) -> Result<Box<ChildTask>> {
        let (pinned, definition) = match &self.factory.own.workflow {
            Some(outer) => pin(name, inputs, outer.definitions.iter())?,
            None => {
                self.factory
                    .extension_set(Some(
                        &self.factory.probe(&self.factory.workspace(&self.factory.own.environment).await?).await?,
                    ))
                    .await
                    .pin(name, inputs)
                    .await?
            }
        };
        let mut child_task = self.spawn(call, SpawnArgs { task: pinned.name.clone(), ..SpawnArgs::default() }).await?;
        if let Some(child) = &mut child_task.new_child {
            child_task.message = make_run(&mut child.settings, pinned, &definition, Seed::of(call.as_str()));
        }
        Ok(child_task)
    }
}
