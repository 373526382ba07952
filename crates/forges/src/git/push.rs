//! Setting or deleting one branch, if it stands where the caller expects.

use std::fs::File;
use std::io;

use http::Method;
use ring::digest;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::{DATA_BAND, ERROR_BAND, GitRemote, MESSAGE_BAND, RECEIVE_PACK, SHA256_FORMAT, SIDE_BANDS};
use super::{is_branch_name, pkt_line, reader, with_file};
use crate::Result;
use crate::api::{Request, Service};

const REQUEST_TYPE: &str = "application/x-git-receive-pack-request";
const MAX_REPORT_BYTES: u64 = 4 << 20;

/// What the forge says after a push.
#[derive(Default)]
struct Report {
    /// `unpack ok`, and then `ok REFERENCE` or `ng REFERENCE REASON`.
    lines: Vec<String>,
    /// What its hooks have printed.
    messages: String,
}

impl GitRemote {
    /// Moves a branch from the commit `old` to `new`, where `None` is no branch. It is refused if the branch stands
    /// anywhere else, and does nothing if the branch is at `new` already. `pack` has the objects that the forge lacks.
    pub async fn push(&self, branch: &str, old: Option<&str>, new: Option<&str>, pack: Option<File>) -> Result<()> {
        let verb = if new.is_some() { "push" } else { "delete" };
        let action = &format!("{verb} the branch {}", branch.escape_debug());
        if !is_branch_name(branch) {
            return Err(self.api.refused(action, "that is not a valid branch name"));
        }
        for commit in [old, new].into_iter().flatten() {
            self.check_commit(action, commit)?;
        }
        let advertisement = self.discover(action, RECEIVE_PACK, Some(branch)).await?;
        let head = advertisement.head.as_deref();
        if head == new {
            return Ok(());
        }
        // The forge compares again as it moves the branch. This spares the upload, and gives a clearer error.
        if head != old {
            let found = head.map_or_else(|| "has been deleted".to_owned(), |commit| format!("is now at {commit}"));
            return Err(self.api.refused(action, format_args!("someone else has changed it, and it {found}")));
        }

        let is_sha256 = advertisement.has(SHA256_FORMAT);
        let hash = if is_sha256 { &digest::SHA256 } else { &digest::SHA1_FOR_LEGACY_USE_ONLY };
        let no_commit = "00".repeat(hash.output_len());
        let reference = format!("refs/heads/{branch}");
        let capabilities = advertisement.agreed(&["report-status", SIDE_BANDS, "quiet", SHA256_FORMAT]);
        let (from, to) = (old.unwrap_or(&no_commit), new.unwrap_or(&no_commit));
        let command = pkt_line::line(&format!("{from} {to} {reference}\0 {capabilities}")) + pkt_line::FLUSH;

        let url = format!("{}/{RECEIVE_PACK}", advertisement.address);
        let request =
            Request::new(action, Service::Git, Method::POST, url).accepting("application/x-git-receive-pack-result");
        let request = match (new, pack) {
            (None, _) => request.with_body(REQUEST_TYPE, command),
            (Some(_), None) => request.with_body(REQUEST_TYPE, [command.into_bytes(), empty_pack(hash)].concat()),
            (Some(_), Some(pack)) => with_file(request, REQUEST_TYPE, command.into(), pack)
                .map_err(|cause| self.file_error(action, &cause))?,
        };
        let stream = &mut reader(self.api.send(request).await?).take(MAX_REPORT_BYTES);
        let mut report = Report::default();
        let outcome = report.read(stream, advertisement.has(SIDE_BANDS)).await;
        self.judge(action, &reference, &report, outcome)
    }

    /// Only the forge's own word for the reference counts as a success.
    fn judge(&self, action: &str, reference: &str, report: &Report, reading: io::Result<()>) -> Result<()> {
        if report.lines.contains(&format!("ok {reference}")) {
            return Ok(());
        }
        let messages = self.api.quote(&report.messages);
        let said = if messages.is_empty() { String::new() } else { format!(": {messages}") };
        let refusal_start = format!("ng {reference} ");
        let unpack_error = report.lines.iter().find(|line| line.starts_with("unpack ") && *line != "unpack ok");
        let refusal = report.lines.iter().find_map(|line| line.strip_prefix(&refusal_start));
        match (unpack_error.map(String::as_str).or(refusal), reading) {
            (Some(reason), _) => {
                Err(self.api.refused(action, format_args!("it was refused ({}){said}", self.api.quote(reason))))
            }
            (None, Err(cause)) if said.is_empty() => Err(self.broken(action, &cause)),
            (None, _) => Err(self.api.unavailable(action, format_args!("it has not confirmed the push{said}"))),
        }
    }
}

impl Report {
    /// Reads the answer. What has come before an error is kept.
    async fn read(&mut self, stream: &mut (impl AsyncRead + Unpin), has_side_bands: bool) -> io::Result<()> {
        if !has_side_bands {
            return self.read_lines(stream).await;
        }
        let mut data = Vec::new();
        let outcome = self.read_bands(stream, &mut data).await;
        let lines_outcome = self.read_lines(&mut data.as_slice()).await;
        outcome.and(lines_outcome)
    }

    async fn read_bands(&mut self, stream: &mut (impl AsyncRead + Unpin), data: &mut Vec<u8>) -> io::Result<()> {
        while let Some(packet) = pkt_line::read(stream).await? {
            match packet.as_slice() {
                [DATA_BAND, bytes @ ..] => data.extend_from_slice(bytes),
                [MESSAGE_BAND | ERROR_BAND, words @ ..] | words => self.messages += &String::from_utf8_lossy(words),
            }
        }
        Ok(())
    }

    async fn read_lines(&mut self, stream: &mut (impl AsyncRead + Unpin)) -> io::Result<()> {
        while let Some(line) = pkt_line::read_line(stream).await? {
            self.lines.push(line);
        }
        Ok(())
    }
}

/// A pack with no objects. Git wants one even if it has the commit already.
fn empty_pack(hash: &'static digest::Algorithm) -> Vec<u8> {
    // The signature, version 2, and the number of objects.
    const HEADER: &[u8] = b"PACK\0\0\0\x02\0\0\0\0";
    [HEADER, digest::digest(hash, HEADER).as_ref()].concat()
}
