use std::time::Duration;

use drover_config::{Config, Dialect, Home, KeySource, ProjectSettings, Settings};
use drover_protocol::Mode;

use crate::{GOOD, errors, utf16, variables};

fn parse(text: &str) -> Settings {
    Settings::parse(text, variables(&[("MAIN_KEY", " sk-main\r\n"), ("GOOGLE_API_KEY", "g-key"), ("PATH", "/bin")]))
}

#[test]
fn every_example_in_the_manual_is_sound() {
    let manual = include_str!("../../../../docs/settings.md");
    let examples: Vec<_> = manual.split("```toml").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    assert!(examples.len() > 1);
    for example in examples {
        if example.trim_start().starts_with("setup") {
            assert!(ProjectSettings::parse(example.as_bytes()).is_ok(), "{example}");
        } else {
            assert_eq!(errors(&parse(example)), [""; 0], "{example}");
        }
    }
}

#[test]
fn no_file_gives_the_defaults() {
    let settings = parse("");
    assert_eq!((settings.mode, settings.wants_titles(), settings.agent.max_steps), (Mode::Auto, true, None));
    assert_eq!((settings.server.idle, settings.executor.grace), (Duration::from_mins(30), Duration::from_mins(10)));
    assert!(settings.providers().iter().all(|provider| !provider.declared));
}

