//! The VM as a whole: building it, and the main thread's loop.

use std::fs::File;
use std::os::fd::{FromRawFd, IntoRawFd};
use std::sync::Arc;

use kvm_ioctls::{Kvm, VcpuFd};
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use sandboxrun_protocol::vmm::{Command, KERNEL_ARGUMENTS, MAX_VCPUS, Reply};

use crate::control::Control;
use crate::devices::{self, Devices, Disk};
use crate::error::{Error, Named, Result};
use crate::jail::seccomp::{Filter, Thread};
use crate::memory::Ram;
use crate::{arch, vcpu};

/// The epoll token of the agent's socket. The others are vsock connections.
const CONTROL: u64 = u64::MAX;

pub struct Machine {
    vcpus: Vec<VcpuFd>,
    devices: Arc<Devices>,
}

impl Machine {
    pub fn boot(vcpu_count: u8, memory_bytes: u64, mut files: Vec<File>) -> Result<Self> {
        let layers = files.split_off(files.len().min(5));
        let Ok([kvm, mut kernel, mut initramfs, image, writes]) = <[File; 5]>::try_from(files)
        else {
            return Err(Error::OutOfTurn);
        };
        if !(1..=MAX_VCPUS).contains(&vcpu_count) {
            return Err(Error::OutOfTurn);
        }
        // SAFETY: the descriptor is ours to give away. If it is not KVM's, its ioctls fail.
        let kvm = unsafe { Kvm::from_raw_fd(kvm.into_raw_fd()) };
        let vm = Arc::new(kvm.create_vm().named("KVM_CREATE_VM")?);
        // Before the interrupt controllers: after them, adding memory waits for a grace period.
        let memory = Ram::new(memory_bytes)?.plug_into(&vm)?;
        let vcpus = arch::create_cpus(&kvm, &vm, vcpu_count)?;

        let arguments = format!("{KERNEL_ARGUMENTS} {}", devices::kernel_arguments());
        arch::load_linux(&memory, &vcpus, &mut kernel, &mut initramfs, &arguments)?;
        let (image, scratch) = (Disk::read_only(image)?, Disk::layered(layers, writes)?);
        Ok(Self { vcpus, devices: Arc::new(Devices::new(vm, memory, image, scratch)) })
    }

    /// Runs the guest until the agent hangs up. A guest that stops ends the process by itself.
    pub fn serve(self, control: &Control) -> Result<()> {
        let epoll = Epoll::new(EpollCreateFlags::empty()).named("epoll_create")?;
        epoll.add(control, EpollEvent::new(EpollFlags::EPOLLIN, CONTROL)).named("epoll_ctl")?;
        // No guest code runs until every thread is under its filter.
        let start = vcpu::spawn(self.vcpus, &self.devices)?;
        Filter::new(Thread::Main)?.apply()?;
        control.reply(&Reply::Done)?;
        start.wait();

        let mut events = [EpollEvent::empty(); 16];
        loop {
            let count = match epoll.wait(&mut events, EpollTimeout::NONE) {
                Err(Errno::EINTR) => continue,
                other => other.named("epoll_wait")?,
            };
            for event in &events[..count] {
                if event.data() != CONTROL {
                    self.devices.vsock().drive(|vsock| vsock.socket_is_ready(event.data() as u32));
                    continue;
                }
                match control.receive()? {
                    None => return Ok(()),
                    Some((Command::Connect { port }, mut files)) => {
                        let socket = files.pop().ok_or(Error::OutOfTurn)?;
                        self.devices.vsock().drive(|vsock| vsock.connect(port, socket, &epoll));
                    }
                    Some(_) => return Err(Error::OutOfTurn),
                }
            }
        }
    }
}
