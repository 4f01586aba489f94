//! Lost grants, links, journals, leaders and nodes.

use sandboxrun_crds::names::node_lease;
use sandboxrun_crds::{Phase, Reason, StartedFrom};
use sandboxrun_rpc::{GrantId, HandBack, ToController};
use serde_json::{Value, json};

use super::fake::FakeWorld;
use crate::cluster::{Action, Input};

/// The run "a" is held by n0.
fn with_a_held_run(spec: Value) -> FakeWorld {
    let mut world = FakeWorld::new(&[2, 1]);
    world.create("a", spec);
    world.settle();
    assert!(world.agent("n0").held.contains_key("a"));
    world
}

fn ending(world: &FakeWorld) -> (Option<Reason>, bool) {
    let status = world.status("a");
    (status.reason, status.never_started)
}

#[test]
fn a_grant_lost_with_its_link_is_made_again_under_a_new_binding() {
    let mut world = FakeWorld::new(&[1]);
    world.create("a", json!({}));
    world.deliver();
    world.connect("n0");
    world.settle();
    assert_eq!(world.history, ["a:Starting", "a:Requeued", "a:Starting"]);
    assert!(world.agent("n0").held.contains_key("a"));
}

#[test]
fn a_new_leader_leaves_held_runs_alone_and_counts_them() {
    let mut world = FakeWorld::new(&[1]);
    world.create("a", json!({}));
    world.settle();
    world.new_leader();
    world.create("b", json!({}));
    world.pass(1);
    world.connect("n0");
    world.pass(5);
    assert_eq!(world.history, ["a:Starting", "b:InsufficientCapacity"]);
}

#[test]
fn a_hello_that_was_overtaken_unbinds_nothing() {
    let mut world = FakeWorld::new(&[1]);
    let slow = world.dial("n0");
    world.connect("n0");
    world.create("a", json!({}));
    world.settle();
    world.tell(slow);
    world.pass(2);
    assert_eq!(world.history, ["a:Starting"]);
}

#[test]
fn a_hand_back_counts_only_from_the_runs_own_node_and_for_its_present_grant() {
    let mut world = with_a_held_run(json!({}));
    let back =
        |grant| ToController::HandBack(HandBack { uid: "a".into(), grant, why: String::new() });
    world.say("n0", back(GrantId(0)));
    let grant = world.agent("n0").held["a"];
    world.agent("n1").held.insert("a".into(), grant);
    world.connect("n1");
    world.say("n1", back(grant));
    world.pass(2);
    assert_eq!(world.history, ["a:Starting"]);
    world.hand_back("n0", "a");
    world.settle();
    assert_eq!(world.history, ["a:Starting", "a:Requeued", "a:Starting"]);
}

#[test]
fn a_run_that_was_running_is_never_placed_again() {
    let mut world = with_a_held_run(json!({}));
    let running = world.status("a").running("sha256:0", StartedFrom::Boot, world.now.wall);
    world.edit("a", |run| run["status"] = json!(running));
    world.agent("n0").held.clear();
    world.connect("n0");
    world.settle();
    assert_eq!(ending(&world), (Some(Reason::InternalError), false));
}

#[test]
fn a_wiped_journal_ends_the_runs_bound_under_it() {
    let mut world = with_a_held_run(json!({}));
    world.agent("n0").held.clear();
    world.agent("n0").journal = "second".into();
    world.connect("n0");
    world.settle();
    assert_eq!(ending(&world), (Some(Reason::NodeLost), false));
}

#[test]
fn a_silent_agent_is_lost_only_after_its_lease_whatever_was_deleted() {
    for deletions in [false, true] {
        let mut world = with_a_held_run(json!({"startTimeout": 1}));
        world.agent("n0").silent = true;
        if deletions {
            world.tell(Input::LeaseGone(node_lease("n0")));
            world.tell(Input::Node { name: "n0".into(), node: None });
        }
        world.pass(25);
        assert_eq!(world.status("a").phase, Phase::Scheduled);
        world.pass(1);
        assert_eq!(ending(&world), (Some(Reason::NodeLost), false));
        world.create("b", json!({}));
        world.settle();
        assert_eq!(world.status("b").node_name.as_deref(), Some("n1"));
    }
}

#[test]
fn a_controller_that_was_cut_off_starts_its_count_again() {
    let mut world = with_a_held_run(json!({}));
    world.agent("n0").silent = true;
    world.leader_renews = false;
    world.pass(300);
    world.leader_renews = true;
    world.pass(25);
    assert_eq!(world.status("a").phase, Phase::Scheduled);
    world.pass(2);
    assert_eq!(ending(&world), (Some(Reason::NodeLost), false));
}

#[test]
fn a_lost_node_loses_its_label_and_a_deleted_one_its_lease() {
    let mut world = FakeWorld::new(&[1, 1, 1]);
    world.agent("n0").silent = true;
    world.agent("n1").silent = true;
    world.tell(Input::Node { name: "n1".into(), node: None });
    world.pass(30);
    assert!(matches!(
        &world.other_actions[..],
        [Action::Unlabel { node }, Action::DeleteLease { name, .. }]
            if node == "n0" && *name == node_lease("n1")
    ));
}

#[test]
fn the_start_timeout_backstop_claims_no_more_than_it_knows() {
    let mut world = with_a_held_run(json!({"startTimeout": 10}));
    world.pass(39);
    assert_eq!(world.status("a").phase, Phase::Scheduled);
    world.pass(7);
    assert_eq!(ending(&world), (Some(Reason::StartTimeout), false));

    let mut world = with_a_held_run(json!({"startTimeout": 10}));
    world.pass(11);
    world.hand_back("n0", "a");
    world.settle();
    assert_eq!(ending(&world), (Some(Reason::StartTimeout), true));
}

#[test]
fn cancelling_a_held_run_is_left_to_its_agent() {
    let mut world = with_a_held_run(json!({}));
    world.edit("a", |run| run["spec"]["cancel"] = json!(true));
    world.pass(5);
    assert_eq!(world.history, ["a:Starting"]);
    world.hand_back("n0", "a");
    world.settle();
    assert_eq!(ending(&world), (Some(Reason::Cancelled), true));
}
