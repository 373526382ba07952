//! Fetching one commit, with its history, as a pack.

use std::fs::File;
use std::time::Duration;

use http::Method;
use tokio::io::{AsyncRead, AsyncSeekExt, AsyncWriteExt};
use tokio::time::timeout;

use super::{DATA_BAND, ERROR_BAND, GitRemote, SHA256_FORMAT, SIDE_BANDS, UPLOAD_PACK, pkt_line, reader};
use crate::Result;
use crate::api::{Request, Service};

const FETCH: &str = "fetch commits";
const MAX_HAVES: usize = 4096;
const MAX_PACK_BYTES: u64 = 4 << 30;
const FETCH_TIMEOUT: Duration = Duration::from_hours(1);
/// How long the forge may send nothing. While it makes the pack, git sends an empty packet every few seconds.
const STALL_TIMEOUT: Duration = Duration::from_mins(2);

impl GitRemote {
    /// A pack with `want` and its history, without what the commits in `haves` lead to. It is a temporary file, at
    /// offset 0. Each of its deltas has its base in the pack.
    pub async fn fetch(&self, want: &str, haves: &[String]) -> Result<File> {
        self.check_commit(FETCH, want)?;
        let advertisement = self.discover(FETCH, UPLOAD_PACK, None).await?;
        if !advertisement.has(SIDE_BANDS) {
            return Err(self.api.refused(FETCH, "the repository is empty, or its git is too old"));
        }
        let capabilities = advertisement.agreed(&[SIDE_BANDS, "ofs-delta", "no-progress", SHA256_FORMAT]);
        let mut body = pkt_line::line(&format!("want {want} {capabilities}")) + pkt_line::FLUSH;
        for have in haves.iter().take(MAX_HAVES) {
            self.check_commit(FETCH, have)?;
            body += &pkt_line::line(&format!("have {have}"));
        }
        body += &pkt_line::line("done");

        let url = format!("{}/{UPLOAD_PACK}", advertisement.address);
        let request = Request { timeout: FETCH_TIMEOUT, ..Request::new(FETCH, Service::Git, Method::POST, url) }
            .with_body("application/x-git-upload-pack-request", body)
            .accepting("application/x-git-upload-pack-result");
        let response = self.unless_stalled(self.api.send(request)).await??;
        self.save_pack(&mut reader(response)).await
    }

    async fn save_pack(&self, stream: &mut (impl AsyncRead + Unpin)) -> Result<File> {
        let file_error = |cause| self.file_error(FETCH, &cause);
        let mut pack = tokio::fs::File::from_std(tempfile::tempfile().map_err(file_error)?);
        let mut length = 0;
        loop {
            let packet = self.unless_stalled(pkt_line::read(stream)).await?;
            let Some(packet) = packet.map_err(|cause| self.broken(FETCH, &cause))? else { break };
            match packet.as_slice() {
                [DATA_BAND, data @ ..] => {
                    length += data.len() as u64;
                    if length > MAX_PACK_BYTES {
                        let reason = format!("they are over {} GiB; run `git fetch` yourself", MAX_PACK_BYTES >> 30);
                        return Err(self.api.refused(FETCH, reason));
                    }
                    pack.write_all(data).await.map_err(file_error)?;
                }
                [ERROR_BAND, words @ ..] => {
                    return Err(self.api.unavailable(FETCH, self.api.quote(&String::from_utf8_lossy(words))));
                }
                [b'E', b'R', b'R', b' ', words @ ..] => {
                    return Err(self.api.refused(FETCH, self.api.quote(&String::from_utf8_lossy(words))));
                }
                // Progress, and the lines that say which of the `haves` the forge knows.
                _ => {}
            }
        }
        if length == 0 {
            return Err(self.api.unexpected(FETCH, "it contains no pack"));
        }
        pack.flush().await.map_err(file_error)?;
        pack.rewind().await.map_err(file_error)?;
        Ok(pack.into_std().await)
    }

    async fn unless_stalled<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        timeout(STALL_TIMEOUT, work).await.map_err(|_| self.api.unavailable(FETCH, "it stopped sending data"))
    }
}
