//! What each pair carries, and what it refuses.

use drover_models::Dialect::{Anthropic, Chat, Gemini, Responses};
use http::HeaderMap;
use serde_json::{Value, json};

use crate::trip::*;

/// The same request in each dialect, with all that they have in common.
fn full_requests() -> [Value; 4] {
    let schema = json!({"type": "object", "properties": {"city": {"type": "string"}}});
    let (image, file, arguments) =
        ("data:image/png;base64,SU1H", "data:application/pdf;base64,UERG", r#"{"city":"Zürich"}"#);
    [
        json!({
            "max_completion_tokens": 9000, "reasoning_effort": "low", "tool_choice": "auto", "parallel_tool_calls": false,
            "response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}},
            "tools": [{"type": "function", "function": {"name": "weather", "description": "Looks.", "parameters": schema}}],
            "messages": [
                {"role": "system", "content": "Be brief."},
                {"role": "user", "content": [
                    {"type": "text", "text": "Where?"}, {"type": "image_url", "image_url": {"url": image}}, {"type": "file", "file": {"file_data": file}},
                ]},
                {"role": "assistant", "content": "Looking.", "tool_calls": [{"id": "c1", "type": "function", "function": {"name": "weather", "arguments": arguments}}]},
                {"role": "tool", "tool_call_id": "c1", "content": "sunny"},
            ],
        }),
        json!({
            "max_output_tokens": 9000, "reasoning": {"effort": "low"}, "tool_choice": "auto", "parallel_tool_calls": false,
            "text": {"format": {"type": "json_schema", "name": "answer", "schema": schema}},
            "tools": [{"type": "function", "name": "weather", "description": "Looks.", "parameters": schema}],
            "instructions": "Be brief.",
            "input": [
                {"role": "user", "content": [
                    {"type": "input_text", "text": "Where?"}, {"type": "input_image", "image_url": image}, {"type": "input_file", "file_data": file},
                ]},
                {"role": "assistant", "content": "Looking."},
                {"type": "function_call", "call_id": "c1", "name": "weather", "arguments": arguments},
                {"type": "function_call_output", "call_id": "c1", "output": "sunny"},
            ],
        }),
        json!({
            "max_tokens": 9000, "thinking": {"type": "enabled", "budget_tokens": 2048},
            "tool_choice": {"type": "auto", "disable_parallel_tool_use": true},
            "output_config": {"format": {"type": "json_schema", "schema": schema}},
            "tools": [{"name": "weather", "description": "Looks.", "input_schema": schema}],
            "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
            "messages": [
                {"role": "user", "content": [
                    {"type": "text", "text": "Where?"},
                    {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "SU1H"}},
                    {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "UERG"}},
                ]},
                {"role": "assistant", "content": [{"type": "text", "text": "Looking."}, {"type": "tool_use", "id": "c1", "name": "weather", "input": {"city": "Zürich"}}]},
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "sunny"}]},
            ],
        }),
        json!({
            "generationConfig": {
                "maxOutputTokens": 9000, "thinkingConfig": {"thinking_budget": 2048}, "responseMimeType": "application/json", "responseJsonSchema": schema,
            },
            "toolConfig": {"functionCallingConfig": {"mode": "AUTO"}},
            "tools": [{"functionDeclarations": [{"name": "weather", "description": "Looks.", "parameters": {"type": "OBJECT", "properties": {"city": {"type": "STRING"}}}}]}],
            "systemInstruction": {"parts": [{"text": "Be brief."}]},
            "contents": [
                {"role": "user", "parts": [
                    {"text": "Where?"}, {"inlineData": {"mimeType": "image/png", "data": "SU1H"}}, {"inline_data": {"mime_type": "application/pdf", "data": "UERG"}},
                ]},
                {"role": "model", "parts": [{"text": "Looking."}, {"functionCall": {"id": "c1", "name": "weather", "args": {"city": "Zürich"}}, "thoughtSignature": "c2ln"}]},
                {"role": "user", "parts": [{"functionResponse": {"id": "c1", "name": "weather", "response": {"output": "sunny"}}}]},
            ],
        }),
    ]
}

