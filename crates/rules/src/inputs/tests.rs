use sandboxrun_crds::{Hidden, S3Object};
use serde_json::{Value, from_value, json};

use super::*;
use crate::{Policies, Policy};

fn inputs(specs: Value) -> Result<Vec<Input>, String> {
    read(&from_value::<Vec<_>>(specs).unwrap()).map_err(|error| error.to_string())
}

fn object(url: &str) -> Result<S3Object, String> {
    match inputs(json!([{"path": "a", "s3": {"url": url}}]))?.remove(0).source {
        InputSource::S3(object) => Ok(*object),
        other => panic!("{other:?}"),
    }
}

#[test]
fn content_stays_byte_for_byte() {
    for (mut spec, expected) in [
        (json!({"text": "\u{feff}a\r\n"}), &b"\xef\xbb\xbfa\r\n"[..]),
        (json!({"text": ""}), b""),
        (json!({"base64": "/w0K\r\nAA==\n"}), b"\xff\r\n\0"),
        (json!({"base64": "/w0K AA"}), b"\xff\r\n\0"),
    ] {
        spec["path"] = json!("a");
        let input = inputs(json!([spec])).unwrap().remove(0);
        assert_eq!(input.source, InputSource::Bytes(Data(expected.to_vec())));
        assert_eq!(from_value::<Input>(json!(input)).unwrap(), input);
    }
}

#[test]
fn a_path_stays_below_in_and_clashes_with_no_other() {
    let at =
        |paths: &[&str]| inputs(paths.iter().map(|it| json!({"path": it, "text": ""})).collect());
    assert!(at(&["a", "a.b/c", "ab/c", "..a", ".b/é f"]).is_ok());
    for path in ["", "/in/a", "a/", "./a", "a/../b", "a//b", "a\nb", &"é".repeat(128)] {
        assert!(at(&[path]).unwrap_err().contains("[0].path: must be relative"), "{path}");
    }
    for (paths, expected) in [
        (["a", "b", "a"], "spec.inputs[2].path: is also the path of inputs[0]"),
        (["a/b/c", "a.b", "a"], "spec.inputs[0].path: lies under the path of inputs[2]"),
    ] {
        assert_eq!(at(&paths).unwrap_err(), expected);
    }
}

#[test]
fn an_input_has_one_usable_source() {
    for (spec, expected) in [
        (json!({"path": "a"}), "spec.inputs[0]: needs exactly one"),
        (
            json!({"path": "a", "text": "", "secret": {"name": "s"}}),
            "spec.inputs[0]: needs exactly",
        ),
        (json!({"path": "a", "base64": "a,b"}), "spec.inputs[0].base64: is not base64"),
    ] {
        assert!(inputs(json!([spec])).unwrap_err().starts_with(expected));
    }
}

#[test]
fn a_url_names_one_object() {
    for (url, expected) in [
        ("s3://b/a%20b?c", json!([null, "b", "a%20b?c"])),
        ("https://S3.example:443/b/a%20b/c", json!(["https://s3.example", "b", "a b/c"])),
        ("http://[::1]:9000/b/k", json!(["http://[::1]:9000", "b", "k"])),
    ] {
        let S3Object { url_endpoint, bucket, key, .. } = object(url).unwrap();
        assert_eq!(json!([url_endpoint, bucket, key]), expected);
    }
    for url in [
        "b/k",
        "s3://b",
        "s3://b/folder/",
        "s3://../k",
        "ftp://a/b/k",
        "https://a/k",
        "https://user@a/b/k",
        "https://a\\@c/b/k",
        "https://a/b/%2e%2e/k",
        "https://a/b/k?X-Amz-Signature=1",
    ] {
        assert!(object(url).unwrap_err().starts_with("spec.inputs[0].s3.url: "), "{url}");
    }
}

#[test]
fn a_secret_is_trimmed_and_never_quoted() {
    let access = |url, changes: &[(&str, &str)]| {
        let keys = [("AWS_ACCESS_KEY_ID", "\u{feff}id\r\n"), ("AWS_SECRET_ACCESS_KEY", "key\n")];
        let data = keys.iter().chain(changes).map(|(k, v)| (k.to_string(), v.as_bytes().to_vec()));
        s3_access(&object(url).unwrap(), &data.collect())
    };
    let endpoint = [("AWS_ENDPOINT_URL", "https://B.example/\n"), ("AWS_SESSION_TOKEN", "")];
    let own = access("s3://b/k", &endpoint).unwrap();
    assert_eq!((own.access_key_id, own.session_token), (Hidden("id".into()), None));
    assert_eq!(own.endpoint.unwrap(), "https://b.example");
    assert_eq!(access("http://a/b/k", &endpoint).unwrap().endpoint.unwrap(), "http://a");
    for (key, value) in [
        ("AWS_ACCESS_KEY_ID", ""),
        ("AWS_SECRET_ACCESS_KEY", "hidden\nhidden"),
        ("AWS_REGION", "hidden.example/"),
        ("AWS_ENDPOINT_URL", "https://a/hidden"),
    ] {
        let message = access("s3://b/k", &[(key, value)]).unwrap_err();
        assert!(message.contains(key) && !message.contains("hidden"), "{message}");
    }
}

#[test]
fn an_endpoint_counts_as_egress() {
    let spec = json!({"allowedEgress": [
        {"host": "s3.example", "ports": [443], "methods": ["GET"], "pathPrefixes": ["/open/"]},
        {"cidr": "203.0.113.0/24", "ports": [9000]},
    ]});
    let policy = Policy::new("p", &from_value(spec).unwrap());
    let allowance = Policies::select([&policy], &Default::default()).allowance();
    for (endpoint, url, allowed) in [
        ("https://s3.example", "s3://open/a b", true),
        ("http://203.0.113.7:9000", "s3://any/k", true),
        ("https://s3.example", "s3://opener/k", false),
        ("http://s3.example", "s3://open/k", false),
        ("https://other.example", "s3://open/k", false),
        ("nonsense", "s3://open/k", false),
    ] {
        let verdict = check_s3(&allowance, &object(url).unwrap(), endpoint);
        assert_eq!(verdict.is_ok(), allowed, "{endpoint} {url}");
    }
}
