//! A model and an executor that act at random, and check each effect that they are asked for.
//!
//! `outside` is the simulated store and machine. The made-up tools are `look`, which only reads; `change`; `risky`,
//! which needs an approval; `question`, which asks a person; and `nonsense`, which is malformed. `unattended` adds the
//! tools for children and jobs, and `external` plays an external agent.

use std::time::Duration;

use drover_effects::{DeltaWriter, EffectRunner};
use drover_protocol::{
    CallId, EventData, Expansion, ExpansionPart, InteractionKind, LoadedSkill, NATIVE, Part, Purpose, Request,
    SessionId, SkillsUpdated, StepFault, Timestamp, ToolCall, ToolOutcome, Usage,
};
use drover_session::{
    Context, Deadlines, Effect, Ending, Failure, FallbackAgent, Log, Phase, Preparation, Reply, Report, Review,
    SessionAction, State, ToolResult, World,
};
use fastrand::Rng;
use futures_util::{FutureExt, future::BoxFuture};

use super::{
    changes, checks, external, hooks,
    host::{Outside, Shared},
    unattended,
};

const TOOLS: [&str; 5] = ["look", "change", "risky", "question", "nonsense"];

/// Carries out one session's effects.
pub struct Scripted {
    pub outside: Shared,
    pub session: SessionId,
    pub up_since: Timestamp,
}

impl EffectRunner for Scripted {
    fn world(&mut self, _: &Log) -> World {
        let mut outside = self.outside.lock();
        let now = outside.now();
        let random = outside.random.u128(..);
        let [interaction, wait, verify, review] = [1500, 1500, 1000, 3000].map(Duration::from_millis);
        let outage = Duration::from_secs(90);
        let deadlines = if outside.is_unattended {
            Deadlines { interaction, wait, verify, review, outage }
        } else {
            Deadlines { outage, ..Deadlines::default() }
        };
        let fallback_agent = (random < u128::MAX / 4).then(|| FallbackAgent { name: NATIVE.into(), model: None });
        World {
            session: self.session.clone(),
            up_since: self.up_since,
            deadlines,
            max_working_children: 1,
            now,
            random,
            context_window: Some(1000),
            retries: 2,
            waits_out_outages: true,
            fallback_agent,
            asks_model_for_title: true,
            ..World::default()
        }
    }

    fn reads_only(&self, tool: &str) -> bool {
        !matches!(tool, "change" | "risky" | "background" | "cancel" | "tell")
    }

