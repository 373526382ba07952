//! Runs the command that prints a server's headers, such as a token that does not last.

use std::{collections::BTreeMap, time::Duration};

use tokio::{io::AsyncReadExt, time::timeout};

use crate::{Program, Supervisor};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_OUTPUT_BYTES: u64 = 64 << 10;

/// Gives the headers that `helper` prints. Its stderr goes to the server's log. No error quotes its stdout, which is
/// secret.
pub(crate) async fn run<T>(helper: &Program, supervisor: &Supervisor<T>) -> Result<BTreeMap<String, String>, String> {
    let headers = async {
        let mut child = helper.start()?;
        // The program is ended when its input closes, which `wait` would do at once.
        let _input = child.stdin.take();
        let last_stderr_line = supervisor.listen(child.stderr.take());
        let mut printed = Vec::new();
        let mut output = child.stdout.take().ok_or("its input and output could not be opened")?.take(MAX_OUTPUT_BYTES);
        output.read_to_end(&mut printed).await.map_err(|error| error.to_string())?;
        if output.limit() == 0 {
            return Err(format!("it printed more than {} KiB", MAX_OUTPUT_BYTES >> 10));
        }
        let status = child.wait().await.map_err(|error| error.to_string())?;
        if !status.success() {
            return Err(format!("{status} {}", last_stderr_line.await.unwrap_or_default()).trim_end().to_owned());
        }
        serde_json::from_str(String::from_utf8_lossy(&printed).trim_start_matches('\u{feff}'))
            .map_err(|_| "it must print a JSON object whose values are strings".to_owned())
    };
    let headers = timeout(TIMEOUT, headers).await.unwrap_or_else(|_| Err(format!("it took more than {TIMEOUT:?}")));
    headers.map_err(|why| format!("its headers helper failed: {why}"))
}
