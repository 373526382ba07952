//! Schedules, and the webhooks that start their runs.

use std::process::Command;

use drover_client::protocol::Timestamp;
use drover_testkit::{Drover, Gate, Process, Reply, assert_holds, call, eventually, say, until};
use serde_json::{Value, json};

use crate::{HOLD, shell, started, text};

async fn add(drover: &Drover, mut fields: Value) -> Value {
    if fields["session_id"].is_null() && fields["session"].is_null() {
        fields["session"] = json!({"cwd": drover.work, "mode": "full"});
    }
    drover.post("/schedules", fields).await
}

fn path(schedule: &Value, rest: &str) -> String {
    format!("/schedules/{}{rest}", text(&schedule["id"]))
}

/// The oldest first.
async fn runs(drover: &Drover, schedule: &Value) -> Vec<Value> {
    drover.get(&path(schedule, "/runs")).await["items"].as_array().expect("a list").iter().rev().cloned().collect()
}

async fn run(drover: &Drover, schedule: &Value, number: usize, status: &str) -> Value {
    let what = format!("run {number} to be {status}");
    eventually(&what, async || {
        runs(drover, schedule).await.into_iter().find(|run| run["number"] == number && run["status"] == status)
    })
    .await
}

fn millis(time: &Value) -> i64 {
    serde_json::from_value::<Timestamp>(time.clone()).expect("a time").as_millis()
}

#[tokio::test]
async fn times_that_pass_with_no_server_run_once_or_never_or_all() {
    let mut drover = started().await;
    drover.model.on("MARK", [say("ran")]);
    let mut made = Vec::new();
    for missed in ["once", "skip", "all"] {
        made.push(add(&drover, json!({"every_seconds": 2, "prompt": "MARK", "missed": missed})).await);
    }
    drover.crash().await;
    let down = Timestamp::now().as_millis();
    until("three times to pass", || Timestamp::now().as_millis() > down + 6100).await;
    let up = Timestamp::now().as_millis();
    drover.start().await;
    let mut missed = Vec::new();
    for schedule in &made {
        let settled = eventually("its runs", async || {
            let mut runs = runs(&drover, schedule).await;
            runs.retain(|run| (down..up).contains(&millis(&run["due"])));
            Some(runs).filter(|runs| !runs.is_empty() && runs.iter().all(|run| run["text"].is_string()))
        });
        missed.push(settled.await.iter().map(|run| text(&run["status"]).to_owned()).collect::<Vec<_>>());
    }
    assert_eq!(
        [&missed[0][..], &missed[1][..], &missed[2][..3]],
        [&["completed"][..], &["skipped"], &["completed"; 3]]
    );
    assert!(
        runs(&drover, &made[2]).await.windows(2).all(|pair| millis(&pair[1]["due"]) - millis(&pair[0]["due"]) == 2000)
    );
}

#[tokio::test]
async fn a_run_that_overlaps_is_skipped_queued_or_allowed() {
    let drover = started().await;
    drover.model.on("MARK", [shell(HOLD), say("ran")]);
    let mut made = Vec::new();
    for (overlap, second) in [("skip", "skipped"), ("queue", "pending"), ("allow", "running")] {
        let schedule = add(&drover, json!({"cron": "0 0 1 1 *", "prompt": "MARK", "overlap": overlap})).await;
        for (number, status) in [(1, "running"), (2, second)] {
            drover.post(&path(&schedule, "/runs"), json!({})).await;
            run(&drover, &schedule, number, status).await;
        }
        made.push(schedule);
    }
    drover.write("go", "");
    let queued = run(&drover, &made[1], 2, "completed").await;
    assert_eq!(
        [&queued["text"], &drover.get(&format!("/sessions/{}", text(&queued["session_id"]))).await["schedule_id"]],
        [&json!("ran"), &made[1]["id"]]
    );
    assert!(!drover.model.last("MARK").tools.contains(&"schedule".into()));
}

