//! A tool's output as Claude Code would give it to a hook, `tool_response`, and the way back from `updatedToolOutput`.
//!
//! A [`HookCall`] is the call under Claude Code's names for its tool and its arguments.

use serde::Deserialize;
use serde_json::{Value, json};

use super::input::HookCall;

/// A call's `tool_response`. `text` is what the model would be told. Where Claude Code's shape has no
/// place for it, it is in `result`.
pub(super) fn to_response(call: &HookCall, text: &str) -> Value {
    let input = &call.input;
    match call.name.as_str() {
        "Bash" => json!({"stdout": text, "stderr": "", "interrupted": false, "isImage": false}),
        "Read" => {
            let listing = Listing::parse(text);
            json!({"type": "text", "file": {
                "filePath": input["file_path"], "content": listing.lines.join("\n"), "numLines": listing.lines.len(),
                "startLine": listing.first, "totalLines": listing.total(),
            }})
        }
        "Write" => json!({
            "type": if text.starts_with("Created") { "create" } else { "update" }, "filePath": input["file_path"],
            "content": input["content"], "structuredPatch": [], "originalFile": null, "userModified": false,
            "result": text,
        }),
        "Edit" => json!({
            "filePath": input["file_path"], "oldString": input["old_string"], "newString": input["new_string"],
            "originalFile": null, "structuredPatch": [], "userModified": false, "replaceAll": input["replace_all"],
            "result": text,
        }),
        "Grep" => {
            let hits = hits(text);
            json!({"mode": "content", "numFiles": 0, "filenames": [], "content": hits.join("\n"), "numLines": hits.len()})
        }
        "Glob" => {
            let files = hits(text);
            json!({"filenames": files, "numFiles": files.len(), "truncated": text.contains("\n[The search stopped")})
        }
        "WebFetch" => json!({"url": input["url"], "code": 200, "codeText": "OK", "bytes": text.len(), "result": text}),
        "Agent" => {
            json!({"status": "completed", "prompt": input["prompt"], "content": [{"type": "text", "text": text}], "result": text})
        }
        "TodoWrite" => json!({"oldTodos": [], "newTodos": input["todos"], "result": text}),
        "Skill" => json!({"success": true, "commandName": input["skill"], "result": text}),
        "ReadMcpResourceTool" => json!({"contents": [{"uri": input["uri"], "text": text}]}),
        name if name.starts_with("mcp__") => json!([{"type": "text", "text": text}]),
        _ => json!({"result": text}),
    }
}

/// What the model is told in place of `original`. A plain string fits every tool.
pub(super) fn from_response(call: &HookCall, original: &str, updated: &Value) -> Result<String, String> {
    let text = |value: &Value| value.as_str().map(str::to_owned);
    let with_notes = |mut lines: Vec<String>| {
        lines.extend(original.lines().filter(|line| is_note(line)).map(str::to_owned));
        lines.join("\n")
    };
    let replaced = text(updated).or_else(|| match call.name.as_str() {
        "Bash" => {
            let streams = [text(&updated["stdout"])?, text(&updated["stderr"]).unwrap_or_default()];
            Some(streams.into_iter().filter(|stream| !stream.is_empty()).collect::<Vec<_>>().join("\n"))
        }
        "Read" => Some(Listing::parse(original).with_content(updated["file"]["content"].as_str()?)),
        "Grep" => Some(with_notes(vec![text(&updated["content"])?])),
        "Glob" => Vec::deserialize(&updated["filenames"]).ok().map(with_notes),
        "ReadMcpResourceTool" => blocks(&updated["contents"]),
        name if name.starts_with("mcp__") => {
            blocks(updated).or_else(|| blocks(&updated["content"])).or_else(|| Some(updated.to_string()))
        }
        _ => text(&updated["result"]),
    });
    replaced.ok_or_else(|| {
        format!("its `updatedToolOutput` does not have the shape of the `tool_response` of {}", call.name)
    })
}

fn blocks(list: &Value) -> Option<String> {
    let texts: Option<Vec<_>> = list.as_array()?.iter().map(|block| block["text"].as_str()).collect();
    Some(texts?.join("\n"))
}

