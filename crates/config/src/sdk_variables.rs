//! What providers' own SDKs read beside the key: another address, and further headers.
//!
//! A key that is set beside a company gateway's address belongs to that gateway, and must not reach the public API. So
//! a variable that cannot be honoured makes the provider unusable.
//!
//! A `Preset` is a well-known provider's public address and key variables. A `Hidden` is a string that is kept out of
//! logs.

use drover_protocol::{Hidden, Variables};
use url::Url;

use crate::presets::ANTHROPIC_TOKEN;
use crate::{Preset, WebUrl, variable};

/// The variables that one provider's SDK reads.
struct Sdk {
    preset: &'static str,
    /// The variables that give another address. The first that is set counts.
    address: &'static [&'static str],
    /// What the SDK adds to that address, and Drover's `base_url` has in it.
    path: &'static str,
    /// A variable with a `Name: value` on each line.
    header_list: Option<&'static str>,
    /// Variables that hold one header's value, each with that header's name.
    headers: &'static [(&'static str, &'static str)],
    /// Variables that switch the SDK to a service that has a preset of its own. The first that is set counts.
    other_service: &'static [&'static str],
}

const fn sdk(preset: &'static str, address: &'static [&'static str]) -> Sdk {
    Sdk { preset, address, path: "", header_list: None, headers: &[], other_service: &[] }
}

const SDKS: [Sdk; 13] = [
    Sdk {
        header_list: Some("ANTHROPIC_CUSTOM_HEADERS"),
        headers: &[("ANTHROPIC_WORKSPACE_ID", "anthropic-workspace-id")],
        ..sdk("anthropic", &["ANTHROPIC_BASE_URL"])
    },
    Sdk {
        header_list: Some("OPENAI_CUSTOM_HEADERS"),
        headers: &[("OPENAI_ORG_ID", "openai-organization"), ("OPENAI_PROJECT_ID", "openai-project")],
        ..sdk("openai", &["OPENAI_BASE_URL", "OPENAI_API_BASE"])
    },
    Sdk {
        other_service: &["GOOGLE_GENAI_USE_ENTERPRISE", "GOOGLE_GENAI_USE_VERTEXAI"],
        ..sdk("gemini", &["GOOGLE_GEMINI_BASE_URL"])
    },
    Sdk { path: "/openai/v1", header_list: Some("GROQ_CUSTOM_HEADERS"), ..sdk("groq", &["GROQ_BASE_URL"]) },
    Sdk { path: "/v1", header_list: Some("TOGETHER_CUSTOM_HEADERS"), ..sdk("together", &["TOGETHER_BASE_URL"]) },
    Sdk { path: "/v1", header_list: Some("FIREWORKS_CUSTOM_HEADERS"), ..sdk("fireworks", &["FIREWORKS_BASE_URL"]) },
    Sdk { path: "/v1", header_list: Some("CEREBRAS_CUSTOM_HEADERS"), ..sdk("cerebras", &["CEREBRAS_BASE_URL"]) },
    sdk("zai", &["ZAI_BASE_URL"]),
    // The rest are customs of other tools, but whoever sets one means the same by it.
    sdk("xai", &["XAI_BASE_URL"]),
    sdk("moonshot", &["MOONSHOT_BASE_URL"]),
    sdk("openrouter", &["OPENROUTER_BASE_URL"]),
    sdk("deepseek", &["DEEPSEEK_BASE_URL"]),
    Sdk { path: "/v1", ..sdk("mistral", &["MISTRAL_BASE_URL"]) },
];

/// Where a provider's requests go, and what they carry besides the key.
#[derive(Debug, Default)]
pub(crate) struct Endpoint {
    pub base_url: String,
    pub headers: Vec<(String, Hidden)>,
}

/// The variables with lists of headers. Those often hold a gateway's key.
pub(crate) fn header_list_variables() -> impl Iterator<Item = &'static str> {
    SDKS.iter().filter_map(|sdk| sdk.header_list)
}

