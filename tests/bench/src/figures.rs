//! Samples, their percentiles, and the report.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use anyhow::Result;
use serde::{Serialize, Serializer};

pub const MIB: f64 = (1 << 20) as f64;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    version: u32,
    emulated_host: bool,
    cpu: String,
    pub rounds: usize,
    /// By name, which ends in the unit.
    series: BTreeMap<String, Series>,
    targets: Vec<Target>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Target {
    name: String,
    measured: f64,
    at_most: f64,
    met: bool,
}

#[derive(Default)]
struct Series(Vec<f64>);

impl Series {
    /// By nearest rank.
    fn percentile(&self, percent: usize) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[(sorted.len() * percent).div_ceil(100).max(1) - 1]
    }
}

impl Serialize for Series {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let [p50, p95, p99] = [50, 95, 99].map(|percent| self.percentile(percent));
        serde_json::json!({"p50": p50, "p95": p95, "p99": p99, "samples": self.0})
            .serialize(serializer)
    }
}

impl Report {
    pub fn new(emulated_host: bool, rounds: usize) -> Result<Self> {
        anyhow::ensure!(rounds > 0, "--rounds must be at least 1");
        let cpus = std::fs::read_to_string("/proc/cpuinfo")?;
        let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        let cpu = model.map_or("unknown", |(_, name)| name).into();
        Ok(Self {
            version: 1,
            emulated_host,
            cpu,
            rounds,
            series: BTreeMap::new(),
            targets: Vec::new(),
        })
    }

    pub fn record(&mut self, name: &str, sample: f64) {
        self.series.entry(name.into()).or_default().0.push(sample);
    }

    pub fn time(&mut self, name: &str, sample: Duration) {
        self.record(&format!("{name}, ms"), sample.as_secs_f64() * 1000.0);
    }

    pub fn median(&self, name: &str) -> f64 {
        self.series[name].percentile(50)
    }

    pub fn target(&mut self, name: &str, measured: f64, at_most: f64) {
        self.targets.push(Target {
            name: name.into(),
            measured,
            at_most,
            met: measured <= at_most,
        });
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = if self.emulated_host {
            "an emulated host: compare ratios, not times"
        } else {
            &self.cpu
        };
        writeln!(
            f,
            "{} rounds on {host}\n\n{:56}{:>10}{:>10}{:>10}",
            self.rounds, "", "p50", "p95", "p99"
        )?;
        for (name, series) in &self.series {
            let [p50, p95, p99] = [50, 95, 99].map(|percent| series.percentile(percent));
            writeln!(f, "{name:56}{p50:10.1}{p95:10.1}{p99:10.1}")?;
        }
        writeln!(f, "\n{:56}{:>10}{:>10}", "Target", "measured", "at most")?;
        for Target { name, measured, at_most, met } in &self.targets {
            writeln!(
                f,
                "{name:56}{measured:10.2}{at_most:10.2}{:>10}",
                if *met { "met" } else { "MISSED" }
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_samples_by_nearest_rank() {
        let series = Series((1..=20).rev().map(f64::from).collect());
        assert_eq!([50, 95, 99].map(|percent| series.percentile(percent)), [10.0, 19.0, 20.0]);
    }
}
