//! Which server an S3 input comes from. A tenant chooses it, so the agent must not become a way
//! into the cluster: only the operator's own store is spared the policies and the address guard.

use std::sync::Arc;

use sandboxrun_crds::{Allowance, S3Object};
use sandboxrun_objects::{
    AddressError, Bucket, Cause, Client, Credentials, Endpoint, Region, Signing,
};
use sandboxrun_rules::check_s3;

use super::Files;
use super::store::Site;

#[derive(Debug, PartialEq)]
struct Route {
    endpoint: Endpoint,
    region: Region,
    is_the_operators: bool,
}

fn route(
    endpoint: Option<Endpoint>,
    region: Option<Region>,
    store: Option<&Site>,
) -> Result<Route, AddressError> {
    let aws = Site::default();
    let usual = store.unwrap_or(&aws);
    let endpoint = match endpoint {
        Some(named) => named,
        None => usual.endpoint_in(region.as_ref().unwrap_or(&usual.region))?,
    };
    let is_the_operators = store.is_some() && endpoint == usual.endpoint_in(&usual.region)?;
    let region =
        region.unwrap_or_else(|| if is_the_operators { usual } else { &aws }.region.clone());
    Ok(Route { endpoint, region, is_the_operators })
}

/// Opens the buckets of one run. No other run shares its guarded connections.
pub(super) struct Router<'a> {
    files: &'a Files,
    allowance: &'a Allowance,
    guarded: Client,
}

impl<'a> Router<'a> {
    pub fn new(files: &'a Files, allowance: &'a Allowance) -> Self {
        let (proxy, private) = (files.proxy.clone(), Arc::new(allowance.private.clone()));
        let guarded = Client::new(&files.proxy.client_tls(), move |host, port| {
            let (proxy, private) = (proxy.clone(), private.clone());
            async move {
                proxy.dial_guarded(&host, port, &private).await.map_err(|reason| {
                    let cause =
                        if reason.is_denial() { Cause::Forbidden } else { Cause::Unreachable };
                    cause(format!("{host}:{port}: {reason}"))
                })
            }
        });
        Self { files, allowance, guarded }
    }

    /// Also gives the object's URL, with the endpoint that was chosen. Does no I/O.
    pub fn open(&self, object: &S3Object) -> (String, Result<Bucket, Cause>) {
        let S3Object { bucket, key, .. } = object;
        match self.route(object) {
            Ok(route) => {
                (format!("{}/{bucket}/{key}", route.endpoint), self.bucket(object, &route))
            }
            Err(error) => (format!("s3://{bucket}/{key}"), Err(error.into())),
        }
    }

    fn route(&self, object: &S3Object) -> Result<Route, AddressError> {
        let region = object.access.as_ref().and_then(|access| access.region.as_deref());
        route(
            object.endpoint().map(str::parse).transpose()?,
            region.map(str::parse).transpose()?,
            self.files.store.as_ref().map(|store| &store.site),
        )
    }

    fn bucket(&self, object: &S3Object, route: &Route) -> Result<Bucket, Cause> {
        let client = match &self.files.store {
            Some(store) if route.is_the_operators => &store.client,
            _ => {
                check_s3(self.allowance, object, &route.endpoint.to_string())
                    .map_err(|denial| Cause::Forbidden(denial.to_string()))?;
                &self.guarded
            }
        };
        let signing = match &object.access {
            None => Signing::Unsigned,
            Some(access) => Signing::Fixed(Credentials::new(
                &access.access_key_id.0,
                &access.secret_access_key.0,
                access.session_token.as_ref().map_or("", |token| &token.0),
            )?),
        };
        Ok(Bucket::new(client, &route.endpoint, None, &route.region, &object.bucket, signing)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_stores_own_endpoint_is_the_operators() {
        let site = |endpoint: Option<&str>| Site {
            endpoint: endpoint.map(|text| text.parse().unwrap()),
            region: "eu-west-1".parse().unwrap(),
        };
        let (minio, aws) = (site(Some("http://minio:9000")), site(None));
        for (store, endpoint, region, expected) in [
            (None, None, None, "https://s3.us-east-1.amazonaws.com us-east-1 false"),
            (None, None, Some("sa-east-1"), "https://s3.sa-east-1.amazonaws.com sa-east-1 false"),
            (None, Some("http://minio:9000"), None, "http://minio:9000 us-east-1 false"),
            (Some(&minio), None, None, "http://minio:9000 eu-west-1 true"),
            (Some(&minio), None, Some("auto"), "http://minio:9000 auto true"),
            (Some(&minio), Some("http://MINIO:9000/"), None, "http://minio:9000 eu-west-1 true"),
            (Some(&minio), Some("http://minio:9001"), None, "http://minio:9001 us-east-1 false"),
            (Some(&minio), Some("https://minio:9000"), None, "https://minio:9000 us-east-1 false"),
            (Some(&aws), None, None, "https://s3.eu-west-1.amazonaws.com eu-west-1 true"),
            (Some(&aws), None, Some("other"), "https://s3.other.amazonaws.com other false"),
        ] {
            let endpoint = endpoint.map(|text: &str| text.parse().unwrap());
            let region = region.map(|text: &str| text.parse().unwrap());
            let Route { endpoint, region, is_the_operators } =
                route(endpoint, region, store).unwrap();
            assert_eq!(format!("{endpoint} {region} {is_the_operators}"), expected);
        }
    }
}
