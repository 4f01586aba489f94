//! The command line.

use std::net::{Ipv6Addr, SocketAddr};

use sandboxrun_crds::names::DEFAULT_NAMESPACE;

/// Binds SandboxRuns to nodes. Reaches the API server through KUBECONFIG, or as its pod.
#[derive(Debug, clap::Parser)]
#[command(version)]
pub struct Options {
    /// The namespace of the Leases and of the agents' service account.
    #[arg(long, env = "SANDBOXRUN_NAMESPACE", default_value = DEFAULT_NAMESPACE)]
    pub namespace: String,
    /// This replica's name in the Lease. No two live replicas may share it.
    #[arg(long, env = "SANDBOXRUN_POD_NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub pod_name: String,
    /// Where to listen for agents.
    #[arg(long, env = "SANDBOXRUN_LINK_LISTEN", value_name = "ADDR:PORT")]
    pub link_listen: SocketAddr,
    /// Where agents reach that socket.
    #[arg(long, env = "SANDBOXRUN_LINK_ADVERTISE", value_name = "HOST:PORT", value_parser = host_and_port)]
    pub link_advertise: String,
    /// Where to serve /healthz and /readyz.
    #[arg(long, env = "SANDBOXRUN_HEALTH_LISTEN", value_name = "ADDR:PORT")]
    pub health_listen: SocketAddr,
    /// The only service account whose tokens may open a link.
    #[arg(long, env = "SANDBOXRUN_AGENT_SERVICE_ACCOUNT", default_value = "sandboxrun-agent")]
    pub agent_service_account: String,
}

/// Adds the brackets that `$(POD_IP):7443` lacks on an IPv6 cluster.
fn host_and_port(text: &str) -> Result<String, &'static str> {
    let (host, port) = text
        .rsplit_once(':')
        .filter(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok_and(|port| port > 0))
        .ok_or("must be HOST:PORT")?;
    Ok(if host.parse::<Ipv6Addr>().is_ok() { format!("[{host}]:{port}") } else { text.to_owned() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advertised_address_is_one_that_agents_can_dial() {
        for (given, expected) in [
            ("10.1.2.3:7443", Some("10.1.2.3:7443")),
            ("fd00::1:7443", Some("[fd00::1]:7443")),
            ("[fd00::1]:7443", Some("[fd00::1]:7443")),
            ("controller:7443", Some("controller:7443")),
            ("controller", None),
            (":7443", None),
            ("controller:0", None),
        ] {
            assert_eq!(host_and_port(given).ok().as_deref(), expected, "{given}");
        }
    }
}
