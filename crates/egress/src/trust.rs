//! Whom the proxy trusts: the system's roots, and the operator's.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use crate::SettingsError;

pub(crate) struct Trust {
    pub client: Arc<ClientConfig>,
    /// The operator's certificates, written anew: nothing else in that file may reach a guest.
    pub added_roots: String,
}

impl Trust {
    pub fn new(added: &str) -> Result<Self, SettingsError> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        let mut added_roots = String::new();
        for certificate in parse(added).map_err(SettingsError::TrustedRoots)? {
            added_roots += &to_pem(&certificate);
            roots
                .add(certificate)
                .map_err(|error| SettingsError::TrustedRoots(error.to_string()))?;
        }
        let mut client = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        // All tenants share this, and a session must not pass from one to another.
        client.resumption = Resumption::disabled();
        Ok(Self { client: Arc::new(client), added_roots })
    }
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, which no peer requires")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn parse(pem: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let lines = pem.lines().map(|line| line.trim_start_matches('\u{feff}').trim());
    let text = Vec::from_iter(lines).join("\n");
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(text.as_bytes())
        .collect::<Result<_, _>>()
        .map_err(|error| format!("not valid PEM: {error}"))?;
    if certificates.is_empty() && !text.trim().is_empty() {
        return Err("expected PEM text that starts with -----BEGIN CERTIFICATE-----".into());
    }
    Ok(certificates)
}

fn to_pem(certificate: &[u8]) -> String {
    let lines: String = certificate.chunks(48).map(|line| STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guests_get_the_certificates_of_a_file_and_never_its_key() {
        let made = rcgen::generate_simple_self_signed(["a.test".to_owned()]).unwrap();
        let saved = format!("\u{feff}{}{}", made.cert.pem(), made.signing_key.serialize_pem());
        assert_eq!(Trust::new(&saved.replace('\n', "\r\n")).unwrap().added_roots, made.cert.pem());
        assert_eq!(Trust::new("\n").unwrap().added_roots, "");
        assert!(matches!(Trust::new("hello"), Err(SettingsError::TrustedRoots(_))));
    }
}
