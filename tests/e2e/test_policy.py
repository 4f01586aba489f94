"""What a SandboxPolicy refuses, lowers and holds back."""

import secrets

import pytest

from harness import BUSYBOX, POLICIES, PYTHON, Api, ApiError, eventually, holds, python, shell
from peers.world import LIMITS, bearer, host, started

NOWHERE = {"nodeSelector": {"example.com/pool": "none"}}
STRICT = {
    "maxLimits": {"cpu": 0.5, "memory": "128Mi", "timeout": "5m", "disk": "64Mi"},
    "maxPriority": 0,
    "maxTtl": "1h",
    "requireUnprivileged": True,
    "allowedImages": [BUSYBOX],
    "allowedEgress": [{"host": "*.example.test"}],
    "retention": "None",
}
# A change of the rules may cut a connection, so each request has its own.
ASK_UNTIL_DENIED = """
import http.client, socket, ssl, time
tls = ssl.create_default_context()
while True:
    server = http.client.HTTPSConnection("api.peers.test", $https, context=tls)
    try:
        server.request("GET", "/live")
        server.getresponse().read()
    except (ConnectionRefusedError, socket.gaierror):
        print("denied")
        break
    except (OSError, http.client.HTTPException):
        pass
    server.close()
    time.sleep(0.2)
"""


def to(**rule):
    return {"network": {"egress": [rule]}}


def assert_denied(status, policy, rule):
    found = (status["reason"], status["fault"], status["neverStarted"])
    assert found == ("PolicyDenied", "Spec", True), status
    assert f'SandboxPolicy "{policy}", rule {rule}' in status["message"]


def test_each_rule_names_itself_and_defaults_give_way(namespace):
    namespace.policy({"maxLimits": {"cpu": 8}}, "loose")
    policy = namespace.policy(STRICT)
    cases = [
        ("maxLimits.cpu", {"limits": {"cpu": 1}}),
        ("maxLimits.memory", {"limits": {"memory": "129Mi"}}),
        ("maxLimits.timeout", {"limits": {"timeout": "6m"}}),
        ("maxPriority", {"priority": 1}),
        ("maxTtl", {"ttlAfterFinished": "2h"}),
        ("requireUnprivileged", {"unprivileged": False}),
        ("requireUnprivileged", {"runAsUser": 0}),
        ("allowedImages", {"image": PYTHON}),
        ("allowedEgress", to(host="example.invalid")),
        ("allowedEgress", to(host="api.example.test", ports=[22])),
        ("retention", {"retention": "Standard"}),
    ]
    names = [namespace.apply(shell("true") | fields) for _, fields in cases]
    for name, (rule, _) in zip(names, cases, strict=True):
        assert_denied(namespace.wait(name), policy, rule)

    status = namespace.run(shell("id -u"))
    assert status["stdout"] == "65534\n", status
    assert {"cpu": "500m", "memory": "128Mi", "disk": "64Mi"}.items() <= status["limits"].items()


def test_a_private_network_needs_a_policy(namespace):
    spec = shell("true", **to(cidr="10.9.0.0/24"), **NOWHERE)
    status = namespace.run(spec)
    assert status["reason"] == "PolicyDenied"
    assert "allowedPrivateCidrs" in status["message"]
    namespace.policy({"allowedPrivateCidrs": ["10.9.0.0/16"]})
    namespace.wait(namespace.apply(spec), reason="NoKvmNodes")


def test_a_run_that_comes_right_after_its_policy_is_judged_by_it(namespace):
    for turn in range(10):
        policy = namespace.policy({"maxPriority": -turn})
        assert_denied(namespace.run(shell("true", priority=1 - turn)), policy, "maxPriority")


def test_a_label_brings_a_policy_to_the_runs_that_wait(namespace):
    selector = {"matchLabels": {"example.com/tier": namespace.name}}
    policy = namespace.policy({"namespaceSelector": selector, "allowedImages": []})
    name = namespace.apply(shell("true", **NOWHERE))
    namespace.wait(name, reason="NoKvmNodes")
    namespace.api.patch(namespace.path, {"metadata": {"labels": selector["matchLabels"]}})
    assert_denied(namespace.wait(name), policy, "allowedImages")


def test_an_invalid_policy_holds_its_namespace_back_until_it_is_mended(namespace):
    # The schema cannot tell that this is not valid Punycode.
    policy = namespace.policy({"allowedEgress": [{"host": "xn--a.test"}]})
    name = namespace.apply(shell("true", **NOWHERE))
    message = namespace.wait(name, reason="PolicyNotReady")["message"]
    assert policy in message and "allowedEgress[0]" in message
    namespace.policy({})
    namespace.wait(name, reason="NoKvmNodes")


