//! `drover agents`: lists the agents that can drive a session, and chooses the default. `NATIVE` is Drover's own.

use anyhow::Result;
use clap::Args;
use drover_client::{
    Client,
    protocol::{Agent, NATIVE},
};
use serde_json::json;

use crate::{
    connect,
    exit::usage_error,
    screen::{self, Format},
};

#[derive(Args)]
#[command(after_help = "Examples:
  drover agents                   List them, and whether each is installed and signed in
  drover agents --default codex   Use Codex for new sessions
  drover agents --default native  Use Drover's own agent again")]
pub struct Agents {
    /// Look on this machine, from `drover env` [default: local]
    #[arg(long)]
    env: Option<String>,
    /// Use this agent for new sessions that name no agent and no model
    #[arg(long, value_name = "AGENT")]
    default: Option<String>,
    #[command(flatten)]
    format: Format,
}

impl Agents {
    pub async fn run(self) -> Result<()> {
        let client = connect::client().await?;
        let agents = client.agents_with_logins(self.env.as_deref()).await?.items;
        if let Some(name) = &self.default {
            return set_default(&client, &agents, name.trim()).await;
        }
        let default = client.status().await?.agent.unwrap_or_else(|| NATIVE.to_owned());
        self.format.print_list(&agents, "", ["name", "kind", "version", "model", "default", "problem"], |agent| {
            let if_unset = match agent.signed_in {
                _ if agent.kind == NATIVE => "the default model",
                Some(true) => "its own login (signed in)",
                Some(false) => "its own login (not signed in)",
                None => "its own login",
            };
            [
                agent.name.clone(),
                agent.kind.clone(),
                agent.version.clone().unwrap_or_default(),
                agent.model.clone().unwrap_or_else(|| if_unset.into()),
                if agent.name == default { "yes" } else { "" }.to_owned(),
                agent.error.clone().unwrap_or_default(),
            ]
        })
    }
}

async fn set_default(client: &Client, agents: &[Agent], name: &str) -> Result<()> {
    let Some(agent) = agents.iter().find(|agent| agent.name == name) else {
        let names: Vec<_> = agents.iter().map(|agent| agent.name.as_str()).collect();
        return Err(usage_error(format!("there is no agent {name:?}; use one of {}", names.join(", "))));
    };
    if let Some(error) = &agent.error {
        return Err(usage_error(error));
    }
    client.update_settings(&json!({"agent": {"default": name}})).await?;
    screen::note(format_args!("new sessions will use {name}"));
    Ok(())
}
