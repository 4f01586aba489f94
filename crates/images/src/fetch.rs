//! Turns a manifest into a cached image. An async task downloads the layers in order, while a
//! blocking thread checks, decompresses and writes them.

use std::io::{self, BufRead, Read};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::cache::{Cache, Entry};
use crate::digest::Verifier;
use crate::error::Cause;
use crate::flights::{Progress, Reporter};
use crate::layers::Flattener;
use crate::limits::Limits;
use crate::manifest::{Descriptor, ImageConfig, Manifest};
use crate::registry::{Blob, RegistryError, Session};
use crate::turns::Turn;

/// How far the download may run ahead. The HTTP client's chunks are under half a MiB.
const QUEUED_CHUNKS: usize = 32;
const REPORT_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) struct Fetch {
    pub key: String,
    pub manifest: Manifest,
    pub cache: Arc<Cache>,
    pub limits: Limits,
    /// Held until the blocking thread has ended too.
    pub turn: Turn,
}

impl Fetch {
    pub async fn run(self, mut session: Session, report: Reporter) -> Result<Arc<Entry>, Cause> {
        let manifest = self.manifest.clone();
        let config = Blob::new(&mut session, &manifest.config).read_document().await?;
        let (sender, receiver) = mpsc::channel(QUEUED_CHUNKS);
        let cancelled = CancellationToken::new();
        let _cancel_on_drop = cancelled.clone().drop_guard();
        let config = ImageConfig::parse(&config)?;
        let mut writer =
            tokio::task::spawn_blocking(move || self.write(config, receiver, cancelled));
        let written = tokio::select! {
            written = &mut writer => written,
            downloaded = download(&mut session, &manifest, sender, report) => {
                // Even after a failure, so that the partial file is gone before another try.
                let written = writer.await;
                downloaded?;
                written
            }
        };
        written.map_err(|_| Cause::Interrupted)?
    }

    fn write(
        self,
        config: ImageConfig,
        mut chunks: mpsc::Receiver<Bytes>,
        cancelled: CancellationToken,
    ) -> Result<Arc<Entry>, Cause> {
        let mut partial = self.cache.begin()?;
        let mut flattener =
            Flattener::new(&mut partial, self.limits, &self.turn.heavy, cancelled.clone());
        for (layer, number) in self.manifest.layers.iter().zip(1..) {
            let mut reader = LayerReader::new(layer, &mut chunks);
            let applied = flattener.apply(&mut reader);
            // A layer that does not parse may have been damaged on its way, which deserves another
            // try. Past a limit, nothing more is downloaded.
            if matches!(applied, Ok(()) | Err(Cause::Layer(_))) && !reader.verify()? {
                return Err(RegistryError::Corrupt(layer.digest.clone()).into());
            }
            applied.map_err(|cause| cause.within(|| format!("layer {number} is not valid")))?;
        }
        let used = flattener.finish()?;
        if cancelled.is_cancelled() {
            return Err(Cause::Interrupted);
        }
        partial.publish(&self.key, config, &used)
    }
}

async fn download(
    session: &mut Session,
    manifest: &Manifest,
    chunks: mpsc::Sender<Bytes>,
    report: Reporter,
) -> Result<(), RegistryError> {
    let mut progress = Progress { done_bytes: 0, total_bytes: manifest.compressed_bytes() };
    let mut reported_at = Instant::now();
    report(progress);
    for layer in &manifest.layers {
        let mut blob = Blob::new(session, layer);
        while let Some(chunk) = blob.next_chunk().await? {
            progress.done_bytes += chunk.len() as u64;
            if chunks.send(chunk).await.is_err() {
                // The writer has stopped, and has the reason.
                return Ok(());
            }
            if reported_at.elapsed() >= REPORT_INTERVAL {
                reported_at = Instant::now();
                report(progress);
            }
        }
    }
    report(progress);
    Ok(())
}

/// One layer's share of the downloaded chunks. No chunk spans two layers.
struct LayerReader<'a> {
    chunks: &'a mut mpsc::Receiver<Bytes>,
    current: Bytes,
    awaited_bytes: u64,
    verifier: Verifier,
}

impl<'a> LayerReader<'a> {
    fn new(layer: &Descriptor, chunks: &'a mut mpsc::Receiver<Bytes>) -> Self {
        let verifier = layer.digest.verifier();
        Self { chunks, current: Bytes::new(), awaited_bytes: layer.size, verifier }
    }

    /// Reads the rest of the layer, and tells whether all of it matched its digest.
    fn verify(mut self) -> Result<bool, Cause> {
        io::copy(&mut self, &mut io::sink()).map_err(|_| Cause::Interrupted)?;
        Ok(self.verifier.matches())
    }
}

impl BufRead for LayerReader<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.current.is_empty() && self.awaited_bytes > 0 {
            self.current = self.chunks.blocking_recv().ok_or(io::ErrorKind::BrokenPipe)?;
            self.awaited_bytes -= self.current.len() as u64;
            self.verifier.update(&self.current);
        }
        Ok(&self.current)
    }

    fn consume(&mut self, bytes: usize) {
        self.current.advance(bytes);
    }
}

impl Read for LayerReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.fill_buf()?.read(buffer)?;
        self.consume(bytes);
        Ok(bytes)
    }
}
