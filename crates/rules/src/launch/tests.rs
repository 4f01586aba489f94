use sandboxrun_crds::Hidden;
use serde_json::{Value, json};

use super::*;

fn run(mut spec: Value) -> ResolvedRun {
    spec["image"] = json!("any");
    crate::resolve(&serde_json::from_value(spec).unwrap(), None, &crate::Policies::default())
        .unwrap()
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(Into::into).collect()
}

fn node_image() -> ImageDefaults {
    ImageDefaults {
        entrypoint: words("docker-entrypoint.sh"),
        cmd: words("node"),
        env: words("PATH=/opt/bin MODE=slow OPTIONS=a=b"),
        user: "node:staff".into(),
        working_dir: "app".into(),
    }
}

#[test]
fn the_command_line_is_a_pods_followed_by_the_script() {
    for (spec, expected) in [
        (json!({}), "docker-entrypoint.sh|node"),
        (json!({"args": ["-v"]}), "docker-entrypoint.sh|-v"),
        (json!({"command": ["ls"]}), "ls"),
        (json!({"command": ["ls"], "args": ["-l", ""]}), "ls|-l|"),
        (json!({"script": "1"}), "docker-entrypoint.sh|node|/sandboxrun/script"),
        (json!({"script": "#!\n1"}), "docker-entrypoint.sh|node|/sandboxrun/script"),
        (json!({"script": "#!/bin/sh\n", "command": ["bash"]}), "bash|/sandboxrun/script"),
        (json!({"script": "\u{feff}#!/bin/sh\r\n"}), "/bin/sh|/sandboxrun/script"),
        (json!({"script": "#! /bin/env\t -S a $$ \n"}), "/bin/env|-S a $$|/sandboxrun/script"),
        (
            json!({"script": "#!/bin/sh", "args": ["-e"], "scriptName": "a b.sh", "scriptArgs": ["x"]}),
            "/bin/sh|-e|/sandboxrun/a b.sh|x",
        ),
    ] {
        assert_eq!(launch(&run(spec), &node_image()).unwrap().argv.join("|"), expected);
    }
}

#[test]
fn an_image_with_no_command_needs_one() {
    let error = |spec| launch(&run(spec), &ImageDefaults::default()).err();
    assert_eq!(error(json!({})), Some(LaunchError::NoCommand));
    assert_eq!(error(json!({"script": "1"})), Some(LaunchError::NoInterpreter));
}

#[test]
fn variables_expand_in_order_but_never_in_the_script_or_a_secret() {
    let mut run = run(json!({
        "command": ["echo", "$(MODE)", "$(PATH)", "$$(MODE)"],
        "script": "$(MODE) $$",
        "scriptArgs": ["$(TOKEN)"],
        "env": [
            {"name": "EARLY", "value": "$(MODE)"},
            {"name": "MODE", "value": "fast"},
            {"name": "MODE", "value": "$(MODE)er"},
            {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "api", "key": "token"}}},
        ],
    }));
    assert_eq!(launch(&run, &node_image()).err(), Some(LaunchError::NotFetched("TOKEN".into())));

    run.env[3].value = EnvValue::Fetched(Hidden("$$x".into()));
    let launch = launch(&run, &node_image()).unwrap();
    assert_eq!(launch.argv, words("echo faster $(PATH) $(MODE) /sandboxrun/script $$x"));
    assert_eq!(launch.script.unwrap().text, "$(MODE) $$");
    let env: Vec<_> = launch.env.iter().map(|(name, value)| format!("{name}={value}")).collect();
    assert_eq!(env, words("PATH=/opt/bin MODE=faster OPTIONS=a=b EARLY=$(MODE) TOKEN=$$x"));
}

#[test]
fn the_run_overrides_the_images_user_and_folder() {
    let both = |spec, image: &ImageDefaults| {
        let launch = launch(&run(spec), image).unwrap();
        [launch.user, launch.working_dir]
    };
    assert_eq!(both(json!({}), &node_image()), ["node:staff", "/app"]);
    assert_eq!(both(json!({"runAsUser": 0, "workingDir": "/w"}), &node_image()), ["0", "/w"]);
    assert_eq!(both(json!({"command": ["id"]}), &ImageDefaults::default()), ["", "/"]);
}

#[test]
fn variables_that_multiply_are_stopped() {
    let error = |spec| launch(&run(spec), &node_image()).err();
    let mut env = vec![json!({"name": "A", "value": "x"})];
    env.extend(vec![json!({"name": "A", "value": "$(A)$(A)"}); 16]);
    assert_eq!(error(json!({"env": env, "args": vec!["$(A)"; 20]})), Some(LaunchError::TooLarge));
    env.push(json!({"name": "B", "value": "$(A)$(A)"}));
    assert_eq!(error(json!({"env": env})), Some(LaunchError::TooLong("the variable B".into())));
}

#[test]
fn a_secret_with_a_nul_is_refused_by_name() {
    let mut run = run(json!({"env": [{"name": "KEY"}]}));
    run.env[0].value = EnvValue::Fetched(Hidden("a\0b".into()));
    assert_eq!(
        launch(&run, &node_image()).err(),
        Some(LaunchError::Nul("the variable KEY".into()))
    );
}
