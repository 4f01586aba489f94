//! The fixed device table: the image, the scratch disk and vsock on virtio-mmio, and a console.

mod console;
mod virtio;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use console::Console;
use kvm_ioctls::VmFd;
use virtio::block::Block;
pub use virtio::block::Disk;
use virtio::mmio::{Registers, Transport};
use virtio::vsock::Vsock;
use vm_memory::GuestMemoryMmap;

use crate::arch;

pub const DEVICE_COUNT: usize = 3;
/// The address space of each device.
const WINDOW: u64 = 0x1000;

pub struct Devices {
    image: Mutex<Transport<Block>>,
    scratch: Mutex<Transport<Block>>,
    vsock: Mutex<Transport<Vsock>>,
    console: Mutex<Console>,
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
fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Devices {
    pub fn new(vm: Arc<VmFd>, memory: GuestMemoryMmap, image: Disk, scratch: Disk) -> Self {
        let line = |slot| {
            let vm = vm.clone();
            Box::new(move || arch::pulse(&vm, arch::FIRST_IRQ + slot))
        };
        Self {
            image: Mutex::new(Transport::new(Block::new(image), memory.clone(), line(0))),
            scratch: Mutex::new(Transport::new(Block::new(scratch), memory.clone(), line(1))),
            vsock: Mutex::new(Transport::new(Vsock::default(), memory, line(2))),
            console: Mutex::default(),
        }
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
        let table: [&Mutex<dyn Registers>; DEVICE_COUNT] =
            [&self.image, &self.scratch, &self.vsock];
        table.get((address.checked_sub(arch::DEVICE_BASE)? / WINDOW) as usize).copied()
    }
}
