//! `limits`, `prepareLimits` and a policy's `maxLimits`.

use sandboxrun_crds::{Bytes, Duration, Limits, LimitsSpec, Millicores, bounds};

use crate::field::{amount, count};
use crate::refusal::SpecError;

/// The limits that a spec sets, parsed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Written {
    pub cpu: Option<Millicores>,
    pub memory: Option<Bytes>,
    pub timeout: Option<Duration>,
    pub cpu_time: Option<Duration>,
    pub processes: Option<u32>,
    pub disk: Option<Bytes>,
    pub output: Option<Bytes>,
    pub connections: Option<u32>,
    pub network_bytes: Option<Bytes>,
}

pub(crate) fn read(parent: &str, spec: &LimitsSpec) -> Result<Written, SpecError> {
    let field = |name| format!("{parent}.{name}");
    Ok(Written {
        cpu: amount(&field("cpu"), &spec.cpu, bounds::CPU)?,
        memory: amount(&field("memory"), &spec.memory, bounds::MEMORY)?,
        timeout: amount(&field("timeout"), &spec.timeout, bounds::TIMEOUT)?,
        cpu_time: amount(&field("cpuTime"), &spec.cpu_time, bounds::CPU_TIME)?,
        processes: count(&field("processes"), spec.processes, bounds::PROCESSES)?,
        disk: amount(&field("disk"), &spec.disk, bounds::DISK)?,
        output: amount(&field("output"), &spec.output, bounds::OUTPUT)?,
        connections: count(&field("connections"), spec.connections, bounds::CONNECTIONS)?,
        network_bytes: amount(&field("networkBytes"), &spec.network_bytes, bounds::NETWORK_BYTES)?,
    })
}

impl Written {
    /// Each limit from `self`, or else from `default`.
    pub fn over(&self, default: Limits) -> Limits {
        Limits {
            cpu: self.cpu.unwrap_or(default.cpu),
            memory: self.memory.unwrap_or(default.memory),
            timeout: self.timeout.unwrap_or(default.timeout),
            cpu_time: self.cpu_time.or(default.cpu_time),
            processes: self.processes.unwrap_or(default.processes),
            disk: self.disk.unwrap_or(default.disk),
            output: self.output.unwrap_or(default.output),
            connections: self.connections.or(default.connections),
            network_bytes: self.network_bytes.or(default.network_bytes),
        }
    }
}
