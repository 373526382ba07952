//! Nodes, their leases, and which sessions they own. Only a shared store has any.
//!
//! A `run` argument is the id of one server process, which tells it from earlier and later processes of the same node.
//!
//! The table `errands` holds the RPCs, `letters` the outbox messages and `commands` the running jobs. The view
//! `live_nodes` has the nodes whose leases have not run out. "The key" is the secret key that opens what is sealed.
//!
//! In the table `nodes`, the column `node` holds a [`Node`] as JSON, and is empty until the first renewal. In
//! `sessions`, `node` is the owner's id, and `summary` holds the [`Session`] as JSON.

use std::time::Duration;

use drover_protocol::{Node, NodeStatus, Session, SessionId};

use crate::{
    Result, Store, Topic,
    hints::Topics,
    sql::{Sql, args},
};

/// An SQL condition: the row's session belongs to the node in the first parameter, or that parameter is null.
pub(crate) const OWNED_BY_NODE: &str =
    "(?1 IS NULL OR EXISTS (SELECT 1 FROM sessions WHERE sessions.id = session_id AND node = ?1))";
/// The most sessions taken over at once, so that the remaining nodes share those of one that has gone.
const MAX_CLAIMED: u32 = 16;

/// How a lease stands after it has been renewed.
#[derive(Clone, Copy)]
pub struct Lease {
    /// It had run out, so other nodes may have taken sessions.
    pub had_lapsed: bool,
    /// This node is the leader, which does the work that only one node of the cluster may do.
    pub leads: bool,
}

impl Store {
    /// Registers this process as the node, in place of any earlier process of it.
    pub async fn join(&self, run: String) -> Result<()> {
        let me = self.node.to_string();
        self.write_and_hint(Topic::Rpcs, move |sql| {
            sql.execute_deferred(
                "INSERT INTO nodes VALUES (?1, ?2, 0, 0, 0, 0, '') ON CONFLICT (id) DO UPDATE SET run = ?2",
                args![me, run],
            )?;
            // The earlier process's own RPCs are dropped. Those that it had taken get an empty answer, which tells
            // their senders that the outcome is unknown.
            sql.execute_deferred("DELETE FROM errands WHERE sender = ?1", args![me])?;
            sql.execute_deferred(
                "UPDATE errands SET answer = '' WHERE node = ?1 AND taken = 1 AND answer IS NULL",
                args![me],
            )
        })
        .await
    }

    /// Extends this node's lease. `None` if another process has taken this one's place. A node without the secret key
    /// leads only if no node has it.
    pub async fn renew(&self, run: String, node: Node, lease: Duration) -> Result<Option<Lease>> {
        let renew = "UPDATE nodes SET alive_until = millis(statement_timestamp()) + ?3, lease = ?3, has_key = ?4, node = ?5,
                     leads = CASE WHEN EXISTS (SELECT 1 FROM live_nodes WHERE id <> ?1 AND (leads = 1 OR has_key > ?4)) THEN 0 ELSE 1 END
                     WHERE id = ?1 AND run = ?2 RETURNING leads";
        self.write(move |sql| {
            sql.execute_deferred("DELETE FROM errands WHERE created_at < now() - INTERVAL '1 hour'", &[])?;
            let had_lapsed =
                sql.query_one("SELECT 1 FROM live_nodes WHERE id = ?1", args![node.id], |_| Ok(()))?.is_none();
            let millis = lease.as_millis() as u64;
            let text = serde_json::to_string(&node)?;
            sql.query_one(renew, args![node.id, run, millis, node.has_key, text], |row| {
                Ok(Lease { had_lapsed, leads: row.get(0)? })
            })
        })
        .await
    }

    /// Ends the lease, so that the others take over at once.
    pub async fn leave(&self, run: String) -> Result<()> {
        let me = self.node.to_string();
        let leave = "UPDATE nodes SET alive_until = 0 WHERE id = ?1 AND run = ?2";
        self.write_and_hint(Topics::ALL, move |sql| sql.execute_deferred(leave, args![me, run])).await
    }

