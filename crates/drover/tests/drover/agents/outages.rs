//! External agents whose provider is down, or whose subscription has reached its usage limit.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use drover_client::protocol::Timestamp;
use drover_testkit::{Drover, Reply, assert_holds, say};
use serde_json::{Value, json};

use super::{
    Agent::{self, Claude, Codex, Opencode},
    declared,
    logins::{CLAUDE_SETTINGS, Login, set},
    started,
};

#[tokio::test]
#[ignore = "needs the agents, which scripts/test installs"]
async fn an_agent_waits_out_an_outage_at_the_gateway_across_a_crash() {
    let mut drover = started().await;
    let is_up = Arc::new(AtomicBool::new(false));
    let mut sessions = Vec::new();
    for agent in [Codex, Claude, Opencode] {
        let (mark, is_up) = (format!("MARK-{agent:?}"), is_up.clone());
        let second =
            Reply::with(move |_| if is_up.load(Ordering::Relaxed) { say("done") } else { Reply::status(503, "{}") });
        drover.model.on(&mark, [agent.shell("echo x >> ran"), second]);
        sessions.push(drover.begin_with(&mark, agent.fields("full")).await);
    }
    for session in &sessions {
        assert_eq!(drover.event(session, "step.failed", 2).await["outage"]["failures"], 2);
    }
    drover.crash().await;
    is_up.store(true, Ordering::Relaxed);
    drover.start().await;
    for session in &sessions {
        assert_eq!(drover.finish(session).await, "done");
    }
    assert_eq!(drover.read("ran"), "x\nx\nx\n");
}

/// How the agent's provider refuses a subscriber whose limit resets in this many seconds.
fn usage_limit(agent: Agent, seconds: i64) -> Reply {
    Reply::with(move |_| {
        let reset = Timestamp::now().as_millis() / 1000 + seconds;
        if agent == Codex {
            Reply::status(429, json!({"error": {"type": "usage_limit_reached", "resets_at": reset}}))
                .header("x-codex-primary-used-percent", "100.0")
                .header("x-codex-primary-window-minutes", 300)
                .header("x-codex-primary-reset-at", reset)
        } else {
            Reply::status(429, json!({"type": "error", "error": {"type": "rate_limit_error", "message": "limit"}}))
                .header("anthropic-ratelimit-unified-status", "rejected")
                .header("anthropic-ratelimit-unified-representative-claim", "five_hour")
                .header("anthropic-ratelimit-unified-reset", reset)
        }
    })
}

/// Gives the fields of a session whose agent takes the scripted model for its subscription.
fn subscribe(drover: &Drover, agent: Agent) -> Value {
    let fields = agent.sign_in(drover, Login::Own, "full");
    if agent == Claude {
        // With any other kind of token, Claude Code takes the refusal for a plain rate limit.
        let variables = json!({
            "ANTHROPIC_BASE_URL": drover.model.url(), "CLAUDE_CODE_OAUTH_TOKEN": "own-login",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "ENABLE_TOOL_SEARCH": "false",
        });
        set(drover, CLAUDE_SETTINGS, "env", variables);
    }
    fields
}

#[tokio::test]
#[ignore = "needs Codex and Claude Code, which scripts/test installs"]
async fn an_agent_at_its_usage_limit_goes_on_after_the_reset() {
    let drover = started().await;
    let mut sessions = Vec::new();
    for agent in [Codex, Claude] {
        let mark = format!("MARK-{agent:?}");
        drover.model.on(&mark, [agent.shell("echo x >> ran"), Reply::in_turn([usage_limit(agent, 3), say("done")])]);
        sessions.push(drover.begin_with(&mark, subscribe(&drover, agent)).await);
    }
    for session in &sessions {
        assert_eq!(drover.finish(session).await, "done");
        let failed = drover.event(session, "step.failed", 1).await;
        assert_holds(&failed["error"], "has reached its usage limit");
        assert_eq!(failed["remedy"]["type"], "restart_agent");
    }
    assert_eq!(drover.read("ran"), "x\nx\n");
}

#[tokio::test]
#[ignore = "needs Codex, which scripts/test installs"]
async fn an_agent_at_its_usage_limit_hands_over_to_its_fallback() {
    let mut drover = declared("").await;
    let settings = std::fs::read_to_string(drover.home.join("config.toml")).expect("the settings");
    drover.write_settings(settings.replace("[agents.codex]", "[agents.codex]\nfallback = \"native\""));
    drover.start().await;
    let second = Reply::in_turn([usage_limit(Codex, 3600), say("taken")]);
    drover.model.on("MARK", [Codex.shell("echo OUT-$((6 * 7))"), second]);
    let session = drover.begin_with("MARK", subscribe(&drover, Codex)).await;
    assert_eq!(drover.finish(&session).await, "taken");
    assert_holds(&drover.events(&session, "warning.raised").await, "the agent native continues the session");
    let last = drover.model.last("MARK");
    assert!(last.path.ends_with("/chat/completions") && last.mentions("OUT-42"));
    assert_eq!(drover.get("/sessions?agent=native").await["items"][0]["id"], session);
}
