//! The requests that the real programs cannot be made to send, in the shapes that their schemas give.
//!
//! `Kind::driver` restores a driver from its saved state, and null gives a new one. An `Out` is what a driver has
//! produced: `outputs` for the session, and `lines` for the agent, each a pair whose `.0` is the JSON.
//!
//! A line that is a JSON string, such as `12 {…}`, comes from the hook script that Drover gives Codex: its process id,
//! then its event. The driver replies by having Codex run a command, whose word at index 5 is the reply.

use drover_protocol::{Decision, InteractionKind, Request, RequestedAction, Resolution, TaskStatus};
use drover_session::AgentEvent;
use serde_json::{Value, json};

use crate::{Answer, Driver, DriverOutput, Kind, Out, Sandbox, Setup};

const COMMAND: &str = "item/commandExecution/requestApproval";
const INPUT: &str = "item/tool/requestUserInput";
const ELICITATION: &str = "mcpServer/elicitation/request";

fn handle_line(driver: &mut dyn Driver, line: Value) -> Out {
    let mut out = Out::default();
    driver.handle_line(&line, &[], &mut out);
    out
}

/// A request with every id that Codex sends. `fields` add to those, or replace them.
fn request(method: &str, fields: Value) -> Value {
    let mut params = json!({"threadId": "t", "turnId": "u", "itemId": "i", "callId": "c", "serverName": "x"});
    for (name, value) in fields.as_object().unwrap() {
        params[name] = value.clone();
    }
    json!({"id": 7, "method": method, "params": params})
}

/// Gives a new driver a request. Returns what the driver saves in order to answer later, and what it asks the session.
fn asked(kind: Kind, line: Value) -> (Value, RequestedAction) {
    match handle_line(&mut *kind.driver(&Value::Null), line).outputs.pop() {
        Some(DriverOutput::AgentEvent(AgentEvent::Asked {
            request, requested_action: Some(requested_action), ..
        })) => (request, requested_action),
        other => panic!("{other:?}"),
    }
}

/// The question, form or approval that a person is shown.
fn shown(requested_action: RequestedAction) -> Request {
    let RequestedAction::Answer { request } = requested_action else { panic!("{requested_action:?}") };
    request
}

fn answer(kind: Kind, request: &Value, resolution: Value) -> Value {
    let resolution: Resolution = serde_json::from_value(resolution).unwrap();
    let mut out = Out::default();
    let is_allowed = matches!(resolution.decision, Decision::Allow | Decision::Submit);
    let answer =
        Answer { is_allowed, changed_input: None, resolution: Some(resolution), result: None, images: Vec::new() };
    kind.driver(&Value::Null).answer(request, &answer, &mut out);
    out.lines.pop().unwrap().0["result"].take()
}

fn only_warns(out: &Out) -> bool {
    out.outputs.iter().all(|output| matches!(output, DriverOutput::AgentEvent(AgentEvent::Warning(_))))
}

/// The text of the one warning that a driver has given.
fn warning(out: &Out) -> &str {
    let [DriverOutput::AgentEvent(AgentEvent::Warning(text))] = &out.outputs[..] else { panic!("{out:?}") };
    text
}

#[test]
fn codex_is_refused_what_is_malformed_or_unsupported() {
    let question = |options: Value| json!({"id": "q", "question": "Which?", "options": options});
    for (method, fields, code) in [
        ("unheard/of", json!({}), -32601),
        ("account/chatgptAuthTokens/refresh", json!({}), -32603),
        ("attestation/generate", json!({}), -32603),
        (COMMAND, json!({"command": "ls", "turnId": null}), -32602),
        (COMMAND, json!({"command": "ls", "threadId": 5}), -32602),
        (COMMAND, json!({"command": "ls", "availableDecisions": ["acceptForSession", "cancel"]}), -32602),
        (COMMAND, json!({"command": "ls", "kind": "humanCommand"}), -32601),
        (COMMAND, json!({}), -32602),
        ("item/fileChange/requestApproval", json!({}), -32602),
        (INPUT, json!({"questions": [question(Value::Null), question(Value::Null)]}), -32602),
        (INPUT, json!({"questions": [question(json!([{"label": " "}]))]}), -32602),
        (INPUT, json!({"questions": [question(json!([]))]}), -32602),
        (ELICITATION, json!({"mode": "openai/form"}), -32601),
        ("item/tool/call", json!({"tool": "skill", "namespace": "other"}), -32602),
    ] {
        let out = handle_line(&mut *Kind::Codex.driver(&Value::Null), request(method, fields.clone()));
        let [(reply, _)] = &out.lines[..] else { panic!("{method} {fields}: {out:?}") };
        assert!(only_warns(&out) && reply["id"] == 7 && reply["error"]["code"] == code, "{method} {fields}: {out:?}");
    }
}

