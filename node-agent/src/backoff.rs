//! Pauses between tries.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

/// Doubles up to a ceiling. Each pause is cut at random by up to half, so that nodes spread out.
pub struct Backoff {
    first: Duration,
    ceiling: Duration,
    next: Duration,
}

impl Backoff {
    pub fn new(first: Duration, ceiling: Duration) -> Self {
        Self { first, ceiling, next: first }
    }

    /// For requests to the API server and the controller.
    pub fn for_requests() -> Self {
        Self::new(Duration::from_millis(100), Duration::from_secs(5))
    }

    /// For a fault that a person has to fix.
    pub fn for_repairs() -> Self {
        Self::new(Duration::from_secs(2), Duration::from_secs(120))
    }

    pub fn reset(&mut self) {
        self.next = self.first;
    }

    pub async fn pause(&mut self) {
        let percent = 50 + (RandomState::new().hash_one(()) % 51) as u32;
        let pause = self.next * percent / 100;
        self.next = (self.next * 2).min(self.ceiling);
        tokio::time::sleep(pause).await;
    }
}