    fn perform(&mut self, effect: &Effect, log: &Log, _: DeltaWriter) -> BoxFuture<'static, Report> {
        let outside = &mut *self.outside.lock();
        checks::on_dispatch(outside, &self.session, effect);
        let mut delay = Duration::from_millis(outside.random.u64(..400));
        let Log::Session(state) = log else {
            let Effect::Launch(number) = *effect else { unreachable!("a schedule only launches runs") };
            let task = unattended::child_task(&self.session, log.settings(), format!("run {number}"));
            return tokio::time::sleep(delay).map(move |()| Report::Launched { number, result: Ok(task) }).boxed();
        };
        hooks::on_dispatch(outside, &self.session, state, effect);
        if let Some(report) = changes::perform(outside, &self.session, state, effect) {
            return tokio::time::sleep(delay).map(|()| report).boxed();
        }
        let report = match effect.clone() {
            Effect::Inspect { .. } | Effect::Act { .. } => unreachable!("only a session with a worktree has a change"),
            Effect::Prepare { turn } => {
                let hook_events = hooks::events(outside);
                Report::Prepared { turn, result: prepare(&mut outside.random, hook_events) }
            }
            Effect::RunHooks { number } => hooks::run(outside, state, number),
            Effect::Checkpoint { turn } => Report::Checkpointed { turn, checkpoints: Vec::new(), warnings: Vec::new() },
            Effect::Attach { turn, attempt } => external::attach(outside, &self.session, state, turn, attempt),
            Effect::Poll { syncs, .. } => match external::poll(outside, &self.session, state, syncs) {
                Some(report) => report,
                None => return std::future::pending().boxed(),
            },
            Effect::Launch(_) => unreachable!("only a schedule launches runs"),
            Effect::Collect(call) => {
                Report::Collected { call, result: ToolResult::new(ToolOutcome::Ok, ""), warnings: Vec::new() }
            }
            Effect::Run(call)
                if let Some(acted) = unattended::act(&mut outside.random, &self.session, state, &call) =>
            {
                acted
            }
            Effect::Restore if outside.random.u8(..4) == 0 => Report::Restored(Err("the disk is full".into())),
            Effect::Restore => Report::Restored(Ok(Default::default())),
            Effect::Title { attempt } => {
                checks::on_start(outside, &self.session, effect.clone());
                Report::Titled {
                    attempt,
                    title: outside.random.bool().then(|| "A title".into()).ok_or_else(String::new),
                    usage: None,
                }
            }
            Effect::Step { attempt } => {
                checks::on_start(outside, &self.session, effect.clone());
                let purpose = state.steps.current.as_ref().expect("a step").purpose;
                Report::Replied { attempt, result: reply(outside, &self.session, state, purpose) }
            }
            Effect::Review(call) => Report::Reviewed {
                review: review(outside, state, &call),
                call,
                findings: Vec::new(),
                remarks: Default::default(),
            },
            Effect::LoadSkills { .. } => {
                let names = state.skills_request().expect("a request").names.iter();
                let loaded = names.map(|name| LoadedSkill { name: name.clone(), text: "steps".into() }).collect();
                let expansions = (0..outside.random.u8(..3)).map(|_| expansion(&mut outside.random)).collect();
                Report::SkillsLoaded {
                    updated: SkillsUpdated { loaded, expansions, ..SkillsUpdated::default() },
                    warnings: Vec::new(),
                }
            }
            Effect::CheckStop { attempt } => Report::StopChecked {
                attempt,
                objection: (outside.random.u8(..4) == 0).then(|| "go on".into()),
                is_binding: outside.random.bool(),
                warnings: Vec::new(),
            },
            Effect::Run(call)
                if state.call(&call).is_some_and(|call| call.answers.len() < 2) && outside.random.u8(..10) == 0 =>
            {
                Report::Paused {
                    call,
                    request: Request { kind: InteractionKind::Form, dismissible: true, ..Request::approval("", "") },
                }
            }
            Effect::Run(call)
                if state.call(&call).is_some_and(|call| call.call.name == "look") && outside.random.u8(..10) == 0 =>
            {
                let act = SessionAction::Expand(expansion(&mut outside.random).into());
                Report::Acted { call, act, warnings: Vec::new() }
            }
            Effect::Cancel(call) => {
                Report::Ran { call, result: ToolResult::new(ToolOutcome::Interrupted, ""), warnings: Vec::new() }
            }
            Effect::Run(call) => {
                let phase = &state.call(&call).expect("a call").phase;
                let mut result = ToolResult::new(ToolOutcome::Unknown, "");
                if matches!(phase, Phase::Running { executor, .. } if *executor == outside.incarnation.to_string()) {
                    if !outside.commands.contains_key(&call) {
                        checks::on_start(outside, &self.session, effect.clone());
                        outside.commands.insert(call.clone(), outside.now() + delay * 3);
                    }
                    let made = state.call(&call).expect("a call");
                    if made.call.name == "background" {
                        outside.commands.entry(call.clone()).and_modify(|end| *end = *end + delay * 5);
                        let detached = unattended::detach(&mut outside.random, call);
                        return tokio::time::sleep(delay).map(|()| detached).boxed();
                    }
                    delay = outside.commands[&call].since(outside.now());
                    let fails = made.call_origin.is_some() && outside.random.u8(..4) == 0;
                    // What `look` gives is long enough to be elided.
                    let width = if made.call.name == "look" { 1600 } else { 0 };
                    let output = format!("{:width$}", call.as_str());
                    result = ToolResult::new(if fails { ToolOutcome::Error } else { ToolOutcome::Ok }, output);
                }
                Report::Ran { call, result, warnings: Vec::new() }
            }
        };
        tokio::time::sleep(delay).map(|()| report).boxed()
    }

    fn committed(&mut self, _: &[(Timestamp, EventData)], live: &Log) {
        checks::on_commit(&mut self.outside.lock(), &self.session, live);
    }
}

