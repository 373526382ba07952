//! Clouds' addresses, and the secrets in a provider's entry.

use std::sync::Arc;

use drover_config::{Config, Home, ProjectSettings, Provider, Settings};
use serde_json::json;

use crate::{errors, variables};

fn provider(text: &str, name: &str, set: &[(&str, &str)]) -> Arc<Provider> {
    let settings = Settings::parse(text, variables(set));
    assert_eq!(errors(&settings), [""; 0]);
    settings.split_model_name(&format!("{name}/m")).unwrap().0.clone()
}

#[test]
fn a_clouds_address_comes_from_the_variables_of_its_sdk() {
    let address = |name: &str, set: &[(&str, &str)]| {
        provider(&format!("[providers.{name}]\napi_key_command = 'get-key'"), name, set).base_url.clone()
    };
    let (region, project) = (("AWS_REGION", "eu-west-1"), ("GOOGLE_CLOUD_PROJECT", "p1"));
    assert_eq!(address("bedrock", &[region]), "https://bedrock-runtime.eu-west-1.amazonaws.com/anthropic");
    assert_eq!(address("bedrock", &[region, ("ANTHROPIC_BEDROCK_BASE_URL", "http://h/b/")]), "http://h/b/anthropic");
    assert_eq!(address("bedrock-openai", &[region]), "https://bedrock-mantle.eu-west-1.api.aws/openai/v1");
    assert_eq!(address("vertex", &[project]), "https://aiplatform.googleapis.com/v1/projects/p1/locations/global");
    assert_eq!(
        address("vertex", &[project, ("ANTHROPIC_VERTEX_PROJECT_ID", "p2"), ("CLOUD_ML_REGION", "eu")]),
        "https://aiplatform.eu.rep.googleapis.com/v1/projects/p2/locations/eu"
    );
    assert_eq!(
        address("vertex-gemini", &[project, ("GOOGLE_CLOUD_LOCATION", "us-east5")]),
        "https://us-east5-aiplatform.googleapis.com/v1beta1/projects/p1/locations/us-east5"
    );
    assert_eq!(address("azure", &[("AZURE_OPENAI_ENDPOINT", "http://h/")]), "http://h/openai/v1");
    assert_eq!(address("foundry", &[("ANTHROPIC_FOUNDRY_RESOURCE", "r")]), "https://r.services.ai.azure.com/anthropic");
}

#[test]
fn a_provider_that_lacks_something_says_what_to_set() {
    let header = "[providers.openai]\nheaders = { x-team = '${TEAM}' }";
    for (text, name, set, expected) in [
        ("", "bedrock", ("AWS_BEARER_TOKEN_BEDROCK", "k"), "set AWS_REGION"),
        ("", "bedrock", ("AWS_REGION", "elsewhere.example/"), "AWS_REGION is not valid"),
        ("", "azure", ("AZURE_OPENAI_API_KEY", "k"), "set AZURE_OPENAI_ENDPOINT"),
        ("", "vertex", ("GOOGLE_CLOUD_PROJECT", "p1"), "api_key_command = [\"gcloud\""),
        (header, "openai", ("OTHER", "x"), "in its header x-team, TEAM is not set"),
        (header, "openai", ("TEAM", "one\ntwo"), "its header x-team contains a control character"),
    ] {
        let fault = provider(text, name, &[set]).fault.clone().unwrap();
        assert!(fault.contains(expected), "{fault}");
    }
}

#[test]
fn a_cloud_is_known_by_its_address_and_its_key_goes_to_no_other() {
    let own = provider("[providers.azure]\nbase_url = 'https://r.openai.azure.com/'", "azure", &[]);
    assert_eq!((&*own.base_url, own.keys[0].name()), ("https://r.openai.azure.com/openai/v1", "AZURE_OPENAI_API_KEY"));
    let other = provider("[providers.azure]\nbase_url = 'http://h/v1'", "azure", &[]);
    assert_eq!((other.cloud(), other.keys.len()), (None, 0));
    let text = "[providers.work]\napi = 'anthropic'\nbase_url = 'https://r.services.ai.azure.com/anthropic'";
    let unnamed = provider(text, "work", &[]);
    assert_eq!((unnamed.preset.unwrap().name, unnamed.keys.len()), ("foundry", 0));
}

#[test]
fn headers_a_query_and_a_key_command_are_not_shown_and_their_secrets_are_known() {
    let text = r#"[providers.p]
api = "chat"
base_url = "http://h/v1?api-version=2024-10-21&code=hush-query"
API-Key-Command = ["get-key", "hush-argument"]
headers = { authorization = "Bearer hush-literal", x-id = "id=${ID}", x-team = "research", x-user = "${USER}" }
"#;
    let settings =
        Settings::parse(text, variables(&[("ID", "hush-id"), ("USER", "jo.smith"), ("HOME", "/home/jo.smith")]));
    assert_eq!(errors(&settings), [""; 0]);
    let shown = format!("{} {settings:?} {:?}", settings.values(), settings.providers());
    assert!(!shown.contains("hush") && !shown.contains("research"), "{shown}");
    assert_eq!(settings.values()["providers"]["p"]["headers"]["x-team"], "(hidden)");

    let mut secrets: Vec<_> = settings.secret_values().collect();
    secrets.sort_unstable();
    assert_eq!(secrets, ["Bearer hush-literal", "hush-id", "hush-literal", "hush-query", "id=hush-id"]);
    assert!(settings.key_variables().any(|name| name == "ID") && settings.key_variables().all(|name| name != "USER"));
}

#[test]
fn a_printed_key_is_still_known_after_the_settings_have_changed() {
    let folder = tempfile::tempdir().unwrap();
    let config = Config::load(&Home::at(folder.path()), variables(&[]));
    config.current().add_printed_key("printed-key");
    assert_eq!(config.patch(&json!({"titles": false})).unwrap().printed_keys(), ["printed-key"]);
}

#[test]
fn a_key_command_or_header_that_cannot_work_is_an_error_that_repeats_no_secret() {
    for (lines, expected) in [
        ("api_key_command = 'get-key hush'", "api_key_command must be a list"),
        ("api_key_command = []", "api_key_command must be a list"),
        ("api_key_command = ['./get-key']", "api_key_command must be a list"),
        ("api_key_command = ['get-key']\napi_key_env = 'KEY'", "api_key_command and another key"),
        ("headers = { 'x-key: hush' = '' }", "headers has a name that cannot be sent"),
    ] {
        let errors = errors(&Settings::parse(&format!("[providers.openai]\n{lines}"), variables(&[])));
        assert!(errors[0].contains(expected) && !errors[0].contains("hush"), "{errors:?}");
    }
}

#[test]
fn a_repository_can_set_neither_headers_nor_a_key_command() {
    for line in ["headers = { a = 'b' }", "api_key_command = ['get-key']"] {
        for text in [line.to_owned(), format!("[providers.openai]\n{line}")] {
            assert!(ProjectSettings::parse(text.as_bytes()).unwrap_err().contains("unknown setting"), "{text}");
        }
    }
}