/// The variables that would give another address to the key in this standard variable.
pub fn address_variables(key_variable: &str) -> &'static [&'static str] {
    let has_the_key = |sdk: &&Sdk| Preset::named(sdk.preset).is_some_and(|it| it.key_variables.contains(&key_variable));
    SDKS.iter().find(has_the_key).map_or(&[], |sdk| sdk.address)
}

/// The endpoint of a provider that takes a key from one of the preset's variables. `declared` is its own `base_url`.
pub(crate) fn endpoint(preset: &Preset, declared: Option<&str>, variables: &Variables) -> Result<Endpoint, String> {
    let mut endpoint = Endpoint { base_url: declared.unwrap_or(preset.base_url).to_owned(), headers: Vec::new() };
    let Some(sdk) = SDKS.iter().find(|sdk| sdk.preset == preset.name) else { return Ok(endpoint) };
    let first = |names: &[&'static str]| names.iter().find_map(|name| Some((*name, variable(variables, name)?)));
    let address = first(sdk.address);
    let is_public = is_same_server(&endpoint.base_url, preset.base_url);
    // An entry whose `base_url` is neither the public address nor the variable's gets nothing from these variables.
    if !is_public && !address.is_some_and(|(_, url)| is_same_server(&endpoint.base_url, url)) {
        return Ok(endpoint);
    }
    if let Some((name, value)) = first(sdk.other_service)
        && is_public
        && (value == "1" || value.eq_ignore_ascii_case("true"))
    {
        return Err(format!(
            "{name} asks for Vertex AI; use the provider vertex-gemini, or start the server without it"
        ));
    }
    if let Some((name, url)) = address {
        let url = WebUrl::try_from(url.to_owned()).map_err(|advice| format!("{name} is not valid: {advice}"))?;
        let url = url.trim_end_matches('/');
        if declared.is_none() {
            endpoint.base_url = if url.ends_with("/v1") { url.to_owned() } else { format!("{url}{}", sdk.path) };
        } else if !is_same_server(&endpoint.base_url, url) {
            return Err(format!(
                "its key belongs to the address in {name}, but its base_url is the public one; remove base_url, or give \
                 it a key of its own with api_key_env"
            ));
        }
    }
    endpoint.headers = sdk.headers(variables)?;
    if sdk.preset == "anthropic"
        && address.is_some()
        && let Some(token) = variable(variables, ANTHROPIC_TOKEN)
    {
        // `ANTHROPIC_TOKEN` is the variable `ANTHROPIC_AUTH_TOKEN`. A gateway may want that token as well as the key.
        endpoint.headers.insert(0, header(ANTHROPIC_TOKEN, "authorization", &format!("Bearer {token}"))?);
    }
    Ok(endpoint)
}

pub fn is_same_server(one: &str, other: &str) -> bool {
    matches!((Url::parse(one), Url::parse(other)), (Ok(one), Ok(other)) if one.origin() == other.origin())
}

impl Sdk {
    fn headers(&self, variables: &Variables) -> Result<Vec<(String, Hidden)>, String> {
        let mut headers = Vec::new();
        for (source, name) in self.headers {
            headers.extend(variable(variables, source).map(|value| header(source, name, value)).transpose()?);
        }
        let Some(source) = self.header_list else { return Ok(headers) };
        // The SDKs pass over a line with no colon, too.
        for (name, value) in
            variable(variables, source).unwrap_or_default().lines().filter_map(|line| line.split_once(':'))
        {
            headers.push(header(source, name.trim(), value.trim())?);
        }
        Ok(headers)
    }
}

/// Checks a header from the variable `source`. No error repeats the header, which may be a secret.
fn header(source: &str, name: &str, value: &str) -> Result<(String, Hidden), String> {
    if http::HeaderName::try_from(name).is_err() || http::HeaderValue::try_from(value).is_err() {
        return Err(format!("{source} contains something that cannot be sent as a header; fix it"));
    }
    Ok((name.to_ascii_lowercase(), Hidden::from(value.to_owned())))
}
