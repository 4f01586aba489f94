//! A driver for unit tests: it speaks to a device through its registers and rings, as Linux does.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use virtio_bindings::virtio_mmio::*;
use vm_memory::{Bytes, GuestAddress, GuestMemoryMmap};

use super::mmio::{Registers, Transport};
use super::{Device, QUEUE_SIZE};

pub const MEMORY: u64 = 8 << 20;
const RING: u64 = QUEUE_SIZE as u64;
/// The rings lie below this, and buffers above.
const FIRST_BUFFER: u64 = 1 << 20;

pub enum Part<'a> {
    Out(&'a [u8]),
    In(usize),
    /// An address, a length and flags, whatever they are.
    Raw(u64, u32, u16),
}

pub struct FakeDriver<D> {
    pub transport: Transport<D>,
    pub memory: GuestMemoryMmap,
    pub interrupts: Arc<AtomicUsize>,
    /// For each queue: descriptors written, chains offered, and chains taken back.
    counts: [(u16, u16, u16); 3],
    next_buffer: u64,
}

/// The descriptor table, the available ring and the used ring.
fn rings(queue: usize) -> [u64; 3] {
    [1, 2, 3].map(|ring| (queue as u64 * 4 + ring) * 0x1000)
}

impl<D: Device> FakeDriver<D> {
    pub fn new(device: D) -> Self {
        let memory = GuestMemoryMmap::from_ranges(&[(GuestAddress(0), MEMORY as usize)]).unwrap();
        let interrupts = Arc::new(AtomicUsize::new(0));
        let counter = interrupts.clone();
        let interrupt = Box::new(move || _ = counter.fetch_add(1, Ordering::Relaxed));
        let transport = Transport::new(device, memory.clone(), interrupt);
        let mut driver = Self {
            transport,
            memory,
            interrupts,
            counts: Default::default(),
            next_buffer: FIRST_BUFFER,
        };
        driver.set(VIRTIO_MMIO_DRIVER_FEATURES_SEL, 1);
        driver.set(VIRTIO_MMIO_DRIVER_FEATURES, 1);
        for queue in 0..D::QUEUES {
            driver.set(VIRTIO_MMIO_QUEUE_SEL, queue as u32);
            let registers = [
                VIRTIO_MMIO_QUEUE_DESC_LOW,
                VIRTIO_MMIO_QUEUE_AVAIL_LOW,
                VIRTIO_MMIO_QUEUE_USED_LOW,
            ];
            for (register, address) in registers.into_iter().zip(rings(queue)) {
                driver.set(register, address as u32);
            }
            driver.set(VIRTIO_MMIO_QUEUE_READY, 1);
        }
        driver.set(VIRTIO_MMIO_STATUS, 0xf);
        driver
    }

    pub fn set(&mut self, register: u32, value: u32) {
        self.transport.write(register.into(), &value.to_le_bytes());
    }

    /// Offers a chain and notifies the device.
    pub fn offer(&mut self, queue: usize, parts: &[Part<'_>]) {
        let [table, available, _] = rings(queue);
        let head = self.counts[queue].0 % QUEUE_SIZE;
        for (index, part) in parts.iter().enumerate() {
            let (address, length, flags) = match *part {
                Part::Out(bytes) => (self.buffer(bytes), bytes.len() as u32, 0),
                Part::In(length) => (self.buffer(&vec![0xee; length]), length as u32, 2),
                Part::Raw(address, length, flags) => (address, length, flags),
            };
            let slot = self.counts[queue].0 % QUEUE_SIZE;
            self.counts[queue].0 += 1;
            let flags = flags | u16::from(index + 1 < parts.len());
            let rest = u64::from(length)
                | u64::from(flags) << 32
                | u64::from((slot + 1) % QUEUE_SIZE) << 48;
            self.memory
                .write_obj([address, rest], GuestAddress(table + u64::from(slot) * 16))
                .unwrap();
        }
        let offered = &mut self.counts[queue].1;
        self.memory
            .write_obj(head, GuestAddress(available + 4 + u64::from(*offered) % RING * 2))
            .unwrap();
        *offered += 1;
        self.memory.write_obj(*offered, GuestAddress(available + 2)).unwrap();
        self.set(VIRTIO_MMIO_QUEUE_NOTIFY, queue as u32);
    }

    /// What the device wrote to the next chain that it gave back.
    pub fn collect(&mut self, queue: usize) -> Option<Vec<u8>> {
        self.set(VIRTIO_MMIO_INTERRUPT_ACK, 1);
        let [table, _, used] = rings(queue);
        let taken = &mut self.counts[queue].2;
        if self.memory.read_obj::<u16>(GuestAddress(used + 2)).unwrap() == *taken {
            return None;
        }
        let [mut slot, length]: [u32; 2] =
            self.memory.read_obj(GuestAddress(used + 4 + u64::from(*taken) % RING * 8)).unwrap();
        *taken += 1;
        let mut written = Vec::new();
        while written.len() < length as usize {
            let [address, rest]: [u64; 2] =
                self.memory.read_obj(GuestAddress(table + u64::from(slot) * 16)).unwrap();
            if rest >> 32 & 2 != 0 {
                let mut bytes = vec![0; rest as u32 as usize];
                self.memory.read_slice(&mut bytes, GuestAddress(address)).unwrap();
                written.extend(bytes);
            }
            slot = (rest >> 48) as u32;
        }
        written.truncate(length as usize);
        Some(written)
    }

    fn buffer(&mut self, bytes: &[u8]) -> u64 {
        let address = self.next_buffer;
        self.memory.write_slice(bytes, GuestAddress(address)).unwrap();
        self.next_buffer += bytes.len() as u64;
        address
    }
}
