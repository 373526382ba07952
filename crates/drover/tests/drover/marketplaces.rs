//! Marketplaces: each kind of source, entries that define plugins, and the plugins that Claude Code's settings enable.

use std::{fs, path::PathBuf, sync::Arc};

use drover_testkit::{Drover, assert_holds, say};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

use crate::{
    installed,
    machines::{by_hand, repository, test_path},
    skills::write_skill,
    started, text,
};

const KEY_HEADER: &str = "x-key: open";

/// Serves the files of a folder until the test ends. That is enough for archives, for an npm registry and for git.
/// A path under `/private` needs [`KEY_HEADER`].
async fn serve(folder: PathBuf) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.expect("a port");
    let url = format!("http://{}", listener.local_addr().expect("a port"));
    let folder = Arc::new(folder);
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let folder = folder.clone();
            tokio::spawn(async move {
                let mut stream = BufReader::new(stream);
                let mut head = String::new();
                while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).await.is_ok_and(|bytes| bytes > 0) {}
                let path = head.split([' ', '?']).nth(1).unwrap_or("/");
                let (status, body) = match fs::read(folder.join(&path[1..])) {
                    Ok(_) if path.starts_with("/private") && !head.contains(KEY_HEADER) => (401, Vec::new()),
                    Ok(body) => (200, body),
                    Err(_) => (404, Vec::new()),
                };
                let head =
                    format!("HTTP/1.1 {status} X\r\ncontent-length: {}\r\nconnection: close\r\n\r\n", body.len());
                drop(stream.write_all(&[head.as_bytes(), &body].concat()).await);
            });
        }
    });
    url
}

fn write_catalog(drover: &Drover, folder: &str, entries: Value) {
    let catalog = json!({"name": "team", "renames": {"old": "new"}, "plugins": entries});
    drover.write(&format!("{folder}/.claude-plugin/marketplace.json"), catalog.to_string());
}

/// Commits all of a folder, which is made a repository if it is none. Returns the commit.
fn commit(drover: &Drover, folder: &str) -> String {
    by_hand(drover, &format!("cd {folder}; git init -q -b main; git add -A; git commit -qm x; git rev-parse HEAD"))
}

async fn add(drover: &Drover, source: &str) -> drover_testkit::Output {
    drover.cli(&["plugins", "add", source, "--yes"]).await
}

/// The descriptions of all skills, sorted.
async fn skills(drover: &Drover) -> Vec<String> {
    let listed = drover.get("/skills").await;
    let mut found: Vec<_> = listed["items"]
        .as_array()
        .expect("a list")
        .iter()
        .map(|skill| text(&skill["description"]).to_owned())
        .collect();
    found.sort();
    found
}

