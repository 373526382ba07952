//! What goes with the next message besides its text: images, and the output of the user's own `!COMMAND`s.

use std::path::Path;

use anyhow::{Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use drover_client::protocol::{Image, NewMessage};

use crate::input::read_file_or_stdin;

const MAX_IMAGE_MIB: u64 = 5;
/// What stands before each command's output in a message.
const OUTPUT_HEADING: &str = "\n\nI have run this:\n";

#[derive(Default)]
pub struct Attachments {
    pub images: Vec<Image>,
    pub shell_outputs: Vec<String>,
}

impl Attachments {
    pub fn message(&self, typed: &str) -> NewMessage {
        let mut message = NewMessage::new(typed);
        for output in &self.shell_outputs {
            message.text += OUTPUT_HEADING;
            message.text += output;
        }
        message.images = self.images.clone();
        message
    }

    /// Takes back those of a message that could not be sent. They come before the ones that were added meanwhile.
    pub fn restore(&mut self, unsent: Self) {
        self.images.splice(..0, unsent.images);
        self.shell_outputs.splice(..0, unsent.shell_outputs);
    }

    pub fn is_empty(&self) -> bool {
        self.images.is_empty() && self.shell_outputs.is_empty()
    }

    /// As in `with [image] [command output]`, or empty if there are none.
    pub fn label(&self) -> String {
        let marks = " [image]".repeat(self.images.len()) + &" [command output]".repeat(self.shell_outputs.len());
        if marks.is_empty() { marks } else { format!("with{marks}") }
    }
}

/// A sent message's text, without the output of commands.
pub fn typed_part(text: &str) -> &str {
    text.split_once(OUTPUT_HEADING).map_or(text, |(typed, _)| typed)
}

pub fn read_image(written: &str) -> Result<Image> {
    const SIGNATURES: [&[u8]; 4] = [b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"RIFF"];
    ensure!(!written.is_empty(), "name the file, as in /image screenshot.png");
    let path = Path::new(written.trim_matches(['\'', '"']));
    ensure!(path.is_file(), "there is no file {written:?}");
    let bytes = read_file_or_stdin(path, MAX_IMAGE_MIB)?;
    ensure!(SIGNATURES.iter().any(|start| bytes.starts_with(start)), "{written} is not a PNG, JPEG, GIF or WebP file");
    Ok(Image::from_base64(STANDARD.encode(bytes)))
}
