//! The other yardstick: a new container under an OCI runtime, on the image's unpacked files.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tokio::process::Command;

pub struct Containers {
    bundle: PathBuf,
}

impl Containers {
    /// Each runs `print(1)`, under the runtime's default settings.
    pub async fn new(bundle: PathBuf, python_root: &Path) -> Result<Self> {
        std::fs::create_dir_all(&bundle)?;
        let config = bundle.join("config.json");
        if !config.exists() {
            let made = Command::new("runc").arg("spec").current_dir(&bundle).status().await;
            ensure!(made.context("start runc")?.success(), "runc spec failed");
        }
        let mut spec: serde_json::Value = serde_json::from_slice(&std::fs::read(&config)?)?;
        spec["root"]["path"] = json!(python_root);
        spec["process"]["terminal"] = json!(false);
        spec["process"]["args"] = json!(["python3", "-c", "print(1)"]);
        std::fs::write(config, spec.to_string())?;
        Ok(Self { bundle })
    }

    /// Until the output arrives: taking the container down is not counted, as it is not for a VM.
    pub async fn time(&self, runtime: &str) -> Result<Duration> {
        use tokio::io::AsyncReadExt;

        let mut command = Command::new(runtime);
        command.arg("--root").arg(self.bundle.join(runtime));
        if runtime == "runsc" {
            command.args(["--network=none", "--ignore-cgroups"]);
        }
        command.args(["run", &format!("sandboxrun-bench-{}", std::process::id())]);
        command.current_dir(&self.bundle).stdin(Stdio::null()).stdout(Stdio::piped());

        let began = Instant::now();
        let mut container = command.spawn().with_context(|| format!("start {runtime}"))?;
        let mut printed = [0; 2];
        let read = container.stdout.as_mut().context("no pipe")?.read_exact(&mut printed).await;
        let took = began.elapsed();
        ensure!(
            container.wait().await?.success() && read.is_ok() && printed == *b"1\n",
            "{runtime} failed"
        );
        Ok(took)
    }
}
