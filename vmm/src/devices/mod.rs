//! The fixed device table: three disks and vsock on virtio-mmio, and a console.

mod console;
mod virtio;

use std::fs::File;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use console::Console;
use kvm_ioctls::VmFd;
use serde::{Deserialize, Serialize};
use virtio::block::Block;
pub use virtio::block::Disk;
use virtio::mmio::{self, Registers, Transport};
use virtio::vsock::{self, Vsock};
use vm_memory::GuestMemoryMmap;

use crate::arch;
use crate::error::{Named, Result};

/// The image, the scratch disk, and what a template prepared.
pub const DISK_COUNT: usize = 3;
pub const DEVICE_COUNT: usize = DISK_COUNT + 1;
/// The address space of each device.
const WINDOW: u64 = 0x1000;

pub struct Devices {
    disks: [Mutex<Transport<Block>>; DISK_COUNT],
    vsock: Mutex<Transport<Vsock>>,
    console: Mutex<Console>,
}

#[derive(Serialize, Deserialize)]
pub struct State {
    disks: [mmio::State; DISK_COUNT],
    vsock: (mmio::State, vsock::State),
}

/// Tells Linux where the devices are. It names the disks in this order.
pub fn kernel_arguments() -> String {
    let device = |slot: u32| {
        let address = arch::DEVICE_BASE + u64::from(slot) * WINDOW;
        format!("virtio_mmio.device={WINDOW}@{address:#x}:{}", arch::FIRST_IRQ + slot)
    };
    (0..DEVICE_COUNT as u32).map(device).collect::<Vec<_>>().join(" ")
}

/// A panic ends the process, so no lock is ever seen poisoned.
pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Devices {
    pub fn new(vm: &Arc<VmFd>, memory: &GuestMemoryMmap, disks: [Disk; DISK_COUNT]) -> Self {
        let mut irqs = arch::FIRST_IRQ..;
        let mut line = || {
            let (vm, irq) = (vm.clone(), irqs.next().unwrap_or_default());
            Box::new(move || arch::pulse(&vm, irq))
        };
        let disks =
            disks.map(|disk| Mutex::new(Transport::new(Block::new(disk), memory.clone(), line())));
        let vsock = Mutex::new(Transport::new(Vsock::default(), memory.clone(), line()));
        Self { disks, vsock, console: Mutex::default() }
    }

    /// The vCPUs must be paused, here and for [`Self::save_scratch_disk`].
    pub fn save(&self) -> State {
        let (disks, vsock) = (self.disks.each_ref().map(|disk| lock(disk).save()), self.vsock());
        State { disks, vsock: (vsock.save(), vsock.device().save()) }
    }

    pub fn has_read_a_tenants_disk(&self) -> bool {
        let [image, _scratch, prepared] = &self.disks;
        [image, prepared].iter().any(|disk| lock(disk).device().was_read())
    }

    pub fn save_scratch_disk(&self, layer: &File) -> Result<()> {
        let [_image, scratch, _prepared] = &self.disks;
        lock(scratch).device().disk().save(layer).named("save the disk")
    }

    pub fn restore(&self, State { disks, vsock: (transport, vsock) }: State) -> Result<()> {
        self.disks.iter().zip(&disks).try_for_each(|(disk, state)| lock(disk).restore(state))?;
        // Not live yet, so it does nothing but change.
        self.vsock().drive(|device| *device = Vsock::restore(vsock));
        self.vsock().restore(&transport)
    }

    pub fn vsock(&self) -> MutexGuard<'_, Transport<Vsock>> {
        lock(&self.vsock)
    }

    pub fn mmio_read(&self, address: u64, data: &mut [u8]) {
        match self.at(address) {
            Some(device) => lock(device).read(address % WINDOW, data),
            None => data.fill(0xff),
        }
    }

    pub fn mmio_write(&self, address: u64, data: &[u8]) {
        if let Some(device) = self.at(address) {
            lock(device).write(address % WINDOW, data);
        }
    }

    /// The console is always ready, and nothing else is there: both read as all ones.
    pub fn port_read(&self, _port: u16, data: &mut [u8]) {
        data.fill(0xff);
    }

    pub fn port_write(&self, port: u16, data: &[u8]) {
        if port == arch::CONSOLE_PORT {
            lock(&self.console).write(data);
        }
    }

    fn at(&self, address: u64) -> Option<&Mutex<dyn Registers>> {
        let [image, scratch, prepared] = &self.disks;
        let table: [&Mutex<dyn Registers>; DEVICE_COUNT] = [image, scratch, prepared, &self.vsock];
        table.get((address.checked_sub(arch::DEVICE_BASE)? / WINDOW) as usize).copied()
    }
}
