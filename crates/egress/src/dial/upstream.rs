//! An HTTP proxy between the node and the world, used by CONNECT.

use std::io;
use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use url::Url;

use super::{connect, race, system_lookup};
use crate::http::MAX_HEADERS;
use crate::rules::{Endpoint, Host, Scope};
use crate::{Destination, Reason, Secret, SettingsError};

const MAX_REPLY: usize = 16 << 10;

#[derive(Clone, Debug)]
pub struct UpstreamProxy {
    endpoint: Endpoint,
    /// In base64.
    login: Option<Secret>,
    /// Whether it is given names to resolve, in place of addresses that were checked.
    takes_names: bool,
    bypass: Vec<(Destination, Option<u16>)>,
}

impl UpstreamProxy {
    /// `url` is `http://[user:password@]host[:port][?connect=name]`. Each of `no_proxy` may be a
    /// list with commas, in which a name also stands for all below it, as in `NO_PROXY`.
    pub fn new(url: &str, no_proxy: &[String]) -> Result<Self, SettingsError> {
        let invalid = SettingsError::UpstreamProxy;
        let url = Url::parse(url.trim_start_matches('\u{feff}')).ok();
        let url = url.filter(|url| url.scheme() == "http" && url.path() == "/");
        let url = url.ok_or(invalid("must have the form http://[USER:PASSWORD@]HOST[:PORT]"))?;
        let host = Host::parse(url.host_str().unwrap_or_default().as_bytes());
        let host = host.map_err(|_| invalid("has a host that is not valid"))?;
        let takes_names = match url.query() {
            None | Some("connect=address") => false,
            Some("connect=name") => true,
            Some(_) => return Err(invalid("may only end in ?connect=name or ?connect=address")),
        };
        let login = (!url.username().is_empty() || url.password().is_some()).then(|| {
            let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
            Secret::new(STANDARD.encode(Vec::from_iter(percent_decode_str(&pair))))
        });
        let mut bypass = Vec::new();
        let entries = no_proxy.iter().flat_map(|list| list.split(',')).map(str::trim);
        for entry in entries.filter(|entry| !entry.is_empty()) {
            bypass.extend(parse_bypass(entry).ok_or_else(|| SettingsError::NoProxy(entry.into()))?);
        }
        let endpoint = Endpoint { host, port: url.port().unwrap_or(80) };
        Ok(Self { endpoint, login, takes_names, bypass })
    }

    /// Whether this host need not resolve on the node.
    pub(super) fn resolves(&self, host: &Host) -> bool {
        self.takes_names && matches!(host, Host::Name(_)) && !self.is_listed(host, None)
    }

    pub(super) fn is_bypassed(&self, endpoint: &Endpoint, addresses: &[IpAddr]) -> bool {
        let port = Some(endpoint.port);
        self.is_listed(&endpoint.host, port)
            || addresses.iter().any(|address| self.is_listed(&Host::Address(*address), port))
    }

    fn is_listed(&self, host: &Host, port: Option<u16>) -> bool {
        self.bypass.iter().any(|(destination, only_port)| {
            destination.closeness(host).is_some() && (only_port.is_none() || *only_port == port)
        })
    }

    pub(super) async fn tunnel(&self, target: &Endpoint) -> Result<TcpStream, Reason> {
        let reached =
            async { race(system_lookup(&self.endpoint).await?.into_iter().map(connect)).await };
        let mut stream =
            reached.await.map_err(|_| Reason::UpstreamProxy("cannot be reached".into()))?;
        let mut request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n").into_bytes();
        if let Some(login) = &self.login {
            request.extend([b"Proxy-Authorization: Basic ", login.reveal(), b"\r\n"].concat());
        }
        request.extend(b"\r\n");
        match ask(&mut stream, &request).await {
            Ok(200..300) => Ok(stream),
            Ok(status) => Err(Reason::UpstreamProxy(format!("answered {status}"))),
            Err(error) => {
                Err(Reason::UpstreamProxy(format!("gave no valid reply: {}", error.kind())))
            }
        }
    }
}

/// The reply's status. What follows its head is the server's, and stays in the socket.
async fn ask(stream: &mut TcpStream, request: &[u8]) -> io::Result<u16> {
    stream.write_all(request).await?;
    let mut reply = vec![0; MAX_REPLY];
    let mut taken = 0;
    loop {
        let seen = taken + stream.peek(&mut reply[taken..]).await?;
        if seen == taken {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Response::new(&mut headers);
        let (end, status) = match head.parse(&reply[..seen]) {
            Ok(httparse::Status::Complete(end)) => (end, head.code),
            Ok(httparse::Status::Partial) => (seen, None),
            Err(_) => return Err(io::ErrorKind::InvalidData.into()),
        };
        stream.read_exact(&mut reply[taken..end]).await?;
        if let Some(status) = status {
            return Ok(status);
        }
        taken = end;
    }
}

fn parse_bypass(entry: &str) -> Option<Vec<(Destination, Option<u16>)>> {
    let parse = |text: &str| text.strip_prefix('.').unwrap_or(text).parse::<Destination>().ok();
    let (destination, port) = match parse(entry) {
        Some(destination) => (destination, None),
        None => {
            let (host, port) = entry.rsplit_once(':')?;
            (parse(host)?, Some(port.parse().ok()?))
        }
    };
    let also = match &destination.0 {
        Scope::Exactly(name) => vec![Destination(Scope::Below(name.clone()))],
        Scope::AnyName => vec![parse("0.0.0.0/0")?, parse("::/0")?],
        Scope::Below(_) | Scope::Network(_) => Vec::new(),
    };
    Some(also.into_iter().chain([destination]).map(|each| (each, port)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_read_and_its_password_never_shown() {
        let proxy = UpstreamProxy::new("http://me:hunter%402@Proxy.test:3128\n", &[]).unwrap();
        assert_eq!(proxy.endpoint, Endpoint::fake("proxy.test", 3128));
        assert_eq!(
            proxy.login.as_ref().unwrap().reveal(),
            STANDARD.encode("me:hunter@2").as_bytes()
        );
        assert!(!format!("{proxy:?}").contains("hunter"));
        for url in [
            "https://me:hunter2@p.test",
            "me:hunter2@p.test:1",
            "http://me:hunter2@p.test/x",
            "http://me:hunter2@p.test?x",
            "http://me:hunter2@p.test:99999",
        ] {
            let message = UpstreamProxy::new(url, &[]).unwrap_err().to_string();
            assert!(!message.contains("hunter"), "{message}");
        }
    }

    #[test]
    fn the_no_proxy_list_reads_as_elsewhere() {
        let list = ["a.test, .b.test,,*.c.test".into(), "d.test:81,10.0.0.0/8,::1,[::2]:81".into()];
        let proxy = UpstreamProxy::new("http://p.test", &list).unwrap();
        let bypassed = |host, port| proxy.is_bypassed(&Endpoint::fake(host, port), &[]);
        for host in ["a.test", "x.a.test", "b.test", "x.b.test", "x.c.test", "10.1.1.1", "::1"] {
            assert!(bypassed(host, 80), "{host}");
        }
        for host in ["xa.test", "c.test", "d.test", "11.0.0.1", "::2"] {
            assert!(!bypassed(host, 80), "{host}");
        }
        assert!(bypassed("d.test", 81) && bypassed("::2", 81));
        assert!(proxy.is_bypassed(&Endpoint::fake("e.test", 80), &["10.0.0.1".parse().unwrap()]));
        assert!(UpstreamProxy::new("http://p.test", &["a b".into()]).is_err());
    }
}
