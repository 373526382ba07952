//! Reads the request of a client that speaks Gemini. Google takes each key in `camelCase` or `snake_case`, and one
//! value for a list of one.
//!
//! A signature may hold another provider's reasoning, which Drover wrapped into it in an earlier reply.
//!
//! The `RequestReader` builds the dialect-neutral request. What is *untranslatable* fails only if the provider speaks
//! another dialect, and what is `ignored` is then left out. A message's *source* is the client's own JSON, which a
//! provider of this dialect gets; it is dropped if it holds anything that Drover made. `allowed` lists the only tools
//! that may be called. The `issuer` of reasoning is who wrote it.
//!
//! A `Json` is a view of a value that may be absent; `is_truthy` means that it is set, and not `false`, zero or empty.
//! `Text` is a string that keeps its JSON escapes, and `Raw` is the bytes of one JSON value.

use crate::codec::{RequestReader, unwrap_reasoning};
use crate::json::Json;
use crate::{
    Call, Data, Dialect, Effort, Error, Format, Media, Part, Raw, Reasoning, Role, Text, ToolChoice, ToolResult, schema,
};

/// The members of a request that Drover reads, and can pass on in any dialect.
const TRANSLATED_KEYS: &[&str] = &["model", "contents", "systemInstruction", "tools", "toolConfig", "generationConfig"];
#[rustfmt::skip]
const TRANSLATED_CONFIG_KEYS: &[&str] = &[
    "maxOutputTokens", "temperature", "topP", "stopSequences", "responseMimeType", "responseSchema",
    "responseJsonSchema", "thinkingConfig", "candidateCount", "responseModalities",
];
/// The members that change the answer, and that no other dialect can express.
const UNTRANSLATABLE_KEYS: &[&str] =
    &["cachedContent", "continuationToken", "modelArmorConfig", "generationOutputConfig"];
const UNTRANSLATABLE_CONFIG_KEYS: &[&str] =
    &["responseLogprobs", "logprobs", "speechConfig", "imageConfig", "responseFormat"];

pub(crate) fn read(root: Json, reader: &mut RequestReader) -> Result<(), Error> {
    reader.check_members(root, TRANSLATED_KEYS, UNTRANSLATABLE_KEYS);
    read_config(root.get_any_case("generationConfig"), reader)?;
    let instructions = root.get_any_case("systemInstruction");
    for part in instructions.get("parts").or(instructions).one_or_many().map(|part| part.get("text").or(part)) {
        match part.is_string() {
            true => reader.request.system.push(part.text()),
            false => reader.mark_untranslatable("a systemInstruction that is not text"),
        }
    }
    for (kind, tool) in root.get("tools").one_or_many().flat_map(Json::members).filter(|(_, tool)| tool.is_some()) {
        if kind.equals_any_case("functionDeclarations") {
            for function in tool.one_or_many() {
                let schema = function.get_any_case("parametersJsonSchema").raw();
                reader
                    .add_function_tool(function, schema.or_else(|| schema::from_gemini(function.get("parameters"))))?;
            }
        } else if kind.equals_any_case("googleSearch") || kind.equals_any_case("googleSearchRetrieval") {
            reader.request.web_search = true;
            reader.check_members(tool, &[], &["excludeDomains", "timeRangeFilter"]);
        } else {
            reader.mark_untranslatable(&format!("the tool {}", kind.string()));
        }
    }
    read_choice(root.get_any_case("toolConfig").get_any_case("functionCallingConfig"), reader);

    let contents = root.get("contents");
    if !contents.is_truthy() || !contents.one_or_many().all(Json::is_object) {
        return Err(Error::invalid("contents must list at least one object with parts"));
    }
    contents.one_or_many().try_for_each(|content| read_content(content, reader))
}

fn read_config(config: Json, reader: &mut RequestReader) -> Result<(), Error> {
    reader.check_members(config, TRANSLATED_CONFIG_KEYS, UNTRANSLATABLE_CONFIG_KEYS);
    reader.read_sampling(config, ["maxOutputTokens", "topP", "stopSequences"])?;
    if config.get_any_case("candidateCount").as_count().is_some_and(|candidates| candidates > 1) {
        reader.mark_untranslatable("candidateCount above 1");
    }
    if config.get_any_case("responseModalities").one_or_many().any(|kind| !kind.equals_any_case("text")) {
        reader.mark_untranslatable("responseModalities other than TEXT");
    }
    let schema = config
        .get_any_case("responseJsonSchema")
        .raw()
        .or_else(|| schema::from_gemini(config.get_any_case("responseSchema")));
    match (config.get_any_case("responseMimeType").string().as_ref(), schema) {
        ("" | "text/plain", None) => {}
        ("application/json", None) => reader.request.format = Some(Format::Json),
        ("" | "application/json", Some(schema)) => {
            reader.request.format = Some(Format::Schema { name: None, schema, strict: false });
        }
        (other, _) => reader.mark_untranslatable(&format!("the responseMimeType {other}")),
    }
    let thinking = config.get_any_case("thinkingConfig");
    // A budget of -1 leaves it to the model.
    let budget = thinking.get_any_case("thinkingBudget");
    let level = thinking.get_any_case("thinkingLevel");
    let thinks = budget.is_some() || thinking.get_any_case("includeThoughts").is_truthy();
    reader.request.thinking_budget = budget.as_count();
    reader.request.effort = budget.as_count().map(Effort::of_budget).or(thinks.then_some(Effort::Medium));
    if !level.equals_any_case("thinkingLevelUnspecified") {
        reader.read_effort(level);
    }
    Ok(())
}

