use sandboxrun_crds::{EnvValue, Hidden, InputSource, Reason};
use serde_json::{Value, json};

use super::values::sources;
use super::*;

/// Only the Secret "s" exists.
fn fill_in(mut spec: Value) -> Result<(ResolvedRun, Vec<PullSecret>), Problem> {
    let data = Data::from([
        ("token".into(), b"hunter2\n".to_vec()),
        ("nul".into(), b"hunter2\0".to_vec()),
        ("latin1".into(), b"hunter2\xe9".to_vec()),
        ("large".into(), vec![b'x'; 1 << 20]),
        ("lines".into(), b"hunter2\r\nX-Admin: yes".to_vec()),
        ("AWS_ACCESS_KEY_ID".into(), b"id\n".to_vec()),
        ("AWS_SECRET_ACCESS_KEY".into(), b"hunter2\n".to_vec()),
        (".dockercfg".into(), br#"{"host":{}}"#.to_vec()),
    ]);
    spec["image"] = "python".into();
    let mut run = sandboxrun_rules::validate(&serde_json::from_value(spec).unwrap()).unwrap();
    let mut values = Values::default();
    for source in sources(Wanted::by(&run)) {
        let exists = source == Source { kind: Kind::Secret, name: "s".into() };
        values.take(Wanted::by(&run), &source, exists.then_some(&data))?;
    }
    let pull_secrets = values.put_in(&mut run);
    Ok((run, pull_secrets))
}

fn secret(name: &str, key: &str, optional: bool) -> Value {
    json!({"name": "V", "valueFrom": {"secretKeyRef": {"name": name, "key": key, "optional": optional}}})
}

#[test]
fn values_keep_their_order_and_missing_optional_ones_are_dropped() {
    let env = json!([secret("no", "token", true), secret("s", "token", false), secret("s", "no", true), {"name": "L", "value": "x"}]);
    let (run, pull) = fill_in(json!({"env": env, "imagePullSecrets": [{"name": "s"}]})).unwrap();
    let values: Vec<_> = run.env.into_iter().map(|variable| variable.value).collect();
    assert_eq!(
        values,
        [EnvValue::Fetched(Hidden("hunter2\n".into())), EnvValue::Literal("x".into())]
    );
    assert_eq!(pull[0].docker_config.expose(), r#"{"auths":{"host":{}}}"#);
}

#[test]
fn a_problem_names_the_field_and_the_object_but_no_value() {
    let map = json!({"name": "V", "valueFrom": {"configMapKeyRef": {"name": "s", "key": "token"}}});
    for (env, expected) in [
        (vec![secret("no", "token", false)], r#"spec.env[0] (V): Secret "no" does not exist"#),
        (vec![secret("s", "no", false)], r#"Secret "s" has no key "no""#),
        (vec![map], r#"ConfigMap "s" does not exist"#),
        (vec![secret("s", "nul", true)], "binary data"),
        (vec![secret("s", "latin1", false)], "binary data"),
        (vec![secret("s", "large", false); 3], r#"spec.env[2] (V): Secret "s" takes the run's"#),
    ] {
        let Problem { reason, message } = fill_in(json!({"env": env})).unwrap_err();
        assert_eq!(reason, Reason::InputUnavailable);
        assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
    }
    let problem = fill_in(json!({"imagePullSecrets": [{"name": "no"}]})).unwrap_err();
    assert_eq!(problem.reason, Reason::ImagePullFailed);
    assert!(problem.message.starts_with(r#"spec.imagePullSecrets[0]: Secret "no" does not"#));
}

#[test]
fn only_the_name_of_an_object_goes_into_a_url() {
    let valid = |name: &str| Source { kind: Kind::Secret, name: name.into() }.has_valid_name();
    assert!(valid("registry.example-1"));
    for name in ["", "..", "a/../../b/secrets/c", "a%2fb", "a?watch=1", "a b", "A"] {
        assert!(!valid(name), "{name}");
    }
}

fn header(name: &str, key: &str) -> Value {
    let header =
        json!({"name": "X-Key", "prefix": "Bearer ", "secretKeyRef": {"name": name, "key": key}});
    json!({"network": {"egress": [{"host": "a.example"}, {"host": "b.example", "headers": [header]}]}})
}

#[test]
fn a_header_loses_its_line_end_and_an_input_keeps_every_byte() {
    let mut spec = header("s", "token");
    spec["inputs"] = json!([
        {"path": "one", "secret": {"name": "s", "key": "latin1"}},
        {"path": "own", "text": "x"},
        {"path": "all", "secret": {"name": "s"}},
        {"path": "object", "s3": {"url": "s3://bucket/key", "secretRef": {"name": "s"}}},
    ]);
    let (run, _) = fill_in(spec).unwrap();
    assert_eq!(run.network.egress[1].headers[0].value.text().unwrap().0, "Bearer hunter2");
    let source = |path| &run.inputs.iter().find(|input| input.path == path).unwrap().source;
    for (path, bytes) in [("one", &b"hunter2\xe9"[..]), ("own", b"x"), ("all/token", b"hunter2\n")]
    {
        assert!(matches!(source(path), InputSource::Bytes(data) if data.0 == bytes), "{path}");
    }
    let InputSource::S3(object) = source("object") else { panic!("not an object") };
    assert_eq!(object.access.as_ref().unwrap().secret_access_key.0, "hunter2");
}

#[test]
fn an_unusable_header_or_input_is_named_and_not_quoted() {
    let inputs = |count, source: Value| {
        let input = |n| {
            let mut input = source.clone();
            input["path"] = format!("f{n}").into();
            input
        };
        json!({"inputs": (0..count).map(input).collect::<Vec<_>>()})
    };
    for (spec, expected) in [
        (header("no", "token"), r#"spec.network.egress[1] (x-key): Secret "no" does not exist"#),
        (header("s", "no"), r#"Secret "s" has no key "no""#),
        (header("s", "lines"), r#"Secret "s" has a value under "lines" that holds a line break"#),
        (header("s", "large"), "longer than"),
        (
            inputs(1, json!({"configMap": {"name": "s"}})),
            r#"spec.inputs[0] (f0): ConfigMap "s" does"#,
        ),
        (inputs(1, json!({"secret": {"name": "s", "key": "no"}})), r#"has no key "no""#),
        (
            inputs(5, json!({"secret": {"name": "s", "key": "large"}})),
            "spec.inputs[4] (f4): Secret",
        ),
        (
            inputs(1, json!({"s3": {"url": "s3://bucket/k", "secretRef": {"name": "no"}}})),
            "not exist",
        ),
    ] {
        let Problem { reason, message } = fill_in(spec).unwrap_err();
        assert_eq!(reason, Reason::InputUnavailable);
        assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
    }
}
