//! Several nodes on a real PostgreSQL.

mod changes;
mod chaos;
mod everywhere;
mod limits;
mod moving;
mod sharing;
mod stores;

use drover_testkit::{Drover, Postgres, eventually};
use serde_json::{Value, json};

use crate::{installed, machines::Machine, text};

const KEY: &str = "5150aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa";
/// For tests in which no node is lost, so that a busy machine loses none either.
const LONG_LEASE: u32 = 300;

/// All use the first one's model and workspace, and reach one machine `box`.
struct Cluster<const N: usize> {
    nodes: [Drover; N],
    _machine: Machine,
    database: Postgres,
}

impl<const N: usize> Cluster<N> {
    async fn start(lease: u32) -> Self {
        let mut cluster = Self::prepare(lease, |_| String::new()).await;
        for node in &mut cluster.nodes {
            node.start().await;
        }
        cluster
    }

    /// `more` gives further sections for the settings.
    async fn prepare(lease: u32, more: impl Fn(&Drover) -> String) -> Self {
        let (database, mut nodes) = (Postgres::start().await, Vec::new());
        for _ in 0..N {
            nodes.push(installed().await);
        }
        let machine = Machine::by_command(&nodes[0]);
        let store = format!("[store]\nurl = {:?}\nkey_env = \"CLUSTER_KEY\"\nlease_seconds = {lease}", database.url());
        let environment = format!("[environments.box]\ncommand = {}", machine.declaration["command"]);
        nodes[0].configure(
            "titles = false\nagent.checkpoints = false",
            &format!("{store}\n{environment}\n{}", more(&nodes[0])),
        );
        let (settings, work) = (settings(&nodes[0]), nodes[0].work.clone());
        for node in &mut nodes {
            node.write_settings(&settings);
            node.env.insert("CLUSTER_KEY".into(), KEY.into());
            node.work.clone_from(&work);
        }
        Self { nodes: nodes.try_into().unwrap_or_else(|_| unreachable!()), _machine: machine, database }
    }
}

fn settings(node: &Drover) -> String {
    std::fs::read_to_string(node.home.join("config.toml")).expect("settings")
}

fn far() -> Value {
    json!({"environment": "box"})
}

fn id_of(node: &Drover) -> String {
    std::fs::read_to_string(node.home.join("node")).expect("a node's id").trim().to_owned()
}

/// Waits until `viewer` sees that node with this status.
async fn sees(viewer: &Drover, id: &str, status: &str) {
    eventually(status, async || {
        let nodes = viewer.attempt("GET", "/nodes", json!({})).await.json;
        nodes["items"].as_array()?.iter().any(|node| node["id"] == id && text(&node["status"]) == status).then_some(())
    })
    .await;
}