#[test]
fn codex_is_told_the_time_and_its_plan_is_shown() {
    let mut codex = Kind::Codex.driver(&json!(null));
    let time =
        handle_line(&mut *codex, request("currentTime/read", json!({}))).lines[0].0["result"]["currentTimeAt"].as_u64();
    assert!((1_700_000_000..10_000_000_000).contains(&time.unwrap()));

    let params = json!({"threadId": "", "plan": [{"step": "Look", "status": "inProgress"}]});
    let out = handle_line(&mut *codex, json!({"method": "turn/plan/updated", "params": params}));
    assert!(
        matches!(&out.outputs[..], [DriverOutput::AgentEvent(AgentEvent::Plan(tasks))] if tasks[0].text == "Look" && tasks[0].status == TaskStatus::InProgress)
    );
    let out = handle_line(&mut *codex, json!({"method": "unheard/of"}));
    assert!(out.outputs.is_empty() && out.lines.is_empty());
}

#[test]
fn codexs_questions_are_enums_or_secrets_and_a_command_is_dismissible_only_where_it_offers_that() {
    let questions = json!([{"id": "a", "question": "A?", "options": [{"label": "Red"}]}, {"id": "b", "question": "B?", "isSecret": true}]);
    let (kept, requested_action) =
        asked(Kind::Codex, request(INPUT, json!({"questions": questions, "isBlocking": false})));
    assert_eq!(
        shown(requested_action).response_schema.unwrap()["properties"]["answers"]["prefixItems"],
        json!([{"type": "string", "title": "A?", "enum": ["Red"]}, {"type": "string", "title": "B?", "writeOnly": true}])
    );
    let answered = answer(Kind::Codex, &kept, json!({"decision": "submit", "content": {"answers": ["Red", "s3"]}}));
    assert_eq!(answered, json!({"answers": {"a": {"answers": ["Red"]}, "b": {"answers": ["s3"]}}}));

    let (_, requested_action) =
        asked(Kind::Codex, request(COMMAND, json!({"command": "ls", "availableDecisions": ["accept"]})));
    assert!(matches!(requested_action, RequestedAction::Command { dismissible: false, .. }));
}

#[test]
fn an_elicitation_is_a_link_or_a_form() {
    let page = json!({"mode": "url", "url": "https://login.example", "message": "Sign in"});
    let form = json!({"message": "Who?", "requestedSchema": {"type": "object"}});
    for (kind, method) in [(Kind::Codex, ELICITATION), (Kind::Acp, "elicitation/create")] {
        let (kept, requested_action) = asked(kind, request(method, page.clone()));
        assert_eq!(shown(requested_action).body, "https://login.example\nSign in");
        let action = |decision: &str| answer(kind, &kept, json!({"decision": decision}))["action"].take();
        assert_eq!(["allow", "deny", "dismiss"].map(action), ["accept", "decline", "cancel"]);

        let (kept, requested_action) = asked(kind, request(method, form.clone()));
        assert_eq!(shown(requested_action).kind, InteractionKind::Form);
        let submitted = answer(kind, &kept, json!({"decision": "submit", "content": {"name": "A"}}));
        assert_eq!(submitted, json!({"action": "accept", "content": {"name": "A"}}));
    }
}

#[test]
fn a_command_of_codexs_leaves_the_sandbox_unless_its_record_shows_otherwise() {
    let call = |arguments: Value| {
        format!("{}\n", json!({"payload": {"name": "exec_command", "arguments": arguments.to_string()}}))
    };
    let plain = call(json!({"cmd": "ls"}));
    let escalated = call(json!({"cmd": "ls", "sandbox_permissions": "require_escalated"}));
    for (found, leaves) in [
        (plain.clone(), false),
        (String::new(), true),
        (call(json!({"cmd": "other"})), true),
        (call(json!({"cmd": "ls", "additional_permissions": {}})), true),
        (plain + &escalated, true),
    ] {
        let mut codex = Kind::Codex.driver(&Value::Null);
        codex.open(&Setup { sandbox: Some(Sandbox::default()), ..Setup::default() }, &mut Out::default());
        let search =
            handle_line(&mut *codex, request(COMMAND, json!({"command": "/bin/bash -lc ls"}))).lines.remove(0).0;
        let out = handle_line(
            &mut *Kind::Codex.driver(&codex.saved_state()),
            json!({"id": search["id"], "result": {"stdout": found}}),
        );
        assert!(
            matches!(&out.outputs[..], [DriverOutput::AgentEvent(AgentEvent::Asked { requested_action: Some(RequestedAction::Command { outside, .. }), .. })] if *outside == leaves),
            "{found}"
        );
    }
}

