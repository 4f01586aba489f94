//! The command line.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::Parser;
use sandboxrun_crds::{Bytes, Duration, Millicores, names};

/// Runs the SandboxRuns that are bound to this node, each in a KVM microVM.
#[derive(Debug, Parser)]
#[command(name = "sandboxrun-node-agent", version)]
pub struct Flags {
    /// The namespace of the release, which holds the Leases
    #[arg(long, env = "SANDBOXRUN_NAMESPACE", default_value = names::DEFAULT_NAMESPACE)]
    pub namespace: String,

    /// The name of this Node
    #[arg(long, env = "SANDBOXRUN_NODE_NAME", value_parser = node_name)]
    pub node_name: String,

    /// The folder for the journal, images, snapshots and disks. It must outlive the agent
    #[arg(long, env = "SANDBOXRUN_STATE_DIR", default_value = "/var/lib/sandboxrun")]
    pub state_dir: PathBuf,

    /// The folder that holds vmlinux and initramfs.cpio
    #[arg(long, env = "SANDBOXRUN_GUEST_DIR", default_value = "/usr/share/sandboxrun")]
    pub guest_dir: PathBuf,

    /// The VMM [default: sandboxrun-vmm beside this program]
    #[arg(long, env = "SANDBOXRUN_VMM")]
    pub vmm: Option<PathBuf>,

    /// The KVM device
    #[arg(long, env = "SANDBOXRUN_KVM_DEVICE", default_value = "/dev/kvm")]
    pub kvm_device: PathBuf,

    /// A token bound to this pod, with the audience sandboxrun.dev/link. Read at each connect
    #[arg(long, env = "SANDBOXRUN_LINK_TOKEN_FILE")]
    pub link_token_file: PathBuf,

    /// A JSON list of {host, mirror, caBundle, plainHttp}
    #[arg(long, env = "SANDBOXRUN_REGISTRIES_FILE")]
    pub registries_file: Option<PathBuf>,

    /// CPU for VMs [default: the limit of the agent's cgroup, else the machine's]
    #[arg(long, env = "SANDBOXRUN_CPU")]
    pub cpu: Option<Millicores>,

    /// Memory for VMs [default: what the agent's cgroup leaves, else the machine]
    #[arg(long, env = "SANDBOXRUN_MEMORY")]
    pub memory: Option<Bytes>,

    /// The size past which unused images are evicted
    #[arg(long, env = "SANDBOXRUN_IMAGE_CACHE_SIZE", default_value_t = Bytes(images().cache_bytes))]
    pub image_cache_size: Bytes,

    /// The largest image, unpacked
    #[arg(long, env = "SANDBOXRUN_MAX_IMAGE_SIZE", default_value_t = Bytes(images().image_bytes))]
    pub max_image_size: Bytes,

    /// The most files, folders and links in an image
    #[arg(long, env = "SANDBOXRUN_MAX_IMAGE_ENTRIES", default_value_t = images().image_entries)]
    pub max_image_entries: u64,

    /// The size past which snapshots that no template holds are evicted
    #[arg(long, env = "SANDBOXRUN_CHECKPOINT_CACHE_SIZE", default_value = "20Gi")]
    pub checkpoint_cache_size: Bytes,

    /// How long the node may be out of touch before its runs are lost: 5s to 1h, in whole seconds
    #[arg(long, env = "SANDBOXRUN_LEASE_DURATION", default_value = "40s", value_parser = lease)]
    pub lease_duration: Duration,

    /// How long programs may go on after SIGTERM. The agent needs up to 10s more
    #[arg(long, env = "SANDBOXRUN_SHUTDOWN_GRACE", default_value = "60s")]
    pub shutdown_grace: Duration,

    /// Where to serve /healthz and /readyz [default: nowhere]
    #[arg(long, env = "SANDBOXRUN_HEALTH_LISTEN", value_name = "ADDR:PORT")]
    pub health_listen: Option<SocketAddr>,
}

impl Flags {
    pub fn image_limits(&self) -> sandboxrun_images::Limits {
        sandboxrun_images::Limits {
            cache_bytes: self.image_cache_size.0,
            image_bytes: self.max_image_size.0,
            image_entries: self.max_image_entries,
            ..images()
        }
    }
}

fn images() -> sandboxrun_images::Limits {
    sandboxrun_images::Limits::default()
}

/// The name goes into a field selector, where an empty one would match every unbound run.
fn node_name(text: &str) -> Result<String, &'static str> {
    let plain = text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'));
    let valid = plain && (1..=253).contains(&text.len());
    valid.then(|| text.into()).ok_or("must be 1 to 253 lower-case letters, digits, '-' and '.'")
}

/// A Lease counts whole seconds.
fn lease(text: &str) -> Result<Duration, String> {
    let duration = text.parse::<Duration>().map_err(|error| error.to_string())?;
    let millis = duration.as_millis();
    let valid = millis.is_multiple_of(1000) && (5..=3600).contains(&(millis / 1000));
    valid.then_some(duration).ok_or_else(|| "must be whole seconds, from 5s to 1h".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(extra: &[&str]) -> Result<Flags, clap::Error> {
        Flags::try_parse_from(["agent", "--link-token-file=token"].iter().chain(extra))
    }

    #[test]
    fn quantities_are_read_as_in_a_run() {
        let flags = parse(&["--node-name=a", "--cpu=1.5", "--memory=2Gi"]).unwrap();
        assert_eq!((flags.cpu, flags.memory), (Some(Millicores(1500)), Some(Bytes::gibi(2))));
        assert_eq!(flags.image_limits().cache_bytes, images().cache_bytes);
    }

    #[test]
    fn a_bad_value_is_refused_with_its_flag() {
        for (flag, arguments) in [
            ("--node-name", &["--node-name="][..]),
            ("--node-name", &["--node-name=a,b"]),
            ("--memory", &["--node-name=a", "--memory=512m"]),
            ("--lease-duration", &["--node-name=a", "--lease-duration=1s"]),
            ("--lease-duration", &["--node-name=a", "--lease-duration=5500ms"]),
        ] {
            let error = parse(arguments).unwrap_err().to_string();
            assert!(error.contains(flag), "{error}");
        }
    }
}
