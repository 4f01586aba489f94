//! A download that resumes where its connection broke, and only within one version of the object.

use std::io;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use hyper::StatusCode;
use object_store::path::Path;
use object_store::{GetOptions, GetRange, ObjectStore, ObjectStoreExt};
use tokio::io::AsyncRead;
use tokio::time::timeout;
use tokio_util::io::StreamReader;

use crate::address::object_path;
use crate::client::STALL;
use crate::retry::{Tries, persist};
use crate::{Bucket, Cause, Error};

/// A connection that brought this much earns a new set of tries.
const PROGRESS_BYTES: u64 = 1 << 20;

pub struct Download {
    pub size: u64,
    bucket: Bucket,
    path: Path,
    /// Without a strong one, nothing shows that a second reply is of the same bytes.
    etag: Option<String>,
    body: BoxStream<'static, object_store::Result<Bytes>>,
    position: u64,
    connected_at: u64,
    tries: Tries,
}

impl Bucket {
    /// Returns once the size is known. The bytes are fetched as they are read.
    pub async fn get(&self, key: &str) -> Result<Download, Error> {
        let path = object_path(key).map_err(|error| self.error(key, error))?;
        let reply = persist(|| self.s3.get(&path)).await.map_err(|cause| self.error(key, cause))?;
        Ok(Download {
            size: reply.meta.size,
            bucket: self.clone(),
            path,
            etag: reply.meta.e_tag.clone().filter(|etag| !etag.starts_with("W/")),
            body: reply.into_stream(),
            position: 0,
            connected_at: 0,
            tries: Tries::default(),
        })
    }
}

impl Download {
    /// Gives exactly `size` bytes, or fails with an `io::Error` that wraps an [`Error`].
    pub fn into_reader(self) -> impl AsyncRead + Send + Unpin + use<> {
        let chunks = stream::try_unfold(self, |mut download| async move {
            match download.next_chunk().await {
                Ok(chunk) => Ok(chunk.map(|chunk| (chunk, download))),
                Err(cause) => Err(download.bucket.error(download.path.as_ref(), cause)),
            }
        });
        StreamReader::new(chunks.map_err(io::Error::other).fuse().boxed())
    }

    async fn next_chunk(&mut self) -> Result<Option<Bytes>, Cause> {
        while self.position < self.size {
            let cause = match timeout(STALL, self.body.next()).await {
                Ok(Some(Ok(chunk))) if chunk.len() as u64 > self.size - self.position => {
                    return Err(Cause::BadReply);
                }
                Ok(Some(Ok(chunk))) => {
                    self.position += chunk.len() as u64;
                    return Ok(Some(chunk));
                }
                Ok(Some(Err(error))) => error.into(),
                Ok(None) => Cause::Broken("the reply ended early".into()),
                Err(_) => Cause::Stalled,
            };
            self.resume(cause).await?;
        }
        Ok(None)
    }

    async fn resume(&mut self, mut cause: Cause) -> Result<(), Cause> {
        if self.etag.is_none() {
            return Err(cause);
        }
        self.body = stream::empty().boxed();
        if self.position - self.connected_at >= PROGRESS_BYTES {
            self.tries = Tries::default();
        }
        self.connected_at = self.position;
        loop {
            self.tries.pause_after(cause).await?;
            let rest = GetOptions::new()
                .with_if_match(self.etag.clone())
                .with_range(Some(GetRange::Offset(self.position)));
            cause = match self.bucket.s3.get_opts(&self.path, rest).await.map_err(Cause::from) {
                Ok(reply) if reply.meta.e_tag == self.etag && reply.meta.size == self.size => {
                    self.body = reply.into_stream();
                    return Ok(());
                }
                // Some servers ignore If-Match.
                Ok(_) | Err(Cause::Refused { status: StatusCode::PRECONDITION_FAILED, .. }) => {
                    Cause::Changed
                }
                Err(cause) => cause,
            };
        }
    }
}
