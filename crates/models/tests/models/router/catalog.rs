use drover_protocol::{Catalog, ModelInfo};
use drover_testkit::{Model, Reply, Usage, say};
use serde_json::{Value, json};

use super::{Routing, error, provider};

fn listing(models: Value) -> Reply {
    Reply::status(200, json!({"data": models}))
}

fn entry<'a>(catalog: &'a Catalog, id: &str) -> &'a ModelInfo {
    catalog.items.iter().find(|model| model.id == id).unwrap_or_else(|| panic!("{id} is not in {catalog:?}"))
}

/// What a call with this usage costs at a provider that stands in for `preset`.
async fn cost(preset: &str, name: &str, settings: &str, input: u64, cached: u64) -> Option<f64> {
    let model = Model::start().await;
    model.otherwise(say("hi").usage(Usage { input, cached, output: 1000, reasoning: 0 }));
    let provider = provider("p", &model, &format!("preset = '{preset}'\napi_key_env = 'KEY'"));
    let routing = Routing::new(&(provider + settings), &[("KEY", "sk-some-key")]);
    let cost = routing.ask(&format!("p/{name}"), "hello").await.unwrap().call_usage().cost;
    cost.map(|dollars| (dollars * 1e9).round() / 1e9)
}

#[tokio::test]
async fn settings_come_before_the_providers_list_and_that_before_the_table() {
    let model = Model::start().await;
    model.on_models(listing(json!([
        {"id": "gpt-5.4", "context_length": 5000},
        {"id": "gpt-5.5"},
        {"id": "listed", "max_model_len": 7000, "pricing": {"prompt": "0.000003", "completion": "0.000015"}},
        {"id": "auto", "pricing": {"prompt": "-1", "completion": "-1"}},
        {"id": "bare", "context_window": "large"},
    ])));
    let facts =
        "[models.'p/gpt-5.5']\ncontext_window = 9\ninput_price = 1\n[aliases]\nsmart = ['p/listed', 'p/unlisted']";
    let provider = provider("p", &model, "preset = 'openai'\napi_key_env = 'KEY'");
    let routing = Routing::new(&(provider + facts), &[("KEY", "sk-some-key")]);
    let catalog = routing.router.catalog(&routing.settings).await;
    assert_eq!(catalog.errors, [""; 0]);

    let facts = |id| {
        let ModelInfo { context_window, price, .. } = entry(&catalog, id);
        (*context_window, price.as_ref().map(|price| (price.input, price.output, price.source.as_str())))
    };
    assert_eq!(facts("p/gpt-5.4"), (Some(5000), Some((2.5, 15.0, "built in, from LiteLLM 1.115.1"))));
    assert_eq!(facts("p/gpt-5.5"), (Some(9), Some((1.0, 30.0, "config.toml"))));
    assert_eq!(facts("p/listed"), (Some(7000), Some((3.0, 15.0, "the provider's list"))));
    assert_eq!(facts("smart"), facts("p/listed"));
    for unknown in ["p/auto", "p/bare", "p/unlisted"] {
        assert_eq!(facts(unknown), (None, None));
    }
}

#[tokio::test]
async fn a_list_is_read_over_all_its_pages_in_each_dialect() {
    let anthropic = [
        json!({"data": [{"id": "a", "max_input_tokens": 11, "max_tokens": 3}], "has_more": true, "last_id": "a"}),
        json!({"data": [{"id": "b"}], "has_more": false, "last_id": "b"}),
    ];
    let gemini = [
        json!({"models": [{"name": "models/a", "inputTokenLimit": 11, "outputTokenLimit": 3}], "nextPageToken": "a"}),
        json!({"models": [{"name": "models/b"}]}),
    ];
    for (api, version, pages, second) in [
        ("anthropic", "/v1", anthropic, "/v1/models?limit=1000&after_id=a"),
        ("gemini", "", gemini, "/v1beta/models?pageSize=1000&pageToken=a"),
    ] {
        let model = Model::start().await;
        model.on_models(Reply::in_turn(pages.map(|page| Reply::status(200, page))));
        let routing =
            Routing::new(&format!("[providers.p]\napi = '{api}'\nbase_url = '{}{version}'", model.url()), &[]);
        let catalog = routing.router.catalog(&routing.settings).await;
        let found: Vec<_> = catalog.items.iter().map(|m| (&*m.id, m.context_window, m.max_output_tokens)).collect();
        assert_eq!(found, [("p/a", Some(11), Some(3)), ("p/b", None, None)]);
        assert_eq!(model.requests()[1].path, second);
    }
}

