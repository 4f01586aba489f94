//! Quotas, with templates and across leaders. The queue's own tests are in `rules`.

use sandboxrun_crds::{Phase, Reason};
use sandboxrun_rpc::TemplateState;
use serde_json::json;

use super::fake::FakeWorld;
use super::templates::{build_all, failed, holds, report, shares, status, with_template};

#[test]
fn a_long_queue_drains_within_its_quota_with_two_writes_a_run() {
    const RUNS: usize = 3000;
    let mut world = FakeWorld::new(&[8]);
    world.set_policy("p", json!({"quota": {"concurrent": 3}}));
    // No two of a thousand in a row have the same demand.
    let memory = |n| format!("{}Mi", 64 + n % 1000);
    (0..RUNS)
        .for_each(|n| world.create(&format!("r{n}"), json!({"limits": {"memory": memory(n)}})));
    world.pass(1);
    let waiting = world.status("r9");
    assert_eq!(waiting.reason, Some(Reason::QuotaExceeded));
    assert!(waiting.message.contains(r#""p", rule quota.concurrent"#), "{}", waiting.message);
    world.create("other/b", json!({}));
    world.settle();
    world.complete("n0", "other/b");
    for left in (1..=RUNS).rev() {
        let held = world.held();
        assert_eq!(held.len(), left.min(3));
        world.complete("n0", &held[0]);
        world.pass(u32::from(left % 100 == 0));
    }
    assert_eq!(world.history.len(), 2 * RUNS - 3 + 1);
}

#[test]
fn a_run_that_can_never_fit_is_denied_at_once() {
    for (quota, spec, words) in [
        (json!({"concurrent": 0}), json!({}), "quota.concurrent"),
        (json!({"cpu": 1}), json!({"limits": {"cpu": 2}}), "alone needs 2. Lower limits.cpu"),
        (json!({"memory": "512Mi"}), json!({"retention": "None"}), "alone needs 768Mi"),
    ] {
        let mut world = FakeWorld::new(&[4]);
        world.set_policy("p", json!({"quota": quota}));
        world.create("a", spec);
        world.settle();
        assert_eq!(world.history, ["a:PolicyDenied"]);
        assert!(world.status("a").message.contains(words), "{}", world.status("a").message);
    }
}

#[test]
fn a_new_leader_counts_runs_and_builds_before_it_admits() {
    let mut world = with_template(&[8], 0);
    world.set_policy("p", json!({"quota": {"concurrent": 2}}));
    world.create("a", json!({}));
    world.create("b", json!({}));
    world.pass(1);
    world.new_leader();
    world.connect("n0");
    world.pass(1);
    report(&mut world, "n0", TemplateState::Building, 0);
    world.pass(10);
    assert_eq!(world.held(), ["a"]);
    build_all(&mut world);
    assert_eq!(world.held(), ["a", "b"]);
}

#[test]
fn a_build_waits_for_its_quota_and_runs_do_not_starve_it() {
    let mut world = FakeWorld::new(&[8]);
    world.set_policy("p", json!({"quota": {"concurrent": 1}}));
    world.create("a", json!({}));
    world.create("b", json!({}));
    world.pass(1);
    world.create_object("SandboxTemplate", "t", json!({"image": "python", "prepare": "true"}));
    world.pass(2);
    assert_eq!((shares(&world)[0].len(), &status(&world)["reason"]), (0, &json!("QuotaExceeded")));
    world.complete("n0", "a");
    world.pass(3);
    assert_eq!((shares(&world)[0].len(), world.held().len()), (1, 0));

    // A node that tries again by itself must wait like any other.
    report(&mut world, "n0", failed(true), 0);
    world.pass(2);
    assert_eq!(world.held(), ["b"]);
    report(&mut world, "n0", TemplateState::Building, 0);
    world.pass(2);
    assert_eq!(shares(&world)[0].len(), 0);

    world.set_policy("p", json!({"quota": {"memory": "1Gi"}}));
    world.pass(2);
    assert!(holds(&world, "Stalled"));
    assert!(status(&world)["message"].to_string().contains("Lower prepareLimits.memory"));
}

#[test]
fn a_run_causes_no_build_that_its_quota_has_no_room_for() {
    let mut world = with_template(&[1, 1], 0);
    build_all(&mut world);
    world.set_policy("p", json!({"quota": {"memory": "2Gi"}}));
    world.create("a", json!({"template": "t"}));
    world.create("b", json!({"template": "t"}));
    world.create("other/c", json!({}));
    world.pass(3);
    assert_eq!((world.held(), shares(&world)[1].len()), (vec!["a".into(), "other/c".into()], 0));

    world.complete("n1", "other/c");
    world.set_policy("p", json!({"quota": {"memory": "2304Mi"}}));
    world.create("d", json!({"limits": {"cpu": "10m"}}));
    world.pass(3);
    assert_eq!(world.status("b").phase, Phase::Scheduled);
    assert_eq!(world.status("d").reason, Some(Reason::QuotaExceeded));
}

#[test]
fn pools_share_their_quota_and_say_so() {
    let mut world = with_template(&[8], 5);
    world.create_object("SandboxTemplate", "u", json!({"image": "python", "pool": {"size": 1}}));
    world.set_policy("p", json!({"quota": {"pooledVMs": 3}}));
    world.pass(1);
    build_all(&mut world);
    assert_eq!(shares(&world), [[2, 1]]);
    assert!(holds(&world, "Ready"));
    assert!(status(&world)["message"].to_string().contains("quota.pooledVMs"));
    world.delete_policy("p");
    build_all(&mut world);
    assert_eq!(shares(&world), [[5, 1]]);
}