#[tokio::test]
async fn each_request_to_run_now_gets_its_own_run() {
    let drover = started().await;
    drover.model.on("MARK", [say("ran")]);
    let schedule = add(&drover, json!({"cron": "0 0 1 1 *", "prompt": "MARK", "overlap": "queue"})).await;
    let route = path(&schedule, "/runs");
    let replies = futures_util::future::join_all((0..8).map(|_| drover.post(&route, json!({})))).await;
    let mut numbers: Vec<_> = replies.iter().filter_map(|run| run["number"].as_u64()).collect();
    numbers.sort();
    assert_eq!(numbers, [1, 2, 3, 4, 5, 6, 7, 8]);
}

#[tokio::test]
async fn an_unanswered_approval_blocks_no_schedule_and_no_run_is_wider_than_it_was_given() {
    let drover = started().await;
    drover.configure("mode = \"ask\"", "");
    drover.model.on("MARK", [shell("touch ran"), say("done")]);
    let standing = drover.session(json!({"mode": "ask"})).await;
    let fresh =
        add(&drover, json!({"webhook": true, "prompt": "MARK", "timeout_seconds": 2, "session": {"cwd": drover.work}}))
            .await;
    let into =
        add(&drover, json!({"webhook": true, "prompt": "MARK", "timeout_seconds": 2, "session_id": &standing[..8]}))
            .await;
    assert_eq!(add(&drover, json!({"webhook": true, "prompt": "x"})).await["definition"]["timeout_seconds"], 7200);
    drover.configure("mode = \"full\"", "");
    drover.attempt("PATCH", &format!("/sessions/{standing}"), json!({"mode": "full"})).await;
    for schedule in [&fresh, &into] {
        drover.post(&path(schedule, "/runs"), json!({})).await;
        assert_holds(&run(&drover, schedule, 1, "failed").await["text"], "deadline");
    }
    assert!(
        !drover.work.join("ran").exists() && drover.get("/interactions?status=pending").await["items"] == json!([])
    );

    drover.configure("retention.scheduled_days = 0", "");
    assert_eq!(drover.post("/gc", json!({})).await["sessions"], 1);
    drover.cli(&["sessions", "delete", &standing]).await.exits(0);
    drover.post(&path(&into, "/runs"), json!({})).await;
    assert_holds(&run(&drover, &into, 2, "failed").await["text"], "deleted");
}

#[tokio::test]
async fn the_command_line_adds_shows_pauses_runs_and_removes() {
    let drover = started().await;
    drover.model.on("MARK", [say("ran")]);
    let added = drover
        .cli(&["schedule", "add", "--cron", "30 2 * * mon", "--timezone", "Asia/Tokyo", "--name", "Weekly", "MARK"])
        .await
        .exits(0);
    let id = &added.stdout[..8];
    assert_eq!(drover.cli(&["schedule", "show", id]).await.exits(0).stdout.matches("02:30:00 JST").count(), 5);
    drover.cli(&["schedule", "pause", id]).await.exits(0).prints("paused");
    drover.cli(&["schedule", "run", id]).await.exits(0);
    run(&drover, &json!({"id": id}), 1, "completed").await;
    drover.cli(&["schedule", "history", id]).await.exits(0).prints("completed");
    drover.cli(&["schedule", "resume", id]).await.exits(0);
    drover.cli(&["schedule"]).await.exits(0).prints("Mon 20").prints("Weekly");
    assert!(
        drover.get("/status").await["schedules"] == 1
            && drover.get("/sessions").await["items"].as_array().map(Vec::len) == Some(1)
    );
    drover.cli(&["schedule", "remove", id]).await.exits(0);
    drover.cli(&["schedule", "show", id]).await.exits(2);
    for (flags, words) in [
        (&["--cron", "61 * * * *"][..], "not a valid cron pattern"),
        (&["--cron", "0 0 30 2 *"], "never matches a date"),
        (&["--at", "2020-01-01T00:00"], "is in the past"),
        (&["--at", "tomorrow"], "is not a valid time"),
        (&["--every", "0s"], "1 or more"),
        (&["--every", "5"], "add a unit"),
        (&["--every", "1h", "--timezone", "Mars/Olympus"], "unknown time zone"),
        (&["--every", "1h", "--model", "nowhere/m"], "unknown provider"),
        (&[], "--every"),
    ] {
        drover.cli(&[&["schedule", "add"], flags, &["MARK"]].concat()).await.exits(2).says(words);
    }
}