#[tokio::test]
async fn an_endless_list_is_read_for_ten_pages() {
    let model = Model::start().await;
    model.on_models(Reply::status(200, json!({"data": [{"id": "a"}], "has_more": true, "last_id": "a"})));
    let routing = Routing::new(&format!("[providers.p]\napi = 'anthropic'\nbase_url = '{}/v1'", model.url()), &[]);
    entry(&routing.router.catalog(&routing.settings).await, "p/a");
    assert_eq!(model.requests().len(), 10);
}

#[tokio::test]
async fn a_provider_that_cannot_list_is_reported_and_hides_no_other() {
    let (good, bad) = (Model::start().await, Model::start().await);
    bad.on_models(error(401, "sk-some-key is wrong"));
    let settings = provider("good", &good, "") + &provider("bad", &bad, "preset = 'mistral'\napi_key_env = 'KEY'");
    let routing = Routing::new(&settings, &[("KEY", "sk-some-key")]);
    let catalog = routing.router.catalog(&routing.settings).await;
    assert_eq!(catalog.errors, ["cannot list the models of bad: [redacted] is wrong"]);
    assert_eq!(entry(&catalog, "good/m").price, None);
    assert!(entry(&catalog, "bad/mistral-small-latest").price.is_some());
}

#[tokio::test]
async fn an_alias_has_the_smallest_window_of_its_models_and_the_list_is_fetched_once() {
    let model = Model::start().await;
    model.on_models(listing(json!([{"id": "a", "context_length": 9000}, {"id": "b", "meta": {"n_ctx": 4096}}])));
    let routing = Routing::new(&format!("aliases.both = ['p/a', 'p/b']\n{}", provider("p", &model, "")), &[]);
    for (name, window) in [("both", Some(4096)), ("p/a", Some(9000)), ("p/c", None)] {
        assert_eq!(routing.router.limits(&routing.settings, name).await.context_window, window);
    }
    assert_eq!(model.requests().len(), 1);
}

#[tokio::test]
async fn a_call_is_priced_by_its_cache_hits_and_its_length() {
    assert_eq!(cost("openai", "gpt-5.4", "", 100_000, 60_000).await, Some(0.13));
    assert_eq!(cost("openai", "gpt-5.4-2026-03-05", "", 300_000, 0).await, Some(1.5225));
    assert_eq!(cost("vllm", "own", "[models.'p/own']\ninput_price = 0\noutput_price = 0", 10, 0).await, Some(0.0));
}

/// What a call costs whose whole reply is this document.
async fn cost_of_reply(preset: &str, name: &str, reply: Value) -> f64 {
    let model = Model::start().await;
    model.otherwise(Reply::status(200, reply));
    let settings =
        format!("[providers.p]\npreset = '{preset}'\nbase_url = '{}'\napi_key_env = 'KEY'", model.base_url());
    let routing = Routing::new(&settings, &[("KEY", "sk-some-key")]);
    let cost = routing.ask(&format!("p/{name}"), "hello").await.unwrap().call_usage().cost.unwrap();
    (cost * 1e9).round() / 1e9
}

#[tokio::test]
async fn cache_writes_for_an_hour_and_searches_have_their_own_prices() {
    let usage = json!({
        "input_tokens": 0, "output_tokens": 1000, "cache_creation_input_tokens": 30_000,
        "cache_creation": {"ephemeral_1h_input_tokens": 20_000}, "server_tool_use": {"web_search_requests": 2},
    });
    let reply = json!({"content": [{"type": "text", "text": "hi"}], "stop_reason": "end_turn", "usage": usage});
    // 0.025 for five minutes, 0.08 for an hour, 0.01 for output and 0.02 for searches.
    assert_eq!(cost_of_reply("anthropic", "claude-sonnet-5-6", reply).await, 0.135);
}

