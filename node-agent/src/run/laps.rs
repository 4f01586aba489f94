//! How long each stage of a run took, for the debug log.

use std::fmt;
use std::sync::{Mutex, PoisonError};

use tokio::time::Instant;

pub struct Laps {
    began: Instant,
    ends: Mutex<Vec<(&'static str, Instant)>>,
}

impl Laps {
    pub fn since(began: Instant) -> Self {
        Self { began, ends: Mutex::default() }
    }

    pub fn end(&self, stage: &'static str) {
        self.ends.lock().unwrap_or_else(PoisonError::into_inner).push((stage, Instant::now()));
    }
}

impl fmt::Display for Laps {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut last = self.began;
        for (stage, end) in self.ends.lock().unwrap_or_else(PoisonError::into_inner).iter() {
            write!(formatter, " {stage}_us={}", (*end - last).as_micros())?;
            last = *end;
        }
        Ok(())
    }
}
