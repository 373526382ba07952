//! Builds the types that do an effect's work. Each gets a copy of only those parts of the state that it needs.
//!
//! The *spawner* prepares children. A turn's `screen` is its pre-reviewer, and `state.grants` is what a person has
//! given the session, such as secret answers and waivers.

use std::sync::Arc;

use drover_accounts::Caller;
use drover_environments::Checkpoints;
use drover_protocol::{SessionCreated, Timestamp};
use drover_session::State;

use super::{SessionRunner, model_of};
use crate::{
    change::ChangeRunner,
    external::{self, ExternalAgent},
    hook_services::SessionHookServices,
    model::ModelCaller,
    prepare::TurnPreparer,
    spawner::Spawner,
    tool_factory::ToolFactory,
    tool_runner::ToolRunner,
};

impl SessionRunner {
    /// A tool factory from the settings alone, with no grants, secrets or jobs. A schedule has no more than that.
    pub(super) fn plain_factory(&self, session_settings: SessionCreated) -> ToolFactory {
        let services = &self.services;
        ToolFactory {
            hook_services: Arc::new(SessionHookServices {
                control: self.control.clone(),
                model: self.plain_model_caller(&session_settings),
            }),
            store: services.store.clone(),
            workspaces: services.workspaces.clone(),
            extensions: services.extensions.clone(),
            environments: services.environments.clone(),
            snapshot: self.snapshot.clone(),
            session: self.session.clone(),
            session_settings,
            rules: Vec::new(),
            run_limits: None,
            secrets: Vec::new(),
            run_token: None,
            jobs: Vec::new(),
            turn_cache: self.turn_cache.clone(),
            lacks_checkpoint: false,
            has_start_hooks: false,
            withheld_prompts: Vec::new(),
            context_window: None,
        }
    }

    pub(super) fn factory(&self, state: &State) -> ToolFactory {
        let process = state.external.process.as_ref();
        ToolFactory {
            hook_services: Arc::new(SessionHookServices {
                control: self.control.clone(),
                model: ModelCaller { skipped_models: Vec::new(), ..self.model_caller(state) },
            }),
            rules: state.rules().cloned().collect(),
            run_limits: state.run_limits().cloned(),
            secrets: state.grants.secrets.clone(),
            run_token: process.map(|process| external::run_token(&self.services.hash_key, &process.process)),
            jobs: state.jobs.iter().map(|job| job.command.clone()).collect(),
            has_start_hooks: state.has_start_hooks(),
            withheld_prompts: state.withheld_prompts(),
            lacks_checkpoint: state.lacks_checkpoint() && self.snapshot.settings.agent.checkpoints,
            context_window: self.services.router.known_limits(&self.snapshot.settings, model_of(state)).context_window,
            ..self.plain_factory(SessionCreated {
                mode: state.mode(),
                effort: state.effort(),
                ..state.settings.clone()
            })
        }
    }

    /// A model caller from the settings alone, outside any turn.
    fn plain_model_caller(&self, session_settings: &SessionCreated) -> ModelCaller {
        ModelCaller {
            store: self.services.store.clone(),
            router: self.services.router.clone(),
            meter: self.services.meter.clone(),
            settings: self.snapshot.settings.clone(),
            session: self.session.clone(),
            caller: Caller::session(self.session.clone(), &session_settings.lineage),
            model: session_settings.model.clone().unwrap_or_default(),
            skipped_models: Vec::new(),
            waivers: Vec::new(),
            allowance: None,
            environments: session_settings.environment_ids(),
            wants_json: false,
        }
    }

    pub(super) fn model_caller(&self, state: &State) -> ModelCaller {
        ModelCaller {
            model: model_of(state).to_owned(),
            skipped_models: state.skipped_models().to_vec(),
            waivers: state.grants.waivers.clone(),
            allowance: state.allowance().cloned(),
            wants_json: state.output_schema().is_some(),
            ..self.plain_model_caller(&state.settings)
        }
    }

    pub(super) fn preparer(&self, state: &State) -> TurnPreparer {
        TurnPreparer {
            factory: self.factory(state),
            router: self.services.router.clone(),
            meter: self.services.meter.clone(),
            earlier_facts: state.history.latest.facts.clone(),
        }
    }

    pub(super) fn tool_runner(&self, state: &State) -> ToolRunner {
        ToolRunner {
            factory: self.factory(state),
            cache: self.tool_cache.clone(),
            incarnation: self.services.incarnation.clone(),
            turn: state.turns,
            max_mode: state.turn_options().and_then(|turn_options| turn_options.max_mode),
            process: state.external.process.clone(),
            instructions: state.history.instructions.clone(),
            agent_takes_changes: false,
            runs_hooks: true,
        }
    }

    /// A spawner for a log that has no turn and no children.
    pub(super) fn plain_spawner(&self, factory: ToolFactory) -> Spawner {
        Spawner {
            factory,
            builder: self.services.session_builder(),
            meter: self.services.meter.clone(),
            control: self.control.clone(),
            title: None,
            children: Vec::new(),
            approval_reviewer: None,
            skill_rules: Vec::new(),
            allowance: None,
        }
    }

    pub(super) fn spawner(&self, state: &State) -> Spawner {
        Spawner {
            title: state.title().map(str::to_owned),
            children: state.children.started.clone(),
            skill_rules: state.skill_rules().cloned().collect(),
            approval_reviewer: state.turn_options().and_then(|turn_options| turn_options.screen.clone()),
            allowance: state.allowance().cloned(),
            ..self.plain_spawner(self.factory(state))
        }
    }

    pub(super) fn external_agent(&self, state: &State) -> ExternalAgent {
        ExternalAgent {
            factory: self.factory(state),
            router: self.services.router.clone(),
            hash_key: self.services.hash_key.clone(),
        }
    }

    /// `None` if the session has never had a worktree.
    pub(super) fn change_runner(&self, state: &State) -> Option<ChangeRunner> {
        // A session has no model under an agent's own login.
        let asks_model = self.snapshot.settings.wants_titles() && state.settings.model.is_some();
        Some(ChangeRunner {
            factory: self.factory(state),
            forges: self.services.forges.clone(),
            meter: self.services.meter.clone(),
            control: self.control.clone(),
            model: asks_model.then(|| self.model_caller(state)),
            change: state.change()?.clone(),
            summary: state.change_summary(&self.session, Timestamp::now()).unwrap_or_default(),
            latest_request: crate::change::latest_request(&state.history.entries),
            server_home: self.services.home.clone(),
        })
    }

    pub(super) fn checkpoints(&self, state: &State) -> Checkpoints {
        Checkpoints::new(self.services.workspaces.clone(), self.snapshot.clone(), self.session.clone(), state)
    }
}
