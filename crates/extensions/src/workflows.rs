//! Finding workflows, and pinning one for a run.

use std::collections::BTreeMap;

use drover_protocol::{Workflow, WorkflowSnapshot};
use drover_requests::{Error, Result};
use drover_skills::name_uniquely;
use drover_workflows::{BUILT_IN, Definition, read};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{ExtensionSet, commands::command_name};

pub const SHIPPED: &str = "built-in";

impl ExtensionSet {
    pub async fn workflows(&self) -> Result<Vec<Workflow>> {
        let project = self.project.iter().flat_map(|project| &project.workflows);
        let files = self
            .files_named(project, self.own_folders("workflows", &[]), |bundle| &bundle.workflows, &[".yaml", ".yml"])
            .await?;
        let own = files.iter().map(|(source, file)| {
            (command_name(file), &**source, file.real.display().to_string(), &file.bytes[..], file.fault.as_ref())
        });
        let mut texts: Vec<_> = own
            .chain(BUILT_IN.map(|(name, text)| (name.to_owned(), SHIPPED, name.to_owned(), text.as_bytes(), None)))
            .collect();
        name_uniquely(texts.iter_mut().map(|(name, source, ..)| (name, *source)));
        let alone: BTreeMap<_, _> = texts
            .iter()
            .filter_map(|(name, _, _, bytes, _)| Some((name.clone(), read(bytes, |_| None).ok()?)))
            .collect();
        let describe = |(name, source, path, bytes, fault): &(String, &str, String, &[u8], Option<&String>)| {
            let checked = match alone.get(name).filter(|definition| definition.called().next().is_none()) {
                Some(definition) => Ok(definition.clone()),
                None => read(bytes, |called| gather(called, &alone, &mut vec![name], &mut BTreeMap::new()).err()),
            };
            let checked = checked.map_err(|faults| faults.iter().map(|fault| fault.at(path)).collect());
            let (name, source) = (name.clone(), (*source).to_owned());
            match fault.map_or(checked, |why| Err(vec![format!("{path}: {why}")])) {
                Ok(definition) => Workflow {
                    name,
                    source,
                    description: definition.description.clone(),
                    definition: json!(definition),
                    errors: Vec::new(),
                },
                Err(errors) => Workflow { name, source, errors, ..Workflow::default() },
            }
        };
        Ok(texts.iter().map(describe).collect())
    }

    /// The type of the input that takes a webhook's payload, if the workflow has one.
    pub async fn payload_type(&self, name: &str) -> Result<Option<String>> {
        let own = self.workflows().await?.into_iter().find(|workflow| workflow.name == name.trim().to_lowercase());
        Ok(own.and_then(|own| own.definition["inputs"]["payload"]["type"].as_str().map(str::to_owned)))
    }

    pub async fn pin(&self, name: &str, inputs: Map<String, Value>) -> Result<(WorkflowSnapshot, Definition)> {
        let (found, name) = (self.workflows().await?, name.trim().to_lowercase());
        let Some(own) = found.iter().find(|workflow| workflow.name == name) else {
            let known = found.iter().map(|workflow| &*workflow.name).collect::<Vec<_>>().join(", ");
            return Err(Error::invalid(
                "unknown_workflow",
                format!("unknown workflow {name:?}; use {known}. A repository's own count once it is trusted"),
            ));
        };
        if !own.errors.is_empty() {
            return Err(Error::invalid("bad_workflow", own.errors.join("\n")));
        }
        pin(&name, inputs, found.iter().map(|workflow| (&workflow.name, &workflow.definition)))
    }
}

/// Its `agent` is left for the caller to fill in.
pub fn pin<'a>(
    name: &str,
    inputs: Map<String, Value>,
    known: impl Iterator<Item = (&'a String, &'a Value)>,
) -> Result<(WorkflowSnapshot, Definition)> {
    let known: BTreeMap<_, _> = known
        .filter_map(|(name, definition)| Some((name.clone(), Definition::deserialize(definition).ok()?)))
        .collect();
    let mut depths = BTreeMap::new();
    let own = gather(name, &known, &mut Vec::new(), &mut depths).map_err(|why| Error::invalid("bad_workflow", why))?;
    let inputs = own.bind(inputs).map_err(|why| Error::invalid("bad_inputs", format!("{name}: {why}")))?;
    let reached = known.iter().filter(|(name, _)| depths.contains_key(name.as_str()));
    let definitions = reached.map(|(name, definition)| (name.clone(), json!(definition))).collect();
    Ok((WorkflowSnapshot { name: name.to_owned(), definitions, inputs, agent: String::new() }, own.clone()))
}

/// Notes a workflow and all that it may run, each with the deepest place that it has. `way` are those that lead to it.
fn gather<'a>(
    name: &'a str,
    known: &'a BTreeMap<String, Definition>,
    way: &mut Vec<&'a str>,
    depths: &mut BTreeMap<&'a str, usize>,
) -> Result<&'a Definition, String> {
    const MAX_DEPTH: usize = 8;
    let is_circle = way.contains(&name);
    way.push(name);
    if is_circle || way.len() > MAX_DEPTH {
        return Err(format!(
            "these workflows run one another{}: {}",
            if is_circle { " in a circle" } else { " too deeply" },
            way.join(" → ")
        ));
    }
    let definition = known.get(name).ok_or_else(|| format!("there is no workflow {name}, or it has errors"))?;
    if depths.get(name).is_none_or(|depth| *depth < way.len()) {
        depths.insert(name, way.len());
        definition.called().try_for_each(|called| gather(called, known, way, depths).map(drop))?;
    }
    way.pop();
    Ok(definition)
}
