//! From an allowed host to a socket. The address that the guard saw is the one that is dialled.

mod resolver;
mod upstream;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use ipnet::IpNet;
use nix::sys::socket::{setsockopt, sockopt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::guard::Guard;
use crate::rules::{Endpoint, Host};
use crate::{Reason, Settings, SettingsError, lock};
use resolver::Resolver;
pub use upstream::UpstreamProxy;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long one address has before the next is tried beside it (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 6;
const KEEPALIVE_SECONDS: u32 = 60;
/// How long the list of this node's own addresses is used.
const INTERFACES_LIFETIME: Duration = Duration::from_secs(5);
/// How long the node's resolver has to object, where the upstream proxy resolves names.
const OBJECTION_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Dialer {
    resolver: Resolver,
    upstream: Option<UpstreamProxy>,
    /// With the time at which the node's addresses were read.
    guard: Mutex<(Guard, Instant)>,
}

pub(crate) struct Dialled {
    pub stream: TcpStream,
    /// Unknown if the upstream proxy chose it.
    pub address: Option<IpAddr>,
}

impl Dialer {
    pub fn new(settings: Settings) -> Result<Self, SettingsError> {
        let node = own_addresses().map_err(SettingsError::Interfaces)?;
        let guard = Guard { node, cluster: Vec::new(), denied: settings.denied_networks };
        Ok(Self {
            resolver: Resolver::new(&settings.nameservers)?,
            upstream: settings.upstream_proxy,
            guard: Mutex::new((guard, Instant::now())),
        })
    }

    pub fn set_cluster_networks(&self, networks: Vec<IpNet>) {
        lock(&self.guard).0.cluster = networks;
    }

    pub fn check(&self, address: IpAddr, allowed_private: &[IpNet]) -> Result<(), Reason> {
        self.fresh_guard().0.check(address, allowed_private)
    }

    fn fresh_guard(&self) -> MutexGuard<'_, (Guard, Instant)> {
        let mut state = lock(&self.guard);
        if state.1.elapsed() > INTERFACES_LIFETIME {
            state.1 = Instant::now();
            match own_addresses() {
                Ok(addresses) => state.0.node = addresses,
                Err(error) => tracing::warn!(%error, "cannot list this node's addresses again"),
            }
        }
        state
    }

    /// The host's addresses that pass the guard. None at all if the upstream proxy is to find one.
    pub async fn locate(&self, host: &Host, allowed: &[IpNet]) -> Result<Vec<IpAddr>, Reason> {
        let name = match host {
            Host::Name(name) => name,
            Host::Address(address) => {
                return self.check(*address, allowed).map(|()| vec![*address]);
            }
        };
        if self.upstream.as_ref().is_some_and(|upstream| upstream.resolves(host)) {
            let found = timeout(OBJECTION_TIMEOUT, self.resolver.resolve(name)).await;
            let found = found.ok().and_then(Result::ok).unwrap_or_default();
            // The upstream proxy might choose any of them.
            found.iter().try_for_each(|address| self.check(*address, allowed))?;
            return Ok(found);
        }
        let mut objection = Reason::NotFound;
        let mut found = self.resolver.resolve(name).await?;
        found
            .retain(|address| self.check(*address, allowed).map_err(|why| objection = why).is_ok());
        if found.is_empty() { Err(objection) } else { Ok(found) }
    }

    pub async fn dial(&self, endpoint: &Endpoint, allowed: &[IpNet]) -> Result<Dialled, Reason> {
        let addresses = self.locate(&endpoint.host, allowed).await?;
        if let Some(upstream) = &self.upstream
            && upstream.resolves(&endpoint.host)
            && !upstream.is_bypassed(endpoint, &addresses)
        {
            return Ok(Dialled {
                stream: in_time(upstream.tunnel(endpoint)).await?,
                address: None,
            });
        }
        let attempts = addresses.into_iter().map(|address| async move {
            Ok(Dialled { stream: self.reach(endpoint, address).await?, address: Some(address) })
        });
        in_time(race(attempts)).await
    }

    /// Connects to one address of the endpoint, which has passed the guard.
    async fn reach(&self, endpoint: &Endpoint, address: IpAddr) -> Result<TcpStream, Reason> {
        match self.upstream.as_ref().filter(|proxy| !proxy.is_bypassed(endpoint, &[address])) {
            Some(proxy) => {
                proxy.tunnel(&Endpoint { host: Host::Address(address), ..*endpoint }).await
            }
            None => connect((address, endpoint.port).into()).await,
        }
    }

    pub async fn dial_trusted(&self, endpoint: &Endpoint) -> Result<TcpStream, Reason> {
        in_time(async {
            let found = system_lookup(endpoint).await;
            let addresses: Vec<_> = found.iter().flatten().map(SocketAddr::ip).collect();
            let is_local = addresses.iter().any(IpAddr::is_loopback);
            match &self.upstream {
                Some(proxy) if !is_local && !proxy.is_bypassed(endpoint, &addresses) => {
                    proxy.tunnel(endpoint).await
                }
                _ => race(found?.into_iter().map(connect)).await,
            }
        })
        .await
    }
}

/// For the operator's own hosts, which may need /etc/hosts or the search list.
async fn system_lookup(endpoint: &Endpoint) -> Result<Vec<SocketAddr>, Reason> {
    let found = tokio::net::lookup_host(endpoint.to_string()).await;
    found.map(Vec::from_iter).map_err(|error| Reason::Unreachable(error.to_string()))
}

async fn connect(address: SocketAddr) -> Result<TcpStream, Reason> {
    let attempt = async {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        // The program's own keep-alive probes end in its guest.
        setsockopt(&stream, sockopt::KeepAlive, &true)?;
        setsockopt(&stream, sockopt::TcpKeepIdle, &KEEPALIVE_SECONDS)?;
        Ok(stream)
    };
    attempt.await.map_err(|error: io::Error| Reason::Unreachable(error.kind().to_string()))
}

async fn in_time<T>(work: impl Future<Output = Result<T, Reason>>) -> Result<T, Reason> {
    let result = timeout(CONNECT_TIMEOUT, work).await;
    result.unwrap_or_else(|_| Err(Reason::Unreachable("timed out".into())))
}

/// The first attempt to succeed. Each starts once the one before has failed, or had its head start.
async fn race<T>(
    attempts: impl Iterator<Item = impl Future<Output = Result<T, Reason>>>,
) -> Result<T, Reason> {
    let mut waiting = attempts.take(MAX_ADDRESSES).fuse();
    let mut running = FuturesUnordered::new();
    let mut first_failure = None;
    loop {
        running.extend(waiting.next());
        tokio::select! {
            result = running.next() => match result {
                Some(Ok(winner)) => return Ok(winner),
                Some(Err(failure)) => _ = first_failure.get_or_insert(failure),
                None => return Err(first_failure.unwrap_or(Reason::NotFound)),
            },
            () = sleep(HEAD_START) => {}
        }
    }
}

fn own_addresses() -> nix::Result<Vec<IpNet>> {
    let addresses = nix::ifaddrs::getifaddrs()?.filter_map(|interface| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|socket| IpAddr::V4(socket.ip()));
        v4.or_else(|| address.as_sockaddr_in6().map(|socket| IpAddr::V6(socket.ip())))
    });
    Ok(addresses.map(IpNet::from).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn fake_attempt((millis, works): (u64, bool)) -> Result<u64, Reason> {
        sleep(Duration::from_millis(millis)).await;
        if works { Ok(millis) } else { Err(Reason::Unreachable(millis.to_string())) }
    }

    #[tokio::test(start_paused = true)]
    async fn a_dead_address_costs_at_most_its_head_start() {
        for (attempts, expected, millis) in [
            (vec![(10, true), (1, true)], Ok(10), 10),
            (vec![(5, false), (10, true)], Ok(10), 15),
            (vec![(60_000, true), (10, true)], Ok(10), 260),
            (vec![(900, true), (5, false)], Ok(900), 900),
            (vec![(5, false), (6, false)], Err(Reason::Unreachable("5".into())), 11),
            (vec![(60_000, true)], Err(Reason::Unreachable("timed out".into())), 10_000),
        ] {
            let start = tokio::time::Instant::now();
            assert_eq!(in_time(race(attempts.into_iter().map(fake_attempt))).await, expected);
            assert_eq!(start.elapsed().as_millis(), millis);
        }
    }

    #[test]
    fn the_nodes_own_addresses_are_found() {
        assert!(own_addresses().unwrap().contains(&"127.0.0.1/32".parse().unwrap()));
    }
}
