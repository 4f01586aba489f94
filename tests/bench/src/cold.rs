//! From no process at all to a program's result, with the image already on the node.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::figures::{MIB, Report};
use crate::memory::Held;
use crate::qemu::Qemu;
use crate::rig::{Job, Rig, SHAPE};

pub struct Sample {
    /// Until the root file system is mounted.
    pub boot: Duration,
    pub total: Duration,
    pub held: Held,
}

pub async fn measure(rig: &Rig, report: &mut Report) -> Result<()> {
    let qemu = Qemu::new(rig).await?;
    let jobs = [
        ("true", rig.job("busybox", &["true"]).await?, ""),
        ("print(1)", rig.job("python", &["python3", "-c", "print(1)"]).await?, "1\n"),
    ];
    for (program, job, expected) in &jobs {
        // The two take turns, so that a slow spell falls on both. The first round fills caches.
        for round in 0..=report.rounds {
            for (vmm, sample) in [
                ("sandboxrun", ours(rig, job, expected).await?),
                ("QEMU", qemu.run(job, expected).await?),
            ] {
                if round > 0 {
                    let name = format!("cold {program}: {vmm}");
                    report.time(&format!("{name}, boot"), sample.boot);
                    report.time(&format!("{name}, to the result"), sample.total);
                    report.record(
                        &format!("{name}, VMM overhead, MiB"),
                        sample.held.overhead as f64 / MIB,
                    );
                    report.record(
                        &format!("{name}, guest RAM in use, MiB"),
                        sample.held.guest_ram as f64 / MIB,
                    );
                }
            }
        }
        let median = |vmm, what| report.median(&format!("cold {program}: {vmm}, {what}"));
        let ratio = median("sandboxrun", "to the result, ms") / median("QEMU", "to the result, ms");
        let overhead = median("sandboxrun", "VMM overhead, MiB");
        report.target(&format!("cold {program}: our time over QEMU microvm's"), ratio, 0.6);
        report.target(&format!("cold {program}: VMM overhead, MiB"), overhead, 5.0);
    }
    Ok(())
}

pub async fn ours(rig: &Rig, job: &Job, prints: &str) -> Result<Sample> {
    let began = Instant::now();
    let mut sandbox = rig.host.boot(job.image.path(), Vec::new(), SHAPE).await?;
    sandbox.mount(false).await?;
    let boot = began.elapsed();
    let total = boot + job.time_in(&mut sandbox, prints).await?;
    let held = Held::by(sandbox.pid(), SHAPE.guest_memory())?;
    sandbox.destroy().await;
    Ok(Sample { boot, total, held })
}
