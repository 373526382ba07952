//! Text files as editors save them.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

/// How a file was saved, so that a change can be saved the same way.
#[derive(Clone, Copy)]
pub(crate) struct FileEncoding {
    encoding: &'static Encoding,
    has_bom: bool,
    line_end: &'static str,
}

/// Decodes a file. Every line end becomes `\n`, and the no-break spaces that copying from a web page brings become
/// plain ones. It is read as UTF-8 unless a byte-order mark says otherwise; [`undecoded_line`] tells if it was not.
pub(crate) fn decode(bytes: &[u8]) -> (String, FileEncoding) {
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    let (text, _) = encoding.decode_without_bom_handling(&bytes[mark..]);
    let line_end = ["\r\n", "\r"].into_iter().find(|end| text.contains(end)).unwrap_or("\n");
    (
        text.replace("\r\n", "\n").replace('\r', "\n").replace('\u{a0}', " "),
        FileEncoding { encoding, has_bom: mark > 0, line_end },
    )
}

pub(crate) const NOT_UTF8: &str = "this line is not UTF-8; save the file as UTF-8";

/// The first line, from 1, that [`decode`] could not make sense of. Zeros come from UTF-16 with no mark.
pub(crate) fn undecoded_line(text: &str) -> Option<usize> {
    text.lines().position(|line| line.contains(['\u{fffd}', '\0'])).map(|index| index + 1)
}

impl FileEncoding {
    pub(crate) fn encode(self, text: &str) -> Vec<u8> {
        let text = format!("{}{}", if self.has_bom { "\u{feff}" } else { "" }, text.replace('\n', self.line_end));
        if self.encoding == UTF_16LE {
            text.encode_utf16().flat_map(u16::to_le_bytes).collect()
        } else if self.encoding == UTF_16BE {
            text.encode_utf16().flat_map(u16::to_be_bytes).collect()
        } else {
            text.into_bytes()
        }
    }
}
