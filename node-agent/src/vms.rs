//! Where a run gets its VM, and the node's room for VMs.

use std::num::NonZero;
use std::sync::Arc;

use sandboxrun_crds::{Bytes, Limits, StartedFrom};
use sandboxrun_images::Image;
use sandboxrun_rules::placement::charge;
use sandboxrun_sandbox::{Error, Host, Sandbox, Shape};
use tokio::sync::{AcquireError, Notify, OwnedSemaphorePermit, Semaphore};
use tokio_util::task::TaskTracker;

/// Memory is counted in pages, so that a node's worth fits the `u32` of a semaphore.
const PAGE_BYTES: u64 = 4096;

pub struct Vms {
    host: Host,
    /// Held until a VM is gone, which is a little after its run is over.
    memory: Arc<Semaphore>,
    boots: Arc<Semaphore>,
    teardowns: TaskTracker,
    boot_failed: Notify,
}

/// Room for one VM, and a turn to boot it.
pub struct Turn {
    shape: Shape,
    memory: OwnedSemaphorePermit,
    _boot: OwnedSemaphorePermit,
}

pub struct Vm {
    pub sandbox: Sandbox,
    pub started_from: StartedFrom,
    memory: OwnedSemaphorePermit,
    image: Image,
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

fn shape(limits: &Limits) -> Shape {
    Shape { cpu_millis: limits.cpu.0, memory_bytes: limits.memory.0, disk_bytes: limits.disk.0 }
}

fn pages(memory: Bytes) -> u32 {
    (memory.0 / PAGE_BYTES).try_into().unwrap_or(u32::MAX)
}

impl Vms {
    pub fn new(host: Host, memory: Bytes) -> Self {
        Self {
            host,
            memory: Arc::new(Semaphore::new(pages(memory) as usize)),
            boots: Arc::new(Semaphore::new(cores())),
            teardowns: TaskTracker::new(),
            boot_failed: Notify::new(),
        }
    }

    /// Waits, in order of arrival, for dying VMs to free their memory and for a core to boot on.
    pub async fn turn(&self, limits: &Limits) -> Result<Turn, AcquireError> {
        let memory = Arc::clone(&self.memory).acquire_many_owned(pages(charge(limits).memory));
        let memory = memory.await?;
        let _boot = Arc::clone(&self.boots).acquire_owned().await?;
        Ok(Turn { shape: shape(limits), memory, _boot })
    }

    /// A VM on `image` that no tenant has used, ready for a program.
    pub async fn get(&self, turn: Turn, image: &Image) -> Result<Vm, Error> {
        let booted = self.host.boot(image.path(), turn.shape).await;
        let sandbox = booted.inspect_err(|_| self.boot_failed.notify_one())?;
        let started_from = StartedFrom::Boot;
        Ok(Vm { sandbox, started_from, memory: turn.memory, image: image.clone() })
    }

    /// Tears a VM down in the background.
    pub fn retire(&self, vm: Vm) {
        self.teardowns.spawn(async move {
            vm.sandbox.destroy().await;
            drop((vm.memory, vm.image));
        });
    }

    pub async fn all_gone(&self) {
        self.teardowns.close();
        self.teardowns.wait().await;
    }

    /// Returns when a boot has failed since the last call.
    pub async fn boot_failed(&self) {
        self.boot_failed.notified().await;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use sandboxrun_crds::Millicores;
    use sandboxrun_crds::bounds::{CPU, DEFAULT_LIMITS, MEMORY};

    use super::*;
    use crate::seeded::seeded;

    proptest! {
        #![proptest_config(seeded(4096))]

        #[test]
        fn no_vm_takes_more_memory_than_placement_charges(
            cpu in prop_oneof![Just(CPU.max.0), CPU.min.0..CPU.max.0],
            memory in prop_oneof![
                Just(MEMORY.min.0),
                Just(MEMORY.max.0),
                MEMORY.min.0..Bytes::gibi(1).0,
                MEMORY.min.0..MEMORY.max.0,
            ],
        ) {
            let limits = Limits { cpu: Millicores(cpu), memory: Bytes(memory), ..DEFAULT_LIMITS };
            prop_assert!(shape(&limits).footprint() <= charge(&limits).memory.0);
        }
    }
}