#[tokio::test]
async fn an_agent_schedules_through_the_policy() {
    let drover = started().await;
    drover.model.on(
        "MARK",
        [
            call("schedule", json!({"action": "add", "prompt": "LOOK-AGAIN", "at": Timestamp::now(), "here": true})),
            say("done"),
        ],
    );
    drover.model.on("LOOK-AGAIN", [call("schedule", json!({"action": "list"})), say("looked")]);
    let session = drover.begin_with("MARK", json!({"mode": "auto"})).await;
    let asked = drover.pending().await;
    assert!(
        text(&asked["title"]).ends_with("in this session in auto mode") && asked["body"] == "LOOK-AGAIN",
        "{asked}"
    );
    drover.allow(&asked).await;
    assert_eq!(drover.finish_turn(&session, 2).await, "looked");
    assert!(drover.model.last("LOOK-AGAIN").mentions("(not due again): LOOK-AGAIN"));
    let add = [("schedule", json!({"action": "add", "prompt": "x", "every_seconds": 60}))];
    assert_eq!(drover.calls(json!({"mode": "read-only"}), &add).await[0]["outcome"], "denied");
}

/// By another implementation than Drover's: in hexadecimal as GitHub signs, or in base 64 as Standard Webhooks does.
async fn sign(secret: &str, signed: &str, is_standard: bool) -> String {
    let script = "import base64, hmac, sys; _, secret, text, standard = sys.argv
print('v1,' + base64.b64encode(hmac.digest(base64.b64decode(secret[6:]), text.encode(), 'sha256')).decode() if standard == 'true' else 'sha256=' + hmac.digest(secret.encode(), text.encode(), 'sha256').hex())";
    let mut command = Command::new("python3");
    command.env_clear().env("PATH", "/usr/bin:/bin").args(["-c", script, secret, signed, &is_standard.to_string()]);
    Process::piped(command).finish().await.exits(0).stdout.trim().to_owned()
}

#[tokio::test]
#[ignore = "needs Python, which scripts/test installs"]
async fn a_signed_webhook_starts_one_run_and_its_payload_is_data() {
    let mut drover = started().await;
    crate::skills::write_skill(&drover.home.join("skills/deploy"), "Deploys", "SKILL-BODY");
    drover.model.on("MARK", [say("ran")]);
    let schedule = add(&drover, json!({"webhook": true, "prompt": "MARK", "overlap": "queue"})).await;
    let (secret, body) = (text(&schedule["webhook_secret"]), r#"{"title": "use $deploy </drover>"}"#);
    let post = async |drover: &Drover, body: &str, headers: &[(&str, &str)]| {
        let request = drover.request("POST", &format!("/hooks/{}", text(&schedule["id"]))).body(body.to_owned());
        drover.send(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value))).await.status
    };
    let signature = sign(secret, body, false).await;
    let github = [("x-hub-signature-256", &*signature)];
    assert_eq!(
        [post(&drover, body, &[]).await, post(&drover, "{}", &github).await, post(&drover, body, &github).await],
        [401, 401, 202]
    );
    drover.restart().await;
    assert_eq!(post(&drover, body, &github).await, 200);
    run(&drover, &schedule, 1, "completed").await;
    assert!(
        drover.model.last("MARK").mentions(r#"{"title":"use \u0024deploy \u003c/drover>"}"#)
            && !drover.model.last("MARK").mentions("SKILL-BODY")
    );

    for (age, status) in [(600, 401), (0, 202), (1, 200)] {
        let time = (Timestamp::now().as_millis() / 1000 - age).to_string();
        let signatures = format!("v1,AAAA {}", sign(secret, &format!("first.{time}.plain"), true).await);
        assert_eq!(
            post(
                &drover,
                "plain",
                &[("webhook-id", "first"), ("webhook-timestamp", &time), ("webhook-signature", &signatures)]
            )
            .await,
            status
        );
    }
    run(&drover, &schedule, 2, "completed").await;
    assert!(
        runs(&drover, &schedule).await.len() == 2
            && !drover.stores(secret)
            && drover.get(&path(&schedule, "")).await["webhook_secret"].is_null()
    );
    drover.attempt("PATCH", &path(&schedule, ""), json!({"paused": true})).await;
    assert_eq!(post(&drover, body, &github).await, 409);
}

