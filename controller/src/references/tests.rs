use sandboxrun_crds::{EnvValue, Hidden, Reason};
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
        (".dockercfg".into(), br#"{"host":{}}"#.to_vec()),
    ]);
    spec["image"] = "python".into();
    let mut run = sandboxrun_rules::resolve(&serde_json::from_value(spec).unwrap(), None).unwrap();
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
