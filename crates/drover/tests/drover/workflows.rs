//! Workflows and their runs.

use drover_testkit::{Drover, assert_holds, call, eventually, is_alive, say, until};
use serde_json::{Value, json};

use crate::{
    HOLD,
    machines::{by_hand, repository},
    shell, started, text,
};

fn write(drover: &Drover, name: &str, yaml: &str) {
    drover.write(&format!("../home/.drover/workflows/{name}.yaml"), yaml);
}

async fn start(drover: &Drover, name: &str, mode: &str) -> String {
    text(
        &drover.post("/workflow-runs", json!({"workflow": name, "session": {"cwd": drover.work, "mode": mode}})).await
            ["id"],
    )
    .to_owned()
}

async fn statuses(drover: &Drover, run: &str) -> Vec<Value> {
    drover.get(&format!("/workflow-runs/{run}")).await["steps"]
        .as_array()
        .expect("steps")
        .iter()
        .map(|step| step["status"].clone())
        .collect()
}

#[tokio::test]
async fn each_kind_of_step_passes_its_output_on_as_data() {
    let drover = started().await;
    write(&drover, "inner", "inputs: {n: {type: integer}}\nsteps: [{id: a, run: [echo, '{{ inputs.n * 2 }}']}]");
    write(
        &drover,
        "outer",
        r#"
inputs:
  word: {}
  count: {type: integer, default: 1}
steps:
  - id: think
    prompt: THINK of {{ inputs.word }}
    output: {type: object, required: [names]}
  - id: each
    needs: [think]
    for_each: steps.think.output.names
    run: [printf, "%s", "{{ index }}={{ item }}"]
  - id: variable
    run: printf %s "$WORD" > word
    env: {WORD: "{{ inputs.word }}"}
  - {id: look, needs: [variable], tool: read, with: {path: word, limit: "{{ inputs.count }}"}}
  - {id: never, if: inputs.count > 5, run: touch never}
  - {id: nested, needs: [never], workflow: inner, with: {n: "{{ inputs.count }}"}}
  - {id: loop, run: "echo >> rounds; wc -l < rounds", until: this.output == '3', rounds: 5}
result: "{{ steps.each.output | join(' ') }} | {{ steps.look.output }} | {{ steps.nested.output }} | {{ steps.loop.output }}"
"#,
    );
    drover.model.on("THINK", [say("not JSON")]);
    drover.model.on("is not JSON", [say(r#"{"names": ["a b", "$(touch hacked)"]}"#)]);
    let word = "word=x'; touch hacked; {{ 7 }}";
    let ran = drover.cli(&["workflow", "run", "outer", word, "count=4"]).await.exits(0).says("never: skipped");
    assert_eq!(ran.stdout, "0=a b 1=$(touch hacked) | 1\tx'; touch hacked; {{ 7 }} | 8 | 3\n");
    assert!(!drover.work.join("hacked").exists() && !drover.work.join("never").exists());
    for (inputs, words) in
        [(&[][..], "word is missing"), (&["word=", "count=x"], "type integer"), (&["wrod=x"], "no input \"wrod\"")]
    {
        drover.cli(&[&["workflow", "run", "outer"], inputs].concat()).await.exits(2).says(words);
    }
    drover.cli(&["workflow", "list", "--runs"]).await.exits(0).prints("outer").prints("inner");
}

#[tokio::test]
async fn a_run_keeps_to_its_definition_resumes_after_a_crash_and_is_retried_from_the_failed_step() {
    let mut drover = started().await;
    let steps = format!(
        "steps:\n- {{id: one, run: 'echo 1 >> ran'}}\n- {{id: two, needs: [one], run: 'echo 2 >> ran; {HOLD}'}}\n- {{id: gate, needs: [two], approval: 'Ship {{{{ steps.one.ok }}}}?'}}\n\
         - {{id: each, needs: [gate], for_each: '[3, 4]', parallel: 1, run: 'echo $N >> ran; test $N = 3 -o -e mended', env: {{N: '{{{{ item }}}}'}}, retries: 1}}\n- {{id: last, needs: [each], run: 'echo 5 >> ran'}}"
    );
    write(&drover, "long", &steps);
    let run = start(&drover, "long", "full").await;
    until("the second step", || drover.read("ran") == "1\n2\n").await;
    write(&drover, "long", "steps: [{id: other, run: 'touch other'}]");
    drover.restart().await;
    drover.write("go", "");
    let asked = drover.pending().await;
    assert!(
        text(&asked["body"]).eq_ignore_ascii_case("Ship true?") && text(&asked["title"]).contains("long"),
        "{asked}"
    );
    drover.attempt("POST", &format!("/sessions/{run}/messages"), json!({"text": "hi"})).await.refuses(
        409,
        "unsupported",
        "take messages",
    );
    drover.cli(&["workflow", "retry", &run]).await.says("busy");
    drover.restart().await;
    drover.allow(&asked).await;
    assert_holds(&drover.event(&run, "turn.finished", 1).await["text"], "the step each failed");
    assert_eq!(statuses(&drover, &run).await, ["completed", "completed", "completed", "failed", "pending"]);
    drover.cli(&["workflow", "show", &run]).await.exits(0).prints("long: failed").prints("Exit code 1");

    drover.write("mended", "");
    drover.cli(&["workflow", "retry", &run]).await.exits(0);
    assert_eq!(drover.read("ran"), "1\n2\n3\n4\n4\n4\n5\n");
    drover.attempt("POST", &format!("/workflow-runs/{run}/retry"), json!({})).await.refuses(409, "run_completed", "");
}

#[tokio::test]
async fn timeouts_loops_budgets_denials_and_a_cancel_each_end_a_run() {
    let drover = started().await;
    drover.model.on("SPEND", [shell("echo >> n; wc -l < n")]);
    for (yaml, words) in [
        ("steps: [{id: a, run: sleep 600, timeout_seconds: 1}]", "[It has passed its deadline.]"),
        ("timeout_seconds: 1\nsteps: [{id: a, approval: Well?}]", "the turn passed its deadline"),
        ("steps: [{id: a, run: 'true', until: 'false', rounds: 2}]", "after round 2"),
        ("steps: [{id: a, run: 'true', for_each: '5'}]", "must give a list"),
        ("steps: [{id: a, tool: mcp__no__such}]", "No MCP server offers"),
    ] {
        write(&drover, "w", yaml);
        drover.cli(&["workflow", "run", "w", "--wait"]).await.exits(1).says(words);
    }
    for (yaml, mode, shown) in [
        ("budget: {tokens: 20}\nsteps: [{id: a, prompt: SPEND}]", "full", "workflow's budget is spent (30 of 20"),
        ("steps: [{id: a, run: touch x, retries: 3}]", "ask", "touch x"),
    ] {
        write(&drover, "w", yaml);
        let (run, asked) = (start(&drover, "w", mode).await, drover.pending().await);
        assert_holds(&asked["body"], shown);
        drover.resolve(&asked, json!({"decision": "deny"})).await;
        assert_eq!(drover.event(&run, "turn.finished", 1).await["outcome"], "failed");
    }

    drover.model.on("LINGER", [shell("echo $$ > pid; sleep 600")]);
    write(&drover, "w", "steps: [{id: a, prompt: LINGER}]");
    let (run, command) = (start(&drover, "w", "full").await, drover.pid_in("pid").await);
    drover.cli(&["workflow", "cancel", &run]).await.exits(0);
    assert!(drover.event(&run, "turn.finished", 1).await["outcome"] == "interrupted" && !is_alive(command));
}

#[tokio::test]
async fn check_points_at_faults_and_finds_circles_between_workflows() {
    let drover = started().await;
    drover.write("bad.yml", "steps:\r\n  - id: a\r\n    run: x\r\n    needs: [b]\r\n  - {id: c, workflow: lost}\r\n");
    drover.cli(&["workflow", "check", "bad.yml"]).await.exits(2).prints("bad.yml:4:13: there is no step b");
    drover.cli(&["workflow", "check"]).await.exits(0);
    write(&drover, "ping", "steps: [{id: a, workflow: pong}]");
    write(&drover, "pong", "steps: [{id: a, workflow: ping}]");
    drover
        .cli(&["workflow", "check"])
        .await
        .exits(2)
        .prints("ping.yaml:1:27: these workflows run one another in a circle: ping → pong → ping");
    drover.cli(&["workflow", "run", "ping"]).await.exits(2).says("circle");
}

#[tokio::test]
async fn a_repositorys_workflow_takes_trust_and_is_run_by_a_tool_or_a_schedule() {
    let drover = started().await;
    drover.write(
        ".drover/workflows/greet.yml",
        "description: Greets\ninputs: {who: {}}\nsteps: [{id: a, run: [echo, 'HELLO {{ inputs.who }}']}]",
    );
    let greet = [("workflow", json!({"name": "greet", "inputs": {"who": "you"}}))];
    drover.cli(&["workflow", "run", "greet"]).await.exits(2).says("drover policy trust");
    assert_holds(&drover.calls(json!({}), &greet).await[0]["output"], "Unknown tool");
    drover.cli(&["policy", "trust", "--yes"]).await.exits(0).prints("HELLO");
    assert_holds(&drover.calls(json!({}), &greet).await[0]["output"], "HELLO you");
    assert!(drover.model.requests().pop().expect("a request").mentions("- greet {who: string}: Greets"));

    let id = drover.cli(&["schedule", "add", "--every", "1s", "--workflow", "greet", "who=all"]).await.exits(0).stdout;
    eventually("a run", async || {
        drover.get(&format!("/schedules/{}/runs", id.trim())).await.to_string().contains("HELLO all").then_some(())
    })
    .await;
}

#[tokio::test]
async fn the_three_that_ship_do_their_jobs() {
    let drover = started().await;
    drover.write("Cargo.toml", "");
    repository(&drover);
    drover.model.on("Find the cause", [say("too early")]);
    drover.model.on("must pass", [shell("touch fixed"), say("MENDED")]);
    drover.cli(&["workflow", "run", "fix-tests", "command=test -e fixed"]).await.exits(0).prints("MENDED");
    drover.cli(&["workflow", "run", "fix-tests", "command=rm fixed"]).await.exits(0).prints("pass already");

    drover.model.on("THE-JOB", [call("shell", json!({"command": "basename $PWD > made"})), say("done")]);
    drover.model.on("Two agents have attempted", [say(r#"{"winner": 2, "why": "It is neater."}"#)]);
    drover
        .cli(&["workflow", "run", "best-of-two", "task=THE-JOB", "--mode", "full"])
        .await
        .exits(0)
        .prints("Attempt 2 is merged. It is neater.");
    let judged = drover.model.last("Two agents have attempted").texts(drover_testkit::Role::User).concat();
    assert_holds(
        judged.split("# Attempt 2").nth(1).expect("two attempts"),
        &format!("+{}", drover.read("made").trim()),
    );
    assert_eq!(by_hand(&drover, "git worktree list | wc -l"), "1");

    let findings = json!({"summary": "One is old.", "findings": [{"package": "left-pad", "severity": "low", "advice": "Drop it"}]});
    drover.model.on("Review the dependencies", [say(findings.to_string())]);
    drover
        .cli(&["workflow", "run", "review-dependencies"])
        .await
        .exits(0)
        .prints("One is old.\n\n- left-pad (low): Drop it");
    assert!(drover.model.last("Review the dependencies").mentions("Cargo.toml"));
}

#[tokio::test]
async fn an_output_is_whole_or_missing_and_a_retry_goes_on_within_an_inner_run() {
    let drover = started().await;
    write(&drover, "inner", "steps: [{id: a, run: echo a >> log}, {id: b, needs: [a], run: test -f ok}]");
    let steps = r#"
- {id: long, run: seq 20000}
- {id: huge, run: seq 100000}
- {id: whole, needs: [long], run: [test, "{{ steps.long.output | lines | length }}", -eq, "20000"]}
- {id: part, needs: [huge], run: [echo, "{{ steps.huge.output }}"], may_fail: true}
- {id: inner, needs: [whole, part], workflow: inner}
- {id: gate, approval: "Go on?"}"#;
    write(&drover, "outer", &format!("steps:{steps}"));
    let run = start(&drover, "outer", "full").await;
    assert_holds(&drover.event(&run, "turn.finished", 1).await["text"], "the step inner failed");
    assert_eq!(drover.get(&format!("/workflow-runs/{run}")).await["steps"][3]["result"]["ok"], false);
    drover.cli(&["workflow", "list", "--runs"]).await.prints("failed");
    drover.write("ok", "");
    drover.post(&format!("/workflow-runs/{run}/retry"), json!({})).await;
    drover.allow(&drover.pending().await).await;
    drover.finish_turn(&run, 2).await;
    assert_eq!(drover.read("log"), "a\n");
}

#[tokio::test]
async fn a_retry_keeps_the_timeout_of_the_run_of_a_nested_run_and_of_its_schedule() {
    let drover = started().await;
    write(&drover, "slow", "timeout_seconds: 1\nsteps: [{id: a, run: sleep 600}]");
    write(&drover, "outer", "steps: [{id: a, workflow: slow}]");
    write(&drover, "endless", "steps: [{id: a, run: sleep 600}]");
    let session = json!({"cwd": drover.work, "mode": "full"});
    let schedule = json!({"cron": "0 0 1 1 *", "workflow": "endless", "timeout_seconds": 1, "session": session});
    let runs = format!("/schedules/{}/runs", text(&drover.post("/schedules", schedule).await["id"]));
    drover.post(&runs, json!({})).await;
    let begun = async || drover.get(&runs).await["items"][0]["session_id"].as_str().map(str::to_owned);
    let scheduled = drover_testkit::eventually("the run", begun).await;
    for run in [start(&drover, "slow", "full").await, start(&drover, "outer", "full").await, scheduled.clone()] {
        drover.event(&run, "turn.finished", 1).await;
        drover.post(&format!("/workflow-runs/{run}/retry"), json!({})).await;
        assert_holds(&drover.event(&run, "turn.finished", 2).await["text"], "the turn passed its deadline");
    }
    assert_eq!(drover.event(&scheduled, "message.added", 2).await["terms"]["ceiling"], "full");
}
