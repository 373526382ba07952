//! Has Codex run one of Drover's own scripts, outside its sandbox. This is how the driver reads and writes files.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::rpc;

/// The `command/exec` request that runs `script` with these arguments.
pub(super) fn request(id: &str, script: &str, arguments: impl IntoIterator<Item = String>) -> Value {
    let command: Vec<_> = ["/bin/sh", "-c", script, "-"].map(str::to_owned).into_iter().chain(arguments).collect();
    let params = json!({
        "command": command,
        "cwd": "/",
        "env": {"PATH": "/usr/bin:/bin"},
        "sandboxPolicy": {"type": "dangerFullAccess"},
    });
    rpc::request(id, "command/exec", params)
}

/// The result of such a request.
#[derive(Deserialize)]
pub(super) struct Output {
    pub stdout: String,
}
