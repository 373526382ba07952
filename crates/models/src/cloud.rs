//! Where the clouds (Bedrock, Vertex and Azure) depart from the dialect that they serve: in the header for the key, the
//! path, or a member of the body. A request is encoded as for the dialect's own provider, and then changed here.
//!
//! `Doc` is a parsed JSON document, and `Raw` the bytes of one value. In `obj!`, what follows a `;` adds more members,
//! and a member whose value is `None` is left out. `get_any_case` finds a member by its name in `camelCase` or in
//! `snake_case`, as Google's APIs do.

use bytes::Bytes;
use drover_config::{Cloud, Dialect, Provider};
use http::HeaderMap;
use reqwest::Url;

use crate::json::{Doc, obj};
use crate::{Error, Raw};

/// The version of Anthropic's API that Drover speaks, and Vertex's name for it.
pub(crate) const ANTHROPIC_VERSION: &str = "2023-06-01";
const VERTEX_VERSION: &str = "vertex-2023-10-16";

/// How a JSON Web Token begins. Microsoft Entra's access tokens are such, and Azure's API keys are not.
const JWT_START: &str = "eyJ";
/// How Google's API keys begin. Any other key is an access token.
const GOOGLE_KEY_STARTS: [&str; 2] = ["AIza", "AQ."];

/// A request that is about to be posted.
pub(crate) struct Post {
    pub url: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// The headers that carry a key. `authorization` stands for a bearer token.
pub(crate) fn key_headers(cloud: Cloud, api: Dialect, key: &str) -> &'static [&'static str] {
    match (cloud, api) {
        (Cloud::Vertex, Dialect::Gemini) if GOOGLE_KEY_STARTS.iter().any(|start| key.starts_with(start)) => {
            &["x-goog-api-key"]
        }
        (Cloud::Bedrock | Cloud::Vertex, _) => &["authorization"],
        (Cloud::Azure, _) if key.starts_with(JWT_START) => &["authorization"],
        (Cloud::Azure, Dialect::Anthropic) => &["x-api-key", "api-key"],
        (Cloud::Azure, _) => &["api-key"],
    }
}

/// Whether the provider can be asked for its list of models.
pub(crate) fn lists_models(provider: &Provider) -> bool {
    !matches!((provider.cloud(), provider.api), (Some(Cloud::Vertex), _) | (Some(_), Dialect::Anthropic))
}

/// Whether the provider counts a request's tokens. Of Bedrock's two endpoints, only Mantle does.
pub(crate) fn counts_tokens(provider: &Provider) -> bool {
    provider.cloud() != Some(Cloud::Bedrock) || provider.base_url.contains("bedrock-mantle.")
}

/// Changes a request into the one that the provider's cloud takes, if it is in one.
pub(crate) fn adapt(provider: &Provider, post: Post) -> Result<Post, Error> {
    let base_url = &provider.base_url;
    match (provider.cloud(), provider.api) {
        (Some(Cloud::Vertex), Dialect::Anthropic) => claude_on_vertex(base_url, post),
        (Some(Cloud::Vertex), Dialect::Gemini) => gemini_on_vertex(base_url, post),
        (Some(Cloud::Azure), Dialect::Chat) if base_url.ends_with("/openai") => chat_on_dated_azure(base_url, post),
        _ => Ok(post),
    }
}

/// Vertex takes the model in the path, and the API's version in the body.
fn claude_on_vertex(base_url: &str, mut post: Post) -> Result<Post, Error> {
    let doc = Doc::parse(post.body).map_err(Error::invalid)?;
    let request = doc.root();
    let model = request.get("model").string();
    let is_count = post.url.ends_with("/count_tokens");
    let action = if is_count {
        "count-tokens:rawPredict".to_owned()
    } else if request.get("stream").bool() == Some(true) {
        format!("{model}:streamRawPredict")
    } else {
        format!("{model}:rawPredict")
    };

    // A client of the gateway may ask for a later version.
    let asked = post.headers.remove("anthropic-version");
    let asked = asked.as_ref().and_then(|version| version.to_str().ok());
    let version = asked.filter(|version| *version != ANTHROPIC_VERSION).unwrap_or(VERTEX_VERSION);
    let left_out: &[&str] = if is_count { &["anthropic_version"] } else { &["anthropic_version", "model"] };
    let body = Raw::of(obj! {"anthropic_version": version; request.without(left_out)});
    let url = join(base_url, &["publishers", "anthropic", "models", &action])?;
    Ok(Post { url, headers: post.headers, body: body.into() })
}

/// Vertex has Gemini under its publisher, and counts the tokens of a request that is not wrapped.
fn gemini_on_vertex(base_url: &str, post: Post) -> Result<Post, Error> {
    let path = post.url.strip_prefix(base_url).unwrap_or_default();
    let (_, action) = path.split_once("/models/").ok_or_else(|| invalid_address(base_url))?;
    let url = format!("{base_url}/publishers/google/models/{action}");
    if !action.ends_with(":countTokens") {
        return Ok(Post { url, ..post });
    }
    let doc = Doc::parse(post.body).map_err(Error::invalid)?;
    let request = doc.root().get("generateContentRequest");
    let body = Raw::of(obj! {
        "contents": request.get("contents"),
        "systemInstruction": request.get_any_case("systemInstruction"),
        "tools": request.get("tools"),
        "generationConfig": request.get_any_case("generationConfig"),
    });
    Ok(Post { url, headers: post.headers, body: body.into() })
}

/// The versions of Azure's API that have a date take the name of the deployment, which stands for the model, in the path.
fn chat_on_dated_azure(base_url: &str, post: Post) -> Result<Post, Error> {
    let doc = Doc::parse(post.body.clone()).map_err(Error::invalid)?;
    let deployment = doc.root().get("model").string();
    let url = join(base_url, &["deployments", &deployment, "chat", "completions"])?;
    Ok(Post { url, ..post })
}

/// Adds segments to a path. Each is percent-encoded, so that no name of a model can lead to another endpoint.
fn join(base_url: &str, segments: &[&str]) -> Result<String, Error> {
    let mut url = Url::parse(base_url).map_err(|_| invalid_address(base_url))?;
    url.path_segments_mut().map_err(|()| invalid_address(base_url))?.pop_if_empty().extend(segments);
    Ok(url.into())
}

fn invalid_address(base_url: &str) -> Error {
    Error::invalid(format!("cannot build a request from {base_url}; check the provider's base_url"))
}