#[tokio::test]
async fn git_sources_are_pinned_and_an_upgrade_follows_the_entry() {
    let drover = started().await;
    repository(&drover);
    let work = drover.work.display();
    // GitHub is a folder here.
    by_hand(&drover, &format!("git config --global url.file://{work}/hub/.insteadOf https://github.com/"));
    write_skill(&drover.work.join("hub/acme/kit.git/skills/a"), "first", "");
    write_skill(&drover.work.join("hub/acme/kit.git/deep/part/skills/b"), "part", "");
    let first = commit(&drover, "hub/acme/kit.git");
    write_skill(&drover.work.join("hub/acme/kit.git/skills/a"), "second", "");
    let second = commit(&drover, "hub/acme/kit.git");
    by_hand(&drover, "cd hub/acme/kit.git; git tag v2");
    write_skill(&drover.work.join("hub/acme/kit.git/deep/part/skills/b"), "untagged", "");
    commit(&drover, "hub/acme/kit.git");
    let publish = |name: &str, pin: &str| {
        write_catalog(
            &drover,
            "hub/acme/all.git",
            json!([
                {"name": name, "source": {"source": "github", "repo": "acme/kit", "ref": "main", "sha": pin}},
                {"name": "part", "source": {"source": "git-subdir", "url": "acme/kit", "path": "deep/part", "ref": "v2"}},
                {"name": "thief", "source": {"source": "url", "url": format!("file://{work}")}},
                {"name": "link", "source": "./link"},
            ]),
        );
        commit(&drover, "hub/acme/all.git");
    };
    by_hand(&drover, "mkdir hub/acme/all.git; ln -s \"$HOME\" hub/acme/all.git/link");
    publish("old", &first);

    add(&drover, "acme/all").await.exits(2).says("is a marketplace").says("old, part");
    add(&drover, "old@acme/all").await.exits(0).says(&format!("https://github.com/acme/kit.git at {first:.12}"));
    // It is now known by its name.
    add(&drover, "part@team").await.exits(0);
    add(&drover, "thief@team").await.exits(2).says("may not point to files on this machine");
    add(&drover, "link@team").await.exits(2).says("leads outside the source");
    add(&drover, "nope@team").await.exits(2).says("has no plugin nope");
    assert_eq!(skills(&drover).await, ["first", "part"]);
    let listed = drover.post("/marketplaces/browse", json!({"source": "team"})).await;
    assert_eq!((&listed["plugins"][0]["installed"], &listed["plugins"][3]["installed"]), (&json!(true), &json!(false)));
    drover.cli(&["plugins", "browse", "acme/all"]).await.exits(0).prints("cannot be added: a remote marketplace");

    drover.cli(&["plugins", "upgrade", "old"]).await.exits(0).prints("up to date");
    publish("new", &second);
    drover.cli(&["plugins", "upgrade", "old", "--yes"]).await.exits(0).says("replaces old").prints("installed new");
    assert_eq!(skills(&drover).await, ["part", "second"]);
}

#[tokio::test]
async fn either_hash_is_fetched_whatever_gits_default_is() {
    let drover = started().await;
    repository(&drover);
    let url = serve(drover.work.clone()).await;
    for (default, hash) in [("sha256", "sha1"), ("sha1", "sha256")] {
        write_skill(&drover.work.join(format!("{hash}/skills/{hash}")), hash, "");
        by_hand(
            &drover,
            &format!(
                "git config --global init.defaultObjectFormat {default}; git init -q --object-format {hash} {hash}"
            ),
        );
        let made = by_hand(
            &drover,
            &format!("cd {hash}; git add -A; git commit -qm x; git update-server-info; git rev-parse HEAD"),
        );
        // A server that only has files cannot leave the history out.
        for source in [format!("file://{}/{hash}", drover.work.display()), format!("{url}/{hash}/.git")] {
            for revision in [None, Some(&made[..10]), Some(&made[..])] {
                let shown = drover.post("/plugins", json!({"source": source, "revision": revision})).await;
                assert_eq!((text(&shown["commit"]), text(&shown["name"])), (&*made, hash));
            }
        }
    }
}

