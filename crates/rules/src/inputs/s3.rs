//! Where an S3 input is, and whether the policies let a run fetch it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use sandboxrun_crds::{Allowance, Destination, EgressRule, Hidden, S3Access, S3Object, S3Spec};
use url::{Host, Url};

use crate::network::secret_line;
use crate::policy::check_egress;
use crate::refusal::Denial;

const FORM: &str = "must be s3://BUCKET/KEY or https://HOST/BUCKET/KEY";
/// What S3 encodes in a request's path.
const ENCODED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(super) fn object(spec: &S3Spec) -> Result<S3Object, &'static str> {
    let (scheme, rest) = spec.url.trim().split_once("://").ok_or(FORM)?;
    // As for the AWS CLI, an s3:// key is literal.
    let (url_endpoint, path) = if scheme == "s3" {
        (None, rest.into())
    } else if rest.contains(['?', '#']) {
        return Err("cannot have a query; the Secret's keys sign the request");
    } else {
        let (authority, path) = rest.split_once('/').ok_or(FORM)?;
        let endpoint = endpoint(&format!("{scheme}://{authority}")).ok_or(FORM)?;
        (Some(endpoint), percent_decode_str(path).decode_utf8().map_err(|_| FORM)?)
    };
    let (bucket, key) = path.split_once('/').ok_or(FORM)?;
    if !bucket.starts_with(|c: char| c.is_ascii_alphanumeric())
        || !bucket.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b))
    {
        return Err("a bucket's name has only letters, digits, dots, dashes and underscores");
    }
    if key.contains(char::is_control) || key.split('/').any(|part| matches!(part, "" | "." | ".."))
    {
        return Err("must name one object, whose key has no empty, . or .. part");
    }
    Ok(S3Object {
        url_endpoint,
        bucket: bucket.to_owned(),
        key: key.to_owned(),
        secret: spec.secret_ref.as_ref().map(|secret| secret.name.clone()),
        access: None,
    })
}

/// `http[s]://HOST[:PORT]` in its normal form, if `text` says no more than that.
fn endpoint(text: &str) -> Option<String> {
    let url = Url::parse(text).ok()?;
    let origin = url.origin().ascii_serialization();
    let is_bare = url.as_str().strip_suffix('/') == Some(&origin) && !origin.contains('*');
    (is_bare && matches!(url.scheme(), "http" | "https")).then_some(origin)
}

/// Reads the data of the object's Secret. The error follows that Secret's name in a message, and
/// quotes no value.
pub fn s3_access(object: &S3Object, data: &BTreeMap<String, Vec<u8>>) -> Result<S3Access, String> {
    let optional = |key: &str| {
        let bytes = data.get(key).filter(|bytes| !bytes.trim_ascii().is_empty());
        let text = bytes.map(|bytes| secret_line(bytes)).transpose();
        text.map_err(|why| format!("has a value under {key:?} that {why}"))
    };
    let hidden = |text: &str| Hidden(text.to_owned());
    let required = |key| optional(key)?.map(hidden).ok_or_else(|| format!("has no key {key:?}"));

    let region = optional("AWS_REGION")?;
    // It may become part of a host's name.
    if region.is_some_and(|it| !it.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b)))
    {
        return Err("needs a region, such as us-east-1, under \"AWS_REGION\"".to_owned());
    }
    let endpoint = match (&object.url_endpoint, optional("AWS_ENDPOINT_URL")?) {
        (None, Some(text)) => Some(
            endpoint(text)
                .ok_or("needs https://HOST[:PORT], with no path, under \"AWS_ENDPOINT_URL\"")?,
        ),
        (named, _) => named.clone(),
    };
    Ok(S3Access {
        endpoint,
        region: region.map(str::to_owned),
        access_key_id: required("AWS_ACCESS_KEY_ID")?,
        secret_access_key: required("AWS_SECRET_ACCESS_KEY")?,
        session_token: optional("AWS_SESSION_TOKEN")?.map(hidden),
    })
}

/// Whether every policy's `allowedEgress` allows the GET that fetches `object` from `endpoint`.
pub fn check_s3(allowance: &Allowance, object: &S3Object, endpoint: &str) -> Result<(), Denial> {
    let url = Url::parse(endpoint).ok();
    let destination = match url.as_ref().and_then(Url::host) {
        Some(Host::Domain(name)) => Destination::Host(name.trim_end_matches('.').to_owned()),
        Some(Host::Ipv4(address)) => Destination::Cidr(IpAddr::from(address).into()),
        Some(Host::Ipv6(address)) => Destination::Cidr(address.to_canonical().into()),
        None => Destination::Host("*".to_owned()),
    };
    let path = format!("/{}/{}", object.bucket, utf8_percent_encode(&object.key, ENCODED));
    let request = EgressRule {
        destination,
        // No policy allows port 0, so an endpoint that does not parse is denied.
        ports: vec![url.as_ref().and_then(Url::port_or_known_default).unwrap_or(0)],
        methods: vec!["GET".to_owned()],
        path_prefixes: vec![path],
        headers: Vec::new(),
        allow_plain_http: false,
    };
    check_egress(allowance, &request)
}
