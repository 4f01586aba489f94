use std::io;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use super::{listen, soon};
use crate::trust::provider;

/// A TLS server for a.test and 127.0.0.1, whose side of each connection a test plays.
pub struct FakeWeb {
    pub port: u16,
    pub certificate: String,
    pub listener: TcpListener,
    acceptor: TlsAcceptor,
}

impl FakeWeb {
    pub async fn start() -> Self {
        let made =
            rcgen::generate_simple_self_signed(["a.test".into(), "127.0.0.1".into()]).unwrap();
        let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
        // Clients offer a share for their first group, so each is asked for a second hello.
        let mut provider = Arc::unwrap_or_clone(provider());
        provider.kx_groups.remove(0);
        let config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![made.cert.der().clone()], key.into())
            .unwrap();
        let (listener, port) = listen().await;
        Self { port, certificate: made.cert.pem(), listener, acceptor: Arc::new(config).into() }
    }

    pub async fn accept(&self) -> io::Result<server::TlsStream<TcpStream>> {
        soon(async { self.acceptor.accept(self.listener.accept().await?.0).await }).await
    }
}

pub async fn handshake(
    guest: UnixStream,
    name: &str,
    roots: &str,
) -> io::Result<client::TlsStream<UnixStream>> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(CertificateDer::pem_slice_iter(roots.as_bytes()).flatten());
    let config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(store)
        .with_no_client_auth();
    soon(TlsConnector::from(Arc::new(config)).connect(name.to_owned().try_into().unwrap(), guest))
        .await
}
