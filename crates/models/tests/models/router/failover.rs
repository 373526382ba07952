use std::collections::BTreeSet;
use std::time::Duration;

use drover_models::{Kind, Retry, Router};
use drover_testkit::{Model, Reply, Request, eventually, say};

use super::{Routing, error, provider};

const KEYS: [(&str, &str); 3] = [("A", "sk-first-key"), ("B", "sk-second-key"), ("C", "sk-third-key")];
const HOUR: Duration = Duration::from_hours(1);

/// The provider `p` with three keys.
async fn pool(reply: Reply) -> (Model, Routing) {
    let model = Model::start().await;
    model.otherwise(reply);
    let routing = Routing::new(&provider("p", &model, "api_key_env = ['A', 'B', 'C']"), &KEYS);
    (model, routing)
}

/// The alias `smart`, which falls back from `one/m` to `two/m`.
async fn fallbacks(first: Reply, second: Reply, more: &str) -> (Model, Model, Routing) {
    let (one, two) = (Model::start().await, Model::start().await);
    one.otherwise(first);
    two.otherwise(second);
    let providers = provider("one", &one, more) + &provider("two", &two, "");
    (one, two, Routing::new(&format!("aliases.smart = ['one/m', 'two/m']\n{providers}"), &[]))
}

fn key_of(request: &Request) -> String {
    request.header("authorization").unwrap().trim_start_matches("Bearer ").to_owned()
}

fn keys_used(model: &Model) -> Vec<String> {
    model.asides().iter().map(key_of).collect()
}

fn limited(seconds: u64) -> Reply {
    error(429, "slow down").header("retry-after", seconds)
}

#[tokio::test]
async fn a_conversation_keeps_its_key_even_across_a_restart_and_conversations_spread_over_the_pool() {
    let (model, routing) = pool(say("hi")).await;
    let restarted = Routing::new(&provider("p", &model, "api_key_env = ['C', 'A', 'B']"), &KEYS);
    for conversation in 0..30 {
        for routing in [&routing, &routing, &restarted] {
            routing.ask("p/m", &format!("conversation {conversation}")).await.unwrap();
        }
    }
    let used = keys_used(&model);
    assert!(used.chunks(3).all(|steps| steps[0] == steps[1] && steps[1] == steps[2]), "{used:?}");
    assert_eq!(BTreeSet::from_iter(used).len(), 3);
}

#[tokio::test]
async fn a_limited_key_rests_for_that_model_alone() {
    let is_limited = |request: &Request| key_of(request) == "sk-first-key" && request.body["model"] == "big";
    let (model, routing) =
        pool(Reply::with(move |request| if is_limited(request) { limited(3600) } else { say("hi") })).await;
    for (name, conversation) in ["p/big", "p/small"].into_iter().flat_map(|name| (0..30).map(move |n| (name, n))) {
        routing.ask(name, &format!("{name} {conversation}")).await.unwrap();
    }
    let asked = model.asides();
    assert_eq!(asked.iter().filter(|request| is_limited(request)).count(), 1);
    assert!(asked.iter().any(|request| key_of(request) == "sk-first-key" && request.body["model"] == "small"));
}

#[tokio::test]
async fn a_conversation_that_failed_over_stays_with_its_new_key() {
    let (model, routing) = pool(Reply::in_turn([limited(3600), say("hi")])).await;
    // The first key does not rest for the other model, but the conversation's cache has moved.
    for name in ["p/m", "p/other"] {
        routing.ask(name, "hello").await.unwrap();
    }
    let used = keys_used(&model);
    assert!(used[0] != used[1] && used[1] == used[2], "{used:?}");
}

#[tokio::test]
async fn the_requests_own_error_neither_rotates_nor_cools_a_key() {
    for (refusal, kind) in [
        (error(400, "temperature is out of range"), Kind::Invalid),
        (error(400, "context_length_exceeded"), Kind::Overflow),
        (error(404, "previous_response_not_found"), Kind::UnknownThread),
        (error(413, "too large"), Kind::TooLarge),
    ] {
        let (model, routing) = pool(Reply::in_turn([refusal, say("hi")])).await;
        let failure = routing.failure("p/m").await;
        assert_eq!((failure.error.kind, failure.retry), (kind, Retry::Never));
        routing.ask("p/m", "hello").await.unwrap();
        let used = keys_used(&model);
        assert!(used.len() == 2 && used[0] == used[1], "{kind:?}: {used:?}");
    }
}

#[tokio::test]
async fn when_every_key_rests_the_failure_gives_the_first_reset_and_no_more_is_sent() {
    let (model, routing) = pool(Reply::in_turn([limited(7200), limited(3600), limited(9000)])).await;
    for _ in 0..2 {
        let failure = routing.failure("p/m").await;
        assert!(matches!(failure.retry, Retry::AfterRateLimit(rest) if rest <= HOUR && rest > HOUR / 2), "{failure:?}");
        assert_eq!(failure.error.kind, Kind::RateLimited);
        assert_eq!(model.asides().len(), 3);
    }
}

#[tokio::test]
async fn a_key_is_used_again_after_its_rest() {
    let (model, routing) = pool(Reply::in_turn([limited(0), limited(0), limited(0), say("hi")])).await;
    assert!(matches!(routing.failure("p/m").await.retry, Retry::AfterRateLimit(rest) if !rest.is_zero()));
    eventually("a rest to end", async || routing.ask("p/m", "hello").await.ok()).await;
    assert_eq!(model.asides().len(), 4);
}