#[tokio::test]
async fn only_openrouters_own_bill_is_taken_for_the_cost() {
    let reply = |is_byok: bool| {
        let usage = json!({
            "prompt_tokens": 1000, "completion_tokens": 1000,
            "cost": 0.25, "is_byok": is_byok, "cost_details": {"upstream_inference_cost": 2},
        });
        json!({"choices": [{"message": {"content": "hi"}, "finish_reason": "stop"}], "usage": usage})
    };
    assert_eq!(cost_of_reply("openrouter", "openrouter/auto", reply(false)).await, 0.25);
    assert_eq!(cost_of_reply("openrouter", "openrouter/auto", reply(true)).await, 2.25);
    assert_eq!(cost_of_reply("mistral", "mistral-medium-latest", reply(false)).await, 0.009);
}

#[tokio::test]
async fn a_session_keeps_below_a_surcharge_unless_a_window_is_set_and_an_unknown_model_has_its_familys() {
    let model = Model::start().await;
    let provider = provider("p", &model, "preset = 'openai'\napi_key_env = 'KEY'");
    let routing = Routing::new(&(provider + "[models.'p/gpt-5.5']\ncontext_window = 900000"), &[("KEY", "sk-key")]);
    for (name, window) in [("p/gpt-6.2-sol", 272_000), ("p/gpt-5.5", 900_000), ("p/gpt-7.1-nova", 272_000)] {
        assert_eq!(routing.router.limits(&routing.settings, name).await.context_window, Some(window), "{name}");
    }
}

#[tokio::test]
async fn a_price_is_never_guessed() {
    assert_eq!(cost("openai", "gpt-5.4-ultra", "", 10, 0).await, None);
    assert_eq!(cost("vllm", "gpt-5.4", "", 10, 0).await, None, "another seller's price");
    assert_eq!(cost("vllm", "own", "[models.'p/own']\ninput_price = 1", 10, 0).await, None, "half a price");
}

#[tokio::test]
async fn a_reply_that_is_dropped_before_its_counts_is_estimated() {
    let model = Model::start().await;
    model.otherwise(say("half").stall());
    let routing = Routing::new(&provider("p", &model, ""), &[]);
    let usage = routing.begin("p/m", &"word ".repeat(800)).await.unwrap().call_usage().usage;
    assert!((1000..1100).contains(&usage.input) && usage.output > 0, "{usage:?}");
}

#[tokio::test]
async fn what_a_provider_said_of_one_key_is_not_taken_for_another() {
    let model = Model::start().await;
    model.on_models(Reply::in_turn([error(401, "bad key"), listing(json!([{"id": "m"}])), error(401, "revoked")]));
    let settings = provider("p", &model, "api_key_env = 'KEY'");
    let Routing { router, settings: with_bad_key } = Routing::new(&settings, &[("KEY", "sk-bad-key")]);
    let with_good_key = Routing::new(&settings, &[("KEY", "sk-good-key")]).settings;
    assert_eq!(router.catalog(&with_bad_key).await.errors.len(), 1);
    assert_eq!(router.catalog(&with_good_key).await.errors, [""; 0]);
    // A test asks the provider even if the key is the same.
    let test = router.test_provider(&with_good_key, &with_good_key.providers()[0]).await;
    assert!(test.error.unwrap().contains("revoked"));
}

#[tokio::test]
async fn a_test_tries_each_key_and_does_not_believe_a_public_list() {
    let model = Model::start().await;
    model.on_models(listing(json!([{"id": "m"}])));
    model.on_path("/v1/key", Reply::in_turn([Reply::status(200, "{}"), error(401, "User not found")]));
    let settings = provider("p", &model, "preset = 'openrouter'\napi_key_env = ['ONE', 'TWO']");
    let Routing { router, settings } = Routing::new(&settings, &[("ONE", "sk-key-one"), ("TWO", "sk-key-two")]);
    let error = router.test_provider(&settings, &settings.providers()[0]).await.error.unwrap();
    assert!(error.contains("User not found") && error.contains("the variable TWO"), "{error}");
}
