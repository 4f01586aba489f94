//! The HTTP client's settings, and bounded reads of its responses.

use std::time::Duration;

use reqwest::{Client, ClientBuilder, NoProxy, Proxy, Response, redirect};

use super::RegistryError;
use super::address::GuardedResolver;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// For a response's headers, for a whole document, and for each step of a blob.
pub(super) const STALL_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) fn build(tls: rustls::ClientConfig) -> reqwest::Result<Client> {
    builder(tls, |name| std::env::var(name).ok())?.build()
}

fn builder(
    tls: rustls::ClientConfig,
    environment: impl Fn(&str) -> Option<String>,
) -> reqwest::Result<ClientBuilder> {
    let variable = |name: &str| {
        let spellings = [name.to_owned(), name.to_lowercase()];
        spellings.iter().find_map(|name| environment(name).filter(|value| !value.is_empty()))
    };
    // A proxy's loopback is not ours, so Go's programs never send it there either.
    let direct = format!("localhost,127.0.0.0/8,::1,{}", variable("NO_PROXY").unwrap_or_default());
    let proxies =
        [variable("HTTPS_PROXY").map(Proxy::https), variable("HTTP_PROXY").map(Proxy::http)];
    let mut builder = Client::builder()
        .user_agent(concat!("sandboxrun/", env!("CARGO_PKG_VERSION")))
        .tls_backend_preconfigured(tls)
        .dns_resolver(GuardedResolver)
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(Duration::from_secs(30))
        .pool_max_idle_per_host(4)
        .no_proxy();
    for proxy in proxies.into_iter().flatten() {
        builder = builder.proxy(proxy?.no_proxy(NoProxy::from_string(&direct)));
    }
    Ok(builder)
}

/// The whole body, or `None` if it is longer than `limit`.
pub(super) async fn read_body(
    mut response: Response,
    limit: u64,
) -> Result<Option<Vec<u8>>, RegistryError> {
    let read = async {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            if (body.len() + chunk.len()) as u64 > limit {
                return Ok(None);
            }
            body.extend_from_slice(&chunk);
        }
        Ok(Some(body))
    };
    tokio::time::timeout(STALL_TIMEOUT, read).await.map_err(|_| RegistryError::stalled())?
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncBufReadExt, BufReader};
    use tokio::net::TcpListener;

    use super::*;
    use crate::registry::tls;

    /// Whether a request for `host` reaches the proxy as a CONNECT, rather than the registry.
    async fn is_proxied(host: &str, no_proxy: &str) -> bool {
        let fake_proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let fake_registry = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = fake_registry.local_addr().unwrap();
        let environment = |name: &str| match name {
            "https_proxy" => Some(format!("http://{}", fake_proxy.local_addr().unwrap())),
            "NO_PROXY" => Some(no_proxy.to_owned()),
            _ => None,
        };
        let tls = tls::client_config(rustls::RootCertStore::empty(), Vec::new()).unwrap();
        let client = builder(tls, environment).unwrap().resolve(host, address).build().unwrap();
        tokio::spawn(client.get(format!("https://{host}:{}/v2/", address.port())).send());
        tokio::select! {
            _ = fake_registry.accept() => false,
            accepted = fake_proxy.accept() => {
                let line = BufReader::new(accepted.unwrap().0).lines().next_line().await;
                line.unwrap().unwrap().starts_with(&format!("CONNECT {host}:"))
            }
        }
    }

    #[tokio::test]
    async fn the_proxy_carries_all_but_loopback_and_its_exceptions() {
        assert!(is_proxied("registry.test", "").await);
        assert!(!is_proxied("registry.test", "other.test,.test").await);
        assert!(!is_proxied("127.0.0.1", "").await);
    }
}
