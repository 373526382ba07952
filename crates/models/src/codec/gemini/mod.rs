//! Google's `generateContent`.

pub(crate) mod provider;
pub(crate) mod reply;
pub(crate) mod request;
