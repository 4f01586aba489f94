//! Restores, pooled VMs and preloaded modules.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sandboxrun_templates::{Origin, Recipe, Started, Template};

use crate::containers::Containers;
use crate::figures::{MIB, Report};
use crate::memory;
use crate::qemu::Qemu;
use crate::rig::{Job, Rig, SHAPE};

const PANDAS: &str = "import pandas\nprint(pandas.Series([1, 2, 3]).sum())\n";
/// A pooled VM has been idle for a while when it is claimed.
const SETTLE: Duration = Duration::from_millis(500);

async fn template(rig: &Rig, job: &Job, preload: &[&str]) -> Result<Template> {
    let recipe = Recipe {
        owner: "bench".into(),
        image: job.image.path().into(),
        image_digest: job.image.digest().to_string(),
        prepare: None,
        shape: SHAPE,
        script_run: Some(job.program.clone()),
        preload: preload.iter().map(ToString::to_string).collect(),
    };
    Ok(rig.templates.build(recipe, async |_, _| unreachable!("it has no prepare")).await?)
}

/// Times a restore and then the job, with `idle` between them.
async fn restored(
    start: impl Future<Output = Result<Started, sandboxrun_templates::Error>>,
    idle: Duration,
    job: &Job,
    prints: &str,
) -> Result<[Duration; 2]> {
    let began = Instant::now();
    let Started { mut sandbox, from } = start.await?;
    let restore = began.elapsed();
    ensure!(from == Origin::Snapshot, "the VM was not restored");
    if !idle.is_zero() {
        sandbox.park()?;
        tokio::time::sleep(idle).await;
    }
    let program = job.time_in(&mut sandbox, prints).await?;
    sandbox.destroy().await;
    // Its namespaces are freed in the background, which would slow the next sample.
    tokio::time::sleep(SETTLE).await;
    Ok([restore, program])
}

pub async fn restores(rig: &Rig, report: &mut Report) -> Result<()> {
    let job = rig.job("busybox", &["true"]).await?;
    let template = template(rig, &job, &[]).await?;
    let qemu = Qemu::new(rig).await?;
    // The shape's snapshot may still have to learn its working set.
    rig.templates.start(job.image.path(), SHAPE).await?.sandbox.destroy().await;
    for round in 0..=report.rounds {
        let of_image =
            restored(rig.templates.start(job.image.path(), SHAPE), Duration::ZERO, &job, "")
                .await?;
        let of_template = restored(template.start(SHAPE), Duration::ZERO, &job, "").await?;
        report.time("restored true: QEMU's cold boot beside it", qemu.run(&job, "").await?.total);
        for (kind, [restore, program]) in [("image", of_image), ("template", of_template)] {
            if round > 0 {
                report.time(&format!("restored true: {kind}, restore"), restore);
                report.time(&format!("restored true: {kind}, to the result"), restore + program);
            }
        }
    }
    for kind in ["template", "image"] {
        let ratio = report.median(&format!("restored true: {kind}, to the result, ms"))
            / report.median("restored true: QEMU's cold boot beside it, ms");
        report.target(&format!("restored true, {kind}: over QEMU microvm's cold boot"), ratio, 0.1);
    }
    Ok(())
}

pub async fn pooled(rig: &Rig, python_root: &Path, report: &mut Report) -> Result<()> {
    let job = rig.script("python", "print(1)\n").await?;
    let template = template(rig, &job, &[]).await?;
    let containers = Containers::new(rig.state_dir.join("bundle"), python_root).await?;
    for round in 0..=report.rounds {
        let [restore, program] = restored(template.start(SHAPE), SETTLE, &job, "1\n").await?;
        let (runc, runsc) = (containers.time("runc").await?, containers.time("runsc").await?);
        if round > 0 {
            report.time("pooled print(1): refill, ahead of time", restore);
            report.time("pooled print(1): on the node, to the result", program);
            report.time("new container print(1): runc, to the result", runc);
            report.time("new container print(1): runsc, to the result", runsc);
        }
    }
    for runtime in ["runc", "runsc"] {
        let ratio = report.median("pooled print(1): on the node, to the result, ms")
            / report.median(&format!("new container print(1): {runtime}, to the result, ms"));
        report.target(&format!("pooled print(1) on the node: over {runtime}'s"), ratio, 1.0);
    }

    // With one VM alone, the snapshot's pages would look like its own.
    let pool = [template.start(SHAPE).await?, template.start(SHAPE).await?];
    tokio::time::sleep(10 * SETTLE).await;
    for Started { sandbox, .. } in &pool {
        report.record(
            "idle pooled VM: private memory, MiB",
            memory::private(sandbox.pid())? as f64 / MIB,
        );
    }
    report.target(
        "idle pooled VM: private memory, MiB",
        report.median("idle pooled VM: private memory, MiB"),
        8.0,
    );
    for Started { sandbox, .. } in pool {
        sandbox.destroy().await;
    }
    Ok(())
}

pub async fn preloaded(rig: &Rig, report: &mut Report) -> Result<()> {
    let job = rig.script("pandas", PANDAS).await?;
    let template = template(rig, &job, &["pandas"]).await?;
    // A cold import is slow, and steady.
    for _ in 0..report.rounds.div_ceil(4) {
        report
            .time("pandas: cold, to the result", crate::cold::ours(rig, &job, "6\n").await?.total);
        let [restore, program] = restored(template.start(SHAPE), SETTLE, &job, "6\n").await?;
        report.time("pandas: preloaded, pooled, to the result", program);
        report.time("pandas: preloaded, with its restore, to the result", restore + program);
    }
    for kind in ["pooled", "with its restore"] {
        let ratio = report.median(&format!("pandas: preloaded, {kind}, to the result, ms"))
            / report.median("pandas: cold, to the result, ms");
        report.target(&format!("pandas preloaded, {kind}: over a cold run"), ratio, 0.05);
    }
    Ok(())
}
