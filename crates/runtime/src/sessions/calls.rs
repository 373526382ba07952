//! Results of the tools that a client has declared for a session, and runs itself.
//!
//! `is_whole` tells `mask` that no more of the text will follow.

use drover_protocol::{CallId, CallResult, ToolOutcome};
use drover_requests::{Result, limits};
use drover_session::{Command, ToolResult};

use super::Sessions;

const MAX_RESULT_BYTES: usize = 256 << 10;

impl Sessions {
    /// Ends a call to such a tool with the client's result, in which secrets are masked.
    pub async fn return_call(&self, id: &str, call: CallId, CallResult { output, is_error }: CallResult) -> Result<()> {
        limits::check_length("the output", &output, MAX_RESULT_BYTES)?;

        let is_whole = true;
        let result =
            ToolResult::new(if is_error { ToolOutcome::Error } else { ToolOutcome::Ok }, self.mask(&output, is_whole));
        self.submit(id, Command::Returned { call, result }).await.map(drop)
    }
}