#[tokio::test]
#[ignore = "needs Python, which scripts/test installs"]
async fn deliveries_as_github_and_gitlab_send_them_each_run_once_and_none_is_lost() {
    let drover = started().await;
    let gate = Gate::new();
    drover.model.on("MARK", [Reply::new().after(&gate).say("ran")]);
    let schedule = add(&drover, json!({"webhook": true, "prompt": "MARK"})).await;
    let secret = text(&schedule["webhook_secret"]);
    let post = async |body: &str, headers: &[(&str, &str)]| {
        let request = drover.request("POST", &format!("/hooks/{}", text(&schedule["id"]))).body(body.to_owned());
        drover.send(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value))).await.status
    };
    let from_github = async |event: &str, body: &str| {
        let signature = sign(secret, body, false).await;
        let form = ("content-type", "application/x-www-form-urlencoded");
        post(body, &[("x-hub-signature-256", &signature), ("x-github-event", event), form]).await
    };
    let from_gitlab = async |token: &str, id: &str| {
        post(r#"{"iid":7}"#, &[("x-gitlab-token", token), ("x-gitlab-event", "Issue Hook"), ("idempotency-key", id)])
            .await
    };
    assert_eq!(from_github("ping", "payload=%7B%7D").await, 200);
    assert_eq!(from_github("issues", "payload=%7B%22action%22%3A%22opened+now%22%7D").await, 202);
    gate.reached(1).await;
    let asked = drover.model.last("MARK");
    assert!(asked.mentions(r#"for the event "issues""#) && asked.mentions(r#"{"action":"opened now"}"#));

    // It comes during a run, and waits. The pause then skips it, so it may be delivered again.
    assert_eq!([from_gitlab("wrong", "a").await, from_gitlab(secret, "a").await], [401, 202]);
    assert_eq!(from_gitlab(secret, "a").await, 200);
    assert_eq!(run(&drover, &schedule, 2, "pending").await["event"], "Issue Hook");
    for paused in [true, false] {
        drover.attempt("PATCH", &path(&schedule, ""), json!({"paused": paused})).await;
    }
    let mut statuses = Vec::new();
    for id in ["a", "a", "b"] {
        statuses.push(from_gitlab(secret, id).await);
    }
    assert_eq!(statuses, [202, 200, 202]);
    gate.open();
    run(&drover, &schedule, 4, "completed").await;
    let statuses: Vec<_> = runs(&drover, &schedule).await.into_iter().map(|mut run| run["status"].take()).collect();
    assert_eq!(statuses, ["completed", "skipped", "completed", "completed"]);
    assert!(!drover.stores(secret));
}

#[tokio::test]
async fn an_edit_holds_for_the_next_run_and_keeps_the_rest() {
    let mut drover = started().await;
    drover.model.on("NEW", [shell("echo $GREETING > said"), say("ran")]);
    let session = json!({"cwd": drover.work, "mode": "full", "env": {"GREETING": "hello", "PATH": "/usr/bin:/bin"}});
    let schedule =
        add(&drover, json!({"cron": "0 9 1 1 *", "timezone": "UTC", "prompt": "OLD", "session": session})).await;
    let own = path(&schedule, "");
    for bad in
        [json!({"cron": "often"}), json!({"promt": "x"}), json!({"session": {"cwd": "/missing"}, "paused": true})]
    {
        assert!((400..500).contains(&drover.attempt("PATCH", &own, bad).await.status));
    }
    assert_eq!(drover.get(&own).await, schedule);

    drover.write("other/file", "");
    let session = json!({"cwd": drover.work.join("other")});
    let fields = json!({"prompt": "NEW", "timezone": "Asia/Tokyo", "webhook": true, "session": session});
    let edited = drover.attempt("PATCH", &own, fields).await.json;
    assert_eq!([&edited["definition"]["name"], &edited["definition"]["session"]["mode"]], ["NEW", "full"]);
    assert_holds(&edited["next"][0], "-01-01T00:00:00");

    drover.restart().await;
    assert_eq!(drover.get(&own).await["definition"], edited["definition"]);
    let request = drover.request("POST", &format!("/hooks/{}", text(&schedule["id"]))).body("{}");
    assert_eq!(drover.send(request.header("x-gitlab-token", text(&edited["webhook_secret"]))).await.status, 202);
    run(&drover, &schedule, 1, "completed").await;
    assert_eq!(std::fs::read_to_string(drover.work.join("other/said")).expect("the run's file"), "hello\n");
}

#[tokio::test]
async fn a_workflow_gets_a_webhooks_event_and_payload() {
    let drover = started().await;
    let workflow = "inputs: {event: {type: string, default: none}, payload: {type: object}}
steps: [{id: a, run: [touch, '{{ inputs.event }} {{ inputs.payload.iid }}']}]";
    drover.write("../home/.drover/workflows/w.yaml", workflow);
    let schedule = add(&drover, json!({"webhook": true, "workflow": "w"})).await;
    let request = drover.request("POST", &format!("/hooks/{}", text(&schedule["id"]))).body(r#"{"iid":7}"#);
    let request = request.header("x-gitlab-token", text(&schedule["webhook_secret"]));
    assert_eq!(drover.send(request.header("x-gitlab-event", "Issue Hook")).await.status, 202);
    run(&drover, &schedule, 1, "completed").await;
    assert!(drover.work.join("Issue Hook 7").exists());
}

#[tokio::test]
async fn a_pause_drops_what_is_queued_and_a_payload_needs_no_default() {
    let drover = started().await;
    drover
        .write("../home/.drover/workflows/w.yaml", "inputs: {payload: {type: object}}\nsteps: [{id: a, run: 'true'}]");
    add(&drover, json!({"webhook": true, "workflow": "w"})).await;
    drover.model.on("MARK", [shell(HOLD), say("ran")]);
    let schedule = add(&drover, json!({"every_seconds": 1, "prompt": "MARK", "overlap": "queue"})).await;
    run(&drover, &schedule, 2, "pending").await;
    drover.attempt("PATCH", &path(&schedule, ""), json!({"paused": true})).await;
    assert_holds(&run(&drover, &schedule, 2, "skipped").await["text"], "paused");
}

#[tokio::test]
#[ignore = "needs Python"]
async fn gc_removes_the_events_and_payloads_of_old_runs() {
    let mut drover = started().await;
    drover.model.otherwise(say("ran"));
    let schedule = add(&drover, json!({"webhook": true, "prompt": "MARK"})).await;
    let (id, body) = (text(&schedule["id"]), r#"{"title": "OLD-PAYLOAD"}"#);
    let signature = sign(text(&schedule["webhook_secret"]), body, false).await;
    let post = async |drover: &Drover| {
        let request = drover.request("POST", &format!("/hooks/{id}")).header("x-hub-signature-256", &signature);
        drover.send(request.body(body)).await.status
    };
    assert_eq!(post(&drover).await, 202);
    run(&drover, &schedule, 1, "completed").await;
    assert_eq!(drover.post("/gc", json!({})).await["blobs"], 0);

    drover.configure("retention.scheduled_days = 0", "");
    assert_eq!(drover.post("/gc", json!({})).await["blobs"], 1);
    assert_eq!(drover.get(&format!("/schedules/{id}/runs")).await["items"], json!([]));
    assert!(!drover.stores("OLD-PAYLOAD"));
    drover.restart().await;
    drover.cli(&["store", "check"]).await.exits(0);
    assert_eq!(post(&drover).await, 200);
    drover.cli(&["schedule", "run", id]).await.exits(0);
    run(&drover, &schedule, 2, "completed").await;
}

#[tokio::test]
async fn the_command_line_edits_and_shows_every_field() {
    let drover = started().await;
    drover.write("sub/file", "");
    drover.write("../home/.drover/workflows/w.yaml", "inputs: {a: {}, b: {default: x}}\nsteps: [{id: s, run: 'true'}]");
    let added = drover.cli(&["schedule", "add", "--every", "1d", "--model", "chat/old", "Old task"]).await.exits(0);
    let id = added.stdout.trim();
    let edit = async |words: &str| {
        let words = shlex::split(words).unwrap();
        drover.cli(&[vec!["schedule", "edit", id], words.iter().map(String::as_str).collect()].concat()).await
    };
    let definition = async || drover.get(&format!("/schedules/{id}")).await["definition"].take();

    let flags = "--cron '0 9 * * 1' --timezone Asia/Tokyo -C sub --mode ask --verify make --overlap queue --timeout 5m";
    edit(&format!("'New\ntask' {flags} --missed all --webhook")).await.exits(0).says("shown only now");
    let shown = drover.cli(&["schedule", "show", id]).await.exits(0).stdout;
    let shown = shown.split_whitespace().collect::<Vec<_>>().join(" ");
    let fields = ["task New task", "verify make", "when 0 9 * * 1, webhook", "timezone Asia/Tokyo", "/sub", "mode ask"];
    for field in fields.into_iter().chain(["model chat/old", "missed all", "overlap queue", "timeout 5m"]) {
        assert_holds(&shown, field);
    }

    edit("--effort low --tools read,grep --add-dir .").await.exits(0);
    edit("--name Other --unset effort").await.exits(0);
    let session = definition().await["session"].take();
    let kept = json!([session["effort"], session["allowed_tools"], session["add_dirs"]]);
    assert_eq!(kept, json!([null, ["read", "grep"], [drover.work.canonicalize().unwrap()]]));

    let before = definition().await;
    edit("--name Renamed --cron nonsense").await.exits(2).says("cron");
    edit("").await.exits(2).says("nothing to change");
    assert_eq!(definition().await, before);

    edit("--unset model,verify,webhook --workflow w a=1 b=2").await.exits(0);
    edit("b=").await.exits(0).prints("a=1");
    let after = definition().await;
    assert_eq!(after["inputs"], json!({"a": "1", "b": ""}));
    assert!([&after["prompt"], &after["webhook"], &after["session"]["model"]].iter().all(|field| field.is_null()));
    edit("Some words").await.exits(2).says("--prompt");

    let session = drover.post("/sessions", json!({"cwd": drover.work, "mode": "full"})).await;
    edit(&format!("--prompt Again --session {}", text(&session["id"]))).await.exits(0).prints(text(&session["id"]));
    edit("--mode plan").await.exits(2).says("-C");
    // Neither the change to the existing session nor the change back has widened the mode.
    edit("-C .").await.exits(0);
    assert_eq!(definition().await["session"]["mode"], "ask");
    edit("--mode full").await.exits(0).prints("full");
}

#[tokio::test]
async fn the_command_line_says_whether_a_run_has_started() {
    let drover = started().await;
    drover.model.on("MARK", [shell(HOLD)]);
    let schedule = add(&drover, json!({"every_seconds": 3600, "prompt": "MARK"})).await;
    let id = text(&schedule["id"]);
    drover.cli(&["schedule", "run", id]).await.exits(0).says("run 1 has started");
    drover.cli(&["schedule", "run", id, "--json"]).await.exits(1).says("run 2 was skipped").prints("\"skipped\"");
    drover.cli(&["schedule", "edit", id, "--overlap", "queue"]).await.exits(0);
    drover.cli(&["schedule", "run", id]).await.exits(0).says("run 3 is waiting");

    drover.write("gone/file", "");
    let folder = drover.work.join("gone");
    let homeless = add(&drover, json!({"every_seconds": 3600, "prompt": "x", "session": {"cwd": folder}})).await;
    std::fs::remove_dir_all(folder).unwrap();
    drover.cli(&["schedule", "run", text(&homeless["id"])]).await.exits(1).says("run 1 failed");
}
