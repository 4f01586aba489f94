//! Rewrites `crds/*.yaml` from the Rust types.

const HEADER: &str = "# Generated from crds/src. To update: cargo run --release -p sandboxrun-crds --example generate";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for definition in sandboxrun_crds::definitions() {
        let path = format!("{}/{}.yaml", env!("CARGO_MANIFEST_DIR"), definition.spec.names.plural);
        std::fs::write(path, format!("{HEADER}\n{}", serde_saphyr::to_string(&definition)?))?;
    }
    Ok(())
}
