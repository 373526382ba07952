use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use drover_config::{Config, Home, KeySource};
use drover_protocol::Mode;
use serde_json::json;
use tempfile::TempDir;

use crate::{GOOD, errors, utf16, variables};

fn open(content: impl AsRef<[u8]>) -> (TempDir, PathBuf, Arc<Config>) {
    let folder = tempfile::tempdir().unwrap();
    let home = Home::at(folder.path());
    fs::write(home.config_file(), content).unwrap();
    (folder, home.config_file(), Config::load(&home, variables(&[])))
}

#[tokio::test]
async fn a_bad_edit_keeps_the_last_good_values_of_its_own_unit() {
    let (_folder, path, config) = open(GOOD);
    let edits = [
        ("model = [broken".to_owned(), Mode::ReadOnly),
        (GOOD.replace("anthropic", "nonsense").replace("read-only", "full"), Mode::Full),
        (GOOD.replace("[providers", "[provider"), Mode::ReadOnly),
        (GOOD.replace("model =", "modle ="), Mode::ReadOnly),
        (GOOD.replace("read-only", "read-onyl"), Mode::ReadOnly),
    ];
    let good = config.current();
    for (text, mode) in edits {
        fs::write(&path, &text).unwrap();
        let settings = config.current_after_save().await;
        assert_eq!(errors(&settings).len(), 1, "{text}");
        assert_eq!((&settings.model, settings.mode), (&good.model, mode), "{text}");
        assert_eq!(settings.split_model_name("main/m"), good.split_model_name("main/m"), "{text}");
        assert_eq!(settings.load_error_at(&[]), None, "{text}");
    }
    fs::write(&path, "titles = false").unwrap();
    let settings = config.current_after_save().await;
    assert!(errors(&settings).is_empty() && !settings.wants_titles() && settings.split_model_name("main/m").is_err());
}

#[tokio::test]
async fn half_a_save_is_never_applied_however_often_it_is_looked_at_but_a_file_that_stays_empty_is() {
    let (_folder, path, config) = open(GOOD);
    for partial in ["", "mode = 'full'", &GOOD[..GOOD.find("mode =").unwrap()], GOOD] {
        fs::write(&path, partial).unwrap();
        (0..30).for_each(|_| config.poll());
        assert_eq!(config.current().mode, Mode::ReadOnly);
    }
    fs::remove_file(&path).unwrap();
    assert_eq!(config.current_after_save().await.mode, Mode::Auto);
}

#[tokio::test]
async fn a_file_that_is_still_open_for_writing_is_neither_applied_nor_patched() {
    let (_folder, path, config) = open(GOOD);
    // As an editor that keeps a backup saves: into a new file, which has none of the signs of one that was cut.
    fs::rename(&path, path.with_extension("old")).unwrap();
    let mut file = fs::File::create(&path).unwrap();
    file.write_all(b"titles = false\n").unwrap();
    assert_eq!(config.current_after_save().await.mode, Mode::ReadOnly);
    assert!(config.patch(&json!({"mode": "full"})).unwrap_err().to_string().contains("another program is saving"));

    file.write_all(b"mode = 'ask'\n").unwrap();
    drop(file);
    let settings = config.current_after_save().await;
    assert_eq!((settings.mode, settings.wants_titles()), (Mode::Ask, false));
}

#[tokio::test]
async fn a_linked_file_is_followed_through_renames_and_stays_a_link() {
    let (folder, path, config) = open("");
    let (target, draft) = (folder.path().join("real.toml"), folder.path().join("draft"));
    fs::remove_file(&path).unwrap();
    std::os::unix::fs::symlink(&target, &path).unwrap();
    config.follow().unwrap();
    for (word, mode) in [("full", Mode::Full), ("read-only", Mode::ReadOnly)] {
        fs::write(&draft, format!("mode = '{word}'")).unwrap();
        fs::rename(&draft, &target).unwrap();
        let mut changes = config.changes();
        let changed = changes.wait_for(|settings| settings.mode == mode);
        tokio::time::timeout(Duration::from_secs(60), changed).await.unwrap().unwrap();
    }
    config.patch(&json!({"mode": "ask"})).unwrap();
    assert!(path.is_symlink());
    assert_eq!(fs::read_to_string(target).unwrap(), "mode = \"ask\"\n");
}

