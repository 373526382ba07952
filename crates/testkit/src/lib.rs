//! A scripted model server, forges, process helpers and the crash simulator.
//! It knows nothing of any one test, and shares no code with the codecs that it is used to check.
//!
//! This crate is internal: its API may change in any release. Where a test cannot go on, its helpers panic.

mod api;
mod chat;
mod drover;
pub mod forge;
mod http;
mod model;
mod postgres;
mod process;
mod receiver;
mod wait;

pub use api::{Events, Response, assert_holds};
pub use chat::{APP_TOKEN, BOT_TOKEN, Chat, Platform, Posted, Room};
pub use drover::{DIALECTS, Drover, PROVIDER_KEY, is_alive, signal};
pub use http::http_client;
pub use model::{Entry, Model, Reply, Request, Role, Template, Usage, call, say};
pub use postgres::Postgres;
pub use process::{Output, Process};
pub use receiver::{Received, Receiver};
pub use rustix::process::Signal;
pub use wait::{Gate, WAIT_TIMEOUT, eventually, until, within};
