//! When to try again. object_store's own retries are off: their clock starts with a download, so
//! a long one could not resume.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use crate::Cause;

const MAX_TRIES: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(400);

#[derive(Default)]
pub(crate) struct Tries {
    failed: u32,
}

impl Tries {
    /// Waits until the next try is due, or gives `cause` back if there is to be none.
    pub(crate) async fn pause_after(&mut self, cause: Cause) -> Result<(), Cause> {
        self.failed += 1;
        if self.failed >= MAX_TRIES || !cause.may_pass() {
            return Err(cause);
        }
        let pause = FIRST_PAUSE * 2u32.pow(self.failed - 1);
        // Up to a quarter more, so that nodes refused together do not come back together.
        let jitter = pause * (RandomState::new().hash_one(()) % 256) as u32 / 1024;
        tokio::time::sleep(pause + jitter).await;
        Ok(())
    }
}

pub(crate) async fn persist<T, F>(request: impl Fn() -> F) -> Result<T, Cause>
where
    F: Future<Output = object_store::Result<T>>,
{
    let mut tries = Tries::default();
    loop {
        match request().await {
            Ok(reply) => return Ok(reply),
            Err(error) => tries.pause_after(error.into()).await?,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_what_may_pass_is_tried_again_and_not_for_ever() {
        let refused = |status: u16, code: &str| Cause::Refused {
            status: status.try_into().unwrap(),
            code: Some(code.into()),
        };
        for (cause, expected) in [
            (Cause::Unreachable("refused".into()), MAX_TRIES),
            (refused(503, "SlowDown"), MAX_TRIES),
            (refused(400, "RequestTimeout"), MAX_TRIES),
            (refused(200, "InternalError"), MAX_TRIES),
            (refused(403, "AccessDenied"), 1),
            (refused(501, "NotImplemented"), 1),
            (Cause::Forbidden("private".into()), 1),
            (Cause::Changed, 1),
        ] {
            let mut tries = Tries::default();
            while tries.pause_after(cause.clone()).await.is_ok() {}
            assert_eq!(tries.failed, expected, "{cause}");
        }
    }
}
