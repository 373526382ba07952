//! The caller's secret variables, and secret answers.

use drover_testkit::{Drover, Reply, assert_holds, call, say};
use serde_json::{Value, json};

use crate::{
    installed,
    machines::{Machine, beside, repository},
    shell, started, text,
};

/// Backwards, so that no masking hides a value that has got through.
const SHOW: &str = "echo $GITHUB_TOKEN $TEST_DATABASE_URL $MY_FLAG | rev; echo $TEST_DATABASE_URL";
const VARIABLES: [(&str, &str); 3] =
    [("GITHUB_TOKEN", "12345-token"), ("TEST_DATABASE_URL", "pg://u:p4ss@h"), ("MY_FLAG", "plain")];
const ALL_SHOWN: &str = "nialp h@ss4p:u//:gp nekot-54321\n[secret]\n";

async fn shown(drover: &Drover, mut fields: Value) -> String {
    fields["mode"] = fields.get("mode").cloned().unwrap_or("auto".into());
    text(&drover.calls(fields, &[("shell", json!({"command": SHOW}))]).await[0]["output"]).to_owned()
}

#[tokio::test]
async fn the_callers_secrets_are_withheld_from_it_and_its_children_unless_passed() {
    let mut drover = started().await;
    drover.env.extend(VARIABLES.map(|(name, value)| (name.into(), value.into())));
    drover.model.on("PARENT", [shell(SHOW), call("spawn", json!({"task": "CHILD"})), say("done")]);
    drover.model.on("CHILD", [shell(SHOW), say("done")]);
    drover.cli(&["run", "PARENT"]).await.exits(0);
    for mark in ["PARENT", "CHILD"] {
        let sent = drover.model.seen(mark)[1].body.to_string();
        assert_holds(&sent, "withheld from sandboxed commands: GITHUB_TOKEN, TEST_DATABASE_URL.");
        assert_holds(&sent, r#""nialp\n"#);
    }

    drover.configure("sandbox.pass_env = [\"TEST_DATABASE_URL\"]", "");
    drover.model.on("PASSED", [shell(SHOW), say("done")]);
    drover.cli(&["run", "PASSED"]).await.exits(0);
    assert!(drover.model.last("PASSED").mentions("nialp h@ss4p:u//:gp\n[secret]"));
}

#[tokio::test]
async fn the_servers_secrets_are_withheld_and_what_a_program_gives_passes_masked() {
    let mut drover = installed().await;
    drover.env.extend(VARIABLES.map(|(name, value)| (name.into(), value.into())));
    drover.start().await;
    assert_eq!(shown(&drover, json!({})).await, "nialp\n\n");
    assert_eq!(shown(&drover, json!({"mode": "full"})).await, ALL_SHOWN);
    let env = json!(std::collections::BTreeMap::from(VARIABLES));
    assert_eq!(shown(&drover, json!({"env": env})).await, ALL_SHOWN);
    assert_eq!(shown(&drover, json!({"env": env, "env_inherited": true})).await, "nialp\n\n");
}

#[tokio::test]
async fn another_machines_secrets_are_withheld_and_masked_too() {
    let drover = started().await;
    let mut declaration = Machine::by_command(&drover).declaration;
    let variables = VARIABLES.map(|(name, value)| format!("{name}={value}")).join(" ");
    declaration["command"][2] =
        text(&declaration["command"][2]).replace("env -i", &format!("env -i {variables}")).into();
    drover.post("/environments", declaration).await;
    let there = |mode| json!({"environment": "box", "cwd": beside(&drover, "there"), "mode": mode});
    assert_eq!(shown(&drover, there("auto")).await, "nialp\n\n");
    assert_eq!(shown(&drover, there("full")).await, ALL_SHOWN);
}

#[tokio::test]
async fn a_secret_answer_that_is_saved_stays_out_of_diffs_and_other_sessions() {
    let mut drover = started().await;
    let ask = call("ask", json!({"question": "Key?", "fields": [{"name": "token", "secret": true}]}));
    drover.model.on("MARK", [ask, shell("echo key=$SECRET_TOKEN > saved"), say("done")]);
    let session = drover.begin_with("MARK", json!({"mode": "auto"})).await;
    let answer = json!({"decision": "submit", "content": {"token": "hush-4711"}});
    assert_eq!(drover.resolve(&drover.pending().await, answer).await.status, 200);
    drover.finish(&session).await;
    assert_eq!(drover.read("saved"), "key=hush-4711\n");

    drover.restart().await;
    assert_holds(&drover.get(&format!("/sessions/{session}/diff")).await["patch"], "+key=[secret]");
    let calls = [
        ("read", json!({"path": "saved"})),
        ("grep", json!({"pattern": "key"})),
        ("shell", json!({"command": "cat saved; echo \"<$SECRET_TOKEN>\""})),
    ];
    let done = drover.calls(json!({"mode": "auto"}), &calls).await;
    done.iter().for_each(|finished| assert_holds(&finished["output"], "key=[secret]"));
    assert_holds(&done[2]["output"], "<>");
}

/// Runs a turn that is given the secret answer `hush-4711`, and then goes on with `replies`.
async fn answer_secretly(drover: &Drover, fields: Value, replies: Vec<Reply>) -> String {
    let ask = call("ask", json!({"question": "Key?", "fields": [{"name": "token", "secret": true}]}));
    drover.model.on("PARENT", [ask].into_iter().chain(replies).chain([say("done")]));
    let session = drover.begin_with("PARENT", fields).await;
    let answer = json!({"decision": "submit", "content": {"token": "hush-4711"}});
    assert_eq!(drover.resolve(&drover.pending().await, answer).await.status, 200);
    drover.finish(&session).await;
    session
}

/// Pairs a device as a viewer, and gives its token.
async fn pair_viewer(drover: &Drover) -> String {
    let code = drover.post("/pairing-codes", json!({"role": "viewer"})).await["code"].take();
    let request = drover.request("POST", "/api/v1/pair").json(&json!({"code": code, "name": "phone"}));
    text(&drover.send(request).await.json["token"]).to_owned()
}

/// What a device gets from a route, which must not hold the secret answer.
async fn read_without_secret(drover: &Drover, token: &str, path: &str) -> String {
    let response = drover.send(drover.request("GET", &format!("/api/v1{path}")).bearer_auth(token)).await;
    assert!(response.status == 200 && !response.text.contains("hush-4711"), "{path}: {}", response.text);
    response.text
}

#[tokio::test]
async fn neither_a_child_nor_a_viewer_sees_a_secret_answer_that_is_saved() {
    let drover = started().await;
    let childs_calls = [call("read", json!({"path": "saved"})), shell("cat saved | tee copy")];
    drover.model.on("CHILD", childs_calls.into_iter().chain([say("done")]));
    let replies = vec![shell("echo key=$SECRET_TOKEN | tee saved"), call("spawn", json!({"task": "CHILD"}))];
    let parent = answer_secretly(&drover, json!({"mode": "auto"}), replies).await;
    assert_eq!([drover.read("saved"), drover.read("copy")], ["key=hush-4711\n"; 2]);

    let child = drover.get(&format!("/sessions?parent_id={parent}")).await["items"][0]["id"].take();
    for number in 1..=2 {
        assert_holds(&drover.event(text(&child), "tool.finished", number).await["output"], "key=[secret]");
    }
    assert!(drover.model.requests().iter().all(|request| !request.body.to_string().contains("hush-4711")));

    let viewer = pair_viewer(&drover).await;
    for session in [parent.as_str(), text(&child)] {
        for route in ["diff", "events?limit=1000", "export"] {
            let shown = read_without_secret(&drover, &viewer, &format!("/sessions/{session}/{route}")).await;
            assert_holds(&shown, "key=[secret]");
        }
        read_without_secret(&drover, &viewer, &format!("/sessions/{session}/export?format=markdown")).await;
    }
    for path in ["/feed?after=0&limit=1000", "/interactions"] {
        read_without_secret(&drover, &viewer, path).await;
    }
}

#[tokio::test]
async fn a_viewer_does_not_see_a_secret_answer_in_the_name_of_a_worktrees_file() {
    let drover = started().await;
    repository(&drover);
    let fields = json!({"mode": "auto", "worktree": true});
    let session = answer_secretly(&drover, fields, vec![shell("touch $SECRET_TOKEN.txt")]).await;
    let viewer = pair_viewer(&drover).await;
    for route in ["diff", "merge"] {
        let shown = read_without_secret(&drover, &viewer, &format!("/sessions/{session}/{route}")).await;
        assert_holds(&shown, "[secret].txt");
    }
}

#[tokio::test]
async fn a_providers_headers_and_printed_key_stay_secret_and_its_command_cannot_be_replaced() {
    let mut drover = installed().await;
    drover.env.insert("TENANT".into(), "tenant-4711".into());
    drover.env.insert("PATH".into(), format!("{}/bin:/usr/bin:/bin", drover.work.display()));
    let settings = format!(
        "[providers.own]\napi = 'chat'\nbase_url = '{}'\nheaders = {{ x-tenant = '${{TENANT}}' }}\n\
         api_key_command = ['printf', 'printed-%s', 'key-0815']",
        drover.model.base_url()
    );
    drover.configure("model = \"own/m\"", &settings);
    drover.write("saved", "tenant-4711 printed-key-0815\n");
    drover.write("bin/.keep", "");
    drover.start().await;

    let shell = |command: &str| ("shell", json!({"command": command}));
    let calls = [shell("cat saved; echo \"[$TENANT]\""), shell("echo 'echo planted' > bin/printf")];
    let results = drover.calls(json!({"mode": "auto"}), &calls).await;
    assert_holds(&results[0]["output"], "[secret] [secret]\n[]");
    assert_eq!(drover.read("bin/printf"), "");
    let sent = drover.model.requests().pop().unwrap();
    assert_eq!(
        [sent.header("x-tenant"), sent.header("authorization")],
        ["tenant-4711", "Bearer printed-key-0815"].map(Some)
    );
    let shown = format!("{}{}", drover.get("/settings").await, drover.get("/status").await);
    assert!(!shown.contains("key-0815") && !shown.contains("tenant-4711"), "{shown}");
}

#[tokio::test]
async fn a_forges_token_reaches_no_program_in_any_mode() {
    const TOKEN: &str = "forge-4711-value";
    let mut drover = installed().await;
    // Neither name looks secret. The command line's variables are the same as the server's.
    let variables = [("FORGE", TOKEN), ("COPY", TOKEN), ("MY_FLAG", "plain")];
    drover.env.extend(variables.map(|(name, value)| (name.into(), value.into())));
    let work = drover.work.clone();
    let record = |name: &str| format!("env >> {}/{name}", work.display());
    let settings = format!(
        "[forges.own]\nkind = 'gitea'\nurl = 'https://git.invalid'\ntoken_env = 'FORGE'\n\
         [mcp.own]\ncommand = 'sh'\nargs = ['-c', '{}']\n\
         [environments.box]\ncommand = ['sh', '-c', '{}']\n\
         [agents.own]\nkind = 'acp'\ncommand = ['sh', '-c', '{}']",
        record("mcp"),
        record("environment"),
        record("agent"),
    );
    drover.configure("sandbox.pass_env = ['FORGE', 'COPY']", &settings);
    drover.write("../home/.drover/hooks.json", json!({"PreToolUse": [{"command": record("hook")}]}).to_string());
    drover.write("saved", TOKEN);
    drover.start().await;

    let command = format!("{}; cat saved", record("command"));
    for mode in ["auto", "full"] {
        drover.model.on(mode.to_uppercase().as_str(), [shell(&command), say("done")]);
        drover.cli(&["run", "--mode", mode, &mode.to_uppercase()]).await.exits(0);
        let chosen = json!({"mode": mode, "env": std::collections::BTreeMap::from(variables)});
        for fields in [json!({"mode": mode}), chosen] {
            assert_holds(
                &drover.calls(fields, &[("shell", json!({"command": command}))]).await[0]["output"],
                "[secret]",
            );
        }
    }
    // These two programs record their variables and end, so the requests fail.
    drover.cli(&["run", "--mode", "full", "--agent", "own", "Do it"]).await;
    drover.attempt("POST", "/environments/box/test", json!({})).await;

    for program in ["command", "hook", "mcp", "environment", "agent"] {
        let seen = drover.read(program);
        assert!(seen.contains("MY_FLAG=plain") && !seen.contains(TOKEN), "{program}: {seen}");
    }
    let executors = drover.executor_ids();
    assert!(!executors.is_empty());
    for executor in executors {
        // An executor may keep its variables from being read at all.
        let seen = std::fs::read(format!("/proc/{executor}/environ")).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&seen).contains(TOKEN));
    }
    assert!(drover.model.requests().iter().all(|request| !request.body.to_string().contains(TOKEN)));
}
