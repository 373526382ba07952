//! The four wire formats, by name. What reads and writes each is in `codec`.

/// A wire format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Dialect {
    /// OpenAI's Chat Completions.
    Chat,
    /// OpenAI's Responses.
    Responses,
    /// Anthropic's Messages.
    Anthropic,
    /// Google's `generateContent`.
    Gemini,
}

impl From<drover_config::Dialect> for Dialect {
    fn from(api: drover_config::Dialect) -> Self {
        match api {
            drover_config::Dialect::Chat => Self::Chat,
            drover_config::Dialect::Responses => Self::Responses,
            drover_config::Dialect::Anthropic => Self::Anthropic,
            drover_config::Dialect::Gemini => Self::Gemini,
        }
    }
}

impl Dialect {
    /// Its name in the settings.
    pub fn name(self) -> &'static str {
        match self {
            Self::Chat => "chat",
            Self::Responses => "responses",
            Self::Anthropic => "anthropic",
            Self::Gemini => "gemini",
        }
    }

    /// How the ids of its replies begin.
    pub(crate) fn id_prefix(self) -> &'static str {
        match self {
            Self::Chat => "chatcmpl-",
            Self::Responses => "resp_",
            Self::Anthropic => "msg_",
            Self::Gemini => "",
        }
    }

    /// The member of a request that holds the conversation.
    pub(crate) fn history_key(self) -> &'static str {
        match self {
            Self::Chat | Self::Anthropic => "messages",
            Self::Responses => "input",
            Self::Gemini => "contents",
        }
    }
}
