//! Calls that somebody else runs: an external agent, or the program that started the session. Drover still puts them
//! to the policy and the hooks.

mod attached_files;
mod call;
mod feedback;
mod masked_read;
mod native_call;
mod question;
mod review;
mod search;

pub use call::ExternalCall;
pub use feedback::HookFeedback;
