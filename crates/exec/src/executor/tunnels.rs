//! One client's tunnels, which are connections to ports. They close when the client's own connection does.

use std::{collections::HashMap, io, sync::Arc};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::Mutex,
};

const MAX_TUNNELS: usize = 256;
const READ_SIZE: usize = 64 << 10;

/// The two halves have a lock each, so that a read that waits holds up no write.
struct Tunnel {
    reader: Mutex<Box<dyn AsyncRead + Send + Unpin>>,
    writer: Mutex<Box<dyn AsyncWrite + Send + Unpin>>,
}

/// The open tunnels, each by the id of the request that opened it.
#[derive(Default)]
pub struct Tunnels(parking_lot::Mutex<HashMap<u64, Arc<Tunnel>>>);

impl Tunnels {
    pub fn add(&self, id: u64, stream: impl AsyncRead + AsyncWrite + Send + 'static) -> io::Result<u64> {
        let (reader, writer) = tokio::io::split(stream);
        let mut open = self.0.lock();
        if open.len() >= MAX_TUNNELS {
            return Err(io::Error::other(format!(
                "{MAX_TUNNELS} connections are already forwarded, which is the limit"
            )));
        }
        open.insert(
            id,
            Arc::new(Tunnel { reader: Mutex::new(Box::new(reader)), writer: Mutex::new(Box::new(writer)) }),
        );
        Ok(id)
    }

    /// Writes bytes to a tunnel. An empty write says that no more will come.
    pub async fn send(&self, id: u64, bytes: &[u8]) -> io::Result<()> {
        let tunnel = self.get(id)?;
        let mut writer = tunnel.writer.lock().await;
        if bytes.is_empty() { writer.shutdown().await } else { writer.write_all(bytes).await }
    }

    pub async fn receive(&self, id: u64) -> io::Result<Vec<u8>> {
        let tunnel = self.get(id)?;
        let mut bytes = Vec::with_capacity(READ_SIZE);
        tunnel.reader.lock().await.read_buf(&mut bytes).await?;
        Ok(bytes)
    }

    pub async fn close(&self, id: u64) {
        let _ = self.send(id, &[]).await;
        self.0.lock().remove(&id);
    }

    fn get(&self, id: u64) -> io::Result<Arc<Tunnel>> {
        self.0.lock().get(&id).cloned().ok_or_else(|| io::ErrorKind::NotConnected.into())
    }
}
