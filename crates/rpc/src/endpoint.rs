use std::collections::BTreeMap;

use k8s_openapi::api::coordination::v1::Lease;

/// The Lease that the leading controller holds, in the release's namespace.
pub const LEADER_LEASE: &str = sandboxrun_crds::names::CONTROLLER_LEASE;

const ADDRESS: &str = "sandboxrun.dev/link-address";
const CERTIFICATE: &str = "sandboxrun.dev/link-certificate";

/// Where a leader listens, and the one certificate that it may show.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// `HOST:PORT`.
    pub address: String,
    pub certificate_pem: String,
}

impl Endpoint {
    /// The holder's endpoint, or `None` while nobody leads.
    pub fn from_lease(lease: &Lease) -> Option<Self> {
        lease.spec.as_ref()?.holder_identity.as_ref().filter(|holder| !holder.is_empty())?;
        let annotations = lease.metadata.annotations.as_ref()?;
        Some(Self {
            address: annotations.get(ADDRESS)?.clone(),
            certificate_pem: annotations.get(CERTIFICATE)?.clone(),
        })
    }

    /// What the leader puts on its Lease.
    pub fn annotations(&self) -> BTreeMap<String, String> {
        BTreeMap::from([
            (ADDRESS.to_owned(), self.address.clone()),
            (CERTIFICATE.to_owned(), self.certificate_pem.clone()),
        ])
    }
}
