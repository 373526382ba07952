//! Skills and commands reach an external agent filled in, and once.

use drover_testkit::say;
use serde_json::json;

use super::{
    Agent,
    logins::{Login, with_each_login},
    started,
};

async fn gets_each_skill_once(agent: Agent, login: Login) {
    let drover = started().await;
    let skill = |name: &str| {
        format!("---\nname: {name}\ndescription: LISTED-{name}\n---\nBODY-{name} $0 !`echo {name} >> runs; echo OUT`")
    };
    for (folder, name) in [("../home/.claude", "typed"), (".agents", "named"), ("../home/.agents", "called")] {
        drover.write(&format!("{folder}/skills/{name}/SKILL.md"), skill(name));
    }
    drover.write("../home/.claude/commands/git/Fix.md", "LISTED-command");
    drover.write("notes.txt", "FILE-TEXT");
    drover.model.on("MARK", [agent.drovers("skill", json!({"name": "called", "args": "c"})), say("done")]);
    let session = drover.begin_with("MARK @notes.txt $named b", agent.sign_in(&drover, login, "auto")).await;
    drover.finish(&session).await;
    drover.model.on("AGAIN", [say("done")]);
    drover.message(&session, "/typed a AGAIN").await;
    drover.finish_turn(&session, 2).await;
    let request = drover.model.last("AGAIN").body.to_string();
    for words in [
        "typed a OUT",
        "named b OUT",
        "called c OUT",
        "BODY-typed",
        "BODY-named",
        "FILE-TEXT",
        "LISTED-called",
        "LISTED-typed",
        "LISTED-command",
    ] {
        assert_eq!(request.matches(words).count(), 1, "{words} in {request}");
    }
    assert_eq!(drover.read("runs"), "named\ncalled\ntyped\n");
}

with_each_login!([gets_each_skill_once]);
