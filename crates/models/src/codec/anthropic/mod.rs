//! Anthropic's Messages.

pub(crate) mod provider;
pub(crate) mod reply;
pub(crate) mod request;
