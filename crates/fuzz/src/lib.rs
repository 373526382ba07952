//! What must hold for any input to the parsers that are Drover's own. A target panics if it does not.
//! It knows nothing of where its inputs come from.
//!
//! `Incoming` is a request to the gateway, and `Target` is the provider that it is encoded for. A `Frame` is a message
//! to the executor. `judge` gives the policy's verdict on an action. *Sound* means valid.
//!
//! This crate is internal: its API may change in any release.

use bytes::Bytes;
use drover_exec::{Frame, Request};
use drover_models::{Dialect, Framing, Incoming, Profile, Target};
use drover_policy::{Action, PolicyContext, judge};
use drover_protocol::{Mode, Verdict};
use futures_util::FutureExt;

const DIALECTS: [Dialect; 4] = [Dialect::Chat, Dialect::Responses, Dialect::Anthropic, Dialect::Gemini];

/// The fuzz target of this name.
pub fn target(name: &str) -> fn(&[u8]) {
    match name {
        "streams" => streams,
        "requests" => requests,
        "frames" => frames,
        "skills" => skills,
        "workflows" => |input| drop(drover_workflows::read(input, |_| None)),
        "commands" => commands,
        _ => panic!("there is no target {name:?}"),
    }
}

fn incoming(dialect: Dialect, body: &[u8]) -> Option<Incoming> {
    match dialect {
        Dialect::Gemini => Incoming::gemini("up/m", Framing::Events, Bytes::copy_from_slice(body)).ok(),
        _ => Incoming::parse(dialect, &Default::default(), Bytes::copy_from_slice(body)).ok(),
    }
}

fn provider(dialect: Dialect) -> Target {
    Target {
        dialect,
        provider: "up".into(),
        preset: None,
        base_url: "http://provider.test".into(),
        model: "m".into(),
        max_output: None,
        profile: Profile::default(),
    }
}

/// The input is a provider's reply, in two pieces and in each dialect. Its length chooses the client's dialect.
fn streams(input: &[u8]) {
    let request = br#"{"model": "up/m", "stream": true, "max_tokens": 9, "input": "hi", "messages": [{"role": "user", "content": "hi"}],
                       "contents": [{"parts": [{"text": "hi"}]}]}"#;
    // `open` gives the `prompt` for the provider, and the `answer`, which writes the reply in the client's dialect.
    for upstream in DIALECTS {
        let (mut prompt, mut answer) =
            incoming(DIALECTS[input.len() % 4], request).and_then(|read| read.open().ok()).expect("a sound request");
        let mut decoder = prompt.encode(&provider(upstream)).expect("a sound request").decoder;
        let mut pieces = input.chunks(input.len() / 2 + 1);
        let read = pieces.try_for_each(|piece| {
            decoder.feed(Bytes::copy_from_slice(piece)).map(|_| drop(answer.write(&mut decoder)))
        });
        match read.and_then(|()| decoder.end()) {
            Ok(()) => drop((answer.write(&mut decoder), decoder.reply())),
            Err(error) => drop(answer.fail(&mut decoder, &error)),
        }
    }
}

/// Sound JSON is refused, or reaches the provider as sound JSON.
fn requests(input: &[u8]) {
    let is_sound = |json: &[u8]| serde_json::from_slice::<Box<serde_json::value::RawValue>>(json).is_ok();
    for (client, upstream) in DIALECTS.into_iter().zip(DIALECTS.into_iter().cycle().skip(input.len() % 4)) {
        if let Some(outgoing) =
            incoming(client, input).and_then(|read| read.open().ok()?.0.encode(&provider(upstream)).ok())
        {
            assert!(!is_sound(input) || is_sound(&outgoing.body), "{:?}", outgoing.body);
        }
    }
}

/// The input is tried as a stream, and as the JSON of one frame. What is read can be written and read again.
fn frames(input: &[u8]) {
    let read = |mut bytes: &[u8]| Frame::<Request>::read(&mut bytes).now_or_never().expect("a slice never waits").ok();
    for stream in [input.to_vec(), [&(input.len() as u32).to_be_bytes()[..], &[0; 4], input].concat()] {
        if let Some((frame, bytes)) = read(&stream)
            && let Ok(written) = frame.encode(&bytes)
        {
            assert!(read(&written).is_some_and(|(again, same)| again.id == frame.id && same == bytes));
        }
    }
}

fn skills(input: &[u8]) {
    drop(drover_skills::check(input, "skill"));
    let arguments = String::from_utf8_lossy(input);
    let filling = drover_skills::Filling { arguments: &arguments, appends: true, variables: &Default::default() };
    drop(drover_skills::Document::parse(input).map(|document| drover_skills::Template::new(document).fill(filling)));
}

/// With no sandbox, what a narrower mode allows a wider one allows too.
fn commands(input: &[u8]) {
    let action = [Action::Command(String::from_utf8_lossy(input).into_owned())];
    let allows = |mode| {
        let context = PolicyContext {
            mode,
            workspace: vec!["/project".into()],
            drover_home: "/user/.drover".into(),
            user_home: "/user".into(),
            temp: "/temp".into(),
            ..PolicyContext::default()
        };
        judge(&action, &context).verdict == Verdict::Allow
    };
    assert!(!allows(Mode::ReadOnly) || allows(Mode::Ask));
}

#[cfg(test)]
mod tests {
    use std::fs;

    #[test]
    // `inputs` has a folder for each target, with its starting inputs and any that fuzzing has found to fail.
    fn every_seed_and_every_find_passes() {
        let mut count = 0;
        for folder in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/inputs")).unwrap().flatten() {
            for file in fs::read_dir(folder.path()).unwrap().flatten() {
                eprintln!("{}", file.path().display());
                super::target(&folder.file_name().to_string_lossy())(&fs::read(file.path()).unwrap());
                count += 1;
            }
        }
        assert!(count >= 6);
    }
}
