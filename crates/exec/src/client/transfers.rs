//! Moving files that are too large for one frame to and from an executor, in chunks.
//!
//! A *transfer* is a temporary file in the executor's home. The client names it, so that a request can be sent again.

use std::{fs::File, io};

use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};

use super::{Error, Executor, Target};
use crate::wire::{CHUNK_BYTES, MAX_TRANSFER_BYTES, Request, hex};

impl Executor {
    /// Runs `work` with the name of a new transfer, which is then removed.
    pub(super) async fn with_transfer<T, F>(&self, work: impl FnOnce(String) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let mut bits = [0; 16];
        getrandom::fill(&mut bits)
            .map_err(|error| Error::Refused(format!("cannot create an id for a transfer: {error}")))?;
        let name = hex(&bits);
        let done = work(name.clone()).await;
        // If this fails, the executor removes it when it next tidies.
        let _: Result<(), _> = self.send_request(Target::IfRunning, Request::RemoveTransfer { name }).await;
        done
    }

    /// Fills a transfer with the whole of a file.
    pub(super) async fn upload(&self, name: &str, file: File) -> Result<(), Error> {
        let mut file = tokio::fs::File::from_std(file);
        file.rewind().await.map_err(temporary_file_error)?;
        let mut offset = 0;
        loop {
            let mut chunk = Vec::new();
            (&mut file).take(CHUNK_BYTES as u64).read_to_end(&mut chunk).await.map_err(temporary_file_error)?;
            let request = Request::WriteTransfer { name: name.to_owned(), offset };
            self.send_with_bytes::<()>(Target::StartIfNeeded, request, &chunk).await?;
            if chunk.len() < CHUNK_BYTES {
                return Ok(());
            }
            offset += chunk.len() as u64;
        }
    }

    /// Copies a transfer to a temporary file on this machine, which is at its start.
    pub(super) async fn download(&self, name: &str) -> Result<File, Error> {
        let mut file = tokio::fs::File::from_std(tempfile::tempfile().map_err(temporary_file_error)?);
        let mut offset = 0;
        loop {
            let request = Request::ReadTransfer { name: name.to_owned(), offset };
            let ((), chunk) = self.send_with_bytes(Target::StartIfNeeded, request, &[]).await?;
            offset += chunk.len() as u64;
            if offset > MAX_TRANSFER_BYTES {
                let limit = MAX_TRANSFER_BYTES >> 30;
                return Err(Error::Refused(format!(
                    "there are more than {limit} GiB to send; push the branch yourself"
                )));
            }
            file.write_all(&chunk).await.map_err(temporary_file_error)?;
            if chunk.len() < CHUNK_BYTES {
                break;
            }
        }
        file.flush().await.map_err(temporary_file_error)?;
        file.rewind().await.map_err(temporary_file_error)?;
        Ok(file.into_std().await)
    }
}

fn temporary_file_error(error: io::Error) -> Error {
    Error::Refused(format!("cannot use a temporary file in {}: {error}", std::env::temp_dir().display()))
}