fn read_choice(calling: Json, reader: &mut RequestReader) {
    let names: Vec<_> =
        calling.get_any_case("allowedFunctionNames").one_or_many().filter_map(Json::non_empty).collect();
    reader.request.tool_choice = match (calling.get("mode").as_str().to_ascii_uppercase().as_str(), &names[..]) {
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

fn read_content(content: Json, reader: &mut RequestReader) -> Result<(), Error> {
    let role = match content.get("role").as_str().to_ascii_lowercase().as_str() {
        "model" => Role::Assistant,
        "" | "user" | "function" | "tool" => Role::User,
        other => return Err(Error::invalid(format!("a content has the role {other:.40}; use user or model"))),
    };
    let own =
        |text, signature| Part::Reasoning(Reasoning { text, signature, issuer: Some(Dialect::Gemini.name().into()) });
    let mut parts = Vec::new();
    let mut source = Some(content);
    for part in content.get("parts").one_or_many() {
        if let Some(signature) = part.get_any_case("thoughtSignature").non_empty() {
            let carried = unwrap_reasoning(&signature);
            if carried.is_some() {
                source = None;
            }
            parts.extend(carried.unwrap_or_else(|| vec![own(Text::default(), Some(signature))]));
        }
        match part.get("thought").is_truthy() {
            true => parts.push(own(part.get("text").text(), None)),
            false => parts.extend(read_part(part, reader)),
        }
    }
    reader.push_message(role, parts, source);
    Ok(())
}

fn read_part(part: Json, reader: &mut RequestReader) -> Option<Part> {
    let mut contents = part.members().filter(|(key, value)| value.is_some() && !key.as_str().starts_with("thought"));
    let text = part.get("text");
    let call = part.get_any_case("functionCall");
    let result = part.get_any_case("functionResponse");
    let inline = part.get_any_case("inlineData");
    let file = part.get_any_case("fileData");
    Some(if text.is_some() {
        Part::Text(text.text())
    } else if call.is_some() {
        let arguments = call.get("args").raw().map_or_else(|| "{}".into(), |args| args.to_json_text());
        Part::Call(Call::new(call.get("id").text(), call.get("name").text(), arguments))
    } else if result.is_some() {
        Part::Result(read_result(result, reader))
    } else if inline.is_some() {
        Part::Media(Media::inline(inline.get_any_case("mimeType").text(), standard_base64(inline.get("data"))))
    } else if file.is_some() {
        let uri = file.get_any_case("fileUri");
        if !uri.string().starts_with("http") || uri.string().contains("generativelanguage.googleapis.com") {
            reader.mark_untranslatable("fileData that only Google can fetch");
        }
        let mime = file.get_any_case("mimeType").non_empty().unwrap_or_else(|| "image/*".into());
        Part::Media(Media { mime, data: Data::Url(uri.text()), name: None })
    } else {
        reader.opaque_part(part, &format!("a part with {}", contents.next()?.0.string()))
    })
}

/// Reads a `functionResponse`. Its response is an object; one that only wraps text, under a key that Google suggests,
/// stands for that text.
fn read_result(result: Json, reader: &mut RequestReader) -> ToolResult {
    let response = result.get("response");
    let wrapped = response.get("output").or(response.get("result")).or(response.get("error"));
    let text = match wrapped.is_string() && response.members().count() == 1 {
        true => Some(wrapped.text()),
        false => response.raw().as_ref().map(Raw::to_json_text),
    };
    let media = result.get("parts").one_or_many().filter_map(|part| read_part(part, reader));
    let content = text.map(Part::Text).into_iter().chain(media).collect();
    let is_error = response.get("error").is_truthy();
    ToolResult { name: result.get("name").text(), ..ToolResult::new(result.get("id").text(), content, is_error) }
}

/// The data in standard Base64. Google's SDK writes the alphabet for URLs, which other providers refuse.
fn standard_base64(data: Json) -> Text {
    match memchr::memchr2(b'-', b'_', data.escaped()) {
        None => data.text(),
        Some(_) => data.string().replace('-', "+").replace('_', "/").into(),
    }
}
