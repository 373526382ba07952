//! The flags that say what a schedule's or a workflow's sessions are like.

use anyhow::Result;
use clap::Args;
use drover_client::{
    Client,
    protocol::{Mode, NewSession},
};
use serde_json::{Map, Value};

use super::{choice, place::Place, variables};
use crate::exit::usage;

#[derive(Args)]
#[group(id = "making", multiple = true)]
pub struct Making {
    #[command(flatten)]
    place: Place,
    /// provider/model, or an alias
    #[arg(long)]
    model: Option<String>,
    /// What does the work: codex, claude, or another that `drover agents` lists [default: native]
    #[arg(long)]
    agent: Option<String>,
    /// How much may be done unasked: read-only, plan, ask, auto or full
    #[arg(long, value_parser = choice::<Mode>)]
    mode: Option<Mode>,
    /// Work on a new branch, in a checkout of its own
    #[arg(long)]
    worktree: bool,
}

impl Making {
    pub fn session(self, client: &Client) -> Result<NewSession> {
        let Self { place, model, agent, mode, worktree } = self;
        let (cwd, env) = (
            place.cwd(client, place.env.as_deref())?,
            variables(client, place.env.as_deref().unwrap_or(drover_config::LOCAL)),
        );
        Ok(NewSession {
            model,
            agent,
            mode,
            worktree,
            env,
            env_inherited: true,
            environment: place.env,
            ..NewSession::new(cwd)
        })
    }
}

pub fn inputs(pairs: &[String]) -> Result<Map<String, Value>> {
    let split = |pair: &String| pair.split_once('=').map(|(name, value)| (name.trim().to_owned(), value.into()));
    pairs
        .iter()
        .map(|pair| split(pair).ok_or_else(|| usage(format!("write the input {pair:?} as NAME=VALUE"))))
        .collect()
}

/// Seconds, or as in `90s`, `15m`, `2h` and `1d`.
pub fn seconds(text: &str) -> Result<u32, String> {
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(text.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(text.len()));
    let unit =
        [("", 1), ("s", 1), ("m", 60), ("h", 3600), ("d", 86_400)].into_iter().find(|(name, _)| *name == unit.trim());
    unit.and_then(|(_, size)| number.parse::<u32>().ok()?.checked_mul(size))
        .ok_or_else(|| "write it as 90s, 15m, 2h or 1d".to_owned())
}