def test_max_ttl_deletes_a_finished_run_that_asked_to_be_kept(namespace):
    name = namespace.apply(shell("true", cancel=True))
    namespace.wait(name)
    namespace.policy({"maxTtl": "1s"})
    eventually(lambda: namespace.find(name) is None, "the run to be deleted")


def test_a_template_is_no_way_around_a_policy(namespace):
    allowed = {field: STRICT[field] for field in ("maxLimits", "allowedImages", "allowedEgress")}
    policy = namespace.policy(allowed)
    outside = to(host="example.invalid")
    cases = [
        ("allowedImages", {"image": PYTHON}),
        ("maxLimits.memory", {"limits": {"memory": "1Gi"}}),
        ("maxLimits.memory", {"prepare": "true", "prepareLimits": {"memory": "1Gi"}}),
        ("allowedEgress", outside),
        ("allowedEgress", {"prepare": "true", "prepareNetwork": outside["network"]}),
    ]
    names = [namespace.templates.apply({"image": BUSYBOX, **fields}) for _, fields in cases]
    for name, (rule, _) in zip(names, cases, strict=True):
        status = namespace.templates.wait(name, lambda status: True)
        assert (status["reason"], holds(status, "Stalled")) == ("PolicyDenied", True)
        assert f'"{policy}", rule {rule}' in status["message"]
        assert_denied(namespace.run({"template": name, "command": ["true"]}), policy, rule)


@pytest.mark.long
def test_a_template_loses_its_pool_to_a_policy_and_comes_back(namespace, node):
    name = namespace.templates.create({"image": BUSYBOX, "pool": {"size": 1}})
    run = {"template": name, "command": ["true"]}
    policy = namespace.policy({"maxLimits": {"memory": "512Mi"}})
    assert_denied(namespace.run(run | {"limits": {"memory": "1Gi"}}), policy, "maxLimits.memory")

    namespace.policy({"retention": "None"})
    denied = namespace.templates.wait(name, lambda status: holds(status, "Stalled"))
    assert (denied["reason"], denied["readyVMs"]) == ("PolicyDenied", 0)
    assert_denied(namespace.run(run), policy, "retention")
    node.assert_nothing_left()

    namespace.delete_policy(policy)
    namespace.templates.wait(name, lambda status: status["readyVMs"] == 1)
    assert namespace.run(run)["startedFrom"] == "Pool"


@pytest.mark.long
def test_a_new_leader_rotates_withdraws_and_narrows_for_a_live_run(
    api, agent, controller, tmp_path
):
    with started(api, agent, tmp_path) as world:
        namespace, server = world.namespace, world.https
        old, new = world.new_secret("key"), secrets.token_hex(16)
        server.answer("/live", "again")
        script = world.fill(ASK_UNTIL_DENIED)
        rule = world.rule("api", headers=bearer("key"))
        name = namespace.apply(python(script, limits=LIMITS, **to(**rule)))
        assert server.wait_for("/live").headers["Authorization"] == f"Bearer {old}"

        controller.restart()
        secret = f"{namespace.path}/secrets/key"
        api.patch(secret, {"stringData": {"token": new}})
        server.requests.wait(lambda request: request.headers["Authorization"] == f"Bearer {new}")
        assert all("Authorization" in request.headers for request in server.seen("/live"))
        api.delete(secret)
        server.requests.wait(lambda request: "Authorization" not in request.headers)

        namespace.policy({"allowedEgress": [{"host": host("other")}]}, "narrow")
        status = namespace.wait(name)
        assert (status["stdout"], status["reason"]) == ("denied\n", "Completed")
        assert new not in controller.log()


def test_a_namespaces_admin_cannot_write_a_policy_and_a_reader_can_only_read(namespace, api):
    namespace.kubectl("create", "serviceaccount", "tenant")
    account = f"--serviceaccount={namespace.name}:tenant"
    namespace.kubectl("create", "rolebinding", "owner", "--clusterrole=cluster-admin", account)
    policy = f"{POLICIES}/{namespace.policy({})}"
    request = f"{namespace.path}/serviceaccounts/tenant/token"
    tenant = Api(api.create(request, {"spec": {}})["status"]["token"])

    def may(call, *arguments):
        try:
            call(policy, *arguments)
        except ApiError as error:
            assert error.status == 403
            return False
        return True

    assert not may(tenant.get)
    binding = ("clusterrolebinding", namespace.name)
    namespace.kubectl("create", *binding, "--clusterrole=sandboxrun-policy-reader", account)
    try:
        eventually(lambda: may(tenant.get), "the binding to take effect")
        assert not may(tenant.patch, {"spec": {"maxPriority": 9}})
        assert not may(tenant.delete)
    finally:
        namespace.kubectl("delete", *binding)
