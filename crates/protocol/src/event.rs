//! Events, which are durable, and deltas, which are not.
//!
//! The table in `events!` pairs each event's `type` with the struct of its `data`. The feature `internal` is on for
//! Drover's own crates, and off for other programs, which must be able to read what a later release sends.

use serde::{Deserialize, Deserializer, Serialize, de::Error};
use serde_json::{Value, value::RawValue};
use utoipa::{
    ToSchema,
    openapi::{ObjectBuilder, OneOfBuilder, Ref, RefOr, Schema, Type},
};

use crate::*;

/// One entry of the log: `{seq, session_id, at, type, data}`.
///
/// `GET /sessions/{id}/events?after=SEQ&limit=N` and `GET /feed?after=SEQ&limit=N` give a [`Page`] of them. With
/// `Accept: text/event-stream` they give one [`Update`] in each `data:` field, and an event's `seq` in `id:`.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Event {
    /// The position in the feed, from 1.
    pub seq: u64,
    /// Null for what belongs to no session.
    pub session_id: Option<SessionId>,
    pub at: Timestamp,
    #[serde(flatten)]
    pub data: EventData,
}

// The kinds are plain tokens, since utoipa does not see a `rename` that has been matched as a literal.
macro_rules! events {
    ($($kind:tt => $variant:ident($data:ident),)*) => {
        /// What happened: an event's `type` with its `data`.
        #[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
        #[cfg_attr(not(feature = "internal"), non_exhaustive)]
        #[serde(tag = "type", content = "data")]
        #[expect(clippy::large_enum_variant, reason = "a box would only be in the way of every match")]
        pub enum EventData {
            $(#[serde(rename = $kind)] $variant($data),)*
            /// A type from a later release.
            #[serde(untagged)]
            Unknown(UnknownEvent),
        }

        impl EventData {
            /// The event's `type`.
            pub fn kind(&self) -> &str {
                match self {
                    $(Self::$variant(_) => $kind,)*
                    Self::Unknown(unknown) => &unknown.kind,
                }
            }

            /// The event's `data`, as JSON.
            pub fn to_json(&self) -> serde_json::Result<String> {
                match self {
                    $(Self::$variant(data) => serde_json::to_string(data),)*
                    Self::Unknown(unknown) => serde_json::to_string(&unknown.data),
                }
            }

            /// Reads `data` as the type `kind`. An unknown type is no error; a known one of the wrong shape is.
            pub fn from_json(kind: &str, data: &str) -> serde_json::Result<Self> {
                Ok(match kind {
                    $($kind => Self::$variant(serde_json::from_str(data)?),)*
                    _ => Self::Unknown(UnknownEvent { kind: kind.to_owned(), data: serde_json::from_str(data)? }),
                })
            }
        }

        $(impl From<$data> for EventData {
            fn from(data: $data) -> Self {
                Self::$variant(data)
            }
        })*
    };
}

events! {
    "session.created" => SessionCreated(SessionCreated),
    "session.updated" => SessionUpdated(SessionUpdated),
    "session.imported" => SessionImported(SessionImported),
    "session.forked" => SessionForked(SessionForked),
    "session.left" => SessionLeft(SessionLeft),
    "rewind.started" => RewindStarted(RewindStarted),
    "rewind.failed" => RewindFailed(RewindFailed),
    "session.rewound" => SessionRewound(SessionRewound),
    "files.restored" => FilesRestored(FilesRestored),
    "worktree.closed" => WorktreeClosed(WorktreeClosed),
    "change.inspected" => ChangeInspected(ChangeInspected),
    "change.requested" => ChangeRequested(ChangeRequested),
    "change.action_started" => ActionStarted(ActionStarted),
    "change.action_finished" => ActionFinished(ActionFinished),
    "change.observed" => PullRequestObserved(PullRequestObserved),
    "change.sent_back" => ChangeSentBack(ChangeSentBack),
    "change.overlapped" => ChangeOverlapped(ChangeOverlapped),
    "change.paused" => ChangePaused(ChangePaused),
    "change.settled" => ChangeSettled(ChangeSettled),
    "change.ended" => ChangeEnded(ChangeEnded),
    "merge.started" => MergeStarted(MergeStarted),
    "merge.stopped" => MergeStopped(MergeStopped),
    "title.requested" => TitleRequested(TitleRequested),
    "title.set" => TitleSet(TitleSet),
    "message.queued" => MessageQueued(MessageQueued),
    "message.withdrawn" => MessageWithdrawn(MessageWithdrawn),
    "message.added" => MessageAdded(Message),
    "turn.started" => TurnStarted(TurnStarted),
    "turn.prepared" => TurnPrepared(TurnPrepared),
    "turn.checkpointed" => TurnCheckpointed(TurnCheckpointed),
    "turn.held" => TurnHeld(TurnHeld),
    "turn.released" => TurnReleased(TurnReleased),
    "turn.stopping" => TurnStopping(TurnStopping),
    "turn.finished" => TurnFinished(TurnFinished),
    "step.started" => StepStarted(StepStarted),
    "step.failed" => StepFailed(StepFailed),
    "skills.requested" => SkillsRequested(SkillsRequested),
    "skills.updated" => SkillsUpdated(SkillsUpdated),
    "instructions.loaded" => InstructionsLoaded(InstructionsLoaded),
    "expansion.started" => ExpansionStarted(ExpansionStarted),
    "expansion.finished" => ExpansionFinished(ExpansionFinished),
    "stop.checked" => StopChecked(StopChecked),
    "hooks.ran" => HooksRan(HooksRan),
    "agent.attached" => AgentAttached(AgentAttached),
    "agent.asked" => AgentAsked(AgentAsked),
    "agent.synced" => AgentSynced(AgentSynced),
    "agent.ended" => AgentEnded(AgentEnded),
    "plan.updated" => PlanUpdated(PlanUpdated),
    "child.started" => ChildStarted(ChildStarted),
    "child.answered" => ChildAnswered(ChildAnswered),
    "child.stopping" => ChildStopping(ChildStopping),
    "message.sent" => MessageSent(MessageSent),
    "note.sent" => NoteSent(NoteSent),
    "note.added" => NoteAdded(NoteAdded),
    "turn.waiting" => TurnWaiting(TurnWaiting),
    "command.detached" => CommandDetached(CommandDetached),
    "command.ending" => CommandEnding(CommandEnding),
    "command.finished" => CommandFinished(CommandFinished),
    "call.made" => CallMade(CallMade),
    "call.cancelled" => CallCancelled(CallCancelled),
    "guardian.judged" => GuardianJudged(GuardianJudged),
    "workflow.stepped" => WorkflowStepped(WorkflowStepped),
    "workflow.tried" => WorkflowTried(WorkflowTried),
    "schedule.progressed" => ScheduleProgressed(ScheduleRun),
    "schedule.saved" => ScheduleSaved(ScheduleSaved),
    "policy.decided" => PolicyDecided(PolicyDecided),
    "policy.changed" => PolicyChanged(PolicyChanged),
    "tool.started" => ToolStarted(ToolStarted),
    "tool.finished" => ToolFinished(ToolFinished),
    "interaction.opened" => InteractionOpened(InteractionOpened),
    "interaction.resolved" => InteractionResolved(InteractionResolved),
    "host.reached" => HostReached(HostReached),
    "compaction.requested" => CompactionRequested(CompactionRequested),
    "history.compacted" => HistoryCompacted(HistoryCompacted),
    "history.elided" => HistoryElided(HistoryElided),
    "warning.raised" => WarningRaised(Warning),
    "usage.recorded" => UsageRecorded(UsageRecorded),
    "budget.reached" => BudgetReached(BudgetReached),
    "environment.failed" => EnvironmentFailed(EnvironmentFailed),
    "watch.failed" => WatchFailed(WatchFailed),
    "event.damaged" => EventDamaged(EventDamaged),
    "event.removed" => EventRemoved(EventRemoved),
}

/// The mark that an event of a deleted session leaves, so that the feed has no gap. One more is appended at the end of
/// the feed, which tells those who follow it that the session has gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct EventRemoved {}

/// Replaces a stored event that cannot be read, so that readers of the feed are not blocked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct EventDamaged {
    pub error: String,
    /// The stored data, as it is.
    pub raw: String,
}

