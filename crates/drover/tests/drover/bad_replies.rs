//! A reply that was refused, empty or cut off, or that only writes out a call that cannot be run, ends no turn well.

use drover_testkit::{DIALECTS, Drover, Reply, Role, Usage, assert_holds, call, say};
use serde_json::{Value, json};

use crate::{shell, started, text};

const AS_TEXT: &str = r#"<tool_call>{"name": "shell", "arguments": {"command": "touch ran"}}</tool_call>"#;

/// A stream of exactly these events.
fn stream(events: &[Value]) -> Reply {
    events.iter().fold(Reply::new(), |reply, event| reply.raw(format!("data: {event}\n\n"))).close()
}

fn anthropic_stop(reply: Reply, delta: Value) -> Reply {
    let events = [json!({"type": "message_delta", "delta": delta}), json!({"type": "message_stop"})];
    events.iter().fold(reply, |reply, event| reply.raw(format!("data: {event}\n\n"))).close()
}

fn gemini(candidate: Value) -> Reply {
    stream(&[json!({"candidates": [candidate]})])
}

/// Each way in which a dialect refuses, with the words that give its reason. All but one follow a whole call.
fn refusals() -> Vec<(&'static str, Reply, &'static str)> {
    let after_call = |events: &[Value]| {
        events.iter().fold(shell("touch ran"), |reply, event| reply.raw(format!("data: {event}\n\n"))).close()
    };
    let chat = |delta: Value, finish: &str| json!({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]});
    let filtered = json!({"id": "r", "status": "incomplete", "incomplete_details": {"reason": "content_filter"}});
    let in_words = [
        json!({"type": "response.refusal.delta", "delta": "I cannot help"}),
        json!({"type": "response.completed", "response": {"id": "r", "status": "completed"}}),
    ];
    let details = json!({"type": "refusal", "category": "cyber", "explanation": "It looks like malware"});
    let unsafe_reply = json!({"candidates": [{"finishReason": "SAFETY", "finishMessage": "Rephrase it"}]});
    vec![
        ("chat", after_call(&[chat(json!({}), "content_filter"), chat(json!({}), "stop")]), "content_filter"),
        ("chat", after_call(&[chat(json!({"refusal": "I cannot help"}), "stop")]), "I cannot help"),
        ("responses", after_call(&[json!({"type": "response.incomplete", "response": filtered})]), "content_filter"),
        ("responses", after_call(&in_words), "I cannot help"),
        (
            "anthropic",
            anthropic_stop(shell("touch ran"), json!({"stop_reason": "refusal", "stop_details": details})),
            "It looks like malware",
        ),
        ("gemini", after_call(&[unsafe_reply]), "SAFETY: Rephrase it"),
        ("gemini", stream(&[json!({"promptFeedback": {"blockReason": "BLOCKLIST"}})]), "BLOCKLIST"),
    ]
}

async fn begin(drover: &Drover, mark: &str, model: &str) -> String {
    drover.begin_with(mark, json!({"model": model, "mode": "auto"})).await
}

/// Waits for a session's first turn, which must fail, and gives the reason.
async fn failure(drover: &Drover, session: &str) -> String {
    let finished = drover.event(session, "turn.finished", 1).await;
    assert_eq!(finished["outcome"], "failed", "{finished}");
    text(&finished["text"]).to_owned()
}

#[tokio::test]
async fn a_refusal_runs_nothing_and_fails_with_its_reason_in_each_dialect() {
    let drover = started().await;
    drover.model.on("NEXT", [say("done")]);
    for (number, (dialect, refusal, reason)) in refusals().into_iter().enumerate() {
        let mark = format!("MARK-{number}");
        drover.model.on(&mark, [refusal]);
        let session = begin(&drover, &mark, &format!("{dialect}/m")).await;
        assert_holds(&failure(&drover, &session).await, reason);
        assert!(drover.events(&session, "tool.finished").await.is_empty(), "{dialect}");
        assert_eq!(drover.model.seen(&mark).len(), 1);
        drover.message(&session, "NEXT").await;
        assert_eq!(drover.finish_turn(&session, 2).await, "done");
    }
    assert!(!drover.work.join("ran").exists());
}

#[tokio::test]
async fn what_was_refused_is_left_out_once_it_gets_the_next_message_refused_too() {
    let drover = started().await;
    drover.write("sample", "FORBIDDEN");
    let refusal = anthropic_stop(say(""), json!({"stop_reason": "refusal"}));
    let strict = |reply: Reply| {
        let refusal = refusal.clone();
        Reply::with(move |request| if request.mentions("FORBIDDEN") { refusal.clone() } else { reply.clone() })
    };
    drover.model.on("MARK", [strict(call("read", json!({"path": "sample"})))]);
    drover.model.on("NEXT", [strict(say("done"))]);
    drover.model.on("STILL", [refusal.clone()]);
    let session = begin(&drover, "MARK", "anthropic/m").await;
    failure(&drover, &session).await;
    drover.message(&session, "NEXT").await;
    assert_eq!(drover.finish_turn(&session, 2).await, "done");
    assert!(drover.model.last("NEXT").mentions("MARK"), "what had been answered stays");

    for turn in [3, 4] {
        drover.message(&session, "STILL").await;
        assert_eq!(drover.event(&session, "turn.finished", turn).await["outcome"], "failed");
    }
    assert_eq!(drover.model.seen("STILL").len(), 3);
}

