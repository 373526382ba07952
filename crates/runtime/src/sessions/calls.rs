//! The tools that a session's caller brings.

use drover_protocol::{CallId, CallResult, ToolOutcome};
use drover_requests::{Result, limits};
use drover_session::{Command, ToolResult};

use super::Sessions;

const MAX_RESULT_BYTES: usize = 256 << 10;

impl Sessions {
    pub async fn return_call(&self, id: &str, call: CallId, CallResult { output, is_error }: CallResult) -> Result<()> {
        limits::length("the output", &output, MAX_RESULT_BYTES)?;

        let result =
            ToolResult::new(if is_error { ToolOutcome::Error } else { ToolOutcome::Ok }, self.mask(&output, true));
        self.submit(id, Command::Returned { call, result }).await.map(drop)
    }
}
