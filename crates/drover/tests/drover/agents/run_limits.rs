//! External agents are held to a run's rules and limits too.

use drover_testkit::say;

use super::{
    Agent::{self, Claude, Codex, Opencode},
    logins::Login,
    started,
};

async fn is_denied_and_stopped(agent: Agent, login: Login) {
    let drover = started().await;
    let fields = agent.sign_in(&drover, login, "auto");
    let name = agent.name();
    let mut run = vec!["run", "--mode", "auto", "--agent", &name];
    run.extend(fields["model"].as_str().into_iter().flat_map(|model| ["--model", model]));

    // The agent's own note about a denial may begin another turn of its own.
    drover.model.otherwise(say("done"));
    drover.model.on("ASKS", [agent.shell("touch asked"), say("done")]);
    let flags = ["--deny-asks", "--ask", "command touch *", "ASKS"];
    drover.cli(&[&run[..], &flags].concat()).await.exits(0).says("1 action was denied").says("touch asked");
    assert!(!drover.work.join("asked").exists());
    assert!(drover.model.requests().iter().any(|request| request.mentions("nobody can be asked in this run")));

    // The first run's rule is gone.
    drover.model.on("LOOPS", [agent.shell("touch n; echo step >> n; wc -l < n")]);
    drover.cli(&["run", "--continue", "--max-steps", "2", "LOOPS"]).await.exits(1).says("its limit of 2 steps");
    assert_eq!(drover.read("n"), "step\nstep\n");

    drover.model.on("SPENDS", [agent.shell("echo >> m; wc -l < m")]);
    drover.cli(&["run", "--continue", "--budget-tokens", "20", "SPENDS"]).await.exits(1).says("budget is spent");
    if login == Login::Own {
        drover.cli(&["run", "--continue", "--budget-usd", "1", "SPENDS"]).await.exits(1).says("a budget in tokens");
    }
}

#[tokio::test]
#[ignore = "needs Codex, which scripts/test installs"]
async fn codex() {
    is_denied_and_stopped(Codex, Login::Own).await;
}

#[tokio::test]
#[ignore = "needs Claude Code, which scripts/test installs"]
async fn claude() {
    is_denied_and_stopped(Claude, Login::Own).await;
}

#[tokio::test]
#[ignore = "needs opencode, which scripts/test installs"]
async fn opencode() {
    is_denied_and_stopped(Opencode, Login::Gateway).await;
}

#[tokio::test]
#[ignore = "needs Codex and Claude Code, which scripts/test installs"]
async fn a_signed_in_agent_is_offered_when_there_is_no_model_and_then_used_by_default() {
    let drover = started().await;
    let settings = drover.read("../home/.drover/config.toml");
    drover.write_settings(&settings[settings.find("[agents.codex]").unwrap()..]);
    Claude.sign_in(&drover, Login::Own, "auto");
    let refusal = drover.cli(&["run", "MARK"]).await.exits(2).says("drover run --agent claude TASK");
    refusal.says("Codex is installed but not signed in");

    drover.write("../home/.codex/auth.json", r#"{"OPENAI_API_KEY": "not-a-key"}"#);
    drover.model.on("MARK", [say("hello")]);
    let mut run = drover_testkit::Process::in_terminal(drover.command(&["run", "MARK"]));
    run.shows("2. Use Codex, which is signed in").await;
    run.shows("Type a number").await;
    run.send("1\n");
    run.finish().await.exits(0).prints("hello");
    assert_eq!(drover.get("/sessions").await["items"][0]["agent"], "claude");
    drover.cli(&["run", "MARK"]).await.exits(0).prints("hello");
    drover.cli(&["agents", "--default", "native"]).await.exits(0);
    drover.cli(&["run", "MARK"]).await.exits(2).says("no model was found");
}
