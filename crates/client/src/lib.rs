//! The Rust client of Drover's API.
//! It knows nothing of anything server-side, and never starts a server.
//!
//! ```no_run
//! use drover_client::Client;
//! use drover_client::protocol::{EventData, NewMessage, NewSession, Update};
//!
//! # async fn example() -> Result<(), drover_client::Error> {
//! let client = Client::from_env()?;
//! let session = client.create_session(&NewSession::new("/home/me/project")).await?;
//! let sent = client.send_message(&session.id, &NewMessage::new("What does this project do?")).await?;
//!
//! let mut updates = client.follow(&session.id, sent.after);
//! loop {
//!     if let Update::Event(event) = updates.next().await?
//!         && let EventData::TurnFinished(turn) = event.data
//!     {
//!         println!("{}", turn.text);
//!         break;
//!     }
//! }
//! # Ok(())
//! # }
//! ```
//!
//! A server that restarts, even on another port, is not an error: requests are repeated without taking effect twice,
//! and streams carry on from where they were. See [`Client::with_patience`].

#![warn(missing_docs)]

mod agents;
mod changes;
mod channels;
mod devices;
mod environments;
mod error;
mod extensions;
mod home;
mod models;
mod policy;
mod server;
mod sessions;
mod transport;
mod unattended;
mod undo;
mod updates;
mod verbs;

pub use drover_protocol as protocol;
pub use error::Error;
pub use home::Home;
pub use transport::Client;
pub use updates::Updates;
pub use verbs::all_pages;
