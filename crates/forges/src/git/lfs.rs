//! Git LFS: asking which large files the forge lacks, and uploading them.
//!
//! The forge answers with a *link* for each step: an address, perhaps on another host, and the headers to send there.

use std::collections::BTreeMap;
use std::fs::File;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, HOST, TRANSFER_ENCODING};
use http::{HeaderName, HeaderValue, Method};
use serde::Deserialize;
use serde_json::json;

use super::{GitRemote, with_file};
use crate::api::{Request, Service};
use crate::{Error, Result};

const UPLOAD: &str = "upload Git LFS files";
const MEDIA_TYPE: &str = "application/vnd.git-lfs+json";
/// The most objects that GitHub takes in one request.
const BATCH_LENGTH: usize = 100;

/// A large file that the forge lacks, and where it goes.
pub struct LfsUpload {
    pub oid: String,
    size: u64,
    upload: Link,
    verify: Option<Link>,
}

#[derive(Deserialize)]
struct Batch {
    objects: Vec<Object>,
}

#[derive(Deserialize)]
struct Object {
    oid: String,
    /// It has none if the forge has the object.
    actions: Option<Actions>,
    error: Option<ObjectError>,
}

#[derive(Deserialize)]
struct Actions {
    upload: Option<Link>,
    verify: Option<Link>,
}

#[derive(Deserialize)]
struct Link {
    href: String,
    header: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
struct ObjectError {
    message: String,
}

/// The links are left out, since they hold credentials.
impl std::fmt::Debug for LfsUpload {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("LfsUpload").field("oid", &self.oid).finish_non_exhaustive()
    }
}

impl GitRemote {
    /// Those of these objects, each an id and a size, that the forge lacks.
    pub async fn missing_lfs_objects(&self, objects: &[(String, u64)]) -> Result<Vec<LfsUpload>> {
        let mut missing = Vec::new();
        for asked in objects.chunks(BATCH_LENGTH) {
            let mut answered = self.ask_for_uploads(asked).await?;
            for (oid, size) in asked {
                // An object that was asked for twice is uploaded once.
                let Some(object) = answered.remove(oid) else { continue };
                if let Some(error) = object.error {
                    return Err(self.api.refused(UPLOAD, format_args!("{oid}: {}", self.api.quote(&error.message))));
                }
                if let Some(Actions { upload: Some(upload), verify }) = object.actions {
                    missing.push(LfsUpload { oid: object.oid, size: *size, upload, verify });
                }
            }
        }
        Ok(missing)
    }

    pub async fn upload_lfs(&self, upload: LfsUpload, content: File) -> Result<()> {
        let request = Request::new(UPLOAD, Service::Git, Method::PUT, upload.upload.href.clone());
        let request = with_file(request, "application/octet-stream", Bytes::new(), content)
            .map_err(|cause| self.file_error(UPLOAD, &cause))?;
        self.send_to_link(request, &upload.upload).await?;
        if let Some(verify) = &upload.verify {
            let request = Request::new(UPLOAD, Service::Git, Method::POST, verify.href.clone())
                .with_body(MEDIA_TYPE, json!({"oid": upload.oid, "size": upload.size}).to_string())
                .accepting(MEDIA_TYPE);
            self.send_to_link(request, verify).await?;
        }
        Ok(())
    }

    /// The forge's answer for each object, by its id.
    async fn ask_for_uploads(&self, objects: &[(String, u64)]) -> Result<BTreeMap<String, Object>> {
        let objects: Vec<_> = objects.iter().map(|(oid, size)| json!({"oid": oid, "size": size})).collect();
        let body = json!({"operation": "upload", "transfers": ["basic"], "objects": objects});
        let url = format!("{}/info/lfs/objects/batch", self.address());
        let request = Request::new(UPLOAD, Service::Git, Method::POST, url)
            .with_body(MEDIA_TYPE, body.to_string())
            .accepting(MEDIA_TYPE);
        let batch: Batch = match self.api.send_for_json(request).await {
            Err(Error::NotFound(_)) => {
                return Err(self
                    .api
                    .refused(UPLOAD, "Git LFS is not enabled there; enable it in the repository's settings"));
            }
            other => other?,
        };
        Ok(batch.objects.into_iter().map(|object| (object.oid.clone(), object)).collect())
    }

    async fn send_to_link(&self, mut request: Request<'_>, link: &Link) -> Result<()> {
        request.may_leave_forge = true;
        for (name, value) in link.header.iter().flatten() {
            let (Ok(name), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) else {
                return Err(self.api.unexpected(UPLOAD, "a header is not valid"));
            };
            value.set_sensitive(name != CONTENT_TYPE);
            // These describe the connection, which is Drover's own.
            if ![CONTENT_LENGTH, TRANSFER_ENCODING, HOST].contains(&name) {
                request.headers.insert(name, value);
            }
        }
        self.api.send(request).await.map(drop)
    }
}