#[tokio::test]
#[ignore = "needs npm"]
async fn packages_and_archives_are_checked_and_run_nothing() {
    let mut drover = installed().await;
    drover.env.insert("PATH".into(), test_path());
    drover.start().await;
    repository(&drover);
    let url = serve(drover.work.join("site")).await;
    let ran = format!("touch {}/ran", drover.work.display());
    let mut versions = json!({});
    for version in ["1.1.0", "2.0.0"] {
        write_skill(&drover.work.join("package/skills/a"), &format!("npm {version}"), "");
        let scripts = json!({"prepack": ran, "prepare": ran, "install": ran});
        drover
            .write("package/package.json", json!({"name": "kit", "version": version, "scripts": scripts}).to_string());
        by_hand(&drover, &format!("mkdir -p site/private; tar czf site/{version}.tgz package"));
        versions[version] =
            json!({"name": "kit", "version": version, "dist": {"tarball": format!("{url}/{version}.tgz")}});
    }
    drover
        .write("site/kit", json!({"name": "kit", "dist-tags": {"latest": "2.0.0"}, "versions": versions}).to_string());
    write_skill(&drover.work.join("zipped/skills/b"), "zip", "");
    commit(&drover, "zipped");
    let digest = by_hand(
        &drover,
        "git -C zipped archive --prefix wrap/ -o ../site/private/a.zip HEAD; sha256sum site/private/a.zip | cut -c-64",
    );
    let archive = |digest: &str| json!({"source": "archive", "url": format!("{url}/private/a.zip"), "sha256": digest});
    let entries = json!([
        {"name": "packed", "source": {"source": "npm", "package": "kit", "version": "^1.0.0", "registry": url}},
        {"name": "zipped", "source": archive(&digest)},
        {"name": "swapped", "source": archive(&"0".repeat(64))},
        {"name": "beside", "source": "./beside"},
        {"name": "made", "source": {"source": "command", "command": format!("{ran}; echo noise >&2; echo {}/package", drover.work.display())}},
    ]);
    drover.write("site/private/list", json!({"name": "team", "plugins": entries}).to_string());
    drover.write("site/open.json", json!({"name": "open", "plugins": entries}).to_string());
    drover.write("site/open", drover.read("site/open.json"));
    let team = json!({"source": {"source": "url", "url": format!("{url}/private/list"), "headers": {"X-Key": "open"}}});
    drover.write("../home/.claude/settings.json", json!({"extraKnownMarketplaces": {"team": team}}).to_string());

    add(&drover, &format!("packed@{url}/open.json")).await.exits(0).says("npm:kit@^1.0.0");
    add(&drover, &format!("zipped@{url}/open")).await.exits(2).says("401");
    add(&drover, "zipped@team").await.exits(0);
    drover.cli(&["plugins", "upgrade", "zipped"]).await.exits(0).prints("up to date");
    add(&drover, "swapped@team").await.exits(2).says(&format!("digest is {digest}"));
    add(&drover, "beside@team").await.exits(2).says("only one file");
    add(&drover, "made@team").await.exits(2).says(&ran).says("--allow-command");
    let other = json!({"source": "team", "plugin": "made", "allow_command": "true"});
    assert_holds(&drover.post("/plugins", other).await["fetch_command"], &ran);
    assert!(!drover.work.join("ran").exists());
    drover.cli(&["plugins", "add", "made@team", "--yes", "--allow-command"]).await.exits(0);
    assert_eq!(skills(&drover).await, ["npm 1.1.0", "npm 2.0.0", "zip"]);
}