#[test]
fn a_provider_gets_the_same_request_whichever_dialect_it_was_written_in() {
    for provider in DIALECTS {
        let clients = DIALECTS.into_iter().zip(full_requests()).filter(|(client, _)| *client != provider);
        let sent: Vec<_> = clients.map(|(client, body)| Trip::new(client, provider, body).sent).collect();
        insta::assert_snapshot!(provider.name(), format!("{:#}", sent[0]));
        // Gemini has no way to forbid parallel calls.
        let spell = |sent: &Value| {
            sent.to_string()
                .replace(r#","parallel_tool_calls":false"#, "")
                .replace(r#","disable_parallel_tool_use":true"#, "")
        };
        sent.iter().for_each(|other| assert_eq!(spell(other), spell(&sent[0])));
    }
}

#[test]
fn within_one_dialect_unknown_fields_and_beta_headers_pass_through() {
    for (dialect, mut body) in DIALECTS.into_iter().zip(full_requests()) {
        let history = ["messages", "input", "messages", "contents"][dialect as usize];
        (body["future"], body["tools"][0]["future"], body[history][0]["future"]) =
            (json!({"a": [1.5]}), json!(2), json!(3));
        let mut sent = Trip::new(dialect, dialect, body.clone()).sent;
        sent.as_object_mut().unwrap().retain(|key, _| !["model", "stream", "stream_options"].contains(&key.as_str()));
        assert_eq!(sent, body);
    }
    let headers =
        [("anthropic-beta", "one, message-threads-2026-08-12,two"), ("user-agent", "someone"), ("x-api-key", "theirs")];
    let headers: HeaderMap =
        headers.into_iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
    let passed = |provider| {
        Trip::of(incoming(Anthropic, &headers, greeting(Anthropic, &[])).unwrap(), &target(provider, "m"))
            .unwrap()
            .headers
    };
    assert_eq!(
        (passed(Anthropic).len(), passed(Anthropic)["anthropic-beta"].to_str().unwrap(), passed(Chat).len()),
        (1, "one,two", 0)
    );

    let events = [
        json!({"type": "message_start", "message": {"id": "m", "future": 1}}),
        json!({"type": "future"}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}}),
        json!({"type": "message_stop"}),
    ];
    assert_eq!(Trip::asking(Anthropic, Anthropic, &[]).receive(&sse(events.clone())), sse(events));
}

#[test]
fn what_matters_and_cannot_be_translated_is_refused_by_name() {
    let part = |part: Value| json!([{"role": "user", "content": [part]}]);
    let cases = [
        (Chat, Anthropic, "n", json!(2), "n above 1"),
        (Chat, Gemini, "logit_bias", json!({"1": 5}), "logit_bias"),
        (Chat, Responses, "stop", json!("END"), "stop sequences"),
        (Chat, Anthropic, "response_format", json!({"type": "json_object"}), "json_object"),
        (
            Chat,
            Anthropic,
            "messages",
            part(json!({"type": "input_audio", "input_audio": {"data": "QQ==", "format": "wav"}})),
            "audio/wav",
        ),
        (Chat, Gemini, "messages", part(json!({"type": "file", "file": {"file_id": "f"}})), "file_id"),
        (Responses, Chat, "tools", json!([{"type": "file_search"}]), "file_search"),
        (Responses, Chat, "tools", json!([{"type": "web_search"}]), "web_search"),
        (Responses, Gemini, "include", json!(["message.output_text.logprobs"]), "logprobs"),
        (Gemini, Anthropic, "tools", json!([{"googleSearch": {"excludeDomains": ["a.test"]}}]), "excludeDomains"),
        (Responses, Anthropic, "input", json!([{"type": "item_reference", "id": "x"}]), "item_reference"),
        (Anthropic, Chat, "mcp_servers", json!([{"url": "x"}]), "mcp_servers"),
        (Anthropic, Gemini, "tools", json!([{"type": "computer_20250124", "name": "computer"}]), "computer_20250124"),
        (Gemini, Chat, "cachedContent", json!("cachedContents/1"), "cachedContent"),
        (Gemini, Responses, "tools", json!([{"codeExecution": {}}]), "codeExecution"),
    ];
    for (client, provider, key, value, name) in cases {
        let mut body = greeting(client, &[]);
        body[key] = value;
        let refusal = Trip::to_model(client, provider, "m", body.clone()).err().expect(name).to_string();
        assert!(refusal.contains(name) && refusal.contains(provider.name()), "{refusal}");
        assert!(Trip::to_model(client, client, "m", body).is_ok(), "{name}");
    }
}

#[test]
fn each_choice_of_tool_reaches_each_provider() {
    let cases = [
        (json!({"type": "any"}), [json!("required"), json!("required"), json!({"mode": "ANY"})]),
        (json!({"type": "none"}), [json!("none"), json!("none"), json!({"mode": "NONE"})]),
        (
            json!({"type": "tool", "name": "f"}),
            [
                json!({"type": "function", "function": {"name": "f"}}),
                json!({"type": "function", "name": "f"}),
                json!({"mode": "ANY", "allowedFunctionNames": ["f"]}),
            ],
        ),
    ];
    for (choice, spellings) in cases {
        for (other, spelling) in [Chat, Responses, Gemini].into_iter().zip(spellings) {
            let mut body = greeting(Anthropic, &["f"]);
            body["tool_choice"] = choice.clone();
            let sent = Trip::new(Anthropic, other, body).sent;
            assert_eq!(*sent.get("tool_choice").unwrap_or(&sent["toolConfig"]["functionCallingConfig"]), spelling);
            assert_eq!(Trip::new(other, Anthropic, sent).sent["tool_choice"], choice);
        }
    }
}

