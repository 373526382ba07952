//! `drover executor`.
//!
//! `role` holds the hidden arguments with which Drover starts its own executor or a helper process of that.

use std::{ffi::OsString, path::PathBuf};

use anyhow::Result;
use clap::Args;
use drover_exec::Listener;

use crate::screen;

#[derive(Args)]
pub struct Executor {
    /// The address to listen on, such as 0.0.0.0:7718
    #[arg(long, value_name = "ADDRESS", required_unless_present = "role")]
    listen: Option<String>,
    /// A PEM file with a certificate and its key [default: a generated one, kept in Drover's home]
    #[arg(long, value_name = "FILE", requires = "listen")]
    certificate: Option<PathBuf>,
    /// What a server starts one with.
    #[arg(hide = true, trailing_var_arg = true, conflicts_with = "listen")]
    pub role: Vec<OsString>,
}

impl Executor {
    pub async fn run(self) -> Result<()> {
        // The last argument is the subcommand with which this program starts as an executor.
        let listener =
            Listener::bind(&self.listen.unwrap_or_default(), self.certificate, vec!["executor".into()]).await?;
        screen::print_fields([
            ("url", Some(format!("wss://{}", listener.address))),
            ("fingerprint", Some(listener.fingerprint.clone())),
            ("token in", Some(listener.token_file.display().to_string())),
        ])?;
        screen::note("on the server: drover env add NAME --url URL --fingerprint FINGERPRINT < TOKEN");
        Ok(listener.run().await?)
    }
}