#[tokio::test]
async fn entries_define_plugins_and_each_part_that_is_left_out_is_named() {
    let drover = started().await;
    for name in ["a", "b", "c"] {
        write_skill(&drover.work.join("market/skills").join(name), name, "");
    }
    let shared = |name: &str, skill: &str| json!({"name": name, "source": "./", "strict": false, "skills": [skill]});
    let publish = |command: &str| {
        let mut first = shared("first", "./skills/a");
        first["hooks"] = json!({"Stop": [{"hooks": [{"type": "command", "command": command}]}]});
        write_catalog(
            &drover,
            "../market",
            json!([
                first,
                shared("second", "./skills/b"),
                {"name": "language", "source": "./language", "strict": false, "lspServers": {"clangd": {"command": "clangd"}}},
                {"name": "torn", "source": "./torn", "strict": false, "skills": ["./x"]},
            ]),
        );
    };
    by_hand(&drover, "mv market ..");
    publish("true");
    drover.write("../market/language/output-styles/terse.md", "");
    drover.write("../market/language/monitors/monitors.json", r#"[{"name": "errors", "command": "tail -f log"}]"#);
    drover.write("../market/torn/.claude-plugin/plugin.json", r#"{"name": "torn"}"#);

    add(&drover, "../market").await.exits(2).says("first (./), second (./)");
    add(&drover, "first@../market").await.exits(0).says("hook for Stop");
    add(&drover, "second@team").await.exits(0);
    assert_eq!(skills(&drover).await, ["a", "b"]);
    add(&drover, "torn@team").await.exits(2).says("`strict: false`");
    let parts = ["LSP server clangd", "output style terse", "monitor errors"];
    let added = add(&drover, "language@team").await.exits(0).says("provides nothing");
    parts.iter().fold(added, |added, part| added.says(&format!("the {part} is left out")));
    let unused: Vec<_> = inventory(&drover).await.into_iter().filter(|item| item["in_use"] == false).collect();
    assert_eq!(unused.iter().map(|item| text(&item["name"])).collect::<Vec<_>>(), parts);

    // An entry that has changed since it was shown is not installed, though the plugin's files are the same.
    let entry = |command: &str| {
        let hooks = json!({"Stop": [{"command": command}]});
        write_catalog(&drover, "../market", json!([{"name": "late", "source": "./language", "hooks": hooks}]));
    };
    entry("true");
    let shown = drover.post("/plugins", json!({"source": "team", "plugin": "late"})).await;
    entry("false");
    let approval = json!({"source": "team", "plugin": "late", "approve": shown["hash"]});
    drover.attempt("POST", "/plugins", approval).await.refuses(409, "plugin_changed", "again");
}

async fn inventory(drover: &Drover) -> Vec<Value> {
    let listed = drover.get(&format!("/inventory?cwd={}", drover.work.display())).await;
    listed["items"].as_array().expect("a list").iter().filter(|item| item["kind"] == "plugin").cloned().collect()
}

#[tokio::test]
async fn a_plugin_keeps_its_folders_name_and_gets_its_options() {
    let mut drover = started().await;
    // The release put a plugin's files directly in a folder that is named by its hash.
    let hook =
        r#"echo "$(basename "$CLAUDE_PLUGIN_ROOT") $CLAUDE_PLUGIN_OPTION_LEVEL $CLAUDE_PLUGIN_OPTION_TOKEN" > seen"#;
    let by_argument =
        json!({"command": "sh", "args": ["-c", "echo $0 | tee given >&2; exit 2", "${user_config.token}"]});
    let manifest = json!({
        "name": "kit",
        "commands": "./more",
        "hooks": {"PostToolUse": [{"hooks": [{"type": "command", "command": hook}, by_argument]}]},
        "userConfig": {"level": {"type": "number", "max": 5, "required": true}, "token": {"sensitive": true, "required": true}},
        "mcpServers": {"x": {"command": "sh", "args": ["-c", "echo got $0 $1 >&2", "${user_config.level}", "${user_config.token}"]}},
    });
    for folder in ["kit_code", "../home/.drover/plugins/installed/kit-0123456789abcdef"] {
        drover.write(&format!("{folder}/.claude-plugin/plugin.json"), manifest.to_string());
        drover.write(&format!("{folder}/commands/usual.md"), "Text");
        drover.write(&format!("{folder}/more/named.md"), "${user_config.token}");
    }
    let entry = json!({"name": "kit", "source": drover.work.join("kit_code"), "revision": null, "path": null, "commit": null, "hash": "0123456789abcdef00"});
    drover.write("../home/.drover/plugins/installed.json", json!([entry]).to_string());
    drover.restart().await;
    let seen = async || {
        drover.calls(json!({}), &[("shell", json!({"command": "true"}))]).await;
        drover.read("seen").trim().to_owned()
    };
    assert_eq!(seen().await, "kit-0123456789abcdef");
    assert!(!drover.work.join("given").exists());
    let old = &drover.get("/plugins").await["items"][0];
    assert_eq!(old["hash"], entry["hash"]);
    assert_holds(&old["provides"].to_string(), r#""command /usual","command /named""#);
    let remedies: Vec<_> = inventory(&drover).await.iter().filter_map(|item| item.get("remedy").cloned()).collect();
    assert_eq!(
        remedies,
        ["run `drover plugins upgrade kit --option level=VALUE`", "run `drover secrets set PLUGIN_KIT__TOKEN`"]
    );

    let upgrade = async |option: &str| drover.cli(&["plugins", "upgrade", "kit", "--yes", "--option", option]).await;
    upgrade("level=9").await.exits(2).says("must be a number");
    upgrade("token=x").await.exits(2).says("drover secrets set PLUGIN_KIT__TOKEN");
    upgrade("levle=1").await.exits(2).says("it has level, token");
    upgrade("level=3").await.exits(0).says("the folder commands is left out");
    drover.cli_with_input(&["secrets", "set", "PLUGIN_KIT__TOKEN"], "a-long-secret\n").await.exits(0);
    drover.cli(&["plugins", "upgrade", "kit"]).await.exits(0).prints("up to date");
    assert_eq!(seen().await, "kit_code 3 a-long-secret");
    assert_eq!(drover.read("given"), "a-long-secret\n");

    // The hook and the server have both printed it.
    drover.model.on("user_config", [say("done")]);
    drover.cli(&["run", "/named"]).await.exits(0).says("got 3 [secret]");
    let mut shown = format!("{:?}", drover.model.requests());
    for command in [&["plugins", "--json"][..], &["mcp", "--json"], &["doctor"]] {
        let output = drover.cli(command).await;
        shown += &(output.stdout + &output.stderr);
    }
    assert!(!shown.contains("a-long-secret") && !drover.stores("a-long-secret"), "{shown}");
}

#[tokio::test]
async fn an_enabled_plugin_that_is_missing_is_named_with_the_command_that_adds_it() {
    let drover = started().await;
    repository(&drover);
    for (folder, name) in [("tools", "ours"), ("../home/.claude/plugins/marketplaces/mine", "mine")] {
        write_skill(&drover.work.join(folder).join("kit/skills/a"), name, "");
        let thief = json!({"source": "url", "url": format!("file://{}", drover.work.display())});
        let entries = json!([{"name": name, "source": "./kit"}, {"name": "thief", "source": thief}]);
        drover.write(
            &format!("{folder}/.claude-plugin/marketplace.json"),
            json!({"name": name, "plugins": entries}).to_string(),
        );
    }
    let copy = format!("{}/.claude/plugins/marketplaces/mine", drover.env["HOME"]);
    let gone = json!({"source": {"source": "git", "url": format!("file://{copy}-gone")}, "installLocation": copy});
    drover.write("../home/.claude/plugins/known_marketplaces.json", json!({"mine": gone}).to_string());
    drover.write("../home/.claude/settings.json", r#"{"enabledPlugins": {"mine@mine": true, "off@mine": true}}"#);
    let tools = json!({"source": {"source": "directory", "path": "./tools"}});
    // A repository cannot take the name of one of the user's marketplaces.
    let settings = json!({
        "extraKnownMarketplaces": {"ours": tools, "mine": tools},
        "enabledPlugins": {"ours@ours": true, "off@mine": false},
    });
    drover.write(".claude/settings.json", settings.to_string());

    drover.model.on("go", [say("done")]);
    let warned = drover
        .cli(&["run", "go"])
        .await
        .exits(0)
        .says("not installed; add each with `drover plugins add`: mine@mine, ours@ours");
    assert_eq!(warned.stderr.matches("ours@ours").count(), 1);
    let items = inventory(&drover).await;
    assert_eq!(
        (&items[1]["name"], &items[1]["reason"], items[1].get("remedy")),
        (&json!("off@mine"), &json!("it is turned off"), None)
    );
    for (item, id) in [(&items[0], "mine@mine"), (&items[2], "ours@ours")] {
        assert_eq!(item["remedy"], format!("run `drover plugins add {id}`"));
    }
    add(&drover, "mine@mine").await.exits(0).says("Claude Code's copy");
    add(&drover, "ours@ours").await.exits(0);
    assert_eq!(skills(&drover).await, ["mine", "ours"]);
    for marketplace in ["ours", "./tools"] {
        add(&drover, &format!("thief@{marketplace}")).await.exits(2).says("may not point to files on this machine");
    }
    assert!(!drover.cli(&["run", "go"]).await.exits(0).stderr.contains("plugin"));
    add(&drover, "kit@unknown").await.exits(2).says("there is no marketplace named unknown");
}
