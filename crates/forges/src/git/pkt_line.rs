//! Git's framing. A packet is four hexadecimal digits, which give its length with themselves, and then its bytes.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt};

/// The packet that ends a list.
pub(super) const FLUSH: &str = "0000";
const PREFIX_BYTES: usize = 4;

/// One line as a packet.
pub(super) fn line(text: &str) -> String {
    format!("{:04x}{text}\n", PREFIX_BYTES + text.len() + 1)
}

/// The next packet's bytes, or `None` for a flush. A stream that ends before its flush is an error.
pub(super) async fn read(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Option<Vec<u8>>> {
    let mut prefix = [0; PREFIX_BYTES];
    stream.read_exact(&mut prefix).await?;
    let length = str::from_utf8(&prefix).ok().and_then(|digits| usize::from_str_radix(digits, 16).ok());
    match length {
        Some(0) => Ok(None),
        Some(length @ PREFIX_BYTES..) => {
            let mut packet = vec![0; length - PREFIX_BYTES];
            stream.read_exact(&mut packet).await?;
            Ok(Some(packet))
        }
        _ => Err(io::Error::new(io::ErrorKind::InvalidData, "it does not follow git's protocol")),
    }
}

/// The next packet as text with no line end, or `None` for a flush.
pub(super) async fn read_line(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Option<String>> {
    Ok(read(stream).await?.map(|packet| String::from_utf8_lossy(&packet).trim_end_matches('\n').to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn packets_are_read_as_they_were_written() {
        let written = format!("{}0004{FLUSH}", line("größe"));
        assert!(written.starts_with("000c"));
        let stream = &mut written.as_bytes();
        assert_eq!(read_line(stream).await.unwrap().as_deref(), Some("größe"));
        assert_eq!(read_line(stream).await.unwrap().as_deref(), Some(""));
        assert_eq!(read_line(stream).await.unwrap(), None);
    }

    #[tokio::test]
    async fn what_is_cut_off_or_is_no_packet_is_an_error() {
        for broken in ["", "00", "0009abc", "0003", "<html>", "ääää"] {
            assert!(read(&mut broken.as_bytes()).await.is_err(), "{broken}");
        }
    }
}
