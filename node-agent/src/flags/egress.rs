//! The flags that set up the proxy.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::{fs, io};

use clap::Args;
use ipnet::IpNet;
use sandboxrun_egress::{Proxy, Settings, SettingsError, UpstreamProxy};
use sandboxrun_rpc::Secret;

const DNS_PORT: u16 = 53;

#[derive(Debug, Args)]
pub struct EgressFlags {
    /// A resolver for the names that runs may reach. Repeatable [default: those of resolv.conf]
    #[arg(long, env = "SANDBOXRUN_DNS_SERVER", value_name = "ADDR[:PORT]")]
    #[arg(value_delimiter = ',', value_parser = nameserver)]
    dns_server: Vec<SocketAddr>,

    /// Certificates in PEM that the proxy, guests and S3 clients trust, beside the system's
    #[arg(long, env = "SANDBOXRUN_TRUSTED_ROOTS_FILE")]
    trusted_roots_file: Option<PathBuf>,

    /// An HTTP proxy for all that leaves. If it has a password, prefer the variable
    #[arg(long, env = "SANDBOXRUN_UPSTREAM_PROXY", value_name = "URL")]
    #[arg(hide_env_values = true, value_parser = secret)]
    upstream_proxy: Option<Secret>,

    /// Names and networks that do not go through --upstream-proxy, separated by commas
    #[arg(long, env = "SANDBOXRUN_UPSTREAM_NO_PROXY", value_name = "LIST")]
    upstream_no_proxy: Vec<String>,

    /// A network that counts as private, beside the usual ones and the cluster's. Repeatable
    #[arg(long, env = "SANDBOXRUN_DENIED_CIDR", value_name = "CIDR")]
    #[arg(value_delimiter = ',', value_parser = network)]
    denied_cidr: Vec<IpNet>,
}

#[derive(Debug, thiserror::Error)]
pub enum EgressFlagError {
    #[error("cannot read --trusted-roots-file {0}: {1}")]
    Roots(PathBuf, io::Error),
    #[error("cannot use {flag}: {0}", flag = flag(.0))]
    Settings(SettingsError),
}

impl EgressFlags {
    pub fn proxy(&self) -> Result<Proxy, EgressFlagError> {
        Proxy::new(self.settings()?).map_err(EgressFlagError::Settings)
    }

    fn settings(&self) -> Result<Settings, EgressFlagError> {
        let read = |path: &PathBuf| match fs::read_to_string(path) {
            Ok(text) => Ok(text.trim_start_matches('\u{feff}').to_owned()),
            Err(error) => Err(EgressFlagError::Roots(path.clone(), error)),
        };
        let url = self.upstream_proxy.as_ref().map(Secret::expose).filter(|url| !url.is_empty());
        let upstream = url.map(|url| UpstreamProxy::new(url, &self.upstream_no_proxy));
        Ok(Settings {
            nameservers: self.dns_server.clone(),
            trusted_roots: self.trusted_roots_file.as_ref().map(read).transpose()?,
            upstream_proxy: upstream.transpose().map_err(EgressFlagError::Settings)?,
            denied_networks: self.denied_cidr.clone(),
            ..Settings::default()
        })
    }
}

fn flag(error: &SettingsError) -> &'static str {
    match error {
        SettingsError::UpstreamProxy(_) => "--upstream-proxy",
        SettingsError::NoProxy(_) => "--upstream-no-proxy",
        SettingsError::TrustedRoots(_) => "--trusted-roots-file",
        SettingsError::Resolver(_) => "--dns-server, or resolv.conf without it",
        _ => "the node's network",
    }
}

/// It is checked later, since clap would quote it in an error.
fn secret(text: &str) -> Result<Secret, Infallible> {
    Ok(Secret::new(text.trim_start_matches('\u{feff}').trim()))
}

fn nameserver(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim();
    let server = text.parse().or_else(|_| text.parse().map(|ip| SocketAddr::new(ip, DNS_PORT)));
    let server = server.ok().filter(|server| server.port() != 0);
    server.ok_or("must be an IP address and optionally a port, as in 192.0.2.1:53")
}

fn network(text: &str) -> Result<IpNet, &'static str> {
    let text = text.trim();
    let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    network.map(|network| network.trunc()).map_err(|_| "must be a CIDR, as in 192.0.2.0/24")
}

#[cfg(test)]
mod tests {
    use crate::flags::tests::parse;

    #[test]
    fn lists_are_read_as_people_write_them() {
        let servers = ["--dns-server=127.0.0.1, ::1", "--dns-server=[::1]:5353"];
        let networks = "--denied-cidr=192.0.2.7/24, 2001:DB8::1";
        let flags = parse(&["--node-name=a", servers[0], servers[1], networks]).unwrap();
        let settings = flags.egress.settings().unwrap();
        assert_eq!(format!("{:?}", settings.nameservers), "[127.0.0.1:53, [::1]:53, [::1]:5353]");
        assert_eq!(format!("{:?}", settings.denied_networks), "[192.0.2.0/24, 2001:db8::1/128]");
    }

    #[tokio::test]
    async fn a_bad_setting_is_refused_with_its_flag_and_without_its_password() {
        let no_roots = concat!("--trusted-roots-file=", env!("CARGO_MANIFEST_PATH"));
        for arguments in [
            &["--trusted-roots-file=/no/such/file"][..],
            &[no_roots],
            &["--upstream-proxy=socks5://me:hunter2@127.0.0.1:1"],
            &["--upstream-no-proxy=10.0.0.0/33", "--upstream-proxy=http://me:hunter2@127.0.0.1:1"],
        ] {
            let flags =
                parse(&[&["--node-name=a", "--dns-server=127.0.0.1:1"], arguments].concat());
            let flags = flags.unwrap();
            let error = flags.egress.proxy().err().unwrap().to_string();
            assert!(error.contains(arguments[0].split('=').next().unwrap()), "{error}");
            assert!(!format!("{error} {flags:?}").contains("hunter2"));
        }
    }
}
