//! What the four codecs share while they read a client's request.

use crate::json::{Json, joined, obj};
use crate::{Error, Format, Message, Part, Raw, Request, Role, Text, Tool, ToolChoice};

/// Gathers a request, and notes what a provider of another dialect could not be told.
#[derive(Default)]
pub(crate) struct Reader {
    pub request: Request,
    pub untranslatable: Option<String>,
    pub allowed: Option<Vec<Text>>,
    /// Members that translation leaves out, as they change nothing that the client relies on.
    pub ignored: Vec<Text>,
}

impl Reader {
    /// Makes translation fail, naming `what`.
    pub fn refuse(&mut self, what: &str) {
        self.untranslatable.get_or_insert_with(|| what.chars().take(200).collect());
    }

    /// Sorts the members of `object` that are set and not `carried` into those that `matter` and the rest.
    pub fn account(&mut self, object: Json, carried: &[&str], matter: &[&str]) {
        for (key, _) in object.members().filter(|(_, value)| value.is_set()) {
            if matter.iter().any(|name| key.spells(name)) {
                self.refuse(&key.string());
            } else if !carried.iter().any(|name| key.spells(name)) {
                self.ignored.push(key.text());
            }
        }
    }

    /// A part that only the client's own dialect has.
    pub fn opaque(&mut self, part: Json, what: &str) -> Part {
        self.refuse(what);
        Part::Opaque(part.into())
    }

    /// Adds an entry. A provider of the same dialect gets its `source`, if it has one.
    pub fn push(&mut self, role: Role, parts: Vec<Part>, source: Option<Json>) {
        self.request.messages.push(Message { role, parts, source: source.and_then(Json::raw) });
    }

    /// Declares the function that `tool` names and describes.
    pub fn function(&mut self, tool: Json, schema: Option<Raw>) -> Result<&mut Tool, Error> {
        let name = tool.get("name").filled().ok_or_else(|| Error::invalid("each tool needs a name"))?;
        let schema = schema.unwrap_or_else(|| Raw::of(obj! {"type": "object", "properties": obj! {}}));
        if !schema.bytes().starts_with(b"{") {
            return Err(Error::invalid(format!("the schema of the tool {name:?} must be an object")));
        }
        let strict = tool.get("strict").is_set();
        Ok(self.request.tools.push_mut(Tool { strict, ..Tool::new(name, tool.get("description").text(), schema) }))
    }

    /// Declares a tool that takes bare text. Other dialects know it as a function of one string.
    pub fn freeform(&mut self, tool: Json, grammar: Json) -> Result<&mut Tool, Error> {
        let rules = grammar.get("definition").filled();
        let lead =
            rules.as_ref().map(|_| format!("It must follow this {} grammar:", grammar.get("syntax").string()).into());
        let lines = [Some("The tool's whole input, as plain text.".into()), lead, rules];
        let input = obj! {"type": "string", "description": joined(lines.iter().flatten(), "\\n")};
        let schema = Raw::of(
            obj! {"type": "object", "properties": obj! {"input": input}, "required": crate::json::list(["input"])},
        );
        let tool = self.function(tool, Some(schema))?;
        tool.freeform = true;
        Ok(tool)
    }

    /// Reads the `tool_choice` of either of OpenAI's dialects. Chat nests what Responses has flat.
    pub fn openai_choice(&mut self, choice: Json) {
        let name = |tool: Json| tool.get("function").or(tool.get("custom")).or(tool).get("name").filled();
        let limit = choice.get("allowed_tools").or(choice);
        if choice.get("type").tag() == "allowed_tools" {
            self.allowed = Some(limit.get("tools").items().filter_map(name).collect());
        }
        self.request.tool_choice = match (limit.get("mode").or(choice).tag(), name(choice)) {
            _ if !choice.is_some() => None,
            ("auto", _) => Some(ToolChoice::Auto),
            ("none", _) => Some(ToolChoice::None),
            ("required", _) => Some(ToolChoice::Required),
            (_, Some(name)) if matches!(choice.get("type").tag(), "function" | "custom") => {
                Some(ToolChoice::Named(name))
            }
            _ => return self.refuse(&format!("the tool_choice {}", choice.get("type").or(choice).string())),
        };
    }

    /// Reads the output format of either of OpenAI's dialects.
    pub fn openai_format(&mut self, format: Json) {
        let spec = format.get("json_schema").or(format);
        self.request.format = match (format.get("type").tag(), spec.get("schema").raw()) {
            ("" | "text", _) => None,
            ("json_schema", Some(schema)) => {
                Some(Format::Schema { name: spec.get("name").filled(), schema, strict: spec.get("strict").is_set() })
            }
            ("json_object" | "json_schema", _) => Some(Format::Json),
            (other, _) => return self.refuse(&format!("the output format {other}")),
        };
    }

    /// Reads the named level of effort, if there is one.
    pub fn effort(&mut self, level: Json) {
        match level.string().parse() {
            Ok(effort) => self.request.effort = Some(effort),
            Err(_) if level.is_some() => self.refuse(&format!("the reasoning effort {}", level.string())),
            Err(_) => {}
        }
    }

    /// Reads the settings that all dialects have, from the members with these names.
    pub fn sampling(&mut self, holder: Json, [max_tokens, top_p, stop]: [&str; 3]) -> Result<(), Error> {
        let number = |key: &str| match holder.proto(key) {
            said if said.is_some() && said.count().is_none() => {
                Err(Error::invalid(format!("{key} must be a number, 0 or more")))
            }
            said => Ok(said),
        };
        self.request.max_tokens = number(max_tokens)?.count();
        self.request.temperature = number("temperature")?.number();
        self.request.top_p = number(top_p)?.number();
        self.request.stop = holder.proto(stop).each().filter_map(Json::filled).collect();
        Ok(())
    }
}

impl<'a> Json<'a> {
    /// The objects listed under `key`, which may be absent.
    pub(crate) fn objects(self, key: &str) -> Result<impl Iterator<Item = Json<'a>> + use<'a>, Error> {
        let list = self.get(key);
        let fits = !list.is_some() || (list.is_array() && list.items().all(Json::is_object));
        fits.then(|| list.items()).ok_or_else(|| Error::invalid(format!("{key} must be a list of objects")))
    }
}
