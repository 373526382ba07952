//! Git's "smart" HTTP protocol, in its first version, which every forge speaks.
//!
//! The server speaks it itself. So no git process ever has the token, and no hook, helper or setting that an agent has
//! written takes part. A *pack* is git's file of objects. With *side bands*, each packet of an answer begins with a
//! byte that says whether it is data, a message or an error.

mod fetch;
mod lfs;
mod pkt_line;
mod push;

use std::fs::File;
use std::io::{self, Seek};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::Method;
use http::header::CONTENT_LENGTH;
use reqwest::{Body, Response};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::io::{ReaderStream, StreamReader};

use crate::api::{Api, Request, Service};
use crate::{Error, Result};
pub use lfs::LfsUpload;

const UPLOAD_PACK: &str = "git-upload-pack";
const RECEIVE_PACK: &str = "git-receive-pack";
const SIDE_BANDS: &str = "side-band-64k";
const DATA_BAND: u8 = 1;
const MESSAGE_BAND: u8 = 2;
const ERROR_BAND: u8 = 3;
const SHA256_FORMAT: &str = "object-format=sha256";
const MAX_ADVERTISEMENT_BYTES: u64 = 256 << 20;
const MAX_BRANCH_BYTES: usize = 1024;
/// The time for an upload of no size, in which the forge also runs its hooks.
const UPLOAD_TIMEOUT: Duration = Duration::from_mins(5);
/// An upload gets more time for its size, as on a line of this speed.
const SLOWEST_BYTES_PER_SECOND: u64 = 50_000;

/// A repository's git data on its forge.
pub struct GitRemote {
    api: Arc<Api>,
}

/// What the forge says before a fetch or a push.
struct Advertisement {
    /// The repository's address, after any redirect.
    address: String,
    capabilities: Vec<String>,
    /// The commit of the branch that was asked for.
    head: Option<String>,
}

impl GitRemote {
    pub(crate) fn new(api: Arc<Api>) -> Self {
        Self { api }
    }

    /// The commit at which a branch stands. `None` if there is no such branch.
    pub async fn branch_head(&self, branch: &str) -> Result<Option<String>> {
        let action = format!("read the branch {}", branch.escape_debug());
        Ok(self.discover(&action, UPLOAD_PACK, Some(branch)).await?.head)
    }

    fn address(&self) -> String {
        format!("{}/{}.git", self.api.web_address, self.api.repository.path)
    }

    /// Reads the forge's capabilities for a service, and its references as far as `branch`.
    async fn discover(&self, action: &str, service: &str, branch: Option<&str>) -> Result<Advertisement> {
        let url = format!("{}/info/refs?service={service}", self.address());
        let response = self.api.send(Request::new(action, Service::Git, Method::GET, url)).await?;
        let moved_to = response.url().as_str().rsplit_once("/info/refs").map(|(address, _)| address.to_owned());
        let address = moved_to.unwrap_or_else(|| self.address());
        let mut advertisement = Advertisement { address, capabilities: Vec::new(), head: None };

        let stream = &mut reader(response).take(MAX_ADVERTISEMENT_BYTES);
        let wanted = branch.map(|branch| format!("refs/heads/{branch}"));
        while let Some(line) = pkt_line::read_line(stream).await.map_err(|cause| self.broken(action, &cause))? {
            // The service's name comes first, with a flush of its own.
            if line.starts_with("# service=") {
                pkt_line::read(stream).await.map_err(|cause| self.broken(action, &cause))?;
                continue;
            }
            if let Some(words) = line.strip_prefix("ERR ") {
                return Err(self.api.refused(action, self.api.quote(words)));
            }
            let (reference, capabilities) = line.split_once('\0').unwrap_or((&line, ""));
            advertisement.capabilities.extend(capabilities.split_whitespace().map(str::to_owned));
            let Some((commit, name)) = reference.split_once(' ').filter(|(id, _)| is_object_id(id)) else { continue };
            match &wanted {
                Some(wanted) if wanted == name => advertisement.head = Some(commit.to_owned()),
                Some(_) => continue,
                None => {}
            }
            break;
        }
        Ok(advertisement)
    }

    /// The error for an answer that breaks off, or is not git's.
    fn broken(&self, action: &str, cause: &io::Error) -> Error {
        self.api.unexpected(action, drover_models::root_cause(cause))
    }

    fn file_error(&self, action: &str, cause: &io::Error) -> Error {
        self.api.unavailable(action, format_args!("a temporary file cannot be used ({cause}); check the free space"))
    }

    fn check_commit(&self, action: &str, id: &str) -> Result<()> {
        if is_object_id(id) {
            Ok(())
        } else {
            Err(self.api.refused(action, format_args!("{id:?} is not a commit's id")))
        }
    }
}

impl Advertisement {
    fn has(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|offered| offered == capability)
    }

    /// Those of these capabilities that the forge has, with spaces between them.
    fn agreed(&self, wanted: &[&str]) -> String {
        wanted.iter().copied().filter(|capability| self.has(capability)).collect::<Vec<_>>().join(" ")
    }
}

/// Whether it is a whole SHA-1 or SHA-256 id.
fn is_object_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Whether a branch's name can stand in a command of the protocol. The forge checks git's other rules.
fn is_branch_name(text: &str) -> bool {
    (1..=MAX_BRANCH_BYTES).contains(&text.len()) && !text.contains(|c: char| c == ' ' || c.is_control())
}

fn reader(response: Response) -> impl AsyncRead + Unpin {
    StreamReader::new(Box::pin(response.bytes_stream().map_err(|cause| io::Error::other(cause.without_url()))))
}

/// Gives a request a body of `start` and then a whole file, which is streamed, and the time that this takes.
fn with_file<'a>(
    request: Request<'a>,
    content_type: &'static str,
    start: Bytes,
    mut file: File,
) -> io::Result<Request<'a>> {
    file.rewind()?;
    let length = start.len() as u64 + file.metadata()?.len();
    let content = ReaderStream::with_capacity(tokio::fs::File::from_std(file), 64 << 10);
    let mut request = request.with_body(content_type, Body::wrap_stream(stream::iter([Ok(start)]).chain(content)));
    request.headers.insert(CONTENT_LENGTH, length.into());
    request.timeout = UPLOAD_TIMEOUT + Duration::from_secs(length / SLOWEST_BYTES_PER_SECOND);
    Ok(request)
}
