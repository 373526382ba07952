//! Usage, budgets and rate limits.

use drover_testkit::{Events, Reply, Usage, assert_holds, say};
use serde_json::json;

use crate::{complete, installed, new_key, shell, started, text};

const PRICES: &str = "[models.'chat/m']\ninput_price = 2\noutput_price = 10\ncache_read_price = 1";

#[tokio::test]
async fn every_call_is_metered_to_its_session_or_key() {
    let mut drover = installed().await;
    drover.configure("fast = 'gemini/small'", PRICES);
    drover.start().await;
    let mut feed = Events::open(drover.api("GET", "/feed")).await;
    let usage = Usage { input: 1_000_000, cached: 500_000, output: 100_000, reasoning: 0 };
    drover.model.otherwise(say("a").usage(usage));
    drover.model.on_aside("title", say("A title"));
    let session = drover.begin_with("hello", json!({"title": null})).await;
    drover.event(&session, "title.set", 2).await;
    drover.finish(&session).await;
    complete(&drover, &new_key(&drover, &["ci"]).await, "chat/m").await;
    let live = feed.find(|event| event["type"] == "usage.recorded" && event["data"]["key_id"].is_string()).await;
    assert_eq!(live["data"]["spend"]["cost_usd"], 2.5);

    let metrics = drover.send(drover.request("GET", "/metrics").bearer_auth(drover.token())).await.text;
    assert_holds(&metrics, "drover_model_cost_usd_total{model=\"chat/m\"} 5.0\n");
    assert_holds(&metrics, "drover_model_tokens_total{model=\"chat/m\",type=\"cache_read\"} 1000000\n");

    drover.terminate().await;
    drover.start().await;
    let rows = async |by| {
        let report = drover.get(&format!("/usage?by={by}")).await;
        let row =
            |row: &serde_json::Value| json!([row["name"], row["spend"]["calls"], row["spend"]["cost_usd"]]).to_string();
        let mut rows: Vec<_> = report["items"].as_array().unwrap().iter().map(row).collect();
        rows.sort();
        rows.join(" ")
    };
    assert_eq!(rows("model").await, "[null,1,null] [null,2,5.0]");
    assert_eq!(rows("key").await, r#"["ci",1,2.5] [null,2,2.5]"#);
    assert_eq!(rows("session").await, r#"["A title",2,2.5] [null,1,2.5]"#);
    drover.cli(&["usage", "--by", "model"]).await.exits(0).prints("50%").prints("$5.0000 + unknown");
    drover.cli(&["usage", "--until", "2001-01-01"]).await.exits(0).prints("total  0");
    drover.cli(&["usage", "--since", "yesterday"]).await.exits(2).says("YYYY-MM-DD");
}

#[tokio::test]
async fn a_session_at_its_cap_asks_in_the_inbox() {
    let mut drover = started().await;
    drover.configure("budgets.session.tokens = 30", "");
    drover.model.on("MARK", [shell("echo >> n; wc -l < n")]);
    let session = drover.begin("MARK").await;
    let asked = drover.pending().await;
    assert_holds(&asked["body"], "30 of 30 tokens");
    drover.terminate().await;
    drover.start().await;
    drover.allow(&asked).await;
    let again = drover.event(&session, "interaction.opened", 2).await;
    assert_holds(&again["body"], "60 of 30 tokens");
    drover.resolve(&again, json!({"decision": "deny"})).await;
    assert_eq!(drover.event(&session, "turn.finished", 1).await["outcome"], "failed");
    assert_eq!(drover.model.seen("MARK").len(), 4);
}

#[tokio::test]
async fn a_key_at_any_cap_gets_429() {
    let drover = started().await;
    drover.configure("", PRICES);
    let key = new_key(&drover, &["ci", "--usd", "0.00005"]).await;
    assert_eq!(complete(&drover, &key, "chat/m").await.status, 200);
    let refusal = complete(&drover, &key, "chat/m").await;
    assert_eq!((refusal.status, text(&refusal.json["error"]["code"])), (429, "insufficient_quota"));
    drover.cli(&["keys", "update", "ci", "--no-budget"]).await.exits(0);
    for scope in ["key", "day", "month"] {
        assert_eq!(complete(&drover, &key, "chat/m").await.status, 200);
        drover.attempt("PATCH", "/settings", json!({"budgets": {scope: {"tokens": 15}}})).await;
        let refusal = complete(&drover, &key, "chat/m").await;
        assert_eq!((refusal.status, refusal.headers.contains_key("retry-after")), (429, scope != "key"));
        assert_holds(&refusal.text, scope);
        drover.attempt("PATCH", "/settings", json!({"budgets": null})).await;
    }
    assert_eq!(drover.model.requests().len(), 4);
}

#[tokio::test]
async fn a_budget_in_dollars_warns_of_a_model_with_no_price() {
    let drover = installed().await;
    drover.configure("budgets.day.usd = 5", "");
    drover.model.on("MARK", [say("done")]);
    drover.cli(&["run", "MARK"]).await.exits(0).says("the price of chat/m is unknown");
}

#[tokio::test]
async fn when_every_key_is_rate_limited_a_turn_sleeps_through_a_crash_and_goes_on() {
    let mut drover = installed().await;
    drover.configure("", "retries = 0");
    drover.start().await;
    drover.model.on("MARK", [Reply::in_turn([Reply::status(429, "{}").header("retry-after", 2), say("done")])]);
    let session = drover.begin("MARK").await;
    let failed = drover.event(&session, "step.failed", 1).await;
    assert_eq!(failed["cause"], "rate_limit");
    drover.restart().await;
    drover.finish(&session).await;
    let log = drover.log(&format!("/sessions/{session}/events")).await;
    let resumed = log.iter().rfind(|event| event["type"] == "step.started").unwrap();
    let moment = |value: &serde_json::Value| {
        serde_json::from_value::<drover_client::protocol::Timestamp>(value.clone()).unwrap()
    };
    assert!(moment(&resumed["at"]) >= moment(&failed["retry_at"]));
}

#[tokio::test]
async fn budgets_and_prices_name_an_error_that_keeps_them_from_applying() {
    let drover = crate::installed().await;
    drover.configure("", "[budgets.day]\ntokens = '5000'\n[models.'chat/m']\ninput_price = 'one'");
    drover.cli(&["budgets", "set", "day", "--usd", "3"]).await.exits(2).says("do not apply").says("config.toml:");
    drover.cli(&["prices"]).await.exits(0).says("warning: config.toml:");
}

#[tokio::test]
async fn the_command_line_sets_changes_and_removes_budgets_and_prices() {
    let drover = started().await;
    drover.configure("", "[models.'chat/m']\ncontext_window = 50000");
    let cli = async |words: &str| drover.cli(&words.split(' ').collect::<Vec<_>>()).await;
    let advice = "drover prices set chat/m --input";
    for scope in ["day", "month", "session", "key"] {
        cli(&format!("budgets set {scope} --usd 5")).await.exits(0).prints("$5").says(advice);
        cli(&format!("budgets remove {scope}")).await.exits(0).says("no budget is set");
    }
    cli("keys create ci --usd 5").await.exits(0).says(advice);
    cli("budgets set day --usd 5").await.exits(0);
    cli("budgets set day --tokens 1000").await.exits(0).prints("$5 or 1.0k tokens");

    cli("prices set chat/m --input 2").await.exits(2).says("--output");
    cli("prices set nobody/m --input 2 --output 1").await.exits(2).says("unknown provider");
    cli("prices set chat/m --input 2 --output 10").await.exits(0).prints("set by you");
    cli("prices set chat/m --output 0").await.exits(0);
    let price = &drover.get("/prices").await["items"][0]["price"];
    assert_eq!([&price["input"], &price["output"]], [2.0, 0.0]);
    assert_eq!(cli("budgets").await.exits(0).stderr, "");

    cli("prices remove chat/m").await.exits(0).prints("unknown").says(advice);
    cli("prices remove chat/m").await.exits(2);
    cli("budgets remove day --usd").await.exits(0);
    let settings = drover.get("/settings").await;
    assert_eq!(settings["models"], json!({"chat/m": {"context_window": 50000}}));
    assert_eq!(settings["budgets"], json!({"day": {"tokens": 1000}}));

    drover.write("../home/.drover/workflows/w.yaml", "budget: {usd: 1}\nsteps: [{id: a, prompt: MARK}]");
    drover.model.on("MARK", [say("done")]);
    cli("workflow run w").await.exits(0).says(advice);
    assert!(drover.stores("the price of chat/m is unknown"), "the step's session has no warning");
}
