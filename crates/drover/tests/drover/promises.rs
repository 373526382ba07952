//! What a release has promised: its routes, commands, settings and stored data. The lists in `promised/` only grow.

use std::{collections::BTreeSet, fs, path::PathBuf};

use drover_testkit::Drover;
use serde_json::{Value, json};
use toml_edit::DocumentMut;

use crate::{api_shape, installed, manual::examples, started, text};

fn promised(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/promised").join(name)
}

/// With `DROVER_PROMISE=1`, what is new is added to the list.
#[track_caller]
fn keeps(name: &str, present: &BTreeSet<String>) {
    let listed: BTreeSet<_> =
        fs::read_to_string(promised(name)).unwrap_or_default().lines().map(str::to_owned).collect();
    assert_eq!(Vec::from_iter(listed.difference(present)), [""; 0], "these were promised, and are gone");
    if std::env::var_os("DROVER_PROMISE").is_some() {
        return fs::write(promised(name), present.iter().map(|line| format!("{line}\n")).collect::<String>())
            .expect("a list");
    }
    assert_eq!(
        Vec::from_iter(present.difference(&listed)),
        [""; 0],
        "these are new; run this test with DROVER_PROMISE=1 to promise them"
    );
}

#[tokio::test]
async fn every_route_field_and_event_stays() {
    let file = started().await.get("/openapi.json").await;
    keeps("api.txt", &api_shape::lines(&file));
}

/// Whether a handler answers the route, if only to refuse the request.
async fn is_served(drover: &Drover, route: &str) -> bool {
    let (method, pattern) = route.split_once(' ').expect("a method and a path");
    let path = pattern.replace("{model}", "chat/m").replace("{id}", "none");
    // A body that is not JSON keeps the route from doing anything.
    let reply = drover.send(drover.request(method, &path).bearer_auth(drover.token()).body("?")).await;
    let is_unknown = ["no_such_route", "the gateway does not support"].iter().any(|words| reply.text.contains(words));
    !is_unknown && reply.status != 405
}

/// The OpenAPI file leaves these out, so their list is kept by hand.
#[tokio::test]
async fn the_gateways_routes_and_the_others_stay() {
    let drover = started().await;
    for route in fs::read_to_string(promised("other-routes.txt")).unwrap().lines() {
        assert!(is_served(&drover, route).await, "{route} was promised, and is gone");
    }
    for route in ["GET /nothing", "POST /healthz", "POST /v1/nothing", "POST /v1beta/models/{model}:nothing"] {
        assert!(!is_served(&drover, route).await, "{route} passes for a route");
    }
}

/// Each command with each of its flags, as a shell is told of them.
async fn command_line(drover: &Drover) -> BTreeSet<String> {
    let (script, mut lines, mut command) =
        (drover.cli(&["completions", "elvish"]).await.exits(0).stdout, BTreeSet::new(), String::new());
    for line in script.lines().map(str::trim) {
        if let Some(name) = line.strip_prefix("&'") {
            command = name.split('\'').next().unwrap_or_default().replace(';', " ");
        } else if let Some(word) = line.strip_prefix("cand ").and_then(|rest| rest.split(' ').next()) {
            lines.extend(
                (!command.contains("help") && !["-h", "--help", "help"].contains(&word))
                    .then(|| format!("{command} {word}")),
            );
        }
    }
    lines
}

#[tokio::test]
async fn every_command_and_flag_stays_and_the_manual_names_no_other() {
    let lines = command_line(&installed().await).await;
    keeps("commands.txt", &lines);
    for (page, example) in examples("sh") {
        for line in example.lines().filter_map(|line| line.strip_prefix("drover ")) {
            let mut command = "drover".to_owned();
            for (place, word) in line
                .split(['#', '"', '\'', '|'])
                .next()
                .unwrap()
                .split(" -- ")
                .next()
                .unwrap()
                .split_whitespace()
                .enumerate()
            {
                let longer = format!("{command} {}", word.split('=').next().unwrap());
                assert!(
                    lines.contains(&longer) || (place > 0 && !word.starts_with("--")),
                    "{page}: there is no `{longer}`"
                );
                if lines.contains(&longer) && !word.starts_with('-') {
                    command = longer;
                }
            }
        }
    }
}

