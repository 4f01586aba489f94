//! Downloads one blob, resuming where a connection broke.

use std::time::Duration;

use bytes::{Buf, Bytes};
use reqwest::{Response, StatusCode};
use tokio::time::{Instant, sleep, timeout};

use super::client::STALL_TIMEOUT;
use super::session::header;
use super::{RegistryError, Session, retry_delay};
use crate::error::Cause;
use crate::limits::{Exceeded, KIB, MAX_DOCUMENT_BYTES};
use crate::manifest::Descriptor;

/// A transfer that moves less than this in [`STALL_TIMEOUT`] has stalled, so a trickle counts.
const STEP_BYTES: u64 = 64 * KIB;

/// Yields exactly the descriptor's size. The digest is left to the reader, off the async threads.
pub(crate) struct Blob<'a> {
    session: &'a mut Session,
    descriptor: &'a Descriptor,
    transfer: Option<Transfer>,
    delivered: u64,
    /// Failures since the last step forward.
    failures: u32,
    delivered_at_last_failure: u64,
}

struct Transfer {
    response: Response,
    /// The offset in the blob of the response's next byte.
    offset: u64,
    step_end: u64,
    /// Runs down only while we wait for the registry, not while it waits for us.
    patience: Duration,
}

impl<'a> Blob<'a> {
    pub fn new(session: &'a mut Session, descriptor: &'a Descriptor) -> Self {
        let (delivered, failures, delivered_at_last_failure) = (0, 0, 0);
        Self { session, descriptor, transfer: None, delivered, failures, delivered_at_last_failure }
    }

    /// All of a small blob, checked against its digest.
    pub async fn read_document(mut self) -> Result<Vec<u8>, Cause> {
        if self.descriptor.size > MAX_DOCUMENT_BYTES {
            return Err(Exceeded::Document.into());
        }
        let mut document = Vec::new();
        while let Some(chunk) = self.next_chunk().await? {
            document.extend_from_slice(&chunk);
        }
        if self.descriptor.digest.matches(&document) {
            Ok(document)
        } else {
            Err(self.corrupt().into())
        }
    }

    pub async fn next_chunk(&mut self) -> Result<Option<Bytes>, RegistryError> {
        loop {
            let error = match self.read().await {
                Err(error) if error.is_outage() => error,
                result => return result,
            };
            if self.delivered >= self.delivered_at_last_failure + STEP_BYTES {
                self.failures = 0;
            }
            self.delivered_at_last_failure = self.delivered;
            self.failures += 1;
            match retry_delay(&error, self.failures) {
                Some(delay) => sleep(delay).await,
                None => return Err(RegistryError::GaveUp(error.into())),
            }
        }
    }

    /// An error drops the transfer, so the next call opens another.
    async fn read(&mut self) -> Result<Option<Bytes>, RegistryError> {
        let mut transfer = match self.transfer.take() {
            Some(transfer) => transfer,
            None if self.delivered == self.descriptor.size => return Ok(None),
            None => self.open().await?,
        };
        while let Some(mut chunk) = transfer.next_chunk().await? {
            if transfer.offset > self.descriptor.size {
                return Err(self.corrupt());
            }
            // A registry that ignores ranges repeats what we have.
            if transfer.offset > self.delivered {
                chunk.advance(chunk.len() - (transfer.offset - self.delivered) as usize);
                self.delivered = transfer.offset;
                self.transfer = Some(transfer);
                return Ok(Some(chunk));
            }
        }
        if self.delivered < self.descriptor.size {
            return Err(RegistryError::Unreachable("the transfer ended early".into()));
        }
        Ok(None)
    }

    async fn open(&mut self) -> Result<Transfer, RegistryError> {
        let response = self.session.request_blob(&self.descriptor.digest, self.delivered).await?;
        let partial = response.status() == StatusCode::PARTIAL_CONTENT;
        let offset = if partial { self.delivered } else { 0 };
        let range = header(&response, "content-range").unwrap_or_default();
        if partial && !range.starts_with(&format!("bytes {offset}-")) {
            return Err(RegistryError::Protocol("it sent a range that was not asked for".into()));
        }
        if !partial && response.content_length().is_some_and(|size| size != self.descriptor.size) {
            return Err(self.corrupt());
        }
        Ok(Transfer { response, offset, step_end: offset + STEP_BYTES, patience: STALL_TIMEOUT })
    }

    fn corrupt(&self) -> RegistryError {
        RegistryError::Corrupt(self.descriptor.digest.clone())
    }
}

impl Transfer {
    async fn next_chunk(&mut self) -> Result<Option<Bytes>, RegistryError> {
        let started = Instant::now();
        let waited = timeout(self.patience, self.response.chunk()).await;
        let chunk = waited.map_err(|_| RegistryError::stalled())??;
        self.patience = self.patience.saturating_sub(started.elapsed());
        self.offset += chunk.as_ref().map_or(0, |chunk| chunk.len() as u64);
        if self.offset >= self.step_end {
            (self.step_end, self.patience) = (self.offset + STEP_BYTES, STALL_TIMEOUT);
        }
        Ok(chunk)
    }
}
