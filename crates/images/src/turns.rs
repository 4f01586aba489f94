//! Bounds the images that are fetched at once, in all and for each namespace.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::Cause;
use crate::lock;

pub(crate) struct Turns {
    all: Arc<Semaphore>,
    /// Half of all, so that one tenant's slow registry cannot hold up the others.
    share: usize,
    heavy: Arc<Semaphore>,
    by_namespace: Mutex<HashMap<String, Weak<Semaphore>>>,
}

pub(crate) struct Turn {
    _permits: [OwnedSemaphorePermit; 2],
    /// Has one permit, for the pull of an image with very many entries.
    pub heavy: Arc<Semaphore>,
}

impl Turns {
    pub fn new(count: usize) -> Self {
        let (all, heavy) = (Arc::new(Semaphore::new(count)), Arc::new(Semaphore::new(1)));
        Self { all, heavy, share: count.div_ceil(2), by_namespace: Mutex::default() }
    }

    pub async fn take(&self, namespace: &str) -> Result<Turn, Cause> {
        let own = self.share_of(namespace).acquire_owned().await.map_err(|_| Cause::Interrupted)?;
        let any = self.all.clone().acquire_owned().await.map_err(|_| Cause::Interrupted)?;
        Ok(Turn { _permits: [own, any], heavy: self.heavy.clone() })
    }

    fn share_of(&self, namespace: &str) -> Arc<Semaphore> {
        let mut shares = lock(&self.by_namespace);
        shares.retain(|_, share| share.strong_count() > 0);
        shares.get(namespace).and_then(Weak::upgrade).unwrap_or_else(|| {
            let share = Arc::new(Semaphore::new(self.share));
            shares.insert(namespace.into(), Arc::downgrade(&share));
            share
        })
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn one_namespace_cannot_take_every_turn() {
        let turns = Turns::new(4);
        let take = |namespace| turns.take(namespace).now_or_never();
        let mut held = vec![take("a").unwrap(), take("a").unwrap()];
        assert!(take("a").is_none());
        held.extend([take("b").unwrap(), take("c").unwrap()]);
        assert!(take("d").is_none());
        held.remove(0).unwrap();
        assert!(take("d").is_some());
    }
}
