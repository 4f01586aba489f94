//! Policies, as they come and go around runs and templates.

use sandboxrun_crds::{Phase, Reason};
use serde_json::json;

use super::fake::FakeWorld;
use super::fake_parts::named;
use super::templates::{build_all, holds, shares, status, with_template};
use crate::cluster::decide::URGENT_WRITES;
use crate::cluster::{Input, Watched};

#[test]
fn nothing_is_bound_until_every_watch_has_listed() {
    for late in Watched::ALL {
        let mut world = FakeWorld::new(&[1]);
        world.create("a", json!({}));
        world.new_leader();
        world.watch.retain(|input| !matches!(input, Input::Listed(kind) if *kind == late));
        world.connect("n0");
        world.pass(5);
        assert_eq!(world.history, [""; 0], "{late:?}");
        world.tell(Input::Listed(late));
        world.settle();
        assert_eq!(world.history, ["a:Starting"]);
    }
}

#[test]
fn a_run_waits_for_its_namespace_and_is_judged_by_its_labels() {
    let mut world = FakeWorld::new(&[2]);
    world.set_policy("p", json!({"maxLimits": {"memory": "64Mi"}}));
    world.create("new/large", json!({"limits": {"memory": "1Gi"}}));
    world.create("new/plain", json!({}));
    world.pass(1);
    assert_eq!(world.status("new/large").reason, Some(Reason::PolicyNotReady));
    world.label("new", named("home"));
    world.settle();
    let denied = world.status("new/large");
    assert_eq!((denied.reason, denied.never_started), (Some(Reason::PolicyDenied), true));
    assert!(denied.message.contains(r#""p", rule maxLimits.memory"#), "{}", denied.message);
    assert_eq!(world.status("new/plain").limits.unwrap().memory.to_string(), "64Mi");
}

#[test]
fn a_broken_policy_holds_back_what_it_may_select_until_it_is_mended() {
    let unknown_operator = json!({"matchExpressions": [{"key": "a", "operator": "Near"}]});
    for (broken, other_runs) in [
        (json!({"maxTtl": "soon"}), true),
        (json!({"retention": "Forever"}), true),
        (json!({"namespaceSelector": unknown_operator}), false),
        (json!({"namespaceSelector": 7}), false),
    ] {
        let mut world = FakeWorld::new(&[2]);
        world.set_policy("p", broken.clone());
        world.create("a", json!({}));
        world.create("other/b", json!({}));
        world.pass(2);
        let held = world.status("a");
        assert_eq!((held.phase, held.reason), (Phase::Pending, Some(Reason::PolicyNotReady)));
        assert!(held.message.contains(r#"SandboxPolicy "p" is invalid"#), "{}", held.message);
        assert_eq!(world.status("other/b").phase == Phase::Scheduled, other_runs, "{broken}");
        world.set_policy("p", json!({}));
        world.settle();
        assert_eq!(world.held(), ["a", "other/b"]);
    }
}

#[test]
fn a_new_policy_judges_the_runs_that_wait_and_leaves_those_that_started() {
    let mut world = FakeWorld::new(&[1]);
    for (run, priority) in [("started", 9), ("urgent", 5), ("first", 0), ("after", 0)] {
        world.create(run, json!({"priority": priority}));
    }
    world.pass(1);
    world.set_policy("p", json!({"maxPriority": 0}));
    world.settle();
    assert_eq!(world.status("urgent").reason, Some(Reason::PolicyDenied));
    world.complete("n0", "started");
    world.settle();
    assert_eq!(world.held(), ["first"]);
}

#[test]
fn a_policy_that_is_seen_between_bind_and_grant_still_stops_the_run() {
    let mut world = FakeWorld::new(&[1]);
    world.create("a", json!({}));
    let event = world.watch.pop_front().unwrap();
    world.tell(event);
    let bind = world.writes.pop_front().unwrap();
    world.answer(bind);
    world.set_policy("p", json!({"allowedImages": ["busybox"]}));
    world.settle();
    assert_eq!(world.history, ["a:Starting", "a:Requeued", "a:PolicyDenied"]);
    assert_eq!(world.held(), [""; 0]);
}

#[test]
fn max_ttl_deletes_finished_runs_whenever_it_comes_and_warns_of_gitops() {
    let mut world = FakeWorld::new(&[4]);
    let runs = [("kept", json!(null)), ("long", json!("1h")), ("other/kept", json!(null))];
    for (run, ttl) in runs {
        world.create(run, json!({"ttlAfterFinished": ttl}));
        world.settle();
        world.complete("n0", run);
    }
    world.set_policy("p", json!({"maxTtl": 10}));
    world.create("tracked", json!({"limits": {"cpu": 9}}));
    world.watch.pop_back();
    world.edit("tracked", |run| {
        run["metadata"]["labels"] = json!({"helm.toolkit.fluxcd.io/name": "a"})
    });
    world.pass(9);
    assert_eq!(world.stored.len(), 4);
    world.pass(1);
    assert!(world.stored.keys().eq(["other/kept", "tracked"]));
    assert!(world.events().contains(&"tracked:TtlWithGitOps".to_owned()));
}

#[test]
fn a_denied_template_loses_its_pool_and_its_runs_and_comes_back() {
    let mut world = with_template(&[4], 2);
    build_all(&mut world);
    world.set_policy("p", json!({"allowedImages": ["busybox"]}));
    world.create("a", json!({"template": "t"}));
    world.pass(2);
    assert!(holds(&world, "Stalled") && shares(&world)[0].is_empty());
    assert_eq!(status(&world)["reason"], "PolicyDenied");
    let denied = world.status("a");
    assert_eq!(denied.reason, Some(Reason::PolicyDenied));
    assert!(denied.message.contains(r#""p", rule allowedImages"#), "{}", denied.message);

    world.delete_policy("p");
    world.pass(1);
    build_all(&mut world);
    assert!(holds(&world, "Ready"));
    assert_eq!(shares(&world), [[2]]);
}

#[test]
fn the_old_revision_of_a_template_is_judged_too() {
    let mut world = with_template(&[4], 1);
    build_all(&mut world);
    world.edit("t", |template| template["spec"]["image"] = json!("busybox"));
    world.set_policy("p", json!({"quota": {"concurrent": 9}}));
    world.pass(2);
    assert_eq!(shares(&world)[0].len(), 2);
    world.set_policy("p", json!({"allowedImages": ["busybox"]}));
    world.create("a", json!({"template": "t"}));
    world.pass(2);
    assert_eq!(shares(&world), [[0]]);
    assert_eq!(world.status("a").reason, Some(Reason::TemplateNotReady));
}

#[test]
fn a_flood_of_denials_does_not_delay_the_bind_of_another_namespace() {
    let mut world = FakeWorld::new(&[1]);
    world.set_policy("p", json!({"allowedImages": []}));
    (0..1000).for_each(|n| world.create(&format!("r{n}"), json!({})));
    world.create("other/b", json!({}));
    world.settle();
    let turn = world.history.iter().position(|write| write == "other/b:Starting").unwrap();
    assert_eq!((turn, world.history.len()), (URGENT_WRITES + 1, 1001));
}
