//! Which of a session's roots, the folders that it takes skills from, a step can use. Nothing here waits.

use std::collections::BTreeMap;

use drover_exec::Status;
use drover_protocol::Folder;

use super::Snapshot;

impl Snapshot {
    /// The roots whose environments are connected. One that nothing has needed yet is started, for a later step.
    pub fn usable_roots(&self, roots: &[Folder]) -> Vec<Folder> {
        filter(roots, |id| {
            let Some(executor) = self.executors.get(id) else { return false };
            executor.start_connecting();
            executor.status() == Status::Ready
        })
    }
}

/// Keeps the roots whose environments are ready. Each is checked once, so that its roots come and go together.
fn filter(roots: &[Folder], mut is_ready: impl FnMut(&str) -> bool) -> Vec<Folder> {
    let mut checked = BTreeMap::new();
    let mut usable = roots.to_vec();
    usable.retain(|root| *checked.entry(root.environment.clone()).or_insert_with(|| is_ready(&root.environment)));
    usable
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_environment_is_judged_once() {
        let roots = ["ready", "missing", "ready", "missing"].map(|id| Folder::new(id, "/skills"));
        let mut checked = Vec::new();
        let found = filter(&roots, |id| {
            checked.push(id.to_owned());
            id == "ready"
        });
        assert_eq!(found, [roots[0].clone(), roots[2].clone()]);
        assert_eq!(checked, ["ready", "missing"]);
    }
}
