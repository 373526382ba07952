//! Interactions: the one shape of everything that waits for a person.
//!
//! A [`Rule`] is one line of the policy, such as `allow command cargo test *`. An [`Ancestor`] is a session's parent,
//! or one further up. A [`SecretId`] names variables that are stored encrypted beside the log.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use crate::{Ancestor, CallId, InteractionId, Mode, Rule, SecretId, SessionId, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum InteractionKind {
    /// Takes `allow` or `deny`.
    Approval,
    /// Takes `submit`, with `{"answer": …}` as its content.
    Question,
    /// Takes `submit`, with what its schema describes.
    Form,
    /// A value from a later release.
    #[cfg(not(feature = "internal"))]
    #[serde(other)]
    Unknown,
}

/// What a person is asked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Request {
    pub kind: InteractionKind,
    pub title: String,
    /// Plain text, unless `markdown` is set. For a command, the command itself, whole.
    pub body: String,
    /// Whether the body is Markdown, as a plan is.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub markdown: bool,
    /// For a change to a file, the unified diff.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
    /// The rules that an `allow` with a scope would add. If there are none, it takes no scope but `once`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<Rule>,
    /// The JSON Schema that a submitted answer must fit. Values marked `writeOnly` are never logged in clear.
    pub response_schema: Option<Value>,
    /// Whether it takes `dismiss`.
    pub dismissible: bool,
}

#[cfg(feature = "internal")]
impl Request {
    pub fn approval(title: impl Into<String>, body: impl Into<String>) -> Self {
        let kind = InteractionKind::Approval;
        let title = title.into();
        let body = body.into();
        Self {
            kind,
            title,
            body,
            markdown: false,
            diff: None,
            rules: Vec::new(),
            response_schema: None,
            dismissible: false,
        }
    }
}

/// `GET /interactions/{id}`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Interaction {
    pub id: InteractionId,
    pub session_id: Option<SessionId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session_title: Option<String>,
    /// The sessions above that one, from the topmost down to its parent.
    #[serde(default)]
    pub ancestors: Vec<Ancestor>,
    pub status: InteractionStatus,
    #[serde(flatten)]
    pub request: Request,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    /// The answer, once it is `resolved`.
    pub resolution: Option<Resolution>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum InteractionStatus {
    Pending,
    Resolved,
    /// Its turn or its command ended before anyone answered.
    Withdrawn,
    /// A value from a later release.
    #[cfg(not(feature = "internal"))]
    #[serde(other)]
    Unknown,
}

/// The query of `GET /interactions`, which returns a page of interactions, the oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, IntoParams)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[into_params(parameter_in = Query)]
pub struct InteractionQuery {
    #[param(inline)]
    pub status: Option<InteractionStatus>,
    /// A session's id, or a unique prefix of it. Those of its descendants are included.
    pub session_id: Option<String>,
    /// The `next` value of the previous page.
    pub after: Option<String>,
    pub limit: Option<u32>,
}

/// The body of `POST /interactions/{id}/resolution`, which returns the [`Interaction`]. The first answer wins: the same
/// again gets 200, another 409, and one that does not fit 422.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct Resolution {
    pub decision: Decision,
    /// Why the person decided so. The model is told.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    /// The answer to a question or a form, with `submit`.
    pub content: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    /// With `allow`: where the request's `rules` apply from now on.
    pub scope: Option<Scope>,
}

impl Resolution {
    pub fn new(decision: Decision) -> Self {
        Self { decision, reason: None, content: None, scope: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Allow,
    Deny,
    /// Close it without an answer. Only a `dismissible` request takes this.
    Dismiss,
    /// Answer a question or a form, with `content`.
    Submit,
    /// A value from a later release.
    #[cfg(not(feature = "internal"))]
    #[serde(other)]
    Unknown,
}

/// What an `allow` covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// Only this request.
    Once,
    /// Also what the request's `rules` allow, for the rest of the session.
    Session,
    /// Also what those rules allow, in every session of this project.
    Project,
    /// Also what those rules allow, in every project.
    Always,
    /// A value from a later release.
    #[cfg(not(feature = "internal"))]
    #[serde(other)]
    Unknown,
}

/// A session has started to wait for a person.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct InteractionOpened {
    pub id: InteractionId,
    /// The tool call that waits for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call_id: Option<CallId>,
    /// The host that a sandboxed command waits to reach. Such an approval belongs to no call, and the turn continues
    /// meanwhile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(flatten)]
    pub request: Request,
    /// What exactly is approved. For an edit, a hash of the file that the diff was made from: the change is refused if
    /// the file no longer has it. For a budget, how far it had been spent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "basis")]
    pub approval_subject: Option<String>,
    /// The rules that an `allow` adds until the turn ends, whatever its scope.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<Rule>,
    /// The mode that an `allow` puts the session in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
    /// When it is denied or dismissed, if nobody has answered.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub expires_at: Option<Timestamp>,
}

#[cfg(feature = "internal")]
impl InteractionOpened {
    pub fn new(id: InteractionId, call_id: Option<CallId>, request: Request) -> Self {
        Self {
            id,
            call_id,
            host: None,
            request,
            approval_subject: None,
            grants: Vec::new(),
            mode: None,
            expires_at: None,
        }
    }
}

/// An interaction has been answered or withdrawn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct InteractionResolved {
    pub id: InteractionId,
    /// Null if it was withdrawn. In its content, each `writeOnly` value is replaced by the name of a variable.
    pub resolution: Option<Resolution>,
    /// Those variables, which the session's commands see from now on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<SecretId>,
}
