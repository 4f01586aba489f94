use sandboxrun_crds::{Bytes, Duration};
use serde_json::{Value, from_value, json};

use super::*;
use crate::{ImageDefaults, launch, resolve};

fn template(changes: Value) -> Result<ResolvedTemplate, Refusal> {
    let mut spec = json!({
        "image": "python", "imagePullSecrets": [{"name": "a"}], "command": ["python3"],
        "args": ["-B"], "prepare": "make\n", "preload": ["os.path"], "pool": {"size": 2},
        "env": [{"name": "MODE", "value": "fast"},
                {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "api", "key": "k"}}}],
        "workingDir": "/work", "runAsUser": 7, "readOnlyRoot": true, "unprivileged": true,
        "limits": {"memory": "1Gi", "cpuTime": 5},
        "nodeSelector": {"a": "1", "b": "1"}, "tolerations": [{"key": "a"}], "priority": 3,
    });
    spec.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    resolve_template(&from_value(spec).unwrap(), &Policies::default())
}

fn run(mut spec: Value) -> Result<ResolvedRun, Refusal> {
    spec["template"] = json!("python");
    resolve(&from_value(spec).unwrap(), Some(&template(json!({})).unwrap()), &Policies::default())
}

#[test]
fn a_run_that_sets_nothing_has_the_templates_settings() {
    let expected = template(json!({})).unwrap().defaults;
    assert_eq!(run(json!({})), Ok(ResolvedRun { template: Some("python".into()), ..expected }));
}

#[test]
fn a_run_overrides_or_adds_to_each_setting() {
    let run = run(json!({
        "env": [{"name": "MODE", "value": "slow"}], "workingDir": "/", "runAsUser": 0,
        "readOnlyRoot": false, "unprivileged": false, "limits": {"timeout": 1},
        "nodeSelector": {"b": "2"}, "tolerations": [{"key": "b"}], "priority": 0,
    }))
    .unwrap();
    assert_eq!(Vec::from_iter(run.env.iter().map(|e| e.name.as_str())), ["MODE", "KEY", "MODE"]);
    assert_eq!((run.working_dir.as_deref(), run.run_as_user), (Some("/"), Some(0)));
    assert_eq!((run.read_only_root, run.unprivileged, run.priority), (false, false, 0));
    assert_eq!(
        (run.limits.timeout, run.limits.memory, run.limits.cpu_time),
        (Duration::from_secs(1), Bytes::gibi(1), Some(Duration::from_secs(5)))
    );
    assert_eq!(json!(run.node_selector), json!({"a": "1", "b": "2"}));
    assert_eq!(run.tolerations.len(), 2);
}

#[test]
fn the_templates_command_gives_way_as_an_images_does() {
    for (spec, expected) in [
        (json!({"script": "1"}), json!([["python3"], ["-B"]])),
        (json!({"args": ["-V"]}), json!([["python3"], ["-V"]])),
        (json!({"command": ["ls"]}), json!([["ls"], []])),
        (json!({"script": "\u{feff}#!/bin/sh\r\n"}), json!([[], []])),
    ] {
        let run = run(spec).unwrap();
        assert_eq!(json!([run.command, run.args]), expected);
    }
}

#[test]
fn runs_and_prepare_each_have_a_network_of_their_own() {
    let to = |host| json!({"egress": [{"host": host}]});
    let changes = json!({"network": to("runs"), "prepareNetwork": to("prepare"), "limits": {"connections": 5}});
    let template = template(changes).unwrap();
    let hosts = |run: &ResolvedRun| {
        String::from_iter(run.network.egress.iter().map(|rule| rule.destination.to_string()))
    };
    assert_eq!(hosts(&prepare_run(&template).unwrap()), "prepare");
    assert_eq!(hosts(&script_run(&template)), "");
    for (network, expected, connections) in [
        (Value::Null, "runs", Some(5)),
        (to("own"), "own", Some(5)),
        (json!({"egress": []}), "", None),
        (json!({}), "", None),
    ] {
        let spec = from_value(json!({"template": "t", "network": network})).unwrap();
        let run = resolve(&spec, Some(&template), &Policies::default()).unwrap();
        assert_eq!((hosts(&run).as_str(), run.limits.connections), (expected, connections));
    }
}

