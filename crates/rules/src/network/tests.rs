use sandboxrun_crds::Hidden;
use serde_json::{Value, from_value, json};

use super::*;

fn rule(spec: Value) -> Result<EgressRule, String> {
    let network = read("network", &from_value(json!({"egress": [spec]})).unwrap());
    network.map(|mut network| network.egress.remove(0)).map_err(|error| error.to_string())
}

fn refusal(spec: Value) -> String {
    rule(spec).unwrap_err().replace("spec.network.egress[0].", "")
}

#[test]
fn each_spelling_of_a_destination_has_one_form() {
    for (field, written, normal) in [
        ("host", "API.Example.COM.", "api.example.com"),
        ("host", "*.Bücher.example", "*.xn--bcher-kva.example"),
        ("host", "xn--bcher-kva.example", "xn--bcher-kva.example"),
        ("host", "ａ。example", "a.example"),
        ("host", "_ldap.r3---sn.1e100.net", "_ldap.r3---sn.1e100.net"),
        ("host", "*", "*"),
        ("cidr", "203.0.113.7", "203.0.113.7/32"),
        ("cidr", "2001:DB8:0::/32", "2001:db8::/32"),
        ("cidr", "0.0.0.0/0", "0.0.0.0/0"),
    ] {
        assert_eq!(rule(json!({field: written})).unwrap().destination.to_string(), normal);
    }
}

#[test]
fn an_address_is_no_host_in_any_spelling() {
    for host in
        ["127.0.0.1", "127.1", "0x7f.1", "0177.0.0.1", "2130706433", "127.0.0.1.", "１２７.１"]
    {
        assert_eq!(refusal(json!({"host": host})), "host: is an address; write cidr: 127.0.0.1");
    }
    for host in ["::1", "[::1]", "[::1]:80", "10.0.0.0/8", "*.10.0.0.1", "http://10.0.0.1/"] {
        assert!(refusal(json!({"host": host})).contains("write cidr: "), "{host}");
    }
}

#[test]
fn a_wrong_rule_is_told_what_to_write() {
    let key = json!({"name": "api", "key": "token"});
    let auth = json!({"username": "git", "passwordSecretKeyRef": key});
    let header = |name| json!({"name": name, "secretKeyRef": key});
    for (mut spec, expected) in [
        (json!({"host": null}), "host: set exactly one"),
        (json!({"cidr": "203.0.113.7"}), "host: set exactly one"),
        (json!({"host": "https://a.org/v1"}), "host: must be a name alone; write host: a.org"),
        (
            json!({"host": "a.org:443"}),
            "host: must be a name alone; write host: a.org and ports: [443]",
        ),
        (json!({"host": "*a.org"}), "host: a wildcard is"),
        (json!({"host": "a.*.org"}), "host: a wildcard is"),
        (json!({"host": ""}), "host: must be a name"),
        (json!({"host": "*."}), "host: must be a name"),
        (json!({"host": ".a.org"}), "host: must be a name"),
        (json!({"host": "a.org,b.org"}), "host: must be a name"),
        (json!({"host": "%61.org"}), "host: must be a name"),
        (json!({"host": "＊.org"}), "host: must be a name"),
        (json!({"host": "a".repeat(64)}), "host: must be a name"),
        (
            json!({"host": null, "cidr": "10.0.0.5/8"}),
            "cidr: has bits past its prefix; write 10.0.0.0/8",
        ),
        (json!({"host": null, "cidr": "010.0.0.0/8"}), "cidr: must be a CIDR"),
        (json!({"host": null, "cidr": "::ffff:10.0.0.1"}), "cidr: is IPv4 in IPv6 form"),
        (json!({"host": null, "cidr": "::/0", "methods": ["GET"]}), "methods: needs a host"),
        (json!({"host": null, "cidr": "::/0", "headers": [header("a")]}), "headers: needs a host"),
        (json!({"host": "*", "basicAuth": auth}), "basicAuth: needs a host"),
        (json!({"ports": []}), "ports: cannot be empty"),
        (json!({"ports": [1, 65536]}), "ports[1]: must be from 1 to 65535"),
        (json!({"ports": Vec::from_iter(1..18)}), "ports: may have 16 entries"),
        (json!({"methods": ["GET,POST"]}), "methods[0]: must be one HTTP method"),
        (json!({"pathPrefixes": ["v1"]}), "pathPrefixes[0]: must be the start"),
        (json!({"pathPrefixes": ["/v1/*"]}), "pathPrefixes[0]: must be the start"),
        (json!({"pathPrefixes": ["/100%"]}), "pathPrefixes[0]: has a %"),
        (json!({"pathPrefixes": ["/a/../b"]}), "pathPrefixes[0]: cannot have"),
        (json!({"pathPrefixes": ["/a/%2E.%2fb"]}), "pathPrefixes[0]: cannot have"),
        (json!({"pathPrefixes": ["/a//"]}), "pathPrefixes[0]: cannot have"),
        (json!({"pathPrefixes": ["/%252e"]}), "pathPrefixes[0]: cannot have"),
        (json!({"headers": [header("Accept:")]}), "headers[0].name: must be a header's name"),
        (json!({"headers": [header("HOST")]}), "headers[0].name: frames the request"),
        (json!({"headers": [header("a"), header("A")]}), "headers[0].name: is set again"),
        (
            json!({"headers": [header("Authorization")], "basicAuth": auth}),
            "headers[0].name: is set",
        ),
        (json!({"headers": [{"name": "a"}]}), "headers[0].secretKeyRef: set exactly one"),
        (
            json!({"headers": [{"name": "a", "value": "b\r\nc: d"}]}),
            "headers[0].value: cannot hold",
        ),
        (json!({"headers": [{"name": "a", "value": "", "prefix": "\n"}]}), "headers[0].prefix: "),
        (
            json!({"basicAuth": {"username": "a:b", "passwordSecretKeyRef": key}}),
            "basicAuth.username",
        ),
    ] {
        spec.as_object_mut().unwrap().entry("host").or_insert(json!("a.org"));
        let message = refusal(spec);
        assert!(message.starts_with(expected), "{message}");
    }
}