#[test]
fn an_error_names_the_line_the_fault_and_the_cure() {
    let provider = |line: &str| format!("\n[providers.main]\nbase_url = 'http://h'\n{line}");
    let cases = [
        (
            provider("api = 'openai-chat'"),
            r#"4: unknown api "openai-chat" for provider "main"; use chat, responses, anthropic or gemini"#,
        ),
        (
            provider("temprature = 1"),
            r#"4: unknown setting "temprature" for provider "main"; did you mean temperature?"#,
        ),
        (provider(""), r#"2: provider "main": api is missing; add chat, responses, anthropic or gemini"#),
        (
            provider("retries = '3'"),
            r#"4: retries for provider "main": found text in quotes; use a whole number, 0 or more"#,
        ),
        (
            provider("context_window = 0"),
            r#"4: context_window for provider "main": found 0; use a whole number, 1 or more"#,
        ),
        ("mode = 'yolo'".into(), r#"1: unknown mode "yolo"; use read-only, plan, ask, auto or full"#),
        ("modle = 'a/b'".into(), r#"1: unknown setting "modle"; did you mean model?"#),
        ("\nmodel = 'antropic/x'".into(), r#"2: unknown provider "antropic"; did you mean anthropic?"#),
        ("[aliases]\na = []".into(), r#"2: the alias "a" names no model; add one"#),
        ("[aliases]\na = 'b'\nb = 'groq/x'".into(), r#"2: the alias "a" names the alias "b"; list its models instead"#),
        ("[budgets]\nday.usd = -1".into(), "2: usd in [budgets.day]: found -1; use a number, 0 or more"),
        ("[budgets]\nday = [1]".into(), "2: day in [budgets]: found a list; use a table"),
        ("[mcp.files]\nargs = []".into(), "1: files in [mcp]: set either command or url"),
        ("[agents.a]\nkind = 'x'".into(), r#"2: unknown kind "x" in [agents.a]; use codex, claude or acp"#),
        ("mode = 'ask'\nMode = 'full'".into(), "2: Mode: it is set twice; remove one"),
    ];
    for (text, expected) in cases {
        assert_eq!(errors(&parse(&text)), [format!("config.toml:{expected}")]);
    }
    let curly = &errors(&parse("\n\nmodel = “a/b”"))[0];
    assert!(curly.starts_with("config.toml:3: not valid TOML") && curly.ends_with("use straight quotes"), "{curly}");
}

#[test]
fn a_key_pasted_in_the_wrong_place_is_never_repeated() {
    let key = "sk-live-0123456789abcdefghijklmnop";
    let lines =
        ["api_key = 'K'", "api_key_env = 'K'", "api = 'K'", "retries = 'K'", "base_url = 'http://u:K@h'", "x = K"];
    for line in lines {
        let settings = parse(&format!("[providers.openai]\n{}", line.replace('K', key)));
        assert_eq!(errors(&settings).len(), 1, "{line}");
        assert!(!format!("{:?}{}", errors(&settings), settings.values()).contains(key), "{line}");
    }
}

#[test]
fn a_file_saved_on_windows_loads_the_same() {
    let folder = tempfile::tempdir().unwrap();
    let home = Home::at(folder.path());
    let crlf = GOOD.replace('\n', "\r\n");
    let marked = format!("\u{feff}{crlf}");
    let recased =
        GOOD.replace("\"anthropic", "\" Anthropic").replace("read-only", "Read_Only").replace("model =", "Model=");
    let forms = [
        crlf.replace(" = ", "\u{a0}=\u{a0}").into_bytes(),
        marked.clone().into_bytes(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        recased.replace("base_url", "Base-URL").replace("[providers", "[Providers").into_bytes(),
    ];
    let clean = parse(GOOD);
    for (n, bytes) in forms.into_iter().enumerate() {
        std::fs::write(home.config_file(), bytes).unwrap();
        let settings = Config::load(&home, variables(&[])).current();
        assert_eq!(errors(&settings), [""; 0], "form {n}");
        assert_eq!((&settings.model, settings.mode), (&clean.model, Mode::ReadOnly), "form {n}");
        assert_eq!(settings.providers()[0], clean.providers()[0], "form {n}");
    }
}

#[test]
fn a_file_in_an_encoding_with_no_mark_says_how_to_save_it() {
    let folder = tempfile::tempdir().unwrap();
    let (home, text) = (Home::at(folder.path()), format!("{GOOD}[store]\nurl = 'postgres://me@db/drover'\n"));
    for bytes in [utf16(&text, u16::to_le_bytes), text.chars().map(|letter| letter as u8).collect()] {
        std::fs::write(home.config_file(), bytes).unwrap();
        let settings = Config::load(&home, variables(&[])).current();
        assert_eq!(errors(&settings)[0], "config.toml:1: this line is not UTF-8; save the file as UTF-8");
        assert!(settings.check_store().is_err());
    }
}

#[test]
fn a_broken_entry_harms_no_other_section() {
    let settings = parse(&format!("{GOOD}[mcp.bad]\ncommand = 3\n[notify.ok]\nkind = 'ntfy'\nurl = 'https://h/topic'"));
    let health = settings.health();
    let summary: Vec<_> = health.iter().map(|part| (&*part.section, part.errors.len(), part.notes.len())).collect();
    let expected =
        [("file", 0, 0), ("providers", 0, 0), ("model", 0, 0), ("mode", 0, 0), ("notify", 0, 0), ("mcp", 1, 0)];
    assert_eq!(summary, expected);
    assert_eq!(settings.values()["notify"]["ok"], serde_json::json!({"kind": "ntfy", "url": "(hidden)"}));
    let (provider, model) = settings.split_model_name("main/some/model").unwrap();
    assert_eq!((provider.api, &*provider.base_url, model), (Dialect::Anthropic, "http://127.0.0.1:9", "some/model"));
    assert_eq!(settings.key(&provider.keys[0]), Some("sk-main"));
}

#[test]
fn an_entry_that_is_named_kind_is_hidden_like_any_other() {
    let settings = parse("[mcp.kind]\ncommand = 'serve'\nenv = { TOKEN = 'hush' }");
    let hidden = serde_json::json!({"command": "(hidden)", "env": {"TOKEN": "(hidden)"}});
    assert_eq!(settings.values()["mcp"]["kind"], hidden);
}

#[test]
fn a_store_url_is_never_ignored() {
    for text in [
        "[store]\nurl = 'mysql://u:pw@h'",
        "[store]\nuri = 'postgres://u:pw@h'",
        "[stor]\nurl = 'pw@h'",
        "[store]\nurl = pw@h",
    ] {
        let error = parse(text).check_store().unwrap_err().to_string();
        assert!(error.starts_with("config.toml:") && !error.contains("pw@"), "{error}");
    }
    assert!(parse("[store]").check_store().is_ok());
}

#[test]
fn a_standard_key_goes_only_to_its_own_address_unless_the_preset_is_named() {
    let keys = |text: &str, name: &str| parse(text).split_model_name(name).unwrap().0.keys.clone();
    let standard = [KeySource::Variable("GOOGLE_API_KEY".into())];
    assert_eq!(keys("", "gemini/m"), standard);
    assert_eq!(keys("[providers.gemini]\nretries = 1", "gemini/m"), standard);
    assert_eq!(keys("[providers.gemini]\nbase_url = 'http://h'", "gemini/m"), []);
    assert_eq!(keys("[providers.g]\npreset = 'Gemini'\nbase_url = 'http://h'", "g/m"), standard);
}

#[test]
fn a_preset_never_stands_in_for_a_broken_provider_of_its_name() {
    for text in
        ["[providers.openai]\nbase_url = 3", "[providers.openai]\nbase_url = ", "[provider.openai]\nretries = 1"]
    {
        let error = parse(text).split_model_name("openai/m").unwrap_err();
        assert!(error.contains("fixed: config.toml:"), "{error}");
    }
}

#[test]
fn keys_are_known_for_masking_even_when_their_provider_is_broken() {
    for text in [GOOD.to_owned(), GOOD.replace("anthropic", "x"), format!("{GOOD}[")] {
        let settings = parse(&text);
        let mut values: Vec<_> = settings.secret_values().collect();
        values.sort_unstable();
        values.dedup();
        assert_eq!(values, ["g-key", "sk-main"]);
        assert!(!format!("{settings:?}").contains("sk-main"));
    }
}
