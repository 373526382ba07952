//! Errors, as RFC 9457 problem documents.
//!
//! [`Error`] is what the runtime's services fail with, and a [`Refusal`] is a session's reason for not taking a
//! command. Each gets an HTTP status here, and a stable `code` for programs.

use axum::{
    Json,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use drover_runtime::{Error, Refusal};

pub(crate) type Result<T, E = Problem> = std::result::Result<T, E>;

#[derive(Debug)]
pub(crate) struct Problem {
    pub status: StatusCode,
    pub code: &'static str,
    pub detail: String,
}

impl Problem {
    pub fn new(status: StatusCode, code: &'static str, detail: impl ToString) -> Self {
        Self { status, code, detail: detail.to_string() }
    }

    /// Replaces a message about a bad field by the shape that the body must have. The usual message quotes the value,
    /// which may be a secret.
    pub fn without_values(self, shape: &str) -> Self {
        match self.code {
            "bad_field" => Self { detail: format!("the body must be {shape}"), ..self },
            _ => self,
        }
    }

    pub fn internal(cause: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", cause)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Self { status, code, detail } = self;
        if status == StatusCode::INTERNAL_SERVER_ERROR {
            tracing::error!("{detail}");
        }
        let title = status.canonical_reason().unwrap_or_default().to_owned();
        let document = drover_protocol::Problem { title, status: status.as_u16(), code: code.to_owned(), detail };
        (status, [(header::CONTENT_TYPE, "application/problem+json")], Json(document)).into_response()
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let (status, code) = match &error {
            Error::Store(cause) => return cause.clone().into(),
            Error::NotFound { .. } => (StatusCode::NOT_FOUND, "not_found"),
            Error::Ambiguous { .. } => (StatusCode::CONFLICT, "ambiguous_id"),
            Error::Invalid { code, .. } => (StatusCode::UNPROCESSABLE_ENTITY, *code),
            Error::Conflict { code, .. } => (StatusCode::CONFLICT, *code),
            Error::Unreachable(_) => (StatusCode::BAD_GATEWAY, "environment_unreachable"),
            Error::Refused(Refusal::NothingToUndo(_)) => (StatusCode::CONFLICT, "nothing_to_undo"),
            Error::Unavailable { code, .. } => (StatusCode::SERVICE_UNAVAILABLE, *code),
            Error::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            Error::Resolved { .. } | Error::Refused(Refusal::NotPending) => (StatusCode::CONFLICT, "already_resolved"),
            Error::Quarantined(_) => (StatusCode::CONFLICT, "set_aside"),
            Error::Busy => (StatusCode::TOO_MANY_REQUESTS, "busy"),
            Error::Stopping => (StatusCode::SERVICE_UNAVAILABLE, "stopping"),
            Error::Refused(Refusal::QueueFull) => (StatusCode::TOO_MANY_REQUESTS, "queue_full"),
            Error::Refused(Refusal::NotQueued) => (StatusCode::CONFLICT, "not_queued"),
            Error::Refused(Refusal::Unsupported(..)) => (StatusCode::CONFLICT, "unsupported"),
            Error::Refused(Refusal::TooWide(_)) => (StatusCode::CONFLICT, "too_wide"),
            Error::Refused(Refusal::Completed) => (StatusCode::CONFLICT, "run_completed"),
            Error::Refused(Refusal::NotWaiting) => (StatusCode::CONFLICT, "not_waiting"),
            Error::Refused(Refusal::NotIdle) => (StatusCode::CONFLICT, "not_idle"),
            Error::Refused(Refusal::NoChange) => (StatusCode::CONFLICT, "no_worktree"),
            Error::Refused(Refusal::ChangeRefused(_)) => (StatusCode::CONFLICT, "change_refused"),
            Error::Refused(Refusal::ScheduleEdited) => (StatusCode::CONFLICT, "schedule_edited"),
            Error::Refused(Refusal::TitleGiven) => (StatusCode::CONFLICT, "title_given"),
            Error::Refused(Refusal::NothingTo(_)) => (StatusCode::CONFLICT, "empty_session"),
            Error::Refused(Refusal::Broken(_)) | Error::Internal(_) => return Self::internal(error),
        };
        Self::new(status, code, error)
    }
}

impl From<drover_store::Error> for Problem {
    fn from(error: drover_store::Error) -> Self {
        use drover_store::Error::{
            BadCursor, Closed, Conflict, Damaged, Down, Elsewhere, Failed, Full, Newer, NotEmpty,
        };
        match error {
            Full => Self::new(StatusCode::INSUFFICIENT_STORAGE, "disk_full", error),
            BadCursor(_) => Self::new(StatusCode::BAD_REQUEST, "bad_query", error),
            Conflict => Self::new(StatusCode::CONFLICT, "conflict", error),
            Closed => Self::new(StatusCode::SERVICE_UNAVAILABLE, "stopping", error),
            Down(_) => Self::new(StatusCode::SERVICE_UNAVAILABLE, "store_down", error),
            Elsewhere | NotEmpty | Damaged(_) | Newer { .. } | Failed(_) => Self::internal(error),
        }
    }
}

impl From<drover_config::Error> for Problem {
    fn from(error: drover_config::Error) -> Self {
        match &error {
            drover_config::Error::Invalid(_) => Self::new(StatusCode::UNPROCESSABLE_ENTITY, "bad_settings", error),
            drover_config::Error::Io { cause, .. } if cause.kind() == std::io::ErrorKind::StorageFull => {
                Self::new(StatusCode::INSUFFICIENT_STORAGE, "disk_full", error)
            }
            _ => Self::internal(error),
        }
    }
}