#[tokio::test]
async fn an_alias_falls_back_for_the_rest_of_the_turn() {
    let drover = started().await;
    drover.configure(r#"aliases.smart = ["anthropic/m", "chat/m"]"#, "");
    let refusal = anthropic_stop(shell("touch ran"), json!({"stop_reason": "refusal"}));
    for (mark, bad, tries) in [("REFUSED", refusal.clone(), 1), ("EMPTY", Reply::new(), 4)] {
        let by_model = |good: Reply| {
            let bad = bad.clone();
            Reply::with(move |request| if request.path.ends_with("/messages") { bad.clone() } else { good.clone() })
        };
        drover.model.on(mark, [by_model(call("glob", json!({"pattern": "*"}))), by_model(say("done"))]);
        assert_eq!(drover.finish(&begin(&drover, mark, "smart").await).await, "done");
        assert_eq!(drover.model.seen(mark).len(), tries + 2);
    }
    drover.model.on("ALL", [Reply::in_turn([refusal, refusals().remove(0).1])]);
    assert_holds(&failure(&drover, &begin(&drover, "ALL", "smart").await).await, "chat/m refused");
    assert!(!drover.work.join("ran").exists());
}

#[tokio::test]
async fn a_reply_with_no_answer_is_asked_for_again_a_few_times_in_each_dialect() {
    let drover = started().await;
    let kinds = [
        (Reply::new(), "an empty reply"),
        (say(" \n"), "an empty reply"),
        (Reply::new().reason("hm"), "only reasoning"),
        (say("<think>hm</think>"), "only reasoning"),
        (Reply::new().reason("hm").truncated(), "cut off before it had any answer"),
        (say("more ").truncated(), "max_output_tokens raises"),
        (say(AS_TEXT.replace("shell", "made_up")), "wrote a tool call as text"),
    ];
    let mut cases = Vec::new();
    for dialect in DIALECTS {
        for (number, (bad, reason)) in kinds.iter().enumerate() {
            let (once, ever) = (format!("ONCE-{dialect}-{number}"), format!("EVER-{dialect}-{number}"));
            drover.model.on(&once, [Reply::in_turn([bad.clone(), say("done")])]);
            drover.model.on(&ever, [bad.clone()]);
            let model = format!("{dialect}/m");
            cases.push((begin(&drover, &once, &model).await, begin(&drover, &ever, &model).await, ever, reason));
        }
    }
    for (recovers, fails, mark, reason) in cases {
        assert!(drover.finish(&recovers).await.ends_with("done"));
        assert_holds(&failure(&drover, &fails).await, reason);
        assert_eq!(drover.model.seen(&mark).len(), 4, "{mark}");
        assert!(drover.model.last(&mark).texts(Role::User).concat().contains("<drover>"), "the model is told");
        assert_eq!(drover.get(&format!("/sessions/{fails}")).await["usage"]["output_tokens"], 20);
    }
}

#[tokio::test]
async fn a_reply_that_announces_a_call_and_has_none_completes_no_turn() {
    let drover = started().await;
    for (mark, reason) in [("FIRST", "tool_calls"), ("SECOND", "function_call"), ("THIRD", "TOOL_USE")] {
        let chunk =
            json!({"choices": [{"index": 0, "delta": {"content": "I will write it."}, "finish_reason": reason}]});
        drover.model.on(mark, [stream(&[chunk])]);
        assert_holds(&failure(&drover, &begin(&drover, mark, "chat/m").await).await, "announced a tool call");
    }
}

#[tokio::test]
async fn an_answer_that_was_cut_off_is_continued_and_given_whole() {
    let drover = started().await;
    drover.model.on("MARK", [say("{\"a\": ").truncated(), say("[1, ").truncated(), say("2]}")]);
    drover.write("schema.json", r#"{"type": "object"}"#);
    let run = drover.cli(&["run", "--output-schema", "schema.json", "MARK"]).await.exits(0).says("cut off");
    assert_eq!(run.stdout.trim(), r#"{"a": [1, 2]}"#);

    drover.model.on("CALL", [Reply::new().call_raw("write", "{\"path\": \"a\", \"content\": \"lo").truncated()]);
    drover.cli(&["run", "CALL"]).await.exits(1).says("cut off (length").says("tried 4 times");
}

#[tokio::test]
async fn a_full_context_is_compacted_and_the_reply_written_again() {
    let drover = started().await;
    drover.model.on_aside("<transcript>", say("THE SUMMARY"));
    let exceeded = anthropic_stop(say("half"), json!({"stop_reason": "model_context_window_exceeded"}));
    let filled = say("half").truncated().usage(Usage { input: 999_000, output: 1000, ..Usage::default() });
    let look = call("glob", json!({"pattern": "*"}));
    let large_look = look.clone().usage(Usage { input: 600_000, ..Usage::default() });
    for (mark, model, first, second) in [
        ("EXCEEDED", "anthropic/m", &look, exceeded.clone()),
        ("FILLED", "chat/m", &look, filled),
        ("SILENT", "chat/m", &large_look, Reply::new()),
    ] {
        let unless_summarised = |reply: Reply| {
            Reply::with(move |request| if request.mentions("THE SUMMARY") { say("whole") } else { reply.clone() })
        };
        drover.model.on(mark, [first.clone(), second].map(unless_summarised));
        assert_eq!(drover.finish(&begin(&drover, mark, model).await).await, "whole", "{mark}");
    }
    drover.model.on("AT-ONCE", [exceeded]);
    let reason = failure(&drover, &begin(&drover, "AT-ONCE", "anthropic/m").await).await;
    assert!(reason.contains("model_context_window_exceeded") && !reason.contains("max_output_tokens"), "{reason}");
}

#[tokio::test]
async fn gemini_goes_on_from_its_token_and_is_told_of_a_malformed_call() {
    let drover = started().await;
    let piece = |text: &str, finish: &str| json!({"content": {"parts": [{"text": text}]}, "finishReason": finish, "continuationToken": "dG9rZW4="});
    drover.model.on("LONG", [Reply::in_turn([gemini(piece("one ", "CONTINUATION")), say("two")])]);
    assert_eq!(drover.finish(&begin(&drover, "LONG", "gemini/m").await).await, "one two");
    let requests = drover.model.seen("LONG");
    assert_eq!(requests[1].body["continuationToken"], "dG9rZW4=");
    assert_eq!(requests[1].body["contents"], requests[0].body["contents"]);

    let malformed = gemini(json!({"finishReason": "MALFORMED_FUNCTION_CALL", "finishMessage": "print(shell("}));
    for (mark, reply, reason, requests) in [
        ("ENDLESS", gemini(piece("on ", "CONTINUATION")), "CONTINUATION", 4 * 9),
        ("VAGUE", gemini(piece("half", "OTHER")), "OTHER", 4),
        ("BROKEN", malformed, "MALFORMED_FUNCTION_CALL: print(shell(", 4),
    ] {
        drover.model.on(mark, [reply]);
        assert_holds(&failure(&drover, &begin(&drover, mark, "gemini/m").await).await, reason);
        assert_eq!(drover.model.seen(mark).len(), requests);
    }
    assert!(drover.model.last("BROKEN").mentions("Your tool call was malformed"));
}

#[tokio::test]
async fn an_answer_that_quotes_a_call_completes_and_so_may_a_silent_wait() {
    let drover = started().await;
    let answer = format!("Qwen's calls look like this:\n```\n{AS_TEXT}\n```");
    drover.model.on("QUOTE", [say(&answer)]);
    assert_eq!(drover.cli(&["run", "QUOTE"]).await.exits(0).stdout.trim(), answer);

    let background = call("shell", json!({"command": crate::HOLD, "background": true}));
    let silent = Reply::with(|request| if request.mentions("has ended") { say("done") } else { Reply::new() });
    drover.model.on("WAIT", [background, silent]);
    let session = drover.begin("WAIT").await;
    drover.event(&session, "turn.waiting", 1).await;
    drover.write("go", "");
    assert_eq!(drover.finish(&session).await, "done");
    assert!(drover.events(&session, "step.failed").await.is_empty());
}

#[tokio::test]
async fn a_refusal_fails_a_child_a_review_a_schedule_a_workflow_and_a_summary() {
    let drover = started().await;
    let (_, refusal, reason) = refusals().remove(1);
    drover.model.on("REFUSED", [refusal.clone()]);
    let child = drover.calls(json!({}), &[("spawn", json!({"task": "REFUSED"}))]).await.remove(0);
    assert_eq!(child["outcome"], "error");
    assert_holds(&child["output"], reason);

    let filtered = json!({"choices": [{"delta": {"content": r#"{"verdict": "pass", "findings": []}"#}, "finish_reason": "content_filter"}]});
    drover.model.on("JOB", [say("made")]);
    drover.model.on("What the agent says", [stream(&[filtered])]);
    drover.cli(&["run", "--review", "JOB"]).await.exits(1).says("the reviewer gave no verdict");

    std::fs::create_dir(drover.home.join("workflows")).unwrap();
    std::fs::write(drover.home.join("workflows/w.yaml"), "steps: [{id: a, prompt: REFUSED}]").unwrap();
    drover.cli(&["workflow", "run", "w", "--wait"]).await.exits(1).says(reason);

    let schedule = json!({"cron": "0 0 1 1 *", "prompt": "REFUSED", "session": {"cwd": drover.work}});
    let runs = format!("/schedules/{}/runs", text(&drover.post("/schedules", schedule).await["id"]));
    drover.post(&runs, json!({})).await;
    let has_failed = async || (drover.get(&runs).await["items"][0]["status"] == "failed").then_some(());
    drover_testkit::eventually("the run to fail", has_failed).await;

    let session = drover.begin("JOB").await;
    drover.finish(&session).await;
    drover.model.on_aside("<transcript>", refusal);
    drover.cli(&["sessions", "compact", &session]).await.exits(1).says(reason);
}
