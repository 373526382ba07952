//! The providers that Drover knows by name.

use serde::de::{self, Deserialize, Deserializer};

use crate::Dialect::{self, Anthropic, Chat, Gemini, Responses};
use crate::reader::matches_loosely;

/// The variable whose key is sent as a bearer token. Anthropic's other keys go in a header of their own.
pub(crate) const ANTHROPIC_TOKEN: &str = "ANTHROPIC_AUTH_TOKEN";

/// The variable whose comma-separated base URLs replace the local servers tried at first run.
pub const LOCAL_MODELS: &str = "DROVER_LOCAL_MODELS";

#[derive(Debug, PartialEq)]
pub struct Preset {
    pub name: &'static str,
    pub api: Dialect,
    pub base_url: &'static str,
    /// The standard variables for its key. The first that is set counts. Empty for a server on the user's machine.
    pub key_variables: &'static [&'static str],
}

const fn preset(name: &'static str, api: Dialect, base_url: &'static str, keys: &'static [&'static str]) -> Preset {
    Preset { name, api, base_url, key_variables: keys }
}

/// The known providers, in the order that a first run prefers them.
pub(crate) const PRESETS: &[Preset] = &[
    preset("anthropic", Anthropic, "https://api.anthropic.com", &["ANTHROPIC_API_KEY", ANTHROPIC_TOKEN]),
    preset("openai", Responses, "https://api.openai.com/v1", &["OPENAI_API_KEY"]),
    preset("gemini", Gemini, "https://generativelanguage.googleapis.com", &["GEMINI_API_KEY", "GOOGLE_API_KEY"]),
    preset("openrouter", Chat, "https://openrouter.ai/api/v1", &["OPENROUTER_API_KEY"]),
    preset("deepseek", Chat, "https://api.deepseek.com", &["DEEPSEEK_API_KEY"]),
    preset("groq", Chat, "https://api.groq.com/openai/v1", &["GROQ_API_KEY"]),
    preset("mistral", Chat, "https://api.mistral.ai/v1", &["MISTRAL_API_KEY"]),
    preset("ollama", Chat, "http://127.0.0.1:11434/v1", &[]),
    preset("llamacpp", Chat, "http://127.0.0.1:8080/v1", &[]),
    preset("lmstudio", Chat, "http://127.0.0.1:1234/v1", &[]),
    preset("vllm", Chat, "http://127.0.0.1:8000/v1", &[]),
];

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
