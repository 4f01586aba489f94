//! Rewrites `crds/sandboxruns.yaml` from the Rust types.

const HEADER: &str = "# Generated from crds/src. To update: cargo run --release -p sandboxrun-crds --example generate";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let yaml = serde_saphyr::to_string(&sandboxrun_crds::sandbox_run_definition())?;
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/sandboxruns.yaml");
    Ok(std::fs::write(path, format!("{HEADER}\n{yaml}"))?)
}
