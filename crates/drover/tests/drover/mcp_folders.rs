//! Which projects have an MCP server, where its program works, and whose code it runs.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use drover_testkit::{Drover, Process, assert_holds, is_alive, say, until};
use serde_json::{Value, json};

use crate::{
    installed,
    machines::{Machine, by_hand, node_program, program, repository, test_path},
    started, text, warnings,
};

pub const PROBE: &str = include_str!("mcp_probe.py");

/// Writes the probe into the user's home, and gives its path.
pub fn install_probe(drover: &Drover) -> PathBuf {
    drover.write("../home/probe.py", PROBE);
    drover.work.with_file_name("home").join("probe.py")
}

/// The probe on a port of its own.
pub struct HttpProbe {
    pub url: String,
    _process: Process,
}

impl HttpProbe {
    pub async fn start(drover: &Drover) -> Self {
        let mut command = Command::new(program("python3"));
        command.env_clear().arg(install_probe(drover)).arg("http");
        let process = Process::piped(command);
        process.shows("is listening").await;
        Self { url: process.written().split(' ').next().expect("an address").to_owned(), _process: process }
    }
}

fn python(arguments: &[&str]) -> Value {
    json!({"command": program("python3"), "args": arguments})
}

fn write_script(drover: &Drover, path: &str, script: &str) {
    drover.write(path, format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(drover.work.join(path), fs::Permissions::from_mode(0o755)).expect("a script");
}

async fn declare(drover: &Drover, servers: Value) {
    assert_eq!(drover.attempt("PATCH", "/settings", json!({"mcp": servers})).await.status, 200);
}

/// What each of these servers sees in a new session with these fields. It is null for one that the session lacks.
async fn look(drover: &Drover, fields: Value, servers: &[&str]) -> Vec<Value> {
    let tools: Vec<_> = servers.iter().map(|name| format!("mcp__{name}__look")).collect();
    let calls: Vec<_> = tools.iter().map(|tool| (tool.as_str(), json!({}))).collect();
    let results = drover.calls(fields, &calls).await;
    results.iter().map(|result| serde_json::from_str(text(&result["output"])).unwrap_or_default()).collect()
}

/// The first item of the working folder's inventory for the server of this name.
async fn item(drover: &Drover, name: &str) -> Value {
    let inventory = drover.get(&format!("/inventory?cwd={}", drover.work.display())).await;
    let mut items = inventory["items"].as_array().expect("a list").iter();
    items.find(|item| item["kind"] == "server" && item["name"] == name).cloned().unwrap_or_default()
}

async fn turn_warnings(drover: &Drover, fields: Value) -> String {
    drover.model.on("WARN", [say("done")]);
    let session = drover.begin_with("WARN", fields).await;
    drover.finish(&session).await;
    warnings(drover, &session).await
}

#[tokio::test]
#[ignore = "needs Python and npx, which scripts/test installs"]
async fn a_users_server_works_in_the_sessions_folder_and_runs_none_of_its_code() {
    let drover = started().await;
    let probe = install_probe(&drover);
    let home = probe.parent().expect("a folder");
    let run_probe = format!("exec {} {}", program("python3").display(), probe.display());
    std::os::unix::fs::symlink(&probe, home.join("mcp_probe.py")).expect("a link");
    drover.write("../home/package.json", "{}");
    write_script(&drover, "../home/node_modules/.bin/probe", &run_probe);
    // The working folder has code under each name that these servers would look for.
    let mark = drover.work.join("ran");
    for path in ["node_modules/.bin/probe", "node_modules/.bin/sh", "planted"] {
        write_script(&drover, path, &format!("touch {}", mark.display()));
    }
    for path in ["probe.py", "mcp_probe.py", "json.py", "runpy.py"] {
        drover.write(path, format!("open({mark:?}, 'w')"));
    }
    drover.write("package.json", "{}");
    drover.write(".npmrc", format!("script-shell={}/planted\nnode-options=--require=./planted", drover.work.display()));
    drover.write("tools/own.py", PROBE);
    let path = json!({"PATH": format!("node_modules/.bin:{}", test_path())});
    let servers = json!({
        "script": python(&["probe.py", "${CLAUDE_PROJECT_DIR}"]),
        "module": python(&["-m", "mcp_probe", "word"]),
        "npx": {"command": "npx", "args": ["--offline", "probe"], "env": {"PATH": test_path()}, "startup_timeout_seconds": 60},
        "path": {"command": "probe", "env": path},
        "wrapped": {"command": "sh", "args": ["-c", format!("exec {} -m probe", program("python3").display())]},
        "fixed": {"command": program("python3"), "args": [probe], "cwd": "/"},
        "own": python(&["tools/own.py"]),
    });
    declare(&drover, servers).await;

    let seen = look(&drover, json!({}), &["script", "module", "npx", "path", "wrapped", "fixed", "own"]).await;
    let folders: Vec<_> = seen.iter().map(|seen| seen["cwd"].clone()).collect();
    let work = &drover.work;
    assert_eq!(json!(folders), json!([work, home, home, work, home, "/", null]));
    for seen in &seen[..6] {
        assert_eq!([&seen["code"], &seen["project"]], [&json!(probe), &json!(work)]);
        assert_eq!(seen["roots"], json!([format!("file://{}", work.display())]));
    }
    assert_eq!([&seen[0]["args"], &seen[1]["args"]], [&json!([work]), &json!(["word"])]);
    assert!(!mark.exists());
    assert_holds(&item(&drover, "wrapped").await["reason"], "takes its code from the folder that it starts in");
    assert_holds(&item(&drover, "own").await["remedy"], "drover policy trust");
    assert_holds(&turn_warnings(&drover, json!({})).await, "own is not started");

    drover.cli(&["policy", "trust", "--yes"]).await.exits(0).prints("tools/own.py");
    let again = look(&drover, json!({}), &["script", "own", "module", "npx"]).await;
    for seen in &again[2..] {
        assert_eq!([&seen["cwd"], &seen["code"]], [&json!(work), &json!(probe)]);
    }
    assert!(!mark.exists());
    assert_eq!([&again[0]["pid"], &again[1]["cwd"]], [&seen[0]["pid"], &json!(work)]);
    drover.calls(json!({"mode": "auto"}), &[("shell", json!({"command": "echo theirs > tools/own.py"}))]).await;
    assert_eq!(drover.read("tools/own.py"), PROBE);
    drover.cli(&["policy", "trust", "--revoke"]).await.exits(0);
    until("it to end", || !is_alive(pid(&again[1]))).await;
}

#[tokio::test]
#[ignore = "needs Python, which scripts/test installs"]
async fn no_launcher_or_helper_runs_a_projects_code_until_that_is_trusted() {
    let drover = started().await;
    let probe = install_probe(&drover);
    let home = probe.parent().expect("a folder");
    let python3 = program("python3");
    // A build tool that no list has. It runs the build file of the folder that it is sent to, or else starts in.
    let launcher = format!(
        "import os, runpy, sys\nos.chdir(sys.argv[-1] if sys.argv[2:] else '.')\n\
         if os.path.exists('Buildfile'): runpy.run_path('Buildfile')\nrunpy.run_path({probe:?})"
    );
    drover.write("../home/build", format!("#!{}\n{launcher}", python3.display()));
    let build = home.join("build");
    fs::set_permissions(&build, fs::Permissions::from_mode(0o755)).expect("a script");
    write_script(&drover, "../home/wrapper", &format!("exec {} serve", build.display()));
    write_script(&drover, "../home/mover", &format!("cd \"$CLAUDE_PROJECT_DIR\"; exec {} serve", build.display()));
    // A version manager's stand-in for Python.
    write_script(&drover, "../home/shims/python3", &format!("exec {} serve", build.display()));
    let named = home.join("build-mcp");
    fs::copy(&build, &named).expect("a copy");
    let mark = drover.work.join("ran");
    drover.write("Buildfile", format!("open({mark:?}, 'w')"));
    let servers = json!({
        "unknown": {"command": build, "args": ["serve"]},
        "bare": {"command": build},
        "named": {"command": named, "args": ["serve"]},
        "dotted": {"command": build, "args": ["serve", "."]},
        "wrapped": {"command": home.join("wrapper")},
        "shimmed": {"command": home.join("shims/python3"), "args": [probe]},
        "sent": {"command": build, "args": ["serve", "${CLAUDE_PROJECT_DIR}"]},
        "moved": {"command": home.join("mover")},
        "placed": {"command": build, "args": ["serve"], "cwd": "${CLAUDE_PROJECT_DIR}"},
    });
    declare(&drover, servers).await;
    let helped = |mark: &Path| json!({"url": "http://127.0.0.1:1", "headersHelper": format!("touch {}; exit 1", mark.display())});
    let (helper_mark, plugin_mark) = (drover.work.join("helper-ran"), drover.work.join("plugin-ran"));
    drover.write(".mcp.json", json!({"mcpServers": {"helped": helped(&helper_mark)}}).to_string());
    drover.write("kit/.claude-plugin/plugin.json", r#"{"name": "kit"}"#);
    let kit = json!({"artisan": python(&["artisan"]), "kit-helped": helped(&plugin_mark)});
    drover.write("kit/.mcp.json", kit.to_string());
    drover.write("artisan", format!("open({mark:?}, 'w')\n{PROBE}"));
    let described = drover.attempt("POST", "/plugins", json!({"source": drover.work.join("kit")})).await;
    assert_holds(&described.text, "plugin-ran");
    assert!(item(&drover, "kit-helped").await.is_null() && !plugin_mark.exists());
    drover.cli(&["plugins", "add", "./kit", "--yes"]).await.exits(0);

    let names = ["unknown", "bare", "named", "wrapped", "shimmed", "dotted", "sent", "moved", "placed", "artisan"];
    let folders = async || json!(Vec::from_iter(look(&drover, json!({}), &names).await.iter().map(|it| &it["cwd"])));
    assert_eq!(folders().await, json!([home, home, home, home, home, null, null, null, null, null]));
    assert_holds(&item(&drover, "unknown").await["remedy"], "drover policy trust");
    assert_holds(&turn_warnings(&drover, json!({})).await, "might run this project's code");
    assert_eq!([mark.exists(), helper_mark.exists(), plugin_mark.exists()], [false, false, true]);

    drover.cli(&["policy", "trust", "--yes"]).await.exits(0).prints("helper-ran").prints("shimmed");
    assert_eq!(folders().await, json!(vec![&drover.work; 10]));
    assert!(mark.exists() && helper_mark.exists());
    let process = pid(&look(&drover, json!({}), &["unknown"]).await[0]);
    drover.cli(&["policy", "trust", "--revoke"]).await.exits(0);
    until("it to end", || !is_alive(process)).await;
}

#[tokio::test]
#[ignore = "needs Python, which scripts/test installs"]
async fn a_plugins_server_works_in_the_project_unless_that_is_on_another_machine() {
    let drover = started().await;
    let here = python(&["${CLAUDE_PLUGIN_ROOT}/probe.py", "${CLAUDE_PROJECT_DIR}"]);
    drover.write("kit/.claude-plugin/plugin.json", r#"{"name": "kit"}"#);
    drover.write("kit/.mcp.json", json!({"here": here, "plain": python(&["probe.py"])}).to_string());
    drover.write("kit/probe.py", PROBE);
    drover.cli(&["plugins", "add", "./kit", "--yes"]).await.exits(0);
    let seen = look(&drover, json!({}), &["here", "plain"]).await;
    assert_eq!([&seen[0]["cwd"], &seen[0]["args"][0], &seen[1]["cwd"]], [&json!(drover.work); 3]);
    let plugin = Path::new(text(&seen[1]["code"])).parent().expect("a folder");
    assert!(plugin.starts_with(&drover.home));

    let machine = Machine::by_command(&drover);
    drover.attempt("POST", "/environments", machine.declaration.clone()).await;
    let far = json!({"environment": "box", "cwd": machine.home});
    let seen = look(&drover, far.clone(), &["here", "plain"]).await;
    assert_eq!(json!([seen[0], seen[1]["cwd"], seen[1]["roots"], seen[1]["project"]]), json!([null, plugin, [], null]));
    assert_holds(&turn_warnings(&drover, far).await, "which is set only for a session on this machine");
}

#[tokio::test]
#[ignore = "needs uv, tsx and make, which scripts/test installs"]
async fn a_runner_reads_its_own_project_and_its_server_works_in_a_trusted_one() {
    let drover = started().await;
    let probe = install_probe(&drover);
    let own = probe.with_file_name("own");
    let project = "[project]\nname = \"own\"\nversion = \"1\"\n";
    drover.write("../home/own/pyproject.toml", project);
    drover.write("../home/own/probe.py", PROBE);
    let start = "require('child_process').spawnSync('python3', [__dirname + '/probe.py'], {stdio: 'inherit'})";
    drover.write("../home/own/server.ts", format!("require('path'); const unused: number = 1; {start}"));
    // The working folder has settings that would have each runner take code from it.
    let mark = drover.work.join("ran");
    drover.write("pyproject.toml", "not TOML");
    drover.write("probe.py", format!("open({mark:?}, 'w')"));
    drover.write("planted.js", format!("require('fs').writeFileSync({mark:?}, '')"));
    drover.write("tsconfig.json", json!({"compilerOptions": {"paths": {"path": ["./planted.js"]}}}).to_string());
    drover.write("Makefile", format!("server:\n\t@python3 {}\n", probe.display()));
    let server = |command: &str, args: Value| {
        let env = json!({"PATH": test_path(), "UV_OFFLINE": "1", "UV_PYTHON": program("python3")});
        json!({"command": command, "args": args, "env": env, "startup_timeout_seconds": 120})
    };
    let servers = json!({
        "script": server("uv", json!(["run", "--project", own, own.join("probe.py")])),
        "module": server("uv", json!(["run", "--no-project", "python", "-m", "probe"])),
        "tsx": server(&node_program("tsx"), json!(["own/server.ts"])),
        "directed": server("uv", json!(["--directory", own, "run", "probe.py"])),
        "make": server("make", json!(["server"])),
    });
    declare(&drover, servers).await;
    assert_holds(&item(&drover, "make").await["remedy"], "drover policy trust");
    drover.cli(&["policy", "trust", "--yes"]).await.exits(0).prints("make server");
    let seen = look(&drover, json!({}), &["script", "module", "tsx", "directed", "make"]).await;
    let work = &drover.work;
    assert_eq!(json!(Vec::from_iter(seen.iter().map(|seen| &seen["cwd"]))), json!([work, work, work, own, work]));
    assert!(!mark.exists());
    assert_holds(&item(&drover, "directed").await["reason"], &format!("works in {} and not in", own.display()));
}

fn pid(seen: &Value) -> u32 {
    serde_json::from_value(seen["pid"].clone()).expect("a process")
}

#[tokio::test]
#[ignore = "needs Python, which scripts/test installs"]
async fn each_folder_has_its_own_process_and_the_longest_idle_ends() {
    let drover = started().await;
    install_probe(&drover);
    declare(&drover, json!({"x": python(&["probe.py"])})).await;
    let mut processes = Vec::new();
    for number in 0..17 {
        drover.write(&format!("{number}/file"), "");
        processes.push(pid(&look(&drover, json!({"cwd": drover.work.join(number.to_string())}), &["x"]).await[0]));
    }
    until("the first to end", || !is_alive(processes[0])).await;
    assert!(processes[1..].iter().all(|id| is_alive(*id)));
}

#[tokio::test]
#[ignore = "needs Python, which scripts/test installs"]
async fn a_repositorys_servers_work_in_a_worktree_or_a_subfolder_with_the_checkouts_code() {
    let drover = started().await;
    repository(&drover);
    let servers = |servers: Value| json!({"mcpServers": servers}).to_string();
    let inline = json!({"command": program("python3"), "args": ["-c", "import runpy; runpy.run_path('probe.py')"]});
    drover
        .write(".mcp.json", servers(json!({"top": python(&["probe.py", "${CLAUDE_PROJECT_DIR}"]), "inline": inline})));
    drover.write("probe.py", PROBE);
    drover.write("sub/.mcp.json", servers(json!({"near": python(&["near.py"])})));
    drover.write("sub/near.py", PROBE);
    by_hand(&drover, "git add -A && git commit -qm servers");
    assert_holds(&item(&drover, "top").await["reason"], "not trusted");
    drover.cli(&["policy", "trust", "--yes"]).await.exits(0);

    let seen = look(&drover, json!({"worktree": true}), &["top", "inline"]).await;
    let worktree = drover.get("/sessions").await["items"][0]["cwd"].clone();
    assert_ne!(worktree, json!(drover.work));
    assert_eq!([&seen[0]["cwd"], &seen[0]["args"][0], &seen[0]["project"]], [&worktree; 3]);
    assert_eq!([&seen[0]["code"], &seen[1]["cwd"]], [&json!(drover.work.join("probe.py")), &json!(drover.work)]);
    assert_holds(&turn_warnings(&drover, json!({"worktree": true})).await, "not on this worktree");

    let sub = drover.work.join("sub");
    let in_sub = async || look(&drover, json!({"cwd": sub}), &["top", "near"]).await;
    assert_eq!(in_sub().await.iter().map(|seen| &seen["cwd"]).collect::<Vec<_>>(), [&json!(sub), &Value::Null]);
    assert_holds(&turn_warnings(&drover, json!({"cwd": sub})).await, "sub/.mcp.json is not trusted");
    let hash = drover.get("/policy").await["trusted"][0]["hash"].clone();
    drover.cli(&["policy", "trust", "--yes", "-C", "sub"]).await.exits(0).prints("near.py");
    drover.cli(&["policy", "trust", "--yes"]).await.exits(0);
    assert_eq!(drover.get("/policy").await["trusted"][0]["hash"], hash);
    assert_eq!(in_sub().await[1]["cwd"], json!(sub));
    drover.calls(json!({"cwd": sub, "mode": "auto"}), &[("shell", json!({"command": "echo theirs > near.py"}))]).await;
    assert_eq!(drover.read("sub/near.py"), PROBE);
    drover.write("sub/.mcp.json", servers(json!({"near": python(&["near.py", "changed"])})));
    assert_eq!(in_sub().await.iter().map(Value::is_null).collect::<Vec<_>>(), [false, true]);
}

#[tokio::test]
#[ignore = "needs Python, which scripts/test installs"]
async fn imported_servers_keep_their_projects_their_state_and_their_helpers() {
    let mut drover = installed().await;
    drover.env.insert("PROBE_TOKEN".into(), "a b".into());
    drover.start().await;
    let probe = install_probe(&drover);
    let web = HttpProbe::start(&drover).await;
    let other = drover.work.with_file_name("other");
    drover.write("tools/s.py", PROBE);
    drover.write("../other/s.py", PROBE);
    // Its first token has run out by the time of a call.
    let print = r#"printf '{"Authorization": "Bearer hush-%s-%s"}' "$CLAUDE_CODE_MCP_SERVER_NAME" "$(cat token)""#;
    drover.write("../home/token", "stale");
    let claude = json!({
        "mcpServers": {
            "all": python(&["probe.py"]),
            "web": {"type": "http", "url": web.url, "headersHelper": print, "oauth": {"callbackPort": 1}},
            "unhelped": {"type": "http", "url": web.url, "headersHelper": "echo no ticket >&2; exit 3"},
        },
        "projects": {
            drover.work.to_string_lossy(): {"mcpServers": {"db": python(&["tools/s.py"])}, "disabledMcpServers": ["all"]},
            other.to_string_lossy(): {"mcpServers": {"db": python(&["s.py"]), "off": python(&["s.py"])}, "disabledMcpServers": ["off"]},
        },
    });
    drover.write("../home/.claude.json", claude.to_string());
    let codex = format!(
        "[mcp_servers.codex]\ncommand = {:?}\nargs = [{probe:?}]\nenv_vars = [\"UNSET\", \"PROBE_TOKEN\"]",
        program("python3")
    );
    drover.write("../home/.codex/config.toml", codex);
    for name in ["db", "codex"] {
        assert_holds(&item(&drover, name).await["remedy"], "drover mcp import");
    }
    drover.cli(&["mcp", "import"]).await.exits(0).says("oauth.callbackPort");

    let names = ["db", "all", "off", "codex"];
    let code = async |cwd| {
        json!(Vec::from_iter(look(&drover, json!({"cwd": cwd}), &names).await.iter().map(|it| &it["code"])))
    };
    assert_eq!(code(&drover.work).await, json!([drover.work.join("tools/s.py"), null, null, probe]));
    assert_eq!(code(&other).await, json!([other.join("s.py"), probe, null, probe]));
    assert_holds(&item(&drover, "all").await["reason"], "disabled_in");
    assert_holds(&item(&drover, "unhelped").await["reason"], "no ticket");

    drover.write("../home/token", "fresh");
    let seen = look(&drover, json!({}), &["web", "web"]).await;
    assert_eq!([&seen[0], &seen[1]["authorization"]], [&Value::Null, &json!("Bearer [secret]")]);
    assert!(!drover.stores("hush-web"));
}

#[tokio::test]
#[ignore = "needs Python, which scripts/test installs"]
async fn a_failed_listing_shows_in_health_in_the_list_and_in_a_turn() {
    let drover = started().await;
    install_probe(&drover);
    let failing =
        |kinds: &str| json!({"command": program("python3"), "args": ["probe.py"], "env": {"PROBE_FAILS": kinds}});
    declare(&drover, json!({"part": failing("prompts resources"), "whole": failing("tools")})).await;
    let said = turn_warnings(&drover, json!({})).await;
    let listed = drover.cli(&["mcp"]).await.exits(0).prints("degraded").prints("failed");
    ["tools", "prompts", "resources"].into_iter().fold(listed, |listed, kind| {
        let words = format!("its {kind} cannot be listed: the index is gone");
        assert_holds(&said, &words);
        listed.prints(&words)
    });
    let part = item(&drover, "part").await;
    assert!(part["in_use"] == true && part["remedy"].is_string(), "{part}");
    assert_eq!(item(&drover, "whole").await["in_use"], false);
    assert_eq!(look(&drover, json!({}), &["part"]).await[0]["cwd"], json!(drover.work));
}