fn errors_in(settings: &str) -> Vec<String> {
    let settings = drover_config::Settings::parse(settings, Default::default());
    settings.health().into_iter().flat_map(|section| section.errors).collect()
}

/// Asks the parser what the table at `path`, and each within it, may hold: it names them all when it meets a stranger.
fn known_settings(file: &DocumentMut, path: &[String], lines: &mut BTreeSet<String>) {
    let mut probe = file.clone();
    let item = path.iter().fold(probe.as_item_mut(), |item, key| &mut item[key]);
    let Some(table) = item.as_table_like_mut() else { return };
    let keys: Vec<_> = table.iter().map(|(key, _)| key.to_owned()).collect();
    table.insert("0", toml_edit::value(0));
    for error in errors_in(&probe.to_string()).iter().filter(|error| error.contains("unknown setting \"0\"")) {
        let names = error.rsplit("; use ").next().unwrap_or_default().replace(" or ", ", ");
        lines.extend(names.split(", ").map(|name| [path, &[name.to_owned()]].concat().join(".")));
    }
    keys.into_iter().for_each(|key| known_settings(file, &[path, &[key]].concat(), lines));
}

#[test]
fn every_setting_stays_and_the_manuals_are_sound() {
    let (whole, mut lines) = (fs::read_to_string(promised("settings.toml")).unwrap(), BTreeSet::new());
    known_settings(&whole.parse().unwrap(), &[], &mut lines);
    keeps("settings.txt", &lines);
    // A repository's file, and a plugin's, are not the home's.
    let own = examples("toml").into_iter().filter(|(page, _)| !["policy.md", "plugins.md"].contains(&&**page));
    for (page, settings) in own.chain([("settings.toml".into(), whole)]) {
        let is_a_repositorys =
            drover_config::ProjectSettings::parse(settings.as_bytes()).is_ok_and(|it| it.setup.is_some());
        if !is_a_repositorys {
            assert_eq!(errors_in(&settings), [""; 0], "{page}");
        }
    }
}

#[tokio::test]
async fn the_store_of_each_release_opens_whole() {
    let file = started().await.get("/openapi.json").await;
    let mut stored = BTreeSet::new();
    for path in fs::read_dir(promised(""))
        .unwrap()
        .flatten()
        .map(|file| file.path())
        .filter(|path| path.extension().is_some_and(|end| end == "db"))
    {
        let mut drover = installed().await;
        fs::copy(&path, drover.home.join("drover.db")).unwrap();
        let rows: Vec<(String, String)> = {
            let old = rusqlite::Connection::open(drover.home.join("drover.db")).unwrap();
            old.prepare("SELECT type, data FROM events ORDER BY seq")
                .unwrap()
                .query_map([], |row| row.try_into())
                .unwrap()
                .flatten()
                .collect()
        };
        drover.start().await;
        drover.cli(&["store", "check"]).await.exits(0);
        let feed = drover.log("/feed").await;
        for ((kind, data), event) in rows.iter().zip(&feed) {
            assert!(
                event["type"] == **kind && holds(&event["data"], &serde_json::from_str(data).unwrap()),
                "{data} became {event}"
            );
            stored.insert(kind.clone());
        }
        assert!(feed.len() >= rows.len());
        // Each of these replays a log.
        for session in drover.get("/sessions").await["items"].as_array().unwrap() {
            drover.post(&format!("/sessions/{}/interrupt", text(&session["id"])), json!({})).await;
        }
        for schedule in drover.get("/schedules").await["items"].as_array().unwrap() {
            assert_eq!(
                drover
                    .attempt("PATCH", &format!("/schedules/{}", text(&schedule["id"])), json!({"paused": true}))
                    .await
                    .status,
                200
            );
        }
    }
    // Neither of these is ever stored as such.
    let kinds = api_shape::event_types(&file).into_iter().filter(|kind| !["event.damaged", "Unknown"].contains(kind));
    assert_eq!(
        Vec::from_iter(kinds.filter(|kind| !stored.contains(*kind))),
        [""; 0],
        "no promised store has these events"
    );
}

/// A later release may add fields.
fn holds(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(_), Value::Object(old)) => old.iter().all(|(name, old)| holds(&new[name], old)),
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| holds(new, old))
        }
        _ => new == old,
    }
}
