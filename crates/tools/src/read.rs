//! `read`: a range of lines, an image, a folder's entries, or the rest of an output that was cut.

use std::{fmt::Write, path::Path};

use drover_exec::{Kind, Stat, digest, files::MAX_READ};
use drover_protocol::{BlobId, FileVersion};

use crate::{
    Output, Tools,
    output::{MAX_LINE, OUTPUT_SCHEME, Ran, attach, count, rows},
    text::Text,
};

const MAX_LINES: usize = 2000;
const MAX_BYTES: usize = 40 << 10;
/// Providers take 5 MB at most, some of them counting after base 64.
pub(crate) const MAX_IMAGE: usize = 3_750_000;

/// The media type of an image that models can see.
pub fn image_type(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [0x89, b'P', b'N', b'G', b'\r', b'\n', 0x1A, b'\n', ..] => Some("image/png"),
        [0xFF, 0xD8, 0xFF, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => None,
    }
}

#[derive(Clone, Copy)]
pub struct Range {
    first: usize,
    limit: usize,
}

impl Range {
    /// Models write 0 for "from the start" and for "no limit".
    pub fn new(offset: Option<usize>, limit: Option<usize>) -> Self {
        let limit = limit.filter(|limit| *limit > 0).unwrap_or(MAX_LINES).min(MAX_LINES);
        Self { first: offset.unwrap_or(1).max(1), limit }
    }

    /// Numbers the lines in the range, and says how to go on if there are more.
    pub fn show<'a>(self, lines: impl Iterator<Item = &'a str>) -> Result<String, String> {
        let (mut shown, mut last, mut total) = (String::new(), 0, 0);
        for line in lines {
            total += 1;
            if total < self.first || total - self.first >= self.limit || shown.len() >= MAX_BYTES {
                continue;
            }
            last = total;
            let (kept, cut) = line.split_at(line.floor_char_boundary(MAX_LINE));
            let _ = match cut.len() {
                0 => writeln!(shown, "{total}\t{kept}"),
                more => writeln!(shown, "{total}\t{kept}[… {more} more bytes in this line]"),
            };
        }
        match last {
            _ if total == 0 => Ok("[It is empty.]\n".to_owned()),
            0 => Err(format!("Offset {} is past the end: there are only {}.\n", self.first, count(total, "line"))),
            _ if last == total => Ok(shown),
            _ => Ok(format!("{shown}[Lines {}-{last} of {total}. Go on with offset {}.]\n", self.first, last + 1)),
        }
    }
}

impl Tools {
    pub(crate) async fn read(&self, path: &str, found: Stat, range: Range) -> Ran {
        match found.kind {
            Kind::File => self.read_file(path, &found.path, found.size, range).await,
            Kind::Folder => {
                let entries = self.mask(&self.executor.entries(&found.path).await?.join("\n"));
                let entries = range.show(entries.lines()).map_err(Output::error)?;
                Ok(Output::ok(format!("{path} is a folder:\n{entries}")))
            }
            Kind::Missing => {
                // No content has this digest, so a file that someone makes there later counts as unseen.
                let file = Some(FileVersion { path: self.whole(&found.path), digest: String::new() });
                Err(Output { file, ..self.missing(path) })
            }
            Kind::Special => Err(Output::error(format!("{path} is a pipe, socket or device, not a file."))),
        }
    }

    pub(crate) fn missing(&self, path: &str) -> Output {
        let start = if path.starts_with(['/', '~']) { String::new() } else { format!(" in {}", self.cwd.display()) };
        Output::error(format!("{path} does not exist{start}. Use glob to find a file."))
    }

    pub(crate) async fn read_output(&self, id: BlobId, range: Range) -> Ran {
        let bytes = self.blobs.get(&id).await.map_err(Output::error)?;
        let text = bytes.and_then(|bytes| String::from_utf8(bytes).ok());
        let text = text.ok_or_else(|| Output::error(format!("This session has no {OUTPUT_SCHEME}{id}.")))?;
        range.show(rows(&self.mask(&text))).map(Output::ok).map_err(Output::error)
    }

    async fn read_file(&self, name: &str, path: &Path, size: u64, range: Range) -> Ran {
        let slice = self.executor.read(path, 0, MAX_READ).await?;
        if let Some(media_type) = image_type(&slice.bytes) {
            let file = Some(FileVersion { path: self.whole(path), digest: digest(&slice.bytes) });
            return Ok(Output { file, ..self.read_image(name, media_type, size, slice.bytes).await? });
        }
        let (name, path) = (name.to_owned(), self.whole(path));
        self.compute(move |masker| {
            let file = Some(FileVersion { path, digest: digest(&slice.bytes) });
            let Some(text) = Text::decode(&slice.bytes) else {
                let why = format!("{name} is a binary file of {size} bytes. Inspect it with a shell command.");
                return Err(Output { file, ..Output::error(why) });
            };
            let (plain, mut notes) = (text.plain(), String::new());
            if let Some(encoding) = text.form.unusual_encoding() {
                let _ = writeln!(notes, "[Read as {encoding}, which edits keep.]");
            }
            let masked = if slice.more {
                let reach = MAX_READ >> 20;
                let _ = writeln!(
                    notes,
                    "[That is only the first {reach} MiB of {size} bytes. Use grep or shell for the rest.]"
                );
                masker.stream().push(&plain)
            } else {
                masker.mask(&plain)
            };
            let lines = range.show(masked.lines());
            lines
                .map(|lines| Output { file, ..Output::ok(lines + &notes) })
                .map_err(|error| Output::error(error + &notes))
        })
        .await
    }

    pub(crate) async fn read_image(&self, name: &str, media_type: &str, size: u64, bytes: Vec<u8>) -> Ran {
        if bytes.len() > MAX_IMAGE {
            let why = format!("{name} is an image of {size} bytes, and the limit is {MAX_IMAGE}. Read a smaller copy.");
            return Err(Output::error(why));
        }
        let image = attach(&*self.blobs, media_type, bytes).await;
        let image = image.map_err(|error| Output::error(format!("The image could not be kept: {error}")))?;
        Ok(Output {
            attachments: vec![image],
            ..Output::ok(format!("{name} is an image ({media_type}, {size} bytes)."))
        })
    }
}
