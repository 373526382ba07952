//! From the values that a run is given to those that its workflow declares.
//!
//! A [`Definition`] is a parsed workflow file. An input's `options` are the only values that it takes.

use serde_json::{Map, Value};

use crate::{
    Definition,
    definition::{Input, Type},
};

impl Definition {
    /// Checks the given values against the declared inputs. Adds the defaults.
    pub fn bind(&self, mut given: Map<String, Value>) -> Result<Map<String, Value>, String> {
        if let Some(name) = given.keys().find(|name| !self.inputs.contains_key(*name)) {
            return Err(format!("there is no input {name:?}; it takes {}", self.signature()));
        }
        let bind = |(name, input): (&String, &Input)| {
            let value = given.remove(name).or(input.default.clone());
            let value = value.ok_or_else(|| format!("the input {name} is missing; it takes {}", self.signature()))?;
            Ok((name.clone(), input.coerce(value).map_err(|why| format!("the input {name} {why}"))?))
        };
        self.inputs.iter().map(bind).collect()
    }

    /// The declared inputs in one line, such as `{task: string, tries?: integer}`.
    pub fn signature(&self) -> String {
        let describe = |(name, input): (&String, &Input)| {
            format!("{name}{}: {}", if input.default.is_some() { "?" } else { "" }, input.kind.name())
        };
        format!("{{{}}}", self.inputs.iter().map(describe).collect::<Vec<_>>().join(", "))
    }
}

impl Input {
    /// Checks a value against the input's type and options. A command line gives only text, so that is read as JSON if
    /// another type is wanted.
    pub(crate) fn coerce(&self, value: Value) -> Result<Value, String> {
        let value = match value.as_str() {
            Some(text) if self.kind != Type::String => serde_json::from_str(text).unwrap_or(value),
            _ => value,
        };
        let fits = match self.kind {
            Type::String => value.is_string(),
            Type::Integer => value.is_i64(),
            Type::Number => value.is_number(),
            Type::Boolean => value.is_boolean(),
            Type::Array => value.is_array(),
            Type::Object => value.is_object(),
        };
        if !fits {
            return Err(format!("must be of the type {}", self.kind.name()));
        }
        if let Some(options) = &self.options
            && !options.contains(&value)
        {
            return Err(format!("must be one of {}", Value::from(options.clone())));
        }
        Ok(value)
    }
}

impl Type {
    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}
