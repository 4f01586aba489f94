//! Whom to trust: the system's roots, and a registry's own `caBundle`.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

/// May be empty: an air-gapped node needs none.
pub(super) fn system_roots() -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
}

pub(super) fn parse_bundle(pem: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let lines = pem.trim_start_matches('\u{feff}').lines().map(str::trim);
    let bundle: Vec<_> =
        CertificateDer::pem_slice_iter(Vec::from_iter(lines).join("\n").as_bytes())
            .collect::<Result<_, _>>()
            .map_err(|error| format!("not valid PEM: {error}"))?;
    if bundle.is_empty() {
        return Err("expected PEM text that starts with -----BEGIN CERTIFICATE-----".into());
    }
    Ok(bundle)
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, which no registry requires")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub(super) fn client_config(
    mut roots: RootCertStore,
    bundle: Vec<CertificateDer<'static>>,
) -> Result<ClientConfig, Error> {
    let provider = provider();
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?;
    if bundle.is_empty() {
        return Ok(builder.with_root_certificates(roots).with_no_client_auth());
    }
    for certificate in &bundle {
        roots.add(certificate.clone())?;
    }
    let standard = WebPkiServerVerifier::builder_with_provider(roots.into(), provider)
        .build()
        .map_err(|error| Error::General(error.to_string()))?;
    let verifier = Arc::new(BundleVerifier { standard, bundle });
    Ok(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
}

/// The standard checks, but a server may also present a certificate of the bundle itself.
///
/// `openssl req -x509`, the usual way to give a private registry TLS, marks its certificate as an
/// authority. Docker and containerd accept that from a server; webpki alone does not.
#[derive(Debug)]
struct BundleVerifier {
    standard: Arc<WebPkiServerVerifier>,
    bundle: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for BundleVerifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.standard.verify_server_cert(presented, intermediates, name, ocsp, now) {
            // Dates are checked first and have errors of their own, so they are known to be good.
            Err(Error::InvalidCertificate(CertificateError::Other(_)))
                if self.bundle.iter().any(|trusted| trusted == presented) =>
            {
                verify_server_name(&ParsedCertificate::try_from(presented)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.standard.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.standard.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.standard.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::*;

    fn self_signed_authority(expires: i32) -> rcgen::Certificate {
        let mut params = CertificateParams::new(["registry.test".to_owned()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = date_time_ymd(expires, 1, 1);
        params.self_signed(&KeyPair::generate().unwrap()).unwrap()
    }

    fn accepts(trusted: &rcgen::Certificate, presented: &rcgen::Certificate, name: &str) -> bool {
        let mut roots = RootCertStore::empty();
        roots.add(trusted.der().clone()).unwrap();
        let provider = provider();
        let standard = WebPkiServerVerifier::builder_with_provider(roots.into(), provider);
        BundleVerifier { standard: standard.build().unwrap(), bundle: vec![trusted.der().clone()] }
            .verify_server_cert(
                presented.der(),
                &[],
                &name.try_into().unwrap(),
                &[],
                UnixTime::now(),
            )
            .is_ok()
    }

    #[test]
    fn a_certificate_from_the_bundle_still_needs_the_right_name_and_dates() {
        let (good, expired) = (self_signed_authority(4000), self_signed_authority(2001));
        assert!(accepts(&good, &good, "registry.test"));
        assert!(!accepts(&good, &good, "other.test"));
        assert!(!accepts(&good, &self_signed_authority(4000), "registry.test"));
        assert!(!accepts(&expired, &expired, "registry.test"));
    }

    #[test]
    fn a_bundle_may_be_indented_or_saved_on_windows() {
        let certificate = self_signed_authority(4000);
        let pem = format!("\u{feff}{}", certificate.pem().replace('\n', "\r\n  "));
        assert_eq!(parse_bundle(&pem).unwrap(), [certificate.der().clone()]);
        assert!(parse_bundle("/etc/ca.crt").unwrap_err().contains("BEGIN CERTIFICATE"));
    }
}