#[test]
fn claude_is_refused_what_is_unknown_and_may_withdraw_a_request() {
    let mut claude = Kind::Claude.driver(&Value::Null);
    let out = handle_line(
        &mut *claude,
        json!({"type": "control_request", "request_id": "r", "request": {"subtype": "unheard_of"}}),
    );
    assert_eq!(out.lines[0].0["response"], json!({"subtype": "error", "request_id": "r", "error": "method not found"}));
    let out = handle_line(&mut *claude, json!({"type": "control_cancel_request", "request_id": "r"}));
    assert!(matches!(&out.outputs[..], [DriverOutput::AgentEvent(AgentEvent::Withdrawn(key))] if key == "r"));
}

fn acp_update(update: Value) -> Value {
    json!({"method": "session/update", "params": {"sessionId": "s", "update": update}})
}

fn acp_permission(call: Value) -> Value {
    let options = json!([{"optionId": "x", "kind": "unheard_of"}, {"optionId": "yes", "kind": "allow_once"}]);
    request("session/request_permission", json!({"sessionId": "s", "toolCall": call, "options": options}))
}

/// A driver whose agent has started, with the Codex thread `t` or the ACP session `s`.
fn ready(kind: Kind) -> Box<dyn Driver> {
    kind.driver(&json!({"is_ready": true, "thread": "t", "session": "s"}))
}

#[test]
fn a_missing_field_is_reported_by_its_name() {
    for (kind, line, field) in [
        (
            Kind::Codex,
            json!({"method": "item/agentMessage/delta", "params": {"threadId": "t", "itemId": "i"}}),
            "delta",
        ),
        (Kind::Codex, request("item/tool/call", json!({})), "tool"),
        (Kind::Claude, json!({"type": "system", "subtype": "init"}), "session_id"),
        (Kind::Acp, acp_update(json!({"sessionUpdate": "tool_call", "title": "T"})), "toolCallId"),
    ] {
        let out = handle_line(&mut *ready(kind), line);
        assert!(warning(&out).contains(&format!("missing field `{field}`")), "{out:?}");
    }
}

#[test]
fn an_unreadable_end_of_a_turn_fails_it() {
    for (kind, line) in [
        (Kind::Codex, json!({"method": "turn/completed", "params": {"threadId": "t", "turn": {"id": "u"}}})),
        (Kind::Claude, json!({"type": "result"})),
        (Kind::Acp, json!({"id": "prompt 1", "result": {}})),
    ] {
        let out = handle_line(&mut *ready(kind), line);
        assert!(
            matches!(&out.outputs[..], [DriverOutput::AgentEvent(AgentEvent::GaveUp(Some(why)))] if why.contains("missing")),
            "{out:?}"
        );
    }
}

#[test]
fn unknown_variants_are_tolerated() {
    let started = json!({"threadId": "t", "item": {"type": "unheard_of", "id": 5}});
    for (kind, line) in [
        (Kind::Codex, json!({"method": "item/started", "params": started})),
        (Kind::Claude, json!({"type": "unheard_of", "message": 5})),
        (Kind::Claude, json!({"type": "system", "subtype": "unheard_of"})),
        (Kind::Claude, json!({"type": "assistant", "message": {"content": [{"type": "unheard_of"}]}})),
        (Kind::Acp, acp_update(json!({"sessionUpdate": "unheard_of"}))),
        (Kind::Acp, acp_update(json!({"sessionUpdate": "agent_message_chunk", "content": {"type": "unheard_of"}}))),
    ] {
        let out = handle_line(&mut *ready(kind), line);
        assert!(out.outputs.is_empty() && out.lines.is_empty(), "{out:?}");
    }
    let (saved, requested_action) =
        asked(Kind::Acp, acp_permission(json!({"toolCallId": "c", "kind": "new", "title": "T"})));
    assert!(matches!(requested_action, RequestedAction::Tool { name, .. } if name == "T"));
    assert_eq!(answer(Kind::Acp, &saved, json!({"decision": "allow"}))["outcome"]["optionId"], "yes");
}