/// Whether a line of a search's output is Drover's own remark. These quote nothing from a file.
fn is_note(line: &str) -> bool {
    let counts_paths = |rest: &str| rest.split(' ').count() == 2 && rest[1..].starts_with(|c: char| c.is_ascii_digit());
    line.starts_with("[The search stopped here")
        || line.starts_with("[No matches.")
        || (line.starts_with('[') && line.strip_suffix(" could not be read.]").is_some_and(counts_paths))
}

fn hits(text: &str) -> Vec<&str> {
    text.lines().filter(|line| !is_note(line)).collect()
}

/// The output of `read`: numbered lines, and Drover's remarks.
struct Listing<'a> {
    first: usize,
    lines: Vec<&'a str>,
    notes: Vec<&'a str>,
}

impl<'a> Listing<'a> {
    fn parse(text: &'a str) -> Self {
        let mut listing = Self { first: 1, lines: Vec::new(), notes: Vec::new() };
        for line in text.lines() {
            match line.split_once('\t').and_then(|(number, rest)| Some((number.parse().ok()?, rest))) {
                Some((number, rest)) => {
                    if listing.lines.is_empty() {
                        listing.first = number;
                    }
                    listing.lines.push(rest);
                }
                None => listing.notes.push(line),
            }
        }
        // An earlier hook may have replaced it with plain text, which the next one must see too.
        if listing.lines.is_empty() {
            listing.lines = std::mem::take(&mut listing.notes);
        }
        listing
    }

    fn total(&self) -> usize {
        let stated = |note: &&str| note.strip_prefix("[Lines ")?.split_once(" of ")?.1.split('.').next()?.parse().ok();
        self.notes.iter().find_map(stated).unwrap_or(self.first.saturating_sub(1).saturating_add(self.lines.len()))
    }

    fn with_content(&self, content: &str) -> String {
        let numbered = content.lines().enumerate();
        let lines = numbered.map(|(place, line)| format!("{}\t{line}\n", self.first.saturating_add(place)));
        lines.chain(self.notes.iter().map(|note| format!("{note}\n"))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(name: &str) -> HookCall {
        HookCall { name: name.to_owned(), aliases: Vec::new(), input: json!({"file_path": "/w/a"}) }
    }

    #[test]
    fn a_word_that_a_hook_replaces_in_the_response_is_replaced_in_the_output() {
        for (tool, text) in [
            ("Bash", "a\nSECRET\n"),
            ("Read", "7\ta\n8\t\tSECRET\n[Lines 7-8 of 20. Go on with offset 9.]\n"),
            ("Grep", "a:1:SECRET\n[2 paths could not be read.]"),
            ("Glob", "a\n[id]/SECRET"),
            ("Edit", "Edited SECRET: 1 replacement at line 1."),
            ("WebFetch", "SECRET"),
            ("Skill", "SECRET"),
            ("ReadMcpResourceTool", "SECRET"),
            ("mcp__s__t", "SECRET"),
        ] {
            let updated = serde_json::from_str(&to_response(&call(tool), text).to_string().replace("SECRET", "x"));
            assert_eq!(from_response(&call(tool), text, &updated.unwrap()), Ok(text.replace("SECRET", "x")), "{tool}");
        }
    }

    #[test]
    fn a_file_is_given_without_its_line_numbers() {
        let file = json!({"filePath": "/w/a", "content": "a\nb", "numLines": 2, "startLine": 7, "totalLines": 20});
        let response = to_response(&call("Read"), "7\ta\n8\tb\n[Lines 7-8 of 20. Go on with offset 9.]\n");
        assert_eq!(response, json!({"type": "text", "file": file}));
    }

    #[test]
    fn a_replacement_is_a_string_or_has_the_tools_shape() {
        assert_eq!(from_response(&call("Bash"), "raw", &json!("clean")).as_deref(), Ok("clean"));
        assert!(from_response(&call("Bash"), "raw", &json!({"output": "clean"})).is_err());
    }
}