#[test]
fn a_patch_keeps_comments_line_ends_and_encoding() {
    let windows = |text: &str| utf16(&format!("\u{feff}{}", text.replace('\n', "\r\n")), u16::to_le_bytes);
    let (_folder, path, config) = open(windows(&GOOD.replace("model =", "Model =")));
    let patch = json!({"model": "groq/m", "providers": {"main": {"api_key_env": null}, "groq": {"retries": 1}}});
    assert_eq!(config.patch(&patch).unwrap().model.as_deref(), Some("groq/m"));
    let expected = GOOD.replace("model = \"main/some/model", "Model = \"groq/m");
    let expected = expected.replace("api_key_env = \"MAIN_KEY\"", "\n[providers.groq]\nretries = 1");
    assert_eq!(fs::read(path).unwrap(), windows(&expected));
}

#[test]
fn a_patch_keeps_the_comments_over_a_value_that_it_removes() {
    let (_folder, path, config) = open(GOOD);
    config.patch(&json!({"model": null})).unwrap();
    assert!(fs::read_to_string(path).unwrap().starts_with("# Mine, für später.\nmode ="));
}

#[test]
fn a_patch_that_adds_a_fault_changes_nothing_and_an_old_fault_does_not_stop_one() {
    let text = format!("{GOOD}[mcp.bad]\ncommand = 3\n[notify.n]\nkind = 'ntfy'\nurl = 'https://h/topic'\n");
    let (_folder, path, config) = open(&text);
    let refused = [
        (json!({"mode": "yolo"}), "unknown mode"),
        (json!({"providers": {"main": null}}), "unknown provider \"main\""),
        (json!({"store": {"url": "mysql://h"}}), "postgres://USER"),
        (json!({"aliases": {"a": [null]}}), "cannot be written in TOML"),
        (json!([]), "JSON object"),
    ];
    for (patch, expected) in refused {
        let error = config.patch(&patch).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    config.patch(&config.current().values()).unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), text);
    assert!(!config.patch(&json!({"titles": false})).unwrap().wants_titles());

    fs::write(&path, "model = [").unwrap();
    assert!(config.patch(&json!({"titles": true})).unwrap_err().to_string().contains("fix the file first"));
}

#[test]
fn no_reload_undoes_a_write() {
    let (_folder, path, config) = open("# heading");
    std::thread::scope(|scope| {
        let writers = [0, 1].map(|writer| {
            let config = &config;
            scope.spawn(move || {
                for n in 0..10 {
                    let alias = format!("a{writer}-{n}");
                    config.patch(&json!({"aliases": {&alias: "groq/m"}})).unwrap();
                    assert!(config.current().aliases.contains_key(&alias));
                }
            })
        });
        while !writers.iter().all(|writer| writer.is_finished()) {
            config.poll();
        }
    });
    assert_eq!(config.current().aliases.len(), 20);
    assert!(fs::read_to_string(path).unwrap().starts_with("# heading\n[aliases]\n"));
}

#[test]
fn a_stored_secret_serves_by_name_and_for_a_variable_that_is_not_set() {
    let (_folder, _, config) = open(GOOD);
    config.set_secrets(variables(&[("MAIN_KEY", "sk-stored")]));
    let settings = config.current();
    assert_eq!(settings.key(&settings.providers()[0].keys[0]), Some("sk-stored"));
    assert_eq!(settings.key(&KeySource::Secret("MAIN_KEY".into())), Some("sk-stored"));
}