#[tokio::test]
async fn a_refused_key_is_passed_over_and_named_by_its_variable_alone() {
    let refuse = |request: &Request| error(401, &format!("{} is wrong", key_of(request)));
    let only_second =
        move |request: &Request| if key_of(request) == "sk-second-key" { say("hi") } else { refuse(request) };
    let (model, routing) = pool(Reply::with(only_second)).await;
    for conversation in 0..20 {
        routing.ask("p/m", &conversation.to_string()).await.unwrap();
    }
    assert_eq!(model.asides().len(), 22, "each bad key is tried once");

    model.otherwise(Reply::with(refuse));
    let failure = routing.failure("p/m").await;
    assert_eq!((failure.error.kind, failure.retry), (Kind::BadKey, Retry::Never));
    assert_eq!(
        failure.to_string(),
        "p/m: [redacted] is wrong (check the key in the variable B; the server keeps the value that it started with until `drover stop`)"
    );
}

#[tokio::test]
async fn a_server_error_is_not_tried_on_the_whole_pool_and_keeps_its_retry_after() {
    let (model, routing) = pool(error(503, "overloaded").header("retry-after", 7)).await;
    assert_eq!(routing.failure("p/m").await.retry, Retry::After(Duration::from_secs(7)));
    assert_eq!(model.asides().len(), 2);
}

#[tokio::test]
async fn an_alias_falls_back_on_any_failure_before_the_first_output() {
    let in_stream = Reply::new().raw("data: {\"error\":{\"message\":\"overloaded\"}}\n\n").close();
    let role_only = Reply::new().raw("data: {\"choices\":[{\"delta\":{\"role\":\"assistant\"}}]}\n\n").cut();
    let faults =
        [error(500, "down"), error(404, "no such model"), error(402, "pay"), limited(3600), in_stream, role_only];
    for fault in faults.into_iter().chain([Reply::new().close()]) {
        let (one, _two, routing) = fallbacks(fault, say("hi"), "").await;
        for _ in 0..2 {
            assert_eq!(routing.ask("smart", "hello").await.unwrap().model(), "two/m");
        }
        assert_eq!(one.asides().len(), 1, "the model that failed is left alone for a while");
    }
}

#[tokio::test]
async fn nothing_falls_back_after_the_first_output_or_on_a_bad_request() {
    for (fault, retry) in [(say("half").cut(), Retry::AfterBackoff), (error(400, "bad"), Retry::Never)] {
        let (_one, two, routing) = fallbacks(fault, say("hi"), "").await;
        assert_eq!(routing.failure("smart").await.retry, retry);
        assert!(two.asides().is_empty());
    }
}

#[tokio::test]
async fn a_model_that_is_named_outright_never_falls_back() {
    let (_one, two, routing) = fallbacks(error(500, "down"), say("hi"), "").await;
    assert_eq!(routing.failure("one/m").await.to_string(), "one/m: down");
    assert!(two.requests().is_empty());
}

#[tokio::test]
async fn a_fallback_without_a_key_is_left_out_and_alone_says_what_to_set() {
    let (one, _two, routing) = fallbacks(say("hi"), say("hi"), "api_key_env = 'UNSET'").await;
    assert_eq!(routing.ask("smart", "hello").await.unwrap().model(), "two/m");
    assert!(routing.failure("one/m").await.to_string().contains("drover secrets set UNSET"));
    assert_eq!(routing.router.missing_keys(&routing.settings), ["UNSET"]);
    assert!(one.requests().is_empty());
}

#[tokio::test]
async fn a_long_rest_does_not_outwait_a_fallback_that_stumbled() {
    let (_one, _two, routing) = fallbacks(limited(3600), error(503, "restarting"), "").await;
    assert_eq!(routing.failure("smart").await.retry, Retry::AfterRateLimit(Duration::from_secs(30)));
}

#[tokio::test]
async fn each_timeout_names_its_own_setting() {
    let pings = (0..50).fold(Reply::new(), |reply, _| reply.raw(": ping\n\n"));
    for (reply, setting) in [
        (say("hi").after(&Default::default()), "first_token_seconds"),
        (pings.stall(), "first_token_seconds"),
        (say("half").stall(), "stall_seconds"),
    ] {
        let (_one, _two, routing) = fallbacks(reply, say("hi"), &format!("{setting} = 0.2")).await;
        let failure = routing.failure("one/m").await;
        assert!(failure.retry == Retry::AfterBackoff && failure.to_string().contains(setting), "{failure:?}");
    }
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let (one, two, routing) = fallbacks(say("hi"), say("hi"), "").await;
    one.otherwise(Reply::status(307, "").header("location", two.base_url() + "/chat/completions"));
    assert!(routing.failure("one/m").await.to_string().contains("redirects to"));
    assert!(two.requests().is_empty());
}

#[tokio::test]
async fn a_providers_settings_reach_the_request() {
    let (one, _two, routing) = fallbacks(say("hi"), say("hi"), "temperature = 0.25\nmax_output_tokens = 99").await;
    routing.ask("one/vendor/m:free", "hello").await.unwrap();
    let body = &one.asides()[0].body;
    assert_eq!((&body["model"], &body["temperature"]), (&"vendor/m:free".into(), &0.25.into()));
    assert_eq!(body["max_tokens"], 99);
}

#[test]
fn the_fast_role_is_the_sessions_model_unless_it_is_set() {
    let unset = Routing::new("model = 'ollama/big'", &[]).settings;
    assert_eq!(
        (Router::fast_model(&unset, "ollama/own"), Router::expand_alias(&unset, "fast")),
        ("ollama/own", vec!["ollama/big"])
    );
    let set = Routing::new("fast = 'quick'\naliases.quick = ['ollama/a', 'vllm/b']", &[]).settings;
    assert_eq!(
        (Router::fast_model(&set, "ollama/own"), Router::expand_alias(&set, "fast")),
        ("quick", vec!["ollama/a", "vllm/b"])
    );
}