/// A skill with up to two inline commands.
fn expansion(random: &mut Rng) -> Expansion {
    let command =
        ExpansionPart::Command { command: "date".into(), variables: Default::default(), may_exit_with_one: false };
    let mut parts = vec![command; random.usize(..3)];
    parts.push(ExpansionPart::Text { text: "steps".into() });
    Expansion { name: Some("skill".into()), parts, ..Expansion::default() }
}

fn prepare(random: &mut Rng, hook_events: Vec<String>) -> Result<Preparation, String> {
    let context = Context {
        facts: format!("day {}", random.u8(..2)),
        instructions: "Be brief.".repeat(random.usize(..2)),
        skills: "- deploy".repeat(random.usize(..2)),
    };
    let ready = Preparation {
        model: Some("p/m".into()),
        tools: TOOLS.map(Into::into).into(),
        declarations: Vec::new(),
        checks_stop: random.u8(..4) == 0,
        hook_events,
        context,
        counters: Default::default(),
        warnings: Vec::new(),
    };
    if random.u8(..20) == 0 { Err("no model".into()) } else { Ok(ready) }
}

fn reply(outside: &mut Outside, session: &SessionId, state: &State, purpose: Purpose) -> Result<Reply, Failure> {
    // The more sessions and work there are, the less likely `spawn` becomes, so that a run ends.
    let tools: &[&str] = match (outside.is_unattended, outside.sessions.len() + outside.started.len() / 8) {
        (true, ..5) if state.settings.lineage.ancestors.is_empty() => &unattended::TOOLS,
        (true, ..7) => &unattended::TOOLS[1..],
        _ => &TOOLS,
    };
    let now = outside.now();
    let random = &mut outside.random;
    let faults = [StepFault::Transient, StepFault::RateLimit, StepFault::Overflow, StepFault::Budget, StepFault::Fatal];
    if let Some(cause) = faults.get(random.usize(..25)) {
        let retry_at = random.bool().then(|| now + Duration::from_secs(random.u64(..100)));
        let held = unattended::limit(session, state, None).filter(|_| *cause == StepFault::Budget && random.bool());
        let failure = Failure { is_provider_unavailable: retry_at.is_some(), ..Failure::new(*cause, "it failed") };
        return Err(Failure { retry_at, held: held.map(Box::new), ..failure });
    }
    let mut parts = vec![Part::Text { text: unattended::VERDICTS[random.usize(..5)].into() }];
    let calls = if purpose == Purpose::Reply && random.bool() { random.usize(1..4) } else { 0 };
    for _ in 0..calls {
        let id = CallId::from_bits(random.u128(..));
        let name = tools[random.usize(..tools.len())].into();
        parts.push(Part::ToolCall(ToolCall {
            id,
            upstream_id: "same".into(),
            name,
            arguments: "{}".into(),
            by_agent: false,
        }));
    }
    let usage = Usage { input_tokens: random.u64(1..900), output_tokens: 5, cache_read_tokens: 0 };
    let endings = [Ending::CutOff, Ending::ContextFull, Ending::Refused];
    let ending = endings.get(random.usize(..40)).map_or(Ending::Finished, |ending| ending("a reason".into()));
    if random.u8(..40) == 0 {
        parts.clear();
    }
    Ok(Reply {
        model: "p/m".into(),
        parts,
        usage,
        ending,
        has_fallback: state.skipped_models().is_empty() && random.bool(),
        warnings: Vec::new(),
        changed_files: Vec::new(),
    })
}

fn review(outside: &Outside, state: &State, id: &CallId) -> Review {
    let call = state.call(id).expect("a call");
    let ask = |kind| {
        let request = Request { kind, dismissible: true, ..Request::approval("", "") };
        Review::Ask { request, approval_subject: None, grants: Vec::new(), mode: None, parent_could: true }
    };
    match call.call.name.as_str() {
        "nonsense" => Review::Finish(ToolResult::new(ToolOutcome::Error, id.to_string())),
        "question" => ask(InteractionKind::Question),
        "risky" if !call.approved => ask(InteractionKind::Approval),
        _ => Review::Run {
            input: Default::default(),
            executor: outside.incarnation.to_string(),
            environment: "local".into(),
            sandboxed: true,
        },
    }
}
