//! External agents are held to a turn's limits too.

use drover_testkit::{Reply, assert_holds, say};
use serde_json::json;

use super::{
    Agent::{Claude, Codex},
    declare, resolve, started,
};

#[tokio::test]
#[ignore = "needs Codex and Claude Code, which scripts/test installs"]
async fn a_turns_limit_holds_an_agents_model_call_and_asks() {
    let drover = started().await;
    declare(&drover, "turn_limits.unpriced_tokens = 30");
    for agent in [Codex, Claude] {
        let mark = format!("MARK-{agent:?}");
        drover.model.on(&mark, [agent.shell("echo >> n; wc -l < n")]);
        let session = drover.begin_with(&mark, agent.fields("auto")).await;
        assert_holds(&resolve(&drover, json!({"decision": "allow"})).await["body"], "has used 30 tokens");
        resolve(&drover, json!({"decision": "deny"})).await;
        assert_eq!(drover.event(&session, "turn.finished", 1).await["outcome"], "failed");
        assert_eq!(drover.model.seen(&mark).len(), 4);
    }
}

#[tokio::test]
#[ignore = "needs Codex and Claude Code, which scripts/test installs"]
async fn an_agent_that_repeats_a_failing_command_is_paused_until_a_person_answers() {
    let drover = started().await;
    drover.model.on("was restarted", [say("resumed")]);
    for agent in [Codex, Claude] {
        let mark = format!("MARK-{agent:?}");
        drover.model.on(&mark, [agent.shell("echo 1 failed in 0.${RANDOM}s; exit 1")]);
        let session = drover.begin_with(&mark, agent.fields("full")).await;
        let asked = drover.pending().await;
        assert_holds(&asked["body"], "has failed 10 times");
        drover.event(&session, "agent.ended", 1).await;
        assert_holds(&drover.events(&session, "message.added").await, "You are repeating");
        drover.allow(&asked).await;
        assert_eq!(drover.finish(&session).await, "resumed");
    }
}

#[tokio::test]
#[ignore = "needs Codex and Claude Code, which scripts/test installs"]
async fn an_agent_under_its_own_login_is_paused_at_the_tokens_that_it_reports() {
    let drover = started().await;
    declare(&drover, "turn_limits.unpriced_tokens = 30");
    drover.model.on("was restarted", [say("resumed")]);
    for agent in [Codex, Claude] {
        let mark = format!("MARK-{agent:?}");
        let step = agent.shell("echo >> n; wc -l < n");
        drover.model.on(&mark, [step.clone(), step.clone(), step, Reply::new().stall()]);
        let session = drover.begin_with(&mark, agent.sign_in(&drover, super::logins::Login::Own, "auto")).await;
        let asked = drover.pending().await;
        assert_holds(&asked["body"], "that use their own login have used 3");
        drover.event(&session, "agent.ended", 1).await;
        drover.allow(&asked).await;
        assert_eq!(drover.finish(&session).await, "resumed");
    }
}