#[test]
fn a_call_that_cannot_be_read_is_stopped() {
    for event in [
        json!({"hook_event_name": "PreToolUse", "tool_use_id": "c", "tool_name": "Bash", "tool_input": {}}),
        json!({"hook_event_name": "PreToolUse", "tool_use_id": "c", "tool_input": {"command": "ls"}}),
    ] {
        let request = json!({"subtype": "hook_callback", "input": event});
        let line = json!({"type": "control_request", "request_id": "r", "request": request});
        let out = handle_line(&mut *ready(Kind::Claude), line);
        assert!(warning(&out).contains("missing field"));
        assert_eq!(out.lines[0].0["response"]["response"]["hookSpecificOutput"]["permissionDecision"], "deny");

        let out = handle_line(&mut *ready(Kind::Codex), format!("12 {event}").into());
        assert!(warning(&out).contains("missing field"));
        assert!(out.lines[0].0["params"]["command"][5].as_str().unwrap().contains(r#""decision":"block""#));
    }
}

#[test]
fn an_acp_change_with_an_unreadable_diff_is_refused() {
    let diffs = json!([{"type": "diff", "path": "/a", "newText": ""}, {"type": "diff", "path": "/hidden"}]);
    let call = json!({"sessionUpdate": "tool_call", "toolCallId": "c", "kind": "edit", "content": diffs});
    let out = handle_line(&mut *ready(Kind::Acp), acp_permission(call.clone()));
    assert!(warning(&out).contains("newText") && out.lines[0].0["error"]["code"] == -32602);

    let mut agent = ready(Kind::Acp);
    handle_line(&mut *agent, acp_update(call));
    let out = handle_line(&mut *Kind::Acp.driver(&agent.saved_state()), acp_permission(json!({"toolCallId": "c"})));
    assert!(out.outputs.is_empty() && out.lines[0].0["error"]["code"] == -32602);
}

#[test]
fn a_command_that_codex_runs_unasked_fails_the_turn_even_if_its_item_is_malformed() {
    for (mut item, is_asked, fails) in [
        (json!({"command": "ls", "status": "completed", "exitCode": 0}), false, true),
        (json!({"command": "ls", "exitCode": 0}), false, true),
        (json!({"status": "completed", "exitCode": 0}), false, true),
        (json!({"command": ["ls"], "status": 5, "exitCode": "0"}), false, true),
        (json!({"command": "ls", "status": "declined", "exitCode": 0}), false, false),
        (json!({"command": "ls", "exitCode": 0}), true, false),
    ] {
        item["type"] = "commandExecution".into();
        item["id"] = "i".into();
        let notification = |method: &str| json!({"method": method, "params": {"threadId": "t", "item": item}});
        // With `Marker`, Drover's hook puts a prefix before each command, so that Codex must ask about it.
        let mut codex = Kind::Codex.driver(&json!({"thread": "t", "command_gate": "Marker"}));
        handle_line(&mut *codex, notification("item/started"));
        if is_asked {
            handle_line(&mut *codex, request(COMMAND, json!({"command": "ls"})));
        }
        let out = handle_line(&mut *codex, notification("item/completed"));
        let has_failed = matches!(
            out.outputs.last(),
            Some(DriverOutput::AgentEvent(AgentEvent::GaveUp(Some(why)))) if why.contains("without asking")
        );
        assert_eq!(has_failed, fails, "{item}: {out:?}");
    }
}

#[test]
fn codex_is_pointed_to_its_tool_for_a_patch_that_drovers_sandbox_could_not_run() {
    for (command, is_blocked) in [
        ("apply_patch '*** Begin Patch'", true),
        ("apply_patch<<EOF\n*** Begin Patch\nEOF", true),
        ("apply_patch <<'EOF'\n*** Begin Patch\nEOF", false),
        ("grep -r apply_patch .", false),
    ] {
        let input = json!({"command": command});
        let event =
            json!({"hook_event_name": "PreToolUse", "tool_use_id": "c", "tool_name": "Bash", "tool_input": input});
        // `broker_prefix` is the shell code that hands a command to Drover's sandbox.
        let mut codex = Kind::Codex.driver(&json!({"broker_prefix": ". enter; "}));
        let out = handle_line(&mut *codex, format!("12 {event}").into());
        let reply = out.lines[0].0["params"]["command"][5].as_str().unwrap();
        assert_eq!(reply.contains("Call your tool of that name"), is_blocked, "{reply}");
    }
}

#[test]
fn opencode_is_recognised_even_if_it_gives_no_version() {
    for (info, is_opencode) in [
        (json!({"name": "OpenCode", "version": "1"}), true),
        (json!({"name": "OpenCode"}), true),
        (json!({"name": "other"}), false),
        (Value::Null, false),
    ] {
        let mut agent = Kind::Acp.driver(&Value::Null);
        agent.open(&Setup::default(), &mut Out::default());
        let out =
            handle_line(&mut *agent, json!({"id": "initialize", "result": {"protocolVersion": 1, "agentInfo": info}}));
        assert_eq!(out.lines[0].0["method"], "session/new");
        assert_eq!(agent.saved_state()["is_opencode"], is_opencode, "{info}");
    }
}

#[test]
fn opencodes_work_ends_once_however_a_joined_prompt_fares() {
    let with_joined_prompt = || {
        let saved = json!({"session": "s", "is_ready": true, "is_busy": true, "is_opencode": true, "prompts": 1});
        let mut driver = Kind::Acp.driver(&saved);
        driver.send_at_once("key", crate::Content::default(), &mut Out::default());
        driver
    };
    let mut driver = with_joined_prompt();
    driver.interrupt(&mut Out::default());
    let out = handle_line(&mut *driver, json!({"id": "prompt 1", "result": {"stopReason": "cancelled"}}));
    assert!(matches!(out.outputs.last(), Some(DriverOutput::AgentEvent(AgentEvent::GaveUp(None)))), "{out:?}");

    let mut driver = with_joined_prompt();
    handle_line(&mut *driver, json!({"id": "wake", "result": {}}));
    let failure = |id: &str| json!({"id": id, "error": {"code": 1, "message": "down"}});
    assert!(handle_line(&mut *driver, failure("prompt 1")).outputs.is_empty());
    let out = handle_line(&mut *driver, failure("prompt 2"));
    assert!(matches!(out.outputs[..], [DriverOutput::AgentEvent(AgentEvent::Errored(_))]), "{out:?}");
}

#[test]
fn codexs_approval_of_an_mcp_tool_needs_no_tool_name() {
    for (meta, expected) in [
        (json!({"codex_approval_kind": "mcp_tool_call", "tool_name": "t"}), "mcp__x__t"),
        (json!({"codex_approval_kind": "mcp_tool_call", "tool_name": null}), "mcp__x__"),
        (json!({"codex_approval_kind": "mcp_tool_call"}), "mcp__x__"),
    ] {
        let (_, requested_action) = asked(Kind::Codex, request(ELICITATION, json!({"_meta": meta})));
        assert!(matches!(requested_action, RequestedAction::Tool { name, .. } if name == expected), "{meta}");
    }
}

/// Asserts that `restored` has every value of `saved`.
fn assert_keeps(restored: &Value, saved: &Value) {
    match saved {
        Value::Object(fields) => {
            for (name, value) in fields {
                assert_keeps(&restored[name], value);
            }
        }
        _ => assert_eq!(restored, saved),
    }
}

#[test]
fn codex_is_at_its_usage_limit_until_each_full_window_resets_but_not_for_lack_of_credit() {
    let failed = |message: &str| {
        let error = json!({"message": message, "codexErrorInfo": "usageLimitExceeded"});
        let turn = json!({"id": "u", "status": "failed", "error": error});
        json!({"method": "turn/completed", "params": {"threadId": "t", "turn": turn}})
    };
    let mut codex = ready(Kind::Codex);
    let out = handle_line(&mut *codex, failed("Quota exceeded. Check your plan and billing details."));
    assert!(matches!(&out.outputs[..], [DriverOutput::AgentEvent(AgentEvent::Errored(_))]), "{out:?}");

    for (percent_of_week, reset_millis) in [(40, 5000), (100, 9000)] {
        let limits = json!({
            "primary": {"usedPercent": 100, "resetsAt": 5}, "secondary": {"usedPercent": percent_of_week, "resetsAt": 9},
        });
        handle_line(&mut *codex, json!({"method": "account/rateLimits/updated", "params": {"rateLimits": limits}}));
        let out = handle_line(&mut *Kind::Codex.driver(&codex.saved_state()), failed("You’ve hit your usage limit."));
        let [DriverOutput::AgentEvent(AgentEvent::UsageLimit { resets_at, .. })] = &out.outputs[..] else {
            panic!("{out:?}")
        };
        assert_eq!(resets_at.map(|at| at.as_millis()), Some(reset_millis));
    }
}

#[test]
fn saved_state_keeps_its_names() {
    let tool = json!({"name": "n", "description": "d", "inputSchema": {}, "type": "function"});
    let change = json!({"path": "/a", "kind": {"type": "update", "move_path": null}, "diff": "@@"});
    let codex = json!({
        "home": "/h", "command_gate": "Marker", "reports_results": true, "thread": "t", "tools": "hash",
        "is_confined": true, "turn": "u", "has_completed": true, "unplaced": 1, "rollout": "/r", "unasked": ["i"],
        "start": {
            "cwd": "/w", "approvalPolicy": "untrusted", "approvalsReviewer": "user", "config": {"a.b": true},
            "permissions": "drover", "model": "m", "dynamicTools": [tool],
        },
        "searching": {"7": request(COMMAND, json!({"command": "ls"}))},
        "patches": {"p": {"id": "p", "changes": [change]}},
    });
    let claude = json!({
        "is_fresh": true, "is_ready": true, "is_restricted": true, "plans": "/p", "unread": ["u"], "allowed": {"c": "h"},
    });
    let call = json!({
        "toolCallId": "c", "title": "T", "kind": "edit", "rawInput": {"a": 1}, "locations": [{"path": "/a"}],
        "content": [{"type": "diff", "path": "/a", "oldText": "x", "newText": "y"}], "tool": "edit",
        "is_announced": true, "asked": {"toolCallId": "c", "kind": "edit"},
    });
    let acp = json!({
        "place": {"cwd": "/w", "mcpServers": [{"name": "drover", "command": "/bin/sh", "args": ["-c"], "env": []}]},
        "session": "s", "takes_images": true, "is_ready": true, "is_busy": true, "prompts": 2, "refusal": "No.",
        "later": [{"type": "text", "text": "t"}, {"type": "image", "mimeType": "image/png", "data": "AA=="}],
        "calls": {"c": call}, "is_opencode": true, "early": {"c": acp_permission(json!({"toolCallId": "c"}))},
        "held": [{"id": 1}], "reports_results": true,
    });
    for (kind, saved) in [(Kind::Codex, codex), (Kind::Claude, claude), (Kind::Acp, acp)] {
        assert_keeps(&kind.driver(&saved).saved_state(), &saved);
    }
}

#[test]
fn saved_requests_keep_their_names() {
    let hook = json!({"event": "PreSkillShellCommand", "call": null, "hash": "h", "subtype": "hook_callback"});
    let permissions = json!({"id": 7, "method": "item/permissions/requestApproval", "permissions": {"network": {}}});
    for (kind, mut saved, expected) in [
        (Kind::Codex, json!({"hook": 12}), r#""id":"hook 12""#),
        (Kind::Codex, json!({"id": 7, "method": COMMAND}), r#""decision":"accept""#),
        (Kind::Codex, permissions, r#""permissions":{"network":{}}"#),
        (Kind::Claude, hook, r#""permissionDecision":"allow""#),
        (Kind::Claude, json!({"subtype": "can_use_tool"}), r#""behavior":"allow""#),
        (Kind::Claude, json!({"subtype": "elicitation"}), r#""action":"accept""#),
        (Kind::Claude, json!({"subtype": "mcp_message", "id": 3}), r#""mcp_response""#),
        (Kind::Acp, json!({"aside": 3}), r#""isError""#),
        (Kind::Acp, json!({"id": 7, "allow": "yes", "reject": null}), r#""optionId":"yes""#),
    ] {
        saved["key"] = "k".into();
        let mut out = Out::default();
        let allowed =
            Answer { is_allowed: true, changed_input: None, resolution: None, result: None, images: Vec::new() };
        ready(kind).answer(&saved, &allowed, &mut out);
        assert!(matches!(&out.lines[..], [(line, _)] if line.to_string().contains(expected)), "{saved}: {out:?}");
    }
}
