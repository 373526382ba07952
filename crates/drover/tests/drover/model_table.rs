//! `drover models update`.

use drover_testkit::{Drover, Model, Reply};
use serde_json::{Value, json};

use crate::installed;

async fn listed(drover: &Drover) -> Value {
    let catalog = drover.get("/models").await;
    catalog["items"]
        .as_array()
        .expect("the test's own data")
        .iter()
        .find(|model| model["id"] == "chat/brand-new")
        .expect("the test's own data")
        .clone()
}

#[tokio::test]
async fn an_update_holds_at_once_and_outlives_a_failed_one_and_a_restart() {
    let mut drover = installed().await;
    drover.configure("", "[models.'chat/brand-new']\nimages = true");
    drover.start().await;
    assert_eq!(listed(&drover).await["max_output_tokens"], Value::Null);

    let publisher = Model::start().await;
    let url = format!("{}/models", publisher.url());
    let entry = json!({"litellm_provider": "openai", "mode": "chat", "max_output_tokens": 4321});
    publisher.on_models(Reply::status(200, json!({"sample_spec": {"mode": "any"}, "brand-new": entry})));
    drover.cli(&["models", "update", "--from", &url]).await.exits(0).prints("Models updated: 1");
    assert_eq!(listed(&drover).await["max_output_tokens"], 4321);

    for (reply, cause) in [(Reply::status(200, "<html>"), "list of models"), (Reply::status(404, ""), "404")] {
        publisher.on_models(reply);
        drover.attempt("POST", "/models/update", json!({"url": url})).await.refuses(502, "update_failed", cause);
    }
    drover.restart().await;
    assert_eq!(listed(&drover).await["max_output_tokens"], 4321);
}