#[test]
fn root_conflicts_with_a_templates_unprivileged() {
    assert!(run(json!({"runAsUser": 0})).unwrap_err().to_string().starts_with("spec.runAsUser:"));
}

#[test]
fn prepare_runs_as_root_with_its_own_limits_and_no_secret() {
    let template = template(json!({"prepare": "\u{feff}make\r\n"})).unwrap();
    let run = prepare_run(&template).unwrap();
    assert_eq!((run.read_only_root, run.unprivileged), (false, false));
    assert_eq!(run.limits, bounds::DEFAULT_PREPARE_LIMITS);
    let prepare = launch(&run, &ImageDefaults::default()).unwrap();
    assert_eq!(prepare.argv, ["/bin/sh", "-e", "/sandboxrun/prepare"]);
    assert_eq!([prepare.user, prepare.working_dir], ["0", "/work"]);
    assert_eq!(prepare.env, [("MODE".to_owned(), "fast".to_owned())]);
    assert_eq!(prepare.script.unwrap().text, "make\n");

    let warm = launch(&script_run(&template), &ImageDefaults::default()).unwrap();
    assert_eq!(warm.argv, ["python3", "-B", "/sandboxrun/script"]);
    assert_eq!(warm.env, prepare.env);
}

#[test]
fn only_what_shapes_the_snapshot_changes_the_revision() {
    let revision = |changes| template(changes).unwrap().revision;
    // Pinned, since another value would have an upgrade prepare every template again.
    let original = "6d1411d2c82cfe3e";
    for same in [
        json!({}),
        json!({"pool": {"size": 9}, "priority": 0, "nodeSelector": {}, "tolerations": []}),
        json!({"imagePullSecrets": [], "env": [{"name": "MODE", "value": "fast"}]}),
        json!({"limits": {"memory": "1024Mi", "timeout": 1, "output": 0, "processes": 9}}),
        json!({"prepare": "make\r\n"}),
        json!({"network": {"egress": [{"host": "a.org"}]}, "prepareNetwork": {"egress": []}}),
    ] {
        assert_eq!(revision(same.clone()), original, "{same}");
    }
    for different in [
        json!({"image": "python:3"}),
        json!({"prepare": "make all"}),
        json!({"prepareLimits": {"timeout": "1h"}}),
        json!({"prepareNetwork": {"egress": [{"host": "a.org"}]}}),
        json!({"preload": []}),
        json!({"command": ["python3", "-B"], "args": []}),
        json!({"env": []}),
        json!({"workingDir": "/"}),
        json!({"runAsUser": 8}),
        json!({"readOnlyRoot": false}),
        json!({"unprivileged": false}),
        json!({"limits": {"memory": "2Gi"}}),
    ] {
        assert_ne!(revision(different.clone()), original, "{different}");
    }
}

#[test]
fn a_wrong_template_is_refused_with_the_name_of_the_field() {
    for (changes, field) in [
        (json!({"image": ""}), "image"),
        (json!({"limits": {"cpu": "many"}}), "limits.cpu"),
        (json!({"prepareLimits": {"memory": "512m"}}), "prepareLimits.memory"),
        (json!({"preload": ["os", "scikit-learn"]}), "preload[1]"),
        (json!({"preload": ["os."]}), "preload[0]"),
        (json!({"prepareNetwork": {"egress": [{}]}}), "prepareNetwork.egress[0].host"),
        (json!({"pool": {"size": -1}}), "pool.size"),
    ] {
        assert!(template(changes).unwrap_err().to_string().starts_with(&format!("spec.{field}:")));
    }
}
