//! Lets concurrent callers share one piece of work, which lasts while any of them waits.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::error::Cause;
use crate::lock;

/// How much of an image's layers has been fetched, in compressed bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub done_bytes: u64,
    pub total_bytes: u64,
}

pub(crate) type Reporter = Arc<dyn Fn(Progress) + Send + Sync>;

#[derive(Clone)]
enum Stage<T> {
    Started,
    Advanced(Progress),
    Done(Result<T, Cause>),
}

pub(crate) struct Flight<T> {
    stage: watch::Receiver<Stage<T>>,
    _task: AbortOnDropHandle<()>,
}

pub(crate) struct Flights<T>(Mutex<HashMap<String, Weak<Flight<T>>>>);

impl<T: Clone + Send + Sync + 'static> Flights<T> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    /// The work under way for `key`, or else that of `start`.
    pub fn join<F>(&self, key: &str, start: impl FnOnce(Reporter) -> F) -> Arc<Flight<T>>
    where
        F: Future<Output = Result<T, Cause>> + Send + 'static,
    {
        let mut flights = lock(&self.0);
        flights.retain(|_, flight| flight.strong_count() > 0);
        let known = flights.get(key).and_then(Weak::upgrade);
        if let Some(flight) = known.filter(|f| !matches!(*f.stage.borrow(), Stage::Done(_))) {
            return flight;
        }
        let (sender, stage) = watch::channel(Stage::Started);
        let reporter = sender.clone();
        let work = start(Arc::new(move |progress| {
            reporter.send_replace(Stage::Advanced(progress));
        }));
        let task = tokio::spawn(async move {
            sender.send_replace(Stage::Done(work.await));
        });
        let flight = Arc::new(Flight { stage, _task: AbortOnDropHandle::new(task) });
        flights.insert(key.into(), Arc::downgrade(&flight));
        flight
    }
}

impl<T: Clone> Flight<T> {
    pub async fn wait(self: Arc<Self>, mut on_progress: impl FnMut(Progress)) -> Result<T, Cause> {
        let mut stage = self.stage.clone();
        loop {
            let current = stage.borrow_and_update().clone();
            match current {
                Stage::Started => {}
                Stage::Advanced(progress) => on_progress(progress),
                Stage::Done(result) => return result,
            }
            stage.changed().await.map_err(|_| Cause::Interrupted)?;
        }
    }
}