/// An event of a type that this release does not know.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct UnknownEvent {
    #[serde(rename = "type")]
    pub kind: String,
    pub data: Value,
}

/// A provisional piece of text, which the step's `message.added` or the call's `tool.finished` replaces.
///
/// A stream that is opened again repeats the pieces from the start. The pieces of a command's output may have gaps, if
/// it writes faster than the reader reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Delta {
    pub kind: DeltaKind,
    /// The number of the model call that is writing text or reasoning, as in `step.started`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u32>,
    /// The tool call that is writing output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call_id: Option<CallId>,
    /// How many UTF-8 bytes of the same kind and source come before this piece.
    pub offset: u64,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum DeltaKind {
    Text,
    Reasoning,
    /// What a tool call prints while it runs.
    Output,
    /// Why the session cannot write to its log just now, as when the disk is full. It keeps trying.
    Notice,
    /// A kind from a later release.
    #[serde(other)]
    Unknown,
}

/// What a live stream carries: an event, or `{"type": "delta", "data": {…}}`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(tag = "type", content = "data", rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "a box would only be in the way of every match")]
pub enum Update {
    Delta(Delta),
    #[serde(untagged)]
    Event(Event),
}

/// Written by hand, since the derived schema would wrap an event in `type` and `data` a second time.
impl utoipa::PartialSchema for Update {
    fn schema() -> RefOr<Schema> {
        let tag = ObjectBuilder::new().schema_type(Type::String).enum_values(Some(["delta"]));
        let delta = ObjectBuilder::new()
            .property("type", tag)
            .required("type")
            .property("data", Ref::from_schema_name("Delta"))
            .required("data");
        OneOfBuilder::new().item(delta).item(Ref::from_schema_name("Event")).into()
    }
}

