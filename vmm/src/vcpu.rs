//! One thread for each vCPU. A device's work is done on the thread that asked for it: most of it
//! is a copy from the page cache, which is cheaper than waking another thread.

use std::sync::{Arc, Barrier};

use kvm_ioctls::{VcpuExit, VcpuFd};
use sandboxrun_protocol::vmm::{EXIT_GUEST_FAULT, EXIT_GUEST_RESET};

use crate::devices::Devices;
use crate::error::{Named, Result, exit};
use crate::jail::seccomp::{Filter, Thread};

const STACK_BYTES: usize = 256 * 1024;

/// The vCPUs start when the caller, too, waits on the barrier.
pub fn spawn(vcpus: Vec<VcpuFd>, devices: &Arc<Devices>) -> Result<Arc<Barrier>> {
    // Another arena would be 64 MiB of address space, and glibc reads /sys to count them.
    // SAFETY: it sets one integer of the allocator, while there is one thread.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    let filter = Arc::new(Filter::new(Thread::Vcpu)?);
    let start = Arc::new(Barrier::new(vcpus.len() + 1));
    for (index, vcpu) in vcpus.into_iter().enumerate() {
        let (filter, start, devices) = (filter.clone(), start.clone(), devices.clone());
        let thread =
            std::thread::Builder::new().name(format!("vcpu{index}")).stack_size(STACK_BYTES);
        let body = move || {
            if let Err(error) = filter.apply() {
                exit(1, error);
            }
            start.wait();
            run(vcpu, &devices)
        };
        thread.spawn(body).named("start a vCPU thread")?;
    }
    Ok(start)
}

fn run(mut vcpu: VcpuFd, devices: &Devices) {
    loop {
        match vcpu.run() {
            Ok(VcpuExit::MmioRead(address, data)) => devices.mmio_read(address, data),
            Ok(VcpuExit::MmioWrite(address, data)) => devices.mmio_write(address, data),
            Ok(VcpuExit::IoIn(port, data)) => devices.port_read(port, data),
            Ok(VcpuExit::IoOut(port, data)) => devices.port_write(port, data),
            Ok(VcpuExit::Shutdown | VcpuExit::SystemEvent(..)) => {
                exit(EXIT_GUEST_RESET, "the guest reset its machine")
            }
            Ok(other) => exit(EXIT_GUEST_FAULT, format_args!("KVM stopped the guest: {other:?}")),
            Err(error) if matches!(error.errno(), libc::EINTR | libc::EAGAIN) => {}
            Err(error) => exit(1, format_args!("KVM_RUN: {error}")),
        }
    }
}
