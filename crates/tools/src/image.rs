//! Images that a model can see.

use crate::output::{Blobs, Fallible, Output, store_attachment};

/// The most bytes of an image. Providers take 5 MB at most, and some count that after base 64.
pub const MAX_IMAGE: usize = 3_750_000;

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

/// Stores an image, and gives the output that shows it.
pub async fn image_output(blobs: &dyn Blobs, name: &str, media_type: &str, size: u64, bytes: Vec<u8>) -> Fallible {
    if bytes.len() > MAX_IMAGE {
        let why = format!("{name} is an image of {size} bytes, and the limit is {MAX_IMAGE}. Read a smaller copy.");
        return Err(Output::error(why));
    }
    let image = store_attachment(blobs, media_type, bytes).await;
    let image = image.map_err(|error| Output::error(format!("The image could not be kept: {error}")))?;
    Ok(Output { attachments: vec![image], ..Output::ok(format!("{name} is an image ({media_type}, {size} bytes).")) })
}