#[test]
fn a_hosted_search_is_switched_on_in_the_providers_words_and_its_pages_are_cited() {
    let mut body = greeting(Responses, &[]);
    body["tools"] = json!([{"type": "web_search"}]);
    assert_eq!(Trip::new(Responses, Anthropic, body.clone()).sent["tools"][0]["name"], "web_search");
    assert_eq!(Trip::new(Responses, Gemini, body.clone()).sent["tools"], json!([{"googleSearch": {}}]));
    assert_eq!(
        Trip::to_model(Responses, Chat, "gpt-4o-search-preview", body).unwrap().sent["web_search_options"],
        json!({})
    );
    let grounding = json!({"groundingChunks": [{"web": {"uri": "https://page.test/", "title": "Page"}}]});
    let stream = sse([
        json!({"candidates": [{"content": {"parts": [{"text": "a"}]}, "groundingMetadata": grounding, "finishReason": "STOP"}]}),
    ]);
    assert!(
        DIALECTS
            .iter()
            .all(|client| Trip::asking(*client, Gemini, &[]).receive(&stream).contains("https://page.test/"))
    );
}

#[test]
fn a_search_that_cannot_be_asked_for_as_written_is_named_among_what_is_left_out() {
    let cached = json!({"input": "hi", "tools": [{"type": "web_search", "external_web_access": false}]});
    let mut forced = greeting(Anthropic, &[]);
    forced["tools"] = json!([{"type": "web_search_20250305", "name": "web_search", "max_uses": 8}]);
    forced["tool_choice"] = json!({"type": "tool", "name": "web_search"});
    for (client, body, searches, left_out) in
        [(Responses, cached, false, "web_search"), (Anthropic, forced, true, "max_uses tool_choice")]
    {
        let trip = Trip::new(client, Gemini, body);
        assert_eq!(trip.sent.get("tools").is_some(), searches);
        assert_eq!(trip.answer.ignored_members(&trip.decoder).collect::<Vec<_>>().join(" "), left_out);
    }
}

#[test]
fn a_thread_keeps_anthropics_own_blocks_as_it_wrote_them() {
    let mut body = greeting(Anthropic, &["f"]);
    body["thread"] = json!({"type": "create"});
    let (cited, call) = (
        json!({"encrypted_index": "x"}),
        json!({"type": "tool_use", "id": "1", "name": "f", "input": {"n": 1}, "caller": "me"}),
    );
    let grow = |index: u8, delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
    let stream = sse([
        json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "a"}}),
        grow(0, json!({"type": "text_delta", "text": "b"})),
        grow(0, json!({"type": "citations_delta", "citation": cited})),
        json!({"type": "content_block_start", "index": 1, "content_block": {"type": "tool_use", "id": "1", "name": "f", "input": {}, "caller": "me"}}),
        grow(1, json!({"type": "input_json_delta", "partial_json": "{\"n\":1}"})),
        json!({"type": "content_block_stop", "index": 1}),
        json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}}),
    ]);
    let mut trip = Trip::new(Anthropic, Anthropic, body);
    trip.receive(&stream);
    let stored: Value = serde_json::from_slice(&trip.answer.transcript(&trip.decoder).unwrap().1.messages[1]).unwrap();
    assert_eq!(stored["content"], json!([{"type": "text", "text": "ab", "citations": [cited]}, call]));
}

#[test]
fn a_malformed_request_is_refused_by_its_cause() {
    let cases = [
        (Chat, json!({}), "messages must list"),
        (Chat, json!({"messages": [1]}), "list of objects"),
        (Chat, json!({"messages": [{"role": "boss"}]}), "role boss"),
        (Responses, json!({"input": "hi", "tools": [{"type": "function"}]}), "needs a name"),
        (Responses, json!({"input": "hi", "temperature": "hot"}), "temperature must be a number"),
        (Responses, json!({"input": "hi", "background": true}), "background"),
        (
            Anthropic,
            json!({"messages": [{"role": "user", "content": "hi"}], "thread": {"type": "fork"}}),
            "create or continue",
        ),
        (Gemini, json!({"contents": "hi"}), "contents must list"),
    ];
    for (client, body, words) in cases {
        let refusal = Trip::to_model(client, Chat, "m", body).err().expect(words).to_string();
        assert!(refusal.contains(words), "{refusal}");
    }
}
