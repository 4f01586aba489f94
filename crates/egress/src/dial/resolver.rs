//! Looks up exactly the name that was allowed: no search list, and no /etc/hosts.

use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::time::Duration;

use futures::future::{Either, select};
use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig};
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::rr::{self, RecordType};
use hickory_resolver::{TokioResolver, system_conf};
use tokio::time::timeout;

use crate::rules::Name;
use crate::{Reason, SettingsError};

const QUERY_TIMEOUT: Duration = Duration::from_secs(2);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);
/// How long one address family is waited for, once the other has addresses.
const STRAGGLER_TIMEOUT: Duration = Duration::from_millis(250);
const CACHED_ANSWERS: u64 = 1024;
const MAX_TTL: Duration = Duration::from_secs(300);
const MAX_NEGATIVE_TTL: Duration = Duration::from_secs(5);

type Found = Result<Vec<IpAddr>, Reason>;

pub(super) struct Resolver(TokioResolver);

impl Resolver {
    pub fn new(nameservers: &[SocketAddr]) -> Result<Self, SettingsError> {
        let servers = match nameservers {
            [] => system_nameservers(),
            given => given.iter().map(nameserver).collect(),
        };
        let config = ResolverConfig::from_name_servers(servers);
        let mut builder =
            TokioResolver::builder_with_config(config, TokioRuntimeProvider::default());
        let options = builder.options_mut();
        options.use_hosts_file = ResolveHosts::Never;
        options.timeout = QUERY_TIMEOUT;
        options.cache_size = CACHED_ANSWERS;
        options.positive_max_ttl = Some(MAX_TTL);
        options.negative_max_ttl = Some(MAX_NEGATIVE_TTL);
        builder.build().map(Self).map_err(|error| SettingsError::Resolver(error.to_string()))
    }

    /// At least one address. The families take turns, IPv4 first: many clusters have no other.
    pub async fn resolve(&self, name: &Name) -> Found {
        let absolute = rr::Name::from_labels(name.as_str().split('.').map(str::as_bytes));
        let absolute = absolute.map_err(|_| Reason::BadHost)?;
        let v4 = pin!(self.query(absolute.clone(), RecordType::A));
        let v6 = pin!(self.query(absolute, RecordType::AAAA));
        let (Either::Left((first, other)) | Either::Right((first, other))) = select(v4, v6).await;
        let patience = if first.is_ok() { STRAGGLER_TIMEOUT } else { LOOKUP_TIMEOUT };
        merge(first, timeout(patience, other).await.unwrap_or(Err(Reason::Unresolved)))
    }

    async fn query(&self, name: rr::Name, kind: RecordType) -> Found {
        match timeout(LOOKUP_TIMEOUT, self.0.lookup(name, kind)).await {
            Ok(Ok(lookup)) => {
                let addresses = lookup.answers().iter().filter_map(|record| record.data.ip_addr());
                let addresses: Vec<_> = addresses.map(|address| address.to_canonical()).collect();
                if addresses.is_empty() { Err(Reason::NotFound) } else { Ok(addresses) }
            }
            Ok(Err(error)) if error.is_no_records_found() => Err(Reason::NotFound),
            _ => Err(Reason::Unresolved),
        }
    }
}

fn merge(one: Found, other: Found) -> Found {
    match (one, other) {
        (Err(Reason::NotFound), Err(reason)) | (Err(reason), Err(_)) => Err(reason),
        (one, other) => {
            let families = [one, other].into_iter().flatten();
            let mut ranked: Vec<_> =
                families.flat_map(|list| list.into_iter().enumerate()).collect();
            ranked.sort_by_key(|(rank, address)| (*rank, address.is_ipv6()));
            Ok(ranked.into_iter().map(|(_, address)| address).collect())
        }
    }
}

fn nameserver(address: &SocketAddr) -> NameServerConfig {
    let mut server = NameServerConfig::udp_and_tcp(address.ip());
    server.connections.iter_mut().for_each(|connection| connection.port = address.port());
    server
}

/// A node with none still runs programs that need no network.
fn system_nameservers() -> Vec<NameServerConfig> {
    system_conf::read_system_conf().map(|(config, _)| config.name_servers).unwrap_or_else(|error| {
        tracing::warn!(%error, "no name servers in /etc/resolv.conf, so no name will resolve");
        Vec::new()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(list: &str) -> Found {
        Ok(list.split(' ').map(|address| address.parse().unwrap()).collect())
    }

    #[test]
    fn families_take_turns_and_only_two_noes_are_a_no() {
        let merged = merge(found("::1 ::2"), found("10.0.0.1 10.0.0.2 10.0.0.3"));
        assert_eq!(merged, found("10.0.0.1 ::1 10.0.0.2 ::2 10.0.0.3"));
        assert_eq!(merge(Err(Reason::Unresolved), found("::1")), found("::1"));
        assert_eq!(merge(Err(Reason::NotFound), Err(Reason::NotFound)), Err(Reason::NotFound));
        assert_eq!(merge(Err(Reason::NotFound), Err(Reason::Unresolved)), Err(Reason::Unresolved));
        assert_eq!(merge(Err(Reason::Unresolved), Err(Reason::NotFound)), Err(Reason::Unresolved));
    }
}