impl ToSchema for Update {
    fn schemas(schemas: &mut Vec<(String, RefOr<Schema>)>) {
        schemas.push(("Delta".into(), <Delta as utoipa::PartialSchema>::schema()));
        Delta::schemas(schemas);
    }
}

/// Either kind of update, with its data not yet read.
#[derive(Deserialize)]
struct Envelope {
    seq: Option<u64>,
    session_id: Option<SessionId>,
    at: Option<Timestamp>,
    #[serde(rename = "type")]
    kind: String,
    data: Box<RawValue>,
}

impl Envelope {
    fn into_event<E: Error>(self) -> Result<Event, E> {
        let data = EventData::from_json(&self.kind, self.data.get());
        // A later release may use a value that this one has no name for, and a reader must get past that event.
        #[cfg(not(feature = "internal"))]
        let data = data.or_else(|_| {
            serde_json::from_str(self.data.get())
                .map(|data| EventData::Unknown(UnknownEvent { kind: self.kind.clone(), data }))
        });
        Ok(Event {
            seq: self.seq.ok_or_else(|| E::missing_field("seq"))?,
            session_id: self.session_id,
            at: self.at.ok_or_else(|| E::missing_field("at"))?,
            data: data.map_err(|error| E::custom(format_args!("in the data of {}: {error}", self.kind)))?,
        })
    }
}

impl<'de> Deserialize<'de> for Event {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Envelope::deserialize(deserializer)?.into_event()
    }
}

impl<'de> Deserialize<'de> for Update {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let envelope = Envelope::deserialize(deserializer)?;
        match envelope.kind.as_str() {
            "delta" => serde_json::from_str(envelope.data.get()).map(Self::Delta).map_err(Error::custom),
            _ => envelope.into_event().map(Self::Event),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(kind: &str, data: &str) -> String {
        format!(r#"{{"seq":7,"session_id":null,"at":"2026-01-02T03:04:05Z","type":"{kind}","data":{data}}}"#)
    }

    #[test]
    fn updates_are_written_as_they_were_read() {
        let delta = r#"{"type":"delta","data":{"kind":"text","attempt":1,"offset":0,"text":"a"}}"#.to_owned();
        for text in [line("turn.started", r#"{"turn":1}"#), line("later.type", r#"{"a":[1]}"#), delta] {
            let update: Update = serde_json::from_str(&text).unwrap();
            assert_eq!(serde_json::to_string(&update).unwrap(), text);
        }
    }

    #[test]
    #[cfg(not(feature = "internal"))]
    fn a_client_reads_what_a_later_release_adds() {
        let event: Event =
            serde_json::from_str(&line("turn.finished", r#"{"turn":1,"outcome":"later","text":""}"#)).unwrap();
        assert!(matches!(event.data, EventData::Unknown(_)) && event.data.kind() == "turn.finished");
        let rule = r#"{"verdict":"deny","subject":"later","pattern":"*","later":true}"#;
        assert_eq!(serde_json::from_str::<crate::Rule>(rule).unwrap().subject, crate::Subject::Unknown);
    }

    #[test]
    #[cfg(feature = "internal")]
    fn unknown_fields_are_ignored_but_a_wrong_shape_is_not() {
        let event: Event = serde_json::from_str(&line("turn.started", r#"{"turn":1,"later":true}"#)).unwrap();
        assert_eq!(event.data, TurnStarted { turn: 1, only_runs: None }.into());
        let error = serde_json::from_str::<Event>(&line("turn.started", r#"{"turn":"one"}"#)).unwrap_err();
        assert!(error.to_string().contains("turn.started"), "{error}");
    }
}
