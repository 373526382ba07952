//! Masking secrets in an external agent's model call, on its way through the gateway.
//!
//! An ACP agent gives its tools' output straight to its model, so this is the only place where Drover sees it first.

use serde_json::Value;

/// The members that hold a message's text or a tool's result, in the four dialects.
const TEXT_MEMBERS: [&str; 3] = ["content", "text", "output"];
/// Gemini's member for a tool's result, whose own members have any names.
const GEMINI_RESULT: &str = "response";

/// The body with its texts masked, or `None` if that changes nothing. Images, ids and signatures stay as they are,
/// since a short secret can turn up in them by chance.
pub(super) fn mask_request(body: &[u8], mask: &impl Fn(&str) -> String) -> Option<Vec<u8>> {
    // The gateway refuses a body that is not JSON.
    let mut request: Value = serde_json::from_slice(body).ok()?;
    mask_value(&mut request, Place::Other, mask).then(|| request.to_string().into_bytes())
}

/// Where in a request a value stands.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Text,
    GeminiResult,
    Other,
}

/// Says whether it has masked anything.
fn mask_value(value: &mut Value, place: Place, mask: &impl Fn(&str) -> String) -> bool {
    let mut has_masked = false;
    match value {
        Value::String(text) if place != Place::Other => {
            let masked = mask(text);
            has_masked = masked != *text;
            *text = masked;
        }
        Value::Array(items) => {
            for item in items {
                has_masked |= mask_value(item, place, mask);
            }
        }
        Value::Object(members) => {
            for (name, member) in members {
                let inner = if place == Place::GeminiResult || name == GEMINI_RESULT {
                    Place::GeminiResult
                } else if TEXT_MEMBERS.contains(&name.as_str()) {
                    Place::Text
                } else {
                    Place::Other
                };
                has_masked |= mask_value(member, inner, mask);
            }
        }
        _ => {}
    }
    has_masked
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_dialects_results_are_masked_and_its_images_are_not() {
        let mask = |text: &str| text.replace("hush", "[secret]");
        let request = |word: &str| {
            json!([
                {"role": "tool", "tool_call_id": "hush", "content": word},
                {"type": "function_call_output", "output": [{"text": word}, {"image_url": "data:,hush"}]},
                {"content": [{"type": "tool_result", "content": [{"text": word}, {"source": {"data": "hush"}}]}]},
                {"parts": [{"functionResponse": {"response": {"any": [word]}}, "thoughtSignature": "hush"}]},
            ])
            .to_string()
            .into_bytes()
        };
        assert_eq!(mask_request(&request("hush"), &mask), Some(request("[secret]")));
        assert_eq!(mask_request(&request("plain"), &mask), None);
    }
}
