//! Reads a client's request. Google takes each key in `camelCase` or `snake_case`, and one value for a list of one.

use crate::codec::{Reader, unseal};
use crate::json::Json;
use crate::{
    Call, Data, Dialect, Effort, Error, Format, Media, Part, Raw, Reasoning, Role, Text, ToolChoice, ToolResult, schema,
};

const CARRIED: &[&str] = &["model", "contents", "systemInstruction", "tools", "toolConfig", "generationConfig"];
#[rustfmt::skip]
const CARRIED_CONFIG: &[&str] = &[
    "maxOutputTokens", "temperature", "topP", "stopSequences", "responseMimeType", "responseSchema",
    "responseJsonSchema", "thinkingConfig", "candidateCount", "responseModalities",
];
const MATTER: &[&str] = &["cachedContent", "continuationToken", "modelArmorConfig", "generationOutputConfig"];
const MATTER_CONFIG: &[&str] = &["responseLogprobs", "logprobs", "speechConfig", "imageConfig", "responseFormat"];

pub(crate) fn read(root: Json, reader: &mut Reader) -> Result<(), Error> {
    reader.account(root, CARRIED, MATTER);
    read_config(root.proto("generationConfig"), reader)?;
    let instructions = root.proto("systemInstruction");
    for part in instructions.get("parts").or(instructions).each().map(|part| part.get("text").or(part)) {
        match part.is_string() {
            true => reader.request.system.push(part.text()),
            false => reader.refuse("a systemInstruction that is not text"),
        }
    }
    for (kind, tool) in root.get("tools").each().flat_map(Json::members).filter(|(_, tool)| tool.is_some()) {
        if kind.spells("functionDeclarations") {
            for function in tool.each() {
                let schema = function.proto("parametersJsonSchema").raw();
                reader.function(function, schema.or_else(|| schema::from_gemini(function.get("parameters"))))?;
            }
        } else if kind.spells("googleSearch") || kind.spells("googleSearchRetrieval") {
            reader.request.web_search = true;
            reader.account(tool, &[], &["excludeDomains", "timeRangeFilter"]);
        } else {
            reader.refuse(&format!("the tool {}", kind.string()));
        }
    }
    read_choice(root.proto("toolConfig").proto("functionCallingConfig"), reader);

    let contents = root.get("contents");
    if !contents.is_set() || !contents.each().all(Json::is_object) {
        return Err(Error::invalid("contents must list at least one object with parts"));
    }
    contents.each().try_for_each(|content| read_content(content, reader))
}

fn read_config(config: Json, reader: &mut Reader) -> Result<(), Error> {
    reader.account(config, CARRIED_CONFIG, MATTER_CONFIG);
    reader.sampling(config, ["maxOutputTokens", "topP", "stopSequences"])?;
    if config.proto("candidateCount").count().is_some_and(|candidates| candidates > 1) {
        reader.refuse("candidateCount above 1");
    }
    if config.proto("responseModalities").each().any(|kind| !kind.spells("text")) {
        reader.refuse("responseModalities other than TEXT");
    }
    let schema =
        config.proto("responseJsonSchema").raw().or_else(|| schema::from_gemini(config.proto("responseSchema")));
    match (config.proto("responseMimeType").string().as_ref(), schema) {
        ("" | "text/plain", None) => {}
        ("application/json", None) => reader.request.format = Some(Format::Json),
        ("" | "application/json", Some(schema)) => {
            reader.request.format = Some(Format::Schema { name: None, schema, strict: false });
        }
        (other, _) => reader.refuse(&format!("the responseMimeType {other}")),
    }
    let thinking = config.proto("thinkingConfig");
    // A budget of -1 leaves it to the model.
    let budget = thinking.proto("thinkingBudget");
    let level = thinking.proto("thinkingLevel");
    let thinks = budget.is_some() || thinking.proto("includeThoughts").is_set();
    reader.request.thinking_budget = budget.count();
    reader.request.effort = budget.count().map(Effort::of_budget).or(thinks.then_some(Effort::Medium));
    if !level.spells("thinkingLevelUnspecified") {
        reader.effort(level);
    }
    Ok(())
}

