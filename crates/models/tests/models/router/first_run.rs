use drover_testkit::{Model, Reply, say};
use serde_json::json;

use super::{Routing, error, provider};

impl Routing {
    /// The default model's note, or why there is no model.
    async fn choice(&self) -> Result<String, String> {
        let found = self.router.default_model(&self.settings).await;
        found.map(|found| found.note.unwrap_or(found.model)).map_err(|failure| failure.to_string())
    }
}

#[tokio::test]
async fn each_standard_key_chooses_its_provider_and_says_so() {
    let names = "anthropic openai gemini openrouter deepseek groq mistral xai moonshot zai together fireworks cerebras";
    for name in names.split(' ') {
        let variable = format!("{}_API_KEY", name.to_uppercase());
        let note = Routing::new("", &[(&variable, "sk-some-key")]).choice().await.unwrap();
        assert!(note.starts_with(&format!("using {name}/")) && note.contains(&format!("{variable} is set")), "{note}");
    }
    let blank_first = Routing::new("", &[("ANTHROPIC_API_KEY", " \r\n"), ("GOOGLE_API_KEY", "sk-some-key")]);
    assert!(blank_first.choice().await.unwrap().contains("because GOOGLE_API_KEY is set"));
}

#[tokio::test]
async fn a_local_server_is_found_once_it_has_a_model_and_then_stays_the_default() {
    let (first, second) = (Model::start().await, Model::start().await);
    first.on_models(error(503, "loading"));
    second.on_models(Reply::status(200, json!({"data": [{"id": "nomic-embed-text"}]})));
    let addresses = format!("{}, {}", first.base_url(), second.base_url());
    let routing = Routing::new("", &[("DROVER_LOCAL_MODELS", &addresses)]);
    let advice = routing.choice().await.unwrap_err();
    assert!(advice.contains("ANTHROPIC_API_KEY") && advice.contains("Ollama"), "{advice}");

    second.on_models(Reply::status(200, json!({"data": [{"id": "nomic-embed-text"}, {"id": "qwen:4b"}]})));
    let note = routing.choice().await.unwrap();
    assert!(note.starts_with(&format!("using local2/qwen:4b because it is served at {}", second.base_url())), "{note}");
    first.on_models(Reply::status(200, json!({"data": [{"id": "later"}]})));
    assert_eq!(routing.choice().await.unwrap(), note);

    second.otherwise(say("hi"));
    routing.ask("local2/qwen:4b", "hello").await.unwrap();
}

#[tokio::test]
async fn nothing_is_looked_for_once_the_settings_speak_of_models_even_if_they_are_broken() {
    let local = Model::start().await;
    let address = local.base_url();
    let variables = [("DROVER_LOCAL_MODELS", &*address), ("OPENAI_API_KEY", "sk-some-key")];
    let choice = async |settings: &str| Routing::new(settings, &variables).choice().await;
    assert_eq!(choice("model = 'gone/m'").await.unwrap(), "gone/m");
    assert!(choice(&provider("own", &local, "")).await.unwrap_err().contains("model = \"own/MODEL\""));
    for broken in ["model = [broken", "model = 5", "[providers.own]\napi = 'chta'"] {
        assert!(choice(broken).await.unwrap_err().contains("config.toml:"), "{broken}");
    }
    assert!(local.requests().is_empty());
}

#[tokio::test]
async fn a_key_goes_to_the_address_beside_it_with_the_headers_beside_it() {
    let gateway = Model::start().await;
    gateway.otherwise(say("hi"));
    let (root, versioned) = (format!("{}/", gateway.url()), gateway.base_url());
    let sent = async |settings: &str, model: &str, variables: &[(&str, &str)]| {
        Routing::new(settings, variables).ask(model, "hello").await.unwrap();
        gateway.requests().pop().unwrap()
    };
    let (address, list) = (("ANTHROPIC_BASE_URL", &*root), ("ANTHROPIC_CUSTOM_HEADERS", "X-Team: a:b\r\n\nx-cost :7"));
    for settings in
        ["", "[providers.anthropic]\nretries = 1", "[providers.anthropic]\napi_key_env = 'ANTHROPIC_API_KEY'"]
    {
        let request = sent(settings, "anthropic/m", &[("ANTHROPIC_API_KEY", "company"), address, list]).await;
        assert_eq!(
            ["x-api-key", "x-team", "x-cost"].map(|name| request.header(name)),
            ["company", "a:b", "7"].map(Some)
        );
    }
    let request = sent("", "anthropic/m", &[("ANTHROPIC_AUTH_TOKEN", "token"), address]).await;
    assert_eq!([request.header("authorization"), request.header("x-api-key")], [Some("Bearer token"), None]);

    let openai =
        [("OPENAI_API_KEY", "k"), ("OPENAI_BASE_URL", &versioned), ("OPENAI_ORG_ID", "o"), ("OPENAI_PROJECT_ID", "p")];
    let request = sent("[providers.work]\npreset = 'openai'", "work/m", &openai).await;
    assert_eq!([request.header("openai-organization"), request.header("openai-project")], [Some("o"), Some("p")]);
    let request = sent("", "gemini/m", &[("GOOGLE_API_KEY", "k"), ("GOOGLE_GEMINI_BASE_URL", &root)]).await;
    assert_eq!(request.header("x-goog-api-key"), Some("k"));
    let request = sent("", "mistral/m", &[("MISTRAL_API_KEY", "k"), ("MISTRAL_BASE_URL", &root)]).await;
    assert_eq!(request.path, "/v1/chat/completions");
}

/// It only reads the settings, so nothing is sent even if it fails.
#[test]
fn a_variable_that_cannot_be_honoured_makes_the_provider_unusable() {
    let status = |settings: &str, variables: &[(&str, &str)]| {
        let routing = Routing::new(settings, variables);
        routing.router.status(&routing.settings).swap_remove(0)
    };
    let (key, address) = (("OPENAI_API_KEY", "k"), ("OPENAI_BASE_URL", "http://127.0.0.1:9/v1"));
    let public =
        "[providers.own]\napi = 'chat'\nbase_url = 'https://api.openai.com/v1'\napi_key_env = 'OPENAI_API_KEY'";
    for (settings, variables, expected) in [
        ("", [key, ("OPENAI_BASE_URL", "gateway.example/v1")], "OPENAI_BASE_URL is not valid"),
        ("", [key, ("OPENAI_CUSTOM_HEADERS", "no name: x")], "OPENAI_CUSTOM_HEADERS contains"),
        (public, [key, address], "belongs to the address in OPENAI_BASE_URL"),
        ("", [("GOOGLE_API_KEY", "k"), ("GOOGLE_GENAI_USE_VERTEXAI", "True")], "asks for Vertex AI"),
    ] {
        let error = status(settings, &variables).error.unwrap();
        assert!(error.contains(expected), "{error}");
    }
    let own_key = status("[providers.openai]\napi_key_env = 'OWN'", &[("OWN", "k"), key, address]);
    assert_eq!((&*own_key.base_url, own_key.error), ("https://api.openai.com/v1", None));
    let groq = status("", &[("GROQ_API_KEY", "k"), ("GROQ_BASE_URL", "http://127.0.0.1:9")]);
    assert_eq!(groq.base_url, "http://127.0.0.1:9/openai/v1");
}