    /// Lists the nodes. One that has been gone for a day is left out, unless a session is pinned to it.
    pub async fn nodes(&self) -> Result<Vec<Node>> {
        let query = "SELECT node, alive_until = 0, id IN (SELECT id FROM live_nodes), leads, coalesce(busy, 0), coalesce(pinned, 0) FROM nodes
                     LEFT JOIN (SELECT node AS id, count(*) FILTER (WHERE status <> 'idle') AS busy, count(*) FILTER (WHERE pinned = 1) AS pinned
                                FROM sessions GROUP BY 1) AS owned USING (id) WHERE node <> '' ORDER BY id";
        let read = |row: crate::sql::Row<'_>| {
            let (has_left, is_alive): (bool, bool) = (row.get(1)?, row.get(2)?);
            let status = if is_alive {
                NodeStatus::Up
            } else if has_left {
                NodeStatus::Stopped
            } else {
                NodeStatus::Lost
            };
            Ok(Node { status, leads: is_alive && row.get(3)?, busy: row.get(4)?, pinned: row.get(5)?, ..row.json(0)? })
        };
        let mut nodes = self.read(move |sql| sql.query_all(query, &[], read)).await?;
        let now = drover_protocol::Timestamp::now();
        nodes.retain(|node| {
            node.status == NodeStatus::Up || node.pinned > 0 || now.since(node.seen_at) < Duration::from_hours(24)
        });
        Ok(nodes)
    }

    /// Takes over that session, or else some that have work, from nodes that are gone. Says whether it took any.
    /// `environments` are those that this node has, with spaces between them.
    pub async fn claim(&self, session: Option<SessionId>, environments: String) -> Result<bool> {
        let wanted = match session {
            Some(_) => "id = ?2",
            None => {
                "id IN (SELECT id FROM sessions WHERE status <> 'idle' UNION SELECT session_id FROM wakeups
                            UNION SELECT session_id FROM letters UNION SELECT session_id FROM commands)"
            }
        };
        // A node without the key never takes one that needs it, and unasked takes none that a node with it could.
        let claim = format!(
            "UPDATE sessions SET node = ?1, epoch = epoch + 1 WHERE id IN (
                 SELECT id FROM sessions WHERE {wanted} AND pinned = 0 AND node NOT IN (SELECT id FROM live_nodes)
                 AND substring(summary FROM '\"environment\":\"([^\"]*)') = ANY (string_to_array(?3, ' '))
                 AND EXISTS (SELECT 1 FROM live_nodes WHERE id = ?1 AND (has_key = 1
                             OR NOT EXISTS (SELECT 1 FROM session_secrets WHERE session_id = sessions.id)
                             AND (?2 IS NOT NULL OR NOT EXISTS (SELECT 1 FROM live_nodes WHERE has_key = 1))))
                 LIMIT {MAX_CLAIMED} FOR NO KEY UPDATE SKIP LOCKED)"
        );
        let me = self.node.to_string();
        self.write_concurrently(Default::default(), move |sql| {
            Ok(sql.execute(&claim, args![me, session, environments])? > 0)
        })
        .await
    }

    /// Whether another node owns the session.
    pub fn is_elsewhere(&self, session: &Session) -> bool {
        session.node.as_deref().is_some_and(|node| node != &*self.node)
    }
}

/// Adds a notice to each pinned session whose node is away.
pub(crate) fn note_absent_nodes<'a>(sql: &dyn Sql, sessions: impl IntoIterator<Item = &'a mut Session>) -> Result<()> {
    let mut pinned = sessions.into_iter().filter(|session| session.pinned).peekable();
    if pinned.peek().is_some() {
        let query = "SELECT node, id IN (SELECT id FROM live_nodes) FROM nodes WHERE node <> ''";
        let nodes: Vec<(Node, bool)> = sql.query_all(query, &[], |row| Ok((row.json(0)?, row.get(1)?)))?;
        for session in pinned {
            let own = nodes.iter().find(|(node, _)| Some(&node.id) == session.node.as_ref());
            if own.is_none_or(|(_, is_alive)| !is_alive) {
                let name = own.map_or(session.node.clone().unwrap_or_default(), |(node, _)| {
                    format!("{} ({})", node.id, node.host)
                });
                session.notice = Some(format!(
                    "its workspace is on the node {name}, which is offline; it continues when that node is back"
                ));
            }
        }
    }
    Ok(())
}
