//! What a plugin gives to an external agent.

use drover_testkit::say;

use super::{Agent, started};
use crate::machines::by_hand;

#[tokio::test]
#[ignore = "needs Codex and Claude Code"]
async fn a_plugins_program_is_on_the_path_and_hides_no_other() {
    let drover = started().await;
    for name in ["kit-tool", "tee"] {
        drover.write(&format!("kit/bin/{name}"), format!("#!/bin/sh\necho {name}\n"));
    }
    by_hand(&drover, "chmod +x kit/bin/*");
    drover.cli(&["plugins", "add", "kit", "--yes"]).await.exits(0).says("provides the program kit-tool");
    for agent in [Agent::Codex, Agent::Claude] {
        let name = agent.name();
        let prompt = format!("RUN-{name}");
        drover.model.on(&prompt, [agent.shell(&format!("kit-tool 2>&1 | tee {name}.txt")), say("done")]);
        drover.cli(&["run", "--agent", &name, "--model", "chat/m", &prompt]).await.exits(0);
        assert_eq!(drover.read(&format!("{name}.txt")), "kit-tool\n", "{name}");
    }
}
