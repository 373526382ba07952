//! Where a request goes, and the ways in which that provider departs from its dialect.

use crate::profile::seller_of;
use crate::{Dialect, EffortLevels, Error, Profile, Text};

/// One model at one provider.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    pub dialect: Dialect,
    /// The provider's name in the settings.
    pub provider: String,
    /// The well-known provider whose quirks it has, whatever its address.
    pub preset: Option<&'static str>,
    /// As the dialect's own SDK takes it.
    pub base_url: String,
    /// The provider's name for the model.
    pub model: String,
    /// The most that the model can write, if known.
    pub max_output: Option<u64>,
    /// What the model takes in a request.
    pub profile: Profile,
}

impl Target {
    /// The address to which a request is posted.
    pub(crate) fn url(&self, stream: bool) -> String {
        let base = self.base_url.trim_end_matches('/');
        match self.dialect {
            Dialect::Chat => [base, "/chat/completions"].concat(),
            Dialect::Responses => [base, "/responses"].concat(),
            Dialect::Anthropic => [base.strip_suffix("/v1").unwrap_or(base), "/v1/messages"].concat(),
            Dialect::Gemini => {
                let version = if base.ends_with("/v1beta") || base.ends_with("/v1") { "" } else { "/v1beta" };
                let method = if stream { "streamGenerateContent?alt=sse" } else { "generateContent" };
                let model = self.model.strip_prefix("models/").unwrap_or(&self.model);
                format!("{base}{version}/models/{}:{method}", path_segments(model))
            }
        }
    }

    /// The error for something that matters and that this provider's dialect cannot say.
    pub(crate) fn untranslatable_error(&self, what: &str) -> Error {
        let provider = &self.provider;
        let dialect = self.dialect.name();
        let message = format!(
            "{what} cannot be translated for provider \"{provider}\", which uses the API {dialect}; leave it out, or \
             use a provider that supports it"
        );
        Error { is_untranslatable: true, ..Error::invalid(message) }
    }

    /// This provider as `dialect/provider`. Reasoning is tagged with it, so that it is sent back only to the provider
    /// that wrote it.
    pub(crate) fn issuer(&self) -> Text {
        format!("{}/{}", self.dialect.name(), self.provider).into()
    }

    /// Whether its preset is one of these. A cloud's name stands for its presets in all dialects.
    pub(crate) fn has_preset(&self, names: &[&str]) -> bool {
        self.preset.is_some_and(|preset| names.contains(&seller_of(preset)))
    }

    pub(crate) fn model_name_contains(&self, words: &[&str]) -> bool {
        let has =
            |word: &&str| self.model.as_bytes().windows(word.len()).any(|at| at.eq_ignore_ascii_case(word.as_bytes()));
        words.iter().any(has)
    }

    pub(crate) fn is_openai(&self) -> bool {
        self.has_preset(&["openai", "azure"])
    }

    /// Whether it is a Mistral model, wherever it is hosted. Their chat template checks call ids.
    pub(crate) fn is_mistral(&self) -> bool {
        self.dialect == Dialect::Chat
            && (self.has_preset(&["mistral"]) || self.model_name_contains(&["stral", "pixtral", "mixtral"]))
    }

    /// Whether it takes settings for reasoning. OpenAI's older models refuse them.
    pub(crate) fn takes_reasoning_settings(&self) -> bool {
        // `efforts` are the levels that the model takes. If they are unknown, it counts as taking such settings.
        self.profile.efforts != Some(EffortLevels::EMPTY)
    }

    /// Whether a tool's schema must be a plain object at its root.
    pub(crate) fn needs_object_root(&self) -> bool {
        self.dialect == Dialect::Anthropic || self.is_openai() || self.model_name_contains(&["gpt-", "claude"])
    }

    /// Lowers a limit on output to the most that the model can write.
    pub(crate) fn clamp_max_tokens(&self, max_tokens: u64) -> u64 {
        self.max_output.map_or(max_tokens, |limit| limit.min(max_tokens))
    }
}

/// A model's name, percent-encoded for a URL's path so that `..` in it cannot reach another endpoint.
fn path_segments(model: &str) -> String {
    let keeps_slashes = !model.split('/').any(|segment| matches!(segment, "." | ".."));
    let is_plain =
        |byte: u8| byte.is_ascii_alphanumeric() || b"-._:@".contains(&byte) || (byte == b'/' && keeps_slashes);
    model
        .bytes()
        .map(|byte| if is_plain(byte) { char::from(byte).to_string() } else { format!("%{byte:02X}") })
        .collect()
}