fn read_choice(calling: Json, reader: &mut Reader) {
    let names: Vec<_> = calling.proto("allowedFunctionNames").each().filter_map(Json::filled).collect();
    reader.request.tool_choice = match (calling.get("mode").tag().to_ascii_uppercase().as_str(), &names[..]) {
        ("ANY", [only]) => Some(ToolChoice::Named(only.clone())),
        ("ANY", _) => Some(ToolChoice::Required),
        ("NONE", _) => Some(ToolChoice::None),
        ("AUTO" | "VALIDATED", _) => Some(ToolChoice::Auto),
        _ => None,
    };
    if !names.is_empty() && !matches!(reader.request.tool_choice, Some(ToolChoice::Named(_))) {
        reader.allowed = Some(names);
    }
}

fn read_content(content: Json, reader: &mut Reader) -> Result<(), Error> {
    let role = match content.get("role").tag().to_ascii_lowercase().as_str() {
        "model" => Role::Assistant,
        "" | "user" | "function" | "tool" => Role::User,
        other => return Err(Error::invalid(format!("a content has the role {other:.40}; use user or model"))),
    };
    let own =
        |text, signature| Part::Reasoning(Reasoning { text, signature, issuer: Some(Dialect::Gemini.name().into()) });
    let mut parts = Vec::new();
    let mut source = Some(content);
    for part in content.get("parts").each() {
        if let Some(signature) = part.proto("thoughtSignature").filled() {
            let carried = unseal(&signature);
            if carried.is_some() {
                source = None;
            }
            parts.extend(carried.unwrap_or_else(|| vec![own(Text::default(), Some(signature))]));
        }
        match part.get("thought").is_set() {
            true => parts.push(own(part.get("text").text(), None)),
            false => parts.extend(read_part(part, reader)),
        }
    }
    reader.push(role, parts, source);
    Ok(())
}

fn read_part(part: Json, reader: &mut Reader) -> Option<Part> {
    let mut contents = part.members().filter(|(key, value)| value.is_some() && !key.tag().starts_with("thought"));
    let text = part.get("text");
    let call = part.proto("functionCall");
    let result = part.proto("functionResponse");
    let inline = part.proto("inlineData");
    let file = part.proto("fileData");
    Some(if text.is_some() {
        Part::Text(text.text())
    } else if call.is_some() {
        let arguments = call.get("args").raw().map_or_else(|| "{}".into(), |args| args.quote());
        Part::Call(Call::new(call.get("id").text(), call.get("name").text(), arguments))
    } else if result.is_some() {
        Part::Result(read_result(result, reader))
    } else if inline.is_some() {
        Part::Media(Media::inline(inline.proto("mimeType").text(), standard_base64(inline.get("data"))))
    } else if file.is_some() {
        let uri = file.proto("fileUri");
        if !uri.string().starts_with("http") || uri.string().contains("generativelanguage.googleapis.com") {
            reader.refuse("fileData that only Google can fetch");
        }
        let mime = file.proto("mimeType").filled().unwrap_or_else(|| "image/*".into());
        Part::Media(Media { mime, data: Data::Url(uri.text()), name: None })
    } else {
        reader.opaque(part, &format!("a part with {}", contents.next()?.0.string()))
    })
}

/// A response is an object. One that only wraps text, under a key that Google suggests, stands for that text.
fn read_result(result: Json, reader: &mut Reader) -> ToolResult {
    let response = result.get("response");
    let wrapped = response.get("output").or(response.get("result")).or(response.get("error"));
    let text = match wrapped.is_string() && response.members().count() == 1 {
        true => Some(wrapped.text()),
        false => response.raw().as_ref().map(Raw::quote),
    };
    let media = result.get("parts").each().filter_map(|part| read_part(part, reader));
    let content = text.map(Part::Text).into_iter().chain(media).collect();
    let is_error = response.get("error").is_set();
    ToolResult { name: result.get("name").text(), ..ToolResult::new(result.get("id").text(), content, is_error) }
}

/// Google's SDK writes the alphabet for URLs, which other providers refuse.
fn standard_base64(data: Json) -> Text {
    match memchr::memchr2(b'-', b'_', data.escaped()) {
        None => data.text(),
        Some(_) => data.string().replace('-', "+").replace('_', "/").into(),
    }
}