#[test]
fn lists_are_sorted_and_have_defaults() {
    assert_eq!(rule(json!({"host": "a"})).unwrap().ports, [80, 443]);
    let given = json!({"host": "a", "ports": [9, 1, 9], "methods": ["post", "GET"],
                       "pathPrefixes": ["/@scope%2fname", "/"]});
    let EgressRule { ports, methods, path_prefixes, .. } = rule(given).unwrap();
    assert_eq!(
        json!([ports, methods, path_prefixes]),
        json!([[1, 9], ["GET", "POST"], ["/", "/@scope%2fname"]])
    );
}

#[test]
fn a_header_has_text_only_once_its_secret_is_fetched() {
    let key = json!({"name": "api", "key": "token"});
    let spec = json!({"egress": [{
        "host": "a.org", "basicAuth": {"username": "git", "passwordSecretKeyRef": key},
        "headers": [{"name": "Accept", "value": "*/*\n"},
                    {"name": "X-Key", "prefix": "Bearer ", "secretKeyRef": key}],
    }]});
    let mut network = read("network", &from_value(spec).unwrap()).unwrap();
    let sent = |network: &Network| {
        json!(Vec::from_iter(network.egress[0].headers.iter().map(|h| (&h.name, h.value.text()))))
    };
    assert_eq!(
        sent(&network),
        json!([["accept", "*/*"], ["x-key", null], ["authorization", null]])
    );
    network.secrets_mut().for_each(|secret| secret.fetched = header_secret(b"s3same").ok());
    assert_eq!(
        sent(&network),
        json!([
            ["accept", "*/*"],
            ["x-key", "Bearer s3same"],
            ["authorization", "Basic Z2l0OnMzc2FtZQ=="]
        ])
    );
    assert!(!format!("{network:?}").contains("s3same"));
}

#[test]
fn a_secret_saved_by_an_editor_equals_a_clean_one() {
    assert_eq!(header_secret("\u{feff}a b\r\n".as_bytes()), Ok(Hidden("a b".into())));
    for unusable in [&b"\n"[..], b"a\r\nHost: b", b"\xff", &[b'a'; 8193]] {
        assert!(header_secret(unusable).is_err());
    }
}
