//! Skills and commands reach an external agent filled in, and once.

use drover_testkit::say;
use serde_json::json;

use super::{Agent, started};

async fn gets_each_skill_once(agent: Agent) {
    let drover = started().await;
    let skill = |name: &str| {
        format!("---\nname: {name}\ndescription: LISTED-{name}\n---\nBODY-{name} $0 !`echo {name} >> runs; echo OUT`")
    };
    for name in ["typed", "named", "called"] {
        drover.write(&format!(".agents/skills/{name}/SKILL.md"), skill(name));
    }
    drover.write("notes.txt", "FILE-TEXT");
    drover.model.on("MARK", [agent.drovers("skill", json!({"name": "called", "args": "c"})), say("done")]);
    let session = drover.begin_with("MARK @notes.txt $named b", agent.fields("auto")).await;
    drover.finish(&session).await;
    drover.model.on("AGAIN", [say("done")]);
    drover.message(&session, "/typed a AGAIN").await;
    drover.finish_turn(&session, 2).await;
    let request = drover.model.last("AGAIN").body.to_string();
    for words in
        ["typed a OUT", "named b OUT", "called c OUT", "BODY-typed", "BODY-named", "FILE-TEXT", "LISTED-called"]
    {
        assert_eq!(request.matches(words).count(), 1, "{words} in {request}");
    }
    assert_eq!(drover.read("runs"), "named\ncalled\ntyped\n");
}

#[tokio::test]
#[ignore = "needs the agents, which scripts/test installs"]
async fn codex_gets_each_skill_once() {
    gets_each_skill_once(Agent::Codex).await;
}

#[tokio::test]
#[ignore = "needs the agents, which scripts/test installs"]
async fn claude_gets_each_skill_once() {
    gets_each_skill_once(Agent::Claude).await;
}

#[tokio::test]
#[ignore = "needs the agents, which scripts/test installs"]
async fn opencode_gets_each_skill_once() {
    gets_each_skill_once(Agent::Opencode).await;
}
