//! Finds workflows, and takes snapshots of them. A snapshot is a copy of a workflow's definition and inputs that is
//! stored with a run, so that a later edit of the file does not change that run.
//!
//! A `Definition` is a parsed workflow, and `called` lists the workflows that it runs. A `Workflow` is how the API
//! lists one. A *source* is where it comes from, such as `project` or a plugin.

use std::collections::BTreeMap;

use drover_protocol::{Workflow, WorkflowSnapshot};
use drover_requests::{Error, Result};
use drover_skills::name_uniquely;
use drover_workflows::{BUILT_IN, Definition, read};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::ExtensionSet;
use crate::markdown::command_name;

/// The `source` of the workflows that come with Drover.
pub const BUILT_IN_SOURCE: &str = "built-in";

/// A workflow's file, not yet parsed.
struct WorkflowFile<'a> {
    name: String,
    source: &'a str,
    /// What errors call the file.
    path: String,
    bytes: &'a [u8],
    /// Why it could not be read.
    fault: Option<&'a String>,
}

impl WorkflowFile<'_> {
    /// Checks the file, and the workflows that it runs. `valid` holds all that have no errors in their own files.
    fn check(&self, valid: &BTreeMap<String, Definition>) -> Result<Definition, Vec<String>> {
        if let Some(why) = self.fault {
            return Err(vec![format!("{}: {why}", self.path)]);
        }
        if let Some(definition) = valid.get(&self.name)
            && definition.called().next().is_none()
        {
            return Ok(definition.clone());
        }
        let check_call =
            |called: &str| collect_called(called, valid, &mut vec![&self.name], &mut BTreeMap::new()).err();
        read(self.bytes, check_call).map_err(|faults| faults.iter().map(|fault| fault.at(&self.path)).collect())
    }

    fn describe(&self, valid: &BTreeMap<String, Definition>) -> Workflow {
        let mut workflow = Workflow { name: self.name.clone(), source: self.source.to_owned(), ..Workflow::default() };
        match self.check(valid) {
            Ok(definition) => {
                workflow.definition = json!(definition);
                workflow.description = definition.description;
            }
            Err(errors) => workflow.errors = errors,
        }
        workflow
    }
}

impl ExtensionSet {
    /// All the workflows, with the errors of those that are broken.
    pub async fn workflows(&self) -> Result<Vec<Workflow>> {
        Ok(self.workflows_with_paths().await?.into_iter().map(|(workflow, _)| workflow).collect())
    }

    pub(super) async fn workflows_with_paths(&self) -> Result<Vec<(Workflow, String)>> {
        let project = self.project.iter().flat_map(|project| &project.workflows);
        let files = self
            .collect_files(
                project,
                self.user_folders("workflows", &[]),
                |contents| &contents.workflows,
                &[".yaml", ".yml"],
            )
            .await?;
        let mut all = Vec::new();
        for (source, file) in &files {
            all.push(WorkflowFile {
                name: command_name(file),
                source,
                path: file.resolved_path.display().to_string(),
                bytes: &file.bytes,
                fault: file.fault.as_ref(),
            });
        }
        for (name, text) in BUILT_IN {
            all.push(WorkflowFile {
                name: name.to_owned(),
                source: BUILT_IN_SOURCE,
                path: name.to_owned(),
                bytes: text.as_bytes(),
                fault: None,
            });
        }
        // The first file keeps a name, and a later one gets its source in front.
        name_uniquely(all.iter_mut().map(|file| (&mut file.name, file.source)));
        // The closure given to `read` says what is wrong with a called workflow. This first pass finds no fault there.
        let mut valid = BTreeMap::new();
        for file in &all {
            if let Ok(definition) = read(file.bytes, |_| None) {
                valid.insert(file.name.clone(), definition);
            }
        }
        Ok(all.iter().map(|file| (file.describe(&valid), file.path.clone())).collect())
    }

    /// The type of one of a workflow's inputs, if it declares that.
    pub async fn input_type(&self, name: &str, input: &str) -> Result<Option<String>> {
        let workflow = self.workflows().await?.into_iter().find(|workflow| workflow.name == name.trim().to_lowercase());
        Ok(workflow.and_then(|workflow| workflow.definition["inputs"][input]["type"].as_str().map(str::to_owned)))
    }

    /// Takes the snapshot for a run of the workflow `name`.
    pub async fn snapshot_workflow(
        &self,
        name: &str,
        inputs: Map<String, Value>,
    ) -> Result<(WorkflowSnapshot, Definition)> {
        let found = self.workflows().await?;
        let name = name.trim().to_lowercase();
        let Some(workflow) = found.iter().find(|workflow| workflow.name == name) else {
            let known = found.iter().map(|workflow| &*workflow.name).collect::<Vec<_>>().join(", ");
            return Err(Error::invalid(
                "unknown_workflow",
                format!(
                    "unknown workflow {name:?}; use {known}. To use a repository's own workflows, run `drover policy trust`"
                ),
            ));
        };
        if !workflow.errors.is_empty() {
            return Err(Error::invalid("bad_workflow", workflow.errors.join("\n")));
        }
        snapshot_workflow(&name, inputs, found.iter().map(|workflow| (&workflow.name, &workflow.definition)))
    }
}

/// Takes a snapshot of the workflow `name`, with its inputs and all the workflows that it may run. `known` gives the
/// definitions by name. The caller fills in the snapshot's `agent`.
pub fn snapshot_workflow<'a>(
    name: &str,
    inputs: Map<String, Value>,
    known: impl Iterator<Item = (&'a String, &'a Value)>,
) -> Result<(WorkflowSnapshot, Definition)> {
    let known: BTreeMap<_, _> = known
        .filter_map(|(name, definition)| Some((name.clone(), Definition::deserialize(definition).ok()?)))
        .collect();
    let mut depths = BTreeMap::new();
    let workflow = collect_called(name, &known, &mut Vec::new(), &mut depths)
        .map_err(|why| Error::invalid("bad_workflow", why))?;
    // `bind` checks the inputs against those declared, and adds the defaults.
    let inputs = workflow.bind(inputs).map_err(|why| Error::invalid("bad_inputs", format!("{name}: {why}")))?;
    let reached = known.iter().filter(|(name, _)| depths.contains_key(name.as_str()));
    let definitions = reached.map(|(name, definition)| (name.clone(), json!(definition))).collect();
    Ok((WorkflowSnapshot { name: name.to_owned(), definitions, inputs, agent: String::new() }, workflow.clone()))
}

/// Records a workflow and all that it may run in `depths`, each with its greatest depth. `chain` holds the workflows
/// that lead to it. It fails on a cycle, or on nesting that is too deep.
fn collect_called<'a>(
    name: &'a str,
    known: &'a BTreeMap<String, Definition>,
    chain: &mut Vec<&'a str>,
    depths: &mut BTreeMap<&'a str, usize>,
) -> Result<&'a Definition, String> {
    const MAX_DEPTH: usize = 8;
    let is_cycle = chain.contains(&name);
    chain.push(name);
    if is_cycle || chain.len() > MAX_DEPTH {
        return Err(format!(
            "these workflows run one another{}: {}",
            if is_cycle { " in a circle" } else { " too deeply" },
            chain.join(" → ")
        ));
    }
    let definition = known.get(name).ok_or_else(|| format!("there is no workflow {name}, or it has errors"))?;
    if depths.get(name).is_none_or(|depth| *depth < chain.len()) {
        depths.insert(name, chain.len());
        definition.called().try_for_each(|called| collect_called(called, known, chain, depths).map(drop))?;
    }
    chain.pop();
    Ok(definition)
}
