//! Adding, changing and removing providers from the command line.

use drover_testkit::{Receiver, Reply};
use serde_json::{Value, json};

use crate::started;

#[tokio::test]
async fn a_provider_is_added_changed_and_removed_with_all_that_names_it() {
    let drover = started().await;
    let url = drover.model.base_url();
    let cli =
        async |words: &str, input: &str| drover.cli_with_input(&words.split(' ').collect::<Vec<_>>(), input).await;
    let secrets = async || {
        let listed = drover.get("/secrets").await;
        listed["items"].as_array().unwrap().iter().map(|secret| secret["name"].clone()).collect::<Value>()
    };
    let last_key = || drover.model.requests().last().unwrap().header("authorization").map(str::to_owned);

    drover.model.on_models(Reply::status(401, json!({"error": {"message": "Incorrect API key"}})));
    let add = format!("providers add work --api chat --url {url} --key");
    cli(&add, "the-first-key\n").await.exits(0).says("Incorrect API key");
    cli("providers test work", "").await.exits(1).says("Incorrect API key");
    cli(&add, "another-key").await.says("already");
    cli("providers", "").await.exits(0).prints(&url).prints("the stored secret work-key");

    drover.model.on_models(Reply::status(200, json!({"data": [{"id": "m"}]})));
    cli("providers edit work --key", "the-second-key").await.exits(0).prints("work works, and has 1 model");
    cli("prices set work/mistyped --input 1 --output 2", "").await.exits(0);
    cli("providers test work", "").await.exits(0).prints("has 1 model");
    cli("prices remove work/mistyped", "").await.exits(0);
    cli("providers edit work --api nonsense --key", "a-refused-key").await.exits(2).says("nonsense");
    cli("providers test work", "").await.exits(0);
    assert_eq!(last_key().as_deref(), Some("Bearer the-second-key"));
    assert_eq!(secrets().await, json!(["work-key"]));
    cli("providers edit work --no-key", "").await.exits(0);
    assert_eq!((last_key(), secrets().await), (None, json!([])));
    cli("providers edit work --api responses --key", "the-third-key").await.exits(0);
    cli("providers edit nobody --api chat", "").await.exits(2).says("nobody");

    cli("models default work/m", "").await.exits(0).prints("work/m");
    cli("prices set work/m --input 1 --output 2", "").await.exits(0);
    drover.attempt("PATCH", "/settings", json!({"aliases": {"smart": ["work/m", "chat/m"]}})).await;
    cli("schedule add --every 1d --model work/m Nightly", "").await.exits(0);
    let before = drover.get("/settings").await;
    let refused = cli("providers remove work --yes", "").await.exits(2).says("--default-model");
    refused.prints("prices").prints("alias smart loses work/m").prints("work-key").prints("\"Nightly\"");
    cli("providers remove work --default-model smart", "").await.exits(2).says("--yes");
    cli("providers remove work --default-model nobody/m --yes", "").await.exits(2).says("unknown provider");
    assert_eq!((drover.get("/settings").await, secrets().await), (before, json!(["work-key"])));

    cli("providers remove work --default-model smart --yes", "").await.exits(0);
    let after = drover.get("/settings").await;
    assert_eq!(
        json!([after["model"], after["aliases"], after["models"]]),
        json!(["smart", {"smart": ["chat/m"]}, null])
    );
    assert_eq!((&after["providers"]["work"], secrets().await), (&Value::Null, json!([])));
}

#[tokio::test]
async fn a_stored_key_outlasts_a_change_that_is_not_about_it() {
    let drover = started().await;
    let entry = json!({"api": "chat", "base_url": drover.model.base_url(), "api_key_secret": "shared"});
    drover.cli_with_input(&["secrets", "set", "shared"], "the-shared-key").await.exits(0);
    drover.attempt("PATCH", "/settings", json!({"providers": {"a": entry, "b": entry, "c": entry}})).await;
    drover.cli_with_input(&["providers", "edit", "a", "--key"], "a-key-of-its-own").await.exits(0);
    drover.cli(&["providers", "remove", "b", "--yes"]).await.exits(0);
    drover.cli(&["providers", "test", "c"]).await;
    assert_eq!(drover.model.requests().last().unwrap().header("authorization"), Some("Bearer the-shared-key"));

    // The user has named this secret, so it stays even after its last provider is gone.
    drover.cli(&["providers", "remove", "c", "--yes"]).await.exits(0);
    drover.cli(&["secrets"]).await.prints("shared");

    // A preset's stored key is neither sent to another address nor deleted.
    drover.cli_with_input(&["secrets", "set", "GROQ_API_KEY"], "the-preset-key").await.exits(0);
    drover.cli(&["providers", "edit", "groq", "--url", &drover.model.base_url()]).await.exits(0);
    assert_eq!(drover.model.requests().last().unwrap().header("authorization"), None);
    drover.cli(&["secrets"]).await.prints("GROQ_API_KEY");
}

#[tokio::test]
async fn a_stored_key_goes_to_another_server_only_after_a_confirmation() {
    let drover = started().await;
    let add = ["providers", "add", "work", "--api", "chat", "--url", &drover.model.base_url(), "--key"];
    drover.cli_with_input(&add, "the-work-key").await.exits(0);
    let other = Receiver::start().await;
    let before = drover.get("/settings").await;
    let edit = ["providers", "edit", "work", "--url", &other.url, "--yes"];
    drover.cli(&edit[..5]).await.exits(2).says("the current key of work would be sent to").says("--yes");
    let as_entry = drover.attempt("PATCH", "/settings/providers/work", json!({"entry": {"base_url": other.url}})).await;
    as_entry.refuses(422, "bad_section", "PATCH /providers");
    assert_eq!(drover.get("/settings").await, before);
    drover.cli(&edit).await.exits(0);
    drover.cli(&["providers"]).await.prints(other.url.trim_end_matches('/')).prints("work-key");
}
