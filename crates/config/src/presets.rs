//! The providers that Drover knows by name.

use serde::de::{self, Deserialize, Deserializer};

use crate::Dialect::{self, Anthropic, Chat, Gemini, Responses};
use crate::reader::matches_loosely;

/// The variable whose key is sent as a bearer token. Anthropic's other keys go in a header of their own.
pub(crate) const ANTHROPIC_TOKEN: &str = "ANTHROPIC_AUTH_TOKEN";

/// The variable whose comma-separated base URLs replace the local servers tried at first run.
pub const LOCAL_MODELS: &str = "DROVER_LOCAL_MODELS";

/// A well-known provider: the wire format that it speaks, its public address, and where its key usually is.
#[derive(Debug, PartialEq)]
pub struct Preset {
    pub name: &'static str,
    pub api: Dialect,
    /// For a cloud this is only a pattern, whose words in capitals stand for the user's region, project or resource.
    pub base_url: &'static str,
    /// The standard variables for its key. The first that is set counts. Empty if it has none.
    pub key_variables: &'static [&'static str],
    pub cloud: Option<Cloud>,
}

/// A platform that serves other companies' models, at an address of each customer's own. A first run never chooses one,
/// since people set its variables for other work too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cloud {
    Bedrock,
    Vertex,
    /// Azure OpenAI and Microsoft Foundry.
    Azure,
}

const fn preset(name: &'static str, api: Dialect, base_url: &'static str, keys: &'static [&'static str]) -> Preset {
    Preset { name, api, base_url, key_variables: keys, cloud: None }
}

const fn in_cloud(cloud: Cloud, preset: Preset) -> Preset {
    Preset { cloud: Some(cloud), ..preset }
}

const BEDROCK_KEYS: &[&str] = &["AWS_BEARER_TOKEN_BEDROCK"];
const AZURE_KEYS: &[&str] = &["AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"];
const FOUNDRY_KEYS: &[&str] = &["ANTHROPIC_FOUNDRY_API_KEY"];

/// The known providers, in the order that a first run prefers them.
pub(crate) const PRESETS: &[Preset] = &[
    preset("anthropic", Anthropic, "https://api.anthropic.com", &["ANTHROPIC_API_KEY", ANTHROPIC_TOKEN]),
    preset("openai", Responses, "https://api.openai.com/v1", &["OPENAI_API_KEY"]),
    preset("gemini", Gemini, "https://generativelanguage.googleapis.com", &["GEMINI_API_KEY", "GOOGLE_API_KEY"]),
    preset("openrouter", Chat, "https://openrouter.ai/api/v1", &["OPENROUTER_API_KEY"]),
    preset("deepseek", Chat, "https://api.deepseek.com", &["DEEPSEEK_API_KEY"]),
    preset("groq", Chat, "https://api.groq.com/openai/v1", &["GROQ_API_KEY"]),
    preset("mistral", Chat, "https://api.mistral.ai/v1", &["MISTRAL_API_KEY"]),
    preset("xai", Chat, "https://api.x.ai/v1", &["XAI_API_KEY"]),
    preset("moonshot", Chat, "https://api.moonshot.ai/v1", &["MOONSHOT_API_KEY"]),
    preset("zai", Chat, "https://api.z.ai/api/paas/v4", &["ZAI_API_KEY"]),
    preset("together", Chat, "https://api.together.ai/v1", &["TOGETHER_API_KEY"]),
    preset("fireworks", Chat, "https://api.fireworks.ai/inference/v1", &["FIREWORKS_API_KEY"]),
    preset("cerebras", Chat, "https://api.cerebras.ai/v1", &["CEREBRAS_API_KEY"]),
    preset("ollama", Chat, "http://127.0.0.1:11434/v1", &[]),
    preset("llamacpp", Chat, "http://127.0.0.1:8080/v1", &[]),
    preset("lmstudio", Chat, "http://127.0.0.1:1234/v1", &[]),
    preset("vllm", Chat, "http://127.0.0.1:8000/v1", &[]),
    in_cloud(
        Cloud::Bedrock,
        preset("bedrock", Anthropic, "https://bedrock-runtime.REGION.amazonaws.com/anthropic", BEDROCK_KEYS),
    ),
    in_cloud(
        Cloud::Bedrock,
        preset("bedrock-openai", Responses, "https://bedrock-mantle.REGION.api.aws/openai/v1", BEDROCK_KEYS),
    ),
    in_cloud(
        Cloud::Vertex,
        preset("vertex", Anthropic, "https://aiplatform.googleapis.com/v1/projects/PROJECT/locations/global", &[]),
    ),
    in_cloud(
        Cloud::Vertex,
        preset(
            "vertex-gemini",
            Gemini,
            "https://aiplatform.googleapis.com/v1beta1/projects/PROJECT/locations/global",
            &[],
        ),
    ),
    in_cloud(Cloud::Azure, preset("azure", Responses, "https://RESOURCE.openai.azure.com/openai/v1", AZURE_KEYS)),
    in_cloud(
        Cloud::Azure,
        preset("foundry", Anthropic, "https://RESOURCE.services.ai.azure.com/anthropic", FOUNDRY_KEYS),
    ),
];

/// The presets' names, for the error about an unknown one.
static NAMES: [&str; PRESETS.len()] = {
    let mut names = [""; PRESETS.len()];
    let mut at = 0;
    while at < names.len() {
        names[at] = PRESETS[at].name;
        at += 1;
    }
    names
};

impl Preset {
    /// The providers that need nothing but an API key, in the order that a first run prefers them.
    pub fn with_plain_key() -> impl Iterator<Item = &'static Self> {
        PRESETS.iter().filter(|preset| preset.cloud.is_none() && !preset.key_variables.is_empty())
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        PRESETS.iter().find(|preset| matches_loosely(preset.name, name))
    }
}

impl<'de> Deserialize<'de> for &'static Preset {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        Preset::named(&name).ok_or_else(|| de::Error::unknown_variant(&name, &NAMES))
    }
}
